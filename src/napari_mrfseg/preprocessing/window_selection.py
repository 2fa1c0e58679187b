"""Which windows of a large image are read for training, for estimates and for one tile."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from napari_mrfseg.arrays.cells import FEATURE_RADIUS
from napari_mrfseg.arrays.subsampling import sample_indices
from napari_mrfseg.arrays.windows import (
    Window,
    get_block_window,
    get_window_shape,
    intersect_windows,
)
from napari_mrfseg.images.windowed_image import WindowedImage
from napari_mrfseg.preprocessing.scene import Scene

MAX_TRAINING_PIXELS = 6_000_000  # in the windows around annotations; more are subsampled
SAMPLE_WINDOW_SIZE = 256
SAMPLE_WINDOW_COUNT = 32
SAMPLE_WINDOW_ATTEMPTS = 1024
# The steps of Roberts's R2 sequence, of which every prefix is evenly spread over the unit square.
R2_STEPS = (0.7548776662, 0.5698402910)


def pad_window(window: Window, halo: int, shape: tuple[int, int]) -> Window:
    """Pad `window` by `halo`, extend it to multiples of `FEATURE_RADIUS`, and clip to `shape`."""
    rows, cols = (
        slice(
            max((span.start - halo) // FEATURE_RADIUS * FEATURE_RADIUS, 0),
            min(-(-(span.stop + halo) // FEATURE_RADIUS) * FEATURE_RADIUS, size),
        )
        for span, size in zip(window, shape, strict=True)
    )
    return rows, cols


def include_annotations(image: WindowedImage, window: Window, radius: int) -> Window:
    """Return the bounding box of `window` and the annotations within `radius` of it."""
    neighbourhood = pad_window(window, radius, image.shape)
    nearby = (
        intersect_windows(neighbourhood, bounds) for bounds in image.annotation_bounds.values()
    )
    rows, cols = (
        slice(min(span.start for span in spans), max(span.stop for span in spans))
        for spans in zip(window, *filter(None, nearby), strict=True)
    )
    return rows, cols


def read_annotated_windows(image: WindowedImage) -> list[Scene]:
    """Read a window around each annotated block, within `MAX_TRAINING_PIXELS` in all."""
    windows = {
        key: pad_window(bounds, FEATURE_RADIUS, image.shape)
        for key, bounds in image.annotation_bounds.items()
    }
    block_texture_ids = {key: np.unique(image.annotations.blocks[key]).tolist() for key in windows}
    selected_keys = set()
    for texture_id in image.texture_ids:
        keys = [key for key in windows if texture_id in block_texture_ids[key]]
        pixel_count = sum(int(np.prod(get_window_shape(windows[key]))) for key in keys)
        fraction = MAX_TRAINING_PIXELS / len(image.texture_ids) / pixel_count
        indices = sample_indices(len(keys), max(int(fraction * len(keys)), 1))
        selected_keys |= {keys[index] for index in indices}
    return [Scene.from_window(image, windows[key], block=key) for key in sorted(selected_keys)]


def read_sample_windows(image: WindowedImage) -> list[tuple[Window, Scene]]:
    """Read what image-wide estimates are made from: a small image whole, or spread windows."""
    if image.is_small:
        return [(image.full_window, Scene.from_window(image, image.full_window))]
    pairs = ((window, Scene.from_window(image, window)) for window in _iter_windows(image.shape))
    return list(islice((pair for pair in pairs if pair[1].valid.any()), SAMPLE_WINDOW_COUNT))


def _iter_windows(shape: tuple[int, int]) -> Iterator[Window]:
    points = (0.5 + np.arange(SAMPLE_WINDOW_ATTEMPTS)[:, None] * R2_STEPS) % 1
    keys = (points * shape).astype(int) // SAMPLE_WINDOW_SIZE
    for row, col in dict.fromkeys(map(tuple, keys.tolist())):
        yield pad_window(get_block_window((row, col), SAMPLE_WINDOW_SIZE, shape), 0, shape)
