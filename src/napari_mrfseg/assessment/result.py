"""The result of an accuracy assessment."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from napari_mrfseg._typing import Array
from napari_mrfseg.legend import LegendEntry

RELIABILITY_BIN_COUNT = 10


class Interval(NamedTuple):
    """The standard error of an estimate, and the bounds of its 95% confidence interval."""

    standard_error: Array
    low: Array
    high: Array


class Reliability(NamedTuple):
    """Accuracy as a function of confidence, in ten bins of equal width.

    Attributes
    ----------
    counts : ndarray of int, shape (10,)
        The number of compared pixels or points.
    fractions : ndarray of float, shape (10,)
        Their fraction of the total weight.
    confidence, accuracy : ndarray of float, shape (10,)
        Weighted means; NaN for an empty bin.
    """

    counts: Array
    fractions: Array
    confidence: Array
    accuracy: Array

    @classmethod
    def from_sums(cls, sums: Array) -> Reliability | None:
        """Normalise the output of `compute_reliability_sums`. Return None if all bins are empty."""
        counts, weights, confidence_sums, correct_sums = sums
        if not weights.any():
            return None
        return cls(
            counts=counts.astype(int),
            fractions=weights / weights.sum(),
            confidence=divide_or_nan(confidence_sums, weights),
            accuracy=divide_or_nan(correct_sums, weights),
        )

    @property
    def calibration_error(self) -> float:
        """The weighted mean of the absolute difference between confidence and accuracy."""
        return float(np.nansum(self.fractions * np.abs(self.confidence - self.accuracy)))


def compute_reliability_sums(
    confidence: Array, is_correct: Array, weights: Array | None = None
) -> Array:
    """Sum observations by confidence bin. The sums of several calls can be added.

    Parameters
    ----------
    confidence : ndarray of float, shape (n,)
        Observations with NaN are ignored.
    is_correct : ndarray of bool, shape (n,)
    weights : ndarray of float, shape (n,), optional
        By default 1.

    Returns
    -------
    sums : ndarray of float, shape (4, 10)
        The count, the weight, the weighted confidence and the weight of correct observations.
    """
    has_confidence = ~np.isnan(confidence)
    confidence = confidence[has_confidence]
    is_correct = is_correct[has_confidence]
    bins = np.minimum(confidence * RELIABILITY_BIN_COUNT, RELIABILITY_BIN_COUNT - 1).astype(np.intp)
    if weights is None:
        terms = [None, None, confidence, is_correct]
    else:
        weights = weights[has_confidence]
        terms = [None, weights, confidence * weights, is_correct * weights]
    return np.array([np.bincount(bins, term, RELIABILITY_BIN_COUNT) for term in terms], np.float64)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Assessment:
    """A map's accuracy. Arrays are in the order of `classes`, with NaN for undefined values.

    Attributes
    ----------
    classes : tuple of int
        The class IDs of the map and of the reference.
    confusion : ndarray of int, shape (classes, classes)
        Counts, with the mapped class by row and the reference class by column.
    proportions : ndarray of float, shape (classes, classes)
        The confusion matrix with a sum of 1. For a validation sample, estimated area proportions.
    unit : {"pixels", "points"}
        What `confusion` counts.
    mapped_area : ndarray of float, shape (classes,)
        In `area_unit`.
    area_unit : {"m²", "pixels"}
    reliability : Reliability or None
        None if the map has no confidence.
    overview : ndarray of int
        The map, subsampled.
    fingerprint : str
        A hash of the map.
    notes : list of str
        What was excluded, and other caveats.
    area : ndarray of float, shape (classes,), or None
        For a validation sample, the estimated true area in `area_unit`.
    intervals : dict of str to Interval
        For a validation sample: "overall_accuracy", "users_accuracy", "producers_accuracy", "area".
    """

    classes: tuple[int, ...]
    legend: dict[int, LegendEntry]
    confusion: Array
    proportions: Array
    unit: str
    mapped_area: Array
    area_unit: str
    reliability: Reliability | None
    overview: Array
    fingerprint: str
    notes: list[str]
    area: Array | None = None
    intervals: dict[str, Interval] = field(default_factory=dict)

    @property
    def overall_accuracy(self) -> float:
        """The proportion of the map that is correct."""
        return float(self.proportions.trace())

    @property
    def users_accuracy(self) -> Array:
        """Precision: the proportion of each mapped class that is correct."""
        return divide_or_nan(self.proportions.diagonal(), self.proportions.sum(axis=1))

    @property
    def producers_accuracy(self) -> Array:
        """Recall: the proportion of each reference class that is mapped as that class."""
        return divide_or_nan(self.proportions.diagonal(), self.proportions.sum(axis=0))

    @property
    def iou(self) -> Array:
        """The intersection over union of each class."""
        intersection = self.proportions.diagonal()
        union = self.proportions.sum(axis=0) + self.proportions.sum(axis=1) - intersection
        return divide_or_nan(intersection, union)

    @property
    def mean_iou(self) -> float:
        """The mean of `iou` over the classes that occur in the reference."""
        return float(self.iou[self.confusion.any(axis=0)].mean())

    @property
    def summary(self) -> str:
        """One sentence with the overall accuracy, the mean IoU and the sample size."""
        interval_text = ""
        if interval := self.intervals.get("overall_accuracy"):
            interval_text = f" (95% interval {interval.low:.1%} to {interval.high:.1%})"
        return (
            f"Overall accuracy {self.overall_accuracy:.1%}{interval_text}, "
            f"mean IoU {self.mean_iou:.1%}, on {self.confusion.sum():,} {self.unit}."
        )

    def __repr__(self) -> str:
        return " ".join([self.summary, *self.notes])


def divide_or_nan(numerator: Array, denominator: Array) -> Array:
    """Divide elementwise. The result is NaN where `denominator` is not positive."""
    return np.asarray(numerator / np.where(denominator > 0, denominator, np.nan))
