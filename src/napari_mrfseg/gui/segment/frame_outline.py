"""Edit `Workspace.frame_outline` through a Shapes layer."""

import numpy as np
from napari.layers import Image, Layer, Shapes
from napari.layers.base import ActionType
from napari.utils.events import Event
from psygnal import Signal
lazy import shapely

from napari_mrfseg._typing import Array
from napari_mrfseg.errors import InputError
from napari_mrfseg.gui.layers import plugin_layers
from napari_mrfseg.gui.layers.border import OUTLINE_ROLE, get_displayed_outline, show_border
from napari_mrfseg.gui.tasks.timers import Debouncer
from napari_mrfseg.images.layers import get_full_data, get_world_transform
from napari_mrfseg.preprocessing.border.geometry import Border, create_image_outline
lazy from napari_mrfseg.gui.workspace import Workspace

INITIAL_INSET = 0.05  # of a new outline, as a fraction of the image size
EDGE_WIDTH = 0.003  # likewise
EDGE_COLOUR = "#f0e442"
COMPLETED_ACTIONS = (ActionType.ADDED, ActionType.CHANGED, ActionType.REMOVED)


class FrameOutlineEditor:
    """Synchronises the current image's outline, its Scan border layer and an editable polygon.

    Attributes
    ----------
    layer : Shapes or None
        The Frame outline layer, while editing.
    """

    changed = Signal()  # editing has started or finished

    def __init__(self, workspace: Workspace) -> None:
        self.layer: Shapes | None = None
        self._workspace = workspace
        self._image: Image | None = None
        self._outline: Array | None = None  # the workspace's, when last synchronised
        self._previous_layer: Layer | None = None
        # napari still uses the edited shape after it has emitted the event.
        self._schedule_commit = Debouncer(self._commit, 0)
        workspace.changed.connect(self._synchronise)
        workspace.viewer.layers.events.removed.connect(self._on_layer_removed)

    def start(self) -> None:
        """Show the current outline with draggable vertices. Without one, set a rectangle."""
        workspace = self._workspace
        image = workspace.require_image()
        if not workspace.settings.border:
            raise InputError(
                "Scan borders are turned off (border=False). Turn them on in the Survey dock first."
            )
        self.finish()
        shape = get_full_data(image).shape[:2]
        if self._get_outline() is None:
            rectangle = create_image_outline(shape)
            inset = 2 * INITIAL_INSET * (rectangle.mean(axis=0) - rectangle)
            workspace.frame_outline = rectangle + inset
        self._synchronise()
        self._previous_layer = workspace.viewer.layers.selection.active
        layer = Shapes(
            ndim=2,
            name="Frame outline",
            face_color="transparent",
            edge_color=EDGE_COLOUR,
            edge_width=max(EDGE_WIDTH * max(shape), 1),
            affine=get_world_transform(image),
            units=image.units,
            metadata=plugin_layers.create_metadata(
                OUTLINE_ROLE, image_id=image.unique_id, by_affine=True
            ),
        )
        workspace.viewer.add_layer(layer)
        self.layer = layer
        self._draw_outline()
        layer.events.data.connect(self._on_data_changed)
        self.changed.emit()

    def finish(self) -> None:
        """Remove the editable polygon. The outline stays in effect."""
        layer, self.layer = self.layer, None
        if layer is None:
            return
        layer.events.data.disconnect(self._on_data_changed)
        layers = self._workspace.viewer.layers
        if layer in layers:
            layers.remove(layer)
        if self._previous_layer is not None and self._previous_layer in layers:
            layers.selection.active = self._previous_layer
        self._previous_layer = None
        self.changed.emit()

    def simplify(self) -> None:
        """Replace the outline by the smallest rectangle around it, at any rotation."""
        if self.layer is None:
            self.start()
        if (outline := self._get_outline()) is not None:
            rectangle = shapely.oriented_envelope(shapely.Polygon(outline))
            self._workspace.frame_outline = rectangle.exterior.coords[:-1]

    def reset(self) -> None:
        """Discard the edited outline, so that the next run detects the border."""
        self.finish()
        self._workspace.frame_outline = None

    def _get_outline(self) -> Array | None:
        workspace = self._workspace
        if workspace.frame_outline is not None:
            return workspace.frame_outline
        return get_displayed_outline(workspace.viewer, workspace.image)

    def _synchronise(self) -> None:
        workspace = self._workspace
        image = workspace.image
        outline = workspace.frame_outline
        is_same_image = image is self._image
        if is_same_image and outline is self._outline:
            return
        # Assign first: changing a layer emits `workspace.changed` again.
        self._image = image
        self._outline = outline
        if not is_same_image:
            self.finish()
        if outline is not None and workspace.settings.border:
            height, width = get_full_data(image).shape[:2]
            show_border(workspace.viewer, image, Border((height, width), outline))
        elif is_same_image:
            show_border(workspace.viewer, image, None)
        self._draw_outline()

    def _draw_outline(self) -> None:
        """Make the outline the layer's only shape, and select it."""
        if (layer := self.layer) is None:
            return
        outline = self._get_outline()
        if outline is not None and len(layer.data) == 1 and np.array_equal(layer.data[0], outline):
            return
        with layer.events.data.blocker(self._on_data_changed):
            layer.selected_data = set()
            layer.data = []
            if outline is not None:
                layer.add_polygons(outline.copy())
        layer.mode = "add_polygon" if outline is None else "direct"
        layer.selected_data = set(range(layer.nshapes))

    def _on_data_changed(self, event: Event) -> None:
        if event.action in COMPLETED_ACTIONS:
            self._schedule_commit()

    def _commit(self) -> None:
        """Store the layer's newest shape as the outline, or revert an invalid edit."""
        if (layer := self.layer) is None:
            return
        workspace = self._workspace
        try:
            if layer.nshapes and layer.shape_type[-1] not in ("polygon", "rectangle"):
                raise InputError(
                    f"The frame outline has shape type {layer.shape_type[-1]!r}. "
                    "Draw a polygon or a rectangle."
                )
            workspace.frame_outline = layer.data[-1] if layer.nshapes else None
        except InputError as error:
            workspace.dock_title = "Segment"
            workspace.report_error(error)
            self._draw_outline()

    def _on_layer_removed(self, event: Event) -> None:
        if event.value is self.layer:
            self.finish()
