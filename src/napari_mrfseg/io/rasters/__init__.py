"""Raster files."""

lazy from napari_mrfseg.io.rasters.raster import Raster

__all__ = ["Raster"]
