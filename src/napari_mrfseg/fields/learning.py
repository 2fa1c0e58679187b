"""Learning a texture's offsets and potentials by maximum pseudo-likelihood.

The training data are windows: levels of shape (pixels, size, size), each centred on a pixel of the
texture, with `ABSENT_LEVEL` where a neighbour is invalid or belongs to another texture. Unannotated
neighbours are included, so a thin stroke can train offsets that are longer than its width.
"""

import numpy as np

from napari_mrfseg._typing import Array, Bytes, Floats
from napari_mrfseg.fields import gibbs
from napari_mrfseg.fields.field import Field
from napari_mrfseg.fields.gibbs import ABSENT_LEVEL, LANE_COUNT

MAX_OFFSET_RADIUS = 6
# Windows per texture, for few and for many annotations. More hardly improve so small a field.
SAMPLE_SIZE_RANGE = (2048, 4096)

# Offset selection.
DEFAULT_OFFSET_COUNT = 8
OFFSETS_PER_ROUND = 2
WINDOWS_PER_OFFSET = 32
SIGNIFICANT_GAIN = 6.0  # in median absolute deviations above the median gain
ADJACENT_OFFSET_PENALTY = 1e12

# Gradient ascent.
PRIOR_PRECISION = 1.0  # of a normal prior on each pairwise potential
LEARNING_RATE = 1.5
MOMENTUM = 0.6
ITERATIONS_PER_ROUND = 5
FINAL_ITERATIONS = 12


def learn_field(
    windows: Bytes, level_count: int, offset_count: int = DEFAULT_OFFSET_COUNT
) -> Field:
    """Fit a field, greedily adding the offsets that it explains worst so far (Zalesny).

    Parameters
    ----------
    windows : uint8 array of shape (pixels, size, size)
        The levels around each training pixel.
    level_count : int
    offset_count : int
        The maximum number of offsets. Small samples get fewer and shorter offsets.
    """
    window_count = len(windows)
    candidates = list_candidate_offsets(get_offset_radius(windows))
    target_count = min(offset_count, max(2, window_count // WINDOWS_PER_OFFSET), len(candidates))
    centre_levels, neighbour_levels = gather_neighbours(windows, candidates)
    one_hot = np.eye(LANE_COUNT, dtype=np.float32)[centre_levels]
    unary = np.log((one_hot.sum(axis=0)[:level_count] + 0.5) / window_count, dtype=np.float32)
    pairwise = np.zeros((0, level_count, level_count), np.float32)
    selected: list[int] = []
    counts = sum_pairs(neighbour_levels, one_hot, level_count)
    marginal_products = counts.sum(axis=2, keepdims=True) * counts.sum(axis=1, keepdims=True)
    independent_counts = marginal_products / np.maximum(counts.sum(axis=(1, 2), keepdims=True), 1)
    variances = (counts + independent_counts) / 2
    while len(selected) < target_count:
        probabilities = _compute_probabilities(neighbour_levels[:, selected], unary, pairwise)
        gradients = sum_pairs(neighbour_levels, one_hot - probabilities, level_count)
        # A chi-square statistic minus its noise term, which grows with an offset's pair count.
        gains = ((gradients**2 - variances / 2) / (variances + PRIOR_PRECISION)).sum(axis=(1, 2))
        median_gain = np.median(gains)  # most candidates add nothing, so they measure the noise
        min_gain = median_gain + SIGNIFICANT_GAIN * np.median(np.abs(gains - median_gain))
        best = select_offsets(
            candidates,
            gains,
            selected=selected,
            count=min(OFFSETS_PER_ROUND, target_count - len(selected)),
        )
        selected += [index for index in best if gains[index] > min_gain or not selected]
        if best[0] not in selected:  # no significant offset remains
            target_count = len(selected)
        new_tables = np.zeros((len(selected) - len(pairwise), level_count, level_count), np.float32)
        is_final = len(selected) == target_count
        unary, pairwise = _optimise_potentials(
            neighbour_levels[:, selected],
            one_hot,
            unary=unary,
            pairwise=np.concatenate([pairwise, new_tables]),
            iteration_count=FINAL_ITERATIONS if is_final else ITERATIONS_PER_ROUND,
        )
    return Field(candidates[selected], pairwise, unary)


def get_offset_radius(windows: Bytes) -> int:
    """Return the length of the longest offset that the size and number of `windows` support."""
    return min(int(windows.shape[1]) // 2, int(np.sqrt(len(windows)) / 2))


def list_candidate_offsets(radius: int) -> Array:
    """Return one of each two opposite offsets up to `radius` pixels long, shortest first.

    Examples
    --------
    >>> list_candidate_offsets(1).tolist()
    [[0, 1], [1, 0], [1, -1], [1, 1]]
    """
    offsets = np.mgrid[0 : radius + 1, -radius : radius + 1].reshape(2, -1).T[radius + 1 :]
    lengths = np.hypot(*offsets.T)
    order = np.argsort(lengths, kind="stable")[: np.sum(lengths <= radius + 0.5)]
    return np.asarray(offsets[order])


def gather_neighbours(windows: Bytes, offsets: Array) -> tuple[Bytes, Bytes]:
    """Read the levels at the centre of each window and at `offsets` from it.

    Returns
    -------
    centre_levels : uint8 array of shape (pixels,)
    neighbour_levels : uint8 array of shape (2, offsets, pixels)
        The levels at `offsets`, and at ``-offsets``.
    """
    centre = windows.shape[-1] // 2
    by_position = np.moveaxis(windows, (-2, -1), (0, 1))
    rows, cols = np.moveaxis(centre + np.stack([offsets, -offsets]), -1, 0)
    centre_levels = by_position[centre, centre].flatten()
    neighbour_levels = np.ascontiguousarray(by_position[rows, cols])
    return centre_levels, neighbour_levels.reshape(2, -1, len(centre_levels))


def sum_pairs(neighbour_levels: Bytes, values: Floats, level_count: int) -> Floats:
    """Sum `values` into one table per offset, over both directions of each pair.

    Parameters
    ----------
    neighbour_levels : uint8 array of shape (2, offsets, pixels)
        From `gather_neighbours`.
    values : float32 array of shape (pixels, LANE_COUNT)
        A value for each level of the central pixel.
    level_count : int

    Returns
    -------
    sums : float32 array of shape (offsets, level_count, level_count)
    """
    sums = gibbs.sum_by_neighbour_level(_flatten_directions(neighbour_levels), values)
    sums = sums.reshape(2, -1, ABSENT_LEVEL + 1, LANE_COUNT)
    forward, backward = sums[..., :level_count, :level_count]
    return np.asarray(forward.swapaxes(1, 2) + backward)


def select_offsets(candidates: Array, gains: Array, selected: list[int], count: int) -> list[int]:
    """Return the indices of the `count` best candidates that are not in `selected`.

    Adjacent offsets are likely to be redundant, so they are not returned together.
    """
    gains = gains.astype(np.float64)
    gains[selected] = -np.inf
    best: list[int] = []
    for _ in range(count):
        index = int(np.argmax(gains))
        best.append(index)
        forward_distances = np.abs(candidates - candidates[index]).sum(axis=1)
        backward_distances = np.abs(candidates + candidates[index]).sum(axis=1)
        gains[np.minimum(forward_distances, backward_distances) <= 1] -= ADJACENT_OFFSET_PENALTY
        gains[index] = -np.inf
    return best


def _flatten_directions(neighbour_levels: Bytes) -> Bytes:
    return np.ascontiguousarray(neighbour_levels).reshape(-1, neighbour_levels.shape[2])


def _compute_probabilities(neighbour_levels: Bytes, unary: Floats, pairwise: Floats) -> Floats:
    tables = gibbs.pad_texture_tables(unary, np.concatenate([pairwise.swapaxes(1, 2), pairwise]))
    return gibbs.compute_conditionals(_flatten_directions(neighbour_levels), *tables)


def _optimise_potentials(
    neighbour_levels: Bytes,
    one_hot: Floats,
    *,
    unary: Floats,
    pairwise: Floats,
    iteration_count: int,
) -> tuple[Floats, Floats]:
    """Maximise the pseudo-likelihood by gradient ascent, with momentum and a diagonal Hessian."""
    level_count = len(unary)
    ones = np.ones(len(one_hot), np.float32)
    neighbour_levels = np.ascontiguousarray(neighbour_levels)
    pair_counts = sum_pairs(neighbour_levels, one_hot, level_count)
    level_counts = (ones @ one_hot)[:level_count]
    rate = LEARNING_RATE / (len(pairwise) + 1)  # the updates of all tables are correlated
    velocity = np.zeros_like(pairwise)
    for _ in range(iteration_count):
        probabilities = _compute_probabilities(neighbour_levels, unary, pairwise)
        expected_pairs = sum_pairs(neighbour_levels, probabilities, level_count)
        expected_levels = (ones @ probabilities)[:level_count]
        gradient = pair_counts - expected_pairs - PRIOR_PRECISION * pairwise
        curvature = (pair_counts + expected_pairs) / 2 + PRIOR_PRECISION
        velocity = MOMENTUM * velocity + rate * gradient / curvature
        pairwise = pairwise + velocity
        unary_gradient = level_counts + 0.5 - expected_levels
        unary_curvature = (level_counts + expected_levels) / 2 + 1
        unary = unary + rate * unary_gradient / unary_curvature
    return unary, pairwise
