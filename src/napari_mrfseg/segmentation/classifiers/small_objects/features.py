"""Per-pixel, rotation-invariant features for the detection of small objects in greyscale images."""

from collections.abc import Callable

import numpy as np

from napari_mrfseg._typing import Array, Floats
from napari_mrfseg.arrays.windows import Window
from napari_mrfseg.jit import kernel
from napari_mrfseg.threads import ThreadPool

FEATURE_COUNT = 19
COHERENCE_INDEX = 12
REFINED_FEATURES = (0, 1, 2, 3, 4, 5, 6, 10, 11, 12, 13, 14)  # those that the second stage reads
FEATURE_HALO = 30  # pixels: the support radius of a pyramid of four levels
TILE_SIZE = 512


def compute_features(contrast: Floats) -> Floats:
    """Return features of shape (FEATURE_COUNT, rows, cols).

    `contrast` is the image, scaled so that the background is 0 and the objects are 1.
    """
    contrast = np.clip(contrast, -2, 3)
    levels = build_pyramid(contrast, 4)
    saturated = build_pyramid(np.clip(contrast, 0, 1), 2)
    deviation = build_pyramid(np.minimum(np.abs(contrast - 1), 1), 2)
    roughness = build_pyramid(np.abs(contrast - levels[1]), 2)
    gradient_rows, gradient_cols, axial, diagonal = _differentiate(levels[1])
    gradient = _compute_norm(gradient_rows, gradient_cols)
    return np.stack(
        [
            *levels,
            *saturated[1:],
            *deviation[1:],
            *roughness[1:],
            _compute_norm(axial, diagonal),  # high on a line, low in a blob
            _compute_norm(blur_dilated(axial, 2), blur_dilated(diagonal, 2)),  # coherence
            gradient,
            blur_dilated(gradient, 2),
            np.abs(levels[2] - 1),
            np.abs(levels[2] - levels[3]),
            np.maximum(levels[3] - 0.6, 0),
            np.maximum(levels[4] - 0.5, 0),
        ]
    )


def compute_context(features: Floats, logits: Floats) -> Floats:
    """Return the second stage's input planes from the first stage's `features` and `logits`."""
    return np.stack(
        [
            *build_pyramid(np.clip(logits, -8, 8) / np.float32(4), 2),
            *build_pyramid(apply_sigmoid(logits), 4)[1:],
            *build_pyramid(apply_sigmoid(2 * logits - 4), 3)[1:],  # confident pixels only
            *(features[index] for index in REFINED_FEATURES),
        ]
    )


def apply_sigmoid(logits: Array) -> Array:
    """Convert `logits` to probabilities, without overflow."""
    return np.asarray(1 / (1 + np.exp(-np.clip(logits, -30, 30))))


def build_pyramid(plane: Floats, level_count: int) -> list[Floats]:
    """Return `plane` and its undecimated Gaussian pyramid, with sigmas 1, 2.2, 4.6 and 9.2."""
    levels = [plane]
    for level in range(level_count):
        levels.append(blur_dilated(levels[-1], 2**level))
    return levels


def map_tiles(
    function: Callable[[Window, Window], None],
    shape: tuple[int, ...],
    *,
    halo: int,
    threads: ThreadPool,
) -> None:
    """Call `function(tile, padded_tile)` for each tile of an image of `shape`."""

    def process_tile(corner: tuple[int, int]) -> None:
        top, left = corner
        tile = np.s_[top : min(top + TILE_SIZE, shape[0]), left : min(left + TILE_SIZE, shape[1])]
        rows, cols = (slice(max(span.start - halo, 0), span.stop + halo) for span in tile)
        function(tile, (rows, cols))

    tops, lefts = (range(0, length, TILE_SIZE) for length in shape)
    threads.map(process_tile, [(top, left) for top in tops for left in lefts])


def _differentiate(plane: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """Return the two first derivatives and the two components of the trace-free Hessian."""
    step = 3
    padded = np.pad(plane, step, "edge")

    def shift(rows: int, cols: int) -> Floats:
        return padded[step + rows :, step + cols :][: plane.shape[0], : plane.shape[1]]

    diagonal = shift(step, step) + shift(-step, -step) - shift(step, -step) - shift(-step, step)
    return (
        shift(1, 0) - shift(-1, 0),
        shift(0, 1) - shift(0, -1),
        shift(step, 0) + shift(-step, 0) - shift(0, step) - shift(0, -step),
        diagonal * np.float32(0.5),
    )


def _compute_norm(first: Floats, second: Floats) -> Floats:
    return np.sqrt(first * first + second * second)  # np.hypot does not vectorise


@kernel
def blur_dilated(plane: Floats, step: int) -> Floats:
    """Apply the binomial filter 1 4 6 4 1 with taps `step` pixels apart, repeating the edges."""
    rows, cols = plane.shape
    blurred = np.empty((rows, cols), np.float32)
    line = np.empty(cols + 4 * step, np.float32)
    outer = np.float32(1 / 16)
    inner = np.float32(4 / 16)
    middle = np.float32(6 / 16)
    left2 = line
    left1 = line[step:]
    centre = line[2 * step :]
    right1 = line[3 * step :]
    right2 = line[4 * step :]
    for row in range(rows):
        up2 = plane[max(row - 2 * step, 0)]
        up1 = plane[max(row - step, 0)]
        source = plane[row]
        down1 = plane[min(row + step, rows - 1)]
        down2 = plane[min(row + 2 * step, rows - 1)]
        for i in range(cols):
            sides = outer * (up2[i] + down2[i]) + inner * (up1[i] + down1[i])
            centre[i] = sides + middle * source[i]
        line[: 2 * step] = centre[0]
        centre[cols:] = centre[cols - 1]
        target = blurred[row]
        for i in range(cols):
            sides = outer * (left2[i] + right2[i]) + inner * (left1[i] + right1[i])
            target[i] = sides + middle * centre[i]
    return blurred
