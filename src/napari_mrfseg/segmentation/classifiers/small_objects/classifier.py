"""Per-pixel classification of small objects and thin lines, such as shrubs, ponds and roads.

Their surroundings are mostly of another class, so smoothing would erase them and bias their cover.
If the annotations show that a class is of this kind, and that colour alone separates it, its pixels
are classified by their own colour. One grey level cannot do that, so in a greyscale image such a
class gets an `ObjectDetector`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from napari_mrfseg._typing import Array, Floats
from napari_mrfseg.arrays.cells import blur_binomial, softmax
from napari_mrfseg.preprocessing.scene import Scene
from napari_mrfseg.segmentation.classifiers.cross_validation import TwoFoldSplit
from napari_mrfseg.segmentation.classifiers.histograms import (
    BIN_COUNT,
    HISTOGRAM_SIZE,
    compute_bin_edges,
    compute_log_frequencies,
    encode_values,
)
from napari_mrfseg.segmentation.classifiers.small_objects.detector import (
    ObjectDetector,
    TrainingPixels,
    fit_detector,
)
from napari_mrfseg.stored import Key

SURROUNDINGS_SIGMA = 16.0  # pixels
BLUR_HALO = 4  # pixels; the support radius of two binomial blurs
# An object score is the product of two ramps from 0 to 1, over these ranges. Isolation is how much
# less probable a class is around its strokes than on them. Separability is its cross-validated
# recall, less the highest rate at which another class is mistaken for it.
ISOLATION_RANGE = (0.3, 0.55)
SEPARABILITY_RANGE = (0.28, 0.45)

# The criteria for a detector.
MAX_CHROMA_RATIO = 0.05  # of the classes' range in chroma to an object's contrast in luminance
MIN_AUC = 0.7  # of the luminance of an object class's strokes against that of their surroundings
MIN_Z_SCORE = 2.2  # of that AUC
MAX_LOCAL_COVER = 0.65  # the fraction of the surroundings that may have the class's luminance
CELLS_PER_OBSERVATION = 10  # annotated cells that count as one independent observation
MAX_FALSE_POSITIVE_RATE = 0.1
MAX_SMALL_STROKE_AREA = 120  # mean pixels per stroke
UNLABELLED_COUNT = 1024

_BINOMIAL_TAPS = np.array([1, 4, 6, 4, 1], np.float32) / 16
_BINOMIAL_KERNEL = np.outer(_BINOMIAL_TAPS, _BINOMIAL_TAPS).ravel()


@dataclass(frozen=True, eq=False)
class SmallObjectClassifier:
    """Histograms of blurred colour, and the detectors of a greyscale image.

    Attributes
    ----------
    bin_edges : ndarray of float32, shape (components, BIN_COUNT - 1)
        For up to three blurred colour components.
    log_frequencies : ndarray of float32, shape (textures, HISTOGRAM_SIZE)
    object_scores : ndarray of float32, shape (textures,)
        From 0 to 1: the degree to which a texture is small objects that colour separates.
    cross_validated_accuracy : float
        Of colour alone on held-out strokes, scaled so that chance is 0 and perfect is 1.
    detectors : tuple of ObjectDetector
    """

    bin_edges: Annotated[Floats, Key("cuts", ("colours", BIN_COUNT - 1))]
    log_frequencies: Annotated[Floats, Key("logs", ("textures", HISTOGRAM_SIZE))]
    object_scores: Annotated[Floats, Key("spotted", ("textures",))]
    cross_validated_accuracy: Annotated[float, Key("skill")]
    detectors: Annotated[tuple[ObjectDetector, ...], Key("detectors")] = ()

    def validate(self) -> None:
        """Raise `ValueError` unless the detectors are for a proper subset of the textures."""
        indices = {detector.texture_index for detector in self.detectors}
        texture_count = len(self.object_scores)
        if self.detectors and not indices < set(range(texture_count)):
            raise ValueError(f"Detectors name textures {sorted(indices)} of {texture_count}.")

    @classmethod
    def fit(
        cls, splits: list[TwoFoldSplit], components: dict[Scene, Floats]
    ) -> SmallObjectClassifier:
        """Fit to the annotated pixels of each texture, given each scene's colour `components`."""

        def read_colours(sample: Callable[[Floats, Array], Floats]) -> list[Floats]:
            def read_scene(scene: Scene, flat_indices: Array) -> Floats:
                return sample(components[scene], flat_indices)

            return [split.read(read_scene).T for split in splits]

        annotated_colours = read_colours(sample_blurred_components)
        surrounding_colours = read_colours(sample_surroundings)
        bin_edges = compute_bin_edges(np.hstack(annotated_colours + surrounding_colours)[:, ::2])
        texture_codes = [encode_values(colours, bin_edges)[0] for colours in annotated_colours]
        log_frequencies = compute_log_frequencies(texture_codes)

        confusion = _cross_validate(splits, texture_codes)
        recalls = confusion.diagonal()
        separabilities = recalls - (confusion - np.diag(recalls)).max(axis=0)
        isolations = []
        for index, probabilities in enumerate(softmax(log_frequencies)):
            surrounding_codes = encode_values(surrounding_colours[index], bin_edges)[0]
            on_strokes = probabilities[texture_codes[index]].mean()
            isolations.append(1 - probabilities[surrounding_codes].mean() / on_strokes)
        object_scores = np.interp(isolations, ISOLATION_RANGE, (0, 1))
        object_scores *= np.interp(separabilities, SEPARABILITY_RANGE, (0, 1))

        candidates = _fit_detectors(
            splits,
            components,
            annotated_colours=annotated_colours,
            surrounding_colours=surrounding_colours,
        )
        return cls(
            bin_edges=bin_edges,
            log_frequencies=log_frequencies,
            object_scores=object_scores.astype(np.float32),
            cross_validated_accuracy=float((recalls.sum() - 1) / max(len(splits) - 1, 1)),
            detectors=tuple(
                detector
                for detector in candidates
                if _is_accepted(detector, splits[detector.texture_index], object_scores)
            ),
        )

    def compute_log_likelihoods(self, components: Floats, flat_indices: Array) -> Floats:
        """Return the log frequency of each pixel's colour, of shape (textures, pixels)."""
        colours = sample_blurred_components(components, flat_indices).T
        return self.log_frequencies[:, encode_values(colours, self.bin_edges)[0]]

    def compute_log_odds(
        self, components: Floats, texture_indices: Array, *, top: int, bottom: int
    ) -> Floats:
        """Return each texture's log odds, by colour, against the most probable other texture.

        The shape is (len(texture_indices), bottom - top, cols).
        """
        start = max(top - BLUR_HALO, 0)
        strip = blur_binomial(np.ascontiguousarray(components[:3, start : bottom + BLUR_HALO]))
        codes = encode_values(strip.reshape(len(strip), -1), self.bin_edges)
        codes = codes.reshape(strip.shape[1:])
        log_odds = np.stack(
            [compute_margin(self.log_frequencies, index).take(codes) for index in texture_indices]
        )
        return np.asarray((log_odds + blur_binomial(log_odds))[:, top - start : bottom - start] / 2)


def compute_margin(logits: Floats, index: int) -> Floats:
    """Return `logits[index]` minus the maximum of the other entries along the first axis."""
    return np.asarray(logits[index] - np.delete(logits, index, axis=0).max(axis=0))


def sample_blurred_components(components: Floats, flat_indices: Array) -> Floats:
    """Evaluate `blur_binomial` of up to three components at some pixels: (pixels, components)."""
    _, height, width = components.shape
    centre_rows, centre_cols = np.divmod(flat_indices, width)
    offsets = np.arange(-2, 3)
    rows = (centre_rows[:, None] + offsets).clip(0, height - 1)
    cols = (centre_cols[:, None] + offsets).clip(0, width - 1)
    neighbourhoods = (rows[:, :, None] * width + cols[:, None]).reshape(-1, _BINOMIAL_KERNEL.size)
    return np.stack([plane.take(neighbourhoods) @ _BINOMIAL_KERNEL for plane in components[:3]], 1)


def sample_surroundings(components: Floats, flat_indices: Array) -> Floats:
    """Return the blurred components at a random offset from each of the `flat_indices`."""
    shape = components.shape[1:]
    rng = np.random.default_rng(0)
    offsets = rng.normal(0, SURROUNDINGS_SIGMA, (2, len(flat_indices))).astype(int)
    rows, cols = np.divmod(flat_indices, shape[1]) + offsets
    shifted_indices = np.ravel_multi_index((rows, cols), shape, mode="clip")
    return sample_blurred_components(components, shifted_indices)


def _cross_validate(splits: list[TwoFoldSplit], texture_codes: list[Array]) -> Array:
    """Return the mean held-out probabilities, indexed by annotated and by predicted texture."""
    confusion = np.zeros((len(splits), len(splits)))
    for fold in (True, False):
        held_out = [split.in_second_fold == fold for split in splits]
        log_frequencies = compute_log_frequencies(
            [codes[~mask] for codes, mask in zip(texture_codes, held_out, strict=True)]
        )
        for row, codes, mask in zip(confusion, texture_codes, held_out, strict=True):
            row += softmax(log_frequencies[:, codes[mask]]).sum(axis=1) / len(codes)
    return confusion


def _fit_detectors(
    splits: list[TwoFoldSplit],
    components: dict[Scene, Floats],
    *,
    annotated_colours: list[Floats],
    surrounding_colours: list[Floats],
) -> tuple[ObjectDetector, ...]:
    """Fit a detector for each class of small objects, if colour does not separate the classes."""
    if len(splits) < 2:
        return ()
    class_means = np.array([colours.mean(axis=1) for colours in annotated_colours])
    chroma_range = np.linalg.norm(np.ptp(class_means[:, 1:], axis=0))
    detectors = []
    for index, split in enumerate(splits):
        luminances = annotated_colours[index][0]
        surroundings = surrounding_colours[index][0]
        contrast = abs(luminances.mean() - np.median(surroundings))
        is_greyscale = chroma_range < MAX_CHROMA_RATIO * contrast
        if not is_greyscale or not _is_object_class(split, luminances, surroundings):
            continue
        others = [other for other in splits if other is not split]
        images = [
            TrainingPixels(
                luminance=scene_components[0],
                objects=split.get_indices(scene),
                other_classes=np.concatenate([other.get_indices(scene) for other in others]),
                unlabelled=scene.sample_valid_indices(-(-UNLABELLED_COUNT // len(components))),
            )
            for scene, scene_components in components.items()
        ]
        detectors.append(fit_detector(index, images, surroundings))
    if len(detectors) == len(splits):
        # Log odds are relative to the best class that has no detector, so one must remain.
        del detectors[np.argmax([split.pixel_count for split in splits])]
    return tuple(detectors)


def _is_accepted(detector: ObjectDetector, split: TwoFoldSplit, object_scores: Array) -> bool:
    """Test whether `detector` is expected to map its class better than the per-cell unaries."""
    is_too_small_for_cells = split.pixel_count / split.stroke_count <= MAX_SMALL_STROKE_AREA
    is_selective = detector.false_positive_rate < MAX_FALSE_POSITIVE_RATE
    # Detections under other classes' strokes are objects that those strokes crossed if luminance
    # alone separates the class. Otherwise they are clutter that resembles it.
    is_separable = object_scores[detector.texture_index] > 0
    return bool(is_too_small_for_cells or is_selective or is_separable)


def _is_object_class(split: TwoFoldSplit, luminances: Floats, surroundings: Floats) -> bool:
    """Test whether the annotated `luminances` differ significantly from their `surroundings`."""
    polarity = np.sign(luminances.mean() - np.median(surroundings))
    ranks = np.searchsorted(np.sort(polarity * surroundings), polarity * luminances)
    ranks = ranks / len(surroundings)
    # Adjacent pixels are correlated: one short stroke can differ from its region by chance.
    independent_count = max(split.stroke_count, split.cell_count / CELLS_PER_OBSERVATION)
    standard_error = 1 / np.sqrt(12 * independent_count)
    local_cover = (1 - np.quantile(ranks, 0.25)) / 0.75
    required_auc = max(MIN_AUC, 0.5 + MIN_Z_SCORE * standard_error)
    return bool(ranks.mean() >= required_auc and local_cover <= MAX_LOCAL_COVER)
