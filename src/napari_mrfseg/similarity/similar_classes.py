"""Finding pairs of classes that are annotated on nearly the same texture and colour."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import combinations

import numpy as np
from scipy.ndimage import maximum_filter

from napari_mrfseg._typing import Array, Mask
from napari_mrfseg.similarity import multiscale
from napari_mrfseg.similarity.metric import estimate_epsilon, sample_valid_pixels

# Pixels of shape (rows, cols, bands), the valid mask, and the mask of one class's annotations.
AnnotatedWindow = tuple[Array, Mask, Mask]

CONTEXT_RADIUS = 6  # annotations are dilated by this, because a stroke holds little texture
TILE_SIZE = 64
MAX_TILES_PER_CLASS = 24  # bounds the run time
MIN_PIXELS_PER_CLASS = 400  # after dilation; a class with fewer is not compared
COLOUR_SAMPLE_SIZE = 2048  # pixels per class
COLOUR_QUANTILES = np.linspace(0.1, 0.9, 9)
# Each of these distances alone gives a separation of 1.
TEXTURE_THRESHOLD = 0.13
COLOUR_THRESHOLD = 1.2


def find_similar_classes[Key: Hashable](
    classes: Mapping[Key, Sequence[AnnotatedWindow]],
) -> list[tuple[Key, Key]]:
    """Return the pairs of classes that agree in both texture and colour, the most similar first.

    The windows should extend `CONTEXT_RADIUS` pixels beyond the annotations.
    """
    separations = compute_separations(classes)
    similar_pairs = [pair for pair, separation in separations.items() if separation < 1]
    return sorted(similar_pairs, key=separations.__getitem__)


def compute_separations[Key: Hashable](
    classes: Mapping[Key, Sequence[AnnotatedWindow]],
) -> dict[tuple[Key, Key], float]:
    """Return the separation of each pair of classes. Below 1, they are nearly the same.

    Clique lengths ignore colour, which alone can separate two classes, so both are included.
    """
    tiles = {}
    colour_samples = {}
    for key, windows in classes.items():
        tiles[key] = [
            (pixels, valid & maximum_filter(annotated, 2 * CONTEXT_RADIUS + 1))
            for pixels, valid, annotated in _sample_tiles(windows)
        ]
        tile_pixels = [pixels[inside] for pixels, inside in tiles[key]]
        if sum(map(len, tile_pixels)) >= MIN_PIXELS_PER_CLASS:
            column = np.concatenate(tile_pixels)[:, None]
            all_valid = np.ones(column.shape[:2], bool)
            colour_samples[key] = sample_valid_pixels(column, all_valid, COLOUR_SAMPLE_SIZE)
    keys = list(colour_samples)
    if len(keys) < 2:
        return {}
    epsilon = estimate_epsilon(np.concatenate(list(colour_samples.values())))
    counts = [sum(multiscale.count_cliques(*tile, epsilon) for tile in tiles[key]) for key in keys]
    angles = multiscale.compute_angles(np.array(counts), ignore_orientation=False)
    textures = multiscale.weight_angles(angles)
    quantiles = [_compute_colour_quantiles(colour_samples[key]) for key in keys]
    separations = {}
    for first, second in combinations(range(len(keys)), 2):
        texture_distance = np.linalg.norm(textures[first] - textures[second])
        colour_distance = _compute_colour_distance(quantiles[first], quantiles[second], epsilon)
        separations[keys[first], keys[second]] = float(
            np.hypot(texture_distance / TEXTURE_THRESHOLD, colour_distance / COLOUR_THRESHOLD)
        )
    return separations


def _compute_colour_quantiles(pixels: Array) -> Array:
    """Return quantiles of brightness, and of each band minus it: correlated bands hide a hue."""
    brightness = pixels.mean(axis=1, keepdims=True)
    channels = np.hstack([brightness, pixels - brightness])
    return np.asarray(np.quantile(channels, COLOUR_QUANTILES, axis=0))


def _compute_colour_distance(first: Array, second: Array, epsilon: float) -> float:
    """Return the largest mean difference of a channel's quantiles, relative to their deviation."""
    deviation = (first.std(axis=0) + second.std(axis=0)) / 2 + epsilon / 10
    return float((np.abs(first - second).mean(axis=0) / deviation).max())


def _sample_tiles(windows: Sequence[AnnotatedWindow]) -> list[AnnotatedWindow]:
    tiles = [tile for window in windows for tile in _iter_annotated_tiles(window)]
    indices = np.linspace(0, len(tiles) - 1, min(len(tiles), MAX_TILES_PER_CLASS), dtype=int)
    return [tiles[index] for index in indices]


def _iter_annotated_tiles(window: AnnotatedWindow) -> Iterator[AnnotatedWindow]:
    pixels, valid, annotated = window
    for top in range(0, len(annotated), TILE_SIZE):
        rows = slice(top, top + TILE_SIZE)
        annotated_columns = np.flatnonzero((annotated[rows] & valid[rows]).any(axis=0))
        for left in np.unique(annotated_columns // TILE_SIZE) * TILE_SIZE:
            tile = rows, slice(left, left + TILE_SIZE)
            yield pixels[tile], valid[tile], annotated[tile]
