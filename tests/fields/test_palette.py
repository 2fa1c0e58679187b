import numpy as np
import pytest
from numpy.testing import assert_array_equal

from napari_mrfseg.fields.palette import Palette


@pytest.mark.parametrize("band_count", [1, 3, 9])
def test_quantise_returns_nearest_level(band_count):
    pixels = np.random.default_rng(0).integers(0, 256, (2500, band_count), np.uint8)
    palette = Palette.fit(pixels)
    components = palette.compute_components(pixels)
    centres = palette.compute_components(palette.values)
    expected = np.square(components[:, :, None] - centres[:, None]).sum(axis=0).argmin(axis=1)
    assert len(palette.values) == 16
    assert_array_equal(palette.quantise(components), expected)


@pytest.mark.parametrize("values", [[7], [0, 255], [3, 4, 5, 200], range(0, 160, 10)])
def test_few_distinct_values_become_the_levels(values):
    pixels = np.random.default_rng(0).choice(values, (3000, 1)).astype(np.uint8)
    assert_array_equal(Palette.fit(pixels).values[:, 0], values)


def test_hot_pixel_does_not_merge_other_levels():
    pixels = np.random.default_rng(0).random((4000, 1), np.float32)
    pixels[5] = 3e38
    palette = Palette.fit(pixels)
    levels = palette.quantise(palette.compute_components(pixels[6:]))
    assert len(np.unique(levels)) >= 14
