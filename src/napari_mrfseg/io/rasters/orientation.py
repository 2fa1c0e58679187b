"""Aligning a mask with a photo that has an EXIF orientation, which image editors apply."""

from functools import partial

import numpy as np

from napari_mrfseg._typing import Array, Mask
from napari_mrfseg.arrays.lazy import ReadPixels
from napari_mrfseg.arrays.windows import Window
from napari_mrfseg.errors import InputError

UPRIGHT_ORIENTATION = 1
# The orientations that swap the axes: whether they also reverse the stored rows and columns.
TRANSPOSED_ORIENTATIONS = {5: (False, False), 6: (True, False), 7: (True, True), 8: (False, True)}


def align_to_orientation(
    read: ReadPixels,
    *,
    name: str,
    shape: tuple[int, int],
    orientation: int,
    image_shape: tuple[int, int],
    image_orientation: int,
) -> ReadPixels | None:
    """Return `read` on the image's stored grid, if the file `name` is on its displayed grid.

    Returns None if the orientation tags call for no change.

    Raises
    ------
    InputError
        If the tags differ and the shapes do not show which grid the file is on.
    """
    if orientation == image_orientation:
        return None
    if (
        orientation == UPRIGHT_ORIENTATION
        and image_orientation in TRANSPOSED_ORIENTATIONS
        and shape[0] != shape[1]
    ):
        if shape != image_shape[::-1]:
            return None
        return partial(
            _read_transposed, read, image_shape, TRANSPOSED_ORIENTATIONS[image_orientation]
        )
    raise InputError(
        f"The image has EXIF orientation {image_orientation} and {name} has {orientation}, so "
        f"{name} may be rotated or mirrored relative to it. If it was made in an image editor, "
        "export the image from that editor too. If it was made in napari, export it as a GeoTIFF "
        "with this plugin, or remove the image's orientation tag."
    )


def _read_transposed(
    read: ReadPixels, image_shape: tuple[int, int], is_reversed: tuple[bool, bool], window: Window
) -> tuple[Array, Mask]:
    rows, cols = (
        slice(length - span.stop, length - span.start) if reverse else span
        for span, length, reverse in zip(window, image_shape, is_reversed, strict=True)
    )
    axes = tuple(np.flatnonzero(is_reversed).tolist())
    pixels, valid = read((cols, rows))
    return np.flip(pixels.swapaxes(0, 1), axes), np.flip(valid.T, axes)
