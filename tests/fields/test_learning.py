import naive
import numpy as np
import pytest

import napari_mrfseg as mrf

OFFSETS = [(0, 1), (3, -2), (2, 4)]
TRUE_FIELD = mrf.Field(OFFSETS, np.random.default_rng(0).normal(0, 0.6, (3, 4, 4)))


@pytest.fixture(scope="module")
def trained_field():
    image = mrf.draw(TRUE_FIELD, (128, 128))
    return mrf.learn(image, np.ones_like(image)).fields[1]


def test_learning_recovers_offsets(trained_field):
    strongest_offsets = trained_field.offsets[np.argsort(-trained_field.strengths)[:3]]
    assert set(map(tuple, strongest_offsets)) == set(OFFSETS)


def test_learning_recovers_conditionals(trained_field):
    test_image = mrf.draw(TRUE_FIELD, (40, 40), seed=1)
    total_variations = []
    for row in range(8, 32):
        for col in range(8, 32):
            expected = naive.compute_conditional(TRUE_FIELD, test_image, row, col)
            actual = naive.compute_conditional(trained_field, test_image, row, col)
            total_variations.append(np.abs(expected - actual).sum() / 2)
    assert np.mean(total_variations) < 0.05
