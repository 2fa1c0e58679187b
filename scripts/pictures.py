"""Create the manual's screenshots and figures, from the real window and the plugin's sample data.

Run: xvfb-run -a -s "-screen 0 1600x1000x24" python scripts/pictures.py
"""

import argparse
import runpy
from pathlib import Path
from tempfile import TemporaryDirectory

import napari
import numpy as np
from PIL import Image
from qtpy.QtTest import QTest
from skimage import data

import napari_mrfseg as mrf
from napari_mrfseg.demos import experiments
from napari_mrfseg.gui.plugin import PLUGIN_NAME
from napari_mrfseg.io.png import colourise_labels, write_panels
from napari_mrfseg.legend import LegendEntry

PROJECT_ROOT = Path(__file__).parents[1]
JPEG_QUALITY = 60
WINDOW_SIZE = (1366, 768)
CANVAS_AND_DOCKS_BOUNDS = (333, 25, 1366, 745)  # left, top, right, bottom
CROPPED_SIZE = (860, 860)  # the maximum
PLOT_SIZE = 190
PLOT_CORNERS = [
    (130, 330),
    (620, 130),
    (1000, 1000),
    (200, 1230),
    (600, 700),
    (950, 250),
    (560, 1180),
]


def open_dock(viewer, title):
    return viewer.window.add_plugin_dock_widget(PLUGIN_NAME, title)[1]


def open_window(dock_title, theme):
    viewer = napari.Viewer()
    viewer.theme = theme
    viewer.window.resize(*WINDOW_SIZE)
    viewer.open_sample(PLUGIN_NAME, "yellowstone")
    dock = open_dock(viewer, dock_title)
    if dock_title == "Textures":
        dock.recovery.hide()  # it depends on the user's recovery copies
    QTest.qWait(500)  # until the companion dock is open and laid out
    viewer.reset_view()
    return viewer, dock


def run_segmentation(workspace):
    workspace.run()
    workspace.wait()
    workspace.set_status("")  # the reported time would include compilation


def save_screenshot(viewer, path, *, crop=False):
    QTest.qWait(1500)
    screenshot = Image.fromarray(viewer.window.screenshot(flash=False)[..., :3])
    if crop:
        screenshot = screenshot.crop(CANVAS_AND_DOCKS_BOUNDS)
        screenshot.thumbnail(CROPPED_SIZE)
    screenshot.save(path, quality=JPEG_QUALITY)


def save_figure(path, panels, legend):
    with TemporaryDirectory() as temporary_directory:
        png_path = Path(temporary_directory, "figure.png")
        write_panels(png_path, panels, legend)
        with Image.open(png_path) as figure:
            figure.save(path, quality=JPEG_QUALITY)


def save_dock_screenshots(output_directory, theme):
    viewer, textures = open_window("Textures", theme)
    segment = open_dock(viewer, "Segment")
    workspace = textures.workspace
    run_segmentation(workspace)
    save_screenshot(viewer, output_directory / "window.jpg")

    workspace.select_class("Sagebrush")
    textures.inspector_section.expand(animate=False)
    textures.inspector.draw_button.click()
    workspace.wait()
    save_screenshot(viewer, output_directory / "inspector.jpg")

    textures.inspector_section.collapse(animate=False)
    segment.priors_section.expand(animate=False)
    workspace.configure(weights={2: 2})
    save_screenshot(viewer, output_directory / "priors.jpg")
    viewer.close()


def save_tutorial_screenshots(output_directory, theme):
    viewer, textures = open_window("Textures", theme)
    segment = open_dock(viewer, "Segment")
    save_screenshot(viewer, output_directory / "tutorial-strokes.jpg", crop=True)

    textures.workspace.live.on = True
    run_segmentation(textures.workspace)
    segment.suggestions.next_button.click()
    segment.suggestions.controller.wait()
    save_screenshot(viewer, output_directory / "tutorial-correct.jpg", crop=True)

    accuracy = open_dock(viewer, "Accuracy")
    accuracy.draw_button.click()
    accuracy.controller.wait()
    save_screenshot(viewer, output_directory / "tutorial-check.jpg", crop=True)
    viewer.close()


def save_similarity_screenshot(output_directory, theme):
    viewer, dock = open_window("Similarity", theme)
    viewer.layers["Strokes"].visible = False
    square = PLOT_SIZE * np.array([(0, 0), (0, 1), (1, 1), (1, 0)])
    viewer.add_shapes([square + corner for corner in PLOT_CORNERS], name="Plots", edge_width=6)
    dock.controller.select_reference(0)
    dock.controller.wait()
    save_screenshot(viewer, output_directory / "similarity.jpg")
    viewer.close()


def save_experiment_figures(output_directory):
    experiments_by_name = {
        "experiment-1.jpg": experiments.create_potts_experiment(),
        "experiment-2.jpg": experiments.create_photograph_experiment(),
    }
    for name, experiment in experiments_by_name.items():
        result = mrf.segment(experiment.image, experiment.model, method="paper")
        save_figure(output_directory / name, experiment.create_panels(result), experiment.legend)


def save_case_figures(output_directory):
    """Save one benchmark case that the method maps well, and one that it maps badly."""
    generators = runpy.run_path(PROJECT_ROOT / "benchmarks/cases.py")
    textures = [data.brick(), data.grass(), data.gravel()]
    cases = {
        "good": generators["create_mosaic"](textures, 0, size=384),
        "bad": generators["create_shrub_scene"](textures[1:], 1, 0.15, (5, 8), grey=True, size=384),
    }
    for name, (*_, image, truth, strokes) in cases.items():
        result = mrf.segment(image, samples=strokes)
        legend = {class_id: LegendEntry.from_class_id(class_id) for class_id in result.classes}
        accuracy = (result.labels == truth)[strokes == 0].mean()
        panels = {
            "Strokes": np.where(strokes[..., None], colourise_labels(strokes, legend), image),
            "Truth": colourise_labels(truth, legend),
            f"Map, {accuracy:.1%} correct": colourise_labels(result.labels, legend),
            "Confidence, white for 1": (255 * result.confidence).astype(np.uint8),
        }
        save_figure(output_directory / f"case-{name}.jpg", panels, {})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output-directory", type=Path, default=PROJECT_ROOT / "docs/images")
    parser.add_argument("--theme", choices=("dark", "light"), default="dark")
    arguments = parser.parse_args()
    save_dock_screenshots(arguments.output_directory, arguments.theme)
    save_tutorial_screenshots(arguments.output_directory, arguments.theme)
    save_similarity_screenshot(arguments.output_directory, arguments.theme)
    save_experiment_figures(arguments.output_directory)
    save_case_figures(arguments.output_directory)


if __name__ == "__main__":
    main()
