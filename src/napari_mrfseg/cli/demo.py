"""Open napari and segment the sample airphoto, or save its map as a picture."""

import argparse
import os
import sys
from pathlib import Path

from napari_mrfseg.cli.progress import show_progress_bar
lazy from napari_mrfseg.demos import yellowstone
lazy from napari_mrfseg.gui.plugin.sample_data import open_demo
lazy from napari_mrfseg.inference.api import segment
lazy from napari_mrfseg.io.png import colourise_labels, write_panels

SUMMARY = "open napari and segment the sample airphoto"
DEFAULT_PICTURE_PATH = Path("mrfseg-demo.png")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `mrfseg demo`."""
    parser.add_argument("--picture", type=Path, metavar="FILE.png", help="save a picture instead")


def run_command(options: argparse.Namespace) -> None:
    """Open the demo, or save a picture if one is requested or there is no display."""
    if options.picture or not _has_display():
        _save_picture(options.picture or DEFAULT_PICTURE_PATH)
    else:
        open_demo()


def _has_display() -> bool:
    has_variable = any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))
    return has_variable or sys.platform in ("win32", "darwin")


def _save_picture(path: Path) -> None:
    photo, strokes = yellowstone.load()
    legend = yellowstone.LEGEND
    with show_progress_bar() as progress:
        progress("Mapping", 0)
        result = segment(photo, samples=strokes)
    annotated = strokes > 0
    photo[annotated] = colourise_labels(strokes, legend)[annotated]
    write_panels(path, {"Strokes": photo, "Map": colourise_labels(result.labels, legend)}, legend)
    print(f"The map is in {path.resolve()}")
