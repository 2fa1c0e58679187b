"""Run-length encoding, in which annotations and corrections are stored."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from numpy.typing import DTypeLike

from napari_mrfseg._typing import Array, SupportsWindow
from napari_mrfseg.arrays.lazy import CallbackArray
from napari_mrfseg.arrays.windows import Window, get_window_shape, iter_tiles
from napari_mrfseg.stored import Key


@dataclass(frozen=True, eq=False)
class RunLengthArray:
    """A sparse 2D array of non-negative integers, encoded as horizontal runs of non-zero values.

    Attributes
    ----------
    shape : tuple of int
        (rows, cols).
    runs : int64 array of shape (n, 4)
        The row, first column, length and value of each run, sorted by row.

    Examples
    --------
    >>> RunLengthArray.from_array(np.array([[0, 7, 7], [0, 0, 2]])).runs.tolist()
    [[0, 1, 2, 7], [1, 2, 1, 2]]
    """

    shape: Annotated[tuple[int, int], Key("shape")]
    runs: Annotated[Array, Key("runs")]

    @classmethod
    def from_array(cls, array: SupportsWindow) -> RunLengthArray:
        """Encode `array`, one tile at a time."""
        parts = []
        for window in iter_tiles(array.shape):
            tile = np.asarray(array[window])
            if tile.any():
                padded = np.pad(tile, ((0, 0), (1, 1)))
                rows, cols = np.nonzero(padded[:, 1:] != padded[:, :-1])
                values = padded[rows, cols + 1].astype(np.int64)
                lengths = np.diff(cols, append=0)  # each row's last change is to 0, and is dropped
                runs = np.stack([rows + window[0].start, cols + window[1].start, lengths, values])
                parts.append(runs.T[values != 0])
        return cls.from_parts(array.shape, parts)

    @classmethod
    def from_parts(cls, shape: tuple[int, ...], parts: list[Array]) -> RunLengthArray:
        """Concatenate arrays of runs, each of shape (n, 4), and sort them by row."""
        runs = np.concatenate([np.empty((0, 4), np.int64), *parts])
        return cls((shape[0], shape[1]), runs[np.argsort(runs[:, 0], kind="stable")])

    @property
    def lazy_array(self) -> CallbackArray:
        """A view that decodes windows on demand, in the smallest dtype that holds the values."""
        dtype = np.min_scalar_type(self.runs[:, 3].max(initial=0))
        return CallbackArray(self.shape, dtype, self._decode_window)

    def to_dense(self, dtype: DTypeLike) -> Array:
        """Decode to a new array. Its empty pages are never written, so they use no memory."""
        array = np.zeros(self.shape, dtype)
        for window in iter_tiles(self.shape):
            tile = self._decode_window(window)
            if tile.any():
                np.copyto(array[window], tile, casting="unsafe", where=tile != 0)
        return array

    def _decode_window(self, window: Window) -> Array:
        rows, cols = window
        height, width = get_window_shape(window)
        first, last = np.searchsorted(self.runs[:, 0], [rows.start, rows.stop])
        run_rows, starts, lengths, values = self.runs[first:last].T
        dtype = np.min_scalar_type(values.max(initial=0))
        differences = np.zeros((height, width + 1), dtype)  # unsigned overflow cancels in the sum
        for columns, changes in ((starts, values), (starts + lengths, -values)):
            index = run_rows - rows.start, np.clip(columns - cols.start, 0, width)
            np.add.at(differences, index, changes.astype(dtype))
        return np.cumsum(differences[:, :-1], axis=1, dtype=dtype)
