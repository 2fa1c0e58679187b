"""`Workspace`: the documented interface to a viewer's classes, model and maps."""

import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from napari.components import ViewerModel
from napari.layers import Image, Labels, Layer, Shapes
from numpy.typing import ArrayLike

from napari_mrfseg._typing import Array, PathLike
from napari_mrfseg.errors import InputError
from napari_mrfseg.gui.layers import plugin_layers
from napari_mrfseg.gui.layers.raster_layers import LayerData
from napari_mrfseg.gui.layers.results import ResultLayers
from napari_mrfseg.gui.layers.slices import add_current_slice
from napari_mrfseg.gui.napari_compat import unwrap_viewer
from napari_mrfseg.gui.plugin.sample_data import SampleSetup
from napari_mrfseg.gui.plugin.writers import register_viewer
from napari_mrfseg.gui.tasks.runner import TaskStatus
from napari_mrfseg.gui.workspace import exports
from napari_mrfseg.gui.workspace.annotations import AnnotationController
from napari_mrfseg.gui.workspace.classes import ClassRegistry, ColourLike, CoverClass
from napari_mrfseg.gui.workspace.inference.controller import InferenceController
from napari_mrfseg.gui.workspace.layer_events import LayerMonitor
from napari_mrfseg.gui.workspace.map_editor import MapEditor
from napari_mrfseg.gui.workspace.prior_layers import PriorLayers
from napari_mrfseg.gui.workspace.saving.autosave import Autosave
from napari_mrfseg.gui.workspace.saving.project import (
    PendingProject,
    ProjectController,
    create_layers,
)
from napari_mrfseg.gui.workspace.saving.snapshot import snapshot_project
from napari_mrfseg.gui.workspace.state import WorkspaceState
from napari_mrfseg.gui.workspace.tasks import TaskKind
from napari_mrfseg.gui.workspace.training import adopt_model
from napari_mrfseg.images.bands import get_band_indices
from napari_mrfseg.images.layers import get_layer_kind, take_snapshot
from napari_mrfseg.inference.result import Result
from napari_mrfseg.io.project import load_project
from napari_mrfseg.io.project.records import BAND_ROLE, EARLIER_MAP_ROLE, PROBABILITY_ROLE
from napari_mrfseg.legend import Legend
from napari_mrfseg.preprocessing.border.geometry import validate_outline
from napari_mrfseg.preprocessing.scene import Scene
from napari_mrfseg.segmentation.model import Model
from napari_mrfseg.segmentation.settings import Settings, SettingsKeywords
from napari_mrfseg.similarity.options import SimilarityOptions as SimilarityOptions
from napari_mrfseg.validation import validate_real
lazy from napari_mrfseg.gui.survey.controller import resume_survey
lazy from napari_mrfseg.gui.workspace import imports

type LayerKey = Layer | str
type ClassKey = int | str

_workspaces: dict[int, Workspace] = {}


def workspace(viewer: ViewerModel) -> Workspace:
    """Return the object behind this viewer's docks. They reflect every change to it.

    Examples
    --------
    >>> import numpy as np
    >>> from napari.components import ViewerModel
    >>> viewer = ViewerModel()
    >>> image = viewer.add_image(np.zeros((32, 32)))
    >>> workspace(viewer).add_class("forest").class_id
    1
    >>> workspace(viewer).paint("forest").name
    'Strokes'
    >>> viewer.layers.clear()
    """
    viewer = unwrap_viewer(viewer)
    if id(viewer) not in _workspaces:
        _workspaces[id(viewer)] = Workspace(viewer)
        weakref.finalize(viewer, _workspaces.pop, id(viewer))
        register_viewer(viewer)
    return _workspaces[id(viewer)]


class Workspace:
    """The classes, model and maps of one viewer. Get it with `workspace(viewer)`.

    Layers may be given as themselves or by name, and classes by ID or by name. Slow commands
    run in the background: `wait` blocks until they end.

    Attributes
    ----------
    live : LiveUpdater
        `live.on` turns live update on.
    large : TiledController
        The working resolution, and the map of a whole large image.
    editor : MapEditor
        Manual corrections: fills, the brush and locks.
    state, tasks, results, projects, autosave
        The parts that the docks use.
    changed, painted, edited, result_shown, prediction_shown, status_changed : SignalInstance
        See `WorkspaceState` and `TaskRunner`.
    """

    def __init__(self, viewer: ViewerModel) -> None:
        state = WorkspaceState(viewer)
        self.state = state
        self.tasks = state.tasks
        self.viewports = state.viewports
        self.changed = state.changed
        self.painted = state.painted
        self.edited = state.edited
        self.result_shown = state.result_shown
        self.prediction_shown = state.prediction_shown
        self.status_changed = state.tasks.status_changed
        self._annotations = AnnotationController(state)
        self.results = InferenceController(state, self._annotations)
        self.live = self.results.live
        self.large = self.results.tiled
        self.editor = MapEditor(state, self.results)
        self.autosave = Autosave(state)
        self.projects = ProjectController(state, self.autosave, self.new)
        self._controllers: dict[object, Any] = {}
        self._sample_classes: ClassRegistry | None = None  # of the sample data that was last opened
        self._monitor = LayerMonitor(
            state, self._annotations, on_added=self._on_added, on_removed=self._on_removed
        )
        self._monitor.start()

    # State

    @property
    def viewer(self) -> ViewerModel:
        """The viewer that this workspace belongs to."""
        return self.state.viewer

    @property
    def image(self) -> Image | None:
        """The Image layer to paint on and to map."""
        return self.state.image

    @image.setter
    def image(self, layer: LayerKey) -> None:
        image = self.get_layer(layer)
        if get_layer_kind(image) != "image":
            raise InputError(f"Layer {image.name!r} is not an image. Pick an Image layer.")
        self.state.select_image(image)

    @property
    def classes(self) -> ClassRegistry:
        """The classes, by ID or by name."""
        return self.state.classes

    @property
    def selected_class_id(self) -> int | None:
        """The ID of the selected class."""
        return self.state.selected_class_id

    @property
    def model(self) -> Model | None:
        """The latest model. After a run that continued a map, it is trained on first use."""
        train_deferred = self.state.model.train_deferred
        trained = train_deferred() if train_deferred else self.state.model.trained
        return trained.model if trained else None

    @property
    def manual_model(self) -> Model | None:
        """The manually specified model, if one is in use."""
        return self.state.model.manual

    @property
    def imported_samples(self) -> Sequence[Scene]:
        """The samples that were imported from other models."""
        return self.state.model.imported_samples

    @property
    def similar_classes(self) -> list[tuple[CoverClass, CoverClass]]:
        """The pairs of classes whose samples had nearly the same texture at the last training."""
        trained = self.state.model.trained
        pairs = [
            (self.classes[first], self.classes[second])
            for first, second in (trained.similar_pairs if trained else ())
            if first in self.classes and second in self.classes
        ]
        return [
            (first, second)
            for first, second in pairs
            if (first.reports_as or first.class_id) != (second.reports_as or second.class_id)
        ]

    @property
    def result(self) -> Result | None:
        """The latest in-memory result of `image`, without the manual corrections."""
        return self.results.in_memory.get_result(self.image)

    @property
    def maps(self) -> dict[Image, ResultLayers]:
        """The result layers, by image."""
        return {
            image: image_state.results
            for image, image_state in self.state.images.items()
            if image_state.results
        }

    @property
    def priors(self) -> PriorLayers:
        """The excluded area, priors and added bands of `image`."""
        image_state = self.state.images.get(self.image)
        return image_state.priors if image_state else PriorLayers()

    def get_layer(self, layer: LayerKey) -> Layer:
        """Return the viewer's own object for a layer, its proxy or its name."""
        return self.state.get_layer(layer)

    def get_input_layers(self, *kinds: str) -> list[Layer]:
        """Return the layers of `kinds` that can be inputs, topmost first."""
        return self.state.get_input_layers(*kinds)

    def require_image(self) -> Image:
        """Return `image`, or raise `InputError` if there is none."""
        return self.state.require_image()

    def get_controller[T](self, factory: Callable[[Workspace], T]) -> T:
        """Return this workspace's one `factory(self)`, such as a dock's controller."""
        if factory not in self._controllers:
            self._controllers[factory] = factory(self)
        controller: T = self._controllers[factory]
        return controller

    # Options

    @property
    def settings(self) -> Settings:
        """The settings of the runs to come. Change them with `configure`."""
        return self.state.options.settings

    @property
    def bands(self) -> tuple[int, ...] | None:
        """The numbers of the bands in use, or None for all. Change them with `use_bands`."""
        return self.state.options.bands

    @property
    def threshold(self) -> float:
        """The confidence below which `hide_doubt` masks pixels."""
        return self.state.options.threshold

    @threshold.setter
    def threshold(self, value: float) -> None:
        self.state.options.threshold = validate_real("threshold", value, 0, 1)

    @property
    def hide_doubt(self) -> bool:
        """Whether pixels whose confidence is below `threshold` are shown in black."""
        return self.state.options.mask_uncertain

    @hide_doubt.setter
    def hide_doubt(self, value: bool) -> None:
        self.state.options.mask_uncertain = bool(value)

    @property
    def highlight_changes(self) -> bool:
        """Whether the pixels that the last update changed are shown in a Changes layer."""
        return self.state.options.highlight_changes

    @highlight_changes.setter
    def highlight_changes(self, value: bool) -> None:
        self.state.options.highlight_changes = bool(value)

    @property
    def changed_fraction(self) -> float | None:
        """The fraction of the map or preview that the last update changed; None for a first map."""
        results = self.maps.get(self.image)
        return results.change.fraction if results and results.change else None

    @property
    def light(self) -> bool:
        """Whether images are corrected to the illumination of the first annotated image."""
        return self.state.options.correct_illumination

    @light.setter
    def light(self, value: bool) -> None:
        self.state.options.correct_illumination = bool(value)

    @property
    def similarity_options(self) -> SimilarityOptions:
        """The measure of the Similarity dock."""
        return self.state.options.similarity

    @similarity_options.setter
    def similarity_options(self, value: SimilarityOptions) -> None:
        self.state.options.similarity = value

    @property
    def frame_outline(self) -> Array | None:
        """The (row, column) vertices of the scanned frame in `image`, or None to detect it."""
        image_state = self.state.images.get(self.image)
        return image_state.frame_outline if image_state else None

    @frame_outline.setter
    def frame_outline(self, vertices: ArrayLike | None) -> None:
        image_state = self.state.get_image_state()
        outline = None if vertices is None else validate_outline(vertices, image_state.shape)
        image_state.frame_outline = outline
        self.changed.emit()

    def configure(self, **settings: Any) -> None:
        """Change any field of `Settings` for the runs to come."""
        self.state.options.settings = replace(self.settings, **settings)

    def leave_out(self, layer: LayerKey | None) -> None:
        """Neither train on nor map what a Shapes or Labels layer covers. None excludes nothing."""
        excluded = None if layer is None else self.get_layer(layer)
        self.state.get_image_state().priors.excluded = excluded
        self.changed.emit()

    def set_prior(self, layer: LayerKey | None, key: ClassKey | None = None) -> None:
        """Use an Image layer as the probabilities of class `key` or, with no `key`, an earlier map.

        A `layer` of None removes that prior.
        """
        image_state = self.state.get_image_state()
        prior = None if layer is None else self.get_layer(layer)
        if key is None:
            image_state.priors.earlier_map = prior
            image_state.drop_missing_layers(EARLIER_MAP_ROLE)
        else:
            class_id = self.classes[key].class_id
            image_state.drop_missing_layers(PROBABILITY_ROLE, class_id)
            image_state.priors.probabilities.pop(class_id, None)
            if prior is not None:
                image_state.priors.probabilities[class_id] = prior
        self.state.release_result_layer(prior)
        self.changed.emit()

    def use_bands(
        self, bands: Sequence[int] | None = None, extras: Sequence[LayerKey] = ()
    ) -> None:
        """Use the `bands` with these numbers in every image, and add `extras` to `image`."""
        image_state = self.state.get_image_state()
        get_band_indices(list(take_snapshot(image_state.layer).bands), bands)
        image_state.priors.extra_bands = [self.get_layer(layer) for layer in extras]
        image_state.drop_missing_layers(BAND_ROLE)
        self.state.options.bands = None if bands is None else tuple(bands)
        self.changed.emit()

    def attach_shapes(self, purpose: str, image: Image | None, shapes: Shapes | None) -> None:
        """Save a Shapes layer with `image` under the name `purpose`. None detaches it."""
        for image_state in self.state.images.values():
            if image_state.layer is image or image_state.shapes.get(purpose) is shapes:
                image_state.shapes.pop(purpose, None)
        if image is not None and shapes is not None:
            self.state.get_image_state(image).shapes[purpose] = shapes
        self.state.modified.emit()

    def get_attached_shapes(self, purpose: str, image: Image | None) -> Shapes | None:
        """Return the layer that `attach_shapes` set, or that was restored from a file."""
        image_state = self.state.images.get(image)
        return image_state.shapes.get(purpose) if image_state else None

    def use_current_slice(self) -> None:
        """Copy the slice on screen of a stack to a new layer, and make that the image."""
        self.image = add_current_slice(self.viewer, self.image)
        self.set_status("")

    # Classes

    def add_class(
        self,
        name: str | None = None,
        source: LayerKey | None = None,
        value: int | None = None,
        *,
        colour: ColourLike | None = None,
        class_id: int | None = None,
    ) -> CoverClass:
        """Add a class.

        Parameters
        ----------
        name : str, optional
        source, value : optional
            As in `set_source`. With no `source`, the brush is activated as in `paint`; if that
            turns from unmodified sample data to a new image, the sample's classes are dropped.
        colour : optional
            Any colour that napari knows.
        class_id : int, optional
            By default, one that no class has or had.
        """
        is_sample = source is None and self.classes is self._sample_classes
        image = self._annotations.find_opened_image() if is_sample else None
        if image is not None and not self.autosave.has_unsaved_work():
            self.new()
            self.image = image
        return self._annotations.add_class(name, source, value, colour=colour, class_id=class_id)

    def add_classes(self, labels: LayerKey) -> None:
        """Add a class for each value of a Labels layer, in that value's colour."""
        self._annotations.add_classes(self.get_layer(labels))

    def edit_class(
        self, key: ClassKey, *, name: str | None = None, colour: ColourLike | None = None
    ) -> None:
        """Rename or recolour a class."""
        self._annotations.edit_class(self.classes[key], name, colour)

    def remove_class(self, key: ClassKey) -> None:
        """Remove a class with its strokes and corrections. Undoing the erasure restores it."""
        self._annotations.remove_class(self.classes[key])

    def set_source(self, key: ClassKey, layer: LayerKey, value: int | None = None) -> None:
        """Take a class's samples from a Shapes layer, a whole Image layer or a Labels layer.

        For a Labels layer, `value` is the label to take, by default the class's ID.
        """
        self._annotations.set_source(key, layer, value)

    def report_as(self, key: ClassKey, target: ClassKey | None) -> None:
        """Map a texture as the class `target` or, with None, as its own class again."""
        self.classes.report_as(self.classes[key], None if target is None else self.classes[target])
        self.changed.emit()

    def select_class(self, key: ClassKey) -> None:
        """Select a class."""
        self.state.selected_class_id = self.classes[key].class_id
        self.changed.emit()

    def paint_next_class(self) -> None:
        """Activate the brush of the class after the selected one."""
        if not (class_ids := list(self.classes.legend)):
            raise InputError("There is no class yet. Press Add class.")
        selected_id = self.selected_class_id or 0
        later_ids = (class_id for class_id in class_ids if class_id > selected_id)
        self.paint(next(later_ids, class_ids[0]))

    def paint(self, key: ClassKey) -> Layer:
        """Activate the tool that adds to a class's samples, and return its layer.

        If an image that was opened since `image` was picked hides it, that becomes `image`.
        Otherwise `image` and the tool's layer are raised above any image that hides them.
        """
        return self._annotations.activate_brush(key)

    def get_strokes_layer(self, image: Image) -> Labels:
        """Return the Strokes layer of `image`, and create it if necessary."""
        return self._annotations.get_strokes_layer(image)

    def notify_classes_changed(self) -> None:
        """Restyle the layers and update the docks after a direct change to `classes`."""
        self.state.notify_classes_changed()

    def set_imported_samples(self, scenes: Sequence[Scene]) -> None:
        """Replace the imported samples."""
        self.state.set_imported_samples(scenes)

    def use_model(self, model: Model, legend: Legend | None = None) -> None:
        """Replace the work by a model's textures. Strokes add to its stored samples."""
        image = self.image
        self.new()
        for class_id in sorted({*model.fields, *model.classes}):
            cover = self.classes.add(class_id, *(legend or {}).get(class_id, (None, None)))
            cover.reports_as = model.reports.get(class_id)
        adopt_model(self.state, model)
        self.state.select_image(image)

    def new(self) -> None:
        """Drop the classes and the model, and pick the topmost image.

        No layer is changed, and unsaved work stays in a recovery copy.
        """
        self.stop()
        self.autosave.start_new_copy()
        self.state.clear()
        self.large.clear_cache()
        options = self.state.options
        options.settings = replace(options.settings, weights={}, borders={}, costs={})
        options.bands = None
        options.reduction = None
        options.correct_illumination = True
        self.set_status("")
        self.state.select_image(next(iter(self.get_input_layers("image")), None))

    # Tasks

    @property
    def status(self) -> TaskStatus:
        """The `text`, `progress` and `error` of the latest task."""
        return self.tasks.status

    @property
    def running(self) -> bool:
        """Whether any background task is running."""
        return self.tasks.running

    @property
    def dock_title(self) -> str:
        """The title of the dock that shows `status`."""
        return self.tasks.dock_title

    @dock_title.setter
    def dock_title(self, title: str) -> None:
        self.tasks.dock_title = title

    def set_status(self, text: str, progress: float = 0.0) -> None:
        """Set `status`."""
        self.tasks.set_status(text, progress)

    def report_error(self, error: Exception) -> None:
        """Show `error` in `status`."""
        self.tasks.report_error(error)

    def learn(self) -> None:
        """Start training the model."""
        self.results.train()

    def run(self, **settings: Unpack[SettingsKeywords]) -> None:
        """Apply `settings`, and start mapping `image` or, if it is large, the view.

        The run continues the last map if it can, as ``segment(..., previous=result)`` does.
        """
        self.configure(**settings)
        self.results.run()

    def retrain(self) -> None:
        """As `run`, but train on all strokes afresh. Corrected and locked pixels are kept."""
        self.results.retrain()

    def stop(self) -> None:
        """Cancel all tasks except saving, and keep the map that is on screen."""
        self.live.acknowledge_changes()
        self.tasks.cancel(TaskKind.INFERENCE, TaskKind.WHOLE_IMAGE, TaskKind.EXPORT)

    def wait(self) -> Result | None:
        """Block until all tasks have ended, raise their error if any, and return `result`."""
        self.live.update()
        self.tasks.wait(*TaskKind)
        return self.result

    # Files

    def save(self, path: PathLike) -> None:
        """Start saving all work to a `.mrfseg` file, training first if the samples have changed."""
        self._annotations.register_all_strokes()
        self.projects.save(Path(path))

    def open(self, path: PathLike) -> None:
        """Replace the work by that of a `.mrfseg` file, and add its layers to the viewer."""
        for layer in self.read_project(path):
            self.viewer.add_layer(Layer.create(*layer))

    def read_project(self, path: PathLike) -> list[LayerData]:
        """Return the layers whose addition resumes a file. If it needs none, resume it now."""
        project = load_project(path).resolve_links(path)
        if resume_survey(self, project, Path(path)):
            return []
        if not (layers := create_layers(project, Path(path))):
            self.projects.resume(PendingProject(project, Path(path), []))
        return layers

    def export(
        self,
        path: PathLike,
        kind: str | None = None,
        *,
        min_area: float = 0,
        unclassified_below: float | None = None,
    ) -> None:
        """Start writing the map with its corrections, after any run or live update in progress.

        Parameters
        ----------
        path : path-like
        kind : {"labels", "confidence", "probabilities", "polygons", "picture", "areas"}, optional
            By default it follows from the suffix of `path`.
        min_area : float
            Smaller patches join their largest neighbour. In square metres, or pixels with no CRS.
        unclassified_below : float, optional
            Pixels with a lower confidence get a class of their own.
        """
        exports.export_map(
            self.state,
            self.results,
            Path(path),
            kind=kind,
            min_area=min_area,
            threshold=unclassified_below,
        )

    def export_strokes(self, path: PathLike) -> None:
        """Start writing the samples of `image` as polygons or labels, by the suffix of `path`."""
        self._annotations.register_all_strokes()
        exports.export_strokes(self.state, Path(path))

    def import_samples(
        self, path: PathLike, field: str | None = None, layer: str | None = None
    ) -> None:
        """Paint a file's features or labels on the unpainted pixels of the Strokes layer.

        `field` holds the class, and `layer` names one of several layers in the file.
        """
        imports.import_samples(self.state, self._annotations, path, field=field, layer=layer)

    def import_textures(self, path: PathLike, textures: Iterable[ClassKey] | None = None) -> None:
        """Add the `textures` of a saved model, by default all."""
        imports.import_textures(self.state, path, textures)

    def _on_added(self, layer: Layer) -> None:
        tag = plugin_layers.get_tag(layer)
        pending = tag.pending
        tag.pending = None
        if isinstance(pending, PendingProject):
            self.projects.resume(pending)
        elif isinstance(pending, SampleSetup):
            self._set_up_sample(pending, layer)
        elif pending is None and layer in self.get_input_layers("image"):
            self.projects.reattach(layer)

    def _on_removed(self, layer: Layer) -> None:
        if get_layer_kind(layer) == "image" and plugin_layers.get_role(layer) is None:
            self.large.clear_cache()
            for image in self.get_input_layers(
                "image"
            ):  # the image may have been opened again already
                self.projects.reattach(image)

    def _set_up_sample(self, setup: SampleSetup, last_layer: Layer) -> None:
        """Start from sample data, whose image is `last_layer` or the nearest image beneath it."""
        layers = list(self.viewer.layers)
        lower_layers = layers[: layers.index(last_layer) + 1]
        self.new()
        images = self.get_input_layers("image")
        self.state.select_image(next((image for image in images if image in lower_layers), None))
        self.configure(method=setup.method)
        self.hide_doubt = setup.method == "paper"
        if setup.model:
            self.use_model(setup.model, setup.legend)
        elif self.image is not None:
            self._annotations.set_strokes_layer(self.image, last_layer)
            self.add_classes(last_layer)
        self._sample_classes = self.classes
        self.autosave.mark_saved(snapshot_project(self.state, self.autosave.path))
