"""Estimating an image's exposure, blur and noise from ground that the reference lacks."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scans import VIGNETTING_PROFILES, add_grain, apply_exposure, create_farmland
from scipy import fft, ndimage

from napari_mrfseg.demos import yellowstone
from napari_mrfseg.preprocessing.illumination import exposure
from napari_mrfseg.preprocessing.illumination.grain import Grain
from napari_mrfseg.preprocessing.illumination.matching import match_image
from napari_mrfseg.preprocessing.illumination.patch_statistics import (
    FREQUENCY_EDGES,
    create_array_reader,
    measure_patches,
    read_window_sample,
)

SHAPE = 512, 640
BOUNDS = 0, 512, 0, 640
VALID = np.ones(SHAPE, bool)


def measure_image(image, valid=VALID):
    bounds = 0, image.shape[0], 0, image.shape[1]
    return measure_patches(
        [read_window_sample(create_array_reader(np.atleast_3d(image), valid), bounds)]
    )


def quantise(values, **grain):
    return np.atleast_3d(add_grain(values, np.random.default_rng(0), **grain))


def colourise(luminance):
    """Make dark ground green and bright ground brown."""
    return np.stack([1.15 * luminance - 20, 0.8 * luminance + 25, 0.7 * luminance + 5], axis=-1)


def estimate_correction(reference, image, valid=VALID):
    return match_image(
        create_array_reader(image, valid), BOUNDS, reference=reference, model_range=None
    )


@pytest.fixture(scope="module")
def reference():
    return measure_image(quantise(create_farmland(SHAPE)[0]))


@pytest.fixture(scope="module")
def colour_reference():
    return measure_image(quantise(colourise(create_farmland(SHAPE)[0])))


@pytest.mark.parametrize(
    ("seed", "forest_fraction"), [(0, 0.5), (1, 0.5), (2, 0.1), (3, 0), (4, 1)]
)
def test_other_class_proportions_cause_no_correction(reference, seed, forest_fraction):
    assert (
        estimate_correction(reference, quantise(create_farmland(SHAPE, seed, forest_fraction)[0]))
        is None
    )


@pytest.mark.parametrize(
    ("gamma", "profile"), zip([0.7, 1.4] * 2, VIGNETTING_PROFILES, strict=True)
)
def test_gamma_and_vignetting_are_inverted(reference, gamma, profile):
    expected = create_farmland(SHAPE, 1)[0]
    uneven = apply_exposure(expected, gamma, corner_loss=0.4, profile=profile)
    correction = estimate_correction(reference, quantise(uneven, grain=4))
    assert np.abs(correction.apply(uneven[..., None], VALID)[..., 0] - expected).mean() < 5


@pytest.mark.parametrize(("forest_fraction", "gain"), [(0, 0.55), (1, 1.6)])
def test_texture_identifies_a_class_with_the_brightness_of_another(
    reference, forest_fraction, gain
):
    expected = create_farmland(SHAPE, 1, forest_fraction)[0]
    image = quantise(apply_exposure(expected, gain=gain))
    corrected = estimate_correction(reference, image).apply(image, VALID)
    assert corrected.mean() == pytest.approx(expected.mean(), abs=6)


@pytest.mark.parametrize(
    ("gains", "offsets"), [([1.05, 1, 0.95], 0), (0.8, [38, 40, 44])], ids=["cast", "haze"]
)
def test_colour_cast_and_haze_are_inverted(colour_reference, gains, offsets):
    expected = colourise(create_farmland(SHAPE, 1, 0.3)[0])
    image = quantise(expected * gains + offsets)
    corrected = estimate_correction(colour_reference, image).apply(image, VALID)
    assert np.abs(corrected - expected).mean() < 2


@pytest.mark.parametrize(
    ("blur", "deviation", "correlation_sigma"), [(0, 4, 0), (0, 6, 0.6), (0.6, 2, 0)]
)
def test_degraded_samples_have_the_spectrum_of_the_image(
    reference, blur, deviation, correlation_sigma
):
    clean = create_farmland(SHAPE, 1)[0]
    image = quantise(
        ndimage.gaussian_filter(clean, blur), grain=deviation, correlation_sigma=correlation_sigma
    )
    grain = estimate_correction(reference, image).grain
    degraded = grain.degrade_pixels(clean[..., None], VALID, np.random.default_rng(0))
    actual, expected = (measure_image(pixels).energies.mean(axis=0) for pixels in (degraded, image))
    assert_allclose(actual, expected, rtol=0.35)


@pytest.mark.parametrize(("blur", "correlation_sigma"), [(0, 0.2), (0.6, 0.5), (-0.5, 0.9)])
def test_degraded_statistics_match_those_of_degraded_pixels(blur, correlation_sigma):
    image = colourise(create_farmland(SHAPE)[0])
    grain = Grain(
        variance=9,
        correlation_sigma=correlation_sigma,
        level_exponent=0,
        reference_level=100,
        blur_sigma=blur,
        chroma_variance=16,
    )
    expected = measure_image(grain.degrade_pixels(image, VALID, np.random.default_rng(0)))
    actual = grain.degrade_patches(measure_image(image))
    assert_allclose(actual.energies.mean(axis=0), expected.energies.mean(axis=0), rtol=0.35)
    assert actual.chroma_energies.mean() == pytest.approx(expected.chroma_energies.mean(), rel=0.1)


def test_patch_statistics_match_reference_implementation():
    image = np.random.default_rng(0).uniform(0, 255, (192, 192, 3))
    patches = measure_image(image)
    top, left = np.rint((patches.positions[5] + 1) * 96 - 16).astype(int)
    patch = image[top : top + 32, left : left + 32]
    powers = fft.dctn(patch.mean(axis=2), norm="ortho") ** 2
    bands = np.digitize(np.hypot(*np.indices((32, 32))) / 32, FREQUENCY_EDGES)
    assert_allclose(patches.means[5], patch.mean(axis=(0, 1)), rtol=1e-5)
    assert_allclose(patches.energies[5], ndimage.mean(powers, bands, range(1, 6)), rtol=1e-4)


@pytest.mark.parametrize("nodata", [np.nan, -1e308])
def test_correction_is_local_and_ignores_nodata(reference, nodata):
    image = quantise(apply_exposure(create_farmland(SHAPE, 1)[0], 0.8, corner_loss=0.4)).astype(
        float
    )
    valid = VALID.copy()
    valid[100:200, 50:300] = False
    expected = estimate_correction(reference, image, valid).apply(image, valid)
    image[~valid] = nodata
    window = np.s_[130:400, 201:]
    actual = estimate_correction(reference, image, valid).apply(
        image[window], valid[window], (130, 201)
    )
    assert_allclose(actual, expected[window], rtol=1e-5)


def test_drawings_signed_data_and_small_images_have_no_patches():
    image = create_farmland(SHAPE)[0]
    assert measure_image(image > 120) is None
    assert measure_image(image - 120) is None
    assert measure_image(image, ~VALID) is None
    assert measure_image(image[:100, :100]) is None


@pytest.mark.parametrize(("top", "left"), [(0, 400), (0, 800), (400, 0), (200, 1100)])
def test_small_reference_does_not_take_other_ground_for_another_exposure(top, left):
    photo = yellowstone.load()[0]
    valid = np.ones((192, 192), bool)
    reference = measure_image(photo[:192, :192], valid)
    patches = measure_image(photo[top : top + 192, left : left + 192], valid)
    correction = exposure.estimate_correction(
        reference, patches, bounds=(0, 192, 0, 192), band_count=3
    )
    assert correction is None or not correction.changes_pixels
