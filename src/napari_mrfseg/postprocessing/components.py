"""Connected components of a label image, found per tile and merged across tile boundaries."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from skimage.measure import label

from napari_mrfseg._typing import Array
from napari_mrfseg.arrays.windows import Window

BACKGROUND = -1  # the component index of label 0


def label_components(tile: Array) -> tuple[Array, Array]:
    """Find the 4-connected components of equal, non-zero labels.

    Returns
    -------
    indices : ndarray of int, with the shape of `tile`
        Each pixel's component, from 0, or `BACKGROUND`.
    classes : ndarray, shape (component_count,)
        Each component's label.
    """
    numbers, component_count = label(tile, background=0, return_num=True, connectivity=1)
    classes = np.zeros(component_count + 1, tile.dtype)
    classes[numbers] = tile
    numbers -= 1
    return numbers, classes[1:]


def sum_components(indices: Array, weights: Array | None = None) -> Array:
    """Return each component's sum of `weights`, or its pixel count."""
    return np.bincount(indices.ravel() + 1, None if weights is None else weights.ravel())[1:]


def find_adjacent_pairs(first: Array, second: Array) -> Array:
    """Return the distinct pairs of different components at equal positions, as (2, pairs)."""
    is_pair = (first != second) & (first != BACKGROUND) & (second != BACKGROUND)
    first = first[is_pair].astype(np.int64)
    second = second[is_pair].astype(np.int64)
    codes = np.unique(np.minimum(first, second) << 32 | np.maximum(first, second))
    return np.stack(np.divmod(codes, 1 << 32)).astype(np.int32)


def select_same_class_pairs(pairs: Array, classes: Array) -> Array:
    """Return the columns of `pairs` whose two components have the same class."""
    return np.asarray(pairs[:, classes[pairs[0]] == classes[pairs[1]]])


def merge_components(component_count: int, pairs: Array) -> Array:
    """Return each component's group index, from 0, after merging the components of `pairs`."""
    edges = np.ones(pairs.shape[1], bool)
    graph = coo_array((edges, tuple(pairs)), (component_count, component_count))
    return np.asarray(connected_components(graph, directed=False)[1])


class TileBoundaries:
    """Finds the components that touch across the boundaries of tiles given in row-major order.

    Attributes
    ----------
    bottom_row : ndarray of int, shape (width,)
        For each column, the component in the last row that was added.
    """

    def __init__(self, width: int) -> None:
        self.bottom_row = np.full(width, BACKGROUND)
        self._right_column = np.empty(0, int)

    def add_tile(self, window: Window, indices: Array, first_index: int) -> Array:
        """Return the pairs of components that touch across the tile's top and left boundaries.

        `indices` is from `label_components`. The pairs number them from `first_index`.
        """
        top, bottom, left, right = (
            np.where(edge == BACKGROUND, BACKGROUND, edge + first_index)
            for edge in (indices[0], indices[-1], indices[:, 0], indices[:, -1])
        )
        columns = window[1]
        pairs = [find_adjacent_pairs(self.bottom_row[columns], top)]
        if columns.start > 0:
            pairs.append(find_adjacent_pairs(self._right_column, left))
        self.bottom_row[columns] = bottom
        self._right_column = right
        return np.hstack(pairs)
