"""Read class IDs from a single-band raster, a palette image or an RGB mask."""

from collections import Counter
from dataclasses import dataclass
from functools import partial

import numpy as np

from napari_mrfseg._typing import Array, Mask
from napari_mrfseg.arrays.lazy import CallbackArray, ReadPixels
from napari_mrfseg.arrays.windows import Window, iter_tiles
from napari_mrfseg.errors import InputError, NoOverlapError
from napari_mrfseg.io.class_matching import SourceClass, match_classes
from napari_mrfseg.io.geotiff import parse_legend_tags
from napari_mrfseg.io.rasters.raster import GeoreferencedGrid, Raster
from napari_mrfseg.legend import Legend, LegendEntry
from napari_mrfseg.validation import MAX_CLASS_ID

BLACK = "#000000"
WHITE = "#ffffff"
GREY_STEP = 0x010101  # between consecutive packed grey colours
# On a white background, black is ignored up to this fraction of the annotated pixels.
MAX_STRAY_FRACTION = 0.01
MAX_STRAY_PIXELS = 16  # or up to this count, if that is more


@dataclass(frozen=True, eq=False)
class Samples:
    """Class IDs on an image's grid, with their names and colours.

    Attributes
    ----------
    paint : lazy array of int, shape (rows, cols)
        0 marks unannotated pixels.
    legend : dict of int to LegendEntry
    windows : list of Window
        The tiles that may contain an annotated pixel.
    """

    paint: CallbackArray
    legend: dict[int, LegendEntry]
    windows: list[Window]


def read_label_raster(
    raster: Raster,
    grid: GeoreferencedGrid,
    known: Legend,
    *,
    max_class_count: int,
    is_map: bool = False,
    merge_unnamed: bool = True,
    first_new_id: int = 1,
) -> Samples:
    """Align `raster` to `grid`, and match its classes to `known`.

    Parameters
    ----------
    raster : Raster
        One band of class IDs, a palette image, or 8-bit RGB with a colour per class.
    grid : GeoreferencedGrid
        The grid of the result.
    known, merge_unnamed, first_new_id
        See `match_classes`.
    max_class_count : int
        More classes than this raise `InputError`.
    is_map : bool
        Whether `raster` is a finished map, in which a dominant white is a class. In other rasters
        it is the background.
    """
    raster = raster.drop_scaling()
    is_rgb = raster.band_count == 3 and raster.dtype == np.uint8
    if raster.palette is None and raster.band_count != 1 and not is_rgb:
        raise InputError(
            f"{raster.path.name} has {raster.band_count} bands of {raster.dtype}. Save the "
            "samples as one band of class IDs, or as an 8-bit colour mask."
        )
    read_codes = raster.create_aligned_reader(grid, partial(_read_codes, raster))
    pixel_counts = Counter[int]()
    windows = []
    for window in iter_tiles(grid.shape):
        codes, is_covered = read_codes(window)
        values, counts = np.unique(codes[codes != 0], return_counts=True)
        pixel_counts.update(dict(zip(values.tolist(), counts.tolist(), strict=True)))
        pixel_counts[0] += int(is_covered.sum() - counts.sum())
        _validate_class_count(raster, len(pixel_counts) - 2, max_class_count)  # 2 backgrounds
        if len(values):
            windows.append(window)

    classes = _describe_classes(raster, sorted(pixel_counts.keys() - {0}))
    if not is_map:
        background_code = _find_background(raster, classes, pixel_counts=pixel_counts, known=known)
        if background_code:
            del classes[background_code]
    if not classes:
        raise NoOverlapError(
            f"{raster.path.name} has no strokes on the image. Check that it is the right file, and "
            "that it covers the same area."
        )
    _validate_class_count(raster, len(classes), max_class_count)
    class_ids, legend = match_classes(
        list(classes.values()),
        known,
        is_raster=True,
        merge_unnamed=merge_unnamed,
        first_new_id=first_new_id,
    )
    id_by_code = dict.fromkeys(pixel_counts, 0) | dict(zip(classes, class_ids, strict=True))
    lookup_table = np.array(sorted(id_by_code.items()))
    read_ids = partial(_read_class_ids, read_codes, lookup_table)
    annotations = CallbackArray(grid.shape, np.min_scalar_type(max(legend)), read_ids)
    return Samples(annotations, legend, windows)


def _describe_classes(raster: Raster, codes: list[int]) -> dict[int, SourceClass]:
    """Return the class of each nonzero code, with the name and colour that the file gives it."""
    if raster.palette is not None:
        is_grey = (raster.palette[:, :3] == raster.palette[:, :1]).all()
        classes = {
            code: SourceClass(code, colour=None if is_grey else _get_colour(raster, code))
            for code in codes
        }
    elif raster.band_count == 1:
        classes = {code: SourceClass(code) for code in codes}
    elif all(code % GREY_STEP == 0 for code in codes):  # class IDs that were saved as RGB
        classes = {code: SourceClass(code // GREY_STEP) for code in codes}
    else:
        classes = {code: SourceClass(colour=_get_colour(raster, code)) for code in codes}
    tagged = parse_legend_tags(raster.tags)
    for code, source in classes.items():
        if source.class_id in tagged:
            classes[code] = SourceClass(source.class_id, *tagged[source.class_id])
    return classes


def _find_background(
    raster: Raster, classes: dict[int, SourceClass], *, pixel_counts: Counter[int], known: Legend
) -> int | None:
    """Return the nonzero code that a paint program used for unannotated pixels, if there is one."""
    code = max(classes, key=pixel_counts.__getitem__, default=0)
    colour = _get_colour(raster, code)
    if not code or pixel_counts[code] <= pixel_counts.total() / 2 or colour not in (BLACK, WHITE):
        return None
    source = classes[code]
    is_known = any(entry.colour == source.colour for entry in known.values())
    if source.name or is_known or (source.colour is None and source.class_id in known):
        return None
    if len(classes) == 1 and colour == WHITE and _get_colour(raster, 0) == BLACK:
        return None if pixel_counts[0] else code  # a binary mask, or a blank one
    zero_colour = _get_colour(raster, 0)
    annotated_count = pixel_counts.total() - pixel_counts[code] - pixel_counts[0]
    max_stray_count = max(MAX_STRAY_PIXELS, MAX_STRAY_FRACTION * annotated_count)
    if zero_colour not in (BLACK, WHITE) and pixel_counts[0]:
        raise InputError(
            f"The background of {raster.path.name} is entry {code} of its palette, and entry 0, "
            "which means unannotated, is a colour. Save the mask as RGB."
        )
    if zero_colour != colour and pixel_counts[0] > max_stray_count:
        raise InputError(
            f"{raster.path.name} has two possible backgrounds: {pixel_counts[code]:,} pixels are "
            f"{colour} and {pixel_counts[0]:,} are {zero_colour}, transparent or nodata. Use one "
            "background, and neither black nor white (255) for a class."
        )
    return code


def _get_colour(raster: Raster, code: int) -> str | None:
    """Return the colour in which a paint program shows `code`; of one band, only the extremes."""
    if raster.palette is not None:
        red, green, blue, alpha = raster.palette[min(code, len(raster.palette) - 1)].tolist()
        return f"#{red:02x}{green:02x}{blue:02x}" if alpha else BLACK
    if raster.band_count == 3:
        return f"#{code:06x}"
    if raster.dtype.kind in "iu" and code == np.iinfo(raster.dtype.name).max:
        return WHITE
    return None if code else BLACK


def _validate_class_count(raster: Raster, class_count: int, max_class_count: int) -> None:
    if class_count > max_class_count:
        raise InputError(
            f"{raster.path.name} has over {max_class_count} different values, which is the limit. "
            "Give class IDs or flat colours, in a lossless format: JPEG and blurring add values."
        )


def _read_codes(raster: Raster, window: Window) -> tuple[Array, Mask]:
    """Return an integer per value or colour, 0 for invalid pixels, and a mask that is all true.

    After resampling, the mask is the raster's footprint.
    """
    pixels, valid = raster.read_values(window)
    values = pixels.astype(np.int64) @ (65536, 256, 1) if pixels.shape[2] == 3 else pixels[..., 0]
    values = np.where(valid & ~np.isnan(values), values, 0)
    if values.min() < 0 or float(values.max()) > MAX_CLASS_ID or (values % 1).any():
        raise InputError(
            f"{raster.path.name} holds negative, fractional or huge values. Use 0 for unannotated "
            f"pixels and integers up to {MAX_CLASS_ID} for classes."
        )
    return values.astype(np.int64), np.ones(values.shape, bool)


def _read_class_ids(read_codes: ReadPixels, lookup_table: Array, window: Window) -> Array:
    codes, _ = read_codes(window)
    return np.asarray(lookup_table[np.searchsorted(lookup_table[:, 0], codes), 1])
