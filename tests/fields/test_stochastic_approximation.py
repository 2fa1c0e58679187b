import numpy as np
import pytest
import scenes
from numpy.testing import assert_allclose, assert_array_equal

import napari_mrfseg as mrf

SHAPE = (150, 170)


@pytest.fixture(scope="module")
def sample():
    streaks = scenes.create_streaks((128, 128), (0.3, 3), np.random.default_rng(0))
    return streaks.astype(np.uint16) * 100


@pytest.fixture(scope="module")
def streak_model(sample):
    return mrf.learn(sample, np.full(sample.shape, 2))


@pytest.fixture(scope="module")
def drawn(streak_model):
    return mrf.synthesize(streak_model, 2, SHAPE)


def test_draw_has_requested_shape_and_sample_dtype(drawn):
    assert (drawn.shape, drawn.dtype) == (SHAPE, np.uint16)


def test_draw_keeps_mean_and_contrast(drawn, sample):
    assert_allclose([drawn.mean(), drawn.std()], [sample.mean(), sample.std()], rtol=0.15)


def test_draw_keeps_orientation(drawn):
    values = drawn.astype(float)
    assert np.diff(values, axis=0).std() > 3 * np.diff(values, axis=1).std()


def test_draw_does_not_depend_on_thread_count(drawn, streak_model):
    assert_array_equal(mrf.synthesize(streak_model, 2, SHAPE, threads=1), drawn)


def test_draw_depends_on_seed(drawn, streak_model):
    assert not np.array_equal(mrf.synthesize(streak_model, 2, SHAPE, seed=1), drawn)
