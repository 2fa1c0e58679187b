"""Find the parts of a border that project into the frame: fiducial marks, corners and labels."""

import numpy as np
lazy import shapely
lazy from scipy import ndimage

from napari_mrfseg._typing import Floats, Mask
from napari_mrfseg.preprocessing.border.edges import Edge, get_side_views

MAX_MARK_DEPTH = 0.1  # from the nearest edge, as a fraction of the frame size
MIN_MARK_DEPTH = 0.01
MAX_MARK_OFFSET = 0.03  # from a corner or the middle of a side, likewise
MAX_MARK_LENGTH = 0.35  # along a side, likewise
MIN_LABEL_LENGTH = 0.05
# Of a mark over the film, in normalised levels. A tighter one separates marks from dark ground.
LEVEL_TOLERANCES = (0.08, 0.04, 0.02)
MAX_FILM_VARIATION = 0.25  # of the level along one side
MIN_MARK_CONTRAST = 0.05
TEXT_SIZE = 9  # overview pixels
EDGE_CLEARANCE = 1.5  # overview pixels inside an edge that may still be mixed with film


def find_marks(levels: Floats, edges: list[Edge | None]) -> shapely.Geometry:
    """Return the marks in the normalised overview `levels`, in its (row, column) coordinates.

    A mark is a small region at the film's level that touches an edge. It lies at a corner or at
    the middle of a side, or is rectangular. Any other dark region is water or shadow.
    """
    distances = _compute_edge_distances(levels.shape, edges)
    nearest_distances = distances.min(axis=0)
    frame_size = float(min(distances[:2, 0, 0].sum(), distances[2:, 0, 0].sum()))
    excess = levels - _interpolate_film_level(levels, edges, distances)
    is_frame = nearest_distances >= EDGE_CLEARANCE
    is_near_edge = nearest_distances < EDGE_CLEARANCE + 2
    marks = np.zeros(levels.shape, bool)
    for tolerance in LEVEL_TOLERANCES:
        # A majority filter removes grain, and thin shadows that would join a mark to the ground.
        is_dark = ndimage.uniform_filter(excess < tolerance, 3, np.float32) > 0.5
        is_dark |= excess < tolerance / 2  # keeps the film between the letters of a label
        components, _ = ndimage.label(is_dark & is_frame)
        windows = ndimage.find_objects(components)
        for component_id in np.setdiff1d(components[is_near_edge], 0):
            window = tuple(
                slice(max(span.start - 2, 0), span.stop + 2) for span in windows[component_id - 1]
            )
            component = components[window] == component_id
            if not _is_mark(distances[:, *window][:, component], frame_size):
                continue
            # A mark ends abruptly, whereas dark ground fades across the threshold.
            surround = ndimage.maximum_filter(component, 5) & ~component & is_frame[window]
            threshold = np.median(excess[window][component]) + max(2 * tolerance, MIN_MARK_CONTRAST)
            if (excess[window][surround] > threshold).sum() > surround.sum() / 2:
                marks[window] |= component
    # Close each mark over its text, cover its blurred rim, and join it to the border.
    rims = ndimage.minimum_filter(ndimage.maximum_filter(marks, TEXT_SIZE + 2), TEXT_SIZE)
    return _polygonize(rims | (ndimage.maximum_filter(marks, 9) & ~is_frame))


def _compute_edge_distances(shape: tuple[int, ...], edges: list[Edge | None]) -> Floats:
    """Return each pixel's distance inside each edge, as an array of shape (4, rows, cols)."""
    distances = np.empty((4, *shape), np.float32)
    for index, edge in enumerate(edges):
        view = get_side_views(distances[index])[index]
        size, length = view.shape
        depths = edge.compute_depths(length) if edge else -EDGE_CLEARANCE
        view[:] = np.arange(size)[:, None] - depths
    return distances


def _interpolate_film_level(levels: Floats, edges: list[Edge | None], distances: Floats) -> Floats:
    """Extend the level just outside the edges into the frame, by inverse distance weighting."""
    totals = np.zeros_like(levels)
    weights = np.zeros_like(levels)
    for index, edge in enumerate(edges):
        if edge is None or edge.contrast < 0:
            continue
        view = get_side_views(levels)[index]
        length = view.shape[1]
        depths = np.rint(edge.compute_depths(length) - 3).astype(np.intp).clip(0)
        samples = view[depths, np.arange(length)]
        samples[~(np.abs(samples - edge.film_level) < MAX_FILM_VARIATION)] = edge.film_level
        profile = ndimage.median_filter(samples, length // 10)
        weight = 1 / np.maximum(distances[index], 1) ** 2
        totals += weight * (profile if index < 2 else profile[:, None])
        weights += weight
    totals /= weights
    return totals


def _is_mark(distances: Floats, frame_size: float) -> bool:
    """Classify a dark component by its pixels' `distances` to the edges, of shape (4, pixels)."""
    if not MIN_MARK_DEPTH <= distances.min(axis=0).max() / frame_size <= MAX_MARK_DEPTH:
        return False
    if np.ptp(distances, axis=1).max() > MAX_MARK_LENGTH * frame_size:
        return False
    side = int(distances.mean(axis=1).argmin())
    from_start, from_end = distances[2:] if side < 2 else distances[:2]
    max_offset = MAX_MARK_OFFSET * frame_size
    is_at_corner = min(from_start.min(), from_end.min()) < max_offset
    is_at_middle = abs((from_start - from_end).mean()) / 2 < max_offset
    if is_at_corner or is_at_middle:
        return True
    positions = (from_start - from_start.min()).astype(np.intp)
    depths = np.zeros(positions.max() + 1)
    np.maximum.at(depths, positions, distances[side])
    is_rectangular = (np.abs(depths - np.median(depths)) <= 1).mean() > 0.7
    return bool(is_rectangular and len(depths) >= MIN_LABEL_LENGTH * frame_size)


def _polygonize(mask: Mask) -> shapely.Geometry:
    """Return the union of the pixels of `mask`, simplified to within one pixel."""
    mask = np.pad(mask, (0, 1), "edge")  # the last samples lie short of the image's far edges
    rows, cols = np.nonzero(np.diff(mask, axis=1, prepend=False, append=False))
    runs = shapely.box(rows[::2] - 0.5, cols[::2] - 0.5, rows[::2] + 0.5, cols[1::2] - 0.5)
    return shapely.union_all(runs).simplify(0.8)
