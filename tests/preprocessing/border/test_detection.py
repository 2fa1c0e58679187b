"""Border detection on simulated scans, and on ground that resembles a border."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scans import add_film_border, add_grain, create_farmland, create_film_scan
from scipy import ndimage

from napari_mrfseg.arrays.sparse import SparsePaint
from napari_mrfseg.images.alignment import PixelGrid
from napari_mrfseg.images.windowed_image import WindowedImage
from napari_mrfseg.preprocessing.border import detection, screening
from napari_mrfseg.preprocessing.border.detection import detect_border

FARMLAND = create_farmland((520, 560))[0]
SCAN, IN_FRAME = create_film_scan(FARMLAND, np.random.default_rng(0))


def detect_in_array(image, valid=None):
    pixels = np.atleast_3d(image)
    valid = np.ones(image.shape[:2], bool) if valid is None else valid
    return detect_border(WindowedImage.from_arrays(pixels, valid, np.zeros(valid.shape, np.uint8)))


def assert_border_matches(image, in_frame, valid=None):
    is_border = detect_in_array(image, valid).compute_mask(image.shape)
    assert is_border[~in_frame].mean() > 0.97
    assert is_border[ndimage.minimum_filter(in_frame, 7)].mean() < 0.005


def create_large_image(shape, frame, read_sizes):
    """Return a procedural image with film outside `frame`, which records the size of each read."""
    top, bottom, left, right = frame

    def read(window):
        rows, cols = np.ogrid[window]
        is_ground = ((rows >= top) & (rows < bottom)) & ((cols >= left) & (cols < right))
        texture = (rows * rows % 61).astype(np.uint8) + (cols * cols % 67).astype(np.uint8)
        read_sizes.append(is_ground.size)
        pixels = np.where(is_ground, 90 + texture, 20 + texture // 16)
        return pixels[..., None], np.ones_like(is_ground)

    return WindowedImage(PixelGrid(shape), read, SparsePaint(shape), (None,))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"angle": 1.5, "grain": 8},
        {"angle": -3, "margin": 30, "quality": 60},
        {"film_level": 45, "margin": 12},
        {"widths": (6, 6, 60, 6)},
        {"widths": (0, 0, 60, 0)},
        {"widths": (30, 0, 50, 0)},
        {"widths": (0, 0, 50, 20), "margin": 20},
    ],
    ids=str,
)
def test_detects_film_border_with_marks_and_instruments(options):
    assert_border_matches(*create_film_scan(FARMLAND, np.random.default_rng(1), **options))


@pytest.mark.parametrize("turn_count", [1, 2, 3])
def test_detects_border_in_any_orientation(turn_count):
    assert_border_matches(np.rot90(SCAN, turn_count), np.rot90(IN_FRAME, turn_count))


CONVERSIONS = {
    "16-bit": lambda scan: scan * np.uint16(257),
    "4-bit": lambda scan: scan // 16,
    "standardised": lambda scan: (scan - scan.mean()) / scan.std(),
    "colour": lambda scan: scan[..., None] * [0.8, 1, 0.9],
    "gamma 0.5": lambda scan: (scan / 255) ** 0.5,
    "gamma 2": lambda scan: (scan / 255) ** 2,
    "faded": lambda scan: scan // 3 + 100,
    "negative": lambda scan: 255 - scan,
}


@pytest.mark.parametrize("name", CONVERSIONS)
def test_detects_border_after_value_conversion(name):
    assert_border_matches(CONVERSIONS[name](SCAN), IN_FRAME)


def test_axis_aligned_border_is_exact():
    rng = np.random.default_rng(0)
    scan, in_frame, _ = add_film_border(add_grain(FARMLAND, rng, 3), rng, (21, 34, 27, 40))
    assert_array_equal(detect_in_array(scan).compute_mask(scan.shape), ~in_frame)


@pytest.mark.parametrize("fill_value", [np.nan, -3e38])
def test_detects_border_inside_nodata_collar(fill_value):
    scan = np.pad(SCAN.astype(np.float32), 15, constant_values=fill_value)
    assert_border_matches(scan, np.pad(IN_FRAME, 15), ~np.isnan(scan))


def test_large_scan_is_located_exactly_by_bounded_windows(monkeypatch):
    monkeypatch.setattr(detection, "MAX_WINDOW_SIZE", 500)
    read_sizes = []
    frame = 113, 2922, 177, 2700
    assert detect_border(create_large_image((3000, 2801), frame, read_sizes)).frame_bounds == frame
    assert max(read_sizes) < 510**2


def test_screening_finds_film_behind_wide_margin(monkeypatch):
    monkeypatch.setattr(detection, "MAX_WINDOW_SIZE", 128)
    monkeypatch.setattr(screening, "RAY_STEP", 32)
    assert_border_matches(*create_film_scan(FARMLAND, np.random.default_rng(0), margin=70))


def test_large_image_without_border_is_not_read_whole():
    read_sizes = []
    image = create_large_image((50_000, 50_000), (0, 50_000, 0, 50_000), read_sizes)
    assert detect_border(image) is None
    assert sum(read_sizes) < 1_000_000


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("layout", ["side", "corner", "two sides", "island", "half"])
def test_black_water_is_not_a_border(layout, seed):
    rng = np.random.default_rng(seed)
    rows, cols = np.mgrid[:400, :500]
    shore = ndimage.gaussian_filter(rng.normal(size=(100, 125)), 3).repeat(4, 0).repeat(4, 1)
    shore *= 7 / shore.std()
    is_water = {
        "side": cols + shore < 30,
        "corner": rows + cols < 200,
        "two sides": np.minimum(rows, cols) + shore < 35,
        "island": np.hypot(rows - 200, (cols - 250) * 0.8) + shore > 175,
        "half": cols < 200,
    }[layout]
    assert detect_in_array(add_grain(np.where(is_water, 5, FARMLAND[:400, :500]), rng, 2)) is None


@pytest.mark.parametrize("columns", [[0, 1], [0, -1], [-2, -1]])
@pytest.mark.parametrize("size", [50, 64, 200])
def test_two_dark_columns_are_not_a_border(columns, size):
    image = FARMLAND[:size, :size].copy()
    image[:, columns] = 3
    assert detect_in_array(add_grain(image, np.random.default_rng(0), 2)) is None


def test_straight_strip_of_forest_is_not_a_border():
    image = create_farmland((300, 300), forest_fraction=0.3)[0]
    image[:, :40] = create_farmland((300, 40), forest_fraction=1)[0]
    assert detect_in_array(image) is None


def test_lake_that_hides_an_edge_is_kept():
    rng = np.random.default_rng(0)
    image = FARMLAND.copy()
    image[:, :150] = 8
    assert_border_matches(*add_film_border(add_grain(image, rng, 3), rng, (30,) * 4)[:2])


def test_dark_sea_along_an_edge_is_kept():
    image = FARMLAND.copy()
    rows, cols = np.indices(image.shape)
    image[rows > 460 + 8 * np.sin(cols / 30)] = 55
    assert_border_matches(*create_film_scan(image, np.random.default_rng(0)))


def test_sea_that_brightens_towards_a_straight_shore_is_kept():
    image = FARMLAND.copy()
    image[:, :90] = np.linspace(45, 160, 90)
    assert_border_matches(*create_film_scan(image, np.random.default_rng(0)))


def test_drawings_and_blank_images_have_no_border():
    noise = np.random.default_rng(0).normal(size=(200, 200))
    for image in (np.pad(noise > 0, 20), np.pad(noise, 20), 0 * noise, noise[:1]):
        assert detect_in_array(image) is None


def test_image_without_valid_pixels_has_no_border():
    assert detect_in_array(SCAN, np.zeros(SCAN.shape, bool)) is None
