import naive
import numpy as np
import pytest
from numpy.testing import assert_allclose

from napari_mrfseg.segmentation.unaries import smoothing


@pytest.mark.parametrize("shape", [(1, 1), (3, 18), (21, 5)])
def test_recursive_filter_matches_reference(shape):
    rng = np.random.default_rng(0)
    plane = rng.random(shape, np.float32)
    feedback = rng.random((2, 2, *shape), np.float32)
    expected = naive.apply_recursive_filter(plane, feedback)
    smoothing._filter_recursively(plane, feedback)
    assert_allclose(plane, expected, atol=1e-5)
