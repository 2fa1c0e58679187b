from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from napari_mrfseg.errors import InputError
from napari_mrfseg.similarity import clique_lengths, multiscale
from napari_mrfseg.similarity.api import clique_moments

DIRECTIONS = [(0, 1), (-1, 1), (-1, 0), (-1, -1), (0, -1), (1, -1), (1, 0), (1, 1)]
OPPOSITE_DIRECTIONS = [(0, 4), (1, 5), (2, 6), (3, 7)]
parametrise_dtypes = pytest.mark.parametrize(
    ("dtype", "values", "epsilon"),
    [
        (np.uint8, [0, 3, 8, 250, 255], 8),  # 0 and 255 would be similar if differences wrapped
        (np.uint16, [0, 300, 800, 65000, 65535], 800),
        (np.int8, [-128, -120, -2, 127], 8),
        (np.float32, [-0.5, 0, 0.125, 0.25], 0.25),
        (np.float64, 1e9 + np.array([0, 0.125, 0.25, 2]), 0.25),
    ],
)


def create_patch(shape, dtype, values):
    """Return random pixels, 60% of which are ``values[0]``, and a mask with a few holes."""
    rng = np.random.default_rng(0)
    probabilities = [0.6] + [0.4 / (len(values) - 1)] * (len(values) - 1)
    pixels = rng.choice(values, shape, p=probabilities).astype(dtype)
    return pixels, rng.random(shape[:2]) < 0.96


def compute_reference_lengths(pixels, inside, epsilon):
    values = pixels.astype(float)
    lengths = np.zeros((8, *inside.shape), int)
    for direction, (row_offset, column_offset) in enumerate(DIRECTIONS):
        for seed in zip(*np.nonzero(inside), strict=True):
            previous = seed
            row, col = seed
            while (
                0 <= row < inside.shape[0]
                and 0 <= col < inside.shape[1]
                and inside[row, col]
                and max(abs(values[row, col] - values[previous])) < epsilon
            ):
                lengths[direction][seed] += 1
                previous = row, col
                row += row_offset
                col += column_offset
    return lengths


def count_reference_cliques(pixels, inside, epsilon):
    thresholds = np.array([0.25, 0.5, 1, 2, 4, 8, np.inf]) * epsilon
    counts = np.zeros((3, 4, 7), int)
    for scale_index, scale in enumerate((1, 2, 4)):
        means = {}
        for row, col in np.ndindex(inside.shape):
            block = np.s_[row : row + scale, col : col + scale]
            if inside[block].sum() == scale**2:
                means[row, col] = pixels[block].astype(float).mean(axis=(0, 1))
        for axis, (row_offset, column_offset) in enumerate([(0, 1), (1, 1), (1, 0), (1, -1)]):
            for (row, col), mean in means.items():
                neighbour = row + scale * row_offset, col + scale * column_offset
                if neighbour in means:
                    counts[scale_index, axis] += max(abs(mean - means[neighbour])) < thresholds
    return counts


@parametrise_dtypes
@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 19, 1), (17, 1, 1), (11, 21, 1), (9, 13, 3)])
def test_lengths_and_moments_match_reference(shape, dtype, values, epsilon):
    pixels, inside = create_patch(shape, dtype, values)
    lengths = compute_reference_lengths(pixels, inside, epsilon)
    assert_array_equal(clique_lengths.compute_base_lengths(pixels, inside, epsilon), lengths)
    for order, moment in enumerate([1, 2, 3, 0.5, 2, 12, 1, 2], 1):
        expected = []
        for directions in combinations(range(8), order):
            base_lengths = lengths[list(directions)][:, inside].astype(float)
            combine = np.sum if directions in OPPOSITE_DIRECTIONS else np.min
            expected.append((combine(base_lengths, axis=0) ** moment).mean())
        moments = clique_moments(pixels, epsilon=epsilon, order=order, moment=moment, mask=inside)
        assert_allclose(moments, expected, rtol=1e-12)


@parametrise_dtypes
@pytest.mark.parametrize("shape", [(1, 1, 1), (30, 3, 1), (37, 61, 1), (14, 19, 3)])
def test_multiscale_counts_match_reference(shape, dtype, values, epsilon):
    pixels, inside = create_patch(shape, dtype, values)
    counts = multiscale.count_cliques(pixels, inside, epsilon)
    assert_array_equal(counts, count_reference_cliques(pixels, inside, epsilon))
    assert len(multiscale._count_flat_cliques.signatures) == 1


def test_chain_length_exceeds_16_bits():
    assert clique_moments(np.zeros((1, 70_000)), epsilon=1, order=1, moment=1)[0] == 35_000.5


def test_chain_stops_at_nan():
    assert clique_moments([[0, 0, np.nan, 0]], epsilon=1, order=1, moment=1)[0] == 4 / 3


def test_kernels_compile_once_for_all_memory_layouts():
    pixels, inside = create_patch((9, 13), np.uint8, [0, 9])
    for patch, mask in ((pixels, inside), (pixels.T, inside.T), (pixels[::2], inside[::2])):
        clique_moments(patch, mask=mask)
    assert len(clique_lengths._accumulate_lengths.signatures) == 1
    assert len(clique_lengths._count_lengths.signatures) == 1


@pytest.mark.parametrize(
    ("name", "value"),
    [("epsilon", 0), ("epsilon", np.nan), ("order", 9), ("moment", -1), ("mask", np.zeros((4, 4)))],
)
def test_clique_moments_rejects_invalid_argument(name, value):
    with pytest.raises(InputError, match=name):
        clique_moments(np.ones((4, 4)), **{name: value})
