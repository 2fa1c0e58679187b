"""Reading images by window, with rasterio."""

import copy
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from itertools import chain
from typing import Protocol

import numpy as np
from rasterio.io import DatasetReader

from napari_mrfseg._typing import Array, Mask, PathLike
from napari_mrfseg.arrays.lazy import CallbackArray, ReadPixels
from napari_mrfseg.arrays.windows import Window, get_full_window, get_window_shape, iter_tiles
from napari_mrfseg.errors import InputError
from napari_mrfseg.geo.gdal import open_dataset, to_rasterio_window, translate_read_errors
from napari_mrfseg.geo.georeference import Georeference
from napari_mrfseg.geo.raster_paths import get_local_file, resolve_raster_path
from napari_mrfseg.geo.resampling import resample_window
from napari_mrfseg.images.bands import get_band_indices
from napari_mrfseg.images.lossy_edges import find_lossy_fill
from napari_mrfseg.images.nodata import (
    BandFill,
    FillRule,
    get_sample_windows,
    infer_fill_rule,
    is_nodata,
    is_nodata_also_data,
    validate_empty_bands,
)
from napari_mrfseg.images.readers import validate_image_array
from napari_mrfseg.io.output_paths import OUTPUT_TAG
from napari_mrfseg.io.rasters.layout import NO_SCALING, RasterLayout, read_bands, read_layout
from napari_mrfseg.io.rasters.orientation import align_to_orientation
from napari_mrfseg.validation import format_shape

MICROSCOPY_MARKERS = ("ImageJ=", "<OME", "Aperio")  # in a TIFF's description


class GeoreferencedGrid(Protocol):
    """The pixel grid of an image or a map."""

    @property
    def place(self) -> Georeference:
        """The grid's georeferencing."""

    @property
    def shape(self) -> tuple[int, ...]:
        """(rows, cols)."""


class Raster:
    """An image file. Any thread may read it, and it pickles without its pixels.

    Pixels are in the order in which the file stores them: EXIF orientation is not applied, as
    napari's own reader does not apply it. Declared scales and offsets are applied.

    Parameters
    ----------
    path : path-like
        A raster file, an ENVI header, or a /vsizip/ or /vsitar/ path into a local archive.
    bands : sequence of int, optional
        The bands to use, by their numbers in the file.
    extra_bands : sequence of path-like
        Other files whose bands are appended, resampled to this grid.

    Attributes
    ----------
    shape : tuple of int
        (rows, cols).
    place : Georeference
    bands : dict of int to str
        Names by band number, in the order of `pixels`: by default red, green and blue, then the
        rest. Alpha and `layout.empty_bands` are omitted, and a palette gives its colours' bands.
    files : list of Path
        The files on disk that hold the image: sidecars, the parts of a VRT, or an archive.

    Examples
    --------
    >>> from pathlib import Path
    >>> from tempfile import TemporaryDirectory
    >>> from PIL import Image
    >>> with TemporaryDirectory() as directory:
    ...     path = Path(directory, "photo.png")
    ...     Image.new("RGB", (30, 20), (10, 20, 30)).save(path)
    ...     raster = Raster(path, bands=[3, 1])
    ...     print(raster.shape, raster.band_names, raster.pixels[0, 0])
    ...     raster.close()
    (20, 30) ['blue', 'red'] [30 10]
    """

    def __init__(
        self,
        path: PathLike,
        bands: Sequence[int] | None = None,
        extra_bands: Sequence[PathLike] = (),
    ) -> None:
        self.path = resolve_raster_path(path)
        self._idle_datasets: list[DatasetReader] = []
        weakref.finalize(self, _close_datasets, self._idle_datasets)
        with self._acquire_dataset(path) as dataset:
            if not dataset.count or any(dtype.startswith("complex") for dtype in dataset.dtypes):
                raise InputError(f"{path} holds no bands of real numbers. Convert it to GeoTIFF.")
            self.shape: tuple[int, int] = dataset.shape
            self.place = Georeference.from_dataset(dataset)
            self.tags = dataset.tags() | dataset.tags(1)
            self.files = list(dict.fromkeys(map(get_local_file, dataset.files)))
            self.has_overviews = bool(dataset.overviews(1))
            description = self.tags.get("TIFFTAG_IMAGEDESCRIPTION", "")
            self.is_microscopy = not self.place.is_known and (
                len(dataset.subdatasets) > 1
                or any(marker in description for marker in MICROSCOPY_MARKERS)
            )
            self.layout: RasterLayout = read_layout(dataset)
        self.palette = self.layout.palette
        self._scaling = self.layout.scaling
        self._is_nodata_data: dict[tuple[int, float], bool] = {}  # by band index and value
        self._set_bands(bands)
        self._extra_rasters = [Raster(extra_path) for extra_path in extra_bands]
        for extra in self._extra_rasters:
            self._validate_coverage(extra)
        validate_image_array((1, 1, self.band_count), self.dtype)

    @property
    def band_names(self) -> list[str]:
        """The name of each band of `pixels`, including those of `extra_bands`."""
        return [name for raster in (self, *self._extra_rasters) for name in raster.bands.values()]

    @property
    def scaling(self) -> list[tuple[float, float]]:
        """The scale and offset applied to each band of `pixels`: stored * scale + offset."""
        selected = [self._scaling[index] for index in self._band_indices]
        return selected + [pair for extra in self._extra_rasters for pair in extra.scaling]

    @property
    def band_count(self) -> int:
        """The number of bands of `pixels`."""
        return len(self.band_names)

    @property
    def dtype(self) -> np.dtype[np.generic]:
        """The type of `pixels`."""
        dtypes = [self.layout.dtype if self.palette is None else np.dtype(np.uint8)]
        if any(pair != NO_SCALING for pair in self.scaling):
            dtypes.append(np.dtype(np.float32))
        return np.result_type(*dtypes, *(extra.dtype for extra in self._extra_rasters))

    @property
    def pixels(self) -> CallbackArray:
        """A lazy array of shape (rows, cols, bands). `read` also returns `valid` in one pass."""
        return CallbackArray((*self.shape, self.band_count), self.dtype, self._read_pixels)

    @property
    def valid(self) -> CallbackArray:
        """A lazy mask of the valid pixels, of shape (rows, cols)."""
        return CallbackArray(self.shape, bool, self._read_valid_mask)

    @property
    def first_band(self) -> CallbackArray:
        """A lazy array of the first band of `read_values`, such as a map's labels."""
        dtype = self._read_first_band(get_full_window((1, 1))).dtype
        return CallbackArray(self.shape, dtype, self._read_first_band)

    def select_bands(self, bands: Sequence[int] | None) -> Raster:
        """Return a copy that reads these band numbers. Only they make a pixel invalid."""
        selection = copy.copy(self)
        selection._set_bands(bands)
        return selection

    def drop_scaling(self) -> Raster:
        """Return a copy that reads the stored values, without the declared scales and offsets."""
        unscaled = copy.copy(self)
        unscaled._scaling = (NO_SCALING,) * len(self._scaling)
        unscaled._extra_rasters = [extra.drop_scaling() for extra in self._extra_rasters]
        return unscaled

    def read(self, window: Window | None = None, step: int = 1) -> tuple[Array, Mask]:
        """Read the selected and the extra bands.

        Parameters
        ----------
        window : Window, optional
            It must lie inside the image. By default the whole image.
        step : int
            Read one pixel per block of this size, from the file's overviews if it has any.

        Returns
        -------
        pixels : ndarray of shape (rows, cols, bands)
        valid : ndarray of bool, shape (rows, cols)
        """
        window = window or get_full_window(self.shape)
        if self.palette is not None:
            indices, valid = self._read_masked_bands(window, step, [0])
            pixels = self.palette[:, self._band_indices].take(indices[..., 0], axis=0, mode="clip")
        else:
            pixels, valid = self._read_masked_bands(window, step, self._band_indices)
            if fills := self._fill_rule.bands:
                valid &= FillRule(tuple(fills[index] for index in self._band_indices)).find_valid(
                    pixels
                )
            pixels = _apply_scaling(pixels, [self._scaling[index] for index in self._band_indices])
        for extra in self._extra_rasters:
            extra_pixels, extra_valid = extra.create_aligned_reader(self)(window)
            pixels = np.dstack([pixels, extra_pixels[::step, ::step]])
            valid &= extra_valid[::step, ::step]
        return pixels, valid

    def read_values(self, window: Window, step: int = 1) -> tuple[Array, Mask]:
        """Read labels, masks or priors: as `read`, but every band, and a palette's indices."""
        band_count = len(self.layout.band_numbers)
        values, valid = self._read_masked_bands(window, step, list(range(band_count)))
        if values.dtype.kind in "if":
            valid &= FillRule((BandFill(),) * band_count).find_valid(values)
        return _apply_scaling(values, self._scaling[:band_count]), valid

    def find_nodata(self, values: Sequence[float], window: Window) -> Mask:
        """Return the pixels of `window` that would be invalid if the file declared `values`."""
        stored = self._read_stored(window)
        indices = self._band_indices if self.palette is None else [0]
        is_missing = np.zeros(get_window_shape(window), bool)
        for value in values:
            is_missing |= self._match_nodata(stored, [value] * stored.shape[2], indices)
            is_missing |= self._find_lossy_fill([value] * stored.shape[2], window)
        return is_missing

    def create_aligned_reader(
        self, grid: GeoreferencedGrid, read: ReadPixels | None = None
    ) -> ReadPixels:
        """Wrap `read`, by default `self.read`, to take windows of `grid` (nearest neighbour)."""
        read = read or self.read
        if self.place.is_known and grid.place.is_known:
            if self.shape == grid.shape and self.place == grid.place:
                return read
            return partial(resample_window, read, self.place, self.shape, grid.place)
        # This package's outputs are on the image's stored grid, whatever its orientation tag.
        if OUTPUT_TAG not in self.tags:
            read_rotated = align_to_orientation(
                read,
                name=self.path.name,
                shape=self.shape,
                orientation=self.place.orientation,
                image_shape=(grid.shape[0], grid.shape[1]),
                image_orientation=grid.place.orientation,
            )
            if read_rotated:
                return read_rotated
        if self.shape != grid.shape:
            raise InputError(
                f"The image is {format_shape(grid.shape)} and {self.path.name} is "
                f"{format_shape(self.shape)}. Give files of one size, or georeference both."
            )
        return read

    def get_sample_windows(self) -> list[Window]:
        """Return a few windows spread over the image, for quick estimates."""
        return get_sample_windows(self.shape)

    def close(self) -> None:
        """Close the file, which Windows cannot replace while it is open. Reading reopens it."""
        _close_datasets(self._idle_datasets)

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"_idle_datasets": []}

    def __setstate__(self, state: dict[str, object]) -> None:
        self.__dict__ = state
        weakref.finalize(self, _close_datasets, self._idle_datasets)

    def __repr__(self) -> str:
        return f"Raster({str(self.path)!r}, shape={self.shape}, bands={self.bands})"

    @contextmanager
    def _acquire_dataset(self, path: PathLike) -> Iterator[DatasetReader]:
        """Yield an open dataset that no other thread is using."""
        with translate_read_errors(path):
            try:
                dataset = self._idle_datasets.pop()
            except IndexError:
                dataset = open_dataset(path)
            try:
                yield dataset
            finally:
                self._idle_datasets.append(dataset)

    def _set_bands(self, bands: Sequence[int] | None) -> None:
        empty_bands = [
            band_number for band_number in bands or () if band_number in self.layout.empty_bands
        ]
        validate_empty_bands(empty_bands, self.path.name)
        self._band_indices = get_band_indices(list(self.layout.names), bands)
        all_bands = list(self.layout.names.items())
        self.bands = dict(all_bands[index] for index in self._band_indices)

    def _validate_coverage(self, extra: Raster) -> None:
        read = extra.create_aligned_reader(self)
        windows = chain(self.get_sample_windows(), iter_tiles(self.shape))
        if not any(valid.any() for _, valid in map(read, windows)):
            raise InputError(
                f"The added band {extra.path.name} has no valid pixel on {self.path.name}. "
                "Check that it has data and covers the same area."
            )

    @cached_property
    def _fill_rule(self) -> FillRule:
        def read_masked(window: Window) -> Array:
            with self._acquire_dataset(self.path) as dataset:
                return self.layout.read_masked(dataset, window)

        return infer_fill_rule(read_masked, self.shape, self.layout.dtype)

    def _read_stored(self, window: Window, step: int = 1) -> Array:
        with self._acquire_dataset(self.path) as dataset:
            return read_bands(dataset, self.layout.band_numbers, window, step=step)

    def _read_masked_bands(
        self, window: Window, step: int, indices: list[int]
    ) -> tuple[Array, Mask]:
        """Return the stored bands at `indices`, and where the file declares them valid."""
        layout = self.layout
        stored = self._read_stored(window, step)
        valid = np.ones(stored.shape[:2], bool)
        read_options = {"window": to_rasterio_window(window), "out_shape": valid.shape}
        with self._acquire_dataset(self.path) as dataset:
            for band_number in {layout.mask_bands[index] for index in indices} - {None}:
                valid &= dataset.read_masks(band_number, **read_options) > 0
            for band_number, threshold in layout.alpha_thresholds.items():
                valid &= dataset.read(band_number, **read_options) > threshold
        if any(value is not None for value in layout.nodata):
            valid &= ~self._match_nodata(stored, layout.nodata, indices)
            if step == 1:
                valid &= ~self._find_lossy_fill(layout.nodata, window)
        if self.palette is not None:
            valid &= self.palette[:, 3].take(stored[..., 0], mode="clip") > 0
        if indices == list(range(stored.shape[2])):
            return stored, valid  # no copy
        return stored[..., indices], valid

    def _match_nodata(
        self, stored: Array, nodata: Sequence[float | None], indices: Sequence[int]
    ) -> Mask:
        """Return where all bands are `nodata`, or one at `indices` in which it is not data."""
        matches = {
            index: is_nodata(stored[..., index], value)
            for index, value in enumerate(nodata)
            if value is not None
        }
        is_missing: Mask = np.logical_and.reduce(list(matches.values()))
        if len(matches) < len(nodata):
            is_missing[:] = False
        for index in indices:
            value = nodata[index]
            if value is None or not (matches[index] & ~is_missing).any():
                continue
            if len(matches) < len(nodata) or not self._is_also_data(index, value):
                is_missing |= matches[index]
        return is_missing

    def _is_also_data(self, index: int, nodata: float) -> bool:
        if np.isnan(nodata):
            return False
        if self.layout.dtype == np.uint8 and index < self.layout.colour_count:
            return True  # a saturated colour
        if (index, nodata) not in self._is_nodata_data:
            samples = [self._read_stored(window) for window in self.get_sample_windows()]
            self._is_nodata_data[index, nodata] = is_nodata_also_data(samples, index, nodata)
        return self._is_nodata_data[index, nodata]

    def _find_lossy_fill(self, nodata: Sequence[float | None], window: Window) -> Mask:
        """Return the pixels that lossy compression has blended with the `nodata` fill."""
        values = [value for value in nodata if value is not None and 0 <= value <= 255]
        if not self.layout.is_lossy or len(values) < len(nodata):
            return np.zeros(get_window_shape(window), bool)
        return find_lossy_fill(self._read_stored, self.shape, values, window)

    def _read_first_band(self, window: Window) -> Array:
        values, _ = self.read_values(window)
        return values[..., 0]

    def _read_pixels(self, window: Window) -> Array:
        pixels, _ = self.read(window)
        return pixels

    def _read_valid_mask(self, window: Window) -> Mask:
        _, valid = self.read(window)
        return valid


def _apply_scaling(stored: Array, scaling: Sequence[tuple[float, float]]) -> Array:
    if all(pair == NO_SCALING for pair in scaling):
        return stored
    scales, offsets = np.transpose(scaling)
    with np.errstate(over="ignore", invalid="ignore"):  # invalid pixels can hold any value
        return np.asarray(stored * scales + offsets, np.result_type(stored.dtype, np.float32))


def _close_datasets(datasets: list[DatasetReader]) -> None:
    while datasets:
        datasets.pop().close()
