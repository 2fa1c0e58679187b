"""Reading the inputs of an assessment from files: the map, its training pixels and a reference."""

from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely

from napari_mrfseg._typing import PathLike
from napari_mrfseg.arrays.lazy import CallbackArray, read_first_band
from napari_mrfseg.assessment.assessed_map import AssessedMap
from napari_mrfseg.assessment.label_arrays import MAX_DISTINCT_VALUES, WindowIndexable
from napari_mrfseg.assessment.reference import UNMATCHED_ID_OFFSET
from napari_mrfseg.errors import InputError
from napari_mrfseg.geo.georeference import Georeference
from napari_mrfseg.io.geotiff import parse_legend_tags
from napari_mrfseg.io.label_rasters import read_label_raster
from napari_mrfseg.io.project import PROJECT_SUFFIX, load_project
from napari_mrfseg.io.rasters.raster import GeoreferencedGrid, Raster
from napari_mrfseg.io.samples import open_label_raster, read_samples
from napari_mrfseg.io.vectors.reading import is_vector_file, read_features
from napari_mrfseg.validation import format_shape


class MapGrid(NamedTuple):
    """The `GeoreferencedGrid` of a map."""

    place: Georeference
    shape: tuple[int, int]


def read_assessed_map(raster: Raster, confidence_path: PathLike | None = None) -> AssessedMap:
    """Wrap a label raster, and optionally a single-band confidence raster, for assessment."""
    if legend := parse_legend_tags(raster.tags):
        read_labels = partial(read_first_band, raster.read_values, 0)
        labels = CallbackArray(raster.shape, np.uint32, read_labels)
    else:  # another program's map, which may be in colours
        samples = read_label_raster(
            raster, grid=raster, known={}, max_class_count=MAX_DISTINCT_VALUES, is_map=True
        )
        labels = samples.paint
        legend = samples.legend
    confidence = None
    if confidence_path is not None:
        confidence_raster = Raster(confidence_path)
        if confidence_raster.band_count != 1:
            raise InputError(
                f"{confidence_path} has {confidence_raster.band_count} bands. Give the map's "
                "confidence, which has one."
            )
        read_aligned = confidence_raster.create_aligned_reader(raster)
        read_confidence = partial(read_first_band, read_aligned, np.nan)
        confidence = CallbackArray(raster.shape, np.float32, read_confidence)
    pixel_areas = raster.place.compute_pixel_areas(raster.shape)
    return AssessedMap(labels, confidence=confidence, legend=legend, pixel_area=pixel_areas)


def read_training_mask(
    path: PathLike, grid: GeoreferencedGrid, part_name: str | None = None
) -> WindowIndexable:
    """Return an array on `grid` that is nonzero at the samples in a file.

    Parameters
    ----------
    path : path-like
        A `.mrfseg` file, a label raster or a vector file.
    grid : GeoreferencedGrid
    part_name : str, optional
        The name of an image in a `.mrfseg` file, or of a layer in a vector file.
    """
    if Path(path).suffix.lower() == PROJECT_SUFFIX:
        return _read_project_strokes(path, grid.shape, part_name)
    if not is_vector_file(path):
        return read_samples(path, grid, max_class_count=MAX_DISTINCT_VALUES).paint
    features = read_features(path, grid.place, grid.shape, layer=part_name)
    values = np.ones(len(features.geometries), np.uint8)
    return CallbackArray(grid.shape, np.uint8, partial(features.rasterize, values))


def read_reference(
    path: PathLike,
    assessed_map: AssessedMap,
    georeference: Georeference,
    field: str | None = None,
    layer: str | None = None,
) -> WindowIndexable:
    """Read labels, polygons or points in any CRS, and align them to a map with `georeference`.

    Classes that only the reference has are added to `assessed_map.legend`.
    """
    if not is_vector_file(path):
        samples = read_label_raster(
            open_label_raster(path),
            grid=MapGrid(georeference, assessed_map.shape),
            known=assessed_map.legend,
            max_class_count=MAX_DISTINCT_VALUES,
            first_new_id=UNMATCHED_ID_OFFSET + 1,
        )
        assessed_map.legend |= samples.legend
        return samples.paint
    features = read_features(path, georeference, assessed_map.shape, layer=layer)
    # From GDAL's (x, y) to (row, column) with pixel centres at integers.
    geometries = shapely.transform(features.geometries, lambda points: points[:, ::-1] - 0.5)
    fields = {name: values.tolist() for name, values in features.fields.items()}
    return assessed_map.classify_features(
        geometries, fields, field=field, source_name=Path(path).name
    )


def _read_project_strokes(
    path: PathLike, shape: tuple[int, ...], image_name: str | None
) -> WindowIndexable:
    images = [image for image in load_project(path).images if image.strokes.shape == shape]
    if not images:
        raise InputError(
            f"{path} holds no strokes on an image of {format_shape(shape)}. Give the samples "
            "that the map was learnt from, or --no-samples if they lie on another image."
        )
    matches = [image for image in images if image_name in (None, image.name)]
    if len(matches) != 1:
        raise InputError(
            f"{path} holds strokes on {[image.name for image in images]}. Name the one that was "
            "mapped with --samples-in."
        )
    return matches[0].strokes.lazy_array
