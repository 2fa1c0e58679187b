import naive
import numpy as np
from numpy.testing import assert_allclose

from napari_mrfseg import Field
from napari_mrfseg.fields import gibbs


def test_compute_conditionals_matches_reference():
    rng = np.random.default_rng(0)
    field = Field([(0, 1), (2, -1)], rng.normal(0, 3, (2, 11, 11)), rng.normal(0, 3, 11))
    states = rng.integers(0, 11, (5, 7))
    offsets, tables = field.get_neighbour_tables()
    padded = np.pad(states, 2, constant_values=gibbs.ABSENT_LEVEL).astype(np.uint8)
    neighbours = np.stack([padded[2 + row :, 2 + col :][:5, :7].ravel() for row, col in offsets])
    unary, pairwise = gibbs.pad_texture_tables(field.singles, tables)
    probabilities = gibbs.compute_conditionals(neighbours, unary, pairwise)
    expected = [naive.compute_conditional(field, states, *pixel) for pixel in np.ndindex(5, 7)]
    assert_allclose(probabilities[:, :11], expected, rtol=3e-5, atol=1e-20)


def test_sum_by_neighbour_level_matches_reference():
    rng = np.random.default_rng(0)
    neighbour_count = gibbs.TABLES_PER_PASS + 4
    neighbours = rng.integers(0, gibbs.ABSENT_LEVEL + 1, (neighbour_count, 35), np.uint8)
    values = rng.random((35, gibbs.LANE_COUNT), np.float32)
    expected = np.zeros((neighbour_count, gibbs.ABSENT_LEVEL + 1, gibbs.LANE_COUNT))
    for sums, levels in zip(expected, neighbours, strict=True):
        np.add.at(sums, levels, values)
    assert_allclose(gibbs.sum_by_neighbour_level(neighbours, values), expected, rtol=1e-5)
