"""Editing a scan's frame outline in the Segment dock."""

import numpy as np
import pytest
import rasterio
from geofiles import write_raster
from numpy.testing import assert_allclose, assert_array_equal
from qtpy.QtCore import QPoint, Qt
from scans import add_film_border, add_grain, create_farmland

import napari_mrfseg as mrf
from napari_mrfseg.cli import main
from napari_mrfseg.gui.segment.dock import SegmentDock
from napari_mrfseg.gui.segment.frame_outline_panel import FrameOutlinePanel

OUTLINE = np.array([(20, 30), (20, 150), (140, 150), (140, 30)]) - 0.5
FRAME_MASK = np.pad(np.ones((120, 120), bool), [(20, 20), (30, 10)])


def open_annotated_scan(viewer, directory):
    rng = np.random.default_rng(0)
    values, truth = create_farmland((140, 140))
    scan = add_film_border(add_grain(values, rng, 3), rng, [10] * 4)[0]
    viewer.open(write_raster(directory / "scan.tif", scan), plugin="napari-mrfseg")
    strokes = np.zeros((160, 160), np.uint8)
    strokes[40:120:8, 40:120] = truth[30:110:8, 30:110]
    workspace = mrf.workspace(viewer)
    workspace.add_classes(viewer.add_labels(strokes))
    workspace.configure(sweeps=1, threads=1)
    return workspace


@pytest.fixture
def workspace(viewer, tmp_path):
    return open_annotated_scan(viewer, tmp_path)


@pytest.fixture
def panel(workspace, create_dock):
    return create_dock(SegmentDock).findChild(FrameOutlinePanel)


def run_and_get_labelled_mask(workspace):
    workspace.run()
    return workspace.wait().labels > 0


def test_dragged_vertex_replaces_detected_border_until_reset(window, open_dock, qtbot, tmp_path):
    workspace = open_annotated_scan(window, tmp_path)
    panel = open_dock("Segment").findChild(FrameOutlinePanel)
    detected_mask = run_and_get_labelled_mask(workspace)
    panel.edit_button.click()
    assert workspace.frame_outline is None
    qt_viewer = window.window._qt_viewer
    scene_transform = qt_viewer.canvas.layer_to_visual[panel.editor.layer].node.get_transform(
        "visual", "canvas"
    )
    qtbot.wait(50)
    start, end = (QPoint(*scene_transform.map((x, x))[:2].round().astype(int)) for x in (9.5, 40))
    canvas = qt_viewer.canvas.native
    qtbot.mouseMove(canvas, start)
    qtbot.mousePress(canvas, Qt.MouseButton.LeftButton, pos=start)
    for position in ((start + end) / 2, end):
        qtbot.wait(30)
        qtbot.mouseMove(canvas, position)
    qtbot.mouseRelease(canvas, Qt.MouseButton.LeftButton, pos=end)
    qtbot.waitUntil(lambda: workspace.frame_outline is not None)
    expected = [(9.5, 149.5), (40, 40), (149.5, 9.5), (149.5, 149.5)]
    assert_allclose(sorted(workspace.frame_outline.tolist()), expected, atol=1)
    labelled = run_and_get_labelled_mask(workspace)
    assert not labelled[30, 30]
    assert_array_equal(window.layers["Scan border"].data, ~labelled)
    panel.reset_button.click()
    assert "Frame outline" not in window.layers
    assert_array_equal(run_and_get_labelled_mask(workspace), detected_mask)


def test_newest_valid_shape_becomes_the_outline(workspace, panel, viewer, qtbot):
    panel.edit_button.click()
    layer = panel.editor.layer
    layer.add_rectangles(OUTLINE)
    qtbot.waitUntil(lambda: layer.nshapes == 1)
    assert_array_equal(viewer.layers["Scan border"].data, ~FRAME_MASK)
    layer.add_polygons(OUTLINE[[0, 2, 1, 3]])
    qtbot.waitUntil(lambda: layer.nshapes == 1)
    assert "intersects itself" in workspace.status.text
    assert_array_equal(layer.data[0], OUTLINE)
    assert_array_equal(workspace.frame_outline, OUTLINE)


def test_finishing_restores_the_active_layer(panel, viewer):
    expected = viewer.layers.selection.active
    panel.edit_button.click()
    assert viewer.layers.selection.active is panel.editor.layer
    panel.edit_button.click()
    assert viewer.layers.selection.active is expected


def test_outline_applies_to_tiled_run_at_reduced_resolution(workspace):
    workspace.frame_outline = OUTLINE
    workspace.large.reduction = 2
    workspace.large.run_whole()
    workspace.wait()
    assert_array_equal(workspace.large.result.labels[:] > 0, FRAME_MASK)


def test_command_line_uses_saved_outline(workspace, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    workspace.frame_outline = OUTLINE
    assert_array_equal(run_and_get_labelled_mask(workspace), FRAME_MASK)
    workspace.save("work.mrfseg")
    workspace.wait()
    assert main(["segment", "scan.tif", "--model", "work.mrfseg", "-o", "map.tif"]) == 0
    with rasterio.open("map.tif") as dataset:
        assert_array_equal(dataset.read(1) > 0, FRAME_MASK)


def test_survey_uses_outline(workspace, viewer, tmp_path):
    workspace.frame_outline = OUTLINE
    survey = mrf.survey(viewer)
    survey.add(tmp_path / "scan.tif")
    survey.wait()
    survey.run(tmp_path / "maps")
    survey.wait()
    with rasterio.open(tmp_path / "maps" / "scan-labels.tif") as dataset:
        assert_array_equal(dataset.read(1) > 0, FRAME_MASK)
