"""Choosing between a user's frame outline and the detected border."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scans import add_film_border, add_grain, create_farmland

from napari_mrfseg.images.windowed_image import WindowedImage
from napari_mrfseg.preprocessing.border.selection import resolve_border

OUTLINE = np.array([(20, 40), (20, 160), (180, 160), (180, 40)]) - 0.5


@pytest.fixture(scope="module")
def image():
    rng = np.random.default_rng(0)
    scan = add_film_border(add_grain(create_farmland((180, 180))[0], rng, 3), rng, [10] * 4)[0]
    strokes = np.zeros(scan.shape, np.uint8)
    strokes[50:150, 15:25] = 1  # inside the detected frame, but outside OUTLINE
    return replace(WindowedImage.from_inputs(scan, strokes), frame_outline=OUTLINE)


@pytest.mark.parametrize("reduction", [1, 2, 4])
def test_outline_replaces_detection_and_is_not_vetoed_by_strokes(image, reduction):
    border, _ = resolve_border(image.downsample(reduction), enabled=True, margin=0)
    assert_array_equal(np.multiply(border.frame_bounds, reduction), (20, 180, 40, 160))


def test_margin_adds_to_outline(image):
    assert resolve_border(image, enabled=True, margin=30)[1].frame_bounds == (30, 170, 40, 160)


def test_disabling_borders_disables_outline(image):
    assert resolve_border(image, enabled=False, margin=0) == (None, None)
