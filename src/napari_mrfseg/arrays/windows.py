"""Window arithmetic. A window is a pair of slices, for the rows and columns of an image."""

from collections.abc import Iterator

import numpy as np

from napari_mrfseg._typing import Array

Window = tuple[slice, slice]  # each slice has a start and a stop inside the array
type BlockIndex = tuple[int, int]  # the row and column of a block in a grid of square blocks

DEFAULT_TILE_SIZE = 1024


def get_full_window(shape: tuple[int, ...]) -> Window:
    """Return the window that covers an image of `shape`."""
    return slice(0, shape[0]), slice(0, shape[1])


def get_window_shape(window: Window) -> tuple[int, int]:
    """Return the number of rows and columns that `window` selects. Its slices may have steps."""
    rows, cols = (len(range(span.start, span.stop, span.step or 1)) for span in window)
    return rows, cols


def get_window_transform(window: Window) -> Array:
    """Return the (3, 3) matrix from a window's (row, column, 1) to its image's."""
    return np.array([[1, 0, window[0].start], [0, 1, window[1].start], [0, 0, 1]], np.float64)


def intersect_windows(first: Window, second: Window) -> Window | None:
    """Return the intersection of two windows, or None if it is empty."""
    rows, cols = (
        slice(max(first_span.start, second_span.start), min(first_span.stop, second_span.stop))
        for first_span, second_span in zip(first, second, strict=True)
    )
    return (rows, cols) if rows.start < rows.stop and cols.start < cols.stop else None


def get_relative_window(outer: Window, inner: Window) -> Window:
    """Return `inner` relative to the top left corner of `outer`."""
    rows, cols = (
        slice(inner_span.start - outer_span.start, inner_span.stop - outer_span.start)
        for outer_span, inner_span in zip(outer, inner, strict=True)
    )
    return rows, cols


def get_absolute_window(outer: Window, relative: Window) -> Window:
    """Return a window of `outer` in image coordinates. This inverts `get_relative_window`."""
    rows, cols = (
        slice(outer_span.start + span.start, outer_span.start + span.stop)
        for outer_span, span in zip(outer, relative, strict=True)
    )
    return rows, cols


def downscale_shape(shape: tuple[int, ...], factor: int) -> tuple[int, int]:
    """Return the rows and columns of `shape` divided by `factor`, rounded up."""
    return -(-shape[0] // factor), -(-shape[1] // factor)


def downscale_window(window: Window, factor: int) -> Window:
    """Return the smallest window of an image downsampled by `factor` that covers `window`."""
    rows, cols = (slice(span.start // factor, -(-span.stop // factor), 1) for span in window)
    return rows, cols


def upscale_window(window: Window, factor: int, shape: tuple[int, ...]) -> Window:
    """Convert `window` from an image downsampled by `factor` to the original image of `shape`."""
    rows, cols = (
        slice(span.start * factor, min(span.stop * factor, length), 1)
        for span, length in zip(window, shape, strict=False)
    )
    return rows, cols


def iter_tiles(shape: tuple[int, ...], size: int = DEFAULT_TILE_SIZE) -> Iterator[Window]:
    """Yield square windows of `size` that cover `shape`, in row-major order, clipped to it."""
    for top in range(0, shape[0], size):
        for left in range(0, shape[1], size):
            yield slice(top, min(top + size, shape[0])), slice(left, min(left + size, shape[1]))


def get_block_window(index: BlockIndex, size: int, shape: tuple[int, ...]) -> Window:
    """Return the window of the block at `index`, in an image of `shape` with blocks of `size`."""
    row, col = index
    return upscale_window((slice(row, row + 1), slice(col, col + 1)), size, shape)


def get_block_windows(shape: tuple[int, ...], size: int) -> dict[BlockIndex, Window]:
    """Return the windows of all blocks of `size` in an image of `shape`, by block index."""
    return {
        (row, col): get_block_window((row, col), size, shape)
        for row, col in np.ndindex(downscale_shape(shape, size))
    }


def iter_block_overlaps(window: Window, size: int) -> Iterator[tuple[BlockIndex, Window, Window]]:
    """Yield each block of `size` that `window` overlaps. The slices of `window` may have steps.

    Yields
    ------
    index : tuple of int
        The block's row and column.
    block_window : Window
        The overlap, as an index into the block.
    output_window : Window
        The overlap, as an index into the array that `window` selects.
    """
    column_overlaps = list(_iter_axis_overlaps(window[1], size))
    for row, block_rows, output_rows in _iter_axis_overlaps(window[0], size):
        for col, block_cols, output_cols in column_overlaps:
            yield (row, col), (block_rows, block_cols), (output_rows, output_cols)


def _iter_axis_overlaps(span: slice, size: int) -> Iterator[tuple[int, slice, slice]]:
    indices = range(span.start, span.stop, span.step or 1)
    output_start = 0
    while output_start < len(indices):
        block, start = divmod(indices[output_start], size)
        count = min(-(-(size - start) // indices.step), len(indices) - output_start)
        block_span = slice(start, start + (count - 1) * indices.step + 1, indices.step)
        yield block, block_span, slice(output_start, output_start + count)
        output_start += count
