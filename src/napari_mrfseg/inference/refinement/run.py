"""Inference that continues an earlier result."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import override

import numpy as np

from napari_mrfseg._typing import Floats
from napari_mrfseg.arrays.run_length import RunLengthArray
from napari_mrfseg.arrays.sparse import SparsePaint
from napari_mrfseg.features.cache import FeatureCache
from napari_mrfseg.inference.posterior import Posterior
from napari_mrfseg.inference.refinement.history import BaseRun, Refinement
from napari_mrfseg.inference.refinement.refiner import Refiner
from napari_mrfseg.inference.refinement.strokes import create_window
from napari_mrfseg.inference.result import Result
from napari_mrfseg.inference.run import ImageModelMatch, InferenceRun
from napari_mrfseg.preprocessing.scene import Scene
from napari_mrfseg.preprocessing.training_mask import TrainingMask
from napari_mrfseg.segmentation.model import Model
from napari_mrfseg.segmentation.priors import PriorProbabilities
from napari_mrfseg.segmentation.settings import Settings
from napari_mrfseg.segmentation.unaries.self_training import UnaryAdaptation

COMPARISON_STRIDE = 3  # between the pixels by which two images are compared
COMPARISON_TOLERANCE = 1e-3  # in colour components, whose contrast is about 1


class RefinedResult(Result):
    """The `Result` of a `RefinementRun`.

    Attributes
    ----------
    refinement : Refinement
        The state from which it is reproduced or continued.
    base_posterior : Posterior
        That of the base run, for reuse by the next update.
    """

    def __init__(
        self,
        result: Result,
        refinement: Refinement,
        *,
        base_posterior: Posterior,
        train_model: Callable[[], Model] | None,
    ) -> None:
        self.__dict__.update(result.__dict__)
        del self.__dict__["model"]
        self.refinement = refinement
        self.base_posterior = base_posterior
        self._result = result
        self._train_model = train_model if refinement.steps else None

    @cached_property
    @override
    def model(self) -> Model:  # type: ignore[override]
        """The model of all annotations, which is trained on first use."""
        return self._train_model() if self._train_model else self.refinement.model

    @cached_property
    @override
    def marginals(self) -> Floats:
        return self._result.marginals

    @cached_property
    @override
    def probabilities(self) -> Floats:
        return self._result.probabilities

    @override
    def get_training_masks(self) -> list[SparsePaint | TrainingMask]:
        return self._result.get_training_masks()


class RefinementRun(InferenceRun):
    """An `InferenceRun` whose unary potentials are those of a base run plus refinement steps.

    Parameters
    ----------
    scene : Scene
        With all current annotations.
    refinement : Refinement
        From `Refinement.update`. Its pending steps are computed, and must lie within `scene`.
    settings, cache, prior, scene_adaptation, image_adaptation
        As for `InferenceRun`. The adaptations are those of the base run.
    previous : Result, optional
        An earlier result, whose features and base potentials are reused if they are still valid.
    train_model : callable, optional
        Returns a model of all annotations, for `Result.model`. By default that is the base model.

    Attributes
    ----------
    refinement : Refinement
        With the steps that have been computed so far.
    """

    def __init__(
        self,
        scene: Scene,
        refinement: Refinement,
        settings: Settings,
        *,
        cache: FeatureCache,
        prior: PriorProbabilities | None = None,
        scene_adaptation: UnaryAdaptation | None = None,
        image_adaptation: ImageModelMatch | None = None,
        previous: Result | None = None,
        train_model: Callable[[], Model] | None = None,
    ) -> None:
        super().__init__(
            scene,
            refinement.model,
            settings,
            cache=cache,
            prior=prior,
            scene_adaptation=scene_adaptation,
            image_adaptation=image_adaptation,
        )
        self.refinement = refinement
        self._train_model = train_model
        window = create_window(scene.origin, scene.shape)
        self._base_scene = replace(
            self.scene, annotations=refinement.base.sparse_annotations[window]
        )
        self._base_posterior = self._reuse_base(previous) if previous else None

    def has_same_pixels(self, previous: Result) -> bool:
        """Return whether `previous` was computed from the pixels of this run, where both are valid.

        It compares the colours that `previous` has cached, since its array may have been modified.
        """
        posterior = previous.posterior
        if posterior.scene.pixels.shape != self.scene.pixels.shape:
            return False
        palette = posterior.model.palette
        subset = np.s_[::COMPARISON_STRIDE, ::COMPARISON_STRIDE]
        expected = posterior.cache.quantise(posterior.scene, palette).components[:, *subset]
        actual = palette.compute_components(np.ascontiguousarray(self.scene.pixels[subset]))
        differs = (np.abs(actual - expected) > COMPARISON_TOLERANCE).any(axis=0)
        return not (differs & self.scene.valid[subset] & posterior.scene.valid[subset]).any()

    def compute_base_posterior(self) -> Posterior:
        """Return the posterior given the base annotations alone. It is computed once."""
        if self._base_posterior is None:
            scene = self.scene
            self.scene = self._base_scene
            try:
                for _ in super()._iter_unary_steps():
                    pass
            finally:
                self.scene = scene
            self._base_posterior = self._get_posterior()
            self.cache.copy_entry(scene, self.cache, self._base_scene)
        return self._base_posterior

    @override
    def get_result(self) -> RefinedResult:
        return RefinedResult(
            super().get_result(),
            self.refinement,
            base_posterior=self.compute_base_posterior(),
            train_model=self._train_model,
        )

    @override
    def _iter_unary_steps(self) -> Iterator[None]:
        base = self.compute_base_posterior()
        if base.unaries.inverse_temperature is None:  # the paper's method, or no valid pixel
            self._set_posterior(replace(base, scene=self.scene))
            yield
            return
        refiner = Refiner(base, self.refinement.computed_steps)
        while True:
            if stroke := self.refinement.get_pending_stroke():
                step = refiner.compute_step(stroke)
                refiner.add_step(step)
                self.refinement = self.refinement.complete_step(step)
            self._set_posterior(self._create_posterior(refiner.get_potentials()))
            self.progress = 0.5
            yield
            if self.refinement.get_pending_stroke() is None:
                return

    def _set_posterior(self, posterior: Posterior) -> None:
        self._get_posterior = lambda: posterior

    def _reuse_base(self, previous: Result) -> Posterior | None:
        """Return the base posterior of `previous`, moved to this run, if its inputs are equal."""
        previous = previous.working_result
        base = (
            previous.base_posterior if isinstance(previous, RefinedResult) else previous.posterior
        )
        is_reusable = (
            base.unaries.inverse_temperature is not None  # unlike a first, intermediate map
            and base.model is self._image_adaptation.model
            and vars(base.settings) == vars(self.settings)
            and np.array_equal(base.priors.cell_potentials, self._priors.cell_potentials)
            and np.array_equal(base.scene.valid, self.scene.valid)
            and np.array_equal(base.scene.annotations, self._base_scene.annotations)
            and self.has_same_pixels(previous)
        )
        if not is_reusable:
            return None
        for scene in (self.scene, self._base_scene):
            self.cache.copy_entry(scene, base.cache, base.scene)
        return replace(base, scene=self._base_scene, cache=self.cache)


def get_refinement(result: Result) -> Refinement | None:
    """Return the state from which `result` is continued; None for the paper's method."""
    result = result.working_result
    if result.posterior.is_paper_method:
        return None
    if isinstance(result, RefinedResult):
        return result.refinement
    return Refinement(BaseRun(result.model, RunLengthArray.from_array(result.scene.annotations)))
