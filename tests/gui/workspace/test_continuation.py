"""Runs that continue the last map, undo, retraining, and the report of what changed."""

from threading import Event
from unittest.mock import Mock

import numpy as np
import pytest
from corrected_scene import (
    CORRECTED_SAMPLES,
    FAR_FIELD,
    FAR_STROKE,
    IMAGE,
    NEAR_FIELD,
    NEAR_STROKE,
    SAMPLES,
)
from geofiles import write_raster
from numpy.testing import assert_array_equal
from workspaces import PLUGIN, read_first_band, run_segmentation, run_whole_image, save_project

import napari_mrfseg as mrf
from napari_mrfseg.cli import main
from napari_mrfseg.inference.refinement.refiner import Refiner
from napari_mrfseg.inference.refinement.run import RefinementRun


@pytest.fixture
def workspace(viewer):
    """Return a workspace whose first map has two wrong fields."""
    viewer.open(write_raster("photo.tif", IMAGE), plugin=PLUGIN)
    workspace = mrf.workspace(viewer)
    workspace.add_class("green")
    workspace.add_class("brown")
    viewer.layers["Strokes"].data[:] = SAMPLES
    run_segmentation(workspace)
    yield workspace
    workspace.stop()


def paint_stroke(workspace, window=NEAR_STROKE, class_id=2):
    rows, cols = np.mgrid[window]
    workspace.viewer.layers["Strokes"].data_setitem((rows.ravel(), cols.ravel()), class_id)


def get_brown_fraction(labels, window):
    return np.mean(labels[window] == 2)


def test_run_continues_as_segment_with_previous_does(workspace):
    expected = mrf.segment(IMAGE, samples=CORRECTED_SAMPLES, previous=workspace.result)
    paint_stroke(workspace)
    labels = run_segmentation(workspace).labels
    assert_array_equal(labels, expected.labels)
    assert get_brown_fraction(labels, NEAR_FIELD) > 0.9
    assert get_brown_fraction(labels, FAR_FIELD) < 0.1


def test_retrain_learns_from_all_strokes_and_later_runs_keep_its_map(workspace):
    paint_stroke(workspace)
    run_segmentation(workspace)
    workspace.retrain()
    labels = workspace.wait().labels
    assert get_brown_fraction(labels, FAR_FIELD) > 0.9
    assert_array_equal(run_segmentation(workspace).labels, labels)


def test_model_includes_the_strokes_of_a_continued_map(workspace):
    paint_stroke(workspace)
    run_segmentation(workspace)
    sample_count = sum(np.count_nonzero(scene.annotations) for scene in workspace.model.samples)
    assert sample_count == np.count_nonzero(CORRECTED_SAMPLES)


def test_undo_and_redo_restore_the_same_results(workspace, viewer):
    workspace.live.on = True
    first_result = workspace.wait()
    paint_stroke(workspace)
    second_result = workspace.wait()
    viewer.layers["Strokes"].undo()
    assert workspace.wait() is first_result
    assert_array_equal(viewer.layers["Map"].data, first_result.labels)
    viewer.layers["Strokes"].redo()
    assert workspace.wait() is second_result


def test_map_from_before_a_retraining_survives_undo_and_saving(workspace, viewer, open_project):
    labels = workspace.result.labels
    paint_stroke(workspace)
    workspace.retrain()
    workspace.wait()
    viewer.layers["Strokes"].undo()
    assert run_segmentation(workspace).labels is labels
    save_project(workspace)
    assert_array_equal(run_segmentation(open_project()).labels, labels)


def test_undo_after_a_changed_setting_uses_that_setting(workspace, viewer):
    paint_stroke(workspace)
    run_segmentation(workspace)
    viewer.layers["Strokes"].undo()
    assert run_segmentation(workspace, smoothness=2).posterior.settings.smoothness == 2


@pytest.mark.parametrize(
    "change_inputs",
    [
        lambda workspace: workspace.use_bands([1, 3]),
        lambda workspace: setattr(workspace, "light", False),
        lambda workspace: workspace.add_class(source=workspace.viewer.add_image(255 - IMAGE[:40])),
    ],
    ids=["bands", "light", "other image"],
)
def test_changed_training_input_starts_a_fresh_run(workspace, change_inputs):
    paint_stroke(workspace)
    run_segmentation(workspace)
    change_inputs(workspace)
    run_segmentation(workspace)
    assert "Mapped with" in workspace.status.text


def test_update_reports_and_highlights_the_changed_pixels(workspace, viewer):
    assert workspace.changed_fraction is None
    previous_labels = workspace.result.labels
    paint_stroke(workspace)
    is_changed = run_segmentation(workspace).labels != previous_labels
    assert workspace.changed_fraction == is_changed.mean()
    assert workspace.status.text.startswith(f"{is_changed.mean():.1%} of the map changed.")
    workspace.highlight_changes = True
    assert_array_equal(viewer.layers["Changes"].data, is_changed)
    workspace.highlight_changes = False
    assert "Changes" not in viewer.layers


def test_locked_pixels_do_not_count_as_changed(workspace):
    workspace.editor.lock(np.s_[:, :])
    paint_stroke(workspace)
    run_segmentation(workspace)
    assert workspace.changed_fraction == 0


def test_burst_computes_each_step_once_and_samples_once(workspace, monkeypatch):
    has_started = Event()
    is_released = Event()
    compute_step = Refiner.compute_step
    strokes = []

    def compute_step_when_released(refiner, stroke):
        strokes.append(stroke)
        has_started.set()
        is_released.wait(30)
        return compute_step(refiner, stroke)

    monkeypatch.setattr(Refiner, "compute_step", compute_step_when_released)
    get_result = Mock(wraps=RefinementRun.get_result)
    monkeypatch.setattr(RefinementRun, "get_result", lambda run: get_result(run))
    for window in (NEAR_STROKE, FAR_STROKE, np.s_[10:14, 76:116], np.s_[10:14, 792:832]):
        paint_stroke(workspace, window)
        workspace.run()
        assert has_started.wait(30)
    is_released.set()
    workspace.wait()
    assert len(strokes) == 4
    assert get_result.call_count == 1


def test_saved_work_gives_the_same_map_when_reopened_and_on_the_command_line(
    workspace, open_project
):
    paint_stroke(workspace)
    labels = run_segmentation(workspace).labels
    save_project(workspace)
    assert_array_equal(run_segmentation(open_project()).labels, labels)
    main(["segment", "photo.tif", "--model", "work.mrfseg", "-o", "map.tif"])
    assert_array_equal(read_first_band("map.tif"), labels)


def test_changed_bands_invalidate_a_reopened_map(workspace, open_project):
    paint_stroke(workspace)
    run_segmentation(workspace)
    save_project(workspace)
    reopened = open_project()
    reopened.use_bands([1, 3])
    assert run_segmentation(reopened).scene.band_count == 2


def test_tiled_map_continues_and_reports_its_change(workspace, viewer):
    workspace.large.reduction = 2
    previous_labels = run_whole_image(workspace).labels[:, :]
    paint_stroke(workspace)
    labels = run_whole_image(workspace).labels[:, :]
    assert get_brown_fraction(labels, NEAR_FIELD) > 0.8
    assert workspace.state.get_image_state().history.checkpoints[-1].refinement.steps
    assert workspace.changed_fraction == np.mean(labels != previous_labels)
    viewer.layers["Strokes"].undo()
    assert_array_equal(run_whole_image(workspace).labels[:, :], previous_labels)
