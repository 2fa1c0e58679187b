"""Estimation of a scene's class priors by EM, as the annotated areas do not reflect them."""

import numpy as np

from napari_mrfseg._typing import Floats
from napari_mrfseg.arrays.cells import softmax
from napari_mrfseg.arrays.subsampling import subsample
from napari_mrfseg.segmentation.classifiers.mlp import MLPClassifier
from napari_mrfseg.segmentation.classifiers.unary_model import BACKGROUND_SAMPLE_COUNT
from napari_mrfseg.segmentation.unaries.terms import INITIAL_WEIGHTS, UnaryTerms, UnaryWeights

ITERATION_COUNT = 3
COLOUR_ITERATION_COUNT = 8
UNIFORM_WEIGHT = 0.05  # of a uniform prior that is mixed in, so that no class reaches 0


def compute_initial_logits(windows: list[UnaryTerms]) -> list[Floats]:
    """Return the logits of each window of an image, from the model's MLP before self-training."""
    mlp = windows[0].unary_model.mlp
    log_class_priors = estimate_log_class_priors(windows, mlp, INITIAL_WEIGHTS)
    return [terms.compute_logits(mlp, INITIAL_WEIGHTS, log_class_priors) for terms in windows]


def estimate_log_class_priors(
    windows: list[UnaryTerms], mlp: MLPClassifier, weights: UnaryWeights
) -> Floats:
    """Estimate the log fraction of each texture in `windows` from the weighted unary terms."""
    cells_per_window = BACKGROUND_SAMPLE_COUNT // len(windows)
    parts = []
    for terms in windows:
        logits = terms.get_weighted_terms(mlp, weights).logits
        cells = subsample(np.flatnonzero(terms.scene.cell_weights), cells_per_window)
        parts.append(logits.reshape(len(logits), -1).take(cells, 1))
    return _run_em(np.hstack(parts), ITERATION_COUNT)


def estimate_colour_log_class_priors(windows: list[UnaryTerms]) -> Floats:
    """Estimate the log fraction of each texture in `windows` from pixel colours alone."""
    classifier = windows[0].unary_model.small_objects
    pixels_per_window = BACKGROUND_SAMPLE_COUNT // len(windows)
    parts = []
    for terms in windows:
        flat_indices = terms.scene.sample_valid_indices(pixels_per_window)
        parts.append(classifier.compute_log_likelihoods(terms.components, flat_indices))
    return _run_em(np.hstack(parts), COLOUR_ITERATION_COUNT)


def _run_em(logits: Floats, iteration_count: int) -> Floats:
    """Estimate log class priors from `logits` of shape (classes, samples)."""
    class_count, sample_count = logits.shape
    likelihoods = softmax(logits)
    priors = np.ones(class_count, np.float32)
    for _ in range(iteration_count):
        normalisers = priors @ likelihoods
        mean_posteriors = priors * (likelihoods @ (1 / normalisers)) / max(sample_count, 1)
        priors[:] = (1 - UNIFORM_WEIGHT) * mean_posteriors + UNIFORM_WEIGHT / class_count
    return np.log(priors)
