import numpy as np
import pytest


@pytest.fixture
def image():
    """Return an image with white noise on the left and horizontal streaks on the right."""
    rng = np.random.default_rng(0)
    return np.hstack([rng.random((96, 64)), rng.random((96, 8)).repeat(8, axis=1)])
