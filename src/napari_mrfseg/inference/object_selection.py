"""The extent of the object at a click or a short stroke.

The pixels around the seeds are ordered by a geodesic distance that grows quickly across edges and
through unlike colours. Prefixes of that order are nested candidates. A log-linear model scores them
by their boundaries and shapes, and the default is the one with the highest expected overlap.
"""

import heapq
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage, special

from napari_mrfseg._typing import Array, Floats, Mask
from napari_mrfseg.arrays.windows import Window, get_full_window, intersect_windows
from napari_mrfseg.errors import InputError
from napari_mrfseg.images.windowed_image import WindowedImage
from napari_mrfseg.jit import kernel

SEARCH_RADIUS = 224  # in pixels around the seeds
MAX_STROKE_SIZE = 512  # in pixels along each axis
MIN_AREA = 16
MIN_AREA_PER_SEED = 5
MAX_AREA = 2**17
AREA_RATIO = 2**0.25  # between successive candidates
SEED_RADIUS = 2  # of the neighbourhood that gives a seed's reference features
MAX_REFERENCE_COUNT = 8  # along a stroke
# Features are in units of their standard deviation in the window.
COLOUR_SIGMA = 1.0
LUMINANCE_WEIGHT = 1.3
LABEL_SIGMA = 1.0
LABEL_WEIGHT = 1.6
# The cost of a step, besides the squared difference of the features at its two ends.
LENGTH_COST = 0.005
DEVIATION_COST = 0.04  # per squared difference from the nearest reference
# A candidate is smoothed, and the low threshold extends it to the middle of a blurred edge.
OUTLINE_SIGMA = 1.5
OUTLINE_THRESHOLD = 0.45
MIN_CHROMA_VARIANCE = 1e-4  # of standardised bands; below it the image is grey
MIN_PERIMETER_RATIO = 3.5  # to the root of the area; less is possible only at the window's edge
EPSILON = 1e-3  # added before a logarithm
TYPICAL_LOG_AREA = 7.0
SCORE_SHARPNESS = 2.0
# For the columns of `_describe_candidates`. `benchmarks/object_fill.py --fit` prints them.
SCORE_WEIGHTS = (0.9, 2.26, 0.49, -1.6, 1.1, -0.24, 0.9, 0.3, -2.28, -2.56, 0.89)


@dataclass(frozen=True, eq=False)
class ObjectCandidates:
    """Nested regions around the seeds, smallest first.

    Attributes
    ----------
    window : Window
        The part of the image that `ranks` and the masks cover.
    ranks : ndarray of int, shape (rows, cols)
        Each pixel's index in the order of distance. Unreached pixels have the number of pixels.
    seeds, valid : ndarray of bool, shape (rows, cols)
        Every candidate includes the seeds, and no invalid pixel.
    areas : ndarray of int, shape (candidates,)
        The length of each candidate's prefix.
    descriptors : ndarray of shape (candidates, len(SCORE_WEIGHTS))
    """

    window: Window
    ranks: Array
    seeds: Mask
    valid: Mask
    areas: Array
    descriptors: Array

    @property
    def default_index(self) -> int:
        """The candidate with the highest expected intersection over union with the object."""
        probabilities = special.softmax(SCORE_SHARPNESS * self.descriptors @ SCORE_WEIGHTS)
        areas = self.areas
        overlaps = np.minimum.outer(areas, areas) / np.maximum.outer(areas, areas)
        return int(np.argmax(overlaps @ probabilities))

    def get_mask(self, index: int) -> Mask:
        """Return the candidate with `index`, on `window`."""
        prefix = self.ranks < self.areas[index]
        smoothed = ndimage.gaussian_filter(prefix.astype(np.float32), OUTLINE_SIGMA)
        return np.asarray(((smoothed > OUTLINE_THRESHOLD) | self.seeds) & self.valid)


def validate_points(points: ArrayLike, shape: tuple[int, int]) -> Array:
    """Return the `points` inside an image of `shape`, as integers of shape (n, 2).

    Raises
    ------
    InputError
        If they are not finite (row, column) pairs, or none is inside.
    """
    try:
        vertices = np.atleast_2d(np.asarray(points, float))
    except TypeError, ValueError:
        vertices = np.empty((0, 0))
    if vertices.shape[1:] != (2,) or not np.isfinite(vertices).all():
        raise InputError("points must be one (row, column) pair, or an array of shape (n, 2).")
    vertices = np.rint(vertices)
    is_inside = ((vertices >= 0) & (vertices < shape)).all(axis=1)
    if not is_inside.any():
        raise InputError(f"The point is outside the image, of shape {shape}. Click on an object.")
    return np.asarray(vertices[is_inside], np.int64)


def find_object(
    image: WindowedImage, points: ArrayLike, *, read_labels: Callable[[Window], Array]
) -> ObjectCandidates:
    """Find the possible extents of the object at `points`, within `SEARCH_RADIUS` of them.

    Parameters
    ----------
    image : WindowedImage
    points : array of shape (2,) or (n, 2)
        The (row, column) of a click, or the vertices of a stroke.
    read_labels : callable
        From a window to the current map. Its borders count as edges, and 0 as invalid.

    Returns
    -------
    ObjectCandidates

    Examples
    --------
    >>> pixels = np.random.default_rng(0).normal(100, 3, (100, 100))
    >>> pixels[30:60, 20:70] += 50
    >>> labels = np.ones((100, 100), int)
    >>> image = WindowedImage.from_inputs(pixels)
    >>> candidates = find_object(image, (45, 45), read_labels=labels.__getitem__)
    >>> candidates.get_mask(candidates.default_index)[45, [15, 25, 65, 75]].tolist()
    [False, True, True, False]
    """
    vertices = validate_points(points, image.shape)
    if (extent := int(np.ptp(vertices, axis=0).max())) > MAX_STROKE_SIZE:
        raise InputError(
            f"The stroke spans {extent} pixels, and the limit is {MAX_STROKE_SIZE}. "
            "Fill the object in parts."
        )
    starts = (vertices.min(axis=0) - SEARCH_RADIUS).tolist()
    stops = (vertices.max(axis=0) + SEARCH_RADIUS + 1).tolist()
    bounds = slice(starts[0], stops[0]), slice(starts[1], stops[1])
    window = intersect_windows(bounds, get_full_window(image.shape))
    assert window is not None
    pixels, valid = image.read(window)
    labels = read_labels(window)
    valid = valid & (labels != 0)
    seeds = _draw_polyline(vertices - [window[0].start, window[1].start], valid.shape) & valid
    if not seeds.any():
        raise InputError("The map has no data at that point. Click on an object.")

    features = _compute_features(pixels, valid, np.isin(labels, labels[seeds]))
    deviations = _compute_deviations(features, valid, seeds)
    pixel_costs = np.where(valid, LENGTH_COST + DEVIATION_COST * deviations, np.float32(np.inf))
    order, distances = order_by_distance(features, pixel_costs, np.flatnonzero(seeds), MAX_AREA)
    ranks = np.full(valid.shape, valid.size)
    ranks.flat[order] = np.arange(len(order))
    areas, descriptors = _describe_candidates(features, ranks, order, distances, seeds=seeds)
    return ObjectCandidates(window, ranks, seeds, valid, areas, descriptors)


@kernel
def order_by_distance(
    features: Floats, pixel_costs: Floats, seed_indices: Array, max_count: int
) -> tuple[Array, Array]:
    """Run Dijkstra's algorithm on the 4-connected grid, for at most `max_count` pixels.

    A step costs the squared difference of `features`, of shape (rows, cols, channels), plus the
    `pixel_costs` of its target. Returns the flat indices and distances, nearest first.
    """
    height, width, channel_count = features.shape
    best_distances = np.full(height * width, np.inf)
    best_distances[seed_indices] = 0.0
    heap = [(0.0, index) for index in seed_indices]
    heapq.heapify(heap)
    order = np.empty(min(max_count, height * width), np.int64)
    count = 0
    while heap and count < len(order):
        distance, index = heapq.heappop(heap)
        if distance > best_distances[index]:
            continue
        order[count] = index
        count += 1
        row, col = divmod(index, width)
        for next_row, next_col in ((row - 1, col), (row + 1, col), (row, col - 1), (row, col + 1)):
            if not (0 <= next_row < height and 0 <= next_col < width):
                continue
            next_distance = distance + pixel_costs[next_row, next_col]
            for channel in range(channel_count):
                step = features[next_row, next_col, channel] - features[row, col, channel]
                next_distance += step * step
            next_index = next_row * width + next_col
            if next_distance < best_distances[next_index]:
                best_distances[next_index] = next_distance
                heapq.heappush(heap, (next_distance, next_index))
    return order[:count], best_distances[order[:count]]


def _draw_polyline(vertices: Array, shape: tuple[int, ...]) -> Mask:
    mask = np.zeros(shape, bool)
    for start, stop in pairwise([vertices[0], *vertices]):
        points = np.linspace(start, stop, np.abs(stop - start).max() + 1)
        mask[*np.rint(points).astype(int).T] = True
    return mask


def _sum_squares(values: Array) -> Array:
    return np.asarray(np.einsum("...i,...i->...", values, values))


def _standardise(values: Floats) -> Floats:
    """Scale centred `values` of shape (rows, cols, channels) to a total variance of 1."""
    variance = float(_sum_squares(values).mean())
    return values / np.float32(variance**0.5) if variance else values


def _compute_features(pixels: Array, valid: Mask, has_seed_label: Mask) -> Floats:
    """Return smoothed luminance, chroma and label agreement, of shape (rows, cols, channels)."""
    samples = pixels[::4, ::4][valid[::4, ::4]] if valid[::4, ::4].any() else pixels[valid]
    means = samples.mean(axis=0, dtype=np.float64)
    spreads = samples.std(axis=0, dtype=np.float64)
    # Bands in different units, such as a height model, count alike.
    bands = np.where(valid[..., None], (pixels - means) / np.where(spreads, spreads, 1), 0)
    bands = ndimage.gaussian_filter(bands.astype(np.float32), COLOUR_SIGMA, axes=(0, 1))
    band_count = bands.shape[2]
    luminance = bands @ np.full((band_count, 1), 1 / band_count, np.float32)
    chroma = bands - luminance
    if _sum_squares(chroma).mean() > MIN_CHROMA_VARIANCE:
        chroma = _standardise(chroma)
    agreement = ndimage.gaussian_filter(has_seed_label.astype(np.float32), LABEL_SIGMA)
    channels = LUMINANCE_WEIGHT * _standardise(luminance), chroma, LABEL_WEIGHT * agreement
    return np.dstack(channels)


def _compute_deviations(features: Floats, valid: Mask, seeds: Mask) -> Floats:
    """Return each pixel's least squared difference from the mean features around a seed."""
    seed_points = np.argwhere(seeds)
    deviations = np.full(valid.shape, np.inf, np.float32)
    for point in seed_points[:: -(-len(seed_points) // MAX_REFERENCE_COUNT)]:
        window = tuple(
            slice(max(index - SEED_RADIUS, 0), index + SEED_RADIUS + 1) for index in point
        )
        reference = features[window][valid[window]].mean(axis=0)
        np.minimum(deviations, _sum_squares(features - reference), out=deviations)
    return deviations


def _measure_boundaries(ranks: Array, edges: Array, count: int) -> tuple[Array, Array]:
    """Return the perimeter of each of the `count` prefixes, and the mean of `edges` along it."""
    perimeters = np.zeros(count + 1)
    edge_sums = np.zeros(count + 1)
    for first, second in (np.s_[:-1, 1:], ((..., slice(-1)), (..., slice(1, None)))):
        # A pair of neighbours is on the boundary of each prefix that has only one of them.
        starts = np.minimum(ranks[first], ranks[second]).clip(max=count).ravel()
        stops = np.maximum(ranks[first], ranks[second]).clip(max=count).ravel()
        strengths = (edges[first] + edges[second]).ravel() / 2
        for indices, sign in ((starts, 1), (stops, -1)):
            perimeters += sign * np.bincount(indices, minlength=count + 1)
            edge_sums += sign * np.bincount(indices, strengths, count + 1)
    perimeters = perimeters.cumsum()[:count]
    return perimeters, edge_sums.cumsum()[:count].clip(0) / (perimeters + 1)


def _select_areas(boundary_strengths: Array, seed_count: int) -> Array:
    """Return the prefix length with the strongest boundary in each interval of `AREA_RATIO`."""
    count = len(boundary_strengths)
    smallest = max(MIN_AREA, MIN_AREA_PER_SEED * seed_count)
    if count <= smallest:
        return np.array([count])
    interval_count = int(np.log(count / smallest) / np.log(AREA_RATIO)) + 1
    limits = np.geomspace(smallest - 1, count, interval_count + 1).round().astype(int)
    intervals = pairwise(np.unique(limits))
    return np.array(
        [start + 1 + boundary_strengths[start:stop].argmax() for start, stop in intervals]
    )


def _describe_candidates(
    features: Floats, ranks: Array, order: Array, distances: Array, *, seeds: Mask
) -> tuple[Array, Array]:
    """Return the candidates' areas, and a row of descriptors for each."""
    count = len(order)
    edges = np.sqrt(
        sum(_sum_squares(ndimage.correlate1d(features, [-0.5, 0, 0.5], axis)) for axis in (0, 1))
    )
    perimeters, boundary_strengths = _measure_boundaries(ranks, edges, count)
    areas = _select_areas(boundary_strengths, int(seeds.sum()))
    last = areas - 1

    def average(values: Array, lengths: Array = areas) -> Array:
        return np.asarray((values.cumsum(axis=0, dtype=float)[lengths - 1].T / lengths).T)

    ordered_features = features.reshape(-1, features.shape[2])[order]
    means = average(ordered_features)
    variances = average(_sum_squares(ordered_features)) - _sum_squares(means)
    outer_areas = np.minimum(areas * 3 // 2, count)
    ring_fractions = np.maximum(1 - areas / outer_areas, 1 / count)
    contrasts = _sum_squares(average(ordered_features, outer_areas) - means) / ring_fractions**2
    log_distances = np.log(distances[last] + LENGTH_COST)
    distance_growth = log_distances - np.log(distances[last * 3 // 4] + LENGTH_COST)
    centre = np.argwhere(seeds).mean(axis=0)
    offsets = np.column_stack(np.divmod(order, ranks.shape[1])) - centre
    # The distance from the seeds' centre to the nearest pixel that comes after each prefix.
    depths = np.sqrt(np.minimum.accumulate(_sum_squares(offsets)[::-1])[::-1])
    sizes = np.sqrt(areas)
    descriptors = [
        np.log(boundary_strengths[last] + EPSILON),
        np.log(average(edges.ravel()[order]) + EPSILON),
        np.log(distance_growth + 0.01),
        np.log(np.maximum(perimeters[last] / sizes, MIN_PERIMETER_RATIO)),
        np.log(areas),
        (np.log(areas) - TYPICAL_LOG_AREA) ** 2,
        np.log(variances.clip(0) + EPSILON),
        np.log(contrasts + EPSILON),
        log_distances,
        np.sqrt(_sum_squares(average(offsets))) / sizes,
        np.log((depths[np.minimum(areas, count - 1)] + 1) / sizes),
    ]
    return areas, np.column_stack(descriptors)
