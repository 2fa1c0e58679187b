"""The per-cell inputs from which the gate predicts where a stroke's texture is the true one.

The target is the stroke's texture. A cell's rival is its most probable other texture.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from napari_mrfseg._typing import Array, Floats, Mask
from napari_mrfseg.arrays.cells import find_maximum, softmax
from napari_mrfseg.features.filter_bank import FeatureMap
from napari_mrfseg.inference.refinement.geodesic import compute_geodesic
from napari_mrfseg.segmentation.classifiers.mlp import MLPClassifier
from napari_mrfseg.segmentation.unaries.smoothing import DomainTransformFilter
from napari_mrfseg.threads import ThreadPool

# Changing any constant or input in this module requires refitting the gate.
type GateInputs = dict[str, Floats | float]

MAX_MARGIN = 30.0
PROBABILITY_FLOOR = 0.003
DISTANCE_FLOOR = 4.0  # pixels
CELL_COUNT_FLOOR = 30
# The global classifier: examples per texture, and the fractions that strokes may replace.
GLOBAL_EXAMPLE_COUNT = 384
GLOBAL_TRAINING_STEPS = 100
MAX_CORRECTIVE_FRACTION = 0.7
HALF_WEIGHT_CELL_COUNT = 100  # corrective cells at which they make up half of the examples
NEW_STROKE_FRACTION = 0.125
# The local classifier: examples per class, and the distances in pixels that weight them.
LOCAL_EXAMPLE_COUNT = 768
LOCAL_TRAINING_STEPS = 60
LOCAL_RADIUS = 48.0
AMBIGUOUS_RADIUS = 100.0  # cells geodesically nearer to the stroke are unreliable negatives
ANNOTATED_NEGATIVE_STRIDE = 4  # every fourth negative is an annotated cell
REGION_RADIUS = 40.0  # the geodesic distance within which the mislabelled area is measured
FINE_SIGMA = 8.0
MEDIUM_SIGMA = 20.0
COARSE_SIGMA = 32.0


@dataclass(frozen=True, eq=False)
class StrokeContext:
    """The cells around one new stroke. Arrays have shape (textures, rows, cols) or (rows, cols).

    Attributes
    ----------
    stroke : ndarray of bool
    target_index : int
        The index of the stroke's texture.
    base_logits, boosts : ndarray of float32
        The calibrated logits of the base run, and what earlier steps have added to them.
    annotated, step_annotated : ndarray of bool
        The cells of all earlier annotations, and of the earlier steps' strokes alone.
    cell_weights : ndarray of float32
        Each cell's fraction of valid pixels.
    features : FeatureMap
    mlp : MLPClassifier
        The classifier of the base run's model.
    examples : ndarray of float32, shape (textures, examples, features)
        The training examples of the base run's model.
    threads : ThreadPool
    """

    stroke: Mask
    target_index: int
    base_logits: Floats
    boosts: Floats
    annotated: Mask
    step_annotated: Mask
    cell_weights: Floats
    features: FeatureMap
    mlp: MLPClassifier
    examples: Floats
    threads: ThreadPool

    @cached_property
    def logits(self) -> Floats:
        """The calibrated logits before the stroke."""
        return self.base_logits + self.boosts

    @cached_property
    def labels(self) -> Array:
        """Each cell's most probable texture index before the stroke."""
        return find_maximum(self.logits)[0]

    @cached_property
    def rival_indices(self) -> Array:
        """Each cell's most probable texture index other than `target_index`."""
        logits = self.logits.copy()
        logits[self.target_index] = -np.inf
        return find_maximum(logits)[0]

    @cached_property
    def margin(self) -> Floats:
        """The calibrated log odds of the target against the rival, before the stroke."""
        return np.asarray(self.logits[self.target_index] - self.select_rival(self.logits))

    @cached_property
    def distance(self) -> Floats:
        """The chamfer distance from the stroke in pixels, up to twice `MAX_DISTANCE`."""
        return 2 * compute_geodesic(self.stroke, 0.5)

    @cached_property
    def smoother(self) -> DomainTransformFilter:
        """The edge-preserving filter of these cells."""
        return DomainTransformFilter(self.features.cell_colours, self.threads)

    def select_rival(self, arrays: Floats) -> Floats:
        """Return the value of each cell's rival in `arrays` of shape (textures, rows, cols)."""
        return arrays.take(self._flat_rival_indices)

    @cached_property
    def _flat_rival_indices(self) -> Array:
        cell_indices = np.arange(self.stroke.size).reshape(self.stroke.shape)
        return np.asarray(self.rival_indices.astype(np.intp) * self.stroke.size + cell_indices)


def compute_gate_inputs(context: StrokeContext) -> GateInputs:
    """Return the gate's inputs by name. Each is an array of cells, or one number for the stroke."""
    stroke = context.stroke
    label_counts = np.bincount(context.labels[stroke], minlength=len(context.logits))
    label_counts[context.target_index] = 0
    # Per texture, how much of the stroke contradicts it, relative to the most contradicted one.
    contradictions = (label_counts / label_counts.max(initial=1)).astype(np.float32)
    edges = _compute_edge_strength(context.features.cell_colours)
    colour_geodesic = compute_geodesic(context.stroke, 0.1 + 6 * edges)
    region_geodesic = compute_geodesic(
        context.stroke, 0.25 + 8 * (1 - contradictions[context.labels])
    )
    rng = np.random.default_rng(0)
    global_probabilities = _classify_globally(context, rng)
    local_probabilities = _classify_locally(
        context, np.minimum(colour_geodesic, 2 * region_geodesic), rng
    )
    return {
        "distance": _log_distance(context.distance),
        "edge_strength": np.log(edges + 0.05),
        "colour_geodesic": _log_distance(colour_geodesic),
        "colour_distance": np.log(_compute_colour_distance(context) + 0.3),
        "region_geodesic": _log_distance(region_geodesic),
        "rival_contradiction": contradictions[context.rival_indices],
        "stroke_area": float(np.log(stroke.sum())),
        "stroke_length": float(np.log1p(np.argwhere(stroke).var(axis=0).sum() ** 0.5)),
        "stroke_error_rate": float(label_counts.sum() / stroke.sum()),
        "region_area": float(np.log1p(np.count_nonzero(region_geodesic < REGION_RADIUS))),
        "corrected_area": float(np.log(CELL_COUNT_FLOOR + context.step_annotated.sum())),
        **_describe_current_map(context),
        **_describe_global_classifier(context, global_probabilities, edges),
        **_describe_local_classifier(context, local_probabilities),
    }


def _describe_current_map(context: StrokeContext) -> GateInputs:
    target = context.target_index
    labels = context.labels
    margin = _compress_margin(context.margin)
    stroke_margin = float(margin[context.stroke].mean())
    margin_costs = 0.1 + 3 * np.maximum(stroke_margin - margin, 0) + np.float32(3) * (margin > 0)
    base_margin = context.base_logits[target] - context.select_rival(context.base_logits)
    probabilities = context.smoother.smooth(softmax(context.logits), MEDIUM_SIGMA)
    boundaries = _compute_edge_strength(labels[None].astype(np.float32)) > 0
    depth = compute_geodesic(boundaries, 1)
    return {
        "margin": margin,
        "base_margin": _compress_margin(base_margin),
        "margin_geodesic": _log_distance(compute_geodesic(context.stroke, margin_costs)),
        "target_probability": _logit(probabilities[target]),
        "rival_probability": _logit(context.select_rival(probabilities)),
        "rival_boost": np.log1p(context.select_rival(context.boosts)),
        "target_distance": _log_distance(compute_geodesic(labels == target, 1)),
        "stroke_margin": stroke_margin,
        "stroke_depth": float(_log_distance(depth[context.stroke]).max()),
        "target_fraction": float(np.log(np.mean(labels == target) + 0.01)),
    }


def _describe_global_classifier(
    context: StrokeContext, probabilities: Floats, edges: Floats
) -> GateInputs:
    def compute_log_odds(sigma: float) -> Floats:
        smoothed = context.smoother.smooth(probabilities, sigma) + PROBABILITY_FLOOR
        return np.asarray(np.log(smoothed[context.target_index] / context.select_rival(smoothed)))

    fine_log_odds = compute_log_odds(FINE_SIGMA)
    costs = 0.5 + 2 * (1 - probabilities) + 3 * edges
    annotation_distances = np.stack(
        list(map(compute_geodesic, context.annotated, costs, strict=True))
    )
    return {
        "global_log_odds": compute_log_odds(0),
        "fine_global_log_odds": fine_log_odds,
        "coarse_global_log_odds": compute_log_odds(COARSE_SIGMA),
        "target_annotation_geodesic": _log_distance(annotation_distances[context.target_index]),
        "rival_annotation_geodesic": _log_distance(context.select_rival(annotation_distances)),
        "stroke_global_log_odds": float(fine_log_odds[context.stroke].mean()),
    }


def _describe_local_classifier(context: StrokeContext, probabilities: Floats) -> GateInputs:
    similarity = _logit(probabilities[0])
    fine_similarity, fine_dissimilarity = _logit(
        context.smoother.smooth(probabilities[:2], FINE_SIGMA)
    )
    geodesic = compute_geodesic(context.stroke, 0.05 + 3 * (1 - probabilities[0]))
    return {
        "similarity": similarity,
        "fine_similarity": fine_similarity,
        "fine_dissimilarity": fine_dissimilarity,
        "similarity_geodesic": _log_distance(geodesic),
        "stroke_similarity": float(similarity[context.stroke].mean()),
    }


def _classify_globally(context: StrokeContext, rng: np.random.Generator) -> Floats:
    """Fine-tune the base classifier with extra weight on the corrective strokes, and apply it."""
    texture_count, example_count, _ = context.examples.shape
    indices = np.arange(GLOBAL_EXAMPLE_COUNT) * example_count // GLOBAL_EXAMPLE_COUNT
    examples = context.examples.take(indices, axis=1)

    def replace_examples(texture_index: int, cells: Mask, fraction: float) -> None:
        count = int(fraction * GLOBAL_EXAMPLE_COUNT)
        vectors = context.features.get_vectors(rng.choice(np.flatnonzero(cells), count))
        examples[texture_index, rng.permutation(GLOBAL_EXAMPLE_COUNT)[:count]] = vectors

    corrective = context.step_annotated.copy()
    corrective[context.target_index] |= context.stroke
    for texture_index, cells in enumerate(corrective):
        if cell_count := np.count_nonzero(cells):
            fraction = cell_count / (cell_count + HALF_WEIGHT_CELL_COUNT)
            replace_examples(texture_index, cells, min(fraction, MAX_CORRECTIVE_FRACTION))
    replace_examples(context.target_index, context.stroke, NEW_STROKE_FRACTION)
    choices = np.arange(texture_count * GLOBAL_EXAMPLE_COUNT).reshape(texture_count, -1)
    mlp = context.mlp.train(examples.reshape(choices.size, -1), choices, GLOBAL_TRAINING_STEPS)
    return mlp.predict_probabilities(context.features.channels, context.threads)


def _classify_locally(context: StrokeContext, geodesic: Floats, rng: np.random.Generator) -> Floats:
    """Return the probabilities of three classes: the stroke, other textures, and the target.

    The last two are sampled from the current map, mostly near the stroke.
    """
    is_target = context.labels == context.target_index
    proximity = context.cell_weights / np.square(1 + context.distance / LOCAL_RADIUS)
    reliability = np.square(np.minimum(geodesic / AMBIGUOUS_RADIUS, 1))
    positives = _sample_cells(context.stroke, rng)
    negatives = _sample_cells(proximity * reliability * ~is_target, rng)
    is_other_annotation = np.delete(context.annotated, context.target_index, axis=0).any(axis=0)
    annotated_weights = proximity * is_other_annotation
    if annotated_weights.any():
        subset = np.s_[::ANNOTATED_NEGATIVE_STRIDE]
        negatives[subset] = _sample_cells(annotated_weights, rng)[subset]
    target_weights = proximity * is_target
    targets = _sample_cells(target_weights, rng) if target_weights.any() else positives
    cells = np.stack([positives, negatives, targets])
    output_weights = np.zeros((len(context.mlp.output_weights), len(cells)), np.float32)
    mlp = replace(context.mlp, output_weights=output_weights).train(
        context.features.get_vectors(cells.ravel()),
        np.arange(cells.size).reshape(cells.shape),
        LOCAL_TRAINING_STEPS,
    )
    return mlp.predict_probabilities(context.features.channels, context.threads)


def _sample_cells(weights: Array, rng: np.random.Generator) -> Array:
    """Sample flat indices systematically, in proportion to `weights`, or uniformly if all are 0."""
    totals = np.cumsum(weights if weights.any() else np.ones(weights.shape), dtype=float)
    quantiles = (np.arange(LOCAL_EXAMPLE_COUNT) + rng.random()) / LOCAL_EXAMPLE_COUNT
    return np.asarray(np.searchsorted(totals, quantiles * totals[-1]))


def _compute_edge_strength(colour: Floats) -> Floats:
    """Return each cell's mean Euclidean distance in `colour` to its four neighbours."""
    sums = np.zeros(colour.shape[1:], np.float32)
    for view, values in ((sums, colour), (sums.T, colour.swapaxes(1, 2))):
        distances = np.sqrt(np.square(np.diff(values, axis=1)).sum(axis=0))
        view[1:] += distances
        view[:-1] += distances
    return np.asarray(sums / 4, np.float32)


def _compute_colour_distance(context: StrokeContext) -> Floats:
    """Return the squared Mahalanobis distance from the stroke's colours, per component."""
    colour = context.features.cell_colours
    stroke_colours = colour[:, context.stroke]
    covariance = np.cov(stroke_colours, bias=True) + 0.01 * np.eye(len(colour))
    whitening = np.linalg.inv(np.linalg.cholesky(covariance)).astype(np.float32)
    residuals = colour - stroke_colours.mean(axis=1)[:, None, None]
    return np.asarray(np.square(np.tensordot(whitening, residuals, 1)).mean(axis=0))


def _compress_margin(margin: Floats) -> Floats:
    return np.arcsinh(np.clip(margin, -MAX_MARGIN, MAX_MARGIN))


def _log_distance(distance: Floats) -> Floats:
    return np.log(distance + DISTANCE_FLOOR)


def _logit(probability: Floats) -> Floats:
    return np.log((probability + PROBABILITY_FLOOR) / (1 + PROBABILITY_FLOOR - probability))
