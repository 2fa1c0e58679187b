import numpy as np
import pytest

from napari_mrfseg.preprocessing.scene import Scene
from napari_mrfseg.segmentation.classifiers.cross_validation import TwoFoldSplit

SIZE = 96


def split_horizontal_strokes(tops):
    """Return the fold, the row and the column of 200 pixels of strokes that start at `tops`."""
    annotations = np.zeros((SIZE, SIZE), np.uint8)
    for top in tops:
        annotations[top : top + 4, 8:88] = 1
    scene = Scene(np.zeros((SIZE, SIZE, 1), np.float32), np.ones((SIZE, SIZE), bool), annotations)
    split = TwoFoldSplit([scene], 1, 200)
    rows, cols = split.read(lambda _, indices: np.stack(np.divmod(indices, SIZE), axis=1)).T
    return split.in_second_fold, rows, cols


@pytest.mark.parametrize("tops", [(10, 40), (10, 30, 50, 70)])
def test_folds_are_balanced_and_share_no_stroke(tops):
    in_second_fold, rows, _ = split_horizontal_strokes(tops)
    assert 80 <= in_second_fold.sum() <= 120
    assert rows[~in_second_fold].max() + 8 <= rows[in_second_fold].min()


def test_single_stroke_is_split_across_its_length():
    in_second_fold, _, cols = split_horizontal_strokes([10])
    assert in_second_fold.sum() == 100
    assert cols[~in_second_fold].max() <= cols[in_second_fold].min()
