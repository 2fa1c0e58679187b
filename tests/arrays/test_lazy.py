import numpy as np
import pytest
from numpy.testing import assert_array_equal

from napari_mrfseg.arrays.lazy import CallbackArray


@pytest.mark.parametrize(
    "key",
    [
        np.s_[:],
        np.s_[3],
        np.s_[-1, 2],
        np.s_[2:99, ::3],
        np.s_[::-2, 5:1:-1],
        np.s_[..., 1],
        np.s_[4:4],
        np.s_[1, ...],
    ],
    ids=str,
)
def test_indexing_matches_numpy(key):
    data = np.arange(7 * 9 * 2).reshape(7, 9, 2)
    array = CallbackArray(data.shape, int, data.__getitem__)
    assert_array_equal(array[key], data[key], strict=True)
