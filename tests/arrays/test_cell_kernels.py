"""The kernels of `arrays.cells`, against scipy and numpy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage, special

from napari_mrfseg.arrays import cells


@pytest.fixture(params=[(1, 1), (3, 18), (21, 5)], ids=str)
def planes(request):
    return np.random.default_rng(0).random((3, *request.param), np.float32)


def upsample_with_scipy(planes):
    return ndimage.zoom(planes, (1, 4, 4), order=1, mode="nearest", grid_mode=True)


def test_blur_binomial_matches_reference(planes):
    taps = np.array([1, 4, 6, 4, 1]) / 16
    expected = ndimage.correlate(planes, np.outer(taps, taps)[None], mode="nearest")
    assert_allclose(cells.blur_binomial(planes), expected, atol=1e-6)


def test_upsample_bilinear_matches_reference(planes):
    expected = upsample_with_scipy(planes)
    _, height, width = expected.shape
    actual = cells.upsample_bilinear(planes, 1, height, width - 1)
    assert_allclose(actual, expected[:, 1:, :-1], atol=1e-6)


def test_compute_cell_means_matches_reference(planes):
    pixels = upsample_with_scipy(planes)
    _, height, width = planes.shape
    expected = pixels.reshape(3, height, 4, width, 4).mean(axis=(2, 4))
    assert_allclose(cells.compute_cell_means(pixels), expected, atol=1e-6)


def test_find_maximum_matches_reference(planes):
    assert_array_equal(cells.find_maximum(planes), (planes.argmax(axis=0), planes.max(axis=0)))


def test_softmax_matches_reference():
    logits = 30 * np.random.default_rng(0).normal(size=(5, 3, 700)).astype(np.float32)
    assert_allclose(cells.softmax(logits), special.softmax(logits, axis=0), rtol=1e-4, atol=1e-20)
