"""Nodata, fill, empty bands, lossy edges and scaling in raster files."""

import numpy as np
import pytest
from geofiles import open_raster, write_raster
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import binary_erosion, gaussian_filter, label

from napari_mrfseg import InputError, Raster
from napari_mrfseg.arrays.windows import get_full_window, iter_tiles
from napari_mrfseg.images.band_names import normalise_band_name
from napari_mrfseg.images.nodata import find_empty_bands, infer_fill_rule
from napari_mrfseg.io.area_of_interest import AreaOfInterest
from napari_mrfseg.io.project import Project, load_project
from napari_mrfseg.jobs.sources import Source

SHAPE = (96, 112)
NOISE = np.random.default_rng(0).uniform(0.2, 1, (*SHAPE, 4))
STRIP = np.broadcast_to(np.arange(SHAPE[1]) >= 100, SHAPE)
FOOTPRINT = np.hypot(*(np.indices(SHAPE) - 50)) < 37
RGB = (gaussian_filter(NOISE[..., :3], (1, 1, 0)) * 230).astype(np.uint8)


def create_pixels(dtype, maximum, strip_value=None, band=3):
    pixels = (NOISE * maximum).astype(dtype)
    if strip_value is not None:
        pixels[STRIP, band] = strip_value
    return pixels


def write_scaled(path, pixels, scales, offsets, **options):
    with open_raster(write_raster(path, pixels, **options), "r+") as dataset:
        dataset.scales = scales
        dataset.offsets = offsets
    return path


def read_tiled(read):
    result = np.zeros(SHAPE, bool)
    for window in iter_tiles(SHAPE, 40):
        result[window] = read(window)
    return result


@pytest.mark.parametrize(
    ("dtype", "maximum", "nodata"),
    [("f4", 1, -10000), ("f4", 1, 0), ("u2", 4000, 0), ("u2", 60000, 65535), ("u1", 200, 0)],
)
def test_nodata_in_one_band_counts_only_if_the_band_is_used(tmp_path, dtype, maximum, nodata):
    raster = Raster(
        write_raster(tmp_path / "a.tif", create_pixels(dtype, maximum, nodata), nodata=nodata)
    )
    assert_array_equal(raster.valid, ~STRIP)
    assert_array_equal(raster.select_bands([4]).valid, ~STRIP)
    assert_array_equal(raster.select_bands([1, 2, 3]).valid, True)


def test_zero_in_one_channel_of_8_bit_rgb_is_data(tmp_path):
    pixels = create_pixels("u1", 255, 0, band=2)[..., :3]
    assert_array_equal(Raster(write_raster(tmp_path / "a.tif", pixels, nodata=0)).valid, True)


def test_shadow_clipped_to_nodata_in_one_band_is_data(tmp_path):
    pixels = create_pixels("u2", 4000)
    pixels[..., 0] = np.clip(np.arange(SHAPE[1]) * 40 - 400, 0, None)
    assert_array_equal(Raster(write_raster(tmp_path / "a.tif", pixels, nodata=0)).valid, True)


@pytest.mark.parametrize("band", [3, slice(None)])
@pytest.mark.parametrize(
    ("dtype", "maximum", "fill"),
    [
        ("f4", 1, -9999),
        ("f4", 1, -3.4e38),
        ("f4", 1, 9.97e36),
        ("f8", 255, -8888),
        ("i2", 8000, -9999),
        ("i2", 8000, -32768),
        ("u2", 30000, 65535),
    ],
)
def test_undeclared_fill_is_invalid(tmp_path, dtype, maximum, fill, band):
    pixels = create_pixels(dtype, maximum, fill, band)
    assert_array_equal(Raster(write_raster(tmp_path / "a.tif", pixels)).valid, ~STRIP)


@pytest.mark.parametrize(
    "band",
    [
        np.clip(NOISE[..., 0] * 70000, 0, 65535).astype("u2"),
        np.where(STRIP, 65535, 0).astype("u2"),
        np.where(STRIP, 1000, NOISE[..., 0] * 4).astype("u2"),
        (NOISE[..., 0] * -11000).astype("i2").clip(-9999),
        np.where(STRIP, 0, 2000 + NOISE[..., 0]),
        np.exp(NOISE[..., 0] ** 8 * 14),
    ],
    ids=["saturated", "binary", "categorical", "bathymetry", "sea level", "heavy tail"],
)
def test_extreme_data_is_not_fill(band):
    pixels = band[..., None]
    assert infer_fill_rule(pixels.__getitem__, SHAPE, band.dtype).find_valid(pixels).all()


@pytest.mark.parametrize(("dtype", "fill"), [("f4", -9999), ("f4", -3.4e38), ("u2", 65535)])
def test_fill_outside_the_sample_windows_is_invalid(dtype, fill):
    pixels = np.tile(create_pixels(dtype, 4000)[..., :1], (1, 20, 1))
    pixels[5, 200] = fill
    valid = infer_fill_rule(pixels.__getitem__, pixels.shape, dtype).find_valid(pixels)
    assert np.argwhere(~valid).tolist() == [[5, 200]]


def test_values_interpolated_with_fill_are_invalid():
    pixels = create_pixels("f4", 1, -9999)
    pixels[:30, 100, 3] = np.linspace(-9000, -50, 30)
    assert_array_equal(infer_fill_rule(pixels.__getitem__, SHAPE, "f4").find_valid(pixels), ~STRIP)


def test_one_masked_band_makes_a_pixel_invalid():
    pixels = np.ma.masked_equal(create_pixels("u1", 200, 0), 0)
    assert_array_equal(infer_fill_rule(pixels.__getitem__, SHAPE, "u1").find_valid(pixels), ~STRIP)


@pytest.mark.parametrize(("value", "nodata"), [(np.nan, None), (-9999, None), (0, 0)])
def test_empty_band_is_skipped_by_default_and_named_if_selected(tmp_path, value, nodata):
    pixels = create_pixels("f4", 1)
    pixels[..., 1] = value
    path = write_raster(tmp_path / "a.tif", pixels, nodata=nodata)
    assert_array_equal(Raster(path).pixels, pixels[..., [0, 2, 3]])
    assert_array_equal(Raster(path).valid, True)
    with pytest.raises(InputError, match=r"Band 2 of a\.tif has no valid pixel"):
        Raster(path, [1, 2])


def test_band_with_data_outside_the_sample_windows_is_not_empty():
    pixels = np.full((8, 2000, 3), [1, np.nan, np.nan])
    pixels[5, 200, 1] = 1
    assert find_empty_bands(pixels.__getitem__, pixels.shape) == [2]


def test_empty_added_band_is_named(tmp_path):
    height = write_raster(tmp_path / "height.tif", np.full(SHAPE, np.nan, "f4"))
    with pytest.raises(InputError, match=r"added band height\.tif has no valid pixel"):
        Raster(write_raster(tmp_path / "a.tif", RGB), extra_bands=[height])


@pytest.mark.parametrize("is_converted", [False, True])
def test_jpeg_alpha_gives_the_footprint(tmp_path, is_converted):
    rgba = np.dstack([RGB, np.full(SHAPE, 255, "u1")]) * FOOTPRINT[..., None]
    path = write_raster(tmp_path / "a.tif", rgba, compress="jpeg", photometric="rgb", alpha="yes")
    if is_converted:
        with open_raster(path) as dataset:
            path = write_raster(tmp_path / "lossless.tif", np.moveaxis(dataset.read(), 0, -1))
    assert Raster(path).band_count == 3
    assert_array_equal(Raster(path).valid, FOOTPRINT)


def test_feathered_alpha_is_valid_wherever_it_is_not_zero(tmp_path):
    alpha = gaussian_filter(FOOTPRINT * 255.0, 1).round().astype("u1")
    assert_array_equal(
        Raster(write_raster(tmp_path / "a.tif", np.dstack([RGB, alpha]))).valid, alpha > 0
    )


@pytest.mark.parametrize("is_declared", [True, False])
@pytest.mark.parametrize("fill", [0, 255])
def test_jpeg_fill_leaves_no_isolated_pixels_in_any_tiling(tmp_path, fill, is_declared):
    pixels = np.where(FOOTPRINT[..., None], RGB, np.uint8(fill))
    nodata = fill if is_declared else None
    path = write_raster(
        tmp_path / "a.tif", pixels, compress="jpeg", photometric="ycbcr", nodata=nodata
    )
    raster = Raster(path)
    mask = raster.valid if is_declared else AreaOfInterest.from_options(fill).create_mask(raster)
    valid = mask[:]
    assert label(valid)[1] == 1
    assert np.count_nonzero(valid & ~FOOTPRINT) < 0.005 * FOOTPRINT.sum()
    assert valid[binary_erosion(FOOTPRINT)].all()
    assert_array_equal(read_tiled(mask.__getitem__), valid)


def test_several_nodata_values_are_all_invalid(tmp_path):
    pixels = RGB.copy()
    pixels[:10] = 0
    pixels[-10:] = 255
    mask = AreaOfInterest.from_options([255, 0, np.nan]).create_mask(
        Raster(write_raster(tmp_path / "a.tif", pixels))
    )
    assert_array_equal(np.flatnonzero(mask[:].any(axis=1)), range(10, SHAPE[0] - 10))


def test_scale_and_offset_apply_to_each_band_and_to_added_bands(tmp_path):
    stored = create_pixels("u2", 4000, 0, slice(None))
    image = write_scaled(tmp_path / "a.tif", stored[..., :2], [1e-4, 2], [-0.1, 0], nodata=0)
    height = write_scaled(tmp_path / "height.tif", stored[..., 2], [0.01], [100])
    raster = Raster(image, [2, 1], [height])
    expected = stored[..., [1, 0, 2]]
    assert_allclose(raster.pixels, expected * [2, 1e-4, 0.01] + [0, -0.1, 100], atol=1e-4)
    assert_array_equal(raster.valid, ~STRIP)
    assert_array_equal(raster.drop_scaling().pixels, expected)
    assert raster.read()[0].dtype == raster.dtype == np.float32


def test_scale_applies_to_a_prior(tmp_path):
    prior = write_scaled(tmp_path / "prior.tif", np.full(SHAPE, 80, "u1"), [0.01], [0])
    source = Source.of(write_raster(tmp_path / "a.tif", RGB)).with_prior({1: prior}, [1, 2])
    assert_allclose(source.create_image().prior(get_full_window(SHAPE))[1], 0.8)


@pytest.mark.parametrize(("value", "nodata"), [(np.nan, np.nan), (np.nan, None), (-9999, None)])
def test_mask_file_excludes_its_missing_values(tmp_path, value, nodata):
    mask = write_raster(
        tmp_path / "mask.tif", np.where(STRIP, value, 1).astype("f4"), nodata=nodata
    )
    source = Source.of(write_raster(tmp_path / "a.tif", RGB), mask=mask)
    assert_array_equal(source.create_image().read_all()[1], ~STRIP)


def test_band_names_prefer_a_description_that_is_not_a_placeholder(tmp_path):
    path = write_raster(tmp_path / "a.tif", create_pixels("u1", 255))
    with open_raster(path, "r+") as dataset:
        dataset.descriptions = ["Near-Infrared", "Band_2", None, None]
    names = Raster(path).band_names
    assert names == ["Near-Infrared", "green", "blue", "band 4"]
    assert [normalise_band_name(name) for name in names] == ["nir", "green", "blue", None]


def test_dark_data_beside_black_jpeg_fill_is_valid(tmp_path):
    pixels = RGB // 6 * FOOTPRINT[..., None]
    path = write_raster(tmp_path / "a.tif", pixels, compress="jpeg", photometric="ycbcr", nodata=0)
    assert Raster(path).valid[:][binary_erosion(FOOTPRINT)].all()


@pytest.mark.parametrize("values", [(0,), (-9999, 0, 255)])
def test_nodata_values_survive_saving(tmp_path, values):
    Project(ground=AreaOfInterest.from_options(values).record).save(tmp_path / "work.mrfseg")
    record = load_project(tmp_path / "work.mrfseg").ground
    assert AreaOfInterest.from_record(record).nodata_values == values
