"""Scan conversion and validation of frame outlines."""

import numpy as np
import pytest
import shapely
from numpy.testing import assert_array_equal

from napari_mrfseg import InputError
from napari_mrfseg.preprocessing.border.geometry import Border, validate_outline

SHAPE = 70, 90


def create_star_polygon(seed):
    """Return a concave polygon that extends beyond the image."""
    rng = np.random.default_rng(seed)
    angles = np.linspace(0, 2 * np.pi, 15, endpoint=False)
    return (35, 45) + rng.uniform(10, 60, (15, 1)) * np.column_stack(
        [np.sin(angles), np.cos(angles)]
    )


@pytest.mark.parametrize("margin", [0, 7])
@pytest.mark.parametrize("seed", range(5))
def test_mask_and_area_fraction_match_point_in_polygon_reference(seed, margin):
    outline = create_star_polygon(seed)
    inside_margin = np.pad(np.ones(np.subtract(SHAPE, 2 * margin), bool), margin)
    expected = ~(shapely.contains_xy(shapely.Polygon(outline), *np.indices(SHAPE)) & inside_margin)
    border = Border(SHAPE, outline, margin)
    assert_array_equal(border.compute_mask(SHAPE), expected)
    assert border.area_fraction == pytest.approx(expected.mean())


def test_window_equals_slice_of_whole_mask():
    border = Border(SHAPE, create_star_polygon(0))
    assert_array_equal(
        border.compute_mask((30, 41), (5, 49)), border.compute_mask(SHAPE)[5:35, 49:]
    )


def test_frame_bounds_ignore_marks_and_respect_margin():
    outline = np.array([(10, 3), (10, 40), (20, 45), (10, 50), (10, 80), (60, 80), (60, 3)]) - 0.5
    assert Border(SHAPE, outline, margin=5).frame_bounds == (10, 60, 5, 80)


@pytest.mark.parametrize(
    ("vertices", "message"),
    [
        ("frame", "array of"),
        ([(0, 0), (9, 9)], "has shape"),
        (np.ones((4, 3)), "has shape"),
        ([(0, 0), (0, 9), (np.nan, 9)], "finite"),
        ([(0, 0), (9, 9), (0, 9), (9, 0)], "intersects itself"),
        ([(0, 0), (4, 4), (9, 9)], "no area"),
        ([(100, 0), (100, 9), (109, 9)], "no pixel"),
    ],
)
def test_validate_outline_rejects_invalid_vertices(vertices, message):
    with pytest.raises(InputError, match=message):
        validate_outline(vertices, SHAPE)
