"""The pixels of a set of frames that are to be mapped, and their size."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import shapely
from rasterio.crs import CRS
from rasterio.errors import CRSError

from napari_mrfseg._typing import Mask, PathLike, SupportsWindow
from napari_mrfseg.arrays.lazy import CallbackArray
from napari_mrfseg.arrays.windows import Window, get_window_shape
from napari_mrfseg.errors import InputError
from napari_mrfseg.geo.georeference import Georeference
from napari_mrfseg.io.project import Project, SavedAreaOfInterest
from napari_mrfseg.io.rasters.raster import Raster
from napari_mrfseg.io.vectors.reading import PixelGeometries, VectorDataset
from napari_mrfseg.validation import validate_real


@dataclass(frozen=True, eq=False)
class AreaOfInterest:
    """The pixels that lie inside `boundary` and are not `nodata`.

    Attributes
    ----------
    nodata : float, tuple of float, or None
        A tuple has at least two values.
    boundary : VectorDataset or None
        Polygons.
    pixel_size : float or None
        In metres, for frames with no CRS.
    """

    nodata: float | tuple[float, ...] | None = None
    boundary: VectorDataset | None = None
    pixel_size: float | None = None

    @classmethod
    def from_options(
        cls,
        nodata: float | Iterable[float] | None = None,
        boundary: PathLike | VectorDataset | None = None,
        pixel_size: float | None = None,
    ) -> AreaOfInterest:
        """Validate the user's options, and read `boundary` if it is a path."""
        Georeference().with_pixel_size(pixel_size)  # raises if `pixel_size` is invalid
        polygons = None if boundary is None else VectorDataset.from_polygons(boundary)
        return cls(_normalise_nodata(nodata), polygons, pixel_size)

    @classmethod
    def from_record(cls, record: SavedAreaOfInterest | None) -> AreaOfInterest:
        """Decode the record of a `.mrfseg` file."""
        if record is None:
            return cls()
        boundary = None
        if record.boundary is not None:
            try:
                boundary = VectorDataset(
                    geometries=shapely.get_parts(shapely.from_wkb(record.boundary.tobytes())),
                    fields={},
                    crs=record.crs and CRS.from_wkt(record.crs),
                    name=record.name,
                )
            except (CRSError, shapely.errors.ShapelyError) as error:
                raise InputError(
                    f"The saved boundary is damaged: {error}. Use another copy of the file."
                ) from error
        nodata = None if record.nodata is None else (record.nodata, *record.extra_nodata)
        return cls.from_options(nodata, boundary, record.pixel_size)

    @property
    def nodata_values(self) -> tuple[float, ...]:
        """Every nodata value, in ascending order."""
        if self.nodata is None:
            return ()
        return self.nodata if isinstance(self.nodata, tuple) else (self.nodata,)

    @property
    def record(self) -> SavedAreaOfInterest | None:
        """The record for a `.mrfseg` file; None if no option is set."""
        values = self.nodata_values
        record = SavedAreaOfInterest(
            nodata=values[0] if values else None,
            extra_nodata=values[1:],
            pixel_size=self.pixel_size,
        )
        if self.boundary is None:
            return record if values or self.pixel_size is not None else None
        collection = shapely.geometrycollections(self.boundary.geometries)
        return replace(
            record,
            boundary=np.frombuffer(collection.wkb, np.uint8),
            crs=self.boundary.crs.to_wkt() if self.boundary.crs else None,
            name=self.boundary.name,
        )

    @property
    def mask_signature(self) -> list[object]:
        """Plain values that change whenever the result of `create_mask` does."""
        if self.boundary is None:
            return [self.nodata, None]
        geometries = shapely.to_wkb(self.boundary.geometries, hex=True).tolist()
        return [self.nodata, [geometries, str(self.boundary.crs)]]

    def merge_project(self, project: Project, image_paths: Iterable[Path]) -> AreaOfInterest:
        """Take the unset options from `project`, if it includes any of `image_paths`."""
        if project.ground is None or not any(map(project.find_image, image_paths)):
            return self
        overrides = {name: value for name, value in vars(self).items() if value is not None}
        return replace(AreaOfInterest.from_record(project.ground), **overrides)

    def open_raster(
        self,
        path: PathLike,
        bands: Sequence[int] | None = None,
        extra_bands: Sequence[PathLike] = (),
    ) -> Raster:
        """Open a frame as `Raster` does, with `pixel_size` in its georeferencing."""
        raster = Raster(path, bands, extra_bands)
        raster.place = raster.place.with_pixel_size(self.pixel_size)
        return raster

    def create_mask(
        self, raster: Raster, excluded: SupportsWindow | None = None
    ) -> CallbackArray | None:
        """Return a lazy mask of the area's pixels in `raster` at which `excluded` is 0.

        Returns None if there is no nodata value, no boundary and no `excluded` array.
        """
        if self.nodata is None and self.boundary is None and excluded is None:
            return None
        read_mask = partial(
            _read_mask,
            raster=raster,
            nodata=self.nodata_values,
            boundary=self.boundary.transform_to_pixels(raster.place) if self.boundary else None,
            excluded=excluded,
        )
        return CallbackArray(raster.shape, bool, read_mask)


def _normalise_nodata(nodata: float | Iterable[float] | None) -> float | tuple[float, ...] | None:
    """Validate and sort the values. NaN is dropped, because it is always invalid."""
    if nodata is None:
        return None
    given = nodata if isinstance(nodata, Iterable) and not isinstance(nodata, str) else [nodata]
    values = {validate_real("nodata", value, -math.inf) for value in given if value == value}
    return tuple(sorted(values)) if len(values) > 1 else next(iter(values), None)


def _read_mask(
    window: Window,
    *,
    raster: Raster,
    nodata: Sequence[float],
    boundary: PixelGeometries | None,
    excluded: SupportsWindow | None,
) -> Mask:
    mask = np.ones(get_window_shape(window), bool)
    if boundary:
        mask &= boundary.rasterize(np.ones(len(boundary.geometries), np.uint8), window) > 0
    if nodata:
        mask &= ~raster.find_nodata(nodata, window)
    if excluded is not None:
        mask &= np.asarray(excluded[window]) == 0
    return mask
