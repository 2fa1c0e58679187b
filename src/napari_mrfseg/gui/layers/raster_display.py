"""The display image of a raster: its contrast stretch and, for a large raster, its pyramid."""

from functools import cached_property, partial

import numpy as np

from napari_mrfseg._typing import Array, Mask
from napari_mrfseg.arrays.lazy import CallbackArray
from napari_mrfseg.arrays.windows import Window, downscale_shape, upscale_window
from napari_mrfseg.io.rasters.raster import Raster

STRETCH_PERCENTILES = (2, 50, 98)  # black, the median and white
PIXEL_SAMPLE_STRIDE = 3
MIN_UNSTRETCHED_MAXIMUM = 16  # an 8-bit raster with lower values would look black
# Clouds raise the white level. Gamma lifts a median in this range to the range's upper end.
DARK_MEDIAN_RANGE = (0.05, 0.3)
MAX_COARSEST_LEVEL_SIZE = 1024
MAX_CACHED_LEVEL_SIZE = 4096  # of the pyramid level that is held in memory


class DisplayStretch:
    """Renders the first three bands of a raster as RGB or, if it has fewer, the first as grey.

    Attributes
    ----------
    low, high : ndarray
        The values that are shown as black and as white, for each displayed band.
    """

    def __init__(self, raster: Raster) -> None:
        self.is_rgb = raster.band_count >= 3
        self.low = np.zeros(3)
        self.high = np.full(3, 255.0)
        self.gamma = 1.0
        windows = map(raster.read, raster.get_sample_windows())
        samples = np.concatenate(
            [pixels[valid][::PIXEL_SAMPLE_STRIDE, :3] for pixels, valid in windows]
        )
        self._is_stretched = (
            raster.dtype != np.uint8 or samples.max(initial=0) < MIN_UNSTRETCHED_MAXIMUM
        )
        if self._is_stretched and len(samples):
            low, median, high = np.percentile(samples.astype(float), STRETCH_PERCENTILES, axis=0)
            margin = np.where(high > low, 0, np.maximum(abs(low), 1))  # a constant band is mid grey
            self.low = low - margin
            self.high = high + margin
            brightness = np.mean((median - self.low) / (self.high - self.low))
            brightness = np.clip(brightness, *DARK_MEDIAN_RANGE)
            self.gamma = float(np.log(DARK_MEDIAN_RANGE[1]) / np.log(brightness))

    @property
    def contrast_limits(self) -> tuple[float, float]:
        """The limits for a layer that shows the output of `render`."""
        return (0, 255) if self.is_rgb else (self.low[0], self.high[0])

    def render(self, pixels: Array, valid: Mask, *, has_alpha: bool) -> Array:
        """Convert `pixels` of shape (rows, cols, bands) to 8-bit RGB(A), or to their first band."""
        if not self.is_rgb:
            return pixels[..., 0]
        rgb = pixels[..., :3]
        if self._is_stretched:
            low = self.low.astype(np.float32)
            gain = (255 / (self.high - self.low)).astype(np.float32)
            clipped = np.clip(rgb, self.low, self.high, dtype=np.float32)
            rgb = np.nan_to_num((clipped - low) * gain, copy=False).astype(np.uint8)
        return np.dstack([rgb, valid * np.uint8(255)]) if has_alpha else rgb


def create_pyramid(raster: Raster, stretch: DisplayStretch) -> list[CallbackArray]:
    """Return the lazy levels of a multiscale layer, from full resolution to the coarsest."""
    reader = _PyramidReader(raster, stretch)
    dtype = np.uint8 if stretch.is_rgb else raster.dtype
    channel_shape = (4,) if stretch.is_rgb else ()
    levels: list[CallbackArray] = []
    step = 1
    while not levels or max(levels[-1].shape) > MAX_COARSEST_LEVEL_SIZE:
        shape = *downscale_shape(raster.shape, step), *channel_shape
        levels.append(_PyramidLevel(shape, dtype, partial(reader.read_level, step)))
        step *= 2
    return levels


class _PyramidLevel(CallbackArray):
    def __deepcopy__(self, memo: dict[int, object]) -> _PyramidLevel:
        """Share the read-only level with a duplicated layer, which then keeps its file's bands."""
        return self


class _PyramidReader:
    def __init__(self, raster: Raster, stretch: DisplayStretch) -> None:
        self._raster = raster
        self._stretch = stretch
        min_step = -(-max(raster.shape) // MAX_CACHED_LEVEL_SIZE)
        self._cached_step = 1 << (min_step - 1).bit_length()

    def read_level(self, step: int, window: Window) -> Array:
        """Read `window` of the level that is `step` times coarser than the raster."""
        if self._raster.has_overviews or step < self._cached_step:
            return self._read_file(step, window)
        stride = step // self._cached_step
        return self._cached_level[::stride, ::stride][window]

    @cached_property
    def _cached_level(self) -> Array:
        """Without overviews, any coarse level costs a pass over the file, so one is kept."""
        span = slice(0, MAX_CACHED_LEVEL_SIZE)
        return self._read_file(self._cached_step, (span, span))

    def _read_file(self, step: int, window: Window) -> Array:
        pixels, valid = self._raster.read(upscale_window(window, step, self._raster.shape), step)
        return self._stretch.render(pixels, valid, has_alpha=True)
