"""Tests of continued results on tiles, in saved projects and on the command line."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from corrected_scene import CORRECTED_SAMPLES, FAR_FIELD, IMAGE, NEAR_FIELD, SAMPLES
from geofiles import open_raster, write_raster
from numpy.testing import assert_array_equal

from napari_mrfseg import InputError, Settings, load_project, segment, segment_large
from napari_mrfseg.arrays.run_length import RunLengthArray
from napari_mrfseg.cli import main
from napari_mrfseg.inference.refinement.run import get_refinement
from napari_mrfseg.io.project import Project
from napari_mrfseg.io.project.links import FileReference
from napari_mrfseg.io.project.schema import SavedImage
from napari_mrfseg.jobs.api import prepare
from napari_mrfseg.jobs.job import Job
from napari_mrfseg.jobs.sources import Source


@pytest.fixture(scope="module")
def corrected():
    return segment(IMAGE, samples=CORRECTED_SAMPLES, previous=segment(IMAGE, samples=SAMPLES))


@pytest.fixture(scope="module")
def first_plan():
    return prepare(Source.of(IMAGE, SAMPLES), None, Settings())


def save_project(directory, result, refinement):
    image_path = directory / "image.tif"
    write_raster(image_path, IMAGE)
    image = SavedImage(
        "image",
        FileReference(str(image_path)),
        RunLengthArray.from_array(CORRECTED_SAMPLES),
        refinement=refinement,
    )
    path = directory / "project.mrfseg"
    replace(Project.from_model(result.model), images=(image,)).save(path)
    return path


def test_tiles_match_the_continued_map_in_memory(first_plan, corrected, tmp_path):
    plan = prepare(Source.of(IMAGE, CORRECTED_SAMPLES), None, Settings(), previous=first_plan)
    job = Job(pickle.loads(pickle.dumps(plan)), tmp_path, tile_size=128)
    job.run()
    assert np.mean(job.labels[:, :] != corrected.labels) < 0.002


def test_continued_plan_reuses_the_estimates(first_plan):
    plan = prepare(Source.of(IMAGE, CORRECTED_SAMPLES), None, Settings(), previous=first_plan)
    assert plan.adaptation is first_plan.adaptation


def test_plan_of_another_image_is_rejected(first_plan):
    with pytest.raises(InputError, match="another image"):
        prepare(Source.of(IMAGE[::-1], SAMPLES), None, Settings(), previous=first_plan)


def test_downsampled_result_is_continued_at_its_reduction(tmp_path):
    image, samples, corrected_samples = (
        array.repeat(2, axis=0).repeat(2, axis=1) for array in (IMAGE, SAMPLES, CORRECTED_SAMPLES)
    )
    first = segment_large(image, samples=samples, folder=tmp_path / "first", reduction=2)
    result = segment_large(
        image, samples=corrected_samples, folder=tmp_path / "second", previous=first
    )
    labels = result.labels[::2, ::2]
    assert result.reduction == 2
    assert np.mean(labels[NEAR_FIELD] == 2) > 0.95
    assert np.mean(labels[FAR_FIELD] == 2) < 0.05


@pytest.mark.parametrize("output_name", ["image-labels.tif", ""], ids=["one image", "batch"])
def test_command_reproduces_the_saved_map(corrected, tmp_path, output_name):
    path = save_project(tmp_path, corrected, get_refinement(corrected))
    output_directory = tmp_path / "maps"
    output_directory.mkdir()
    output_path = output_directory / output_name
    main(["segment", str(tmp_path / "image.tif"), "--model", str(path), "-o", str(output_path)])
    with open_raster(output_directory / "image-labels.tif") as file:
        assert_array_equal(file.read(1), corrected.labels)


@pytest.mark.parametrize("boost_origin", [(-1, 0), (0, 10**6)])
def test_step_outside_its_image_is_rejected_on_loading(corrected, tmp_path, boost_origin):
    refinement = get_refinement(corrected)
    steps = (replace(refinement.steps[0], boost_origin=boost_origin),)
    path = save_project(tmp_path, corrected, replace(refinement, steps=steps))
    with pytest.raises(InputError, match="step does not fit its image"):
        load_project(path)


def test_refinement_of_a_removed_class_is_not_saved(corrected, tmp_path):
    refinement = get_refinement(corrected)
    obsolete = refinement.with_model(refinement.model.reporting({2: 7}))
    assert load_project(save_project(tmp_path, corrected, obsolete)).images[0].refinement is None
