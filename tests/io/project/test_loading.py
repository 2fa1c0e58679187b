import io
import json
import math
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import scenes
from numpy.testing import assert_array_equal

import napari_mrfseg as mrf
from napari_mrfseg.io.project import FORMAT_VERSION, Project

KILLED_SAVE_SCRIPT = """
import os, sys, numpy as np, napari_mrfseg as mrf
model = mrf.load_model(sys.argv[1])
np.lib.format.write_array = lambda *_, **__: os._exit(9)
model.save(sys.argv[1])
"""


@pytest.fixture
def model_path(model, tmp_path):
    model.save(tmp_path / "model.mrfseg")
    return tmp_path / "model.mrfseg"


def read_members(path):
    with zipfile.ZipFile(path) as file:
        return {name: file.read(name) for name in file.namelist()}


def read_index(path):
    return json.loads(read_members(path)["project.json"])


def write_sibling(path, members):
    sibling_path = path.with_name("edited.mrfseg")
    with zipfile.ZipFile(sibling_path, "w") as file:
        for name, data in members.items():
            file.writestr(name, data)
    return sibling_path


def edit_index(path, **changes):
    index = read_index(path) | changes
    return write_sibling(path, read_members(path) | {"project.json": json.dumps(index)})


def encode_array(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def test_loaded_model_gives_identical_results(model, model_path):
    image = scenes.create_two_textures(seed=1).image
    expected = mrf.segment(image, model)
    actual = mrf.segment(image, mrf.load_model(model_path))
    assert_array_equal(actual.labels, expected.labels)
    assert_array_equal(actual.confidence, expected.confidence)


def test_manual_model_and_settings_survive_saving(tmp_path):
    fields = [mrf.Field.potts(4, strength) for strength in (1, -1, 0)]
    model = mrf.Model.from_fields(fields, mrf.Field.potts(3, 2)).reporting({3: 7})
    settings = mrf.Settings(borders={(1, 2): math.inf}, smoothness=2)
    Project.from_model(model, settings=settings).save(tmp_path / "manual.mrfseg")
    project = mrf.load_project(tmp_path / "manual.mrfseg")
    assert project.settings.borders == {(1, 2): math.inf}
    assert project.settings.smoothness == 2
    assert project.model.classes == (1, 2, 7)
    assert_array_equal(project.model.label_field.pairs, model.label_field.pairs)


def test_model_of_another_learner_is_retrained_with_its_level_count(tmp_path, scene):
    path = tmp_path / "model.mrfseg"
    mrf.learn(scene.image, scene.strokes, levels=4).reporting({1: 1}).save(path)
    stored_model = read_index(path)["model"] | {"evidence": {"new": 3}}
    with pytest.warns(UserWarning, match="retrained"):
        model = mrf.load_model(edit_index(path, learner="0", model=stored_model))
    assert model.reports == {1: 1}
    assert len(model.palette.values) == 4
    assert (mrf.segment(scene.image, model).labels == scene.truth).mean() > 0.95


@pytest.mark.parametrize("part", ["project", "model"])
def test_unknown_key_is_rejected(model_path, part):
    stored_part = read_index(model_path)[part] | {"renamed": 1}
    with pytest.raises(mrf.InputError, match="unknown key 'renamed'"):
        mrf.load_project(edit_index(model_path, **{part: stored_part}))


def test_every_array_with_an_invalid_shape_or_dtype_is_rejected(model_path):
    """A new array in a model fails here until its `Key` declares its shape."""
    members = read_members(model_path)
    accepted_names = []
    for name in [name for name in members if name.endswith(".npy")]:
        array = np.load(io.BytesIO(members[name]))
        variants = [np.delete(array, 0, axis) for axis in range(array.ndim) if array.shape[axis]]
        variants += [array[None], np.full(array.shape, np.nan, np.float32), np.array([print])]
        for variant in variants:
            try:
                mrf.load_model(write_sibling(model_path, members | {name: encode_array(variant)}))
            except mrf.InputError:
                continue
            accepted_names.append(name)
    # Any number of examples is valid.
    assert [name for name in accepted_names if not name.endswith("/examples.npy")] == []


def test_newer_version_is_rejected(model_path):
    with pytest.raises(mrf.InputError, match="newer version"):
        mrf.load_model(edit_index(model_path, version=FORMAT_VERSION + 1, project=None))


def test_missing_file_is_named(tmp_path):
    with pytest.raises(mrf.InputError, match=r"Cannot read .*absent\.mrfseg"):
        mrf.load_model(tmp_path / "absent.mrfseg")


def test_array_header_with_a_false_size_is_rejected(model_path):
    buffer = io.BytesIO()
    header = {"descr": "<f8", "fortran_order": False, "shape": (10**12,)}
    np.lib.format.write_array_header_1_0(buffer, header)
    members = read_members(model_path) | {"model/palette/low.npy": buffer.getvalue()}
    with pytest.raises(mrf.InputError, match="not of the size"):
        mrf.load_model(write_sibling(model_path, members))


@pytest.mark.parametrize("corruption", ["empty", "truncated", "overwritten"])
def test_corrupt_file_is_rejected(model_path, corruption):
    data = model_path.read_bytes()
    middle = len(data) // 2
    variants = {
        "empty": b"",
        "truncated": data[:-99],
        "overwritten": data[:middle] + b"\xff\0" * 99 + data[middle + 198 :],
    }
    model_path.write_bytes(variants[corruption])
    with pytest.raises(mrf.InputError, match="is damaged"):
        mrf.load_model(model_path)


def test_process_killed_while_saving_leaves_the_previous_file(model_path):
    expected = model_path.read_bytes()
    assert subprocess.run([sys.executable, "-c", KILLED_SAVE_SCRIPT, model_path]).returncode == 9
    assert model_path.read_bytes() == expected
