"""Alpha bands and fill whose edges lossy compression has blurred."""

from collections.abc import Callable, Sequence

import numpy as np
lazy from scipy import ndimage

from napari_mrfseg._typing import Array, Mask
from napari_mrfseg.arrays.windows import Window, get_relative_window

# Differences between 8-bit values.
FLAT_TOLERANCE = 3  # the error of compression inside a flat area
RINGING_TOLERANCE = 32  # its error beside an edge
RINGING_FRACTION = 0.3  # of the contrast of that edge
MIN_RINGING_SPECKS = 8
# Distances in pixels.
SOLID_RADIUS = 2
RINGING_RADIUS = 18  # a JPEG block of 16, and SOLID_RADIUS
CONTRAST_RADIUS = 15
SPECK_RADIUS = 1
HALO = CONTRAST_RADIUS + RINGING_RADIUS + 2 * SPECK_RADIUS


def infer_alpha_threshold(samples: Sequence[Array], is_lossy: bool = False) -> int | None:
    """Return the value up to which a band is transparent, or None if it is not an alpha band.

    A fourth band may be near infrared. Alpha is mostly opaque wherever it is not transparent.

    Parameters
    ----------
    samples : sequence of arrays of shape (rows, cols)
        The band in the image's sample windows.
    is_lossy : bool
        Whether the file declares lossy compression. Ringing in `samples` implies it.
    """
    values = np.concatenate(samples, axis=None)
    opaque_count = np.count_nonzero(values == values.max())
    is_alpha = 2 * opaque_count >= np.count_nonzero(values)
    if values.dtype == np.uint8:
        opaque_count = np.count_nonzero(values >= 255 - FLAT_TOLERANCE)
        is_binary = 2 * opaque_count >= np.count_nonzero(values > RINGING_TOLERANCE)
        if opaque_count and is_binary and (is_lossy or _has_ringing(samples)):
            return 127
    return 0 if is_alpha else None


def _has_ringing(samples: Sequence[Array]) -> bool:
    """Ringing leaves faint specks that are detached from the opaque area; feathering does not."""
    speck_count = 0
    for alpha in samples:
        if ((alpha > 0) & (alpha <= RINGING_TOLERANCE)).any():
            components, component_count = ndimage.label(alpha)
            speck_count += component_count - len(np.unique(components[alpha > RINGING_TOLERANCE]))
    return speck_count >= MIN_RINGING_SPECKS


def find_lossy_fill(
    read: Callable[[Window], Array], shape: tuple[int, int], nodata: Sequence[float], window: Window
) -> Mask:
    """Return the fill in `window` of a lossily compressed 8-bit image, with its ringing.

    `read` returns pixels of shape (rows, cols, bands), and `nodata` has a value for each band.
    Pixels near that value are fill only if connected to a solid area of it, so shadows stay valid.
    """
    rows, cols = (
        slice(max(span.start - HALO, 0), min(span.stop + HALO, length))
        for span, length in zip(window, shape, strict=True)
    )
    bands = np.moveaxis(read((rows, cols)), -1, 0)
    distance = np.zeros(bands.shape[1:], np.int16)
    for band, value in zip(bands, nodata, strict=True):
        np.maximum(distance, np.abs(band.astype(np.int16) - int(value)), out=distance)
    is_fill: Mask = ndimage.minimum_filter(distance <= FLAT_TOLERANCE, 2 * SOLID_RADIUS + 1)
    if is_fill.any():
        contrast = ndimage.maximum_filter(distance, 2 * CONTRAST_RADIUS + 1)
        tolerance = np.float32(RINGING_FRACTION) * contrast
        is_fill = ndimage.binary_dilation(
            is_fill,
            structure=np.ones((3, 3), bool),
            iterations=RINGING_RADIUS,
            mask=distance <= tolerance.clip(FLAT_TOLERANCE, RINGING_TOLERANCE),
        )
        # The closing absorbs specks of stronger ringing.
        is_fill = ndimage.maximum_filter(is_fill, 2 * SPECK_RADIUS + 1)
        is_fill = ndimage.minimum_filter(is_fill, 2 * SPECK_RADIUS + 1)
    return is_fill[get_relative_window((rows, cols), window)]
