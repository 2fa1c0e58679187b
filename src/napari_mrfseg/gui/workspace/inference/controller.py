"""The one entry point to inference and its results, for images of any size."""

from dataclasses import replace

from napari.layers import Image

from napari_mrfseg.errors import InputError
from napari_mrfseg.gui.layers import in_memory_results, tiled_results
from napari_mrfseg.gui.layers.results import MapSnapshot, ResultLayers
from napari_mrfseg.gui.workspace.annotations import AnnotationController
from napari_mrfseg.gui.workspace.inference.display import ResultDisplay
from napari_mrfseg.gui.workspace.inference.in_memory import InMemoryController
from napari_mrfseg.gui.workspace.inference.live import LiveUpdater
from napari_mrfseg.gui.workspace.inference.tiled import TiledController
from napari_mrfseg.gui.workspace.state import WorkspaceState
from napari_mrfseg.gui.workspace.tasks import TaskKind
from napari_mrfseg.gui.workspace.training import Trainer


class InferenceController:
    """Chooses between in-memory and tiled inference, and keeps the maps up to date."""

    def __init__(self, state: WorkspaceState, annotations: AnnotationController) -> None:
        self._state = state
        self._annotations = annotations
        display = ResultDisplay(state, self.finish_updates)
        self.in_memory = InMemoryController(state, display)
        self.tiled = TiledController(state, display)
        self.live = LiveUpdater(state, self._start_run)

    def train(self) -> None:
        """Start training, unless a live update is already doing so."""
        self.live.update()
        if not (self.live.on and self._state.tasks.is_running(TaskKind.INFERENCE)):
            self.in_memory.start_training()

    def run(self) -> None:
        """Start segmenting the current image, or the viewport of a tiled one."""
        self._annotations.register_all_strokes()
        self.live.acknowledge_changes()
        self._start_run()

    def retrain(self) -> None:
        """As `run`, but train on all strokes instead of continuing the last map."""
        self._state.get_image_state().history.needs_retraining = True
        self._state.revision += 1
        self.run()

    def finish_updates(self, image: Image) -> None:
        """Block until the in-memory run on `image` has ended, and raise its error.

        With live update on, the map then includes all annotations so far.
        """
        state = self._state
        if state.is_tiled(image):
            return
        is_live = self.live.on and image is state.image
        if is_live:
            self.live.detect_edits()
            self.live.update()
        results = state.get_image_state(image).results
        is_outdated = results is not None and results.revision != state.revision
        if is_live and is_outdated and not state.tasks.is_running_on(image, TaskKind.INFERENCE):
            self.run()  # the last update was stopped, or failed
        if state.tasks.is_running_on(image, TaskKind.INFERENCE):
            state.tasks.wait(TaskKind.INFERENCE)

    def require_results(self) -> ResultLayers:
        """Return the current image's result layers, if they hold a map that can be exported."""
        state = self._state
        image_state = state.get_image_state()
        if image_state.results is None:
            self.finish_updates(state.image)
        if image_state.results is None:
            module = tiled_results if state.is_tiled(state.image) else in_memory_results
            raise InputError(module.NO_MAP_MESSAGE)
        image_state.results.require_map()
        return image_state.results

    def get_snapshot(self) -> MapSnapshot:
        """Return the current image's map and corrections, after any pending update."""
        results = self.require_results()
        snapshot = results.get_snapshot()
        if results.revision == self._state.revision:
            return snapshot
        button = "Whole image" if self._state.is_tiled(results.image) else "Run"
        note = (
            f"{snapshot.note} The samples have changed since this map: press {button} to use them."
        )
        return replace(snapshot, note=note.strip())

    def _start_run(self) -> None:
        state = self._state
        image = state.require_image()
        trainer = Trainer(state, image)
        self.live.set_snapshots(trainer.inputs.snapshots)
        notes = [
            f"The map is of {image.name!r}, which {other.name!r} hides. Pick that under Image to "
            "map it."
            for other in self._annotations.get_covering_images(image)[:1]
        ]
        if state.is_tiled(image):
            self.tiled.start_preview(image, trainer, notes=notes)
        else:
            self.in_memory.start_inference(image, trainer, notes=notes)
