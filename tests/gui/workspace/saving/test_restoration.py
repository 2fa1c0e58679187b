"""Work returns to the image that it belongs to, and to no other."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from geofiles import write_raster
from numpy.testing import assert_array_equal
from workspaces import (
    OTHER_IMAGE,
    PLUGIN,
    SCENE,
    SQUARE,
    SQUARE_VERTICES,
    get_layer_names,
    get_strokes,
    run_segmentation,
    save_project,
)

import napari_mrfseg as mrf
from napari_mrfseg.gui.layers import raster_layers


def test_work_returns_to_its_reopened_image(workspace, viewer):
    run_segmentation(workspace)
    viewer.layers["Map"].paint_polygon(SQUARE_VERTICES, 1)
    viewer.layers.remove("photo")
    viewer.open("photo.tif", plugin=PLUGIN)
    (image,) = save_project(workspace).images
    assert_array_equal(image.strokes.lazy_array, SCENE.strokes)
    assert (image.corrections.lazy_array[SQUARE] == 2).all()
    assert workspace.paint("level") is viewer.layers["Strokes"]


def test_work_does_not_move_to_another_image_with_the_same_name(workspace, viewer):
    viewer.layers.remove("photo")
    viewer.open(write_raster("photo.tif", OTHER_IMAGE), plugin=PLUGIN)
    assert not workspace.paint("level").data.any()


def test_opening_names_an_image_that_was_replaced(workspace, open_project):
    save_project(workspace)
    write_raster("photo.tif", OTHER_IMAGE)
    reopened = open_project()
    assert reopened.image is None
    assert "not the same image" in reopened.status.text


def test_strokes_painted_while_their_image_is_missing_are_saved(workspace, open_project):
    save_project(workspace)
    Path("photo.tif").unlink()
    reopened = open_project()
    reopened.viewer.layers["Strokes"].data[0, :4] = 2
    assert (save_project(reopened).images[0].strokes.lazy_array[0, :4] == 2).all()


def test_strokes_of_a_missing_image_return_when_it_is_opened(
    multiband_workspace, viewer, open_project
):
    save_project(multiband_workspace)
    shutil.move("site", "moved")
    reopened = open_project()
    assert "Not found" in reopened.status.text
    assert_array_equal(save_project(reopened).images[0].strokes.lazy_array, get_strokes(viewer))
    reopened.viewer.open("moved/photo.tif", plugin=PLUGIN)
    assert get_layer_names(reopened.viewer) == ["photo", "Strokes"]
    assert reopened.imported_samples == []
    expected = run_segmentation(multiband_workspace)
    assert_array_equal(run_segmentation(reopened).labels, expected.labels)


def test_missing_band_blocks_training_until_it_is_opened(
    workspace, viewer, open_project, monkeypatch
):
    monkeypatch.setattr("napari_mrfseg.gui.workspace.saving.snapshot.MAX_COPIED_FILE_BYTES", 0)
    height = np.random.default_rng(0).normal(SCENE.truth, 0.3).astype(np.float32)
    viewer.open(write_raster("height.tif", height), plugin=PLUGIN)
    workspace.use_bands(extras=["height"])
    save_project(workspace)
    Path("height.tif").rename("moved.tif")
    reopened = open_project()
    with pytest.raises(mrf.InputError, match="band 'height'"):
        reopened.run()
    assert save_project(reopened).model.palette.band_count == 2
    reopened.viewer.open("moved.tif", plugin=PLUGIN)
    assert run_segmentation(reopened).scene.band_count == 2


def test_windowed_image_keeps_its_strokes_when_reopened(viewer, monkeypatch):
    monkeypatch.setattr(raster_layers, "MAX_IN_MEMORY_PIXELS", 1000)
    viewer.open(write_raster("photo.tif", SCENE.image), plugin=PLUGIN)
    workspace = mrf.workspace(viewer)
    strokes = workspace.paint(workspace.add_class().class_id)
    viewer.layers.remove("photo")
    viewer.open("photo.tif", plugin=PLUGIN)
    assert workspace.paint(1) is strokes
