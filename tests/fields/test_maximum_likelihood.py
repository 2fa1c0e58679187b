import numpy as np
import pytest
import scenes
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose

from napari_mrfseg import Field
from napari_mrfseg.fields.field import EIGHT_NEIGHBOURS, FOUR_NEIGHBOURS
from napari_mrfseg.fields.gibbs import ABSENT_LEVEL
from napari_mrfseg.fields.maximum_likelihood import fit_maximum_likelihood
from napari_mrfseg.fields.synthesis import draw, run_sweeps
from napari_mrfseg.threads import ThreadPool


def extract_windows(levels):
    return sliding_window_view(levels, (3, 3)).reshape(-1, 3, 3)


def test_fit_recovers_the_strengths_of_a_potts_field():
    expected = [0.9, -0.4]
    windows = extract_windows(draw(Field.potts(3, expected), (128, 128), sweeps=40))
    field = fit_maximum_likelihood(windows, np.array(FOUR_NEIGHBOURS), 3)
    is_diagonal = np.eye(3, dtype=bool)
    strengths = field.pairs[:, is_diagonal].mean(axis=1) - field.pairs[:, ~is_diagonal].mean(axis=1)
    assert_allclose(strengths, expected, atol=0.08)


def test_smooth_texture_reaches_one_textured_equilibrium_from_black_and_white():
    levels = scenes.create_streaks((128, 128), 1.2, np.random.default_rng(0)) // 8
    levels = levels.clip(10, 21) - 10
    field = fit_maximum_likelihood(extract_windows(levels), np.array(EIGHT_NEIGHBOURS), 12)
    means = []
    for flat_level in (0, 11):
        start = np.full((64, 64), flat_level, np.uint8)
        drawn = run_sweeps(field, start, sweeps=400, seed=0, threads=ThreadPool(1))
        assert drawn.std() == pytest.approx(levels.std(), rel=0.3)
        means.append(drawn.mean())
    assert means[0] == pytest.approx(means[1], abs=0.5)


def test_offset_without_any_pair_in_the_sample_gets_no_interaction():
    levels = np.full((3, 2000), ABSENT_LEVEL, np.uint8)
    levels[1] = np.random.default_rng(0).integers(2, size=2000)
    field = fit_maximum_likelihood(extract_windows(levels), np.array(FOUR_NEIGHBOURS), 2)
    assert np.ptp(field.pairs[1]) < 0.1
