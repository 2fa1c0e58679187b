"""Measure how well one click fills an object, as intersection over union (IoU) with the truth.

An object is a 4-connected region of one true class, of at least 200 pixels. The click is on its
deepest pixel, and the map is the case's first. `--fit` also prints new `SCORE_WEIGHTS`.
"""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from cases import Case, read_cases
from scipy import ndimage, optimize, special

import napari_mrfseg as mrf
from napari_mrfseg.images.windowed_image import WindowedImage
from napari_mrfseg.inference.object_selection import find_object

MIN_OBJECT_AREA = 200
RESIZE_STEP_COUNT = 3
TARGET_EXPONENT = 8  # of the candidates' IoU, in the target distribution of `--fit`
WEIGHT_DECAY = 0.05


class Trial(NamedTuple):
    """One click. `prefix_overlaps` are the IoU of all candidates, before smoothing."""

    overlap: float
    resized_overlap: float
    cpu_seconds: float
    descriptors: np.ndarray
    prefix_overlaps: np.ndarray


def label_objects(truth: np.ndarray) -> np.ndarray:
    """Return a distinct positive ID for each connected region of one class."""
    objects = np.zeros(truth.shape, int)
    for class_id in np.unique(truth[truth > 0]):
        regions, _ = ndimage.label(truth == class_id)
        objects[regions > 0] = regions[regions > 0] + objects.max()
    return objects


def iter_trials(case: Case, max_count: int | None) -> Iterator[Trial]:
    """Click each object of `case`, or a random `max_count` of them."""
    labels = mrf.segment(case.image, samples=case.strokes).labels
    image = WindowedImage.from_inputs(case.image)
    objects = label_objects(case.truth)
    areas = np.bincount(objects.ravel())
    bounds = ndimage.find_objects(objects)
    object_ids = np.flatnonzero(areas[1:] >= MIN_OBJECT_AREA) + 1
    for object_id in np.random.default_rng(0).permutation(object_ids)[:max_count]:
        rows, cols = bounds[object_id - 1]
        depths = ndimage.distance_transform_edt(np.pad(objects[rows, cols] == object_id, 1))
        row, col = np.unravel_index(depths.argmax(), depths.shape)
        start_time = time.process_time()
        point = rows.start + row - 1, cols.start + col - 1
        candidates = find_object(image, point, read_labels=labels.__getitem__)
        default_index = candidates.default_index
        masks = [candidates.get_mask(default_index)]
        cpu_seconds = time.process_time() - start_time
        for index in range(len(candidates.areas)):
            if 0 < abs(index - default_index) <= RESIZE_STEP_COUNT:
                masks.append(candidates.get_mask(index))
        is_object = objects[candidates.window] == object_id
        counts = np.array([(np.sum(mask & is_object), mask.sum()) for mask in masks])
        overlaps = counts[:, 0] / (areas[object_id] + counts[:, 1] - counts[:, 0])
        intersections = np.searchsorted(np.sort(candidates.ranks[is_object]), candidates.areas)
        yield Trial(
            overlap=overlaps[0],
            resized_overlap=overlaps.max(),
            cpu_seconds=cpu_seconds,
            descriptors=candidates.descriptors,
            prefix_overlaps=intersections / (areas[object_id] + candidates.areas - intersections),
        )


def fit_weights(trials: list[Trial]) -> np.ndarray:
    """Fit a softmax over each trial's candidates to those with the highest IoU."""

    def compute_loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        loss = WEIGHT_DECAY * weights @ weights
        gradient = 2 * WEIGHT_DECAY * weights
        for trial in trials:
            targets = trial.prefix_overlaps**TARGET_EXPONENT
            targets *= trial.prefix_overlaps.max() / targets.sum()
            log_probabilities = special.log_softmax(trial.descriptors @ weights)
            loss -= targets @ log_probabilities
            gradient += (targets.sum() * np.exp(log_probabilities) - targets) @ trial.descriptors
        return loss, gradient

    return optimize.minimize(compute_loss, np.zeros(trials[0].descriptors.shape[1]), jac=True).x


def print_medians(name: str, trials: list[Trial]) -> None:
    """Print one row of the table."""
    overlap, resized_overlap, seconds = np.median([trial[:3] for trial in trials], axis=0)
    print(
        f"{name:20}{len(trials):8}{overlap:8.3f}{resized_overlap:9.3f}{1000 * seconds:8.0f}",
        flush=True,
    )


def main() -> None:
    """Print the medians of each case, and of all objects."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path, help="the directory of cases")
    parser.add_argument("names", nargs="+", help="the cases to use, such as palu_8")
    parser.add_argument("--count", type=int, help="the most objects per case")
    parser.add_argument("--fit", action="store_true")
    arguments = parser.parse_args()
    print(f"'resized' is the best IoU within {RESIZE_STEP_COUNT} presses of Grow or Shrink.")
    print(f"{'case':20}{'objects':>8}{'IoU':>8}{'resized':>9}{'CPU ms':>8}")
    all_trials = []
    for case in read_cases(arguments.cases):
        if case.name in arguments.names:
            trials = list(iter_trials(case, arguments.count))
            print_medians(case.name, trials)
            all_trials += trials
    print_medians("all", all_trials)
    if arguments.fit:
        print("SCORE_WEIGHTS =", tuple(fit_weights(all_trials).round(2).tolist()))


if __name__ == "__main__":
    main()
