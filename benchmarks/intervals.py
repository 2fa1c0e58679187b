"""Measure the coverage of the accuracy assessment's 95% confidence intervals.

Run: python benchmarks/intervals.py [CASES] [--points 300] [--repeats 1000]
Each map is assessed repeatedly, with the answers taken from its ground truth. The maps are
simulated ones and, if CASES is given, the segmentations of CASES/aerial/*/ (image.*, strokes.png
and truth.png). The Wald interval, the estimate ± 1.96 standard errors, is the baseline.
"""

import argparse
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
from measure import print_table
from PIL import Image

import napari_mrfseg as mrf
from napari_mrfseg.assessment.api import assess
from napari_mrfseg.assessment.assessed_map import AssessedMap
from napari_mrfseg.assessment.estimators import Z_95, estimate_from_predictions
from napari_mrfseg.assessment.sampling import DEFAULT_POINT_COUNT, draw_stratified_sample

SIMULATED_MAP_COUNT = 15
SIMULATED_MAP_SHAPE = (500, 500)
ACCURACY_NAMES = ("overall_accuracy", "users_accuracy", "producers_accuracy")
RARE_CLASS_FRACTION = 0.05
COVERAGE_RANGE = (0.93, 0.97)
TOLERANCE = 1e-6
TABLE_HEADER = (
    "Maps",
    "Statistic",
    "Count",
    "Coverage",
    "Lowest",
    "Highest",
    "Within {:.0%} to {:.0%}".format(*COVERAGE_RANGE),
    "Wald coverage",
    "Lowest",
    "Width ratio",
)


class LabelledMap(NamedTuple):
    labels: np.ndarray
    truth: np.ndarray
    strokes: np.ndarray


class Coverage(NamedTuple):
    interval: float
    wald_interval: float
    width_ratio: float  # of the interval to the Wald interval


def iter_simulated_maps():
    """Yield maps of 3 to 8 classes of very unequal area, with accuracies of 70% to 97%."""
    rng = np.random.default_rng(0)
    for _ in range(SIMULATED_MAP_COUNT):
        class_count = rng.integers(3, 9)
        areas = rng.permutation(np.geomspace(1, 10 ** rng.uniform(-2.5, -0.5), class_count))
        truth = rng.choice(class_count, SIMULATED_MAP_SHAPE, p=areas / areas.sum())
        is_error = rng.random(truth.shape) > rng.uniform(0.7, 0.97)
        labels = truth.copy()
        for index in range(class_count):
            mask = is_error & (truth == index)
            weights = rng.dirichlet(np.ones(class_count)) * np.sqrt(areas)
            weights[index] = 0
            labels[mask] = rng.choice(class_count, mask.sum(), p=weights / weights.sum())
        yield LabelledMap(labels + 1, truth + 1, np.zeros_like(truth))


def iter_aerial_maps(cases_directory):
    """Yield each case's segmentation, restricted to the pixels that have ground truth."""
    for directory in sorted(cases_directory.glob("aerial/*/")):
        image, _ = mrf.Raster(next(directory.glob("image.*"))).read()
        strokes = np.array(Image.open(directory / "strokes.png"))
        truth = np.array(Image.open(directory / "truth.png"))
        labels = mrf.segment(image, samples=strokes).labels
        yield LabelledMap(labels * (truth > 0), truth, strokes)


def iter_assessments(labelled_map, *, point_count, repeat_count, rng):
    """Yield the assessments from `repeat_count` independent stratified samples."""
    labels, truth, strokes = labelled_map
    assessed_map = AssessedMap(labels, samples=strokes)
    sample = draw_stratified_sample(assessed_map, point_count, 0)
    # Redrawing the sample would rescan the map, so only each stratum's answers are redrawn.
    populations = {stratum: truth[(labels == stratum) & (strokes == 0)] for stratum in sample.area}
    confidence = np.full(len(sample.strata), np.nan)
    for _ in range(repeat_count):
        for stratum, population in populations.items():
            in_stratum = sample.strata == stratum
            sample.answers[in_stratum] = rng.choice(population, in_stratum.sum(), replace=False)
        yield estimate_from_predictions(
            assessed_map, sample, predicted=sample.strata, confidence=confidence
        )


def iter_coverages(labelled_map, assessments):
    """Yield (statistic, the class's area fraction, Coverage) for each statistic and class."""
    labels, truth, strokes = labelled_map
    census = assess(labels, truth, samples=strokes)
    areas = np.array([np.sum((truth == class_id) & (labels > 0)) for class_id in census.classes])
    true_values = {"area": areas}
    true_values |= {name: np.atleast_1d(getattr(census, name)) for name in ACCURACY_NAMES}
    trials = defaultdict(list)
    for assessment in assessments:
        for name, values in true_values.items():
            rows = np.column_stack([getattr(assessment, name), *assessment.intervals[name]])
            for class_id, row in zip(assessment.classes, rows, strict=False):
                index = census.classes.index(class_id) if len(values) > 1 else 0
                expected = values[index]
                if np.isnan(expected):
                    continue
                estimate, standard_error, lower, upper = row
                wald_margin = Z_95 * standard_error
                is_covered = lower - TOLERANCE <= expected <= upper + TOLERANCE
                is_wald_covered = abs(estimate - expected) <= wald_margin + TOLERANCE
                trial = (is_covered, is_wald_covered, upper - lower, 2 * wald_margin)
                trials[name, index].append(trial)
    for (name, index), rows in trials.items():
        covered_count, wald_count, width, wald_width = np.nansum(rows, axis=0)
        coverage = Coverage(
            interval=covered_count / len(assessments),
            wald_interval=wald_count / len(assessments),
            width_ratio=width / (wald_width or np.nan),
        )
        yield name, areas[index] / areas.sum(), coverage


def format_coverages(coverages):
    interval, wald_interval, width_ratios = np.transpose(coverages)
    lower, upper = COVERAGE_RANGE
    return [
        len(coverages),
        *(f"{value:.1%}" for value in (interval.mean(), interval.min(), interval.max())),
        np.count_nonzero((interval >= lower) & (interval <= upper)),
        *(f"{value:.1%}" for value in (wald_interval.mean(), wald_interval.min())),
        f"{np.nanmedian(width_ratios):.2f}",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path, nargs="?")
    parser.add_argument("--points", type=int, default=DEFAULT_POINT_COUNT)
    parser.add_argument("--repeats", type=int, default=1000)
    arguments = parser.parse_args()
    rng = np.random.default_rng(1)
    map_sets = {"Simulated": iter_simulated_maps()}
    if arguments.cases:
        map_sets["Aerial"] = iter_aerial_maps(arguments.cases)
    rows = []
    for title, labelled_maps in map_sets.items():
        groups = defaultdict(list)
        for labelled_map in labelled_maps:
            assessments = iter_assessments(
                labelled_map, point_count=arguments.points, repeat_count=arguments.repeats, rng=rng
            )
            for name, area_fraction, coverage in iter_coverages(labelled_map, list(assessments)):
                groups[name.replace("_", " ")].append(coverage)
                if name == "area":
                    relation = "under" if area_fraction < RARE_CLASS_FRACTION else "over"
                    groups[f"area, class {relation} {RARE_CLASS_FRACTION:.0%}"].append(coverage)
        rows += [[title, name, *format_coverages(groups[name])] for name in sorted(groups)]
    print_table(TABLE_HEADER, rows)


if __name__ == "__main__":
    main()
