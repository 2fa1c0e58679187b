"""Small objects and thin lines are mapped at their true area."""

from dataclasses import replace

import numpy as np
import pytest
import scenes
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from skimage.draw import disk

import napari_mrfseg as mrf
from napari_mrfseg.arrays.cells import blur_binomial
from napari_mrfseg.segmentation.classifiers.small_objects import features
from napari_mrfseg.segmentation.classifiers.small_objects.classifier import (
    sample_blurred_components,
)
from napari_mrfseg.threads import ThreadPool

SHAPE = (192, 192)


def render_image(objects, contrast):
    rng = np.random.default_rng(1)
    texture = ndimage.gaussian_filter(rng.normal(size=SHAPE), 0.8)
    image = 128 + 16 * texture / texture.std() + rng.normal(0, 4, SHAPE)
    return (image + contrast * ndimage.gaussian_filter(objects / 1.0, 0.6)).astype(np.uint8)


def annotate_background(objects, *, crossing=False):
    strokes = np.zeros(SHAPE, np.uint8)
    strokes[40:47, 10:180] = strokes[140:147, 10:180] = 1
    return strokes if crossing else strokes * ~ndimage.binary_dilation(objects)


def create_grey_shrubs(*, radius=3.5, cover=0.15, contrast=-34, crossing=False):
    """Return an image of discs, annotations on ten of them, and the mask of the discs."""
    rng = np.random.default_rng(0)
    objects = np.zeros(SHAPE, bool)
    centres = []
    while objects.mean() < cover:
        centres.append(rng.uniform(0, SHAPE[0], 2))
        objects[disk(centres[-1], radius, shape=SHAPE)] = True
    strokes = annotate_background(objects, crossing=crossing)
    for centre in centres[:10]:
        strokes[disk(centre, radius - 1, shape=SHAPE)] = 2
    return render_image(objects, contrast), strokes, objects


def assert_objects_mapped(labels, objects):
    mapped = labels == 2
    assert 0.8 < mapped.sum() / objects.sum() < 1.25
    assert (mapped & objects).sum() / (mapped | objects).sum() > 0.6


@pytest.fixture(scope="module")
def shrubs():
    image, strokes, objects = create_grey_shrubs()
    return image, objects, mrf.segment(image, samples=strokes)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"radius": 3, "cover": 0.05, "contrast": -44},
        {"cover": 0.3},
        {"radius": 8, "contrast": -24},
        {"contrast": 34},
        {"contrast": -45, "crossing": True},
    ],
    ids=["default", "sparse", "dense", "large and faint", "bright", "crossing strokes"],
)
def test_grey_objects_are_mapped_at_true_area(options):
    image, strokes, objects = create_grey_shrubs(**options)
    assert_objects_mapped(mrf.segment(image, samples=strokes).labels, objects)


def test_thin_roads_are_mapped_at_true_area():
    rows, cols = np.indices(SHAPE)
    offsets = np.minimum((rows + 0.3 * cols) % 70, (cols - 0.2 * rows) % 90)
    strokes = annotate_background(offsets < 4)
    strokes[(np.abs(offsets - 2) < 1) & (rows > 55) & (rows < 130) & (cols < 120)] = 2
    labels = mrf.segment(render_image(offsets < 4, 36), samples=strokes).labels
    assert_objects_mapped(labels, offsets < 4)


def test_unannotated_large_stand_joins_the_object_class():
    _, strokes, objects = create_grey_shrubs(radius=6)
    stand = np.s_[60:130, 60:130]
    objects[stand] = True
    strokes[stand] = 0
    labels = mrf.segment(render_image(objects, -40), samples=strokes).labels
    assert (labels[stand] == 2).mean() > 0.9


def test_tinted_scan_is_treated_as_greyscale():
    image, strokes, objects = create_grey_shrubs()
    tinted = (image[..., None] * [1, 0.9, 0.7]).astype(np.uint8)
    assert_objects_mapped(mrf.segment(tinted, samples=strokes).labels, objects)


def test_errors_have_lower_confidence(shrubs):
    _, objects, result = shrubs
    is_correct = (result.labels == 2) == objects
    assert result.confidence[~is_correct].mean() < 0.75
    assert result.confidence[is_correct].mean() > 0.85


def test_saved_model_keeps_its_detector(shrubs, tmp_path):
    image, _, result = shrubs
    result.model.save(tmp_path / "shrubs.mrfseg")
    loaded = mrf.load_model(tmp_path / "shrubs.mrfseg")
    assert len(loaded.evidence.small_objects.detectors) == 1
    assert_array_equal(mrf.segment(image, loaded).labels, mrf.segment(image, result.model).labels)


def test_detector_of_unknown_texture_is_rejected(shrubs):
    classifier = shrubs[2].model.evidence.small_objects
    detectors = (replace(classifier.detectors[0], texture_index=2),)
    with pytest.raises(ValueError, match=r"textures \[2\] of 2"):
        replace(classifier, detectors=detectors).validate()


def test_zero_weight_excludes_the_object_class(shrubs):
    image, _, result = shrubs
    assert_array_equal(mrf.segment(image, result.model, weights={2: 0}).labels, 1)


def test_one_short_stroke_on_a_dark_pixel_cluster_gets_no_detector():
    image = render_image(np.zeros(SHAPE, bool), 0)
    strokes = annotate_background(np.zeros(SHAPE, bool))
    darkest = np.unravel_index(ndimage.gaussian_filter(image / 1.0, 2).argmin(), SHAPE)
    strokes[disk(darkest, 4.5, shape=SHAPE)] = 2
    assert mrf.learn(image, strokes).evidence.small_objects.detectors == ()


def test_log_odds_do_not_depend_on_tile_size(shrubs, monkeypatch):
    image, _, result = shrubs
    (detector,) = result.model.evidence.small_objects.detectors
    luminance = result.model.palette.compute_components(image[..., None])[0]
    expected = detector.compute_log_odds(luminance, ThreadPool(1))
    monkeypatch.setattr(features, "TILE_SIZE", 70)
    assert_allclose(detector.compute_log_odds(luminance, ThreadPool(2)), expected, atol=1e-3)


@pytest.mark.parametrize("shape", [(1, 1), (5, 67), (40, 3)])
@pytest.mark.parametrize("step", [1, 2, 8])
def test_blur_dilated_matches_reference(shape, step):
    plane = np.random.default_rng(0).random(shape, np.float32)
    taps = np.zeros(4 * step + 1)
    taps[::step] = np.array([1, 4, 6, 4, 1]) / 16
    expected = ndimage.correlate(plane, np.outer(taps, taps), mode="nearest")
    assert_allclose(features.blur_dilated(plane, step), expected, atol=1e-6)


@pytest.mark.parametrize(("cover", "widths"), [(0.05, (5, 8)), (0.15, (5, 20)), (0.3, (14, 20))])
def test_smoothing_does_not_bias_cover_of_coloured_objects(cover, widths):
    image, truth, strokes = scenes.create_shrubs(cover, widths)
    mapped = mrf.segment(image, samples=strokes).labels == 2
    assert mapped.sum() == pytest.approx((truth == 2).sum(), rel=0.1)


def test_sampled_blur_matches_full_blur():
    components = np.random.default_rng(0).standard_normal((3, 7, 9), np.float32)
    expected = blur_binomial(components).reshape(3, -1).T
    assert_allclose(sample_blurred_components(components, np.arange(63)), expected, atol=1e-5)
