"""Comparing the value range of an image with a model's: bit depth, and values out of range."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from napari_mrfseg._typing import Array
from napari_mrfseg.errors import InputError

# The full-scale values of reflectance, of 8 to 16 bits, and of reflectance stored as integers.
FULL_SCALES = np.array([1, 255, 1023, 2047, 4095, 16383, 65535])
SCALED_REFLECTANCE = 10_000
MAX_REFLECTANCE = 2.0
MAX_EXPOSURE_RATIO = 2.5  # mean values that differ by less are of the same bit depth
MAX_CONVERTED_RATIO = 2.0
TAIL_QUANTILE = 0.001
# An image is out of range if this fraction of its pixels is outside the model's range by
# `ALL_BANDS_MARGIN` of that range in every band, or by `ONE_BAND_MARGIN` in any band.
OUTSIDE_FRACTION = 0.98
ALL_BANDS_MARGIN = 0.1
ONE_BAND_MARGIN = 1.0


class ValueRange(NamedTuple):
    """The lowest and highest values per band, without outliers, and the mean of all bands."""

    low: Array
    high: Array
    mean: float
    darkest_class_mean: float = -np.inf  # known only for a model

    @property
    def full_scales(self) -> Array:
        """The full-scale values that the data may have, most probable first."""
        highest = self.high.max()
        if highest <= MAX_REFLECTANCE:
            return FULL_SCALES[:1]
        if highest <= FULL_SCALES[1]:
            return FULL_SCALES[1:2]
        candidates = np.append(FULL_SCALES, SCALED_REFLECTANCE)
        return np.asarray(candidates[candidates >= min(highest, FULL_SCALES[-1])])

    @property
    def is_intensity(self) -> bool:
        """Whether 0 can stand for black, as it cannot in an index or a difference."""
        return bool(self.mean > 0 and self.low.min() >= -0.1 * self.high.max())


def measure_value_range(values: Array) -> ValueRange:
    """Measure `values` of shape (pixels, bands)."""
    low, high = np.quantile(values, [TAIL_QUANTILE, 1 - TAIL_QUANTILE], axis=0)
    return ValueRange(low, high, float(np.clip(values, low, high).mean()))


def select_scale(
    model_range: ValueRange, values: Array, is_better_scaled: Callable[[float], bool]
) -> float:
    """Return the factor that converts an image to the model's bit depth, or 1.

    Parameters
    ----------
    values : array of shape (pixels, bands)
        A sample of the image.
    is_better_scaled : callable
        Decides for a given factor if `values` are also in range without it. Dark water in a 16-bit
        image has the same values as ordinary ground in a 12-bit image.
    """
    image_range = measure_value_range(values)
    if not (model_range.is_intensity and image_range.is_intensity):
        return 1.0
    if image_range.high.max() <= MAX_REFLECTANCE and not (values % 1).any():
        return 1.0  # a black frame, not reflectance
    ratio = model_range.mean / image_range.mean
    if abs(np.log(ratio)) < np.log(MAX_EXPOSURE_RATIO):
        return 1.0
    if model_range.full_scales[0] == image_range.full_scales[0]:
        return 1.0
    scales = np.divide.outer(model_range.full_scales, image_range.full_scales).ravel()
    errors = np.abs(np.log(scales / ratio))
    index = 0 if errors[0] < np.log(MAX_CONVERTED_RATIO) else errors.argmin()
    if errors[index] > np.log(MAX_EXPOSURE_RATIO):
        return 1.0
    scale = float(scales[index])
    is_in_range = find_band_out_of_range(model_range, values) is None
    return scale if not is_in_range or is_better_scaled(scale) else 1.0


def find_band_out_of_range(model_range: ValueRange, values: Array) -> int | None:
    """Return the index of a band in which `values` are plainly out of range, or None."""
    spans = model_range.high - model_range.low
    bands = np.flatnonzero(spans > 0)  # the model ignores constant bands
    if not len(bands):
        return None
    distances = np.maximum(model_range.low - values, values - model_range.high)[:, bands]
    typical_distances = np.quantile(distances, 1 - OUTSIDE_FRACTION, axis=0) / spans[bands]
    # Values such as 0 to 1 can lie within a range of 0 to 255, and yet all look black.
    is_fractional = (values % 1).any() and np.abs(values).max() <= MAX_REFLECTANCE
    if (
        typical_distances.min() > ALL_BANDS_MARGIN
        or typical_distances.max() > ONE_BAND_MARGIN
        or (is_fractional and spans[bands].min() > 16 * MAX_REFLECTANCE)
    ):
        return int(bands[typical_distances.argmax()])
    return None


def validate_value_range(model_range: ValueRange, values: Array, corrected_values: Array) -> None:
    """Raise `InputError` if an image with `values` is out of range even after its correction."""
    band = find_band_out_of_range(model_range, corrected_values)
    if band is None:
        return
    image_range = measure_value_range(values)
    raise InputError(
        f"The image is outside the model's value range: band {band + 1} has values from "
        f"{image_range.low[band]:.5g} to {image_range.high[band]:.5g}, but the model was trained "
        f"on {model_range.low[band]:.5g} to {model_range.high[band]:.5g}. Convert the image to "
        "the units of the training image, or train with samples from this image."
    )
