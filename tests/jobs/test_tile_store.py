import shutil

import pytest

import napari_mrfseg as mrf
from napari_mrfseg.jobs.job import Job


def test_directory_is_locked_while_a_job_runs(plan, tmp_path):
    job = Job(plan, tmp_path)
    with (
        job.store.open_for_writing(False),
        pytest.raises(mrf.InputError, match="Another job is running"),
    ):
        Job(plan, tmp_path).run(restart=True)


def test_insufficient_disk_space_is_reported_before_any_tile(plan, tmp_path):
    with pytest.raises(mrf.InputError, match="MB is free"):
        Job(plan, tmp_path).run(reserved_bytes=shutil.disk_usage(tmp_path).total)
    assert not list(tmp_path.glob("*.tile"))


def test_file_in_place_of_the_directory_is_refused(plan, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(mrf.InputError, match="Cannot keep tiles"):
        Job(plan, tmp_path / "file").run()


def test_discarded_result_cannot_be_read(plan, tmp_path):
    job = Job(plan, tmp_path / "tiles")
    job.run()
    result = job.result()
    result.discard()
    assert not (tmp_path / "tiles").exists()
    with pytest.raises(mrf.InputError, match="gone"):
        result.labels[0, 0]
