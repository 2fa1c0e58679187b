import pickle

import numpy as np
import pytest

import napari_mrfseg as mrf


def get_bounds(window):
    return [(span.start, span.stop) for span in window]


def test_preview_covers_the_aligned_view(plan, reference_result):
    preview = plan.preview(np.s_[130:900, -50:200])
    assert get_bounds(preview.window) == [(128, 300), (0, 256)]
    assert (preview.labels == reference_result.labels[preview.window]).mean() > 0.995


def test_preview_of_more_than_a_tile_covers_the_centre(plan):
    small_plan = pickle.loads(pickle.dumps(plan))
    small_plan.tile_size = 64
    assert get_bounds(small_plan.preview(np.s_[:, :]).window) == [(128, 192), (192, 256)]


def test_preview_rejects_a_view_outside_the_image(plan):
    with pytest.raises(mrf.InputError, match="out of view"):
        plan.preview(np.s_[400:500, :])
