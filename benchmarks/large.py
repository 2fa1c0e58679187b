"""Measure the memory, time and reproducibility of tiled jobs, on a GeoTIFF of five textures.

    python benchmarks/large.py TEXTURES WORK [scale] [seams] [cluster] [resume] [reduction]
    python benchmarks/large.py CASES WORK photos

TEXTURES holds at least five greyscale PNGs. WORK caches the images, and needs 4 GB. Each job is a
`mrfseg segment`, which trains, segments, and writes the labels as a GeoTIFF. CASES holds a
directory per photo, with image.* and strokes.png; each is segmented whole and in tiles of 256.
"""

import argparse
import json
import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import rasterio
from cases import read_textures
from measure import MRFSEG_COMMAND
from PIL import Image
from rasterio.windows import Window
lazy from distributed import LocalCluster

import napari_mrfseg as mrf
from napari_mrfseg.arrays.windows import iter_tiles
from napari_mrfseg.jobs.api import prepare
from napari_mrfseg.jobs.job import Job
from napari_mrfseg.jobs.sources import Source

DEFAULT_PARTS = ["scale", "seams", "cluster", "resume"]
TINTS = np.array([[1, 1, 0.9], [0.9, 1, 0.9], [1, 0.95, 0.9], [0.95, 1, 1], [0.9, 0.95, 0.9]])
CLASS_COUNT = len(TINTS)
KNOT_SPACING = 256  # pixels between the knots of the noise that defines the regions
KNOT_COUNT = 128
STROKES_PER_CLASS = 8
STROKE_HEIGHT = 8
STROKE_LENGTH = 100
OVERVIEW_FACTORS = [2, 4, 8, 16, 32]
GEOTIFF_PROFILE = {
    "driver": "GTiff",
    "dtype": "uint8",
    "tiled": True,
    "compress": "deflate",
    "zlevel": 1,
    "bigtiff": "if_safer",
    "crs": "EPSG:32612",
    "transform": rasterio.Affine(0.05, 0, 5e5, 0, -0.05, 49e5),
}
TILES_BEFORE_INTERRUPT = 6
POLL_SECONDS = 0.02
SCORING_TILE_SIZE = 2000
PHOTO_TILE_SIZE = 256
SEAM_RADIUS = 8


class InputPaths(NamedTuple):
    image: Path
    strokes: Path


def compute_truth(window):
    """Return regions a few hundred pixels across: the argmax of bilinearly interpolated noise."""
    noise = np.random.default_rng(0).random((CLASS_COUNT, KNOT_COUNT, KNOT_COUNT), np.float32)
    for span in window:
        knots, fractions = np.divmod(np.arange(span.start, span.stop) / KNOT_SPACING, 1)
        lower = noise[:, knots.astype(int)]
        upper = noise[:, knots.astype(int) + 1]
        noise = (lower + (upper - lower) * fractions[:, None].astype(np.float32)).swapaxes(1, 2)
    return (noise.argmax(axis=0) + 1).astype(np.uint8)


def write_image(path, textures_directory, size):
    textures = np.stack(read_textures(textures_directory)[:CLASS_COUNT])
    colours = (textures[..., None] * TINTS[:, None, None]).astype(np.uint8)
    _, height, width = textures.shape
    with rasterio.open(path, "w", count=3, height=size, width=size, **GEOTIFF_PROFILE) as dataset:
        for window in iter_tiles((size, size)):
            rows, cols = np.ogrid[window]
            pixels = colours[compute_truth(window) - 1, rows % height, cols % width]
            dataset.write(pixels.transpose(2, 0, 1), window=Window.from_slices(*window))
        dataset.build_overviews(OVERVIEW_FACTORS)


def write_strokes(path, size):
    """Write STROKES_PER_CLASS strokes of each class, at random positions in the whole image."""
    rng = np.random.default_rng(0)
    remaining_counts = dict.fromkeys(range(1, CLASS_COUNT + 1), STROKES_PER_CLASS)
    with rasterio.open(path, "w", count=1, height=size, width=size, **GEOTIFF_PROFILE) as dataset:
        while any(remaining_counts.values()):
            top, left = rng.integers(size - STROKE_LENGTH, size=2).tolist()
            window = np.s_[top : top + STROKE_HEIGHT, left : left + STROKE_LENGTH]
            stroke = compute_truth(window)
            class_id = stroke[0, 0]
            if (stroke == class_id).all() and remaining_counts[class_id]:
                remaining_counts[class_id] -= 1
                dataset.write(stroke, 1, window=Window.from_slices(*window))


def ensure_inputs(textures_directory, work_directory, size):
    """Return the paths of the image and its strokes, writing them unless they are cached."""
    paths = InputPaths(work_directory / f"image-{size}.tif", work_directory / f"strokes-{size}.tif")
    if not paths.strokes.exists():
        write_image(paths.image, textures_directory, size)
        write_strokes(paths.strokes, size)
    return paths


def run_job(inputs, directory, *options, interrupt=None):
    """Run `mrfseg segment` and return its resource usage.

    `interrupt(process)` is called once, when TILES_BEFORE_INTERRUPT tiles are finished.
    """
    directory.mkdir(exist_ok=True)
    arguments = [inputs.image, "--samples", inputs.strokes, "-o", directory / "labels.tif"]
    start_time = time.perf_counter()
    peak_bytes = 0
    cpu_seconds = 0
    process = psutil.Popen([*MRFSEG_COMMAND, "segment", *arguments, *options])
    while process.poll() is None:
        with suppress(psutil.Error):
            peak_bytes = max(peak_bytes, process.memory_info().rss)
            cpu_times = process.cpu_times()
            cpu_seconds = cpu_times.user + cpu_times.system
        if interrupt and count_tiles(directory) >= TILES_BEFORE_INTERRUPT:
            interrupt(process)
            interrupt = None
        time.sleep(POLL_SECONDS)
    if interrupt:
        raise RuntimeError(
            f"The job exited before {TILES_BEFORE_INTERRUPT} tiles were seen. Increase --side."
        )
    wall_seconds = time.perf_counter() - start_time
    return {"wall s": wall_seconds, "cpu s": cpu_seconds, "peak GB": peak_bytes / 1e9}


def count_tiles(directory):
    return len(list(directory.glob("labels.tif.tiles/*.tile")))


def read_labels(directory):
    with rasterio.open(directory / "labels.tif") as dataset:
        return dataset.read(1)


def compute_accuracy(labels):
    windows = iter_tiles(labels.shape, SCORING_TILE_SIZE)
    return float(np.mean([(labels[window] == compute_truth(window)).mean() for window in windows]))


def find_seams(length, tile_size):
    """Return which of `length` positions are within SEAM_RADIUS of a boundary between tiles."""
    positions = np.arange(length)
    distances = abs((positions + 0.5 + tile_size / 2) % tile_size - tile_size / 2)
    return (distances < SEAM_RADIUS) & (positions >= SEAM_RADIUS)


def compute_agreement(tiled_labels, untiled_labels, tile_size):
    seam_rows, seam_cols = (find_seams(length, tile_size) for length in untiled_labels.shape)
    is_equal = tiled_labels == untiled_labels
    return {
        "agreement": is_equal.mean(),
        f"within {SEAM_RADIUS} px of seams": is_equal[seam_rows[:, None] | seam_cols].mean(),
    }


def print_metrics(title, metrics):
    rounded = {
        name: round(value, 5) if isinstance(value, float) else value
        for name, value in metrics.items()
    }
    print(title, json.dumps(rounded), flush=True)


def report_job(inputs, directory, reduction=1):
    metrics = run_job(inputs, directory, f"--reduction={reduction}")
    labels = read_labels(directory)
    metrics["cpu ns per pixel"] = metrics["cpu s"] / labels.size * 1e9
    metrics["accuracy"] = compute_accuracy(labels)
    print_metrics(f"{len(labels)} px, reduction {reduction}", metrics)


def report_seams(inputs, tiled_labels):
    strokes, _ = mrf.Raster(inputs.strokes).read()
    untiled_labels = mrf.segment(mrf.Raster(inputs.image), samples=strokes).labels
    tile_size = prepare(Source.of(*inputs), None, mrf.Settings()).tile_size
    print_metrics("tiled and untiled", compute_agreement(tiled_labels, untiled_labels, tile_size))


def report_photo(case_directory, job_directory):
    image = mrf.Raster(next(case_directory.glob("image.*")))
    strokes = np.array(Image.open(case_directory / "strokes.png"))
    plan = prepare(Source.of(image, strokes), None, mrf.Settings())
    job = Job(plan, job_directory, tile_size=PHOTO_TILE_SIZE)
    job.run()
    untiled_labels = mrf.segment(image, samples=strokes).labels
    agreement = compute_agreement(job.result().labels[:], untiled_labels, PHOTO_TILE_SIZE)
    print_metrics(case_directory.name, agreement)


def report_cluster(inputs, runs_directory, expected_labels):
    with LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        worker = psutil.Process(cluster.workers[0].pid)
        for title, interrupt in (("cluster", None), ("worker killed", lambda _: worker.kill())):
            directory = runs_directory / title
            option = f"--scheduler={cluster.scheduler_address}"
            run_job(inputs, directory, option, interrupt=interrupt)
            print_metrics(title, {"equal": np.array_equal(read_labels(directory), expected_labels)})


def report_resumed_job(inputs, directory, expected_labels):
    run_job(inputs, directory, interrupt=psutil.Popen.kill)
    tile_count = count_tiles(directory)
    run_job(inputs, directory)
    is_equal = np.array_equal(read_labels(directory), expected_labels)
    print_metrics("resumed", {"tiles kept": tile_count, "equal": is_equal})


def report_synthetic_jobs(arguments, runs_directory):
    small_size = round(arguments.side / 10**0.5)  # a tenth of the pixels
    inputs = ensure_inputs(arguments.textures, arguments.work, small_size)
    report_job(inputs, runs_directory / "local")
    local_labels = read_labels(runs_directory / "local")
    if "scale" in arguments.parts:
        large_inputs = ensure_inputs(arguments.textures, arguments.work, arguments.side)
        report_job(large_inputs, runs_directory / "large")
    if "reduction" in arguments.parts:
        for reduction in (2, 4):
            report_job(inputs, runs_directory / f"reduced-{reduction}", reduction)
    if "seams" in arguments.parts:
        report_seams(inputs, local_labels)
    if "cluster" in arguments.parts:
        report_cluster(inputs, runs_directory, local_labels)
    if "resume" in arguments.parts:
        report_resumed_job(inputs, runs_directory / "killed", local_labels)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("textures", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("parts", nargs="*", choices=[*DEFAULT_PARTS, "reduction", "photos"])
    parser.add_argument("--side", type=int, default=20_000, help="of the large image, in pixels")
    arguments = parser.parse_args()
    arguments.parts = arguments.parts or DEFAULT_PARTS
    runs_directory = arguments.work / "runs"
    shutil.rmtree(runs_directory, ignore_errors=True)
    runs_directory.mkdir(parents=True)
    if arguments.parts == ["photos"]:
        for case_directory in sorted(arguments.textures.iterdir()):
            report_photo(case_directory, runs_directory / case_directory.name)
    else:
        report_synthetic_jobs(arguments, runs_directory)
    shutil.rmtree(runs_directory)


if __name__ == "__main__":
    main()
