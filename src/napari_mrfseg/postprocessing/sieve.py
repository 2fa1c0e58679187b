"""Applying a minimum mapping unit, tile by tile. rasterio's sieve needs the whole map in memory."""

from functools import lru_cache

import numpy as np

from napari_mrfseg._typing import Array, SupportsWindow
from napari_mrfseg.arrays.lazy import CallbackArray
from napari_mrfseg.arrays.windows import (
    DEFAULT_TILE_SIZE,
    BlockIndex,
    Window,
    get_block_window,
    get_block_windows,
    get_window_shape,
    iter_block_overlaps,
)
from napari_mrfseg.postprocessing.components import (
    BACKGROUND,
    TileBoundaries,
    find_adjacent_pairs,
    label_components,
    merge_components,
    select_same_class_pairs,
    sum_components,
)
from napari_mrfseg.progress import FractionCallback, ignore_fraction

AREA_TOLERANCE = 1e-9  # relative; a component of exactly the minimum area is kept despite rounding


def sieve_labels(
    labels: SupportsWindow,
    min_area: float,
    areas: SupportsWindow | None = None,
    progress: FractionCallback = ignore_fraction,
    tile_size: int = DEFAULT_TILE_SIZE,
) -> CallbackArray:
    """Merge each 4-connected component below `min_area` into its largest neighbour.

    Label 0 never changes, and a component with no other neighbour is kept. Memory use grows only
    with the number of components.

    Parameters
    ----------
    labels : integer array of shape (rows, cols)
    min_area : float
        In the units of `areas`, or in pixels.
    areas : array of shape (rows, cols), optional
        The area of each pixel.
    progress : callable
        Called with the completed fraction.
    tile_size : int
        The side of the windows that are read at once.

    Returns
    -------
    sieved : lazy array of shape (rows, cols)

    Examples
    --------
    >>> sieve_labels(np.array([[1, 1, 1, 2, 3, 3]]), min_area=2)[:].tolist()
    [[1, 1, 1, 1, 3, 3]]
    """
    min_area *= 1 - AREA_TOLERANCE
    first_indices: dict[BlockIndex, int] = {}  # of each tile's components
    component_count = 0
    classes: list[Array] = []
    sizes: list[Array] = []
    pairs: list[Array] = []
    boundaries = TileBoundaries(labels.shape[1])
    for tile_index, window in get_block_windows(labels.shape, tile_size).items():
        progress(window[0].start / labels.shape[0])
        indices, tile_classes = label_components(np.asarray(labels[window]))
        tile_sizes = sum_components(indices, None if areas is None else areas[window])
        vertical_pairs = find_adjacent_pairs(indices[1:], indices[:-1])
        horizontal_pairs = find_adjacent_pairs(indices[:, 1:], indices[:, :-1])
        inner_pairs = np.hstack([vertical_pairs, horizontal_pairs])
        has_small_component = (tile_sizes[inner_pairs] < min_area).any(axis=0)
        pairs.append(inner_pairs[:, has_small_component] + component_count)
        pairs.append(boundaries.add_tile(window, indices, component_count))
        first_indices[tile_index] = component_count
        classes.append(tile_classes)
        sizes.append(tile_sizes)
        component_count += len(tile_classes)
    merged_classes = _merge_small_components(
        classes=np.concatenate(classes),
        sizes=np.concatenate(sizes),
        pairs=np.hstack(pairs),
        min_size=min_area,
    )

    @lru_cache(2)
    def relabel_tile(tile_index: BlockIndex) -> Array:
        window = get_block_window(tile_index, tile_size, labels.shape)
        indices, tile_classes = label_components(np.asarray(labels[window]))
        lookup = np.zeros(len(tile_classes) + 1, labels.dtype)  # the last entry is BACKGROUND's
        lookup[:BACKGROUND] = merged_classes[first_indices[tile_index] :][: len(tile_classes)]
        return np.asarray(lookup[indices])

    def read_window(window: Window) -> Array:
        values = np.empty(get_window_shape(window), labels.dtype)
        for tile_index, source, target in iter_block_overlaps(window, tile_size):
            values[target] = relabel_tile(tile_index)[source]
        return values

    return CallbackArray(labels.shape, labels.dtype, read_window)


def _merge_small_components(
    *, classes: Array, sizes: Array, pairs: Array, min_size: float
) -> Array:
    """Return each component's class once none that has a neighbour is below `min_size`."""
    group_indices = np.arange(len(classes))
    links = select_same_class_pairs(pairs, classes)
    while True:
        groups = merge_components(len(sizes), links)
        order = np.lexsort((sizes, groups))
        is_largest_member = np.diff(groups[order], append=len(sizes)) > 0
        classes = classes[order[is_largest_member]]
        sizes = np.bincount(groups, sizes)
        group_indices = groups[group_indices]
        pairs = groups[pairs]
        pairs = pairs[:, (pairs[0] != pairs[1]) & (sizes[pairs] < min_size).any(axis=0)]
        if not pairs.size:
            return np.asarray(classes[group_indices])
        links = select_same_class_pairs(pairs, classes)
        if not links.size:
            links = _link_to_largest_neighbours(pairs, sizes, min_size)


def _link_to_largest_neighbours(pairs: Array, sizes: Array, min_size: float) -> Array:
    """Pair each component below `min_size` with its largest neighbour in `pairs`."""
    edges = np.hstack([pairs, pairs[::-1]])
    edges = edges[:, sizes[edges[0]] < min_size]
    edges = edges[:, np.lexsort((edges[1], sizes[edges[1]], edges[0]))]
    return np.asarray(edges[:, np.diff(edges[0], append=len(sizes)) > 0])
