"""The colour scale of texture distances, shared by the shapes, the matrix and the heat map."""

import numpy as np
from napari.utils.colormaps import ensure_colormap

from napari_mrfseg._typing import Array

SHADE_COUNT = 256
DISTANCE_COLOURS = ensure_colormap("plasma").map(np.linspace(0.85, 0, SHADE_COUNT))  # near: bright
REFERENCE_COLOUR = (0, 0.5, 0.6, 1)
UNMEASURED_COLOUR = (0.4, 0.4, 0.4, 1)
PALETTE = np.vstack([DISTANCE_COLOURS, REFERENCE_COLOUR, UNMEASURED_COLOUR])  # RGBA, from 0 to 1
REFERENCE_INDEX = SHADE_COUNT
UNMEASURED_INDEX = SHADE_COUNT + 1


def compute_palette_indices(distances: Array) -> Array:
    """Return a row index of `PALETTE` per distance, scaled to the maximum. NaN is unmeasured."""
    is_measured = ~np.isnan(distances)
    max_distance = distances.max(initial=0, where=is_measured) or 1
    shades = distances / max_distance * (SHADE_COUNT - 1)
    return np.where(is_measured, shades, UNMEASURED_INDEX).astype(int)
