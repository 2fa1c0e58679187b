"""A check file that was written by the release of format version 1 loads with equal values."""

import json
from pathlib import Path

import numpy as np

import napari_mrfseg as mrf

PATH = Path(__file__).parents[1] / "io" / "saved" / "check-version-1.json"


def test_version_1_loads_with_equal_values():
    check = mrf.load_check(PATH)
    assert check.points.T.tolist() == [[2, 7, 3, 4, 6, 5, 8, 4], [11, 2, 9, 3, 6, 5, 0, 8]]
    assert check.strata.tolist() == [300, 2, 300, 2, 2, 2, 2, 300]
    assert check.answers.tolist() == [2, 300, 2, 300, 2, -1, -2, 0]
    assert check.area == {2: 18.0, 300: 9.0}
    assert check.trained_area == {2: 2.0, 300: 1.0}
    assert check.area_unit == "m²"
    assert check.shape == (10, 12)
    assert check.fingerprint == "07f6eec1c510823468aeba02"


def test_saving_keeps_every_key_and_value_of_version_1(tmp_path):
    mrf.save_check(tmp_path / "check.json", mrf.load_check(PATH))
    assert json.loads((tmp_path / "check.json").read_bytes()) == json.loads(PATH.read_bytes())


def test_same_map_has_the_fingerprint_and_points_of_version_1():
    """The dock finds earlier answers by fingerprint and by position."""
    labels = np.repeat([[2] * 8 + [300] * 4], 10, axis=0)
    samples = np.zeros_like(labels)
    samples[0] = labels[0]
    check = mrf.draw_check(labels, 8, samples=samples)
    stored = mrf.load_check(PATH)
    assert check.fingerprint == stored.fingerprint
    assert check.points.tolist() == stored.points.tolist()
