"""Measure a live update's latency in the real window, from mouse release to map, against a forest.

Run: python benchmarks/live.py CASES FOREST.py [--quality]
CASES holds `SET/NAME/{image.*, strokes.png, truth.png}`; those of 1024 × 1024 are timed. FOREST.py
defines `probabilities(image, strokes)`. Without a display, start it with `xvfb-run -a`.
`--quality` instead compares the accuracy of live updates and fresh runs on all RGB aerial cases.
"""

import argparse
import os
import runpy
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter, thread_time
from typing import NamedTuple

import napari
import numpy as np
from cases import read_cases
from measure import print_table
from napari.components import ViewerModel
from qtpy.QtCore import QEventLoop, QPoint, Qt, QTimer
from qtpy.QtTest import QTest
from scipy import ndimage

import napari_mrfseg as mrf

TIMED_SHAPE = (1024, 1024)
WINDOW_SIZE = (1366, 768)
CORRECTION_COUNT = 5
BRUSH_SIZE = 16
TICK_MILLISECONDS = 2
IDLE_SECONDS = 0.3
LATENCY_HEADER = (
    "Case",
    "Forest",
    "First map",
    "Ratio",
    "Final map",
    "Ratio",
    "Stall",
    "Worst stall",
    "Stall, CPU",
    "Redraw",
)


class UpdateTimes(NamedTuple):
    """The durations of one live update, in seconds."""

    first_map: float
    final_map: float
    stall: float  # the longest interval between iterations of the event loop
    cpu_stall: float  # the same in the main thread's CPU time
    redraw: float  # the stall when napari redraws the map, with no task running


def create_live_workspace(viewer, case):
    """Add the image and strokes of `case`, turn on live updates, and wait for the first map."""
    viewer.add_image(case.image, rgb=True)
    workspace = mrf.workspace(viewer)
    for class_id in np.unique(case.strokes)[1:].tolist():
        workspace.add_class(class_id=class_id)
    viewer.layers["Strokes"].data[:] = case.strokes
    viewer.layers["Strokes"].brush_size = BRUSH_SIZE
    workspace.live.on = True
    workspace.wait()
    return workspace


def find_largest_error(case, labels):
    """Return the innermost (row, col) of the largest misclassified region, and its true class."""
    distances = {}
    for class_id in np.unique(case.strokes)[1:].tolist():
        is_error = (case.truth == class_id) & (labels != class_id)
        distances[class_id] = ndimage.distance_transform_cdt(np.pad(is_error, 1))[1:-1, 1:-1]
    class_id = max(distances, key=lambda key: distances[key].max())
    return np.array(np.unravel_index(distances[class_id].argmax(), labels.shape)), class_id


def read_clocks():
    return np.array([perf_counter(), thread_time()])


def run_event_loop(is_finished):
    """Run Qt's event loop until `is_finished()`. Return its longest stall: wall and CPU seconds."""
    loop = QEventLoop()
    tick_times = [read_clocks()]

    def on_tick():
        tick_times.append(read_clocks())
        if is_finished():
            loop.quit()

    timer = QTimer(interval=TICK_MILLISECONDS)
    timer.timeout.connect(on_tick)
    timer.start()
    loop.exec()
    timer.stop()
    return np.diff(tick_times, axis=0).max(axis=0)


def run_idle_loop(seconds=IDLE_SECONDS):
    deadline = perf_counter() + seconds
    return run_event_loop(lambda: perf_counter() > deadline)


def time_correction(viewer, workspace, case):
    """Click on the largest error with the brush, and return the `UpdateTimes`."""
    position, class_id = find_largest_error(case, workspace.result.labels)
    workspace.paint(class_id)
    canvas = viewer.window._qt_viewer.canvas.native
    camera = viewer.scene.camera
    y_offset, x_offset = np.rint((position - camera.center[1:]) * camera.zoom).astype(int).tolist()
    point = canvas.rect().center() + QPoint(x_offset, y_offset)
    QTest.mousePress(canvas, Qt.MouseButton.LeftButton, pos=point)
    run_idle_loop()

    prediction_times = []
    result_times = []

    def on_prediction():
        prediction_times.append(perf_counter())

    def on_result():
        result_times.append(perf_counter())

    workspace.prediction_shown.connect(on_prediction)
    workspace.result_shown.connect(on_result)
    release_clocks = read_clocks()
    QTest.mouseRelease(canvas, Qt.MouseButton.LeftButton, pos=point)
    stalls = [
        read_clocks() - release_clocks,
        run_event_loop(lambda: result_times and not workspace.running),
        run_idle_loop(),
    ]
    workspace.prediction_shown.disconnect(on_prediction)
    workspace.result_shown.disconnect(on_result)

    viewer.layers["Map"].refresh()
    redraw_stall, _ = run_idle_loop()
    release_time, _ = release_clocks
    stall, cpu_stall = np.max(stalls, axis=0)
    return UpdateTimes(
        first_map=min(prediction_times + result_times) - release_time,
        final_map=result_times[-1] - release_time,
        stall=stall,
        cpu_stall=cpu_stall,
        redraw=redraw_stall,
    )


def measure_latency(case, run_forest):
    """Return the row of `case` under LATENCY_HEADER."""
    viewer = napari.Viewer()
    viewer.window.resize(*WINDOW_SIZE)
    viewer.window.add_plugin_dock_widget("napari-mrfseg", "Textures")
    workspace = create_live_workspace(viewer, case)
    run_idle_loop(seconds=1)
    viewer.reset_view()
    updates = []
    forest_times = []
    for _ in range(CORRECTION_COUNT):
        updates.append(time_correction(viewer, workspace, case))
        start_time = perf_counter()
        run_forest(case.image, viewer.layers["Strokes"].data)
        forest_times.append(perf_counter() - start_time)
    viewer.close()

    forest_time = np.median(forest_times)
    median = UpdateTimes(*np.median(updates, axis=0))
    worst_stall = max(update.stall for update in updates)
    row = [case.name, f"{1000 * forest_time:.0f}"]
    for seconds in (median.first_map, median.final_map):
        row += [f"{1000 * seconds:.0f}", f"{forest_time / seconds:.1f}"]
    for seconds in (median.stall, worst_stall, median.cpu_stall, median.redraw):
        row.append(f"{1000 * seconds:.0f}")
    return row


def measure_accuracy(case):
    """Return the mean accuracy before a correction, of its first and final map, and of a rerun."""
    viewer = ViewerModel()
    workspace = create_live_workspace(viewer, case)
    strokes_layer = viewer.layers["Strokes"]
    predictions = []
    workspace.prediction_shown.connect(lambda: predictions.append(viewer.layers["Map"].data.copy()))
    rows = []
    for _ in range(CORRECTION_COUNT):
        predictions.clear()
        previous_labels = workspace.result.labels
        strokes_layer.paint(*find_largest_error(case, previous_labels))
        final_labels = workspace.wait().labels
        first_labels = predictions[0] if predictions else final_labels
        fresh_labels = mrf.segment(case.image, samples=strokes_layer.data).labels
        maps = (previous_labels, first_labels, final_labels, fresh_labels)
        rows.append([(labels == case.truth)[case.truth > 0].mean() for labels in maps])
    return np.mean(rows, axis=0)


def report_latency(cases, run_forest):
    rows = [measure_latency(case, run_forest) for case in cases if case.truth.shape == TIMED_SHAPE]
    print("Medians in ms. A ratio is the forest's time divided by the map's. A stall is an")
    print("update's longest. The last column is napari's stall on redrawing the map when idle.\n")
    print_table(LATENCY_HEADER, rows)


def report_accuracy(cases):
    accuracies = {
        case.name: measure_accuracy(case)
        for case in cases
        if case.group == "aerial" and case.image.shape[2] == 3
    }
    accuracies["mean"] = np.mean(list(accuracies.values()), axis=0)
    rows = [[name, *(f"{value:.1%}" for value in values)] for name, values in accuracies.items()]
    print(f"Mean accuracy over {CORRECTION_COUNT} clicks, each on the largest error.\n")
    print_table(["Case", "Before", "First map", "Final map", "Fresh run"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path)
    parser.add_argument("forest", type=Path)
    parser.add_argument("--quality", action="store_true")
    arguments = parser.parse_args()
    cases = read_cases(arguments.cases)
    with TemporaryDirectory() as recovery_directory:
        os.environ["MRFSEG_RECOVERY"] = recovery_directory
        if arguments.quality:
            report_accuracy(cases)
        else:
            sys.path.append(str(arguments.forest.parent))
            report_latency(cases, runpy.run_path(str(arguments.forest))["probabilities"])


if __name__ == "__main__":
    main()
