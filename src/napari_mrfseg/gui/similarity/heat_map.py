"""The layer that "Find more like this" adds."""

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image
from napari.utils import Colormap

from napari_mrfseg._typing import Floats
from napari_mrfseg.gui.layers import plugin_layers
from napari_mrfseg.gui.similarity.colours import PALETTE, SHADE_COUNT

HEAT_MAP_ROLE = "similarity"
# With the maximum as the upper contrast limit, a few outliers would leave the rest in one colour.
CONTRAST_QUANTILE = 0.9
CONTRAST_SAMPLE_ROWS = 256


class HeatMapLayer:
    """Shows heat maps. Each replaces the last of the same image, unless that has been renamed."""

    def __init__(self) -> None:
        self._layer: Image | None = None
        self._image: Image | None = None
        self._original_name = ""

    def show_distances(
        self, viewer: ViewerModel, image: Image, distances: Floats, *, region_id: int
    ) -> None:
        """Overlay `image` with the (rows, cols) `distances` from the shape `region_id`."""
        previous = self._layer
        is_replaceable = (
            previous is not None
            and previous in viewer.layers
            and previous.name == self._original_name
        )
        if is_replaceable and image is self._image:
            viewer.layers.remove(previous)
        layer = Image(
            distances,
            rgb=False,
            name=f"Distance from shape {region_id}",
            colormap=Colormap(PALETTE[:SHADE_COUNT], name="mrfseg distance"),
            contrast_limits=(0, _estimate_contrast_limit(distances)),
            opacity=0.6,
            metadata=plugin_layers.create_metadata(HEAT_MAP_ROLE),
            **plugin_layers.get_transform_options(image),
        )
        plugin_layers.insert_above(viewer, layer, image)
        self._layer = layer
        self._image = image
        self._original_name = layer.name

    def copy_transform(self, image: Image | None) -> None:
        """Keep the heat map aligned with `image`, if it belongs to that image."""
        if self._layer is not None and image is self._image:
            plugin_layers.copy_transform(self._layer, image)


def _estimate_contrast_limit(distances: Floats) -> float:
    step = max(len(distances) // CONTRAST_SAMPLE_ROWS, 1)
    sample = distances[::step, ::step]
    sample = sample[~np.isnan(sample)]
    limit = float(np.quantile(sample, CONTRAST_QUANTILE)) if len(sample) else 0
    return limit or 1
