"""Novelty detection: the distance in feature space from a cell to the annotated classes."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from napari_mrfseg._typing import Array, Floats, Mask
from napari_mrfseg.arrays.subsampling import subsample
from napari_mrfseg.features.filter_bank import FeatureMap
from napari_mrfseg.segmentation.classifiers.mlp import MLPClassifier
from napari_mrfseg.segmentation.unaries.smoothing import DomainTransformFilter
from napari_mrfseg.stored import Key
from napari_mrfseg.threads import ThreadPool

PROTOTYPES_PER_FOLD = 16  # per texture
QUERIES_PER_FOLD = 96  # per texture; they are classified by the prototypes of the other fold
NOVELTY_STRIDE = 2  # cells between the evaluated positions
RESIDUAL_SIGMA = 32.0  # pixels
# In standard deviations. Without clipping, a class boundary would make its surroundings novel.
MAX_RESIDUAL = 3.0
CELLS_PER_TASK = 2048


@dataclass(frozen=True, eq=False)
class NoveltyDetector:
    """A nearest-prototype classifier on the standardised context channels.

    All distances are logarithms of squared Euclidean distances.

    Attributes
    ----------
    scale, mean : ndarray of float32, shape (context channels,)
    prototypes : ndarray of float32, shape (textures, prototypes, context channels)
    within_class_distances : ndarray of float32, shape (textures,)
        The mean distance from a stroke to the other strokes of its texture.
    cross_validated_accuracy : float
        Of the nearest prototype on held-out strokes, scaled so that chance is 0 and perfect is 1.
    """

    scale: Annotated[Floats, Key("scale", ("wide",))]
    mean: Annotated[Floats, Key("mean", ("wide",))]
    prototypes: Annotated[Floats, Key("prototypes", ("textures", 2 * PROTOTYPES_PER_FOLD, "wide"))]
    within_class_distances: Annotated[Floats, Key("usual", ("textures",))]
    cross_validated_accuracy: Annotated[float, Key("skill")]

    @classmethod
    def fit(
        cls, examples: Floats, folds: list[Mask], *, features: FeatureMap, mlp: MLPClassifier
    ) -> NoveltyDetector:
        """Select prototypes from `examples`, and cross-validate them.

        Parameters
        ----------
        examples : ndarray of float32, shape (textures, examples, features)
        folds : list of bool arrays of shape (examples,)
            For each texture, which examples are in the second fold.
        features : FeatureMap
            Gives the context channels and their weights.
        mlp : MLPClassifier
            Gives the standardisation.
        """
        channels = features.context_channels
        texture_count = len(examples)
        scale = (mlp.scale[channels] * features.context_weights).astype(np.float32)
        mean = mlp.mean[channels]
        points = (examples[..., channels] - mean) * scale

        def sample_fold(fold: bool, count: int) -> Floats:
            pairs = zip(points, folds, strict=True)
            return np.stack([subsample(vectors[mask == fold], count) for vectors, mask in pairs])

        fold_prototypes = []
        fold_distances = []
        for fold in (False, True):
            fold_prototypes.append(sample_fold(fold, PROTOTYPES_PER_FOLD))
            queries = sample_fold(not fold, QUERIES_PER_FOLD).reshape(-1, len(channels))
            flat_distances = _compute_prototype_distances(fold_prototypes[-1], queries.T)
            fold_distances.append(flat_distances.reshape(texture_count, texture_count, -1))
        # (textures of the prototypes, textures of the queries, queries)
        distances = np.concatenate(fold_distances, axis=2)
        accuracy = (distances.argmin(axis=0) == np.arange(texture_count)[:, None]).mean()
        adjusted_accuracy = (accuracy * texture_count - 1) / max(texture_count - 1, 1)
        return cls(
            scale=scale,
            mean=mean,
            prototypes=np.hstack(fold_prototypes),
            within_class_distances=distances.diagonal().mean(axis=0),
            cross_validated_accuracy=float(adjusted_accuracy),
        )

    def compute_distances(self, features: FeatureMap, threads: ThreadPool) -> Floats:
        """Return the distance to each texture's nearest prototype.

        The shape is (textures, rows, cols), with one entry per `NOVELTY_STRIDE` cells.
        """
        channels = features.channels[features.context_channels, ::NOVELTY_STRIDE, ::NOVELTY_STRIDE]
        vectors = channels.reshape(len(channels), -1)

        def process_range(start: int, stop: int) -> Floats:
            points = (vectors[:, start:stop] - self.mean[:, None]) * self.scale[:, None]
            return _compute_prototype_distances(self.prototypes, points)

        parts = threads.map_ranges(process_range, vectors.shape[1], CELLS_PER_TASK)
        return np.hstack(parts).reshape(-1, *channels.shape[1:])

    def compute_mean_residual(
        self, features: FeatureMap, *, examples: Floats, probabilities: Floats, threads: ThreadPool
    ) -> Floats:
        """Return the log squared local mean of the features' residuals from their class means.

        Noise cancels in the mean, so this reveals a texture that differs slightly from a known
        one. The shape is (rows, cols), with one entry per `NOVELTY_STRIDE` cells.
        """
        strided = np.s_[:, ::NOVELTY_STRIDE, ::NOVELTY_STRIDE]
        class_examples = examples[:, ::4, features.context_channels]
        class_weights = probabilities[strided]
        variances = class_examples.var(axis=1)
        variances = (variances + variances.mean(axis=0)) / 2 + 0.01 / self.scale**2
        expected = np.tensordot(class_examples.mean(axis=1), class_weights, (0, 0))
        residuals = features.channels[strided][features.context_channels] - expected
        residuals *= np.tensordot(variances**-0.5, class_weights, (0, 0))
        np.clip(residuals, -MAX_RESIDUAL, MAX_RESIDUAL, out=residuals)
        edge_filter = DomainTransformFilter(features.cell_colours[strided], threads)
        mean_residuals = edge_filter.smooth(residuals, RESIDUAL_SIGMA / NOVELTY_STRIDE)
        return np.asarray(np.log(np.square(mean_residuals).mean(axis=0) + 0.02))


def _compute_prototype_distances(prototypes: Floats, points: Array) -> Floats:
    """Return the log squared distance to each texture's nearest prototype, as (textures, points).

    `prototypes` has shape (textures, prototypes, features), and `points` (features, points).
    """
    vectors = prototypes.reshape(-1, len(points))
    partial_sums = (-2 * vectors) @ points
    partial_sums += np.square(vectors).sum(axis=1, keepdims=True)
    minima = partial_sums.reshape(*prototypes.shape[:2], -1).min(axis=1)
    squared_distances = np.maximum(minima + np.square(points).sum(axis=0), 0)
    return np.asarray(np.log(squared_distances + 0.1))
