"""The samples of File > Open Sample, and the window of `mrfseg demo`."""

from dataclasses import dataclass
from importlib import import_module

import numpy as np
lazy import napari
lazy from napari.types import FullLayerData
lazy from qtpy.QtGui import QGuiApplication

from napari_mrfseg.demos import experiments, yellowstone
from napari_mrfseg.errors import InputError
from napari_mrfseg.gui.layers import plugin_layers
from napari_mrfseg.gui.napari_compat import get_main_window
from napari_mrfseg.gui.plugin import PLUGIN_NAME
from napari_mrfseg.legend import Legend
from napari_mrfseg.segmentation.model import Model
lazy from napari_mrfseg.gui.tasks.timers import call_later

DEMO_WINDOW_WIDTH = 1500
DEMO_WINDOW_HEIGHT = 950
LAYOUT_DELAY_MS = 300  # until the docks have their final size


@dataclass(frozen=True)
class SampleSetup:
    """How the workspace starts from sample data. The tag of the sample's last layer holds it."""

    method: str
    model: Model | None = None
    legend: Legend | None = None


def load_airphoto(method: str = "evidence") -> list[FullLayerData]:
    """Return the Yellowstone airphoto and its strokes, to be segmented with `method`."""
    image, strokes = yellowstone.load()
    legend = yellowstone.LEGEND
    metadata = plugin_layers.create_metadata("paint", legend=legend, pending=SampleSetup(method))
    stroke_options = {
        "name": "Strokes",
        "opacity": 1,
        "metadata": metadata,
        **plugin_layers.get_style_options(legend),
    }
    return [
        (image, {"name": "Yellowstone"}, "image"),
        (strokes.astype(np.uint16), stroke_options, "labels"),
    ]


def create_experiment_1() -> list[FullLayerData]:
    """Return the layers of Kovtun's experiment with manually specified fields."""
    return _create_experiment_layers(experiments.create_potts_experiment(), "Experiment 1")


def create_experiment_2() -> list[FullLayerData]:
    """Return the layers of Kovtun's experiment with trained fields."""
    return _create_experiment_layers(experiments.create_photograph_experiment(), "Experiment 2")


def create_experiment_3() -> list[FullLayerData]:
    """Return the airphoto, to be segmented with Kovtun's method."""
    return load_airphoto("paper")


def enlarge_window(viewer: napari.Viewer) -> None:
    """Enlarge the window, whose default size leaves little canvas beside the docks."""
    screen_size = QGuiApplication.primaryScreen().availableSize()
    *_, width, height = viewer.window.geometry()
    viewer.window.resize(
        max(width, min(screen_size.width(), DEMO_WINDOW_WIDTH)),
        max(height, min(screen_size.height(), DEMO_WINDOW_HEIGHT)),
    )
    call_later(get_main_window(viewer), viewer.reset_view, LAYOUT_DELAY_MS)


def open_demo() -> None:
    """Open a viewer that segments the airphoto, and block until it is closed."""
    try:
        import_module("napari_mrfseg.gui.widgets.base")
    except ImportError as error:
        raise InputError(
            f"Qt cannot be loaded ({error}). Install this package with its [all] extra, "
            "or pass --picture FILE.png."
        ) from error
    viewer = napari.Viewer()
    viewer.open_sample(PLUGIN_NAME, "yellowstone")
    _, dock = viewer.window.add_plugin_dock_widget(PLUGIN_NAME, "Textures")
    enlarge_window(viewer)
    dock.workspace.run()
    napari.run()


def _create_experiment_layers(experiment: experiments.Experiment, name: str) -> list[FullLayerData]:
    model, legend, textures, truth, image = experiment
    texture_layers = [
        (texture, {"name": legend[class_id].name, "visible": False}, "image")
        for class_id, texture in textures.items()
    ]
    truth_options = {
        "name": "True labelling",
        "visible": False,
        **plugin_layers.get_style_options(legend),
    }
    metadata = plugin_layers.create_metadata("sample", pending=SampleSetup("paper", model, legend))
    return [
        *texture_layers,
        (truth, truth_options, "labels"),
        (image, {"name": name, "metadata": metadata}, "image"),
    ]
