import math

import numpy as np
import pytest
import scenes
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import napari_mrfseg as mrf

# Two classes are annotated on one texture, so only the priors can separate them.
NOISE = np.random.default_rng(0).integers(0, 256, (96, 130), np.uint8)
STROKES = scenes.create_two_textures().strokes

for_both_methods = pytest.mark.parametrize("method", ["evidence", "paper"])


@pytest.fixture(scope="module")
def noise_model():
    return mrf.learn(NOISE, STROKES)


@pytest.fixture(scope="module")
def results_without_and_with_costs():
    return [mrf.segment(NOISE, samples=STROKES, costs=costs) for costs in ({}, {(1, 2): 9})]


def count_adjacent_pixels(labels, first_id, second_id):
    is_near_second = ndimage.binary_dilation(labels == second_id, np.ones((3, 3)))
    return np.count_nonzero((labels == first_id) & is_near_second)


@for_both_methods
def test_higher_weight_increases_area_of_class(method):
    unweighted, weighted = (
        mrf.segment(NOISE, samples=STROKES, method=method, weights={1: weight}).labels
        for weight in (1, 20)
    )
    assert (weighted == 1).mean() > (unweighted == 1).mean() + 0.05


@for_both_methods
def test_zero_weight_excludes_class_except_on_annotations(method):
    labels = mrf.segment(NOISE, samples=STROKES, method=method, weights={1: 0}).labels
    assert_array_equal(labels == 1, STROKES == 1)


@for_both_methods
def test_infinite_boundary_cost_separates_classes(method):
    image, truth, strokes = scenes.create_coloured_stripes(3)
    unconstrained = mrf.segment(image, samples=strokes, method=method).labels
    assert count_adjacent_pixels(unconstrained, 1, 2) > 80
    labels = mrf.segment(image, samples=strokes, method=method, borders={(2, 1): math.inf}).labels
    assert count_adjacent_pixels(labels, 1, 2) == 0
    assert (labels == truth).mean() > 0.9


def test_finite_boundary_cost_shortens_boundary(noise_model):
    without_cost, with_cost = (
        mrf.segment(NOISE, noise_model, method="paper", smoothness=0.3, borders={(1, 2): cost})
        for cost in (0, 1)
    )
    original_length = count_adjacent_pixels(without_cost.labels, 1, 2)
    assert count_adjacent_pixels(with_cost.labels, 1, 2) < original_length / 2


@for_both_methods
@pytest.mark.parametrize("form", ["mapping", "stack", "labels"])
def test_prior_probabilities_decide_ambiguous_pixels(noise_model, method, form):
    expected = np.broadcast_to(np.where(np.arange(96)[:, None] < 50, 1, 2), NOISE.shape)
    probabilities = np.where(expected == 1, 0.99, 0.01)
    prior = {
        "mapping": {1: probabilities},
        "stack": np.stack([probabilities, 1 - probabilities]),
        "labels": expected,
    }[form]
    labels = mrf.segment(NOISE, noise_model, method=method, prior=prior).labels
    assert (labels == expected).mean() > 0.9


def test_noisy_prior_is_denoised_without_annotations(scene):
    is_flipped = np.kron(np.random.default_rng(0).random((48, 65)) < 0.3, np.ones((2, 2), bool))
    prior = np.where(is_flipped, 3 - scene.truth, scene.truth)
    assert (mrf.segment(scene.image, prior=prior).labels == scene.truth).mean() > 0.95


def test_labels_minimise_expected_cost(results_without_and_with_costs):
    default, with_costs = results_without_and_with_costs
    first, second = default.probabilities
    assert_array_equal(with_costs.labels, np.where(second <= 9 * first, 1, 2))
    assert (with_costs.labels == 1).mean() > (default.labels == 1).mean() + 0.02


def test_confidence_is_of_label_that_costs_select(results_without_and_with_costs):
    default, with_costs = results_without_and_with_costs
    first, second = default.probabilities
    in_distribution = default.confidence / np.maximum(first, second)
    expected = in_distribution * np.where(with_costs.labels == 1, first, second)
    assert_allclose(with_costs.confidence, expected, rtol=1e-5, atol=1e-8)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"weights": {9: 1}}, "names class 9"),
        ({"weights": {1: -1}}, r"weights\[1\] is -1"),
        ({"weights": {1: 0, 2: 0}}, "Every class"),
        ({"borders": {1: 2}}, "class, class"),
        ({"prior": {1: np.full((96, 130), 255)}}, "outside 0 to 1"),
        ({"prior": np.zeros((3, 96, 130))}, "3 planes for 2 classes"),
        ({"prior": {1: np.zeros((5, 5))}}, "5 × 5"),
    ],
)
def test_segment_rejects_invalid_priors(scene, model, keywords, message):
    with pytest.raises(ValueError, match=message):
        mrf.segment(scene.image, model, **keywords)
