"""The work of one in-memory update, on a worker thread."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

from napari_mrfseg._typing import Array
from napari_mrfseg.arrays.windows import Window
from napari_mrfseg.gui.tasks.background import BackgroundTask
from napari_mrfseg.gui.tasks.runner import join_notes
from napari_mrfseg.gui.workspace.continuation import ContinuationState
from napari_mrfseg.gui.workspace.map_history import Checkpoint
from napari_mrfseg.gui.workspace.training import Trainer
from napari_mrfseg.inference.refinement.run import RefinementRun, get_refinement
from napari_mrfseg.inference.result import Result
from napari_mrfseg.inference.run import InferenceRun
from napari_mrfseg.inference.viewport_preview import preview_viewport
from napari_mrfseg.jobs.fingerprint import compute_digest
from napari_mrfseg.preprocessing.scene import Scene
from napari_mrfseg.segmentation.class_restriction import restrict_to_classes
from napari_mrfseg.segmentation.model import Model
from napari_mrfseg.segmentation.priors import PriorProbabilities
from napari_mrfseg.segmentation.settings import Settings
from napari_mrfseg.segmentation.training import get_pixel_key

MIN_RESULT_INTERVAL_SECONDS = 0.1
TRAINING_FRACTION = 1 / 3  # of the task's progress


@dataclass(frozen=True, eq=False)
class _RunInputs:
    """The arguments of an `InferenceRun` that vary."""

    scene: Scene
    model: Model
    settings: Settings
    prior: PriorProbabilities

    @cached_property
    def digest(self) -> str:
        """Of all that determines the result, besides the annotations and the trained textures."""
        settings = replace(self.settings, threads=None)
        return compute_digest([get_pixel_key(self.scene), self.model.reports, settings, self.prior])


@dataclass(frozen=True, eq=False, kw_only=True)
class MapUpdate:
    """Restores an earlier result, continues the last one, or trains and segments afresh.

    Attributes
    ----------
    previous : Result or None
        The result on screen.
    viewport : Window or None
        The window that a fresh run segments first.
    hides_initial_map : bool
        Whether a fresh run shows nothing before the sampler has started, to avoid flicker.
    show_result, show_prediction : callable
        Called on the main thread with an intermediate result, and with the labels after `viewport`.
    """

    trainer: Trainer
    continuation: ContinuationState
    previous: Result | None
    viewport: Window | None
    hides_initial_map: bool
    show_result: Callable[[Result], None]
    show_prediction: Callable[[Array], None]

    def compute_result(self, task: BackgroundTask) -> tuple[Result, str]:
        """Return the finished result, and a summary for the status line."""
        start_time = time.perf_counter()
        if checkpoint := self.continuation.find_checkpoint():
            model = checkpoint.refinement.model
            result = self._continue_map(task, checkpoint)
            seconds = time.perf_counter() - start_time
            is_restored = result is checkpoint.result
            summary = "Restored the earlier map." if is_restored else f"Updated in {seconds:.1f} s."
        else:
            trained = self.trainer.train(task, TRAINING_FRACTION)
            model = trained.model
            result = self._segment_afresh(task, model)
            seconds = time.perf_counter() - start_time
            summary = f"Mapped with {result.sweeps} sweeps in {seconds:.1f} s. {trained.note}"
        return result, join_notes(summary.strip(), *self.trainer.inputs.get_notes(model))

    def _read_inputs(self, model: Model) -> _RunInputs:
        inputs = self.trainer.inputs
        settings, prior = restrict_to_classes(model.classes, inputs.settings, inputs.read_prior())
        return _RunInputs(inputs.read_scene(model), model, settings, prior)

    def _continue_map(self, task: BackgroundTask, checkpoint: Checkpoint) -> Result:
        inputs = self._read_inputs(checkpoint.refinement.model)
        train_model = self.trainer.defer_training(task)
        if checkpoint.result and checkpoint.inference_digest == inputs.digest:
            self.continuation.record(checkpoint.refinement, checkpoint.result, inputs.digest)
            return checkpoint.result
        run = RefinementRun(
            inputs.scene,
            checkpoint.refinement,
            inputs.settings,
            cache=self.trainer.inputs.feature_cache,
            prior=inputs.prior,
            previous=self.previous,
            train_model=train_model,
        )
        result = None
        try:
            for _ in run.iter_steps():
                task.report_progress("Updating the map", run.progress)
            result = run.get_result()
        finally:  # the steps of a cancelled run are not computed again
            self.continuation.record(run.refinement, result, inputs.digest)
        return result

    def _segment_afresh(self, task: BackgroundTask, model: Model) -> Result:
        inputs = self._read_inputs(model)
        run = InferenceRun(
            inputs.scene,
            model,
            inputs.settings,
            cache=self.trainer.inputs.feature_cache,
            prior=inputs.prior,
        )
        if self.viewport and self.previous and run.scene.valid[self.viewport].any():
            report_progress = partial(task.report_progress, "Mapping the view", TRAINING_FRACTION)
            labels = preview_viewport(
                run, inputs.prior, self.viewport, self.previous.labels, report_progress
            )
            task.post_callback("result", partial(self.show_prediction, labels))
        due_time = 0.0
        for _ in run.iter_steps():
            progress = TRAINING_FRACTION + (1 - TRAINING_FRACTION) * run.progress
            task.report_progress(f"Sweep {run.sweeps}" if run.sweeps else "Mapping", progress)
            is_due = time.perf_counter() > due_time and not task.has_pending_callback("result")
            if is_due and not run.finished and (run.sweeps or not self.hides_initial_map):
                task.post_callback("result", partial(self.show_result, run.get_result()))
                due_time = time.perf_counter() + MIN_RESULT_INTERVAL_SECONDS
        result = run.get_result()
        self.continuation.record(get_refinement(result), result, inputs.digest)
        return result
