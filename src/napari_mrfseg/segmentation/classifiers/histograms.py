"""Three-dimensional histograms, per texture, of pixel colours and nearest-neighbour differences.

They use no context, so unlike the MLP they cannot overfit the surroundings of a stroke, and they
preserve roads and other thin classes.
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from napari_mrfseg._typing import Array, Floats
from napari_mrfseg.arrays.cells import (
    CELL_SIZE,
    STRIP_HEIGHT,
    average_lookups,
    get_cell_shape,
    pad_to_cells,
)
from napari_mrfseg.jit import kernel
from napari_mrfseg.stored import Key
from napari_mrfseg.threads import ThreadPool

BIN_COUNT = 12  # per axis
HISTOGRAM_SIZE = BIN_COUNT**3
# Bin edges lie this far above a quantile, so that rounding errors do not separate equal values.
EDGE_OFFSET = np.float32(2e-5)
SMOOTHING_SIGMA = 0.6  # bins
# Added to each texture's frequencies: fractions of the mean of all textures, and of a uniform one.
MEAN_HISTOGRAM_WEIGHT = 0.05
UNIFORM_WEIGHT = 0.02
OUTLIER_LOG_RATIO = 3.4


@dataclass(frozen=True, eq=False)
class HistogramClassifier:
    """One or two histograms per texture.

    The first is of the luminance and its differences to the right and lower neighbours. A colour
    image has a second one, of the first three components.

    Attributes
    ----------
    bin_edges : ndarray of float32, shape (pixel features, BIN_COUNT - 1)
        For the rows of `extract_pixel_features`.
    log_frequencies : ndarray of float32, shape (textures, histograms * HISTOGRAM_SIZE)
        Divided by the number of histograms.
    """

    bin_edges: Annotated[Floats, Key("cuts", ("measures", BIN_COUNT - 1))]
    log_frequencies: Annotated[Floats, Key("logs", ("textures", "codes"))]

    @classmethod
    def fit(cls, background: Floats, examples: list[Floats]) -> HistogramClassifier:
        """Set the bin edges at quantiles of `background`, and count each texture's `examples`.

        All arrays come from `extract_pixel_features`.
        """
        bin_edges = compute_bin_edges(background)
        texture_codes = [encode_values(values, bin_edges) for values in examples]
        histograms = [
            compute_log_frequencies([codes[index] % HISTOGRAM_SIZE for codes in texture_codes])
            for index in range(len(texture_codes[0]))
        ]
        return cls(bin_edges, np.asarray(np.hstack(histograms) / len(histograms)))

    def compute_cell_log_likelihoods(self, components: Floats, threads: ThreadPool) -> Floats:
        """Return each cell's mean log frequency, of shape (textures, cell rows, cell cols)."""
        return self._average_over_cells(self.log_frequencies, components, threads)

    def compute_outlier_fractions(self, components: Floats, threads: ThreadPool) -> Floats:
        """Return, per texture and cell, the fraction of pixels that the texture does not explain.

        Such a pixel is `OUTLIER_LOG_RATIO` more likely in another texture. The fractions of the
        histograms are summed.
        """
        histogram_count = self.log_frequencies.shape[1] // HISTOGRAM_SIZE
        log_ratios = histogram_count * (self.log_frequencies.max(axis=0) - self.log_frequencies)
        is_outlier = (log_ratios > OUTLIER_LOG_RATIO).astype(np.float32)
        return self._average_over_cells(is_outlier, components, threads)

    def _average_over_cells(
        self, tables: Floats, components: Floats, threads: ThreadPool
    ) -> Floats:
        means = np.empty((len(tables), *get_cell_shape(components.shape[1:])), np.float32)

        def process_strip(top: int, bottom: int) -> None:
            codes = pad_to_cells(self.encode_rows(components, top, bottom))
            cell_rows = slice(top // CELL_SIZE, -(-bottom // CELL_SIZE))
            means[:, cell_rows] = average_lookups(codes, tables)

        threads.map_ranges(process_strip, components.shape[1], STRIP_HEIGHT)
        return means

    def encode_rows(self, components: Floats, top: int, bottom: int) -> Array:
        """Return indices into `log_frequencies`, of shape (histograms, bottom - top, cols)."""
        padded = np.pad(components[0, top : bottom + 1], [(0, 1), (0, 1)], "edge")
        luminance = padded[: bottom - top + 1]
        values = _stack_features(components[:, top:bottom], luminance[:-1, 1:], luminance[1:, :-1])
        codes = _encode_values(values.reshape(len(values), -1), self.bin_edges)
        return codes.reshape(-1, *values.shape[1:])


def compute_bin_edges(values: Floats) -> Floats:
    """Return the edges that divide each row of `values` into bins with equal counts."""
    ranks = np.arange(1, BIN_COUNT) * values.shape[1] // BIN_COUNT
    return np.ascontiguousarray(np.sort(values, axis=1)[:, ranks] + EDGE_OFFSET)


def compute_log_frequencies(texture_codes: list[Array]) -> Floats:
    """Return smoothed log frequencies of shape (textures, HISTOGRAM_SIZE).

    No texture's frequency is far below the mean of all textures.
    """
    bins = np.arange(BIN_COUNT)
    smoothing = np.exp(-(np.subtract.outer(bins, bins) ** 2) / (2 * SMOOTHING_SIGMA**2))
    smoothing = (smoothing / smoothing.sum(axis=1, keepdims=True)).astype(np.float32)
    frequencies = np.array(
        [np.bincount(codes, minlength=HISTOGRAM_SIZE) / len(codes) for codes in texture_codes],
        np.float32,
    )
    for _ in range(3):  # smooth the last axis, then rotate the axes
        smoothed = frequencies.reshape(-1, BIN_COUNT) @ smoothing
        frequencies = smoothed.reshape(-1, BIN_COUNT**2, BIN_COUNT).swapaxes(1, 2)
    frequencies = frequencies.reshape(-1, HISTOGRAM_SIZE)
    frequencies = frequencies + MEAN_HISTOGRAM_WEIGHT * frequencies.mean(axis=0)
    return np.asarray(np.log(frequencies + UNIFORM_WEIGHT / HISTOGRAM_SIZE))


def encode_values(values: Floats, bin_edges: Floats) -> Array:
    """Convert `values` of shape (1 to 5, pixels) to bin codes of shape (histograms, pixels).

    The first histogram is of rows 0, 1 and 2, and the second of rows 0, 3 and 4.
    """
    return _encode_values(np.ascontiguousarray(values), bin_edges)


def extract_pixel_features(components: Floats, flat_indices: Array) -> Floats:
    """Return the luminance, its two differences and up to two more components, one row each."""
    _, height, width = components.shape
    rows, cols = np.divmod(flat_indices, width)
    right = components[0, rows, np.minimum(cols + 1, width - 1)]
    below = components[0, np.minimum(rows + 1, height - 1), cols]
    return _stack_features(components[:, rows, cols], right, below)


def _stack_features(components: Floats, right: Floats, below: Floats) -> Floats:
    luminance = components[0]
    return np.stack([luminance, right - luminance, below - luminance, *components[1:3]])


@kernel
def _encode_values(values: Floats, bin_edges: Floats) -> Array:
    feature_count, pixel_count = values.shape
    bins = np.zeros((5, pixel_count), np.int32)
    for feature in range(feature_count):
        feature_values = values[feature]
        feature_bins = bins[feature]
        edges = bin_edges[feature]
        for i in range(pixel_count):
            bin_index = np.int32(0)
            for edge in range(BIN_COUNT - 1):  # a branchless linear search, which vectorises
                bin_index = np.int32(bin_index + (feature_values[i] > edges[edge]))
            feature_bins[i] = bin_index
    codes = np.empty((1 + (feature_count > 3), pixel_count), np.uint16)
    for histogram in range(len(codes)):
        first = bins[0]
        second = bins[1 + 2 * histogram]
        third = bins[2 + 2 * histogram]
        histogram_codes = codes[histogram]
        for i in range(pixel_count):
            code = (histogram * BIN_COUNT + first[i]) * BIN_COUNT + second[i]
            histogram_codes[i] = code * BIN_COUNT + third[i]
    return codes
