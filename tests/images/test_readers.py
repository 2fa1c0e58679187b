import numpy as np
import pytest
from napari.layers import Image
from numpy.testing import assert_array_equal

from napari_mrfseg.images.windowed_image import WindowedImage


@pytest.fixture
def pixels():
    return np.random.default_rng(0).integers(0, 256, (40, 40, 4), np.uint8)


def test_continuous_fourth_channel_is_a_band(pixels):
    bands, valid = WindowedImage.from_inputs(Image(pixels, rgb=True)).read_all()
    assert valid.all()
    assert_array_equal(bands, pixels)


def test_binary_fourth_channel_is_the_valid_mask(pixels):
    pixels[..., 3] = 255 * (np.arange(40) > 9)
    bands, valid = WindowedImage.from_inputs(Image(pixels, rgb=True)).read_all()
    assert_array_equal(valid, pixels[..., 3] > 0)
    assert_array_equal(bands, pixels[..., :3])
