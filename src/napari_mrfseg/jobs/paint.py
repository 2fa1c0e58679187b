"""Editing of sparse annotations on a large image.

napari cannot edit a multiscale Labels layer, and copies all of any other Labels layer to show it.
A large image is therefore painted through a `PaintWindow` that covers the viewport.
"""

from collections import deque

import numpy as np
from numpy.typing import ArrayLike

from napari_mrfseg._typing import Array, Mask
from napari_mrfseg.arrays.lazy import CallbackArray, LazyArray, normalise_index
from napari_mrfseg.arrays.sparse import ANNOTATION_BLOCK_SIZE, SparsePaint
from napari_mrfseg.arrays.windows import (
    Window,
    downscale_window,
    get_absolute_window,
    get_window_shape,
    iter_block_overlaps,
    upscale_window,
)

__all__ = ["PaintWindow", "SparsePaint"]  # both are documented as members of this module

__all__ = ["PaintWindow", "SparsePaint"]  # the documented names

MAX_WINDOW_SIZE = 4096  # a texture size that every graphics card supports
HISTORY_LENGTH = 100  # the number of undo steps

type Blocks = dict[tuple[int, int], Array]
type Index = tuple[int | slice | Array, ...]


class PaintWindow(LazyArray):
    """The data of an editable Labels layer, which shows part of `paint` and writes through to it.

    Each element is a cell of `step` × `step` image pixels. A flood fill ends at the window's edges.

    Parameters
    ----------
    paint : SparsePaint
        The annotations of the whole image.
    window : tuple of slice
        The rows and columns of the image to show.
    max_size : int
        The limit on this array's height and width. `step` is doubled until they are within it.
    under : LazyArray, optional
        A map to show where `paint` is 0. `paint` then holds manual corrections in the form that
        `export` takes, the new label plus 1, and needs a dtype that can represent them.
    step : int
        The minimum cell size.

    Attributes
    ----------
    scale, translate : tuple
        The transform to give the layer, in image pixels.

    Examples
    --------
    >>> paint = SparsePaint((20_000, 20_000), np.uint16)
    >>> data = PaintWindow(paint, np.s_[8000:8100, 3000:3100])
    >>> data[:2, :3] = 5
    >>> paint[8000, 3000:3004].tolist()
    [5, 5, 5, 0]
    """

    def __init__(
        self,
        paint: SparsePaint,
        window: Window,
        max_size: int = MAX_WINDOW_SIZE,
        under: LazyArray | None = None,
        step: int = 1,
    ) -> None:
        (rows, cols), _ = normalise_index(window, paint.shape)
        self.paint = paint
        self.under = under
        self.step = self.select_step((rows, cols), step, max_size)
        self._cell_window = downscale_window((rows, cols), self.step)
        self.window = upscale_window(self._cell_window, self.step, paint.shape)
        self.scale = self.step, self.step
        self.translate = tuple(span.start + (self.step - 1) / 2 for span in self.window)
        cells = paint.read_downsampled(self._cell_window, self.step)
        if under is not None:
            cells = overlay_corrections(cells, under.read_downsampled(self._cell_window, self.step))
        self._label_offset = int(under is not None)
        self._cells_per_block = max(ANNOTATION_BLOCK_SIZE // self.step, 1)
        self._initial_paint = paint.copy()
        self._initial_cells = cells
        self._cells = cells.copy()
        super().__init__(cells.shape, cells.dtype)

    @staticmethod
    def select_step(window: Window, step: int, max_size: int = MAX_WINDOW_SIZE) -> int:
        """Double `step` until `window` is at most `max_size` cells high and wide, and return it."""
        while max(get_window_shape(downscale_window(window, step))) > max_size:
            step *= 2
        return step

    def get_full_array(self) -> LazyArray:
        """Return a snapshot of what windows with `step` 1 would show of the whole image."""
        paint = self.paint.copy()
        under = self.under
        if under is None:
            return paint

        def read(window: Window) -> Array:
            return overlay_corrections(paint.read(window), under.read(window))

        dtype = np.promote_types(paint.dtype, under.dtype)
        return CallbackArray.from_strided_reader(paint.shape, dtype, read)

    def read(self, window: Window) -> Array:
        """Return a copy of the cells in `window`."""
        return np.array(self._cells[window])

    def __setitem__(self, key: Index, values: ArrayLike) -> None:
        (rows, cols), _ = normalise_index(key, self.shape)
        bounds = slice(rows.start, rows.stop), slice(cols.start, cols.stop)
        previous = self._cells[bounds].copy()
        self._cells[key] = values
        current = self._cells[bounds]
        initial = self._initial_cells[bounds]
        cell_window = get_absolute_window(self._cell_window, bounds)
        for _, _, part in iter_block_overlaps(cell_window, self._cells_per_block):
            if (is_changed := current[part] != previous[part]).any():
                self._write_cells(
                    get_absolute_window(cell_window, part),
                    current[part],
                    is_changed=is_changed,
                    is_reverted=current[part] == initial[part],
                )

    def fill_mask(self, window: Window, mask: Mask, label: int) -> None:
        """Store `label` under `mask` in `window` of this array, even where it is already shown."""
        cell_window = get_absolute_window(self._cell_window, window)
        labels = np.full(mask.shape, label, self.paint.dtype)
        for _, _, part in iter_block_overlaps(cell_window, self._cells_per_block):
            if mask[part].any():
                self._write_cells(
                    get_absolute_window(cell_window, part),
                    labels[part],
                    is_changed=mask[part],
                    is_reverted=np.zeros_like(mask[part]),
                )

    def _write_cells(
        self, cell_window: Window, labels: Array, *, is_changed: Mask, is_reverted: Mask
    ) -> None:
        """Write to `paint`. `cell_window` counts cells from the image's origin."""
        window = upscale_window(cell_window, self.step, self.paint.shape)
        height, width = get_window_shape(window)

        def upsample(cells: Array) -> Array:
            return cells.repeat(self.step, 0).repeat(self.step, 1)[:height, :width]

        # A cell that returns to its initial label gets its initial pixels back, so undo is exact.
        pixels = np.where(
            upsample(is_reverted),
            self._initial_paint[window],
            upsample(labels + self._label_offset),
        )
        self.paint[window] = np.where(upsample(is_changed), pixels, self.paint[window])


class PaintHistory:
    """Undo and redo for one or more `SparsePaint`s. Snapshots share their unchanged blocks."""

    def __init__(self, *paints: SparsePaint) -> None:
        self._paints = paints
        self._committed = self._take_snapshot()
        self._undo_stack = deque[list[Blocks]](maxlen=HISTORY_LENGTH)
        self._redo_stack = deque[list[Blocks]]()

    def commit(self) -> None:
        """Make the changes since the last commit one undo step, if there are any."""
        snapshot = self._take_snapshot()
        if not all(map(are_blocks_identical, snapshot, self._committed, strict=True)):
            self._undo_stack.append(self._committed)
            self._redo_stack.clear()
            self._committed = snapshot

    def amend(self) -> None:
        """Add the changes since the last commit to the last undo step."""
        self._committed = self._take_snapshot()

    def undo(self) -> bool:
        """Revert one step, and return whether there was one."""
        return self._restore(self._undo_stack, self._redo_stack)

    def redo(self) -> bool:
        """Reapply one step, and return whether there was one."""
        return self._restore(self._redo_stack, self._undo_stack)

    def _take_snapshot(self) -> list[Blocks]:
        return [dict(paint.blocks) for paint in self._paints]

    def _restore(self, source: deque[list[Blocks]], target: deque[list[Blocks]]) -> bool:
        self.commit()
        if not source:
            return False
        target.append(self._committed)
        self._committed = source.pop()
        for paint, blocks in zip(self._paints, self._committed, strict=True):
            paint.blocks = dict(blocks)
        return True


def are_blocks_identical(first: Blocks, second: Blocks) -> bool:
    """Return whether both hold the same array objects, which are never modified in place."""
    return first.keys() == second.keys() and all(first[key] is second[key] for key in first)


def overlay_corrections(encoded_labels: Array, labels: Array) -> Array:
    """Return `labels` with the nonzero values of `Corrections.encoded_labels` applied."""
    return np.where(encoded_labels != 0, encoded_labels - 1, labels)
