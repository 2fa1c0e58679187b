import numpy as np
import pytest
from numpy.testing import assert_allclose

from napari_mrfseg.arrays.cells import CELL_SIZE
from napari_mrfseg.segmentation.unaries import proximity
from napari_mrfseg.threads import ThreadPool


def compute_from_cell(gradient, cell, probability=1.0):
    annotated = np.zeros((1, *gradient.shape), bool)
    annotated[0, *cell] = True
    probabilities = np.full(annotated.shape, probability, np.float32)
    gradient = gradient.astype(np.float32)
    return proximity.compute_log_proximity(annotated, probabilities, gradient, ThreadPool(1))[0]


def test_proximity_on_uniform_image_falls_linearly_to_zero_at_stroke_radius():
    offsets = np.abs(np.indices((19, 170)) - np.array([7, 20])[:, None, None])
    octile = CELL_SIZE * (offsets.max(axis=0) + (2**0.5 - 1) * offsets.min(axis=0))
    expected = np.log(proximity.MAX_DISTANCE) * np.maximum(1 - octile / proximity.STROKE_RADIUS, 0)
    assert_allclose(compute_from_cell(np.zeros((19, 170)), (7, 20)), expected, atol=1e-4)


@pytest.mark.parametrize("is_vertical", [False, True])
def test_proximity_along_line_matches_recurrence(is_vertical):
    gradient = np.random.default_rng(0).random(30)
    costs = gradient * (proximity.GRADIENT_COST + proximity.MISMATCH_COST * 0.75)
    distances = np.ones(30)
    for index in range(13, 30):
        distances[index] = proximity.STEP_GROWTH * distances[index - 1] + costs[index]
    for index in reversed(range(12)):
        distances[index] = proximity.STEP_GROWTH * distances[index + 1] + costs[index]
    plane, cell = (gradient[:, None], (12, 0)) if is_vertical else (gradient[None], (0, 12))
    expected = np.log(proximity.MAX_DISTANCE / distances)
    assert_allclose(compute_from_cell(plane, cell, probability=0.25).ravel(), expected, atol=1e-5)


def test_colour_edge_lowers_proximity():
    colours = np.zeros((3, 9, 41), np.float32)
    colours[1, :, 30:] = 3
    proximities = compute_from_cell(proximity.compute_colour_gradient(colours), (4, 20))
    assert proximities[4, 40] < proximities[4, 0] - 0.3
