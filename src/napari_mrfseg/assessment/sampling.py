"""Drawing a stratified random sample of a map's pixels, for a person to label."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from napari_mrfseg._typing import Array, Mask, SupportsWindow
from napari_mrfseg.assessment.assessed_map import AssessedMap, MapLike
from napari_mrfseg.assessment.reference import ReferenceLike
from napari_mrfseg.errors import InputError
from napari_mrfseg.progress import ProgressCallback, ignore_progress
from napari_mrfseg.validation import validate_integer, validate_seed

DEFAULT_POINT_COUNT = 300
MAX_POINT_COUNT = 100_000
MIN_POINTS_PER_STRATUM = 2  # to estimate a variance
EQUAL_ALLOCATION_FRACTION = 0.5  # the remaining points are allocated in proportion to area

# Values of `ValidationSample.answers` that are not class IDs.
UNANSWERED = 0
OTHER_CLASS = -1
SKIPPED = -2


@dataclass(eq=False)
class ValidationSample:
    """Points to label. Their order is random, so any prefix is also a random sample.

    Attributes
    ----------
    points : ndarray of int, shape (n, 2)
        Rows and columns.
    answers : ndarray of int, shape (n,)
        To be filled in: the true class ID, -1 for none of the classes, or -2 for a skipped point.
        0 marks an unanswered point.
    strata : ndarray of int, shape (n,)
        The mapped class of each point. It should be hidden from the person who answers.
    area, trained_area : dict of int to float
        By class ID: the area that was sampled, and the area of the training pixels.
    area_unit : {"m²", "pixels"}
    shape, fingerprint
        Those of the map that was sampled.
    """

    points: Array
    answers: Array
    strata: Array
    area: dict[int, float]
    trained_area: dict[int, float]
    area_unit: str
    shape: tuple[int, int]
    fingerprint: str

    @property
    def is_answered(self) -> Mask:
        """Whether each point has an answer and was not skipped."""
        return np.asarray((self.answers > 0) | (self.answers == OTHER_CLASS))

    def copy_answers(self, other: ValidationSample) -> None:
        """Fill in the unanswered points at which `other`, of the same image, has an answer."""
        answers = dict(zip(map(tuple, other.points.tolist()), other.answers, strict=True))
        for index in np.flatnonzero(self.answers == UNANSWERED):
            self.answers[index] = answers.get(tuple(self.points[index].tolist()), UNANSWERED)


def draw_check(
    labels: MapLike,
    count: int = DEFAULT_POINT_COUNT,
    *,
    samples: ReferenceLike | None = None,
    seed: int = 0,
    pixel_area: float | SupportsWindow | None = None,
    progress: ProgressCallback | None = None,
) -> ValidationSample:
    """Draw a random sample of pixels, stratified by mapped class and excluding training pixels.

    Parameters
    ----------
    labels, samples, pixel_area, progress
        See `assess`.
    count : int
        The number of points.
    seed : int
        With the same map and seed, a larger sample includes the points of a smaller one.

    Returns
    -------
    sample : ValidationSample
        Fill in its `answers`, and pass it to `assess`.

    Examples
    --------
    >>> labels = np.repeat([[1, 1, 2, 2]], 10, axis=0)
    >>> check = draw_check(labels, 8)
    >>> check.answers[:] = labels[*check.points.T]
    >>> sorted(check.answers.tolist())
    [1, 1, 1, 1, 2, 2, 2, 2]
    """
    assessed_map = AssessedMap(labels, samples=samples, pixel_area=pixel_area)
    return draw_stratified_sample(assessed_map, count=count, seed=seed, progress=progress)


def draw_stratified_sample(
    assessed_map: AssessedMap, count: int, seed: int, progress: ProgressCallback | None = None
) -> ValidationSample:
    """Draw `count` points in two passes over the map; see `draw_check`."""
    count = validate_integer("The number of points", count, 1, MAX_POINT_COUNT)
    seed = validate_seed(seed)
    report_progress = progress or ignore_progress
    statistics = assessed_map.compute_statistics(
        lambda description, fraction: report_progress(description, fraction / 2)
    )
    sizes = {class_id: size for class_id, size in sorted(statistics.pixel_counts.items()) if size}
    if not sizes:
        raise InputError("The map has only training pixels. Map a larger area.")
    min_count = MIN_POINTS_PER_STRATUM * len(sizes)
    if count < min_count:
        raise InputError(
            f"{count} points are too few for {len(sizes)} classes. Request at least {min_count}; "
            f"the default is {DEFAULT_POINT_COUNT}."
        )
    quotas = allocate_points(np.array(list(sizes.values())), count)
    entropy = [seed, int(statistics.fingerprint, 16)]  # a changed map gets independent points
    ranks = {
        class_id: _draw_without_replacement(
            size, quota, np.random.default_rng([*entropy, class_id])
        )
        for (class_id, size), quota in zip(sizes.items(), quotas.tolist(), strict=True)
    }
    table = _locate_ranks(
        assessed_map,
        ranks,
        progress=lambda description, fraction: report_progress(description, (1 + fraction) / 2),
    )
    table = np.random.default_rng(entropy).permutation(table)
    return ValidationSample(
        points=table[:, :2],
        answers=np.full(len(table), UNANSWERED, np.int64),
        strata=table[:, 2],
        area={class_id: statistics.area[class_id] for class_id in sizes},
        trained_area=statistics.trained_area,
        area_unit=assessed_map.area_unit,
        shape=assessed_map.shape,
        fingerprint=statistics.fingerprint,
    )


def allocate_points(stratum_sizes: Array, count: int) -> Array:
    """Return the number of points per stratum.

    Points are allocated one at a time (Webster's method), so no quota decreases as `count` grows.
    """
    equal_weight = EQUAL_ALLOCATION_FRACTION / len(stratum_sizes)
    weights = equal_weight + (1 - EQUAL_ALLOCATION_FRACTION) * stratum_sizes / stratum_sizes.sum()
    quotas = np.minimum(stratum_sizes, MIN_POINTS_PER_STRATUM)
    for _ in range(min(count, stratum_sizes.sum()) - quotas.sum()):
        priorities = weights / (quotas + 0.5) * (quotas < stratum_sizes)
        quotas[np.argmax(priorities)] += 1
    return np.asarray(quotas)


def _locate_ranks(
    assessed_map: AssessedMap, ranks: Mapping[int, Array], progress: ProgressCallback
) -> Array:
    """Return a (row, column, class ID) row for each of the `ranks` of each class.

    A rank indexes a class's test pixels, in the order in which the map's windows are read.
    """
    tables = []
    offsets = dict.fromkeys(ranks, 0)  # the number of pixels in the previous windows
    for window, labels, training_mask in assessed_map.iter_windows(progress):
        test_labels = labels * ~training_mask
        for class_id, class_ranks in ranks.items():
            class_mask = test_labels == class_id
            pixel_count = int(np.count_nonzero(class_mask))
            local_ranks = class_ranks - offsets[class_id]
            local_ranks = local_ranks[(local_ranks >= 0) & (local_ranks < pixel_count)]
            offsets[class_id] += pixel_count
            if not len(local_ranks):
                continue
            rows, cols = np.divmod(np.flatnonzero(class_mask)[local_ranks], labels.shape[1])
            strata = np.full(len(rows), class_id)
            tables.append(np.column_stack([rows + window[0].start, cols + window[1].start, strata]))
    if any((ranks[class_id] >= offset).any() for class_id, offset in offsets.items()):
        raise InputError("The map changed while it was being read. Wait for it, and try again.")
    return np.concatenate(tables)


def _draw_without_replacement(population_size: int, count: int, rng: np.random.Generator) -> Array:
    """Return the first `count` values of a Fisher-Yates shuffle of `range(population_size)`.

    Unlike with `rng.choice`, a larger `count` extends the same sequence.
    """
    swapped: dict[int, int] = {}
    for index in range(count):
        other_index = int(rng.integers(index, population_size))
        value = swapped.get(index, index)
        swapped[index] = swapped.get(other_index, other_index)
        swapped[other_index] = value
    return np.array([swapped[index] for index in range(count)], np.int64)
