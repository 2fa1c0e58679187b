"""What a raster file declares about its bands: roles, names, nodata, masks and scaling."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.io import DatasetReader

from napari_mrfseg._typing import Array
from napari_mrfseg.arrays.windows import Window, get_window_shape
from napari_mrfseg.errors import InputError
from napari_mrfseg.geo.gdal import open_dataset, to_rasterio_window, translate_read_errors
from napari_mrfseg.images.band_names import choose_band_name
from napari_mrfseg.images.lossy_edges import infer_alpha_threshold
from napari_mrfseg.images.nodata import find_empty_bands, get_sample_windows, is_nodata

RGB_ROLES = (ColorInterp.red, ColorInterp.green, ColorInterp.blue)
NO_SCALING = (1.0, 0.0)


@dataclass(frozen=True, eq=False)
class RasterLayout:
    """The bands of a file. `nodata` and `mask_bands` have one item for each of `band_numbers`."""

    band_numbers: tuple[int, ...]  # of the data bands, with red, green and blue first
    colour_count: int  # 3 if there are red, green and blue bands or three in all, else 0
    dtype: np.dtype[np.generic]  # of the stored values
    nodata: tuple[float | None, ...]
    mask_bands: tuple[int | None, ...]  # the band whose GDAL mask applies
    names: dict[int, str]  # of the data bands, or of the channels of the palette
    scaling: tuple[tuple[float, float], ...]  # a scale and an offset for each of `names`
    alpha_thresholds: dict[int, int]  # by band number: the highest transparent value
    is_lossy: bool  # 8-bit, with lossy compression
    palette: Array | None = None  # (entries, 4) RGBA
    empty_bands: tuple[int, ...] = ()  # the numbers of bands with no valid pixel

    def read_masked(self, dataset: DatasetReader, window: Window) -> Array:
        """Return the data bands as a masked array, in which each band's nodata is masked."""
        stored = read_bands(dataset, self.band_numbers, window)
        mask = np.zeros_like(stored, bool)
        for index, value in enumerate(self.nodata):
            if value is not None:
                mask[..., index] = is_nodata(stored[..., index], value)
        return np.ma.masked_array(stored, mask)


def read_bands(
    dataset: DatasetReader, numbers: Sequence[int], window: Window, step: int = 1
) -> Array:
    """Return stored values of shape (rows, cols, bands), one per block of size `step`."""
    shape = tuple(-(-length // step) for length in get_window_shape(window))
    read = partial(dataset.read, window=to_rasterio_window(window), out_shape=shape)
    if len(set(dataset.dtypes)) == 1:
        return np.moveaxis(np.asarray(read(list(numbers))), 0, -1)
    return np.stack([read(number) for number in numbers], axis=-1)


def read_layout(dataset: DatasetReader) -> RasterLayout:
    """Return the layout of an open file. Alpha bands and empty bands are not data bands."""
    is_lossy = set(dataset.dtypes) == {"uint8"} and _is_lossy(dataset)
    alpha_thresholds = _find_alpha_bands(dataset, is_lossy)
    create_layout = partial(
        _create_layout, dataset, alpha_thresholds=alpha_thresholds, is_lossy=is_lossy
    )
    numbers = [number for number in dataset.indexes if number not in alpha_thresholds]
    layout = create_layout(numbers or dataset.indexes)
    if dataset.colorinterp[0] == ColorInterp.palette and layout.dtype.kind in "iu":
        palette = np.array(list(dataset.colormap(1).values()), np.uint8)
        is_grey = (palette[:, :3] == palette[:, :1]).all()
        names = {1: "grey"} if is_grey else {1: "red", 2: "green", 3: "blue"}
        return replace(layout, palette=palette, names=names, scaling=(NO_SCALING,) * 3)
    if _can_have_empty_bands(layout):
        indices = find_empty_bands(partial(layout.read_masked, dataset), dataset.shape)
        if empty_bands := tuple(layout.band_numbers[index] for index in indices):
            layout = create_layout([number for number in numbers if number not in empty_bands])
            return replace(layout, empty_bands=empty_bands)
    return layout


def _can_have_empty_bands(layout: RasterLayout) -> bool:
    band_count = len(layout.band_numbers)
    if band_count == 1 or (layout.dtype == np.uint8 and band_count == layout.colour_count):
        return False  # in a mask drawn in pure red, green and blue are 0 throughout
    return layout.dtype.kind != "u" or any(value is not None for value in layout.nodata)


def _create_layout(
    dataset: DatasetReader,
    numbers: Sequence[int],
    *,
    alpha_thresholds: dict[int, int],
    is_lossy: bool,
) -> RasterLayout:
    roles = {number: dataset.colorinterp[number - 1] for number in numbers}
    has_rgb = set(RGB_ROLES) <= set(roles.values())
    ranks = {role: rank for rank, role in enumerate(RGB_ROLES)} if has_rgb else {}
    numbers = sorted(numbers, key=lambda number: (ranks.get(roles[number], len(RGB_ROLES)), number))
    indices = [number - 1 for number in numbers]
    descriptions = dataset.descriptions
    nodata = dataset.nodatavals
    flags = dataset.mask_flag_enums
    scaling = list(zip(dataset.scales, dataset.offsets, strict=True))
    return RasterLayout(
        band_numbers=tuple(numbers),
        colour_count=len(RGB_ROLES) if has_rgb or len(numbers) == len(RGB_ROLES) else 0,
        dtype=np.result_type(*(dataset.dtypes[index] for index in indices)),
        nodata=tuple(nodata[index] for index in indices),
        mask_bands=tuple(_get_mask_band(number, flags[number - 1]) for number in numbers),
        names={
            number: choose_band_name(number, descriptions[number - 1], roles[number].name)
            for number in numbers
        },
        scaling=tuple(_validate_scaling(*scaling[index]) for index in indices),
        alpha_thresholds=alpha_thresholds,
        is_lossy=is_lossy,
    )


def _get_mask_band(number: int, flags: Sequence[MaskFlags]) -> int | None:
    """Return None if GDAL derives the mask from alpha or nodata, which are handled separately."""
    if MaskFlags.per_dataset in flags and MaskFlags.alpha not in flags:
        return 1
    return None if flags else number


def _validate_scaling(scale: float, offset: float) -> tuple[float, float]:
    """Ignore a scale of 0 or NaN, which some programs write to mean that there is none."""
    is_usable = scale != 0 and math.isfinite(scale) and math.isfinite(offset)
    return (scale, offset) if is_usable else NO_SCALING


def _find_alpha_bands(dataset: DatasetReader, is_lossy: bool) -> dict[int, int]:
    """Return the threshold of each true alpha band, by band number.

    GDAL marks the fourth band of any 8-bit TIFF as alpha, even if it is near infrared.
    """
    thresholds = {}
    for number, role in zip(dataset.indexes, dataset.colorinterp, strict=True):
        if role != ColorInterp.alpha or dataset.count == 1:
            continue
        windows = get_sample_windows(dataset.shape)
        samples = [dataset.read(number, window=to_rasterio_window(window)) for window in windows]
        threshold = infer_alpha_threshold(samples, is_lossy)
        if threshold is not None or dataset.driver == "PNG":
            thresholds[number] = threshold or 0
    return thresholds


def _is_lossy(dataset: DatasetReader) -> bool:
    if dataset.driver == "VRT":  # a mosaic's parts are normally compressed alike
        for path in dataset.files[1:][-1:]:
            with suppress(InputError), translate_read_errors(path), open_dataset(path) as part:
                return part.driver != "VRT" and _is_lossy(part)
    reversibility = dataset.get_tag_item("COMPRESSION_REVERSIBILITY", "IMAGE_STRUCTURE")
    compression = dataset.tags(ns="IMAGE_STRUCTURE").get("COMPRESSION", "")
    is_jpeg = dataset.driver == "JPEG" or compression in ("JPEG", "YCbCr JPEG")
    return bool(is_jpeg or reversibility == "LOSSY")
