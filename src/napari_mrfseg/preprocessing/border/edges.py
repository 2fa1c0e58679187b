"""Find the straight edges of a film frame in an overview.

A camera's gate leaves four straight edges with one rotation. Just outside each is unexposed film,
which is smooth and no brighter than the darkest ground. Further out there may be anything:
instruments, text, clamps, the scanner's margin. Water and shadow are dark and smooth too, so the
fewer sides have such an edge, the stricter the criteria for each.

Sides are indexed top, bottom, left, right. Depth is the distance from a side's image edge.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from napari_mrfseg._typing import Array, Floats

MAX_DEPTH = 0.25  # as a fraction of the image size
MAX_SLOPE = 0.09  # 5 degrees
SLOPE_TOLERANCE = 0.015  # between the edges of one frame
ROTATION_SIGNS = (1, -1, -1, 1)  # converts between a side's slope and the frame's rotation
SEGMENT_COUNT = 48  # depth profiles per side
END_FRACTION = 0.15  # ignored at both ends of a side, where the adjacent borders lie
# Levels are normalised: 0 is the image's black, and 1 the white of its centre.
MIN_STEP = 0.015
SMOOTHNESS_TOLERANCE = 0.03
MAX_GRAIN = 0.025  # by which grain may differ between adjacent segments, at the median
FILM_LEVEL_TOLERANCE = 0.2  # uneven film may exceed the darkest ground by this much
MAX_FILM_LEVEL = 0.5
MIN_MARGIN_LEVEL = 0.9
OUTER_SAMPLES = 4  # profile samples that a step detector reads on the film side
INNER_SAMPLES = 7  # and on the ground side
MIN_ABRUPTNESS = 5  # ratio of a step to the rise just before it
SIDE_LEVEL_TOLERANCE = 0.1  # of the film on one side over that on the confirmed sides
OVERRIDE_SUPPORT = 0.5  # an edge with this support replaces any edge further out


class Edge(NamedTuple):
    """A line at which film changes to ground, in overview pixels."""

    depth: float  # of the first ground pixel, at the middle of the side
    slope: float
    film_level: float
    support: float = 0  # fraction of segments with an upward step, less those with a downward one
    leakage: float = 0  # fraction of segments that are not dark just outside the line
    contrast: float = 0  # median step height; negative at a white margin
    uniformity: float = 0  # fraction of the area outside the line that is smooth along the side
    purity: float = 0  # fraction of that area that is film, white margin or invalid

    def compute_depths(self, length: int) -> Array:
        """Return the line's depth at each of the `length` pixels of its side."""
        return self.depth + self.slope * (np.arange(length) - (length - 1) / 2)


class Criteria(NamedTuple):
    """What the best of `side_count` parallel edges must satisfy for them to form a border."""

    side_count: int
    min_support: float
    max_leakage: float
    min_contrast: float
    min_uniformity: float
    min_purity: float
    max_slope: float  # rotating a scan further would bring other sides into view
    max_level_excess: float  # of the film over the darkest ground
    min_depth: float  # as a fraction of the image size


# Every edge that counts must satisfy the first entry.
FRAME_CRITERIA = (
    Criteria(
        side_count=3,
        min_support=0.4,
        max_leakage=0.25,
        min_contrast=0.03,
        min_uniformity=0.5,
        min_purity=0.2,
        max_slope=MAX_SLOPE,
        max_level_excess=FILM_LEVEL_TOLERANCE,
        min_depth=0,
    ),
    Criteria(
        side_count=2,
        min_support=0.7,
        max_leakage=0.15,
        min_contrast=0.08,
        min_uniformity=0.7,
        min_purity=0.6,
        max_slope=MAX_SLOPE,
        max_level_excess=0.05,
        min_depth=0.01,
    ),
    Criteria(
        side_count=1,
        min_support=0.8,
        max_leakage=0.05,
        min_contrast=0.15,
        min_uniformity=0.7,
        min_purity=0.7,
        max_slope=0.04,
        max_level_excess=-0.03,
        min_depth=0.025,
    ),
)
MIN_PARTIAL_FRAME_SIZE = 200  # pixels; in a smaller image, one shadow can span a side
MIN_DEPTH_PIXELS = 4  # at full resolution; narrower dark lines are sensor or resampling artefacts


def get_side_views(image: Array) -> list[Array]:
    """Return views of `image` with the top, bottom, left and right side in row 0."""
    transposed = image.swapaxes(0, 1)
    return [image, image[::-1], transposed, transposed[::-1]]


def compute_film_limit(ground_black: float) -> float:
    """Return the highest level that film can have, given the level of the darkest ground."""
    return min(ground_black + FILM_LEVEL_TOLERANCE, MAX_FILM_LEVEL)


def get_profile_length(size: int) -> int:
    """Return the number of samples in a depth profile of an overview of `size`."""
    return int(MAX_DEPTH * size) + INNER_SAMPLES


def has_edge(profiles: Floats, positions: Array, size: int, ground_black: float) -> bool:
    """Test whether a few depth `profiles`, at `positions` from a side's middle, cross one edge."""
    side = _Side.from_profiles(profiles, positions, size, compute_film_limit(ground_black))
    edge = side.find_edge(OVERRIDE_SUPPORT)
    return edge is not None and _meets_criteria(edge, FRAME_CRITERIA[0], ground_black, size)


def find_frame_edges(
    levels: Floats, ground_black: float, stride: int, min_side_count: int
) -> list[Edge | None] | None:
    """Find the edge on each side of the overview `levels`, or return None if it has no border.

    `levels` is normalised, NaN where invalid, and subsampled by `stride`.
    """
    if min(levels.shape) * stride < MIN_PARTIAL_FRAME_SIZE:
        min_side_count = max(min_side_count, FRAME_CRITERIA[0].side_count)
    film_limit = compute_film_limit(ground_black)
    sides: list[_Side] = []
    candidates: list[Edge | None] = []
    for view in get_side_views(levels):
        sides.append(_Side.from_view(view, film_limit))
        candidates.append(sides[-1].find_edge(FRAME_CRITERIA[0].min_support))
        if 4 - candidates.count(None) < min_side_count:
            return None
    plausible = [
        (edge, edge.slope * sign, side.size)
        for edge, sign, side in zip(candidates, ROTATION_SIGNS, sides, strict=True)
        if edge
        and edge.depth * stride >= MIN_DEPTH_PIXELS
        and _meets_criteria(edge, FRAME_CRITERIA[0], ground_black, side.size)
    ]
    for edge, rotation, size in sorted(plausible, key=lambda item: -item[0].support):
        parallel = [
            other for other, angle, _ in plausible if abs(angle - rotation) <= SLOPE_TOLERANCE
        ]
        if any(
            len(parallel) >= max(criteria.side_count, min_side_count)
            and _meets_criteria(edge, criteria, ground_black, size)
            for criteria in FRAME_CRITERIA
        ):
            film_level = max(other.film_level for other in parallel)
            film_limit = min(film_limit, film_level + SIDE_LEVEL_TOLERANCE)
            return _complete_frame(levels, film_limit, rotation, len(parallel))
    return None


def _meets_criteria(edge: Edge, criteria: Criteria, ground_black: float, size: int) -> bool:
    return (
        edge.support >= criteria.min_support
        and edge.leakage <= criteria.max_leakage
        and edge.contrast >= criteria.min_contrast
        and edge.uniformity >= criteria.min_uniformity
        and edge.purity >= criteria.min_purity
        and abs(edge.slope) <= criteria.max_slope
        and edge.depth >= criteria.min_depth * size
        and edge.film_level <= ground_black + criteria.max_level_excess
    )


def _complete_frame(
    levels: Floats, film_limit: float, rotation: float, confirmed_count: int
) -> list[Edge | None]:
    """Search every side again at the known `rotation`, which admits weaker edges."""
    sides = [_Side.from_view(view, film_limit) for view in get_side_views(levels)]
    min_support = 0.2 if confirmed_count >= 3 else 0.35
    edges = [
        side.find_edge(min_support, rotation * sign)
        for side, sign in zip(sides, ROTATION_SIGNS, strict=True)
    ]
    film_edges = [edge for edge in edges if edge]
    if not film_edges:
        return edges
    depth, film_level = np.median([(edge.depth, edge.film_level) for edge in film_edges], axis=0)
    for index, view in enumerate(get_side_views(levels)):
        slope = rotation * ROTATION_SIGNS[index]
        if edges[index] is None and len(film_edges) == 3:
            # Water as dark as the film can hide a whole edge. Assume the others' median depth.
            outer_levels = sides[index].profiles[: int(depth) + INNER_SAMPLES]
            if (np.abs(outer_levels - film_level) < SMOOTHNESS_TOLERANCE).mean() > 0.7:
                edges[index] = Edge(depth, slope, film_level)
        if edges[index] is None:
            # A trimmed frame borders directly on the scanner's white margin.
            margin_side = _Side.from_view(1 - view, 1 - MIN_MARGIN_LEVEL)
            if edge := margin_side.find_edge(OVERRIDE_SUPPORT, slope):
                edges[index] = edge._replace(film_level=film_level, contrast=-edge.contrast)
    return edges


@dataclass(frozen=True)
class _Side:
    """Step responses of one side. Arrays have shape (depths, segments)."""

    size: int  # of the overview, perpendicular to the side
    positions: Array  # of the segments, relative to the middle of the side
    profiles: Floats
    outer_levels: Floats
    steps: Floats
    ramps: Floats  # the rise just before each step
    votes: Array  # 1 for a step up from film, -1 for a step down from its level, otherwise 0
    film_limit: float
    smoothness_tolerance: float

    @classmethod
    def from_view(cls, view: Floats, film_limit: float) -> _Side:
        size, length = view.shape
        start = int(END_FRACTION * length)
        segment_length = max(round((length - 2 * start) / SEGMENT_COUNT), 1)
        segment_count = (length - 2 * start) // segment_length
        band = view[: get_profile_length(size), start : start + segment_count * segment_length]
        positions = start + (np.arange(segment_count) + 0.5) * segment_length - length / 2
        return cls.from_profiles(
            _average_segments(band, segment_length), positions, size, film_limit
        )

    @classmethod
    def from_profiles(
        cls, profiles: Floats, positions: Array, size: int, film_limit: float
    ) -> _Side:
        depth_count = len(profiles) - INNER_SAMPLES
        padded = np.concatenate([profiles[:1].repeat(OUTER_SAMPLES, axis=0), profiles])

        def shift(offset: int) -> Floats:
            return padded[OUTER_SAMPLES + offset :][:depth_count]

        # Offset -1 is skipped, because blur mixes film and ground there.
        outer = (shift(-2) + shift(-3)) / 2
        steps = (shift(0) + shift(1)) / 2 - outer
        # Ground stays brighter than film; a road or a scratch does not.
        far_steps = (shift(4) + shift(5) + shift(6)) / 3 - outer
        ramps = shift(-2) - shift(-4)
        # The smoothest depth shows the grain of the film.
        segment_differences = np.sort(_compute_roughness(profiles), axis=1)
        grain = np.fmin.reduce(segment_differences[:, len(positions) // 2], initial=MAX_GRAIN)
        tolerance = SMOOTHNESS_TOLERANCE + 2 * float(grain)
        roughness = np.maximum(np.abs(shift(-2) - shift(-3)), _compute_roughness(outer))
        is_film = (outer <= film_limit) & (roughness < tolerance + 0.1 * steps)
        is_rising = is_film & (np.minimum(steps, far_steps) > MIN_STEP)
        votes = is_rising.astype(np.int8) - ((outer <= film_limit) & (steps < -MIN_STEP))
        return cls(size, positions, profiles, outer, steps, ramps, votes, film_limit, tolerance)

    def find_edge(self, min_support: float, expected_slope: float | None = None) -> Edge | None:
        """Find the innermost well-supported line by a Hough transform of `votes`."""
        if (self.votes > 0).any(axis=0).mean() < min_support:
            return None
        slope_step = 1 / self.positions[-1]
        if expected_slope is None:
            slopes = slope_step * np.arange(-(count := int(MAX_SLOPE / slope_step)), count + 1)
        else:
            slopes = expected_slope + SLOPE_TOLERANCE * np.linspace(-1, 1, 7)
        shifts = np.rint(slopes[:, None] * self.positions).astype(np.intp)
        support = _average_along_lines(self.votes, shifts)
        if support.max() < min_support:
            return None
        leakage = _average_along_lines(self.outer_levels > self.film_limit, shifts)
        mean_steps = _average_along_lines(np.where(self.votes > 0, self.steps, 0), shifts)
        mean_ramps = _average_along_lines(np.where(self.votes > 0, self.ramps, 0), shifts)
        # The gate's edge is abrupt, whereas water brightens gradually towards a shore.
        support[(2 * leakage > support) | (MIN_ABRUPTNESS * mean_ramps > mean_steps)] = 0
        support_by_depth = support.max(axis=0)
        threshold = max(min(float(support_by_depth.max()), OVERRIDE_SUPPORT), min_support)
        depths = np.flatnonzero(support_by_depth >= threshold)
        if not len(depths):
            return None
        # An edge responds at several adjacent depths. Take the strongest line among them.
        nearby = np.s_[:, max(depths[-1] - OUTER_SAMPLES, 0) : depths[-1] + 1]
        scores = support[nearby] + mean_steps[nearby]
        slope_index, offset = np.unravel_index(scores.argmax(), scores.shape)
        depth = nearby[1].start + int(offset)
        line = (depth + shifts[slope_index]).clip(0, len(self.votes) - 1)
        return self._measure_edge(
            line, float(support[slope_index, depth]), float(leakage[slope_index, depth])
        )

    def _measure_edge(self, line: Array, support: float, leakage: float) -> Edge | None:
        """Fit an edge to the steepest rise of each profile near the depths `line`."""
        segments = np.flatnonzero(self.votes[line, np.arange(len(line))] > 0)
        if len(segments) < 2:
            return None
        depths = line[segments]
        film_levels = self.outer_levels[depths, segments]
        steps = self.steps[depths, segments]
        window = (depths + np.arange(-2, 2)[:, None]).clip(0)
        is_ground = self.profiles[window, segments] > film_levels + steps / 2
        first_ground = window[is_ground.argmax(axis=0), np.arange(len(segments))]
        slope, depth = np.polyfit(self.positions[segments], first_ground, 1)
        is_outside = np.arange(len(self.profiles))[:, None] < np.maximum(line - 1, 1)
        is_rough = _compute_roughness(self.profiles) >= self.smoothness_tolerance
        is_ground_level = (self.profiles > self.film_limit) & (self.profiles < MIN_MARGIN_LEVEL)
        return Edge(
            depth=float(depth),
            slope=float(slope),
            film_level=float(np.median(film_levels)),
            support=support,
            leakage=leakage,
            contrast=float(np.median(steps)),
            uniformity=float(1 - is_rough[is_outside].mean()),
            purity=float(1 - is_ground_level[is_outside].mean()),
        )


def _average_segments(band: Floats, segment_length: int) -> Floats:
    """Average each run of `segment_length` columns, ignoring NaN."""
    totals = np.zeros((len(band), band.shape[1] // segment_length), np.float32)
    counts = np.zeros_like(totals)
    for offset in range(segment_length):
        columns = band[:, offset::segment_length]
        is_valid = ~np.isnan(columns)
        np.add(totals, columns, out=totals, where=is_valid)
        counts += is_valid
    with np.errstate(invalid="ignore"):
        totals /= counts
    return totals


def _compute_roughness(profiles: Floats) -> Floats:
    """Return each segment's absolute difference from the next, or for the last, the previous."""
    differences = np.abs(np.diff(profiles, axis=1))
    return np.concatenate([differences, differences[:, -1:]], axis=1)


def _average_along_lines(values: Array, shifts: Array) -> Floats:
    """Average `values` along lines given as depth `shifts` of shape (slopes, segments).

    Returns an array of shape (slopes, depths). Samples beyond the profiles count as 0.
    """
    depth_count, segment_count = values.shape
    padding = int(np.abs(shifts).max())
    padded = np.zeros((segment_count, depth_count + 2 * padding), np.float32)
    padded[:, padding : padding + depth_count] = values.T
    windows = sliding_window_view(padded, depth_count, axis=1)
    means: Floats = windows[np.arange(segment_count), shifts + padding].mean(axis=1)
    return means
