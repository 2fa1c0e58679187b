"""Tiled inference: a preview of the viewport, the whole image on disk, and the resolution."""

import os
import shutil
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from threading import Lock
from typing import NamedTuple

import platformdirs
from napari.layers import Image

from napari_mrfseg.arrays.windows import get_full_window, intersect_windows
from napari_mrfseg.errors import InputError
from napari_mrfseg.gui.layers.border import show_border
from napari_mrfseg.gui.layers.map_changes import CellArray, MapChange, compare_maps
from napari_mrfseg.gui.layers.raster_layers import get_image_path
from napari_mrfseg.gui.layers.tiled_results import TiledResults
from napari_mrfseg.gui.layers.viewport import get_visible_window
from napari_mrfseg.gui.tasks.background import BackgroundTask
from napari_mrfseg.gui.tasks.runner import join_notes
from napari_mrfseg.gui.workspace.continuation import ContinuationState
from napari_mrfseg.gui.workspace.inference.display import ResultDisplay
from napari_mrfseg.gui.workspace.state import WorkspaceState, get_pixel_size
from napari_mrfseg.gui.workspace.tasks import TaskKind
from napari_mrfseg.gui.workspace.training import Trainer
from napari_mrfseg.gui.workspace.training_inputs import TrainingInputs
from napari_mrfseg.images.downsampling import MAX_REDUCTION
from napari_mrfseg.images.layers import get_full_data, get_world_transform
from napari_mrfseg.inference.refinement.history import Refinement
from napari_mrfseg.jobs.fingerprint import compute_digest
from napari_mrfseg.jobs.job import Job, JobProgress
from napari_mrfseg.jobs.paint import PaintWindow
from napari_mrfseg.jobs.plan import Plan, Preview
from napari_mrfseg.jobs.result import LargeResult
from napari_mrfseg.jobs.tile_store import MANIFEST_NAME
from napari_mrfseg.preprocessing.resolution import suggest_reduction
from napari_mrfseg.segmentation.class_restriction import restrict_to_classes
from napari_mrfseg.segmentation.model import Model
from napari_mrfseg.validation import validate_integer

# Fractions of a preview task's progress.
PREVIEW_TRAINING_FRACTION = 0.4
PREVIEW_SAMPLING_START = 0.7
MIN_REDRAW_SECONDS = 2.0
MAX_COMPARISON_SIZE = 2048  # samples along each axis, when two maps of a whole image are compared
MAX_TILE_AGE_SECONDS = 14 * 24 * 3600  # after which another job removes an image's tiles


class _CachedPlan(NamedTuple):
    image_key: object  # identifies the pixels and the working resolution
    key: object  # identifies the other inputs, except a mask or prior
    plan: Plan


class TiledController:
    """Segments large images, and any image at a reduced resolution. It is `Workspace.large`."""

    def __init__(self, state: WorkspaceState, display: ResultDisplay) -> None:
        self._state = state
        self._display = display
        self._tile_lock = Lock()
        self._plan_lock = Lock()
        self._cached_plan: _CachedPlan | None = None

    @property
    def reduction(self) -> int:
        """The downsampling factor. Unless set, it matches an opened model's resolution."""
        return self._state.get_reduction(self._state.image)

    @reduction.setter
    def reduction(self, value: int) -> None:
        self._state.options.reduction = validate_integer("The reduction", value, 1, MAX_REDUCTION)

    @property
    def probabilities(self) -> bool:
        """Whether `run_whole` keeps the class probabilities."""
        return self._state.options.keep_probabilities

    @probabilities.setter
    def probabilities(self, value: bool) -> None:
        self._state.options.keep_probabilities = bool(value)

    @property
    def result(self) -> LargeResult | None:
        """The finished map of the current image: never a preview, nor a stopped run."""
        results = self._state.find_results(self._state.image, TiledResults)
        return results.result if results else None

    @property
    def maps(self) -> dict[Image, TiledResults]:
        """The tiled result layers, by image."""
        return {
            image: image_state.results
            for image, image_state in self._state.images.items()
            if isinstance(image_state.results, TiledResults)
        }

    def is_tiled(self, image: Image | None) -> bool:
        """Return whether `image` is segmented by tiles."""
        return self._state.is_tiled(image)

    def keep_objects(self, smallest: float) -> None:
        """Set the coarsest reduction that keeps objects `smallest` metres (or pixels) wide."""
        pixel_size = get_pixel_size(self._state.require_image())
        self.reduction = suggest_reduction(smallest, pixel_size or 1)

    def clear_cache(self) -> None:
        """Drop the cached plan, which references an image."""
        self._cached_plan = None

    def start_preview(self, image: Image, trainer: Trainer, *, notes: Sequence[str]) -> None:
        """Start segmenting the viewport or, if that is too large, its centre."""
        state = self._state
        viewport = get_visible_window(
            state.viewer, get_world_transform(image), get_full_data(image).shape
        )
        if viewport is None:
            raise InputError("The image is out of view. Move to it, and run again.")
        prepare_plan = self._snapshot_planning(image, trainer)
        corrections = state.get_image_state(image).get_corrections().copy()
        results = state.find_results(image, TiledResults)
        previous_labels = results.get_visible_labels() if results else None
        start_time = time.perf_counter()

        def segment(task: BackgroundTask) -> None:
            plan, plan_notes = prepare_plan(task, PREVIEW_TRAINING_FRACTION)
            task.report_progress("Mapping the view", PREVIEW_SAMPLING_START)
            adaptation = plan.adaptation.image_adaptation
            border = adaptation.preprocessor.border
            task.post_callback(
                "border", partial(show_border, state.viewer, image, border, plan.reduction)
            )
            preview = plan.preview(viewport)
            is_cropped = intersect_windows(viewport, preview.window) != viewport
            labels = CellArray(preview.labels, preview.window, preview.reduction)
            change = compare_maps(previous_labels, labels, corrections)
            task.post_callback(
                "result", partial(self._show_preview, image, preview, is_cropped, change)
            )
            change_note = change.describe("the view") if change else ""
            area = "the outlined middle of the view" if is_cropped else "the view"
            summary = f"Previewed {area} in {time.perf_counter() - start_time:.1f} s."
            details = *plan_notes, *adaptation.notes, *notes
            task.report_progress(
                join_notes(change_note, summary, *details, "Whole image maps the rest."), 1
            )

        state.tasks.cancel(TaskKind.WHOLE_IMAGE)
        state.tasks.start(TaskKind.INFERENCE, segment, dock_title="Segment", image=image)

    def run_whole(self) -> None:
        """Start segmenting all of the current image to disk. A stopped run resumes."""
        state = self._state
        image = state.require_image()
        prepare_plan = self._snapshot_planning(image, Trainer(state, image))
        corrections = state.get_image_state(image).get_corrections().copy()
        results = state.find_results(image, TiledResults)
        previous_result = results.result if results else None
        keep_probabilities = state.options.keep_probabilities
        image_key = str(get_image_path(image) or image.name), get_full_data(image).shape
        directory = get_tile_directory() / compute_digest(image_key)
        show_job = partial(self._show_job, image, state.revision)
        start_time = time.perf_counter()

        def segment(task: BackgroundTask) -> None:
            plan, plan_notes = prepare_plan(task, 0)
            job = Job(plan, directory, probabilities=keep_probabilities)
            due_time = 0.0

            def report_progress(status: JobProgress) -> None:
                nonlocal due_time
                task.report_progress(f"Mapping the whole image: {status}", status.fraction)
                if time.perf_counter() > due_time:
                    task.post_callback("result", partial(show_job, job, None, None))
                    due_time = time.perf_counter() + MIN_REDRAW_SECONDS

            with self._tile_lock:  # a stopped run may still be finishing its current tiles
                task.report_progress("Looking for finished tiles", 0)
                previous_labels = _sample_labels(previous_result)  # before its tiles are replaced
                _remove_expired_tiles(directory)
                has_tiles = len(job.store.find_missing_tiles()) < len(job.tiling.windows)
                job.run(progress=report_progress, restart=not has_tiles)
            result = job.result()
            labels = previous_labels and _sample_labels(result)
            change = compare_maps(previous_labels, labels, corrections) if labels else None
            task.post_callback("result", partial(show_job, job, result, change))
            change_note = change.describe("the map") if change else ""
            summary = f"Mapped the whole image in {time.perf_counter() - start_time:.0f} s."
            details = *plan_notes, *plan.adaptation.image_adaptation.notes
            task.report_progress(join_notes(change_note, summary, *details), 1)

        state.tasks.cancel(TaskKind.INFERENCE)
        state.tasks.start(TaskKind.WHOLE_IMAGE, segment, dock_title="Segment", image=image)

    def _show_preview(
        self, image: Image, preview: Preview, is_cropped: bool, change: MapChange | None
    ) -> None:
        with self._display.update_results(image, TiledResults) as results:
            results.show_preview(preview, is_cropped)
            results.change = change

    def _show_job(
        self,
        image: Image,
        revision: int,
        job: Job,
        result: LargeResult | None,
        change: MapChange | None,
    ) -> None:
        with self._display.update_results(image, TiledResults) as results:
            results.show_job(job, result)
            results.revision = revision
            results.change = change

    def _snapshot_planning(
        self, image: Image, trainer: Trainer
    ) -> Callable[[BackgroundTask, float], tuple[Plan, list[str]]]:
        """Return a function for a worker, which continues the last map or else trains afresh.

        It takes the task and the fraction of its progress for training, and returns the plan and
        notes for the user.
        """
        inputs = trainer.inputs
        history = self._state.get_image_state(image).history
        continuation = ContinuationState(history, inputs, inputs.target)

        def prepare_plan(task: BackgroundTask, training_fraction: float) -> tuple[Plan, list[str]]:
            with self._plan_lock:  # a task that is cancelled while it waits here does no work
                task.report_progress("Mapping", 0)
                if checkpoint := continuation.find_checkpoint():
                    model = checkpoint.refinement.model
                    training_note = ""
                    train_model = trainer.defer_training(task)
                    plan = self._get_plan(task, inputs, model, checkpoint.refinement, train_model)
                else:
                    trained = trainer.train(task, training_fraction)
                    model = trained.model
                    training_note = trained.note
                    plan = self._get_plan(task, inputs, model)
                continuation.record(plan.refinement)
            return plan, [training_note, *inputs.get_notes(model)]

        return prepare_plan

    def _get_plan(
        self,
        task: BackgroundTask,
        inputs: TrainingInputs,
        model: Model,
        refinement: Refinement | None = None,
        train_model: Callable[[], Model] | None = None,
    ) -> Plan:
        """Return the cached plan if only the viewport has changed, or else a new one."""
        source = inputs.get_source(model)
        settings, _ = restrict_to_classes(model.classes, inputs.settings)
        image_key = inputs.target.pixel_key, inputs.target.reduction
        digest = compute_digest([source.annotations.blocks, source.frame_outline, settings])
        key = model, refinement.steps if refinement else (), digest
        previous = None
        if (cached := self._cached_plan) and cached.image_key == image_key:
            previous = cached.plan
            has_planes = any(other.mask or other.prior for other in (source, previous.source))
            if cached.key == key and not has_planes:
                return previous
        task.report_progress("Surveying the image", 0)
        plan = Plan(
            source,
            model,
            settings,
            inputs.target.reduction,
            refinement=refinement,
            previous=previous,
            train_model=train_model,
        )
        steps = plan.refinement.steps if plan.refinement else ()
        self._cached_plan = _CachedPlan(image_key, (model, steps, digest), plan)
        return plan


def get_tile_directory() -> Path:
    """Return the directory that holds the tiles of all images."""
    default = platformdirs.user_cache_path("napari-mrfseg", False) / "tiles"
    return Path(os.environ.get("MRFSEG_TILES") or default)


def _sample_labels(result: LargeResult | None) -> CellArray | None:
    """Read a regular sample of the labels. None if there is no result, or its tiles are gone."""
    if result is None:
        return None
    window = get_full_window(result.shape)
    step = PaintWindow.select_step(window, 1, MAX_COMPARISON_SIZE)
    with suppress(InputError):
        return CellArray.from_samples(result.labels, window, step)
    return None


def _remove_expired_tiles(current_directory: Path) -> None:
    for manifest in current_directory.parent.glob(f"*/{MANIFEST_NAME}"):
        directory = manifest.parent
        is_tile_directory = len(directory.name) == len(current_directory.name)
        with suppress(OSError):
            is_expired = time.time() - manifest.stat().st_mtime > MAX_TILE_AGE_SECONDS
            if is_expired and is_tile_directory and directory != current_directory:
                shutil.rmtree(directory)
