"""Measure texture similarity: retrieval, speed, the paper's experiment and the class warning.

Run: python benchmarks/similarity.py RETRIEVAL.py TEXTURES CASES [--window]
RETRIEVAL.py defines `patch_sheet`, `retrieval`, and the baselines `lbp` and `glcm`. TEXTURES holds
512 × 512 greyscale PNGs. CASES holds aerial/* and mosaic/*, each with an image, strokes.png and
truth.png, and some with further textures in train/.
"""

import argparse
import runpy
import shutil
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter, process_time, sleep
from timeit import repeat

import numpy as np
from cases import read_cases, read_textures
from scipy import ndimage
from skimage.feature import local_binary_pattern
from skimage.morphology import skeletonize
lazy import napari
lazy from qtpy.QtWidgets import QApplication

from napari_mrfseg.demos import families
from napari_mrfseg.similarity.api import compute_distance_table, texture_distances
from napari_mrfseg.similarity.similar_classes import CONTEXT_RADIUS, find_similar_classes
lazy from napari_mrfseg.gui.similarity.dock import SimilarityDock

PATCH_SIZES = (32, 64)
BLOCK_SIZE = 128  # each rotated patch is the centre of a block, and half its size
BLOCKS_PER_SIDE = 4
SHEET_COUNT = 10
DOCK_IMAGE_SIZE = 4000
DOCK_SHAPE_COUNT = 500
DOCK_SHAPE_SIZE = 100
POLL_SECONDS = 0.002


def measure_milliseconds(function, repeat_count=5):
    """Return the minimum CPU time of `function()`."""
    return 1000 * min(repeat(function, timer=process_time, repeat=repeat_count, number=1))


def report_retrieval(script, title, textures_directory):
    """Print the mean average precision of each measure. `script` is RETRIEVAL.py's namespace."""
    for size in PATCH_SIZES:
        patches, texture_ids, sheet, regions = script["patch_sheet"](textures_directory, size)
        distances = {
            "lbp": script["lbp"](patches),
            "glcm": script["glcm"](patches),
            "default": texture_distances(sheet, regions),
            "paper": texture_distances(sheet, regions, measure="paper"),
        }
        scores = {
            name: script["retrieval"](matrix, texture_ids)["map"]
            for name, matrix in distances.items()
        }
        error_reduction = 1 - (1 - scores["default"]) / (1 - max(scores["lbp"], scores["glcm"]))
        summary = ", ".join(f"{name} {score:.3f}" for name, score in scores.items())
        print(f"{title}, {size} px: {summary}; {error_reduction:.0%} less error")


def report_mosaic_retrieval(script, cases_directory):
    paths = sorted(cases_directory.glob("mosaic/*/train/*.png"))
    subsets = {"Even train/": paths[::2], "Odd train/": paths[1::2], "All": paths}
    for title, subset in subsets.items():
        with TemporaryDirectory() as directory:
            for index, path in enumerate(subset):
                shutil.copy(path, Path(directory, f"{index:02}.png"))
            report_retrieval(script, title, Path(directory))


def compute_lbp_codes(patches):
    return [local_binary_pattern(patch, P=8, R=1) for patch in patches]


def report_speed(script, textures_directory):
    for size in PATCH_SIZES:
        patches, _, sheet, regions = script["patch_sheet"](textures_directory, size)
        default_time = measure_milliseconds(partial(texture_distances, sheet, regions, threads=1))
        lbp_time = measure_milliseconds(partial(script["lbp"], patches))
        codes_time = measure_milliseconds(partial(compute_lbp_codes, patches))
        print(
            f"{size} px: {default_time:.1f} ms; LBP {lbp_time:.1f} ms; "
            f"its codes at radius 1 {codes_time:.1f} ms"
        )


def report_rotated_retrieval(script, textures_directory):
    """Print the mean average precision on patches that are rotated by random angles."""
    rng = np.random.default_rng(0)
    centre = slice(BLOCK_SIZE // 4, 3 * BLOCK_SIZE // 4)
    patches = []
    texture_ids = []
    for texture_id, texture in enumerate(read_textures(textures_directory)):
        for row, col in np.ndindex(BLOCKS_PER_SIDE, BLOCKS_PER_SIDE):
            block = texture[row * BLOCK_SIZE :, col * BLOCK_SIZE :][:BLOCK_SIZE, :BLOCK_SIZE]
            rotated = ndimage.rotate(block.astype(np.float32), rng.uniform(0, 180), reshape=False)
            patches.append(rotated[centre, centre])
            texture_ids.append(texture_id)
    sheet = np.vstack(patches)
    regions = np.arange(1, len(patches) + 1).repeat(patches[0].size).reshape(sheet.shape)
    for ignore_orientation in (False, True):
        distances = texture_distances(sheet, regions, ignore_orientation=ignore_orientation)
        score = script["retrieval"](distances, np.array(texture_ids))["map"]
        print(f"Rotated patches, {ignore_orientation=}: {score:.3f}")


def report_paper_experiment():
    """Print how many textures' nearest neighbours are of their own family."""
    nearest_counts = []
    nearest_two_counts = []
    for seed in range(SHEET_COUNT):
        sheet = families.create_sheet(seed)
        family_names = np.array(sheet.families)
        table = compute_distance_table(sheet.image, sheet.regions, measure="paper")
        is_same_family = family_names[table.nearest] == family_names[:, None]
        nearest_counts.append(int(is_same_family[:, 0].sum()))
        nearest_two_counts.append(is_same_family[:, :2].sum())
    print(
        f"Families: nearest {np.mean(nearest_counts)} of {len(family_names)} {nearest_counts}; "
        f"nearest two {np.mean(nearest_two_counts)} of {2 * len(family_names)}"
    )


def extract_annotated_windows(image, annotated):
    """Return (pixels, valid, annotated) around each group of nearby strokes."""
    components, _ = ndimage.label(ndimage.maximum_filter(annotated, 2 * CONTEXT_RADIUS + 1))
    return [
        (image[window], np.ones_like(annotated[window]), annotated[window])
        for window in ndimage.find_objects(components)
    ]


def report_class_warning(cases, group, *, thin_strokes):
    """Print the false positives among distinct classes, and the recall on classes split in two."""
    false_positive_count = 0
    pair_count = 0
    detections = []
    times = []
    for case in cases:
        if case.group != group:
            continue
        strokes = case.strokes * skeletonize(case.strokes > 0) if thin_strokes else case.strokes
        classes = {
            class_id: extract_annotated_windows(case.image, strokes == class_id)
            for class_id in np.unique(strokes[strokes > 0]).tolist()
        }
        false_positive_count += len(find_similar_classes(classes))
        pair_count += len(classes) * (len(classes) - 1) // 2
        times.append(measure_milliseconds(partial(find_similar_classes, classes), repeat_count=2))
        for class_id, windows in classes.items():
            if len(windows) > 1:
                split_classes = classes | {class_id: windows[::2], 0: windows[1::2]}
                detections.append((class_id, 0) in find_similar_classes(split_classes))
    print(
        f"Warning, {group}, {'1-pixel' if thin_strokes else 'whole'} strokes: "
        f"{false_positive_count} false positives in {pair_count} pairs; "
        f"{sum(detections)} of {len(detections)} split classes detected; "
        f"at most {max(times):.0f} ms"
    )


def report_action_time(controller, title, action):
    """Print the time until `action` and its tasks finish, and the event loop's longest stall."""
    QApplication.processEvents()
    tick_times = [perf_counter()]
    action()
    tick_times.append(perf_counter())
    while controller.running or len(tick_times) < 4:  # two iterations at least, for the redraw
        QApplication.processEvents()
        tick_times.append(perf_counter())
        sleep(POLL_SECONDS)
    duration = tick_times[-1] - tick_times[0]
    print(f"{title}: {duration:.2f} s; longest stall {np.diff(tick_times).max():.2f} s")


def report_dock_times(textures_directory):
    """Time the real dock's actions on many shapes in a large image."""
    rng = np.random.default_rng(0)
    textures = read_textures(textures_directory)
    grid_size = -(-DOCK_IMAGE_SIZE // len(textures[0]))
    layout = rng.integers(len(textures), size=(grid_size, grid_size))
    grey = np.block([[textures[index] for index in row] for row in layout])
    viewer = napari.Viewer()
    viewer.add_image(np.dstack([grey[:DOCK_IMAGE_SIZE, :DOCK_IMAGE_SIZE]] * 3))
    square = np.array([(0, 0), (0, 1), (1, 1), (1, 0)]) * DOCK_SHAPE_SIZE
    origins = rng.uniform(0, DOCK_IMAGE_SIZE - DOCK_SHAPE_SIZE, (DOCK_SHAPE_COUNT, 1, 2))
    shape_types = ["rectangle", "ellipse"] * (DOCK_SHAPE_COUNT // 2)
    shapes = viewer.add_shapes(square + origins, shape_type=shape_types)
    dock = SimilarityDock(viewer)
    viewer.window.add_dock_widget(dock)
    controller = dock.controller
    controller.wait()

    def measure_and_annotate():
        controller.configure()
        controller.select_reference(0)

    def move_shape(index=7):  # as a drag does; setting `data` would rebuild every shape
        shapes._data_view.shift(index, np.array([9, 9]))
        shapes.events.data(value=shapes.data, action="changed", data_indices=(index,))

    actions = {
        "Measure and annotate": measure_and_annotate,
        "napari alone, redrawing": shapes.refresh,
        "Another reference": partial(controller.select_reference, 1),
        "Move one shape": move_shape,
        "Find more like this": controller.compute_heat_map,
        "Clear": controller.clear_annotations,
    }
    for title, action in actions.items():
        report_action_time(controller, title, action)
    viewer.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("retrieval", "textures", "cases"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--window", action="store_true", help="time the dock instead")
    arguments = parser.parse_args()
    if arguments.window:
        report_dock_times(arguments.textures)
        return
    script = runpy.run_path(str(arguments.retrieval))
    report_retrieval(script, "Textures", arguments.textures)
    report_mosaic_retrieval(script, arguments.cases)
    report_speed(script, arguments.textures)
    report_rotated_retrieval(script, arguments.textures)
    cases = list(read_cases(arguments.cases))
    for group in ("mosaic", "aerial"):
        for thin_strokes in (False, True):
            report_class_warning(cases, group, thin_strokes=thin_strokes)
    report_paper_experiment()


if __name__ == "__main__":
    main()
