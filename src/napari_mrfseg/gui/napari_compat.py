"""Every use of a private napari or npe2 API. Check this module after upgrading either."""

from collections.abc import Callable

import numpy as np
from npe2 import PluginManager
lazy from napari import Viewer
lazy from napari.components import ViewerModel
lazy from napari.layers import Labels
lazy from qtpy.QtWidgets import QMainWindow

from napari_mrfseg._typing import Mask
from napari_mrfseg.arrays.windows import Window


def unwrap_viewer(viewer: ViewerModel) -> ViewerModel:
    """Return the viewer behind the proxy that napari passes to plugins."""
    return getattr(viewer, "__wrapped__", viewer)


def get_main_window(viewer: Viewer) -> QMainWindow:
    """Return the Qt window of `viewer`."""
    return viewer.window._qt_window


def move_writers_first(plugin_name: str) -> None:
    """Give a plugin's writers precedence over all others.

    npe2 takes the first registered writer that matches a suffix, and has no public setting for
    that order.
    """
    entries = PluginManager.instance()._contrib._writers
    entries.sort(key=lambda entry: entry[-1].plugin_name != plugin_name)


def is_drawing_polygon(layer: Labels) -> bool:
    """Return whether the polygon tool of `layer` has an unfinished polygon."""
    return bool(layer._overlays["polygon"].points)


def override_history(layer: Labels, undo: Callable[[], None], redo: Callable[[], None]) -> None:
    """Make the undo and redo commands of `layer` call these functions."""
    layer.undo = undo
    layer.redo = redo


def restore_history(layer: Labels) -> None:
    """Revert `override_history`."""
    del layer.undo, layer.redo


def connect_brush(
    layer: Labels, on_paint: Callable[[Window, Mask, int], None], on_finish: Callable[[], None]
) -> None:
    """Observe the paint operations on a 2D `layer`, including those that change no pixel.

    napari's `paint` event lists only the pixels whose value changed, and is not emitted if none
    did. The full area is available only as an argument of `Labels._paint_region_with_mask`.

    Parameters
    ----------
    on_paint : callable
        Called as `on_paint(window, mask, label)` after each brush, fill or polygon operation.
    on_finish : callable
        Called at the end of each undo step: a drag, or a single operation outside one.
    """
    paint_region = layer._paint_region_with_mask
    commit_history = layer._commit_staged_history

    def paint_and_notify(
        window: Window, mask: Mask, label: int, *args: object, **kwargs: object
    ) -> None:
        paint_region(window, mask, label, *args, **kwargs)
        # Pixels that `preserve_labels` protected still have another label.
        on_paint(window, mask & (np.asarray(layer.data[window]) == label), label)
        if not layer._block_history:
            on_finish()

    def commit_and_notify() -> None:
        commit_history()
        on_finish()

    layer._paint_region_with_mask = paint_and_notify
    layer._commit_staged_history = commit_and_notify


def disconnect_brush(layer: Labels) -> None:
    """Revert `connect_brush`."""
    del layer._paint_region_with_mask, layer._commit_staged_history
