import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import rasterio
from geofiles import UTM_TRANSFORM, write_raster
from numpy.testing import assert_array_equal
from PIL import Image
from rasterio.transform import Affine

import napari_mrfseg as mrf
from napari_mrfseg.cli import main
from napari_mrfseg.jobs.job import Job

INPUTS = ["photo.tif", "--samples", "strokes.png"]
COMMAND = ["segment", *INPUTS, "-o", "map.tif"]
SINGLE_WINDOW_LIMIT = "napari_mrfseg.images.windowed_image.MAX_SINGLE_WINDOW_PIXELS"


def read_labels(path):
    return mrf.Raster(path).first_band[:]


def test_outputs_match_python_api_on_image_grid(stripes):
    assert main([*COMMAND, "--confidence", "confidence.tif"]) == 0
    expected = mrf.segment(stripes.image, samples=stripes.strokes, mask=stripes.image.any(axis=2))
    with rasterio.open("map.tif") as labels, rasterio.open("confidence.tif") as confidence:
        assert (labels.crs.to_epsg(), labels.transform, labels.nodata) == (32612, UTM_TRANSFORM, 0)
        assert labels.colormap(1)[1] == (0xE6, 0x9F, 0, 255)
        assert_array_equal(labels.read(1), expected.labels)
        assert_array_equal(confidence.read(1), expected.confidence)


def test_georeferenced_samples_are_aligned_to_image(stripes):
    cropped_strokes = stripes.strokes[20:, 10:].astype(np.uint16) * 100
    write_raster("crop.tif", cropped_strokes, UTM_TRANSFORM @ Affine.translation(10, 20))
    assert main(["segment", "photo.tif", "--samples", "crop.tif", "-o", "map.tif"]) == 0
    assert (read_labels("map.tif") == 100 * stripes.truth)[5:].mean() > 0.97


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--samples", "absent.png"], "Cannot read absent.png"),
        (["--samples", "small.png"], "90 × 150 pixels and small.png is 7 × 9"),
        (["--samples", "photo.tif"], "over 64 different"),
        (["-o", "photo.tif", "--overwrite"], "is an input"),
        (["--picture", "small.png"], "--overwrite"),
        (["-o", "map.jpg"], "End its name with .tif"),
        (["-o", "absent/map.tif"], "does not exist"),
        (["--confidence", "map.tif"], "same name"),
        (["--seed", "-1"], "seed is -1"),
    ],
)
def test_invalid_input_prints_one_line_and_changes_no_file(
    stripes, tmp_path, capsys, arguments, message
):
    Image.new("L", (9, 7)).save("small.png")
    original_files = {path: path.read_bytes() for path in tmp_path.iterdir()}
    command = ["segment", "photo.tif", "-o", "map.tif"] if "--samples" in arguments else COMMAND
    assert main([*command, *arguments]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == original_files


def test_labels_do_not_depend_on_dtype_or_band_order(stripes):
    image = stripes.image
    label_maps = []
    for pixels in (image, image * np.uint16(257), image[..., ::-1] / np.float32(255)):
        write_raster("photo.tif", pixels, nodata=0, interleave="band")
        assert main([*COMMAND, "--overwrite"]) == 0
        label_maps.append(read_labels("map.tif"))
    for labels in label_maps[1:]:
        assert (labels == label_maps[0]).mean() >= 0.98


@pytest.fixture
def foreign_tiles(stripes):
    """Create a tile directory from a run with other inputs."""
    directory = Path("map.tif.tiles")
    directory.mkdir()
    (directory / f"{'0' * 24}-0-0.tile").touch()
    return directory


def test_tiles_of_another_run_are_not_replaced(foreign_tiles, monkeypatch):
    monkeypatch.setattr(SINGLE_WINDOW_LIMIT, 100)
    assert main(COMMAND) == 1
    assert len(list(foreign_tiles.glob("*.tile"))) == 1


def test_restarted_tiled_run_matches_in_memory_run_and_deletes_tiles(foreign_tiles, monkeypatch):
    assert main(["segment", *INPUTS, "-o", "in-memory.tif"]) == 0
    assert main(["learn", *INPUTS, "-o", "a.mrfseg"]) == 0
    monkeypatch.setattr(SINGLE_WINDOW_LIMIT, 100)
    assert main([*COMMAND, "--model", "a.mrfseg", "--probabilities", "p.tif", "--restart"]) == 0
    assert (read_labels("map.tif") == read_labels("in-memory.tif")).mean() > 0.99
    assert not foreign_tiles.exists()


def test_interrupted_run_resumes_on_cluster(stripes, monkeypatch):
    from distributed import LocalCluster

    monkeypatch.setattr(SINGLE_WINDOW_LIMIT, 100)
    monkeypatch.setattr("napari_mrfseg.jobs.plan.Plan.tile_size", 64)
    assert main(["segment", *INPUTS, "-o", "uninterrupted.tif"]) == 0
    run_job = Job.run

    def replace_progress(callback):
        monkeypatch.setattr(
            Job, "run", lambda job, **options: run_job(job, **options | {"progress": callback})
        )

    def interrupt_after_two_tiles(progress):
        if progress.finished_count >= 2:
            raise KeyboardInterrupt

    replace_progress(interrupt_after_two_tiles)
    assert main(COMMAND) == 130
    assert not Path("map.tif").exists()
    stored_tile_count = len(list(Path("map.tif.tiles").glob("*.tile")))

    finished_counts = []
    replace_progress(lambda progress: finished_counts.append(progress.finished_count))
    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        processes=False,
        host="127.0.0.1",
        protocol="tcp",
        dashboard_address=None,
    ) as cluster:
        assert main([*COMMAND, "--scheduler", cluster.scheduler_address]) == 0
        assert any(worker.state.executed_count for worker in cluster.workers.values())
    assert 2 <= stored_tile_count <= finished_counts[0] < finished_counts[-1]
    assert_array_equal(read_labels("map.tif"), read_labels("uninterrupted.tif"))


def test_small_image_imports_neither_dask_nor_qt(stripes):
    code = f"import sys, napari_mrfseg.cli as cli; cli.main({COMMAND}); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"dask", "qtpy", "napari", "numba"} & set(modules) == {"numba"}
