"""Read samples from a GIS, a spreadsheet or a paint program: features, label rasters and masks."""

from functools import partial

import numpy as np
import shapely

from napari_mrfseg._typing import Array, PathLike
from napari_mrfseg.arrays.lazy import CallbackArray
from napari_mrfseg.arrays.windows import iter_tiles
from napari_mrfseg.errors import InputError
from napari_mrfseg.io.class_matching import (
    NO_CLASS,
    group_features,
    match_classes,
    require_class_field,
)
from napari_mrfseg.io.label_rasters import Samples, read_label_raster
from napari_mrfseg.io.rasters.raster import GeoreferencedGrid, Raster
from napari_mrfseg.io.vectors.reading import (
    VECTOR_FORMATS,
    PixelGeometries,
    is_vector_file,
    read_features,
)
from napari_mrfseg.legend import Legend, LegendEntry
from napari_mrfseg.validation import MAX_CLASSES


def read_samples(
    path: PathLike,
    image: GeoreferencedGrid,
    field: str | None = None,
    layer: str | None = None,
    known: Legend | None = None,
    *,
    max_class_count: int = MAX_CLASSES,
    merge_unnamed: bool = True,
) -> Samples:
    r"""Read a file of samples, and align it to an image.

    Parameters
    ----------
    path : path-like
        Polygons, lines or points in a vector file or a CSV table, a label raster, or an RGB mask.
    image : Raster
        Or any other object with a `place` and a `shape`.
    field : str, optional
        The field of the features that holds class IDs or names. By default "class", or else the
        only field.
    layer : str, optional
        The layer of a vector file that has several.
    known : Legend, optional
        Existing classes. The file's classes are matched to them by name, or else by ID or colour.
    max_class_count : int
        More classes than this raise `InputError`.
    merge_unnamed : bool
        Whether a named class joins an unnamed class of `known` that has the same ID.

    Returns
    -------
    samples : Samples
        `paint` has shape (rows, cols) and is read when sliced; 0 marks unannotated pixels.
        `legend` has the names and colours of the file's classes.

    Examples
    --------
    >>> from pathlib import Path
    >>> from tempfile import TemporaryDirectory
    >>> from napari_mrfseg import Map
    >>> grid = Map(np.zeros((2, 3), np.uint8), legend={})
    >>> with TemporaryDirectory() as directory:
    ...     path = Path(directory, "points.csv")
    ...     _ = path.write_text("x,y,class\n0.5,0.5,Forest\n2.5,1.5,Water")
    ...     samples = read_samples(path, grid)
    >>> samples.paint[:].tolist()
    [[1, 0, 0], [0, 0, 2]]
    >>> samples.legend[2].name
    'Water'
    """
    if not is_vector_file(path):
        return read_label_raster(
            open_label_raster(path),
            grid=image,
            known=known or {},
            max_class_count=max_class_count,
            merge_unnamed=merge_unnamed,
        )
    features = read_features(path, image.place, image.shape, layer=layer)
    class_ids, legend = _classify_features(
        features,
        path,
        field=field,
        known=known or {},
        max_class_count=max_class_count,
        merge_unnamed=merge_unnamed,
    )
    annotations = CallbackArray(
        image.shape, class_ids.dtype, partial(features.rasterize, class_ids)
    )
    windows = [
        window for window in iter_tiles(image.shape) if len(features.find_intersecting(window))
    ]
    return Samples(annotations, legend, windows)


def read_regions(
    path: PathLike, image: GeoreferencedGrid, field: str | None, layer: str | None, max_count: int
) -> CallbackArray:
    """Read region IDs on `image`. With no `field`, features count from 1 in the file's order."""
    if field or not is_vector_file(path):
        return read_samples(path, image, field=field, layer=layer, max_class_count=max_count).paint
    features = read_features(path, image.place, image.shape, layer=layer)
    region_ids = np.arange(1, len(features.geometries) + 1, dtype=np.uint32)
    return CallbackArray(image.shape, region_ids.dtype, partial(features.rasterize, region_ids))


def open_label_raster(path: PathLike) -> Raster:
    """Open a file that is in no supported vector format. The error lists those formats."""
    try:
        return Raster(path)
    except InputError as error:
        raise InputError(f"{error} If it holds features, save them as {VECTOR_FORMATS}.") from error


def _classify_features(
    features: PixelGeometries,
    path: PathLike,
    *,
    field: str | None,
    known: Legend,
    max_class_count: int,
    merge_unnamed: bool,
) -> tuple[Array, dict[int, LegendEntry]]:
    """Return the class ID of each feature, 0 if it has no geometry, and the legend."""
    class_field = require_class_field(list(features.fields), field, str(path))
    feature_indices = np.flatnonzero(~shapely.is_empty(features.geometries))
    fields = {name: values[feature_indices].tolist() for name, values in features.fields.items()}
    classes, class_indices = group_features(fields, class_field, known)
    if len(blank_indices := feature_indices[class_indices == NO_CLASS]):
        raise InputError(
            f"{len(blank_indices)} feature(s) of {path} have no {class_field!r}; the first is "
            f"feature {blank_indices[0] + 1}. Fill it in, or delete them."
        )
    if len(classes) > max_class_count:
        raise InputError(
            f"The field {class_field!r} has over {max_class_count} different values, which is the "
            "limit. Name another field."
        )
    matched_ids, legend = match_classes(classes, known, merge_unnamed=merge_unnamed)
    class_ids = np.zeros(len(features.geometries), np.min_scalar_type(max(legend)))
    class_ids[feature_indices] = np.take(matched_ids, class_indices)
    return class_ids, legend
