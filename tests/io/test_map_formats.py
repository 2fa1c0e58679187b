from xml.etree import ElementTree

import numpy as np
import pytest
import shapely
from geofiles import UTM_CRS, UTM_TRANSFORM, open_raster, read_vector_file
from numpy.testing import assert_array_equal
from PIL import Image
from rasterio.crs import CRS

import napari_mrfseg as mrf
from napari_mrfseg.geo.georeference import Georeference
from napari_mrfseg.legend import LegendEntry

EQUAL_EARTH = "+proj=eqearth +datum=WGS84"
SIDECAR_CRSS = [EQUAL_EARTH, "+proj=utm +zone=12 +datum=WGS84 +vunits=m"]


def create_map(crs=UTM_CRS, name="forest"):
    ones = np.ones((4, 4), np.float32)
    georeference = Georeference(CRS.from_user_input(crs), UTM_TRANSFORM)
    return mrf.Map(
        ones.astype(np.uint8), {1: LegendEntry(name, "#102030")}, georeference, ones, {1: ones}
    )


@pytest.mark.parametrize("kind", ["labels", "confidence", "probabilities"])
@pytest.mark.parametrize("crs", SIDECAR_CRSS)
def test_crs_that_needs_a_sidecar_is_exported(tmp_path, crs, kind):
    create_map(crs).write(tmp_path / "map.tif", kind)
    with open_raster(tmp_path / "map.tif") as dataset:
        assert dataset.crs == CRS.from_user_input(crs)
        assert dataset.transform == UTM_TRANSFORM


def test_sidecar_holds_both_crs_and_class_names(tmp_path):
    create_map(EQUAL_EARTH).write(tmp_path / "map.tif")
    sidecar = ElementTree.parse(tmp_path / "map.tif.aux.xml")
    assert "Equal Earth" in sidecar.findtext("SRS")
    assert [cell.text for cell in sidecar.iter("F")] == ["1", "forest", "16", "32", "48"]


def test_sidecar_of_replaced_file_is_deleted(tmp_path):
    create_map(EQUAL_EARTH).write(tmp_path / "map.tif")
    create_map(UTM_CRS).write(tmp_path / "map.tif", "confidence")
    assert [path.name for path in tmp_path.iterdir()] == ["map.tif"]


@pytest.mark.parametrize("name", ["wet\nmeadow", "wet\r\n\tmeadow\n"])
def test_picture_draws_multiline_name_on_one_line(tmp_path, name):
    create_map(name=name).write(tmp_path / "multiline.png")
    create_map(name="wet meadow").write(tmp_path / "expected.png")
    with (
        Image.open(tmp_path / "multiline.png") as picture,
        Image.open(tmp_path / "expected.png") as expected,
    ):
        assert_array_equal(picture, expected)
        assert picture.text["Class 1"] == name


def test_polygons_without_georeferencing_lie_where_qgis_draws_the_image(tmp_path):
    labels = np.random.default_rng(0).choice([0, 2, 5, 300], (6, 9)).astype(np.uint16)
    legend = {class_id: LegendEntry.from_class_id(class_id) for class_id in (2, 5, 300)}
    label_map = mrf.Map(labels, legend)
    label_map.write(tmp_path / "map.gpkg")
    polygons, _, _ = read_vector_file(tmp_path / "map.gpkg")
    assert shapely.total_bounds(polygons).tolist() == [0, -6, 9, 0]
    assert_array_equal(mrf.read_samples(tmp_path / "map.gpkg", label_map).paint, labels)
