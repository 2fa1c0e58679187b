"""An image of any size with its annotations, read by window."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import cast

import numpy as np

from napari_mrfseg._typing import Array, ImageLike, LabelsLike, Mask, PlaneLike
from napari_mrfseg.arrays.lazy import CallbackArray, ReadPixels
from napari_mrfseg.arrays.sparse import ANNOTATION_BLOCK_SIZE, SparsePaint
from napari_mrfseg.arrays.windows import BlockIndex, Window, downscale_shape, get_full_window
from napari_mrfseg.errors import InputError
from napari_mrfseg.images.alignment import PixelGrid, align_annotations, align_to_grid
from napari_mrfseg.images.bands import BandNames, match_bands
from napari_mrfseg.images.downsampling import (
    MAX_REDUCTION,
    DownsampledReader,
    ReadPrior,
)
from napari_mrfseg.images.readers import ImageReader, create_reader
from napari_mrfseg.validation import (
    WORKING_BYTES_PER_PIXEL,
    validate_class_count,
    validate_integer,
    validate_memory,
)

MAX_SINGLE_WINDOW_PIXELS = 2048**2  # a larger image is trained on and sampled by window


@dataclass(frozen=True, eq=False)
class WindowedImage:
    """An image as the user gave it, before border exclusion and illumination correction.

    Attributes
    ----------
    grid : PixelGrid
    read : callable
        From a window to its pixels of (rows, cols, bands) and the mask of the valid ones.
    annotations : SparsePaint
        Texture IDs, and 0 where unannotated.
    band_names : tuple of (str or None)
        One per band, and None where a band has no meaningful name.
    band_scaling : tuple of (float, float)
        The scale and offset from the image's file that `read` has applied to each band.
    has_raw_values : bool
        Whether that scaling was undone, to match a model that was trained without it.
    prior : callable or None
        From a window to prior probabilities by class ID.
    reduction : int
        The downsampling factor along each axis, relative to the user's image.
    resolution : float or None
        The side of a pixel in metres, if known.
    frame_outline : array of shape (n, 2) or None
        A polygon, as (row, column) in the user's pixels, that replaces the detected scan border.
    """

    grid: PixelGrid
    read: ReadPixels
    annotations: SparsePaint
    band_names: tuple[str | None, ...]
    band_scaling: tuple[tuple[float, float], ...] = ()
    has_raw_values: bool = False
    prior: ReadPrior | None = None
    reduction: int = 1
    resolution: float | None = None
    frame_outline: Array | None = None

    @classmethod
    def from_reader(
        cls,
        reader: ImageReader,
        annotations: SparsePaint | None = None,
        mask: CallbackArray | None = None,
        *,
        prior: ReadPrior | None = None,
        frame_outline: Array | None = None,
    ) -> WindowedImage:
        """Combine a reader with inputs on its grid. Pixels are invalid where `mask` is 0."""
        return cls(
            grid=reader.grid,
            read=reader.read if mask is None else partial(_read_masked, reader.read, mask),
            annotations=SparsePaint(reader.shape) if annotations is None else annotations,
            band_names=reader.band_names,
            band_scaling=reader.band_scaling,
            prior=prior,
            resolution=reader.pixel_size,
            frame_outline=frame_outline,
        )

    @classmethod
    def from_inputs(
        cls, image: ImageLike, samples: LabelsLike | None = None, mask: PlaneLike | None = None
    ) -> WindowedImage:
        """Validate and align inputs in the forms that `learn` takes. They must fit in memory."""
        reader = create_reader(image)
        pixel_bytes = len(reader.band_names) * reader.dtype.itemsize
        validate_memory(reader.shape, WORKING_BYTES_PER_PIXEL + pixel_bytes)
        aligned_mask = None if mask is None else align_to_grid(mask, reader.grid, "mask")
        annotations = None if samples is None else align_annotations(samples, reader.grid)
        return cls.from_reader(reader, annotations, aligned_mask)

    @classmethod
    def from_arrays(cls, pixels: Array, valid: Mask, annotations: Array) -> WindowedImage:
        """Wrap arrays that are already valid, without copying them."""
        return cls(
            grid=PixelGrid((valid.shape[0], valid.shape[1])),
            read=partial(_read_arrays, pixels, valid),
            annotations=SparsePaint.from_array(annotations),
            band_names=(None,) * pixels.shape[2],
        )

    @property
    def shape(self) -> tuple[int, int]:
        """(rows, cols)."""
        return self.grid.shape

    @property
    def full_window(self) -> Window:
        """The window that covers the image."""
        return get_full_window(self.shape)

    @property
    def is_small(self) -> bool:
        """Whether the image is processed as one window."""
        return self.shape[0] * self.shape[1] <= MAX_SINGLE_WINDOW_PIXELS

    @cached_property
    def texture_ids(self) -> list[int]:
        """The annotated texture IDs, in ascending order."""
        texture_ids = list(self.annotations.count_pixels())
        validate_class_count(len(texture_ids))
        return texture_ids

    @cached_property
    def annotation_bounds(self) -> dict[BlockIndex, Window]:
        """The bounding box of the annotations in each block of `annotations` that has any."""
        bounds = {}
        for index, block in sorted(self.annotations.blocks.items()):
            rows = np.flatnonzero(block.any(axis=1)) + index[0] * ANNOTATION_BLOCK_SIZE
            cols = np.flatnonzero(block.any(axis=0)) + index[1] * ANNOTATION_BLOCK_SIZE
            if len(rows):
                row_span = slice(int(rows[0]), int(rows[-1]) + 1)
                column_span = slice(int(cols[0]), int(cols[-1]) + 1)
                bounds[index] = row_span, column_span
        return bounds

    def read_all(self) -> tuple[Array, Mask]:
        """Read the whole image, or raise `InputError` if it cannot be processed in memory."""
        first_pixel, _ = self.read(get_full_window((1, 1)))
        validate_memory(self.shape, WORKING_BYTES_PER_PIXEL + first_pixel.nbytes)
        return self.read(self.full_window)

    def iter_annotated_pixels(self) -> Iterator[tuple[Array, Array]]:
        """Yield the rows and columns of the annotated pixels, block by block."""
        for (block_row, block_col), block in self.annotations.blocks.items():
            rows, cols = np.divmod(np.flatnonzero(block != 0), block.shape[1])
            yield rows + block_row * ANNOTATION_BLOCK_SIZE, cols + block_col * ANNOTATION_BLOCK_SIZE

    def downsample(self, factor: int) -> WindowedImage:
        """Return the image with one pixel per block of `factor` pixels."""
        if validate_integer("reduction", factor, 1, MAX_REDUCTION) == 1:
            return self
        reader = DownsampledReader(self.read, self.prior, self.shape, factor)
        return replace(
            self,
            grid=PixelGrid(downscale_shape(self.shape, factor)),
            read=reader.read_pixels,
            annotations=self.annotations.downsample(factor),
            prior=reader.read_prior if self.prior else None,
            reduction=self.reduction * factor,
            resolution=self.resolution and self.resolution * factor,
        )

    def select_bands(self, band_names: BandNames) -> WindowedImage:
        """Return the image with the bands that correspond to `band_names`, in their order."""
        indices = match_bands(band_names, self.band_names)
        if indices == list(range(len(self.band_names))):
            return self
        return replace(
            self,
            read=partial(_read_bands, self.read, indices),
            band_names=tuple(self.band_names[index] for index in indices),
            band_scaling=self.band_scaling and tuple(self.band_scaling[i] for i in indices),
        )

    def restore_raw_values(self) -> WindowedImage:
        """Return the image with its file's stored values, on which format version 1 trained."""
        if all(pair == (1, 0) for pair in self.band_scaling):
            return self
        read = partial(_read_raw_values, self.read, np.array(self.band_scaling))
        return replace(self, read=read, band_scaling=(), has_raw_values=True)


def create_images(
    image: ImageLike | Sequence[ImageLike],
    samples: LabelsLike | Sequence[LabelsLike | None] | None,
    mask: PlaneLike | Sequence[PlaneLike | None] | None,
) -> list[WindowedImage]:
    """Validate and align one image with its samples and mask, or lists of them."""
    if not isinstance(image, list | tuple):
        inputs = cast(tuple[ImageLike, LabelsLike | None, PlaneLike | None], (image, samples, mask))
        return [WindowedImage.from_inputs(*inputs)]
    masks = [None] * len(image) if mask is None else mask
    if not (
        isinstance(samples, list | tuple)
        and isinstance(masks, list | tuple)
        and len(samples) == len(masks) == len(image)
    ):
        raise InputError(f"There are {len(image)} images. Give lists of as many samples and masks.")
    return list(map(WindowedImage.from_inputs, image, samples, masks, strict=True))


def _read_arrays(pixels: Array, valid: Mask, window: Window) -> tuple[Array, Mask]:
    return pixels[window], valid[window]


def _read_masked(read: ReadPixels, mask: CallbackArray, window: Window) -> tuple[Array, Mask]:
    pixels, valid = read(window)
    return pixels, valid & (mask[window] != 0)


def _read_raw_values(read: ReadPixels, scaling: Array, window: Window) -> tuple[Array, Mask]:
    pixels, valid = read(window)
    scales, offsets = scaling.T
    return ((pixels - offsets) / scales).astype(np.float32), valid


def _read_bands(read: ReadPixels, indices: Sequence[int], window: Window) -> tuple[Array, Mask]:
    pixels, valid = read(window)
    return pixels[..., indices], valid
