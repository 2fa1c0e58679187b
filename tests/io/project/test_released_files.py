"""Files that released versions wrote must open with every stored value."""

import io
import json
import math
import zipfile
from pathlib import Path

import numpy as np
import pytest
import scenes
from numpy.testing import assert_array_equal

import napari_mrfseg as mrf
from napari_mrfseg.io.project import loading

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "saved"


def read_stored_values(path):
    """Return each scalar and array of a file by its JSON path, without using the package."""
    values = {}
    with zipfile.ZipFile(path) as file:

        def visit(value, json_path):
            if isinstance(value, dict | list):
                for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                    visit(item, f"{json_path}/{key}")
            elif str(value).endswith(".npy"):
                values[json_path] = np.load(io.BytesIO(file.read(value)))
            elif value is not None:
                values[json_path] = value

        visit(json.loads(file.read("project.json")), "")
    return values


@pytest.fixture(autouse=True)
def forbid_retraining(monkeypatch):
    monkeypatch.setattr(loading, "_retrain_classifiers", lambda *_: pytest.fail("retrained"))


@pytest.mark.parametrize(
    "path", sorted(FIXTURE_DIRECTORY.glob("*.mrfseg")), ids=lambda path: path.stem
)
def test_every_stored_value_survives_loading_and_saving(path, tmp_path):
    mrf.load_project(path).save(tmp_path / "copy.mrfseg")
    actual = read_stored_values(tmp_path / "copy.mrfseg")
    expected = read_stored_values(path)
    del expected["/version"]
    for json_path, value in expected.items():
        assert_array_equal(actual[json_path], value, json_path, strict=True)


def test_version_1_settings_and_classes_have_their_meaning():
    project = mrf.load_project(FIXTURE_DIRECTORY / "version-1-trained.mrfseg")
    settings = project.settings
    assert project.legend[2] == ("Forêt, dense", "#009e73")
    assert (settings.method, settings.smoothness, settings.sweeps) == ("paper", 0.5, 12)
    assert (settings.seed, settings.border, settings.margin) == (3, False, 5)
    assert (settings.borders, settings.costs) == ({(2, 300): math.inf}, {(300, 2): 4})
    assert (project.model.reports, project.model.reduction) == ({7: 2}, 2)
    assert (project.bands, project.resolution) == ((1,), 0.5)


def test_version_1_annotations_have_their_meaning():
    image = mrf.load_project(FIXTURE_DIRECTORY / "version-1-trained.mrfseg").images[0]
    assert (image.strokes.lazy_array[10, 10], image.strokes.lazy_array[10, 240]) == (2, 300)
    assert image.corrections.lazy_array[100, 20] == 301
    assert image.left_out.lazy_array[200, 200] == 1


def test_version_1_manual_model_has_its_fields():
    model = mrf.load_model(FIXTURE_DIRECTORY / "version-1-manual.mrfseg")
    assert model.palette.values.ravel().tolist() == [10, 60, 110, 160]
    assert_array_equal(model.fields[300].singles, mrf.Field.auto_binomial(4, -0.5, 0.25).singles)
    assert_array_equal(model.label_field.pairs, mrf.Field.potts(2, 2.0).pairs)


def test_version_1_model_maps_its_image():
    image, truth, _ = scenes.create_two_textures((32, 64), (2, 300))
    model = mrf.load_model(FIXTURE_DIRECTORY / "version-1.mrfseg")
    assert (mrf.segment(image, model).labels == truth).mean() > 0.85
