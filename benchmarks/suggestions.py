"""Measure the suggestions: dabs against random ones, mislabelled strokes, and a missing class.

Run: python benchmarks/suggestions.py CASES [--only dabs,strokes,missing] [--half 0|1] [--fresh N]
CASES is as in cases.py; its aerial set is used. --fresh paints new strokes from seed N.
"""

import argparse
from time import process_time

import numpy as np
from cases import read_cases, simulate_strokes
from scipy import ndimage
from skimage.draw import disk

import napari_mrfseg as mrf
from napari_mrfseg import suggest_samples, suspect_strokes, unknown_ground

ROUNDS, DABS, RADIUS, SEEDS = 2, 5, 10, 4


def at_random(seed):
    def choose(result, count):
        free = result.scene.valid & (result.scene.paint == 0)
        return np.random.default_rng([seed, free.sum()]).choice(np.argwhere(free), count, False)

    return choose


def dabbed(case, result, choose):
    """Return the labels and the strokes after the rounds of dabs."""
    strokes = case.strokes.copy()
    truth = case.truth * np.isin(case.truth, result.classes)
    for _ in range(ROUNDS):
        for place in choose(result, DABS):
            dab = disk(place, RADIUS, shape=truth.shape)
            strokes[dab] = np.where(strokes[dab], strokes[dab], truth[dab])
        result = mrf.segment(case.image, samples=strokes.copy())
    return result.labels, strokes


def gains(case, first, ours, theirs):
    """Points of accuracy that each gained, on the pixels that neither painted."""
    scored = (case.truth > 0) & (ours[1] == 0) & (theirs[1] == 0)
    maps = first.labels, ours[0], theirs[0]
    before, *after = (100 * (labels == case.truth)[scored].mean() for labels in maps)
    return np.subtract(after, before)


def dabs(cases):
    print("case: points gained by suggested and random dabs; CPU ms of a run and of all marks")
    rows = []
    for case in cases:
        began, first, mapped = process_time(), *_timed(case)
        suggest_samples(first), unknown_ground(first), suspect_strokes(first)
        times = 1000 * (mapped - began), 1000 * (process_time() - mapped)
        ours = dabbed(case, first, suggest_samples)
        others = [dabbed(case, first, at_random(seed)) for seed in range(SEEDS)]
        rows.append([*np.mean([gains(case, first, ours, other) for other in others], 0), *times])
        print(f"{case.name:32}" + "".join(f"{value:8.2f}" for value in rows[-1]), flush=True)
    means = np.mean(rows, axis=0)
    print(f"{'mean':32}" + "".join(f"{value:8.2f}" for value in means))
    print(f"suggested dabs gain {means[0] / means[1]:.2f} times as much as random ones")


def _timed(case):
    return mrf.segment(case.image, samples=case.strokes), process_time()


def relabelled(strokes, rng):
    """One stroke, of a class that has others, as another class; and where that stroke is."""
    numbers, choices = np.unique(strokes[strokes > 0]), []
    for number in numbers:
        parts, count = ndimage.label(strokes == number, np.ones((3, 3)))
        areas = np.bincount(parts.ravel())
        large = [n for n in range(1, count + 1) if 16 <= areas[n] <= areas[1:].sum() - 16]
        choices += [(number, parts == n) for n in large]
    number, stroke = choices[rng.integers(len(choices))]
    return np.where(stroke, rng.choice(numbers[numbers != number]), strokes), stroke


def strokes(cases):
    hits, alarms, clean, beside = [], 0, 0, 0
    for index, case in enumerate(cases):
        alarms += len(suspect_strokes(result := mrf.segment(case.image, samples=case.strokes)))
        clean += result.scene.stroke_ids.max()
        for seed in range(SEEDS):
            wrong, stroke = relabelled(case.strokes, np.random.default_rng([index, seed]))
            found = suspect_strokes(mrf.segment(case.image, samples=wrong))
            hits.append(any(stroke[suspect.row, suspect.col] for suspect in found))
            beside += len(found) - hits[-1]
    print(f"{sum(hits)} of {len(hits)} relabelled strokes found, and {beside} others beside them")
    print(f"{alarms} of {clean} strokes marked where none is relabelled")


def missing(cases):
    """Withhold, in turn, each class that covers a twentieth of the scene."""
    hits, alarms = [], 0
    for case in cases:
        alarms += len(unknown_ground(result := mrf.segment(case.image, samples=case.strokes))) > 0
        for number in result.classes if len(result.classes) > 2 else ():
            if (case.truth == number).mean() >= 0.05:
                others = case.strokes * (case.strokes != number)
                places = unknown_ground(mrf.segment(case.image, samples=others))
                hits.append((case.truth[*places.T] == number).any())
    print(f"{sum(hits)} of {len(hits)} withheld classes marked;", end=" ")
    print(f"{alarms} of {len(cases)} scenes have a mark with all classes painted")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases")
    parser.add_argument("--only", default="dabs,strokes,missing")
    parser.add_argument("--half", type=int, choices=(0, 1))
    parser.add_argument("--fresh", type=int)
    options = parser.parse_args()
    cases = [case for case in read_cases(options.cases) if case.group == "aerial"]
    cases = cases if options.half is None else cases[options.half :: 2]
    if options.fresh is not None:
        cases = [
            case._replace(strokes=simulate_strokes(case.truth, seed=options.fresh))
            for case in cases
        ]
    warm = _timed(cases[0])[0]  # loads the kernels
    suggest_samples(warm), suspect_strokes(warm)
    for name in options.only.split(","):
        {"dabs": dabs, "strokes": strokes, "missing": missing}[name](cases)


if __name__ == "__main__":
    main()
