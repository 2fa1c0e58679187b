"""The work that belongs to one image."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache

from napari.layers import Image, Labels, Layer, Shapes

from napari_mrfseg._typing import Array
from napari_mrfseg.arrays.lazy import CallbackArray
from napari_mrfseg.errors import InputError
from napari_mrfseg.geo.georeference import Georeference
from napari_mrfseg.gui.layers.raster_layers import get_image_path, get_raster
from napari_mrfseg.gui.layers.results import ResultLayers
from napari_mrfseg.gui.workspace.classes import find_label_values
from napari_mrfseg.gui.workspace.map_history import MapHistory
from napari_mrfseg.gui.workspace.prior_layers import PriorLayers
from napari_mrfseg.images.layers import get_full_data, get_raster_metadata
from napari_mrfseg.io.project import SavedImage
from napari_mrfseg.io.project.identity import ImageContent, ImageIdentity
from napari_mrfseg.io.project.records import SavedLayer
from napari_mrfseg.jobs.corrections import Corrections


@dataclass(eq=False)
class ImageState:
    """Everything that the user has painted, corrected or chosen on one image.

    It outlives the removal of `layer` for as long as one of its other layers is in the viewer, and
    moves to a new layer that holds the same image.

    Attributes
    ----------
    strokes : Labels or None
        The plugin's paint layer.
    unused_strokes : Labels or None
        Restored strokes of classes that took their samples from another layer.
    priors : PriorLayers
        The excluded area, the priors and the added bands.
    corrections : Corrections or None
        Read them with `get_corrections`.
    results : ResultLayers or None
        The latest map.
    history : MapHistory
        What the next run continues from, and what undo returns to.
    area_mask : CallbackArray or None
        False where a survey's boundary or nodata values exclude a pixel.
    frame_outline : ndarray of shape (vertices, 2), or None
        The user's outline of a scanned frame, as (row, column).
    shapes : dict
        Shapes layers that are saved with the image, by purpose.
    missing_layers : dict
        Saved bands and priors that were not found, by their index in `SavedImage.layers`. They
        block training and inference.
    """

    layer: Image
    strokes: Labels | None = None
    unused_strokes: Labels | None = None
    priors: PriorLayers = field(default_factory=PriorLayers)
    corrections: Corrections | None = None
    results: ResultLayers | None = None
    history: MapHistory = field(default_factory=MapHistory)
    area_mask: CallbackArray | None = None
    frame_outline: Array | None = None
    shapes: dict[str, Shapes] = field(default_factory=dict)
    missing_layers: dict[int, SavedLayer] = field(default_factory=dict)
    _identity_cache: tuple[object, Callable[[], ImageIdentity | None]] | None = None

    @property
    def shape(self) -> tuple[int, int]:
        """The image's (rows, cols)."""
        height, width = get_full_data(self.layer).shape[:2]
        return height, width

    def get_corrections(self) -> Corrections:
        """Return the manual corrections, including all edits of the Map layer so far."""
        if self.corrections is None or self.corrections.encoded_labels.shape != self.shape:
            self.release_results()  # they are of data with another shape
            self.corrections = Corrections.from_shape(self.shape)
        return self.results.get_corrections() if self.results else self.corrections

    def get_identity_reader(self) -> Callable[[], ImageIdentity | None]:
        """Return a cached function that identifies the image, and that a worker may call."""
        data = get_full_data(self.layer)
        if self._identity_cache is None or self._identity_cache[0] is not data:
            self._identity_cache = data, create_identity_reader(self.layer)
        return self._identity_cache[1]

    def get_overlays(self) -> list[Layer]:
        """Return the plugin's layers that follow the image's transform, from bottom to top."""
        result_layers = self.results.layers.values() if self.results else ()
        layers = *result_layers, self.unused_strokes, self.strokes
        return [layer for layer in layers if layer is not None]

    def get_layers(self) -> list[Layer]:
        """Return all layers that hold work on this image, except sources of class samples."""
        return [*self.get_overlays(), *self.priors.get_layers(), *self.shapes.values()]

    def has_auxiliary_data(self) -> bool:
        """Return whether there is anything to save besides the class samples."""
        parts = self.priors.get_layers(), self.shapes, self.missing_layers
        has_corrections = self.corrections is not None and bool(self.get_corrections())
        if any(parts) or has_corrections or self.frame_outline is not None:
            return True
        return any(
            find_label_values(layer)
            for layer in (self.strokes, self.unused_strokes)
            if layer is not None
        )

    def drop_missing_layers(self, role: str, class_id: int | None = None) -> None:
        """Stop waiting for the missing layers of `role` and `class_id`."""
        self.missing_layers = {
            index: layer
            for index, layer in self.missing_layers.items()
            if (layer.role, layer.class_id) != (role, class_id)
        }

    def release_results(self) -> None:
        """Stop updating the result layers, and leave them in the viewer."""
        if self.results:
            for layer in self.results.layers.values():
                self.results.release_layer(layer)
        self.results = None

    def unregister_layer(self, layer: Layer) -> None:
        """Drop the references to a removed layer. Removing the Map layer drops the corrections."""
        if self.results:
            is_map = layer is self.results.layers.get("map")
            self.results.release_layer(layer)
            if is_map:
                self.get_corrections().clear()
                if (locked_layer := self.results.layers.get("locked")) is not None:
                    locked_layer.refresh()  # removing it would interfere with the current removal
        if layer is self.strokes:
            self.strokes = None
        if layer is self.unused_strokes:
            self.unused_strokes = None
        self.priors.unregister_layer(layer)
        self.shapes = {
            purpose: shapes for purpose, shapes in self.shapes.items() if shapes is not layer
        }


@dataclass(eq=False)
class MissingImage:
    """Saved work whose image was not found. It is saved again, and resumes when that is opened.

    Attributes
    ----------
    strokes : Labels
        Shows `saved.strokes`, and takes precedence over them.
    """

    saved: SavedImage
    strokes: Labels


def get_content(layer: Layer) -> ImageContent:
    """Return a 2D layer's pixels as they would be read from its file, if it has one."""
    raster = get_raster(layer)
    if metadata := get_raster_metadata(layer):
        return ImageContent(metadata.pixels, metadata.valid, metadata.raster.place)
    if raster and get_image_path(layer):
        return ImageContent.from_raster(raster)
    return ImageContent(get_full_data(layer), None, raster.place if raster else Georeference())


def create_identity_reader(layer: Layer) -> Callable[[], ImageIdentity | None]:
    """Return a cached function that identifies a 2D layer, or gives None if it is unreadable."""
    content = get_content(layer)

    @cache
    def read_identity() -> ImageIdentity | None:
        try:
            return ImageIdentity.from_content(content)
        except InputError:
            return None

    return read_identity
