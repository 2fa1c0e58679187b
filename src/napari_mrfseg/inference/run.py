"""Stepwise inference: from a scene and a model, through the unary potentials, to a result."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from napari_mrfseg._typing import Bytes
from napari_mrfseg.arrays.windows import Window
from napari_mrfseg.features.cache import FeatureCache
from napari_mrfseg.fields.chain import GibbsChain
from napari_mrfseg.fields.gibbs import SWEEP_BLOCK_SIZE
from napari_mrfseg.fields.region_moves import NO_GUIDE, RegionSampler
from napari_mrfseg.images.windowed_image import MAX_SINGLE_WINDOW_PIXELS, WindowedImage
from napari_mrfseg.inference import sites
from napari_mrfseg.inference.posterior import Posterior
from napari_mrfseg.inference.result import ChainSnapshot, Result
from napari_mrfseg.preprocessing.pipeline import Preprocessor
from napari_mrfseg.preprocessing.scene import Scene
from napari_mrfseg.segmentation.fitting import rescale_model
from napari_mrfseg.segmentation.generative_fields import get_generative_model
from napari_mrfseg.segmentation.grain_retraining import retrain_for_grain
from napari_mrfseg.segmentation.model import Model, validate_model_inputs
from napari_mrfseg.segmentation.priors import PriorProbabilities, Priors
from napari_mrfseg.segmentation.settings import Settings
from napari_mrfseg.segmentation.unaries.class_priors import compute_initial_logits
from napari_mrfseg.segmentation.unaries.likelihood import compute_start_logits
from napari_mrfseg.segmentation.unaries.potentials import UnaryPotentials, compute_unary_potentials
from napari_mrfseg.segmentation.unaries.self_training import (
    UnaryAdaptation,
    adapt_to_image,
    adapt_to_windows,
)
from napari_mrfseg.segmentation.unaries.terms import UnaryTerms
from napari_mrfseg.threads import single_blas_thread
from napari_mrfseg.validation import WORKING_BYTES_PER_PIXEL, validate_memory


class SweepSchedule(NamedTuple):
    """When the sampler stops.

    A block has converged when at most `tolerance` of its pixels change their argmax in one step.
    """

    min_sweep_count: int
    max_sweep_count: int
    tolerance: float


EVIDENCE_SCHEDULE = SweepSchedule(12, 32, 0.003)
PAPER_SCHEDULE = SweepSchedule(64, 200, 0.002)
SWEEPS_PER_STEP = 4
BYTES_PER_TEXTURE = 20  # per pixel: hidden image, potentials, marginal sums and probabilities


class ImageModelMatch(NamedTuple):
    """The preprocessing that matches an image to a model, and the model matched to the image.

    Attributes
    ----------
    preprocessor : Preprocessor
    model : Model
        Retrained for the pixel size, blur and noise of the image, if those differ. For the paper's
        method, its fields are the maximum-likelihood ones.
    scale_notes : tuple of str
        A description of the retraining for the pixel size, if there was any.
    """

    preprocessor: Preprocessor
    model: Model
    scale_notes: tuple[str, ...] = ()

    @classmethod
    def from_image(
        cls, image: WindowedImage, model: Model, *, settings: Settings, cache: FeatureCache
    ) -> ImageModelMatch:
        """Estimate the border and the illumination of `image`, and retrain `model` if needed."""
        preprocessor = cache.get_preprocessor(image, settings.border, settings.margin)
        model, scale_notes = rescale_model(model, image, cache.threads)
        if model.evidence is not None:  # manually specified fields define their own values
            preprocessor = preprocessor.match_illumination(
                image,
                reference=model.illumination_reference if model.light else None,
                samples=model.samples,
                model_range=model.value_range,
            )
        grain = preprocessor.illumination.grain if preprocessor.illumination else None
        model = retrain_for_grain(model, grain, cache.threads)
        if settings.method == "paper":
            model = get_generative_model(model, cache.threads)
        return cls(preprocessor, model, tuple(scale_notes))

    @property
    def notes(self) -> list[str]:
        """One sentence per correction that was applied to the image or to the model."""
        illumination = self.preprocessor.illumination
        return [*self.scale_notes, *(illumination.describe() if illumination else [])]


def create_sampler(
    posterior: Posterior, chain: GibbsChain, seed: int
) -> GibbsChain | RegionSampler:
    """Return what sweeps `chain`: the paper's method adds region moves, guided by the start."""
    if not posterior.is_paper_method:
        return chain
    guide = np.where(posterior.scene.annotations, np.uint8(NO_GUIDE), chain.labels)
    return RegionSampler(chain, guide, seed=seed)


class InferenceRun:
    """Segments one scene. Between the steps of `iter_steps`, `get_result` gives the current map.

    Parameters
    ----------
    scene : Scene
        Not yet preprocessed.
    model : Model
    settings : Settings
    cache : FeatureCache
        Provides the threads, and shares features with training.
    prior : dict, optional
        Probabilities of shape (rows, cols), by class ID.
    scene_adaptation, image_adaptation : optional
        The estimates for the whole image, if `scene` is a tile of it. By default they are
        estimated from `scene`.

    Attributes
    ----------
    progress : float
        The completed fraction, from 0 to 1.
    sweeps : int
        The number of sweeps so far.
    finished : bool
    """

    def __init__(
        self,
        scene: Scene,
        model: Model,
        settings: Settings,
        cache: FeatureCache,
        prior: PriorProbabilities | None = None,
        scene_adaptation: UnaryAdaptation | None = None,
        image_adaptation: ImageModelMatch | None = None,
    ) -> None:
        validate_model_inputs(model, scene.band_count, scene.annotated_indices)
        validate_memory(
            scene.shape, WORKING_BYTES_PER_PIXEL + BYTES_PER_TEXTURE * len(model.fields)
        )
        if image_adaptation is None:
            image_adaptation = ImageModelMatch.from_image(
                scene.image, model, settings=settings, cache=cache
            )
        self.scene = cache.preprocess(scene, image_adaptation.preprocessor)
        self.model = model
        self.settings = settings
        self.cache = cache
        self.threads = cache.threads
        self.progress = 0.0
        self.sweeps = 0
        self.finished = False
        self._image_adaptation = image_adaptation
        self._scene_adaptation = scene_adaptation
        self._prior_probabilities = prior
        self._priors = Priors(model, settings, prior)
        self._chain: GibbsChain | None = None
        self._get_posterior: Callable[[], Posterior]  # set by the first step

    def iter_steps(self) -> Iterator[None]:
        """Yield whenever there is a better map: at each stage of the unaries, then of sampling."""
        yield from self._iter_unary_steps()
        posterior = self._get_posterior()
        initial_progress = self.progress
        schedule = PAPER_SCHEDULE if posterior.is_paper_method else EVIDENCE_SCHEDULE
        min_sweep_count, max_sweep_count, tolerance = schedule
        if self.settings.sweeps is not None:
            min_sweep_count = max_sweep_count = self.settings.sweeps
        site_mask = posterior.find_uncertain_pixels()
        self._chain = chain = posterior.create_chain(site_mask, self.settings.seed, self.threads)
        sampler = create_sampler(posterior, chain, self.settings.seed)
        site_argmax = np.zeros(len(chain.marginal_sums), np.uint8)
        while not self.finished:
            for _ in range(min(SWEEPS_PER_STEP, max_sweep_count - chain.sweep_count)):
                sampler.sweep(self.threads)
            self.sweeps = chain.sweep_count
            can_stop_early = max(min_sweep_count, self.sweeps) < max_sweep_count
            if can_stop_early and self.sweeps >= min_sweep_count - SWEEPS_PER_STEP:
                # In the step before `min_sweep_count`, a limit of -1 only records the argmax.
                limit = tolerance * SWEEP_BLOCK_SIZE**2 if self.sweeps >= min_sweep_count else -1
                self._deactivate_converged_blocks(chain, site_argmax, max_change_count=limit)
            self.finished = self.sweeps >= max_sweep_count or not chain.active_blocks.any()
            fraction = max(self.sweeps / max_sweep_count, 1 - float(chain.active_blocks.mean()))
            self.progress = initial_progress + (1 - initial_progress) * fraction
            yield

    def get_result(self) -> Result:
        """Return the map as of the last step."""
        snapshot = None
        if chain := self._chain:
            snapshot = ChainSnapshot(
                sweep_count=chain.sweep_count,
                row_starts=chain.row_starts,
                columns=chain.columns,
                marginal_sums=chain.marginal_sums if self.finished else chain.marginal_sums.copy(),
                labels=chain.labels,
            )
        result = Result(
            self._get_posterior(), snapshot, finished=self.finished, threads=self.threads
        )
        result.model = self.model  # the posterior's model may be retrained for this image alone
        result.notes = self._image_adaptation.notes
        if self.finished:
            self.cache.release_workers()
        return result

    def complete(self) -> Result:
        """Run all steps and return the final result."""
        for _ in self.iter_steps():
            pass
        return self.get_result()

    def _iter_unary_steps(self) -> Iterator[None]:
        """Compute the unary potentials, and yield whenever `_get_posterior` has been updated."""
        scene = self.scene
        model = self._image_adaptation.model
        if self.settings.method == "paper" or model.evidence is None:
            logits = compute_start_logits(
                scene,
                model,
                self.cache,
                prior_potentials=self._priors.cell_potentials,
                smoothness=self.settings.smoothness,
            )
            posterior = self._create_posterior(UnaryPotentials(logits), is_paper_method=True)
            self._get_posterior = lambda: posterior
            yield
            return

        adaptation = self._scene_adaptation
        annotated_ids = adaptation.annotated_ids if adaptation else tuple(scene.annotated_indices)
        with single_blas_thread:
            terms = UnaryTerms(
                scene,
                model,
                self.cache,
                annotated_ids=annotated_ids,
                priors=self._priors,
                smoothness=self.settings.smoothness,
            )

        def compute_initial_posterior() -> Posterior:
            with single_blas_thread:
                return self._create_posterior(UnaryPotentials(compute_initial_logits([terms])[0]))

        if adaptation is None:
            self._get_posterior = compute_initial_posterior  # computed only if it is requested
            self.progress = 0.25
            yield
        with single_blas_thread:
            if adaptation is None and scene.valid.size <= MAX_SINGLE_WINDOW_PIXELS:
                adaptation = adapt_to_windows([terms])
            elif adaptation is None:
                adaptation = adapt_to_image(
                    self._create_image(), model, settings=self.settings, threads=self.threads
                )
            posterior = self._create_posterior(compute_unary_potentials(terms, adaptation))
        self._get_posterior = lambda: posterior
        self.progress = 0.5
        yield

    def _create_posterior(
        self, unaries: UnaryPotentials, *, is_paper_method: bool = False
    ) -> Posterior:
        return Posterior(
            scene=self.scene,
            model=self._image_adaptation.model,
            settings=self.settings,
            priors=self._priors,
            cache=self.cache,
            unaries=unaries,
            is_paper_method=is_paper_method,
        )

    def _create_image(self) -> WindowedImage:
        """Return the preprocessed scene, with its prior, as an image that is read by window."""
        scene = self.scene
        image = WindowedImage.from_arrays(scene.pixels, scene.valid, scene.annotations)
        prior = self._prior_probabilities
        if not prior:
            return image

        def read_prior(window: Window) -> PriorProbabilities:
            return {class_id: probabilities[window] for class_id, probabilities in prior.items()}

        return replace(image, prior=read_prior)

    def _deactivate_converged_blocks(
        self, chain: GibbsChain, site_argmax: Bytes, *, max_change_count: float
    ) -> None:
        """Update `site_argmax`, and deactivate the blocks where it changed at few enough sites."""

        def update_block_row(index: int) -> None:
            top = index * SWEEP_BLOCK_SIZE
            change_counts = sites.count_changes(
                chain.marginal_sums,
                site_argmax,
                row_starts=chain.row_starts[top : top + SWEEP_BLOCK_SIZE + 1],
                columns=chain.columns,
                active_blocks=chain.active_blocks[index],
            )
            chain.active_blocks[index] &= change_counts > max_change_count

        self.threads.map(update_block_row, range(len(chain.active_blocks)))
