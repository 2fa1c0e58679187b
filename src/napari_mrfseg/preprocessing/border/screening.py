"""Rule out a border on a large image without reading all of it."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from napari_mrfseg._typing import Floats
from napari_mrfseg.images.windowed_image import WindowedImage
from napari_mrfseg.preprocessing.border.edges import (
    END_FRACTION,
    MAX_DEPTH,
    SMOOTHNESS_TOLERANCE,
    compute_film_limit,
    get_profile_length,
    has_edge,
)
from napari_mrfseg.preprocessing.border.geometry import get_overview_stride
from napari_mrfseg.preprocessing.border.levels import (
    LevelScale,
    compute_valid_luminance,
    estimate_scales,
    read_side,
)

RAY_COUNT = 5  # per side
RAY_WIDTH = 8  # pixels
RAY_STEP = 256  # pixels per read
RAY_SPACING = 0.01  # least distance between a ray's reads, as a fraction of the image size
RAY_DEPTH = 0.05  # as a fraction of the image size; rays go further only through a margin
PROFILE_COUNT = 16  # per side whose rays cross film
CENTRE_WINDOW_SIZE = 32
MIN_FILM_WIDTH = 0.003  # as a fraction of the image size


def may_have_border(image: WindowedImage) -> bool:
    """Test whether any side of `image` has film with a straight edge.

    Short rays first look for pixels at the level of film. Only a side that has them is sampled
    to the full depth.
    """
    rows, cols = (
        np.linspace(0.25 * size, 0.75 * size, RAY_COUNT).astype(int).tolist()
        for size in image.shape
    )
    size = min(CENTRE_WINDOW_SIZE, min(image.shape) // 4)
    windows = [np.s_[row : row + size, col : col + size] for row in rows for col in cols]
    centre = np.concatenate([compute_valid_luminance(*image.read(window)) for window in windows])
    for scale in estimate_scales(centre, centre):
        sides: list[int] = []
        for side, positions in enumerate((cols, cols, rows, rows)):
            if len(sides) + 4 - side < scale.min_side_count:
                break
            if _count_film_rays(image, scale, side, positions) >= RAY_COUNT - 1:
                sides.append(side)
        if len(sides) >= scale.min_side_count and any(
            _has_straight_edge(image, scale, side, centre) for side in sides
        ):
            return True
    return False


def _count_film_rays(
    image: WindowedImage, scale: LevelScale, side: int, positions: list[int]
) -> int:
    """Count the rays that cross film, but stop at the second that does not."""
    hit_count = 0
    for index, position in enumerate(positions):
        hit_count += _crosses_film(image, scale, side, position)
        if hit_count < index:
            break
    return hit_count


def _crosses_film(image: WindowedImage, scale: LevelScale, side: int, position: int) -> bool:
    """Test for a smooth run at the level of film on the ray inwards from `position` on `side`."""
    size = image.shape[side // 2]
    run_length = int(np.clip(MIN_FILM_WIDTH * size, 4, RAY_STEP // 4))
    film_limit = compute_film_limit(scale.ground_black)
    for start in range(0, int(MAX_DEPTH * size), max(RAY_STEP, int(RAY_SPACING * size))):
        depths = slice(start, min(start + RAY_STEP, size))
        strip = read_side(image, side, depths, slice(position, position + RAY_WIDTH))
        runs = sliding_window_view(scale.normalise(strip).mean(axis=1), run_length)
        # The scale is of the centre alone, which may have far less contrast than the whole image.
        roughness = np.ptp(runs, axis=1) / (1 + 3 * np.abs(runs[:, 0]))
        if ((runs.max(axis=1) <= film_limit) & (roughness < 3 * SMOOTHNESS_TOLERANCE)).any():
            return True
        starts_in_ground = roughness[0] > SMOOTHNESS_TOLERANCE  # false for NaN
        if depths.stop >= RAY_DEPTH * size and starts_in_ground:
            break
    return False


def _has_straight_edge(image: WindowedImage, scale: LevelScale, side: int, centre: Floats) -> bool:
    stride = get_overview_stride(image.shape)
    overview_size = image.shape[side // 2] // stride
    length = image.shape[1 - side // 2]
    depths = slice(0, get_profile_length(overview_size) * stride)
    starts = (np.linspace(END_FRACTION, 1 - END_FRACTION, PROFILE_COUNT) * length).astype(int)
    strips = [
        read_side(image, side, depths, slice(start, start + RAY_WIDTH)) for start in starts.tolist()
    ]
    profiles = np.column_stack([strip[::stride].mean(axis=1) for strip in strips])
    positions = (starts - length / 2) / stride
    return any(
        has_edge(rescaled.normalise(profiles), positions, overview_size, rescaled.ground_black)
        for rescaled in estimate_scales(np.append(profiles, centre[::4, ::4]), centre)
        if rescaled.span * scale.span > 0
    )
