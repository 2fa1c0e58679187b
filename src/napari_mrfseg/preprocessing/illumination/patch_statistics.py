"""Colour and texture statistics of small patches, by which two images are compared."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from napari_mrfseg._typing import Array, Floats, Mask
from napari_mrfseg.arrays.windows import Window
from napari_mrfseg.preprocessing.illumination.value_range import measure_value_range
from napari_mrfseg.preprocessing.luminance import compute_luminance, is_photograph
from napari_mrfseg.stored import Key

PATCH_SIZE = 32  # pixels
PATCH_STRIDE = 16
WINDOW_SIZE = 64
MAX_WINDOW_COUNT = 256
MAX_PATCH_COUNT = 2048
MIN_PATCH_COUNT = 64
MAX_CHANNEL_COUNT = 4  # more bands are averaged in groups of adjacent bands
# Edges of the radial frequency bands, as fractions of the Nyquist frequency.
FREQUENCY_EDGES = np.array([0.01, 0.15, 0.3, 0.55, 0.85, 2])

_INDICES = np.arange(PATCH_SIZE)
FREQUENCIES = _INDICES / PATCH_SIZE  # of the DCT-II coefficients along one axis
RADIAL_FREQUENCIES = np.hypot(FREQUENCIES[:, None], FREQUENCIES).ravel()
_MEMBERSHIPS = np.digitize(RADIAL_FREQUENCIES, FREQUENCY_EDGES) == np.arange(1, 6)[:, None]
# (frequency bands, DCT coefficients): each row averages the coefficients of one frequency band.
FREQUENCY_WEIGHTS = (_MEMBERSHIPS / _MEMBERSHIPS.sum(axis=1, keepdims=True)).astype(np.float32)
_FREQUENCY_FRACTIONS = _MEMBERSHIPS.mean(axis=1, dtype=np.float32)
_COSINES = np.cos(np.pi * FREQUENCIES[:, None] * (_INDICES + 0.5))
_DCT = (_COSINES / np.linalg.norm(_COSINES, axis=1, keepdims=True)).astype(np.float32)

Bounds = tuple[int, int, int, int]  # top, bottom, left and right, as for slices
type WindowReader = Callable[[Window], tuple[Array, Mask]]  # returns pixels and their valid mask


class WindowSample(NamedTuple):
    """Equally sized windows on a regular grid over an image: all that estimation reads of it."""

    pixels: Array  # (windows, rows, cols, bands)
    valid: Mask  # (windows, rows, cols)
    origins: Array  # (windows, 2), relative to the top left corner of the bounds
    bounds_shape: tuple[int, int]


@dataclass(frozen=True, eq=False)
class PatchStatistics:
    """Statistics of patches of `PATCH_SIZE` pixels, in random order.

    Attributes
    ----------
    means : array of shape (patches, channels)
        Mean values. `get_band_channels` gives the channel of each band.
    energies : array of shape (patches, 5)
        Mean squared DCT coefficient of the luminance per frequency band, coarsest first. White
        noise of variance 1 adds 1 to each.
    chroma_energies : array of shape (patches,)
        The same for the differences between the bands and the luminance, at the finest scale.
    skewnesses : array of shape (patches,)
        Inverse hyperbolic sine of the skewness of the luminance.
    positions : array of shape (patches, 2)
        Row and column of the centre, from -1 to 1 across the image.
    value_limits : array of shape (2, channels)
        The lowest and highest pixel values, without outliers.
    """

    means: Annotated[Floats, Key("means", ("patch_count", "channels"))]
    energies: Annotated[Floats, Key("energies", ("patch_count", 5))]
    chroma_energies: Annotated[Floats, Key("chroma_energies", ("patch_count",))]
    skewnesses: Annotated[Floats, Key("skewnesses", ("patch_count",))]
    positions: Annotated[Floats, Key("positions", ("patch_count", 2))]
    value_limits: Annotated[Floats, Key("value_limits", (2, "channels"))]

    def validate(self) -> None:
        """Raise `ValueError` if the patch count, the mean or an energy is out of range."""
        has_valid_size = MIN_PATCH_COUNT <= self.skewnesses.size <= MAX_PATCH_COUNT
        smallest_energy = min(self.energies.min(), self.chroma_energies.min())
        if not (has_valid_size and self.mean > 0 and smallest_energy >= 0):
            raise ValueError("the patch statistics are invalid")

    @property
    def mean(self) -> float:
        """The mean over all patches and channels."""
        return float(np.maximum(self.means, 0).mean(dtype=float))

    @property
    def variances(self) -> Floats:
        """The variance of the luminance within each patch."""
        return np.asarray(self.energies @ _FREQUENCY_FRACTIONS)

    def multiply(self, factors: Array | float) -> PatchStatistics:
        """Scale the means and energies for pixels multiplied by one factor, or one per patch."""
        column = np.asarray(factors, np.float32).reshape(-1, 1)
        return replace(
            self,
            means=self.means * column,
            energies=self.energies * column**2,
            chroma_energies=self.chroma_energies * column[:, 0] ** 2,
        )


def get_band_channels(band_count: int) -> Array:
    """Return the index of the channel of `PatchStatistics.means` that each band belongs to."""
    return np.arange(band_count) * min(band_count, MAX_CHANNEL_COUNT) // band_count


def create_array_reader(pixels: Array, valid: Mask) -> WindowReader:
    """Return a reader of an image in memory."""
    return lambda window: (pixels[window], valid[window])


def read_window_sample(
    read: WindowReader, bounds: Bounds, max_window_count: int = MAX_WINDOW_COUNT
) -> WindowSample:
    """Read up to `max_window_count` windows that are spread evenly over `bounds`."""
    top, bottom, left, right = bounds
    height = bottom - top
    width = right - left
    window_height = min(WINDOW_SIZE, height)
    window_width = min(WINDOW_SIZE, width)
    max_row_count = min(height // window_height, max_window_count)
    row_count = int(np.clip((max_window_count * height / width) ** 0.5, 1, max_row_count))
    col_count = min(width // window_width, max_window_count // row_count)
    origins = [
        (row, col)
        for row in np.linspace(top, bottom - window_height, row_count).astype(int).tolist()
        for col in np.linspace(left, right - window_width, col_count).astype(int).tolist()
    ]
    windows = [
        read(np.s_[row : row + window_height, col : col + window_width]) for row, col in origins
    ]
    return WindowSample(
        pixels=np.stack([pixels for pixels, _ in windows]),
        valid=np.stack([valid for _, valid in windows]),
        origins=np.subtract(origins, (top, left)),
        bounds_shape=(height, width),
    )


def measure_patches(
    samples: Sequence[WindowSample], max_patch_count: int = MAX_PATCH_COUNT
) -> PatchStatistics | None:
    """Measure a random subset of the patches of `samples` that have no invalid pixel.

    Returns None if there are fewer than `MIN_PATCH_COUNT`, or if the image is not a photograph.
    Floating-point images with other than 1 or 3 bands give None, as a band may hold elevations.
    """
    samples = [sample for sample in samples if sample.valid.shape[1:] == (WINDOW_SIZE,) * 2]
    if not samples:
        return None
    pixels = np.concatenate([sample.pixels for sample in samples])
    if pixels.dtype.kind == "f" and pixels.shape[-1] not in (1, 3):
        return None
    valid = np.concatenate([sample.valid for sample in samples])
    indices = np.argwhere(_view_patches(valid).all(axis=(-2, -1)))
    if len(indices) < MIN_PATCH_COUNT:
        return None
    indices = np.random.default_rng(0).permutation(indices)[:max_patch_count]
    luminance = _view_patches(compute_luminance(pixels))[*indices.T]
    if not is_photograph(np.sort(luminance[:, ::7, ::7], axis=None)):
        return None

    origins = np.concatenate([sample.origins for sample in samples])
    bounds_shapes = np.concatenate(
        [[sample.bounds_shape] * len(sample.origins) for sample in samples]
    )
    centres = origins[indices[:, 0]] + indices[:, 1:] * PATCH_STRIDE + PATCH_SIZE / 2
    means, chroma_energies = _measure_colour(pixels, indices)
    energies, skewnesses = _measure_texture(luminance)
    value_range = measure_value_range(pixels[:, ::16, ::16][valid[:, ::16, ::16]].astype(float))
    return PatchStatistics(
        means=means,
        energies=energies,
        chroma_energies=chroma_energies,
        skewnesses=skewnesses,
        positions=(centres / bounds_shapes[indices[:, 0]] * 2 - 1).astype(np.float32),
        value_limits=_average_channels(np.stack([value_range.low, value_range.high])),
    )


def _average_channels(values: Array) -> Floats:
    """Reduce (n, bands) to (n, channels)."""
    channels = get_band_channels(values.shape[1])
    means = [values[:, channels == index].mean(axis=1) for index in np.unique(channels)]
    return np.stack(means, axis=1).astype(np.float32)


def _view_patches(windows: Array) -> Array:
    """View (windows, rows, cols) as (windows, patch rows, patch cols, rows, cols)."""
    patches = sliding_window_view(windows, (PATCH_SIZE, PATCH_SIZE), axis=(1, 2))
    return patches[:, ::PATCH_STRIDE, ::PATCH_STRIDE]


def _measure_colour(pixels: Array, indices: Array) -> tuple[Floats, Floats]:
    """Return the channel means and the chroma energies of the patches at `indices`."""
    band_count = pixels.shape[-1]
    means = np.empty((len(indices), band_count), np.float32)
    band_energies = np.zeros(len(indices), np.float32)
    checker_sum = np.zeros((len(indices), PATCH_SIZE // 4, PATCH_SIZE // 4), np.float32)
    for band in range(band_count):
        patches = _view_patches(pixels[..., band])[*indices.T].astype(np.float32)
        means[:, band] = patches.mean(axis=(1, 2))
        # The diagonal Haar coefficient of every other block of 2 x 2 pixels along each axis.
        row_differences = patches[:, ::4] - patches[:, 1::4]
        checker = (row_differences[..., ::4] - row_differences[..., 1::4]) / 2
        band_energies += np.square(checker).mean(axis=(1, 2)) / band_count
        checker_sum += checker
    chroma_energies = band_energies - np.square(checker_sum / band_count).mean(axis=(1, 2))
    return _average_channels(means), np.maximum(chroma_energies, 0)


def _measure_texture(luminance: Floats) -> tuple[Floats, Floats]:
    """Return the energies and the skewnesses of patches of shape (patches, rows, cols)."""
    means = luminance.mean(axis=(1, 2), keepdims=True)
    unit = np.maximum(np.abs(means).mean(), 1e-30)  # keeps third powers within float32
    centred = (luminance - means) / unit
    coefficients = (_DCT @ centred @ _DCT.T).reshape(len(centred), -1)
    energies = np.square(coefficients) @ FREQUENCY_WEIGHTS.T * unit**2
    row_sums = centred[:, ::2] + centred[:, 1::2]
    halved = (row_sums[..., ::2] + row_sums[..., 1::2]) / 4
    squares = np.square(halved)
    skewnesses = (squares * halved).mean(axis=(1, 2)) / (squares.mean(axis=(1, 2)) + 1e-3) ** 1.5
    return energies, np.arcsinh(skewnesses)
