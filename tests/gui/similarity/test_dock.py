import csv

import numpy as np
import pytest
from numpy.testing import assert_allclose
from qtpy.QtCore import QPoint, Qt

import napari_mrfseg as mrf
from napari_mrfseg.gui.similarity import dock as dock_module
from napari_mrfseg.gui.similarity.dock import SimilarityDock

SQUARE = np.array([(0, 0), (0, 30), (30, 30), (30, 0)], float)


def create_square(row, col):
    return SQUARE + np.array([row, col])


def draw_shapes(viewer, dock, image):
    """Add four shapes of different types. The last is added after the first is selected."""
    viewer.add_image(image)
    shapes = viewer.add_shapes(name="Fields")
    shapes.add_rectangles(create_square(5, 5))
    shapes.add_polygons(create_square(20, 80))
    shapes.add_lines(SQUARE[::2])
    shapes.selected_data = {0}
    dock.controller.wait()
    shapes.add_ellipses(create_square(55, 20))
    dock.controller.wait()
    return shapes


@pytest.fixture
def dock(create_dock):
    return create_dock(SimilarityDock)


@pytest.fixture
def shapes(viewer, dock, image):
    return draw_shapes(viewer, dock, image)


@pytest.fixture
def distances(image, shapes):
    """Return the expected distances from the first shape."""
    return mrf.texture_distances(image, shapes)[0]


def test_annotate_without_shapes_shows_an_error(dock):
    dock.annotate_button.click()
    assert "nothing to compare" in dock.status.message.text()


def test_drawn_shapes_are_labelled_with_rank_and_distance(dock, shapes, distances):
    assert dock.shapes.currentText() == "Fields"
    assert dock.clear_button.isEnabled()
    assert shapes.text.values.tolist() == [
        "shape 1\nreference",
        f"shape 2\nrank 2\n{distances[1]:.3g}",
        "shape 3\na line",
        f"shape 4\nrank 1\n{distances[3]:.3g}",
    ]


def test_click_on_a_nearest_cell_selects_the_shape_it_names(dock, shapes, distances, qtbot):
    cell = dock.nearest.model().index(0, 1)
    assert cell.data() == f"4 ({distances[3]:.2g})"
    position = dock.nearest.visualRect(cell).center()
    qtbot.mouseClick(dock.nearest.viewport(), Qt.MouseButton.LeftButton, pos=position)
    assert set(shapes.selected_data) == {3}
    assert shapes.text.values[3] == "shape 4\nreference"


def test_click_on_the_matrix_selects_the_shape_of_that_row(dock, shapes, qtbot):
    dock.tabs.setCurrentWidget(dock.matrix)
    rect = dock.matrix.get_matrix_rect()
    position = rect.topLeft() + QPoint(3, rect.height() * 3 // 8)
    qtbot.mouseClick(dock.matrix, Qt.MouseButton.LeftButton, pos=position)
    assert set(shapes.selected_data) == {1}


def test_export_writes_the_table_of_the_current_tab(dock, distances, tmp_path, monkeypatch):
    def accept_suggested_name(_parent, _title, name, _file_filter):
        return tmp_path / name, ""

    def read_first_row(name):
        with (tmp_path / name).open(newline="") as file:
            return next(csv.DictReader(file))

    monkeypatch.setattr(dock_module, "getsavefilename", accept_suggested_name)
    dock.export_button.click()
    assert read_first_row("nearest.csv")["nearest_1"] == "4"
    dock.tabs.setCurrentWidget(dock.matrix)
    dock.export_button.click()
    assert read_first_row("distances.csv")["4"] == str(distances[3])


def test_settings_change_the_measure(dock, shapes, image):
    dock.settings["measure"].value = "paper"
    dock.settings["order"].value = 3
    dock.controller.wait()
    expected = mrf.texture_distances(image, shapes, measure="paper", order=3)[0]
    assert_allclose(shapes.features["texture_distance"], expected)


def test_non_numeric_epsilon_shows_an_error(dock):
    dock.epsilon.setText("much")
    dock.epsilon.editingFinished.emit()
    assert "Give a number" in dock.status.message.text()


def test_closed_dock_restores_the_layer_and_ignores_edits(window, open_dock, image):
    dock = open_dock("Similarity")
    shapes = draw_shapes(window, dock, image)
    assert "texture_rank" in shapes.features
    dock.parent().destroyOnClose()  # as the close button does
    shapes.selected_data = {1}
    shapes.add_rectangles(create_square(9, 9))
    assert not dock.controller.running
    assert list(shapes.features) == []
