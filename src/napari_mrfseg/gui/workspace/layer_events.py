"""Translation of napari's layer events into changes of the workspace's state."""

from collections.abc import Callable

import numpy as np
from napari.layers import Layer
from napari.utils.events import Event

from napari_mrfseg.errors import InputError
from napari_mrfseg.gui.layers import plugin_layers
from napari_mrfseg.gui.layers.border import get_border_layers
from napari_mrfseg.gui.layers.viewport import ViewportController, get_paint_window
from napari_mrfseg.gui.workspace.annotations import AnnotationController
from napari_mrfseg.gui.workspace.state import WorkspaceState
from napari_mrfseg.images.layers import get_layer_kind

UNFINISHED_ACTIONS = ("adding", "changing", "removing")  # of a Shapes layer's data event


class LayerMonitor:
    """Follows the viewer's layers.

    Parameters
    ----------
    on_added, on_removed : callable
        Called with each layer after it has been registered or unregistered.
    """

    def __init__(
        self,
        state: WorkspaceState,
        annotations: AnnotationController,
        *,
        on_added: Callable[[Layer], None],
        on_removed: Callable[[Layer], None],
    ) -> None:
        self._state = state
        self._annotations = annotations
        self._on_added = on_added
        self._on_removed = on_removed

    def start(self) -> None:
        """Register the existing layers, and connect to the layer list."""
        layers = self._state.viewer.layers
        layers.events.inserted.connect(self._on_layer_inserted)
        layers.events.removed.connect(self._on_layer_removed)
        for layer in list(layers):
            self._register_layer(layer)

    def _get_slots(self, layer: Layer) -> dict[str, Callable[[Event], None]]:
        # Undo emits only set_data, and painting emits only paint.
        slots: dict[str, dict[str, Callable[[Event], None]]] = {
            "labels": {"paint": self._on_paint, "set_data": self._on_edit},
            "shapes": {"data": self._on_edit, "features": self._on_features},
            "image": dict.fromkeys(plugin_layers.TRANSFORM_ATTRIBUTES, self._on_transform),
        }
        return {"name": self._on_rename, **slots.get(get_layer_kind(layer), {})}

    def _on_layer_inserted(self, event: Event) -> None:
        self._register_layer(event.value)
        self._state.changed.emit()

    def _register_layer(self, layer: Layer) -> None:
        state = self._state
        for name, slot in self._get_slots(layer).items():
            getattr(layer.events, name).connect(slot)
        if get_paint_window(layer):
            state.viewports[layer] = ViewportController(state.viewer, layer)
        if layer in state.get_input_layers("image"):
            if state.image is None or not (state.classes or state.has_work(state.image)):
                state.image = layer
            else:
                state.unselected_images.append(layer)
        self._on_added(layer)

    def _on_layer_removed(self, event: Event) -> None:
        state = self._state
        layer = event.value
        for name, slot in self._get_slots(layer).items():
            getattr(layer.events, name).disconnect(slot)
        state.tasks.cancel_for_image(layer)
        if viewport := state.viewports.pop(layer, None):
            viewport.close()
        state.classes.drop_sources(lambda source: source.layer is layer)
        for image_state in state.images.values():
            image_state.unregister_layer(layer)
        state.missing_images = [
            missing for missing in state.missing_images if missing.strokes is not layer
        ]
        state.unselected_images = [image for image in state.unselected_images if image is not layer]
        self._drop_unused_images()
        if layer is state.image:
            state.image = next(iter(state.get_input_layers("image")), None)
        self._on_removed(layer)
        state.changed.emit()

    def _drop_unused_images(self) -> None:
        """Drop the state of each removed image once no layer holds work on it."""
        state = self._state
        annotated = state.classes.get_annotated_images()
        for image, image_state in list(state.images.items()):
            if image in state.viewer.layers or image in annotated:
                continue
            if not (image_state.get_layers() and image_state.has_auxiliary_data()):
                state.drop_image(image)

    def _on_paint(self, event: Event) -> None:
        state = self._state
        layer = event.source
        # The label may have been picked in napari's own controls. The event can precede the write,
        # so take the values from its history items, each of which ends with the new labels.
        values = {int(value) for item in event.value for value in np.unique(item[-1])}
        self._register_strokes(layer, sorted(values))
        state.painted.emit()
        state.modified.emit()
        if state.is_input(layer):
            state.revision += 1
            state.edited.emit(layer, True)

    def _on_edit(self, event: Event) -> None:
        state = self._state
        layer = event.source
        if layer in state.viewports and state.viewports[layer].is_moving:
            return
        if state.classes.retired:  # undo may have restored a removed class's strokes
            self._register_strokes(layer, None)
        state.modified.emit()
        if state.is_input(layer):
            state.painted.emit()
            if getattr(event, "action", None) not in UNFINISHED_ACTIONS:
                is_certain = event.type == "data"
                state.revision += is_certain
                state.edited.emit(layer, is_certain)

    def _register_strokes(self, layer: Layer, values: list[int] | None) -> None:
        try:
            self._annotations.register_strokes(layer, values)
        except InputError as error:
            self._state.tasks.report_error(error)

    def _on_features(self, _event: Event) -> None:
        self._state.modified.emit()

    def _on_rename(self, _event: Event) -> None:
        self._state.changed.emit()

    def _on_transform(self, event: Event) -> None:
        image = event.source
        image_state = self._state.images.get(image)
        overlays = image_state.get_overlays() if image_state else []
        for layer in (*overlays, *get_border_layers(self._state.viewer, image)):
            plugin_layers.copy_transform(layer, image)
