import numpy as np
import pytest
from numpy.testing import assert_array_equal

from napari_mrfseg.arrays.run_length import RunLengthArray


@pytest.mark.parametrize("window", [np.s_[:, :], np.s_[5:9, 1001:1500]], ids=["all", "two tiles"])
@pytest.mark.parametrize("values", [(0, 0, 1, 255), (0, 300, 2**32 - 1), (0,)])
def test_decoded_window_matches_original(values, window):
    array = np.random.default_rng(0).choice(values, (30, 700)).repeat(3, axis=1)
    assert_array_equal(RunLengthArray.from_array(array).lazy_array[window], array[window])
