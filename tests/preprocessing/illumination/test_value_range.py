"""A model on another image: bit depth, value range, and the notes on what was applied."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scans import add_grain, create_farmland

import napari_mrfseg as mrf
from napari_mrfseg.preprocessing.illumination.value_range import (
    find_band_out_of_range,
    measure_value_range,
    select_scale,
)
from napari_mrfseg.preprocessing.pipeline import IlluminationReference

SHAPE = 256, 320
MIN_ACCURACY = 0.93


def create_frame(seed):
    values, truth = create_farmland(SHAPE, seed)
    return add_grain(values, np.random.default_rng(seed)), truth


IMAGE, TRUTH = create_frame(0)
OTHER_IMAGE, OTHER_TRUTH = create_frame(1)
STROKES = TRUTH * (np.arange(SHAPE[0])[:, None] % 64 < 6)
VALUES = np.linspace(30, 220, 1000)[:, None]


@pytest.fixture(scope="module")
def model():
    return mrf.learn(IMAGE, STROKES)


def compute_accuracy(result):
    return (result.labels == OTHER_TRUTH).mean()


@pytest.mark.parametrize(
    ("model_scale", "image_scale"),
    [(1, 4), (1, 16), (1, 257), (1, 1 / 255), (16, 1), (1 / 255, 1), (16, 257), (1 / 255, 257)],
)
def test_scale_converts_between_bit_depths(model_scale, image_scale):
    model_range = measure_value_range(VALUES * model_scale)
    scale = select_scale(model_range, VALUES * image_scale, lambda scale: True)
    assert scale == pytest.approx(model_scale / image_scale, rel=0.005)


def test_scale_converts_integer_reflectance():
    reflectance = VALUES / 600
    scale = select_scale(measure_value_range(reflectance), reflectance * 1e4, lambda scale: True)
    assert scale == pytest.approx(1e-4)


@pytest.mark.parametrize("gain", [0.2, 0.5, 1.1])
def test_exposure_is_not_taken_for_bit_depth(gain):
    assert select_scale(measure_value_range(VALUES), VALUES * gain, lambda scale: True) == 1


def test_black_frame_is_not_taken_for_reflectance():
    assert select_scale(measure_value_range(VALUES), VALUES // 128, lambda scale: True) == 1


@pytest.mark.parametrize("rows", [np.s_[:10], np.s_[-10:], np.s_[:]])
def test_any_part_of_the_training_range_is_in_range(rows):
    assert find_band_out_of_range(measure_value_range(VALUES), VALUES[rows]) is None


def test_one_band_in_other_units_is_out_of_range():
    values = np.tile(VALUES, 3)
    offsets = np.array([0, 900, 0])
    assert find_band_out_of_range(measure_value_range(values), values + offsets) == 1


@pytest.mark.parametrize("light", [True, False])
def test_8_bit_model_maps_12_bit_image(model, light):
    result = mrf.segment(OTHER_IMAGE * np.uint16(16), replace(model, light=light))
    assert result.notes == ["Values multiplied by 0.06227 to match the model's bit depth."]
    assert compute_accuracy(result) > MIN_ACCURACY


def test_dark_ground_of_a_16_bit_image_is_not_taken_for_12_bits():
    image = np.where(TRUTH == 1, IMAGE * np.uint16(24), IMAGE * np.uint16(257))
    model = mrf.learn(image, STROKES)
    result = mrf.segment(np.roll(image, 40, axis=1), model, mask=np.roll(TRUTH == 1, 40, axis=1))
    assert result.notes == []


def test_training_images_of_two_bit_depths_share_one_range():
    other_strokes = OTHER_TRUTH * (STROKES > 0)
    model = mrf.learn([IMAGE, OTHER_IMAGE * np.uint16(257)], [STROKES, other_strokes])
    assert_allclose(model.palette.limits[1], max(IMAGE.max(), OTHER_IMAGE.max()), rtol=0.15)


@pytest.mark.parametrize("image", [OTHER_IMAGE - 500.0, OTHER_IMAGE / 128 - 1, OTHER_IMAGE * 1e6])
def test_segment_rejects_image_out_of_range(model, image):
    with pytest.raises(mrf.InputError, match="outside the model's value range: band 1"):
        mrf.segment(image, model)


def test_segment_large_rejects_image_out_of_range(model, tmp_path):
    with pytest.raises(mrf.InputError, match="outside the model's value range"):
        mrf.segment_large(OTHER_IMAGE - 500.0, model, folder=tmp_path)


def test_crop_of_the_training_image_is_not_corrected(model):
    assert mrf.segment(IMAGE[37:, 101:], model).notes == []


def test_model_without_patches_is_matched_by_its_samples(model):
    result = mrf.segment(
        (0.7 * OTHER_IMAGE).astype(np.uint8),
        replace(model, illumination_reference=IlluminationReference()),
    )
    assert result.notes[0].startswith("Exposure matched to the model: brightness +4")
    assert compute_accuracy(result) > MIN_ACCURACY


def test_12_bit_image_is_converted_for_a_16_bit_model_without_exposure_matching(scene):
    image = scene.image.astype(np.uint16)
    image[:2] = 0  # the model's range then includes all 12-bit values
    model = mrf.learn(image * 256, scene.strokes, light=False)
    assert (mrf.segment(image * 16, model).labels == scene.truth).mean() > 0.93
