"""Saving the workspace to a `.mrfseg` file, and resuming from one."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from napari.layers import Layer

from napari_mrfseg.errors import InputError
from napari_mrfseg.gui.layers import plugin_layers
from napari_mrfseg.gui.layers.open_files import require_not_open
from napari_mrfseg.gui.layers.raster_layers import LayerData, is_large_array
from napari_mrfseg.gui.tasks.background import BackgroundTask
from napari_mrfseg.gui.tasks.runner import join_notes
from napari_mrfseg.gui.workspace.continuation import bind_restored_checkpoints
from napari_mrfseg.gui.workspace.image_state import MissingImage
from napari_mrfseg.gui.workspace.model_state import PixelScale
from napari_mrfseg.gui.workspace.saving.autosave import Autosave
from napari_mrfseg.gui.workspace.saving.restoration import (
    ImageLayers,
    attach_layers,
    load_layers,
    reattach_work,
)
from napari_mrfseg.gui.workspace.saving.snapshot import snapshot_project
from napari_mrfseg.gui.workspace.state import WorkspaceState
from napari_mrfseg.gui.workspace.tasks import TaskKind
from napari_mrfseg.gui.workspace.training import adopt_model, require_layers
from napari_mrfseg.gui.workspace.training_inputs import TrainingInputs
from napari_mrfseg.images.layer_tags import TAG_KEY, LayerTag
from napari_mrfseg.io.project import PROJECT_SUFFIX, Project, SavedImage
from napari_mrfseg.io.project.records import SavedLayer
from napari_mrfseg.progress import ignore_progress
from napari_mrfseg.segmentation.training import TrainingResult, compute_fingerprints
from napari_mrfseg.validation import validate_memory

MAX_OPEN_IMAGE_COUNT = 200  # in the viewer at once; a survey opens one at a time
LAYER_BYTES_PER_PIXEL = 8
PENDING_LAYER = object()  # tags a layer of a project that has not been resumed yet


@dataclass(frozen=True, eq=False)
class PendingProject:
    """A loaded project whose layers napari is adding. The last layer's tag holds it.

    Attributes
    ----------
    layers : list of ImageLayers
        For each of `project.images`, the tags that identify its layers in the viewer.
    """

    project: Project
    path: Path
    layers: list[ImageLayers[LayerTag]]


def create_layers(project: Project, path: Path) -> list[LayerData]:
    """Read the layers of `project`, whose links are resolved. Adding them all resumes it."""
    if len(project.images) > MAX_OPEN_IMAGE_COUNT:
        raise InputError(
            f"{path} has {len(project.images)} images, and at most {MAX_OPEN_IMAGE_COUNT} can be "
            "open at once. Use another copy of the file."
        )
    dense_arrays = [
        image.strokes.lazy_array
        for image in project.images
        if not is_large_array(image.strokes.lazy_array)
    ]
    validate_memory((sum(array.size for array in dense_arrays), 1), LAYER_BYTES_PER_PIXEL)
    images = [load_layers(saved, visible=index == 0) for index, saved in enumerate(project.images)]
    tags = [layers.convert(_get_or_create_tag) for layers in images]
    layer_data = [layer for layers in reversed(images) for layer in layers.get_layers()]
    if layer_data:
        _get_or_create_tag(layer_data[-1]).pending = PendingProject(project, path, tags)
    return layer_data


class ProjectController:
    """Saves and restores the workspace's state.

    Parameters
    ----------
    reset : callable
        Drops the current work.
    """

    def __init__(
        self, state: WorkspaceState, autosave: Autosave, reset: Callable[[], None]
    ) -> None:
        self._state = state
        self._autosave = autosave
        self._reset = reset

    def save(self, path: Path) -> None:
        """Start saving to `path`, training first if the samples have changed."""
        state = self._state
        if path.suffix.lower() != PROJECT_SUFFIX:
            raise InputError(f"{path} cannot hold saved work. End its name with {PROJECT_SUFFIX}.")
        has_work = any(map(state.has_work, state.images)) or state.unloaded_images
        if not (state.classes or has_work or state.get_plots()):
            raise InputError("There is nothing to save yet. Add a class and paint it.")
        require_not_open(path, state.get_protected_layers())
        encode_project = snapshot_project(state, path)
        add_model = self._snapshot_training()
        classes = state.classes

        def mark_saved(project: Project) -> None:
            if state.classes is classes:  # the work has not been replaced meanwhile
                state.project_path = path
                self._autosave.mark_saved(lambda: project)

        def write(task: BackgroundTask) -> None:
            # No progress is reported before the file is written: closing napari would cancel there.
            project, note = add_model(encode_project())
            project.save(path)
            task.post_callback("saved", partial(mark_saved, project))
            task.report_progress(
                join_notes(f"Saved {path.name}.", note, _describe_unstored(project)), 1
            )

        state.tasks.start(TaskKind.SAVE, write, dock_title="Textures", output_path=path)

    def resume(self, pending: PendingProject) -> None:
        """Replace the current work by that of `pending`, whose layers are in the viewer."""
        state = self._state
        project = pending.project
        viewer_layers = {id(plugin_layers.get_tag(layer)): layer for layer in state.viewer.layers}
        image = state.image
        self.restore_settings(project)
        for saved, tags in reversed(list(zip(project.images, pending.layers, strict=True))):
            layers = tags.convert(lambda tag: viewer_layers[id(tag)])
            if layers.image is None:
                state.missing_images.insert(0, MissingImage(saved, layers.strokes))
            else:
                image = layers.image
                attach_layers(state, saved, image, layers)
        for layer in state.get_input_layers("image"):  # an image with no file may still be open
            if reattach_work(state, layer) and state.image is layer:
                image = layer
        if project.model and not project.images:
            adopt_model(state, project.model)
        self.update_proxy_samples()
        state.select_image(image)
        state.notify_classes_changed()
        bind_restored_checkpoints(state)
        self.mark_opened(pending.path, has_images=bool(project.images))
        name = "the unsaved work" if self._autosave.is_copy(pending.path) else pending.path.name
        self._report(f"Opened {name}.")

    def restore_settings(self, project: Project) -> None:
        """Replace the current work by all of `project` except its images."""
        state = self._state
        options = state.options
        saved = project.options
        model = project.model
        self._reset()
        for class_id, entry in project.legend.items():
            state.classes.add(class_id, *entry).reports_as = project.reports.get(class_id)
        if model or project.resolution:
            reduction = model.reduction if model else 1
            state.model.opened_scale = PixelScale(reduction, project.resolution)
        state.model.imported_samples = [sample.to_scene() for sample in project.borrowed]
        if model and model.evidence is None:
            adopt_model(state, model)
        elif model:
            state.model.trained = TrainingResult(model, dict(project.fingerprints))
        state.update_stored_flags()
        state.area_of_interest = project.ground
        state.get_plots = lambda: project.plots
        options.settings = replace(project.settings, threads=options.settings.threads)
        options.bands = project.bands
        options.correct_illumination = (
            (model.light if model else True)
            if saved.correct_illumination is None
            else saved.correct_illumination
        )
        options.reduction = saved.reduction
        options.threshold = saved.threshold
        options.mask_uncertain = saved.hide_uncertain
        options.keep_probabilities = saved.keep_probabilities
        options.live = saved.live
        options.export_min_area = saved.export_min_area
        options.export_unclassified = saved.export_unclassified
        options.similarity = saved.get_similarity_options()

    def mark_opened(self, path: Path, *, has_images: bool = True) -> None:
        """Record that the current work is that of the file at `path`."""
        if self._autosave.is_copy(path):
            self._autosave.adopt_copy(path)
        else:
            self._state.project_path = path if has_images else None
            self._autosave.mark_saved(snapshot_project(self._state, path))

    def reattach(self, layer: Layer) -> None:
        """Give an image layer the work of a removed or missing image that it matches."""
        had_missing_images = bool(self._state.missing_images)
        if text := reattach_work(self._state, layer):
            if had_missing_images:
                self.update_proxy_samples()
            self._state.notify_classes_changed()
            bind_restored_checkpoints(self._state)
            self._report(text)

    def update_proxy_samples(self) -> None:
        """Let the model's samples from missing images stand in for those images' strokes."""
        state = self._state
        trained = state.model.trained
        if state.unloaded_images or state.model.manual:
            return
        images = [missing.saved for missing in state.missing_images]
        state.model.proxy_samples = [
            sample
            for sample in (trained.model.samples if trained and images else ())
            if sample.provenance is None or any(image.is_source_of(sample) for image in images)
        ]
        if trained and images and not state.classes.get_sources():  # the model needs no retraining
            state.model.trained = TrainingResult(
                trained.model, compute_fingerprints(state.model.stored_samples)
            )
        state.update_stored_flags()

    def _snapshot_training(self) -> Callable[[Project], tuple[Project, str]]:
        """Return a function that adds the up-to-date model to a project, and gives a note."""
        state = self._state
        previous = state.model.trained
        try:
            require_layers(state, None)
        except InputError as error:
            is_usable = previous and set(previous.model.fields) <= state.classes.legend.keys()
            note = f"The model was not learnt again: {error}"
            return lambda project: (_set_model(project, previous if is_usable else None), note)
        inputs = TrainingInputs(state, None)

        def add_model(project: Project) -> tuple[Project, str]:
            try:
                return _set_model(project, inputs.train(previous, ignore_progress)), ""
            except InputError as error:
                return project, f"It has the strokes but no model yet: {error}"
            except Exception as error:  # no failure of training may lose the annotations
                logging.getLogger(__name__).exception("Training failed while saving")
                return project, f"It has the strokes but no model: {type(error).__name__}: {error}"

        return add_model

    def _report(self, text: str) -> None:
        state = self._state
        records: list[SavedImage | SavedLayer] = [missing.saved for missing in state.missing_images]
        for image_state in state.images.values():
            records += image_state.missing_layers.values()
        if names := [record.link.absolute if record.link else record.name for record in records]:
            text += f" Not found, or not the same image: {', '.join(names)}. Open it to carry on."
        state.tasks.dock_title = "Textures"
        state.tasks.set_status(text)


def _set_model(project: Project, trained: TrainingResult | None) -> Project:
    if trained is None:
        return project
    return replace(project, model=trained.model, fingerprints=trained.fingerprints)


def _describe_unstored(project: Project) -> str:
    """Name the layers that the file neither holds nor links to."""
    names = [image.name for image in project.images if image.link is None]
    names += [
        layer.name
        for image in project.images
        for layer in image.layers
        if layer.link is None and layer.pixels is None
    ]
    listing = ", ".join(map(repr, names))
    return f"{listing} came from no file: open it yourself to resume." if names else ""


def _get_or_create_tag(layer: LayerData) -> LayerTag:
    tag: LayerTag = layer[1].setdefault("metadata", {}).setdefault(TAG_KEY, LayerTag())
    tag.pending = tag.pending or PENDING_LAYER
    return tag
