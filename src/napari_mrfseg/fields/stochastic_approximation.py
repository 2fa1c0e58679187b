"""Thorough learning: stochastic approximation, until draws have the sample's pair frequencies.

The gradient is estimated from the field's own draws. Each starts from noise and runs
`THOROUGH_SWEEP_COUNT` sweeps, as in synthesis: with this many offsets a persistent chain lags
behind the potentials, and both then oscillate between flat colour and stripes.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from napari_mrfseg._typing import Array, Bytes, Floats
from napari_mrfseg.fields.field import Field
from napari_mrfseg.fields.gibbs import LANE_COUNT
from napari_mrfseg.fields.learning import (
    OFFSETS_PER_ROUND,
    gather_neighbours,
    get_offset_radius,
    list_candidate_offsets,
    select_offsets,
    sum_pairs,
)
from napari_mrfseg.fields.synthesis import run_sweeps
from napari_mrfseg.progress import FractionCallback, ignore_fraction
from napari_mrfseg.threads import ThreadPool

THOROUGH_OFFSET_RADIUS = 24
THOROUGH_SAMPLE_SIZE = 16384  # windows per texture
THOROUGH_OFFSET_COUNT = 32
THOROUGH_SWEEP_COUNT = 24  # from noise to a finished draw
WINDOWS_PER_OFFSET = 64

# The side, in pixels, of the part of a draw in which pairs are counted.
DRAW_SIZE = 80
FINAL_DRAW_SIZE = 128  # once the learning rate has halved
SELECTION_DRAW_SIZE = 192  # for selecting offsets

# Gradient ascent.
ITERATIONS_PER_ROUND = 8
FINAL_ITERATIONS = 120  # the learning rate falls linearly to 0 over these
LEARNING_RATE = 0.14
WEIGHT_DECAY = 0.002
COMMON_MODE_DAMPING = 0.9  # the gradient that all tables share would otherwise add up


def approximate_field(
    windows: Bytes,
    level_count: int,
    offset_count: int = THOROUGH_OFFSET_COUNT,
    progress: FractionCallback = ignore_fraction,
) -> Field:
    """Fit a field, greedily adding the offsets at which its draws differ most from the sample.

    Parameters
    ----------
    windows : uint8 array of shape (pixels, size, size)
        The levels around each training pixel, as for `learn_field`.
    level_count : int
    offset_count : int
        The maximum number of offsets. Small samples get fewer and shorter offsets.
    progress : callable
        Called with the completed fraction.
    """
    radius = get_offset_radius(windows)
    candidates = list_candidate_offsets(radius)
    target_count = min(offset_count, max(2, len(windows) // WINDOWS_PER_OFFSET), len(candidates))
    target_pairs, target_histogram = compute_frequencies(windows, candidates, level_count)
    target_dependence = _compute_dependence(target_pairs)
    rng = np.random.default_rng(0)
    threads = ThreadPool(1)
    unary = np.log(target_histogram + 1e-4)
    pairwise = np.zeros((0, level_count, level_count))
    selected: list[int] = []
    iteration = 0
    early_round_count = (target_count - 1) // OFFSETS_PER_ROUND
    iteration_count = ITERATIONS_PER_ROUND * early_round_count + FINAL_ITERATIONS

    def draw_windows(size: int) -> Bytes:
        noise = rng.integers(level_count, size=(size + 2 * radius,) * 2, dtype=np.uint8)
        levels = run_sweeps(
            Field(candidates[selected], pairwise, unary),
            noise,
            sweeps=THOROUGH_SWEEP_COUNT,
            seed=iteration,
            threads=threads,
        )
        return sliding_window_view(levels, (2 * radius + 1,) * 2)

    while len(selected) < target_count:
        drawn = draw_windows(SELECTION_DRAW_SIZE)[::2, ::2]
        drawn_pairs, _ = compute_frequencies(drawn, candidates, level_count)
        # Project onto the sample's dependence: any other difference is mostly sampling noise.
        differences = target_dependence - _compute_dependence(drawn_pairs)
        gains = np.abs((differences * target_dependence).sum(axis=(1, 2)))
        selected += select_offsets(
            candidates,
            gains,
            selected=selected,
            count=min(OFFSETS_PER_ROUND, target_count - len(selected)),
        )
        new_tables = np.zeros((len(selected) - len(pairwise), level_count, level_count))
        pairwise = np.concatenate([pairwise, new_tables])
        for _ in range(FINAL_ITERATIONS if len(selected) == target_count else ITERATIONS_PER_ROUND):
            progress(iteration / iteration_count)
            rate_factor = min((iteration_count - iteration) / FINAL_ITERATIONS, 1)
            iteration += 1
            drawn = draw_windows(DRAW_SIZE if rate_factor > 0.5 else FINAL_DRAW_SIZE)
            drawn_pairs, histogram = compute_frequencies(drawn, candidates[selected], level_count)
            update_potentials(
                unary,
                pairwise,
                target=(target_pairs[selected], target_histogram),
                drawn=(drawn_pairs, histogram),
                rate_factor=rate_factor,
            )
    return Field(candidates[selected], pairwise, unary)


def compute_frequencies(windows: Bytes, offsets: Array, level_count: int) -> tuple[Array, Array]:
    """Return the relative frequencies of level pairs at each offset, and of levels."""
    centre_levels, neighbour_levels = gather_neighbours(windows, offsets)
    one_hot = np.eye(LANE_COUNT, dtype=np.float32).take(centre_levels, axis=0)
    pair_counts = sum_pairs(neighbour_levels, one_hot, level_count)
    level_counts = np.bincount(centre_levels, minlength=level_count).astype(np.float32)
    totals = np.maximum(pair_counts.sum(axis=(1, 2), keepdims=True), 1)
    return pair_counts / totals, level_counts / len(centre_levels)


def update_potentials(
    unary: Array,
    pairwise: Array,
    *,
    target: tuple[Array, Array],
    drawn: tuple[Array, Array],
    rate_factor: float,
) -> None:
    """Take one step of gradient ascent on the log likelihood, in place.

    `target` and `drawn` are the results of `compute_frequencies` for the sample and for a draw.
    """
    target_pairs, target_histogram = target
    drawn_pairs, histogram = drawn
    rate = LEARNING_RATE * rate_factor
    gradient = _estimate_gradient(target_pairs, drawn_pairs, target_histogram)
    pairwise += rate * (gradient - WEIGHT_DECAY * pairwise)
    unary += rate * 2 * (target_histogram - histogram) / (target_histogram + histogram + 0.01)


def _compute_dependence(frequencies: Array) -> Array:
    """Return how each table of pair frequencies differs from that of independent levels."""
    independent = frequencies.sum(axis=1, keepdims=True) * frequencies.sum(axis=2, keepdims=True)
    return np.asarray(np.sqrt(frequencies + 1e-3) - np.sqrt(independent + 1e-3))


def _estimate_gradient(target_pairs: Array, drawn_pairs: Array, histogram: Floats) -> Array:
    """Return the preconditioned gradient of the pairwise potentials."""
    level_count = len(histogram)
    gradient = (target_pairs - drawn_pairs) / (target_pairs + drawn_pairs + 1 / level_count**2)
    # Remove the unary part, or all tables would correct the histogram at once.
    gradient = gradient - (gradient @ histogram)[:, :, None]
    gradient = gradient - (histogram @ gradient)[:, None, :]
    gradient -= COMMON_MODE_DAMPING * (1 - 1 / len(gradient)) * gradient.mean(axis=0)
    return np.asarray(gradient)
