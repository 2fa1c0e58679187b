import os

import numpy as np
import pytest
import scenes
from geofiles import UTM_CRS, UTM_TRANSFORM, open_raster, write_raster
from numpy.testing import assert_allclose, assert_array_equal
from rasterio.transform import Affine
from scipy import ndimage

import napari_mrfseg as mrf
from napari_mrfseg.arrays.sparse import SparsePaint
from napari_mrfseg.io.maps import export
from napari_mrfseg.jobs.api import learn_large, segment_large
from napari_mrfseg.jobs.paint import PaintWindow
from napari_mrfseg.preprocessing.resolution import ResolutionWarning


def write_image(path, pixels, pixel_size=0.5):
    return write_raster(path, pixels, UTM_TRANSFORM @ Affine.scale(pixel_size / UTM_TRANSFORM.a))


def upsample(array, factor):
    return array.repeat(factor, 0).repeat(factor, 1)


@pytest.fixture(scope="module")
def in_memory_result(large_scene):
    return mrf.segment(large_scene.image, samples=large_scene.strokes)


def test_tiles_agree_with_the_in_memory_result(large_scene, reference_result, in_memory_result):
    labels = np.asarray(reference_result.labels)
    assert (labels == in_memory_result.labels).mean() > 0.995
    assert_array_equal(labels == 0, large_scene.truth == 0)


def test_single_tile_equals_the_in_memory_result(large_scene, in_memory_result, tmp_path):
    result = segment_large(
        large_scene.image, samples=large_scene.strokes, folder=tmp_path, probabilities=True
    )
    assert_array_equal(result.labels, in_memory_result.labels, strict=True)
    assert_allclose(result.confidence, in_memory_result.confidence, atol=1e-5)
    expected = in_memory_result.probabilities[1, 7:, ::3]
    assert_allclose(result.probabilities[1][7:, ::3], expected, atol=1e-5)


def test_probabilities_must_be_requested(reference_result):
    with pytest.raises(mrf.InputError, match="probabilities=True"):
        _ = reference_result.probabilities


def test_learn_large_reads_only_the_annotated_windows(viewer, scene):
    pixel_counts = []

    class HugeImage:
        shape = (100_000, 100_000)
        dtype = scene.image.dtype

        def __getitem__(self, window):
            rows, cols = (np.arange(span.start, span.stop) for span in window)
            pixel_counts.append(len(rows) * len(cols))
            return scene.image[rows % 96][:, cols % 130]

    paint = SparsePaint(HugeImage.shape)
    paint[96_000:96_096, 1300:1430] = scene.strokes
    layer = viewer.add_labels(PaintWindow(paint, np.s_[:50, :50]))
    assert learn_large(HugeImage(), layer).model.classes == (1, 2)
    illumination_pixel_count = 256 * 64**2  # the windows that sample the illumination
    assert sum(pixel_counts) < 200_000 + illumination_pixel_count


@pytest.mark.parametrize(
    ("image", "samples", "message"),
    [
        (np.zeros((9, 8)), np.zeros((8, 9)), "9 × 8 pixels and the samples 8 × 9"),
        (np.zeros((9, 8)), SparsePaint((9, 9)), "9 × 8 pixels and the samples 9 × 9"),
        (np.zeros((9, 8)), np.full((9, 8), 0.5), "fractional"),
        (np.zeros((9, 8)), {0: np.ones((9, 8))}, "class (number|ID)"),
        (np.zeros((9, 8)), None, "nothing to learn"),
        (np.zeros((2, 9, 8, 3)), None, "stack"),
        (np.zeros(9), None, "shape"),
        ("absent.tif", None, "Cannot read"),
    ],
)
def test_invalid_input_is_rejected_before_the_directory_is_created(
    tmp_path, image, samples, message
):
    with pytest.raises(mrf.InputError, match=message):
        segment_large(image, samples=samples, folder=tmp_path / "tiles")
    assert not (tmp_path / "tiles").exists()


@pytest.fixture
def file_inputs(scene, tmp_path):
    """Return arguments of `segment_large` as files. The coarser mask covers the first 80 rows."""
    return {
        "image": write_image(tmp_path / "image.tif", scene.image),
        "samples": write_image(tmp_path / "strokes.tif", scene.strokes.astype(np.uint8)),
        "mask": write_image(tmp_path / "mask.tif", np.ones((40, 65), np.uint8), pixel_size=1),
        "folder": tmp_path,
    }


def test_result_of_files_is_exported_with_window_corrections(scene, file_inputs, tmp_path):
    result = segment_large(**file_inputs, probabilities=True)
    mask = np.indices(scene.truth.shape)[0] < 80
    expected = mrf.segment(scene.image, samples=scene.strokes, mask=mask).labels.copy()
    expected[3:9, 4] = 2
    corrections = SparsePaint(result.shape)
    PaintWindow(corrections, np.s_[2:, :], under=result.labels)[1:7, 4] = 2
    assert corrections.count_pixels() == {3: 6}
    assert_array_equal(PaintWindow(corrections, np.s_[:, :], under=result.labels), expected)
    names = {"labels": "map.tif", "probabilities": "probabilities.tif", "polygons": "map.gpkg"}
    paths = {kind: tmp_path / name for kind, name in names.items()}
    export(result.map(), paths, corrections=corrections)
    with open_raster(paths["labels"]) as dataset:
        assert_array_equal(dataset.read(1), expected)
        assert dataset.crs == UTM_CRS


def test_modified_image_file_invalidates_the_tiles(file_inputs):
    segment_large(**file_inputs, sweeps=1)
    os.utime(file_inputs["image"], (1, 1))
    with pytest.raises(mrf.InputError, match=r"differs in its image\."):
        segment_large(**file_inputs, sweeps=1)


def test_reduced_result_keeps_the_grid_annotations_and_nodata_of_the_image(tmp_path):
    image, truth, strokes = scenes.create_coloured_stripes(3, (200, 451))
    strokes[:, ::2] = 0
    strokes[51, 74] = 3  # shares a working pixel with class 1
    mask = np.random.default_rng(0).random(truth.shape) < 0.9
    mask[51, 74] = True
    result = segment_large(
        image, samples=strokes, mask=mask, folder=tmp_path, reduction=3, probabilities=True
    )
    labels = np.asarray(result.labels)
    is_annotated = (strokes > 0) & mask
    assert_array_equal(labels > 0, mask)
    assert (labels == truth)[mask].mean() > 0.98
    assert_array_equal(labels[is_annotated], strokes[is_annotated])
    assert_array_equal(result.labels[5::7, 400:3:-11], labels[5::7, 400:3:-11])
    probabilities = np.array(result.probabilities)
    assert_allclose(probabilities.sum(0), mask, atol=1e-3)
    assert (result.confidence[:] <= probabilities.max(0) + 1e-4).all()
    in_memory = mrf.segment(image, result.model, samples=strokes, mask=mask)
    is_free = ~ndimage.binary_dilation(strokes > 0, iterations=4)
    assert_allclose(result.confidence[:][is_free], in_memory.confidence[is_free], atol=1e-3)


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    """Return a model that was trained on pixels of 0.25 m, downsampled to 0.5 m."""
    directory = tmp_path_factory.mktemp("model")
    image, _, strokes = scenes.create_two_textures()
    image_path = write_image(directory / "image.tif", upsample(image, 2), pixel_size=0.25)
    learn_large(image_path, upsample(strokes, 2), reduction=2).save(directory / "model.mrfseg")
    return directory / "model.mrfseg"


def test_finer_image_is_downsampled_to_the_model_resolution(scene, model_path, tmp_path):
    image_path = write_image(tmp_path / "fine.tif", upsample(scene.image, 4), pixel_size=0.125)
    result = segment_large(image_path, model_path, folder=tmp_path)
    assert result.reduction == 4
    assert (result.labels[::4, ::4] == scene.truth).mean() > 0.95


def test_image_coarser_than_the_model_gives_a_warning(scene, model_path, tmp_path):
    image_path = write_image(tmp_path / "coarse.tif", scene.image, pixel_size=2)
    with pytest.warns(ResolutionWarning, match="0.5 m and is applied to pixels of 2 m"):
        segment_large(image_path, model_path, folder=tmp_path)


@pytest.mark.parametrize(("object_size", "expected"), [(0.1, 1), (1, 4), (1e4, 64)])
def test_suggested_reduction_follows_the_smallest_object(object_size, expected):
    assert mrf.suggest_reduction(object_size, 0.03) == expected
