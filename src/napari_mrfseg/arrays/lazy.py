"""Arrays that are read by window, so that they need not fit in memory."""

import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from napari_mrfseg._typing import Array, Mask
from napari_mrfseg.arrays.windows import Window, downscale_shape, get_window_shape

type ReadPixels = Callable[[Window], tuple[Array, Mask]]  # returns pixels and their valid mask

THUMBNAIL_SIZE = 1024  # the maximum side of a pyramid's last level


class LazyArray(ABC):
    """An array of shape (rows, cols, ...) that is read by window. `np.asarray` reads all of it.

    Rows and columns take slices and integers as indices, and further axes take any index.
    """

    def __init__(self, shape: tuple[int, ...], dtype: DTypeLike) -> None:
        self.shape = tuple(shape)
        self.dtype = np.dtype(dtype)
        self.ndim = len(shape)
        self.size = math.prod(shape)

    @abstractmethod
    def read(self, window: Window) -> Array:
        """Return the values in `window`, whose slices have a start, a stop and a positive step."""

    def __getitem__(self, key: object) -> Any:  # an array or a scalar, as in numpy
        window, remaining_index = self._parse_index(key)
        return self.read(window)[remaining_index]

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.asarray(self[:, :], dtype)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(shape={self.shape}, dtype={self.dtype})"

    def levels(self) -> list[LazyArray]:
        """Return a pyramid for a multiscale layer: this array, then views at half the size each.

        Examples
        --------
        >>> array = CallbackArray((3000, 10), np.uint8, np.zeros((3000, 10)).__getitem__)
        >>> [level.shape for level in array.levels()]
        [(3000, 10), (1500, 5), (750, 3)]
        """
        levels = [self]
        while max(levels[-1].shape) > THUMBNAIL_SIZE:
            step = 2 ** len(levels)
            shape = downscale_shape(self.shape, step)
            read = partial(self.read_downsampled, step=step)
            levels.append(CallbackArray.from_strided_reader(shape, self.dtype, read))
        return levels

    def read_downsampled(self, window: Window, step: int) -> Array:
        """Return one value per block of `step` pixels. `window` is in units of blocks."""
        rows, cols = (
            slice(span.start * step, span.stop * step, span.step * step) for span in window
        )
        return np.asarray(self[rows, cols])

    def _parse_index(self, key: object) -> tuple[Window, tuple[slice | int, ...]]:
        (rows, cols, *_), remaining_index = normalise_index(key, self.shape)
        return (rows, cols), remaining_index


class CallbackArray(LazyArray):
    """A lazy array whose values come from ``read(window)``. It can be pickled if `read` can."""

    def __init__(
        self, shape: tuple[int, ...], dtype: DTypeLike, read: Callable[[Window], Array]
    ) -> None:
        super().__init__(shape, dtype)
        self._read = read
        self._supports_steps = False

    @classmethod
    def from_strided_reader(
        cls, shape: tuple[int, ...], dtype: DTypeLike, read: Callable[[Window], Array]
    ) -> CallbackArray:
        """Create an array whose `read` takes slices with steps, which makes overviews cheap."""
        array = cls(shape, dtype, read)
        array._supports_steps = True
        return array

    def read(self, window: Window) -> Array:
        """Return the values in `window`."""
        if self._supports_steps:
            return self._read(window)
        shape = get_window_shape(window)
        if 0 in shape:
            return np.empty((*shape, *self.shape[2:]), self.dtype)
        rows, cols = window
        values = self._read((slice(rows.start, rows.stop), slice(cols.start, cols.stop)))
        return np.asarray(values[:: rows.step, :: cols.step], self.dtype)


def normalise_index(
    key: object, shape: tuple[int, ...]
) -> tuple[list[slice], tuple[slice | int, ...]]:
    """Split a numpy index into slices to read and an index to apply afterwards.

    Returns
    -------
    slices : list of slice
        One per axis, with a start, a stop and a positive step. Axes after the second are whole.
    remaining_index : tuple
        Drops or reverses rows and columns, and indexes the further axes.

    Examples
    --------
    >>> normalise_index(np.s_[-1, ::-2], (4, 5))
    ([slice(3, 4, 1), slice(0, 5, 2)], (0, slice(None, None, -1)))
    """
    items: list[Any] = list(key) if isinstance(key, tuple) else [key]
    ellipsis_axis = next((axis for axis, item in enumerate(items) if item is ...), len(items))
    items = items[:ellipsis_axis] + items[ellipsis_axis + 1 :]
    if len(items) > len(shape):
        raise IndexError(f"{len(items)} indices for {len(shape)} dimensions")
    items[ellipsis_axis:ellipsis_axis] = [slice(None)] * (len(shape) - len(items))
    slices = []
    remaining_index: list[slice | int] = []
    for axis, (item, length) in enumerate(zip(items, shape, strict=True)):
        if axis > 1:
            indices = range(length)
            remaining_index.append(item)
        elif isinstance(item, slice):
            indices = range(length)[item]
            direction = 1 if indices.step > 0 else -1
            remaining_index.append(slice(None, None, direction))
            indices = indices[::direction] or range(0)
        else:
            index = range(length)[operator.index(item)]
            indices = range(index, index + 1)
            remaining_index.append(0)
        slices.append(slice(indices.start, indices[-1] + 1 if indices else 0, indices.step))
    return slices, tuple(remaining_index)


def read_first_band(read: ReadPixels, fill_value: float, window: Window) -> Array:
    """Return the first band of `read(window)`, with `fill_value` at its invalid pixels."""
    pixels, valid = read(window)
    return np.where(valid, pixels[..., 0], fill_value)
