"""The mouse tools that correct a map. They call `MapEditor`, and use no widgets."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import StrEnum
from functools import partial

import numpy as np
from napari.layers import Labels
from napari.utils.events import Event
from psygnal import Signal

from napari_mrfseg._typing import Array
from napari_mrfseg.arrays.windows import Window
from napari_mrfseg.errors import InputError
from napari_mrfseg.gui.tasks.timers import Debouncer
from napari_mrfseg.gui.workspace import Workspace
from napari_mrfseg.images.layers import get_world_transform

HOVER_SECONDS = 0.15  # for which the pointer must rest before the preview is computed
LEFT_BUTTON = 1
# In this mode napari neither pans nor paints on a drag, and Space still pans.
HOST_MODE = "pick"


class Tool(StrEnum):
    """What the left mouse button does on the map."""

    FILL = "Fill"
    BRUSH = "Brush"
    LOCK = "Lock"
    UNLOCK = "Unlock"


class CorrectionTools:
    """Connects one `Tool` to the Map layer, until the user selects another layer or mode.

    Attributes
    ----------
    tool : Tool or None
        The active tool.
    """

    changed = Signal()

    def __init__(self, workspace: Workspace) -> None:
        self.tool: Tool | None = None
        self._workspace = workspace
        self._editor = workspace.editor
        self._layer: Labels | None = None
        self._preview_points: list[Array] = []
        self._schedule_preview = Debouncer(self._show_preview, HOVER_SECONDS)
        # Adding a layer selects it for a moment, and no layer may be removed during that event.
        self._schedule_check = Debouncer(self._end_if_deselected, 0, eager=False)
        workspace.viewer.layers.selection.events.active.connect(self._on_viewer_changed)
        workspace.changed.connect(self._on_viewer_changed)

    def activate(self, tool: Tool | None) -> None:
        """Make `tool` the active one. None returns to panning."""
        layer = self._layer
        self._disconnect()
        self._editor.hide_preview()
        if tool is None:
            if layer is not None:
                layer.mode = "pan_zoom"
            return
        if tool is Tool.BRUSH:
            layer = self._editor.activate_brush()
        else:
            layer = self._editor.select_map_layer()
            layer.mode = HOST_MODE
        self.tool = tool
        self._layer = layer
        layer.mouse_drag_callbacks.append(self._on_drag)
        layer.mouse_move_callbacks.append(self._on_move)
        layer.events.mode.connect(self._on_viewer_changed)
        self.changed.emit()

    def select_class(self, class_id: int) -> None:
        """Select the class that the fill and the brush assign."""
        if self.tool is Tool.BRUSH:
            self._editor.activate_brush(class_id)
        self._workspace.select_class(class_id)

    def _disconnect(self) -> None:
        if (layer := self._layer) is not None:
            layer.mouse_drag_callbacks.remove(self._on_drag)
            layer.mouse_move_callbacks.remove(self._on_move)
            layer.events.mode.disconnect(self._on_viewer_changed)
        self._schedule_preview.cancel()
        self._layer = None
        self.tool = None
        self.changed.emit()

    def _on_viewer_changed(self, _event: Event | None = None) -> None:
        if self.tool is not None:
            self._schedule_check()

    def _end_if_deselected(self) -> None:
        workspace = self._workspace
        if (layer := self._layer) is None or workspace.viewer is None:
            return
        results = workspace.maps.get(workspace.image)
        is_current = results is not None and results.layers.get("map") is layer
        tool_mode = "paint" if self.tool is Tool.BRUSH else HOST_MODE
        is_selected = workspace.viewer.layers.selection.active is layer
        if not (is_current and is_selected and layer.mode in (tool_mode, "pan_zoom")):
            self._disconnect()
            self._editor.hide_preview()

    def _on_move(self, layer: Labels, event: Event) -> None:
        if self.tool is Tool.FILL and layer.mode == HOST_MODE and not event.is_dragging:
            self._preview_points = [self._get_pixel(event)]
            self._schedule_preview()

    def _on_drag(self, layer: Labels, event: Event) -> Iterator[None]:
        """Follow one press. napari resumes the generator with `event` updated in place."""
        tool = self.tool
        if layer.mode != HOST_MODE or event.button != LEFT_BUTTON:
            return
        self._schedule_preview.cancel()
        points = [self._get_pixel(event)]
        yield
        while event.type == "mouse_move":
            points.append(self._get_pixel(event))
            if tool is Tool.FILL:
                self._preview_points = points
                self._schedule_preview()
            else:
                with suppress(InputError):  # the rectangle may yet reach the image
                    self._editor.preview_area(_get_bounds(points))
            yield
        self._schedule_preview.cancel()
        points.append(self._get_pixel(event))
        if tool is Tool.FILL:
            self._run_command(partial(self._editor.fill, points))
        else:
            self._editor.hide_preview()
            self._run_command(partial(self._apply_to_area, tool, points))

    def _apply_to_area(self, tool: Tool | None, points: list[Array]) -> None:
        if (points[0] == points[-1]).any():
            raise InputError(f"Drag a rectangle over the area to {str(tool).lower()}.")
        command = self._editor.lock if tool is Tool.LOCK else self._editor.unlock
        command(_get_bounds(points))

    def _show_preview(self) -> None:
        with suppress(InputError):  # the pointer is outside the map; a click reports the cause
            self._editor.preview_fill(self._preview_points)

    def _get_pixel(self, event: Event) -> Array:
        to_world = get_world_transform(self._workspace.require_image())
        return np.rint(np.linalg.solve(to_world, [*event.position[-2:], 1])[:2]).astype(int)

    def _run_command(self, command: Callable[[], object]) -> None:
        try:
            command()
        except InputError as error:
            self._workspace.dock_title = "Segment"
            self._workspace.report_error(error)


def _get_bounds(points: list[Array]) -> Window:
    """Return the rectangle between the first and the last point, with no negative index."""
    starts = np.minimum(points[0], points[-1]).clip(0).tolist()
    stops = (np.maximum(points[0], points[-1]) + 1).clip(0).tolist()
    return slice(starts[0], stops[0]), slice(starts[1], stops[1])
