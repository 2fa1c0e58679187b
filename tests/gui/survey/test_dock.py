import pytest
from qtpy.QtWidgets import QFileDialog

import napari_mrfseg as mrf
from napari_mrfseg.gui.survey.dock import SurveyDock


def test_stepping_passes_an_unreadable_frame(create_dock, scene):
    dock = create_dock(SurveyDock)
    survey = dock.controller
    survey.add("scans")
    survey.wait()
    dock.previous_button.click()
    with pytest.raises(mrf.InputError, match="Cannot read"):
        survey.wait()
    dock.previous_button.click()
    survey.wait()
    assert survey.current_frame.name == "f3"
    dock.next_button.click()
    dock.next_button.click()
    survey.wait()
    assert survey.current_frame.name == "f0"


def test_dock_maps_a_directory_replaces_the_maps_and_resumes(
    window, open_dock, scene, annotate, monkeypatch
):
    directories = iter(["scans", "maps", "maps"])
    monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: next(directories))
    dock = open_dock("Survey")
    workspace = dock.workspace
    survey = dock.controller
    frame_table = dock.frame_table
    dock.add_button.menu().actions()[0].trigger()
    survey.wait()
    annotate(workspace, scene.strokes, [1, 2])

    dock.run_button.click()
    assert not frame_table.isEnabled()
    most_uncertain_name = survey.wait().frames[0].name
    assert frame_table.isEnabled()
    assert frame_table.item(0, 0).text() == most_uncertain_name
    assert frame_table.item(4, 2).text() == "failed"
    assert dock.cover_table.item(0, 1).text() == "1.01"

    frame_table.cellClicked.emit(3, 0)
    survey.wait()
    assert workspace.image.name == frame_table.item(3, 0).text()
    annotate(workspace, scene.strokes, [3])
    dock.run_button.click()
    with pytest.raises(mrf.InputError, match="exists"):
        survey.wait()
    dock.replace_button.click()
    assert len(survey.wait().cover.legend) == 3
    assert [layer.name for layer in window.layers][1:] == ["Survey map", "Strokes"]
    assert window.layers["Survey map"].data.max() == 3

    workspace.save("work.mrfseg")
    workspace.wait()
    window.layers.clear()
    window.open("work.mrfseg", plugin="napari-mrfseg")
    survey.wait()
    assert len(window.layers) == 2
    assert frame_table.rowCount() == 5
