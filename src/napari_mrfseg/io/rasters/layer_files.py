"""Recovering what a file declares, for a layer that another plugin's reader opened from it."""

import zlib
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import numpy as np

from napari_mrfseg._typing import SupportsWindow
from napari_mrfseg.arrays.dask_windows import read_array_window
from napari_mrfseg.arrays.windows import get_full_window
from napari_mrfseg.errors import InputError
from napari_mrfseg.geo.gdal import open_dataset, translate_read_errors
from napari_mrfseg.images.layers import (
    RasterMetadata,
    get_full_data,
    get_source_path,
    read_raster_metadata,
)
from napari_mrfseg.io.rasters.layout import NO_SCALING, read_bands
from napari_mrfseg.io.rasters.raster import Raster

if TYPE_CHECKING:
    from napari.layers import Image

MAX_DECODER_DIFFERENCE = 2  # the mean difference between two decoders of one lossy 8-bit file


@dataclass(frozen=True, eq=False)
class FileMatch:
    """How a layer's data relates to the file that it was opened from.

    Attributes
    ----------
    raster : Raster or None
        The file, if it still has the layer's data.
    metadata : RasterMetadata or None
        The pixels as `Raster` reads them, if the file declares something that the layer lacks.
    checksum : int or None
        Of the layer's data, if there is `metadata`.
    """

    raster: Raster | None = None
    metadata: RasterMetadata | None = None
    checksum: int | None = None


# By layer: the data that was compared, and the result.
_match_cache: WeakKeyDictionary[Image, tuple[object, FileMatch]] = WeakKeyDictionary()


def match_layer_file(layer: Image) -> FileMatch:
    """Compare an Image layer with its file. The result is cached until the data changes.

    Other readers ignore nodata, masks, band order and scaling. If the layer holds the stored
    values of a file that declares any of those, the result has `metadata`.
    """
    layer = getattr(layer, "__wrapped__", layer)
    path = get_source_path(layer)
    if path is None or read_raster_metadata(layer.metadata) is not None:
        return FileMatch()
    data = get_full_data(layer)
    cached_data, match = _match_cache.get(layer, (None, FileMatch()))
    if cached_data is not data or (
        match.metadata and match.checksum != _compute_edit_checksum(data)
    ):
        match = FileMatch()
        with suppress(InputError), closing(Raster(path)) as raster:  # another reader's format
            match = _match_file(raster, data)
        _match_cache[layer] = data, match
    return match


def _compute_edit_checksum(data: object) -> int | None:
    """Return a checksum to detect edits in place, which only an array in memory allows."""
    return zlib.crc32(np.ascontiguousarray(data).data) if isinstance(data, np.ndarray) else None


def _has_declarations(raster: Raster) -> bool:
    layout = raster.layout
    default_names = ({1: "band 1"}, {1: "red", 2: "green", 3: "blue"})
    return (
        any(value is not None for value in (*layout.nodata, *layout.mask_bands))
        or any(pair != NO_SCALING for pair in layout.scaling)
        or layout.names not in default_names
        or layout.palette is not None
    )


def _match_file(raster: Raster, data: SupportsWindow) -> FileMatch:
    if raster.shape != data.shape[:2] or len(data.shape) > 3:
        return FileMatch()
    if _has_declarations(raster) and not raster.is_microscopy and _has_stored_values(raster, data):
        is_in_memory = isinstance(data, np.ndarray)
        pixels, valid = raster.read() if is_in_memory else (raster.pixels, raster.valid)
        metadata = RasterMetadata(raster, pixels, valid, None)
        return FileMatch(raster, metadata, _compute_edit_checksum(data))
    return FileMatch(raster if _has_decoded_values(raster, data) else None)


def _has_stored_values(raster: Raster, data: SupportsWindow) -> bool:
    is_in_memory = isinstance(data, np.ndarray)
    windows = [get_full_window(raster.shape)] if is_in_memory else raster.get_sample_windows()
    with translate_read_errors(raster.path), open_dataset(raster.path) as dataset:
        for window in windows:
            stored = read_bands(dataset, dataset.indexes, window)
            values = np.atleast_3d(read_array_window(data, window))
            if not np.array_equal(stored, values, equal_nan=stored.dtype.kind == "f"):
                return False
    return True


def _has_decoded_values(raster: Raster, data: SupportsWindow) -> bool:
    """Return whether `data`, without any alpha, equals `raster.pixels` in the sample windows."""
    tolerance = MAX_DECODER_DIFFERENCE if raster.layout.is_lossy else 0
    differences = []
    for window in raster.get_sample_windows():
        pixels, valid = raster.read(window)
        values = np.atleast_3d(read_array_window(data, window))
        if values.shape[2] - raster.band_count not in (0, 1):
            return False
        layer_values = values[valid, : raster.band_count].astype(np.float32)
        differences.append(np.abs(layer_values - pixels[valid].astype(np.float32)))
    difference = np.concatenate(differences)
    return bool(difference.sum() <= tolerance * difference.size)
