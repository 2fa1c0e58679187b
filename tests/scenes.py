"""Small synthetic scenes with known true labels."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage


class SyntheticScene(NamedTuple):
    """An image, its true class IDs, and training annotations with 0 where unannotated."""

    image: np.ndarray
    truth: np.ndarray
    strokes: np.ndarray


def create_streaks(shape, sigma, rng):
    """Return 8-bit noise that is smoothed by `sigma` along each axis."""
    noise = ndimage.gaussian_filter(rng.normal(size=shape), sigma)
    return np.clip(128 + 35 * noise / noise.std(), 0, 255).astype(np.uint8)


def create_two_textures(shape=(96, 130), class_ids=(1, 2), seed=0):
    """Return horizontal streaks on the left and vertical ones on the right, with one histogram."""
    rng = np.random.default_rng(seed)
    rows, cols = shape
    is_right = np.broadcast_to(np.arange(cols) >= cols // 2, shape)
    vertical_streaks = create_streaks(shape, (2, 0.3), rng)
    horizontal_streaks = create_streaks(shape, (0.3, 2), rng)
    image = np.where(is_right, vertical_streaks, horizontal_streaks)
    truth = np.where(is_right, class_ids[1], class_ids[0])
    strokes = np.zeros_like(truth)
    for col in (cols // 5, 4 * cols // 5):
        window = np.s_[rows // 6 : 5 * rows // 6, col - 3 : col + 3]
        strokes[window] = truth[window]
    return SyntheticScene(image, truth, strokes)


def create_coloured_stripes(count=3, shape=(90, 150), seed=0):
    """Return `count` vertical stripes, each of a different colour with noise."""
    rng = np.random.default_rng(seed)
    truth = np.broadcast_to(1 + np.arange(shape[1]) * count // shape[1], shape).copy()
    colours = rng.permutation(np.mgrid[50:210:40, 50:210:40, 50:210:40].reshape(3, -1).T)
    image = np.clip(colours[truth - 1] + rng.normal(0, 12, (*shape, 3)), 0, 255).astype(np.uint8)
    strokes = np.zeros_like(truth)
    for class_id in range(1, count + 1):
        col = int((class_id - 0.5) * shape[1] / count)
        strokes[10:-10, col - 2 : col + 2] = class_id
    return SyntheticScene(image, truth, strokes)


def create_shrubs(cover, widths, seed=0, side=256):
    """Return dark green discs on a straw-coloured background, ten of them annotated.

    `cover` is the fraction of the image in discs, and `widths` is the range of their diameters.
    """
    rng = np.random.default_rng(seed)
    rows, cols = np.indices((side, side))
    truth = np.ones((side, side), np.uint8)
    strokes = np.zeros((side, side), np.uint8)
    disc_count = 0
    while (truth == 2).mean() < cover:
        signed_distance = np.hypot(rows - rng.uniform(0, side), cols - rng.uniform(0, side))
        signed_distance -= rng.uniform(*widths) / 2
        truth[signed_distance < 0] = 2
        disc_count += 1
        if disc_count <= 10:
            strokes[signed_distance < -0.7] = 2
    strokes[(rows % 100 // 6 == 4) & ~ndimage.binary_dilation(truth == 2, iterations=2)] = 1
    colours = np.array([[150.0, 145, 105], [95, 105, 70]])[truth - 1]
    image = ndimage.gaussian_filter(colours, (0.6, 0.6, 0)) + rng.normal(0, 12, colours.shape)
    return SyntheticScene(image.clip(0, 255).astype(np.uint8), truth, strokes)
