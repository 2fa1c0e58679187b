import tracemalloc
from collections import Counter

import dask.array
import numpy as np
import pytest
import scenes
from napari.layers import Image, Labels, Points, Shapes
from numpy.testing import assert_allclose, assert_array_equal

from napari_mrfseg import InputError, assess, draw_check, segment
from napari_mrfseg.assessment import assessed_map
from napari_mrfseg.images.layer_tags import TAG_KEY, LayerTag
from napari_mrfseg.legend import LegendEntry

HALVES = np.repeat([[1] * 20 + [2] * 20], 30, axis=0)
LEGEND = {1: LegendEntry("Forêt", "#000000"), 2: LegendEntry("Water", "#0000ff")}
POINTS = np.array([(3, 3), (3, 3), (15.6, 19.6), (29, 39), (99, 1)])
CORNERS = [(0, 0, 20, 22), (0, 18, 20, 40), (25, 0, 30, 2), (25, 5, 30, 9)]
RECTANGLES = list(np.reshape(CORNERS, (-1, 2, 2)) - 0.5)


@pytest.fixture
def small_windows(monkeypatch):
    monkeypatch.setattr(assessed_map, "WINDOW_SIZE", 16)


@pytest.fixture(scope="module")
def result(model):
    scene = scenes.create_two_textures()
    return segment(scene.image, model, samples=scene.strokes)


@pytest.fixture
def shapes_layer():
    return Shapes(RECTANGLES, features={"cover": ["Forêt", "Water", "Road", ""]})


@pytest.mark.parametrize("class_ids", [(1, 2, 3), (2, 5, 300), (7, 70_000, 4_000_000_000)])
def test_metrics_match_a_naive_reference(class_ids, small_windows):
    rng = np.random.default_rng(0)
    labels, truth = rng.choice([0, *class_ids], (2, 37, 53))
    strokes = rng.random(labels.shape) < 0.2
    confidence = rng.random(labels.shape, np.float32)
    assessment = assess(
        dask.array.from_array(labels, 20),
        truth.astype(float),
        samples=strokes,
        confidence=confidence,
    )

    is_test = (labels > 0) & (truth > 0) & ~strokes
    predicted = labels[is_test]
    expected = truth[is_test]
    confidence = confidence[is_test]
    is_correct = predicted == expected
    pair_counts = Counter(zip(predicted, expected, strict=True))
    assert assessment.classes == class_ids
    confusion = [[pair_counts[row, col] for col in class_ids] for row in class_ids]
    assert assessment.confusion.tolist() == confusion
    assert_allclose(assessment.overall_accuracy, is_correct.mean())
    for index, class_id in enumerate(class_ids):
        is_predicted = predicted == class_id
        is_expected = expected == class_id
        assert_allclose(assessment.users_accuracy[index], is_correct[is_predicted].mean())
        assert_allclose(assessment.producers_accuracy[index], is_correct[is_expected].mean())
        assert_allclose(assessment.iou[index], is_correct[is_predicted | is_expected].mean())
        assert assessment.mapped_area[index] == np.sum(labels == class_id)
    reliability = assessment.reliability
    for index in range(10):
        in_bin = (index / 10 <= confidence) & (confidence < (index + 1) / 10)
        assert_allclose(reliability.accuracy[index], is_correct[in_bin].mean())
        assert_allclose(reliability.confidence[index], confidence[in_bin].mean(), rtol=1e-5)
    assert_array_equal(assessment.overview, labels)


def test_strokes_of_a_result_are_excluded(result, scene):
    assessment = assess(result, scene.truth)
    assert assessment.confusion.sum() == np.sum(scene.strokes == 0)
    assert assessment.reliability.counts.sum() == np.sum(scene.strokes == 0)
    assert f"Left out {np.count_nonzero(scene.strokes):,}" in assessment.notes[0]


def test_strokes_of_a_result_are_not_sampled(result, scene):
    assert not scene.strokes[*draw_check(result, 5000).points.T].any()


def test_reference_that_lies_only_on_strokes_is_rejected(result, scene):
    with pytest.raises(InputError, match="training pixels"):
        assess(result, scene.strokes)


def test_map_layer_without_samples_is_rejected():
    with pytest.raises(InputError, match="learnt from"):
        assess(Labels(HALVES, metadata={TAG_KEY: LayerTag("map")}), HALVES)


def test_samples_of_the_model_are_excluded_without_being_passed(scene, model):
    assessment = assess(segment(scene.image, model), scene.truth)
    assert assessment.confusion.sum() == np.count_nonzero(scene.strokes == 0)


@pytest.mark.parametrize("form", ["table", "mapping", "layer"])
def test_each_point_counts_once(form, small_windows):
    labels = HALVES
    if form == "table":
        reference = np.column_stack([POINTS, [1, 2, 1, 2, 1]])
    elif form == "mapping":
        reference = {1: POINTS[[0, 2, 4]], "Water": POINTS[[1, 3]]}
    else:
        labels = Labels(HALVES, scale=(2, 2), translate=(5, 7))
        names = ["forêt ", "Water", "Forêt", "2", "Forêt"]
        reference = Points(2 * POINTS + (5, 7), features={"id": range(5), "Class": names})
    assessment = assess(labels, reference, legend=LEGEND)
    assert assessment.unit == "points"
    assert assessment.confusion.tolist() == [[1, 1], [1, 1]]
    assert "Left out 1 points or outlines that lie outside" in repr(assessment)


def test_overlap_of_polygons_of_different_classes_is_excluded(shapes_layer, small_windows):
    assessment = assess(HALVES, shapes_layer, legend=LEGEND)
    assert assessment.confusion.tolist() == [[360, 0, 10], [0, 360, 0], [0, 0, 0]]


def test_class_that_the_map_lacks_counts_as_incorrect(shapes_layer):
    assessment = assess(HALVES, shapes_layer, legend=LEGEND)
    assert "counted as wrong: Road" in repr(assessment)
    assert np.isnan(assessment.users_accuracy[2])
    assert assessment.producers_accuracy[2] == 0


def test_class_names_that_match_no_legend_entry_are_rejected(shapes_layer):
    with pytest.raises(InputError, match="match none"):
        assess(HALVES, shapes_layer)


def test_mapping_may_mix_shapes_and_masks(small_windows):
    shapes = Shapes(RECTANGLES[:1])
    assessment = assess(HALVES, {1: shapes, 2: HALVES == 2}, samples=shapes)
    assert assessment.confusion.tolist() == [[0, 0], [0, 600 - 40]]


def test_reference_layer_is_resampled_to_the_map(small_windows):
    truth = np.random.default_rng(0).integers(0, 3, (30, 30))
    upsampled = truth.repeat(3, axis=0).repeat(3, axis=1)
    layer = Labels(upsampled, scale=(1 / 3, 1 / 3), translate=(-1 / 3, 29 / 3))
    expected = assess(HALVES, np.pad(truth, ((0, 0), (10, 0))))
    assert_array_equal(assess(Labels(HALVES), layer).confusion, expected.confusion)


def test_reference_layer_is_aligned_to_the_image_layer_of_a_result(scene, model):
    result = segment(Image(scene.image, scale=(2, 2), translate=(5, 7)), model)
    pixels = np.argwhere(scene.strokes == 0)[::97]
    class_ids = scene.truth[*pixels.T]
    points = Points(2 * pixels + (5, 7), features={"class": class_ids})
    expected = assess(result, np.column_stack([pixels, class_ids]))
    assert expected.confusion.sum() == len(pixels)
    assert_array_equal(assess(result, points).confusion, expected.confusion)


def test_masked_reference_pixels_are_excluded(small_windows):
    assert assess(HALVES, np.ma.masked_equal(HALVES, 2)).confusion.sum() == 600


def test_mapped_area_sums_an_array_of_pixel_areas(small_windows):
    areas = np.random.default_rng(0).random(HALVES.shape)
    assessment = assess(HALVES, HALVES, pixel_area=areas)
    assert_allclose(assessment.mapped_area, [areas[:, :20].sum(), areas[:, 20:].sum()])


def test_mapped_area_scales_with_a_constant_pixel_area(small_windows):
    assert_allclose(assess(HALVES, HALVES, pixel_area=0.25).mapped_area, 150)


@pytest.mark.parametrize(
    ("reference", "options", "message"),
    [
        (HALVES[:9], {}, r"30 × 40 pixels.*\(9, 40\)"),
        (HALVES * 0, {}, "None of the reference"),
        (np.empty((0, 3)), {}, "None of the reference"),
        (HALVES / 3, {}, "integers up to"),
        (-HALVES, {}, "integers up to"),
        (np.arange(1200).reshape(30, 40), {}, "different values"),
        ([(1, np.nan, 1)], {}, "no position"),
        (HALVES, {"confidence": 50.0 * HALVES}, "from 0 to 1"),
        (HALVES, {"pixel_area": -1}, "pixel_area"),
        (Points([(1, 1)]), {}, "no field 'class'"),
    ],
)
def test_invalid_input_is_rejected_with_its_cause(reference, options, message):
    with pytest.raises(InputError, match=message):
        assess(HALVES, reference, **options)


def test_peak_memory_does_not_grow_with_the_map():
    def measure_peak_bytes(height):
        labels = np.broadcast_to(np.arange(2048, dtype=np.uint16) // 1500 + 1, (height, 2048))
        confidence = np.broadcast_to(np.float32(1), labels.shape)
        tracemalloc.start()
        sample = draw_check(labels, 20)
        sample.answers[:] = 1
        assess(labels, sample)
        assessment = assess(labels, labels, confidence=confidence)
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        stride = -(-height // assessed_map.OVERVIEW_SIZE)
        assert_array_equal(assessment.overview, labels[::stride, ::stride])
        return peak_bytes

    assert measure_peak_bytes(8192) < 1.1 * measure_peak_bytes(2048)
