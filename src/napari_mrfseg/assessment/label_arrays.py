"""Arrays of class IDs that are read by window: from label images, masks or geometries."""

from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np
import shapely
from numpy.typing import ArrayLike

from napari_mrfseg._typing import Array
from napari_mrfseg.arrays.windows import Window, get_full_window, get_window_shape
from napari_mrfseg.errors import InputError
from napari_mrfseg.images.shapes import rasterise_polygon
from napari_mrfseg.validation import MAX_CLASS_ID

MAX_DISTINCT_VALUES = 256

type PixelIndices = tuple[Array, Array]  # rows and columns


class WindowIndexable(Protocol):
    """An object that returns a 2D array when it is indexed with a window."""

    def __getitem__(self, window: Window, /) -> Array:
        """Return the values in `window`."""


def find_points_in_window(window: Window, rows: Array, cols: Array) -> tuple[Array, PixelIndices]:
    """Return the indices of the points in `window`, and their positions relative to its origin."""
    row_span, col_span = window
    is_inside = (rows >= row_span.start) & (rows < row_span.stop)
    is_inside &= (cols >= col_span.start) & (cols < col_span.stop)
    indices = np.flatnonzero(is_inside)
    return indices, (rows[indices] - row_span.start, cols[indices] - col_span.start)


def read_class_ids(array: WindowIndexable, window: Window, name: str) -> Array:
    """Read `window` as unsigned integers, with 0 where it is masked or NaN.

    Raises
    ------
    InputError
        If a value is not a class ID. The message calls the array `name`.
    """
    values: Array = np.ma.filled(np.asanyarray(array[window]), 0)
    if values.dtype == bool:
        return values.view(np.uint8)
    if values.dtype in (np.uint8, np.uint16, np.uint32):
        return values
    if values.dtype.kind == "f":
        values = np.where(np.isnan(values), 0, values)
    if (
        values.dtype.kind not in "iuf"
        or not 0 <= values.min() <= float(values.max()) <= MAX_CLASS_ID
        or (values.dtype.kind == "f" and (values != np.rint(values)).any())
    ):
        raise InputError(
            f"The {name} must hold class IDs: integers up to {MAX_CLASS_ID}, with 0 for no class. "
            "Replace any negative or fractional values."
        )
    return values.astype(np.min_scalar_type(int(values.max())))


def factorise_class_ids(values: Array, name: str) -> tuple[list[int], Array]:
    """Return the sorted distinct IDs in the 1D array `values`, and each value's index into them."""
    if values.dtype.itemsize > 2:
        class_ids, indices = np.unique(values, return_inverse=True)
    else:  # counting is faster than sorting
        is_present = np.bincount(values) > 0
        class_ids = np.flatnonzero(is_present)
        indices = (np.cumsum(is_present) - 1)[values]
    validate_value_count(len(class_ids), name)
    return class_ids.tolist(), indices


def validate_value_count(value_count: int, name: str) -> None:
    """Raise `InputError` if the input called `name` has too many distinct values to be classes."""
    if value_count > MAX_DISTINCT_VALUES:
        raise InputError(
            f"The {name} holds more than {MAX_DISTINCT_VALUES} different values. Give one ID per "
            "class, not a photo or an ID per object."
        )


class VectorReference:
    """Points or polygons with class IDs, which are rasterised when indexed with a window.

    Parameters
    ----------
    geometries : array of shapely geometries
        In (row, column) coordinates, with pixel centres at integers.
    class_ids : array of int
        One per geometry.
    shape : tuple of int
        The map's (rows, cols).
    overlap_value : int
        The value of pixels where different classes overlap.

    Attributes
    ----------
    outside_count : int
        The number of geometries whose bounds lie outside the map.
    overlap_counts : dict
        The number of pixels where classes overlap, by the origin of each window that was read.
    """

    def __init__(
        self,
        geometries: Array,
        class_ids: ArrayLike,
        shape: tuple[int, int],
        overlap_value: int = 0,
    ) -> None:
        parts, source_indices = shapely.get_parts(geometries, return_index=True)
        is_present = ~shapely.is_empty(parts)
        self.geometries = parts[is_present]
        self.class_ids = np.asarray(class_ids, np.uint32)[source_indices[is_present]]
        self._overlap_value = overlap_value
        self._tree = shapely.STRtree(self.geometries)
        type_ids = shapely.get_type_id(self.geometries)
        self.are_points = bool((type_ids == shapely.GeometryType.POINT).all())
        self.outside_count = len(self.geometries) - len(self._query_bounds(get_full_window(shape)))
        self.overlap_counts: dict[tuple[int, int], int] = {}

    def __getitem__(self, window: Window) -> Array:
        """Rasterise the geometries in `window`."""
        shape = get_window_shape(window)
        origin = window[0].start, window[1].start
        labels = np.zeros(shape, np.uint32)
        is_overlap = np.zeros(shape, bool)
        for index in self._query_bounds(window):
            class_id = self.class_ids[index]
            geometry = shapely.transform(self.geometries[index], lambda points: points - origin)
            bounds, mask = rasterise_polygon(geometry, shape)
            is_overlap[bounds] |= mask & (labels[bounds] != 0) & (labels[bounds] != class_id)
            labels[bounds][mask] = class_id
        labels[is_overlap] = self._overlap_value
        self.overlap_counts[origin] = int(is_overlap.sum())
        return labels

    def read_points(self, window: Window) -> tuple[PixelIndices, Array]:
        """Return the position in `window` and the class ID of each point that lies in it."""
        candidates = self._query_bounds(window)
        coordinates = shapely.get_coordinates(self.geometries[candidates])
        rows, cols = np.floor(coordinates + 0.5).astype(int).T
        indices, positions = find_points_in_window(window, rows, cols)
        return positions, self.class_ids[candidates[indices]]

    def _query_bounds(self, window: Window) -> Array:
        """Return the indices of the geometries whose bounding boxes intersect `window`."""
        rows, cols = window
        bounds = np.subtract([rows.start, cols.start, rows.stop, cols.stop], 0.5)
        return np.asarray(self._tree.query(shapely.box(*bounds)))


class MaskOverlay:
    """Labels from (class ID, mask) pairs, with `overlap_value` where different classes overlap."""

    def __init__(self, masks: Sequence[tuple[int, WindowIndexable]], overlap_value: int) -> None:
        self._masks = masks
        self._overlap_value = overlap_value

    def __getitem__(self, window: Window) -> Array:
        """Combine the masks in `window`."""
        shape = get_window_shape(window)
        labels = np.zeros(shape, np.uint32)
        is_covered = np.zeros(shape, bool)
        for class_id, mask_array in self._masks:
            mask = read_class_ids(mask_array, window, f"area of class {class_id}") != 0
            is_overlap = is_covered[mask] & (labels[mask] != class_id)
            labels[mask] = np.where(is_overlap, self._overlap_value, class_id)
            is_covered |= mask
        return labels


class RenumberedLabels:
    """Labels in which each key of `new_ids` is replaced by its value."""

    def __init__(self, labels: WindowIndexable, new_ids: Mapping[int, int]) -> None:
        self._labels = labels
        self._new_ids = new_ids

    def __getitem__(self, window: Window) -> Array:
        """Read and renumber the labels in `window`."""
        labels = read_class_ids(self._labels, window, "reference")
        values, indices = factorise_class_ids(labels.ravel(), "reference")
        class_ids = np.array([self._new_ids.get(value, value) for value in values], np.uint32)
        return np.asarray(class_ids[indices].reshape(labels.shape))
