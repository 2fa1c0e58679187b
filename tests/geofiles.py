"""Writing and reading small GIS files."""

import warnings

import numpy as np
import pyogrio.raw
import rasterio
import rasterio.warp
import shapely
from rasterio.enums import ColorInterp
from rasterio.transform import Affine

UTM_CRS = "EPSG:32612"
UTM_TRANSFORM = Affine(0.5, 0, 528000, 0, -0.5, 4978000)
CLASS_NAMES = ["Forêt, dense", '<b>"wet" & dry</b>', "=1+1"]


def open_raster(path, *args, **options):
    """Call `rasterio.open` without its warning about missing georeferencing."""
    with warnings.catch_warnings(action="ignore"):
        return rasterio.open(path, *args, **options)


def write_raster(
    path,
    pixels,
    transform=UTM_TRANSFORM,
    crs=UTM_CRS,
    *,
    kinds=(),
    palette=None,
    mask=None,
    **options,
):
    """Write (rows, cols) or (rows, cols, bands) `pixels`. `kinds` are names of `ColorInterp`."""
    bands = np.moveaxis(np.atleast_3d(pixels), -1, 0)
    options |= dict(zip(("count", "height", "width"), bands.shape, strict=True))
    with open_raster(
        path, "w", dtype=bands.dtype, crs=crs, transform=transform, **options
    ) as dataset:
        if kinds:
            dataset.colorinterp = [ColorInterp[kind] for kind in kinds]
        if palette:
            dataset.write_colormap(1, palette)
        dataset.write(bands)
        if mask is not None:
            dataset.write_mask(mask)
    return path


def transform_pixels(pixels, crs=UTM_CRS):
    """Transform (n, 2) x and y from the pixels of an image at `UTM_TRANSFORM` to `crs`."""
    x, y = UTM_TRANSFORM @ tuple(pixels.T)
    return np.column_stack(rasterio.warp.transform(UTM_CRS, crs, x, y))


def write_features(path, geometries, fields, crs=UTM_CRS, geometry_type="Unknown", **options):
    """Write `geometries`, which are in the (x, y) pixels of an image at `UTM_TRANSFORM`."""
    geometries = shapely.transform(geometries, lambda pixels: transform_pixels(pixels, crs))
    columns = [
        np.array(values, object if isinstance(values[0], str) else None)
        for values in fields.values()
    ]
    pyogrio.raw.write(
        path,
        geometry=shapely.to_wkb(geometries),
        field_data=columns,
        fields=list(fields),
        crs=crs,
        geometry_type=geometry_type,
        **options,
    )
    return path


def write_boxes(path, boxes, crs=UTM_CRS, layer=None, **fields):
    """Write (top, left, bottom, right) `boxes` in the pixels of an image at `UTM_TRANSFORM`."""
    polygons = [shapely.box(left, top, right, bottom) for top, left, bottom, right in boxes]
    return write_features(path, polygons, fields, crs=crs, geometry_type="Polygon", layer=layer)


def read_vector_file(path):
    """Return the geometries, the fields by name, and the CRS."""
    metadata, _, wkb, columns = pyogrio.raw.read(path)
    fields = dict(zip(metadata["fields"], columns, strict=True))
    return shapely.from_wkb(wkb), fields, metadata["crs"]
