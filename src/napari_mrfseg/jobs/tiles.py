"""The division of a map into tiles, and the encoding of one tile."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import DTypeLike

from napari_mrfseg._typing import Array, Mask
from napari_mrfseg.arrays.windows import (
    Window,
    downscale_shape,
    get_absolute_window,
    get_block_windows,
    get_window_shape,
    iter_tiles,
    upscale_window,
)
from napari_mrfseg.inference.tiling import TileResult

PROBABILITY_SCALE = 65535  # probabilities are stored as 16-bit fixed-point numbers

type TileIndex = tuple[int, int]  # (row, column) in the grid of tiles
type TileField = Literal["labels", "confidence"] | int  # a class index selects its probabilities


@dataclass(frozen=True, eq=False)
class Tiling:
    """The layout of a job's tiles.

    An encoded tile is one numpy record at the working resolution, or an empty array if it has no
    valid pixel. With `reduction` above 1 it also holds the full-resolution valid mask, as bits.

    Attributes
    ----------
    shape : tuple of int
        The image's (rows, cols) at full resolution.
    tile_size : int
        In working pixels.
    """

    shape: tuple[int, int]
    reduction: int
    tile_size: int
    class_ids: tuple[int, ...]
    has_probabilities: bool

    @cached_property
    def windows(self) -> dict[TileIndex, Window]:
        """The window of each tile, in working pixels."""
        return get_block_windows(downscale_shape(self.shape, self.reduction), self.tile_size)

    def get_image_window(self, index: TileIndex) -> Window:
        """Return the window of a tile in full-resolution pixels."""
        return upscale_window(self.windows[index], self.reduction, self.shape)

    def get_dtype(self, field: TileField) -> np.dtype:
        """Return the dtype of `field` after decoding."""
        return np.min_scalar_type(self.class_ids[-1]) if field == "labels" else np.dtype(np.float32)

    def get_record_dtype(self, index: TileIndex) -> np.dtype:
        """Return the structured dtype of an encoded tile."""
        shape = get_window_shape(self.windows[index])
        fields: list[tuple[str, DTypeLike, tuple[int, ...]]] = [("confidence", "<u2", shape)]
        if self.has_probabilities:
            fields.append(("probabilities", "<u2", (len(self.class_ids), *shape)))
        fields.append(("labels", self.get_dtype("labels"), shape))
        if self.reduction > 1:
            height, width = get_window_shape(self.get_image_window(index))
            fields.append(("valid", "u1", (height, -(-width // 8))))
        return np.dtype(fields)

    def encode_tile(
        self, index: TileIndex, result: TileResult, read_valid: Callable[[Window], Mask]
    ) -> Array:
        """Encode `result`. `read_valid` returns a window of the full-resolution valid mask."""
        if not result.labels.any():
            return np.zeros(0, np.uint8)
        tile = np.zeros(1, self.get_record_dtype(index))
        tile["labels"] = result.labels
        tile["confidence"] = np.rint(result.confidence * PROBABILITY_SCALE)
        if self.has_probabilities:
            tile["probabilities"] = np.rint(result.probabilities.clip(0, 1) * PROBABILITY_SCALE)
        if self.reduction > 1:
            image_window = self.get_image_window(index)
            for rows, cols in iter_tiles(get_window_shape(image_window)):
                byte_cols = slice(cols.start // 8, -(-cols.stop // 8))
                valid = read_valid(get_absolute_window(image_window, (rows, cols)))
                tile["valid"][0, rows, byte_cols] = np.packbits(valid, 1)
        return tile

    def decode_window(self, tile: Array, field: TileField, window: Window) -> Array:
        """Decode part of a non-empty tile. `window` counts image pixels from the tile's origin."""
        stored = tile["probabilities"][0, field] if isinstance(field, int) else tile[field][0]
        values = np.asarray(stored)
        if self.reduction == 1:
            values = values[window]
        else:
            rows, cols = (np.arange(span.start, span.stop, span.step) for span in window)
            valid_bytes = tile["valid"][0, window[0]].take(cols >> 3, 1)
            valid = (valid_bytes >> (7 - cols % 8).astype(np.uint8)) & 1
            values = values.take(rows // self.reduction, 0).take(cols // self.reduction, 1)
            values *= valid
        return values if field == "labels" else values / np.float32(PROBABILITY_SCALE)
