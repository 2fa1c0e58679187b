from threading import Event
from unittest.mock import Mock

import numpy as np
import pytest
import scenes
from numpy.testing import assert_array_equal
from workspaces import move_camera

import napari_mrfseg as mrf
from napari_mrfseg.features import cache
from napari_mrfseg.gui.workspace.inference import in_memory, update
from napari_mrfseg.gui.workspace.tasks import TaskKind
from napari_mrfseg.inference.viewport_preview import preview_viewport

RNG = np.random.default_rng(0)
IMAGE = np.hstack(
    [scenes.create_streaks((90, 50), sigma, RNG) for sigma in ((2, 0.3), (0.3, 2), 1)]
)
NEW_STROKE = np.s_[20:70, 120:130]  # in the third stripe, which initially has no stroke


@pytest.fixture
def workspace(viewer):
    viewer.add_image(IMAGE)
    workspace = mrf.workspace(viewer)
    workspace.add_class()
    workspace.add_class()
    viewer.layers["Strokes"].data[10:80, 23:27] = 1
    viewer.layers["Strokes"].data[10:80, 73:77] = 2
    workspace.live.on = True
    workspace.wait()
    return workspace


def paint_stroke(workspace, class_id, window=NEW_STROKE):
    rows, cols = np.mgrid[window]
    workspace.viewer.layers["Strokes"].data_setitem((rows.ravel(), cols.ravel()), class_id)


def get_third_stripe_label(result):
    return np.bincount(result.labels[:, 105:].ravel()).argmax()


def test_stroke_updates_the_map_as_a_full_run_would(workspace, viewer):
    new_label = 3 - get_third_stripe_label(workspace.result)
    paint_stroke(workspace, new_label)
    assert get_third_stripe_label(workspace.wait()) == new_label
    expected = mrf.segment(IMAGE, samples=viewer.layers["Strokes"].data)
    assert (viewer.layers["Map"].data == expected.labels).mean() > 0.98


def test_undo_redo_and_erasure_update_the_map(workspace, viewer):
    initial_label = get_third_stripe_label(workspace.result)
    paint_stroke(workspace, 3 - initial_label)
    workspace.wait()
    viewer.layers["Strokes"].undo()
    assert get_third_stripe_label(workspace.wait()) == initial_label
    viewer.layers["Strokes"].redo()
    assert get_third_stripe_label(workspace.wait()) == 3 - initial_label
    paint_stroke(workspace, 0)
    workspace.live.update()
    workspace.learn()  # must not cancel the update
    assert get_third_stripe_label(workspace.wait()) == initial_label


@pytest.mark.parametrize("margin", [0, 4])
def test_update_reuses_the_features_and_unchanged_fields(workspace, monkeypatch, margin):
    workspace.configure(margin=margin)
    previous_fields = workspace.wait().model.fields
    extract_features = Mock(wraps=cache.extract_features)
    monkeypatch.setattr(cache, "extract_features", extract_features)
    paint_stroke(workspace, 1, np.s_[20:30, 5:15])
    fields = workspace.wait().model.fields
    assert fields[1] is not previous_fields[1]
    assert fields[2] is previous_fields[2]
    extract_features.assert_not_called()


def test_refresh_and_rename_start_no_update(workspace, viewer):
    result = workspace.result
    viewer.layers["Strokes"].refresh()
    workspace.edit_class(1, name="Wood")
    assert workspace.wait() is result


def test_changed_setting_starts_an_update(workspace):
    workspace.configure(smoothness=2)
    assert workspace.wait().posterior.settings.smoothness == 2


def test_stroke_starts_no_update_once_live_is_off(workspace):
    result = workspace.result
    workspace.live.on = False
    paint_stroke(workspace, 1)
    assert workspace.wait() is result


def test_update_retrains_with_a_changed_margin_or_light(workspace):
    workspace.configure(margin=15)
    assert workspace.wait().labels[:15].max() == 0
    samples = workspace.model.samples
    assert sum(len(scene.annotated_indices.get(1, ())) for scene in samples) == 60 * 4
    workspace.light = False
    assert not workspace.wait().model.light


def test_shape_edit_updates_the_map(workspace):
    shapes = workspace.viewer.add_shapes()
    workspace.add_class(source=shapes)
    shapes.add_rectangles(np.array([[(20, 120), (70, 130)]]))
    assert get_third_stripe_label(workspace.wait()) == 3
    shapes.data = []
    assert get_third_stripe_label(workspace.wait()) != 3


def test_viewport_is_segmented_first(workspace, viewer, monkeypatch):
    previous = workspace.result.labels
    suppressed_label = get_third_stripe_label(workspace.result)
    previews = []

    def record_preview(*args, **kwargs):
        previews.append(preview_viewport(*args, **kwargs))
        return previews[-1]

    monkeypatch.setattr(in_memory, "MIN_IMAGE_PIXELS", 0)
    monkeypatch.setattr(update, "preview_viewport", record_preview)
    move_camera(workspace, (45, 120), zoom=max(viewer.canvas.size) / 50)
    workspace.configure(weights={suppressed_label: 0})
    assert (workspace.wait().labels[:, 100:] != suppressed_label).all()
    assert (previews[0][40:50, 110:130] != suppressed_label).all()
    assert_array_equal(previews[0][:, :90], previous[:, :90])


def test_stopped_update_replaces_its_prediction_by_the_last_result(workspace, viewer):
    labels = workspace.result.labels
    released = Event()
    workspace.tasks.start(
        TaskKind.INFERENCE,
        lambda task: released.wait(5),
        dock_title="Segment",
        image=workspace.image,
    )
    workspace.results.in_memory.show_prediction(workspace.image, 3 - labels)
    assert_array_equal(viewer.layers["Map"].data, 3 - labels)
    workspace.stop()
    released.set()
    assert_array_equal(viewer.layers["Map"].data, labels)
