"""Everything that the user painted, corrected or chose is saved."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from geofiles import write_boxes, write_raster
from napari.components import ViewerModel
from numpy.testing import assert_allclose, assert_array_equal
from workspaces import (
    OTHER_IMAGE,
    PLUGIN,
    SCENE,
    SQUARE,
    SQUARE_VERTICES,
    get_strokes,
    read_first_band,
    run_segmentation,
    run_whole_image,
    save_project,
)

import napari_mrfseg as mrf
from napari_mrfseg.arrays.run_length import RunLengthArray
from napari_mrfseg.cli import main
from napari_mrfseg.io.project import Project, SavedImage
from napari_mrfseg.legend import LegendEntry

HEIGHT = np.random.default_rng(0).normal(SCENE.truth, 0.3).astype(np.float32)


def test_project_resumes_after_its_directory_has_moved(multiband_workspace, viewer):
    workspace = multiband_workspace
    workspace.configure(smoothness=2)
    workspace.use_bands([1, 2, 4])
    expected = run_segmentation(workspace)
    viewer.layers["Map"].data[40:44, 5:9] = 2
    save_project(workspace, "site/work.mrfseg")
    shutil.move("site", "moved")
    other_viewer = ViewerModel()
    other_viewer.open("moved/work.mrfseg", plugin=PLUGIN)
    reopened = mrf.workspace(other_viewer)
    assert reopened.classes.legend == workspace.classes.legend
    assert_array_equal(get_strokes(other_viewer), get_strokes(viewer))
    stored_model = reopened.model
    result = run_segmentation(reopened)
    assert result.model is stored_model
    assert_array_equal(result.confidence, expected.confidence)
    assert_array_equal(other_viewer.layers["Map"].data, viewer.layers["Map"].data)
    assert main(["segment", "moved/photo.tif", "--model", "moved/work.mrfseg", "-o", "a.tif"]) == 0


def test_work_is_saved_while_its_image_layer_is_removed(workspace, viewer):
    viewer.layers.remove("photo")
    project = save_project(workspace)
    assert_array_equal(project.images[0].strokes.lazy_array, SCENE.strokes)
    assert project.model.classes == (1, 2)


def test_corrections_of_an_image_without_strokes_are_saved(workspace, viewer):
    workspace.image = viewer.open(write_raster("second.tif", OTHER_IMAGE), plugin=PLUGIN)[0]
    run_segmentation(workspace)
    viewer.layers["Map"].paint_polygon(SQUARE_VERTICES, 2)
    workspace.image = "photo"
    assert (save_project(workspace).images[1].corrections.lazy_array[SQUARE] == 3).all()


def test_strokes_of_a_class_with_another_source_stay_saved(workspace, viewer, open_project):
    workspace.set_source("upright", viewer.add_shapes([[[50, 100], [80, 110]]]))
    save_project(workspace)
    (image,) = save_project(open_project()).images
    assert_array_equal(image.unused_strokes.lazy_array, np.where(SCENE.strokes == 2, 2, 0))


def test_strokes_without_a_class_are_saved(workspace, viewer):
    viewer.layers["Strokes"].data[:8, :8] = 7
    assert (save_project(workspace).images[0].strokes.lazy_array[:8, :8] == 7).all()


@pytest.mark.parametrize("has_file", [False, True], ids=["no file", "deleted file"])
def test_added_band_is_restored_from_its_copy(workspace, viewer, open_project, has_file):
    if has_file:
        viewer.open(write_raster("height.tif", HEIGHT), plugin=PLUGIN)
    else:
        viewer.add_image(HEIGHT, name="height")
    workspace.use_bands(extras=["height"])
    expected = run_segmentation(workspace)
    save_project(workspace)
    Path("height.tif").unlink(missing_ok=True)
    assert_array_equal(run_segmentation(open_project()).confidence, expected.confidence)


def test_priors_are_restored_with_their_alignment(workspace, viewer, open_project):
    workspace.set_prior(
        viewer.add_labels(SCENE.truth[::2, ::2], scale=(2, 2), translate=(0.5, 4.5))
    )
    workspace.set_prior(viewer.add_image(HEIGHT.clip(1, 2) - 1), "upright")
    expected = run_segmentation(workspace)
    save_project(workspace)
    assert_array_equal(run_segmentation(open_project()).confidence, expected.confidence)


def test_command_line_uses_stored_bands_and_priors(workspace, viewer):
    workspace.use_bands(extras=[viewer.add_image(HEIGHT)])
    wrong_labels = SCENE.truth[::2, ::2].copy()
    wrong_labels[:8] = 3 - wrong_labels[:8]
    workspace.set_prior(viewer.add_labels(wrong_labels, scale=(2, 2), translate=(0.5, 0.5)))
    expected = run_segmentation(workspace)
    save_project(workspace)
    outputs = ["-o", "map.tif", "--confidence", "confidence.tif"]
    assert main(["segment", "photo.tif", "--model", "work.mrfseg", *outputs]) == 0
    assert_array_equal(read_first_band("map.tif"), expected.labels)
    assert_allclose(mrf.Raster("confidence.tif").pixels[:][..., 0], expected.confidence, atol=0.01)


def test_survey_boundary_applies_at_a_reduced_resolution(workspace, viewer):
    survey = mrf.survey(viewer)
    survey.add("photo.tif")
    write_boxes("boundary.gpkg", [(0, 0, 80, 130)], code=["site"])
    survey.configure(boundary="boundary.gpkg")
    workspace.large.reduction = 2
    labels = run_whole_image(workspace).labels[:, :]
    assert labels[:80].all() and not labels[80:].any()


def test_attached_shapes_are_restored_in_image_coordinates(workspace, viewer, open_project):
    shapes = viewer.add_shapes(
        [SQUARE_VERTICES], shape_type="ellipse", features={"site": ["a"]}, translate=(3, 4)
    )
    workspace.attach_shapes("similarity", workspace.image, shapes)
    save_project(workspace)
    reopened = open_project()
    restored = reopened.get_attached_shapes("similarity", reopened.image)
    assert_allclose(restored.data[0], shapes.data[0] + (3, 4))
    assert (restored.shape_type, list(restored.features["site"])) == (["ellipse"], ["a"])


def test_survey_plots_are_restored(workspace, viewer, open_project):
    write_boxes("plots.gpkg", [(0, 0, 40, 40), (50, 70, 90, 120)], code=["north", "south"])
    mrf.survey(viewer).set_plots("plots.gpkg", "code")
    save_project(workspace)
    Path("plots.gpkg").unlink()
    survey = mrf.survey(open_project().viewer)
    survey.wait()
    assert list(survey.plots.fields[survey.plot_field]) == ["north", "south"]


def test_failed_save_is_not_hidden_by_a_concurrent_run(workspace):
    Path("taken.mrfseg").mkdir()
    workspace.run(sweeps=50)
    workspace.save("taken.mrfseg")
    with pytest.raises(mrf.InputError, match="taken"):
        workspace.wait()


def test_opening_refuses_strokes_that_would_fill_the_memory(viewer, tmp_path):
    size = 400_000
    runs = np.array([(row, 0, size, 1) for row in range(0, size, 256)])
    image = SavedImage("photo", None, RunLengthArray((size, size), runs))
    Project(legend={1: LegendEntry.from_class_id(1)}, images=(image,)).save(
        tmp_path / "work.mrfseg"
    )
    with pytest.raises(mrf.InputError, match="memory"):
        mrf.workspace(viewer).open(tmp_path / "work.mrfseg")


def test_version_1_work_with_missing_images_is_saved_again(open_project):
    path = Path(__file__).parents[3] / "io" / "saved" / "version-1-trained.mrfseg"
    original = mrf.load_project(path)
    saved = save_project(open_project(path))
    for before, after in zip(original.images, saved.images, strict=True):
        assert_array_equal(after.strokes.lazy_array, before.strokes.lazy_array)
    assert_array_equal(saved.images[0].corrections.runs, original.images[0].corrections.runs)
    assert saved.model.texture_ids == original.model.texture_ids
