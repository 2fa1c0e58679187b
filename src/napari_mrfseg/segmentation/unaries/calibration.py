"""Calibration of the unary potentials, from cross-validation on the user's strokes and novelty.

Two linear models read the calibration features. One predicts the log inverse temperature of the
logits, and the other the log odds that a cell belongs to any known class. Their weights are the
same for every image; `benchmarks/calibration.py` fits them.
"""

import numpy as np

from napari_mrfseg._typing import Floats
from napari_mrfseg.arrays.cells import find_maximum, softmax, upsample_nearest
from napari_mrfseg.segmentation.classifiers.novelty import NOVELTY_STRIDE
from napari_mrfseg.segmentation.unaries.terms import WIDE_SIGMA, UnaryTerms, WeightedTerms

# Each is one number for the scene, or an array of shape (cell rows, cell cols).
type CalibrationFeatures = dict[str, Floats | float]

DISTANCE_SIGMA = 16.0  # pixels
MAX_CLASS_COUNT = 12  # the most that the weights were fitted on
MAX_LOGIT_MARGIN = 40
MAX_PREDICTION = 20  # in absolute value, of both linear models
LOG_INVERSE_TEMPERATURE_WEIGHTS = {
    "intercept": -0.52,
    "texture_accuracy": 0.5,
    "colour_accuracy": 0.33,
    "log_class_count": 0.12,
    "margin": 0.24,
    "prototype_distance": -0.42,
    "object_score": -0.32,
    "has_annotations": -0.24,
    "stroke_proximity": 0.16,
    "mean_residual": -0.1,
    "excess_distance": -0.17,
}
IN_DISTRIBUTION_WEIGHTS = {
    "intercept": 1.36,
    "texture_accuracy": 0.81,
    "colour_separability": 0.56,
    "excess_distance": -0.95,
    "mean_residual": -1.18,
    "stroke_proximity": 0.58,
    "has_annotations": -0.41,
}


def compute_calibration_features(
    terms: UnaryTerms, weighted: WeightedTerms, logits: Floats
) -> CalibrationFeatures:
    """Compute the inputs of `predict_calibration`, for the final `logits` of a scene."""
    unary_model = terms.unary_model
    novelty = unary_model.novelty
    small_objects = unary_model.small_objects
    probabilities = softmax(logits)

    def upsample_to_cells(plane: Floats) -> Floats:
        return upsample_nearest(plane, logits.shape[1:], NOVELTY_STRIDE)

    def smooth_distances(plane: Floats, sigma: float) -> Floats:
        return np.asarray(terms.edge_filter.smooth(upsample_to_cells(plane)[None], sigma)[0])

    distances = novelty.compute_distances(terms.features, terms.threads)
    strided_probabilities = probabilities[:, ::NOVELTY_STRIDE, ::NOVELTY_STRIDE]
    predicted_class_distances = (distances * strided_probabilities).sum(axis=0)
    expected_distances = np.tensordot(novelty.within_class_distances, strided_probabilities, 1)
    mean_residuals = novelty.compute_mean_residual(
        terms.features,
        examples=unary_model.examples,
        probabilities=probabilities,
        threads=terms.threads,
    )
    argmax, max_logits = find_maximum(logits)
    other_logits = logits.copy()
    np.put_along_axis(other_logits, argmax[None], -np.inf, axis=0)
    colour_accuracy = small_objects.cross_validated_accuracy
    return {
        "intercept": 1.0,
        "texture_accuracy": novelty.cross_validated_accuracy,
        "colour_accuracy": colour_accuracy,
        "colour_separability": unary_model.colour_separability,
        "log_class_count": float(np.log(min(len(logits), MAX_CLASS_COUNT))),
        "has_annotations": float(bool(terms.annotated_ids)),
        "margin": np.log1p(np.minimum(max_logits - other_logits.max(axis=0), MAX_LOGIT_MARGIN)),
        "object_score": float(small_objects.object_scores.max() * max(colour_accuracy, 0) ** 2),
        # On the image, to the strokes of the predicted class.
        "stroke_proximity": (weighted.proximities * probabilities).sum(axis=0),
        # In feature space, to the nearest prototype of any class.
        "prototype_distance": smooth_distances(distances.min(axis=0), DISTANCE_SIGMA),
        # To the predicted class, beyond the distance between that class's own strokes.
        "excess_distance": smooth_distances(
            predicted_class_distances - expected_distances, WIDE_SIGMA
        ),
        "mean_residual": upsample_to_cells(mean_residuals),
    }


def predict_calibration(features: CalibrationFeatures) -> tuple[Floats, Floats]:
    """Return the inverse temperature and the in-distribution probability of each cell."""

    def predict(weights: dict[str, float]) -> Floats:
        total = sum(weight * features[name] for name, weight in weights.items())
        return np.asarray(np.clip(total, -MAX_PREDICTION, MAX_PREDICTION))

    inverse_temperature = np.exp(predict(LOG_INVERSE_TEMPERATURE_WEIGHTS))
    return inverse_temperature, 1 / (1 + np.exp(-predict(IN_DISTRIBUTION_WEIGHTS)))
