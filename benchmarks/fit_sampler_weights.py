"""Fit the weights of inference/label_potentials.py, and print them.

Run: python benchmarks/fit_sampler_weights.py BENCH
BENCH is as for accuracy.py. An evolution strategy starts from the current weights, once per fold of
sources, and each fold is scored with the weights that were fitted without it. The mean of the
folds' weights is printed.
"""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
from accuracy import Benchmark
from cases import simulate_strokes
from skimage.measure import label

import napari_mrfseg as mrf
from napari_mrfseg.arrays.cells import CELL_SIZE
from napari_mrfseg.features.cache import FeatureCache
from napari_mrfseg.inference import label_potentials
from napari_mrfseg.inference.label_potentials import SamplerWeights
from napari_mrfseg.inference.posterior import Posterior
from napari_mrfseg.preprocessing.scene import Scene
from napari_mrfseg.threads import ThreadPool

CROP_SIZE = 320
FOLD_COUNT = 2
SWEEP_COUNT = 16
GENERATION_COUNT = 10
DIRECTION_COUNT = 6  # per generation; each is evaluated with both signs
BATCH_SIZE = 4  # crops per evaluation
STEP_SIZE = 0.25  # relative to each weight
# The objective is boundary F1 plus these terms. Speckle raises F1, so extra regions are penalised.
ACCURACY_WEIGHT = 3.0
FRAGMENTATION_WEIGHT = 0.02


class Crop(NamedTuple):
    fold: int
    is_mosaic: bool
    posterior: Posterior
    truth: np.ndarray


def crop_posterior(posterior, top, left):
    window = np.s_[top : top + CROP_SIZE, left : left + CROP_SIZE]
    cells = tuple(slice(span.start // CELL_SIZE, span.stop // CELL_SIZE) for span in window)
    scene = posterior.scene
    unaries = posterior.unaries
    return replace(
        posterior,
        scene=Scene(scene.pixels[window], scene.valid[window], scene.annotations[window]),
        cache=FeatureCache(ThreadPool(1)),
        unaries=replace(
            unaries,
            logits=unaries.logits[:, *cells].copy(),
            mlp_logits=unaries.mlp_logits[:, *cells].copy(),
            pixel_logits={index: plane[window] for index, plane in unaries.pixel_logits.items()},
            detected={index: mask[window] for index, mask in unaries.detected.items()},
        ),
    )


def iter_crops(benchmark):
    """Yield the centre of each case that has a boundary F1 there, mapped from new strokes."""
    for case in benchmark.cases:
        top, left = ((size - CROP_SIZE) // (2 * CELL_SIZE) * CELL_SIZE for size in case.truth.shape)
        truth = case.truth[top : top + CROP_SIZE, left : left + CROP_SIZE]
        if benchmark.scoring["compute_boundary_f1"](truth, truth) is None:
            continue
        strokes = simulate_strokes(case.truth, seed=3)
        posterior = mrf.segment(case.image, samples=strokes, sweeps=1).posterior
        fold = benchmark.get_fold(case, FOLD_COUNT)
        yield Crop(fold, case.group == "mosaic", crop_posterior(posterior, top, left), truth)


def score_crop(benchmark, crop, log_factors):
    """Return the objective, boundary F1 and accuracy, with the weights scaled by `log_factors`."""
    posterior = crop.posterior
    threads = ThreadPool(1)
    with patch.multiple(label_potentials, **scale_weights(log_factors)):
        chain = posterior.create_chain(posterior.find_uncertain_pixels(), 0, threads)
    initial_region_count = label(chain.labels + 1).max()
    for _ in range(SWEEP_COUNT):
        chain.sweep(threads)
    indices = chain.labels.copy()
    rows = np.repeat(np.arange(len(indices)), np.diff(chain.row_starts))
    indices[rows, chain.columns] = chain.marginal_sums.argmax(axis=1)
    labels = np.take(posterior.model.texture_ids, indices, mode="clip")
    boundary_f1 = benchmark.scoring["compute_boundary_f1"](crop.truth, labels)
    accuracy = (labels == crop.truth)[crop.truth > 0].mean()
    fragmentation = max(np.log((label(labels).max() + 5) / (initial_region_count + 5)), 0)
    objective = boundary_f1 + ACCURACY_WEIGHT * accuracy - FRAGMENTATION_WEIGHT * fragmentation
    return objective, boundary_f1, accuracy


def scale_weights(log_factors):
    """Return both sets of weights by name, scaled by `log_factors` of shape (2, weights)."""
    names = ("TEXTURE_WEIGHTS", "COLOUR_WEIGHTS")
    return {
        name: SamplerWeights(*(np.exp(row) * getattr(label_potentials, name)).round(2).tolist())
        for name, row in zip(names, log_factors, strict=True)
    }


def fit_log_factors(benchmark, crops):
    """Fit the texture weights on mosaics and the colour weights on photos, by mirrored sampling."""
    rng = np.random.default_rng(0)
    log_factors = np.zeros((2, len(SamplerWeights._fields)))
    for generation in range(GENERATION_COUNT):
        for row, is_mosaic in enumerate((True, False)):
            candidates = [crop for crop in crops if crop.is_mosaic == is_mosaic]
            directions = np.zeros((DIRECTION_COUNT, *log_factors.shape))
            directions[:, row] = rng.normal(0, STEP_SIZE, directions[:, row].shape)
            gains = np.zeros(DIRECTION_COUNT)
            for index, direction in enumerate(directions):
                for crop_index in rng.permutation(len(candidates))[:BATCH_SIZE]:
                    for sign in (1, -1):
                        trial = log_factors + sign * direction
                        objective, _, _ = score_crop(benchmark, candidates[crop_index], trial)
                        gains[index] += sign * objective
            learning_rate = (1 - generation / GENERATION_COUNT) / DIRECTION_COUNT**0.5
            log_factors += learning_rate * np.tensordot(
                gains / np.linalg.norm(gains), directions, 1
            )
    return log_factors


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bench", type=Path)
    benchmark = Benchmark(parser.parse_args().bench)
    crops = list(iter_crops(benchmark))
    fitted = np.array([
        fit_log_factors(benchmark, [crop for crop in crops if crop.fold != fold])
        for fold in range(FOLD_COUNT)
    ])  # fmt: skip
    for title, factors in (("Current", 0 * fitted), ("Refitted without the source", fitted)):
        scores = np.array([score_crop(benchmark, crop, factors[crop.fold]) for crop in crops])
        for kind, is_mosaic in (("photos", False), ("mosaics", True)):
            _, boundary_f1, accuracy = scores[[c.is_mosaic == is_mosaic for c in crops]].mean(
                axis=0
            )
            print(f"{title}, {kind}: boundary F1 {boundary_f1:.3f}, accuracy {accuracy:.2%}")
    for name, weights in scale_weights(fitted.mean(axis=0)).items():
        print(name, "=", weights)


if __name__ == "__main__":
    main()
