"""The Scan border layer, which shows the pixels outside a scanned frame."""

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image, Labels, Layer

from napari_mrfseg._typing import Array
from napari_mrfseg.gui.layers import plugin_layers
from napari_mrfseg.preprocessing.border.geometry import Border, scale_outline

BORDER_ROLE = "border"
OUTLINE_ROLE = "frame_outline"
OUTLINE_KEY = "frame_outline"  # in the metadata of a Scan border layer
BORDER_COLOUR = "#8c2d5f"
MAX_LAYER_SIZE = 2048  # the border of a larger image is subsampled


def get_border_layers(viewer: ViewerModel, image: Image) -> list[Layer]:
    """Return the Scan border and Frame outline layers of `image`."""
    return [
        layer
        for layer in viewer.layers
        if plugin_layers.get_role(layer) in (BORDER_ROLE, OUTLINE_ROLE)
        and plugin_layers.get_tag(layer).image_id == image.unique_id
    ]


def get_displayed_outline(viewer: ViewerModel, image: Image) -> Array | None:
    """Return the outline that the Scan border layer of `image` shows, in full-resolution pixels."""
    layer = _find_border_layer(viewer, image)
    return None if layer is None else layer.metadata[OUTLINE_KEY]


def show_border(
    viewer: ViewerModel, image: Image, border: Border | None, reduction: int = 1
) -> None:
    """Show `border`, whose pixels are `reduction` times those of `image`. None removes it."""
    layer = _find_border_layer(viewer, image)
    if border is None:
        if layer is not None:
            viewer.layers.remove(layer)
        return
    mask, stride = border.compute_overview(MAX_LAYER_SIZE)
    if layer is None:
        layer = Labels(
            mask.view(np.uint8),
            name="Scan border",
            opacity=0.6,
            colormap={None: "transparent", 1: BORDER_COLOUR},
            features={"index": [1], "class": ["scan border, left out"]},
            metadata=plugin_layers.create_metadata(
                BORDER_ROLE, image_id=image.unique_id, by_affine=True
            ),
            **plugin_layers.get_affine_options(image),
        )
    elif not np.array_equal(layer.data, mask):
        layer.data = mask.view(np.uint8)
    layer.metadata[OUTLINE_KEY] = scale_outline(border.outline, reduction)
    if layer.scale[0] != (step := stride * reduction):
        layer.scale = step, step
        layer.translate = (step - 1) / 2, (step - 1) / 2
    if layer not in viewer.layers:
        plugin_layers.insert_above(viewer, layer, image)
    layer.editable = False


def _find_border_layer(viewer: ViewerModel, image: Image) -> Labels | None:
    layers = get_border_layers(viewer, image)
    return next((layer for layer in layers if plugin_layers.get_role(layer) == BORDER_ROLE), None)
