"""Detect the border of a scanned film frame, on an image of any size."""

import numpy as np
lazy import shapely

from napari_mrfseg._typing import Array, Floats
from napari_mrfseg.images.windowed_image import WindowedImage
from napari_mrfseg.preprocessing.border.edges import (
    MIN_STEP,
    Edge,
    find_frame_edges,
)
from napari_mrfseg.preprocessing.border.geometry import (
    Border,
    create_image_outline,
    get_overview_stride,
)
from napari_mrfseg.preprocessing.border.levels import (
    LevelScale,
    compute_valid_luminance,
    estimate_scales,
    read_side,
)
from napari_mrfseg.preprocessing.border.marks import find_marks
from napari_mrfseg.preprocessing.border.screening import may_have_border

MIN_IMAGE_SIZE = 48  # of the overview
MAX_WINDOW_SIZE = 2048  # a larger image is screened first, and read window by window
LEVEL_SAMPLE_COUNT = 4096
REFINEMENT_WINDOW_COUNT = 16  # per side
MIN_REFINEMENT_COUNT = 5


def detect_border(image: WindowedImage) -> Border | None:
    """Detect a dark border on any side of `image`, or a white one on at least three.

    Returns
    -------
    Border or None
        Everything outside the frame's edges, and the fiducial marks. None if there is no border.
    """
    stride = get_overview_stride(image.shape)
    if min(image.shape) < MIN_IMAGE_SIZE * stride:
        return None
    if max(image.shape) > MAX_WINDOW_SIZE and not may_have_border(image):
        return None
    overview = _read_overview(image, stride)
    step = max(int((overview.size / LEVEL_SAMPLE_COUNT) ** 0.5), 1)
    sample = overview[::step, ::step]
    centre = sample[tuple(slice(size // 4, size - size // 4) for size in sample.shape)]
    for scale in estimate_scales(sample, centre):
        levels = scale.normalise(overview)
        edges = find_frame_edges(levels, scale.ground_black, stride, scale.min_side_count)
        if edges and any(edges):
            return Border(image.shape, _build_outline(image, scale, levels, edges))
    return None


def _read_overview(image: WindowedImage, stride: int) -> Floats:
    """Read the luminance of every `stride`-th row and column, with NaN for invalid pixels."""
    height, width = image.shape
    size = -(-MAX_WINDOW_SIZE // stride) * stride

    def read_block(top: int, left: int) -> Floats:
        window = np.s_[top : min(top + size, height), left : min(left + size, width)]
        pixels, valid = image.read(window)
        return compute_valid_luminance(pixels[::stride, ::stride], valid[::stride, ::stride])

    lefts = range(0, width, size)
    return np.block([[read_block(top, left) for left in lefts] for top in range(0, height, size)])


def _build_outline(
    image: WindowedImage, scale: LevelScale, levels: Floats, edges: list[Edge | None]
) -> Array:
    """Cut the half-plane outside each edge, and the marks, from the image's rectangle."""
    stride = get_overview_stride(image.shape)
    frame = shapely.Polygon(create_image_outline(image.shape))
    for side, edge in enumerate(edges):
        if edge:
            size = image.shape[side // 2]
            length = image.shape[1 - side // 2]
            intercept, slope = _refine_edge(image, scale, side, edge)
            positions = np.array([-1, length, length, -1])
            depths = np.append(intercept - 0.5 + slope * positions[:2], [size, size])
            corners = np.column_stack([size - 1 - depths if side % 2 else depths, positions])
            frame &= shapely.Polygon(corners if side < 2 else corners[:, ::-1])
    frame -= shapely.transform(find_marks(levels, edges), lambda points: points * stride)
    largest = max(shapely.get_parts(frame), key=shapely.area)
    return np.array(largest.exterior.simplify(0.25).coords[:-1])


def _refine_edge(
    image: WindowedImage, scale: LevelScale, side: int, edge: Edge
) -> tuple[float, float]:
    """Locate `edge` at full resolution. Return the intercept and slope of its first ground."""
    stride = get_overview_stride(image.shape)
    size = image.shape[side // 2]
    length = image.shape[1 - side // 2]
    # Subsampling starts at the top left, so the far sides' first samples lie further in.
    skipped = (size - 1) % stride * (side % 2)
    intercept = (edge.depth - 0.5) * stride + 0.5 + skipped - edge.slope * length / 2
    radius = 2 * stride + 4
    run_length = 4 * min(stride, 4)
    points = []
    starts = np.linspace(0.15 * length, 0.85 * length - run_length, REFINEMENT_WINDOW_COUNT)
    for start in starts.astype(int).tolist():
        expected_depth = intercept + edge.slope * start
        first_depth = max(int(expected_depth) - radius, 0)
        depths = slice(first_depth, first_depth + 2 * radius)
        strip = read_side(image, side, depths, slice(start, start + run_length))
        offset = _locate_step(scale.normalise(strip).mean(axis=1) * np.copysign(1, edge.contrast))
        if offset is not None and abs(first_depth + offset - expected_depth) <= stride + 2:
            points.append((start + (run_length - 1) / 2, first_depth + offset))
    if len(points) < MIN_REFINEMENT_COUNT:
        return intercept + stride / 2, edge.slope
    positions, step_depths = np.transpose(points)
    half = len(points) // 2
    slope = np.median(
        (step_depths[-half:] - step_depths[:half]) / (positions[-half:] - positions[:half])
    )
    # An upper quantile keeps a slightly curved edge outside the frame.
    intercepts = np.sort(step_depths - slope * positions)
    return float(intercepts[len(points) * 2 // 3]), float(slope)


def _locate_step(profile: Floats) -> int | None:
    """Return the index at which `profile` has completed most of an upward step, if it has one."""
    totals = profile.cumsum()
    outer_counts = np.arange(1, len(profile))
    inner_counts = outer_counts[::-1]
    outer_means = totals[:-1] / outer_counts
    steps = (totals[-1] - totals[:-1]) / inner_counts - outer_means
    split = int((steps * np.sqrt(outer_counts * inner_counts)).argmax())  # least squares
    if not steps[split] > 2 * MIN_STEP:  # also if the profile has NaN
        return None
    is_ground = profile[split:] > outer_means[split] + 0.6 * steps[split]
    return split + int(is_ground.argmax())
