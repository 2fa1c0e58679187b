"""A survey's polygons: read them from a Shapes layer, and convert them for the project file."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import shapely
from napari.layers import Image, Shapes
from rasterio.crs import CRS

from napari_mrfseg.errors import InputError
from napari_mrfseg.gui.layers.raster_layers import get_georeference
from napari_mrfseg.images.layers import take_snapshot
from napari_mrfseg.images.shapes import shape_to_polygon
from napari_mrfseg.io.project.records import SavedPlots, decode_columns, encode_columns
from napari_mrfseg.io.vectors.reading import VectorDataset, transform_to_map

type PlotReader = Callable[[], VectorDataset | None]


def create_shapes_reader(
    layer: Shapes, image: Image, frame_name: str
) -> Callable[[], VectorDataset]:
    """Return a function that reads the current shapes of `layer` in the coordinates of `image`.

    The shapes stay on `image` after it is closed, and the function does not retain its pixels.
    If `image` is not georeferenced, the field "frame" is set to `frame_name`.
    """
    image_grid = replace(take_snapshot(image), data=None, valid=None, metadata={})
    georeference = get_georeference(image)

    def read_shapes() -> VectorDataset:
        snapshot = take_snapshot(layer)
        if snapshot.kind != "shapes":
            raise InputError(f"Layer {layer.name!r} holds no shapes. Select a Shapes layer.")
        transform = snapshot.get_transform_to(image_grid)
        polygons = np.array([shape_to_polygon(shape, transform) for shape in snapshot.data], object)
        # From napari's (row, column) of pixel centres to GDAL's (x, y) of pixel corners.
        polygons = shapely.transform(polygons, lambda vertices: vertices[:, ::-1] + 0.5)
        fields = {str(name): np.asarray(column) for name, column in layer.features.items()}
        if not georeference.is_known:
            fields["frame"] = np.full(len(polygons), frame_name, object)
        return VectorDataset(
            geometries=transform_to_map(polygons, georeference, georeference.crs),
            fields=fields,
            crs=georeference.crs,
            name=f"Layer {layer.name!r}",
        )

    return read_shapes


def encode_plots(read_plots: PlotReader, name_field: str | None) -> SavedPlots | None:
    """Return the project record of the current plots, or None if there are none."""
    plots = read_plots()
    if plots is None or shapely.is_empty(plots.geometries).all():
        return None
    return SavedPlots(
        name=plots.name,
        geometries=np.frombuffer(shapely.geometrycollections(plots.geometries).wkb, np.uint8),
        crs=plots.crs.to_wkt() if plots.crs else None,
        fields=encode_columns(plots.fields),
        name_field=name_field,
    )


def decode_plots(saved: SavedPlots) -> VectorDataset:
    """Return the plots of a project record."""
    return VectorDataset(
        geometries=saved.get_geometries(),
        fields=decode_columns(saved.fields),
        crs=CRS.from_wkt(saved.crs) if saved.crs else None,
        name=saved.name,
    )
