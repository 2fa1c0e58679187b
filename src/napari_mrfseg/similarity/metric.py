"""The texture metric of one image. Its parameters depend on the image, never on the regions."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from napari_mrfseg._typing import Array, Mask
from napari_mrfseg.errors import InputError
from napari_mrfseg.images.windowed_image import WindowedImage
from napari_mrfseg.similarity import clique_lengths, distances, multiscale
from napari_mrfseg.similarity.options import SimilarityOptions
from napari_mrfseg.similarity.regions import Region, create_square_region
from napari_mrfseg.validation import validate_memory

type Measurement = Array | str  # a region's statistics, or the reason why it has none

MIN_REGION_PIXELS = 16
MAX_UNCHECKED_VALUES = 2**22  # a larger region is checked against the available memory

# The default epsilon.
EPSILON_SAMPLE_SIZE = 2**14
WINSORISING_QUANTILES = (0.005, 0.995)
# Not 0.25: one multiple of epsilon would then equal the step of a balanced binary image exactly.
EPSILON_PER_DEVIATION = 0.24

# The lattice of windows from which the Mahalanobis covariance is estimated.
COVARIANCE_WINDOW_SIZE = 32
MIN_COVARIANCE_WINDOW_SIZE = 4
COVARIANCE_WINDOWS_PER_AXIS = 16


def sample_valid_pixels(pixels: Array, valid: Mask, count: int) -> Array:
    """Return about `count` valid pixels, as (n, bands). Their positions depend only on `valid`."""
    valid_count = np.count_nonzero(valid)
    if valid_count <= count:
        return np.asarray(pixels[valid], float)
    draw_count = count * valid.size // valid_count
    flat_indices = np.random.default_rng(0).integers(valid.size, size=draw_count)
    rows, cols = np.divmod(flat_indices, valid.shape[1])
    is_valid = valid[rows, cols]
    return np.asarray(pixels[rows[is_valid], cols[is_valid]], float)


def estimate_epsilon(sample: Array) -> float:
    """Return about a quarter of the largest winsorised standard deviation of a band of `sample`."""
    if not len(sample):
        return 1.0
    magnitude = np.abs(sample).max() or 1.0  # scaling by it prevents overflow and underflow
    values = sample / magnitude
    winsorised = values.clip(*np.quantile(values, WINSORISING_QUANTILES, axis=0, method="nearest"))
    if np.ptp(winsorised, axis=0).any():
        values = winsorised
    return float(EPSILON_PER_DEVIATION * values.std(axis=0).max() * magnitude) or 1.0


class TextureMetric:
    """Measures the texture of regions of `image`, and the distances between the measurements."""

    def __init__(self, image: WindowedImage, options: SimilarityOptions) -> None:
        self.grid = image.grid
        self.options = options
        self.pixels, self.valid = image.read_all()
        if options.epsilon:
            self.epsilon = float(options.epsilon)
        else:
            sample = sample_valid_pixels(self.pixels, self.valid, EPSILON_SAMPLE_SIZE)
            self.epsilon = estimate_epsilon(sample)

    def measure_region(self, region: Region | str) -> Measurement:
        """Return the statistics of `region`, or the reason why it cannot be measured."""
        if isinstance(region, str):
            return region
        pixels = self.pixels[region.window]
        inside = region.inside & self.valid[region.window]
        valid_count = np.count_nonzero(inside)
        if valid_count < MIN_REGION_PIXELS:
            return "too small" if valid_count == np.count_nonzero(region.inside) else "on nodata"
        if pixels.size > MAX_UNCHECKED_VALUES:
            validate_memory(pixels.shape, bytes_per_pixel=48 + 20 * pixels.shape[2])
        if self.options.measure == "paper":
            return clique_lengths.compute_moments(
                pixels,
                inside,
                epsilon=self.epsilon,
                order=self.options.order,
                moment=self.options.moment,
            )
        counts = multiscale.count_cliques(pixels, inside, self.epsilon)
        has_pairs_on_all_axes = counts[0, :, -1].all()
        return counts if has_pairs_on_all_axes else "too thin"

    def compute_distances(
        self, first: Sequence[Measurement], second: Sequence[Measurement]
    ) -> Array:
        """Return the distance from each of `first` to each of `second`; NaN if not measured."""
        matrix = np.full((len(first), len(second)), np.nan)
        rows, first_vectors = self._compute_vectors(first)
        cols, second_vectors = self._compute_vectors(second)
        if rows and cols:
            matrix[np.ix_(rows, cols)] = distances.compute_distances(
                self._normalise_vectors(first_vectors),
                self._normalise_vectors(second_vectors),
                self.options.distance,
            )
        return matrix

    def _compute_vectors(self, measurements: Sequence[Measurement]) -> tuple[list[int], Array]:
        """Return the indices of the successful `measurements`, and their feature vectors."""
        indices = [index for index, item in enumerate(measurements) if not isinstance(item, str)]
        statistics = np.array([measurements[index] for index in indices])
        options = self.options
        if not indices:
            return indices, statistics
        if options.measure == "paper":
            moments = clique_lengths.scale_moments(
                statistics, options.order, options.ignore_orientation
            )
            return indices, moments
        angles = multiscale.compute_angles(statistics, options.ignore_orientation)
        if options.distance == "euclidean":
            angles = multiscale.weight_angles(angles)
        return indices, angles.reshape(len(indices), -1)

    def _normalise_vectors(self, vectors: Array) -> Array:
        if self.options.distance == "mahalanobis":
            # Unlike BLAS, einsum rounds a row in the same way however many rows there are.
            return np.asarray(np.einsum("ni,ij->nj", vectors, self._whitening))
        if self.options.distance == "yule":
            return distances.centre_vectors(vectors)
        return vectors

    @cached_property
    def _whitening(self) -> Array:
        valid_rows = np.flatnonzero(self.valid.any(axis=1))
        valid_cols = np.flatnonzero(self.valid.any(axis=0))
        size = min(COVARIANCE_WINDOW_SIZE, len(valid_rows) // 2, len(valid_cols) // 2)
        size = max(size, MIN_COVARIANCE_WINDOW_SIZE)

        def get_centres(indices: Array) -> Array:
            count = min(COVARIANCE_WINDOWS_PER_AXIS, 2 * len(indices) // size + 1)
            return np.asarray(np.linspace(indices[0], indices[-1], count, dtype=int))

        measurements = [
            self.measure_region(create_square_region((row, col), size, self.grid.shape))
            for row in get_centres(valid_rows)
            for col in get_centres(valid_cols)
        ]
        indices, vectors = self._compute_vectors(measurements)
        if len(indices) < 2:
            raise InputError(
                "The image has too few valid pixels for the Mahalanobis distance. "
                "Choose another distance."
            )
        return distances.compute_whitening(vectors)
