"""Manual corrections to a map, for images of any size."""

import numpy as np

from napari_mrfseg._typing import Array, Mask
from napari_mrfseg.arrays.run_length import RunLengthArray
from napari_mrfseg.arrays.sparse import ANNOTATION_BLOCK_SIZE, SparsePaint
from napari_mrfseg.arrays.windows import Window, get_block_window
from napari_mrfseg.jobs.paint import are_blocks_identical
from napari_mrfseg.legend import Legend, select_entries

LOCKED_CORRECTION = 1  # in `Corrections.locks`, where the pixel was corrected before it was locked


class Corrections:
    """The pixels of one image whose label the user has set or locked.

    Attributes
    ----------
    encoded_labels : SparsePaint
        The label plus 1 at each corrected or locked pixel, and 0 elsewhere.
    locks : SparsePaint
        Nonzero at locked pixels: the value that `lock` added to `encoded_labels`, or else
        `LOCKED_CORRECTION`. Only unlocking and the display need it.
    """

    def __init__(self, encoded_labels: SparsePaint, locks: SparsePaint | None = None) -> None:
        self.encoded_labels = encoded_labels
        self.locks = SparsePaint(encoded_labels.shape, np.uint32) if locks is None else locks

    def __bool__(self) -> bool:
        return bool(self.encoded_labels.blocks)

    @classmethod
    def from_shape(cls, shape: tuple[int, ...]) -> Corrections:
        """Create empty corrections for an image of `shape` (rows, cols)."""
        return cls(SparsePaint(shape, np.uint32))

    @classmethod
    def from_runs(
        cls, runs: RunLengthArray, lock_runs: RunLengthArray | None = None
    ) -> Corrections:
        """Decode the stored forms of `encoded_labels` and `locks`."""
        locks = None if lock_runs is None else SparsePaint.from_runs(lock_runs, np.uint32)
        return cls(SparsePaint.from_runs(runs, np.uint32), locks)

    def to_runs(self) -> RunLengthArray | None:
        """Return the stored form, or None if no pixel is corrected."""
        return self.encoded_labels.to_runs() if self else None

    def to_lock_runs(self) -> RunLengthArray | None:
        """Return the stored form of `locks`, or None if no pixel is locked."""
        return self.locks.to_runs() if self.locks.blocks else None

    def copy(self) -> Corrections:
        """Return a snapshot that later edits do not change."""
        return Corrections(self.encoded_labels.copy(), self.locks.copy())

    def is_identical(self, other: Corrections) -> bool:
        """Return whether neither has been edited since one was copied from the other."""
        pairs = (self.encoded_labels, other.encoded_labels), (self.locks, other.locks)
        return all(are_blocks_identical(first.blocks, second.blocks) for first, second in pairs)

    def clear(self) -> None:
        """Delete all corrections and locks."""
        self.encoded_labels.blocks.clear()
        self.locks.blocks.clear()

    def set_labels(self, window: Window, mask: Mask, labels: Array | int) -> None:
        """Correct the pixels of `window` where `mask` is true to `labels`."""
        encoded = np.maximum(np.asarray(labels, np.int64), 0) + 1
        self.encoded_labels[window] = np.where(mask, encoded, self.encoded_labels[window])

    def lock(self, window: Window, mask: Mask, labels: Array) -> None:
        """Fix the pixels of `window` under `mask` at their correction, or else at `labels`."""
        encoded = self.encoded_labels[window]
        locks = self.locks[window]
        is_new = mask & (locks == 0) & (labels != 0)
        is_copied = is_new & (encoded == 0)
        encoded[is_copied] = labels[is_copied].astype(encoded.dtype) + 1
        locks[is_new] = np.where(is_copied, encoded, LOCKED_CORRECTION)[is_new]
        if is_new.any():
            self.encoded_labels[window] = encoded
            self.locks[window] = locks

    def unlock(self, window: Window, mask: Mask) -> None:
        """Revert `lock` under `mask`. Corrections from before and after the lock are kept."""
        locks = self.locks[window]
        if not (is_unlocked := mask & (locks != 0)).any():
            return
        encoded = self.encoded_labels[window]
        encoded[is_unlocked & (locks == encoded) & (locks != LOCKED_CORRECTION)] = 0
        self.encoded_labels[window] = encoded
        self.locks[window] = locks * ~is_unlocked

    def get_locked_windows(self) -> list[Window]:
        """Return the windows of the blocks that hold locked pixels."""
        shape = self.locks.shape
        return [
            get_block_window(index, ANNOTATION_BLOCK_SIZE, shape) for index in self.locks.blocks
        ]

    def remove_class(self, class_id: int) -> None:
        """Delete the corrections and locks that assign `class_id`."""
        for window in self.get_locked_windows():
            self.unlock(window, self.encoded_labels[window] == class_id + 1)
        self.encoded_labels.erase_class(class_id + 1)

    def get_class_ids(self) -> list[int]:
        """Return the assigned class IDs in ascending order, excluding the erased label 0."""
        return [value - 1 for value in self.encoded_labels.count_pixels() if value > 1]

    def get_legend(self, legend: Legend) -> Legend:
        """Return the entries of the assigned classes, with defaults where `legend` has none."""
        return select_entries(legend, self.get_class_ids())

    def apply_to_labels(self, labels: Array) -> Array:
        """Return a corrected copy of `labels`. Pixels with no data (label 0) stay 0."""
        blocks = self.encoded_labels.blocks
        max_label = max((int(block.max()) - 1 for block in blocks.values()), default=0)
        corrected = labels.astype(np.promote_types(labels.dtype, np.min_scalar_type(max_label)))
        for index, block in blocks.items():
            region = corrected[get_block_window(index, ANNOTATION_BLOCK_SIZE, labels.shape)]
            np.copyto(region, block - 1, "unsafe", (block > 0) & (region > 0))
        return corrected
