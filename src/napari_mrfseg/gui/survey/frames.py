"""The frames of a survey. One is in the viewer; the others keep only annotations and samples."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from napari.layers import Image, Layer
from napari.utils.events import Event
from psygnal import Signal

from napari_mrfseg._typing import PathLike
from napari_mrfseg.arrays.run_length import RunLengthArray
from napari_mrfseg.errors import InputError
from napari_mrfseg.gui.layers import plugin_layers
from napari_mrfseg.gui.layers.border import show_border
from napari_mrfseg.gui.layers.raster_layers import LayerData, get_image_path, get_raster
from napari_mrfseg.gui.survey.layers import load_batch_map, load_frame_layers
from napari_mrfseg.gui.survey.training import SurveyTrainer, SurveyTrainingResult, get_frame_path
from napari_mrfseg.gui.tasks.background import BackgroundTask
from napari_mrfseg.gui.tasks.runner import TaskRunner
from napari_mrfseg.gui.workspace import Workspace
from napari_mrfseg.gui.workspace.saving.restoration import (
    ImageLayers,
    attach_layers,
    is_same_image,
    restore_work,
)
from napari_mrfseg.gui.workspace.saving.snapshot import snapshot_project
from napari_mrfseg.images.layers import get_layer_kind
from napari_mrfseg.io.area_of_interest import AreaOfInterest
from napari_mrfseg.io.image_search import create_unique_names, find_images, get_natural_sort_key
from napari_mrfseg.io.project import FileReference, Project, SavedImage
from napari_mrfseg.io.rasters.raster import Raster
from napari_mrfseg.jobs.batch.api import FrameResult
from napari_mrfseg.preprocessing.border.geometry import Border, describe_border
from napari_mrfseg.segmentation.training import TrainingResult

type FrameKey = SurveyFrame | int | str

SURVEY_TASK = "survey"  # all commands share it, so each cancels the previous one
UNREADABLE_SHAPE = (1, 1)  # recorded for a frame whose file cannot be opened


@dataclass(eq=False)
class SurveyFrame:
    """One image file of a survey.

    Attributes
    ----------
    path : Path
        Resolved.
    saved : SavedImage
        The user's work on the frame when it was last opened or closed.
    name : str
        Unique in the survey.
    batch_result : FrameResult or None
        From the last batch.
    layers : tuple of Layer
        While the frame is open: its image, then the layers that were loaded with it.
    map_layer : Layer or None
        Shows `batch_result` while the frame is open.
    """

    path: Path
    saved: SavedImage
    name: str = ""
    batch_result: FrameResult | None = None
    layers: tuple[Layer, ...] = ()
    map_layer: Layer | None = None

    @property
    def image(self) -> Image | None:
        """The frame's image layer, or None if the frame is closed."""
        return self.layers[0] if self.layers else None


@dataclass(frozen=True, eq=False, kw_only=True)
class _LoadedFrame:
    """What a worker has read and computed for the main thread to open a frame."""

    trainer: SurveyTrainer
    training_result: SurveyTrainingResult | None
    saved: SavedImage
    layers: ImageLayers[LayerData]
    border: Border | None
    batch_map: LayerData | None


class FrameController(TaskRunner):
    """The base of `SurveyController`: the list of frames, and which of them is open.

    A frame can be given as a `SurveyFrame`, by name or by index.

    Attributes
    ----------
    frames : list of SurveyFrame
        In natural order of their paths.
    area_of_interest : AreaOfInterest
        The boundary, nodata values and pixel size of all frames.
    """

    changed = Signal()

    def __init__(self, workspace: Workspace) -> None:
        super().__init__("Survey")
        self.workspace = workspace
        self.area_of_interest = AreaOfInterest()
        self._is_switching_frames = False
        self._reset()
        workspace.changed.connect(self._synchronise)
        workspace.state.class_removed.connect(self._on_class_removed)
        workspace.state.image_replaced.connect(self._on_image_replaced)
        workspace.viewer.layers.events.inserted.connect(self._on_layer_inserted, position="last")
        self._synchronise()

    @property
    def current_frame(self) -> SurveyFrame | None:
        """The frame that is the workspace's image."""
        if (image := self.workspace.image) is None:
            return None
        return next((frame for frame in self.frames if frame.image is image), None)

    def get_frame(self, key: FrameKey) -> SurveyFrame:
        """Return the frame with this name or index."""
        for index, frame in enumerate(self.frames):
            if key in (frame, index, frame.name):
                return frame
        raise InputError(f"There is no frame {key!r}. Add its file or its directory first.")

    def add(self, images: PathLike | Iterable[PathLike]) -> None:
        """Add files, directories or glob patterns, and open the first frame if none is open."""
        open_images = self._find_open_images()
        for image_path in find_images(images):
            path = image_path.resolve()
            if all(frame.path != path for frame in self.frames):
                self._append_frame(path, _create_empty_record(path), open_images.get(path))
        self._on_frame_list_changed()
        if self.current_frame is None:
            readable_frames = [
                frame for frame in self.frames if frame.saved.strokes.shape != UNREADABLE_SHAPE
            ]
            self.show((readable_frames or self.frames)[0])

    def remove(self, key: FrameKey) -> None:
        """Remove a frame. An open frame keeps its layers; a closed frame loses its annotations."""
        self._cancel_tasks(SURVEY_TASK)
        self.frames.remove(self.get_frame(key))
        self._update_proxy_samples()
        self._on_frame_list_changed()

    def show(self, key: FrameKey) -> None:
        """Start replacing the open frame by another, retraining first if annotations changed."""
        frame = self.get_frame(key)
        trainer = self._create_trainer()

        def load_frame(task: BackgroundTask) -> None:
            saved = _find_record(trainer.project, frame)
            task.report_progress(f"Opening {frame.name}", 0)
            if not saved.has_user_data:
                saved = _create_empty_record(frame.path)  # the file may have been replaced
            layers = load_frame_layers(replace(saved, name=frame.name))
            batch_map = load_batch_map(frame.batch_result)
            training_result = None
            training_note = ""
            if trainer.annotated_images:
                try:
                    training_result = trainer.train(task.report_progress, frame.path)
                except InputError as error:
                    training_note = f"Not learnt from the other frames yet: {error}"
            border = trainer.detect_border(saved)
            border_note = describe_border(border.area_fraction if border else 0)
            task.report_progress(f"{border_note} {training_note}".strip(), 1)
            loaded = _LoadedFrame(
                trainer=trainer,
                training_result=training_result,
                saved=saved,
                layers=layers,
                border=border,
                batch_map=batch_map,
            )
            task.post_callback("frame", partial(self._switch_frame, frame, loaded))

        self._start_task(SURVEY_TASK, load_frame)

    def step(self, by: int = 1) -> None:
        """Start opening the frame that is `by` positions after the open one, wrapping around."""
        self._require_frames()
        current = self.current_frame
        index = self.frames.index(current) + by if current else 0
        self.show(index % len(self.frames))

    def resume(self, project: Project, path: PathLike) -> None:
        """Resume a project whose images all have resolved links, and open only the first."""
        workspace = self.workspace
        area_of_interest = AreaOfInterest.from_record(project.ground)
        workspace.projects.restore_settings(project)
        self._synchronise()
        self.area_of_interest = area_of_interest
        if (model := project.model) and not workspace.manual_model:
            workspace.state.model.trained = TrainingResult(model, {})
            workspace.large.reduction = project.options.reduction or model.reduction
        for saved in project.images:
            self._append_frame(get_frame_path(saved), saved, None)
        first_frame = self.frames[0]  # before the frames are sorted
        self._on_frame_list_changed()
        workspace.projects.mark_opened(Path(path))
        self.show(first_frame)

    def _require_frames(self) -> None:
        if not self.frames:
            raise InputError("There are no frames yet. Add a directory or files.")

    def _create_trainer(self) -> SurveyTrainer:
        """Snapshot the annotations of all frames, for a worker to train on."""
        workspace = self.workspace
        self._synchronise()
        trained = workspace.state.model.trained
        return SurveyTrainer(
            create_project=snapshot_project(workspace.state, Path.cwd()),
            imported_samples=workspace.imported_samples,
            area_of_interest=self.area_of_interest,
            correct_illumination=workspace.light,
            reduction=workspace.large.reduction,
            previous_model=trained.model if trained else None,
            previous_result=self._training_result,
        )

    def _apply_training_result(self, result: SurveyTrainingResult) -> None:
        """Make the model of all frames the workspace's model."""
        self._training_result = result
        self._update_proxy_samples()
        if result.project.model and not self.workspace.manual_model:
            model_state = self.workspace.state.model
            fingerprints = result.combine_fingerprints(model_state.stored_samples)
            model_state.trained = TrainingResult(result.project.model, fingerprints)
        self.workspace.changed.emit()

    def _apply_area_masks(self) -> None:
        """Apply `area_of_interest` to the open frames."""
        for frame in self.frames:
            if frame.image is not None and (raster := get_raster(frame.image)):
                image_state = self.workspace.state.get_image_state(frame.image)
                image_state.area_mask = self.area_of_interest.create_mask(raster)

    def _update_proxy_samples(self) -> None:
        """Give the workspace the samples of the closed frames, whose strokes it cannot read."""
        state = self.workspace.state
        state.model.proxy_samples = [
            scene
            for frame in self.frames
            if frame.image is None
            for scene in self._training_result.samples.get(frame.path, ())
        ]
        state.update_stored_flags()

    def _reset(self) -> None:
        self._cancel_tasks(SURVEY_TASK)
        self.frames: list[SurveyFrame] = []
        self._classes = self.workspace.classes
        self._training_result = SurveyTrainingResult(Project())

    def _append_frame(self, path: Path, saved: SavedImage, image: Image | None) -> None:
        self.frames.append(SurveyFrame(path, saved, layers=() if image is None else (image,)))

    def _on_frame_list_changed(self) -> None:
        self.frames.sort(key=lambda frame: get_natural_sort_key(frame.path))
        names = create_unique_names([frame.path for frame in self.frames])
        for frame, name in zip(self.frames, names, strict=True):
            frame.name = name
        self._apply_area_masks()
        self.workspace.changed.emit()

    def _find_open_images(self) -> dict[Path, Image]:
        """Return the viewer's images that were read from files, by resolved path."""
        return {
            path.resolve(): layer
            for layer in self.workspace.get_input_layers("image")
            if (path := get_image_path(layer))
        }

    def _on_class_removed(self, class_id: int) -> None:
        for frame in self.frames:
            frame.saved = frame.saved.drop_class(class_id)

    def _on_image_replaced(self, old_image: Image, new_image: Image) -> None:
        for frame in self.frames:
            frame.layers = tuple(
                new_image if layer is old_image else layer for layer in frame.layers
            )
        self._apply_area_masks()

    def _on_layer_inserted(self, event: Event) -> None:
        """If the user opens a closed frame's file, open that frame's work on the new layer."""
        image = event.value
        state = self.workspace.state
        if self._is_switching_frames or not self.frames or get_layer_kind(image) != "image":
            return
        if state.has_work(image) or state.is_input(image):
            return
        if (path := get_image_path(image)) is None:
            return
        for frame in self.frames:
            if frame.layers or frame.path != path.resolve():
                continue
            if frame.saved.has_user_data and not is_same_image(image, frame.saved):
                continue
            frame.layers = (image,)
            if frame.saved.has_user_data:
                frame.layers += tuple(restore_work(state, frame.saved, image))
            self._apply_area_masks()
            self._update_proxy_samples()
            state.notify_classes_changed()

    def _synchronise(self) -> None:
        """Update the frames after a change to the workspace."""
        workspace = self.workspace
        state = workspace.state
        if self._is_switching_frames or workspace.viewer is None:
            return
        if workspace.classes is not self._classes:  # after New, or after opening another project
            self._reset()
        if not self.frames and self._adopt_workspace_images():
            return
        for frame in self.frames:
            image = frame.image
            if image is None or image in workspace.viewer.layers or image in state.images:
                continue
            frame.layers = ()
            self._update_proxy_samples()
        state.unloaded_images = [frame.saved for frame in self.frames if frame.image is None]
        if not workspace.settings.border and self.current_frame:
            show_border(workspace.viewer, workspace.image, None)
        self.changed.emit()

    def _adopt_workspace_images(self) -> bool:
        """Add the workspace's image files as frames if it has several, and return whether it has.

        This is the case after a project has been opened with all of its images.
        """
        image_states = self.workspace.state.images
        if len(image_states) < 2:
            return False
        images = {
            path: image for path, image in self._find_open_images().items() if image in image_states
        }
        if len(images) < 2:
            return False
        for path, image in images.items():
            self._append_frame(path, _create_empty_record(path), image)
        self._on_frame_list_changed()
        return True

    def _switch_frame(self, frame: SurveyFrame, loaded: _LoadedFrame) -> None:
        """Close the open frames, and open `frame` from `loaded`."""
        workspace = self.workspace
        latest_trainer = self._create_trainer()
        if latest_trainer.user_data_digest != loaded.trainer.user_data_digest:
            self.show(frame)  # the user painted while the frame was loading
            return
        selected_class_id = workspace.selected_class_id
        self._is_switching_frames = True
        try:
            for other in self.frames:
                other.saved = _find_record(latest_trainer.project, other)
                self._close_frame(other)
            self._open_frame(frame, loaded)
        finally:
            self._is_switching_frames = False
        self._apply_training_result(loaded.training_result or SurveyTrainingResult(Project()))
        workspace.notify_classes_changed()
        workspace.viewer.reset_view()
        if selected_class_id and selected_class_id in workspace.classes:
            workspace.paint(selected_class_id)

    def _open_frame(self, frame: SurveyFrame, loaded: _LoadedFrame) -> None:
        workspace = self.workspace
        layers = loaded.layers.convert(lambda layer_data: Layer.create(*layer_data))
        image = layers.image
        attach_layers(workspace.state, loaded.saved, image, layers)
        frame.saved = loaded.saved
        frame.layers = (image, *layers.get_layers())
        self._apply_area_masks()
        for layer in layers.get_layers():
            workspace.viewer.add_layer(layer)
        self._show_batch_map(frame, loaded.batch_map)
        workspace.image = image
        show_border(workspace.viewer, image, loaded.border, reduction=loaded.trainer.reduction)

    def _close_frame(self, frame: SurveyFrame) -> None:
        """Remove a frame's layers. Its work must be in `frame.saved`."""
        if (image := frame.image) is None:
            return
        viewer_layers = self.workspace.viewer.layers
        self.workspace.state.drop_image(image)
        overlays = [
            layer
            for layer in viewer_layers
            if plugin_layers.get_tag(layer).image_id == image.unique_id
        ]
        self._show_batch_map(frame, None)
        for layer in (*overlays, *frame.layers):
            if layer in viewer_layers:
                viewer_layers.remove(layer)
        frame.layers = ()

    def _show_batch_map(self, frame: SurveyFrame, batch_map: LayerData | None) -> None:
        """Replace the map of an earlier batch, if the frame is still open."""
        viewer = self.workspace.viewer
        if frame.map_layer is not None and frame.map_layer in viewer.layers:
            viewer.layers.remove(frame.map_layer)
        frame.map_layer = None
        if batch_map and frame.image is not None and frame.image in viewer.layers:
            frame.map_layer = Layer.create(*batch_map)
            plugin_layers.insert_above(viewer, frame.map_layer, frame.image)
            frame.map_layer.editable = False


def _find_record(project: Project, frame: SurveyFrame) -> SavedImage:
    """Return the record of `frame` in `project`, or else its last saved record."""
    records = (saved for saved in project.images if get_frame_path(saved) == frame.path)
    return next(records, frame.saved)


def _create_empty_record(path: Path) -> SavedImage:
    shape = UNREADABLE_SHAPE
    with suppress(InputError):  # opening the frame reports the cause
        shape = Raster(path).shape
    strokes = RunLengthArray(shape, np.empty((0, 4), np.int64))
    return SavedImage(path.stem, FileReference(str(path)), strokes)
