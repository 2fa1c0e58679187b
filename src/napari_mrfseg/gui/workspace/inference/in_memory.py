"""The background task that trains the model and segments an image in memory."""

import time
from collections.abc import Sequence
from functools import partial
from threading import Lock

from napari.layers import Image

from napari_mrfseg._typing import Array
from napari_mrfseg.arrays.windows import Window, get_full_window
from napari_mrfseg.gui.layers.border import show_border
from napari_mrfseg.gui.layers.in_memory_results import InMemoryResults
from napari_mrfseg.gui.layers.map_changes import CellArray, MapChange, compare_maps
from napari_mrfseg.gui.layers.viewport import get_visible_window
from napari_mrfseg.gui.tasks.background import BackgroundTask
from napari_mrfseg.gui.tasks.runner import join_notes
from napari_mrfseg.gui.workspace.continuation import ContinuationState
from napari_mrfseg.gui.workspace.inference.display import ResultDisplay
from napari_mrfseg.gui.workspace.inference.update import MapUpdate
from napari_mrfseg.gui.workspace.state import WorkspaceState
from napari_mrfseg.gui.workspace.tasks import TaskKind
from napari_mrfseg.gui.workspace.training import Trainer
from napari_mrfseg.images.layers import get_full_data, get_world_transform
from napari_mrfseg.inference.result import Result

# The viewport is segmented first if the image and the viewport are within these limits.
MIN_IMAGE_PIXELS = 1_500_000
MAX_VIEWPORT_FRACTION = 0.4


class InMemoryController:
    """Starts training and in-memory inference."""

    def __init__(self, state: WorkspaceState, display: ResultDisplay) -> None:
        self._state = state
        self._display = display
        self._run_lock = Lock()
        state.tasks.status_changed.connect(self._revert_predictions)

    def get_result(self, image: Image | None) -> Result | None:
        """Return the latest in-memory result of `image`."""
        results = self._state.find_results(image, InMemoryResults)
        return results.result if results else None

    def start_training(self) -> None:
        """Start training, if the samples have changed."""
        trainer = Trainer(self._state)
        start_time = time.perf_counter()

        def train(task: BackgroundTask) -> None:
            trained = trainer.train(task, 1)
            seconds = time.perf_counter() - start_time
            summary = f"Learnt {len(trained.model.fields)} textures in {seconds:.1f} s."
            task.report_progress(
                join_notes(summary, trained.note, *trainer.inputs.get_notes(trained.model)), 1
            )

        self._state.tasks.start(TaskKind.INFERENCE, train, dock_title="Textures")

    def start_inference(self, image: Image, trainer: Trainer, *, notes: Sequence[str]) -> None:
        """Start continuing the last map of `image` or, if that is not possible, a fresh run."""
        state = self._state
        image_state = state.get_image_state(image)
        results = state.find_results(image, InMemoryResults)
        previous_labels = results.finished_labels if results else None
        corrections = image_state.get_corrections().copy()
        update = MapUpdate(
            trainer=trainer,
            continuation=ContinuationState(
                image_state.history, trainer.inputs, trainer.inputs.target
            ),
            previous=self.get_result(image),
            viewport=self._find_viewport(image) if state.options.live else None,
            hides_initial_map=state.options.live and previous_labels is not None,
            show_result=partial(self._show_result, image, state.revision),
            show_prediction=partial(self.show_prediction, image),
        )
        show_final_result = partial(self._show_final_result, image, state.revision)

        def segment(task: BackgroundTask) -> None:
            # A cancelled run ends after its current step, and records it for the next run. The
            # runs that were cancelled while they waited here do no work.
            with self._run_lock:
                task.report_progress("Mapping", 0)
                result, summary = update.compute_result(task)
            window = get_full_window(result.labels.shape)
            change = None
            if previous_labels is not None and previous_labels.shape == result.labels.shape:
                previous = CellArray(previous_labels, window)
                change = compare_maps(previous, CellArray(result.labels, window), corrections)
            task.post_callback("result", partial(show_final_result, result, change))
            change_note = change.describe("the map") if change else ""
            task.report_progress(join_notes(change_note, summary, *result.notes, *notes), 1)

        state.tasks.start(TaskKind.INFERENCE, segment, dock_title="Segment", image=image)

    def show_prediction(self, image: Image, labels: Array) -> None:
        """Show provisional `labels` in the existing Map layer of `image`."""
        results = self._state.find_results(image, InMemoryResults)
        if results and results.result and "map" in results.layers:
            results.show_labels(labels)
            self._state.prediction_shown.emit()

    def _show_result(self, image: Image, revision: int, result: Result) -> None:
        with self._display.update_results(image, InMemoryResults) as results:
            results.show_result(result)
            results.revision = revision
            show_border(self._state.viewer, image, result.border)

    def _show_final_result(
        self, image: Image, revision: int, result: Result, change: MapChange | None
    ) -> None:
        if results := self._state.find_results(image, InMemoryResults):
            results.change = change
        self._show_result(image, revision, result)

    def _revert_predictions(self) -> None:
        """Show the last result again if the task that made a prediction has stopped or failed."""
        for image in list(self._state.images):
            results = self._state.find_results(image, InMemoryResults)
            if results is None or not results.is_provisional or "map" not in results.layers:
                continue
            if results.result and not self._state.tasks.is_running_on(image, TaskKind.INFERENCE):
                results.show_labels(results.result.labels)

    def _find_viewport(self, image: Image) -> Window | None:
        """Return the window on screen, if it is worth segmenting before the rest."""
        if (result := self.get_result(image)) is None:
            return None
        shape = get_full_data(image).shape[:2]
        window = get_visible_window(self._state.viewer, get_world_transform(image), shape)
        if window is None or shape != result.scene.shape or result.labels.size < MIN_IMAGE_PIXELS:
            return None
        is_small = result.labels[window].size <= MAX_VIEWPORT_FRACTION * result.labels.size
        return window if is_small else None
