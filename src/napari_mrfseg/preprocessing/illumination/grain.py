"""Blur and noise of an image relative to a model's images: estimating and simulating them."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Annotated

import numpy as np
lazy from scipy import ndimage

from napari_mrfseg._typing import Array, Floats, Mask
from napari_mrfseg.preprocessing.illumination.patch_statistics import (
    FREQUENCIES,
    FREQUENCY_WEIGHTS,
    RADIAL_FREQUENCIES,
    PatchStatistics,
)
from napari_mrfseg.stored import Key

KERNEL_RADIUS = 4  # pixels
# The search grid. Sigmas are in pixels, and a negative blur sharpens.
BLUR_SIGMAS = np.array([0, -0.7, -0.55, -0.45, 0.4, 0.45, 0.5, 0.55, 0.6, 0.7, 0.85, 1.1, 1.5])
CORRELATION_SIGMAS = np.array([0.2, 0.45, 0.52, 0.6, 0.7, 0.9])
LEVEL_EXPONENTS = np.array([0.0, 1.0])
RELATIVE_VARIANCES = np.r_[0, np.geomspace(0.12, 2, 11)]  # of the smoothest patches' finest energy
FITTED_PATCH_COUNT = 128
ENERGY_FLOOR = 0.004**2  # relative to the squared mean value; about the 8-bit quantisation noise
# A fit is accepted if it lowers the mean absolute log residual by this fraction and this amount.
MIN_RELATIVE_IMPROVEMENT = 0.2
MIN_IMPROVEMENT = 0.04
NOISE_MODULATION = 0.15  # simulated noise varies spatially by this fraction: the fit is approximate
MIN_RELATIVE_LEVEL = 0.1
# Differences between adjacent frequency bands cancel the contrast of the ground, which differs
# between matched patches. The last row keeps a small weight on the finest band itself.
_CONTRASTS = np.vstack([np.diff(np.eye(5), axis=0), 0.3 * np.eye(5)[-1]]).astype(np.float32)


@dataclass(frozen=True)
class Grain:
    """A blur followed by additive Gaussian noise.

    Attributes
    ----------
    variance, level_exponent, reference_level : float
        The noise that all bands share has a variance of
        ``variance * (value / reference_level) ** level_exponent``.
    correlation_sigma : float
        Sigma in pixels of that noise's spatial correlation.
    blur_sigma : float
        Sigma in pixels of the Gaussian blur. A negative value is the sigma of an unsharp mask.
    chroma_variance : float
        Variance of white noise in the differences between the bands and their mean.
    """

    variance: Annotated[float, Key("variance")]
    correlation_sigma: Annotated[float, Key("clump")]
    level_exponent: Annotated[float, Key("rise")]
    reference_level: Annotated[float, Key("level")]
    blur_sigma: Annotated[float, Key("blur")] = 0.0
    chroma_variance: Annotated[float, Key("chroma_variance")] = 0.0

    def validate(self) -> None:
        """Raise `ValueError` if a variance, a sigma or the level is out of range."""
        if (
            min(self.variance, self.chroma_variance) < 0
            or min(self.correlation_sigma, self.reference_level) <= 0
        ):
            raise ValueError("a sample's noise parameters are invalid")

    def describe(self) -> str:
        """Return a sentence on the retraining that these parameters cause."""
        parts = []
        if self.blur_sigma:
            name = "blur" if self.blur_sigma > 0 else "sharpness"
            parts.append(f"{name} (sigma {abs(self.blur_sigma):.2g} px)")
        if deviation := (self.variance + self.chroma_variance) ** 0.5:
            parts.append(f"noise ({deviation / self.reference_level:.1%} of the mean value)")
        return f"Model retrained for the image's {' and '.join(parts)}."

    def subtract(self, other: Grain | None) -> Grain:
        """Return what must be added to pixels that already have the blur and noise of `other`."""
        if other is None:
            return self
        level_ratio = (self.reference_level / other.reference_level) ** 2
        blur_variance = self.blur_sigma * abs(self.blur_sigma) - other.blur_sigma * abs(
            other.blur_sigma
        )
        return replace(
            self,
            variance=max(self.variance - other.variance * level_ratio, 0),
            blur_sigma=float(np.sign(blur_variance) * abs(blur_variance) ** 0.5),
            chroma_variance=max(self.chroma_variance - other.chroma_variance * level_ratio, 0),
        )

    @property
    def is_identity(self) -> bool:
        """Whether there is neither blur nor noise."""
        return not (self.variance or self.blur_sigma or self.chroma_variance)

    def degrade_patches(self, patches: PatchStatistics) -> PatchStatistics:
        """Return `patches` with the energies that they would have after `degrade_pixels`."""
        variances = self._compute_variances(patches.means.mean(axis=1, keepdims=True))
        blur_response = _compute_blur_response(self.blur_sigma)
        noise_energies = variances * _compute_noise_response(self.correlation_sigma)
        return replace(
            patches,
            energies=patches.energies * blur_response + noise_energies,
            chroma_energies=patches.chroma_energies * blur_response[-1] + self.chroma_variance,
        )

    def degrade_pixels(self, pixels: Array, valid: Mask, rng: np.random.Generator) -> Floats:
        """Apply the blur and the noise to `pixels` of shape (rows, cols, bands)."""
        values: Floats = pixels.astype(np.float32)
        if self.blur_sigma:
            blurred = _filter_separably(values, _make_blur_kernel(self.blur_sigma))
            is_interior = ndimage.minimum_filter(valid, 2 * KERNEL_RADIUS + 1)
            np.copyto(values, blurred, where=is_interior[..., None])
        if self.variance:
            noise: Floats = rng.standard_normal(valid.shape, np.float32)
            noise = _filter_separably(noise, _make_noise_kernel(self.correlation_sigma))
            for axis, size in enumerate(valid.shape):
                phases = np.arange(size, dtype=np.float32) / 11 + 2 * np.pi * rng.random()
                noise *= np.expand_dims(1 + NOISE_MODULATION * np.sin(phases), 1 - axis)
            values += np.sqrt(self._compute_variances(values)) * noise[..., None]
        if self.chroma_variance and (band_count := values.shape[2]) > 1:
            noise = rng.standard_normal(values.shape, np.float32)
            noise -= noise.mean(axis=2, keepdims=True)
            values += noise * np.float32(self.chroma_variance / (1 - 1 / band_count)) ** 0.5
        return values

    def _compute_variances(self, values: Floats) -> Floats:
        relative_levels = np.maximum(values / self.reference_level, MIN_RELATIVE_LEVEL)
        return np.asarray(self.variance * relative_levels**self.level_exponent)


def fit_grain(
    reference: PatchStatistics, patches: PatchStatistics, matches: Array, *, strictness: float = 1.0
) -> Grain | None:
    """Find the blur and noise that turn each matched reference patch into its image patch.

    Parameters
    ----------
    reference, patches : PatchStatistics
        Of the model and of the image, at the same exposure.
    matches : integer array of shape (patches,)
        The index of each patch's most similar reference patch. Comparing similar ground keeps
        rough ground from being mistaken for noise.
    strictness : float
        A factor on the improvement that is required.

    Returns
    -------
    Grain or None
        None unless it explains the spectra clearly better than no blur and no noise.
    """
    level = reference.mean
    floor = np.float32(ENERGY_FLOOR * level**2)
    observed = patches.energies[:FITTED_PATCH_COUNT]
    fitted_matches = matches[:FITTED_PATCH_COUNT]
    levels = reference.means[fitted_matches].mean(axis=1) / level
    noise_responses = np.array([_compute_noise_response(sigma) for sigma in CORRELATION_SIGMAS])
    # (correlation sigmas, variances)
    variances = np.quantile(observed[:, -1], 0.1) * RELATIVE_VARIANCES / noise_responses[:, -1:]
    level_factors = np.maximum(levels, MIN_RELATIVE_LEVEL) ** LEVEL_EXPONENTS[:, None]
    noise_energies = np.einsum("cv,ep,cf->cvefp", variances, level_factors, noise_responses)
    noise_energies = noise_energies.astype(np.float32) + floor
    expected = reference.energies[fitted_matches].T
    observed_contrasts = _CONTRASTS @ np.log(observed.T + floor)

    def compute_costs(blur: float) -> Array:
        energies = expected * _compute_blur_response(blur)[:, None] + noise_energies
        residuals = _CONTRASTS @ np.log(energies) - observed_contrasts
        return np.asarray(np.abs(residuals).mean(axis=(-2, -1)))

    costs = np.stack([compute_costs(blur) for blur in BLUR_SIGMAS])
    identity_cost = costs.flat[0]
    required = strictness * max(MIN_RELATIVE_IMPROVEMENT * identity_cost, MIN_IMPROVEMENT)
    if identity_cost - costs.min() < required:
        return None
    blur_index, sigma_index, variance_index, exponent_index = np.unravel_index(
        costs.argmin(), costs.shape
    )
    blur = float(BLUR_SIGMAS[blur_index])
    expected_chroma = reference.chroma_energies[matches] * _compute_blur_response(blur)[-1]
    return Grain(
        variance=float(variances[sigma_index, variance_index]),
        correlation_sigma=float(CORRELATION_SIGMAS[sigma_index]),
        level_exponent=float(LEVEL_EXPONENTS[exponent_index]),
        reference_level=level,
        blur_sigma=blur,
        chroma_variance=max(float(np.median(patches.chroma_energies - expected_chroma)), 0.0),
    )


def _make_gaussian_kernel(sigma: float) -> Array:
    offsets = np.arange(-KERNEL_RADIUS, KERNEL_RADIUS + 1)
    kernel = np.exp(-0.5 * (offsets / max(sigma, 0.01)) ** 2)
    return np.asarray(kernel / kernel.sum())


def _make_blur_kernel(sigma: float) -> Array:
    kernel = _make_gaussian_kernel(abs(sigma))
    return kernel if sigma >= 0 else 2 * _make_gaussian_kernel(0) - kernel


def _make_noise_kernel(sigma: float) -> Array:
    """Return a kernel that correlates white noise and preserves its variance."""
    kernel = _make_gaussian_kernel(sigma)
    return np.asarray(kernel / np.linalg.norm(kernel))


def _filter_separably(values: Floats, kernel: Array) -> Floats:
    return np.asarray(ndimage.correlate1d(ndimage.correlate1d(values, kernel, 0), kernel, 1))


def _compute_power_response(kernel: Array) -> Array:
    """Return the factor by which `_filter_separably` multiplies each squared DCT coefficient."""
    offsets = np.arange(-KERNEL_RADIUS, KERNEL_RADIUS + 1)
    amplitudes = np.cos(np.pi * FREQUENCIES[:, None] * offsets) @ kernel
    return np.square(np.outer(amplitudes, amplitudes)).ravel()


@cache
def _compute_noise_response(sigma: float) -> Floats:
    """Return what noise of variance 1 adds to the energy of each frequency band."""
    response = FREQUENCY_WEIGHTS @ _compute_power_response(_make_noise_kernel(sigma))
    return np.asarray(response, np.float32)


@cache
def _compute_blur_response(sigma: float) -> Floats:
    """Return the factor on each frequency band's energy, for a power spectrum of 1 / f**3."""
    weights = FREQUENCY_WEIGHTS / np.maximum(RADIAL_FREQUENCIES, FREQUENCIES[1]) ** 3
    response = weights @ _compute_power_response(_make_blur_kernel(sigma)) / weights.sum(axis=1)
    return np.asarray(response, np.float32)
