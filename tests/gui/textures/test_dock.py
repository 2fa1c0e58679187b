from unittest.mock import patch

import numpy as np
import pytest
import scenes
from qtpy.QtWidgets import QMessageBox

from napari_mrfseg.gui.textures.class_table import NAME_COLUMN, PIXEL_COUNT_COLUMN, SOURCE_COLUMN
from napari_mrfseg.gui.textures.dock import TexturesDock


@pytest.fixture
def dock(viewer, create_dock, scene):
    """Return the dock, with two annotated classes."""
    viewer.add_image(scene.image)
    dock = create_dock(TexturesDock)
    dock.workspace.add_class("<b>level</b>")
    dock.workspace.add_class("upright")
    viewer.layers["Strokes"].data[:] = scene.strokes
    return dock


def get_column_texts(dock, column):
    return [dock.table.item(row, column).text() for row in range(dock.table.rowCount())]


def test_hint_asks_for_an_image(create_dock):
    assert "Open an airphoto" in create_dock(TexturesDock).hint.text()


def test_table_lists_classes_added_from_the_console(dock):
    assert get_column_texts(dock, NAME_COLUMN) == ["<b>level</b>", "upright"]


def test_add_button_activates_brush_and_table_counts_its_pixels(dock, viewer, qtbot):
    dock.add_button.click()
    strokes = viewer.layers.selection.active
    assert strokes.mode == "paint"
    qtbot.waitUntil(lambda: get_column_texts(dock, PIXEL_COUNT_COLUMN)[2] == "0")
    strokes.paint((40, 60), strokes.selected_label)
    expected = f"{np.count_nonzero(strokes.data == 3):,}"
    assert expected != "0"
    qtbot.waitUntil(lambda: get_column_texts(dock, PIXEL_COUNT_COLUMN)[2] == expected)


def test_class_edits_restyle_strokes_and_map(dock, viewer):
    dock.workspace.run()
    dock.workspace.wait()
    dock.table.item(1, NAME_COLUMN).setText("tall")
    dock.workspace.edit_class(2, colour="#123456")
    for name in ("Strokes", "Map"):
        layer = viewer.layers[name]
        assert list(layer.features["class"]) == ["<b>level</b>", "tall"]
        assert np.allclose(layer.get_color(2)[:3] * 255, (0x12, 0x34, 0x56), atol=0.5)


def test_source_menu_sets_shapes_as_training_samples(dock, viewer):
    viewer.add_shapes([np.array([(9, 100), (80, 110)])], name="plots")
    dock.table.create_source_menu(dock.workspace.classes["upright"]).actions()[0].trigger()
    assert "plots" in get_column_texts(dock, SOURCE_COLUMN)[1]
    dock.learn_button.click()
    dock.workspace.wait()
    assert " 2 " in dock.status.message.text()
    assert dock.workspace.model.classes == (1, 2)


@pytest.mark.parametrize(("answer", "expected_count"), [("Yes", 0), ("No", 2)])
def test_new_button_drops_classes_only_if_confirmed(dock, answer, expected_count):
    with patch.object(QMessageBox, "question", return_value=QMessageBox.StandardButton[answer]):
        dock.new_button.click()
    assert dock.table.rowCount() == expected_count


def test_remove_button_removes_selected_class(dock):
    dock.table.cellClicked.emit(0, NAME_COLUMN)
    dock.remove_button.click()
    assert get_column_texts(dock, NAME_COLUMN) == ["upright"]


def test_hint_warns_of_similar_classes_until_they_are_merged(viewer, create_dock):
    image, _, strokes = scenes.create_two_textures((300, 200))
    strokes[150:] *= np.where(strokes[150:] == 1, 3, 1)
    viewer.add_image(image)
    dock = create_dock(TexturesDock)
    dock.workspace.add_classes(viewer.add_labels(strokes))
    dock.workspace.learn()
    dock.workspace.wait()
    assert "texture: Class 1 and Class 3." in dock.hint.text()
    dock.workspace.report_as(3, 1)
    assert not dock.hint.text()
