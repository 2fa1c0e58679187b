"""Identification of an image by its content and georeferencing.

A checksum of the file would change when a GIS adds overviews or recompresses it, and would take
minutes for a large mosaic. So a grid of small patches is stored and compared with a tolerance.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product
from typing import Annotated

import numpy as np
from rasterio.crs import CRS

from napari_mrfseg._typing import Array, SupportsWindow
from napari_mrfseg.errors import InputError
from napari_mrfseg.geo.georeference import Georeference
from napari_mrfseg.io.project.archive import CorruptFileError
from napari_mrfseg.io.rasters.raster import Raster
from napari_mrfseg.preprocessing.scene import Scene
from napari_mrfseg.stored import Key
from napari_mrfseg.validation import MAX_BANDS

PATCH_SIZE = 16
GRID_SIZE = 7  # patches per axis
MAX_PATCH_COUNT = GRID_SIZE**2
MAX_PATCH_REDUCTION = 64
MAX_RELATIVE_ERROR = 0.5  # RMS difference of two equal patches, over their standard deviation
MIN_EQUAL_FRACTION = 0.8  # of the patches, which allows for retouching
MAX_OFFSET_PIXELS = 1.0  # between the corners of two equal georeferencings


@dataclass(frozen=True, eq=False)
class ImageContent:
    """An image to identify.

    Attributes
    ----------
    pixels : array-like of shape (rows, cols) or (rows, cols, bands)
        May be lazy. Only small windows are read.
    valid : array-like of bool, shape (rows, cols), or None
    georeference : Georeference
    """

    pixels: SupportsWindow
    valid: SupportsWindow | None
    georeference: Georeference

    @classmethod
    def from_raster(cls, raster: Raster) -> ImageContent:
        """Wrap an open file."""
        return cls(raster.pixels, raster.valid, raster.place)

    @property
    def shape(self) -> tuple[int, int]:
        """(rows, cols)."""
        return self.pixels.shape[0], self.pixels.shape[1]

    @property
    def band_count(self) -> int:
        """1 for a 2D array."""
        return self.pixels.shape[2] if len(self.pixels.shape) > 2 else 1

    def read_patch(self, origin: Iterable[int], band_index: int = 0, reduction: int = 1) -> Array:
        """Return one band's patch, averaged over squares of `reduction`. Invalid pixels are NaN."""
        size = PATCH_SIZE * reduction
        window = tuple(slice(start * reduction, start * reduction + size) for start in origin)
        values = np.atleast_3d(np.asarray(self.pixels[window]))[..., band_index]
        valid = np.isfinite(values)
        if self.valid is not None:
            valid &= np.asarray(self.valid[window])
        patch = np.full((size, size), np.nan)
        np.copyto(patch[: len(values), : values.shape[1]], values, where=valid)
        return np.asarray(patch.reshape(PATCH_SIZE, reduction, PATCH_SIZE, reduction).mean((1, 3)))


@dataclass(frozen=True, eq=False)
class ImageIdentity:
    """What distinguishes an image from others of the same size.

    Attributes
    ----------
    origins : ndarray of int, shape (patches, 2)
        Row and column of each patch, in pixels of size `reduction`.
    patches : ndarray of float, shape (patches, 16, 16)
        Values of the band at `band_index`; NaN where invalid.
    band_count : int or None
        None if the patches come from training samples, whose illumination may be corrected.
    corners : ndarray of float, shape (3, 2), or None
        Map coordinates of three corners, in `crs` (WKT).
    """

    shape: Annotated[tuple[int, int], Key("shape")]
    origins: Annotated[Array, Key("origins")]
    patches: Annotated[Array, Key("patches")]
    band_count: Annotated[int | None, Key("band_count")] = None
    band_index: Annotated[int, Key("band_index")] = 0
    reduction: Annotated[int, Key("reduction")] = 1
    corners: Annotated[Array | None, Key("corners")] = None
    crs: Annotated[str | None, Key("crs")] = None

    @classmethod
    def from_content(cls, content: ImageContent) -> ImageIdentity:
        """Sample an image on a regular grid."""
        fractions = (np.arange(GRID_SIZE) + 0.5) / GRID_SIZE
        starts = [
            np.unique((fractions * max(size - PATCH_SIZE, 0)).astype(int)) for size in content.shape
        ]
        origins = np.array(list(product(*starts)), np.int64)
        georeference = content.georeference
        return cls(
            shape=content.shape,
            origins=origins,
            patches=np.stack([content.read_patch(origin) for origin in origins.tolist()]),
            band_count=content.band_count,
            corners=georeference.to_map(_get_corners(content.shape))
            if georeference.is_known
            else None,
            crs=georeference.crs.to_wkt() if georeference.is_known and georeference.crs else None,
        )

    @classmethod
    def from_samples(
        cls, shape: tuple[int, int], samples: Iterable[Scene], band_index: int
    ) -> ImageIdentity | None:
        """Use the training samples extracted from an image. Return None if they give no patch."""
        origins = []
        patches = []
        reduction = 1
        for sample in samples:
            if sample.provenance is None:
                continue
            reduction = sample.provenance.reduction
            content = ImageContent(sample.pixels, sample.valid, Georeference())
            for row, column in np.unique(
                np.argwhere(sample.annotations) // PATCH_SIZE, axis=0
            ).tolist():
                origin = row * PATCH_SIZE, column * PATCH_SIZE
                origins.append(np.add(sample.provenance.origin, origin))
                patches.append(content.read_patch(origin))
        if not patches or reduction > MAX_PATCH_REDUCTION:
            return None
        step = -(-len(patches) // MAX_PATCH_COUNT)
        return cls(
            shape=shape,
            origins=np.array(origins[::step], np.int64),
            patches=np.stack(patches[::step]),
            band_index=band_index,
            reduction=reduction,
        )

    def validate(self) -> None:
        """Raise `CorruptFileError` unless the arrays and indices are consistent."""
        patch_count = len(self.origins)
        is_valid = (
            0 < patch_count <= MAX_PATCH_COUNT
            and self.origins.shape == (patch_count, 2)
            and self.origins.dtype == np.int64
            and ((self.origins >= 0) & (self.origins < self.shape)).all()
            and self.patches.shape == (patch_count, PATCH_SIZE, PATCH_SIZE)
            and 0 <= self.band_index < MAX_BANDS
            and 1 <= self.reduction <= MAX_PATCH_REDUCTION
            and (self.corners is None or self.corners.shape == (3, 2))
        )
        if not is_valid:
            raise CorruptFileError("an image's identity is invalid")
        if self.crs is not None:
            CRS.from_wkt(self.crs)  # raises a ValueError

    def matches(self, content: ImageContent) -> bool:
        """Compare the content, and the georeferencing if both images have one."""
        if content.shape != self.shape or self.band_index >= content.band_count:
            return False
        if self.band_count not in (None, content.band_count):
            return False
        return self._matches_georeference(content.georeference) and self._matches_pixels(content)

    def _matches_georeference(self, georeference: Georeference) -> bool:
        if self.corners is None or not georeference.is_known:
            return True
        try:
            corners = georeference.to_pixels(
                self.corners, CRS.from_wkt(self.crs) if self.crs else None
            )
        except InputError:  # no transformation exists between the two coordinate systems
            return False
        return bool(np.abs(corners - _get_corners(self.shape)).max() <= MAX_OFFSET_PIXELS)

    def _matches_pixels(self, content: ImageContent) -> bool:
        errors = []
        deviations = []
        mask_mismatch_count = 0
        for origin, stored in zip(self.origins.tolist(), self.patches, strict=True):
            patch = content.read_patch(origin, self.band_index, self.reduction)
            valid = np.isfinite(stored) & np.isfinite(patch)
            if not valid.any():
                mask_mismatch_count += np.isfinite(stored).any() != np.isfinite(patch).any()
                continue
            expected = stored[valid]
            actual = patch[valid]
            if self.band_count is None:
                expected = _standardise(expected)
                actual = _standardise(actual)
            error = np.sqrt(np.mean((actual - expected) ** 2))
            if error or expected.std():  # equal constant patches, such as margins, prove nothing
                errors.append(error)
                deviations.append(expected.std())
        if not errors:
            return not mask_mismatch_count
        # Lossy compression changes a smooth patch by more than its own contrast.
        tolerances = MAX_RELATIVE_ERROR * np.maximum(deviations, np.median(deviations))
        return bool(np.mean(errors <= tolerances) >= MIN_EQUAL_FRACTION)


def _get_corners(shape: tuple[int, int]) -> Array:
    return np.array([(0, 0), (shape[1], 0), (0, shape[0])], np.float64)


def _standardise(values: Array) -> Array:
    return np.asarray((values - values.mean()) / (values.std() or 1))
