"""The final unary potentials of a scene, which the Gibbs sampler then refines."""

from dataclasses import dataclass, field, replace

import numpy as np
lazy from scipy import ndimage

from napari_mrfseg._typing import Floats, Mask
from napari_mrfseg.arrays.cells import blur_binomial, compute_cell_means, upsample_bilinear
from napari_mrfseg.segmentation.classifiers.small_objects.classifier import compute_margin
from napari_mrfseg.segmentation.unaries import calibration
from napari_mrfseg.segmentation.unaries.class_priors import compute_initial_logits
from napari_mrfseg.segmentation.unaries.self_training import UnaryAdaptation
from napari_mrfseg.segmentation.unaries.terms import UnaryTerms

DEFAULT_INVERSE_TEMPERATURE = 0.5  # of logits that are not calibrated yet
MLP_PROBABILITY_FLOOR = 0.02
ROWS_PER_TASK = 256

# The terms of the log odds of a small-object class that is classified by colour.
MIN_OBJECT_SCORE = 0.05
SMOOTHED_MARGIN_WEIGHT = 0.13  # of its margin in the smoothed logits
CELL_MARGIN_WEIGHT = 0.5  # of its margin in the MLP's unsmoothed log probabilities
COLOUR_ODDS_WEIGHT = 2.2
PRIOR_ODDS_WEIGHT = 0.4

# Classes with a detector. A stand is a large region of such a class.
MIN_DETECTED_LOG_ODDS = -3.0  # above it, a detector decides the pixel and the sampler does not
MIN_STAND_CELLS = 7  # in width
MIN_STAND_CONTRAST = 0.5  # from the background's luminance, 0, to the objects', 1
DETECTOR_SMOOTHING_SIGMA = 2.0  # pixels of blur on the log odds, per unit of smoothness above 1


@dataclass(frozen=True, eq=False)
class UnaryPotentials:
    """The logits of each texture, and their calibration.

    Attributes
    ----------
    logits : ndarray of float32, shape (textures, cell rows, cell cols)
    pixel_logits : dict of arrays of shape (rows, cols)
        By texture index, a term that is added at each pixel for a class of small objects.
    inverse_temperature : ndarray of float32, shape (cell rows, cell cols), or None
        The factor that calibrates the logits.
    in_distribution_probability : ndarray of float32, shape (cell rows, cell cols), or None
        The probability that a cell belongs to any known class.
    detected : dict of bool arrays of shape (rows, cols)
        By texture index, the pixels that an object detector decides.
    mlp_logits : ndarray of float32, shape (textures, cell rows, cell cols), or None
        The MLP's log probabilities, not smoothed. They help the sampler to locate boundaries.
    """

    logits: Floats
    pixel_logits: dict[int, Floats] = field(default_factory=dict)
    inverse_temperature: Floats | None = None
    in_distribution_probability: Floats | None = None
    detected: dict[int, Mask] = field(default_factory=dict)
    mlp_logits: Floats | None = None

    def compute_cell_logits(self) -> Floats:
        """Return `logits` plus the cell means of `pixel_logits`."""
        logits = self.logits.copy()
        for index, plane in self.pixel_logits.items():
            logits[index] += compute_cell_means(plane[None])[0]
        return logits

    def compute_pixel_logits(self, top: int, bottom: int, width: int) -> Floats:
        """Return the total logits of a strip, of shape (textures, bottom - top, width)."""
        logits = upsample_bilinear(self.logits, top, bottom, width)
        for index, plane in self.pixel_logits.items():
            logits[index] += plane[top:bottom]
        return logits

    def upsample_inverse_temperature(self, top: int, bottom: int, width: int) -> Floats | float:
        """Return the factor that calibrates `compute_pixel_logits` for the same strip."""
        if self.inverse_temperature is None:
            return DEFAULT_INVERSE_TEMPERATURE
        return upsample_bilinear(self.inverse_temperature[None], top, bottom, width)


def compute_unary_potentials(terms: UnaryTerms, adaptation: UnaryAdaptation) -> UnaryPotentials:
    """Combine the `terms` of a scene with the `adaptation` of its image, and calibrate them."""
    mlp = adaptation.mlp
    log_class_priors = adaptation.log_class_priors
    colour_log_class_priors = adaptation.colour_log_class_priors
    if mlp is None or log_class_priors is None or colour_log_class_priors is None:
        return UnaryPotentials(compute_initial_logits([terms])[0])
    logits = terms.compute_logits(mlp, terms.final_weights, log_class_priors)
    weighted = terms.get_weighted_terms(mlp, terms.final_weights)
    features = calibration.compute_calibration_features(terms, weighted, logits)
    inverse_temperature, in_distribution_probability = calibration.predict_calibration(features)
    unaries = UnaryPotentials(
        logits,
        inverse_temperature=inverse_temperature,
        in_distribution_probability=in_distribution_probability,
        mlp_logits=np.log(weighted.probabilities + MLP_PROBABILITY_FLOOR),
    )
    unaries = _apply_colour_odds(
        unaries,
        terms,
        mlp_probabilities=weighted.probabilities,
        log_class_priors=colour_log_class_priors,
    )
    return _apply_detectors(unaries, terms)


def _apply_colour_odds(
    unaries: UnaryPotentials,
    terms: UnaryTerms,
    *,
    mlp_probabilities: Floats,
    log_class_priors: Floats,
) -> UnaryPotentials:
    """Classify the small-object classes that have no detector by the colour of each pixel."""
    classifier = terms.unary_model.small_objects
    scores = classifier.object_scores / np.float32(max(terms.smoothness, 1) ** 2)
    scores[[detector.texture_index for detector in classifier.detectors]] = 0
    texture_indices = np.flatnonzero(scores > MIN_OBJECT_SCORE)
    if not len(texture_indices):
        return unaries
    logits = unaries.logits - terms.priors.cell_potentials
    cell_log_probabilities = np.log(mlp_probabilities + 0.01)
    for index in texture_indices.tolist():
        prior_log_odds = log_class_priors[index] - np.log1p(-np.exp(log_class_priors[index]))
        logits[index] += scores[index] * (
            CELL_MARGIN_WEIGHT * compute_margin(cell_log_probabilities, index)
            - (1 - SMOOTHED_MARGIN_WEIGHT) * compute_margin(logits, index)
            + PRIOR_ODDS_WEIGHT * prior_log_odds
        )
    pixel_logits = np.empty((len(texture_indices), *terms.scene.shape), np.float32)
    weights = COLOUR_ODDS_WEIGHT * scores[texture_indices, None, None]

    def fill_strip(top: int, bottom: int) -> None:
        log_odds = classifier.compute_log_odds(
            terms.components, texture_indices, top=top, bottom=bottom
        )
        np.multiply(log_odds, weights, out=pixel_logits[:, top:bottom])

    terms.threads.map_ranges(fill_strip, terms.scene.shape[0], ROWS_PER_TASK)
    return replace(
        unaries,
        logits=logits + terms.priors.cell_potentials,
        pixel_logits=dict(zip(texture_indices.tolist(), pixel_logits, strict=True)),
    )


def _apply_detectors(unaries: UnaryPotentials, terms: UnaryTerms) -> UnaryPotentials:
    """Set the calibrated margin of each class with a detector to that detector's log odds."""
    detectors = terms.unary_model.small_objects.detectors
    if not detectors:
        return unaries
    height, width = terms.scene.shape
    detected_indices = [detector.texture_index for detector in detectors]
    cell_logits = unaries.logits - terms.priors.cell_potentials
    logits = cell_logits.copy()
    logits[detected_indices] = 0
    without_priors = replace(unaries, logits=logits)
    max_other_logits = np.empty(terms.scene.shape, np.float32)

    def fill_strip(top: int, bottom: int) -> None:
        strip = without_priors.compute_pixel_logits(top, bottom, width)
        max_other_logits[top:bottom] = np.delete(strip, detected_indices, axis=0).max(axis=0)

    terms.threads.map_ranges(fill_strip, height, ROWS_PER_TASK)
    inverse_temperature = unaries.upsample_inverse_temperature(0, height, width)
    cell_luminance = blur_binomial(compute_cell_means(terms.components[:1]))[0]
    pixel_logits = dict(unaries.pixel_logits)
    detected = {}
    for detector in detectors:
        index = detector.texture_index
        log_odds = detector.compute_log_odds(terms.components[0], terms.threads)
        # The detector expects small objects, so stands are taken from the per-cell logits. Those
        # also merge dense small objects, so a stand must have the objects' luminance.
        cell_margins = compute_margin(cell_logits, index)
        cell_margins[detector.compute_contrast(cell_luminance) < MIN_STAND_CONTRAST] = -1
        stand_margins = ndimage.grey_opening(cell_margins, MIN_STAND_CELLS)[None]
        stand_odds = (upsample_bilinear(stand_margins, 0, height, width) * inverse_temperature)[0]
        np.maximum(log_odds, stand_odds, out=log_odds, where=stand_odds > 0)
        if terms.smoothness > 1:
            sigma = DETECTOR_SMOOTHING_SIGMA * (terms.smoothness - 1)
            log_odds = ndimage.gaussian_filter(log_odds, sigma)
        pixel_logits[index] = max_other_logits + (log_odds[None] / inverse_temperature)[0]
        detected[index] = log_odds > MIN_DETECTED_LOG_ODDS
    return replace(
        unaries,
        logits=logits + terms.priors.cell_potentials,
        pixel_logits=pixel_logits,
        detected=detected,
    )
