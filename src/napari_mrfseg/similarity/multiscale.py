"""The default measure: mean clique lengths at three scales, on four axes, for six epsilons.

If a fraction `p` of neighbouring pairs are base cliques, the mean chain has `1 / (1 - p)` pixels.
Counting pairs gives that length without the bias of chains that the region's border truncates,
so a small shape and a large one on the same texture agree.
"""

import math

import numpy as np

from napari_mrfseg._typing import Array, Floats, Mask
from napari_mrfseg.jit import helper, kernel

SCALES = (1, 2, 4)  # at each, pixels are means of blocks this wide, and a chain steps this far
EPSILON_MULTIPLES = 2.0 ** np.arange(-2, 4)
AXIS_COUNT = 4
COUNTS_SHAPE = (len(SCALES), AXIS_COUNT, len(EPSILON_MULTIPLES) + 1)
# Illumination changes a texture's contrast, and with it all lengths at once. So the mean over
# scales and axes has a reduced weight, and so has the mean over epsilons.
CONTRAST_WEIGHT = 0.4
EPSILON_MEAN_WEIGHT = 0.4
CHUNK_SIZE = 2048  # differences per pass, which stay in the L1 cache


def count_cliques(pixels: Array, inside: Mask, epsilon: float) -> Array:
    """Count the base cliques among the pairs of blocks that are entirely `inside`.

    Parameters
    ----------
    pixels : array of shape (rows, cols, bands)
    inside : bool array of shape (rows, cols)
    epsilon : float

    Returns
    -------
    counts : int64 array of shape (scales, axes, epsilons + 1)
        The number of cliques at each of `EPSILON_MULTIPLES`, and then the number of pairs. The
        axes are east, south-east, south and south-west.
    """
    rows, cols, band_count = pixels.shape
    if not np.can_cast(pixels.dtype, np.float32):  # shift and scale, to preserve the differences
        gain = 2.0 ** -math.frexp(epsilon)[1]
        with np.errstate(invalid="ignore", over="ignore"):
            first_pixel = pixels[np.unravel_index(inside.argmax(), inside.shape)]
            pixels = (np.subtract(pixels, first_pixel, dtype=float) * gain).clip(-1e30, 1e30)
        epsilon *= gain
    padding = SCALES[-1]
    row_stride = cols + padding
    bands = np.full((band_count, rows + padding + 1, row_stride), np.nan, np.float32)
    np.copyto(bands[:, :rows, :cols], pixels.transpose(2, 0, 1), where=inside)
    return _count_flat_cliques(
        bands.reshape(band_count, -1),
        size=rows * row_stride,
        row_stride=row_stride,
        thresholds=np.minimum(EPSILON_MULTIPLES * epsilon, 3e38).astype(np.float32),
    )


def compute_angles(counts: Array, ignore_orientation: bool) -> Array:
    """Apply the variance-stabilising transform ``arccos(1 / √length)``, scaled to 0 to 1.

    Parameters
    ----------
    counts : array of shape (regions, scales, axes, epsilons + 1)
        From `count_cliques`.
    ignore_orientation : bool
        Whether to replace the four axes by their mean and the magnitude of the anisotropy.

    Returns
    -------
    angles : ndarray of shape (regions, scales, 4 or 2, epsilons)
    """
    fractions = np.empty(counts[..., :-1].shape)
    prior = np.array(0.5)
    for index in range(len(SCALES)):
        # Each scale is the prior of the next, which matters if a region is too thin for that one.
        clique_counts = counts[:, index, :, :-1]
        pair_counts = counts[:, index, :, -1:]
        prior = (clique_counts + prior) / (pair_counts + 1)
        fractions[:, index] = prior
    angles: Array = np.arcsin(np.sqrt(fractions)) / (np.pi / 2)
    if not ignore_orientation:
        return angles
    east, south_east, south, south_west = np.moveaxis(angles, 2, 0)
    anisotropy = np.hypot(east - south, south_east - south_west) / 2
    return np.stack([angles.mean(axis=2), anisotropy], axis=2)


def weight_angles(angles: Array) -> Array:
    """Weight the result of `compute_angles` so that Euclidean distance separates textures."""
    weighted = angles.copy()
    # Without orientation, only the mean over the axes depends on contrast.
    contrast_dependent = weighted if weighted.shape[2] == AXIS_COUNT else weighted[:, :, :1]
    contrast = contrast_dependent.mean(axis=(1, 2), keepdims=True)
    contrast_dependent -= (1 - CONTRAST_WEIGHT) * contrast
    weighted -= (1 - EPSILON_MEAN_WEIGHT) * weighted.mean(axis=3, keepdims=True)
    return np.asarray(weighted / np.sqrt(SCALES)[:, None, None])  # coarse scales have fewer samples


@kernel
def _count_flat_cliques(bands: Floats, size: int, row_stride: int, thresholds: Floats) -> Array:
    """Count cliques in the first `size` pixels of flattened `bands`, which are overwritten.

    Flattening makes the loops long. NaN separates the rows and fills the outside of the region:
    it propagates to every block and pair that includes it, and fails every comparison.
    """
    counts = np.zeros(COUNTS_SHAPE, np.int64)
    buffer = np.empty(CHUNK_SIZE, np.float32)
    for scale_index, scale in enumerate(SCALES):
        for start in range(0, size, CHUNK_SIZE):
            if scale_index:
                for band in bands:
                    _average_blocks(band[start:], scale // 2, row_stride, buffer[: size - start])
        for start in range(0, size, CHUNK_SIZE):
            differences = buffer[: size - start]
            for axis, offset in enumerate((1, row_stride + 1, row_stride, row_stride - 1)):
                _compute_max_differences(bands, start, start + scale * offset, differences)
                for index in range(len(thresholds)):
                    counts[scale_index, axis, index] += _count_below(differences, thresholds[index])
                counts[scale_index, axis, -1] += _count_below(differences, np.float32(np.inf))
    return counts


@helper
def _average_blocks(band: Floats, block_size: int, row_stride: int, means: Floats) -> None:
    """Replace the means of blocks of `block_size` by those of blocks twice as wide, in place."""
    right = band[block_size:]
    below = band[block_size * row_stride :]
    diagonal = band[block_size * row_stride + block_size :]
    for i in range(len(means)):
        means[i] = ((band[i] + right[i]) + (below[i] + diagonal[i])) * np.float32(0.25)
    for i in range(len(means)):
        band[i] = means[i]


@helper
def _compute_max_differences(
    bands: Floats, first_start: int, second_start: int, maxima: Floats
) -> None:
    for band in range(len(bands)):
        first = bands[band, first_start:]
        second = bands[band, second_start:]
        for i in range(len(maxima)):
            difference = abs(first[i] - second[i])
            maxima[i] = difference if band == 0 or difference > maxima[i] else maxima[i]


@helper
def _count_below(values: Floats, threshold: np.float32) -> np.int32:
    count = np.int32(0)
    for i in range(len(values)):
        count = np.int32(count + (values[i] < threshold))  # 32 bits give twice the SIMD lanes
    return count
