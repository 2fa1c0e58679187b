"""Writing lossless cloud-optimised GeoTIFFs, one tile at a time."""

import errno
import shutil
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import rasterio.shutil
from rasterio.io import DatasetWriter

from napari_mrfseg._typing import PathLike, SupportsWindow
from napari_mrfseg.arrays.windows import Window, iter_tiles
from napari_mrfseg.geo.gdal import GDAL_ERRORS, describe_cause, open_dataset, to_rasterio_window
from napari_mrfseg.geo.georeference import Georeference
from napari_mrfseg.io.atomic import write_atomically
from napari_mrfseg.io.output_paths import OUTPUT_TAG
from napari_mrfseg.legend import Legend, LegendEntry
from napari_mrfseg.progress import FractionCallback, ignore_fraction

# GDAL's sidecar holds the attribute table, and any CRS that GeoTIFF keys cannot express.
PAM_SUFFIX = ".aux.xml"
SIDECAR_SUFFIXES = (PAM_SUFFIX, ".ovr", ".msk")
NAME_TAG_PREFIX = "CLASS_"
COLOUR_TAG_PREFIX = "COLOUR_"
# The name, GDALRATFieldType and GDALRATFieldUsage of each column.
ATTRIBUTE_COLUMNS = (
    ("Value", 0, 5),
    ("Class", 2, 2),
    ("Red", 0, 6),
    ("Green", 0, 7),
    ("Blue", 0, 8),
)
DISK_FULL_BYTES = 2**20  # with less free space, a write error is attributed to a full disk


def write_labels(
    path: PathLike,
    labels: SupportsWindow,
    legend: Legend,
    georeference: Georeference,
    progress: FractionCallback = ignore_fraction,
) -> None:
    """Write class IDs with 0 as nodata, the class names and, up to ID 65535, a colour table.

    QGIS and ArcGIS read names only from a sidecar file, so they are also written there.
    """
    _write_cog(
        path,
        bands=[labels],
        dtype=np.min_scalar_type(max(legend, default=0)),
        nodata=0,
        georeference=georeference,
        progress=progress,
        legend=legend,
    )


def write_confidence(
    path: PathLike,
    confidence: SupportsWindow,
    georeference: Georeference,
    progress: FractionCallback = ignore_fraction,
) -> None:
    """Write one float32 band of values from 0 to 1, with 0 as nodata."""
    _write_cog(
        path,
        bands=[confidence],
        dtype=np.dtype(np.float32),
        nodata=0,
        georeference=georeference,
        progress=progress,
        band_names=["confidence"],
    )


def write_probabilities(
    path: PathLike,
    bands: Sequence[SupportsWindow],
    names: Sequence[str],
    georeference: Georeference,
    progress: FractionCallback = ignore_fraction,
) -> None:
    """Write one named float32 band per class, with NaN as nodata."""
    _write_cog(
        path,
        bands=bands,
        dtype=np.dtype(np.float32),
        nodata=np.nan,
        georeference=georeference,
        progress=progress,
        band_names=names,
    )


def add_georeferencing(path: Path, georeference: Georeference) -> None:
    """Add a CRS, and a transform or control points, to an existing TIFF."""
    with _translate_gdal_errors(path), open_dataset(path, "r+") as dataset:
        if georeference.gcps:
            keywords = georeference.rasterio_keywords
            dataset.gcps = keywords["gcps"], keywords["crs"]
            return
        dataset.transform = georeference.transform
        if georeference.crs:
            dataset.crs = georeference.crs


def parse_legend_tags(tags: Mapping[str, str]) -> dict[int, LegendEntry]:
    """Return the legend that `write_labels` stored in a file's tags; empty if there is none."""
    legend = {}
    for key, name in tags.items():
        digits = key.removeprefix(NAME_TAG_PREFIX)
        if key.startswith(NAME_TAG_PREFIX) and digits.isdecimal() and (class_id := int(digits)):
            colour = tags.get(f"{COLOUR_TAG_PREFIX}{class_id}")
            legend[class_id] = LegendEntry.from_file_values(class_id, name, colour)
    return legend


def _write_cog(
    path: PathLike,
    *,
    bands: Sequence[SupportsWindow],
    dtype: np.dtype[np.generic],
    nodata: float,
    georeference: Georeference,
    progress: FractionCallback,
    band_names: Sequence[str] | None = None,
    legend: Legend | None = None,
) -> None:
    """Write a tiled intermediate file, convert it to a COG, and verify the COG's checksum."""
    shape = bands[0].shape
    band_numbers = range(1, len(bands) + 1)
    blocks = [(window, number) for window in iter_tiles(shape) for number in band_numbers]
    with (
        write_atomically(path, SIDECAR_SUFFIXES) as temporary_path,
        _translate_gdal_errors(temporary_path),
    ):
        intermediate_path = temporary_path.with_name(f"{temporary_path.name}.stage")
        checksum = 0
        # These options make the intermediate file quick to write in any order.
        with open_dataset(
            intermediate_path,
            "w+",
            driver="GTiff",
            height=shape[0],
            width=shape[1],
            count=len(bands),
            dtype=dtype,
            nodata=nodata,
            tiled=True,
            compress="zstd",
            zstd_level=1,
            bigtiff="if_safer",
            interleave="band",
            photometric="minisblack",
            **georeference.rasterio_keywords,
        ) as dataset:
            if band_names is not None:
                dataset.descriptions = tuple(band_names)
            if legend is not None:
                _write_legend(dataset, legend, has_colour_table=dtype.itemsize <= 2)
            dataset.update_tags(**{OUTPUT_TAG: "yes"})
            if georeference.rpcs:
                dataset.update_tags(ns="RPC", **georeference.rpcs)
            for index, (window, band_number) in enumerate(blocks):
                progress(0.5 * index / len(blocks))
                values = np.ascontiguousarray(bands[band_number - 1][window], dtype)
                checksum = zlib.crc32(values.data, checksum)
                dataset.write(values, band_number, window=to_rasterio_window(window))
        _convert_to_cog(intermediate_path, temporary_path, is_continuous=dtype.kind == "f")
        # GDAL can fail to write a file as it closes it, without reporting an error.
        if _compute_checksum(temporary_path, blocks, progress) != checksum:
            raise OSError(errno.EIO, "it does not read back as it was written")
        if legend is not None:
            _add_attribute_table(Path(f"{temporary_path}{PAM_SUFFIX}"), legend)


def _write_legend(dataset: DatasetWriter, legend: Legend, *, has_colour_table: bool) -> None:
    entries = legend.items()
    names = {f"{NAME_TAG_PREFIX}{class_id}": entry.name for class_id, entry in entries}
    colours = {f"{COLOUR_TAG_PREFIX}{class_id}": entry.colour for class_id, entry in entries}
    dataset.update_tags(1, **names, **colours)
    if has_colour_table:
        colour_table = {class_id: entry.rgb for class_id, entry in entries}
        dataset.write_colormap(1, {0: (0, 0, 0, 0)} | colour_table)


def _convert_to_cog(source_path: Path, target_path: Path, *, is_continuous: bool) -> None:
    # The overviews pass through a temporary file, whose default compression is slow.
    with open_dataset(source_path) as source, rasterio.Env(ZSTD_LEVEL_OVERVIEW=1):
        rasterio.shutil.copy(
            source,
            target_path,
            driver="COG",
            compress="deflate",
            level=1,
            bigtiff="if_safer",
            predictor="yes" if is_continuous else "no",
            resampling="average" if is_continuous else "nearest",
            blocksize=512 if source.count <= 4 else 128,
            num_threads="all_cpus",
        )


def _compute_checksum(
    path: Path, blocks: Sequence[tuple[Window, int]], progress: FractionCallback
) -> int:
    """Return the CRC-32 of the (window, band number) `blocks`, as the last fifth of `progress`."""
    checksum = 0
    with open_dataset(path) as dataset:
        for index, (window, band_number) in enumerate(blocks):
            progress(0.8 + 0.2 * index / len(blocks))
            values = dataset.read(band_number, window=to_rasterio_window(window))
            checksum = zlib.crc32(values.data, checksum)
    return checksum


@contextmanager
def _translate_gdal_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except GDAL_ERRORS as error:
        is_disk_full = shutil.disk_usage(path.parent).free < DISK_FULL_BYTES
        cause = "the disk is full" if is_disk_full else describe_cause(error)
        raise OSError(errno.EIO, cause) from error


def _add_attribute_table(sidecar_path: Path, legend: Legend) -> None:
    """Merge `legend` into GDAL's sidecar, or create it. rasterio has no function for this."""
    add_element = ElementTree.SubElement
    root = ElementTree.Element("PAMDataset")
    if sidecar_path.exists():
        root = ElementTree.parse(sidecar_path).getroot()
    if (band := root.find("PAMRasterBand")) is None:
        band = add_element(root, "PAMRasterBand", band="1")
    table = add_element(band, "GDALRasterAttributeTable", tableType="thematic")
    for index, column in enumerate(ATTRIBUTE_COLUMNS):
        definition = add_element(table, "FieldDefn", index=str(index))
        for tag, value in zip(("Name", "Type", "Usage"), column, strict=True):
            add_element(definition, tag).text = str(value)
    for index, (class_id, entry) in enumerate(legend.items()):
        row = add_element(table, "Row", index=str(index))
        for value in (class_id, entry.name, *entry.rgb):
            add_element(row, "F").text = str(value)
    sidecar_path.write_bytes(ElementTree.tostring(root, "utf-8"))
