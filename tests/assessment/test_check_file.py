import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from napari_mrfseg import InputError, draw_check, load_check, save_check

LABELS = np.repeat([[0] + [1] * 20 + [2] * 20], 30, axis=0)


@pytest.fixture(scope="module")
def sample():
    sample = draw_check(LABELS, 100, pixel_area=100)
    sample.answers[:] = sample.strata[::-1]
    return sample


@pytest.fixture
def path(tmp_path, sample):
    save_check(tmp_path / "check.json", sample)
    return tmp_path / "check.json"


def edit_content(path, changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    return path


def test_every_attribute_survives_saving(path, sample):
    for name, value in vars(load_check(path)).items():
        assert_array_equal(value, getattr(sample, name))


@pytest.mark.parametrize(
    "changes", [{"shape": [2, 2]}, {"points": []}, {"area": {"1": 1}}, {"fingerprint": "../x"}]
)
def test_invalid_value_is_rejected(path, changes):
    with pytest.raises(InputError, match="damaged"):
        load_check(edit_content(path, changes))


def test_truncated_file_is_rejected(path):
    path.write_text(path.read_text()[:99])
    with pytest.raises(InputError, match="damaged"):
        load_check(path)


def test_other_json_is_rejected(path):
    path.write_text("[]")
    with pytest.raises(InputError, match="damaged"):
        load_check(path)


def test_newer_version_is_rejected(path):
    with pytest.raises(InputError, match="newer"):
        load_check(edit_content(path, {"version": 2}))
