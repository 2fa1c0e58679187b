import numpy as np
from numpy.testing import assert_array_equal

from napari_mrfseg.arrays.cells import upsample_nearest
from napari_mrfseg.segmentation.unaries.cutmix import UNLABELLED, create_mosaic, get_patch_count


def test_mosaic_cells_have_labels_of_their_source_cells():
    cell_labels = [np.random.default_rng(seed).integers(0, 3, (9, 11), np.uint8) for seed in (0, 1)]
    images = [upsample_nearest(labels, (36, 44))[None].astype(np.float32) for labels in cell_labels]
    centres = np.random.default_rng(0).integers((2, 99), size=(get_patch_count(), 2))
    mosaic, mosaic_labels = create_mosaic(images, cell_labels, centres)
    is_labelled = mosaic_labels != UNLABELLED
    assert is_labelled.mean() > 0.3
    assert_array_equal(mosaic[0, 1::4, 1::4][is_labelled], mosaic_labels[is_labelled])
