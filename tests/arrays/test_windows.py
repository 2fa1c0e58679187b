import numpy as np
import pytest
from numpy.testing import assert_array_equal

from napari_mrfseg.arrays.windows import (
    get_absolute_window,
    get_block_window,
    get_relative_window,
    get_window_shape,
    iter_block_overlaps,
)


def test_absolute_window_inverts_relative_window():
    outer = np.s_[10:40, 5:25]
    inner = np.s_[12:20, 5:9]
    assert get_relative_window(outer, inner) == np.s_[2:10, 0:4]
    assert get_absolute_window(outer, np.s_[2:10, 0:4]) == inner


@pytest.mark.parametrize("window", [np.s_[0:23, 0:31], np.s_[7:9, 8:16], np.s_[1:23:3, 2:31:11]])
def test_block_overlaps_reassemble_window(window):
    image = np.arange(23 * 31).reshape(23, 31)
    output = np.full(get_window_shape(window), -1)
    for index, source, target in iter_block_overlaps(window, 8):
        output[target] = image[get_block_window(index, 8, image.shape)][source]
    assert_array_equal(output, image[window])
