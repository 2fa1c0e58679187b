"""The viewer while validation points are labelled: the image, a crosshair and one key per class."""

from collections.abc import Callable, Mapping

import numpy as np
from napari.components import ViewerModel
from napari.layers import Layer, Vectors
from napari.utils.events import Event

from napari_mrfseg._typing import Array
from napari_mrfseg.gui.layers import plugin_layers
from napari_mrfseg.gui.widgets.key_bindings import KeyBindings
from napari_mrfseg.images.layers import get_layer_kind, get_world_transform

# napari binds 1 to 7 and most letters to the tools of its layers.
CLASS_KEYS = (*"GHJKUNQW89", *(f"Shift+{letter}" for letter in "GHJKUNQW"))
OTHER_KEY = "0"
BACK_KEY = ","
SKIP_KEY = "."
BIASING_ROLES = ("confidence", "hidden", "suggestions")  # of layers that reveal the prediction
INITIAL_ZOOM = 5  # screen pixels per image pixel

ARM_DIRECTIONS = np.array([(0, 1), (1, 0), (0, -1), (-1, 0)])
ARM_OFFSET = 1.5  # from the centre, in image pixels
ARM_LENGTH = 8
CROSSHAIR_VECTORS = np.stack([ARM_OFFSET * ARM_DIRECTIONS, ARM_LENGTH * ARM_DIRECTIONS], axis=1)


class PointLabeller:
    """Hides every layer that could bias the user's answer, until `close` restores the viewer.

    Parameters
    ----------
    viewer : ViewerModel
    grid_layer : Layer
        The layer in whose pixel coordinates the points are given.
    commands : mapping of str to callable
        The command for each key. These override the viewer's key bindings.
    on_interrupted : callable
        Called if the crosshair or `grid_layer` is removed from the viewer.
    """

    def __init__(
        self,
        viewer: ViewerModel,
        grid_layer: Layer,
        *,
        commands: Mapping[str, Callable[[], None]],
        on_interrupted: Callable[[], None],
    ) -> None:
        self._viewer = viewer
        self._grid_layer = grid_layer
        self._on_interrupted = on_interrupted
        self._is_removal_pending = False  # whether napari is about to remove the crosshair
        self._camera = viewer.scene.camera
        self._previous_centre = self._camera.center
        self._previous_zoom = self._camera.zoom
        self._previous_active_layer = viewer.layers.selection.active
        self._previous_visibility: dict[Layer, bool] = {}
        for layer in viewer.layers:
            self._hide_if_biasing(layer)

        self._crosshair = Vectors(
            CROSSHAIR_VECTORS,
            name="Check point",
            edge_color="magenta",
            edge_width=0.5,
            vector_style="line",
            opacity=1,
            metadata=plugin_layers.create_metadata("check"),
            **plugin_layers.get_transform_options(grid_layer),
        )
        viewer.add_layer(self._crosshair)
        viewer.layers.events.inserted.connect(self._on_layer_inserted)
        viewer.layers.events.removing.connect(self._on_layer_removing)
        viewer.layers.events.removed.connect(self._on_layer_removed)
        self._key_bindings = KeyBindings(override=True)
        for key, command in commands.items():
            self._key_bindings.add(key, command)
        self._key_bindings.bind(viewer)
        world_pixel_size = np.sqrt(abs(np.linalg.det(get_world_transform(grid_layer))))
        self._camera.zoom = INITIAL_ZOOM / world_pixel_size

    def show_point(self, point: Array) -> None:
        """Centre the crosshair and the camera on the (row, column) `point`."""
        self._crosshair.data = CROSSHAIR_VECTORS + np.array([point, (0, 0)])
        self._camera.center = tuple(self._grid_layer.data_to_world(point))

    def close(self) -> None:
        """Restore the key bindings, the layers and the camera."""
        layers = self._viewer.layers
        layers.events.inserted.disconnect(self._on_layer_inserted)
        layers.events.removing.disconnect(self._on_layer_removing)
        layers.events.removed.disconnect(self._on_layer_removed)
        self._key_bindings.unbind(self._viewer)
        for layer, was_visible in self._previous_visibility.items():
            layer.events.visible.disconnect(self._on_visibility_changed)
            layer.visible = was_visible
        if self._crosshair in layers and not self._is_removal_pending:
            layers.remove(self._crosshair)
        if self._previous_active_layer in layers:
            layers.selection.active = self._previous_active_layer
        self._camera.center = self._previous_centre
        self._camera.zoom = self._previous_zoom

    def _hide_if_biasing(self, layer: Layer) -> None:
        is_labels = get_layer_kind(layer) == "labels"
        is_biasing = is_labels or plugin_layers.get_role(layer) in BIASING_ROLES
        if is_biasing and layer not in self._previous_visibility:
            self._previous_visibility[layer] = layer.visible
            layer.visible = False
            layer.events.visible.connect(self._on_visibility_changed)

    def _on_visibility_changed(self, event: Event) -> None:
        layer = event.source
        if layer.visible:  # set by a run, or by accident: defer it until `close`
            self._previous_visibility[layer] = True
            layer.visible = False

    def _on_layer_inserted(self, event: Event) -> None:
        self._hide_if_biasing(event.value)

    def _on_layer_removing(self, event: Event) -> None:
        layers = self._viewer.layers
        if self._crosshair in layers.selection and layers[event.index] in layers.selection:
            self._is_removal_pending = True

    def _on_layer_removed(self, event: Event) -> None:
        if event.value in (self._crosshair, self._grid_layer):
            self._on_interrupted()
