"""The data that the parts of a workspace share."""

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from napari.components import ViewerModel
from napari.layers import Image, Layer
from psygnal import Signal, SignalGroupDescriptor

from napari_mrfseg.errors import InputError
from napari_mrfseg.gui.layers import plugin_layers
from napari_mrfseg.gui.layers.raster_layers import get_georeference, is_large_image
from napari_mrfseg.gui.layers.results import OVERLAY_ROLES, ResultLayers
from napari_mrfseg.gui.layers.viewport import ViewportController
from napari_mrfseg.gui.workspace.classes import ClassRegistry
from napari_mrfseg.gui.workspace.image_state import ImageState, MissingImage
from napari_mrfseg.gui.workspace.model_state import FeatureReuse, ModelState, PixelScale
from napari_mrfseg.gui.workspace.tasks import WorkspaceTaskRunner
from napari_mrfseg.images.layers import get_full_data, get_layer_kind
from napari_mrfseg.io.project import SavedAreaOfInterest, SavedImage
from napari_mrfseg.io.project.records import SavedPlots
from napari_mrfseg.preprocessing.resolution import select_reduction
from napari_mrfseg.preprocessing.scene import Scene
from napari_mrfseg.segmentation.settings import Settings
from napari_mrfseg.similarity.options import SimilarityOptions as SimilarityOptions

# Layers with these roles are never offered as inputs.
OUTPUT_ROLES = frozenset(
    {"border", "confidence", "doubt", "frame_outline", "hidden", "outline", "preview", "similarity"}
).union(OVERLAY_ROLES)


@dataclass
class WorkspaceOptions:
    """The user's choices that apply to all images. Assigning a new value emits `events`."""

    events: ClassVar[SignalGroupDescriptor] = SignalGroupDescriptor()

    settings: Settings = field(default_factory=Settings)
    bands: tuple[int, ...] | None = None  # band numbers; None for all
    correct_illumination: bool = True
    reduction: int | None = None  # None to match the model's resolution
    threshold: float = 0.95
    mask_uncertain: bool = False
    keep_probabilities: bool = False
    live: bool = False
    highlight_changes: bool = False
    export_min_area: float = 0.0
    export_unclassified: bool = False
    similarity: SimilarityOptions = field(default_factory=SimilarityOptions)


class WorkspaceState:
    """The classes, images, model and options of one viewer.

    Attributes
    ----------
    images : dict
        The state of each image, by layer. A key may have been removed from the viewer.
    unselected_images : list
        The images that were opened since the user last picked `image`.
    unloaded_images : list of SavedImage
        The closed frames of a survey.
    file : Path or None
        Where the work was last saved or opened.
    revision : int
        Increases with each edit that makes the maps out of date.
    """

    changed = Signal()  # the image, the classes, the model or the options
    painted = Signal()  # the content of a sample layer, possibly
    edited = Signal(object, bool)  # an input layer of the map, and whether the edit is certain
    modified = Signal()  # any content that is saved, possibly
    result_shown = Signal()  # a new result
    prediction_shown = Signal()  # a provisional map of the viewport in the Map layer
    class_removed = Signal(int)
    image_replaced = Signal(object, object)  # the old and the new layer of one image

    def __init__(self, viewer: ViewerModel) -> None:
        self.get_viewer: Callable[[], ViewerModel] = weakref.ref(viewer)
        self.tasks = WorkspaceTaskRunner()
        self.options = WorkspaceOptions()
        self.viewports: dict[Layer, ViewportController] = {}
        self.image: Image | None = None
        self.revision = 0
        self.images: dict[Image, ImageState] = {}
        self.options.events.connect(self._on_options_changed)
        self.clear()

    @property
    def viewer(self) -> ViewerModel:
        """The viewer, or None once it has been garbage-collected."""
        return self.get_viewer()

    def clear(self) -> None:
        """Drop the classes, the model and the work on all images. No layer is changed."""
        self.classes = ClassRegistry()
        self.selected_class_id: int | None = None
        self.model = ModelState()
        for image_state in self.images.values():
            image_state.release_results()
        self.images = {}
        self.unselected_images: list[Image] = []
        self.missing_images: list[MissingImage] = []
        self.unloaded_images: list[SavedImage] = []
        self.area_of_interest: SavedAreaOfInterest | None = None
        self.get_plots: Callable[[], SavedPlots | None] = lambda: None
        self.project_path: Path | None = None

    def get_layer(self, layer: Layer | str) -> Layer:
        """Return the viewer's own object for a layer, its proxy or its name."""
        for candidate in self.viewer.layers:
            if isinstance(layer, str):
                is_match = candidate.name == layer
            else:
                is_match = candidate.unique_id == layer.unique_id
            if is_match:
                return candidate
        name = getattr(layer, "name", layer)
        raise InputError(f"The viewer has no layer {name!r}. Add it first.")

    def get_input_layers(self, *kinds: str) -> list[Layer]:
        """Return the layers of `kinds` that can be inputs, topmost first."""
        return [
            layer
            for layer in reversed(self.viewer.layers)
            if get_layer_kind(layer) in kinds and plugin_layers.get_role(layer) not in OUTPUT_ROLES
        ]

    def get_protected_layers(self) -> list[Layer]:
        """Return the layers whose files no output may replace, including removed images."""
        return [*self.viewer.layers, *self.images]

    def require_image(self) -> Image:
        """Return the current image, or raise `InputError`."""
        if self.image is None:
            raise InputError("There is no image to work on. Open one, and pick it under Image.")
        return self.image

    def select_image(self, image: Image | None) -> None:
        """Make `image` the current image."""
        self.image = image
        self.unselected_images.clear()
        self.changed.emit()

    def get_image_state(self, image: Image | None = None) -> ImageState:
        """Return the state of `image`, by default the current one, and create it if necessary."""
        image = self.require_image() if image is None else image
        if image not in self.images:
            self.images[image] = ImageState(image)
        return self.images[image]

    def find_results[T: ResultLayers](self, image: Image | None, result_type: type[T]) -> T | None:
        """Return the result layers of `image`, if it has some of `result_type`."""
        image_state = self.images.get(image)
        results = image_state.results if image_state else None
        return results if isinstance(results, result_type) else None

    def drop_image(self, image: Image) -> None:
        """Drop all work on `image`. No layer is changed."""
        self.classes.drop_sources(lambda source: source.image is image)
        if image_state := self.images.pop(image, None):
            image_state.release_results()
        self.model.features = FeatureReuse()
        self.model.train_deferred = None

    def has_work(self, image: Image) -> bool:
        """Return whether `image` has class samples, corrections or any other choice."""
        has_samples = any(source.image is image for _, source in self.classes.get_sources())
        return has_samples or (image in self.images and self.images[image].has_auxiliary_data())

    def is_input(self, layer: Layer) -> bool:
        """Return whether `layer` is a source of samples, a band, a prior or an excluded area."""
        layers = [source.layer for _, source in self.classes.get_sources()]
        for image_state in self.images.values():
            layers += image_state.priors.get_layers()
        return layer in layers

    def get_reduction(self, image: Image | None) -> int:
        """Return the downsampling factor at which `image` is segmented.

        Unless the user has set it, it matches the stored model or else the first annotated image.
        """
        if self.options.reduction is not None or image is None:
            return self.options.reduction or 1
        if (target := self.model.get_scale()) is None:
            first_image = next((source.image for _, source in self.classes.get_sources()), image)
            if first_image is image:
                return 1
            target = PixelScale(1, get_pixel_size(first_image))
        return select_reduction(target, get_pixel_size(image) if target.resolution else None)

    def is_tiled(self, image: Image | None) -> bool:
        """Return whether `image` is segmented by tiles and not in memory."""
        return image is not None and (is_large_image(image) or self.get_reduction(image) > 1)

    def set_imported_samples(self, scenes: Sequence[Scene]) -> None:
        """Replace the samples that come from other models."""
        self.model.imported_samples = scenes
        self.update_stored_flags()

    def update_stored_flags(self) -> None:
        """Mark the classes that have a manually specified field or stored samples."""
        class_ids = {key for scene in self.model.stored_samples for key in scene.annotated_indices}
        if self.model.manual:
            class_ids = set(self.model.manual.fields)
        for cover in self.classes:
            cover.has_stored_samples = cover.class_id in class_ids

    def release_result_layer(self, layer: Layer) -> None:
        """Stop overwriting `layer` if it is a result layer, because it has become an input."""
        for image_state in self.images.values():
            if image_state.results:
                image_state.results.release_layer(layer)

    def notify_classes_changed(self) -> None:
        """Restyle the layers after a change to the classes, and emit `changed`."""
        legend = self.classes.legend
        sources = self.classes.get_sources()
        for _, source in sources:
            self.release_result_layer(source.layer)
        for image_state in self.images.values():
            if image_state.results:
                image_state.results.set_legend(legend)
            if (strokes := image_state.strokes) is not None:
                entries = {
                    source.value: legend[cover.class_id]
                    for cover, source in sources
                    if source.layer is strokes and source.value
                }
                plugin_layers.set_legend(strokes, entries)
        for missing in self.missing_images:
            plugin_layers.set_legend(missing.strokes, legend)
        self.changed.emit()

    def _on_options_changed(self) -> None:
        self.changed.emit()


def get_pixel_size(image: Image) -> float | None:
    """Return the side of a pixel in metres, or None if `image` is not georeferenced."""
    return get_georeference(image).compute_resolution(get_full_data(image).shape)
