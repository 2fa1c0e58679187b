import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from napari_mrfseg.segmentation.classifiers import mlp


def create_noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def test_gradients_match_finite_difference():
    hidden = create_noise(6, mlp.HIDDEN_UNIT_COUNT)
    weights = create_noise(3, mlp.HIDDEN_UNIT_COUNT + 1, seed=1) / 8
    targets = np.arange(6) % 3

    def compute_loss(hidden, weights):
        logits = np.maximum(hidden, 0) @ weights[:, :-1].T + weights[:, -1]
        return -special.log_softmax(logits, axis=1)[np.arange(6), targets].mean()

    hidden_gradient = hidden.copy()
    weight_gradient = np.empty_like(weights)
    mlp._backpropagate(hidden_gradient, weights, targets, weight_gradient)
    hidden_step = create_noise(*hidden.shape, seed=2).astype(float) * 1e-6
    weight_step = create_noise(*weights.shape, seed=2).astype(float) * 1e-6
    initial_loss = compute_loss(hidden.astype(float), weights.astype(float))
    expected = compute_loss(hidden + hidden_step, weights + weight_step) - initial_loss
    actual = (hidden_gradient * hidden_step).sum() + (weight_gradient * weight_step).sum()
    assert actual == pytest.approx(expected, rel=1e-3)


def test_fill_batch_matches_reference():
    examples = create_noise(9, 5)
    mean, scale = create_noise(2, 5, seed=1)
    noise = create_noise(3, 5, seed=2)
    rows = np.array([7, 0, 7])
    inputs = np.ones((3, 6), np.float32)
    mlp._fill_batch(examples, rows, mean, scale, noise, inputs)
    assert_allclose(inputs, np.c_[(examples[rows] - mean) * scale + noise, np.ones(3)], atol=1e-6)


def test_adam_step_matches_reference():
    parameters, gradient, first_moment, second_moment = np.abs(create_noise(4, 50))
    regularised = gradient + mlp.WEIGHT_DECAY * parameters
    numerator = 0.9 * first_moment + 0.1 * regularised
    expected = parameters - 0.1 * numerator / np.sqrt(0.99 * second_moment + 0.01 * regularised**2)
    mlp._apply_adam_step(parameters, gradient, first_moment, second_moment, 0.1)
    assert_allclose(parameters, expected, atol=1e-5)
