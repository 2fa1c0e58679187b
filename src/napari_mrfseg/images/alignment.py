"""Aligning arrays and layers to the pixel grid of an image, one window at a time."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import product
from typing import cast

import numpy as np
lazy from scipy.ndimage import affine_transform

from napari_mrfseg._typing import Array, LabelsLike, PlaneLike, SupportsWindow
from napari_mrfseg.arrays.dask_windows import read_array_window
from napari_mrfseg.arrays.lazy import CallbackArray
from napari_mrfseg.arrays.sparse import SparsePaint
from napari_mrfseg.arrays.windows import (
    DEFAULT_TILE_SIZE,
    Window,
    get_window_shape,
    get_window_transform,
    iter_tiles,
)
from napari_mrfseg.errors import InputError
from napari_mrfseg.images.layers import LayerSnapshot, is_layer, take_snapshot
from napari_mrfseg.images.nodata import BandFill
from napari_mrfseg.validation import MAX_CLASS_ID, format_shape, validate_class_id
lazy from napari_mrfseg.images.shapes import rasterise_shapes  # loads GDAL, which arrays never need

MAX_SOURCE_PIXELS = 4 * DEFAULT_TILE_SIZE**2  # of a finer layer, read at once for resampling


@dataclass(frozen=True, eq=False)
class PixelGrid:
    """The size of an image, and the placement of its layer in a viewer.

    Attributes
    ----------
    shape : tuple of int
        (rows, cols).
    layer : LayerSnapshot or None
        The image's layer, without its data. None for an array or a file.
    band_count : int
        Lets an error message recognise an image whose bands come first.
    """

    shape: tuple[int, int]
    layer: LayerSnapshot | None = None
    band_count: int = 1


def ensure_array(data: object) -> SupportsWindow:
    """Return `data` if it is an array of any kind, and otherwise convert it to a numpy array."""
    return cast(SupportsWindow, data) if hasattr(data, "shape") else np.asarray(data)


def align_to_grid(
    source: PlaneLike, grid: PixelGrid, name: str, fill_value: float = 0
) -> CallbackArray:
    """Return a lazy array of the values of `source` at the pixels of `grid`.

    Parameters
    ----------
    source : array or layer
        An array must have the grid's shape. A layer with another scale, shift or rotation is
        resampled by nearest neighbour. A Shapes layer gives True inside its shapes.
    grid : PixelGrid
    name : str
        What `source` is, for error messages.
    fill_value : float
        The value where `source` is masked, NaN or nodata, or does not cover the grid.
    """
    layer = take_snapshot(source) if is_layer(source) else None
    if layer and layer.kind == "shapes":
        # A layer's metadata need not be sent to a worker, and may not be picklable.
        shapes_reader = _ShapesReader(replace(layer, metadata={}), grid)
        return CallbackArray(grid.shape, bool, shapes_reader.read)
    data = ensure_array(layer.data if layer else source)
    if isinstance(data, SparsePaint):
        data = data.copy()
    shape = tuple(data.shape)
    has_one_band = len(shape) == 2 or shape[2:] == (1,)
    to_source = _get_resampling_matrix(layer, grid) if layer and has_one_band else None
    if to_source is None and not (has_one_band and shape[:2] == grid.shape):
        raise InputError(_describe_shape_mismatch(name, shape, grid))
    if np.dtype(data.dtype).kind not in "biuf":
        raise InputError(f"The {name} must hold numbers, not {data.dtype}.")
    reader = _BandReader(
        data=data, valid=layer.valid if layer else None, fill_value=fill_value, to_source=to_source
    )
    return CallbackArray(grid.shape, reader.dtype, reader.read)


def align_annotations(
    samples: LabelsLike,
    grid: PixelGrid,
    windows: Iterable[Window] | None = None,
    name: str = "samples",
) -> SparsePaint:
    """Return a copy of `samples` as class IDs on `grid`.

    Parameters
    ----------
    samples : array, Labels layer or mapping
        Class IDs with 0 where unannotated, or ``{class_id: mask or Shapes layer}``.
    grid : PixelGrid
    windows : iterable of windows, optional
        The only windows that can hold annotations. By default, all of the grid is read.
    name : str
        What `samples` is, for error messages.
    """
    if isinstance(samples, SparsePaint) and samples.shape == grid.shape:
        return samples.astype(np.min_scalar_type(max(samples.count_pixels(), default=0)))
    class_ids = align_class_ids(samples, grid, name)
    annotations = SparsePaint(grid.shape)
    for window in iter_tiles(grid.shape) if windows is None else windows:
        values = class_ids[window]
        if values.any():
            dtype = np.promote_types(annotations.dtype, np.min_scalar_type(int(values.max())))
            annotations = annotations.astype(dtype)
            annotations[window] = values
    return annotations


def align_class_ids(source: LabelsLike, grid: PixelGrid, name: str) -> CallbackArray:
    """Like `align_annotations`, but return a lazy array, which is validated as it is read."""
    if isinstance(source, Mapping):
        masks = {
            validate_class_id(key): align_to_grid(mask, grid, name) for key, mask in source.items()
        }
        reader = _ClassMaskReader(masks)
        return CallbackArray(grid.shape, reader.dtype, reader.read)
    if is_layer(source):
        source = take_snapshot(source)
        if source.kind == "shapes":
            raise InputError("Shapes hold no class numbers. Pass {1: shapes, 2: other_shapes}.")
    values = align_to_grid(source, grid, name)
    if values.dtype in (np.uint8, np.uint16, np.uint32):
        return values
    return CallbackArray(grid.shape, np.uint32, _ClassIdReader(values, name).read)


def _get_resampling_matrix(layer: LayerSnapshot, grid: PixelGrid) -> Array | None:
    """Return the matrix from grid to layer coordinates, or None if their pixels correspond."""
    if grid.layer is None:
        return None
    # A layer that was added without a transform, at the image's size, refers to the image's pixels.
    if np.allclose(layer.to_world, np.eye(3)) and layer.data.shape[:2] == grid.shape:
        return None
    matrix = grid.layer.get_transform_to(layer)
    return None if np.allclose(matrix, np.eye(3)) else matrix


def _describe_shape_mismatch(name: str, shape: tuple[int, ...], grid: PixelGrid) -> str:
    image_size = format_shape(grid.shape)
    if len(shape) != 2:
        return f"The {name} must be one value per pixel, {image_size}, not {shape}."
    hint = "Make them on this image, at its full size."
    if shape == (grid.shape[1], grid.band_count):
        hint = "If the image is a stack, pass one slice; if bands come first, move them last."
    return f"The image is {image_size} and the {name} {format_shape(shape)}. {hint}"


@dataclass(frozen=True, eq=False)
class _ShapesReader:
    shapes: LayerSnapshot
    grid: PixelGrid

    def read(self, window: Window) -> Array:
        layer = self.grid.layer or replace(self.shapes, to_world=np.eye(3))
        window_layer = replace(layer, to_world=layer.to_world @ get_window_transform(window))
        return rasterise_shapes(self.shapes, window_layer, get_window_shape(window))


@dataclass(frozen=True, eq=False)
class _BandReader:
    data: SupportsWindow
    valid: SupportsWindow | None
    fill_value: float
    to_source: Array | None  # (3, 3), from the grid's (row, column, 1)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.float32 if np.isnan(self.fill_value) else self.data.dtype)

    def read(self, window: Window) -> Array:
        if self.to_source is None:
            return self._read_source(window)
        shape = get_window_shape(window)
        matrix = self.to_source @ get_window_transform(window)
        corners = np.array(list(product((0, shape[0]), (0, shape[1]), (1,)))) @ matrix[:2].T
        bounds = [corners.min(axis=0) - 1, corners.max(axis=0) + 2]
        (top, left), (bottom, right) = np.clip(bounds, 0, self.data.shape[:2]).astype(int).tolist()
        source_pixel_count = (bottom - top) * (right - left)
        if source_pixel_count == 0:
            return np.full(shape, self.fill_value, self.dtype)
        if source_pixel_count > MAX_SOURCE_PIXELS and max(shape) > 1:
            return self._read_halves(window)
        source_window = slice(top, bottom), slice(left, right)
        resampled = affine_transform(
            self._read_source(source_window),
            np.linalg.solve(get_window_transform(source_window), matrix),
            output_shape=shape,
            order=0,
            mode="grid-constant",
            cval=self.fill_value,
        )
        return np.asarray(resampled)

    def _read_halves(self, window: Window) -> Array:
        axis = int(np.argmax(get_window_shape(window)))
        span = window[axis]
        middle = (span.start + span.stop) // 2
        halves = [
            self.read((window[0], half) if axis else (half, window[1]))
            for half in (slice(span.start, middle), slice(middle, span.stop))
        ]
        return np.concatenate(halves, axis)

    def _read_source(self, window: Window) -> Array:
        source = read_array_window(self.data, window).reshape(get_window_shape(window))
        values = np.asarray(source, self.dtype)
        is_missing = np.ma.getmask(source)
        if source.dtype.kind == "f":
            is_missing = is_missing | BandFill().find(np.asarray(source))
        if self.valid is not None:
            is_missing = is_missing | ~read_array_window(self.valid, window)
        if not is_missing.any():
            return values
        return np.where(is_missing, self.dtype.type(self.fill_value), values)


@dataclass(frozen=True, eq=False)
class _ClassMaskReader:
    masks: Mapping[int, CallbackArray]

    @property
    def dtype(self) -> np.dtype:
        return np.min_scalar_type(max(self.masks, default=0))

    def read(self, window: Window) -> Array:
        class_ids = np.zeros(get_window_shape(window), self.dtype)
        for class_id, mask in self.masks.items():
            class_ids[mask[window] != 0] = class_id
        return class_ids


@dataclass(frozen=True, eq=False)
class _ClassIdReader:
    values: CallbackArray
    name: str

    def read(self, window: Window) -> Array:
        values: Array = self.values[window]
        is_integral = values.dtype.kind != "f" or (values == np.rint(values)).all()
        if not is_integral or values.min() < 0 or float(values.max()) > MAX_CLASS_ID:
            raise InputError(
                f"The {self.name} hold negative, fractional or huge values. Use 0 for unannotated "
                f"pixels and integers up to {MAX_CLASS_ID} for classes."
            )
        return values
