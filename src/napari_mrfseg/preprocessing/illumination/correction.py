"""The radiometric correction that brings an image to the exposure of a model's images."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from napari_mrfseg._typing import Array, Bytes, Floats, Mask
from napari_mrfseg.preprocessing.illumination.grain import Grain
from napari_mrfseg.preprocessing.illumination.patch_statistics import Bounds
from napari_mrfseg.stored import Key

MAX_POSITION = 1.1  # the vignetting polynomial is not extrapolated further outside the bounds
MIN_REPORTED_CHANGE = 0.03  # of vignetting and contrast


@dataclass(frozen=True, eq=False)
class LuminanceReference:
    """Luminance statistics of format version 1. They are only loaded and saved again."""

    levels: Annotated[Floats, Key("levels", ("patches",))]
    energies: Annotated[Floats, Key("energies", (4, "patches"))]
    shapes: Annotated[Floats, Key("shapes", (2, "patches"))]
    white_level: Annotated[float, Key("white")]
    mixture_components: Annotated[Bytes, Key("kinds", ("patches",))]


@dataclass(frozen=True, eq=False)
class IlluminationCorrection:
    """A correction of bit depth, exposure, colour and vignetting, which is local to each pixel.

    With ``x = scale * value / reference_level``, a band becomes
    ``reference_level * (x ** (power * band_power) * band_gain * gain + band_offset)``.

    Attributes
    ----------
    reference_level : float
        The mean value of the model's images.
    power : float
        The exponent that all bands share.
    log_gain_coefficients : array of shape (5,)
        The log of `gain` is their dot product with 1 and `compute_vignetting_basis` at the pixel.
    bounds : tuple of int
        The part of the image over which positions run from -1 to 1.
    grain : Grain or None
        The blur and noise that the corrected image has beyond those of the model's images.
    curves : array of shape (3, bands), optional
        `band_power`, `band_gain` and `band_offset`. The default is 1, 1 and 0.
    scale : float
        The conversion to the model's bit depth.
    """

    reference_level: Annotated[float, Key("usual")]
    power: Annotated[float, Key("power")]
    log_gain_coefficients: Annotated[Array, Key("terms", (5,))]
    bounds: Annotated[Bounds, Key("box")]
    grain: Annotated[Grain | None, Key("grain")]
    curves: Annotated[Array | None, Key("curves", (3, "bands"))] = None
    scale: Annotated[float, Key("scale")] = 1.0

    def validate(self) -> None:
        """Raise `ValueError` if a size, a factor or an exponent is not positive."""
        top, bottom, left, right = self.bounds
        positive_values = [bottom - top, right - left, self.reference_level, self.power, self.scale]
        if min(positive_values) <= 0 or (self.curves is not None and self.curves[:2].min() <= 0):
            raise ValueError("a sample's illumination correction is invalid")

    @property
    def changes_exposure(self) -> bool:
        """Whether the correction is more than a conversion of the bit depth."""
        return bool(self.power != 1 or self.log_gain_coefficients.any() or self.curves is not None)

    @property
    def changes_pixels(self) -> bool:
        """Whether `apply` changes any pixel. False if the image differs only in `grain`."""
        return self.changes_exposure or self.scale != 1

    def describe(self) -> list[str]:
        """Return one sentence per correction, for display."""
        notes = []
        if self.scale != 1:
            notes.append(f"Values multiplied by {self.scale:.4g} to match the model's bit depth.")
        if self.changes_exposure:
            notes.append(f"Exposure matched to the model: {', '.join(self._list_changes())}.")
        if self.grain:
            notes.append(self.grain.describe())
        return notes

    def apply(self, pixels: Array, valid: Mask, origin: tuple[int, int] = (0, 0)) -> Floats:
        """Correct a window of shape (rows, cols, bands) whose first pixel is at `origin`."""
        values = np.zeros(pixels.shape, np.float32)
        np.copyto(values, pixels, "unsafe", where=valid[..., None])
        top, bottom, left, right = self.bounds
        rows = _normalise_positions(origin[0] + np.arange(valid.shape[0]), top, bottom)[:, None]
        cols = _normalise_positions(origin[1] + np.arange(valid.shape[1]), left, right)
        return self.apply_at(values, rows, cols)

    def apply_at(self, values: Array, rows: Array, cols: Array) -> Floats:
        """Correct `values` of shape (..., bands), at positions from -1 to 1 within `bounds`."""
        if not self.changes_exposure:
            return np.asarray(values * self.scale, np.float32)
        log_gain, *weights = self.log_gain_coefficients.tolist()
        basis = compute_vignetting_basis(rows, cols)
        log_vignetting = sum(weight * term for weight, term in zip(weights, basis, strict=True))
        factors = np.exp(log_gain + log_vignetting)
        corrected = np.empty(values.shape, np.float32)
        curves = self._get_curves(values.shape[-1])
        for band, (power, gain, offset) in enumerate(curves.T.tolist()):
            relative = np.maximum(values[..., band], 0) * (self.scale / self.reference_level)
            relative **= self.power * power
            corrected[..., band] = (
                relative * factors * (gain * self.reference_level) + offset * self.reference_level
            )
        return corrected

    def _get_curves(self, band_count: int) -> Array:
        return np.tile([[1.0], [1.0], [0.0]], band_count) if self.curves is None else self.curves

    def _list_changes(self) -> list[str]:
        """Describe the effect on a pixel whose value is `reference_level`."""
        powers, gains, offsets = self._get_curves(1)
        gains = gains * np.exp(self.log_gain_coefficients[0])
        brightness = gains + offsets - 1
        if len(brightness) <= 4:
            changes = [f"brightness {'/'.join(f'{value:+.0%}' for value in brightness)}"]
        else:
            changes = [f"brightness {brightness.min():+.0%} to {brightness.max():+.0%}"]
        optional_changes = {
            "contrast": (gains * powers * self.power).mean() - 1,
            "corners": np.exp(self.log_gain_coefficients[1]) - 1,
        }
        return changes + [
            f"{name} {value:+.0%}"
            for name, value in optional_changes.items()
            if abs(value) >= MIN_REPORTED_CHANGE
        ]


def compute_vignetting_basis(rows: Array, cols: Array) -> list[Array]:
    """Return two radial terms and two tilts, for positions from -1 to 1."""
    squared_radii = rows**2 / 2 + cols**2 / 2
    return [squared_radii - 1 / 3, squared_radii * (squared_radii - 1), rows, cols]


def _normalise_positions(indices: Array, start: int, stop: int) -> Floats:
    positions = (indices + 0.5 - start) / (stop - start) * 2 - 1
    return np.asarray(positions.clip(-MAX_POSITION, MAX_POSITION), np.float32)
