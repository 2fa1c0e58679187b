"""Colour quantisation: principal components, and up to 16 levels that all textures share."""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from numpy.typing import ArrayLike

from napari_mrfseg._typing import Array, Bytes, Floats
from napari_mrfseg.errors import InputError
from napari_mrfseg.fields.gibbs import LANE_COUNT
from napari_mrfseg.jit import kernel
from napari_mrfseg.stored import Key
from napari_mrfseg.validation import validate_integer

PIXELS_PER_OUTLIER = 1000  # one pixel in this many, at each extreme, is outside a band's range
MAX_COMPONENTS = 6
MIN_RELATIVE_VARIANCE = 1e-6  # of a component, relative to the first
MIN_CLUSTER_SCATTER = 1e-6  # a cluster with a smaller sum of squares is not split
KMEANS_ITERATIONS = 3
CHUNK_SIZE = 512  # pixels per vectorised inner loop

# Whether a palette covers another image.
TOLERANCE_QUANTILE = 0.99
TOLERANCE_FACTOR = 1.5
MIN_COVERED_FRACTION = 0.9


@dataclass(frozen=True, eq=False)
class Palette:
    """Converts pixels of any real dtype to principal components, and those to levels.

    Attributes
    ----------
    low, high : ndarray of shape (bands,)
        Values are clipped to this range, which limits the effect of a hot pixel.
    centre : ndarray of shape (bands,)
        The mean of each band.
    scale : ndarray of shape (bands,)
        The reciprocal of each band's standard deviation, or 0 for a constant band.
    axes : ndarray of shape (components, bands)
        The principal axes, scaled so that the first component has unit variance.
    values : ndarray of shape (levels, bands)
        Each level in the image's own values and dtype. `fit` sorts them from dark to bright.
    tolerance : float
        The 99th percentile of the quantisation error of the fitted pixels, in scaled values.
    """

    low: Annotated[Array, Key("low", ("bands",))]
    high: Annotated[Array, Key("high", ("bands",))]
    centre: Annotated[Array, Key("centre", ("bands",))]
    scale: Annotated[Array, Key("scale", ("bands",))]
    axes: Annotated[Array, Key("axes", ("components", "bands"))]
    values: Annotated[Array, Key("values", ("levels", "bands"))]
    tolerance: Annotated[float, Key("tolerance")]

    @classmethod
    def fit(cls, pixels: Array, levels: int = LANE_COUNT) -> Palette:
        """Fit a palette by principal component analysis and k-means.

        Parameters
        ----------
        pixels : array of shape (n, bands)
        levels : int
            The maximum number of levels, from 2 to 16. If `pixels` has no more distinct values
            than this, they become the levels.

        Examples
        --------
        >>> Palette.fit(np.array([[200], [10], [10], [90]], np.uint8)).values.tolist()
        [[10], [90], [200]]
        """
        level_count = validate_integer("levels", levels, 2, LANE_COUNT)
        bands = pixels.T.astype(np.float64, order="C")
        low, high = _compute_clip_range(bands)
        bands = np.clip(bands, low[:, None], high[:, None])
        centre = bands.mean(axis=1)
        is_varying = high > low
        scale = is_varying / np.where(is_varying, bands.std(axis=1), 1)
        standardised = (bands - centre[:, None]) * scale[:, None]
        axes = _compute_principal_axes(standardised)

        clusters = _cluster_components((axes @ standardised).astype(np.float32), level_count)
        values = _compute_cluster_means(bands, clusters)
        errors = np.linalg.norm((bands - values[clusters].T) * scale[:, None], axis=0)
        values = values[np.argsort((values - centre) * scale @ axes[0])]
        if pixels.dtype.kind != "f":
            values = np.rint(values)
        return cls(
            low=low,
            high=high,
            centre=centre,
            scale=scale,
            axes=axes,
            values=values.astype(pixels.dtype),
            tolerance=float(np.quantile(errors, TOLERANCE_QUANTILE)),
        )

    @classmethod
    def from_values(cls, values: ArrayLike) -> Palette:
        """Create the palette whose levels are `values`, of shape (levels,) or (levels, bands)."""
        level_values = np.array(values).reshape(np.shape(values)[0], -1)
        distinct_count = len(np.unique(level_values, axis=0))
        if not 2 <= distinct_count == len(level_values) <= LANE_COUNT:
            raise InputError(
                f"values has {len(level_values)} entries, of which {distinct_count} are distinct. "
                f"Give 2 to {LANE_COUNT} different values, one for each level."
            )
        return replace(cls.fit(level_values), values=level_values, tolerance=0.0)

    @property
    def band_count(self) -> int:
        """The number of bands."""
        return len(self.centre)

    @property
    def limits(self) -> tuple[Array, Array]:
        """The lowest and highest fitted values per band, which `fit` widens to `low` and `high`."""
        fitted_range = (self.high - self.low) / 3
        return self.low + fitted_range, self.high - fitted_range

    def compute_components(self, pixels: Array) -> Floats:
        """Project `pixels` of shape (..., bands) to components of shape (components, ...)."""
        dtype = np.promote_types(pixels.dtype, np.float32)
        bands = np.moveaxis(pixels, -1, 0).astype(dtype, order="C").reshape(self.band_count, -1)
        np.clip(bands, self.low.astype(dtype)[:, None], self.high.astype(dtype)[:, None], out=bands)
        bands -= self.centre.astype(dtype)[:, None]
        components: Array = np.dot((self.axes * self.scale).astype(dtype), bands)
        return components.astype(np.float32, copy=False).reshape(-1, *pixels.shape[:-1])

    def quantise(self, components: Floats) -> Bytes:
        """Return the nearest level to each pixel of `components`, of shape (components, ...)."""
        flat_components = np.ascontiguousarray(components.reshape(len(components), -1))
        centres = self.compute_components(self.values).T.copy()
        return _find_nearest_centres(flat_components, centres).reshape(components.shape[1:])

    def dequantise(self, levels: Bytes) -> Array:
        """Convert `levels` to the image's own values. With one band there is no band axis."""
        values: Array = self.values[:, 0] if self.band_count == 1 else self.values
        return values[levels]

    def covers_pixels(self, pixels: Array) -> bool:
        """Return whether at least 90% of `pixels`, of shape (n, bands), are near a level."""
        levels = self.quantise(self.compute_components(pixels))
        errors = pixels.astype(np.float64) - self.values[levels]
        distances = np.linalg.norm(errors * self.scale, axis=1)
        is_near = distances <= TOLERANCE_FACTOR * self.tolerance + 1e-6
        differs_in_constant_band = errors[:, self.scale == 0].any(axis=1)
        return bool((is_near & ~differs_in_constant_band).mean() >= MIN_COVERED_FRACTION)


def _compute_clip_range(bands: Array) -> tuple[Array, Array]:
    """Return each band's range without outliers, widened by its own length on both sides."""
    sorted_bands = np.sort(bands, axis=1)
    outlier_count = bands.shape[1] // PIXELS_PER_OUTLIER
    low = sorted_bands[:, outlier_count]
    high = sorted_bands[:, -1 - outlier_count]
    low, high = np.where(low == high, sorted_bands[:, [0, -1]].T, [low, high])
    return low - (high - low), high + (high - low)


def _compute_principal_axes(standardised: Array) -> Array:
    """Return axes of shape (components, bands) for data of shape (bands, n)."""
    variances, eigenvectors = np.linalg.eigh(standardised @ standardised.T / standardised.shape[1])
    significant_count = (variances > MIN_RELATIVE_VARIANCE * variances[-1]).sum()
    component_count = np.clip(significant_count, 1, MAX_COMPONENTS)
    axes: Array = eigenvectors.T[::-1][:component_count] / np.sqrt(max(variances[-1], 1e-12))
    axes *= np.where(axes.sum(axis=1) < 0, -1, 1)[:, None]
    return axes


def _cluster_components(components: Floats, cluster_count: int) -> Array:
    """Return each pixel's cluster by k-means.

    The initialisation is deterministic: it repeatedly bisects the cluster with the most scatter.
    """
    members = [components]
    scatters = [components.var(axis=1) * components.shape[1]]
    while len(members) < cluster_count:
        widest, axis = np.unravel_index(np.argmax(scatters), np.shape(scatters))
        cluster = members[widest]
        is_upper = cluster[axis] > cluster[axis].mean(dtype=np.float64)
        if scatters[widest][axis] < MIN_CLUSTER_SCATTER or is_upper.all() or not is_upper.any():
            break
        halves = [cluster.compress(mask, axis=1) for mask in (is_upper, ~is_upper)]
        members[widest : widest + 1] = halves
        scatters[widest : widest + 1] = [half.var(axis=1) * half.shape[1] for half in halves]
    centres = np.stack([cluster.mean(axis=1) for cluster in members])
    for _ in range(KMEANS_ITERATIONS):
        clusters: Array = _find_nearest_centres(components, centres.astype(np.float32, order="C"))
        clusters = (np.cumsum(np.bincount(clusters) > 0) - 1)[clusters]  # drop empty clusters
        centres = _compute_cluster_means(components, clusters)
    return clusters


def _compute_cluster_means(data: Array, clusters: Array) -> Array:
    sums = np.stack([np.bincount(clusters, row) for row in data], axis=1)
    return np.asarray(sums / np.bincount(clusters)[:, None])


@kernel
def _find_nearest_centres(components: Floats, centres: Floats) -> Bytes:
    """Return the index of the nearest of `centres` to each column of `components`.

    The inner loop runs over pixels, so that it vectorises. It covers the first three components.
    """
    component_count, pixel_count = components.shape
    levels = np.empty(pixel_count, np.uint8)
    best_levels = np.empty(CHUNK_SIZE, np.int32)
    best_distances = np.empty(CHUNK_SIZE, np.float32)
    extra_distances = np.zeros(CHUNK_SIZE, np.float32)  # from the components after the third
    zeros = np.zeros(CHUNK_SIZE, np.float32)
    for start in range(0, pixel_count, CHUNK_SIZE):
        length = min(CHUNK_SIZE, pixel_count - start)
        x = components[0, start:]
        y = components[1, start:] if component_count > 1 else zeros
        z = components[2, start:] if component_count > 2 else zeros
        best_distances[:] = np.inf
        best_levels[:] = 0
        for level in range(len(centres)):
            centre = centres[level]
            centre_x = centre[0]
            centre_y = centre[1] if component_count > 1 else zeros[0]
            centre_z = centre[2] if component_count > 2 else zeros[0]
            if component_count > 3:
                extra_distances[:] = 0
            for axis in range(3, component_count):
                values = components[axis, start:]
                centre_value = centre[axis]
                for i in range(length):
                    extra_distances[i] += (values[i] - centre_value) * (values[i] - centre_value)
            for i in range(length):
                dx = x[i] - centre_x
                dy = y[i] - centre_y
                dz = z[i] - centre_z
                best = best_distances[i]
                distance = dx * dx + dy * dy + dz * dz + extra_distances[i]
                best_levels[i] = max(best_levels[i], np.int32(level * (distance < best)))
                best_distances[i] = distance if distance < best else best
        output = levels[start:]
        for i in range(length):
            output[i] = best_levels[i]
    return levels
