"""Resampling an image to another georeferenced grid."""

import numpy as np

from napari_mrfseg._typing import Array, Mask
from napari_mrfseg.arrays.interpolation import interpolate_over_window
from napari_mrfseg.arrays.lazy import ReadPixels
from napari_mrfseg.arrays.windows import (
    Window,
    get_absolute_window,
    get_full_window,
    get_window_shape,
    iter_tiles,
)
from napari_mrfseg.geo.georeference import Georeference

RESAMPLING_TILE_SIZE = 512


def resample_window(
    read: ReadPixels,
    source: Georeference,
    source_shape: tuple[int, ...],
    target: Georeference,
    window: Window,
) -> tuple[Array, Mask]:
    """Resample an image to a window of another grid, by nearest neighbour.

    Parameters
    ----------
    read : callable
        Returns the pixels and the valid mask of a window of the image.
    source : Georeference
        The image's georeferencing.
    source_shape : tuple of int
        The image's rows and columns.
    target : Georeference
        The other grid's georeferencing.
    window : Window
        A window of the other grid.

    Returns
    -------
    pixels : ndarray of shape (rows, cols, ...)
    valid : bool array of shape (rows, cols)
        False where the image is invalid or does not cover the window.
    """

    def to_source_pixels(points: Array) -> Array:
        return source.to_pixels(target.to_map(points), target.crs)

    first_pixel, _ = read(get_full_window((1, 1)))
    shape = get_window_shape(window)
    pixels = np.zeros((*shape, *first_pixel.shape[2:]), first_pixel.dtype)
    valid = np.zeros(shape, bool)
    for tile in iter_tiles(shape, RESAMPLING_TILE_SIZE):
        x, y = interpolate_over_window(get_absolute_window(window, tile), to_source_pixels)
        is_covered = (x >= 0) & (y >= 0) & (y < source_shape[0]) & (x < source_shape[1])
        if is_covered.any():
            rows = y[is_covered].astype(int)
            cols = x[is_covered].astype(int)
            top = rows.min()
            left = cols.min()
            source_pixels, source_valid = read(np.s_[top : rows.max() + 1, left : cols.max() + 1])
            pixels[tile][is_covered] = source_pixels[rows - top, cols - left]
            valid[tile][is_covered] = source_valid[rows - top, cols - left]
    return pixels, valid
