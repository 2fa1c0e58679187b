"""The classifiers that give the label field its unary potentials in the evidence method."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from napari_mrfseg._typing import Array, Floats
from napari_mrfseg.features.cache import FeatureCache
from napari_mrfseg.fields.palette import Palette
from napari_mrfseg.preprocessing.scene import (
    PixelSelection,
    Scene,
    sample_annotated_pixels,
    sample_valid_pixels,
)
from napari_mrfseg.segmentation.classifiers.cross_validation import TwoFoldSplit
from napari_mrfseg.segmentation.classifiers.histograms import (
    HistogramClassifier,
    extract_pixel_features,
)
from napari_mrfseg.segmentation.classifiers.mlp import MLPClassifier
from napari_mrfseg.segmentation.classifiers.novelty import NoveltyDetector
from napari_mrfseg.segmentation.classifiers.small_objects.classifier import SmallObjectClassifier
from napari_mrfseg.stored import Key

EXAMPLE_COUNT = 768  # cells per texture
BACKGROUND_SAMPLE_COUNT = 4096  # valid pixels of all images, for scales and quantiles
TRAINING_STEP_COUNT = 120
HISTOGRAM_PIXEL_COUNT = 16384  # per texture
# The cross-validated accuracies of colour alone at which `colour_separability` is 0 and 1.
COLOUR_ACCURACY_RANGE = (0.15, 0.4)


@dataclass(frozen=True, eq=False)
class UnaryModel:
    """The classifiers of a model, and the feature vectors that self-training starts from.

    Attributes
    ----------
    examples : ndarray of float32, shape (textures, EXAMPLE_COUNT, features)
    mlp : MLPClassifier
    histograms : HistogramClassifier
    small_objects : SmallObjectClassifier
    novelty : NoveltyDetector
    """

    examples: Annotated[Floats, Key("examples", ("textures", "examples", "features"))]
    mlp: Annotated[MLPClassifier, Key("network")]
    histograms: Annotated[HistogramClassifier, Key("cubes")]
    small_objects: Annotated[SmallObjectClassifier, Key("spots")]
    novelty: Annotated[NoveltyDetector, Key("novelty")]

    @classmethod
    def fit(
        cls, scenes: list[Scene], texture_ids: list[int], *, palette: Palette, cache: FeatureCache
    ) -> UnaryModel:
        """Train all classifiers on the annotations of `scenes`."""
        components = {scene: cache.quantise(scene, palette).components for scene in scenes}
        features = {scene: cache.get_features(scene, palette) for scene in scenes}

        def read_cell_features(scene: Scene, flat_indices: Array) -> Floats:
            return features[scene].get_vectors(scene.get_cell_indices(flat_indices))

        def read_pixel_features(selections: list[PixelSelection]) -> Floats:
            parts = [
                extract_pixel_features(components[scene], indices) for scene, indices in selections
            ]
            return np.hstack(parts)

        background = sample_valid_pixels(scenes, BACKGROUND_SAMPLE_COUNT)
        splits = [TwoFoldSplit(scenes, texture_id, EXAMPLE_COUNT) for texture_id in texture_ids]
        examples = np.stack([split.read(read_cell_features) for split in splits])
        background_cells = np.concatenate([read_cell_features(*pair) for pair in background])
        first_features = features[scenes[0]]  # all scenes have the same channels
        mlp = MLPClassifier.initialise(background_cells, first_features.weights, len(texture_ids))
        annotated_pixels = [
            read_pixel_features(sample_annotated_pixels(scenes, texture_id, HISTOGRAM_PIXEL_COUNT))
            for texture_id in texture_ids
        ]
        folds = [split.in_second_fold for split in splits]
        return cls(
            examples=examples,
            mlp=train_on_examples(mlp, examples),
            histograms=HistogramClassifier.fit(read_pixel_features(background), annotated_pixels),
            small_objects=SmallObjectClassifier.fit(splits, components),
            novelty=NoveltyDetector.fit(examples, folds, features=first_features, mlp=mlp),
        )

    @property
    def colour_separability(self) -> float:
        """0 if only texture separates the classes, rising to 1 if colour separates them well."""
        accuracy = self.small_objects.cross_validated_accuracy
        return float(np.interp(accuracy, COLOUR_ACCURACY_RANGE, (0, 1)))

    def interpolate_parameter(self, texture_value: float, colour_value: float) -> float:
        """Interpolate between a parameter's values for a `colour_separability` of 0 and of 1."""
        return texture_value + self.colour_separability * (colour_value - texture_value)


def train_on_examples(mlp: MLPClassifier, examples: Floats) -> MLPClassifier:
    """Train a copy of `mlp` on `examples` of shape (textures, examples, features)."""
    texture_count, example_count, feature_count = examples.shape
    example_indices = np.arange(texture_count * example_count).reshape(texture_count, -1)
    return mlp.train(examples.reshape(-1, feature_count), example_indices, TRAINING_STEP_COUNT)
