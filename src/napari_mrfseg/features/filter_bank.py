"""Per-cell colour means and clique statistics at three scales: the input of the MLP."""

from dataclasses import dataclass

import numpy as np

from napari_mrfseg._typing import Array, Floats
from napari_mrfseg.arrays.cells import CELL_SIZE, blur_binomial, downsample_by_two, pad_to_cells
from napari_mrfseg.jit import kernel
from napari_mrfseg.threads import ThreadPool

FILTER_HALO = 20  # pixels; a cell's features depend on no row further away
ROWS_PER_TASK = 256
CONTRAST_FLOOR = 0.01  # differences below this fraction of the image's contrast count as flat
SCALE_COUNT = 3
MAX_CHROMA_COUNT = 3  # components after the first whose roughness is a feature
STATISTIC_COUNT = 10  # outputs of `compute_clique_statistics`
# For the first derivative: its mean, three directional contrasts and its anisotropy. The same five
# for the second derivative. Last, whether blobs are bright or dark.
FEATURES_PER_SCALE = 11

# Feature weights in the MLP, relative to the local clique statistics. A context channel is blurred
# over the neighbouring cells.
LOCAL_COLOUR_WEIGHT = 0.7
CONTEXT_COLOUR_WEIGHT = 0.5
CONTEXT_TEXTURE_WEIGHT = 1.6
COLOUR_DISTANCE_WEIGHT = 4.0  # of a colour channel in distances between cells

_DIRECTION_CONTRASTS = np.array(
    [[0.25] * 4, [1, 0, -1, 0], [0, 1, 0, -1], [1, -1, 1, -1]], np.float32
)


@dataclass(frozen=True, eq=False)
class FeatureMap:
    """The features of each cell of a scene.

    Attributes
    ----------
    channels : ndarray of float32, shape (features, cell rows, cell cols)
    weights : ndarray of float32, shape (features,)
        The weight of each standardised channel in the MLP.
    cell_mean_channels : slice
        The channels that hold each cell's mean of each colour component.
    colour_channels : ndarray of int
        The indices of all colour channels. The others hold clique statistics.
    context_channels : ndarray of int
        The indices of the channels that are blurred over neighbouring cells.
    """

    channels: Floats
    weights: Floats
    cell_mean_channels: slice
    colour_channels: Array
    context_channels: Array

    @property
    def cell_colours(self) -> Floats:
        """The mean colour of each cell, of shape (components, cell rows, cell cols)."""
        return self.channels[self.cell_mean_channels]

    @property
    def context_weights(self) -> Array:
        """The weight of each of the `context_channels` in distances between cells."""
        is_colour = np.isin(self.context_channels, self.colour_channels)
        return np.where(is_colour, COLOUR_DISTANCE_WEIGHT, 1)

    def get_vectors(self, cells: Array) -> Floats:
        """Return an array of shape (cells, features) for the flat indices `cells`."""
        return self.channels.reshape(len(self.channels), -1).take(cells, 1).T


def extract_features(components: Floats, threads: ThreadPool) -> FeatureMap:
    """Compute the features of finite colour `components` of shape (components, rows, cols).

    The channels are, in order: local colour, context colour, local texture and context texture.
    """
    padded = pad_to_cells(components)
    component_count, height, width = padded.shape
    chroma_count = min(component_count - 1, MAX_CHROMA_COUNT)
    texture_count = SCALE_COUNT * FEATURES_PER_SCALE + 2 * chroma_count
    group_sizes = [component_count, component_count, texture_count, texture_count]
    group_weights = [LOCAL_COLOUR_WEIGHT, CONTEXT_COLOUR_WEIGHT, 1, CONTEXT_TEXTURE_WEIGHT]
    channels = np.empty((sum(group_sizes), height // CELL_SIZE, width // CELL_SIZE), np.float32)

    def process_strip(top: int, bottom: int) -> None:
        start = max(top - FILTER_HALO, 0)
        _fill_channels(
            np.ascontiguousarray(padded[:, start : bottom + FILTER_HALO]),
            cell_rows=slice((top - start) // CELL_SIZE, (bottom - start) // CELL_SIZE),
            chroma_count=chroma_count,
            out=channels[:, top // CELL_SIZE : bottom // CELL_SIZE],
        )

    threads.map_ranges(process_strip, height, ROWS_PER_TASK)
    return FeatureMap(
        channels=channels,
        weights=np.repeat(np.array(group_weights, np.float32), group_sizes),
        cell_mean_channels=slice(0, component_count),
        colour_channels=np.flatnonzero(np.repeat([True, True, False, False], group_sizes)),
        context_channels=np.flatnonzero(np.repeat([False, True, False, True], group_sizes)),
    )


def _fill_channels(components: Floats, *, cell_rows: slice, chroma_count: int, out: Floats) -> None:
    """Write the features of the `cell_rows` of a strip of `components`, with its halo, to `out`."""
    half_size = downsample_by_two(components)
    cell_colours = downsample_by_two(half_size)
    blurred_luminance = blur_binomial(components[:1])
    coarse_luminance = downsample_by_two(blurred_luminance)
    # Each entry holds the arguments of `compute_clique_statistics`.
    scales = [(components[0], 1, 4), (blurred_luminance[0], 2, 4), (coarse_luminance[0], 2, 2)]
    chromas = [(plane, 1, 2) for plane in half_size[1 : chroma_count + 1]]
    chromas += [(plane, 2, 1) for plane in cell_colours[1 : chroma_count + 1]]
    luminance_statistics = [compute_clique_statistics(*scale) for scale in scales]
    chroma_roughness = [
        compute_clique_statistics(*chroma)[4:8].mean(axis=0, keepdims=True) for chroma in chromas
    ]
    local_statistics = np.concatenate(luminance_statistics + chroma_roughness)
    scale_floors = [CONTRAST_FLOOR] * 8 + [CONTRAST_FLOOR**2] * 2
    floors = np.array(scale_floors * SCALE_COUNT + [CONTRAST_FLOOR] * len(chromas), np.float32)

    component_count = len(components)
    out[:component_count] = cell_colours[:, cell_rows]
    out[component_count : 2 * component_count] = blur_binomial(cell_colours)[:, cell_rows]
    local_out, context_out = np.split(out[2 * component_count :], 2)
    for statistics, texture_out in (
        (local_statistics, local_out),
        (blur_binomial(local_statistics), context_out),
    ):
        log_statistics = np.log(statistics[:, cell_rows] + floors[:, None, None])
        for scale in range(SCALE_COUNT):
            _fill_scale_channels(
                log_statistics[STATISTIC_COUNT * scale :], texture_out[FEATURES_PER_SCALE * scale :]
            )
        log_chroma_roughness = log_statistics[STATISTIC_COUNT * SCALE_COUNT :]
        texture_out[SCALE_COUNT * FEATURES_PER_SCALE :] = log_chroma_roughness


def _fill_scale_channels(log_statistics: Floats, out: Floats) -> None:
    """Convert the first `STATISTIC_COUNT` planes to the first `FEATURES_PER_SCALE` of `out`."""
    for order in range(2):  # first and second derivative
        by_direction = log_statistics[4 * order : 4 * order + 4]
        contrasts = (_DIRECTION_CONTRASTS @ by_direction.reshape(4, -1)).reshape(by_direction.shape)
        out[5 * order : 5 * order + 4] = contrasts
        np.sqrt(contrasts[1] ** 2 + contrasts[2] ** 2, out=out[5 * order + 4])  # anisotropy
    np.subtract(log_statistics[8], log_statistics[9], out=out[10])


@kernel
def compute_clique_statistics(plane: Floats, step: int, block_size: int) -> Floats:
    """Average ten statistics of the neighbours at a distance of `step` over square blocks.

    Parameters
    ----------
    plane : ndarray of float32, shape (rows, cols)
        Its edges are repeated.
    step : int
    block_size : int
        A power of two that divides `rows` and `cols`.

    Returns
    -------
    ndarray of float32, shape (10, rows / block_size, cols / block_size)
        The absolute first derivative in four directions, the absolute second derivative in the
        same directions, and the squared mean second derivative where it is positive (dark blobs)
        and where it is negative (bright blobs).
    """
    height, width = plane.shape
    means = np.empty((STATISTIC_COUNT, height // block_size, width // block_size), np.float32)
    padded_rows = np.empty((3, width + 2 * step), np.float32)  # above, current and below
    sums = np.empty((STATISTIC_COUNT, width), np.float32)
    laplacians = np.empty(width, np.float32)
    pair_sums = laplacians  # the buffer is reused for the horizontal reduction
    zero = np.float32(0)
    for row in range(height):
        if row % block_size == 0:
            sums[:] = 0
        for index in range(3):
            source = plane[min(max(row + (index - 1) * step, 0), height - 1)]
            target = padded_rows[index, step:]
            for i in range(width):
                target[i] = source[i]
            for i in range(step):
                padded_rows[index, i] = source[0]
                target[width + i] = source[width - 1]
        centre = plane[row]
        laplacians[:] = 0
        for direction in range(4):  # right, down and right, down, down and left
            row_offset = min(direction, 1)
            column_offset = min(2 - direction, 1) * step
            forward = padded_rows[1 + row_offset, step + column_offset :]
            backward = padded_rows[1 - row_offset, step - column_offset :]
            first_sums = sums[direction]
            second_sums = sums[4 + direction]
            for i in range(width):
                second_derivative = forward[i] + backward[i] - centre[i] - centre[i]
                first_sums[i] += abs(forward[i] - backward[i])
                second_sums[i] += abs(second_derivative)
                laplacians[i] += second_derivative * np.float32(0.25)
        dark_sums = sums[8]
        bright_sums = sums[9]
        for i in range(width):
            dark_sums[i] += max(laplacians[i], zero) * laplacians[i]
            bright_sums[i] += min(laplacians[i], zero) * laplacians[i]
        if row % block_size == block_size - 1:
            for statistic in range(STATISTIC_COUNT):
                row_sums = sums[statistic]
                row_means = means[statistic, row // block_size]
                length = width
                while length > len(row_means):
                    length //= 2
                    for i in range(length):
                        pair_sums[i] = row_sums[2 * i] + row_sums[2 * i + 1]
                    for i in range(length):
                        row_sums[i] = pair_sums[i]
                for i in range(length):
                    row_means[i] = row_sums[i] * np.float32(1 / block_size**2)
    return means
