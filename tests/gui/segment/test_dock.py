import threading

import pytest
from numpy.testing import assert_array_equal
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QScrollArea

from napari_mrfseg.gui.segment.dock import SegmentDock

TIMEOUT_MS = 120_000  # allows for compiling the kernels
ENDLESS_SWEEP_COUNT = 100_000


@pytest.fixture
def dock(create_dock):
    return create_dock(SegmentDock)


def add_annotated_image(viewer, workspace, scene):
    viewer.add_image(scene.image)
    workspace.add_classes(viewer.add_labels(scene.strokes, visible=False))


def test_image_box_shows_an_added_image(dock, viewer, scene):
    viewer.add_image(scene.image, name="photo")
    assert dock.image.currentText() == "photo"


def test_hint_names_the_next_step(dock, viewer, scene):
    assert "Open an airphoto" in dock.hint.text()
    viewer.add_image(scene.image)
    assert "two classes" in dock.hint.text()
    dock.workspace.add_class()
    dock.workspace.add_class()
    assert "Press Run" in dock.hint.text()


def test_run_without_classes_shows_an_error(dock, viewer, scene, qtbot):
    viewer.add_image(scene.image)
    dock.run_button.click()
    qtbot.waitUntil(lambda: "Press Add class" in dock.status.message.text())


def test_export_without_a_map_is_rejected_before_the_file_dialog(dock, viewer, scene):
    viewer.add_image(scene.image)
    dock.export_button.menu().actions()[0].trigger()  # a file dialog would block here
    assert "Press Run first" in dock.status.message.text()


def test_automatic_settings_are_shown_by_name(dock):
    assert dock.settings["sweeps"].native.text() == "until settled"
    assert dock.settings["threads"].native.text() == "every core"


def test_zero_sweeps_means_automatic(dock):
    dock.settings["sweeps"].value = 7
    assert dock.workspace.settings.sweeps == 7
    dock.settings["sweeps"].value = 0
    assert dock.workspace.settings.sweeps is None


def test_controls_follow_a_run_from_the_console(dock, viewer, scene, qtbot):
    workspace = dock.workspace
    add_annotated_image(viewer, workspace, scene)
    workspace.hide_doubt = True
    workspace.run(smoothness=1.5, seed=3)
    assert dock.stop_button.isEnabled()
    assert dock.settings["smoothness"].value == 1.5
    assert dock.settings["seed"].value == 3
    assert dock.hide_doubt.value
    qtbot.waitUntil(lambda: not workspace.running, timeout=TIMEOUT_MS)
    assert f"{workspace.result.sweeps} sweeps" in dock.status.message.text()
    assert not dock.hint.isVisibleTo(dock)


def test_run_streams_on_the_main_thread_and_stop_keeps_the_map(dock, viewer, scene, qtbot):
    workspace = dock.workspace
    add_annotated_image(viewer, workspace, scene)
    sweep_counts = []
    threads = set()
    workspace.result_shown.connect(lambda: sweep_counts.append(workspace.result.sweeps))
    workspace.result_shown.connect(lambda: threads.add(threading.current_thread()))
    dock.settings["sweeps"].value = ENDLESS_SWEEP_COUNT
    dock.run_button.click()
    qtbot.waitUntil(lambda: len(set(sweep_counts)) >= 4, timeout=TIMEOUT_MS)
    assert threads == {threading.main_thread()}

    dock.stop_button.click()
    labels_at_stop = viewer.layers["Map"].data.copy()
    update_count = len(sweep_counts)
    workspace.wait()
    assert len(sweep_counts) == update_count
    assert not dock.stop_button.isEnabled()
    assert_array_equal(viewer.layers["Map"].data, labels_at_stop)
    assert (labels_at_stop == scene.truth).mean() > 0.95


def test_closing_stops_the_run_and_a_reopened_dock_runs_again(window, open_dock, scene, qtbot):
    dock = open_dock("Segment")
    qtbot.waitUntil(lambda: len(window.window.dock_widgets) == 2)
    workspace = dock.workspace
    add_annotated_image(window, workspace, scene)
    dock.settings["sweeps"].value = ENDLESS_SWEEP_COUNT
    dock.run_button.click()
    qtbot.waitUntil(lambda: workspace.result is not None, timeout=TIMEOUT_MS)
    dock.parent().destroyOnClose()  # as the close button does
    assert dock not in window.window.dock_widgets.values()
    assert not workspace.running
    workspace.wait()
    qtbot.wait(50)

    dock = open_dock("Segment")
    dock.settings["sweeps"].value = 0
    dock.run_button.click()
    qtbot.waitUntil(lambda: "Mapped with" in dock.status.message.text(), timeout=TIMEOUT_MS)


def test_narrowest_dock_needs_no_horizontal_scrolling(window, open_dock, scene, qtbot):
    window.add_image(scene.image)
    dock = open_dock("Segment")
    dock.window().resizeDocks([dock.parent()], [1], Qt.Orientation.Horizontal)
    qtbot.wait(50)
    assert dock.findChild(QScrollArea).horizontalScrollBar().maximum() == 0


def test_uncertain_pixels_are_rendered_black(window, open_dock, scene):
    workspace = open_dock("Segment").workspace
    add_annotated_image(window, workspace, scene)
    workspace.threshold = 1
    workspace.hide_doubt = True
    workspace.run()
    workspace.wait()
    window.layers["Doubt"].data[:] = 1
    window.layers["Doubt"].refresh()
    screenshot = window.screenshot(flash=False)
    height, width = screenshot.shape[:2]
    assert screenshot[height // 2, width // 2, :3].tolist() == [0, 0, 0]
