"""The luminance of an image, for the estimates of its border and its illumination."""

import numpy as np

from napari_mrfseg._typing import Array, Floats

MIN_PHOTOGRAPH_LEVEL_COUNT = 16  # an image with no more distinct values is synthetic
MAX_LUMINANCE = 1e15  # larger magnitudes are fill values


def compute_luminance(pixels: Array) -> Floats:
    """Return the mean over the last axis."""
    band_count = pixels.shape[-1]
    with np.errstate(over="ignore", invalid="ignore"):  # invalid pixels may hold any value
        total = pixels[..., 0].astype(np.float32)
        for band in range(1, band_count):  # several times faster than `mean`
            total += pixels[..., band]
    return total / np.float32(band_count)


def is_photograph(sorted_luminances: Floats) -> bool:
    """Test whether `sorted_luminances` has many distinct values, and whether 0 can be black."""
    step_count = np.count_nonzero(sorted_luminances[1:] != sorted_luminances[:-1])
    if step_count < MIN_PHOTOGRAPH_LEVEL_COUNT:
        return False
    outlier_count = len(sorted_luminances) // 200
    low = sorted_luminances[outlier_count]
    high = sorted_luminances[-1 - outlier_count]
    return bool(0 < high < MAX_LUMINANCE and low >= -0.1 * high)
