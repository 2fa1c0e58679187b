"""RGB renderings of a texture's pixels, offsets and pairwise potentials."""

import numpy as np

from napari_mrfseg._typing import Array, Bytes
from napari_mrfseg.fields.field import Field

CENTRE_COLOUR = (230, 159, 0)  # orange
SELECTED_OFFSET_COLOUR = (86, 180, 233)  # sky blue
MIN_OFFSET_GREY = 60  # of an offset with strength 0; the strongest offset is white
POSITIVE_COLOUR = (178, 24, 43)  # red
NEGATIVE_COLOUR = (33, 102, 172)  # blue


def render_pixels(pixels: Array, palette_values: Array) -> Bytes:
    """Render the first three bands of `pixels` as RGB or, if there are fewer, the first as grey.

    Parameters
    ----------
    pixels : ndarray of shape (rows, cols) or (rows, cols, bands)
    palette_values : ndarray of shape (levels, bands)
        Their range sets the contrast limits, unless they are uint8.

    Returns
    -------
    ndarray of uint8, shape (rows, cols, 3)
    """
    band_indices = [0, 1, 2] if palette_values.shape[1] >= 3 else [0, 0, 0]
    is_uint8 = palette_values.dtype == np.uint8
    low = 0 if is_uint8 else float(palette_values.min())
    high = 255 if is_uint8 else float(palette_values.max())
    bands = np.atleast_3d(pixels)[..., band_indices].astype(np.float64)
    scaled = (bands - low) / ((high - low) or 1)
    return np.asarray(255 * np.clip(scaled, 0, 1), np.uint8)


def render_offsets(field: Field, selected_index: int) -> Bytes:
    """Render a pixel's neighbourhood, with each offset of `field` as bright as it is strong."""
    radius = int(np.abs(field.offsets).max())
    rgb = np.zeros((2 * radius + 1, 2 * radius + 1, 3), np.uint8)
    max_strength = field.strengths.max() or 1
    greys = MIN_OFFSET_GREY + (255 - MIN_OFFSET_GREY) * field.strengths / max_strength
    for sign in (1, -1):
        rows, cols = (radius + sign * field.offsets).T
        rgb[rows, cols] = greys[:, None]
        rgb[rows[selected_index], cols[selected_index]] = SELECTED_OFFSET_COLOUR
    rgb[radius, radius] = CENTRE_COLOUR
    return rgb


def render_potentials(potentials: Array) -> Bytes:
    """Render a (levels, levels) table with a diverging colour map in which 0 is white."""
    scaled = (potentials / (np.abs(potentials).max() or 1))[..., None]
    saturated_colours = np.where(scaled > 0, POSITIVE_COLOUR, NEGATIVE_COLOUR)
    return np.asarray(255 + np.abs(scaled) * (saturated_colours - 255), np.uint8)
