from pathlib import Path

import numpy as np
import pytest
from geofiles import CLASS_NAMES, write_boxes, write_raster
from napari.components import ViewerModel
from workspaces import PLUGIN, SCENE, STRIPES

import napari_mrfseg as mrf


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def workspace(viewer):
    """Return a workspace with two annotated classes on `photo.tif`."""
    viewer.open(write_raster("photo.tif", SCENE.image), plugin=PLUGIN)
    workspace = mrf.workspace(viewer)
    workspace.add_class("level")
    workspace.add_class("upright")
    viewer.layers["Strokes"].data[:] = SCENE.strokes
    yield workspace
    workspace.stop()


@pytest.fixture
def multiband_files():
    """Write a 16-bit image with four bands and five rows of nodata, and training polygons."""
    Path("site").mkdir()
    pixels = np.dstack([STRIPES.image, STRIPES.image[..., 0] // 2]) * np.uint16(40)
    pixels[:5] = 0
    write_raster("site/photo.tif", pixels, nodata=0)
    boxes = [(10, 20, 80, 26), (10, 70, 80, 76), (10, 120, 80, 126)]
    write_boxes("samples.gpkg", boxes, "EPSG:4326", cover=CLASS_NAMES)


@pytest.fixture
def multiband_workspace(viewer, multiband_files):
    viewer.open("site/photo.tif", plugin=PLUGIN)
    workspace = mrf.workspace(viewer)
    workspace.import_samples("samples.gpkg")
    yield workspace
    workspace.stop()


@pytest.fixture
def open_project():
    """Return a function that opens a project in a new viewer, and returns its workspace."""
    viewers = []

    def open_in_new_viewer(path="work.mrfseg"):
        viewers.append(ViewerModel())
        workspace = mrf.workspace(viewers[-1])
        workspace.open(path)
        return workspace

    yield open_in_new_viewer
    for viewer in viewers:
        mrf.workspace(viewer).stop()
