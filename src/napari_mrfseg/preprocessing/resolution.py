"""Matching the pixel size of an image to that of a model's samples. Texture changes with scale."""

import warnings
from dataclasses import replace
from typing import Protocol

import numpy as np
lazy from skimage.transform import resize, resize_local_mean

from napari_mrfseg._typing import Array
from napari_mrfseg.arrays.cells import CELL_SIZE
from napari_mrfseg.images.downsampling import MAX_REDUCTION
from napari_mrfseg.images.windowed_image import WindowedImage
from napari_mrfseg.preprocessing.scene import Scene
from napari_mrfseg.validation import validate_real

RESOLUTION_TOLERANCE = 1.2  # the ratio of two pixel sizes that still counts as equal
MAX_UPSAMPLING = 2.0  # of samples; interpolation cannot supply finer texture
MIN_OBJECT_WIDTH = 2 * CELL_SIZE  # working pixels: an object this wide always holds a whole cell


class ResolutionWarning(UserWarning):
    """A model is applied at another ground resolution than it was trained at."""


class SupportsResolution(Protocol):
    """An image, a sample or a model, whose pixels may be coarser than the user's."""

    @property
    def reduction(self) -> int:
        """The factor by which the user's image was downsampled."""

    @property
    def resolution(self) -> float | None:
        """The size of a pixel in metres, if known."""


def suggest_reduction(smallest: float, pixel_size: float = 1) -> int:
    """Return the largest downsampling factor that preserves objects of a given width.

    Parameters
    ----------
    smallest : float
        The width of the smallest object to map.
    pixel_size : float
        The size of a pixel, in the same unit.

    Returns
    -------
    int
        A value for the `reduction` of `learn_large` and `segment_large`.

    Examples
    --------
    >>> suggest_reduction(1.0, 0.03)  # 1 m shrubs on a 3 cm photo
    4
    """
    width = validate_real("The smallest object", smallest, 0, 1e12)
    pixel_count = width / validate_real("The pixel size", pixel_size, 1e-12)
    return min(max(int(pixel_count / MIN_OBJECT_WIDTH + 1e-9), 1), MAX_REDUCTION)


def select_reduction(target: SupportsResolution, pixel_size: float | None) -> int:
    """Return the reduction that brings pixels of `pixel_size` metres closest to `target`'s.

    If either size is unknown, it is the reduction of `target`.
    """
    if not (target.resolution and pixel_size):
        return target.reduction
    return min(max(round(target.resolution / pixel_size), 1), MAX_REDUCTION)


def downsample_to_match(image: WindowedImage, target: SupportsResolution) -> WindowedImage:
    """Downsample `image` to the pixel size of `target`, unless it is downsampled already."""
    if image.reduction > 1:
        return image
    return image.downsample(select_reduction(target, image.resolution))


def get_scale_factor(source: SupportsResolution, target: SupportsResolution) -> float:
    """Return how many times coarser `target` is than `source`: 1 if nearly equal or unknown."""
    if not (source.resolution and target.resolution):
        return 1
    factor = target.resolution / source.resolution
    return 1 if 1 / RESOLUTION_TOLERANCE <= factor <= RESOLUTION_TOLERANCE else factor


def warn_about_resolution(model: SupportsResolution, image: SupportsResolution) -> None:
    """Issue the `ResolutionWarning` for a `model` and an `image` of known pixel sizes."""
    warnings.warn(
        f"The model was learnt on pixels of {model.resolution:.3g} m and is applied to pixels of "
        f"{image.resolution:.3g} m, so the map may be poor. Learn at this resolution.",
        ResolutionWarning,
        stacklevel=1,
    )


def resample_to_match(scene: Scene, target: SupportsResolution) -> list[Scene]:
    """Return `[scene]`, or the windows around its annotations at the pixel size of `target`."""
    factor = get_scale_factor(scene.provenance or scene.image, target)
    if factor == 1 or factor < 1 / MAX_UPSAMPLING:
        return [scene]
    return [_resample_sample(sample, factor, target) for sample in scene.extract_samples()]


def _resample_sample(sample: Scene, factor: float, target: SupportsResolution) -> Scene:
    def scale_pair(pair: tuple[int, int], minimum: int) -> tuple[int, int]:
        return max(round(pair[0] / factor), minimum), max(round(pair[1] / factor), minimum)

    shape = scale_pair(sample.shape, 1)

    def resample(array: Array) -> Array:
        values = array.astype(np.float32)
        if factor > 1:  # a coarser sensor averages over its pixel
            return np.asarray(resize_local_mean(values, shape, channel_axis=2))
        return np.asarray(resize(values, shape, order=3, mode="edge"))

    weights = resample(sample.valid[..., None])
    pixels = resample(sample.pixels) / np.maximum(weights, 1e-6)  # invalid pixels hold 0
    if sample.pixels.dtype.kind != "f":
        limits = np.iinfo(sample.pixels.dtype)
        pixels = np.rint(pixels).clip(limits.min, limits.max)
    texture_ids = np.array(list(sample.annotated_indices), sample.annotations.dtype)
    coverage = resample(sample.annotations[..., None] == texture_ids)
    # When downsampling, any annotation in a pixel counts, so that thin strokes survive.
    is_annotated = coverage.max(axis=2) > (0 if factor > 1 else 0.25)
    assert sample.provenance
    provenance = replace(
        sample.provenance,
        origin=scale_pair(sample.provenance.origin, 0),
        shape=scale_pair(sample.provenance.shape, 1),
        reduction=target.reduction,
        resolution=target.resolution,
    )
    return Scene(
        pixels.astype(sample.pixels.dtype),
        (weights[..., 0] > 0.5) | is_annotated,
        texture_ids[coverage.argmax(axis=2)] * is_annotated,
        provenance=provenance,
    )
