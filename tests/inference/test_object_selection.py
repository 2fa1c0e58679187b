"""The extent of the object at a click or a stroke."""

from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose

from napari_mrfseg import InputError
from napari_mrfseg.images.windowed_image import WindowedImage
from napari_mrfseg.inference.object_selection import (
    SEARCH_RADIUS,
    find_object,
    order_by_distance,
)

SHAPE = (120, 140)
ROOF = np.s_[30:70, 40:100]
ROOF_CENTRE = (50, 70)


def create_pixels(band_count=3):
    pixels = np.random.default_rng(0).normal(100, 4, (*SHAPE, band_count))
    pixels[ROOF] += np.linspace(60, 20, band_count)
    return pixels


def find_candidates(pixels, points):
    labels = np.ones(pixels.shape[:2], int)
    return find_object(WindowedImage.from_inputs(pixels), points, read_labels=labels.__getitem__)


def find_default_mask(pixels, points):
    candidates = find_candidates(pixels, points)
    return candidates.get_mask(candidates.default_index)


def compute_roof_overlap(mask):
    intersection = mask[ROOF].sum()
    return intersection / (mask.sum() + mask[ROOF].size - intersection)


@pytest.mark.parametrize("shape", [(1, 1), (1, 6), (7, 5)])
def test_distances_match_repeated_relaxation(shape):
    rng = np.random.default_rng(0)
    features = rng.random((*shape, 2), np.float32)
    costs = rng.random(shape, np.float32)
    expected = np.full(shape, np.inf)
    expected[0, 0] = 0
    for _ in range(costs.size):
        for source in np.ndindex(shape):
            for target in np.ndindex(shape):
                if abs(source[0] - target[0]) + abs(source[1] - target[1]) == 1:
                    step_cost = costs[target] + np.square(features[target] - features[source]).sum()
                    expected[target] = min(expected[target], expected[source] + step_cost)
    order, distances = order_by_distance(features, costs, np.array([0]), costs.size)
    assert_allclose(distances, np.sort(expected, axis=None), rtol=1e-5)
    assert_allclose(distances, expected.flat[order], rtol=1e-5)


@pytest.mark.parametrize(("band_count", "scale"), [(1, 1), (3, 1), (3, 1e-4), (6, 300)])
def test_click_selects_the_object(band_count, scale):
    mask = find_default_mask(create_pixels(band_count) * scale, ROOF_CENTRE)
    assert compute_roof_overlap(mask) > 0.9


def test_stroke_selects_both_parts_of_an_object():
    pixels = create_pixels()
    pixels[30:70, 70:100] += 40
    assert compute_roof_overlap(find_default_mask(pixels, [(50, 50), (50, 90)])) > 0.85


def test_candidates_are_nested():
    candidates = find_candidates(create_pixels(), ROOF_CENTRE)
    masks = [candidates.get_mask(index) for index in range(len(candidates.areas))]
    assert all((smaller <= larger).all() for smaller, larger in pairwise(masks))


def test_no_candidate_crosses_nodata():
    pixels = create_pixels()
    pixels[:, 80:83] = np.nan
    candidates = find_candidates(pixels, ROOF_CENTRE)
    assert not candidates.get_mask(-1)[:, 80:].any()


@pytest.mark.parametrize("shape", [(1, 1), (3, 2), (40, 40)])
def test_constant_image_gives_a_region_with_the_click(shape):
    assert find_default_mask(np.full(shape, 7.0), (0, 0))[0, 0]


def test_window_is_bounded():
    candidates = find_candidates(np.zeros((2, 2000)), (0, 1000))
    assert candidates.ranks.shape == (2, 2 * SEARCH_RADIUS + 1)


@pytest.mark.parametrize(
    ("points", "message"),
    [
        ((0, 2000), "outside the image"),
        ((0, np.nan), "row, column"),
        ("roof", "row, column"),
        ([(0, 10), (0, 900)], "spans 890 pixels"),
        ((0, 0), "no data"),
    ],
)
def test_invalid_points_are_refused(points, message):
    pixels = np.ones((2, 1000))
    pixels[0, 0] = np.nan
    with pytest.raises(InputError, match=message):
        find_candidates(pixels, points)
