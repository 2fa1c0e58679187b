import shutil
import subprocess
import sys
from dataclasses import replace
from threading import Event

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import napari_mrfseg as mrf
from napari_mrfseg.jobs.api import prepare
from napari_mrfseg.jobs.job import Job, JobProgress
from napari_mrfseg.jobs.sources import Source

TILE_SIZE = 128
TILE_COUNT = 12
KILLED_JOB_SCRIPT = """
import os
import numpy as np
from napari_mrfseg import Settings
from napari_mrfseg.jobs.api import prepare
from napari_mrfseg.jobs.job import Job
from napari_mrfseg.jobs.sources import Source

plan = prepare(Source.of(*np.load("scene.npz").values()), None, Settings(threads=1))
job = Job(plan, "tiles", tile_size=128)
job.run(progress=lambda progress: progress.finished_count == 4 and os._exit(9))
"""


def run_until(job, finished_count, **options):
    """Run `job`, and stop it once `finished_count` tiles are finished."""
    stop = Event()

    def stop_when_reached(progress):
        if progress.finished_count >= finished_count:
            stop.set()

    assert not job.run(stop=stop, progress=stop_when_reached, **options)
    return job


def count_missing_tiles(job):
    return len(job.store.find_missing_tiles())


def assert_results_equal(actual, expected):
    assert_array_equal(actual.labels, expected.labels)
    assert_array_equal(actual.confidence, expected.confidence)


@pytest.fixture(scope="module")
def stopped_directory(plan, tmp_path_factory):
    directory = tmp_path_factory.mktemp("stopped")
    run_until(Job(plan, directory, tile_size=TILE_SIZE), 3)
    return directory


@pytest.fixture
def stopped_job(plan, stopped_directory, tmp_path):
    """Return a job in `tmp_path` that has at least 3 finished tiles."""
    shutil.copytree(stopped_directory, tmp_path, dirs_exist_ok=True)
    return Job(plan, tmp_path, tile_size=TILE_SIZE)


def test_stopped_job_shows_only_its_finished_tiles(stopped_job, reference_result):
    labels = np.asarray(stopped_job.labels)
    missing_index = stopped_job.store.find_missing_tiles()[0]
    assert labels.any()
    assert not labels[stopped_job.tiling.windows[missing_index]].any()
    assert_array_equal(labels[labels > 0], np.asarray(reference_result.labels)[labels > 0])


def test_stopped_job_has_no_result(stopped_job):
    message = f"not finished: {count_missing_tiles(stopped_job)} of {TILE_COUNT}"
    with pytest.raises(mrf.InputError, match=message):
        stopped_job.result()


def test_stopped_job_resumes_from_its_finished_tiles(stopped_job, plan, reference_result, tmp_path):
    expected_counts = range(TILE_COUNT - count_missing_tiles(stopped_job), TILE_COUNT + 1)
    resumed_job = Job(plan, tmp_path, tile_size=TILE_SIZE)
    reports = []
    assert resumed_job.run(progress=reports.append)
    assert [report.finished_count for report in reports] == list(expected_counts)
    assert reports[0].remaining_seconds is None
    assert reports[1].remaining_seconds > 0
    assert reports[-1].remaining_seconds == 0
    assert_results_equal(resumed_job.result(), reference_result)
    assert_array_equal(stopped_job.labels, reference_result.labels)


def test_killed_job_with_a_truncated_tile_resumes(large_scene, plan, reference_result, tmp_path):
    np.savez(tmp_path / "scene.npz", large_scene.image, large_scene.strokes)
    assert subprocess.run([sys.executable, "-c", KILLED_JOB_SCRIPT], cwd=tmp_path).returncode == 9
    job = Job(plan, tmp_path / "tiles", tile_size=TILE_SIZE)
    assert count_missing_tiles(job) == 8
    tile_path = max((tmp_path / "tiles").glob("*.tile"), key=lambda path: path.stat().st_size)
    tile_path.write_bytes(tile_path.read_bytes()[:-9])
    assert count_missing_tiles(job) == 9
    assert job.run()
    assert_results_equal(job.result(), reference_result)


@pytest.mark.parametrize(
    "changed_input", ["image", "mask", "prior", "paint", "model", "settings", "version"]
)
def test_job_refuses_the_tiles_of_other_inputs(
    large_scene, plan, stopped_job, tmp_path, monkeypatch, changed_input
):
    missing_count = count_missing_tiles(stopped_job)
    image = large_scene.image.copy()
    image[-1, -1] += changed_input == "image"
    strokes = large_scene.strokes.copy()
    strokes[-1, -1] = 300 * (changed_input == "paint")
    if changed_input == "version":
        for module in ("plan", "job"):
            monkeypatch.setattr(f"napari_mrfseg.jobs.{module}.get_code_version", lambda: "other")
    other_plan = prepare(
        Source.of(image, strokes, large_scene.truth != 2 if changed_input == "mask" else None),
        plan.model.reporting({2: 5}) if changed_input == "model" else plan.model,
        mrf.Settings(seed=int(changed_input == "settings")),
        prior=large_scene.truth if changed_input == "prior" else None,
    )
    other_job = Job(other_plan, tmp_path, tile_size=TILE_SIZE)
    assert count_missing_tiles(other_job) == TILE_COUNT
    with pytest.raises(mrf.InputError, match=f"differs in its .*{changed_input}"):
        other_job.run()
    assert count_missing_tiles(stopped_job) == missing_count


def test_restart_deletes_only_tile_files(plan, stopped_job, tmp_path):
    (tmp_path / "mine.tile").write_text("a user's file")
    run_until(Job(plan, tmp_path, tile_size=64), 1, restart=True)
    assert count_missing_tiles(stopped_job) == TILE_COUNT
    assert (tmp_path / "mine.tile").exists()


def test_thread_count_does_not_change_the_fingerprint(plan, tmp_path):
    other = prepare(plan.source, plan.model, replace(plan.settings, threads=1, smoothness=1))
    assert Job(other, tmp_path).store.tile_prefix == Job(plan, tmp_path).store.tile_prefix


@pytest.mark.parametrize(
    ("seconds", "suffix"),
    [
        (None, ""),
        (0.2, ", about 1 s left"),
        (600, ", about 10 min left"),
        (36_000, ", about 10 h left"),
    ],
)
def test_progress_text_uses_a_suitable_time_unit(seconds, suffix):
    assert str(JobProgress(1, 4, seconds)) == f"1 of 4 tiles{suffix}"


def test_cluster_gives_the_local_result_after_losing_a_worker(
    large_scene, plan, reference_result, tmp_path
):
    from distributed import Client, LocalCluster

    source = Source.of(da.from_array(large_scene.image, 100), large_scene.strokes)
    job = Job(prepare(source, plan.model, plan.settings), tmp_path, tile_size=TILE_SIZE)
    options = {"threads_per_worker": 1, "processes": False, "dashboard_address": None}
    with LocalCluster(n_workers=2, host="127.0.0.1", protocol="tcp", **options) as cluster:
        with Client(cluster, set_as_default=False) as client:
            run_until(job, 2, scheduler=client)

        def close_one_worker(progress):
            if progress.finished_count == 6:
                cluster.sync(cluster.workers[0].close)

        assert job.run(scheduler=cluster.scheduler_address, progress=close_one_worker)
        assert len(cluster.scheduler.workers) == 1
    assert_results_equal(job.result(), reference_result)


def test_worker_with_another_code_version_is_refused(plan, tmp_path, monkeypatch):
    monkeypatch.setattr("napari_mrfseg.jobs.job.get_code_version", lambda: "other")
    with pytest.raises(mrf.InputError, match="another version"):
        Job(plan, tmp_path, tile_size=TILE_SIZE).run()


def test_run_rejects_a_scheduler_of_the_wrong_type(plan, tmp_path):
    with pytest.raises(mrf.InputError, match="address or a dask Client"):
        Job(plan, tmp_path).run(scheduler=8786)
