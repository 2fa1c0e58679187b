"""Extraction of the displayed slice from an image stack."""

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image

from napari_mrfseg.errors import InputError
from napari_mrfseg.images.layers import get_full_data


def add_current_slice(viewer: ViewerModel, stack: Image | None) -> Image:
    """Add a copy of the displayed 2D slice of `stack` as a new layer, and return that layer."""
    if stack is None or stack.ndim == 2:
        raise InputError("The image is not a stack. Pick the stack as the image first.")
    axis_offset = stack.ndim - viewer.dims.ndim
    displayed_axes = sorted(axis + axis_offset for axis in viewer.dims.order[-2:])
    if min(displayed_axes) < 0:
        raise InputError(f"The view does not show a slice of {stack.name!r}. Roll the axes back.")
    data = get_full_data(stack)
    index: list[int | slice] = []
    for axis, coordinate in enumerate(stack.world_to_data(viewer.dims.point)):
        position = int(np.clip(round(coordinate), 0, data.shape[axis] - 1))
        index.append(slice(None) if axis in displayed_axes else position)
    viewer.dims.order = tuple(range(viewer.dims.ndim))
    return viewer.add_image(
        np.array(data[tuple(index)]),
        name=f"{stack.name} slice",
        rgb=stack.rgb,
        scale=np.take(stack.scale, displayed_axes),
        translate=np.take(stack.translate, displayed_axes),
        units=tuple(stack.units[axis] for axis in displayed_axes),
    )
