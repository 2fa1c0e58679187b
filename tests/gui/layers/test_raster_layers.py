"""What the model reads from layers: duplicated, converted, in other units or from other readers."""

import copy

import numpy as np
import pytest
from geofiles import (
    write_raster,
)
from napari.layers import Image, Labels, Layer
from napari.layers._source import layer_source
from numpy.testing import assert_allclose, assert_array_equal
from workspaces import (
    STRIPES,
)

from napari_mrfseg.gui.layers import raster_display, raster_layers
from napari_mrfseg.images.layers import take_snapshot

BANDS = np.random.default_rng(0).integers(1, 4000, (40, 50, 4), np.uint16)
VALID = np.arange(2000).reshape(40, 50) > 333


def open_layer(path):
    return Layer.create(*raster_layers.read_raster_layer(path))


@pytest.fixture
def foreign_layer(tmp_path):
    """Return the stored values of a BGR file with nodata, as napari's own reader does."""
    stored = BANDS[..., :3] * VALID[..., None]
    path = write_raster(tmp_path / "a.tif", stored, kinds=["blue", "green", "red"], nodata=0)
    with layer_source(path=str(path), reader_plugin="napari"):
        return Image(stored, rgb=True)


@pytest.mark.parametrize("max_pixels", [raster_layers.MAX_IN_MEMORY_PIXELS, 100])
def test_duplicate_keeps_the_bands_of_the_file(tmp_path, monkeypatch, max_pixels):
    monkeypatch.setattr(raster_layers, "MAX_IN_MEMORY_PIXELS", max_pixels)
    monkeypatch.setattr(raster_display, "MAX_COARSEST_LEVEL_SIZE", 32)
    layer = open_layer(write_raster(tmp_path / "a.tif", BANDS * VALID[..., None], nodata=0))
    data, state, kind = layer.as_layer_data_tuple()
    snapshot = take_snapshot(Layer.create(copy.deepcopy(data), state, kind))
    assert_array_equal(snapshot.data, BANDS * VALID[..., None])
    assert_array_equal(snapshot.valid, VALID)


def test_one_band_layer_can_be_painted_as_labels(tmp_path):
    labels = Labels(open_layer(write_raster(tmp_path / "a.tif", BANDS[..., 0] % 3)).data)
    labels.paint((3, 3), 7)
    assert labels.data[3, 3] == 7


def test_edit_of_a_one_band_layer_reaches_the_model(tmp_path):
    layer = open_layer(write_raster(tmp_path / "a.tif", BANDS[..., 0]))
    layer.data[3, 3] = 4321
    assert take_snapshot(layer).data[3, 3] == 4321


@pytest.mark.parametrize(("units", "scale"), [("cm", 50), ("m", 0.5), ("pixel", 0.5)])
def test_layers_align_through_their_units(units, scale):
    image = Image(BANDS[..., 0], scale=(0.5, 0.5), units="m")
    labels = Labels(VALID, scale=(scale, scale), translate=(4 * scale, 0), units=units)
    expected = [[1, 0, 4], [0, 1, 0], [0, 0, 1]]
    assert_allclose(
        take_snapshot(labels).get_transform_to(take_snapshot(image)), expected, atol=1e-9
    )


def test_layer_from_another_reader_gets_the_nodata_and_band_order_of_its_file(foreign_layer):
    snapshot = take_snapshot(foreign_layer)
    assert_array_equal(snapshot.data, foreign_layer.data[..., ::-1])
    assert_array_equal(snapshot.valid, VALID)


def test_edit_of_a_layer_from_another_reader_reaches_the_model(foreign_layer):
    take_snapshot(foreign_layer)
    foreign_layer.data[20, 20] = (1, 2, 3)
    assert take_snapshot(foreign_layer).data[20, 20].tolist() == [1, 2, 3]


def test_layer_from_another_reader_is_linked_to_its_file_until_its_data_is_replaced(tmp_path):
    pixels = (BANDS[..., :3] // 16).astype(np.uint8)
    path = write_raster(tmp_path / "a.tif", pixels)
    with layer_source(path=str(path), reader_plugin="napari"):
        layer = Image(pixels, rgb=True)
    assert raster_layers.get_image_path(layer) == path
    layer.data = pixels // 2
    assert raster_layers.get_image_path(layer) is None


@pytest.mark.parametrize("driver", ["COG", "GTiff"])
def test_large_raster_opens_as_a_lazy_pyramid(tmp_path, monkeypatch, driver):
    monkeypatch.setattr(raster_layers, "MAX_IN_MEMORY_PIXELS", 99)
    monkeypatch.setattr(raster_display, "MAX_COARSEST_LEVEL_SIZE", 200)
    monkeypatch.setattr(raster_display, "MAX_CACHED_LEVEL_SIZE", 300)
    pixels = STRIPES.image.repeat(8, 0).repeat(8, 1)[:-3, :-5]
    layer = open_layer(write_raster(tmp_path / "a.tif", pixels, driver=driver))
    assert [level.shape[1] for level in layer.data] == [1195, 598, 299, 150]
    assert_array_equal(layer.data[0][700:, 3:9, :3], pixels[700:, 3:9])
    for level in layer.data:
        assert level[:].shape == level.shape
        assert abs(level[:, -9:, :3].mean() - pixels[:, -72:].mean()) < 2
