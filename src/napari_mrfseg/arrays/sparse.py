"""Annotations on an image of any size, which use memory only where they are not 0."""

from collections import Counter
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from napari_mrfseg._typing import Array
from napari_mrfseg.arrays.lazy import LazyArray
from napari_mrfseg.arrays.run_length import RunLengthArray
from napari_mrfseg.arrays.windows import (
    BlockIndex,
    Window,
    downscale_shape,
    downscale_window,
    get_block_window,
    get_block_windows,
    get_window_shape,
    intersect_windows,
    iter_block_overlaps,
    upscale_window,
)

ANNOTATION_BLOCK_SIZE = 256


class SparsePaint(LazyArray):
    """A writable, block-sparse array of class IDs, with 0 where unannotated.

    A write replaces blocks and never modifies them, so `copy` is cheap and a worker can read a
    copy while the user continues to paint.

    Parameters
    ----------
    shape : tuple of int
        (rows, cols).
    dtype : data type
    blocks : mapping, optional
        The non-empty blocks of `ANNOTATION_BLOCK_SIZE` pixels, by block index.

    Examples
    --------
    >>> annotations = SparsePaint((20_000, 20_000))
    >>> annotations[9000:9010, 300:305] = 2
    >>> annotations.count_pixels()
    {2: 50}
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        dtype: DTypeLike = np.uint8,
        blocks: Mapping[BlockIndex, Array] | None = None,
    ) -> None:
        super().__init__(shape, dtype)
        self.blocks = dict(blocks or {})

    @classmethod
    def from_array(cls, array: Array) -> SparsePaint:
        """Create a sparse view of `array`, which must not change afterwards."""
        windows = get_block_windows(array.shape, ANNOTATION_BLOCK_SIZE)
        blocks = {index: array[window] for index, window in windows.items() if array[window].any()}
        return cls(array.shape, array.dtype, blocks)

    @classmethod
    def from_runs(cls, runs: RunLengthArray, dtype: DTypeLike) -> SparsePaint:
        """Decode `runs`, in time proportional to the annotated area and not to the shape."""
        annotations = cls(runs.shape, dtype)
        decoded = runs.lazy_array
        rows, starts, lengths, _ = runs.runs.T
        block_spans = np.column_stack([rows, starts, starts + lengths - 1]) // ANNOTATION_BLOCK_SIZE
        indices = {
            (row, column)
            for row, first, last in np.unique(block_spans, axis=0).tolist()
            for column in range(first, last + 1)
        }
        for index in sorted(indices):
            window = annotations._get_block_window(index)
            annotations[window] = decoded[window]
        return annotations

    def to_runs(self) -> RunLengthArray:
        """Encode the annotations, in time proportional to the annotated area."""
        parts = []
        for (row, column), block in sorted(self.blocks.items()):
            offset = ANNOTATION_BLOCK_SIZE * np.array([row, column, 0, 0])
            parts.append(RunLengthArray.from_array(block).runs + offset)
        return RunLengthArray.from_parts(self.shape, parts)

    def read(self, window: Window) -> Array:
        """Return a new array of the values in `window`."""
        values = np.zeros(get_window_shape(window), self.dtype)
        for index, source, target in iter_block_overlaps(window, ANNOTATION_BLOCK_SIZE):
            if (block := self.blocks.get(index)) is not None:
                values[target] = block[source]
        return values

    def read_downsampled(self, window: Window, step: int) -> Array:
        """Return `window` of ``self.downsample(step)``."""
        return np.asarray(self.downsample(step, window)[window])

    def __setitem__(self, key: object, values: ArrayLike) -> None:
        window, remaining_index = self._parse_index(key)
        new_values = np.empty(get_window_shape(window), self.dtype)
        new_values[remaining_index] = values
        for index, target, source in iter_block_overlaps(window, ANNOTATION_BLOCK_SIZE):
            if index in self.blocks:
                block = self.blocks[index].astype(self.dtype)
            elif new_values[source].any():
                block = np.zeros(get_window_shape(self._get_block_window(index)), self.dtype)
            else:
                continue
            block[target] = new_values[source]
            if block.any():
                self.blocks[index] = block
            else:
                del self.blocks[index]

    def erase_class(self, class_id: int) -> None:
        """Set the pixels of `class_id` to 0."""
        for index, block in list(self.blocks.items()):
            class_mask = block == class_id
            if class_mask.any():
                self[self._get_block_window(index)] = block * ~class_mask

    def copy(self) -> SparsePaint:
        """Return a copy that shares the immutable blocks."""
        return self.astype(self.dtype)

    def astype(self, dtype: DTypeLike) -> SparsePaint:
        """Return a copy with the data type `dtype`."""
        snapshot = self.blocks.copy()  # another thread may be writing
        blocks = {index: block.astype(dtype, copy=False) for index, block in snapshot.items()}
        return SparsePaint(self.shape, dtype, blocks)

    def count_pixels(self) -> dict[int, int]:
        """Return the number of annotated pixels by class ID, in ascending order of ID."""
        totals: Counter[int] = Counter()
        for block in self.blocks.values():
            class_ids, counts = np.unique(block[block != 0], return_counts=True)
            totals.update(dict(zip(class_ids.tolist(), counts.tolist(), strict=True)))
        return dict(sorted(totals.items()))

    def downsample(self, factor: int, within: Window | None = None) -> SparsePaint:
        """Downsample by the most frequent non-zero class ID, which preserves thin strokes.

        If `within` is given, only that window of the result is certain to be filled.
        """
        if factor == 1:
            return self.copy()
        result = SparsePaint(downscale_shape(self.shape, factor), self.dtype)
        for index in list(self.blocks):
            window = downscale_window(self._get_block_window(index), factor)
            if within is None or intersect_windows(window, within):
                class_ids = self[upscale_window(window, factor, self.shape)]
                result[window] = _compute_block_modes(class_ids, factor)
        return result

    def _get_block_window(self, index: BlockIndex) -> Window:
        return get_block_window(index, ANNOTATION_BLOCK_SIZE, self.shape)


def sum_blocks(values: Array, factor: int, dtype: DTypeLike) -> Array:
    """Sum over blocks of `factor` along the first two axes. Blocks at the edges may be partial."""
    for _ in range(2):
        sums = values[::factor].astype(dtype)
        for offset in range(1, min(factor, len(values))):
            rows = values[offset::factor]
            sums[: len(rows)] += rows
        values = sums.swapaxes(0, 1)
    return values


def _compute_block_modes(annotations: Array, factor: int) -> Array:
    """Return the most frequent non-zero value in each block of `factor`, or 0 if it has none."""
    class_ids = np.r_[0, np.unique(annotations[annotations != 0])].astype(annotations.dtype)
    counts = [np.zeros(downscale_shape(annotations.shape, factor))]
    counts += [sum_blocks(annotations == class_id, factor, np.int32) for class_id in class_ids[1:]]
    return np.asarray(class_ids[np.argmax(counts, axis=0)])
