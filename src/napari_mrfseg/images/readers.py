"""Reading the pixels of an array, a layer or a raster file by window."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, cast

import numpy as np

from napari_mrfseg._typing import Array, ImageLike, Mask
from napari_mrfseg.arrays.dask_windows import read_array_window
from napari_mrfseg.arrays.windows import Window
from napari_mrfseg.errors import InputError, StackError
from napari_mrfseg.images.alignment import PixelGrid, ensure_array
from napari_mrfseg.images.band_names import normalise_band_name
from napari_mrfseg.images.bands import get_band_indices
from napari_mrfseg.images.layers import LayerSnapshot, is_layer, read_raster_metadata, take_snapshot
from napari_mrfseg.images.lossy_edges import infer_alpha_threshold
from napari_mrfseg.images.nodata import (
    find_empty_bands,
    get_sample_windows,
    infer_fill_rule,
    validate_empty_bands,
)
from napari_mrfseg.validation import MAX_BANDS, format_shape

if TYPE_CHECKING:
    from napari_mrfseg.io.rasters.raster import Raster


class ImageReader(ABC):
    """An image of any size that any thread may read, and that can be pickled.

    Attributes
    ----------
    grid : PixelGrid
    dtype : numpy.dtype
    band_names : tuple of (str or None)
        One per band that `read` returns. None for a band without a meaningful name.
    band_scaling : tuple of (float, float)
        The scale and offset that `read` has applied to each band. Empty if the image has no file.
    raster : Raster or None
        The file that holds the image's georeferencing.
    """

    grid: PixelGrid
    dtype: np.dtype
    band_names: tuple[str | None, ...]
    band_scaling: tuple[tuple[float, float], ...] = ()
    raster: Raster | None = None

    @property
    def shape(self) -> tuple[int, int]:
        """(rows, cols)."""
        return self.grid.shape

    @property
    def pixel_size(self) -> float | None:
        """The side of a pixel in metres, if the image is georeferenced."""
        return None if self.raster is None else self.raster.place.compute_resolution(self.shape)

    @abstractmethod
    def read(self, window: Window) -> tuple[Array, Mask]:
        """Return pixels of (rows, cols, bands), and the mask of the valid ones."""


class RasterReader(ImageReader):
    """Reads a `Raster`: from its file or, if `loaded` has its pixels and valid mask, from those."""

    raster: Raster

    def __init__(
        self,
        raster: Raster,
        layer: LayerSnapshot | None = None,
        loaded: tuple[Array, Mask] | None = None,
    ) -> None:
        self.raster = raster
        self.loaded = loaded
        self.grid = PixelGrid(raster.shape, layer, raster.band_count)
        self.dtype = raster.dtype
        self.band_names = tuple(map(normalise_band_name, raster.band_names))
        self.band_scaling = tuple(raster.scaling)

    def read(self, window: Window) -> tuple[Array, Mask]:
        """Return the pixels and the valid mask of `window`."""
        if self.loaded is None:
            return self.raster.read(window)
        pixels, valid = self.loaded
        return pixels[window], valid[window]


class ArrayReader(ImageReader):
    """Reads the band numbers `bands`, by default all, of a numpy, dask or zarr array.

    A pixel is invalid where a layer's alpha is 0, and where any band in use is NaN, infinite,
    masked or an extreme fill value.
    """

    def __init__(
        self, data: object, layer: LayerSnapshot | None = None, bands: Sequence[int] | None = None
    ) -> None:
        self._data = ensure_array(data)
        shape = tuple(self._data.shape)
        validate_image_array(shape, np.dtype(self._data.dtype))
        self.dtype = np.dtype(np.uint8 if self._data.dtype == bool else self._data.dtype)
        band_count = shape[2] if len(shape) == 3 else 1
        self.grid = PixelGrid((shape[0], shape[1]), layer, band_count)
        self._alpha_threshold = None
        if layer and layer.rgb and band_count == 4:
            samples = [self._read_all_bands(window) for window in get_sample_windows(shape)]
            self._alpha_threshold = infer_alpha_threshold([sample[..., 3] for sample in samples])
        data_band_count = band_count if self._alpha_threshold is None else band_count - 1
        band_numbers = list(range(1, data_band_count + 1))
        indices = get_band_indices(band_numbers, bands)
        self._band_index = np.s_[:data_band_count] if bands is None else indices
        # napari shows any three bands as red, green and blue, so only a file's names count.
        self.band_names = (None,) * len(indices)
        if len(indices) > 1 and (self.dtype.kind != "u" or np.ma.is_masked(self._data)):
            empty_indices = find_empty_bands(self._read_bands, self.shape)
            validate_empty_bands([band_numbers[indices[index]] for index in empty_indices])
        self._fill_rule = infer_fill_rule(self._read_bands, self.shape, self.dtype)

    def read(self, window: Window) -> tuple[Array, Mask]:
        """Return the pixels and the valid mask of `window`."""
        data = self._read_all_bands(window)
        pixels = data[..., self._band_index]
        valid = self._fill_rule.find_valid(pixels)
        if self._alpha_threshold is not None:
            valid &= data[..., 3] > self._alpha_threshold
        return np.asarray(pixels), valid

    def _read_all_bands(self, window: Window) -> Array:
        data = read_array_window(self._data, window)
        return data.reshape(*data.shape[:2], self.grid.band_count).astype(self.dtype, copy=False)

    def _read_bands(self, window: Window) -> Array:
        return self._read_all_bands(window)[..., self._band_index]


class BandStackReader(ImageReader):
    """Reads the bands of one image, followed by those of `extras` on the same grid."""

    def __init__(self, image: ImageReader, extras: Sequence[ImageReader]) -> None:
        self.parts = [image, *extras]
        self.raster = image.raster
        self.dtype = np.result_type(*(part.dtype for part in self.parts))
        self.band_names = image.band_names
        for extra in extras:
            layer_name = extra.grid.layer.name if extra.grid.layer else ""
            if extra.shape != image.shape:
                raise InputError(
                    f"The image is {format_shape(image.shape)} and {layer_name!r} is "
                    f"{format_shape(extra.shape)}. Add only layers on the same grid as bands."
                )
            if extra.band_names == (None,):
                self.band_names += (normalise_band_name(layer_name),)
            else:
                self.band_names += extra.band_names
        self.band_scaling = tuple(
            pair
            for part in self.parts
            for pair in part.band_scaling or [(1, 0)] * len(part.band_names)
        )
        self.grid = replace(image.grid, band_count=len(self.band_names))

    def read(self, window: Window) -> tuple[Array, Mask]:
        """Return the stacked pixels of `window`, and where all of them are valid."""
        pixels, valid = zip(*(part.read(window) for part in self.parts), strict=True)
        return np.dstack(pixels), np.logical_and.reduce(valid)


def create_reader(
    image: ImageLike, bands: Sequence[int] | None = None, extras: Sequence[ImageLike] = ()
) -> ImageReader:
    """Create the reader of an array, a layer or a `Raster`.

    Parameters
    ----------
    image : array, layer or Raster
    bands : sequence of int, optional
        The numbers of the bands to use. By default, all.
    extras : sequence of layers
        Images on the same grid, whose bands are appended.
    """
    if extras:
        return BandStackReader(create_reader(image, bands), list(map(create_reader, extras)))
    if hasattr(image, "select_bands"):  # `io` is above this package, so no isinstance
        raster = cast("Raster", image)
        return RasterReader(raster if bands is None else raster.select_bands(bands))
    if is_layer(image):
        return _create_layer_reader(take_snapshot(image), bands)
    return ArrayReader(image, bands=bands)


def _create_layer_reader(layer: LayerSnapshot, bands: Sequence[int] | None) -> ImageReader:
    if layer.kind == "shapes":
        raise InputError(f"Layer {layer.name!r} holds shapes. Pick an Image layer.")
    placement = replace(layer, data=None, valid=None, metadata={})
    if layer.valid is None:
        return ArrayReader(layer.data, placement, bands)
    record = read_raster_metadata(layer.metadata)
    assert record is not None  # only a raster gives a snapshot a valid mask
    loaded = None
    if isinstance(layer.data, np.ndarray):
        valid = np.asarray(layer.valid)
        if bands is None:
            loaded = layer.data, valid
        elif valid.all():  # otherwise validity depends on the bands in use
            loaded = layer.data[..., get_band_indices(list(layer.bands), bands)], valid
    raster = record.raster if bands is None else record.raster.select_bands(bands)
    return RasterReader(raster, placement, loaded)


def validate_image_array(shape: tuple[int, ...], dtype: np.dtype) -> None:
    """Raise `InputError` unless an array of `shape` and `dtype` is one image."""
    if len(shape) > 3:
        raise StackError(f"The image is a stack or a volume, of shape {shape}. Pass one slice.")
    if len(shape) < 2 or 0 in shape:
        raise InputError(f"The image has shape {shape}. Pass (rows, cols) or (rows, cols, bands).")
    if dtype.kind not in "biuf":
        raise InputError(f"The image holds {dtype} values. Convert it to real numbers.")
    if len(shape) == 3 and shape[2] > MAX_BANDS:
        raise InputError(
            f"The image has {shape[2]} bands and the limit is {MAX_BANDS}. Pick fewer. If it is a "
            "stack, pass one slice; if bands come first, move them last."
        )
