"""Evaluating a smooth function on a coarse grid, and interpolating it to pixels."""

from collections.abc import Callable

import numpy as np

from napari_mrfseg._typing import Array
from napari_mrfseg.arrays.windows import Window, get_window_shape

KNOT_SPACING = 32  # pixels


def interpolate_over_window(window: Window, function: Callable[[Array], Array]) -> list[Array]:
    """Approximate a smooth coordinate transform at every pixel centre of `window`.

    Parameters
    ----------
    window : Window
    function : callable
        From GDAL's pixel coordinates (x, y), of shape (n, 2), to points of shape (n, 2).

    Returns
    -------
    x, y : ndarray
        Each with the shape of `window`.
    """
    rows, cols = (
        np.linspace(span.start, span.stop, 2 + (span.stop - span.start) // KNOT_SPACING)
        for span in window
    )
    points = function(np.stack(np.meshgrid(cols, rows), axis=-1).reshape(-1, 2) + 0.5)
    return [
        interpolate_grid((rows, cols), coordinate.reshape(len(rows), -1), window)
        for coordinate in points.T
    ]


def interpolate_grid(knots: tuple[Array, Array], values: Array, window: Window) -> Array:
    """Interpolate `values`, given at the rows and columns `knots`, bilinearly over `window`."""
    if values.min() == values.max():
        return np.full(get_window_shape(window), values[0, 0])
    for axis_knots, span in zip(knots, window, strict=True):
        pixels = np.arange(span.start, span.stop)
        positions = np.interp(pixels, axis_knots, np.arange(len(axis_knots)))
        lower = np.minimum(positions.astype(int), len(axis_knots) - 2)
        weights = (positions - lower)[:, None]
        values = (values[lower] + np.diff(values, axis=0)[lower] * weights).T
    return values
