"""The interface to one image's result layers, whatever the image's size."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image, Labels, Layer
from psygnal import Signal

from napari_mrfseg._typing import Array, Mask
from napari_mrfseg.arrays.lazy import CallbackArray, LazyArray
from napari_mrfseg.arrays.run_length import RunLengthArray
from napari_mrfseg.arrays.windows import Window
from napari_mrfseg.gui.layers import plugin_layers
from napari_mrfseg.gui.layers.map_changes import MapChange
from napari_mrfseg.gui.layers.raster_layers import get_georeference
from napari_mrfseg.gui.layers.viewport import ViewportController
from napari_mrfseg.gui.napari_compat import connect_brush, disconnect_brush, override_history
from napari_mrfseg.io.maps import Map
from napari_mrfseg.jobs.corrections import Corrections
from napari_mrfseg.jobs.paint import PaintHistory
from napari_mrfseg.legend import Legend, LegendEntry

OVERLAY_ROLES = ("changes", "locked", "selection")  # read-only masks
STACKING_ORDER = ("map", "preview", "confidence", "doubt", *OVERLAY_ROLES, "outline")  # upwards
HATCH_SPACING = 8  # between the diagonal lines over a locked area, in displayed pixels
LAYER_STYLES: dict[str, plugin_layers.LayerOptions] = {
    "map": {"opacity": 0.5},
    "preview": {"opacity": 0.5},
    "confidence": {
        "rgb": False,
        "colormap": "viridis",
        "contrast_limits": (0, 1),
        "visible": False,
    },
    "doubt": {"colormap": {None: "transparent", 1: "black"}, "opacity": 1},
    "changes": {"colormap": {None: "transparent", 1: "magenta"}, "opacity": 0.8},
    "locked": {"colormap": {None: "transparent", 1: "white"}, "opacity": 0.8},
    "selection": {"colormap": {None: "transparent", 1: "yellow"}, "opacity": 0.7},
    "outline": {"edge_color": "white", "face_color": "transparent", "opacity": 1},
}


@dataclass(frozen=True)
class ResultContext:
    """What result layers need from their workspace.

    Attributes
    ----------
    get_viewer : callable
        Returns the viewer, which must not be referenced strongly.
    viewports : mapping
        The viewport controller of each windowed Labels layer.
    finish_updates : callable
        Blocks until the given image's map includes all pending changes.
    """

    get_viewer: Callable[[], ViewerModel]
    viewports: Mapping[Layer, ViewportController]
    finish_updates: Callable[[Image], None]


@dataclass(frozen=True)
class MapSnapshot:
    """A map and its corrections, kept apart so that exports can sieve before correcting."""

    uncorrected: Map
    corrections: Corrections
    correction_legend: Legend
    note: str

    def get_corrected_map(self) -> Map:
        """Return the map with the corrections applied."""
        if not self.corrections:
            return self.uncorrected
        return self.uncorrected.apply_corrections(
            self.corrections.encoded_labels, self.correction_legend
        )


class ResultLayers(ABC):
    """The Map layer of one image, and the layers that describe it.

    Painting on the Map layer updates the image's `Corrections`, which apply to every later map.

    Attributes
    ----------
    layers : dict
        The layers that this object updates, by role.
    legend : Legend
        The map's classes, including any that were removed after it was computed.
    revision : int
        The revision of the annotations that the map was computed from.
    change : MapChange or None
        What the last finished update changed.
    """

    corrected = Signal()

    def __init__(self, context: ResultContext, image: Image, corrections: Corrections) -> None:
        self.image = image
        self.layers: dict[str, Layer] = {}
        self.legend: Legend = {}
        self.revision = -1
        self.change: MapChange | None = None
        self._context = context
        self._corrections = corrections
        self._shape = corrections.encoded_labels.shape
        self._history = PaintHistory(corrections.encoded_labels, corrections.locks)
        self._overlay_readers: dict[str, Callable[[Window], Array]] = {}
        self._removed_class_ids: set[int] = set()

    @abstractmethod
    def require_map(self) -> tuple[Map, str]:
        """Return the uncorrected map and a note for the user, or raise `InputError`."""

    @abstractmethod
    def show_uncertainty_mask(self, threshold: float | None) -> None:
        """Mask the pixels whose confidence is below `threshold`; None masks nothing."""

    @abstractmethod
    def show_map_layer(self) -> Labels:
        """Make the finished Map layer visible and return it, or raise `InputError`."""

    @abstractmethod
    def read_labels(self, window: Window) -> Array:
        """Return the uncorrected labels that the Map layer shows in `window`."""

    @abstractmethod
    def _redraw_labels(self) -> None:
        """Write the corrected labels to the layers that show them."""

    @abstractmethod
    def _record_brush(self, window: Window, mask: Mask, label: int) -> None:
        """Record a paint operation on the Map layer, in that layer's coordinates."""

    def redraw_map(self) -> None:
        """Update the layers after a change to the corrections."""
        self._redraw_labels()
        self.show_locks()

    @contextmanager
    def edit_corrections(self, *, amend: bool = False) -> Iterator[Corrections]:
        """Yield the corrections, whose changes are a new undo step or, if `amend`, the last."""
        self._commit_history()
        yield self._corrections
        if amend:
            self._history.amend()
        else:
            self._history.commit()
        self.redraw_map()
        self.corrected.emit()

    def show_locks(self) -> None:
        """Hatch the locked pixels in the Locked layer, which exists only while there are any."""
        self.show_overlay(
            "locked", self._read_lock_hatching if self._corrections.locks.blocks else None
        )

    def show_changes(self, is_shown: bool) -> None:
        """Show `change` in the Changes layer, or remove that."""
        self.show_overlay("changes", self.change.mask.read if is_shown and self.change else None)

    def show_overlay(self, role: str, read: Callable[[Window], Array] | None) -> None:
        """Show the mask that `read` returns for a strided window. None removes the layer."""
        if read is None:
            self._overlay_readers.pop(role, None)
            self.remove_layers(role)
            return
        self._overlay_readers[role] = read
        if (layer := self.layers.get(role)) is not None:
            layer.refresh(thumbnail=False, extent=False)
            return

        def read_mask(window: Window) -> Array:
            return self._overlay_readers.get(role, read)(window).astype(np.uint8)

        mask = CallbackArray.from_strided_reader(self._shape, np.uint8, read_mask)
        self._add_lazy_layer(role, Labels, mask).editable = False

    def get_corrections(self) -> Corrections:
        """Return the image's corrections, including all edits of the Map layer so far."""
        return self._corrections

    def corrections(self) -> RunLengthArray | None:
        """Return the corrections in their stored form, or None if there are none."""
        return self.get_corrections().to_runs()

    def get_snapshot(self) -> MapSnapshot:
        """Finish any pending update, and return the map and its corrections."""
        self._context.finish_updates(self.image)
        uncorrected, note = self.require_map()
        corrections = self.get_corrections().copy()
        return MapSnapshot(uncorrected, corrections, corrections.get_legend(self.legend), note)

    def get_map(self) -> Map:
        """Return the full-size georeferenced map, with its corrections."""
        return self.get_snapshot().get_corrected_map()

    def set_legend(self, legend: Legend) -> None:
        """Rename and recolour the classes. A reused ID keeps its old entry until the next map."""
        updates = {key: legend[key] for key in legend.keys() - self._removed_class_ids}
        self.legend = dict(sorted({**self.legend, **updates}.items()))
        for role in self.layers.keys() & {"map", "preview"}:
            plugin_layers.set_legend(self.layers[role], self.legend)

    def mark_class_removed(self, class_id: int) -> None:
        """Freeze the legend entry of a class that the current map may still contain."""
        self._removed_class_ids.add(class_id)

    def release_layer(self, layer: Layer) -> None:
        """Stop updating `layer`, if it is one of `layers`. The corrections are kept."""
        if layer is self.layers.get("map"):
            self.get_corrections()
            self._disconnect_map(layer)
        if layer in self.layers.values():
            plugin_layers.get_tag(layer).results = None
            self.layers = {role: other for role, other in self.layers.items() if other is not layer}

    def remove_layers(self, *roles: str) -> None:
        """Remove the layers with these roles from the viewer. The corrections are kept."""
        for role in self.layers.keys() & roles:
            layer = self.layers[role]
            self.release_layer(layer)
            self._context.get_viewer().layers.remove(layer)

    def _reset_legend(self, class_ids: tuple[int, ...]) -> None:
        """Prepare the legend for a new map of `class_ids`."""
        for class_id in self._removed_class_ids - set(class_ids):
            self.legend = {key: entry for key, entry in self.legend.items() if key != class_id}
        self._removed_class_ids.clear()
        defaults = {class_id: LegendEntry.from_class_id(class_id) for class_id in class_ids}
        self.legend = {**defaults, **self.legend}

    def _add_layer(
        self,
        role: str,
        layer_type: type[Layer],
        data: object,
        *,
        options: plugin_layers.LayerOptions,
        by_affine: bool = False,
    ) -> Layer:
        """Add a layer above the image. With `by_affine`, it may have its own scale."""
        viewer = self._context.get_viewer()
        metadata = plugin_layers.create_metadata(role, by_affine=by_affine)
        options = LAYER_STYLES[role] | options
        layer = layer_type(data, name=role.capitalize(), metadata=metadata, **options)
        plugin_layers.assign_to_image(layer, self.image, get_georeference(self.image))
        plugin_layers.get_tag(layer).results = self
        self.layers[role] = layer
        if role == "map":
            self._connect_map(layer)
        lower_roles = STACKING_ORDER[: STACKING_ORDER.index(role) + 1]
        lower_layers = [
            other
            for other in viewer.layers
            if plugin_layers.get_role(other) in lower_roles
            and plugin_layers.get_tag(other).image_id == self.image.unique_id
        ]
        lower_layer = max([self.image, *lower_layers], key=viewer.layers.index)
        plugin_layers.insert_above(viewer, layer, lower_layer)
        return layer

    def _ensure_map_visible(self) -> Labels:
        layer = self.layers["map"]
        if not layer.visible:  # any assignment makes napari reset the layer's mode
            layer.visible = True
        return layer

    def _add_lazy_layer(self, role: str, layer_type: type[Layer], array: LazyArray) -> Layer:
        levels = array.levels()
        multiscale = len(levels) > 1
        data = levels if multiscale else array
        return self._add_aligned_layer(role, layer_type, data, multiscale=multiscale)

    def _add_aligned_layer(
        self, role: str, layer_type: type[Layer], data: object, **options: object
    ) -> Layer:
        options = plugin_layers.get_affine_options(self.image) | options
        return self._add_layer(role, layer_type, data, options=options, by_affine=True)

    def _read_lock_hatching(self, window: Window) -> Array:
        rows, cols = (np.arange(span.start, span.stop, span.step) // span.step for span in window)
        is_on_line = rows[:, None] % HATCH_SPACING == -cols % HATCH_SPACING
        return np.asarray(is_on_line & (self._corrections.locks.read(window) != 0))

    def _commit_history(self, _event: object = None) -> None:
        """End the current undo step of the Map layer."""
        self.get_corrections()
        self._history.commit()

    def _step_history(self, step: Callable[[], bool]) -> None:
        self.get_corrections()
        if step():
            self.redraw_map()
            self.corrected.emit()

    def _connect_map(self, layer: Labels) -> None:
        connect_brush(layer, self._on_brush, self._commit_history)

    def _override_history(self, layer: Labels) -> None:
        # napari's own history would restore the labels of an earlier map, as corrections.
        override_history(
            layer,
            undo=partial(self._step_history, self._history.undo),
            redo=partial(self._step_history, self._history.redo),
        )

    def _disconnect_map(self, layer: Labels) -> None:
        disconnect_brush(layer)

    def _on_brush(self, window: Window, mask: Mask, label: int) -> None:
        self._record_brush(window, mask, label)
        self.corrected.emit()
