"""A model is applied to the right bands and at the right pixel size, through every function."""

from pathlib import Path

import numpy as np
import pytest
import rasterio
import scenes
from numpy.testing import assert_array_equal

import napari_mrfseg as mrf
from napari_mrfseg.cli import main
from napari_mrfseg.preprocessing.resolution import ResolutionWarning


def write_raster(path, pixels, pixel_size=0.5, descriptions=None):
    bands = np.moveaxis(np.atleast_3d(pixels), 2, 0)
    transform = rasterio.Affine(pixel_size, 0, 5e5, 0, -pixel_size, 49e5)
    shape = bands.shape[2], bands.shape[1], len(bands)
    with rasterio.open(path, "w", "GTiff", *shape, "EPSG:32612", transform, bands.dtype) as file:
        file.write(bands)
        if descriptions:
            file.descriptions = descriptions
    return mrf.Raster(path)


def upsample(array, factor):
    return array.repeat(factor, axis=0).repeat(factor, axis=1)


def test_model_maps_reordered_bands_identically(tmp_path):
    image, _, strokes = scenes.create_coloured_stripes()
    original = write_raster(tmp_path / "a.tif", image, descriptions=["NIR", "Red", "Green"])
    reordered = write_raster(
        tmp_path / "b.tif", image[..., ::-1], descriptions=["green", "red", "near infrared"]
    )
    mrf.learn(original, strokes).save(tmp_path / "a.mrfseg")
    model = mrf.load_model(tmp_path / "a.mrfseg")
    expected = mrf.segment(original, model).labels
    assert_array_equal(mrf.segment(reordered, model).labels, expected)
    assert_array_equal(mrf.segment_large(reordered, model, folder=tmp_path / "t").labels, expected)


def test_band_names_override_saved_band_numbers(tmp_path):
    image, truth, strokes = scenes.create_coloured_stripes()
    write_raster(tmp_path / "a.tif", image, descriptions=["nir", "red", "green"])
    write_raster(tmp_path / "b.tif", image[..., ::-1], descriptions=["green", "red", "nir"])
    project = mrf.learn_large(mrf.Raster(tmp_path / "a.tif", (1, 2)), strokes)
    result = mrf.segment_large(tmp_path / "b.tif", project, folder=tmp_path / "tiles")
    assert (result.labels[:] == truth).mean() > 0.97


def test_version_1_model_reads_the_stored_values_of_a_scaled_file(tmp_path):
    image, truth, _ = scenes.create_two_textures((32, 64), (2, 300))
    write_raster(tmp_path / "a.tif", image).close()
    with rasterio.open(tmp_path / "a.tif", "r+") as file:
        file.scales = [0.003]
        file.offsets = [-7]
    model = mrf.load_model(Path(__file__).parents[1] / "io/saved/version-1.mrfseg")
    labels = mrf.segment(mrf.Raster(tmp_path / "a.tif"), model).labels
    assert (labels == truth).mean() > 0.85


def test_band_selection_error_stays_short(tmp_path):
    write_raster(tmp_path / "a.tif", np.zeros((4, 4), np.uint8))
    with pytest.raises(mrf.InputError, match=r"\[1, 2, 3, ..., 218\] \(218 bands\)"):
        mrf.Raster(tmp_path / "a.tif", range(1, 219))


def test_segment_downsamples_a_finer_image_to_the_model(scene, tmp_path):
    model = mrf.learn(write_raster(tmp_path / "a.tif", scene.image), scene.strokes)
    finer = write_raster(tmp_path / "b.tif", upsample(scene.image, 3), 0.5 / 3)
    result = mrf.segment(finer, model)
    expected = mrf.segment(scene.image, model)
    assert_array_equal(result.labels, upsample(expected.labels, 3))
    assert_array_equal(result.probabilities[0], upsample(expected.probabilities[0], 3))
    assert_array_equal(mrf.suggest_samples(result), 3 * mrf.suggest_samples(expected))
    assert mrf.draw_posterior(result, sweeps=1).hidden[1].shape[:2] == finer.shape
    assert "3 times coarser" in result.notes[0]


def test_segment_uses_the_models_reduction_without_a_pixel_size(scene):
    model = mrf.learn_large(upsample(scene.image, 2), upsample(scene.strokes, 2), reduction=2).model
    labels = mrf.segment(upsample(scene.image, 2), model).labels
    assert (labels == upsample(scene.truth, 2)).mean() > 0.95


@pytest.mark.filterwarnings("always:The model was learnt")
def test_model_is_retrained_for_a_coarser_image(tmp_path, capsys):
    image, truth, strokes = scenes.create_two_textures()
    # Interpolation makes the fine image's texture unlike that of the coarse one.
    fine = upsample(image, 4)
    model = mrf.learn(write_raster(tmp_path / "a.tif", fine, 0.1), upsample(strokes, 4))
    coarse = write_raster(tmp_path / "b.tif", image, 0.4)
    with pytest.warns(ResolutionWarning, match="0.1 m and is applied to pixels of 0.4 m"):
        result = mrf.segment(coarse, model)
    assert (result.labels == truth).mean() > 0.95
    model.save(tmp_path / "a.mrfseg")
    paths = coarse.path, "--model", tmp_path / "a.mrfseg", "-o", tmp_path / "map.tif"
    assert main(["segment", *map(str, paths)]) == 0
    assert "resampled from pixels of 0.1 m to 0.4 m" in capsys.readouterr().out


def test_learn_brings_images_to_the_first_pixel_size(scene, tmp_path):
    first = write_raster(tmp_path / "a.tif", scene.image)
    second = write_raster(tmp_path / "b.tif", upsample(scene.image, 4), 0.125)
    samples = [
        scene.strokes * (scene.strokes == 1),
        upsample(scene.strokes * (scene.strokes == 2), 4),
    ]
    model = mrf.learn([first, second], samples)
    assert (mrf.segment(first, model).labels == scene.truth).mean() > 0.95


def test_add_textures_keeps_the_level_count(scene):
    model = mrf.learn(scene.image, scene.strokes, levels=4)
    brighter = np.full((40, 40), 1000, np.uint16) + scene.image[:40, :40]
    extended = mrf.add_textures(model, brighter, np.full((40, 40), 3))
    assert extended.palette is not model.palette
    assert len(extended.palette.values) == 4


@pytest.mark.parametrize("point_count", [1, 5])
def test_classes_of_isolated_points_are_mapped(point_count):
    image, truth, _ = scenes.create_coloured_stripes()
    points = np.zeros_like(truth)
    points[10 : 10 + 15 * point_count : 15, 25::50] = [1, 2, 3]
    assert (mrf.segment(image, samples=points).labels == truth).mean() > 0.9
