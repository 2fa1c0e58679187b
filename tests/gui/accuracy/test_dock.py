import json

import pytest
from numpy.testing import assert_allclose, assert_array_equal
from qtpy.QtCore import Qt

from napari_mrfseg.assessment.sampling import OTHER_CLASS, SKIPPED, UNANSWERED
from napari_mrfseg.gui.accuracy import dock as dock_module
from napari_mrfseg.gui.accuracy.dock import AccuracyDock
from napari_mrfseg.gui.layers import plugin_layers

POINT_COUNT = 20


@pytest.fixture
def dock(viewer, create_dock, create_controller):
    create_controller(viewer, run=False)
    return create_dock(AccuracyDock)


@pytest.fixture
def start_labelling():
    def start(dock):
        dock.point_count.setValue(POINT_COUNT)
        dock.draw_button.click()
        dock.controller.wait()

    return start


@pytest.fixture
def assessed_dock(dock, start_labelling, answer_points):
    start_labelling(dock)
    answer_points(dock.controller, POINT_COUNT)
    dock.controller.wait()
    return dock


def test_draw_without_a_map_shows_an_error(create_dock):
    dock = create_dock(AccuracyDock)
    dock.draw_button.click()
    assert "Press Run" in dock.status.message.text()


def test_keyboard_answers_survive_closing_the_dock(
    window, open_dock, create_controller, scene, qtbot
):
    dock = open_dock("Accuracy")
    controller = create_controller(window, run=True)
    camera = window.scene.camera
    original_keymap = dict(window.keymap)
    original_zoom = camera.zoom
    dock.point_count.setValue(POINT_COUNT)
    dock.point_count.setFocus()
    dock.draw_button.click()
    qtbot.waitUntil(lambda: controller.is_labelling)
    assert_allclose(camera.center[1:], 2 * controller.sample.points[0] + (10, 30), atol=0.01)
    for key in (Qt.Key.Key_G, Qt.Key.Key_Comma, Qt.Key.Key_H, Qt.Key.Key_Period, Qt.Key.Key_0):
        qtbot.keyClick(dock.window().focusWidget(), key)
    assert_array_equal(controller.sample.answers[:4], [2, SKIPPED, OTHER_CLASS, UNANSWERED])

    window.window.remove_dock_widget(dock)
    assert window.keymap == original_keymap
    assert controller.map_layer.visible
    assert "Check point" not in window.layers
    assert_allclose(camera.zoom, original_zoom)

    dock = open_dock("Accuracy")
    assert dock.sample_summary.text() == "2 of 20 points answered."
    dock.resume_button.click()
    assert dock.answer_panel.question.text().startswith("Point 4 of 20")
    for point in controller.sample.points[3:]:
        dock.answer_panel.answer_buttons[scene.truth[*point]].click()
    qtbot.waitUntil(dock.html_button.isEnabled)
    assert "on 19 points" in dock.report.summary.text()
    assert dock.warning.isHidden()
    assert dock.report.plot.reliability is not None
    assert not dock.report.plot.grab().isNull()


def test_report_names_the_classes(assessed_dock):
    expected = assessed_dock.workspace.classes[1].name
    assert assessed_dock.report.tables["Areas"].item(0, 0).text() == expected


def test_html_button_exports_the_report(assessed_dock, tmp_path, monkeypatch):
    def accept_suggested_name(_parent, _title, name, _file_filter):
        return str(tmp_path / name), ""

    monkeypatch.setattr(dock_module, "getsavefilename", accept_suggested_name)
    assessed_dock.html_button.click()
    html = (tmp_path / "map-accuracy.html").read_text("utf-8")
    assert assessed_dock.controller.assessment.summary in html


def test_editing_the_map_shows_a_warning_and_disables_export(assessed_dock, qtbot):
    assert assessed_dock.csv_button.isEnabled()
    assessed_dock.controller.map_layer.paint((5, 5), 2)
    qtbot.waitUntil(assessed_dock.warning.isVisible)
    assert not assessed_dock.csv_button.isEnabled()


def test_reference_file_requires_a_class_field(dock, tmp_path, monkeypatch):
    point = {"type": "Point", "coordinates": [120.5, 3.5]}
    feature = {"type": "Feature", "geometry": point, "properties": {"id": 7, "cover": 2}}
    path = tmp_path / "plots.geojson"
    path.write_text(json.dumps(feature))
    monkeypatch.setattr(dock_module, "getopenfilename", lambda *_: (str(path), ""))
    dock.file_button.click()
    dock.compare_button.click()
    assert "Pick the Class field" in dock.status.message.text()
    dock.class_field.setCurrentText("cover")
    dock.compare_button.click()
    assert dock.controller.wait().confusion.tolist() == [[0, 0], [0, 1]]


def test_suggestions_are_hidden_only_while_labelling(dock, viewer, start_labelling):
    markers = viewer.add_points(metadata=plugin_layers.create_metadata("suggestions"))
    start_labelling(dock)
    assert not markers.visible
    dock.report_button.click()
    assert markers.visible


def test_resuming_clears_the_error_of_too_few_answers(dock, start_labelling, qtbot):
    start_labelling(dock)
    dock.report_button.click()
    qtbot.waitUntil(lambda: "too few answers" in dock.status.message.text())
    dock.resume_button.click()
    assert not dock.status.message.text()


def test_report_is_fully_visible_in_a_tab_on_a_laptop_screen(
    window, open_dock, create_controller, start_labelling, answer_points, qtbot
):
    window.window.resize(1366, 768)
    textures = open_dock("Textures")
    segment = open_dock("Segment")
    qtbot.waitUntil(lambda: segment.height() > textures.height())
    dock = open_dock("Accuracy")
    controller = create_controller(window, run=False)
    qtbot.waitUntil(lambda: dock.window().tabifiedDockWidgets(segment.parent()) == [dock.parent()])
    start_labelling(dock)
    answer_points(controller, POINT_COUNT)
    controller.wait()
    table = dock.report.tables["Classes"]
    qtbot.waitUntil(lambda: table.visibleRegion().boundingRect().height() == table.height())
