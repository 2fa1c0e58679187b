"""Tests of splitting annotations into strokes, and of distances from them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csgraph

from napari_mrfseg.arrays.cells import CELL_SIZE
from napari_mrfseg.arrays.sparse import SparsePaint
from napari_mrfseg.inference.refinement.geodesic import MAX_DISTANCE, compute_geodesic
from napari_mrfseg.inference.refinement.strokes import find_strokes


def test_strokes_partition_the_annotations():
    rng = np.random.default_rng(0)
    annotations = rng.integers(1, 4, (300, 700), np.uint8) * (rng.random((300, 700)) < 0.002)
    actual = np.zeros_like(annotations)
    for stroke in find_strokes(SparsePaint.from_array(annotations)):
        actual[stroke.window] += stroke.mask * np.uint8(stroke.texture_id)
    assert_array_equal(actual, annotations)


def test_stroke_is_joined_across_storage_blocks_and_split_when_long():
    annotations = SparsePaint((100_000, 100_000))
    annotations[90_000:90_004, 200:900] = 5
    windows = [stroke.window for stroke in find_strokes(annotations)]
    assert windows == [np.s_[90_000:90_004, 200:712], np.s_[90_000:90_004, 712:900]]


def compute_shortest_paths(costs):
    """Return Dijkstra's distances from the first cell, over paths that never move up."""
    graph = np.zeros((*costs.shape, *costs.shape))
    for row, col, next_row, next_col in np.ndindex(graph.shape):
        if next_row - row in (0, 1) and abs(next_col - col) <= 1:
            length = CELL_SIZE * np.hypot(next_row - row, next_col - col)
            graph[row, col, next_row, next_col] = length * costs[next_row, next_col]
    return csgraph.dijkstra(graph.reshape(costs.size, -1), indices=0).reshape(costs.shape)


@pytest.mark.parametrize("shape", [(1, 1), (1, 90), (7, 1), (6, 9)])
def test_geodesic_matches_dijkstra(shape):
    costs = np.random.default_rng(0).uniform(1.5, 2.5, shape)
    sources = np.zeros(shape, bool)
    sources[0, 0] = True
    expected = np.minimum(compute_shortest_paths(costs), MAX_DISTANCE)
    assert_allclose(compute_geodesic(sources, costs), expected, rtol=1e-5)
