"""Tests of `segment(..., previous=result)`."""

import numpy as np
import pytest
from corrected_scene import (
    CORRECTED_SAMPLES,
    FAR_FIELD,
    FAR_STROKE,
    IMAGE,
    NEAR_FIELD,
    NEAR_STROKE,
    SAMPLES,
    add_stroke,
    create_samples,
)
from numpy.testing import assert_array_equal

from napari_mrfseg import InputError, iter_segment, learn, segment
from napari_mrfseg.inference.refinement.run import get_refinement


@pytest.fixture(scope="module")
def first():
    return segment(IMAGE, samples=SAMPLES)


@pytest.fixture(scope="module")
def corrected(first):
    return segment(IMAGE, samples=CORRECTED_SAMPLES, previous=first)


def count_steps(result):
    return len(get_refinement(result).steps)


def count_training_pixels(model):
    return sum(np.count_nonzero(sample.annotations) for sample in model.samples)


def assert_same_map(actual, expected):
    assert_array_equal(actual.labels, expected.labels)
    assert_array_equal(actual.confidence, expected.confidence)


def test_stroke_corrects_its_field_up_to_the_edges(first, corrected):
    expected = add_stroke(first.labels, NEAR_FIELD)
    assert np.mean(first.labels[NEAR_FIELD] == 2) < 0.05
    assert np.mean(corrected.labels[NEAR_FIELD] == 2) > 0.95
    assert np.count_nonzero(corrected.labels != expected) < 0.2 * first.labels[NEAR_FIELD].size


def test_stroke_changes_nothing_beyond_the_step_radius(first, corrected):
    assert_array_equal(corrected.labels[:, 680:], first.labels[:, 680:])
    assert_array_equal(corrected.confidence[:, 680:], first.confidence[:, 680:])


def test_corrected_pixels_have_probabilities_that_match_their_labels(corrected):
    assert_array_equal(corrected.probabilities.argmax(axis=0) + 1, corrected.labels)
    assert np.median(corrected.probabilities[1][NEAR_FIELD]) > 0.7


def test_erasing_a_stroke_restores_the_previous_map(first, corrected):
    assert_same_map(segment(IMAGE, samples=SAMPLES, previous=corrected), first)


def test_later_stroke_keeps_the_earlier_correction(corrected):
    result = segment(IMAGE, samples=add_stroke(CORRECTED_SAMPLES, FAR_STROKE), previous=corrected)
    assert np.mean(result.labels[FAR_FIELD] == 2) > 0.95
    assert_array_equal(result.labels[:, :220], corrected.labels[:, :220])


def test_samples_default_to_those_of_the_previous_result(corrected):
    assert_same_map(segment(IMAGE, previous=corrected), corrected)


def test_update_reuses_the_base_potentials(first, corrected):
    assert corrected.base_posterior.unaries is first.posterior.unaries


def test_changed_settings_recompute_the_base_and_keep_the_steps(corrected):
    smoother = segment(IMAGE, previous=corrected, smoothness=1.5)
    assert not np.array_equal(smoother.confidence, corrected.confidence)
    assert_same_map(segment(IMAGE, previous=smoother), corrected)


def test_class_of_weight_zero_gets_no_boost(corrected):
    result = segment(IMAGE, previous=corrected, weights={2: 0})
    assert_array_equal(result.labels == 2, CORRECTED_SAMPLES == 2)


def test_stroke_on_masked_pixels_changes_nothing(first):
    mask = add_stroke(np.ones(SAMPLES.shape, bool), NEAR_FIELD, False)
    result = segment(IMAGE, samples=CORRECTED_SAMPLES, mask=mask, previous=first)
    assert_same_map(result, segment(IMAGE, mask=mask, previous=first))


def test_single_pixel_in_a_corner_is_a_valid_stroke(first):
    result = segment(IMAGE, samples=add_stroke(SAMPLES, np.s_[-1, -1], 1), previous=first)
    assert result.labels[-1, -1] == 1
    assert np.mean(result.labels != first.labels) < 0.02


def test_model_of_a_continued_result_is_trained_on_all_strokes(corrected):
    assert count_training_pixels(corrected.model) == np.count_nonzero(CORRECTED_SAMPLES)


def test_samples_may_be_modified_in_place(corrected):
    samples = SAMPLES.copy()
    previous = segment(IMAGE, samples=samples)
    samples[NEAR_STROKE] = 2
    result = segment(IMAGE, samples=samples, previous=previous)
    samples[:] = 0
    assert_same_map(result, corrected)
    assert count_training_pixels(result.model) == np.count_nonzero(CORRECTED_SAMPLES)


def test_model_from_other_samples_is_kept():
    model = learn(IMAGE, create_samples(1))
    previous = segment(IMAGE, model)
    result = segment(IMAGE, samples=add_stroke(0 * SAMPLES, NEAR_STROKE), previous=previous)
    assert result.model is model
    assert count_steps(result) == 1


def test_new_class_gives_the_fresh_result(corrected):
    samples = add_stroke(CORRECTED_SAMPLES, FAR_STROKE, 3)
    result = segment(IMAGE, samples=samples, previous=corrected)
    assert_same_map(result, segment(IMAGE, samples=samples))


def test_model_of_few_strokes_is_retrained(first):
    previous = segment(IMAGE, samples=create_samples(3))
    assert_same_map(segment(IMAGE, samples=SAMPLES, previous=previous), first)


def test_paper_method_runs_afresh(corrected):
    result = segment(IMAGE, previous=corrected, method="paper", sweeps=1)
    assert get_refinement(result) is None


def test_intermediate_results_already_contain_the_correction(first):
    for result in iter_segment(IMAGE, samples=CORRECTED_SAMPLES, previous=first):
        assert np.mean(result.labels[NEAR_FIELD] == 2) > 0.9


def test_first_intermediate_result_can_be_continued(corrected):
    previous = next(iter_segment(IMAGE, samples=SAMPLES))
    assert_same_map(segment(IMAGE, samples=CORRECTED_SAMPLES, previous=previous), corrected)


@pytest.mark.parametrize("image", [IMAGE[::-1], IMAGE[:100]], ids=["pixels", "shape"])
def test_previous_result_of_another_image_is_rejected(first, image):
    with pytest.raises(InputError, match="another image"):
        segment(image, previous=first)


def test_image_that_was_modified_in_place_is_rejected():
    image = IMAGE.copy()
    previous = segment(image, samples=SAMPLES, sweeps=1)
    image[NEAR_FIELD] = 200
    with pytest.raises(InputError, match="another image"):
        segment(image, previous=previous)


def test_previous_must_be_a_result(first):
    with pytest.raises(InputError, match="previous is of type ndarray"):
        segment(IMAGE, samples=SAMPLES, previous=first.labels)
