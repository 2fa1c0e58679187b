"""Segmentation of a large image tile by tile, with the `InferenceRun` that small images use."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from napari_mrfseg._typing import Array, Floats
from napari_mrfseg.arrays.windows import (
    Window,
    get_relative_window,
    get_window_shape,
    intersect_windows,
)
from napari_mrfseg.features.cache import FeatureCache
from napari_mrfseg.fields.region_moves import REGION_GRID_SIZE
from napari_mrfseg.images.windowed_image import WindowedImage
from napari_mrfseg.inference.refinement.history import Refinement
from napari_mrfseg.inference.refinement.refiner import Refiner, get_step_window
from napari_mrfseg.inference.refinement.run import RefinementRun
from napari_mrfseg.inference.refinement.strokes import create_window
from napari_mrfseg.inference.result import Result
from napari_mrfseg.inference.run import ImageModelMatch, InferenceRun
from napari_mrfseg.preprocessing.scene import Scene
from napari_mrfseg.preprocessing.window_selection import include_annotations, pad_window
from napari_mrfseg.segmentation.model import Model, validate_model_inputs
from napari_mrfseg.segmentation.settings import Settings
from napari_mrfseg.segmentation.unaries.proximity import STROKE_RADIUS
from napari_mrfseg.segmentation.unaries.self_training import UnaryAdaptation, adapt_to_image
from napari_mrfseg.threads import ThreadPool

TILE_HALO = 96  # pixels that are segmented around a tile and discarded, at smoothness 1 or less


class GlobalEstimates(NamedTuple):
    """Everything that is estimated once for a whole image, and shared by its tiles."""

    image_adaptation: ImageModelMatch
    scene_adaptation: UnaryAdaptation


def compute_global_estimates(
    image: WindowedImage, model: Model, settings: Settings, threads: ThreadPool
) -> GlobalEstimates:
    """Estimate the border, illumination, self-trained MLP and class priors of `image`."""
    validate_model_inputs(model, len(image.band_names), image.texture_ids)
    image_adaptation = ImageModelMatch.from_image(
        image, model, settings=settings, cache=FeatureCache(threads)
    )
    # The estimates are sent to workers, which need neither the samples nor the reference.
    adapted_model = replace(image_adaptation.model, samples=(), illumination_reference=None)
    preprocessed = replace(image, read=image_adaptation.preprocessor.create_reader(image))
    return GlobalEstimates(
        image_adaptation._replace(model=adapted_model),
        adapt_to_image(preprocessed, adapted_model, settings=settings, threads=threads),
    )


class TileResult:
    """Copies of the arrays of `result` within `window`. Without a result, all pixels are invalid.

    Attributes
    ----------
    labels, confidence, classes
        As for `Result`.
    result : Result or None
        The result of the tile and its halo.
    """

    def __init__(self, model: Model, result: Result | None, window: Window) -> None:
        self.classes = model.classes
        self.result = result
        self._window = window
        shape = get_window_shape(window)
        self.labels: Array = np.zeros(shape, np.min_scalar_type(model.classes[-1]))
        self.confidence: Floats = np.zeros(shape, np.float32)
        if result:
            self.labels[:] = result.labels[window]
            self.confidence[:] = result.confidence[window]

    @cached_property
    def probabilities(self) -> Floats:
        """The calibrated probabilities, of shape (classes, rows, cols)."""
        if self.result is None:
            return np.zeros((len(self.classes), *self.labels.shape), np.float32)
        return self.result.probabilities[:, *self._window].copy()


def segment_tile(
    image: WindowedImage,
    tile: Window,
    model: Model,
    estimates: GlobalEstimates,
    settings: Settings,
    threads: ThreadPool,
    refinement: Refinement | None = None,
) -> TileResult:
    """Segment the part of `tile` that lies within `image`.

    With a `refinement`, `model` and `estimates` are those of its base run.
    """
    tile = intersect_windows(tile, image.full_window) or tile
    run = _create_window_run(
        image,
        tile,
        model=model,
        estimates=estimates,
        settings=settings,
        threads=threads,
        refinement=refinement,
    )
    relative_tile = get_relative_window(create_window(run.scene.origin, run.scene.shape), tile)
    result = run.complete() if run.scene.valid[relative_tile].any() else None
    return TileResult(model, result, relative_tile)


def compute_pending_steps(
    image: WindowedImage,
    refinement: Refinement,
    *,
    estimates: GlobalEstimates,
    settings: Settings,
    threads: ThreadPool,
) -> Refinement:
    """Compute each step that has no boost yet, from the window around its stroke."""
    while stroke := refinement.get_pending_stroke():
        run = _create_window_run(
            image,
            get_step_window(stroke),
            model=refinement.model,
            estimates=estimates,
            settings=settings,
            threads=threads,
            refinement=refinement,
        )
        assert isinstance(run, RefinementRun)
        refiner = Refiner(run.compute_base_posterior(), refinement.computed_steps)
        refinement = refinement.complete_step(refiner.compute_step(stroke))
    return refinement


def get_base_image(image: WindowedImage, refinement: Refinement | None) -> WindowedImage:
    """Return `image` with the annotations of the base run of `refinement`, if there is one."""
    return replace(image, annotations=refinement.base.sparse_annotations) if refinement else image


def _create_window_run(
    image: WindowedImage,
    window: Window,
    *,
    model: Model,
    estimates: GlobalEstimates,
    settings: Settings,
    threads: ThreadPool,
    refinement: Refinement | None,
) -> InferenceRun:
    """Create a run on `window`, its halo, and the annotations near enough to influence it."""
    halo = int(TILE_HALO * max(settings.smoothness, 1))
    if settings.method == "paper" or model.evidence is None:
        halo += REGION_GRID_SIZE  # region moves act within squares of this size
    window = pad_window(window, halo, image.shape)
    window = include_annotations(get_base_image(image, refinement), window, STROKE_RADIUS)
    window = pad_window(window, 0, image.shape)
    scene = Scene.from_window(image, window)
    create_run: Callable[..., InferenceRun] = (
        partial(RefinementRun, scene, refinement)
        if refinement
        else partial(InferenceRun, scene, model)
    )
    return create_run(
        settings=settings,
        cache=FeatureCache(threads),
        prior=image.prior(window) if image.prior else None,
        scene_adaptation=estimates.scene_adaptation,
        image_adaptation=estimates.image_adaptation,
    )
