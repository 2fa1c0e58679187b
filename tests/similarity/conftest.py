import numpy as np
import pytest
from scipy.ndimage import gaussian_filter


@pytest.fixture(scope="module")
def image():
    """Return three vertical stripes of 128 × 64 pixels: horizontal, vertical and no streaks."""
    noise = np.random.default_rng(0).normal(size=(3, 128, 64))
    stripes = map(gaussian_filter, noise, [(0.5, 3), (3, 0.5), 0.5], strict=True)
    values = np.hstack([128 + 30 * stripe / stripe.std() for stripe in stripes])
    return values.clip(0, 255).astype(np.uint8)
