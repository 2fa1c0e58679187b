"""A project applies only to the image that it was annotated on."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import rasterio
import scenes
from geofiles import UTM_TRANSFORM, write_raster
from rasterio.transform import Affine

import napari_mrfseg as mrf
from napari_mrfseg.arrays.run_length import RunLengthArray
from napari_mrfseg.io.project import FileReference, Project, SavedImage
from napari_mrfseg.io.project.links import has_identity, read_identity
from napari_mrfseg.io.project.records import SavedLayer, SavedOptions, SavedShapes
from napari_mrfseg.legend import LegendEntry

SCENE = scenes.create_two_textures()
OTHER_IMAGE = scenes.create_two_textures(seed=1).image
LEGEND = {class_id: LegendEntry.from_class_id(class_id) for class_id in (1, 2)}


@pytest.fixture
def photo_path(tmp_path):
    (tmp_path / "site").mkdir()
    return write_raster(tmp_path / "site" / "ortho.tif", SCENE.image)


def test_identity_survives_overviews(photo_path):
    identity = read_identity(photo_path)
    with rasterio.open(photo_path, "r+") as dataset:
        dataset.build_overviews([2, 4])
    assert has_identity(photo_path, identity)


@pytest.mark.parametrize("compression", ["lzw", "jpeg"])
def test_identity_survives_recompression(photo_path, tmp_path, compression):
    copy_path = write_raster(tmp_path / "copy.tif", SCENE.image, compress=compression, tiled=True)
    assert has_identity(copy_path, read_identity(photo_path))


def test_identity_survives_adding_georeferencing(photo_path, tmp_path):
    scan_path = write_raster(tmp_path / "scan.tif", SCENE.image, None, None)
    assert has_identity(photo_path, read_identity(scan_path))


@pytest.mark.parametrize(
    ("pixels", "transform"),
    [
        (OTHER_IMAGE, UTM_TRANSFORM),
        (np.roll(SCENE.image, 3, axis=(0, 1)), UTM_TRANSFORM),
        (np.zeros_like(SCENE.image), UTM_TRANSFORM),
        (SCENE.image, UTM_TRANSFORM @ Affine.translation(5, 0)),
    ],
    ids=["other content", "shifted content", "constant content", "other location"],
)
def test_identity_rejects_another_image(photo_path, tmp_path, pixels, transform):
    other_path = write_raster(tmp_path / "other.tif", pixels, transform)
    assert not has_identity(other_path, read_identity(photo_path))


@pytest.fixture(params=["identity", "samples", "absolute path"])
def copied_project(request, photo_path, tmp_path, model):
    """Load a project beside another site's `ortho.tif`. Version 1 files have no identity."""
    link = FileReference.from_path(photo_path, photo_path.with_name("work.mrfseg"))
    identity = read_identity(photo_path) if request.param == "identity" else None
    image = SavedImage("ortho", link, RunLengthArray.from_array(SCENE.strokes), identity=identity)
    project = Project(model if request.param == "samples" else None, LEGEND, images=(image,))
    project.save(tmp_path / "work.mrfseg")
    write_raster(tmp_path / "ortho.tif", OTHER_IMAGE)
    return mrf.load_project(tmp_path / "work.mrfseg").resolve_links(tmp_path / "work.mrfseg")


def test_copied_project_links_to_its_original_image(copied_project, photo_path, tmp_path):
    assert copied_project.find_image(tmp_path / "ortho.tif") is None
    assert copied_project.find_image(photo_path) is copied_project.images[0]


def test_project_ignores_an_image_replaced_in_place(copied_project, photo_path, tmp_path):
    shutil.copy(tmp_path / "ortho.tif", photo_path)
    assert copied_project.find_image(photo_path) is None


IMAGE = SavedImage("photo", None, RunLengthArray.from_array(SCENE.strokes))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"strokes": RunLengthArray((10**7, 10**7), np.array([[0, 0, 5, 1]]))}, "over the limit"),
        ({"layers": (SavedLayer("band", "height", pixels=np.zeros(4)),)}, "'height' is invalid"),
        ({"layers": (SavedLayer("probability", "water", class_id=9),)}, "legend lacks"),
        (
            {"shapes": {"similarity": SavedShapes("a", ("line",), (3,), np.zeros((3, 2)), (1,))}},
            "shapes of 'a' are invalid",
        ),
    ],
)
def test_loading_rejects_an_invalid_image_record(tmp_path, changes, message):
    Project(legend=LEGEND, images=(replace(IMAGE, **changes),)).save(tmp_path / "work.mrfseg")
    with pytest.raises(mrf.InputError, match=message):
        mrf.load_project(tmp_path / "work.mrfseg")


def test_loading_rejects_an_option_out_of_range(tmp_path):
    Project(legend=LEGEND, options=SavedOptions(reduction=0)).save(tmp_path / "work.mrfseg")
    with pytest.raises(mrf.InputError, match="reduction"):
        mrf.load_project(tmp_path / "work.mrfseg")
