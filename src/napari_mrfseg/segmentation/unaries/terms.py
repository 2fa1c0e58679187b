"""The terms of the unary potentials and their weighted sum. All are local, so they suit tiles."""

from typing import NamedTuple

import numpy as np

from napari_mrfseg._typing import Floats
from napari_mrfseg.arrays.cells import softmax
from napari_mrfseg.features.cache import FeatureCache
from napari_mrfseg.preprocessing.scene import Scene
from napari_mrfseg.segmentation.classifiers.mlp import MLPClassifier
from napari_mrfseg.segmentation.model import Model
from napari_mrfseg.segmentation.priors import Priors
from napari_mrfseg.segmentation.unaries.proximity import (
    compute_colour_gradient,
    compute_log_proximity,
)
from napari_mrfseg.segmentation.unaries.smoothing import DomainTransformFilter


class UnaryWeights(NamedTuple):
    """The weight of each term in the logits. Sigmas are in pixels, at a smoothness of 1."""

    mlp: float  # the MLP's log probabilities, smoothed by `mlp_sigma`
    mlp_sigma: float
    wide_mlp: float  # the same, smoothed by `WIDE_SIGMA`
    histograms: float
    proximity: float  # to the strokes of each texture
    class_priors: float
    mean_field: float = 0.0  # the probabilities of the cells within `mean_field_sigma`
    mean_field_sigma: float = 0.0


class WeightedTerms(NamedTuple):
    """Arrays of shape (textures, cell rows, cell cols), for one MLP and one set of weights."""

    logits: Floats  # without priors and mean-field iterations
    probabilities: Floats  # the MLP's, not smoothed
    proximities: Floats  # from `compute_log_proximity`; 0 for a texture without annotations


INITIAL_WEIGHTS = UnaryWeights(
    mlp=1.0, mlp_sigma=28.0, wide_mlp=0.0, histograms=0.4, proximity=0.7, class_priors=0.8
)
# The final weights are interpolated between these two by `UnaryModel.colour_separability`.
TEXTURE_WEIGHTS = UnaryWeights(
    mlp=1.2,
    mlp_sigma=6.0,
    wide_mlp=0.55,
    histograms=0.6,
    proximity=1.3,
    class_priors=0.55,
    mean_field=7.0,
    mean_field_sigma=30.0,
)
COLOUR_WEIGHTS = UnaryWeights(
    mlp=0.5,
    mlp_sigma=16.0,
    wide_mlp=0.45,
    histograms=1.1,
    proximity=0.8,
    class_priors=1.1,
    mean_field=3.0,
    mean_field_sigma=12.0,
)
HISTOGRAM_SIGMA = 3.0  # pixels
WIDE_SIGMA = 48.0
MEAN_FIELD_ITERATION_COUNT = 3
PROBABILITY_FLOOR = 1e-3


class UnaryTerms:
    """Computes the per-cell logits of one scene, which may be a window of an image.

    Parameters
    ----------
    scene : Scene
        Preprocessed.
    model : Model
        A trained model.
    cache : FeatureCache
    annotated_ids : tuple of int
        The textures that are annotated anywhere on the image.
    priors : Priors
    smoothness : float
        A factor on every sigma, and on the mean-field weight.

    Attributes
    ----------
    is_annotated : ndarray of bool, shape (textures,)
        Which textures are in `annotated_ids`.
    annotated_cells : ndarray of bool, shape (len(annotated_ids), cell rows, cell cols)
    final_weights : UnaryWeights
        The weights after self-training.
    """

    def __init__(
        self,
        scene: Scene,
        model: Model,
        cache: FeatureCache,
        *,
        annotated_ids: tuple[int, ...],
        priors: Priors,
        smoothness: float,
    ) -> None:
        assert model.evidence is not None
        self.scene = scene
        self.unary_model = model.evidence
        self.annotated_ids = annotated_ids
        self.priors = priors
        self.smoothness = smoothness
        self.threads = cache.threads
        self.components = cache.quantise(scene, model.palette).components
        self.features = cache.get_features(scene, model.palette)
        self.edge_filter = DomainTransformFilter(self.features.cell_colours, self.threads)
        self._gradient = compute_colour_gradient(self.features.cell_colours)
        self.is_annotated = np.isin(model.texture_ids, annotated_ids)
        self.annotated_cells = scene.get_annotated_cells(annotated_ids)
        histograms = self.unary_model.histograms
        log_likelihoods = histograms.compute_cell_log_likelihoods(self.components, self.threads)
        self.histogram_logits = self._smooth(log_likelihoods, HISTOGRAM_SIGMA)
        interpolate = self.unary_model.interpolate_parameter
        self.final_weights = UnaryWeights(
            *map(interpolate, TEXTURE_WEIGHTS, COLOUR_WEIGHTS, strict=True)
        )
        self._last_weighted: dict[tuple[MLPClassifier, UnaryWeights], WeightedTerms] = {}

    def compute_logits(
        self, mlp: MLPClassifier, weights: UnaryWeights, log_class_priors: Floats
    ) -> Floats:
        """Sum all terms and priors, and apply mean-field iterations of a Potts model."""
        prior_term = weights.class_priors * log_class_priors[:, None, None]
        independent_logits = self.get_weighted_terms(mlp, weights).logits + prior_term
        independent_logits = independent_logits + self.priors.cell_potentials
        logits = independent_logits
        for _ in range(MEAN_FIELD_ITERATION_COUNT if weights.mean_field else 0):
            probabilities = softmax(logits) * self.scene.cell_weights
            neighbourhood = self._smooth(probabilities, weights.mean_field_sigma)
            logits = independent_logits + weights.mean_field * self.smoothness * neighbourhood
            if self.priors.boundary_costs.any():
                # This changes the class of whole regions. The chain changes only single pixels.
                costs = np.minimum(self.priors.boundary_costs, weights.mean_field)
                logits -= np.tensordot(costs, neighbourhood, 1)
        return logits

    def get_weighted_terms(self, mlp: MLPClassifier, weights: UnaryWeights) -> WeightedTerms:
        """Return the weighted sum of the terms. The most recent one is cached."""
        key = mlp, weights
        if key not in self._last_weighted:
            self._last_weighted = {key: self._compute_weighted_terms(mlp, weights)}
        return self._last_weighted[key]

    def _compute_weighted_terms(self, mlp: MLPClassifier, weights: UnaryWeights) -> WeightedTerms:
        probabilities = mlp.predict_probabilities(self.features.channels, self.threads)
        logits = weights.mlp * self._pool_log_probabilities(probabilities, weights.mlp_sigma)
        logits += weights.histograms * self.histogram_logits
        if weights.wide_mlp:
            logits += weights.wide_mlp * self._pool_log_probabilities(probabilities, WIDE_SIGMA)
        proximities = np.zeros_like(logits)
        if self.annotated_cells.any():
            log_ratios = compute_log_proximity(
                self.annotated_cells,
                probabilities[self.is_annotated],
                gradient=self._gradient,
                threads=self.threads,
            )
            proximities[self.is_annotated] = log_ratios
            # Centred, so that a texture with samples only from another image is not penalised.
            logits[self.is_annotated] += weights.proximity * (log_ratios - log_ratios.mean(axis=0))
        return WeightedTerms(logits, probabilities, proximities)

    def _pool_log_probabilities(self, probabilities: Floats, sigma: float) -> Floats:
        """Return the log of the edge-preserving local mean of `probabilities` over valid pixels."""
        sums = self._smooth(probabilities * (self.scene.cell_weights + 1e-6), sigma)
        return np.asarray(np.log(sums / sums.sum(axis=0) + PROBABILITY_FLOOR))

    def _smooth(self, planes: Floats, sigma: float) -> Floats:
        return self.edge_filter.smooth(planes, sigma * self.smoothness)
