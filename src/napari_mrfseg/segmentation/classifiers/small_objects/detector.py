"""Detection of small objects and thin lines in greyscale images, at pixel resolution.

The first stage is a logistic regression on `compute_features`, fitted to the annotations. Strokes
cover the interiors of a few objects, so they show neither where an object ends nor how common the
objects are, and no fixed threshold on that stage gives the right area. The second stage is a small
multilayer perceptron that turns the first stage's output, and statistics of how well it separates
the strokes, into calibrated log odds. Its weights are the same for every image:
`benchmarks/fit_object_refiner.py` fits them on simulated scenes.
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from napari_mrfseg._typing import Array, Floats
from napari_mrfseg.arrays.windows import Window
from napari_mrfseg.segmentation.classifiers.small_objects import refiner_weights as refiner
from napari_mrfseg.segmentation.classifiers.small_objects.features import (
    COHERENCE_INDEX,
    FEATURE_COUNT,
    FEATURE_HALO,
    apply_sigmoid,
    compute_context,
    compute_features,
    map_tiles,
)
from napari_mrfseg.stored import Key
from napari_mrfseg.threads import ThreadPool

STATISTIC_COUNT = 12
FALSE_POSITIVE_INDEX = 3
RIDGE_PENALTY = 1e-3
NEWTON_STEP_COUNT = 6
BACKGROUND_QUANTILE = 0.4  # of the surroundings, from the side opposite the objects that they hold
# Thresholding calibrated probabilities at 0.5 underestimates the area of a rare class.
AREA_BIAS = 0.4


@dataclass(frozen=True, eq=False)
class ObjectDetector:
    """The first stage for the texture `texture_index`, and the second stage's statistics."""

    texture_index: Annotated[int, Key("texture_index")]
    background_level: Annotated[float, Key("background_level")]
    object_level: Annotated[float, Key("object_level")]
    weights: Annotated[Floats, Key("weights", (FEATURE_COUNT + 1,))]  # the last is the intercept
    statistics: Annotated[Floats, Key("statistics", (STATISTIC_COUNT,))]

    @property
    def false_positive_rate(self) -> float:
        """The first stage's mean probability on the strokes of the other classes."""
        return float(self.statistics[FALSE_POSITIVE_INDEX] ** 2)

    def validate(self) -> None:
        """Raise `ValueError` if `compute_contrast` would divide by zero."""
        if not 0 < abs(self.object_level - self.background_level) < np.inf:
            raise ValueError("object_level and background_level must be finite and differ.")

    def compute_log_odds(self, luminance: Floats, threads: ThreadPool) -> Floats:
        """Return the log odds of the object class at each pixel of `luminance`."""
        log_odds = np.empty(luminance.shape, np.float32)
        pixel_weights = refiner.HIDDEN_WEIGHTS[:, :-STATISTIC_COUNT]
        statistic_weights = refiner.HIDDEN_WEIGHTS[:, -STATISTIC_COUNT:]
        hidden_bias = refiner.HIDDEN_BIAS + statistic_weights @ self.statistics

        def process_tile(tile: Window, padded: Window) -> None:
            context = self.compute_context(luminance[padded])
            hidden = pixel_weights @ context.reshape(len(context), -1)
            hidden += hidden_bias[:, None]
            output = refiner.OUTPUT_WEIGHTS @ np.maximum(hidden, 0, out=hidden)
            output = output.reshape(context.shape[1:]) + (refiner.OUTPUT_BIAS + AREA_BIAS)
            height, width = log_odds[tile].shape
            output = output[tile[0].start - padded[0].start :, tile[1].start - padded[1].start :]
            log_odds[tile] = output[:height, :width]

        map_tiles(process_tile, luminance.shape, halo=2 * FEATURE_HALO, threads=threads)
        return log_odds

    def compute_contrast(self, luminance: Floats) -> Floats:
        """Scale `luminance` so that the background is 0 and the objects are 1."""
        return _scale_luminance(luminance, self.background_level, self.object_level)

    def compute_context(self, luminance: Floats) -> Floats:
        """Run the first stage and return the second stage's input planes."""
        features = compute_features(self.compute_contrast(luminance))
        logits = np.tensordot(self.weights[:-1], features, 1) + self.weights[-1]
        return compute_context(features, logits)


@dataclass(frozen=True)
class TrainingPixels:
    """The luminance of one image, and flat indices of the three kinds of training pixel in it."""

    luminance: Floats
    objects: Array
    other_classes: Array
    unlabelled: Array


def fit_detector(
    texture_index: int, images: list[TrainingPixels], surroundings: Floats
) -> ObjectDetector:
    """Fit the first stage. `surroundings` holds blurred luminances from around the strokes.

    Unlabelled pixels serve as negatives too, so background that no stroke covers is rejected.
    """
    object_luminances = [image.luminance.take(image.objects) for image in images]
    object_level = float(np.concatenate(object_luminances).mean())
    is_brighter = object_level > np.median(surroundings)
    quantile = BACKGROUND_QUANTILE if is_brighter else 1 - BACKGROUND_QUANTILE
    background_level = float(np.quantile(surroundings, quantile))

    feature_parts = []
    kind_parts = []
    for image in images:
        groups = image.objects, image.other_classes, image.unlabelled
        contrast = _scale_luminance(image.luminance, background_level, object_level)
        feature_parts.append(_sample_features(contrast, np.concatenate(groups)))
        kind_parts.append(np.repeat(range(3), [len(group) for group in groups]))
    features = np.concatenate(feature_parts)
    kinds = np.concatenate(kind_parts)
    is_object, is_other, is_unlabelled = (kinds == kind for kind in range(3))
    design = np.c_[features, np.ones(len(features))]
    sample_weights = (np.array([0.5, 0.25, 0.25]) / np.bincount(kinds))[kinds]
    logits = design @ _fit_logistic(design, is_object, sample_weights)

    # Refit without the negatives that are probably objects. Annotated ones keep half their weight:
    # a background stroke may cross objects by accident, or correct a false detection on purpose.
    retained = apply_sigmoid(2 * (np.quantile(logits[is_object], 0.2) - logits))
    sample_weights *= np.choose(kinds, [np.ones_like(retained), (1 + retained) / 2, retained])
    sample_weights[~is_object] *= 0.5 / sample_weights[~is_object].sum()
    weights = _fit_logistic(design, is_object, sample_weights)
    logits = design @ weights
    statistics = _compute_statistics(
        object_features=features[is_object],
        object_logits=logits[is_object],
        other_logits=logits[is_other],
        unlabelled_logits=logits[is_unlabelled],
    )
    return ObjectDetector(
        texture_index=texture_index,
        background_level=background_level,
        object_level=object_level,
        weights=weights.astype(np.float32),
        statistics=statistics,
    )


def _scale_luminance(luminance: Floats, background_level: float, object_level: float) -> Floats:
    return np.asarray((luminance - background_level) / (object_level - background_level))


def _sample_features(contrast: Floats, indices: Array) -> Floats:
    """Return features of shape (len(indices), FEATURE_COUNT) at the flat `indices`."""
    rows, cols = np.divmod(indices, contrast.shape[1])
    samples = np.empty((len(indices), FEATURE_COUNT), np.float32)

    def process_tile(tile: Window, padded: Window) -> None:
        inside = (rows >= tile[0].start) & (rows < tile[0].stop)
        inside &= (cols >= tile[1].start) & (cols < tile[1].stop)
        if inside.any():
            features = compute_features(contrast[padded])
            local_rows = rows[inside] - padded[0].start
            samples[inside] = features[:, local_rows, cols[inside] - padded[1].start].T

    map_tiles(process_tile, contrast.shape, halo=FEATURE_HALO, threads=ThreadPool(1))
    return samples


def _fit_logistic(design: Array, targets: Array, sample_weights: Array) -> Array:
    """Fit a ridge logistic regression by Newton's method. The last column is the intercept's."""
    penalties = np.r_[np.full(FEATURE_COUNT, RIDGE_PENALTY), 1e-6]
    weights = np.zeros(len(penalties))
    for _ in range(NEWTON_STEP_COUNT):
        predictions = apply_sigmoid(design @ weights)
        gradient = design.T @ (sample_weights * (predictions - targets)) + penalties * weights
        hessian = (design.T * (sample_weights * predictions * (1 - predictions))) @ design
        weights -= np.linalg.solve(hessian + np.diag(penalties), gradient)
    return weights


def _compute_statistics(
    *, object_features: Floats, object_logits: Array, other_logits: Array, unlabelled_logits: Array
) -> Floats:
    """Summarise the first stage's margins and positive rates, and the objects' size and shape."""
    object_median = np.median(object_logits)
    negatives = other_logits, unlabelled_logits
    statistics = [
        np.tanh(object_median / 6),
        np.tanh(np.quantile(object_logits, 0.15) / 4),
        np.tanh(np.median(other_logits) / 6),
        *(np.sqrt(apply_sigmoid(logits).mean()) for logits in negatives),
        *(np.sqrt(apply_sigmoid(2 * (logits - object_median)).mean()) for logits in negatives),
        min(object_features[:, 1].std(), 1),
        *object_features[:, 1:4].mean(axis=0),
        min(object_features[:, COHERENCE_INDEX].mean(), 2),
    ]
    return np.array(statistics, np.float32)
