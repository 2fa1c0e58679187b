"""Segment forty simulated scans from the dock and the command line, and verify the areas with GDAL.

Run: python benchmarks/survey.py WORK [--only-make]
WORK is a new directory. The frames are overlapping greyscale crops of the sample airphoto, each
with its own exposure, grain and border; one file is truncated. It needs a display and GDAL's
command-line tools.
"""

import argparse
import csv
import os
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import suppress
from itertools import batched
from pathlib import Path

import numpy as np
import psutil
import rasterio
import shapely
from measure import MRFSEG_COMMAND
from rasterio.transform import Affine
lazy import napari
lazy from qtpy.QtCore import QEvent

import napari_mrfseg as mrf
from napari_mrfseg.demos import yellowstone

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from geofiles import UTM_CRS, UTM_TRANSFORM, write_features, write_raster
from scans import add_film_border, add_grain, apply_exposure

FRAME_COUNT = 40
FRAME_SIZE = 1000
BORDER_WIDTH = 30
TRUNCATED_FRAME_NUMBER = 17  # frames are numbered from 1
ANNOTATED_FRAMES = ("frame-1", "frame-2")
PLOT_COUNT = 25
PLOT_VERTEX_COUNT = 7
PLOT_SIGMA = 90  # pixels from a plot's centre to its vertices
PIXEL_SIZE = UTM_TRANSFORM.a  # metres
PIXELS_PER_HECTARE = 10_000 / PIXEL_SIZE**2
SEGMENT_DEGREES = 1e-5  # about one metre
FRAMES_PER_GROUP = 10
POLL_SECONDS = 0.02


def write_inputs(directory):
    """Write scans/ and plots.gpkg, and return each frame's strokes by name."""
    photo, strokes = yellowstone.load()
    rng = np.random.default_rng(0)
    (directory / "scans").mkdir(parents=True)
    max_origin = np.subtract(strokes.shape, FRAME_SIZE)
    frame_strokes = {}
    for number in range(1, FRAME_COUNT + 1):
        top, left = max_origin // 2 if number == 1 else rng.integers(0, max_origin)
        window = np.s_[top : top + FRAME_SIZE, left : left + FRAME_SIZE]
        grey = photo[window].mean(axis=2)
        exposed = apply_exposure(grey, gamma=rng.uniform(0.7, 1.4), corner_loss=0.4)
        frame = add_grain(exposed, rng, grain=rng.uniform(2, 5))
        scan, _, _ = add_film_border(frame, rng, [BORDER_WIDTH] * 4)
        transform = UTM_TRANSFORM @ Affine.translation(left - BORDER_WIDTH, top - BORDER_WIDTH)
        path = write_raster(directory / f"scans/frame-{number}.tif", scan, transform)
        if number == TRUNCATED_FRAME_NUMBER:
            os.truncate(path, FRAME_SIZE**2 // 2)
        frame_strokes[path.stem] = np.pad(strokes[window], BORDER_WIDTH)
    centres = rng.random((PLOT_COUNT, 1, 2)) * strokes.shape[::-1]
    vertices = centres + rng.normal(0, PLOT_SIGMA, (PLOT_COUNT, PLOT_VERTEX_COUNT, 2))
    write_features(
        directory / "plots.gpkg",
        shapely.convex_hull(shapely.multipoints(vertices)),
        {"plot": np.arange(1, PLOT_COUNT + 1)},
        crs="EPSG:4326",
        geometry_type="Polygon",
        dataset_options={"VERSION": "1.2"},
    )
    return frame_strokes


class MemoryLog:
    """The peak RSS of a process, by frame number."""

    def __init__(self, process):
        self._process = process
        self._peak_bytes = defaultdict(int)

    def record(self, frame_number):
        rss = self._process.memory_info().rss
        self._peak_bytes[frame_number] = max(self._peak_bytes[frame_number], rss)

    def print_peaks(self):
        peaks = [
            round(max(self._peak_bytes[number] for number in numbers) / 1e6)
            for numbers in batched(range(1, FRAME_COUNT + 1), FRAMES_PER_GROUP, strict=False)
        ]
        print(f"  Peak MB per {FRAMES_PER_GROUP} frames: {peaks}")


def annotate_frames(survey, frame_strokes):
    workspace = survey.workspace
    for name in ANNOTATED_FRAMES:
        survey.show(name)
        survey.wait()
        strokes = frame_strokes[name]
        for class_id in np.unique(strokes)[1:].tolist():
            if class_id not in workspace.classes:
                workspace.add_class(class_id=class_id)
            workspace.paint(class_id).data_setitem(np.nonzero(strokes == class_id), class_id)


def browse_frames(survey):
    application = napari.qt.get_qapp()
    memory_log = MemoryLog(psutil.Process())
    for number in range(1, FRAME_COUNT + 1):
        if number == TRUNCATED_FRAME_NUMBER:
            continue
        survey.show(number - 1)
        survey.wait()
        application.processEvents()
        application.sendPostedEvents(None, QEvent.Type.DeferredDelete)  # as an event loop would
        memory_log.record(number)
    print("Opening each frame in turn:")
    memory_log.print_peaks()


def run_dock(directory, frame_strokes):
    """Write dock/ and survey.mrfseg."""
    viewer = napari.Viewer()
    _, dock = viewer.window.add_plugin_dock_widget("napari-mrfseg", "Survey")
    survey = dock.controller
    survey.add(directory / "scans")
    annotate_frames(survey, frame_strokes)
    memory_log = MemoryLog(psutil.Process())

    def record_memory():
        memory_log.record(sum(frame.batch_result is not None for frame in survey.frames))

    survey.status_changed.connect(record_memory)
    survey.set_plots(directory / "plots.gpkg")
    survey.run(directory / "dock")
    print("Dock:", survey.wait())
    memory_log.print_peaks()
    workspace = mrf.workspace(viewer)
    workspace.save(directory / "survey.mrfseg")
    workspace.wait()
    browse_frames(survey)
    viewer.close()


def run_command_line(directory):
    """Write cli/ with the model in survey.mrfseg."""
    arguments = ["scans", "--model=survey.mrfseg", "--plots=plots.gpkg", "-o", "cli"]
    process = psutil.Popen([*MRFSEG_COMMAND, "segment", *arguments], cwd=directory)
    memory_log = MemoryLog(process)
    cpu_seconds = 0
    while process.poll() is None:
        with suppress(psutil.Error):
            memory_log.record(len(list(directory.glob("cli/*.tif"))))
            cpu_times = process.cpu_times()
            cpu_seconds = cpu_times.user + cpu_times.system
        time.sleep(POLL_SECONDS)
    print(f"Command line: exit status {process.returncode}, {cpu_seconds:.0f} s of CPU time")
    memory_log.print_peaks()


def read_cover_table(output_directory):
    """Return the rows of cover.csv, except those of failed frames."""
    with (output_directory / "cover.csv").open(encoding="utf-8-sig") as file:
        return [row for row in csv.DictReader(file) if row["kind"] != "failed"]


def compare_interfaces(dock_directory, cli_directory):
    matches = [
        path.read_bytes() == (cli_directory / path.name).read_bytes()
        for path in dock_directory.glob("*.tif")
    ]
    print(f"{sum(matches)} of {len(matches)} maps equal")
    print("Tables equal:", read_cover_table(dock_directory) == read_cover_table(cli_directory))


def run_tool(directory, command):
    subprocess.run(list(map(str, command)), cwd=directory, check=True, stdout=subprocess.DEVNULL)


def rasterize_plot(directory, name, bounds):
    """Return the mask of the plot `name` of utm.gpkg, on the grid that fills `bounds`."""
    path = directory / f"plot-{name}.tif"
    selection = ["-burn", 1, "-where", f"plot = {name}"]
    grid = ["-te", *bounds, "-tr", PIXEL_SIZE, PIXEL_SIZE, "-ot", "Byte"]
    run_tool(directory, ["gdal_rasterize", *selection, *grid, "utm.gpkg", path])
    with rasterio.open(path) as dataset:
        return dataset.read(1) > 0


def compare_with_gdal(directory):
    """Recount the total and each plot on a mosaic that has the most confident frame on top."""
    rows = read_cover_table(directory / "cli")
    map_paths = [f"cli/{row['name']}-labels.tif" for row in rows if row["kind"] == "frame"]
    run_tool(directory, ["gdalbuildvrt", "mosaic.vrt", *map_paths])
    with rasterio.open(directory / "mosaic.vrt") as mosaic:
        labels = mosaic.read(1)
        bounds = mosaic.bounds
    # An edge that is straight in degrees is curved in UTM, so it is densified first.
    options = ["-segmentize", SEGMENT_DEGREES, "-t_srs", UTM_CRS]
    run_tool(directory, ["ogr2ogr", *options, "utm.gpkg", "plots.gpkg"])
    difference_count = 0
    pixel_count = 0
    for row in rows:
        if row["kind"] == "total":
            zone_labels = labels.ravel()
        elif row["kind"] == "plot":
            zone_labels = labels[rasterize_plot(directory, row["name"], bounds)]
        else:
            continue
        _, *class_hectares = (float(value) for name, value in row.items() if name.endswith(" ha"))
        actual = np.rint(np.multiply(class_hectares, PIXELS_PER_HECTARE)).astype(int)
        expected = np.bincount(zone_labels, minlength=len(actual) + 1)[1:]
        difference_count += abs(expected - actual).sum()
        pixel_count += expected.sum()
    print(
        f"Against GDAL: {difference_count} of {pixel_count:,} pixels differ, "
        f"over the total and {PLOT_COUNT} plots"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--only-make", action="store_true", help="only write the frames and plots")
    arguments = parser.parse_args()
    directory = arguments.work.absolute()
    frame_strokes = write_inputs(directory)
    if arguments.only_make:
        return
    os.environ["MRFSEG_RECOVERY"] = str(directory / "recovery")
    run_dock(directory, frame_strokes)
    run_command_line(directory)
    compare_interfaces(directory / "dock", directory / "cli")
    compare_with_gdal(directory)


if __name__ == "__main__":
    main()
