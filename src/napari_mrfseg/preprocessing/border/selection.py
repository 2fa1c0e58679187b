"""Select the border of an image: the user's outline or the detected one, plus the margin."""

import numpy as np
lazy from scipy import ndimage

from napari_mrfseg.errors import InputError
from napari_mrfseg.images.windowed_image import WindowedImage
from napari_mrfseg.preprocessing.border.detection import detect_border
from napari_mrfseg.preprocessing.border.geometry import (
    Border,
    create_image_outline,
    get_overview_stride,
    scale_outline,
)
from napari_mrfseg.validation import MIN_CLASS_PIXELS, format_shape


def resolve_border(
    image: WindowedImage, *, enabled: bool, margin: int
) -> tuple[Border | None, Border | None]:
    """Determine which pixels of `image` are excluded from training and mapping.

    Parameters
    ----------
    image : WindowedImage
        Its `frame_outline`, if set, replaces detection. Its annotations can veto a detected border.
    enabled : bool
        If false, the image has no border, and only `margin` applies.
    margin : int
        Full-resolution pixels to exclude at each image edge.

    Returns
    -------
    border : Border or None
        The scan border alone.
    excluded : Border or None
        The union of the scan border and the margin.
    """
    border = _select_border(image) if enabled else None
    if not margin:
        return border, border
    reduced_margin = -(-margin // image.reduction)
    height, width = image.shape
    if 2 * reduced_margin >= min(height, width):
        size = format_shape((height * image.reduction, width * image.reduction))
        raise InputError(
            f"A margin of {margin} pixels leaves nothing of an image of {size}. Give a smaller one."
        )
    outline = border.outline if border else create_image_outline(image.shape)
    return border, Border(image.shape, outline, reduced_margin)


def _select_border(image: WindowedImage) -> Border | None:
    if image.frame_outline is not None:
        return Border(image.shape, scale_outline(image.frame_outline, 1 / image.reduction))
    border = detect_border(image)
    return None if border is None or _is_annotated(border, image) else border


def _is_annotated(border: Border, image: WindowedImage) -> bool:
    """Test whether a stroke lies mostly in `border`, or strokes cover most of `border`."""
    stride = get_overview_stride(image.shape)
    height, width = (-(-size // stride) for size in image.shape)
    # Annotated pixels per overview cell: row 0 counts the frame, row 1 the border.
    counts = np.zeros((2, height * width), np.int64)
    for rows, cols in image.iter_annotated_pixels():
        in_border = border.contains(rows, cols).astype(np.intp)
        np.add.at(counts, (in_border, rows // stride * width + cols // stride), 1)
    if not counts[1].any():
        return False
    annotated = counts.any(axis=0).reshape(height, width)
    stroke_ids = ndimage.label(annotated, np.ones((3, 3)))[0].ravel()
    frame_counts, border_counts = (np.bincount(stroke_ids, weights) for weights in counts)
    is_border_stroke = (border_counts > frame_counts) & (border_counts >= MIN_CLASS_PIXELS)
    border_area = border.area_fraction * image.shape[0] * image.shape[1]
    return bool(is_border_stroke.any() or 2 * border_counts.sum() > border_area)
