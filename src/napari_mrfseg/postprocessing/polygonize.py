"""Converting connected components to polygons, tile by tile, with merging across tiles."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
import shapely
from rasterio.features import shapes
from rasterio.transform import Affine

from napari_mrfseg._typing import Array, SupportsWindow
from napari_mrfseg.arrays.windows import DEFAULT_TILE_SIZE, Window, iter_tiles
from napari_mrfseg.geo.gdal import ignore_georeference_warnings
from napari_mrfseg.postprocessing.components import (
    BACKGROUND,
    TileBoundaries,
    label_components,
    merge_components,
    select_same_class_pairs,
    sum_components,
)
from napari_mrfseg.progress import FractionCallback, ignore_fraction

MAX_VERTICES = 250_000  # a polygon with more is split at the next row of tiles


class PolygonBatch(NamedTuple):
    """Polygons with their attributes.

    Attributes
    ----------
    polygons : object array of shape (n,)
        In GDAL's pixel coordinates.
    classes : int64 array of shape (n,)
    sums : ndarray of shape (n, 1 + weights)
        Each polygon's pixel count, and then its sum of each array of weights.
    """

    polygons: Array
    classes: Array
    sums: Array

    def select(self, mask: Array) -> PolygonBatch:
        """Return the polygons where `mask` is true."""
        return PolygonBatch(*(column[mask] for column in self))


def iter_polygons(
    labels: SupportsWindow,
    weights: Sequence[SupportsWindow],
    progress: FractionCallback = ignore_fraction,
    tile_size: int = DEFAULT_TILE_SIZE,
) -> Iterator[PolygonBatch]:
    """Yield the 4-connected components of `labels`, in one or more batches.

    Parameters
    ----------
    labels : integer array of shape (rows, cols)
        Label 0 gives no polygon.
    weights : sequence of arrays of shape (rows, cols)
        Each is summed over each polygon.
    progress : callable
        Called with the completed fraction.
    tile_size : int
        The side of the windows that are read at once.
    """
    height, width = labels.shape
    # The polygons that may continue in the next row of tiles.
    pending = PolygonBatch(
        np.empty(0, object), np.empty(0, np.int64), np.empty((0, 1 + len(weights)))
    )
    boundaries = TileBoundaries(width)
    for rows, windows in groupby(iter_tiles(labels.shape, tile_size), lambda window: window[0]):
        parts = [pending]
        pairs = []
        component_count = len(pending.polygons)
        for window in windows:
            completed_rows = rows.start + window[1].start / width * (rows.stop - rows.start)
            progress(completed_rows / height)
            indices, part = _trace_tile(labels, weights, window)
            pairs.append(boundaries.add_tile(window, indices, component_count))
            parts.append(part)
            component_count += len(part.polygons)
        if not component_count:
            continue
        components = PolygonBatch(*(np.concatenate(column) for column in zip(*parts, strict=True)))
        links = select_same_class_pairs(np.hstack(pairs), components.classes)
        groups = merge_components(component_count, links)
        merged = _merge_polygons(components, groups)

        is_labelled = boundaries.bottom_row != BACKGROUND
        bottom_groups = groups[boundaries.bottom_row[is_labelled]]
        is_pending = np.zeros(len(merged.polygons), bool)
        is_pending[bottom_groups] = rows.stop < height
        is_pending &= shapely.get_num_coordinates(merged.polygons) < MAX_VERTICES
        yield merged.select(~is_pending)
        pending = merged.select(is_pending)
        pending_indices = np.where(is_pending, np.cumsum(is_pending) - 1, BACKGROUND)
        boundaries.bottom_row[is_labelled] = pending_indices[bottom_groups]
    yield pending  # empty by now; a map with no polygons still gives a batch


def _merge_polygons(components: PolygonBatch, groups: Array) -> PolygonBatch:
    """Return one polygon for each group index."""
    order = np.argsort(groups, kind="stable")
    starts = np.flatnonzero(np.diff(groups[order], prepend=-1))
    member_counts = np.diff(starts, append=len(groups))
    polygons = components.polygons[order[starts]]
    for group in np.flatnonzero(member_counts > 1):
        members = order[starts[group] :][: member_counts[group]]
        polygons[group] = shapely.union_all(components.polygons[members])
    sums = np.add.reduceat(components.sums[order], starts)
    return PolygonBatch(polygons, components.classes[order[starts]], sums)


def _trace_tile(
    labels: SupportsWindow, weights: Sequence[SupportsWindow], window: Window
) -> tuple[Array, PolygonBatch]:
    """Return each pixel's component index, and the components as polygons."""
    indices, classes = label_components(np.asarray(labels[window]))
    polygons = np.empty(len(classes), object)
    is_labelled = indices != BACKGROUND
    origin = Affine.translation(window[1].start, window[0].start)
    with ignore_georeference_warnings():
        for shape, index in shapes(indices.astype(np.int32), is_labelled, transform=origin):
            shell, *holes = (np.array(ring) for ring in shape["coordinates"])
            polygons[int(index)] = shapely.Polygon(shell, holes)
    tile_weights = [None, *(np.asarray(array[window]) for array in weights)]
    sums = np.column_stack([sum_components(indices, array) for array in tile_weights])
    return indices, PolygonBatch(polygons, classes.astype(np.int64), sums)
