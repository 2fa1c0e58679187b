"""Fit the weights of segmentation/unaries/calibration.py, and print them.

Run: python benchmarks/calibration.py BENCH
BENCH is as for accuracy.py. The loss is the log loss and the calibration error of the confidence,
with a penalty for being confident in a class that is not annotated, and a reward for being
confident and correct. Each fold of sources is also scored with weights fitted on the other folds.
"""

import argparse
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
from accuracy import GROUPS, Benchmark
from cases import simulate_strokes
from scipy.optimize import minimize
from scipy.special import expit, logit

import napari_mrfseg as mrf
from napari_mrfseg.arrays.cells import CELL_SIZE
from napari_mrfseg.inference.result import CHAIN_WEIGHT
from napari_mrfseg.segmentation.unaries import calibration

PIXELS_PER_RUN = 1500
COMPETITOR_COUNT = 4
WITHHELD_CLASS_COUNT = 2  # per case
FOLD_COUNT = 4
ABSENT_LOGIT = -300
CONFIDENT = 0.95
SIGMOID_SLOPE = 2.5  # of the smooth indicator of a confidence above `CONFIDENT`
# For photos and for mosaics, which have few errors to learn from.
PIXEL_WEIGHTS = np.array([1, 3])
WITHHELD_PENALTIES = np.array([0.3, 0.65])
CONFIDENT_REWARDS = np.array([0.45, 0])
CALIBRATION_ERROR_WEIGHT = 1.5
RIDGE_WEIGHT = 2e-3  # a smaller one overfits the features that are constant over a scene
WEIGHT_TABLES = (calibration.LOG_INVERSE_TEMPERATURE_WEIGHTS, calibration.IN_DISTRIBUTION_WEIGHTS)


class Pixels(NamedTuple):
    run: np.ndarray
    fold: np.ndarray
    group: np.ndarray
    is_withheld: np.ndarray
    is_correct: np.ndarray
    competitors: np.ndarray  # the logits of the best other classes, minus that of the label
    chain_weight: np.ndarray  # 0 where the pixel was not sampled
    marginal: np.ndarray
    temperature_features: np.ndarray
    in_distribution_features: np.ndarray

    def select(self, mask):
        return Pixels(*(column[mask] for column in self))


def iter_runs(case, rng):
    """Yield strokes, whether they stay on the mapped image, and the withheld class ID or 0."""
    yield case.strokes, True, 0
    yield simulate_strokes(case.truth, seed=1), True, 0
    yield simulate_strokes(case.truth, seed=2), False, 0
    class_ids = rng.permutation(np.unique(case.strokes)[1:])
    for index, class_id in enumerate(
        class_ids[:WITHHELD_CLASS_COUNT] if len(class_ids) > 2 else ()
    ):
        yield case.strokes * (case.strokes != class_id), index > 0, class_id


def collect_pixels(benchmark):
    rng = np.random.default_rng(0)
    runs = []
    for case in benchmark.cases:
        for strokes, keeps_strokes, withheld_id in iter_runs(case, rng):
            model = None if keeps_strokes else mrf.learn(case.image, strokes)
            predict = calibration.predict_calibration
            with patch.object(calibration, "predict_calibration", wraps=predict) as spy:
                result = mrf.segment(case.image, model, samples=strokes if keeps_strokes else None)
            is_scored = (
                case.truth == withheld_id if withheld_id else case.truth > 0
            ) & ~strokes.astype(bool)
            pixels = rng.choice(np.flatnonzero(is_scored), PIXELS_PER_RUN)
            rows, cols = np.divmod(pixels, is_scored.shape[1])
            fold = benchmark.get_fold(case, FOLD_COUNT)
            tags = len(runs), fold, GROUPS.index(case.group), bool(withheld_id)
            is_correct = result.labels[rows, cols] == case.truth[rows, cols]
            inputs = _read_inputs(result, spy.call_args.args[0], rows, cols)
            runs.append((*(np.full(PIXELS_PER_RUN, tag) for tag in tags), is_correct, *inputs))
    return Pixels(*map(np.concatenate, zip(*runs, strict=True)))


def _read_inputs(result, features, rows, cols):
    labelled = np.searchsorted(result.classes, result.labels[rows, cols]), np.arange(len(rows))
    logits = result.posterior.unaries.compute_pixel_logits(0, *result.labels.shape)[:, rows, cols]
    marginals = result.marginals[:, rows, cols]
    is_sampled = result.posterior.find_uncertain_pixels()[rows, cols]
    padding = [(0, COMPETITOR_COUNT), (0, 0)]
    competitors = np.pad(logits - logits[labelled], padding, constant_values=ABSENT_LOGIT)
    competitors[labelled] = ABSENT_LOGIT

    def read_features(names):
        planes = [np.broadcast_to(features[name], features["margin"].shape) for name in names]
        return np.stack([plane[rows // CELL_SIZE, cols // CELL_SIZE] for plane in planes], axis=1)

    return (
        np.sort(competitors, axis=0)[-COMPETITOR_COUNT:].T,
        CHAIN_WEIGHT * is_sampled,
        marginals[labelled],
        *map(read_features, WEIGHT_TABLES),
    )


def compute_confidence(weights, pixels):
    """Return the confidence, and its derivatives by the outputs of the two linear models."""
    temperature_weights, in_distribution_weights = np.split(weights, [len(WEIGHT_TABLES[0])])
    inverse_temperature = np.exp((pixels.temperature_features @ temperature_weights).clip(-6, 2))
    logits = inverse_temperature[:, None] * pixels.competitors
    odds = np.exp(logits.clip(-40, 30))
    in_distribution = expit(pixels.in_distribution_features @ in_distribution_weights)
    unary = 1 / (1 + odds.sum(axis=1))
    confidence = in_distribution * (unary + pixels.chain_weight * (pixels.marginal - unary))
    unary_derivative = -(unary**2) * (odds * logits).sum(axis=1)
    return (
        confidence.clip(1e-5, 1 - 1e-5),
        in_distribution * (1 - pixels.chain_weight) * unary_derivative,
        confidence * (1 - in_distribution),
    )


def fit_weights(pixels):
    initial = np.array([weight for table in WEIGHT_TABLES for weight in table.values()])
    is_correct = pixels.is_correct
    is_mosaic = (pixels.group == GROUPS.index("mosaic")).astype(int)
    pixel_weights = PIXEL_WEIGHTS[is_mosaic] * ~pixels.is_withheld
    pixel_weights = pixel_weights / pixel_weights.sum()
    costs = WITHHELD_PENALTIES[is_mosaic] * pixels.is_withheld / pixels.is_withheld.sum()
    costs -= CONFIDENT_REWARDS[is_mosaic] * pixel_weights * is_correct
    bins = 4 * pixels.run + np.digitize(compute_confidence(initial, pixels)[0], [0.6, 0.8, 0.93])
    smoothing = 0.01 * np.bincount(bins, pixel_weights) + 1e-9  # of the absolute value at 0

    def compute_loss(weights):
        confidence, by_temperature, by_in_distribution = compute_confidence(weights, pixels)
        is_confident = expit(SIGMOID_SLOPE * (logit(confidence) - logit(CONFIDENT)))
        residuals = pixel_weights * (confidence - is_correct)
        bin_residuals = np.bincount(bins, residuals)
        bin_errors = np.hypot(bin_residuals, smoothing)
        loss = -pixel_weights @ np.log(np.where(is_correct, confidence, 1 - confidence))
        loss += costs @ is_confident + CALIBRATION_ERROR_WEIGHT * bin_errors.sum()
        by_confidence = residuals + SIGMOID_SLOPE * costs * is_confident * (1 - is_confident)
        by_confidence /= confidence * (1 - confidence)
        by_confidence += (
            CALIBRATION_ERROR_WEIGHT * (bin_residuals / bin_errors)[bins] * pixel_weights
        )
        temperature_gradient = by_confidence * by_temperature @ pixels.temperature_features
        in_distribution_gradient = (
            by_confidence * by_in_distribution @ pixels.in_distribution_features
        )
        gradient = np.hstack([temperature_gradient, in_distribution_gradient])
        return loss + RIDGE_WEIGHT * weights @ weights, gradient + 2 * RIDGE_WEIGHT * weights

    return minimize(compute_loss, initial, jac=True, options={"maxiter": 60}).x


def print_scores(benchmark, title, pixels, confidence):
    is_confident = confidence >= CONFIDENT
    for index, group in enumerate(GROUPS):
        is_scored = (pixels.group == index) & ~pixels.is_withheld
        runs = [pixels.run == run for run in np.unique(pixels.run[is_scored])]
        compute_error = benchmark.scoring["calibration_error"]
        error = np.mean([compute_error(confidence[run], pixels.is_correct[run]) for run in runs])
        is_withheld = (pixels.group == index) & pixels.is_withheld
        print(
            f"{title}, {group}: error {error:.3f}, confident {is_confident[is_scored].mean():.1%}, "
            f"correct among those {pixels.is_correct[is_scored & is_confident].mean():.1%}, "
            f"confident in withheld classes {is_confident[is_withheld].mean():.1%}"
        )


def print_fit(benchmark, pixels):
    weights = fit_weights(pixels)
    held_out = np.empty(len(pixels.run))
    for fold in range(FOLD_COUNT):
        is_test = pixels.fold == fold
        fold_weights = fit_weights(pixels.select(~is_test))
        held_out[is_test] = compute_confidence(fold_weights, pixels.select(is_test))[0]
    print_scores(benchmark, "Fitted on all", pixels, compute_confidence(weights, pixels)[0])
    print_scores(benchmark, "Fitted on other sources", pixels, held_out)
    values = iter(weights.round(2).tolist())
    for table in WEIGHT_TABLES:
        print({name: next(values) for name in table})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bench", type=Path)
    benchmark = Benchmark(parser.parse_args().bench)
    print_fit(benchmark, collect_pixels(benchmark))


if __name__ == "__main__":
    main()
