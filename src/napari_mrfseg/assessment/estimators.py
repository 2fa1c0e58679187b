"""Estimating accuracy and areas, with 95% intervals, from a stratified sample.

Estimates and standard errors are those of Olofsson and others (2014). They are written as ratios
of stratified totals, so they also hold if the map has changed since it defined the strata.
"""

from dataclasses import replace

import numpy as np

from napari_mrfseg._typing import Array, Mask
from napari_mrfseg.assessment.assessed_map import AssessedMap
from napari_mrfseg.assessment.label_arrays import find_points_in_window, validate_value_count
from napari_mrfseg.assessment.result import (
    Assessment,
    Interval,
    Reliability,
    compute_reliability_sums,
    divide_or_nan,
)
from napari_mrfseg.assessment.sampling import (
    MIN_POINTS_PER_STRATUM,
    OTHER_CLASS,
    SKIPPED,
    ValidationSample,
)
from napari_mrfseg.errors import InputError
from napari_mrfseg.legend import LegendEntry
from napari_mrfseg.progress import ProgressCallback
from napari_mrfseg.validation import format_shape

Z_95 = 1.96  # the normal quantile of a two-sided 95% interval
MIN_STANDARD_ERROR = 1e-9  # below this, the effective sample size is Kish's
MAX_LOG_MULTIPLIER = 32.0  # the Lagrange multiplier lies between 1 and exp(32)
BISECTION_STEP_COUNT = 26
OTHER_CLASS_ENTRY = LegendEntry("None of these", "#888888")
MAP_CHANGED_NOTE = (
    "The map has changed since the points were drawn. The answers still hold, and the figures are "
    "for the map as it is now; but if what you saw at the points guided the change, its accuracy "
    "is overstated, and only a new sample will do."
)


class StratifiedEstimator:
    """Estimators of totals and proportions for a stratified random sample.

    The methods take boolean indicators of shape (points, quantities), and return one value per
    quantity.

    Parameters
    ----------
    strata : ndarray of int, shape (points,)
        Indices into `areas`.
    areas : ndarray of float, shape (strata,)

    Attributes
    ----------
    weights : ndarray of float, shape (points,)
        The area that each point represents.
    """

    def __init__(self, strata: Array, areas: Array) -> None:
        self._membership = (np.arange(len(areas))[:, None] == strata).astype(np.float64)
        self._areas = areas[:, None]
        self._sample_sizes = self._membership.sum(axis=1, keepdims=True)
        self.weights: Array = (self._areas / self._sample_sizes)[strata, 0]

    def estimate_total(self, indicators: Mask) -> Array:
        """Estimate the area in which each indicator is true."""
        return np.asarray(self.weights @ indicators)

    def estimate_total_interval(self, indicators: Mask) -> Interval:
        """Return the score interval: the totals within 1.96 of their own standard errors.

        The Wald interval is too short for a rare class. If the few points of a large stratum miss
        the class, that stratum contributes an estimate of 0 with a standard error of 0.
        """
        proportions = self._compute_stratum_means(indicators)
        lower_bounds = self._compute_lower_bounds(np.hstack([proportions, 1 - proportions]))
        low, complement_low = lower_bounds.reshape(2, -1)
        high = self._areas.sum() - complement_low
        return Interval(self._compute_standard_error(indicators), low, high)

    def estimate_proportion_interval(self, numerator: Mask, denominator: Mask) -> Interval:
        """Return Wilson's interval for a ratio of totals, at the effective sample size.

        That is the size of a simple random sample with the same standard error.
        """
        total = self.estimate_total(denominator)
        proportion = divide_or_nan(self.estimate_total(numerator), total)
        residuals = numerator - np.nan_to_num(proportion) * denominator
        standard_error = divide_or_nan(self._compute_standard_error(residuals), total)
        unit_variance = proportion * (1 - proportion)
        sample_size = np.where(
            standard_error > MIN_STANDARD_ERROR,
            divide_or_nan(unit_variance, standard_error**2),
            divide_or_nan(total**2, self.weights**2 @ denominator),
        )
        sample_size = np.minimum(sample_size, np.maximum(denominator.sum(axis=0), 1))
        centre = proportion + Z_95**2 / (2 * sample_size)
        variance = np.abs(unit_variance) / sample_size + (Z_95 / (2 * sample_size)) ** 2
        half_width = Z_95 * np.sqrt(variance)
        scale = 1 + Z_95**2 / sample_size
        low = np.clip((centre - half_width) / scale, 0, 1)
        high = np.clip((centre + half_width) / scale, 0, 1)
        return Interval(standard_error, low, high)

    def _compute_stratum_means(self, values: Array) -> Array:
        return np.asarray(self._membership @ values / self._sample_sizes)

    def _compute_standard_error(self, values: Array) -> Array:
        means = self._compute_stratum_means(values)
        stratum_variances = np.maximum(self._compute_stratum_means(values**2) - means**2, 0)
        variances = self._areas**2 * stratum_variances / np.maximum(self._sample_sizes - 1, 1)
        return np.asarray(np.sqrt(variances.sum(axis=0)))

    def _compute_lower_bounds(self, proportions: Array) -> Array:
        """Return the lower bounds of the score intervals, given (strata, quantities) proportions.

        The proportions of maximum likelihood for a lower total depend on one Lagrange multiplier,
        which is found by bisection. The squared score statistic is that multiplier times the
        decrease of the total.
        """
        area_fractions = self._areas / self._areas.sum()
        point_weights = area_fractions / self._sample_sizes
        log_multiplier = np.full(proportions.shape[1], MAX_LOG_MULTIPLIER / 2)
        for step in MAX_LOG_MULTIPLIER / 4 * 0.5 ** np.arange(BISECTION_STEP_COUNT):
            multiplier = np.exp(log_multiplier)
            penalty = multiplier * point_weights
            discriminant = (1 - penalty) ** 2 + 4 * penalty * (1 - proportions)
            constrained = 2 * proportions / (1 + penalty + np.sqrt(discriminant))
            squared_score = multiplier * (area_fractions[:, 0] @ (proportions - constrained))
            log_multiplier += np.copysign(step, Z_95**2 - squared_score)
        return np.asarray((self._areas * constrained).sum(axis=0))


def validate_sample_shape(sample: ValidationSample, assessed_map: AssessedMap) -> None:
    """Raise `InputError` unless `sample` was drawn on a map of the same shape."""
    if sample.shape != assessed_map.shape:
        raise InputError(
            f"The check was drawn on a map of {format_shape(sample.shape)} and this one is "
            f"{format_shape(assessed_map.shape)}. Select the map that it was drawn on."
        )


def estimate_accuracy(
    assessed_map: AssessedMap, sample: ValidationSample, progress: ProgressCallback | None = None
) -> Assessment:
    """Read the map at the points of `sample`, and assess it against the answers."""
    validate_sample_shape(sample, assessed_map)
    sample = replace(sample, answers=_validate_answers(sample))
    predicted = np.zeros(len(sample.points), np.int64)
    confidence = np.full(len(sample.points), np.nan)
    for window, labels, training_mask in assessed_map.scan_windows(progress):
        indices, positions = find_points_in_window(window, *sample.points.T)
        predicted[indices] = labels[positions] * ~training_mask[positions]
        if len(indices) and assessed_map.confidence is not None:
            confidence[indices] = assessed_map.read_confidence(window, positions)
    return estimate_from_predictions(
        assessed_map, sample, predicted=predicted, confidence=confidence
    )


def estimate_from_predictions(
    assessed_map: AssessedMap, sample: ValidationSample, predicted: Array, confidence: Array
) -> Assessment:
    """Assess a map whose values at the points of `sample` have been read.

    Parameters
    ----------
    assessed_map : AssessedMap
        Its `statistics` must have been computed.
    sample : ValidationSample
    predicted : ndarray of int, shape (points,)
        The mapped class; 0 at unlabelled pixels and at training pixels.
    confidence : ndarray of float, shape (points,)
        NaN where it is unknown.
    """
    statistics = assessed_map.statistics
    is_answered = sample.is_answered
    expected = sample.answers[is_answered]
    predicted = predicted[is_answered]
    confidence = confidence[is_answered]
    if not predicted.any():
        raise InputError("No answered point lies on the map outside its strokes. Draw new points.")
    stratum_ids = sorted(sample.area)
    estimator = StratifiedEstimator(
        strata=np.searchsorted(stratum_ids, sample.strata[is_answered]),
        areas=np.array([sample.area[class_id] for class_id in stratum_ids]),
    )
    all_ids = {*statistics.pixel_counts, *sample.trained_area, *expected.tolist()}
    validate_value_count(len(all_ids), "check")
    class_ids = tuple(sorted(all_ids, key=lambda class_id: (class_id == OTHER_CLASS, class_id)))
    assessed_map.legend[OTHER_CLASS] = OTHER_CLASS_ENTRY

    is_predicted = predicted[:, None] == class_ids
    is_expected = expected[:, None] == class_ids
    is_correct = is_predicted & is_expected
    is_test = predicted[:, None] > 0
    test_weights = estimator.weights * is_test[:, 0]
    # Training pixels are excluded from all accuracies, but count as area of their class.
    training_areas = np.array([sample.trained_area.get(class_id, 0) for class_id in class_ids])
    standard_error, low, high = estimator.estimate_total_interval(is_expected)
    intervals = {
        "overall_accuracy": _estimate_overall_interval(estimator, is_correct, is_test),
        "users_accuracy": estimator.estimate_proportion_interval(is_correct, is_predicted),
        "producers_accuracy": _estimate_producers_interval(
            estimator, is_correct, is_expected & is_test
        ),
        "area": Interval(standard_error, low + training_areas, high + training_areas),
    }
    mapped_areas = statistics.get_total_areas(class_ids)
    if assessed_map.area_unit != sample.area_unit:  # only one of them has a pixel size
        mapped_areas *= (sum(sample.area.values()) + training_areas.sum()) / mapped_areas.sum()
    reliability_sums = compute_reliability_sums(
        np.where(predicted > 0, confidence, np.nan), predicted == expected, test_weights
    )
    return Assessment(
        classes=class_ids,
        legend=assessed_map.select_legend(class_ids),
        confusion=is_predicted.T.astype(int) @ is_expected,
        proportions=(is_predicted.T * test_weights) @ is_expected / test_weights.sum(),
        unit="points",
        mapped_area=mapped_areas,
        area_unit=sample.area_unit,
        reliability=Reliability.from_sums(reliability_sums),
        overview=statistics.overview,
        fingerprint=statistics.fingerprint,
        notes=_create_notes(assessed_map, sample, untested_count=int(np.sum(predicted == 0))),
        area=estimator.estimate_total(is_expected) + training_areas,
        intervals=intervals,
    )


def _create_notes(
    assessed_map: AssessedMap, sample: ValidationSample, untested_count: int
) -> list[str]:
    notes = list(assessed_map.notes)
    if assessed_map.statistics.fingerprint != sample.fingerprint:
        notes.append(MAP_CHANGED_NOTE)
    point_count = len(sample.answers)
    if skipped_count := np.count_nonzero(sample.answers == SKIPPED):
        notes.append(f"Skipped points: {skipped_count}. They are taken to be like the rest.")
    if unanswered_count := point_count - np.count_nonzero(sample.is_answered) - skipped_count:
        notes.append(f"Points not yet answered: {unanswered_count} of {point_count}.")
    if untested_count:
        notes.append(
            f"Points since painted or unmapped, which count for areas only: {untested_count}."
        )
    if any(sample.trained_area.values()):
        notes.append("Training pixels count in the areas, as painted, and in no accuracy.")
    else:
        notes.append("No training pixels are known here, so none were kept out of the sample.")
    return notes


def _estimate_overall_interval(
    estimator: StratifiedEstimator, is_correct: Mask, is_test: Mask
) -> Interval:
    is_any_correct = is_correct.any(axis=1, keepdims=True)
    if is_test.all():  # the denominator is then the known total area
        area_interval = estimator.estimate_total_interval(is_any_correct)
        interval = Interval(*(values / estimator.weights.sum() for values in area_interval))
    else:
        interval = estimator.estimate_proportion_interval(is_any_correct, is_test)
    return Interval(*(values[0] for values in interval))


def _estimate_producers_interval(
    estimator: StratifiedEstimator, is_correct: Mask, is_expected: Mask
) -> Interval:
    """Combine the intervals of the correct and the omitted area, which lie in different strata.

    This is Donner and Zou's interval for a ratio. It allows for omissions that no point sampled.
    """
    is_omitted = is_expected & ~is_correct
    correct_area = estimator.estimate_total(is_correct)
    omitted_area = estimator.estimate_total(is_omitted)
    correct = estimator.estimate_total_interval(is_correct)
    omitted = estimator.estimate_total_interval(is_omitted)
    low = _compute_fraction_lower_bound(
        part=correct_area, part_low=correct.low, rest=omitted_area, rest_high=omitted.high
    )
    high = 1 - _compute_fraction_lower_bound(
        part=omitted_area, part_low=omitted.low, rest=correct_area, rest_high=correct.high
    )
    is_sampled = is_expected.any(axis=0)
    return Interval(
        standard_error=estimator.estimate_proportion_interval(
            is_correct, is_expected
        ).standard_error,
        low=np.where(is_sampled, low, np.nan),
        high=np.where(is_sampled, high, np.nan),
    )


def _compute_fraction_lower_bound(
    *, part: Array, part_low: Array, rest: Array, rest_high: Array
) -> Array:
    """Return the lower bound of part / (part + rest), given bounds of the two independent terms."""
    product = part * rest
    part_term = part_low * (2 * part - part_low)
    discriminant = product**2 - part_term * rest_high * (2 * rest - rest_high)
    root = np.sqrt(np.maximum(discriminant, 0))
    return np.where(part > 0, divide_or_nan(part_term, part_term + product + root), 0)


def _validate_answers(sample: ValidationSample) -> Array:
    """Return `sample.answers` as int64, if each stratum has enough of them for a variance."""
    answers = np.array(sample.answers)
    if (
        answers.shape != sample.strata.shape
        or answers.dtype.kind not in "iu"
        or answers.min() < SKIPPED
    ):
        raise InputError(f"The check needs {len(sample.strata)} answers, each a class ID.")
    is_answered = replace(sample, answers=answers).is_answered
    incomplete_count = 0
    for class_id in sample.area:
        in_stratum = sample.strata == class_id
        required_count = min(MIN_POINTS_PER_STRATUM, in_stratum.sum())
        incomplete_count += is_answered[in_stratum].sum() < required_count
    if incomplete_count:
        raise InputError(
            f"There are too few answers: {incomplete_count} of the map's classes have fewer than "
            f"{MIN_POINTS_PER_STRATUM}. Answer more points, or some of the skipped ones."
        )
    return answers.astype(np.int64)
