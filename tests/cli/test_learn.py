from pathlib import Path

import pytest
from geofiles import CLASS_NAMES, UTM_TRANSFORM, write_boxes, write_raster
from numpy.testing import assert_array_equal
from rasterio.transform import Affine

import napari_mrfseg as mrf
from napari_mrfseg.cli import main

LEARN_TWO_IMAGES = ["learn", "photo.tif", "far.tif", "--samples", "plots.gpkg", "--field", "cover"]
SEGMENT_TWO_IMAGES = ["segment", "photo.tif", "far.tif", "--model", "a.mrfseg"]
SEGMENT_ONE_IMAGE = ["segment", "photo.tif", "--model", "a.mrfseg", "-o", "map.tif"]


@pytest.fixture
def two_image_model(stripes):
    """Train a.mrfseg on two bands, from polygons that overlap photo.tif but not far.tif."""
    boxes = [(10, col, 80, col + 6) for col in (20, 70, 120)]
    write_boxes("plots.gpkg", boxes, "EPSG:4326", cover=sorted(CLASS_NAMES), note=["a", "b", "c"])
    write_raster("far.tif", stripes.image[:, ::-1], UTM_TRANSFORM @ Affine.translation(9000, 0))
    assert main([*LEARN_TWO_IMAGES, "--bands", "3,1", "-o", "a.mrfseg"]) == 0
    return Path("a.mrfseg")


@pytest.fixture
def reduced_model(stripes):
    """Train a.mrfseg on photo.tif, downsampled by 2."""
    inputs = ["photo.tif", "--samples", "strokes.png"]
    assert main(["learn", *inputs, "-o", "a.mrfseg", "--reduction", "2"]) == 0
    return Path("a.mrfseg")


def test_model_applies_its_class_names_and_bands_to_a_batch(stripes, two_image_model):
    assert mrf.load_project(two_image_model).resolution == 0.5
    assert main([*SEGMENT_TWO_IMAGES, "-o", ".", "--areas", "{name}.csv", "--min-area", "9"]) == 0
    labels = mrf.Raster("far-labels.tif").first_band[5:]
    assert (labels == stripes.truth[5:, ::-1]).mean() > 0.95
    assert CLASS_NAMES[0] in Path("photo.csv").read_text("utf-8")


def test_learn_does_not_replace_existing_model(two_image_model):
    original = two_image_model.read_bytes()
    assert main([*LEARN_TWO_IMAGES, "-o", "a.mrfseg"]) == 1
    assert two_image_model.read_bytes() == original


def test_segment_rejects_one_output_for_two_images(two_image_model, capsys):
    assert main([*SEGMENT_TWO_IMAGES, "-o", "map.tif"]) == 1
    assert "needs outputs of its own" in capsys.readouterr().err


def test_reduced_model_segments_at_its_resolution(reduced_model, capsys):
    assert mrf.load_project(reduced_model).resolution == 1
    assert main(SEGMENT_ONE_IMAGE) == 0
    labels = mrf.Raster("map.tif").first_band[6:]
    assert_array_equal(labels[::2, ::2], labels[1::2, 1::2])
    assert capsys.readouterr().err == ""


@pytest.mark.filterwarnings("always::napari_mrfseg.preprocessing.resolution.ResolutionWarning")
def test_reduced_model_warns_at_another_resolution(reduced_model, capsys):
    assert main([*SEGMENT_ONE_IMAGE, "--reduction", "1"]) == 0
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("mrfseg: warning: The model was ")
    assert "on pixels of 1 m" in line
