"""Manual corrections belong to an image, whether it is segmented in memory or by tiles."""

from contextlib import nullcontext

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from workspaces import (
    SCENE,
    SQUARE,
    SQUARE_VERTICES,
    get_corrections,
    run_segmentation,
    run_whole_image,
)


@pytest.fixture(params=[1, 2], ids=["in memory", "tiled"])
def map_layer(request, workspace, viewer):
    workspace.large.reduction = request.param
    if request.param == 1:
        run_segmentation(workspace)
    else:
        run_whole_image(workspace)
    return viewer.layers["Map"]


def test_correction_includes_pixels_that_already_had_its_label(workspace, map_layer):
    map_layer.paint_polygon(SQUARE_VERTICES, 1)
    expected = np.zeros(SCENE.truth.shape)
    expected[SQUARE] = 2
    assert_array_equal(get_corrections(workspace), expected)


def test_undo_removes_a_whole_correction(workspace, map_layer):
    labels = np.array(map_layer.data)
    map_layer.paint_polygon(SQUARE_VERTICES, 1)
    map_layer.undo()
    assert not get_corrections(workspace).any()
    assert_array_equal(map_layer.data, labels)


@pytest.mark.parametrize("is_drag", [False, True], ids=["single operation", "drag"])
def test_correction_that_changes_no_pixel_is_one_undo_step(workspace, map_layer, is_drag):
    map_layer.paint_polygon(SQUARE_VERTICES, 1)
    expected = get_corrections(workspace)
    with map_layer.block_history() if is_drag else nullcontext():
        map_layer.paint((50, 26), 1)  # on a stroke of class 1
    assert get_corrections(workspace)[50, 26] == 2
    map_layer.undo()
    assert_array_equal(get_corrections(workspace), expected)


def test_corrections_survive_a_change_of_working_resolution(workspace, viewer):
    run_segmentation(workspace)
    viewer.layers["Map"].paint_polygon(SQUARE_VERTICES, 1)
    workspace.large.reduction = 2
    run_whole_image(workspace)
    assert (viewer.layers["Map"].data[SQUARE] == 1).all()


def test_corrections_apply_to_later_maps_until_the_map_layer_is_removed(workspace, viewer):
    run_segmentation(workspace)
    map_layer = viewer.layers["Map"]
    map_layer.paint((5, 5), 2)
    result = run_segmentation(workspace)
    assert viewer.layers["Map"] is map_layer
    assert (map_layer.data[5, 5], result.labels[5, 5]) == (2, 1)
    viewer.layers.remove("Map")
    result = run_segmentation(workspace)
    assert_array_equal(viewer.layers["Map"].data, result.labels)
