"""Rendering labels in colour, and writing PNG pictures and masks."""

from contextlib import suppress

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from PIL.PngImagePlugin import PngInfo

from napari_mrfseg._typing import Array, Bytes, PathLike, SupportsWindow
from napari_mrfseg.arrays.windows import DEFAULT_TILE_SIZE, downscale_shape, iter_tiles
from napari_mrfseg.errors import InputError
from napari_mrfseg.io.atomic import write_atomically
from napari_mrfseg.io.output_paths import OUTPUT_TAG
from napari_mrfseg.legend import Legend
from napari_mrfseg.validation import validate_memory

MAX_PICTURE_SIZE = 4096  # pixels along either axis of a map's picture
MIN_FONT_SIZE = 16
PANEL_WIDTH_IN_FONT_SIZES = 30
MAX_FULL_SIZE_LEGEND_ROWS = 16  # a longer legend gets a smaller font
SYSTEM_FONTS = ("DejaVuSans.ttf", "arial.ttf", "Arial.ttf", "LiberationSans-Regular.ttf")
PALETTE_SIZE = 256
ENCODING_BYTES_PER_PIXEL = 4


def colourise_labels(labels: Array, legend: Legend) -> Bytes:
    """Return RGB values of shape (*labels.shape, 3). Labels that `legend` lacks are black."""
    picture = np.zeros((*labels.shape, 3), np.uint8)
    for class_id, entry in legend.items():
        picture[labels == class_id] = entry.rgb
    return picture


def subsample_to_size(array: SupportsWindow, max_size: int = MAX_PICTURE_SIZE) -> Array:
    """Subsample a 2D array by tile, with the least stride that fits both axes into `max_size`."""
    stride = -(-max(array.shape[:2]) // max_size)
    subsampled = np.empty(downscale_shape(array.shape, stride), array.dtype)
    tile_size = max(DEFAULT_TILE_SIZE // stride, 1) * stride
    for rows, cols in iter_tiles(array.shape, tile_size):
        tile = np.asarray(array[rows, cols])[::stride, ::stride]
        top = rows.start // stride
        left = cols.start // stride
        subsampled[top : top + tile.shape[0], left : left + tile.shape[1]] = tile
    return subsampled


def write_panels(path: PathLike, panels: dict[str, Bytes], legend: Legend) -> None:
    """Write pictures side by side above a legend, as a PNG.

    Parameters
    ----------
    path : path-like
    panels : dict of str to ndarray of uint8
        Greyscale or RGB pictures of one size, by title.
    legend : Legend
    """
    panel_height, panel_width = next(iter(panels.values())).shape[:2]
    font_size = max(MIN_FONT_SIZE, panel_width // PANEL_WIDTH_IN_FONT_SIZES)  # the layout's unit
    if len(legend) > MAX_FULL_SIZE_LEGEND_ROWS:
        font_size = max(MIN_FONT_SIZE, font_size * MAX_FULL_SIZE_LEGEND_ROWS // len(legend))
    font = _load_font(font_size)
    # A legend row has one line, so line breaks and tabs in a name are drawn as spaces.
    captions = {class_id: " ".join(entry.name.split()) for class_id, entry in legend.items()}
    legend_width = int(max(map(font.getlength, captions.values()), default=0)) + 4 * font_size
    panels_width = len(panels) * (panel_width + font_size) + font_size
    width = max(panels_width, min(legend_width, MAX_PICTURE_SIZE))
    height = panel_height + font_size * (3 + 2 * len(legend))

    canvas = Image.new("RGB", (width, height), "white")
    draw = ImageDraw.Draw(canvas)
    for index, (title, panel) in enumerate(panels.items()):
        left = font_size + index * (panel_width + font_size)
        draw.text((left, font_size // 2), title, fill="black", font=font)
        canvas.paste(Image.fromarray(panel), (left, 2 * font_size))
    metadata = PngInfo()
    for index, (class_id, entry) in enumerate(legend.items()):
        metadata.add_itxt(f"Class {class_id}", entry.name)
        top = panel_height + font_size * (3 + 2 * index)
        swatch_bounds = font_size, top, 2 * font_size, top + font_size
        draw.rectangle(swatch_bounds, fill=entry.colour, outline="black")
        draw.text((2.5 * font_size, top), captions[class_id], fill="black", font=font)
    metadata.add_text(OUTPUT_TAG, "yes")
    with write_atomically(path) as temporary_path:
        canvas.save(temporary_path, "PNG", compress_level=3, pnginfo=metadata)


def write_mask(path: PathLike, labels: SupportsWindow, legend: Legend) -> None:
    """Write a palette PNG whose indices are the class IDs. Index 0 is transparent."""
    if max(legend, default=0) >= PALETTE_SIZE:
        raise InputError(
            f"A PNG mask holds classes up to 255, and there is a class {max(legend)}. Write a "
            "GeoTIFF or polygons."
        )
    validate_memory(labels.shape, ENCODING_BYTES_PER_PIXEL)
    mask = Image.fromarray(np.asarray(labels, np.uint8))
    mask.putpalette(colourise_labels(np.arange(PALETTE_SIZE), legend).tobytes())
    with write_atomically(path) as temporary_path:
        mask.save(temporary_path, "PNG", transparency=0)


def write_label_values(path: PathLike, labels: Array) -> None:
    """Write 2D labels unchanged, as an 8-bit or 16-bit greyscale PNG."""
    validate_memory(labels.shape, ENCODING_BYTES_PER_PIXEL)
    labels = np.asarray(labels)
    if labels.ndim != 2 or labels.min() < 0 or labels.max() > np.iinfo(np.uint16).max:
        raise InputError("A PNG holds only 2D labels from 0 to 65535. Write a TIFF.")
    image = Image.fromarray(labels.astype(np.min_scalar_type(int(labels.max()))))
    with write_atomically(path) as temporary_path:
        image.save(temporary_path, "PNG")


def _load_font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    """Prefer a system font, because Pillow's default has no accented letters."""
    for name in SYSTEM_FONTS:
        with suppress(OSError):
            return ImageFont.truetype(name, size)
    return ImageFont.load_default(size)
