"""The classes of imported files and of file layers are matched by name."""

from dataclasses import replace

import numpy as np
import pytest
from geofiles import CLASS_NAMES, UTM_TRANSFORM, write_boxes, write_raster
from napari.components import ViewerModel
from numpy.testing import assert_array_equal
from rasterio.transform import Affine
from workspaces import PLUGIN, run_segmentation, save_project

import napari_mrfseg as mrf
from napari_mrfseg.gui.accuracy.controller import get_accuracy_controller
from napari_mrfseg.legend import LegendEntry

HALVES = np.repeat([[1] * 25 + [2] * 25], 40, axis=0).astype(np.uint8)
BOXES = [(0, 0, 40, 25), (0, 25, 40, 50)]
LEGEND = {1: LegendEntry("Forest", "#00ff00"), 2: LegendEntry("Water", "#0000ff")}
SWAPPED_LEGEND = {1: LegendEntry("WATER", "#111111"), 2: LegendEntry("forest ", "#222222")}


@pytest.fixture
def workspace(viewer):
    viewer.open(write_raster("image.tif", HALVES * 100), plugin=PLUGIN)
    return mrf.workspace(viewer)


def open_map(viewer, path, labels, legend, transform=UTM_TRANSFORM):
    georeference = replace(mrf.Raster(path.with_name("image.tif")).place, transform=transform)
    mrf.Map(labels, legend, georeference).write(path)
    return viewer.open(path, plugin=PLUGIN)[0]


def test_imported_samples_join_classes_by_name(viewer, workspace, tmp_path):
    for entry in LEGEND.values():
        workspace.add_class(entry.name)
    path = write_boxes(tmp_path / "a.gpkg", BOXES, code=[2, 1], name=["FOREST", " water"])
    workspace.import_samples(path, field="Code")
    assert [cover_class.name for cover_class in workspace.classes] == ["Forest", "Water"]
    assert_array_equal(viewer.layers["Strokes"].data, HALVES)


def test_named_samples_do_not_join_an_unnamed_class(viewer, workspace, tmp_path):
    workspace.add_class()
    path = write_boxes(tmp_path / "a.gpkg", BOXES, code=[1, 2], name=["Forest", "Water"])
    workspace.import_samples(path, field="code")
    assert [cover_class.name for cover_class in workspace.classes] == ["Class 1", "Water", "Forest"]
    assert_array_equal(viewer.layers["Strokes"].data, 4 - HALVES)


def test_file_layers_are_assessed_by_their_own_class_names(viewer, workspace, tmp_path):
    for name in ("Water", "Road"):
        workspace.add_class(name)
    controller = get_accuracy_controller(viewer)
    controller.map_layer = open_map(viewer, tmp_path / "map.tif", HALVES, LEGEND)
    controller.compare(open_map(viewer, tmp_path / "truth.tif", 3 - HALVES, SWAPPED_LEGEND))
    assessment = controller.wait()
    assert assessment.legend == LEGEND
    assert assessment.confusion.tolist() == [[1000, 0], [0, 1000]]


def test_reference_layer_on_another_grid_is_rejected(viewer, workspace, tmp_path):
    controller = get_accuracy_controller(viewer)
    controller.map_layer = open_map(viewer, tmp_path / "map.tif", HALVES, LEGEND)
    shifted = UTM_TRANSFORM @ Affine.translation(10, 0)
    reference = open_map(viewer, tmp_path / "truth.tif", HALVES, LEGEND, shifted)
    with pytest.raises(mrf.InputError, match="another grid"):
        controller.compare(reference)


def test_imported_class_does_not_take_the_id_of_a_removed_class(viewer, workspace, tmp_path):
    workspace.import_samples(write_boxes(tmp_path / "a.gpkg", BOXES, cover=["Forest", "Water"]))
    workspace.remove_class("Forest")
    workspace.import_samples(write_boxes(tmp_path / "b.gpkg", BOXES, cover=["Road", "Water"]))
    assert {cover.class_id: cover.name for cover in workspace.classes} == {2: "Water", 3: "Road"}
    assert_array_equal(viewer.layers["Strokes"].data, 4 - HALVES)


def test_imported_textures_are_added_to_the_painted_classes(multiband_workspace):
    save_project(multiband_workspace)
    viewer = ViewerModel()
    viewer.open("site/photo.tif", plugin=PLUGIN)
    workspace = mrf.workspace(viewer)
    workspace.add_class("mine")
    viewer.layers["Strokes"].data[10:80, 20:26] = 1
    workspace.import_textures("work.mrfseg", CLASS_NAMES[1:])
    labels = run_segmentation(workspace).labels
    names = [workspace.classes[int(label)].name for label in labels[50, [5, 60, 140]]]
    assert names == ["mine", *CLASS_NAMES[1:]]
