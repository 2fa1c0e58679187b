import csv
from pathlib import Path

import numpy as np
import pytest
import scenes
from geofiles import (
    UTM_TRANSFORM,
    write_boxes,
    write_raster,
)
from numpy.testing import assert_array_equal
from rasterio.transform import Affine

import napari_mrfseg as mrf
from napari_mrfseg.cli import main
from napari_mrfseg.io.image_search import find_images
from napari_mrfseg.jobs.batch.api import LOCK_NAME, OutputExistsError, segment_folder

COMMAND = ["segment", "scans", "--model", "a.mrfseg", "-o", "maps"]
SCENE = scenes.create_coloured_stripes()


@pytest.fixture(scope="module")
def model():
    return mrf.learn(SCENE.image, SCENE.strokes)


@pytest.fixture(autouse=True)
def frames(model, tmp_path, monkeypatch):
    """Write the model, and two frames that overlap by 50 columns. The second is noisy."""
    monkeypatch.chdir(tmp_path)
    model.save("a.mrfseg")
    Path("scans").mkdir()
    write_raster("scans/f2.tif", SCENE.image)
    noise = np.random.default_rng(0).integers(0, 256, SCENE.image.shape, np.uint8)
    noisy_image = np.where(np.arange(90)[:, None, None] < 45, noise, SCENE.image)
    write_raster("scans/f10.tif", noisy_image, UTM_TRANSFORM @ Affine.translation(100, 0))


def read_table(path="maps/cover.csv"):
    with Path(path).open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def get_modification_times():
    return {path.name: path.stat().st_mtime_ns for path in Path("maps").glob("*.tif")}


def test_corrupt_frames_fail_alone_and_a_rerun_segments_only_those(capsys):
    content = Path("scans/f2.tif").read_bytes()
    Path("scans/cut.tif").write_bytes(content[: len(content) // 2])
    Path("scans/empty.tif").touch()
    assert main(COMMAND) == 1
    errors = capsys.readouterr().err.splitlines()
    assert [line.split()[1] for line in errors] == ["cut", "empty", "2"]
    rows = read_table()
    assert [row["kind"] for row in rows] == ["total", "frame", "frame", "failed", "failed"]
    assert [row["name"] for row in rows] == ["All", "f10", "f2", "cut", "empty"]
    assert float(rows[0]["mapped ha"]) == 90 * 250 * 0.25 / 1e4
    assert "lack 2" in rows[0]["note"]
    initial_times = get_modification_times()
    Path("scans/cut.tif").write_bytes(content)
    Path("scans/empty.tif").unlink()
    assert main([*COMMAND, "--threads", "1"]) == 0
    assert initial_times.items() < get_modification_times().items()
    assert "Mapped 3 of 3 frames, 2 of them earlier" in capsys.readouterr().out


def test_frame_equals_the_result_of_segment(model):
    frame = segment_folder("scans/f*.tif", "a.mrfseg", "maps").frames[1]
    expected = mrf.segment(SCENE.image, model)
    assert_array_equal(mrf.Raster(frame.labels).first_band[:], expected.labels)
    assert frame.expected_error_rate == pytest.approx(1 - expected.confidence.mean(), abs=1e-6)


def test_command_line_reuses_the_outputs_of_segment_folder():
    segment_folder("scans/f*.tif", "a.mrfseg", "maps")
    initial_times = get_modification_times()
    initial_rows = read_table()
    assert main(COMMAND) == 0
    assert get_modification_times() == initial_times
    assert read_table() == initial_rows


@pytest.mark.parametrize(
    ("change", "expected_names"),
    [
        ("seed", {"f2", "f10"}),
        ("nodata", {"f2", "f10"}),
        ("model", {"f2", "f10"}),
        ("image", {"f2"}),
        ("map", {"f2"}),
        ("table", set()),
    ],
)
def test_outdated_outputs_are_replaced_only_with_overwrite(change, expected_names):
    segment_folder("scans", "a.mrfseg", "maps")
    options = {}
    match change:
        case "seed" | "nodata":
            options[change] = 7
        case "model":
            mrf.learn(SCENE.image, SCENE.strokes * 2).save("a.mrfseg")
        case "image":
            write_raster("scans/f2.tif", SCENE.image[::-1])
        case "map":
            write_raster("maps/f2-labels.tif", SCENE.image[::-1])
        case "table":
            Path("maps/cover.csv").write_text("mine")
    initial_times = get_modification_times()
    with pytest.raises(OutputExistsError):
        segment_folder("scans", "a.mrfseg", "maps", **options)
    assert get_modification_times() == initial_times
    batch = segment_folder("scans", "a.mrfseg", "maps", overwrite=True, **options)
    assert {frame.name for frame in batch.frames if not frame.skipped} == expected_names


def test_batch_interrupted_between_two_outputs_resumes():
    def interrupt(text, fraction):
        if "confidence" in text:
            raise KeyboardInterrupt

    outputs = {"confidence": "{name}-certainty.tif"}
    with pytest.raises(KeyboardInterrupt):
        segment_folder("scans", "a.mrfseg", "maps", outputs=outputs, progress=interrupt)
    assert list(get_modification_times()) == ["f2-labels.tif"]
    assert len(segment_folder("scans", "a.mrfseg", "maps", outputs=outputs).frames) == 2


def test_outputs_and_sidecars_are_never_inputs():
    options = ["--confidence", "scans/{name}-c.tif", "--picture", "scans/{name}.png"]
    assert main([*COMMAND[:-1], "scans", *options]) == 0
    for name in ("f2.tfw", "._f2.tif", "Thumbs.db"):
        Path("scans", name).touch()
    all_paths = [path for path in Path("scans").iterdir() if not path.name.startswith(".")]
    for pattern in ("scans", "scans/*", "**/*.*", ["scans", "scans/f2.tif"]):
        assert [path.name for path in find_images(pattern)] == ["f2.tif", "f10.tif"]
    assert {path.name for path in find_images(all_paths)} == {"f2.tif", "f10.tif"}
    Path("scans").rename("[1957]")
    assert len(find_images("[1957]/f*")) == len(find_images("[1957]")) == 2
    with pytest.raises(mrf.InputError, match="no images in"):
        find_images("scans/*.tif")


def test_pixels_outside_the_boundary_and_nodata_do_not_affect_the_map():
    write_boxes("boundary.gpkg", [(10, 5, 80, 95)], "EPSG:4326", id=[1])
    options = ["--boundary", "boundary.gpkg", "--nodata", "9", "--overwrite"]
    is_inside = np.zeros((90, 150), bool)
    is_inside[10:80, 5:95] = True
    maps = []
    for outside_value in (0, 255):
        image = np.where(is_inside[..., None], SCENE.image, np.uint8(outside_value))
        image[30:40, 30:40] = 9
        write_raster("scans/f2.tif", image)
        assert main([*COMMAND, *options]) == 0
        maps.append(mrf.Raster("maps/f2-labels.tif").first_band[:])
    assert_array_equal(maps[0] > 0, is_inside & (image != 9).any(axis=2))
    assert_array_equal(*maps)
    assert read_table()[2]["note"] == "All of it is left out."


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--boundary", "far.gpkg"], "lies on any frame"),
        (["--plots", "far.gpkg"], "lies on any frame"),
        (["--plots", "near.gpkg", "--plot-field", "owner"], "has the fields ['id']"),
        (["--plots", "near.gpkg", "--cover", "near.gpkg", "--overwrite"], "is an input"),
        (["--cover", "a.gpkg"], "given plots"),
        (["--confidence", "confidence.tif"], "Put {name}"),
        (["--pixel-size", "0"], "pixel size is 0"),
    ],
)
def test_invalid_options_are_rejected_before_any_output(capsys, options, message):
    write_boxes("far.gpkg", [(900, 900, 950, 950)], id=[1])
    write_boxes("near.gpkg", [(9, 9, 50, 50)], id=[1])
    assert main([*COMMAND, *options]) == 1
    assert message in capsys.readouterr().err
    assert not get_modification_times()


def test_one_sample_file_trains_a_batch_with_a_corrupt_frame():
    Path("scans/empty.tif").touch()
    write_boxes("samples.gpkg", [(50, col, 80, col + 6) for col in (20, 70)], cover=["a", "b"])
    command = ["segment", "scans", "--samples", "samples.gpkg", "-o", "maps"]
    assert main(command) == 1
    initial_times = get_modification_times()
    assert main(command) == 1
    assert (
        get_modification_times() == initial_times
        and len(initial_times) == 2
        and "b ha" in read_table()[0]
    )


def test_pixel_size_gives_areas_for_an_image_without_georeferencing():
    write_raster("scan.tif", SCENE.image, None, None)
    command = ["segment", "scan.tif", *COMMAND[2:5], "map.tif", "--pixel-size", "2"]
    assert main([*command, "--cover", "cover.csv", "--areas", "areas.csv"]) == 0
    assert float(read_table("cover.csv")[0]["mapped ha"]) == 5.4
    assert sum(float(row["hectares"]) for row in read_table("areas.csv")) == pytest.approx(5.4)


@pytest.mark.parametrize(
    ("directory", "outputs"),
    [("maps", None), ("scans/../maps", None), ("other", {"labels": "../maps/{name}.tif"})],
)
def test_second_batch_in_the_same_directory_is_refused(directory, outputs):
    refusals = []

    def start_second_batch(frame):
        with pytest.raises(mrf.InputError, match="Another batch is running") as refusal:
            segment_folder("scans", "a.mrfseg", directory, outputs=outputs, overwrite=True)
        refusals.append(refusal)

    first = segment_folder("scans/f2.tif", "a.mrfseg", "maps", on_frame=start_second_batch)
    assert (len(first.frames), len(refusals)) == (1, 1)
    assert list(get_modification_times()) == ["f2-labels.tif"]


def test_lock_file_of_killed_batch_does_not_block():
    Path("maps").mkdir()
    Path("maps", LOCK_NAME).touch()
    assert len(segment_folder("scans/f2.tif", "a.mrfseg", "maps").frames) == 1
    assert not Path("maps", LOCK_NAME).exists()


def test_progress_rises_through_the_stages_of_each_frame():
    reports = []
    segment_folder("scans", "a.mrfseg", "maps", progress=lambda *report: reports.append(report))
    fractions = [fraction for text, fraction in reports if " of 2, " in text]
    assert fractions == sorted(fractions)
    assert {fraction for text, fraction in reports if "Writing" in text} == {0.4, 0.9}
