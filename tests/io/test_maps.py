import csv
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import shapely
from geofiles import CLASS_NAMES, UTM_CRS, UTM_TRANSFORM, open_raster, read_vector_file
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from rasterio.crs import CRS
from rasterio.transform import Affine
from scipy import ndimage
from skimage.measure import label

import napari_mrfseg as mrf
from napari_mrfseg.geo.georeference import Georeference
from napari_mrfseg.io.map_formats import MAP_FORMATS
from napari_mrfseg.io.maps import export, resolve_output_kind
from napari_mrfseg.legend import LegendEntry

LEGEND = {
    class_id: LegendEntry(name, f"#10200{class_id % 7}")
    for class_id, name in zip((2, 5, 300), CLASS_NAMES, strict=True)
}
FILE_NAMES = {kind: kind + map_format.suffixes[0] for kind, map_format in MAP_FORMATS.items()}
FULL_DISK_SCRIPT = """
import resource, sys, numpy as np, napari_mrfseg as mrf
from napari_mrfseg.legend import LegendEntry
sys.dont_write_bytecode = True
labels = np.random.default_rng(0).integers(1, 9, (90, 90))
legend = {class_id: LegendEntry.from_class_id(class_id) for class_id in range(1, 9)}
for max_bytes in (100, 2500):
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, -1))
    for name in ("labels.tif", "polygons.gpkg", "picture.png"):
        try:
            mrf.Map(labels, legend).write(name)
        except mrf.InputError as error:
            print(error)
"""


@pytest.fixture(scope="module")
def label_map():
    """Return a rotated map whose first four rows are unlabelled."""
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(3, 60, 70)), (0, 1, 1))
    probabilities = (np.exp(9 * noise) / np.exp(9 * noise).sum(axis=0)).astype(np.float32)
    probabilities[:, :4] = 0
    labels = np.array(list(LEGEND), np.uint16)[probabilities.argmax(axis=0)]
    labels[:4] = 0
    return mrf.Map(
        labels,
        LEGEND,
        place=Georeference(CRS.from_user_input(UTM_CRS), UTM_TRANSFORM @ Affine.rotation(10)),
        confidence=probabilities.max(axis=0),
        probabilities=dict(zip(LEGEND, probabilities, strict=True)),
    )


@pytest.fixture(scope="module")
def corrected_labels(label_map):
    labels = label_map.labels.copy()
    labels[4:9, :9] = 300
    labels[20, 20] = 0
    return labels


@pytest.fixture(scope="module")
def exported_paths(label_map, tmp_path_factory):
    """Export every format, with the corrections that give `corrected_labels`."""
    directory = tmp_path_factory.mktemp("exported")
    paths = {kind: directory / name for kind, name in FILE_NAMES.items()}
    corrections = np.zeros(label_map.shape, np.uint16)
    corrections[:9, :9] = 301
    corrections[20, 20] = 1
    export(label_map, paths, corrections=corrections)
    return paths


@pytest.fixture
def previous_files(exported_paths, tmp_path, monkeypatch):
    """Change to a copy of the exported directory, and return its contents."""
    monkeypatch.chdir(exported_paths["labels"].parent.copy(tmp_path / "copy"))
    return read_working_directory()


def read_working_directory():
    return {path: path.read_bytes() for path in Path().iterdir()}


def test_label_raster_is_a_georeferenced_cog(label_map, exported_paths, corrected_labels):
    with open_raster(exported_paths["labels"]) as dataset:
        assert Georeference.from_dataset(dataset) == label_map.place
        assert dataset.nodata == 0
        assert dataset.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        assert dataset.colormap(1)[300] == (16, 32, 6, 255)
        assert_array_equal(dataset.read(1), corrected_labels)


def test_label_raster_keeps_the_legend_without_its_sidecar(label_map, exported_paths, tmp_path):
    path = exported_paths["labels"].copy_into(tmp_path)
    assert mrf.read_samples(path, label_map).legend == LEGEND


def test_polygons_keep_the_labels_and_the_legend(label_map, exported_paths, corrected_labels):
    samples = mrf.read_samples(exported_paths["polygons"], label_map)
    assert samples.legend == LEGEND
    assert_array_equal(samples.paint, corrected_labels)


def test_polygons_have_their_area_and_mean_confidence(exported_paths):
    polygons, fields, crs = read_vector_file(exported_paths["polygons"])
    confidence = mrf.Raster(exported_paths["confidence"]).pixels[:]
    assert crs == UTM_CRS
    assert_allclose(fields["area_m2"], shapely.area(polygons), rtol=1e-6)
    assert_allclose(fields["confidence"] @ fields["pixels"], confidence.sum(), rtol=1e-4)


def test_probabilities_are_named_corrected_and_masked(exported_paths, corrected_labels):
    with open_raster(exported_paths["probabilities"]) as dataset:
        assert dataset.descriptions == tuple(CLASS_NAMES)
        assert dataset.read()[:, 5, 5].tolist() == [0, 0, 1]
        assert_array_equal(np.isnan(dataset.read(1)), corrected_labels == 0)


def test_confidence_is_the_highest_probability(exported_paths):
    with open_raster(exported_paths["probabilities"]) as dataset:
        expected = np.nan_to_num(dataset.read()).max(axis=0)
    with open_raster(exported_paths["confidence"]) as dataset:
        assert_array_equal(dataset.read(1), expected)


def test_area_table_has_escaped_names_and_square_metres(exported_paths, corrected_labels):
    with exported_paths["areas"].open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    expected_areas = [np.sum(corrected_labels == class_id) / 4 for class_id in LEGEND]
    assert [row["name"] for row in rows] == [*CLASS_NAMES[:2], "'=1+1"]
    assert [float(row["area_m2"]) for row in rows] == expected_areas
    assert_allclose([float(row["hectares"]) * 10_000 for row in rows], expected_areas)


def test_picture_has_the_class_names(exported_paths):
    with Image.open(exported_paths["picture"]) as picture:
        assert list(picture.text.values())[:3] == CLASS_NAMES


def test_export_leaves_no_temporary_files(exported_paths):
    assert not list(exported_paths["labels"].parent.glob(".mrfseg*"))


def test_output_kind_follows_the_suffix():
    kinds = [resolve_output_kind(name) for name in ("a.TIF", "a.geojson", "a.png", "a.csv")]
    assert kinds == ["labels", "polygons", "picture", "areas"]


def test_suffix_of_another_kind_is_rejected():
    with pytest.raises(mrf.InputError, match=r"cannot hold the confidence.*\.tif, \.tiff"):
        resolve_output_kind("a.gpkg", "confidence")


@pytest.mark.parametrize("kind", ["confidence", "probabilities"])
def test_missing_array_is_named(label_map, tmp_path, kind):
    with pytest.raises(mrf.InputError, match=f"no {kind}"):
        mrf.Map(label_map.labels, LEGEND).write(tmp_path / "a.tif", kind)


@pytest.mark.parametrize("crs", [UTM_CRS, "+proj=tmerc +lon_0=-110.5 +ellps=GRS80", None])
def test_geojson_round_trip_is_exact(label_map, tmp_path, crs):
    georeference = Georeference(CRS.from_user_input(crs), UTM_TRANSFORM) if crs else Georeference()
    label_map = replace(label_map, place=georeference)
    label_map.write(tmp_path / "a.geojson")
    samples = mrf.read_samples(tmp_path / "a.geojson", label_map)
    assert samples.legend == LEGEND
    assert_array_equal(samples.paint, label_map.labels)


def test_pixels_below_the_threshold_are_unclassified(label_map, tmp_path):
    export(label_map, {"labels": tmp_path / "a.tif"}, threshold=0.6)
    samples = mrf.read_samples(tmp_path / "a.tif", label_map)
    expected = (label_map.confidence < 0.6) & (label_map.labels > 0)
    assert samples.legend[301].name == "Unclassified"
    assert_array_equal(samples.paint[:] == 301, expected)


def test_min_area_merges_only_smaller_components(label_map, tmp_path):
    export(label_map, {"labels": tmp_path / "a.tif"}, min_area=5)  # 20 pixels
    labels = mrf.read_samples(tmp_path / "a.tif", label_map).paint[:]
    component_ids = label(label_map.labels, connectivity=1)
    is_large = np.bincount(component_ids.ravel())[component_ids] >= 20
    assert not is_large.all()
    assert np.bincount(label(labels, connectivity=1).ravel()).min() >= 20
    assert_array_equal(labels[is_large], label_map.labels[is_large])


def test_merged_pixels_have_low_confidence(label_map):
    sieved = label_map.sieved(5)
    assert sieved.confidence[:][sieved.labels[:] != label_map.labels].max() <= 0.5


def test_control_points_are_exported(label_map, tmp_path):
    corners = [(row, col) for row in (0, 60) for col in (0, 70)]
    gcps = tuple((row, col, 10 + col / 1e4, 50 - row / 1e4, 0) for row, col in corners)
    label_map = replace(label_map, place=Georeference(CRS.from_epsg(4326), gcps=gcps))
    export(label_map, {"labels": tmp_path / "a.tif", "polygons": tmp_path / "a.gpkg"})
    assert mrf.Raster(tmp_path / "a.tif").place == label_map.place
    assert_array_equal(mrf.read_samples(tmp_path / "a.gpkg", label_map).paint, label_map.labels)


def test_geopackage_with_a_journal_is_not_replaced(label_map, previous_files):
    journal_path = Path("polygons.gpkg-wal")
    journal_path.touch()
    with pytest.raises(mrf.InputError, match="QGIS"):
        label_map.write("polygons.gpkg")
    assert read_working_directory() == previous_files | {journal_path: b""}


@pytest.mark.parametrize("kind", FILE_NAMES)
def test_locked_file_is_not_replaced(label_map, previous_files, monkeypatch, kind):
    def raise_permission_error(*_):
        raise PermissionError(13, "it is being used by another process")

    monkeypatch.setattr(Path, "replace", raise_permission_error)
    with pytest.raises(mrf.InputError, match=f"Cannot write {FILE_NAMES[kind]}: it is being used"):
        label_map.apply_confidence_threshold(0.9).write(FILE_NAMES[kind], kind)
    assert read_working_directory() == previous_files


@pytest.mark.skipif(sys.platform == "win32", reason="requires a limit on the file size")
def test_full_disk_leaves_the_previous_files(previous_files):
    command = [sys.executable, "-c", FULL_DISK_SCRIPT]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.stdout.count("Cannot write") == 6, process.stderr
    assert read_working_directory() == previous_files
