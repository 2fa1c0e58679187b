import numpy as np
import pytest
import scenes
from numpy.testing import assert_array_equal
from scipy.spatial.distance import pdist

import napari_mrfseg as mrf
from napari_mrfseg import suggest_samples, suspect_strokes, unknown_ground

IMAGE, TRUTH, STROKES = scenes.create_two_textures((95, 131))
MASK = np.random.default_rng(0).random(STROKES.shape) > 0.3
MASK[:, 50:80] = False


@pytest.fixture(scope="module", params=["evidence", "paper"])
def method(request):
    return request.param


@pytest.fixture(scope="module")
def masked_result(method):
    return mrf.segment(IMAGE, samples=STROKES, mask=MASK, method=method, sweeps=4)


@pytest.fixture(scope="module")
def unannotated_result(model):
    return next(mrf.iter_segment(IMAGE, model))


def test_suggestions_are_distinct(masked_result):
    assert np.unique(suggest_samples(masked_result, 60), axis=0).shape == (60, 2)


def test_suggestions_are_valid_and_unannotated(masked_result):
    rows, cols = suggest_samples(masked_result, 60).T
    assert MASK[rows, cols].all()
    assert not STROKES[rows, cols].any()


def test_first_suggestions_are_far_apart(masked_result):
    assert pdist(suggest_samples(masked_result, 5)).min() >= 20


def test_suggestions_do_not_depend_on_count_or_threads(masked_result, method):
    result = mrf.segment(IMAGE, samples=STROKES, mask=MASK, method=method, sweeps=4, threads=1)
    assert_array_equal(suggest_samples(result), suggest_samples(masked_result, 60)[:5])


def test_suggestions_visit_large_uncertain_regions_in_order_of_size():
    image, _, strokes = scenes.create_coloured_stripes(3, (200, 300))
    result = mrf.segment(image, samples=strokes)
    result.confidence[:] = 1
    result.confidence[40:160, 5:40] = 0.5
    result.confidence[50:130, 260:295] = 0.5
    result.confidence[100:104, 120:124] = 0.3
    first_col, second_col = suggest_samples(result, 2)[:, 1]
    assert first_col < 40
    assert second_col >= 260


def test_fully_annotated_image_has_no_suggestions():
    result = mrf.segment(IMAGE, samples=TRUTH)
    assert suggest_samples(result).shape == (0, 2)
    assert unknown_ground(result).shape == (0, 2)


def test_only_unannotated_pixel_is_the_only_suggestion():
    strokes = TRUTH.copy()
    strokes[94, 130] = 0
    assert suggest_samples(mrf.segment(IMAGE, samples=strokes)).tolist() == [[94, 130]]


@pytest.mark.parametrize("count", [0, 5])
def test_initial_map_without_annotations_has_suggestions(unannotated_result, count):
    assert suggest_samples(unannotated_result, count).shape == (count, 2)


def test_initial_map_without_annotations_reports_no_problems(unannotated_result):
    assert unknown_ground(unannotated_result).shape == (0, 2)
    assert suspect_strokes(unannotated_result) == []


def test_suggest_samples_rejects_array(unannotated_result):
    with pytest.raises(ValueError, match="result of segment"):
        suggest_samples(unannotated_result.labels)


@pytest.mark.parametrize("count", [-1, 2.5, 10**6])
def test_suggest_samples_rejects_invalid_count(unannotated_result, count):
    with pytest.raises(ValueError, match="count is"):
        suggest_samples(unannotated_result, count)


@pytest.mark.parametrize("omitted_ids", [[], [3]])
def test_unknown_ground_locates_unannotated_classes(omitted_ids):
    image, truth, strokes = scenes.create_coloured_stripes(4, (120, 320))
    strokes[np.isin(strokes, omitted_ids)] = 0
    rows, cols = unknown_ground(mrf.segment(image, samples=strokes)).T
    assert truth[rows, cols].tolist() == omitted_ids


def create_segmented_strokes(*, mislabelled):
    """Return an image of classes 2, 5 and 300, and three strokes on each class."""
    image, _, strokes = scenes.create_coloured_stripes(3, (160, 240))
    strokes[50:60] = 0
    strokes[100:110] = 0
    strokes = np.array([0, 2, 5, 300])[strokes]
    if mislabelled:
        strokes[60:100, :80] = np.where(strokes[60:100, :80], 300, 0)
    return image, strokes


def test_correct_strokes_are_not_reported():
    image, strokes = create_segmented_strokes(mislabelled=False)
    assert suspect_strokes(mrf.segment(image, samples=strokes)) == []


def test_only_the_mislabelled_stroke_is_reported():
    image, strokes = create_segmented_strokes(mislabelled=True)
    (stroke,) = suspect_strokes(mrf.segment(image, samples=strokes))
    assert (stroke.painted, stroke.resembles) == (300, 2)
    assert strokes[stroke.row, stroke.col] == 300
    assert stroke.col < 80


def test_confusion_between_textures_of_one_class_is_not_reported():
    image, strokes = create_segmented_strokes(mislabelled=True)
    model = mrf.learn(image, strokes).reporting({300: 2})
    assert suspect_strokes(mrf.segment(image, model, samples=strokes)) == []
