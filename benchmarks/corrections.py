"""Measure how a map converges while a simulated user corrects it stroke by stroke.

    python benchmarks/corrections.py CASES [--group aerial] [--kind deepest] [--count 20] [--fresh]

A stroke is harmful if it lowers the accuracy by more than 0.1 points. Its remote damage is the
fraction of the image that it turns from correct to incorrect more than 128 pixels away.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from cases import read_cases
from correction_sessions import MIXED_KINDS, sample_cells, simulate_stroke
from scipy import ndimage

from napari_mrfseg import segment
from napari_mrfseg.arrays.cells import CELL_SIZE, upsample_nearest

REMOTE_DISTANCE = 128
HARMFUL_ACCURACY_CHANGE = -0.001
COLUMNS = ("first", "last", "harmful", "remote", "seconds")


def measure_case(case, *, kind, stroke_count, is_fresh):
    """Return the values of `COLUMNS` for one session. The time is that of one update."""
    rng = np.random.default_rng(0)
    truth = case.truth
    is_scored = truth > 0
    samples = case.strokes
    result = segment(case.image, samples=samples)
    accuracies = [np.mean(result.labels == truth, where=is_scored)]
    remote_damages = []
    durations = []
    for _ in range(stroke_count):
        was_correct = result.labels == truth
        errors = sample_cells(~was_correct & (samples == 0))
        stroke = simulate_stroke(sample_cells(truth), errors, kind, rng)
        if stroke is None:
            break
        is_painted = upsample_nearest(stroke.cells, truth.shape)
        if kind != "sloppy":
            is_painted &= truth == stroke.class_id
        samples = np.where(is_painted, stroke.class_id, samples)
        start_time = time.perf_counter()
        result = segment(case.image, samples=samples, previous=None if is_fresh else result)
        durations.append(time.perf_counter() - start_time)
        is_correct = result.labels == truth
        distances = CELL_SIZE * ndimage.distance_transform_edt(~stroke.cells)
        is_remote = upsample_nearest(distances > REMOTE_DISTANCE, truth.shape)
        remote_damages.append(np.mean(is_remote & was_correct & ~is_correct, where=is_scored))
        accuracies.append(np.mean(is_correct, where=is_scored))
    if not durations:
        return None
    harmful_rate = np.mean(np.diff(accuracies) < HARMFUL_ACCURACY_CHANGE)
    return (
        accuracies[0],
        accuracies[-1],
        harmful_rate,
        np.mean(remote_damages),
        np.median(durations),
    )


def print_row(name, values):
    """Print one row of the table."""
    print(name.ljust(24), *(f"{value:8.4f}" for value in values), flush=True)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases_directory", type=Path)
    parser.add_argument("--group", default="aerial", help="the set of cases")
    parser.add_argument("--kind", choices=[*MIXED_KINDS, "mixed"], default="deepest")
    parser.add_argument("--count", type=int, default=20, help="strokes per case")
    parser.add_argument("--fresh", action="store_true", help="retrain after every stroke")
    options = parser.parse_args()
    cases = [case for case in read_cases(options.cases_directory) if case.group == options.group]
    if not cases:
        parser.error(f"{options.cases_directory} has no set named {options.group}")
    print(" " * 24, *(column.rjust(8) for column in COLUMNS))
    rows = []
    for case in cases:
        row = measure_case(
            case, kind=options.kind, stroke_count=options.count, is_fresh=options.fresh
        )
        if row:
            rows.append(row)
            print_row(case.name, row)
    print_row("mean", np.mean(rows, axis=0))


if __name__ == "__main__":
    main()
