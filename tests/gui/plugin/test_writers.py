from copy import deepcopy

import numpy as np
import pytest
import tifffile
from geofiles import UTM_CRS, UTM_TRANSFORM, open_raster, write_raster
from napari.layers import Layer
from numpy.testing import assert_array_equal
from PIL import Image
from workspaces import PLUGIN

import napari_mrfseg as mrf


@pytest.fixture
def photo(viewer, scene, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mrf.workspace(viewer)
    return viewer.open(write_raster(tmp_path / "photo.tif", scene.image), plugin=PLUGIN)[0]


@pytest.fixture
def result(viewer, photo, scene):
    workspace = mrf.workspace(viewer)
    for name in ("forest", "field"):
        workspace.add_class(name)
    viewer.layers["Strokes"].data = scene.strokes
    workspace.run()
    return workspace.wait()


@pytest.mark.parametrize("layer_name", ["Map", "Strokes"])
def test_default_writer_keeps_georeferencing_and_class_names(viewer, result, layer_name):
    viewer.layers[layer_name].save("map.tif")
    with open_raster("map.tif") as dataset:
        assert (dataset.crs, dataset.transform) == (UTM_CRS, UTM_TRANSFORM)
        assert [dataset.tags(1)[f"CLASS_{class_id}"] for class_id in (1, 2)] == ["forest", "field"]
        assert_array_equal(dataset.read(1), viewer.layers[layer_name].data)


def test_default_writer_keeps_georeferencing_of_confidence(viewer, result):
    viewer.layers["Confidence"].save("confidence.tif")
    with open_raster("confidence.tif") as dataset:
        assert (dataset.crs, dataset.transform) == (UTM_CRS, UTM_TRANSFORM)
        assert_array_equal(dataset.read(1), result.confidence)


def test_no_layer_is_saved_onto_an_open_photo(viewer, result, tmp_path):
    original = (tmp_path / "photo.tif").read_bytes()
    viewer.add_labels(np.ones((4, 4), np.uint8))
    for layer in viewer.layers:
        with pytest.raises(OSError, match="is open as 'photo'"):
            layer.save("photo.tif")
    assert (tmp_path / "photo.tif").read_bytes() == original


@pytest.mark.parametrize("maximum", [3, 300])
def test_unrelated_labels_keep_their_values_in_png(viewer, photo, maximum):
    labels = np.array([[0, 1], [2, maximum]], np.int32)
    viewer.add_labels(labels).save("cells.png")
    with Image.open("cells.png") as picture:
        assert_array_equal(picture, labels)


def test_unrelated_labels_get_the_tiff_that_napari_writes(viewer, photo, tmp_path):
    layer = viewer.add_labels(np.array([[0, -1], [2, 70000]], np.int32))
    layer.save("cells.tif")
    (tmp_path / "expected").mkdir()
    layer.save("expected/cells.tif", plugin="napari.")  # npe2 matches a prefix of the command ID
    assert (tmp_path / "cells.tif").read_bytes() == (tmp_path / "expected/cells.tif").read_bytes()


def test_unrelated_labels_on_the_photo_grid_gain_only_georeferencing(viewer, photo, scene):
    labels = scene.truth.astype(np.int32) - 2
    viewer.add_labels(labels).save("cells.tif")
    assert_array_equal(tifffile.imread("cells.tif"), labels, strict=True)
    with open_raster("cells.tif") as dataset:
        assert (dataset.crs, dataset.transform, dataset.nodata) == (UTM_CRS, UTM_TRANSFORM, None)


def test_reopened_map_keeps_georeferencing_and_class_names(viewer, result, photo):
    viewer.layers["Map"].save("map.tif")
    viewer.layers.clear()
    viewer.open("map.tif", plugin=PLUGIN)[0].save("copy.tif")
    with open_raster("copy.tif") as dataset:
        assert (dataset.crs, dataset.transform) == (UTM_CRS, UTM_TRANSFORM)
        assert dataset.tags(1)["CLASS_1"] == "forest"


def test_edited_duplicate_of_the_map_is_saved_from_its_own_data(viewer, result):
    duplicate = viewer.add_layer(
        Layer.create(*deepcopy(viewer.layers["Map"].as_layer_data_tuple()))
    )
    duplicate.data[:10] = 2
    duplicate.save("copy.tif")
    with open_raster("copy.tif") as dataset:
        assert (dataset.crs, dataset.tags(1)["CLASS_2"]) == (UTM_CRS, "field")
        assert_array_equal(dataset.read(1), duplicate.data)


def test_labels_stack_is_written_unchanged(viewer, tmp_path):
    stack = np.arange(5 * 72, dtype=np.uint16).reshape(5, 8, 9)
    viewer.add_labels(stack).save(str(tmp_path / "stack.tif"), plugin=PLUGIN)
    assert_array_equal(tifffile.imread(tmp_path / "stack.tif"), stack)
