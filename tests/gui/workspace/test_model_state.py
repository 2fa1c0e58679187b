"""A stored model is applied at its own resolution, with its own bands and levels."""

import numpy as np
import pytest
import rasterio
import scenes
from geofiles import UTM_TRANSFORM, write_raster
from rasterio.transform import Affine
from workspaces import PLUGIN, run_segmentation

import napari_mrfseg as mrf

SCENE = scenes.create_coloured_stripes(2, shape=(96, 128))


@pytest.fixture
def workspace(viewer):
    write_raster("photo.tif", SCENE.image)
    workspace = mrf.workspace(viewer)
    yield workspace
    workspace.stop()


@pytest.fixture
def reduced_model(workspace):
    return mrf.learn_large("photo.tif", SCENE.strokes, reduction=2).model


def write_named_bands(path, band_indices):
    write_raster(path, SCENE.image[..., band_indices], photometric="MINISBLACK")
    with rasterio.open(path, "r+") as dataset:
        dataset.descriptions = [("red", "green", "nir")[index] for index in band_indices]
    return path


def test_finer_second_image_is_downsampled_to_the_first(workspace, viewer):
    viewer.open("photo.tif", plugin=PLUGIN)
    workspace.add_classes(viewer.add_labels(SCENE.strokes))
    write_raster(
        "fine.tif", SCENE.image.repeat(3, 0).repeat(3, 1), UTM_TRANSFORM @ Affine.scale(1 / 3)
    )
    workspace.image = viewer.open("fine.tif", plugin=PLUGIN)[0]
    assert workspace.large.reduction == 3


def test_reduced_model_does_not_downsample_an_image_of_its_resolution(
    workspace, viewer, reduced_model
):
    means = SCENE.image.reshape(48, 2, 64, 2, 3).mean(axis=(1, 3)).round().astype(np.uint8)
    write_raster("coarse.tif", means, UTM_TRANSFORM @ Affine.scale(2))
    viewer.open("coarse.tif", plugin=PLUGIN)
    workspace.use_model(reduced_model)
    assert (run_segmentation(workspace).labels == SCENE.truth[::2, ::2]).mean() > 0.95


def test_reduced_model_keeps_its_reduction_without_a_pixel_size(workspace, viewer, reduced_model):
    viewer.add_image(SCENE.image)
    workspace.use_model(reduced_model)
    assert workspace.large.reduction == 2


def test_imported_textures_are_not_cropped_by_the_margin(workspace, viewer):
    model = mrf.learn(SCENE.image, SCENE.strokes)
    model.save("model.mrfseg")
    viewer.add_image(SCENE.image)
    workspace.configure(margin=20)
    workspace.import_textures("model.mrfseg")
    samples = run_segmentation(workspace).model.samples
    annotated_count = sum(np.count_nonzero(sample.annotations * sample.valid) for sample in samples)
    assert annotated_count == np.count_nonzero(SCENE.strokes)


def test_named_bands_are_reordered_to_match_the_model(workspace, viewer):
    viewer.open(write_named_bands("first.tif", [0, 1, 2]), plugin=PLUGIN)
    workspace.add_classes(viewer.add_labels(SCENE.strokes))
    workspace.image = viewer.open(write_named_bands("second.tif", [2, 0, 1]), plugin=PLUGIN)[0]
    np.testing.assert_array_equal(run_segmentation(workspace).scene.pixels, SCENE.image)


def test_retraining_keeps_the_level_count(workspace, viewer):
    model = mrf.learn(SCENE.image, SCENE.strokes, levels=4)
    viewer.add_image(SCENE.image)
    workspace.use_model(model)
    workspace.paint(1).paint((50, 9), 1)
    retrained = run_segmentation(workspace).model
    assert retrained is not model
    assert retrained.level_count == 4
