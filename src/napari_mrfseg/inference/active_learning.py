"""Active learning: where to annotate next, novel regions, and strokes that look mislabelled."""

from typing import NamedTuple

import numpy as np
lazy from scipy import ndimage

from napari_mrfseg._typing import Array, Floats, Mask
from napari_mrfseg.arrays.cells import (
    CELL_SIZE,
    blur_binomial,
    compute_cell_means,
    get_cell_shape,
    upsample_nearest,
)
from napari_mrfseg.arrays.subsampling import sample_indices, subsample
from napari_mrfseg.arrays.windows import Window
from napari_mrfseg.errors import InputError
from napari_mrfseg.inference.result import Result
from napari_mrfseg.preprocessing.scene import Scene
from napari_mrfseg.segmentation.classifiers.novelty import NOVELTY_STRIDE
from napari_mrfseg.threads import ThreadPool, single_blas_thread
from napari_mrfseg.validation import validate_integer

WHOLE_IMAGE = slice(None), slice(None)
MAX_SUGGESTION_COUNT = 256

# Suggestions. The counts are of cells.
CANDIDATE_COUNT = 400
TARGET_COUNT = 1000  # uncertain cells on which the gain of a candidate is estimated
ANNOTATED_CELL_COUNT = 400
UNCERTAINTY_EXPONENT = 0.5  # of a candidate's own uncertainty, in its weight
SIMILARITY_SCALE = 0.7  # mean squared feature difference over which similarity falls by e
INFLUENCE_RADIUS = 150.0  # pixels over which the influence of an annotation falls by e
MIN_SPATIAL_INFLUENCE = 0.3  # the fraction of that influence that remains at any distance
MIN_SUGGESTION_DISTANCE = 24  # pixels between two suggestions, if enough candidates remain

# Novel regions. The threshold is a log ratio of squared feature distances: from a cell to the
# nearest prototype, and between the strokes of one class.
NOVELTY_THRESHOLD = 0.15
MIN_NOVEL_CELL_COUNT = 36

# Mislabelled strokes. The threshold is the log ratio of a stroke's squared feature distances to
# its annotated class and to the nearest other class.
MISLABEL_THRESHOLD = 1.0
CELLS_PER_STROKE = 16
MAX_STROKE_COUNT = 128


class MislabelledStroke(NamedTuple):
    """A stroke that is annotated as one texture but resembles another.

    Attributes
    ----------
    row, col : int
        A pixel near the centre of the stroke.
    painted : int
        The texture ID of the annotation.
    resembles : int
        The ID of the most similar texture of another class.
    """

    row: int
    col: int
    painted: int
    resembles: int


def suggest_samples(result: Result, count: int = 5, *, within: Window = WHOLE_IMAGE) -> Array:
    """Suggest the pixels at which a new annotation would improve the map most.

    Each suggestion is uncertain itself, and is similar to many uncertain pixels that neither the
    annotations nor an earlier suggestion are similar to.

    Parameters
    ----------
    result : Result
        From `segment` or `iter_segment`.
    count : int
        The maximum number of suggestions, from 0 to 256.
    within : pair of slices
        The window to search. By default, the whole image.

    Returns
    -------
    ndarray of int64, shape (suggestions, 2)
        Rows and columns, best first. No suggestion is annotated or invalid, so a map with almost
        no other pixels gives fewer than `count`.

    Examples
    --------
    >>> import napari_mrfseg as mrf
    >>> image = np.random.default_rng(0).normal([100] * 32 + [160] * 32, 5, (48, 64))
    >>> samples = np.zeros((48, 64), int)
    >>> samples[8:40, 8:12] = 1
    >>> samples[8:40, 52:56] = 2
    >>> suggest_samples(mrf.segment(image, samples=samples), 3).shape
    (3, 2)
    """
    _validate_result(result)
    count = validate_integer("count", count, 0, MAX_SUGGESTION_COUNT)
    eligible = _get_eligible_pixels(result, within)
    eligible_fractions = compute_cell_means(eligible[None])
    pixel_uncertainty = (1 - result.working_result.confidence) * eligible
    uncertainty = blur_binomial(compute_cell_means(pixel_uncertainty[None]))
    uncertainty = (uncertainty + 1e-4) * eligible_fractions
    # Part of a stroke next to the image edge, to invalid pixels or to another stroke is wasted.
    padded_fractions = np.pad(eligible_fractions, ((0, 0), (2, 2), (2, 2)))
    clearance = blur_binomial(padded_fractions)[:, 2:-2, 2:-2]
    cell_weights = (uncertainty**UNCERTAINTY_EXPONENT * clearance * eligible_fractions).ravel()
    if not cell_weights.any():
        return np.empty((0, 2), np.int64)

    candidates = np.unique(_sample_by_weight(cell_weights, max(CANDIDATE_COUNT, 4 * count)))
    targets = _sample_by_weight(uncertainty.ravel(), TARGET_COUNT)
    features = _StandardisedFeatures(result)
    scene = result.scene
    is_annotated = scene.get_annotated_cells(scene.annotated_indices).any(axis=0)
    annotated_cells = subsample(np.flatnonzero(is_annotated), ANNOTATED_CELL_COUNT)
    with single_blas_thread:
        influences = features.compute_influences(candidates, targets)
        coverage = features.compute_influences(annotated_cells, targets).max(axis=0, initial=0)

    # Greedy maximisation of the coverage of the targets.
    coordinates = features.get_coordinates(candidates)
    weights = cell_weights[candidates].astype(np.float64)
    selected: list[int] = []
    for _ in range(min(count, len(candidates))):
        gains = np.maximum(influences - coverage, 0).sum(axis=1) + 1e-6
        index = int((gains * weights).argmax())
        selected.append(index)
        coverage = np.maximum(coverage, influences[index])
        distances = np.hypot(*(coordinates - coordinates[index]).T)
        weights[distances < MIN_SUGGESTION_DISTANCE] *= 1e-3
        weights[selected] = -1
    return _select_cell_pixels(candidates[selected], eligible) * result.reduction


def unknown_ground(result: Result, count: int = 3, *, within: Window = WHOLE_IMAGE) -> Array:
    """Locate the largest regions that resemble no class.

    Parameters
    ----------
    result : Result
        From `segment` or `iter_segment`.
    count : int
        The maximum number of regions, from 0 to 256.
    within : pair of slices
        The window to search. By default, the whole image.

    Returns
    -------
    ndarray of int64, shape (regions, 2)
        The row and column of the innermost pixel of each region, largest region first. Empty for
        a manually specified model, which has no samples to compare with.

    Examples
    --------
    >>> import napari_mrfseg as mrf
    >>> image = np.random.default_rng(0).normal([100] * 64 + [160] * 64, 5, (96, 128))
    >>> image[:, 96:] = np.random.default_rng(1).normal(40, 30, (96, 32))
    >>> samples = np.zeros((96, 128), int)
    >>> samples[8:88, 20:24] = 1
    >>> samples[8:88, 72:76] = 2
    >>> row, col = unknown_ground(mrf.segment(image, samples=samples))[0]
    >>> bool(col >= 96)
    True
    """
    _validate_result(result)
    count = validate_integer("count", count, 0, MAX_SUGGESTION_COUNT)
    posterior = result.posterior
    if posterior.model.evidence is None:
        return np.empty((0, 2), np.int64)
    novelty = posterior.model.evidence.novelty
    eligible = _get_eligible_pixels(result, within)
    with single_blas_thread:
        threads = ThreadPool(posterior.settings.threads)
        distances = novelty.compute_distances(posterior.get_features(), threads).min(axis=0)
    # The boundary between two classes resembles neither. The minimum filter removes it.
    distances = ndimage.gaussian_filter(ndimage.minimum_filter(distances, 3), 2.5)
    is_distant = distances > novelty.within_class_distances.mean() + NOVELTY_THRESHOLD
    eligible_cells = compute_cell_means(eligible[None])[0] == 1
    is_novel = upsample_nearest(is_distant, eligible_cells.shape, NOVELTY_STRIDE) & eligible_cells

    regions, _ = ndimage.label(is_novel)
    areas = np.bincount(regions.ravel())[1:]
    windows = ndimage.find_objects(regions)
    region_count = min(count, np.sum(areas >= MIN_NOVEL_CELL_COUNT))
    centres = []
    for index in np.argsort(-areas, kind="stable")[:region_count]:
        rows, cols = windows[index]
        depths = ndimage.distance_transform_cdt(np.pad(regions[rows, cols] == index + 1, 1))
        row, col = divmod(int(depths.argmax()), depths.shape[1])
        centres.append((rows.start + row - 1) * regions.shape[1] + cols.start + col - 1)
    return _select_cell_pixels(np.array(centres, np.int64), eligible) * result.reduction


def suspect_strokes(result: Result) -> list[MislabelledStroke]:
    """Find the strokes that are more similar to the strokes of another class than of their own.

    The only stroke of a class is never reported, because it has none to be compared with.

    Parameters
    ----------
    result : Result
        From `segment` or `iter_segment`, with `samples`.

    Returns
    -------
    list of MislabelledStroke
        The clearest case first.

    Examples
    --------
    >>> import napari_mrfseg as mrf
    >>> image = np.random.default_rng(0).normal([100] * 48 + [160] * 48, 5, (96, 96))
    >>> samples = np.zeros((96, 96), int)
    >>> samples[8:28, 20:24] = samples[40:60, 20:24] = 1
    >>> samples[8:28, 72:76] = samples[40:60, 72:76] = 2
    >>> samples[72:92, 20:24] = 2  # on the ground of class 1
    >>> (stroke,) = suspect_strokes(mrf.segment(image, samples=samples))
    >>> stroke.painted, stroke.resembles
    (2, 1)
    """
    _validate_result(result)
    class_mapping = result.posterior.model.reports
    strokes = _extract_strokes(result.scene)
    stroke_textures = np.array([stroke.texture_id for stroke in strokes])
    stroke_classes = np.array([class_mapping.get(i, i) for i in stroke_textures])
    if len(set(stroke_classes)) < 2:
        return []
    distances = _compute_stroke_distances(strokes, result)
    texture_ids = np.unique(stroke_textures)
    is_same_class = stroke_classes[:, None] == [class_mapping.get(i, i) for i in texture_ids]
    is_accepted = np.ones(len(strokes), bool)
    mislabelled: list[MislabelledStroke] = []
    # A mislabelled stroke makes the strokes of its true class look mislabelled too, so the worst
    # is removed before the scores are computed again.
    while True:
        groups = (distances[..., is_accepted & (stroke_textures == i)] for i in texture_ids)
        texture_distances = np.stack(
            [group.min(axis=2, initial=np.inf).mean(axis=1) for group in groups], axis=1
        )
        same_class = np.where(is_same_class, texture_distances, np.inf).min(axis=1)
        other_classes = np.where(is_same_class, np.inf, texture_distances)
        is_comparable = is_accepted & np.isfinite(same_class)
        scores = np.where(is_comparable, same_class, -np.inf) - other_classes.min(axis=1)
        worst = scores.argmax()
        if scores[worst] < MISLABEL_THRESHOLD:
            return mislabelled
        is_accepted[worst] = False
        stroke = strokes[worst]
        pixels = np.stack(np.divmod(stroke.flat_indices, result.scene.shape[1]), axis=1)
        row, col = (_find_nearest_point(pixels, pixels.mean(axis=0)) * result.reduction).tolist()
        nearest_id = int(texture_ids[other_classes[worst].argmin()])
        mislabelled.append(
            MislabelledStroke(row, col, painted=stroke.texture_id, resembles=nearest_id)
        )


class _Stroke(NamedTuple):
    texture_id: int
    flat_indices: Array  # a subsample of the stroke's pixels


class _StandardisedFeatures:
    """The standardised context channels of a result's scene. Cells are given as flat indices."""

    def __init__(self, result: Result) -> None:
        with single_blas_thread:
            self._features = result.posterior.get_features()
        valid_cells = subsample(np.flatnonzero(result.scene.cell_weights), TARGET_COUNT)
        background = self._get_context_vectors(valid_cells)
        weights = self._features.context_weights
        self._mean = background.mean(axis=0)
        self._scale = weights / np.linalg.norm(weights) / (background.std(axis=0) + 1e-3)

    def get_vectors(self, cells: Array) -> Floats:
        """Return an array of shape (cells, context channels)."""
        return np.asarray((self._get_context_vectors(cells) - self._mean) * self._scale, np.float32)

    def get_coordinates(self, cells: Array) -> Floats:
        """Return the row and column, in pixels, of the top left corner of each cell."""
        width = self._features.channels.shape[2]
        return np.stack(np.divmod(cells, width), axis=1).astype(np.float32) * CELL_SIZE

    def compute_influences(self, sources: Array, targets: Array) -> Floats:
        """Estimate, from 0 to 1, how much annotating each source cell helps each target cell.

        The influence falls with the distance both in feature space and on the image.
        """
        feature_distances = _compute_squared_distances(
            self.get_vectors(sources), self.get_vectors(targets)
        )
        similarities = np.exp(-np.minimum(feature_distances / SIMILARITY_SCALE, 30))
        pixel_distances = np.sqrt(
            _compute_squared_distances(self.get_coordinates(sources), self.get_coordinates(targets))
        )
        proximities = np.exp(-np.minimum(pixel_distances / INFLUENCE_RADIUS, 30))
        spatial_factors = MIN_SPATIAL_INFLUENCE + (1 - MIN_SPATIAL_INFLUENCE) * proximities
        return np.asarray(similarities * spatial_factors)

    def _get_context_vectors(self, cells: Array) -> Floats:
        return self._features.get_vectors(cells)[:, self._features.context_channels]


def _extract_strokes(scene: Scene) -> list[_Stroke]:
    """Return the largest connected strokes of each texture."""
    strokes = []
    for texture_id, all_indices in scene.annotated_indices.items():
        flat_indices = subsample(all_indices, 256 * MAX_STROKE_COUNT)
        stroke_ids = scene.stroke_ids[scene.get_cell_coordinates(flat_indices)]
        order = np.argsort(stroke_ids, kind="stable")
        groups = np.split(flat_indices[order], np.flatnonzero(np.diff(stroke_ids[order])) + 1)
        max_count = MAX_STROKE_COUNT // len(scene.annotated_indices)
        largest = sorted(groups, key=len, reverse=True)[:max_count]
        strokes += [_Stroke(texture_id, group) for group in largest if len(group)]
    return strokes


def _compute_stroke_distances(strokes: list[_Stroke], result: Result) -> Floats:
    """Return the log squared feature distance from each stroke's cells to each other stroke.

    The shape is (strokes, CELLS_PER_STROKE, strokes). A stroke's distance to itself is infinite.
    """
    stroke_count = len(strokes)
    steps = np.arange(CELLS_PER_STROKE)
    flat_indices = np.concatenate(
        [indices[steps * len(indices) // CELLS_PER_STROKE] for _, indices in strokes]
    )
    vectors = _StandardisedFeatures(result).get_vectors(result.scene.get_cell_indices(flat_indices))
    with single_blas_thread:
        distances = _compute_squared_distances(vectors, vectors)
    nearest = distances.reshape(stroke_count, CELLS_PER_STROKE, stroke_count, -1).min(axis=3)
    log_distances: Floats = np.log(nearest + 0.01)
    log_distances[range(stroke_count), :, range(stroke_count)] = np.inf
    return log_distances


def _validate_result(result: object) -> None:
    if not isinstance(result, Result):
        raise InputError(
            f"result must be the result of segment(), not a {type(result).__name__}. "
            "For a large image, segment a window of it."
        )


def _get_eligible_pixels(result: Result, window: Window) -> Mask:
    """Return the valid, unannotated pixels in `window`, on the grid of `result.scene`."""
    in_window = np.zeros(result.labels.shape, bool)
    in_window[window] = True
    in_window = in_window[:: result.reduction, :: result.reduction]
    return np.asarray(in_window & result.scene.valid & (result.scene.annotations == 0))


def _compute_squared_distances(first: Floats, second: Floats) -> Floats:
    """Return the squared distance between each row of `first` and each row of `second`."""
    partial_sums = np.square(first).sum(axis=1)[:, None] - 2 * first @ second.T
    return np.asarray(np.maximum(partial_sums + np.square(second).sum(axis=1), 0))


def _sample_by_weight(weights: Floats, count: int) -> Array:
    """Sample `count` indices deterministically, with frequencies proportional to `weights`."""
    cumulative_weights = np.cumsum(weights, dtype=np.float64)
    resolution = 2**40
    quantiles = sample_indices(resolution, count) / resolution
    return np.asarray(cumulative_weights.searchsorted(quantiles * cumulative_weights[-1], "right"))


def _select_cell_pixels(cells: Array, eligible: Mask) -> Array:
    """Return the row and column of the eligible pixel nearest to the centre of each cell."""
    cell_coordinates = np.divmod(cells, get_cell_shape(eligible.shape)[1])
    pixels = np.stack(cell_coordinates, axis=1).astype(np.int64) * CELL_SIZE
    for pixel in pixels:
        top, left = pixel
        offsets = np.argwhere(eligible[top : top + CELL_SIZE, left : left + CELL_SIZE])
        pixel += _find_nearest_point(offsets, CELL_SIZE // 2)
    return pixels


def _find_nearest_point(points: Array, target: Array | int) -> Array:
    return np.asarray(points[np.square(points - target).sum(axis=1).argmin()])
