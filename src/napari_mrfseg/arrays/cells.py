"""The grid of 4 × 4 pixel cells on which features are computed, and filters on array stacks.

A stack has shape (channels, rows, cols).
"""

import numpy as np

from napari_mrfseg._typing import Array, Bytes, Floats
from napari_mrfseg.arrays.windows import downscale_shape
from napari_mrfseg.jit import kernel

CELL_SIZE = 4
FEATURE_RADIUS = 32  # a cell's features depend only on the pixels within this distance
STRIP_HEIGHT = 64  # rows per task: few enough to stay in cache, enough to amortise Python's calls
SOFTMAX_CHUNK_SIZE = 512  # values per vectorised inner loop


def get_cell_shape(shape: tuple[int, ...]) -> tuple[int, int]:
    """Return the rows and columns of the cells that cover an image of `shape`."""
    return downscale_shape(shape, CELL_SIZE)


def pad_to_cells(stack: Array) -> Array:
    """Pad the last two axes to multiples of `CELL_SIZE`, by repeating the last row and column."""
    padding = [(0, 0)] * (stack.ndim - 2) + [(0, -size % CELL_SIZE) for size in stack.shape[-2:]]
    return np.pad(stack, padding, "edge") if np.any(padding) else np.ascontiguousarray(stack)


def compute_cell_means(stack: Array) -> Floats:
    """Return the mean of each channel of `stack` over each cell."""
    padded = pad_to_cells(stack).astype(np.float32, copy=False)
    return downsample_by_two(downsample_by_two(padded))


def upsample_nearest(cells: Array, shape: tuple[int, ...], factor: int = CELL_SIZE) -> Array:
    """Repeat each row and column of `cells` `factor` times, and crop the result to `shape`."""
    return cells.repeat(factor, axis=1)[:, : shape[1]].repeat(factor, axis=0)[: shape[0]]


def softmax(logits: Floats) -> Floats:
    """Return the softmax of `logits` over the first axis."""
    flat_logits = np.ascontiguousarray(logits, np.float32).reshape(len(logits), -1)
    return _compute_softmax(flat_logits).reshape(logits.shape)


@kernel
def _compute_softmax(logits: Floats) -> Floats:
    class_count, size = logits.shape
    probabilities = np.empty((class_count, size), np.float32)
    maxima = np.empty(SOFTMAX_CHUNK_SIZE, np.float32)
    totals = np.empty(SOFTMAX_CHUNK_SIZE, np.float32)
    exponent_bits = np.empty(SOFTMAX_CHUNK_SIZE, np.int32)
    powers_of_two = exponent_bits.view(np.float32)
    for start in range(0, size, SOFTMAX_CHUNK_SIZE):
        length = min(SOFTMAX_CHUNK_SIZE, size - start)
        maxima[:] = -np.inf
        totals[:] = 0
        for k in range(class_count):
            values = logits[k, start:]
            for i in range(length):
                maxima[i] = values[i] if values[i] > maxima[i] else maxima[i]
        for k in range(class_count):
            values = logits[k, start:]
            output = probabilities[k, start:]
            for i in range(length):  # exp as a power of two times a polynomial, which vectorises
                x = (values[i] - maxima[i]) * np.float32(1.442695041)  # log2(e)
                x = x if x > np.float32(-80) else np.float32(-80)  # avoids slow denormal numbers
                integer_part = np.floor(x + np.float32(0.5))
                x -= integer_part
                polynomial = np.float32(0.055906425) + x * np.float32(0.009582853)
                polynomial = np.float32(0.240240986) + x * polynomial
                polynomial = np.float32(0.693124193) + x * polynomial
                output[i] = np.float32(1) + x * polynomial
                exponent_bits[i] = (np.int32(integer_part) + 127) << 23
            for i in range(length):
                output[i] *= powers_of_two[i]
                totals[i] += output[i]
        for k in range(class_count):
            output = probabilities[k, start:]
            for i in range(length):
                output[i] /= totals[i]
    return probabilities


@kernel
def downsample_by_two(stack: Floats) -> Floats:
    """Return the means of 2 × 2 blocks. An odd last row or column is dropped."""
    channel_count, rows, cols = stack.shape
    means = np.empty((channel_count, rows // 2, cols // 2), np.float32)
    for k in range(channel_count):
        for row in range(rows // 2):
            upper = stack[k, 2 * row]
            lower = stack[k, 2 * row + 1]
            output = means[k, row]
            for i in range(cols // 2):
                total = upper[2 * i] + upper[2 * i + 1] + lower[2 * i] + lower[2 * i + 1]
                output[i] = total * np.float32(0.25)
    return means


@kernel
def blur_binomial(stack: Floats) -> Floats:
    """Apply the filter [1, 4, 6, 4, 1] / 16 (sigma 1) along both axes, with edge padding."""
    channel_count, rows, cols = stack.shape
    blurred = np.empty((channel_count, rows, cols), np.float32)
    line = np.empty(cols + 4, np.float32)  # one row after the vertical pass, padded
    outer_weight = np.float32(1 / 16)
    inner_weight = np.float32(4 / 16)
    centre_weight = np.float32(6 / 16)
    for k in range(channel_count):
        for row in range(rows):
            two_above = stack[k, max(row - 2, 0)]
            above = stack[k, max(row - 1, 0)]
            centre = stack[k, row]
            below = stack[k, min(row + 1, rows - 1)]
            two_below = stack[k, min(row + 2, rows - 1)]
            for i in range(cols):
                outer = outer_weight * (two_above[i] + two_below[i])
                inner = inner_weight * (above[i] + below[i])
                line[i + 2] = outer + inner + centre_weight * centre[i]
            line[0] = line[1] = line[2]
            line[cols + 2] = line[cols + 3] = line[cols + 1]
            output = blurred[k, row]
            for i in range(cols):
                outer = outer_weight * (line[i] + line[i + 4])
                inner = inner_weight * (line[i + 1] + line[i + 3])
                output[i] = outer + inner + centre_weight * line[i + 2]
    return blurred


@kernel
def upsample_bilinear(cells: Floats, top: int, bottom: int, cols: int) -> Floats:
    """Interpolate a stack of `cells` to the first `cols` pixels of rows `top` to `bottom`."""
    channel_count, cell_rows, cell_cols = cells.shape
    pixels = np.empty((channel_count, bottom - top, cols), np.float32)
    line = np.empty(cell_cols + 2, np.float32)  # one row after the vertical pass, padded
    pixel_line = np.empty(cell_cols * CELL_SIZE, np.float32)
    for k in range(channel_count):
        for row in range(top, bottom):
            upper_index = (row - 2) // CELL_SIZE
            lower_weight = np.float32(((row - 2) % CELL_SIZE + 0.5) / CELL_SIZE)
            upper = cells[k, max(upper_index, 0)]
            lower = cells[k, min(upper_index + 1, cell_rows - 1)]
            for i in range(cell_cols):
                line[i + 1] = upper[i] + lower_weight * (lower[i] - upper[i])
            line[0] = line[1]
            line[cell_cols + 1] = line[cell_cols]
            for i in range(cell_cols):
                centre = line[i + 1]
                left_difference = line[i] - centre
                right_difference = line[i + 2] - centre
                pixel_line[4 * i] = centre + np.float32(0.375) * left_difference
                pixel_line[4 * i + 1] = centre + np.float32(0.125) * left_difference
                pixel_line[4 * i + 2] = centre + np.float32(0.125) * right_difference
                pixel_line[4 * i + 3] = centre + np.float32(0.375) * right_difference
            output = pixels[k, row - top]
            for i in range(cols):
                output[i] = pixel_line[i]
    return pixels


@kernel
def find_maximum(stack: Floats) -> tuple[Bytes, Floats]:
    """Return the argmax and the maximum over the channels. numpy's argmax is ten times slower."""
    channel_count, rows, cols = stack.shape
    indices = np.empty((rows, cols), np.uint8)
    maxima = np.empty((rows, cols), np.float32)
    row_indices = np.empty(cols, np.int32)
    for row in range(rows):
        row_maxima = maxima[row]
        values = stack[0, row]
        output = indices[row]
        for i in range(cols):
            row_maxima[i] = values[i]
            row_indices[i] = 0
        for k in range(1, channel_count):
            values = stack[k, row]
            for i in range(cols):
                maximum = row_maxima[i]
                value = values[i]
                row_indices[i] = max(row_indices[i], np.int32(k * (value > maximum)))
                row_maxima[i] = value if value > maximum else maximum
        for i in range(cols):
            output[i] = row_indices[i]
    return indices, maxima


@kernel
def average_lookups(codes: Array, tables: Floats) -> Floats:
    """Look up `codes` in each of `tables`, average over each cell, and sum over the channels.

    `codes` has shape (channels, rows, cols), with `rows` and `cols` multiples of `CELL_SIZE`.
    """
    channel_count, rows, cols = codes.shape
    means = np.zeros((len(tables), rows // CELL_SIZE, cols // CELL_SIZE), np.float32)
    for k in range(len(tables)):
        table = tables[k]
        for channel in range(channel_count):
            for row in range(rows):
                code_row = codes[channel, row]
                mean_row = means[k, row // CELL_SIZE]
                for i in range(len(mean_row)):
                    left = table[code_row[4 * i]] + table[code_row[4 * i + 1]]
                    right = table[code_row[4 * i + 2]] + table[code_row[4 * i + 3]]
                    mean_row[i] += (left + right) * np.float32(1 / CELL_SIZE**2)
    return means
