"""Read the layer data of a survey frame. This runs on a worker thread."""

from contextlib import suppress

from napari_mrfseg.errors import InputError
from napari_mrfseg.gui.layers.raster_layers import LayerData, read_raster_layer
from napari_mrfseg.gui.survey.training import create_changed_file_error
from napari_mrfseg.gui.workspace.saving.restoration import ImageLayers, load_layers
from napari_mrfseg.io.project import SavedImage
from napari_mrfseg.jobs.batch.api import FrameResult


def load_frame_layers(saved: SavedImage) -> ImageLayers[LayerData]:
    """Read a frame and its saved work, or raise an `InputError` that says why it is unusable."""
    layers = load_layers(saved)
    if layers.image is None:
        path = saved.link.absolute if saved.link else saved.name
        read_raster_layer(path)  # raises if the file is unreadable
        raise create_changed_file_error(path)
    return layers


def load_batch_map(result: FrameResult | None) -> LayerData | None:
    """Read the map that a batch wrote for a frame, if it is readable."""
    if result and not result.error:
        with suppress(InputError):
            data, options, kind = read_raster_layer(result.labels)
            if kind == "labels":
                return data, options | {"name": "Survey map", "opacity": 0.5}, kind
    return None
