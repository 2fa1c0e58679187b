"""Potts terms between labels whose weights depend on the colours of the two pixels."""

from dataclasses import dataclass

import numpy as np

from napari_mrfseg._typing import Array, Floats
from napari_mrfseg.fields.gibbs import GUIDE_CHANNEL_COUNT

GUIDE_SCALE = 24  # guide values per unit of a colour component, whose first has unit variance


@dataclass(frozen=True, eq=False)
class Couplings:
    """Contrast-sensitive Potts terms of a label field.

    Two pixels that are `offsets[j]` apart and have the same label gain the potential
    `bases[j] + gains[j] / (1 + (distance / contrasts[j]) ** 2)`, where `distance` is Euclidean,
    between their colours in `guide`.

    Attributes
    ----------
    offsets : integer array of shape (n, 2)
        Rows and columns. Each offset also stands for its opposite.
    bases, gains : float arrays of shape (n,)
        The potential across a strong edge, and what equal colours add to it.
    contrasts : float array of shape (n,)
        The colour distance at which half of the gain remains.
    guide : uint32 array of shape (rows, cols)
        The colours, from `pack_guide`.
    """

    offsets: Array
    bases: Floats
    gains: Floats
    contrasts: Floats
    guide: Array

    def get_coefficients(self) -> Floats:
        """Return the bases, gains and inverse squared contrasts, for `offsets` and `-offsets`."""
        inverse_squares = (GUIDE_SCALE * self.contrasts) ** -2.0
        return np.tile(np.array([self.bases, self.gains, inverse_squares], np.float32), 2)


def pack_guide(components: Floats) -> Array:
    """Quantise the first four of `components`, (components, rows, cols), into a uint32 per pixel.

    The sampler then reads a neighbour's colour with a single load.
    """
    guide = np.zeros(components.shape[1:], np.uint32)
    for index, component in enumerate(components[:GUIDE_CHANNEL_COUNT]):
        values = np.clip(component * GUIDE_SCALE + 128.5, 0, 255).astype(np.uint32)
        guide |= values << 8 * index
    return guide
