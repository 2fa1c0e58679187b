"""Self-training: retraining the MLP on its own confident predictions, once per image.

A small image is one window. A large image is represented by a sample of windows.
"""

from dataclasses import dataclass

import numpy as np

from napari_mrfseg._typing import Array, Bytes, Floats
from napari_mrfseg.arrays.cells import find_maximum, softmax
from napari_mrfseg.arrays.subsampling import GOLDEN_RATIO_FRACTION, sample_indices, subsample
from napari_mrfseg.features.cache import FeatureCache
from napari_mrfseg.features.filter_bank import extract_features
from napari_mrfseg.images.windowed_image import WindowedImage
from napari_mrfseg.preprocessing.window_selection import read_sample_windows
from napari_mrfseg.segmentation.classifiers.mlp import MLPClassifier
from napari_mrfseg.segmentation.classifiers.unary_model import EXAMPLE_COUNT
from napari_mrfseg.segmentation.model import Model, validate_model_inputs
from napari_mrfseg.segmentation.priors import Priors
from napari_mrfseg.segmentation.settings import Settings
from napari_mrfseg.segmentation.unaries.class_priors import (
    compute_initial_logits,
    estimate_colour_log_class_priors,
    estimate_log_class_priors,
)
from napari_mrfseg.segmentation.unaries.cutmix import UNLABELLED, create_mosaic, get_patch_count
from napari_mrfseg.segmentation.unaries.terms import UnaryTerms
from napari_mrfseg.threads import ThreadPool, single_blas_thread

ANNOTATED_PATCH_FRACTION = 0.5  # of the mosaic's patches, which are centred on annotations
THRESHOLD_CELL_COUNT = 16384  # from which the confidence thresholds are estimated
REJECTED_FRACTION = 0.05  # the least confident cells of a class, which are not used
MOSAIC_EXAMPLE_COUNT = 500  # per texture
STEP_COUNT = 300


@dataclass(frozen=True, eq=False)
class UnaryAdaptation:
    """The estimates that the unary potentials of all windows of an image share.

    The optional attributes are None in the paper's method, and if the image has no valid pixel.

    Attributes
    ----------
    annotated_ids : tuple of int
        The textures that are annotated anywhere on the image.
    mlp : MLPClassifier or None
        The self-trained MLP.
    log_class_priors : ndarray of float32, shape (textures,), or None
        The log of each texture's fraction of the image.
    colour_log_class_priors : ndarray of float32, shape (textures,), or None
        The same, estimated from colour alone.
    """

    annotated_ids: tuple[int, ...]
    mlp: MLPClassifier | None = None
    log_class_priors: Floats | None = None
    colour_log_class_priors: Floats | None = None


def adapt_to_image(
    image: WindowedImage, model: Model, *, settings: Settings, threads: ThreadPool
) -> UnaryAdaptation:
    """Adapt `model` to a preprocessed `image` of any size, from a sample of its windows."""
    annotated_ids = tuple(image.texture_ids)
    validate_model_inputs(model, len(image.band_names), annotated_ids)
    if settings.method == "paper" or model.evidence is None:
        return UnaryAdaptation(annotated_ids)
    with single_blas_thread:
        windows = [
            UnaryTerms(
                scene,
                model,
                FeatureCache(threads),
                annotated_ids=annotated_ids,
                priors=Priors(model, settings, image.prior(window) if image.prior else None),
                smoothness=settings.smoothness,
            )
            for window, scene in read_sample_windows(image)
        ]
        return adapt_to_windows(windows) if windows else UnaryAdaptation(annotated_ids)


def adapt_to_windows(windows: list[UnaryTerms]) -> UnaryAdaptation:
    """Self-train the MLP on the `windows` of one image, and estimate its class priors."""
    mlp = _self_train(windows, compute_initial_logits(windows))
    return UnaryAdaptation(
        annotated_ids=windows[0].annotated_ids,
        mlp=mlp,
        log_class_priors=estimate_log_class_priors(windows, mlp, windows[0].final_weights),
        colour_log_class_priors=estimate_colour_log_class_priors(windows),
    )


def sample_by_hash(items: Array, count: int, rng: np.random.Generator) -> Array:
    """Sample `count` of the integers `items` evenly, by a hash of each.

    Adding or removing a few items changes few of the samples. If they were sampled by rank, one
    cell that a rounding error moves across a threshold would change all later samples, and with
    them 3% of the map.
    """
    hashes = items * GOLDEN_RATIO_FRACTION % 1
    order = hashes.argsort()
    targets = (np.arange(count) + rng.random()) / max(count, 1)
    return np.asarray(items[order[np.searchsorted(hashes[order], targets) % len(items)]])


def _self_train(windows: list[UnaryTerms], logits: list[Floats]) -> MLPClassifier:
    """Train on the model's examples, on pseudo-labelled cells, and on a mosaic of such cells."""
    rng = np.random.default_rng(0)
    unary_model = windows[0].unary_model
    texture_count, _, feature_count = unary_model.examples.shape
    pseudo_labels = _compute_pseudo_labels(windows, logits)
    # A global cell index counts through the cells of all windows.
    window_starts = np.cumsum([0] + [labels.size for labels in pseudo_labels])
    all_labels = np.concatenate([labels.ravel() for labels in pseudo_labels])
    is_annotated = np.concatenate([terms.annotated_cells.any(axis=0).ravel() for terms in windows])
    texture_cells = [np.flatnonzero(all_labels == index) for index in range(texture_count)]
    present_indices = [index for index, cells in enumerate(texture_cells) if len(cells)]
    if not present_indices:
        return unary_model.mlp

    def locate_cells(global_indices: Array) -> Array:
        """Return each cell's window index and its flat index in that window."""
        window_indices = np.searchsorted(window_starts, global_indices, "right") - 1
        return np.stack([window_indices, global_indices - window_starts[window_indices]], axis=1)

    scene_examples = unary_model.examples.copy()
    patch_centres = np.empty(get_patch_count(), np.int64)
    patch_groups = rng.permutation(len(patch_centres)) % len(present_indices)
    for group, texture_index in enumerate(present_indices):
        cells = texture_cells[texture_index]
        sampled_cells = sample_by_hash(cells, min(EXAMPLE_COUNT, len(cells)), rng)
        window_indices, local_cells = locate_cells(sampled_cells).T
        vectors = [
            windows[index].features.get_vectors(local_cells[window_indices == index])
            for index in np.unique(window_indices)
        ]
        replaced_rows = sample_indices(EXAMPLE_COUNT, len(sampled_cells))
        scene_examples[texture_index, replaced_rows] = np.concatenate(vectors)
        patches = np.flatnonzero(patch_groups == group)
        patch_centres[patches] = sample_by_hash(cells, len(patches), rng)
        annotated_cells = cells[is_annotated[cells]]
        if len(annotated_cells):
            patches = patches[rng.random(len(patches)) < ANNOTATED_PATCH_FRACTION]
            patch_centres[patches] = rng.choice(annotated_cells, len(patches))

    mosaic, mosaic_labels = create_mosaic(
        [terms.components for terms in windows], pseudo_labels, locate_cells(patch_centres)
    )
    mosaic_features = extract_features(mosaic, windows[0].threads)
    examples = np.concatenate(
        [
            unary_model.examples.reshape(-1, feature_count),
            scene_examples.reshape(-1, feature_count),
            mosaic_features.channels.reshape(feature_count, -1).T,
        ]
    )
    scene_start = texture_count * EXAMPLE_COUNT
    mosaic_start = 2 * scene_start
    example_indices = []
    for index in range(texture_count):
        model_rows = np.arange(index * EXAMPLE_COUNT, (index + 1) * EXAMPLE_COUNT)
        mosaic_rows = mosaic_start + np.flatnonzero(mosaic_labels == index)
        candidate_rows = mosaic_rows if len(mosaic_rows) else model_rows
        sampled_rows = sample_by_hash(candidate_rows, MOSAIC_EXAMPLE_COUNT, rng)
        example_indices.append(np.concatenate([model_rows, scene_start + model_rows, sampled_rows]))
    return unary_model.mlp.train(examples, np.array(example_indices), STEP_COUNT)


def _compute_pseudo_labels(windows: list[UnaryTerms], logits: list[Floats]) -> list[Bytes]:
    """Return the texture index of each annotated or confident cell, and otherwise `UNLABELLED`."""
    predictions = [find_maximum(softmax(window_logits)) for window_logits in logits]
    labels, confidences = zip(*predictions, strict=True)
    valid_masks = [terms.scene.cell_weights == 1 for terms in windows]

    def sample_valid_cells(planes: tuple[Array, ...]) -> Array:
        values = [plane[valid] for plane, valid in zip(planes, valid_masks, strict=True)]
        return subsample(np.concatenate(values), THRESHOLD_CELL_COUNT)

    sampled_labels = sample_valid_cells(labels)
    sampled_confidences = sample_valid_cells(confidences)
    thresholds = np.zeros(len(logits[0]), np.float32)
    for index in np.unique(sampled_labels):
        class_confidences = np.sort(sampled_confidences[sampled_labels == index])
        thresholds[index] = class_confidences[int(REJECTED_FRACTION * len(class_confidences))]
    for terms, (cell_labels, confidence), valid in zip(
        windows, predictions, valid_masks, strict=True
    ):
        cell_labels[~valid | (confidence < thresholds[cell_labels])] = UNLABELLED
        annotated_indices = np.flatnonzero(terms.is_annotated)
        for index, cells in zip(annotated_indices, terms.annotated_cells, strict=True):
            cell_labels[cells] = index
    return list(labels)
