"""Matching an image to a model: bit depth first, then exposure, then a check of the range."""

from collections.abc import Sequence

import numpy as np

from napari_mrfseg._typing import Array
from napari_mrfseg.preprocessing.illumination.correction import IlluminationCorrection
from napari_mrfseg.preprocessing.illumination.exposure import (
    IMAGE_PATCH_COUNT,
    compute_mismatch,
    estimate_correction,
)
from napari_mrfseg.preprocessing.illumination.patch_statistics import (
    MAX_WINDOW_COUNT,
    Bounds,
    PatchStatistics,
    WindowReader,
    WindowSample,
    create_array_reader,
    get_band_channels,
    measure_patches,
    read_window_sample,
)
from napari_mrfseg.preprocessing.illumination.value_range import (
    ValueRange,
    select_scale,
    validate_value_range,
)
from napari_mrfseg.preprocessing.scene import Scene
from napari_mrfseg.threads import single_blas_thread

VALUE_COUNT = 4096  # pixels from which the value range is measured


def match_image(
    read: WindowReader,
    bounds: Bounds,
    *,
    reference: PatchStatistics | None,
    model_range: ValueRange | None,
) -> IlluminationCorrection | None:
    """Estimate the correction of the image within `bounds`, from a bounded sample of it.

    Parameters
    ----------
    reference : PatchStatistics or None
        The model's patches. Without them, only the bit depth is converted.
    model_range : ValueRange or None
        None for an image that is about to extend the model, and so may have any range.

    Raises
    ------
    InputError
        If the corrected image is outside `model_range`.
    """
    sample = read_window_sample(read, bounds)
    values, positions = _sample_values(sample)
    if not len(values):
        return None
    band_count = values.shape[1]
    expected_range = model_range
    if expected_range is None and reference:
        expected_range = _get_patch_range(reference, band_count)
    if expected_range is None:
        return None

    with single_blas_thread:
        patches = measure_patches([sample], IMAGE_PATCH_COUNT) if reference else None
        if patches and reference and patches.means.shape[1] != reference.means.shape[1]:
            patches = None

        def is_better_scaled(scale: float) -> bool:
            if sample.pixels.dtype == np.uint8:  # the model's values need more than 8 bits
                return True
            if reference and patches:
                scaled = patches.multiply(scale)
                return compute_mismatch(reference, scaled) < compute_mismatch(reference, patches)
            is_below_range = (values < expected_range.low).mean() > 0.5
            is_below_all_classes = np.quantile(values, 0.99) < expected_range.darkest_class_mean
            return bool(is_below_range or is_below_all_classes)

        scale = select_scale(expected_range, values, is_better_scaled)
        if reference and patches:
            correction = estimate_correction(
                reference, patches, bounds=bounds, band_count=band_count, scale=scale
            )
        elif scale != 1:
            correction = IlluminationCorrection(
                reference_level=1.0,
                power=1.0,
                log_gain_coefficients=np.zeros(5),
                bounds=bounds,
                grain=None,
                scale=scale,
            )
        else:
            correction = None
    if model_range:
        corrected = correction.apply_at(values, *positions.T) if correction else values
        validate_value_range(model_range, values, corrected)
    return correction


def measure_sample_patches(samples: Sequence[Scene]) -> PatchStatistics | None:
    """Measure a model's stored samples, for a model that has no patches of its whole image."""
    total_size = sum(sample.valid.size for sample in samples)
    windows = [
        read_window_sample(
            create_array_reader(sample.pixels, sample.valid),
            (0, sample.shape[0], 0, sample.shape[1]),
            -(-MAX_WINDOW_COUNT * sample.valid.size // total_size),
        )
        for sample in samples
    ]
    with single_blas_thread:
        return measure_patches(windows)


def _sample_values(sample: WindowSample) -> tuple[Array, Array]:
    """Return up to `VALUE_COUNT` valid pixels, and their positions from -1 to 1."""
    indices = np.flatnonzero(sample.valid)
    if len(indices) > VALUE_COUNT:
        indices = np.random.default_rng(0).choice(indices, VALUE_COUNT)
    windows, rows, cols = np.unravel_index(indices, sample.valid.shape)
    positions = (sample.origins[windows] + np.c_[rows, cols]) / sample.bounds_shape * 2 - 1
    return sample.pixels[windows, rows, cols].astype(float), positions


def _get_patch_range(reference: PatchStatistics, band_count: int) -> ValueRange | None:
    channels = get_band_channels(band_count)
    if channels[-1] + 1 != reference.means.shape[1]:
        return None
    low, high = reference.value_limits[:, channels]
    return ValueRange(low, high, reference.mean)
