from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

from napari_mrfseg import InputError, assess, draw_check
from napari_mrfseg.assessment.estimators import MAP_CHANGED_NOTE, StratifiedEstimator
from napari_mrfseg.assessment.sampling import OTHER_CLASS, SKIPPED, UNANSWERED

# Section 5 of Olofsson and others (2014). One pixel here represents 1000 of their 30 m pixels.
PAPER_COUNTS = np.array([[66, 0, 5, 4], [0, 55, 8, 12], [1, 0, 153, 11], [2, 1, 9, 313]])
PAPER_STRATUM_SIZES = np.array([200, 150, 3200, 6450])
PAPER_PIXEL_AREA = 900_000
COLUMNS = np.arange(70)  # of the `labels` fixture


def draw_answered_sample(labels, truth, count=300, **options):
    sample = draw_check(labels, count, **options)
    sample.answers[:] = truth[*sample.points.T]
    return sample


def get_margin(assessment, metric):
    return 1.96 * assessment.intervals[metric].standard_error


@pytest.fixture(scope="module")
def paper_assessment():
    class_ids = [1, 2, 3, 4]
    labels = np.repeat(class_ids, PAPER_STRATUM_SIZES)[None]
    starts = np.cumsum(PAPER_STRATUM_SIZES) - PAPER_STRATUM_SIZES
    stops = starts + PAPER_COUNTS.sum(axis=1)
    cols = np.concatenate(list(map(np.arange, starts, stops, strict=True)))
    sample = replace(
        draw_check(labels, pixel_area=PAPER_PIXEL_AREA),
        points=np.column_stack([np.zeros_like(cols), cols]),
        strata=labels[0, cols],
        answers=np.concatenate([np.repeat(class_ids, row) for row in PAPER_COUNTS]),
    )
    return assess(labels, sample, pixel_area=PAPER_PIXEL_AREA)


def test_confusion_matrix_matches_the_paper(paper_assessment):
    assert_array_equal(paper_assessment.confusion, PAPER_COUNTS)


def test_areas_match_the_paper(paper_assessment):
    assert_allclose(paper_assessment.area / 1e4, [21_158, 11_686, 285_770, 581_386], atol=0.5)
    margins = get_margin(paper_assessment, "area") / 1e4
    assert_allclose(margins, [6158, 3756, 15_510, 16_282], atol=1)


@pytest.mark.parametrize(
    ("metric", "expected", "expected_margin"),
    [
        ("overall_accuracy", 0.95, 0.02),
        ("users_accuracy", [0.88, 0.73, 0.93, 0.96], [0.07, 0.10, 0.04, 0.02]),
    ],
)
def test_accuracy_matches_the_paper(paper_assessment, metric, expected, expected_margin):
    assert_allclose(getattr(paper_assessment, metric), expected, atol=0.005)
    assert_allclose(get_margin(paper_assessment, metric), expected_margin, atol=0.005)


def test_producers_accuracy_and_its_variance_match_equation_7(paper_assessment):
    accuracy = paper_assessment.producers_accuracy
    assert_allclose(accuracy, [0.75, 0.85, 0.93, 0.96], atol=0.005)
    sample_sizes = PAPER_COUNTS.sum(axis=1, keepdims=True)
    proportions = PAPER_COUNTS / sample_sizes
    terms = PAPER_STRATUM_SIZES[:, None] ** 2 * proportions * (1 - proportions) / (sample_sizes - 1)
    diagonal = terms.diagonal()
    variance = (1 - accuracy) ** 2 * diagonal + accuracy**2 * (terms.sum(axis=0) - diagonal)
    expected = 1.96 * np.sqrt(variance) / (PAPER_STRATUM_SIZES @ proportions)
    assert_allclose(get_margin(paper_assessment, "producers_accuracy"), expected)


@pytest.mark.parametrize("success_count", [0, 1, 17, 40])
def test_one_stratum_gives_wilsons_interval(success_count):
    estimator = StratifiedEstimator(strata=np.zeros(40, int), areas=np.ones(1))
    interval = estimator.estimate_total_interval(np.arange(40)[:, None] < success_count)
    expected = stats.binomtest(success_count, 40).proportion_ci(method="wilson")
    assert_allclose([interval.low[0], interval.high[0]], expected, atol=1e-4)


@pytest.mark.parametrize("bound_name", ["low", "high"])
def test_score_statistic_is_196_at_the_interval_bounds(bound_name):
    areas = np.array([0.9, 0.1])
    sizes = np.array([50, 30])
    success_counts = np.array([2, 21])
    indicators = np.concatenate([np.arange(50) < 2, np.arange(30) < 21])[:, None]
    estimator = StratifiedEstimator(strata=np.repeat([0, 1], sizes), areas=areas)
    bound = getattr(estimator.estimate_total_interval(indicators), bound_name)[0]

    def constrain_proportions(second):
        return np.array([(bound - areas[1] * second) / areas[0], second])

    optimum = optimize.minimize_scalar(
        lambda second: (
            -stats.binom.logpmf(success_counts, sizes, constrain_proportions(second)).sum()
        ),
        bounds=(0.3, min(0.99, bound / areas[1] - 1e-6)),
    )
    proportions = constrain_proportions(optimum.x)
    standard_error = np.sqrt(np.sum(areas**2 * proportions * (1 - proportions) / sizes))
    assert_allclose(abs(bound - areas @ (success_counts / sizes)) / standard_error, 1.96, atol=2e-3)


def test_estimates_for_a_changed_map_are_unbiased_with_95_percent_coverage(labels, truth):
    changed_labels = np.where(COLUMNS < 30, truth, labels)
    exact = assess(changed_labels, truth)
    true_areas = exact.confusion.sum(axis=0)
    is_covered = []
    estimates = []
    for seed in range(150):
        assessment = assess(changed_labels, draw_answered_sample(labels, truth, 150, seed=seed))
        area = assessment.intervals["area"]
        overall = assessment.intervals["overall_accuracy"]
        is_covered.extend((area.low <= true_areas) & (true_areas <= area.high))
        is_covered.append(overall.low <= exact.overall_accuracy <= overall.high)
        estimates.append([assessment.overall_accuracy, *assessment.area / labels.size])
    assert 0.93 <= np.mean(is_covered) <= 0.98
    expected = [exact.overall_accuracy, *true_areas / labels.size]
    assert_allclose(np.mean(estimates, axis=0), expected, atol=0.008)


def test_changed_labels_are_noted_but_a_changed_dtype_is_not(labels, truth):
    sample = draw_answered_sample(labels, truth)
    assert MAP_CHANGED_NOTE in assess(truth, sample).notes
    assert MAP_CHANGED_NOTE not in assess(labels.astype(np.float32), sample).notes


def test_training_pixels_count_for_area_but_not_for_accuracy(labels, truth):
    strokes = truth * (COLUMNS < 10)
    labels = np.where(strokes, strokes, labels)
    sample = draw_answered_sample(labels, truth, labels.size, samples=strokes)
    assessment = assess(labels, sample, samples=strokes, confidence=np.full(labels.shape, 0.75))
    assert_allclose(assessment.area, np.unique_counts(truth).counts)
    assert_allclose(assessment.overall_accuracy, np.mean((labels == truth)[:, 10:]))
    assert_allclose(assessment.reliability.accuracy[7], assessment.overall_accuracy)


def test_points_annotated_after_sampling_count_only_for_area(labels, truth):
    strokes = truth * (COLUMNS < 10)
    labels = np.where(strokes, strokes, labels)
    sample = draw_answered_sample(labels, truth, labels.size, samples=strokes)
    assessment = assess(labels, sample, samples=truth * (COLUMNS < 40))
    assert_allclose(assessment.overall_accuracy, np.mean((labels == truth)[:, 40:]))
    assert_allclose(assessment.area, np.unique_counts(truth).counts)


def test_skipped_and_unanswered_points_are_excluded_and_noted(labels, truth):
    sample = draw_answered_sample(labels, truth)
    sample.answers[:3] = OTHER_CLASS, SKIPPED, SKIPPED
    sample.answers[100:] = UNANSWERED
    assessment = assess(labels, sample)
    assert assessment.classes == (2, 5, 300, OTHER_CLASS)
    assert assessment.confusion.sum() == 98
    assert "Skipped points: 2" in repr(assessment)
    assert "200 of 300" in repr(assessment)
    assert_allclose(assessment.area.sum(), labels.size)


def test_map_of_another_shape_is_rejected(labels, truth):
    with pytest.raises(InputError, match="60 × 70"):
        assess(labels[1:], draw_answered_sample(labels, truth))


def test_stratum_with_too_few_answers_is_rejected(labels, truth):
    sample = draw_answered_sample(labels, truth)
    sample.answers[sample.strata == 300] = SKIPPED
    with pytest.raises(InputError, match="too few answers"):
        assess(labels, sample)
