"""Distances between feature vectors."""

import numpy as np
from scipy.spatial.distance import cdist

from napari_mrfseg._typing import Array

# The fraction of the mean variance that is added to each: an image may have few distinct windows.
COVARIANCE_SHRINKAGE = 0.1


def compute_distances(first: Array, second: Array, distance: str) -> Array:
    """Return the distance from each row of `first` to each row of `second`.

    For "mahalanobis", the rows must have been multiplied by the result of `compute_whitening`.
    "yule" and "jaccard" treat entries from 0 to 1 as fuzzy memberships, with the minimum as the
    intersection. On binary vectors they are the usual dissimilarities.
    """
    if distance in ("euclidean", "mahalanobis"):
        return np.asarray(cdist(first, second))
    differences = cdist(first, second, "cityblock")
    first_sums = first.sum(axis=1)[:, None]
    second_sums = second.sum(axis=1)[None]
    unions = (first_sums + second_sums + differences) / 2
    if distance == "jaccard":
        return _divide_or_zero(differences, unions)
    # The products (only in first) × (only in second), and (in both) × (in neither).
    discordant = np.maximum(differences**2 - (first_sums - second_sums) ** 2, 0) / 4
    concordant = np.maximum((unions - differences) * (first.shape[1] - unions), 0)
    return _divide_or_zero(2 * discordant, concordant + discordant)


def centre_vectors(vectors: Array) -> Array:
    """Shift each row to a mean of 1/2, and scale it to reach 0 or 1.

    Yule's distance is 0 when one vector is nowhere below the other, which equal means rule out.
    """
    deviations = vectors - vectors.mean(axis=1, keepdims=True)
    max_deviations = np.abs(deviations).max(axis=1, keepdims=True)
    return np.asarray(0.5 + 0.5 * deviations / np.maximum(max_deviations, 1e-9))


def compute_whitening(vectors: Array) -> Array:
    """Return the matrix that makes Mahalanobis distance among the rows of `vectors` Euclidean."""
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(vectors, rowvar=False)))
    shrinkage = max(COVARIANCE_SHRINKAGE * variances.mean(), 1e-12)
    return np.asarray(axes / np.sqrt(variances + shrinkage))


def _divide_or_zero(numerator: Array, denominator: Array) -> Array:
    quotient = np.zeros_like(numerator)
    np.divide(numerator, denominator, out=quotient, where=denominator > 1e-12)
    return quotient
