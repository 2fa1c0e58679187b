import numpy as np
from numpy.testing import assert_array_equal
from workspaces import (
    OTHER_IMAGE,
    PLUGIN,
    SCENE,
    SQUARE_VERTICES,
    get_corrections,
    run_segmentation,
)

import napari_mrfseg as mrf


def test_classes_take_samples_from_labels_shapes_and_image_layers(viewer):
    workspace = mrf.workspace(viewer)
    image = viewer.add_image(SCENE.image)
    labels = viewer.add_labels(SCENE.strokes * 7, name="mine")
    colormap = labels.colormap
    expected = np.where(SCENE.truth == 1, 300, 5)
    workspace.add_class("labels", "mine", 7, class_id=300)
    workspace.add_class("other", viewer.add_shapes([np.array([(9, 100), (80, 110)])]), class_id=5)
    assert (run_segmentation(workspace).labels == expected).mean() > 0.95
    workspace.set_source("other", viewer.add_image(SCENE.image[:, 70:].copy()))
    assert workspace.image is image
    assert (run_segmentation(workspace).labels == expected).mean() > 0.95
    assert labels.colormap is colormap


def test_status_names_a_class_without_samples(workspace):
    workspace.add_class("unpainted")
    run_segmentation(workspace, sweeps=1)
    assert "no samples: unpainted" in workspace.status.text


def test_strokes_apply_only_to_their_own_image(workspace, viewer, scene):
    workspace.image = viewer.add_image(scene.image[:, ::-1])
    assert (run_segmentation(workspace).labels == scene.truth[:, ::-1])[
        scene.strokes > 0
    ].mean() > 0.99


def test_remove_class_erases_its_strokes_as_one_undo_step(workspace, viewer, scene):
    strokes = viewer.layers["Strokes"]
    workspace.remove_class("level")
    assert set(np.unique(strokes.data)) == {0, 2}
    strokes.undo()
    assert_array_equal(strokes.data, scene.strokes)


def test_label_selected_in_napari_becomes_a_class(workspace, viewer):
    viewer.layers["Strokes"].selected_label = 9
    viewer.layers["Strokes"].paint((5, 5), 9)
    assert run_segmentation(workspace).classes == (1, 2, 9)


def test_new_class_inherits_nothing_from_a_removed_one(workspace, viewer):
    workspace.configure(weights={2: 3.0})
    run_segmentation(workspace)
    viewer.layers["Map"].paint_polygon(SQUARE_VERTICES, 2)
    workspace.remove_class("upright")
    assert workspace.add_class("water").class_id == 3
    assert not get_corrections(workspace).any()
    assert not workspace.settings.weights


def test_removing_the_class_on_the_brush_does_not_recreate_it(workspace):
    workspace.paint("upright")
    workspace.remove_class("upright")
    assert list(workspace.classes.legend) == [1]


def test_undoing_the_erasure_restores_a_removed_class(workspace, viewer):
    workspace.remove_class("upright")
    viewer.layers["Strokes"].undo()
    assert workspace.classes[2].name == "upright"


def test_add_class_switches_from_sample_data_to_an_opened_image(viewer):
    viewer.open_sample(PLUGIN, "yellowstone")
    workspace = mrf.workspace(viewer)
    photo = viewer.add_image(SCENE.image)
    workspace.add_class("mine")
    assert workspace.image is photo
    assert viewer.layers.selection.active.data.shape == SCENE.image.shape
    assert [cover.name for cover in workspace.classes] == ["mine"]


def test_paint_switches_to_an_opened_image_and_keeps_the_classes(workspace, viewer):
    second = viewer.add_image(OTHER_IMAGE)
    assert not workspace.paint("level").data.any()
    assert (workspace.image, len(workspace.classes)) == (second, 2)


def test_paint_raises_a_picked_image_above_the_one_that_hides_it(workspace, viewer):
    viewer.add_image(OTHER_IMAGE, name="second")
    workspace.image = "photo"
    workspace.paint("level")
    assert [layer.name for layer in viewer.layers] == ["second", "photo", "Strokes"]
