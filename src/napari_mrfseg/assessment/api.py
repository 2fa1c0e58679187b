"""Assessing a map against reference labels or a validation sample."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from napari_mrfseg._typing import Array, Mask, SupportsWindow
from napari_mrfseg.assessment.assessed_map import AssessedMap, MapLike
from napari_mrfseg.assessment.estimators import estimate_accuracy
from napari_mrfseg.assessment.label_arrays import (
    PixelIndices,
    VectorReference,
    WindowIndexable,
    factorise_class_ids,
    read_class_ids,
    validate_value_count,
)
from napari_mrfseg.assessment.reference import UNMATCHED_ID_OFFSET, LabelSource, ReferenceLike
from napari_mrfseg.assessment.result import (
    RELIABILITY_BIN_COUNT,
    Assessment,
    Reliability,
    compute_reliability_sums,
)
from napari_mrfseg.assessment.sampling import ValidationSample
from napari_mrfseg.errors import InputError
from napari_mrfseg.legend import Legend
from napari_mrfseg.progress import ProgressCallback


def assess(
    labels: MapLike,
    reference: ReferenceLike | ValidationSample,
    *,
    samples: ReferenceLike | None = None,
    confidence: LabelSource | None = None,
    field: str | None = None,
    legend: Legend | None = None,
    pixel_area: float | SupportsWindow | None = None,
    progress: ProgressCallback | None = None,
) -> Assessment:
    """Compare a map with a reference, excluding the map's training pixels.

    All arrays are read by window, so they may be lazy and of any size.

    Parameters
    ----------
    labels : Result, Labels layer, or array of int of shape (rows, cols)
        The map; 0 marks pixels with no class. A result supplies its confidence and its training
        pixels.
    reference : array, layer, mapping or ValidationSample
        One of:

        - class IDs of shape (rows, cols), or a Labels layer, with 0 for unknown;
        - points, as an array of shape (n, 3) with the columns row, column and class ID;
        - a Points or Shapes layer with the class in its feature `field`;
        - a mapping from class ID or name to a mask, points of shape (n, 2), or a layer;
        - the answered output of `draw_check`, which adds area estimates and 95% intervals.
    samples : array, layer or mapping, optional
        The training pixels, in any of the first four forms of `reference`.
    confidence : array of float, shape (rows, cols), optional
        From 0 to 1, for the reliability diagram.
    field : str, optional
        By default "class", or else the only feature.
    legend : Legend, optional
        Names and colours by class ID. Class names in `reference` are matched to it.
    pixel_area : float or array of shape (rows, cols), optional
        In square metres. Without it, areas are in pixels.
    progress : callable, optional
        Receives a description and the completed fraction.

    Returns
    -------
    assessment : Assessment

    Examples
    --------
    >>> assess([[1, 1, 2, 2]], [[1, 2, 2, 0]]).confusion.tolist()
    [[1, 1], [0, 1]]
    """
    assessed_map = AssessedMap(
        labels, samples=samples, confidence=confidence, legend=legend, pixel_area=pixel_area
    )
    if isinstance(reference, ValidationSample):
        return estimate_accuracy(assessed_map, reference, progress)
    aligned_reference = assessed_map.align(reference, "reference", field)
    return compare_with_reference(assessed_map, aligned_reference, progress)


@dataclass
class _Comparison:
    """Counts of reference pixels or points, accumulated over the windows of a map."""

    pair_counts: Counter[tuple[int, int]] = field(default_factory=Counter)  # predicted, reference
    reference_ids: set[int] = field(default_factory=set)
    reliability_sums: Array = field(default_factory=lambda: np.zeros((4, RELIABILITY_BIN_COUNT)))
    training_count: int = 0
    unlabelled_count: int = 0

    def add_pairs(self, predicted: Array, expected: Array) -> None:
        row_ids, row_indices = factorise_class_ids(predicted, "map")
        col_ids, col_indices = factorise_class_ids(expected, "reference")
        self.reference_ids.update(col_ids)
        validate_value_count(len(self.reference_ids), "reference")
        counts = np.bincount(row_indices * len(col_ids) + col_indices)
        for flat_index in np.flatnonzero(counts).tolist():
            row, col = divmod(flat_index, len(col_ids))
            self.pair_counts[row_ids[row], col_ids[col]] += int(counts[flat_index])


def compare_with_reference(
    assessed_map: AssessedMap, reference: WindowIndexable, progress: ProgressCallback | None = None
) -> Assessment:
    """Assess a map against `reference`, which `assessed_map.align` has returned."""
    comparison = _compare_windows(assessed_map, reference, progress)
    if not comparison.pair_counts and comparison.training_count:
        raise InputError(
            "All of the reference lies on training pixels, which cannot measure accuracy. Give "
            "labels that were not used for training, or check a random sample."
        )
    if not comparison.pair_counts:
        raise InputError("None of the reference lies on the map. Check its position and classes.")

    statistics = assessed_map.statistics
    map_ids = sorted(statistics.pixel_counts)
    reference_ids = comparison.reference_ids
    class_ids = tuple(sorted({*map_ids, *reference_ids}))
    legend = assessed_map.select_legend(class_ids)
    unmatched_ids = sorted(reference_ids.difference(map_ids))
    unmatched_names = ", ".join(legend[class_id].name for class_id in unmatched_ids)
    if reference_ids.isdisjoint(map_ids) and (
        len(reference_ids) > 1 or min(reference_ids) > UNMATCHED_ID_OFFSET
    ):
        map_names = ", ".join(legend[class_id].name for class_id in map_ids)
        raise InputError(
            f"The reference's classes ({unmatched_names}) match none of the map's ({map_names}). "
            "Give them the map's names, or its class IDs and no names."
        )

    is_points = isinstance(reference, VectorReference) and reference.are_points
    unit = "points" if is_points else "pixels"
    notes = list(assessed_map.notes)
    if count := comparison.training_count:
        notes.append(f"Left out {count:,} reference {unit} that were used for learning.")
    elif not any(statistics.trained_area.values()):
        notes.append("No training pixels are known here: the reference must not hold any.")
    if count := comparison.unlabelled_count:
        notes.append(f"Left out {count:,} reference {unit} where the map has no class.")
    if isinstance(reference, VectorReference):
        if count := reference.outside_count:
            notes.append(f"Left out {count:,} points or outlines that lie outside the map.")
        if count := sum(reference.overlap_counts.values()):
            notes.append(f"Left out {count:,} reference pixels where two classes overlap.")
    if unmatched_names:
        notes.append(
            f"In the reference but not on the map, so counted as wrong: {unmatched_names}."
        )

    pair_counts = comparison.pair_counts
    confusion = np.array([[pair_counts[row, col] for col in class_ids] for row in class_ids])
    return Assessment(
        classes=class_ids,
        legend=legend,
        confusion=confusion,
        proportions=confusion / confusion.sum(),
        unit=unit,
        mapped_area=statistics.get_total_areas(class_ids),
        area_unit=assessed_map.area_unit,
        reliability=Reliability.from_sums(comparison.reliability_sums),
        overview=statistics.overview,
        fingerprint=statistics.fingerprint,
        notes=notes,
    )


def _compare_windows(
    assessed_map: AssessedMap, reference: WindowIndexable, progress: ProgressCallback | None
) -> _Comparison:
    comparison = _Comparison()
    for window, labels, training_mask in assessed_map.scan_windows(progress):
        selection: Mask | PixelIndices
        if isinstance(reference, VectorReference) and reference.are_points:
            selection, expected = reference.read_points(window)
        else:
            reference_labels = read_class_ids(reference, window, "reference")
            selection = reference_labels != 0
            expected = reference_labels[selection]
        predicted = labels[selection]
        is_training = training_mask[selection]
        is_test = ~is_training & (predicted != 0)
        comparison.training_count += int(np.count_nonzero(is_training))
        comparison.unlabelled_count += int(np.count_nonzero(~is_training & ~is_test))
        if not is_test.any():
            continue
        predicted = predicted[is_test]
        expected = expected[is_test]
        comparison.add_pairs(predicted, expected)
        if assessed_map.confidence is not None:
            confidence = assessed_map.read_confidence(window, selection)[is_test]
            is_correct = predicted == expected
            comparison.reliability_sums += compute_reliability_sums(confidence, is_correct)
    return comparison
