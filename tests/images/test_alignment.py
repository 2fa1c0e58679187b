import numpy as np
import pytest
from napari.layers import Image, Labels, Shapes
from numpy.testing import assert_array_equal

import napari_mrfseg as mrf
from napari_mrfseg.images.alignment import align_to_grid
from napari_mrfseg.images.windowed_image import WindowedImage

TRANSFORM = {"scale": (0.5, 2), "translate": (100, -30)}
ROWS, COLS = np.indices((40, 50))


def align_shape(shape_type, vertices, **options):
    """Return the mask of a shape whose `vertices` are in the pixels of a transformed image."""
    grid = WindowedImage.from_inputs(Image(np.zeros(ROWS.shape), **TRANSFORM)).grid
    world_vertices = np.array(vertices) * TRANSFORM["scale"] + TRANSFORM["translate"]
    shapes = Shapes([world_vertices], shape_type=shape_type, **options)
    return align_to_grid(shapes, grid, "samples")[:, :]


def test_layers_give_same_labels_as_arrays(scene):
    expected = mrf.segment(scene.image, samples=scene.strokes).labels
    pyramid = Image([scene.image, scene.image[::2, ::2]], multiscale=True, **TRANSFORM)
    for strokes in (Labels(scene.strokes, **TRANSFORM), Labels(scene.strokes), scene.strokes):
        assert_array_equal(mrf.segment(pyramid, samples=strokes).labels, expected)


def test_labels_on_another_grid_are_resampled():
    coarse = Labels(np.array([[1, 2], [3, 4]]), scale=(1, 4), translate=(101.25, -29))
    expected = np.zeros((8, 6), int)
    expected[2:6, :4] = np.kron(coarse.data, np.ones((2, 2), int))
    image = WindowedImage.from_inputs(Image(np.zeros((8, 6)), **TRANSFORM), coarse)
    assert_array_equal(image.annotations, expected)


def test_rectangle_is_clipped_to_image():
    mask = align_shape("rectangle", [(-9.5, 4.5), (10.5, 20.5)])
    assert_array_equal(mask, (ROWS <= 10) & (COLS >= 5) & (COLS <= 20))


def test_ellipse_selects_pixels_inside():
    mask = align_shape("ellipse", [(10, 10), (10, 40), (30, 40), (30, 10)])
    radius = np.hypot((ROWS - 20) / 10, (COLS - 25) / 15)
    is_off_outline = abs(radius - 1) > 0.01
    assert_array_equal(mask[is_off_outline], (radius < 1)[is_off_outline])


def test_line_selects_pixels_within_edge_width():
    mask = align_shape("line", [(20, -9), (20, 70)], edge_width=2.5)
    assert_array_equal(mask, abs(ROWS - 20) <= 2)


def test_path_outside_image_selects_nothing():
    assert not align_shape("path", [(-50, 0), (-50, 9), (-40, 30)]).any()


def test_segment_accepts_shapes_by_class_id(scene):
    left, right = (Shapes([np.array([(9, col), (80, col + 9)])]) for col in (20, 100))
    result = mrf.segment(Image(scene.image), samples={1: left, 2: right})
    assert (result.labels == scene.truth).mean() > 0.95


def test_segment_rejects_shapes_without_class_id(scene):
    with pytest.raises(ValueError, match="no class numbers"):
        mrf.segment(scene.image, samples=Shapes([np.array([(9, 20), (80, 29)])]))
