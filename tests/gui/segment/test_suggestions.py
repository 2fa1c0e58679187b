from copy import copy
from dataclasses import replace

import numpy as np
import pytest
import scenes
from numpy.testing import assert_allclose
from qtpy.QtCore import Qt

import napari_mrfseg as mrf
from napari_mrfseg.gui.segment.dock import SegmentDock
from napari_mrfseg.gui.segment.suggestions import SuggestionController, find_suggestions
from napari_mrfseg.inference.active_learning import suggest_samples

IMAGE_TRANSFORM = {"scale": (0.5, 2), "translate": (300, -40), "rotate": 30}


def create_annotated_workspace(viewer, scene):
    workspace = mrf.workspace(viewer)
    viewer.add_image(scene.image, name="photo", **IMAGE_TRANSFORM)
    for class_id in np.unique(scene.truth):
        workspace.add_class(f"<b>{class_id}")
    viewer.layers["Strokes"].data = scene.strokes.astype(np.uint16)
    return workspace


def run_and_get_suggestions(controller):
    controller.workspace.run()
    controller.workspace.wait()
    return controller.wait()


def get_uncertain_coordinates(suggestions):
    return [(item.row, item.col) for item in suggestions if item.kind == "uncertain"]


@pytest.fixture
def controller(viewer, scene):
    create_annotated_workspace(viewer, scene)
    controller = SuggestionController(viewer)
    controller.set_enabled(True)
    run_and_get_suggestions(controller)
    return controller


def test_markers_overlay_the_image_and_keep_the_brush_active(viewer, controller):
    image = viewer.layers["photo"]
    markers = viewer.layers["Suggestions"]
    expected = suggest_samples(controller.workspace.result)
    assert_allclose(markers.data[-5:], expected)
    assert viewer.layers.selection.active is viewer.layers["Strokes"]
    assert viewer.layers["Strokes"].mode == "paint"
    image.translate = (7, 9)
    assert_allclose(markers.data_to_world(expected[0]), image.data_to_world(expected[0]))


def test_show_next_cycles_the_camera_through_the_markers(viewer, controller):
    points = viewer.layers["Suggestions"].data
    for point in [*points, points[0]]:
        controller.show_next()
        expected = viewer.layers["photo"].data_to_world(point)
        assert_allclose(viewer.scene.camera.center[-2:], expected)


def test_annotated_location_is_not_suggested_after_the_next_run(viewer, controller, scene):
    row, col = map(int, get_uncertain_coordinates(controller.suggestions)[0])
    viewer.layers["Strokes"].paint((row, col), scene.truth[row, col])
    suggestions = run_and_get_suggestions(controller)
    assert (row, col) not in [(item.row, item.col) for item in suggestions]


def test_suggestions_belong_to_one_image(viewer, controller, scene):
    expected = controller.suggestions
    controller.workspace.image = viewer.add_image(scene.image, name="other")
    assert controller.suggestions == []
    assert len(viewer.layers["Suggestions"].data) == 0
    controller.workspace.image = "photo"
    assert controller.wait() == expected


def test_any_layer_can_be_removed(viewer, controller):
    viewer.layers.remove("Suggestions")
    assert not controller.is_enabled
    controller.show_next()
    controller.wait()
    assert controller.index == 0
    viewer.layers.remove("photo")
    controller.show_next()
    assert controller.suggestions == []
    viewer.layers.clear()
    assert not controller.is_enabled


def test_find_suggestions_converts_a_window_to_image_coordinates(scene, model):
    result = copy(mrf.segment(scene.image, model, samples=scene.strokes))
    result.scene = replace(result.scene, origin=(1024, 128))
    window = np.s_[4096 + 80 : 4096 + 320, 512 + 280 : 512 + 520]
    suggestions = find_suggestions(result, window, reduction=4)
    points = suggest_samples(result, within=np.s_[20:80, 70:130])
    assert ((points >= (20, 70)) & (points < (80, 130))).all()
    assert_allclose(get_uncertain_coordinates(suggestions), 4 * points + (4097.5, 513.5))


def test_reduced_preview_gets_suggestions(controller):
    controller.workspace.large.reduction = 2
    assert controller.suggestions == []
    suggestions = run_and_get_suggestions(controller)
    assert controller.result.scene.shape == (48, 65)
    expected = 2 * suggest_samples(controller.result) + 0.5
    assert_allclose(get_uncertain_coordinates(suggestions), expected)


def test_shortcut_steps_through_suggestions_until_the_dock_is_closed(window, qtbot):
    def press_shortcut():
        canvas = window.window._qt_viewer.canvas.native
        qtbot.keyClick(canvas, Qt.Key.Key_S, Qt.KeyboardModifier.ShiftModifier)

    scene = scenes.create_coloured_stripes(3, (160, 240))
    scene.strokes[50:60] = 0
    scene.strokes[100:110] = 0
    scene.strokes[60:100, :80] *= 3  # mislabels one stroke of class 1
    workspace = create_annotated_workspace(window, scene)
    dock = SegmentDock(window)
    panel = dock.suggestions
    window.window.add_dock_widget(dock)
    qtbot.waitUntil(panel.isVisible)

    press_shortcut()
    assert panel.checkbox.isChecked()
    assert "Run first" in panel.message.text()
    workspace.run()
    workspace.wait()
    qtbot.waitUntil(lambda: "strokes to check: 1" in panel.message.text())
    press_shortcut()
    assert "this <b>3 stroke looks like <b>1" in panel.message.text()
    assert window.layers.selection.active.mode == "paint"

    dock.parent().destroyOnClose()
    press_shortcut()
    assert "Suggestions" not in window.layers
    assert not panel.controller.is_enabled
