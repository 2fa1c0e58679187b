"""Maximum-likelihood potentials, for which the field's equilibrium resembles the sample.

Pseudo-likelihood fits each pixel given its true neighbours, and on photographs it gives fields
whose equilibrium is one flat colour. Such a field assigns a low probability to its own texture, so
equation 7 favours whichever field is least affected. Here the gradient comes from persistent
Gibbs chains. They restart in turn from a flat image, so that a stable flat
phase shows in their statistics and is removed.
"""

import numpy as np

from napari_mrfseg._typing import Array, Bytes
from napari_mrfseg.fields import gibbs
from napari_mrfseg.fields.field import Field
from napari_mrfseg.fields.stochastic_approximation import (
    LEARNING_RATE,
    compute_frequencies,
    update_potentials,
)

CHAIN_COUNT = 16
TORUS_SIZE = 16  # pixels per side of each chain's periodic image; over twice the longest offset
STEP_COUNT = 240
SWEEPS_PER_STEP = 3
PRIOR_PRECISION = 4.0  # of a normal prior on each pairwise potential; small samples need it
GOLDEN_RATIO = (1 + 5**0.5) / 2  # its multiples modulo 1 are a low-discrepancy sequence


def fit_maximum_likelihood(windows: Bytes, offsets: Array, level_count: int) -> Field:
    """Fit a field with the given `offsets` by penalised stochastic maximum likelihood.

    Parameters
    ----------
    windows : uint8 array of shape (pixels, size, size)
        The levels around each training pixel, as for `learn_field`.
    offsets : integer array of shape (offsets, 2)
        Each is shorter than half of `size` and of `TORUS_SIZE`.
    level_count : int
    """
    pair_frequencies, histogram = compute_frequencies(windows, offsets, level_count)
    # An offset that has no pair in the sample gets the frequencies of independent pixels.
    pair_frequencies[~pair_frequencies.any(axis=(1, 2))] = np.outer(histogram, histogram)
    unary = np.log(histogram + 1e-4)
    pairwise = np.zeros_like(pair_frequencies)
    quantiles = np.arange(CHAIN_COUNT + STEP_COUNT) * GOLDEN_RATIO % 1
    flat_levels = np.searchsorted(histogram.cumsum()[:-1], quantiles).astype(np.uint8)
    levels = np.tile(flat_levels[STEP_COUNT:], TORUS_SIZE**2)
    sites, neighbours = _index_tori(offsets)
    is_annealed = np.zeros((len(sites), neighbours.shape[1] + 1), bool)
    inverse_temperatures = np.ones(SWEEPS_PER_STEP, np.float32)
    keys = np.random.default_rng(0).integers(2**63, size=STEP_COUNT)
    for step, key in enumerate(keys):
        levels[step % CHAIN_COUNT :: CHAIN_COUNT] = flat_levels[step]
        tables = gibbs.pad_texture_tables(
            unary, np.concatenate([pairwise.swapaxes(1, 2), pairwise])
        )
        gibbs.anneal_sites(
            levels, sites, neighbours, is_annealed, *tables, inverse_temperatures, sites, key
        )
        drawn = _count_frequencies(levels, neighbours[:, : len(offsets)], level_count)
        rate_factor = min(1, 1.5 * (1 - step / STEP_COUNT))
        update_potentials(
            unary,
            pairwise,
            target=(pair_frequencies, histogram),
            drawn=drawn,
            rate_factor=rate_factor,
        )
        # An implicit step on the prior, which is stable however few the windows are.
        curvatures = len(windows) * (pair_frequencies + drawn[0] + 1 / level_count**2)
        pairwise /= 1 + LEARNING_RATE * rate_factor * PRIOR_PRECISION / curvatures
    return Field(offsets, pairwise, unary)


def _index_tori(offsets: Array) -> tuple[Array, Array]:
    """Return the flat indices of all sites, and of their neighbours as (sites, 2 * offsets).

    The chains are interleaved, so that consecutive updates are independent and can be pipelined.
    """
    indices = np.arange(TORUS_SIZE**2 * CHAIN_COUNT).reshape(TORUS_SIZE, TORUS_SIZE, CHAIN_COUNT)
    neighbours = [np.roll(indices, -offset, (0, 1)).ravel() for offset in (*offsets, *-offsets)]
    return indices.ravel(), np.stack(neighbours, axis=1)


def _count_frequencies(levels: Bytes, neighbours: Array, level_count: int) -> tuple[Array, Array]:
    """Return the frequencies of level pairs per column of `neighbours`, and of levels."""
    pair_codes = levels * np.uint8(level_count) + levels.take(neighbours.T)
    counts = np.stack([np.bincount(codes, minlength=level_count**2) for codes in pair_codes])
    pair_frequencies = counts.reshape(-1, level_count, level_count) / len(levels)
    return pair_frequencies, pair_frequencies[0].sum(axis=1)
