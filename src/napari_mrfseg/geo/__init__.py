"""GDAL and coordinate systems."""
