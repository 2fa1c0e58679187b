"""Deterministic, evenly spread subsamples."""

import numpy as np

from napari_mrfseg._typing import Array

GOLDEN_RATIO_FRACTION = 0.6180339887498949


def sample_indices(population_size: int, sample_count: int) -> Array:
    """Return up to `sample_count` sorted indices below `population_size`.

    They follow a golden-ratio low-discrepancy sequence, so they are even but never periodic. They
    may repeat if `sample_count` is close to `population_size`.

    Examples
    --------
    >>> sample_indices(10, 4).tolist()
    [0, 2, 6, 8]
    """
    if population_size <= sample_count:
        return np.arange(population_size)
    fractions = np.arange(sample_count) * GOLDEN_RATIO_FRACTION % 1
    return np.sort((fractions * population_size).astype(np.int64))


def subsample(items: Array, count: int) -> Array:
    """Return up to `count` evenly spread `items`."""
    return np.asarray(items[sample_indices(len(items), count)])
