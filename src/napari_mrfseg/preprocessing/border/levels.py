"""Read luminance, and normalise it so that border detection ignores bit depth and contrast."""

from typing import NamedTuple

import numpy as np

from napari_mrfseg._typing import Array, Floats, Mask
from napari_mrfseg.images.windowed_image import WindowedImage
from napari_mrfseg.preprocessing.border.edges import get_side_views
from napari_mrfseg.preprocessing.luminance import MAX_LUMINANCE, compute_luminance

MAX_SYNTHETIC_LEVEL_COUNT = 8  # an image with no more distinct values is not a photograph


class LevelScale(NamedTuple):
    """A linear map of luminance on which film is near 0 and the opposite extreme of ground is 1."""

    zero: float
    span: float  # negative for a white border
    ground_black: float  # the level of the ground that is most like film
    min_side_count: int  # that must have an edge

    def normalise(self, luminance: Floats) -> Floats:
        """Convert `luminance` to this scale."""
        return (luminance - np.float32(self.zero)) / np.float32(self.span)


def estimate_scales(sample: Floats, centre: Floats) -> list[LevelScale]:
    """Return the scales for a dark and a white border, from luminances of the image and centre."""
    sample = np.sort(sample[~np.isnan(sample)])
    centre = np.sort(centre[~np.isnan(centre)])
    if not len(centre) or np.count_nonzero(np.diff(sample)) < MAX_SYNTHETIC_LEVEL_COUNT:
        return []
    scales = []
    for direction, min_side_count in ((1, 1), (-1, 3)):
        zero = float(sample[::direction][len(sample) // 100])
        ordered = centre[::direction]
        span = float(ordered[-1 - len(ordered) // 100]) - zero
        if span * direction > 0:
            ground_black = (float(ordered[len(ordered) // 50]) - zero) / span
            scales.append(LevelScale(zero, span, ground_black, min_side_count))
    return scales


def compute_valid_luminance(pixels: Array, valid: Mask) -> Floats:
    """Return the mean over the bands of `pixels`, with NaN where it is invalid."""
    luminance = compute_luminance(pixels)
    luminance[~(valid & (np.abs(luminance) < MAX_LUMINANCE))] = np.nan
    return luminance


def read_side(image: WindowedImage, side: int, depths: slice, positions: slice) -> Floats:
    """Read luminance of shape (depths, positions), with depth measured from `side`."""
    size = image.shape[side // 2]
    if side % 2:
        depths = slice(size - depths.stop, size - depths.start)
    window = (depths, positions) if side < 2 else (positions, depths)
    return get_side_views(compute_valid_luminance(*image.read(window)))[side]
