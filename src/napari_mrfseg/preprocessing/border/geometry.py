"""The border of a scanned frame: all pixels outside the frame's outline."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
lazy import shapely

from napari_mrfseg._typing import Array, Mask
from napari_mrfseg.errors import InputError

OVERVIEW_SIZE = 512  # maximum height and width of an overview, in pixels
MAX_VERTEX_COUNT = 10_000
MAX_COORDINATE = 1e9


@dataclass(frozen=True, eq=False)
class Border:
    """The pixels of an image that lie outside a polygon, or within a margin of the image edge.

    Attributes
    ----------
    shape : tuple of int
        The image's (rows, cols).
    outline : array of shape (vertices, 2)
        The frame as (row, column) vertices. Integer coordinates are pixel centres.
    margin : int
        Pixels excluded at each image edge, even inside `outline`.
    """

    shape: tuple[int, int]
    outline: Array
    margin: int = 0

    def compute_mask(self, shape: tuple[int, ...], origin: tuple[int, int] = (0, 0)) -> Mask:
        """Return the border mask of the window of `shape` whose first pixel is at `origin`."""
        rows = np.arange(origin[0], origin[0] + shape[0])
        cols = np.arange(origin[1], origin[1] + shape[1])
        return self.contains(rows[:, None], cols)

    def contains(self, rows: Array, cols: Array) -> Mask:
        """Test which pixels belong to the border. `rows` and `cols` broadcast together."""
        crossings = self._row_crossings[rows]
        cols = cols.astype(np.int32)
        mask = np.ones(np.broadcast_shapes(rows.shape, cols.shape), bool)
        for index in range(crossings.shape[-1]):  # the even-odd rule
            mask ^= crossings[..., index] <= cols
        return mask

    def compute_overview(self, max_size: int) -> tuple[Mask, int]:
        """Return the border mask subsampled to at most `max_size` a side, and the stride."""
        height, width = self.shape
        stride = -(-max(height, width) // max_size)
        return self.contains(*np.ogrid[:height:stride, :width:stride]), stride

    @property
    def area_fraction(self) -> float:
        """The fraction of the image's pixels that belong to the border."""
        crossings = self._row_crossings
        frame_area = (crossings[:, 1::2] - crossings[:, ::2]).sum(dtype=np.int64)
        return float(1 - frame_area / (self.shape[0] * self.shape[1]))

    @cached_property
    def frame_bounds(self) -> tuple[int, int, int, int]:
        """The frame's median top, bottom, left and right, as slice bounds."""
        col_crossings = _compute_crossings(self.outline[:, ::-1], self.shape[::-1], self.margin)
        return *_compute_median_span(col_crossings), *_compute_median_span(self._row_crossings)

    @cached_property
    def _row_crossings(self) -> Array:
        return _compute_crossings(self.outline, self.shape, self.margin)


def _compute_crossings(outline: Array, shape: tuple[int, ...], margin: int) -> Array:
    """Scan-convert `outline`: per row, the sorted start and stop columns of its interior runs.

    Rows with fewer runs than others are padded with empty runs at the right margin.
    """
    height, width = shape
    starts = outline
    ends = np.roll(outline, -1, axis=0)
    row_ranges = np.ceil(np.sort([starts[:, 0], ends[:, 0]], axis=0)).clip(margin, height - margin)
    first_rows, stop_rows = row_ranges.astype(np.intp)
    row_counts = stop_rows - first_rows
    edges = np.repeat(np.arange(len(outline)), row_counts)
    rows = np.arange(len(edges)) + (stop_rows - row_counts.cumsum())[edges]
    directions = (ends - starts)[edges]
    cols = starts[edges, 1] + (rows - starts[edges, 0]) * directions[:, 1] / directions[:, 0]
    order = np.lexsort((cols, rows))
    rows = rows[order]
    ranks = np.arange(len(rows)) - np.searchsorted(rows, rows)
    crossings = np.full((height, ranks.max(initial=1) + 1), width - margin, np.int32)
    crossings[rows, ranks] = np.ceil(cols[order]).clip(margin, width - margin)
    return crossings


def _compute_median_span(crossings: Array) -> tuple[int, int]:
    """Return the median first start and last stop over the rows that have a run."""
    starts = crossings[:, ::2]
    stops = crossings[:, 1::2]
    is_run = stops > starts
    has_run = is_run.any(axis=1)
    if not has_run.any():
        return 0, 0
    last_stops = (stops * is_run).max(axis=1)
    return int(np.median(starts[has_run, 0])), int(np.median(last_stops[has_run]))


def create_image_outline(shape: tuple[int, ...]) -> Array:
    """Return the rectangle that encloses every pixel of an image of `shape`."""
    corners: Array = np.array([(0, 0), (0, shape[1]), shape[:2], (shape[0], 0)], np.float64)
    return corners - 0.5


def scale_outline(outline: Array, factor: float) -> Array:
    """Convert `outline` to a pixel grid that is `factor` times finer."""
    return (outline + 0.5) * factor - 0.5


def validate_outline(vertices: ArrayLike, shape: tuple[int, ...]) -> Array:
    """Return a read-only float copy of `vertices`, a frame outline for an image of `shape`.

    Raises
    ------
    InputError
        Unless `vertices` is a simple polygon of (row, column) pairs that overlaps the image.
    """
    try:
        outline = np.array(vertices, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError("frame_outline must be an array of (row, column) vertices.") from error
    if outline.ndim != 2 or outline.shape[1] != 2 or not 3 <= len(outline) <= MAX_VERTEX_COUNT:
        raise InputError(
            f"frame_outline has shape {outline.shape}, but must have 3 to {MAX_VERTEX_COUNT} "
            "(row, column) vertices."
        )
    if not (np.abs(outline) < MAX_COORDINATE).all():
        raise InputError(f"frame_outline must have finite coordinates under {MAX_COORDINATE:g}.")
    polygon = shapely.Polygon(outline)
    if not polygon.is_valid:
        raise InputError(
            "frame_outline intersects itself or has no area. Order its vertices around the frame."
        )
    if polygon.intersection(shapely.box(-0.5, -0.5, shape[0] - 0.5, shape[1] - 0.5)).area < 1:
        raise InputError(
            f"frame_outline encloses no pixel of the image, which has shape {tuple(shape[:2])}. "
            "Give its vertices as (row, column), in pixels."
        )
    outline.flags.writeable = False
    return outline


def describe_border(area_fraction: float) -> str:
    """Describe a border that covers `area_fraction` of the image; empty if that is 0."""
    return (
        f"A black border, {area_fraction:.0%} of the image, is left out." if area_fraction else ""
    )


def get_overview_stride(shape: tuple[int, ...]) -> int:
    """Return the stride that subsamples an image of `shape` to at most `OVERVIEW_SIZE` a side."""
    return max(-(-max(shape[:2]) // OVERVIEW_SIZE), 1)
