import tracemalloc

import numpy as np
from numpy.testing import assert_array_equal

from napari_mrfseg.arrays.sparse import SparsePaint
from napari_mrfseg.jobs.paint import PaintWindow

HUGE_SHAPE = 20_000, 20_000


def apply_edits(layer):
    layer.brush_size = 9
    layer.paint((250, 250), 2)
    layer.paint_polygon([(10, 10), (10, 300), (280, 300)], 3)
    layer.fill((12, 200), 4)
    layer.paint((20, 200), 0)
    layer.paint((400, 400), 1)
    layer.undo()
    layer.undo()
    layer.redo()


def test_window_is_edited_like_an_array_in_bounded_memory(viewer):
    dense = viewer.add_labels(np.zeros((600, 700), "u1"))
    paint = SparsePaint(HUGE_SHAPE)
    apply_edits(dense)
    tracemalloc.start()
    try:
        window = PaintWindow(paint, np.s_[9000:9600, 19_300:25_000])
        layer = viewer.add_labels(window, scale=window.scale, translate=window.translate)
        apply_edits(layer)
        viewer.add_labels(paint.levels())
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 40e6
    assert_array_equal(paint[9000:9600, 19_300:], dense.data)
    assert sum(paint.count_pixels().values()) == np.count_nonzero(dense.data) > 0
    assert layer.data_to_world((0, 0)) == (9000, 19_300)


def test_sparse_paint_is_edited_like_an_array(viewer):
    dense = viewer.add_labels(np.zeros((600, 700), np.uint8))
    sparse = viewer.add_labels(SparsePaint((600, 700), np.uint8))
    apply_edits(dense)
    apply_edits(sparse)
    assert_array_equal(sparse.data, dense.data)


def test_coarse_window_paints_under_the_cursor_and_undoes_exactly(viewer):
    paint = SparsePaint(HUGE_SHAPE)
    paint[5001, 4000:6000] = 1
    initial = paint[4000:6000, 4000:6000]
    window = PaintWindow(paint, np.s_[:, 3:], max_size=1024)
    layer = viewer.add_labels(window, scale=window.scale, translate=window.translate)
    layer.brush_size = 5
    layer.paint(layer.world_to_data((5000, 5000)), 2)
    rows, cols = np.nonzero(paint[4000:6000, 4000:6000] == 2)
    assert np.allclose([rows.mean(), cols.mean()], 1000, atol=window.step / 2)
    assert paint[5001, 4000] == 1 and paint[5000, 4000] == 0
    layer.undo()
    assert_array_equal(paint[4000:6000, 4000:6000], initial)
    assert paint.count_pixels() == {1: 2000}
