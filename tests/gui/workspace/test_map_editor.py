"""Fills, the brush and locks, on in-memory and tiled maps."""

import numpy as np
import pytest
from corrected_scene import IMAGE, NEAR_FIELD, NEAR_STROKE, SAMPLES
from geofiles import write_raster
from numpy.testing import assert_array_equal
from workspaces import (
    PLUGIN,
    export_map,
    get_corrections,
    get_layer_names,
    read_first_band,
    run_segmentation,
    run_whole_image,
    save_project,
)

import napari_mrfseg as mrf
from napari_mrfseg.cli import main

WIDTH = 224  # includes one stroke of each class
FIELD_CENTRE = (28, 96)
LOCKED_AREA = np.s_[:56, :140]


@pytest.fixture
def unmapped_workspace(viewer):
    viewer.open(write_raster("photo.tif", IMAGE[:, :WIDTH]), plugin=PLUGIN)
    workspace = mrf.workspace(viewer)
    workspace.add_class("green")
    workspace.add_class("brown")
    viewer.layers["Strokes"].data[:] = SAMPLES[:, :WIDTH]
    yield workspace
    workspace.stop()


@pytest.fixture(params=[1, 2], ids=["in memory", "tiled"])
def workspace(request, unmapped_workspace):
    unmapped_workspace.large.reduction = request.param
    update_map(unmapped_workspace)
    return unmapped_workspace


def update_map(workspace):
    (run_whole_image if workspace.large.is_tiled(workspace.image) else run_segmentation)(workspace)


def get_labels(workspace):
    return np.asarray(workspace.maps[workspace.image].get_map().labels)


def test_fill_changes_only_the_object_and_undo_reverts_it(workspace, viewer):
    original = get_labels(workspace)
    pixel_count = workspace.editor.fill(FIELD_CENTRE, "brown")
    is_changed = get_labels(workspace) != original
    assert is_changed.sum() == pixel_count
    assert is_changed[NEAR_FIELD].mean() > 0.9
    assert is_changed[NEAR_FIELD].sum() > 0.85 * pixel_count
    assert viewer.layers["Map"].data[FIELD_CENTRE] == 2
    workspace.editor.undo()
    assert_array_equal(get_labels(workspace), original)


def test_resized_fill_is_one_undo_step(workspace):
    editor = workspace.editor
    pixel_count = editor.fill(FIELD_CENTRE, "brown")
    assert editor.grow() > pixel_count
    assert editor.shrink() == pixel_count
    assert editor.shrink() == np.count_nonzero(get_corrections(workspace)) < pixel_count
    editor.undo()
    assert not get_corrections(workspace).any()
    with pytest.raises(mrf.InputError, match="no fill to resize"):
        editor.grow()


def test_preview_outlines_the_object_and_corrects_nothing(workspace, viewer):
    workspace.editor.preview_fill(FIELD_CENTRE)
    outline = np.asarray(viewer.layers["Selection"].data)
    assert outline[4:12, FIELD_CENTRE[1]].any()
    assert not outline[FIELD_CENTRE]
    assert not get_corrections(workspace).any()
    workspace.editor.hide_preview()
    assert "Selection" not in viewer.layers


def test_lock_survives_retraining_saving_and_export_until_it_is_unlocked(workspace, open_project):
    original = get_labels(workspace)
    workspace.editor.lock(LOCKED_AREA)
    workspace.viewer.layers["Strokes"].data[NEAR_STROKE] = 2
    workspace.retrain()
    workspace.wait()
    for role in workspace.maps[workspace.image].layers.keys() & {"preview"}:
        assert workspace.viewer.layers[role.capitalize()].data[14, 48] == 1
    update_map(workspace)
    exported = read_first_band(export_map(workspace, "export.tif"))
    assert_array_equal(exported[LOCKED_AREA], original[LOCKED_AREA])
    save_project(workspace)
    main(["segment", "photo.tif", "--model", "work.mrfseg", "-o", "map.tif"])
    assert_array_equal(read_first_band("map.tif")[LOCKED_AREA], original[LOCKED_AREA])

    reopened = open_project()
    update_map(reopened)
    assert np.asarray(reopened.viewer.layers["Locked"].data)[LOCKED_AREA].any()
    reopened.editor.unlock()
    assert "Locked" not in reopened.viewer.layers
    assert (get_labels(reopened)[NEAR_FIELD] == 2).mean() > 0.9


def test_unlock_keeps_the_corrections_from_before_and_after_the_lock(workspace):
    editor = workspace.editor
    editor.fill(FIELD_CENTRE, "brown")
    expected = get_corrections(workspace)
    editor.lock(LOCKED_AREA)
    layer = editor.activate_brush("brown")
    layer.brush_size = 1
    layer.paint((5, 5), layer.selected_label)
    expected[5, 5] = 3
    editor.unlock(LOCKED_AREA)
    assert_array_equal(get_corrections(workspace), expected)


def test_undo_reverts_a_lock(workspace, viewer):
    workspace.editor.lock(LOCKED_AREA)
    viewer.layers["Map"].undo()
    assert "Locked" not in viewer.layers
    assert not get_corrections(workspace).any()


def test_fill_skips_locked_pixels(workspace):
    workspace.editor.lock(np.s_[:, :90])
    workspace.editor.fill(FIELD_CENTRE, "brown")
    assert get_labels(workspace)[28, [80, 100]].tolist() == [1, 2]


def test_brush_correction_leaves_one_map_layer(workspace, viewer):
    names = get_layer_names(viewer)
    layer = workspace.editor.activate_brush("brown")
    layer.paint(FIELD_CENTRE, layer.selected_label)
    update_map(workspace)
    assert get_layer_names(viewer) == names
    assert get_labels(workspace)[FIELD_CENTRE] == 2


def test_removed_class_is_unlocked(unmapped_workspace):
    workspace = unmapped_workspace
    run_segmentation(workspace)
    workspace.editor.lock(np.s_[:, :])
    workspace.remove_class("brown")
    corrections = workspace.state.get_image_state().get_corrections()
    assert_array_equal(corrections.locks[:, :] != 0, workspace.result.labels == 1)


def test_fill_needs_a_map(unmapped_workspace):
    with pytest.raises(mrf.InputError, match="Press Run"):
        unmapped_workspace.editor.fill(FIELD_CENTRE, "brown")


def test_invalid_areas_are_refused(unmapped_workspace):
    run_segmentation(unmapped_workspace)
    for area in (np.s_[::2, :], np.ones((3, 3), bool), (1, 2)):
        with pytest.raises(mrf.InputError, match="pair of slices"):
            unmapped_workspace.editor.lock(area)
    with pytest.raises(mrf.InputError, match="outside the image"):
        unmapped_workspace.editor.lock(np.s_[500:600, :])
