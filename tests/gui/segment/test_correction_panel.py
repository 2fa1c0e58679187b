"""The correction tools, driven by mouse events on the canvas."""

import numpy as np
import pytest
from corrected_scene import IMAGE, NEAR_FIELD, SAMPLES
from qtpy.QtCore import QPoint, Qt
from workspaces import get_corrections, run_segmentation

from napari_mrfseg.gui.segment.correction_tools import HOST_MODE, Tool
from napari_mrfseg.gui.segment.dock import SegmentDock

WIDTH = 224
LEFT_BUTTON = Qt.MouseButton.LeftButton


def add_map(workspace):
    workspace.viewer.add_image(IMAGE[:, :WIDTH], scale=(2, 2), translate=(100, 50))
    workspace.add_class("green")
    workspace.add_class("brown")
    workspace.viewer.layers["Strokes"].data[:] = SAMPLES[:, :WIDTH]
    run_segmentation(workspace)


@pytest.fixture
def dock(create_dock):
    dock = create_dock(SegmentDock)
    add_map(dock.workspace)
    return dock


def test_click_fills_and_drag_locks(window, open_dock, qtbot):
    dock = open_dock("Segment")
    workspace = dock.workspace
    add_map(workspace)
    qtbot.wait(50)
    window.reset_view()
    canvas = window.window._qt_viewer.canvas.native
    camera = window.scene.camera

    def get_point(pixel):
        offset = (workspace.image.data_to_world(pixel) - np.array(camera.center[1:])) * camera.zoom
        return canvas.rect().center() + QPoint(round(offset[1]), round(offset[0]))

    dock.corrections.tool_buttons[Tool.FILL].click()
    qtbot.mouseClick(canvas, LEFT_BUTTON, pos=get_point((28, 96)))
    assert (window.layers["Map"].data[NEAR_FIELD] == 2).mean() > 0.9
    assert dock.corrections.grow_button.isEnabled()

    dock.corrections.tool_buttons[Tool.LOCK].click()
    qtbot.mousePress(canvas, LEFT_BUTTON, pos=get_point((110, 200)))
    qtbot.mouseMove(canvas, get_point((80, 150)))
    qtbot.mouseRelease(canvas, LEFT_BUTTON, pos=get_point((80, 150)))
    corrections = get_corrections(workspace)
    assert corrections[82:108, 152:198].all()
    assert not corrections[70:, :148].any()
    assert not dock.corrections.grow_button.isEnabled()
    qtbot.wait(20)
    assert dock.corrections.tools.tool is Tool.LOCK


def test_brush_paints_the_class_that_is_picked_by_name(dock, viewer):
    panel = dock.corrections
    panel.tool_buttons[Tool.BRUSH].click()
    panel.class_box.activated.emit(panel.class_box.findText("green"))
    layer = viewer.layers.selection.active
    assert (layer.name, layer.mode, layer.selected_label) == ("Map", "paint", 1)


def test_painting_a_class_ends_the_tool(dock, qtbot):
    button = dock.corrections.tool_buttons[Tool.FILL]
    button.click()
    assert button.isChecked()
    dock.workspace.paint("green")
    qtbot.waitUntil(lambda: not button.isChecked())


def test_preview_layer_does_not_end_the_tool(dock, viewer, qtbot):
    dock.corrections.tool_buttons[Tool.FILL].click()
    dock.workspace.editor.preview_fill((28, 96))
    qtbot.wait(20)
    assert dock.corrections.tools.tool is Tool.FILL
    assert viewer.layers["Map"].mode == HOST_MODE
    dock.workspace.new()
    qtbot.waitUntil(lambda: "Selection" not in viewer.layers)


def test_tool_without_a_map_reports_the_cause(create_dock, viewer):
    dock = create_dock(SegmentDock)
    viewer.add_image(IMAGE)
    button = dock.corrections.tool_buttons[Tool.LOCK]
    button.click()
    assert "Press Run" in dock.status.message.text()
    assert not button.isChecked()
