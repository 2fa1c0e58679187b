from pathlib import Path

import numpy as np
import pytest
from geofiles import write_boxes, write_raster
from numpy.testing import assert_array_equal
from scans import add_film_border, create_farmland

import napari_mrfseg as mrf
from napari_mrfseg.cli import main

SEGMENT_COMMAND = ["segment", "scans", "--model", "work.mrfseg", "-o", "maps"]


@pytest.fixture
def workspace(viewer):
    return mrf.workspace(viewer)


@pytest.fixture
def survey(viewer, workspace, scene, annotate):
    """Return a survey with classes 1 and 2 on frame f0, and class 3 on f1, which is open."""
    survey = mrf.survey(viewer)
    survey.add("scans")
    survey.wait()
    annotate(workspace, scene.strokes, [1, 2])
    survey.step()
    survey.wait()
    annotate(workspace, scene.strokes, [3])
    return survey


def write_boundary():
    return write_boxes("boundary.gpkg", [(0, 0, 80, 900)], "EPSG:4326", id=[1])


def run_batch_and_save(survey):
    survey.run("maps")
    survey.wait()
    survey.workspace.save("work.mrfseg")
    survey.workspace.wait()


def test_closed_frames_keep_their_annotations_and_corrections(survey, workspace, viewer, scene):
    workspace.run()
    assert workspace.wait().classes == (1, 2, 3)
    viewer.layers["Map"].data[:4, :4] = 3
    survey.show("f0")
    survey.wait()
    assert [layer.name for layer in viewer.layers] == ["f0", "Strokes"]
    assert_array_equal(viewer.layers["Strokes"].data, scene.strokes * (scene.strokes < 3))

    survey_model = workspace.model
    workspace.run()
    assert workspace.wait().classes == (1, 2, 3)
    assert workspace.model is survey_model

    survey.run("maps")
    assert [frame.name for frame in survey.wait().failures] == ["f4"]
    assert_array_equal(mrf.Raster("maps/f0-labels.tif").first_band[:], workspace.result.labels)
    assert (mrf.Raster("maps/f1-labels.tif").first_band[:4, :4] == 3).all()

    viewer.layers["Strokes"].data[scene.strokes == 2] = 0
    survey.step()
    survey.wait()
    assert workspace.model.classes == (1, 3)
    assert "Survey map" in viewer.layers


def test_saved_survey_resumes_its_batch_in_cli_and_viewer(survey, workspace, viewer, capsys):
    run_batch_and_save(survey)
    assert main(SEGMENT_COMMAND) == 1  # f4 fails
    assert "4 of them earlier" in capsys.readouterr().out

    viewer.layers.clear()
    survey.open("work.mrfseg")
    survey.wait()
    assert len(survey.frames) == 5
    assert [layer.name for layer in viewer.layers] == ["f1", "Strokes"]
    survey.run("maps")
    assert [frame.skipped for frame in survey.wait().frames] == [True] * 4
    workspace.autosave.write().result()
    assert not workspace.autosave.path.exists()


def test_no_annotation_is_lost_by_a_failed_or_interrupted_switch(survey, workspace, viewer, scene):
    survey.show("f4")
    with pytest.raises(mrf.InputError, match="Cannot read"):
        survey.wait()
    survey.show("f2")
    viewer.layers["Strokes"].data[0, :7] = 3  # while f2 is loading
    survey.wait()
    viewer.add_image(scene.image, name="f0")

    workspace.autosave.write().result()

    project = mrf.load_project(workspace.autosave.path)
    strokes = {image.name: image.strokes.to_dense(np.uint8) for image in project.images}
    assert len(strokes) == 5
    assert strokes["f0"].max() == 2
    assert (strokes["f1"][0, :7] == 3).all()


def test_removing_a_class_erases_it_from_closed_frames(survey, workspace, scene):
    workspace.remove_class(1)
    assert_array_equal(
        survey.get_frame("f0").saved.strokes.to_dense(np.uint8),
        scene.strokes * (scene.strokes == 2),
    )


def test_new_discards_the_frames(survey, workspace):
    workspace.new()
    assert not survey.frames
    assert not workspace.state.unloaded_images


def test_boundary_and_drawn_plots_apply_to_measure_and_batch(survey, workspace, viewer):
    expected_area = 70 * 20 / 4  # the plot's pixels inside the boundary, at 0.25 m² each
    survey.configure(boundary=write_boundary())
    corners = np.array([[9.5, 9.5], [89.5, 29.5]])
    survey.set_plots(viewer.add_shapes([corners], features={"name": ["north"]}))
    workspace.run()
    labels = workspace.wait().labels
    assert labels[:80].all()
    assert not labels[80:].any()

    survey.measure()
    survey.wait()
    (plot,) = survey.cover.plots
    assert plot.name == "north"
    assert plot.square_metres.sum() == expected_area

    survey.step()
    survey.wait()
    survey.run("maps")
    assert survey.wait().cover.plots[0].square_metres.sum() == expected_area
    with pytest.raises(mrf.InputError, match="is an input"):
        survey.export("boundary.gpkg")


def test_saved_area_of_interest_applies_only_to_its_frames(
    survey, workspace, viewer, scene, capsys
):
    boundary_path = write_boundary()
    survey.configure(boundary=boundary_path, nodata=7, pixel_size=2)
    run_batch_and_save(survey)
    Path(boundary_path).unlink()
    assert main(SEGMENT_COMMAND) == 1  # f4 fails
    assert "4 of them earlier" in capsys.readouterr().out
    assert mrf.segment_folder("scans", "work.mrfseg", "maps").frames[0].skipped

    write_raster("other.tif", scene.image)
    for path, is_mapped_outside in (("scans/f0.tif", False), ("other.tif", True)):
        assert main(["segment", path, "--model", "work.mrfseg", "-o", "a.tif", "--overwrite"]) == 0
        assert mrf.Raster("a.tif").first_band[80:].any() == is_mapped_outside

    viewer.layers.clear()
    workspace.open("work.mrfseg")
    survey.wait()
    assert survey.area_of_interest.nodata == 7
    assert survey.area_of_interest.pixel_size == 2
    assert len(viewer.layers) == 2
    workspace.run()
    assert not workspace.wait().labels[80:].any()


@pytest.mark.parametrize(
    ("text", "expected"), [("0", (0,)), ("0, 255", (0, 255)), ("-1,5; 2", (-1.5, 2)), (" ", ())]
)
def test_set_nodata_text_parses_separators_and_decimal_commas(viewer, text, expected):
    survey = mrf.survey(viewer)
    survey.configure(nodata=9)
    survey.set_nodata_text(text)
    assert survey.area_of_interest.nodata_values == expected


def test_set_nodata_text_rejects_words(viewer):
    with pytest.raises(mrf.InputError, match="No data is 'black'"):
        mrf.survey(viewer).set_nodata_text("black")


def test_scan_border_is_displayed_and_reported(
    viewer, workspace, annotate, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    values, truth = create_farmland((128, 160))
    scan, valid, _ = add_film_border(values.astype(np.uint8), np.random.default_rng(0), [10] * 4)
    survey = mrf.survey(viewer)
    survey.add(write_raster("scan.tif", scan))
    survey.wait()
    assert (viewer.layers["Scan border"].data == ~valid).mean() > 0.98
    assert "border, 2" in survey.status.text

    annotate(workspace, np.pad(truth, 10), [1, 2])
    workspace.configure(border=False)
    assert "Scan border" not in viewer.layers
    workspace.run(border=True)
    assert_array_equal(workspace.wait().labels == 0, viewer.layers["Scan border"].data)

    workspace.model.save("a.mrfseg")
    for _ in range(2):  # the second batch skips the frame
        assert "black border, 2" in mrf.segment_folder(".", "a.mrfseg", "maps").cover.frames[0].note
    assert main(["segment", "scan.tif", "--model", "a.mrfseg", "-o", "map.tif"]) == 0
    assert "black border, 2" in capsys.readouterr().out
