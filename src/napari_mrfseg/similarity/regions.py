"""Regions of an image, from labels, masks or shapes.

Where a region has no pixels, these functions return the reason as a string in its place.
"""

from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
from scipy.ndimage import find_objects

from napari_mrfseg._typing import Array, Mask, PlaneLike
from napari_mrfseg.arrays.windows import Window
from napari_mrfseg.errors import InputError
from napari_mrfseg.images.alignment import PixelGrid, align_class_ids, align_to_grid
from napari_mrfseg.images.layers import ShapeRecord
lazy from napari_mrfseg.images import shapes

type RegionsLike = PlaneLike | Sequence[PlaneLike]  # labels, shapes, or one mask per region

MAX_REGIONS = 5000  # their distance matrix takes 200 MB
MIN_SHAPE_AREA = 4  # in pixels; a smaller shape can lie between pixel centres


class Region(NamedTuple):
    """A bounding window, and the mask of the region's pixels in it."""

    window: Window
    inside: Mask


def validate_region_count(count: int) -> None:
    """Raise `InputError` if `count` exceeds `MAX_REGIONS`."""
    if count > MAX_REGIONS:
        raise InputError(
            f"There are {count} regions and the limit is {MAX_REGIONS}. Compare fewer at a time."
        )


def extract_regions(grid: PixelGrid, regions: RegionsLike) -> dict[int, Region | str]:
    """Return regions by ID, from labels or from a sequence of masks, which count from 1."""
    if isinstance(regions, list | tuple) or tuple(getattr(regions, "shape", ())[1:]) == grid.shape:
        return _extract_from_masks(grid, cast(Sequence[PlaneLike], regions))
    return _extract_from_labels(grid, cast(PlaneLike, regions))


def rasterise_region(shape: ShapeRecord, to_pixels: Array, grid: PixelGrid) -> Region | str:
    """Return the pixels inside `shape`. `to_pixels` is the transform from its layer to `grid`."""
    shape_type, _, _ = shape
    if shape_type in shapes.LINE_TYPES:
        return "a line"
    polygon = shapes.shape_to_polygon(shape, to_pixels)
    region = Region(*shapes.rasterise_polygon(polygon, grid.shape))
    if region.inside.any():
        return region
    is_outside = polygon.area >= MIN_SHAPE_AREA or not region.inside.size
    return "outside the image" if is_outside else "too small"


def create_square_region(centre: tuple[int, int], size: int, shape: tuple[int, int]) -> Region:
    """Return a square of `size` at `centre`, shifted and cropped to fit an image of `shape`."""
    height = min(size, shape[0])
    width = min(size, shape[1])
    top = min(max(centre[0] - size // 2, 0), shape[0] - height)
    left = min(max(centre[1] - size // 2, 0), shape[1] - width)
    window = slice(top, top + height), slice(left, left + width)
    return Region(window, np.ones((height, width), bool))


def _extract_from_masks(grid: PixelGrid, masks: Sequence[PlaneLike]) -> dict[int, Region | str]:
    validate_region_count(len(masks))
    regions: dict[int, Region | str] = {}
    for region_id, mask in enumerate(masks, 1):
        inside = align_to_grid(mask, grid, "masks")[:, :] != 0
        windows = find_objects(inside.view(np.uint8))
        regions[region_id] = Region(windows[0], inside[windows[0]].copy()) if windows else "empty"
    return regions


def _extract_from_labels(grid: PixelGrid, source: PlaneLike) -> dict[int, Region | str]:
    aligned = align_class_ids(source, grid, "regions")
    try:
        labels = aligned[:, :]
    except InputError as error:
        raise InputError(
            "The regions hold negative, fractional or huge values. Number them 1, 2, 3 and so on, "
            "with 0 elsewhere."
        ) from error
    max_label = int(labels.max())
    if max_label <= MAX_REGIONS:
        region_ids: Array = np.arange(max_label + 1)
    else:  # sparse IDs, such as parcel numbers
        region_ids = np.union1d(labels, [0])
        validate_region_count(len(region_ids) - 1)
        labels = np.searchsorted(region_ids, labels)
    return {
        int(region_ids[index]): Region(window, labels[window] == index)
        for index, window in enumerate(find_objects(labels), 1)
        if window
    }
