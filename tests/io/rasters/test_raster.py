import pickle
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from geofiles import UTM_TRANSFORM, write_raster
from numpy.testing import assert_array_equal
from PIL import Image
from rasterio.transform import Affine

from napari_mrfseg import InputError, Raster
from napari_mrfseg.arrays.windows import iter_tiles

RGB = np.random.default_rng(0).integers(1, 255, (40, 50, 3), np.uint8)
VALID = np.arange(2000).reshape(40, 50) > 333
RGBA = np.dstack([RGB, VALID * np.uint8(255)])
RGB_NIR = np.dstack([RGB, RGB[::-1, :, 0] * (RGB[..., 1] > 9)])
ZERO_FILLED = RGB_NIR * VALID[..., None]
ZERO_FILLED[30, 30, 0] = 0
NAN_FILLED = np.where(VALID[..., None], RGB, [np.nan, 1, 1]).astype(np.float32)
MIN_FILLED = np.where(VALID, RGB[..., 0], np.finfo(np.float32).min).astype(np.float32)
PALETTE = {0: (1, 2, 3), 1: (9, 8, 7)}
PALETTE_COLOURS = np.where(VALID[..., None], PALETTE[1], PALETTE[0])


@pytest.mark.parametrize(
    ("stored", "options", "expected_pixels", "expected_valid"),
    [
        (RGB, {"interleave": "band", "compress": "lzw"}, RGB, True),
        (RGB[..., ::-1], {"kinds": ["blue", "green", "red"]}, RGB, True),
        (RGBA, {}, RGB, VALID),
        (RGBA, {"nodata": 0}, RGB, VALID),
        (RGB_NIR, {}, RGB_NIR, True),
        (ZERO_FILLED, {"nodata": 0}, ZERO_FILLED, VALID),
        (RGB, {"mask": VALID}, RGB, VALID),
        (NAN_FILLED, {"nodata": -9999}, NAN_FILLED, VALID),
        (MIN_FILLED, {"nodata": -3.40282e38}, MIN_FILLED[..., None], VALID),
        (VALID.view(np.uint8), {"palette": PALETTE}, PALETTE_COLOURS, True),
    ],
)
def test_band_layouts_are_decoded(tmp_path, stored, options, expected_pixels, expected_valid):
    raster = Raster(write_raster(tmp_path / "a.tif", stored, **options))
    assert_array_equal(raster.pixels, expected_pixels)
    assert_array_equal(raster.valid, expected_valid)


@pytest.fixture
def raster_with_extra_band(tmp_path):
    """Bands 3 and 1, and `MIN_FILLED` from a file that starts at row 2 and has half-size rows."""
    transform = UTM_TRANSFORM @ Affine(1, 0, 0, 0, 0.5, 2)
    extra_path = write_raster(tmp_path / "height.tif", MIN_FILLED.repeat(2, 0)[4:], transform)
    return Raster(write_raster(tmp_path / "a.tif", RGB), bands=[3, 1], extra_bands=[extra_path])


def test_extra_band_limits_the_valid_pixels(raster_with_extra_band):
    assert_array_equal(raster_with_extra_band.valid, VALID)


def test_pickle_excludes_the_pixels(raster_with_extra_band):
    assert len(pickle.dumps(raster_with_extra_band.pixels)) < 6000


def test_unpickled_pixels_are_read_from_several_threads(raster_with_extra_band):
    pixels = pickle.loads(pickle.dumps(raster_with_extra_band.pixels))
    expected = np.dstack([RGB[..., [2, 0]], MIN_FILLED])
    windows = [
        np.s_[rows.start + 2 : rows.stop + 2, cols] for rows, cols in iter_tiles((38, 50), 7)
    ]
    with ThreadPoolExecutor(4) as executor:
        tiles = executor.map(pixels.__getitem__, windows)
    for window, tile in zip(windows, tiles, strict=True):
        assert_array_equal(tile, expected[window])


def test_unknown_band_is_rejected(tmp_path):
    with pytest.raises(InputError, match=r"has \[1, 2, 3\]"):
        Raster(write_raster(tmp_path / "a.tif", RGB), bands=[4])


@pytest.mark.parametrize("name", ["a.tif", "a.png", "a.jpg", "a.jp2"])
def test_truncated_file_is_rejected(tmp_path, name):
    path = tmp_path / name
    if path.suffix == ".jp2":
        write_raster(path, RGB.repeat(3, 0), driver="JP2OpenJPEG")
    else:
        Image.fromarray(RGB).save(path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    with pytest.raises(InputError, match=f"Cannot read .*{name}"):
        Raster(path).read()


def test_world_file_gives_a_transform_but_no_areas(tmp_path):
    Image.fromarray(RGB).save(tmp_path / "a.jpg")
    (tmp_path / "a.jgw").write_text("0.5\r\n0\r\n0\r\n-0.5\r\n528000.25\r\n4977999.75\r\n")
    georeference = Raster(tmp_path / "a.jpg").place
    assert georeference.transform == UTM_TRANSFORM
    assert georeference.compute_pixel_areas((40, 50)) is None


@pytest.mark.parametrize("convert", [str, Path])
@pytest.mark.parametrize("template", ["/vsizip/{}", "/vsizip/{{{}}}", "/vsizip/my photos.zip"])
def test_archive_member_is_read(tmp_path, monkeypatch, template, convert):
    archive = tmp_path / "my photos.zip"
    with zipfile.ZipFile(archive, "w") as file:
        file.write(write_raster(tmp_path / "a.tif", RGB), "2024/a.tif")
    monkeypatch.chdir(tmp_path)
    raster = Raster(convert(template.format(archive) + "/2024/a.tif"))
    monkeypatch.chdir(tmp_path.parent)
    assert_array_equal(Raster(raster.path).pixels, RGB)
    assert raster.place.transform == UTM_TRANSFORM
    assert raster.files == [archive]


def test_missing_archive_is_named(tmp_path):
    with pytest.raises(InputError, match=r"absent\.zip.*not a local file"):
        Raster(f"/vsizip/{tmp_path}/absent.zip/a.tif")
