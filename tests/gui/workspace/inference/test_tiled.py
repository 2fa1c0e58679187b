"""Images that are segmented by tiles, with the size limits lowered."""

from threading import Event

import numpy as np
import pytest
import scenes
from geofiles import UTM_TRANSFORM, write_boxes, write_raster
from numpy.testing import assert_allclose, assert_array_equal
from workspaces import (
    PLUGIN,
    add_painted_classes,
    export_map,
    get_strokes,
    move_camera,
    paint_dab,
    read_first_band,
    run_segmentation,
    run_whole_image,
    save_project,
)

import napari_mrfseg as mrf
from napari_mrfseg.gui.accuracy.controller import get_accuracy_controller
from napari_mrfseg.gui.layers import raster_display, raster_layers, viewport
from napari_mrfseg.gui.tasks.background import BackgroundTask
from napari_mrfseg.gui.workspace.tasks import TaskKey, TaskKind
from napari_mrfseg.jobs import plan
from napari_mrfseg.jobs.tile_store import TileStore

SCENE = scenes.create_two_textures((264, 300))
STROKE_POSITIONS = {1: (50, 35), 2: (200, 265)}
CENTRE = (132, 150)
CORRECTION_POSITION = (150, 30)
TILE_COUNT = 9


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(raster_layers, "MAX_IN_MEMORY_PIXELS", 50_000)
    monkeypatch.setattr(raster_display, "MAX_COARSEST_LEVEL_SIZE", 200)
    monkeypatch.setattr(viewport, "INITIAL_WINDOW_SIZE", 100)
    monkeypatch.setattr(plan, "MAX_TILE_BYTES", 1)
    monkeypatch.setattr(plan, "TILE_SIZE_MULTIPLE", 128)


@pytest.fixture
def workspace(viewer):
    viewer.open(write_raster("photo.tif", SCENE.image), plugin=PLUGIN)
    return add_painted_classes(viewer, STROKE_POSITIONS)


@pytest.fixture
def written_tiles(monkeypatch):
    """Return a list that receives the index of each tile that is written."""
    indices = []
    write_tile = TileStore.write_tile

    def write_and_record(store, index, tile):
        write_tile(store, index, tile)
        indices.append(index)

    monkeypatch.setattr(TileStore, "write_tile", write_and_record)
    return indices


def correct_map(workspace):
    move_camera(workspace, CORRECTION_POSITION, zoom=6)
    paint_dab(workspace, workspace.viewer.layers["Map"], CORRECTION_POSITION, 2)


def test_preview_covers_a_small_viewport(workspace, viewer):
    move_camera(workspace, CENTRE, zoom=16)
    run_segmentation(workspace)
    window = workspace.large.maps[workspace.image].preview.window
    layer = viewer.layers["Preview"]
    assert (layer.data == SCENE.truth[window]).mean() > 0.95
    assert layer.data_to_world((0, 0)) == (window[0].start, window[1].start)
    assert "Outline" not in viewer.layers


def test_preview_of_a_large_viewport_is_its_outlined_centre(workspace, viewer):
    move_camera(workspace, CENTRE, zoom=0.5)
    workspace.hide_doubt = True
    run_segmentation(workspace)
    assert viewer.layers["Outline"].nshapes == 1
    assert "middle" in workspace.status.text
    preview = workspace.large.maps[workspace.image].preview
    assert_array_equal(viewer.layers["Confidence"].data[preview.window], preview.confidence)
    assert_array_equal(viewer.layers["Doubt"].data[preview.window], preview.confidence < 0.95)


def test_preview_cannot_be_exported(workspace, viewer):
    run_segmentation(workspace, sweeps=1)
    with pytest.raises(mrf.InputError, match="Whole image"):
        workspace.export("map.tif")
    with pytest.raises(OSError, match="preview"):
        viewer.layers["Preview"].save("map.tif")


def test_stopped_run_is_unusable_until_it_is_resumed(workspace, viewer, written_tiles, monkeypatch):
    is_paused = Event()
    is_stopped = Event()
    write_tile = TileStore.write_tile

    def write_and_pause(store, index, tile):
        write_tile(store, index, tile)
        if len(written_tiles) == 3:
            is_paused.set()
            is_stopped.wait(60)

    monkeypatch.setattr(TileStore, "write_tile", write_and_pause)
    workspace.configure(threads=1)
    workspace.large.run_whole()
    task = workspace.tasks._tasks[TaskKey(TaskKind.WHOLE_IMAGE)]
    assert is_paused.wait(120)
    task.run_callbacks()
    workspace.stop()
    is_stopped.set()
    task.wait()
    assert len(written_tiles) == 3
    assert not viewer.layers["Map"].editable
    with pytest.raises(mrf.InputError, match="not finished"):
        workspace.export("map.tif")
    with pytest.raises(mrf.InputError, match="not finished"):
        get_accuracy_controller(viewer).draw_sample()
    result = run_whole_image(workspace)
    assert len(written_tiles) == len(set(written_tiles)) == TILE_COUNT
    assert (result.labels[:, :] == SCENE.truth).mean() > 0.97


def test_assessment_of_a_tiled_map_is_dropped_by_a_correction_but_not_by_panning(workspace, viewer):
    is_correct = run_whole_image(workspace).labels[:, :] == SCENE.truth
    accuracy = get_accuracy_controller(viewer)
    accuracy.compare(viewer.add_labels(SCENE.truth))
    assert_allclose(accuracy.wait().overall_accuracy, is_correct[get_strokes(viewer) == 0].mean())
    move_camera(workspace, CORRECTION_POSITION, zoom=6)
    assert accuracy.assessment
    correct_map(workspace)
    assert not accuracy.assessment


def test_corrected_map_is_exported_and_restored_without_new_tiles(
    workspace, viewer, written_tiles, open_project
):
    labels = run_whole_image(workspace).labels[:, :]
    correct_map(workspace)
    exported = read_first_band(export_map(workspace, "map.tif"))
    assert exported[CORRECTION_POSITION] == 2
    assert 50 < (exported != labels).sum() < 120
    viewer.layers["Map"].save("saved.tif", plugin=PLUGIN)
    assert_array_equal(read_first_band("saved.tif"), exported)
    save_project(workspace)
    reopened = open_project()
    assert_array_equal(get_strokes(reopened.viewer), get_strokes(viewer))
    run_whole_image(reopened)
    assert len(written_tiles) == TILE_COUNT
    assert_array_equal(read_first_band(export_map(reopened, "reopened.tif")), exported)


def test_imported_samples_are_added_to_windowed_strokes_and_exported(workspace, viewer):
    write_boxes("samples.gpkg", [(230, 10, 250, 50)], "EPSG:4326", cover=["Class 1"])
    workspace.import_samples("samples.gpkg")
    assert get_strokes(viewer)[240, 30] == 1
    workspace.export_strokes("strokes.tif")
    workspace.wait()
    assert_array_equal(read_first_band("strokes.tif"), get_strokes(viewer))


def test_whole_image_uses_the_reduction_added_bands_and_excluded_area(workspace, viewer):
    workspace.leave_out(viewer.add_shapes([np.array([(-1, -1), (9.5, 700)])]))
    workspace.use_bands(None, [viewer.add_image(SCENE.truth * 100)])
    workspace.large.keep_objects(16 * UTM_TRANSFORM.a)
    result = run_whole_image(workspace)
    assert (result.reduction, result.model.palette.band_count) == (2, 2)
    assert not result.labels[:10].any()
    assert (result.labels[10:] == SCENE.truth[10:]).mean() > 0.97


def test_recovery_copy_holds_windowed_strokes_and_the_reduction(workspace, viewer, open_project):
    workspace.large.reduction = 2
    workspace.autosave.write().result()
    reopened = open_project(workspace.autosave.path)
    assert_array_equal(get_strokes(reopened.viewer), get_strokes(viewer))
    assert reopened.large.reduction == 2


def test_dock_offers_whole_image_only_for_a_large_image(window, open_dock, qtbot, monkeypatch):
    window.add_image(SCENE.image[:100, :100])
    dock = open_dock("Segment")
    assert not dock.whole_image_button.isVisibleTo(dock)
    window.add_image(SCENE.image)
    workspace = add_painted_classes(window, STROKE_POSITIONS)
    # Record on the worker, because a busy main thread receives only the last report.
    progress_texts = []
    report_progress = BackgroundTask.report_progress

    def record_progress(task, text, fraction):
        progress_texts.append(text)
        report_progress(task, text, fraction)

    monkeypatch.setattr(BackgroundTask, "report_progress", record_progress)
    dock.run_button.click()
    workspace.wait()
    dock.export_button.menu().actions()[0].trigger()
    assert "Press Whole image" in dock.status.message.text()
    dock.whole_image_button.click()
    workspace.wait()
    assert any(f"of {TILE_COUNT} tiles, about" in text for text in progress_texts)
    window.scene.camera.center = (20, 20)
    qtbot.waitUntil(lambda: window.layers["Map"].data.window[0].start == 0)
    assert window.layers["Map"].get_value((20, 20), world=True) == SCENE.truth[20, 20]
