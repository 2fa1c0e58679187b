import json
import shutil
import zipfile
from dataclasses import replace

import numpy as np
import pyogrio
import pyogrio.raw
import pytest
import shapely
from geofiles import UTM_CRS, UTM_TRANSFORM, open_raster, write_boxes, write_raster
from numpy.testing import assert_allclose, assert_array_equal
from rasterio.crs import CRS
from rasterio.transform import Affine

import napari_mrfseg as mrf
from napari_mrfseg.geo.georeference import Georeference
from napari_mrfseg.io.vectors.paths import to_pyogrio_path
from napari_mrfseg.legend import LegendEntry

SPECIAL_PATHS = [
    "!Projects/map.gpkg",
    "!map.gpkg",
    "a;b.gpkg",
    "a;b/c#d?e%20.gpkg",
    "(1) map.gpkg",
    "gpkg-map.gpkg",
    "sqlite_map.gpkg",
    "forêt, 'old'.gpkg",
    "Done!/map.geojson",
]


@pytest.fixture
def label_map():
    labels = np.repeat([[1, 1, 2, 2]], 4, axis=0).astype(np.uint8)
    legend = {class_id: LegendEntry.from_class_id(class_id) for class_id in (1, 2)}
    georeference = Georeference(CRS.from_user_input(UTM_CRS), UTM_TRANSFORM)
    return mrf.Map(labels, legend, georeference, np.ones(labels.shape, np.float32))


def count_features(path):
    source = to_pyogrio_path(path)
    names = pyogrio.list_layers(source)[:, 0]
    return {name: pyogrio.read_info(source, layer=name)["features"] for name in names}


def read_geojson_geometries(path):
    return shapely.get_parts(shapely.from_geojson(path.read_text("utf-8")))


@pytest.mark.parametrize("name", SPECIAL_PATHS)
def test_path_with_special_characters_is_written_and_read(label_map, tmp_path, name):
    path = tmp_path / name
    path.parent.mkdir(exist_ok=True)
    label_map.write(path)
    label_map.write(path)
    assert [file for file in tmp_path.rglob("*") if file.is_file()] == [path]
    assert list(count_features(path).values()) == [2]


def test_exclamation_mark_does_not_redirect_output(label_map, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    original = write_boxes(tmp_path / "parcels.gpkg", [(0, 0, 1, 1)], owner=["a"]).read_bytes()
    label_map.write("!parcels.gpkg")
    assert (tmp_path / "parcels.gpkg").read_bytes() == original


@pytest.mark.parametrize("name", ["a;b.shp", "a;b.zip", "a;b.ZIP", "a;b.shp.zip"])
def test_shapefile_is_read_from_path_with_special_characters(tmp_path, name):
    write_boxes(tmp_path / "plots.shp", [(0, 0, 1, 1)], owner=["a"])
    parts = list(tmp_path.iterdir())
    directory = tmp_path / "Done!"
    directory.mkdir()
    if name.endswith(".shp"):
        for part in parts:
            shutil.copy(part, (directory / name).with_suffix(part.suffix))
    else:
        with zipfile.ZipFile(directory / name, "w") as archive:
            for part in parts:
                archive.write(part, part.name)
    info = pyogrio.read_info(to_pyogrio_path(directory / name))
    assert (info["features"], info["crs"], list(info["fields"])) == (1, UTM_CRS, ["owner"])


def test_export_keeps_other_layers_and_replaces_its_own(label_map, tmp_path):
    path = tmp_path / "site.gpkg"
    write_boxes(path, [(0, 0, 1, 1)] * 3, layer="roads", owner=["a"] * 3)
    write_boxes(path, [(0, 0, 1, 1)] * 4, layer="Site", owner=["a"] * 4)
    label_map.write(path)
    replace(label_map, labels=np.ones((4, 4), np.uint8)).write(path)
    assert count_features(path) == {"roads": 3, "Site": 4, "site_2": 1}


def test_map_does_not_replace_exported_strokes(label_map, tmp_path):
    path = tmp_path / "site.gpkg"
    replace(label_map, labels=np.ones((4, 4), np.uint8), confidence=None).write(path)
    label_map.write(path)
    assert count_features(path) == {"site": 1, "site_2": 2}


def test_export_replaces_untagged_layer_with_the_same_fields(label_map, tmp_path):
    fields = dict.fromkeys(["class", "name", "colour", "pixels", "area_m2", "confidence"], (1,))
    path = write_boxes(tmp_path / "site.gpkg", [(0, 0, 1, 1)], **fields)
    label_map.write(path)
    assert count_features(path) == {"site": 2}


def test_export_keeps_raster_layer(label_map, tmp_path):
    path = write_raster(tmp_path / "site.gpkg", label_map.labels, driver="GPKG")
    label_map.write(path)
    assert count_features(path) == {"site_2": 2}
    with open_raster(path) as dataset:
        assert_array_equal(dataset.read(1), label_map.labels)


def test_failed_export_leaves_geopackage_unchanged(label_map, tmp_path):
    path = write_boxes(tmp_path / "site.gpkg", [(0, 0, 1, 1)], layer="roads", owner=["a"])
    original = path.read_bytes()
    tall_map = replace(label_map, labels=np.ones((1100, 2), np.uint8), confidence=None)

    def interrupt_second_batch(fraction):
        if fraction > 0:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        tall_map.write(path, progress=interrupt_second_batch)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == original


def test_geojson_is_in_wgs84_with_anticlockwise_shells(label_map, tmp_path):
    path = tmp_path / "map.geojson"
    label_map.write(path)
    polygons = read_geojson_geometries(path)
    assert "crs" not in json.loads(path.read_text("utf-8"))
    assert_allclose(shapely.total_bounds(polygons), [-110.645, 44.955] * 2, atol=1e-3)
    assert shapely.is_ccw(shapely.get_exterior_ring(polygons)).all()


@pytest.mark.parametrize(
    ("epsg_code", "transform"),
    [
        (32760, Affine(1000, 0, 818900, 0, -1000, 8140000)),
        (4326, Affine(0.01, 0, 179.99, 0, -0.01, -17)),
    ],
)
def test_geojson_is_split_at_antimeridian(label_map, tmp_path, epsg_code, transform):
    path = tmp_path / "map.geojson"
    replace(label_map, place=Georeference(CRS.from_epsg(epsg_code), transform)).write(path)
    parts = shapely.get_parts(read_geojson_geometries(path))
    west, _, east, _ = shapely.bounds(parts).T
    assert (len(parts), west.min(), east.max()) == (3, -180, 180)
    assert (east - west).max() < 0.03


def test_geojson_rejects_local_crs(label_map, tmp_path):
    georeference = Georeference(
        CRS.from_wkt('LOCAL_CS["site grid",UNIT["metre",1]]'), UTM_TRANSFORM
    )
    with pytest.raises(mrf.InputError, match="local CRS"):
        replace(label_map, place=georeference).write(tmp_path / "map.geojson")
