import numpy as np
import pytest
from geofiles import UTM_CRS, UTM_TRANSFORM
from numpy.testing import assert_allclose
from rasterio.crs import CRS
from rasterio.transform import Affine

from napari_mrfseg.geo.georeference import Georeference

SHAPE = (100, 100)
SEMI_MAJOR_AXIS = 6378137
SEMI_MINOR_AXIS = 6356752.314245
ECCENTRICITY = 0.0818191908426


def compute_zone_area(south, north):
    """Return the area of one degree of longitude between two latitudes on WGS 84."""
    sines = np.sin(np.radians([south, north]))
    scaled = ECCENTRICITY * sines
    integrals = sines / (1 - scaled**2) + np.arctanh(scaled) / ECCENTRICITY
    return np.pi * SEMI_MINOR_AXIS**2 * (integrals[1] - integrals[0]) / 360


def create_mercator_transform(south, north):
    """Return the Web Mercator transform with which `SHAPE` spans one degree of longitude."""
    bottom, top = SEMI_MAJOR_AXIS * np.arcsinh(np.tan(np.radians([south, north])))
    return Affine(SEMI_MAJOR_AXIS * np.radians(0.01), 0, 0, 0, (bottom - top) / 100, top)


def convert_to_control_points(georeference):
    corners = [(row, col) for row in (0, 100) for col in (0, 100)]
    gcps = tuple((row, col, *(georeference.transform @ (col, row)), 0) for row, col in corners)
    return Georeference(georeference.crs, gcps=gcps)


CASES = [
    (UTM_CRS, UTM_TRANSFORM @ Affine.rotation(30), 2500),
    ("EPSG:2263", Affine(2, 0, 1e6, 0, -2, 2e5), 40000 * (1200 / 3937) ** 2),
    ("EPSG:4326", Affine(0.01, 0, 10, 0, -0.2, 70), compute_zone_area(50, 70)),
    ("EPSG:3857", create_mercator_transform(59, 60), compute_zone_area(59, 60)),
    ("EPSG:3857", create_mercator_transform(0, 1), compute_zone_area(0, 1)),
    ('LOCAL_CS["site",UNIT["metre",1]]', UTM_TRANSFORM, 2500),
]


@pytest.mark.parametrize("uses_control_points", [False, True])
@pytest.mark.parametrize(("crs", "transform", "expected"), CASES)
def test_pixel_areas_sum_to_the_true_area(crs, transform, expected, uses_control_points):
    georeference = Georeference(CRS.from_user_input(crs), transform)
    if uses_control_points:
        georeference = convert_to_control_points(georeference)
    assert_allclose(georeference.compute_pixel_areas(SHAPE)[:].sum(), expected, rtol=1e-5)


@pytest.mark.parametrize(("crs", "transform"), [case[:2] for case in CASES])
def test_control_points_invert_the_transform_that_they_sample(crs, transform):
    georeference = Georeference(CRS.from_user_input(crs), transform)
    pixels = np.array([[3.25, 70.5]])
    fitted = convert_to_control_points(georeference)
    assert_allclose(fitted.to_pixels(georeference.to_map(pixels)), pixels)


def test_to_pixels_inverts_a_control_point_polynomial():
    gcps = tuple(
        (row, col, 5e5 + col / (2 + row / 1500), 5e6 - row / (2 + row / 1500), 0)
        for row in (0, 300, 600)
        for col in (0, 300, 600)
    )
    georeference = Georeference(gcps=gcps)
    pixels = np.random.default_rng(0).uniform(-50, 650, (200, 2))
    assert_allclose(georeference.to_pixels(georeference.to_map(pixels)), pixels, atol=1e-4)
