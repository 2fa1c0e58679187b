"""Measure the accuracy on simulated film scans, with a border, vignetting and grain.

Run: python benchmarks/frames.py CASES [--only frames,covers,...] [--half 0|1] [--forest FOREST.py]
CASES holds cases.csv and aerial/*, each with an image, strokes.png and truth.png. FOREST.py defines
the baseline's `segment(image, strokes)`.
"""

import argparse
import csv
import runpy
import sys
from dataclasses import replace
from functools import partial
from itertools import permutations
from pathlib import Path
from time import process_time
from typing import NamedTuple

import numpy as np
from cases import read_cases

import napari_mrfseg as mrf

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from scans import add_film_border, add_grain, apply_exposure

CORNER_LOSS = 0.4
LUMA_WEIGHTS = (0.299, 0.587, 0.114)
WHITE_PERCENTILE = 99.9  # of images that are not 8-bit
MIN_STROKE_PIXELS = 100
TIMING_REPEAT_COUNT = 3


class ScanSettings(NamedTuple):
    exposure: dict  # keywords of `apply_exposure`
    grain: dict  # keywords of `add_grain`
    border_widths: tuple[int, int, int, int]


class Scan(NamedTuple):
    image: np.ndarray
    frame_mask: np.ndarray
    window: tuple[slice, slice]  # of the original image


SCAN_SETTINGS = [
    ScanSettings({"gamma": 0.7, "profile": "square"}, {"grain": 4}, (20, 31, 25, 40)),
    ScanSettings(
        {"gamma": 0.85, "profile": "cone", "gain": 0.85},
        {"grain": 5, "correlation_sigma": 0.7},
        (45, 18, 30, 30),
    ),
    ScanSettings(
        {"gamma": 1.2, "profile": "late"},
        {"grain": 3, "correlation_sigma": 0.5, "by_level": True},
        (24, 24, 24, 24),
    ),
    ScanSettings(
        {"gamma": 1.4, "profile": "cos4", "centre": (0.05, -0.1)}, {"grain": 6}, (33, 50, 16, 27)
    ),
]
EXTREME_SCAN_INDICES = (0, 3)  # the lowest and the highest gamma


def simulate_scan(image, index, *, with_grain=True):
    exposure, grain, border_widths = SCAN_SETTINGS[index]
    rng = np.random.default_rng(index)
    exposed = apply_exposure(image, corner_loss=CORNER_LOSS, **exposure)
    frame = add_grain(exposed, rng, **(grain if with_grain else {}))
    black = 4 + 3 * index
    return Scan(*add_film_border(frame, rng, border_widths, black=black, grain=grain["grain"]))


def simulate_scans(image):
    return [simulate_scan(image, index) for index in range(len(SCAN_SETTINGS))]


def pad_strokes(strokes, scan):
    padded = np.zeros_like(scan.image)
    padded[scan.window] = strokes
    return padded


def predict_labels(image, model, *, mask=None, light=True):
    return mrf.segment(image, replace(model, light=light), mask=mask).labels


def compute_accuracy(labels, strokes, truth):
    """Return the percentage of correct labels among the unannotated pixels."""
    return 100 * (labels == truth)[(truth > 0) & (strokes == 0)].mean()


def score_scans(image, strokes, truth):
    """Original; four scans; their mean; the mean uncorrected; percentage of the border labelled."""
    model = mrf.learn(image, strokes)
    corrected_scores = []
    uncorrected_scores = []
    border_percentages = []
    for scan in simulate_scans(image):
        corrected = predict_labels(scan.image, model)
        uncorrected = predict_labels(scan.image, model, light=False)
        corrected_scores.append(compute_accuracy(corrected[scan.window], strokes, truth))
        uncorrected_scores.append(compute_accuracy(uncorrected[scan.window], strokes, truth))
        border_percentages.append(100 * (corrected[~scan.frame_mask] > 0).mean())
    original_score = compute_accuracy(predict_labels(image, model), strokes, truth)
    means = np.mean([corrected_scores, uncorrected_scores, border_percentages], axis=1)
    return [original_score, *corrected_scores, *means]


def score_ablations(image, strokes, truth):
    """Without grain; with grain, but with a model trained on the same scan."""
    model = mrf.learn(image, strokes)
    rows = []
    for index, scan in enumerate(simulate_scans(image)):
        grainless_scan = simulate_scan(image, index, with_grain=False)
        scan_model = mrf.learn(scan.image, pad_strokes(strokes, scan))
        maps = [predict_labels(grainless_scan.image, model), predict_labels(scan.image, scan_model)]
        rows.append([compute_accuracy(labels[scan.window], strokes, truth) for labels in maps])
    return np.mean(rows, axis=0)


def score_single_classes(image, strokes, truth):
    """Each of the two largest classes alone: original, then scan; uncorrected and corrected."""
    model = mrf.learn(image, strokes)
    class_ids = np.argsort(-np.bincount(truth.ravel())[1:])[:2] + 1
    rows = []
    for index, class_id in zip(EXTREME_SCAN_INDICES, class_ids, strict=True):
        exposure, grain, _ = SCAN_SETTINGS[index]
        exposed = apply_exposure(image, corner_loss=CORNER_LOSS, **exposure)
        scanned = add_grain(exposed, np.random.default_rng(0), **grain)
        in_class = truth == class_id
        maps = [
            predict_labels(pixels, model, mask=in_class, light=light)
            for pixels in (image, scanned)
            for light in (False, True)
        ]
        rows.append([compute_accuracy(labels, strokes, truth * in_class) for labels in maps])
    return np.mean(rows, axis=0)


def score_other_half(image, strokes, truth):
    """Trained on one half, tested on the other: original, then scan; uncorrected and corrected."""
    middle_row, middle_col = np.array(image.shape) // 2
    splits = [
        (np.s_[:middle_row], np.s_[middle_row:]),
        (np.s_[:, middle_col:], np.s_[:, :middle_col]),
    ]
    rows = []
    for index, (train, test) in zip(EXTREME_SCAN_INDICES, splits, strict=True):
        class_ids = np.flatnonzero(np.bincount(strokes[train].ravel()) >= MIN_STROKE_PIXELS)[1:]
        if len(class_ids) < 2:
            continue
        model = mrf.learn(image[train], strokes[train] * np.isin(strokes[train], class_ids))
        scan = simulate_scan(image[test], index)
        maps = [
            predict_labels(pixels, model, light=light)[window]
            for pixels, window in ((image[test], ...), (scan.image, scan.window))
            for light in (False, True)
        ]
        expected = truth[test] * np.isin(truth[test], class_ids)
        rows.append([compute_accuracy(labels, strokes[test], expected) for labels in maps])
    return np.mean(rows, axis=0)


def score_training_sets(image, strokes, truth):
    """Trained on one scan, then on two, and tested on two others; uncorrected and corrected."""
    scans = simulate_scans(image)
    test_scans = scans[1::2]
    row = []
    for training_scans in ([scans[2]], [scans[0], scans[2]]):
        images = [scan.image for scan in training_scans]
        annotations = [pad_strokes(strokes, scan) for scan in training_scans]
        for light in (False, True):
            model = mrf.learn(images, annotations, light=light)
            maps = [
                predict_labels(scan.image, model, light=light)[scan.window] for scan in test_scans
            ]
            row.append(np.mean([compute_accuracy(labels, strokes, truth) for labels in maps]))
    return row


def time_segmentation(image, strokes, truth):
    """CPU ms: original, then scan; without and with border detection and correction."""
    model = mrf.learn(image, strokes)
    row = []
    for pixels in (image, simulate_scan(image, 0).image):
        for is_enabled in (False, True):
            configured_model = replace(model, light=is_enabled)
            end_times = []
            for _ in range(TIMING_REPEAT_COUNT + 1):  # the first run is a warm-up
                mrf.segment(pixels, configured_model, border=is_enabled)
                end_times.append(process_time())
            row.append(1000 * np.diff(end_times).min())
    return row


def score_forest(image, strokes, truth, *, script):
    """Trained and tested on the greyscale original: napari-mrfseg, then the forest."""
    (forest_result,) = runpy.run_path(str(script))["segment"](image[..., None], strokes)
    results = [mrf.segment(image, samples=strokes), forest_result]
    return [compute_accuracy(result.labels, strokes, truth) for result in results]


def iter_colour_scores(cases_directory, cases):
    """Apply each DroneDeploy scene's model to the others, over the classes that both have."""
    with (cases_directory / "cases.csv").open(encoding="utf-8") as file:
        class_names = {
            row["name"]: np.array(["", *row["class_names"].split(";")])
            for row in csv.DictReader(file)
            if row["source"] == "dronedeploy"
        }
    for training, test in permutations([case for case in cases if case.name in class_names], 2):
        model = mrf.learn(training.image, training.strokes)
        model_names = class_names[training.name]
        expected = class_names[test.name][test.truth]
        is_scored = np.isin(expected, model_names[1:])
        scores = []
        for light in (False, True):
            predicted = model_names[predict_labels(test.image, model, light=light)]
            scores.append(100 * (predicted == expected)[is_scored].mean())
        yield f"{training.name[-3:]} to {test.name[-3:]}", scores


def convert_to_grey(image):
    values = image[..., :3] @ LUMA_WEIGHTS
    if image.dtype != np.uint8:
        values *= 255 / np.percentile(values, WHITE_PERCENTILE)
    return values.round().clip(0, 255).astype(np.uint8)


def iter_grey_scores(score_case, cases):
    for case in cases:
        yield case.name, score_case(convert_to_grey(case.image), case.strokes, case.truth)


def print_scores(title, named_rows):
    def print_row(name, values):
        print(f"{name:16}", *(f"{value:6.1f}" for value in values), flush=True)

    print(title)
    rows = []
    for name, row in named_rows:
        rows.append(row)
        print_row(name, row)
    print_row("mean", np.mean(rows, axis=0))


GREY_PARTS = {  # each function's docstring is its table's title
    "frames": score_scans,
    "causes": score_ablations,
    "covers": score_single_classes,
    "neighbours": score_other_half,
    "teachers": score_training_sets,
    "speed": time_segmentation,
}
PART_NAMES = (*GREY_PARTS, "forest", "colour")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path)
    parser.add_argument("--only", default=",".join(PART_NAMES), help="default: %(default)s")
    parser.add_argument(
        "--half", type=int, choices=(0, 1), help="use every other case; settings were tuned on 0"
    )
    parser.add_argument("--forest", type=Path)
    arguments = parser.parse_args()
    part_names = arguments.only.split(",")
    if unknown_names := [name for name in part_names if name not in PART_NAMES]:
        parser.error(f"--only has unknown parts {unknown_names}; choose from {PART_NAMES}")
    all_cases = [case for case in read_cases(arguments.cases) if case.group == "aerial"]
    cases = all_cases if arguments.half is None else all_cases[arguments.half :: 2]
    for name, score_case in GREY_PARTS.items():
        if name in part_names:
            print_scores(score_case.__doc__, iter_grey_scores(score_case, cases))
    if "forest" in part_names and arguments.forest:
        sys.path.append(str(arguments.forest.parent))
        score_case = partial(score_forest, script=arguments.forest)
        print_scores(score_forest.__doc__, iter_grey_scores(score_case, cases))
    if "colour" in part_names:
        scores = iter_colour_scores(arguments.cases, all_cases)
        print_scores("Colour scenes: uncorrected and corrected.", scores)


if __name__ == "__main__":
    main()
