import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

from napari_mrfseg.similarity.distances import compute_distances, compute_whitening


@pytest.mark.parametrize("distance", ["yule", "jaccard"])
def test_binary_distances_match_scipy(distance):
    bits = np.random.default_rng(0).random((9, 30)) < 0.5
    vectors = bits.astype(float)
    assert_allclose(compute_distances(vectors, vectors, distance), cdist(bits, bits, distance))


def test_whitening_gives_mahalanobis_distance_with_shrinkage():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(40, 3)) @ rng.normal(size=(3, 3))
    covariance = np.cov(points.T)
    precision = np.linalg.inv(covariance + np.eye(3) * np.trace(covariance) / 30)
    whitened = points @ compute_whitening(points)
    assert_allclose(cdist(whitened, whitened), cdist(points, points, "mahalanobis", VI=precision))
