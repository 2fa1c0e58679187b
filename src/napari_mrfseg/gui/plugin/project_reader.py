"""napari's reader contribution for `.mrfseg` files."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

lazy import napari

from napari_mrfseg.gui.plugin import PLUGIN_NAME
lazy from napari_mrfseg.gui.layers.raster_layers import LayerData
lazy from napari_mrfseg.gui.napari_compat import get_main_window
lazy from napari_mrfseg.gui.tasks.timers import call_later
lazy from napari_mrfseg.gui.workspace import workspace
lazy from napari_mrfseg.gui.workspace.saving.project import create_layers
lazy from napari_mrfseg.io.project import load_project


def get_project_reader(path: str | list[str]) -> Callable[[str], list[LayerData]] | None:
    """Return the reader of a single path, and decline a stack of paths."""
    return None if isinstance(path, list) else _read_project


def _read_project(path: str) -> list[LayerData]:
    if (viewer := napari.current_viewer()) is None:
        layers = create_layers(load_project(path).resolve_links(path), Path(path))
    else:
        layers = workspace(viewer).read_project(path)
        open_dock = partial(viewer.window.add_plugin_dock_widget, PLUGIN_NAME, "Textures")
        call_later(get_main_window(viewer), open_dock)
    return layers or [(None,)]  # napari's marker for a successful read with no layers
