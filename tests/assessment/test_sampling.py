import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import stats

from napari_mrfseg import InputError, draw_check
from napari_mrfseg.assessment import assessed_map
from napari_mrfseg.assessment.sampling import allocate_points


def test_test_pixels_of_a_class_are_drawn_uniformly_without_replacement(monkeypatch):
    monkeypatch.setattr(assessed_map, "WINDOW_SIZE", 4)
    labels = np.random.default_rng(0).integers(0, 3, (6, 7))
    strokes = np.eye(6, 7)
    draw_counts = np.zeros((6, 7))
    for seed in range(300):
        sample = draw_check(labels, 8, samples=strokes, seed=seed)
        assert len({*map(tuple, sample.points)}) == 8
        assert_array_equal(labels[*sample.points.T], sample.strata)
        draw_counts[*sample.points.T] += 1
    assert not draw_counts[(labels == 0) | (strokes > 0)].any()
    for class_id in (1, 2):
        assert stats.chisquare(draw_counts[(labels == class_id) & (strokes == 0)]).pvalue > 0.01


def test_larger_sample_takes_over_all_answers_of_a_smaller_one(labels, truth):
    small = draw_check(labels, 100)
    small.answers[:] = truth[*small.points.T]
    large = draw_check(labels, 250)
    large.copy_answers(small)
    is_answered = large.is_answered
    assert is_answered.sum() == 100
    assert_array_equal(large.answers[is_answered], truth[*large.points[is_answered].T])


def test_point_order_does_not_reveal_the_strata(labels):
    assert np.count_nonzero(np.diff(draw_check(labels, 250).strata)) > 100


def test_allocation_favours_rare_strata_up_to_their_size():
    assert allocate_points(np.array([10**8, 1000, 1]), 301).tolist() == [240, 60, 1]


def test_fewer_than_two_points_per_class_are_rejected(labels):
    with pytest.raises(InputError, match="at least 6"):
        draw_check(labels, 5)


def test_map_with_only_training_pixels_is_rejected(labels, truth):
    with pytest.raises(InputError, match="training pixels"):
        draw_check(labels, samples=truth)
