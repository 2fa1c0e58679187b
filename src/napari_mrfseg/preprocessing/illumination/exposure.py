"""Estimating the exposure of an image relative to a model's images, from patch statistics.

The model's patches define a kernel density over colour and texture. The image's exposure is the
tone curve and vignetting under which its patches are most likely, found by EM as in coherent point
drift (Myronenko and Song, 2010). The weights of the density's clusters are estimated too, so an
image of forest alone is not brightened to look like the model's average.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
lazy from scipy.cluster.vq import vq

from napari_mrfseg._typing import Array, Floats
from napari_mrfseg.preprocessing.illumination.correction import (
    IlluminationCorrection,
    compute_vignetting_basis,
)
from napari_mrfseg.preprocessing.illumination.grain import Grain, fit_grain
from napari_mrfseg.preprocessing.illumination.patch_statistics import (
    Bounds,
    PatchStatistics,
    get_band_channels,
)

IMAGE_PATCH_COUNT = 256
MAX_GAIN = 6  # a larger ratio of mean values is not a difference of exposure

# Features. Values are relative to the mean value of the reference.
LOG_OFFSET = 0.2  # keeps the logarithm of dark values stable
MIN_VALUE = 0.02
MAX_VARIATION = 0.7  # coefficient of variation up to which a second-order expansion holds
SKEW_PER_CURVATURE = 2.0  # 3 for normally distributed values, 0 for two values
CONTRAST_FLOORS = np.array([0.036, 0.024, 0.018])  # of the three coarsest frequency bands
# Standard deviations that are added to the kernel's: per channel, common to all, and of texture.
CHANNEL_JITTER = 0.004
LUMINANCE_JITTER = 0.015
TEXTURE_JITTER = 0.08

# The density. A bandwidth of 1 is the distance between neighbouring reference patches.
NEIGHBOUR_COUNT = 6
CLUSTER_COUNT = 24
# Degrees of freedom of the Student kernel plus the dimension. An exponent of 6 needs no `pow`.
KERNEL_ORDER = 12
MIN_BANDWIDTH = 0.35
REFERENCE_WEIGHT = 0.15  # of the reference's cluster proportions in the image's

# Prior standard deviations of log gain, log gamma and offset, then of the vignetting terms.
SHARED_PRIOR = np.array([0.3, 0.25, 0.13, 0.35, 0.1, 0.015, 0.015])
CHANNEL_PRIOR = np.array([0.08, 0.04, 0.04])  # of each channel's deviation from the first three
# The errors of an image's patches are correlated: at a bandwidth of 1 they count as this many
# independent observations, and as fewer up to `MAX_PRIOR_BANDWIDTH`.
EFFECTIVE_PATCH_COUNT = 20
MAX_PRIOR_BANDWIDTH = 1.6
TYPICAL_VIGNETTING = 0.45
OVER_RELAXATION = 1.7
DIFFERENCE_STEP = 1e-4

# Ground that the model has not seen is also explained better by a wrong exposure. So the margin
# over no correction, in log posterior per patch, grows with the bandwidth that remains.
MIN_MARGIN = 0.2
MARGIN_PER_BANDWIDTH = 1.5
CLOSE_BANDWIDTH = 0.55
# If some of the ground matches without a correction, the exposure is the same and the rest is new
# ground. So a correction must also reduce this quantile of the match distances by this factor.
CLOSEST_QUANTILE = 0.1
MIN_DISTANCE_RATIO = 1.15
# Fewer patches match better by chance, so below this count both thresholds grow as 1 / √n.
RELIABLE_REFERENCE_COUNT = 900
# Noisy patches match rougher ground, which hides part of the noise in the first pass.
INITIAL_GRAIN_STRICTNESS = 0.5
MAX_GRAIN_BANDWIDTH = 2.5  # beyond it, matched patches are too different to compare their spectra


class EMSchedule(NamedTuple):
    """The size of one EM run."""

    patch_count: int
    reference_count: int | None
    iteration_count: int


COARSE_SCHEDULE = EMSchedule(128, 512, 10)
FINE_SCHEDULE = EMSchedule(IMAGE_PATCH_COUNT, None, 10)
IDENTITY_SCHEDULE = EMSchedule(IMAGE_PATCH_COUNT, None, 6)


class ExposureFit(NamedTuple):
    """The state of EM. `parameters` is ordered as `SHARED_PRIOR`, then `CHANNEL_PRIOR`."""

    parameters: Array
    cluster_weights: Array
    bandwidth: float
    log_posterior: float = -np.inf  # per patch
    matches: Array = np.empty(0, np.intp)  # the nearest reference patch of each patch
    closest_distance: float = np.inf  # the `CLOSEST_QUANTILE` of the distances to `matches`


def estimate_correction(
    reference: PatchStatistics,
    patches: PatchStatistics,
    *,
    bounds: Bounds,
    band_count: int,
    scale: float = 1.0,
) -> IlluminationCorrection | None:
    """Estimate the correction of an image, or return None if the image supports none.

    Parameters
    ----------
    reference, patches : PatchStatistics
        Of the model, and of the image within `bounds`.
    scale : float
        The factor that converts the image to the model's bit depth.
    """
    patches = patches.multiply(scale)
    parameters = np.zeros(len(SHARED_PRIOR))
    grain = None
    if 1 / MAX_GAIN < patches.mean / reference.mean < MAX_GAIN:
        parameters, grain = _fit_exposure_and_grain(reference, patches, None)
    if grain:  # blur and noise bias the matches, so repeat with a reference that has them too
        parameters, grain = _fit_exposure_and_grain(reference, patches, grain)
    correction = IlluminationCorrection(
        reference_level=reference.mean,
        power=1.0,
        log_gain_coefficients=np.zeros(5),
        bounds=bounds,
        grain=grain,
        scale=scale,
    )
    if parameters.any():
        curves = np.concatenate(_get_curves(parameters[None]))[:, 0, get_band_channels(band_count)]
        correction = replace(
            correction, log_gain_coefficients=np.r_[0, parameters[3:7]], curves=curves
        )
    return correction if correction.changes_pixels or grain else None


def compute_mismatch(reference: PatchStatistics, patches: PatchStatistics) -> float:
    """Return the bandwidth at which `reference` best explains `patches` without a correction."""
    return PatchDensity(reference).fit_identity(patches).bandwidth


class PatchDensity:
    """A kernel density over the features of the `reference` patches."""

    def __init__(self, reference: PatchStatistics) -> None:
        self._reference = reference
        self._mean = reference.mean
        channel_count = reference.means.shape[1]
        self._prior = np.r_[SHARED_PRIOR, CHANNEL_PRIOR.repeat(channel_count)]
        features = _compute_features(
            reference.means / self._mean, reference.energies / self._mean**2, reference.skewnesses
        )
        self._centre = features.mean(axis=0)
        self._whitening = _fit_whitening(features - self._centre, channel_count)
        points = ((features - self._centre) @ self._whitening).astype(np.float32)
        # With these two more columns, one product gives squared distances or weighted moments.
        self._points = np.c_[points, np.square(points).sum(axis=1), np.ones_like(points[:, 0])]
        self._memberships = _cluster_points(points)
        self._proportions = self._memberships.mean(axis=0)

    def fit_identity(self, patches: PatchStatistics) -> ExposureFit:
        """Fit the cluster weights and the bandwidth alone."""
        start = ExposureFit(np.zeros_like(self._prior), self._proportions, 1.0)
        return self._run_em(patches, start, IDENTITY_SCHEDULE, fit_parameters=False)

    def fit_exposure(self, patches: PatchStatistics) -> ExposureFit:
        """Fit all parameters, from the best of several starting points."""
        fits = [
            self._run_em(patches, ExposureFit(parameters, self._proportions, 2.0), COARSE_SCHEDULE)
            for parameters in self._list_starting_points(patches)
        ]
        return self._run_em(patches, max(fits, key=lambda fit: fit.log_posterior), FINE_SCHEDULE)

    def _list_starting_points(self, patches: PatchStatistics) -> list[Array]:
        """Return the identity, and matched channel means with several contrasts and vignettings."""
        reference_means, means = (
            np.maximum(statistics.means / self._mean, MIN_VALUE)
            for statistics in (self._reference, patches)
        )
        log_gains = np.log(reference_means.mean(axis=0) / means.mean(axis=0))
        spread = means.mean(axis=1).std() * np.exp(log_gains.mean())
        spread_ratio = reference_means.mean(axis=1).std() / max(spread, 1e-6)
        starts = np.zeros((5, len(self._prior)))
        starts[1:, 0] = log_gains.mean()
        starts[1:, len(SHARED_PRIOR) :][:, : len(log_gains)] = log_gains - log_gains.mean()
        starts[2, 2] = 1 - np.clip(spread_ratio, 0.6, 1.6)
        starts[3:, 3] = TYPICAL_VIGNETTING
        starts[3:, 1] = -SHARED_PRIOR[1], SHARED_PRIOR[1]
        return list(starts)

    def _run_em(
        self,
        patches: PatchStatistics,
        start: ExposureFit,
        schedule: EMSchedule,
        fit_parameters: bool = True,
    ) -> ExposureFit:
        parameters, weights, bandwidth = start[:3]
        reference_points = self._points[: schedule.reference_count]
        memberships = self._memberships[: schedule.reference_count]
        cluster_sizes = np.maximum(memberships.sum(axis=0), 1)
        dimension = len(self._centre)
        # Row 0 evaluates the parameters; the others give forward differences.
        steps = DIFFERENCE_STEP * np.eye(len(parameters) + 1, len(parameters), -1)
        steps = steps if fit_parameters else steps[:1]
        for iteration in range(schedule.iteration_count):
            all_points, log_jacobians = self._transform(
                patches, parameters + steps, schedule.patch_count
            )
            points = all_points[0]
            kernels, precisions = _evaluate_kernels(points, reference_points, bandwidth)
            kernels *= memberships @ (weights / cluster_sizes).astype(np.float32)
            cluster_densities = kernels @ memberships
            densities = cluster_densities.sum(axis=1, keepdims=True)
            if iteration == schedule.iteration_count - 1:
                break

            weights = (cluster_densities / densities).mean(axis=0)
            weights = (1 - REFERENCE_WEIGHT) * weights + REFERENCE_WEIGHT * self._proportions
            kernels *= precisions
            moments = (
                kernels @ reference_points / densities * (KERNEL_ORDER / (KERNEL_ORDER - dimension))
            )
            target_sums = moments[:, :dimension]
            patch_weights = moments[:, -1:]
            residuals = patch_weights * points - target_sums
            squared_error = ((residuals - target_sums) * points).sum() + moments[:, -2].sum()
            if fit_parameters:
                parameters = parameters - self._compute_step(
                    parameters,
                    derivatives=(all_points[1:] - points) / (DIFFERENCE_STEP * bandwidth),
                    residuals=residuals / bandwidth,
                    patch_weights=patch_weights,
                    jacobian_gradient=(log_jacobians[1:] - log_jacobians[0]) / DIFFERENCE_STEP,
                    prior_precisions=self._compute_prior_precisions(bandwidth),
                )
            variance = squared_error / (patch_weights.sum() * dimension)
            bandwidth = float(max(variance, MIN_BANDWIDTH**2)) ** 0.5

        log_likelihood = np.log(densities).mean() - dimension * np.log(bandwidth) + log_jacobians[0]
        log_prior = -0.5 * self._compute_prior_precisions(bandwidth) @ parameters**2
        divergence = self._proportions @ np.log(self._proportions / weights)
        log_prior -= REFERENCE_WEIGHT / (1 - REFERENCE_WEIGHT) * divergence
        matches = precisions.argmax(axis=1)
        distances = np.linalg.norm(points - reference_points[matches, :dimension], axis=1)
        return ExposureFit(
            parameters=parameters,
            cluster_weights=weights,
            bandwidth=bandwidth,
            log_posterior=float(log_likelihood + log_prior),
            matches=matches,
            closest_distance=float(np.quantile(distances, CLOSEST_QUANTILE)),
        )

    def _compute_prior_precisions(self, bandwidth: float) -> Array:
        """Return the precisions per patch. The closer the match, the less the prior counts."""
        return np.asarray(
            min(bandwidth, MAX_PRIOR_BANDWIDTH) ** 3 / (EFFECTIVE_PATCH_COUNT * self._prior**2)
        )

    def _compute_step(
        self,
        parameters: Array,
        *,
        derivatives: Array,
        residuals: Array,
        patch_weights: Array,
        jacobian_gradient: Array,
        prior_precisions: Array,
    ) -> Array:
        """Return a Gauss-Newton step, of at most one prior standard deviation per parameter."""
        patch_count = len(residuals)
        flat = derivatives.reshape(len(parameters), -1)
        gradient = flat @ residuals.ravel() / patch_count
        gradient += prior_precisions * parameters - jacobian_gradient
        hessian = (derivatives * patch_weights).reshape(flat.shape) @ flat.T / patch_count
        step = OVER_RELAXATION * np.linalg.solve(hessian + np.diag(prior_precisions), gradient)
        return np.asarray(step / max(1, np.abs(step / self._prior).max()))

    def _transform(
        self, patches: PatchStatistics, parameters: Array, count: int
    ) -> tuple[Array, Array]:
        """Return whitened features and the mean log Jacobian for each row of `parameters`."""
        values = np.maximum(patches.means[:count].astype(float) / self._mean, MIN_VALUE)
        means, slopes = _apply_curves(values, patches.positions[:count], parameters)
        contrast_factors = slopes.mean(axis=-1, keepdims=True) / self._mean
        energies = patches.energies[:count] * contrast_factors**2
        # Second-order terms: a curved tone curve also shifts a patch's mean and skewness.
        deviations = np.sqrt(patches.variances[:count, None]) / self._mean
        variations = np.minimum(deviations / values.mean(axis=1, keepdims=True), MAX_VARIATION)
        curvatures = (_get_curves(parameters)[0] - 1) * variations
        means = np.maximum(means + 0.5 * slopes * values * curvatures * variations, 0)
        skewnesses = patches.skewnesses[:count] + SKEW_PER_CURVATURE * curvatures.mean(axis=-1)
        features = _compute_features(means, energies, skewnesses)
        # Without the Jacobian, collapsing all values onto one cluster would be most likely.
        jacobians = slopes * (values + LOG_OFFSET) / (means + LOG_OFFSET)
        return (features - self._centre) @ self._whitening, np.log(jacobians).sum(-1).mean(-1)


def _fit_exposure_and_grain(
    reference: PatchStatistics, patches: PatchStatistics, initial_grain: Grain | None
) -> tuple[Array, Grain | None]:
    """Return the exposure parameters, which are 0 unless the image supports them, and the grain."""
    density = PatchDensity(initial_grain.degrade_patches(reference) if initial_grain else reference)
    identity = density.fit_identity(patches)
    fit = density.fit_exposure(patches)
    sample_fraction = min(
        len(reference.means) / RELIABLE_REFERENCE_COUNT, len(patches.means) / IMAGE_PATCH_COUNT, 1
    )
    strictness = sample_fraction**-0.5
    margin = MIN_MARGIN + MARGIN_PER_BANDWIDTH * max(fit.bandwidth - CLOSE_BANDWIDTH, 0)
    is_more_likely = fit.log_posterior > identity.log_posterior + strictness * margin
    is_closer = MIN_DISTANCE_RATIO**strictness * fit.closest_distance < identity.closest_distance
    fit = fit if is_more_likely and is_closer else identity

    if initial_grain and fit.bandwidth > MAX_GRAIN_BANDWIDTH:
        return fit.parameters, None

    values = np.maximum(patches.means / reference.mean, MIN_VALUE)
    slopes = _apply_curves(values, patches.positions, fit.parameters[None])[1]
    grain_strictness = 1.0 if initial_grain else INITIAL_GRAIN_STRICTNESS
    corrected = patches.multiply(slopes.mean(axis=-1))
    return fit.parameters, fit_grain(reference, corrected, fit.matches, strictness=grain_strictness)


def _get_curves(parameters: Array) -> tuple[Array, Array, Array]:
    """Return the powers, gains and offsets, each of shape (parameter sets, 1, channels)."""
    deviations = parameters[:, len(SHARED_PRIOR) :].reshape(len(parameters), 3, 1, -1)
    log_gains, log_powers, offsets = (parameters[:, :3, None, None] + deviations).swapaxes(0, 1)
    # An offset leaves the mean value fixed, which decorrelates it from the gain.
    return np.exp(log_powers), np.exp(log_gains) * np.maximum(1 - offsets, 0.05), offsets


def _apply_curves(values: Array, positions: Array, parameters: Array) -> tuple[Array, Array]:
    """Return the corrected `values` and their derivatives, as (sets, patches, channels)."""
    powers, gains, offsets = _get_curves(parameters)
    log_vignetting = parameters[:, 3:7] @ np.stack(compute_vignetting_basis(*positions.T))
    scaled = gains * np.exp(powers * np.log(values) + log_vignetting[..., None])
    return np.maximum(scaled + offsets, 0), powers * scaled / values


def _compute_features(means: Array, energies: Array, skewnesses: Array) -> Array:
    log_means = np.log(np.maximum(means, 0) + LOG_OFFSET)
    log_contrasts = 0.5 * np.log(energies[..., : len(CONTRAST_FLOORS)] + CONTRAST_FLOORS**2)
    return np.concatenate([log_means, log_contrasts, skewnesses[..., None]], axis=-1)


def _fit_whitening(features: Array, channel_count: int) -> Array:
    """Return the matrix that whitens the differences between neighbouring patches."""
    dimension = features.shape[1]
    jitter = np.diag(np.where(np.arange(dimension) < channel_count, CHANNEL_JITTER, TEXTURE_JITTER))
    jitter **= 2
    jitter[:channel_count, :channel_count] += LUMINANCE_JITTER**2

    def whiten(differences: Array) -> Array:
        covariance = differences.T @ differences / len(differences) + jitter
        return np.linalg.inv(np.linalg.cholesky(covariance)).T

    whitening = whiten(features)
    for _ in range(2):
        points = (features @ whitening).astype(np.float32)
        distances = np.square(points).sum(axis=1) - 2 * points[:IMAGE_PATCH_COUNT] @ points.T
        neighbours = np.argpartition(distances, NEIGHBOUR_COUNT, axis=1)[:, : NEIGHBOUR_COUNT + 1]
        differences = features[:IMAGE_PATCH_COUNT, None] - features[neighbours]
        whitening = whiten(differences.reshape(-1, dimension))
    return whitening


def _cluster_points(points: Floats) -> Floats:
    """Return one-hot k-means memberships of shape (points, clusters), with no empty cluster."""
    centres = points[: min(CLUSTER_COUNT, len(points) // 16)]
    for _ in range(5):
        labels = np.unique(vq(points, centres)[0], return_inverse=True)[1]
        memberships = np.eye(labels.max() + 1, dtype=np.float32)[labels]
        centres = memberships.T @ points / memberships.sum(axis=0)[:, None]
    return np.asarray(memberships)


def _evaluate_kernels(
    points: Array, reference_points: Floats, bandwidth: float
) -> tuple[Floats, Floats]:
    """Return the unnormalised Student kernels and their EM precisions, (points, references)."""
    factor = 1 / (bandwidth**2 * (KERNEL_ORDER - points.shape[1]))
    squared_norms = np.square(points).sum(axis=1)
    rows = np.c_[-2 * factor * points, np.full(len(points), factor), 1 + factor * squared_norms]
    precisions = rows.astype(np.float32) @ reference_points.T
    # The upper bound avoids subnormal numbers, which are slow.
    np.reciprocal(np.clip(precisions, 1, 2000, out=precisions), out=precisions)
    kernels = np.square(precisions)
    kernels *= precisions
    return np.square(kernels, out=kernels), precisions
