import numpy as np

from napari_mrfseg.segmentation.unaries.self_training import sample_by_hash

ITEMS = np.flatnonzero(np.random.default_rng(0).random(5000, np.float32) > 0.5)


def test_stable_sample_is_distinct_and_evenly_spread():
    sample = sample_by_hash(ITEMS, 200, np.random.default_rng(0))
    assert np.isin(sample, ITEMS).all()
    assert len(set(sample)) == 200
    assert np.bincount(sample // 1000).min() > 25


def test_removing_one_item_changes_at_most_one_sample():
    original = sample_by_hash(ITEMS, 200, np.random.default_rng(0))
    changed = sample_by_hash(ITEMS[1:], 200, np.random.default_rng(0))
    assert (original != changed).sum() <= 1
