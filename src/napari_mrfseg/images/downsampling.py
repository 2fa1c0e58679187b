"""Reading an image at a coarser resolution than its own."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from napari_mrfseg._typing import Array, Floats, Mask
from napari_mrfseg.arrays.lazy import ReadPixels
from napari_mrfseg.arrays.sparse import sum_blocks
from napari_mrfseg.arrays.windows import (
    Window,
    get_absolute_window,
    get_window_shape,
    iter_block_overlaps,
    upscale_window,
)

type ReadPrior = Callable[[Window], dict[int, Floats]]

MAX_REDUCTION = 64
READ_SIZE = 1024  # the side of the full-resolution windows that are read at once


@dataclass(frozen=True, eq=False)
class DownsampledReader:
    """Reads an image of `shape` as the means of the valid pixels in blocks of `factor`."""

    read_full_pixels: ReadPixels
    read_full_prior: ReadPrior | None
    shape: tuple[int, int]
    factor: int

    def read_pixels(self, window: Window) -> tuple[Array, Mask]:
        """Read pixels. A block is valid if any of its pixels is, so that all those get a label."""
        output = None
        valid = np.empty(get_window_shape(window), bool)
        for source_window, output_window in self._split_window(window):
            pixels, source_valid = self.read_full_pixels(source_window)
            if output is None:
                output = np.empty((*valid.shape, pixels.shape[2]), pixels.dtype)
            means, valid[output_window] = self._compute_means(pixels, source_valid)
            output[output_window] = means if output.dtype.kind == "f" else np.rint(means)
        assert output is not None
        return output, valid

    def read_prior(self, window: Window) -> dict[int, Floats]:
        """Read prior probabilities by class ID."""
        assert self.read_full_prior
        output: dict[int, Floats] = {}
        for source_window, output_window in self._split_window(window):
            for class_id, prior in self.read_full_prior(source_window).items():
                means, is_known = self._compute_means(prior[..., None], ~np.isnan(prior))
                if class_id not in output:  # an earlier map has only the classes in each window
                    output[class_id] = np.full(get_window_shape(window), np.nan, np.float32)
                output[class_id][output_window] = np.where(is_known, means[..., 0], np.nan)
        return output

    def _split_window(self, window: Window) -> list[tuple[Window, Window]]:
        """Return small full-resolution windows, each with the part of `window` that it gives."""
        pairs = []
        for _, _, output_window in iter_block_overlaps(window, READ_SIZE // self.factor):
            downsampled_window = get_absolute_window(window, output_window)
            source_window = upscale_window(downsampled_window, self.factor, self.shape)
            pairs.append((source_window, output_window))
        return pairs

    def _compute_means(self, pixels: Array, valid: Mask) -> tuple[Array, Mask]:
        counts = sum_blocks(valid, self.factor, np.uint16)
        if not valid.all():
            pixels = np.where(valid[..., None], pixels, 0)
        sum_dtype = np.int32 if pixels.dtype.kind != "f" and pixels.itemsize <= 2 else np.float64
        sums = sum_blocks(pixels, self.factor, sum_dtype)
        return sums / np.maximum(counts, 1)[..., None], counts > 0
