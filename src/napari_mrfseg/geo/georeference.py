"""Georeferencing: conversion between pixel and map coordinates, and the ground area of pixels.

Pixel coordinates are GDAL's: (x, y) is (column, row), and the first pixel spans 0 to 1.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from rasterio import warp
from rasterio.control import GroundControlPoint
from rasterio.crs import CRS
from rasterio.io import DatasetReader
from rasterio.transform import Affine, GCPTransformer

from napari_mrfseg._typing import Array
from napari_mrfseg.arrays.interpolation import interpolate_grid
from napari_mrfseg.arrays.lazy import CallbackArray
from napari_mrfseg.arrays.windows import Window, get_window_shape
from napari_mrfseg.errors import InputError
from napari_mrfseg.geo.gdal import GDAL_ERRORS, describe_cause
from napari_mrfseg.validation import validate_real

GEOCENTRIC_CRS = "EPSG:4978"
MAX_AREA_DISTORTION = 0.005  # projections within this, such as UTM, are measured on the map plane
PIXEL_EDGE_OFFSETS = ((-0.5, 0), (0.5, 0), (0, -0.5), (0, 0.5))  # left, right, top and bottom
MAX_NEWTON_STEPS = 10
NEWTON_TOLERANCE = 1e-4  # pixels


@dataclass(frozen=True)
class Georeference:
    """The georeferencing of a pixel grid. ``Georeference()`` means that there is none.

    Attributes
    ----------
    crs : CRS or None
    transform : Affine or None
        From pixel to map coordinates.
    gcps : tuple of (row, column, x, y, z)
        Ground control points, for a grid without a transform.
    rpcs : mapping
        Rational polynomial coefficients, which are only copied to the outputs.
    pixel_size : float or None
        The side of a pixel in metres as the user gave it, used if there is no CRS.
    orientation : int
        The EXIF orientation tag; 1 is upright.
    """

    crs: CRS | None = None
    transform: Affine | None = None
    gcps: tuple[tuple[float, ...], ...] = ()
    rpcs: Mapping[str, str] = field(default_factory=dict)
    pixel_size: float | None = field(default=None, compare=False)
    orientation: int = field(default=1, compare=False)

    @classmethod
    def from_dataset(cls, dataset: DatasetReader) -> Georeference:
        """Read the georeferencing of an open rasterio dataset."""
        control_points, control_crs = dataset.gcps
        rpcs = dataset.tags(ns="RPC")
        if control_points and dataset.transform.is_identity:
            gcps = tuple((gcp.row, gcp.col, gcp.x, gcp.y, gcp.z or 0) for gcp in control_points)
            return cls(crs=control_crs or None, gcps=gcps, rpcs=rpcs)
        tag = dataset.tags().get("EXIF_Orientation", "1")
        orientation = int(tag) if tag in set("12345678") else 1
        if dataset.transform.is_identity and not dataset.crs:
            return cls(rpcs=rpcs, orientation=orientation)
        return cls(
            crs=dataset.crs or None, transform=dataset.transform, rpcs=rpcs, orientation=orientation
        )

    @property
    def is_known(self) -> bool:
        """Whether there is a transform or there are control points."""
        return self.transform is not None or bool(self.gcps)

    @property
    def rasterio_keywords(self) -> dict[str, object]:
        """The keywords for `rasterio.open` that write this georeferencing."""
        if self.gcps:
            return {"gcps": self._create_control_points(), "crs": self.crs or CRS()}
        return {"transform": self.transform, "crs": self.crs} if self.is_known else {}

    def with_pixel_size(self, pixel_size: float | None) -> Georeference:
        """Return a copy with `pixel_size` in metres, which applies only if there is no CRS."""
        if pixel_size is None:
            return self
        return replace(self, pixel_size=validate_real("The pixel size", pixel_size, 1e-9, 1e6))

    def to_map(self, points: Array, crs: CRS | None = None) -> Array:
        """Convert pixel coordinates of shape (n, 2) to `crs`, by default the grid's own."""
        if self.gcps:
            with self._create_gcp_transformer() as transformer:
                points = _apply_gcp_transform(transformer, points)
        elif self.transform is not None:
            points = np.column_stack(self.transform @ tuple(points.T))
        return _reproject_points(points, self.crs, crs)

    def to_pixels(self, points: Array, crs: CRS | None = None) -> Array:
        """Convert coordinates of shape (n, 2) in `crs`, by default the grid's own, to pixels."""
        points = _reproject_points(points, crs, self.crs)
        if self.gcps:
            with self._create_gcp_transformer() as transformer:
                return _invert_gcp_transform(transformer, points)
        if self.transform is None:
            return points
        return np.column_stack(~self.transform @ tuple(points.T))

    def compute_pixel_areas(
        self, shape: tuple[int, ...], knots: tuple[int, int] = (257, 33)
    ) -> CallbackArray | None:
        """Return each pixel's ground area in square metres.

        It is the area on the ellipsoid, unless the projection is true to scale over the image.
        Then it is the area on the map plane, which is what a GIS and a count of pixels give.

        Parameters
        ----------
        shape : tuple of int
            The image's rows and columns.
        knots : tuple of int
            The rows and columns of the grid of points between which the area is interpolated.

        Returns
        -------
        areas : lazy array of shape (rows, cols), or None
            None if there is neither a CRS nor a `pixel_size`.
        """
        if not (self.is_known and self.crs):
            if not self.pixel_size:
                return None
            return CallbackArray(shape[:2], np.float64, partial(_fill_window, self.pixel_size**2))
        rows = np.linspace(0, max(shape[0] - 1, 1), knots[0])
        cols = np.linspace(0, max(shape[1] - 1, 1), knots[1])
        centres = np.stack(np.meshgrid(cols, rows), axis=-1).reshape(-1, 2) + 0.5
        edges = self.to_map(np.concatenate([centres + offset for offset in PIXEL_EDGE_OFFSETS]))
        heights = np.zeros(len(edges))
        metres_per_unit = self.crs.units_factor[1]
        areas = _compute_areas(np.column_stack([edges, heights]) * metres_per_unit)
        if self.transform is not None:
            areas[:] = abs(self.transform.determinant) * metres_per_unit**2
        try:
            geocentric = np.column_stack(
                warp.transform(self.crs, GEOCENTRIC_CRS, *edges.T, zs=heights)
            )
            ellipsoid_areas = _compute_areas(np.nan_to_num(geocentric, posinf=0, neginf=0))
            is_true_to_scale = np.allclose(areas, ellipsoid_areas, rtol=MAX_AREA_DISTORTION, atol=0)
            if self.crs.is_geographic or not is_true_to_scale:
                areas = ellipsoid_areas
        except GDAL_ERRORS:  # a local CRS without an ellipsoid
            if self.crs.is_geographic:
                return None
        read = partial(interpolate_grid, (rows, cols), areas.reshape(len(rows), len(cols)))
        return CallbackArray(shape[:2], np.float64, read)

    def compute_resolution(self, shape: tuple[int, ...]) -> float | None:
        """Return the square root of the central pixel's area, in metres, or None if unknown."""
        areas = self.compute_pixel_areas(shape, knots=(9, 9))
        return None if areas is None else float(areas[shape[0] // 2, shape[1] // 2]) ** 0.5

    def _create_control_points(self) -> list[GroundControlPoint]:
        return [GroundControlPoint(*gcp, id=str(number)) for number, gcp in enumerate(self.gcps, 1)]

    def _create_gcp_transformer(self) -> GCPTransformer:
        try:
            return GCPTransformer(self._create_control_points())
        except (*GDAL_ERRORS, ValueError) as error:
            raise InputError(
                f"The image's {len(self.gcps)} control points do not determine a transform: "
                f"{describe_cause(error)}. Add more."
            ) from error


def _apply_gcp_transform(transformer: GCPTransformer, pixels: Array) -> Array:
    return np.column_stack(transformer.xy(pixels[:, 1], pixels[:, 0], offset="ul"))


def _invert_gcp_transform(transformer: GCPTransformer, points: Array) -> Array:
    """Return the pixel coordinates that `transformer` maps to `points`, by Newton's method.

    GDAL fits its reverse polynomial separately, so that is only the initial estimate. It is also
    the result far outside the image, where the forward polynomial may have no inverse.
    """
    to_map = partial(_apply_gcp_transform, transformer)
    result = np.column_stack(transformer.rowcol(*points.T, op=np.positive)[::-1])
    indices = np.flatnonzero(np.isfinite(result).all(axis=1))
    pixels = result[indices]
    for _ in range(MAX_NEWTON_STEPS):
        if not len(indices):
            break
        mapped = to_map(pixels)
        jacobian = np.stack([to_map(pixels + step) - mapped for step in np.eye(2)], axis=2)
        residual = points[indices] - mapped
        determinant = np.linalg.det(jacobian)
        is_regular = np.isfinite(determinant) & (determinant != 0)
        steps = np.linalg.solve(jacobian[is_regular], residual[is_regular, :, None])[..., 0]
        indices = indices[is_regular]
        pixels = pixels[is_regular] + steps
        has_converged = np.abs(steps).max(axis=1) < NEWTON_TOLERANCE
        result[indices[has_converged]] = pixels[has_converged]
        indices = indices[~has_converged]
        pixels = pixels[~has_converged]
    return result


def _fill_window(value: float, window: Window) -> Array:
    return np.full(get_window_shape(window), value)


def _compute_areas(edges: Array) -> Array:
    """Return pixel areas from the 3D midpoints of their edges, ordered as `PIXEL_EDGE_OFFSETS`."""
    left, right, top, bottom = edges.reshape(4, -1, 3)
    return np.asarray(np.linalg.norm(np.cross(right - left, bottom - top), axis=1))


def _reproject_points(points: Array, source_crs: CRS | None, target_crs: CRS | None) -> Array:
    if not (source_crs and target_crs and len(points)) or source_crs == target_crs:
        return points
    try:
        return np.column_stack(warp.transform(source_crs, target_crs, *points.T))
    except GDAL_ERRORS as error:
        raise InputError(
            f"Coordinates do not convert between the files' systems: {describe_cause(error)}. "
            "Check that each file declares the correct CRS, and that they cover the same area."
        ) from error
