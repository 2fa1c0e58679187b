"""Which pixels of an image are invalid: rules shared by files, arrays and layers.

Each rule is inferred once per image, from `get_sample_windows`, and then applied by window, so
the result does not depend on the tiling. Pixels have shape (rows, cols, bands).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import DTypeLike
lazy from scipy import ndimage

from napari_mrfseg._typing import Array, Mask
from napari_mrfseg.arrays.windows import Window, iter_tiles
from napari_mrfseg.errors import InputError

SAMPLE_WINDOW_SIZE = 128
SAMPLES_PER_AXIS = 6
MAX_SAMPLE_VALUES = 100_000  # per band

NEGATIVE_FILL_VALUES = (-999, -9999, -10000, -32767, -32768, -99999, -999999, 1 - 2**31, -(2**31))
POSITIVE_FILL_VALUES = (32767, 65535, 99999, 2**31 - 1, 2**32 - 1)  # also saturation values
MAX_DATA_MAGNITUDE = 1e18  # covers 1e20, netCDF's 9.97e36 and the limits of the float types
# Ratios of a fill value to the largest data value of its band.
MIN_RATIO_IF_SAMPLED = 1.5  # for one of POSITIVE_FILL_VALUES that occurs in the sample
MIN_RATIO_IF_NOT_SAMPLED = 4
MIN_RATIO_IF_UNCONVENTIONAL = 20
MAX_CATEGORY_COUNT = 16  # a band with no more distinct values is categorical: it has no outliers
INTERPOLATION_DISTANCE = 10  # in data ranges below the data: such values are blends with the fill
NODATA_PROXIMITY = 0.1  # in data ranges: data this close to a nodata value can also equal it


def get_sample_windows(shape: tuple[int, ...]) -> list[Window]:
    """Return up to 36 windows spread over an image and its edges. A small image is one window."""

    def get_spans(length: int) -> list[slice]:
        if length <= SAMPLE_WINDOW_SIZE * SAMPLES_PER_AXIS:
            return [slice(0, length)]
        starts = np.linspace(0, length - SAMPLE_WINDOW_SIZE, SAMPLES_PER_AXIS, dtype=int)
        return [slice(start, start + SAMPLE_WINDOW_SIZE) for start in starts.tolist()]

    return [(rows, cols) for rows in get_spans(shape[0]) for cols in get_spans(shape[1])]


def is_nodata(values: Array, nodata: float) -> Mask:
    """Return where `values` equal `nodata`, which may be NaN."""
    if values.dtype.kind != "f":
        return np.asarray(values == nodata)
    if np.isnan(nodata):
        return np.asarray(np.isnan(values))
    with np.errstate(all="ignore"):
        if abs(nodata) > 1e30:  # files declare -3.4e38 and the like with too few digits
            return np.asarray(np.isclose(values, nodata, rtol=2e-6, atol=0))
        return np.asarray(values == nodata)


@dataclass(frozen=True)
class BandFill:
    """The fill of one band: NaN, `values`, and everything outside `lower` to `upper`.

    The default holds for any band, including masks and labels, whatever its data.
    """

    values: tuple[float, ...] = (-9999, -32767, -32768, -99999, -(2**31))
    lower: float = -MAX_DATA_MAGNITUDE
    upper: float = MAX_DATA_MAGNITUDE

    def find(self, band: Array) -> Mask:
        """Return where `band` is fill."""
        is_fill = np.zeros(band.shape, bool)
        if not band.size:
            return is_fill
        # float64 scalars: a Python float would be cast to the band's type, and can overflow it.
        lower = np.float64(self.lower)
        upper = np.float64(self.upper)
        minimum = float(band.min())  # NaN if there is one, which fails each comparison below
        maximum = float(band.max())
        if not (lower <= minimum and maximum <= upper):
            is_fill = ~((band >= lower) & (band <= upper))
        for value in self.values:
            if not (value < minimum or value > maximum):
                is_fill |= band == np.float64(value)
        return is_fill


@dataclass(frozen=True)
class FillRule:
    """An image's undeclared fill values. `bands` is empty if its data type can hold none."""

    bands: tuple[BandFill, ...] = ()

    def find_valid(self, pixels: Array) -> Mask:
        """Return where no band of `pixels` is masked, NaN, infinite or fill."""
        valid = np.ones(pixels.shape[:2], bool)
        if np.ma.is_masked(pixels):
            valid &= ~np.ma.getmaskarray(pixels).any(axis=2)
        for index, fill in enumerate(self.bands):
            valid &= ~fill.find(np.ascontiguousarray(np.ma.getdata(pixels)[..., index]))
        return valid


def infer_fill_rule(
    read: Callable[[Window], Array], shape: tuple[int, ...], dtype: DTypeLike
) -> FillRule:
    """Infer which extreme values of an image are fill that it does not declare.

    Parameters
    ----------
    read : callable
        Returns the pixels of a window. Masked values of a masked array are ignored.
    shape : tuple of int
        The image's rows and columns.
    dtype : data type
        The type of the pixels. An 8-bit image has no extreme values, and is not read.
    """
    if np.dtype(dtype).itemsize == 1:
        return FillRule()
    windows = [read(window) for window in get_sample_windows(shape)]
    sample = np.ma.concatenate([pixels.reshape(-1, pixels.shape[2]) for pixels in windows])
    step = len(sample) // MAX_SAMPLE_VALUES | 1  # odd, so that it visits every column
    return FillRule(tuple(_infer_band_fill(band.compressed()) for band in sample[::step].T))


def _infer_band_fill(sample: Array) -> BandFill:
    sample = sample.astype(np.float64)
    sample = sample[np.abs(sample) <= MAX_DATA_MAGNITUDE]
    data = np.sort(sample[~np.isin(sample, NEGATIVE_FILL_VALUES + POSITIVE_FILL_VALUES)])
    if not len(data):
        return BandFill()
    values: list[float] = []
    is_continuous = np.count_nonzero(np.diff(data)) >= MAX_CATEGORY_COUNT
    for extreme in (data[0], data[-1]) if is_continuous else ():
        others = data[data != extreme]
        magnitude = max(abs(others[0]), abs(others[-1]))
        if len(data) - len(others) > 1 and abs(extreme) > MIN_RATIO_IF_UNCONVENTIONAL * magnitude:
            values.append(float(extreme))
            data = others
    low, high, maximum = np.quantile(data, [0.01, 0.99, 0.9999])
    values += [value for value in NEGATIVE_FILL_VALUES if value < low - (high - low)]
    if not is_continuous:
        return BandFill(tuple(values))
    for value in POSITIVE_FILL_VALUES:
        min_ratio = MIN_RATIO_IF_SAMPLED if value in sample else MIN_RATIO_IF_NOT_SAMPLED
        if value > maximum * min_ratio:
            values.append(value)
    lower = low - INTERPOLATION_DISTANCE * (high - low)
    if high > low and np.isin(sample[sample < lower], values).any():
        return BandFill(tuple(values), lower=float(lower))
    return BandFill(tuple(values))


def is_nodata_also_data(samples: Sequence[Array], band_index: int, nodata: float) -> bool:
    """Return whether `nodata` is data in a band wherever another band has a different value.

    It is if the band's data reaches the value, as shadows reach 0, unless the value fills solid
    areas with abrupt edges, as where one band's coverage ends. `samples` are sample windows.
    """
    data_parts = []
    edge_parts = []
    partial_count = 0
    solid_count = 0
    for pixels in samples:
        band = pixels[..., band_index]
        matches = is_nodata(pixels, nodata)
        is_data = ~matches[..., band_index] & np.isfinite(band)
        is_partial = matches[..., band_index] & ~matches.all(axis=2)
        data_parts.append(band[is_data])
        if is_partial.any():
            is_solid = ndimage.binary_opening(is_partial, np.ones((3, 3), bool))
            edge_parts.append(band[ndimage.binary_dilation(is_solid) & is_data])
            partial_count += int(np.count_nonzero(is_partial))
            solid_count += int(np.count_nonzero(is_solid))
    data = np.concatenate(data_parts).astype(np.float64)
    is_8_bit = samples[0].dtype.itemsize == 1
    if not partial_count or not len(data):
        return is_8_bit
    tolerance = NODATA_PROXIMITY * np.ptp(data)
    if 2 * solid_count < partial_count:
        return bool(is_8_bit or np.abs(data - nodata).min() <= tolerance)
    distances = np.abs(np.concatenate(edge_parts).astype(np.float64) - nodata)
    return bool(len(distances) and np.median(distances) <= tolerance)


def find_empty_bands(read: Callable[[Window], Array], shape: tuple[int, ...]) -> list[int]:
    """Return the indices of the bands that have no valid pixel, if any other band has one.

    `read` returns the pixels of a window, as a masked array if nodata is declared. The whole
    image is read only to confirm a band that is empty in every sample window.
    """
    samples = get_sample_windows(shape)
    has_data: set[int] = set()
    empty: list[int] = []
    for window_count, window in enumerate(chain(samples, iter_tiles(shape))):
        if window_count == len(samples) and not has_data:
            return []
        pixels = read(window)
        for index in set(range(pixels.shape[2])) - has_data:
            if FillRule((BandFill(),)).find_valid(pixels[..., index, None]).any():
                has_data.add(index)
        empty = sorted(set(range(pixels.shape[2])) - has_data)
        if not empty:
            break
    return empty


def validate_empty_bands(numbers: Sequence[int], image_name: str = "the image") -> None:
    """Raise `InputError` if there are any `numbers`, which are those of empty bands in use."""
    if numbers:
        subject = f"Band {numbers[0]}" if len(numbers) == 1 else f"Each of bands {list(numbers)}"
        raise InputError(
            f"{subject} of {image_name} has no valid pixel: all values are NaN, masked or nodata. "
            "Select the other bands."
        )
