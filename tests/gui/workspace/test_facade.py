import re
import time
from pathlib import Path

import numpy as np
import pytest
import scenes
from geofiles import UTM_CRS, read_vector_file
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QFileDialog
from workspaces import PLUGIN, SCENE, get_layer_names, run_segmentation

import napari_mrfseg as mrf


@pytest.fixture
def transformed_workspace(viewer):
    """Return a workspace with two annotated classes on a scaled, translated and rotated image."""
    viewer.add_image(SCENE.image, name="photo", scale=(2, 3), translate=(50, -7), rotate=20)
    workspace = mrf.workspace(viewer)
    workspace.add_class("level")
    workspace.add_class("upright")
    viewer.layers["Strokes"].data[:] = SCENE.strokes
    yield workspace
    workspace.stop()


def test_run_shows_the_result_of_segment(transformed_workspace, viewer):
    result = run_segmentation(transformed_workspace)
    assert get_layer_names(viewer) == ["photo", "Map", "Confidence", "Strokes"]
    assert_array_equal(result.labels, mrf.segment(SCENE.image, samples=SCENE.strokes).labels)
    assert_array_equal(viewer.layers["Map"].data, result.labels)
    assert_array_equal(viewer.layers["Confidence"].data, result.confidence)


def test_result_layers_follow_the_image_transform(transformed_workspace, viewer):
    run_segmentation(transformed_workspace, sweeps=1)
    image = transformed_workspace.image
    image.translate = (9, 9)
    for layer in viewer.layers:
        assert_allclose(layer.data_to_world((30, 100)), image.data_to_world((30, 100)))


def test_map_layer_has_the_class_colours_and_names(workspace, viewer):
    workspace.edit_class("upright", colour="red")
    run_segmentation(workspace, sweeps=1)
    assert_allclose(viewer.layers["Map"].get_color(2), (1, 0, 0, 1))
    assert "upright" in str(viewer.layers["Map"].get_status((30, 100), world=True))


def test_run_keeps_the_brush_active(workspace, viewer):
    run_segmentation(workspace, sweeps=1)
    strokes = viewer.layers["Strokes"]
    assert viewer.layers.selection.active is strokes
    assert strokes.mode == "paint"


def test_second_run_reuses_existing_layers_and_recreates_removed_ones(workspace, viewer):
    run_segmentation(workspace)
    map_layer = viewer.layers["Map"]
    viewer.layers.remove("Confidence")
    run_segmentation(workspace, seed=1)
    assert get_layer_names(viewer) == ["photo", "Map", "Confidence", "Strokes"]
    assert viewer.layers["Map"] is map_layer


def test_hide_doubt_masks_uncertain_pixels_without_changing_labels(workspace, viewer):
    result = run_segmentation(workspace)
    workspace.hide_doubt = True
    assert_array_equal(viewer.layers["Doubt"].data, result.confidence < 0.95)
    workspace.threshold = 0.7
    assert_array_equal(viewer.layers["Doubt"].data, result.confidence < 0.7)
    assert_array_equal(viewer.layers["Map"].data, result.labels)
    workspace.hide_doubt = False
    assert not viewer.layers["Doubt"].visible


def test_new_drops_the_sample_classes_and_keeps_their_layer(viewer, scene):
    viewer.open_sample("napari-mrfseg", "yellowstone")
    user_image = viewer.add_image(scene.image)
    workspace = mrf.workspace(viewer)
    assert [cover.name for cover in workspace.classes] == [
        "Sagebrush",
        "Meadow",
        "Conifer",
        "Shadow",
    ]
    assert workspace.image.name == "Yellowstone"
    workspace.new()
    assert workspace.add_class().class_id == 1
    assert workspace.image is user_image
    assert workspace.paint(1).data.shape == scene.image.shape
    assert viewer.layers["Strokes"].data.any()


def test_edits_during_a_run_do_not_affect_it(workspace, viewer):
    workspace.run(sweeps=200)
    viewer.layers["Strokes"].data[:] = 0
    workspace.configure(smoothness=3)
    assert workspace.wait().classes == (1, 2)


def test_run_without_strokes_is_an_error(workspace, viewer):
    viewer.layers["Strokes"].data[:] = 0
    with pytest.raises(mrf.InputError, match="no strokes"):
        run_segmentation(workspace)


def test_removing_the_image_stops_its_run(workspace, viewer):
    workspace.run()
    viewer.layers.remove("photo")
    assert not workspace.running
    assert "image was removed" in workspace.status.text


def test_training_error_names_the_class(workspace, viewer):
    workspace.add_class("pond")
    viewer.layers["Strokes"].data[0, :3] = 3
    workspace.leave_out(viewer.add_labels((viewer.layers["Strokes"].data == 3).astype(np.uint8)))
    with pytest.raises(ValueError, match="'pond' has 0 painted"):
        run_segmentation(workspace)


def test_unexpected_exception_ends_the_run_and_is_shown(workspace, monkeypatch):
    def raise_error(*args, **kwargs):
        time.sleep(0.01)
        raise RuntimeError("injected failure")

    monkeypatch.setattr("napari_mrfseg.gui.workspace.inference.update.InferenceRun", raise_error)
    with pytest.raises(RuntimeError):
        run_segmentation(workspace)
    assert "injected failure" in workspace.status.text
    assert not workspace.running


def test_readme_example_writes_an_accurate_map(viewer):
    readme = (Path(__file__).parents[3] / "README.md").read_text(encoding="utf-8")
    setup_code, run_code = re.findall(r"```python\n(.*?)```", readme, re.DOTALL)[:2]
    scene = scenes.create_coloured_stripes(2)
    namespace = {"viewer": viewer}
    Image.fromarray(scene.image).save("photo.jpg")
    exec(setup_code, namespace)
    viewer.layers["Strokes"].data[:] = scene.strokes
    exec(run_code, namespace)
    assert viewer.layers["Map"].visible
    with Image.open("map.tif") as saved:
        assert (np.array(saved) == scene.truth).mean() > 0.97


def test_dock_menus_import_export_and_save(window, open_dock, multiband_files, monkeypatch):
    window.open("site/photo.tif", plugin=PLUGIN)
    workspace = mrf.workspace(window)
    textures_dock = open_dock("Textures")
    segment_dock = open_dock("Segment")

    def choose_file(button, action_text, path):
        for name in ("getOpenFileName", "getSaveFileName"):
            monkeypatch.setattr(QFileDialog, name, lambda *args: (path, args[3]))
        actions = button.menu().actions()
        next(action for action in actions if action.text().startswith(action_text)).trigger()
        workspace.wait()

    choose_file(textures_dock.file_button, "Import samples", "samples.gpkg")
    segment_dock.bands.item(3).setCheckState(Qt.CheckState.Unchecked)
    assert run_segmentation(workspace).scene.band_count == 3
    choose_file(segment_dock.export_button, "Polygons", "map")
    assert read_vector_file("map.gpkg")[2] == UTM_CRS
    choose_file(textures_dock.file_button, "Save work", "work.mrfseg")
    assert mrf.load_project("work.mrfseg").bands == (1, 2, 3)
