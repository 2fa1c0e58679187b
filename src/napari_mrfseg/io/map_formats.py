"""The formats in which a `Map` is exported.

To add a format, define a writer here and list it in `MAP_FORMATS`. `Map.write` and `export` then
accept it. A writer reads the map by window, and creates its file with `atomic.write_atomically`.
To offer the format to users, list it in `cli.segment.OPTIONAL_OUTPUTS`, in
`gui.widgets.file_menus.EXPORT_MENU` and under the writer in `napari.yaml`, and describe it in the
docstring of `Map.write` and in `docs/outputs.md`.
"""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from napari_mrfseg._typing import Array, PathLike, SupportsWindow
from napari_mrfseg.arrays.lazy import CallbackArray
from napari_mrfseg.arrays.windows import Window
from napari_mrfseg.errors import InputError
from napari_mrfseg.io import geotiff
from napari_mrfseg.io.output_paths import GEOJSON_SUFFIXES, TIFF_SUFFIXES
from napari_mrfseg.progress import FractionCallback
lazy from napari_mrfseg.io.png import colourise_labels, subsample_to_size, write_panels
lazy from napari_mrfseg.io.tables import write_csv
lazy from napari_mrfseg.io.vectors.reading import PixelGeometries
lazy from napari_mrfseg.io.vectors.writing import write_features
lazy from napari_mrfseg.postprocessing.polygonize import iter_polygons

if TYPE_CHECKING:
    from napari_mrfseg.io.maps import Map

SQUARE_METRES_PER_HECTARE = 10_000


class MapFormat(NamedTuple):
    """The file name suffixes of an export format, and the function that writes it."""

    suffixes: tuple[str, ...]
    write: Callable[[Map, PathLike, FractionCallback], None]


def _write_labels(label_map: Map, path: PathLike, progress: FractionCallback) -> None:
    geotiff.write_labels(
        path,
        labels=label_map.labels,
        legend=label_map.legend,
        georeference=label_map.place,
        progress=progress,
    )


def _write_confidence(label_map: Map, path: PathLike, progress: FractionCallback) -> None:
    geotiff.write_confidence(
        path,
        confidence=label_map.require_confidence(),
        georeference=label_map.place,
        progress=progress,
    )


def _write_probabilities(label_map: Map, path: PathLike, progress: FractionCallback) -> None:
    if label_map.probabilities is None:
        raise InputError("This map has no probabilities. Export a map that was just run.")

    def read_band(probabilities: SupportsWindow, window: Window) -> Array:
        is_labelled = np.asarray(label_map.labels[window]) > 0
        return np.where(is_labelled, probabilities[window], np.nan)

    bands = [
        CallbackArray(label_map.shape, np.float32, partial(read_band, probabilities))
        for probabilities in label_map.probabilities.values()
    ]
    geotiff.write_probabilities(
        path,
        bands=bands,
        names=[label_map.legend[class_id].name for class_id in label_map.probabilities],
        georeference=label_map.place,
        progress=progress,
    )


def _write_polygons(label_map: Map, path: PathLike, progress: FractionCallback) -> None:
    summed_arrays: dict[str, SupportsWindow] = {}  # by field name; summed over each polygon
    if (pixel_areas := label_map.place.compute_pixel_areas(label_map.shape)) is not None:
        summed_arrays["area_m2"] = pixel_areas
    if label_map.confidence is not None:
        summed_arrays["confidence"] = label_map.confidence

    def create_features(polygons: Array, class_ids: Array, sums: Array) -> PixelGeometries:
        entries = [label_map.legend[class_id] for class_id in class_ids.tolist()]
        pixel_counts = sums[:, 0]
        fields = {
            "class": class_ids,
            "name": np.array([entry.name for entry in entries], object),
            "colour": np.array([entry.colour for entry in entries], object),
            "pixels": pixel_counts.astype(np.int64),
        }
        for column, name in enumerate(summed_arrays, start=1):
            fields[name] = sums[:, column]
        if "confidence" in fields:
            fields["confidence"] = np.round(fields["confidence"] / pixel_counts, 4)
        return PixelGeometries(polygons, fields)

    batches = iter_polygons(label_map.labels, list(summed_arrays.values()), progress)
    write_features(
        path,
        batches=(create_features(*batch) for batch in batches),
        georeference=label_map.place,
        content_type="labels" if label_map.confidence is None else "map",
    )


def _write_picture(label_map: Map, path: PathLike, progress: FractionCallback) -> None:
    picture = colourise_labels(subsample_to_size(label_map.labels), label_map.legend)
    write_panels(path, {"": picture}, label_map.legend)


def _write_areas(label_map: Map, path: PathLike, progress: FractionCallback) -> None:
    pixel_counts, square_metres = label_map.measure_areas(progress)
    sizes = square_metres or pixel_counts
    total_size = sum(sizes.values()) or 1
    rows: list[list[object]] = [["class", "name", "pixels", "area_m2", "hectares", "percent"]]
    for class_id, entry in label_map.legend.items():
        area = None
        hectares = None
        if square_metres:
            area = round(square_metres[class_id], 4)
            hectares = round(square_metres[class_id] / SQUARE_METRES_PER_HECTARE, 8)
        percentage = round(100 * sizes[class_id] / total_size, 4)
        rows.append([class_id, entry.name, pixel_counts[class_id], area, hectares, percentage])
    write_csv(path, rows, encoding="utf-8-sig")


# By output kind. If no kind is given, the first format with the path's suffix is used.
MAP_FORMATS = {
    "labels": MapFormat(TIFF_SUFFIXES, _write_labels),
    "confidence": MapFormat(TIFF_SUFFIXES, _write_confidence),
    "probabilities": MapFormat(TIFF_SUFFIXES, _write_probabilities),
    "polygons": MapFormat((".gpkg", *GEOJSON_SUFFIXES), _write_polygons),
    "picture": MapFormat((".png",), _write_picture),
    "areas": MapFormat((".csv",), _write_areas),
}
