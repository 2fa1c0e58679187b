"""Converting napari shapes to polygons on an image's grid, and rasterising them."""

import numpy as np
import shapely
from rasterio.features import geometry_mask
from rasterio.transform import Affine

from napari_mrfseg._typing import Array, Mask
from napari_mrfseg.arrays.windows import Window, get_window_shape
from napari_mrfseg.geo.gdal import warning_filters_lock
from napari_mrfseg.images.layers import LayerSnapshot, ShapeRecord

LINE_TYPES = ("line", "path")
ELLIPSE_VERTEX_COUNT = 180


def shape_to_polygon(shape: ShapeRecord, to_pixels: Array) -> shapely.Geometry:
    """Return the area of `shape` in (row, column) coordinates, with pixel centres on integers.

    `to_pixels` is the (3, 3) transform from the shape's layer to the image. napari's own
    `to_masks` ignores layer transforms and the width of lines.
    """
    shape_type, vertices, edge_width = shape
    if shape_type == "ellipse":  # its vertices are the corners of its bounding box
        angles = np.linspace(0, 2 * np.pi, ELLIPSE_VERTEX_COUNT, endpoint=False)[:, None]
        centre = vertices.mean(axis=0)
        first_axis = (vertices[1] - vertices[0]) / 2
        second_axis = (vertices[3] - vertices[0]) / 2
        vertices = centre + np.cos(angles) * first_axis + np.sin(angles) * second_axis
    if shape_type in LINE_TYPES:
        polygon = shapely.LineString(vertices).buffer(edge_width / 2)
    else:
        polygon = shapely.Polygon(vertices if len(vertices) > 2 else None)
    polygon = shapely.transform(
        polygon, lambda points: points @ to_pixels[:2, :2].T + to_pixels[:2, 2]
    )
    return repair_polygons(np.array([polygon]))[0]


def repair_polygons(geometries: Array) -> Array:
    """Return a copy in which each invalid polygon is replaced by all of the area that it encloses.

    A self-intersecting polygon has the wrong area, and `shapely.segmentize` drops one of its lobes.
    """
    repaired = geometries.copy()
    is_invalid = (shapely.get_dimensions(geometries) == 2) & ~shapely.is_valid(geometries)
    repaired[is_invalid] = shapely.make_valid(
        geometries[is_invalid], method="structure", keep_collapsed=False
    )
    return repaired


def rasterise_polygon(
    polygon: shapely.Geometry, image_shape: tuple[int, ...]
) -> tuple[Window, Mask]:
    """Return the bounding window of `polygon` in the image, and the pixels of it that are inside.

    A pixel is inside if its centre is.
    """
    bounds = np.nan_to_num(polygon.bounds)  # an empty polygon has NaN bounds
    top, left = np.clip(np.floor(bounds[:2]), 0, image_shape[:2]).astype(int).tolist()
    bottom, right = np.clip(np.ceil(bounds[2:]) + 1, 0, image_shape[:2]).astype(int).tolist()
    window = slice(top, bottom), slice(left, right)
    shape = get_window_shape(window)
    if polygon.is_empty or 0 in shape:
        return window, np.zeros(shape, bool)
    window_to_image = Affine(0, 1, top - 0.5, 1, 0, left - 0.5)  # from GDAL's (x, y)
    with warning_filters_lock:
        return window, geometry_mask([polygon], shape, window_to_image, invert=True)


def rasterise_shapes(
    shapes: LayerSnapshot, image: LayerSnapshot | None, image_shape: tuple[int, ...]
) -> Mask:
    """Return the pixels of `image` that are inside any of `shapes`."""
    mask = np.zeros(image_shape[:2], bool)
    to_pixels = shapes.get_transform_to(image)
    for shape in shapes.data:
        window, inside = rasterise_polygon(shape_to_polygon(shape, to_pixels), image_shape)
        mask[window] |= inside
    return mask
