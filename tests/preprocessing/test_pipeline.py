"""The scan border, the margin and the illumination correction, in training and in inference."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scans import add_film_border, add_grain, apply_exposure, create_farmland

import napari_mrfseg as mrf
from napari_mrfseg.images import windowed_image
from napari_mrfseg.inference import run
from napari_mrfseg.io.project import Project
from napari_mrfseg.jobs.job import Job
from napari_mrfseg.jobs.plan import Plan
from napari_mrfseg.jobs.sources import Source
from napari_mrfseg.preprocessing import pipeline

SHAPE = 384, 416


def create_frame(seed, grain=0, **exposure):
    values, truth = create_farmland(SHAPE, seed)
    strokes = np.zeros_like(truth)
    strokes[100:108, 20:-20] = truth[100:108, 20:-20]
    image = add_grain(apply_exposure(values, **exposure), np.random.default_rng(seed), grain)
    return image, truth, strokes


IMAGE, TRUTH, STROKES = create_frame(0)
DARK_IMAGE, DARK_TRUTH, DARK_STROKES = create_frame(1, grain=4, gain=0.65, corner_loss=0.3)
SCAN, IN_FRAME, FRAME = add_film_border(DARK_IMAGE, np.random.default_rng(0), (20, 30, 25, 15))
SCAN_STROKES = np.pad(DARK_STROKES, [(20, 30), (25, 15)])
DIMMED_IMAGE = (IMAGE * 0.6).astype(np.uint8)


@pytest.fixture(scope="module")
def model():
    return mrf.learn(IMAGE, STROKES)


@pytest.fixture(scope="module")
def two_image_model():
    return mrf.learn([IMAGE, SCAN], [STROKES, SCAN_STROKES])


@pytest.fixture(scope="module")
def training_result():
    return mrf.segment(IMAGE, samples=STROKES)


@pytest.fixture(scope="module")
def corrected_result(model):
    return mrf.segment(SCAN, model)


@pytest.fixture(scope="module")
def uncorrected_result():
    return mrf.segment(SCAN, mrf.learn(IMAGE, STROKES, light=False), border=False)


@pytest.fixture(scope="module")
def two_image_project(two_image_model, tmp_path_factory):
    path = tmp_path_factory.mktemp("project") / "model.mrfseg"
    two_image_model.save(path)
    return mrf.load_project(path)


def compute_accuracy(result):
    return (result.labels[FRAME] == DARK_TRUTH).mean()


def iter_restored_models(model, directory):
    model.save(directory / "model.mrfseg")
    yield mrf.load_model(directory / "model.mrfseg")
    yield pickle.loads(pickle.dumps(model))


def test_scan_border_is_excluded(corrected_result):
    assert corrected_result.border
    assert not corrected_result.labels[~IN_FRAME].any()


def test_illumination_is_corrected(corrected_result):
    assert corrected_result.is_corrected
    assert compute_accuracy(corrected_result) > 0.95


def test_result_keeps_model_that_was_not_retrained_for_grain(corrected_result, model):
    assert corrected_result.model is model


def test_border_detection_can_be_disabled(uncorrected_result):
    assert uncorrected_result.border is None
    assert uncorrected_result.labels.all()


def test_illumination_correction_can_be_disabled(uncorrected_result):
    assert not uncorrected_result.is_corrected
    assert compute_accuracy(uncorrected_result) < 0.95


def test_lazy_reference_survives_saving_and_pickling(training_result, corrected_result, tmp_path):
    for restored in iter_restored_models(training_result.model, tmp_path):
        assert_array_equal(mrf.segment(SCAN, restored).labels, corrected_result.labels)


def test_disabled_correction_survives_saving_and_pickling(uncorrected_result, tmp_path):
    for restored in iter_restored_models(uncorrected_result.model, tmp_path):
        labels = mrf.segment(SCAN, restored, border=False).labels
        assert_array_equal(labels, uncorrected_result.labels)


def test_pixels_in_margin_are_excluded_and_have_no_effect():
    is_interior = np.zeros(SCAN.shape, bool)
    is_interior[40:-40, 40:-40] = True
    original, inverted = (
        mrf.segment(image, samples=SCAN_STROKES, margin=40, border=False)
        for image in (SCAN, np.where(is_interior, SCAN, 255 - SCAN))
    )
    assert_array_equal(original.labels > 0, is_interior)
    assert_array_equal(inverted.confidence, original.confidence)


def test_detected_border_is_equivalent_to_mask():
    detected = mrf.segment(SCAN, samples=SCAN_STROKES)
    masked = mrf.segment(SCAN, samples=SCAN_STROKES, mask=detected.labels > 0, border=False)
    assert_array_equal(detected.confidence, masked.confidence)


@pytest.mark.parametrize(
    ("name", "value"), [("margin", 300), ("margin", -1), ("border", {(1, 2): 3})]
)
def test_segment_rejects_invalid_border_settings(name, value):
    with pytest.raises(mrf.InputError, match=name):
        mrf.segment(SCAN, samples=SCAN_STROKES, **{name: value})


def test_stroke_that_overlaps_border_does_not_veto_it():
    strokes = SCAN_STROKES.copy()
    strokes[120:128, :45] = strokes[120, 45]
    assert not mrf.segment(SCAN, samples=strokes).labels[~IN_FRAME].any()


def test_stroke_inside_border_vetoes_it():
    strokes = SCAN_STROKES.copy()
    strokes[5:12, 100:200] = 3
    assert mrf.segment(SCAN, samples=strokes).labels.all()


def test_first_training_image_is_not_measured(model, monkeypatch):
    monkeypatch.setattr(pipeline, "match_image", None)
    assert mrf.segment(IMAGE, samples=STROKES).scene.illumination is None
    assert mrf.segment(IMAGE.astype(float), model).scene.illumination is None


def test_second_training_image_reuses_its_correction(two_image_model, monkeypatch):
    monkeypatch.setattr(pipeline, "match_image", None)
    result = mrf.segment(SCAN, two_image_model)
    assert result.is_corrected
    assert compute_accuracy(result) > 0.95


def test_lazy_reference_ignores_overwritten_array():
    buffer = IMAGE.copy()
    model = mrf.segment(buffer, samples=STROKES).model
    buffer[:] = DARK_IMAGE
    assert model.illumination_reference.patches is None


@pytest.mark.parametrize("mask", [np.ones(SHAPE, int), np.minimum(STROKES, 1)])
def test_learn_does_not_correct_single_texture_images(mask):
    model = mrf.learn([IMAGE, DIMMED_IMAGE], [mask, 2 * mask])
    assert model.illumination_reference is None
    assert not any(sample.provenance.illumination for sample in model.samples)


def test_add_textures_does_not_correct_single_texture_image(model):
    extended = mrf.add_textures(model, DIMMED_IMAGE, np.full(SHAPE, 3))
    assert not any(sample.provenance.illumination for sample in extended.samples)


def test_add_textures_corrects_another_frame_to_model(model):
    extended = mrf.add_textures(model, SCAN, SCAN_STROKES * (SCAN_STROKES == 2))
    assert extended.illumination_reference is model.illumination_reference
    assert extended.fields[1] is model.fields[1]
    assert compute_accuracy(mrf.segment(SCAN, extended)) > 0.95


@pytest.mark.parametrize("is_large", [False, True])
def test_tiles_are_preprocessed_like_whole_image(model, tmp_path, monkeypatch, is_large):
    if is_large:
        for module in (run, windowed_image):
            monkeypatch.setattr(module, "MAX_SINGLE_WINDOW_PIXELS", 1000)
    job = Job(Plan(Source.of(SCAN), model, mrf.Settings(sweeps=8), 1), tmp_path, tile_size=256)
    job.run()
    result = job.result()
    assert result.border
    assert result.is_illumination_corrected
    assert (result.labels[:] == mrf.segment(SCAN, model, sweeps=8).labels).mean() > 0.999


@pytest.fixture(scope="module")
def downsampled_result(tmp_path_factory):
    """Return a saved and loaded model with a reduction of 2, and its result."""
    directory = tmp_path_factory.mktemp("downsampled")
    mrf.learn_large(IMAGE, STROKES, reduction=2).model.save(directory / "model.mrfseg")
    model = mrf.load_model(directory / "model.mrfseg")
    return model, mrf.segment_large(IMAGE, model, folder=directory / "tiles")


def test_saved_model_applies_its_reduction(downsampled_result):
    model, result = downsampled_result
    assert result.reduction == 2
    assert (mrf.segment(IMAGE, model).labels == result.labels[:]).mean() > 0.99


def test_remove_texture_keeps_reduction(downsampled_result):
    model, _ = downsampled_result
    assert mrf.remove_texture(model, 2).reduction == 2


def test_project_and_model_share_resolution(model):
    assert Project.from_model(model, resolution=2.0).model.resolution == 2
    assert Project.from_model(replace(model, resolution=3.0)).resolution == 3


def test_assess_excludes_downsampled_training_pixels(downsampled_result):
    _, result = downsampled_result
    assert mrf.assess(result, TRUTH).confusion.sum() == (STROKES == 0).sum()


@pytest.mark.parametrize(("image", "strokes"), [(IMAGE, STROKES), (SCAN, SCAN_STROKES)])
def test_assess_recognises_training_pixels_of_saved_model(two_image_project, image, strokes):
    with pytest.raises(mrf.InputError, match="lies on training pixels"):
        mrf.assess(mrf.segment(image, two_image_project.model), strokes)


def test_assess_uses_all_pixels_of_another_image(two_image_project):
    result = mrf.segment(DARK_IMAGE, two_image_project.model)
    assert mrf.assess(result, DARK_TRUTH).confusion.sum() == DARK_IMAGE.size


@pytest.mark.parametrize("strokes", [STROKES, SCAN_STROKES])
def test_training_mask_equals_annotations(two_image_project, strokes):
    height, width = strokes.shape
    training_mask = two_image_project.get_training_mask(strokes.shape)
    assert_array_equal(training_mask[0:height, 0:width], strokes > 0)


def test_image_of_another_shape_has_no_training_mask(two_image_project):
    assert two_image_project.get_training_mask((9, 9)) is None
