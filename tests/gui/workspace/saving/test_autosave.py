import shutil

import pytest
from numpy.testing import assert_array_equal
from workspaces import PLUGIN, SCENE, SQUARE_VERTICES, get_strokes, save_project

import napari_mrfseg as mrf
from napari_mrfseg.gui.workspace.saving import autosave


def test_recovery_copy_holds_options_and_the_frame_outline(workspace, open_project):
    workspace.threshold = 0.6
    workspace.hide_doubt = True
    workspace.light = False
    workspace.large.reduction = 3
    workspace.large.probabilities = True
    workspace.frame_outline = SQUARE_VERTICES
    workspace.autosave.write().result()
    reopened = open_project(workspace.autosave.path)
    assert (reopened.threshold, reopened.hide_doubt, reopened.light) == (0.6, True, False)
    assert (reopened.large.reduction, reopened.large.probabilities) == (3, True)
    assert_array_equal(reopened.frame_outline, SQUARE_VERTICES)


def test_new_keeps_unsaved_work_in_a_recovery_copy(workspace):
    workspace.new()
    (path,) = workspace.autosave.find_copies()
    assert_array_equal(mrf.load_project(path).images[0].strokes.lazy_array, SCENE.strokes)


def test_opened_work_is_not_unsaved(workspace, open_project):
    save_project(workspace)
    assert not workspace.autosave.has_unsaved_work()
    assert not open_project().autosave.has_unsaved_work()


@pytest.fixture
def autosaved_workspace(window, multiband_files, qtbot, monkeypatch):
    """Return the workspace of a real window, once its timer has written the recovery copy."""
    monkeypatch.setattr(autosave, "DELAY_SECONDS", 0.01)
    window.open("site/photo.tif", plugin=PLUGIN)
    workspace = mrf.workspace(window)
    workspace.import_samples("samples.gpkg")
    qtbot.waitUntil(workspace.autosave.path.exists)
    return workspace


def test_own_recovery_copy_is_not_offered_and_is_deleted_on_save(autosaved_workspace, qtbot):
    assert autosaved_workspace.autosave.find_copies() == []
    save_project(autosaved_workspace)
    qtbot.waitUntil(lambda: not autosaved_workspace.autosave.path.exists())


def test_dock_recovers_the_copy_of_an_ended_process(autosaved_workspace, window, open_dock, qtbot):
    workspace = autosaved_workspace
    expected_strokes = get_strokes(window)
    orphan_path = autosave.get_recovery_directory() / "99999999-1.mrfseg"
    shutil.copy(workspace.autosave.path, orphan_path)
    save_project(workspace)
    qtbot.waitUntil(lambda: not workspace.autosave.path.exists())
    window.layers.clear()
    offer = open_dock("Textures").recovery
    offer.recover_button.click()
    assert_array_equal(get_strokes(window), expected_strokes)
    assert workspace.image.name == "photo"
    assert workspace.state.project_path is None
    assert not orphan_path.exists()
    assert workspace.autosave.path.exists()
    assert offer.isHidden()
