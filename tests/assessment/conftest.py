import numpy as np
import pytest


@pytest.fixture
def truth():
    """Random labels with one common, one intermediate and one rare class."""
    return np.random.default_rng(0).choice([2, 5, 300], (60, 70), p=(0.75, 0.22, 0.03))


@pytest.fixture
def labels(truth):
    """`truth` with a fifth of its pixels replaced at random."""
    rng = np.random.default_rng(0)
    rng.random(truth.shape)  # skip the values that generated `truth`
    return np.where(rng.random(truth.shape) < 0.2, rng.permuted(truth), truth)
