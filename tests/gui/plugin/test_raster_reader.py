import zipfile

import numpy as np
import pytest
import tifffile
from geofiles import UTM_TRANSFORM, write_raster
from napari.layers import Layer
from numpy.testing import assert_array_equal
from workspaces import PLUGIN

from napari_mrfseg.gui.layers import raster_layers
from napari_mrfseg.gui.plugin.raster_reader import get_raster_reader
from napari_mrfseg.images.layers import take_snapshot

BANDS = np.random.default_rng(0).integers(1, 4000, (40, 50, 4), np.uint16)


@pytest.mark.parametrize("name", ["a.dat", "a.bsq", "a"])
def test_envi_file_opens_by_its_data_file_or_header(tmp_path, name):
    write_raster(tmp_path / name, BANDS, driver="ENVI")
    for path in map(str, (tmp_path / name, tmp_path / "a.hdr")):
        layer = Layer.create(*get_raster_reader(path)(path)[0])
        assert_array_equal(take_snapshot(layer).data, BANDS)
        assert raster_layers.get_georeference(layer).transform == UTM_TRANSFORM


def test_reader_declines_a_dat_file_that_is_not_a_raster(tmp_path):
    (tmp_path / "a.dat").write_text("notes")
    assert get_raster_reader(str(tmp_path / "a.dat")) is None


def test_zip_archive_opens_as_a_layer_for_each_raster(tmp_path):
    path = str(tmp_path / "photos.zip")
    with zipfile.ZipFile(path, "w") as archive:
        archive.write(write_raster(tmp_path / "a.tif", BANDS), "2024/a.tif")
        archive.writestr("__MACOSX/2024/._a.tif", "resource fork")
        archive.writestr("readme.txt", "notes")
    (layer_data,) = get_raster_reader(path)(path)
    assert_array_equal(take_snapshot(Layer.create(*layer_data)).data, BANDS)


@pytest.mark.parametrize("options", [{}, {"imagej": True}, {"ome": True}])
def test_reader_declines_microscopy_stacks(tmp_path, options):
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((5, 8, 9), np.uint16), **options)
    assert get_raster_reader(str(tmp_path / "a.tif")) is None


def test_manifest_names_the_reader(viewer, tmp_path):
    (layer,) = viewer.open(write_raster(tmp_path / "a.tif", BANDS), plugin=PLUGIN)
    assert_array_equal(take_snapshot(layer).data, BANDS)
