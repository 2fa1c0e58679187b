import numpy as np
import scenes
from numpy.testing import assert_array_equal
from workspaces import SCENE, STRIPES, run_segmentation

import napari_mrfseg as mrf


def test_run_trains_only_if_the_samples_have_changed(workspace, viewer):
    workspace.learn()
    workspace.wait()
    model = workspace.model
    assert run_segmentation(workspace, smoothness=2).model is model
    viewer.layers["Strokes"].paint((5, 5), 1)
    assert run_segmentation(workspace).model is not model


def test_only_the_changed_class_is_retrained(workspace, viewer):
    previous = run_segmentation(workspace).model
    viewer.layers["Strokes"].paint((5, 5), 1)
    model = run_segmentation(workspace).model
    assert model.fields[2] is previous.fields[2]
    assert model.fields[1] is not previous.fields[1]
    assert "relearnt" not in workspace.status.text


def test_samples_outside_the_palette_retrain_all_classes(workspace, viewer):
    previous = run_segmentation(workspace).model
    workspace.add_class("glare", viewer.add_image(SCENE.image.astype(np.uint16) + 900))
    assert run_segmentation(workspace).model.fields[2] is not previous.fields[2]
    assert "all were relearnt" in workspace.status.text


def test_adopted_model_is_kept_and_extended_by_strokes(viewer, model):
    image, truth, _ = scenes.create_two_textures(seed=3)
    viewer.add_image(image)
    workspace = mrf.workspace(viewer)
    workspace.use_model(model)
    assert run_segmentation(workspace).model is model
    workspace.paint(1).paint((50, 9), 1)
    assert (run_segmentation(workspace).labels == truth).mean() > 0.95
    assert workspace.model.fields[2] is model.fields[2]


def test_earlier_map_without_strokes_is_denoised(viewer, scene):
    viewer.add_image(scene.image)
    workspace = mrf.workspace(viewer)
    is_flipped = np.random.default_rng(0).random(scene.truth.shape) < 0.3
    workspace.set_prior(viewer.add_labels(np.where(is_flipped, 3 - scene.truth, scene.truth)))
    assert (run_segmentation(workspace).labels == scene.truth).mean() > 0.95
    map_layer = viewer.layers["Map"]
    assert not np.array_equal(map_layer.get_color(1), map_layer.get_color(2))


def test_model_uses_all_bands_while_the_layer_shows_rgba(multiband_workspace):
    image = multiband_workspace.image
    assert (image.rgb, image.data.dtype, image.data[0, 0, 3]) == (True, np.uint8, 0)
    result = run_segmentation(multiband_workspace)
    assert result.scene.band_count == 4
    assert np.flatnonzero(~result.labels.all(axis=1)).max() == 4


def test_use_bands_selects_and_appends_bands(multiband_workspace, viewer):
    viewer.add_image(STRIPES.image[..., 1], name="height")
    multiband_workspace.use_bands([4, 1], ["height"])
    pixels = run_segmentation(multiband_workspace).scene.pixels
    assert_array_equal(pixels[9, 9, 1:], STRIPES.image[9, 9, :2] * [40, 1])


def test_replaced_layer_data_overrides_the_bands_of_the_file(multiband_workspace):
    multiband_workspace.use_bands([4, 1])
    multiband_workspace.use_bands()
    multiband_workspace.image.data = STRIPES.image[..., ::-1]
    assert_array_equal(run_segmentation(multiband_workspace).scene.pixels, STRIPES.image[..., ::-1])
