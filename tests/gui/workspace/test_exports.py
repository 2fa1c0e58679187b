import numpy as np
import pytest
from geofiles import UTM_TRANSFORM, read_vector_file
from numpy.testing import assert_array_equal
from PIL import Image
from workspaces import (
    OTHER_IMAGE,
    PLUGIN,
    SQUARE,
    SQUARE_VERTICES,
    STRIPES,
    export_map,
    run_segmentation,
)

import napari_mrfseg as mrf
from napari_mrfseg.cli import main

EXIF_ORIENTATION_TAG = 0x0112
CORRECTED_WINDOW = np.s_[40:44, 5:9]


def read_labels(path):
    return mrf.read_samples(path, mrf.Raster("site/photo.tif")).paint[:]


@pytest.mark.parametrize("plugin", ["napari", PLUGIN])
def test_exported_strokes_align_with_an_exif_rotated_image(viewer, multiband_files, plugin):
    exif = Image.Exif()
    exif[EXIF_ORIENTATION_TAG] = 6
    Image.fromarray(STRIPES.image).save("rotated.jpg", exif=exif, quality=95)
    viewer.open("rotated.jpg", plugin=plugin)
    workspace = mrf.workspace(viewer)
    workspace.add_classes(viewer.add_labels(STRIPES.strokes))
    workspace.export_strokes("strokes.png")
    workspace.wait()
    assert main(["segment", "rotated.jpg", "--samples", "strokes.png", "-o", "map.tif"]) == 0
    assert (read_labels("map.tif") == STRIPES.truth).mean() > 0.97


def test_corrections_do_not_train_the_model(multiband_workspace, viewer):
    model = run_segmentation(multiband_workspace).model
    viewer.layers["Map"].data[CORRECTED_WINDOW] = 2
    result = run_segmentation(multiband_workspace)
    assert result.model is model
    assert result.labels[41, 6] != 2


def test_corrections_are_in_every_export(multiband_workspace, viewer):
    expected = run_segmentation(multiband_workspace).labels.copy()
    expected[CORRECTED_WINDOW] = 2
    viewer.layers["Map"].data[CORRECTED_WINDOW] = 2
    run_segmentation(multiband_workspace)
    for name in ("map.tif", "map.gpkg"):
        assert_array_equal(read_labels(export_map(multiband_workspace, name)), expected)
        viewer.layers["Map"].save(f"saved-{name}", plugin=PLUGIN)
        assert_array_equal(read_labels(f"saved-{name}"), expected)
    assert "confidence" in read_vector_file("saved-map.gpkg")[1]
    viewer.layers["Confidence"].save("confidence.tif", plugin=PLUGIN)
    confidence = mrf.Raster("confidence.tif")
    assert confidence.place.transform == UTM_TRANSFORM
    assert confidence.pixels[41, 6] == 1


def test_strokes_saved_as_geojson_read_back_equal(multiband_workspace, viewer):
    viewer.layers["Strokes"].save("strokes.geojson")
    assert_array_equal(read_labels("strokes.geojson"), viewer.layers["Strokes"].data)


def test_export_refuses_the_file_of_an_open_image(workspace):
    with pytest.raises(mrf.InputError, match="is open as 'photo'"):
        workspace.export("photo.tif")


def test_export_refuses_the_file_of_a_removed_image(workspace, viewer):
    second = viewer.add_image(OTHER_IMAGE)
    viewer.layers.remove("photo")
    workspace.image = second
    with pytest.raises(mrf.InputError, match="is open as 'photo'"):
        workspace.export_strokes("photo.tif")


@pytest.mark.parametrize("is_stopped", [False, True], ids=["pending", "stopped"])
def test_export_with_live_update_includes_the_last_stroke(workspace, viewer, is_stopped):
    workspace.live.on = True
    workspace.wait()
    viewer.layers["Strokes"].paint_polygon(SQUARE_VERTICES, 1)
    if is_stopped:
        workspace.stop()
    workspace.export("map.tif")
    workspace.wait()
    assert (mrf.Raster("map.tif").first_band[SQUARE] == 1).all()
