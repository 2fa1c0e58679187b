"""Measure what exposure matching gains or loses on images that a model was not trained on.

Run: python benchmarks/transfer.py CASES [--only halves,neighbours]
CASES holds cases.csv and SET/NAME/, each with an image, strokes.png and truth.png.

`halves` trains on one half of a case and maps the other half, unaltered and altered.
`neighbours` maps each case with the model of the next case from the same source.
"""

import argparse
import csv
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage

import napari_mrfseg as mrf

HALVED_SETS = ("aerial", "panchromatic")
NEIGHBOUR_SOURCES = ("river", "outer_banks", "dronedeploy", "hexagon", "dubai")
MIN_STROKE_PIXELS = 100
LARGE_CHANGE = 3  # percentage points of accuracy


def blur_and_add_noise(image: np.ndarray) -> np.ndarray:
    noise = np.random.default_rng(0).normal(0, 3, image.shape)
    return ndimage.gaussian_filter(image, (0.7, 0.7, 0)) + noise


def change_gain_and_gamma(image: np.ndarray) -> np.ndarray:
    band_count = image.shape[2]
    gains = np.array([0.88, 0.95, 1.0])[:band_count]
    gammas = np.array([1.15, 1.2, 1.25])[:band_count]
    return 255 * gains * (image / 255) ** gammas


ALTERATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "unaltered": lambda image: image,
    "gain and gamma": change_gain_and_gamma,
    "haze": lambda image: 0.75 * image + np.array([45, 48, 55])[: image.shape[2]],
    "blur and noise": blur_and_add_noise,
}


class Case(NamedTuple):
    image: np.ndarray
    strokes: np.ndarray
    truth: np.ndarray
    class_names: list[str]  # by class ID, with "" for 0


class Trial(NamedTuple):
    group: str
    model: mrf.Model
    image: np.ndarray
    truth: np.ndarray  # 0 where the class is unknown to the model


def read_case(cases_directory: Path, row: dict[str, str]) -> Case:
    directory = cases_directory / row["set"] / row["name"]
    image, strokes, truth = (
        np.array(Image.open(next(directory.glob(f"{name}.*"))))
        for name in ("image", "strokes", "truth")
    )
    return Case(np.atleast_3d(image), strokes, truth, ["", *row["class_names"].split(";")])


def iter_half_trials(cases_directory: Path, rows: list[dict[str, str]]) -> Iterator[Trial]:
    for row in rows:
        if row["set"] not in HALVED_SETS:
            continue
        image, strokes, truth, _ = read_case(cases_directory, row)
        middle = len(image) // 2
        class_ids = np.flatnonzero(np.bincount(strokes[:middle].ravel()) >= MIN_STROKE_PIXELS)[1:]
        if len(class_ids) < 2:
            continue
        strokes, truth = (labels * np.isin(labels, class_ids) for labels in (strokes, truth))
        model = mrf.learn(image[:middle], strokes[:middle], threads=1)
        for name, alter in ALTERATIONS.items():
            altered = np.rint(alter(image[middle:].astype(float))).clip(0, 255).astype(np.uint8)
            yield Trial(f"other half, {name}", model, altered, truth[middle:])


def iter_neighbour_trials(cases_directory: Path, rows: list[dict[str, str]]) -> Iterator[Trial]:
    for source in NEIGHBOUR_SOURCES:
        cases = [read_case(cases_directory, row) for row in rows if row["source"] == source]
        for target, training in zip(cases, cases[1:] + cases[:1], strict=True):
            model_ids = {name: index for index, name in enumerate(training.class_names)}
            truth = np.array([model_ids.get(name, 0) for name in target.class_names])[target.truth]
            model = mrf.learn(training.image, training.strokes, threads=1)
            yield Trial(source, model, target.image, truth)


def score_trial(trial: Trial) -> tuple[float, float, bool]:
    """Return the accuracy without and with matching, and whether a correction was applied."""

    def compute_accuracy(result: mrf.Result) -> float:
        return 100 * float((result.labels == trial.truth)[trial.truth > 0].mean())

    matched = mrf.segment(trial.image, trial.model, threads=1)
    if not matched.notes:
        return compute_accuracy(matched), compute_accuracy(matched), False
    unmatched = mrf.segment(trial.image, replace(trial.model, light=False), threads=1)
    return compute_accuracy(unmatched), compute_accuracy(matched), True


def print_scores(trials: Iterator[Trial]) -> None:
    scores = defaultdict(list)
    for trial in trials:
        scores[trial.group].append(score_trial(trial))
    for group, rows in scores.items():
        unmatched, matched, is_corrected = np.transpose(rows)
        changes = matched - unmatched
        print(
            f"{group:28} {is_corrected.sum():2.0f} of {len(rows):2} corrected, "
            f"{unmatched.mean():.1f}% -> {matched.mean():.1f}%, "
            f"{(changes > LARGE_CHANGE).sum()} better, {(changes < -LARGE_CHANGE).sum()} worse, "
            f"worst {changes.min():+.1f}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases_directory", type=Path)
    parser.add_argument("--only", default="halves,neighbours")
    arguments = parser.parse_args()
    with (arguments.cases_directory / "cases.csv").open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row["dtype"] == "uint8"]
    protocols = {"halves": iter_half_trials, "neighbours": iter_neighbour_trials}
    for name in arguments.only.split(","):
        print_scores(protocols[name](arguments.cases_directory, rows))


if __name__ == "__main__":
    main()
