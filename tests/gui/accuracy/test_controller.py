import numpy as np
import pytest
from napari.components import ViewerModel
from napari.utils.key_bindings import coerce_keybinding
from napari.utils.shortcuts import default_shortcuts
from numpy.testing import assert_allclose

import napari_mrfseg as mrf
from napari_mrfseg.assessment.estimators import MAP_CHANGED_NOTE
from napari_mrfseg.gui.accuracy.labelling import BACK_KEY, CLASS_KEYS, OTHER_KEY, SKIP_KEY


def add_truth_layer(viewer, scene):
    return viewer.add_labels(scene.truth, name="Truth", scale=(2, 2), translate=(10, 30))


def start_labelling(controller, point_count):
    controller.draw_sample(point_count)
    controller.wait()


def run_segmentation(viewer):
    workspace = mrf.workspace(viewer)
    workspace.run()
    workspace.wait()


def test_labelling_keys_are_free_in_napari():
    reserved = {coerce_keybinding(key) for keys in default_shortcuts.values() for key in keys}
    labelling_keys = (OTHER_KEY, BACK_KEY, SKIP_KEY, *CLASS_KEYS)
    assert not reserved & {coerce_keybinding(key) for key in labelling_keys}


def test_compare_excludes_past_and_present_annotations(viewer, scene, create_controller):
    controller = create_controller(viewer, run=True)
    add_truth_layer(viewer, scene)
    annotations = viewer.layers["Paint"].data
    annotations[:30] = 0
    annotations[-1] = 1
    controller.map_layer.data_setitem(np.nonzero(np.ones((2, 5))), 2)
    controller.compare("Truth")
    assessment = controller.wait()
    is_tested = (scene.strokes == 0) & (annotations == 0)
    is_correct = controller.map_layer.data == scene.truth
    assert assessment.confusion.sum() == is_tested.sum()
    assert_allclose(assessment.overall_accuracy, is_correct[is_tested].mean())
    # The 10 corrected pixels have no confidence.
    assert assessment.reliability.counts.sum() == is_tested.sum() - 10


def test_assessment_survives_a_redraw_but_not_an_undo(viewer, scene, create_controller):
    controller = create_controller(viewer, run=False)
    controller.map_layer.data_setitem(np.nonzero(np.ones((2, 5))), 2)
    controller.compare(add_truth_layer(viewer, scene))
    assessment = controller.wait()
    controller.map_layer.refresh()
    assert assessment is not None
    assert controller.wait() is assessment
    controller.map_layer.undo()
    assert controller.wait() is None


def test_new_run_discards_the_assessment(viewer, scene, create_controller):
    controller = create_controller(viewer, run=True)
    controller.compare(add_truth_layer(viewer, scene))
    assert controller.wait() is not None
    run_segmentation(viewer)
    assert controller.assessment is None
    assert controller.map_layer.name == "Map"


def test_labelling_continues_through_new_runs(viewer, create_controller, answer_points):
    controller = create_controller(viewer, run=True)
    workspace = mrf.workspace(viewer)
    start_labelling(controller, 40)
    answer_points(controller, 25)

    workspace.hide_doubt = True
    run_segmentation(viewer)
    controller.wait()
    assert controller.is_labelling
    assert controller.has_map_changed is False
    visible_names = [layer.name for layer in viewer.layers if layer.visible]
    assert visible_names == [workspace.image.name, "Check point"]

    viewer.layers["Paint"].data[:4, :30] = 2
    run_segmentation(viewer)
    controller.wait()
    assert controller.has_map_changed
    assert controller.sample.is_answered.sum() == 25

    answer_points(controller, 15)
    assert MAP_CHANGED_NOTE in controller.wait().notes
    assert viewer.layers["Doubt"].visible
    assert not viewer.layers["Confidence"].visible


def test_answers_are_restored_in_another_viewer(viewer, create_controller, answer_points):
    controller = create_controller(viewer, run=False)
    start_labelling(controller, 40)
    answer_points(controller, 25)
    other_viewer = ViewerModel()
    other_controller = create_controller(other_viewer, run=False)
    start_labelling(other_controller, 60)
    assert other_controller.sample.is_answered.sum() == 25


def test_removing_the_crosshair_pauses_labelling(viewer, create_controller):
    controller = create_controller(viewer, run=False)
    start_labelling(controller, 20)
    assert not viewer.layers["Map"].visible
    viewer.layers.remove("Check point")
    assert not controller.is_labelling
    assert viewer.layers["Map"].visible


def test_labelling_continues_if_autosave_fails(
    viewer, create_controller, answer_points, autosave_directory
):
    controller = create_controller(viewer, run=False)
    autosave_directory.write_text("a file, not a directory")
    start_labelling(controller, 20)
    answer_points(controller, 3)
    assert "not on disk" in controller.status.text
    assert controller.sample.is_answered.sum() == 3


def test_sample_belongs_to_its_image(viewer, scene, create_controller, answer_points, tmp_path):
    controller = create_controller(viewer, run=True)
    workspace = mrf.workspace(viewer)
    start_labelling(controller, 20)
    answer_points(controller, 3)
    path = tmp_path / "check.json"
    controller.save_sample(path)

    first_image = workspace.image
    workspace.image = viewer.add_image(scene.image[:50])
    assert controller.sample is None
    assert controller.map_layer is None
    assert not controller.is_labelling
    controller.map_layer = viewer.add_labels(scene.truth[:50])
    with pytest.raises(mrf.InputError, match="96 × 130"):
        controller.open_sample(path)

    workspace.image = first_image
    assert controller.sample.is_answered.sum() == 3
    controller.open_sample(path)
    controller.wait()
    assert controller.sample.is_answered.sum() == 3
    assert controller.has_map_changed is False


def test_all_layers_can_be_removed_while_labelling(viewer, create_controller):
    controller = create_controller(viewer, run=True)
    start_labelling(controller, 20)
    viewer.layers.move(len(viewer.layers) - 1, 0)
    viewer.layers.select_all()
    viewer.layers.remove_selected()
    assert not viewer.layers
    assert not controller.is_labelling
    assert not viewer.keymap
