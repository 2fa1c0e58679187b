import numpy as np

from napari_mrfseg.arrays.sparse import SparsePaint
from napari_mrfseg.arrays.windows import get_window_shape
from napari_mrfseg.images.alignment import PixelGrid
from napari_mrfseg.images.windowed_image import WindowedImage
from napari_mrfseg.preprocessing.scene import count_annotated_pixels
from napari_mrfseg.preprocessing.window_selection import MAX_TRAINING_PIXELS, read_annotated_windows


def test_annotated_windows_are_bounded_and_keep_rare_class():
    read_windows = []

    def read(window):
        read_windows.append(window)
        shape = get_window_shape(window)
        return np.zeros((*shape, 1), np.uint8), np.ones(shape, bool)

    blocks = {key: np.ones((256, 256), np.uint8) for key in np.ndindex(30, 30)}
    blocks[70, 70] = np.zeros((256, 256), np.uint16)
    blocks[70, 70][10:20, 250:] = 300
    grid = PixelGrid((20_000, 20_000))
    annotations = SparsePaint(grid.shape, np.uint16, blocks)
    scenes = read_annotated_windows(WindowedImage(grid, read, annotations, (None,)))
    assert sum(scene.valid.size for scene in scenes) <= MAX_TRAINING_PIXELS
    assert len(read_windows) == len(scenes)
    assert count_annotated_pixels(scenes, 300) == 60
