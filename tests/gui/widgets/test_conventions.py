"""Conventions across the docks: shortcuts, keyboard focus, tooltips and default colours."""

from itertools import combinations

import numpy as np
import pytest
from napari.utils.key_bindings import coerce_keybinding
from napari.utils.shortcuts import default_shortcuts
from qtpy.QtCore import Qt
from qtpy.QtGui import QAction
from qtpy.QtWidgets import (
    QAbstractButton,
    QAbstractSlider,
    QAbstractSpinBox,
    QComboBox,
    QScrollBar,
    QTabBar,
    QTableView,
)
from skimage.color import deltaE_cie76, rgb2lab

from napari_mrfseg.gui.segment.correction_panel import GROW_KEY, SHRINK_KEY
from napari_mrfseg.gui.segment.dock import RUN_KEY, STOP_KEY, SegmentDock
from napari_mrfseg.gui.segment.suggestions_panel import NEXT_SUGGESTION_KEY
from napari_mrfseg.gui.textures.dock import NEXT_CLASS_KEY, TexturesDock
from napari_mrfseg.legend import LegendEntry

TIMEOUT_MS = 120_000  # allows for compiling the kernels
SHORTCUTS = (NEXT_CLASS_KEY, RUN_KEY, STOP_KEY, NEXT_SUGGESTION_KEY, GROW_KEY, SHRINK_KEY)
CONTROL_TYPES = (QAbstractButton, QAbstractSlider, QAbstractSpinBox, QComboBox)
# Transforms of linear RGB. The dichromats are those of Viénot, Brettel and Mollon (1999).
VISION_MATRICES = {
    "normal": np.eye(3),
    "protanopia": [[0.11238, 0.88762, 0], [0.11238, 0.88762, 0], [0.00401, -0.00401, 1]],
    "deuteranopia": [[0.29275, 0.70725, 0], [0.29275, 0.70725, 0], [-0.02234, 0.02234, 1]],
}


def has_tooltip(widget, dock):
    while widget is not dock and not widget.toolTip():
        widget = widget.parent()
    return bool(widget.toolTip())


def test_shortcuts_are_free_in_napari_and_work_until_the_docks_close(
    window, open_dock, scene, qtbot
):
    def press_shortcut(shortcut):
        canvas = window.window._qt_viewer.canvas.native
        key = getattr(Qt.Key, f"Key_{shortcut[-1]}")
        qtbot.keyClick(canvas, key, Qt.KeyboardModifier.ShiftModifier)

    textures = open_dock("Textures")
    segment = open_dock("Segment")
    workspace = segment.workspace
    qtbot.waitUntil(segment.isVisible)
    actions = window.window._qt_window.findChildren(QAction)
    reserved = {str(coerce_keybinding(key)) for keys in default_shortcuts.values() for key in keys}
    reserved |= {key.toString() for action in actions for key in action.shortcuts()}
    assert len(set(SHORTCUTS) - reserved) == len(SHORTCUTS)

    window.add_image(scene.image)
    workspace.add_class()
    workspace.add_class()
    strokes = window.layers["Strokes"]
    strokes.data[:] = scene.strokes
    for class_id in (1, 2, 1):
        press_shortcut(NEXT_CLASS_KEY)
        assert workspace.selected_class_id == strokes.selected_label == class_id
        assert strokes.mode == "paint"

    workspace.configure(sweeps=100_000)
    press_shortcut(RUN_KEY)
    assert workspace.running
    qtbot.waitUntil(lambda: workspace.result is not None, timeout=TIMEOUT_MS)
    press_shortcut(STOP_KEY)
    assert not workspace.running

    for dock in (segment, textures):
        dock.parent().destroyOnClose()
    assert not {coerce_keybinding(key) for key in SHORTCUTS} & set(window.keymap)


def test_space_pans_after_a_click_on_a_control(window, open_dock, scene, qtbot):
    window.add_image(scene.image)
    textures = open_dock("Textures")
    segment = open_dock("Segment")
    qtbot.waitUntil(segment.isVisible)
    segment.threshold.native.setFocus()
    for control in (textures.add_button, segment.hide_doubt.native):
        qtbot.mouseClick(control, Qt.MouseButton.LeftButton)
        qtbot.keyPress(control.window().focusWidget(), Qt.Key.Key_Space)
        assert window.layers["Strokes"].mode == "pan_zoom"
        qtbot.keyRelease(control.window().focusWidget(), Qt.Key.Key_Space)
        assert window.layers["Strokes"].mode == "paint"
        assert len(textures.workspace.classes) == 1


def test_typed_number_is_applied_only_when_complete(create_dock, qtbot):
    dock = create_dock(SegmentDock)
    spin_box = dock.threshold.native
    spin_box.setFocus()
    spin_box.selectAll()
    qtbot.keyClicks(spin_box, "0.7")
    qtbot.keyClick(spin_box, Qt.Key.Key_Enter)
    assert dock.workspace.threshold == 0.7


@pytest.mark.parametrize("dock_type", [TexturesDock, SegmentDock])
def test_every_control_has_a_tooltip(create_dock, dock_type):
    dock = create_dock(dock_type)
    controls = [
        control
        for control_type in CONTROL_TYPES
        for control in dock.findChildren(control_type)
        if not isinstance(control, QScrollBar)
        and not isinstance(control.parent(), QTableView | QTabBar)
    ]
    assert len(controls) > 10
    assert [control for control in controls if not has_tooltip(control, dock)] == []


@pytest.mark.parametrize("vision", VISION_MATRICES)
def test_first_default_colours_are_distinguishable(vision):
    colours = np.array([LegendEntry.from_class_id(class_id).rgb for class_id in range(1, 9)])
    linear = (colours / 255) ** 2.2
    perceived = rgb2lab((linear @ np.transpose(VISION_MATRICES[vision])).clip(0, 1) ** (1 / 2.2))
    assert min(deltaE_cie76(*pair) for pair in combinations(perceived, 2)) > 10
