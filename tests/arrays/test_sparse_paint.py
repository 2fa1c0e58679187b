import numpy as np
import pytest
from numpy.testing import assert_array_equal

from napari_mrfseg.arrays.sparse import SparsePaint


def create_random_index(rng, shape):
    def create_axis_index(length):
        if rng.random() < 0.2:
            return int(rng.integers(-length, length))
        start, stop = rng.integers(-length - 9, length + 9, 2).tolist()
        return slice(start, stop, int(rng.choice([1, 1, 1, 3, 300, -1, -7])))

    rows, cols = map(create_axis_index, shape)
    return [(rows, cols), (rows, cols), rows, (..., cols)][rng.integers(4)]


def test_indexing_matches_numpy_and_stores_no_empty_block():
    rng = np.random.default_rng(0)
    expected = np.zeros((600, 530), np.uint8)
    paint = SparsePaint(expected.shape)
    for _ in range(200):
        index = create_random_index(rng, expected.shape)
        expected_snapshot = expected.copy()
        snapshot = paint.copy()
        values = rng.integers(0, rng.choice([1, 4]), expected[index].shape)
        expected[index] = values
        paint[index] = values
        index = create_random_index(rng, expected.shape)
        assert_array_equal(paint[index], expected[index], strict=True)
        assert_array_equal(snapshot, expected_snapshot)
        assert all(block.any() for block in paint.blocks.values())
    labels, counts = np.unique(expected[expected > 0], return_counts=True)
    assert paint.count_pixels() == dict(zip(labels, counts, strict=True))


def test_index_out_of_range_is_rejected():
    with pytest.raises(IndexError):
        SparsePaint((600, 530))[600, 0]


@pytest.mark.parametrize("factor", [2, 3, 7, 64])
def test_downsample_takes_the_most_frequent_label_of_each_block(factor):
    rng = np.random.default_rng(factor)
    paint = SparsePaint((261, 290))
    labels = rng.integers(1, 4, paint.shape) * (rng.random(paint.shape) < 0.02)
    paint[:] = labels
    downsampled = np.asarray(paint.downsample(factor))
    for row, col in np.ndindex(downsampled.shape):
        block = labels[row * factor :, col * factor :][:factor, :factor]
        assert downsampled[row, col] == np.bincount(block[block > 0], minlength=1).argmax()


def test_thin_stroke_is_visible_at_every_pyramid_level():
    paint = SparsePaint((20_000, 20_000))
    paint[10_001, 300:900] = 2
    assert all(np.asarray(level).max() == 2 for level in paint.levels()[2:])
    assert max(paint.levels()[-1].shape) <= 1024
