import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from workspaces import add_painted_classes, get_strokes, move_camera

from napari_mrfseg.gui.layers import raster_layers, viewport

STROKE_POSITIONS = {1: (100, 60), 2: (400, 540)}


@pytest.fixture
def workspace(viewer, monkeypatch):
    """Return a workspace with two dabs on a transformed multiscale image, painted by window."""
    monkeypatch.setattr(raster_layers, "MAX_IN_MEMORY_PIXELS", 100_000)
    monkeypatch.setattr(viewport, "INITIAL_WINDOW_SIZE", 100)
    pyramid = [da.zeros((520 // step, 600 // step), dtype=np.uint8) for step in (1, 2)]
    viewer.add_image(pyramid, scale=(2, 2), translate=(70, -9), rotate=20)
    return add_painted_classes(viewer, STROKE_POSITIONS)


def test_window_paints_under_the_brush(workspace, viewer):
    strokes = get_strokes(viewer)
    assert viewer.layers["Strokes"].data.size < strokes.size / 4
    for class_id, position in STROKE_POSITIONS.items():
        assert_allclose(np.mean(np.nonzero(strokes == class_id), axis=1), position, atol=0.6)
        assert workspace.classes[class_id].sources[0].count_pixels() == (strokes == class_id).sum()


def test_zooming_out_keeps_the_brush_size_in_image_pixels(workspace, viewer):
    move_camera(workspace, (260, 300), zoom=0.1)
    layer = viewer.layers["Strokes"]
    assert (layer.data.step, layer.brush_size) == (4, 15)


def test_undo_history_survives_a_new_window(workspace, viewer):
    strokes = get_strokes(viewer)
    move_camera(workspace, (260, 300), zoom=0.1)
    viewer.layers["Strokes"].undo()
    assert_array_equal(get_strokes(viewer), strokes * (strokes == 1))
    viewer.layers["Strokes"].redo()
    assert_array_equal(get_strokes(viewer), strokes)


def test_remove_class_is_one_undo_step(workspace, viewer):
    strokes = get_strokes(viewer)
    workspace.remove_class(1)
    assert_array_equal(get_strokes(viewer), strokes * (strokes == 2))
    viewer.layers["Strokes"].undo()
    assert_array_equal(get_strokes(viewer), strokes)


def test_window_follows_the_image_transform(workspace, viewer):
    move_camera(workspace, (260, 300), zoom=0.1)
    workspace.image.translate = (5, 5)
    expected = workspace.image.data_to_world((1.5, 1.5))  # the centre of the first 4 × 4 cell
    assert_allclose(viewer.layers["Strokes"].data_to_world((0, 0)), expected)
