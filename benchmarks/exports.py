"""Measure the CPU time and peak memory of each export of a large map on disk. Linux only.

Run: python benchmarks/exports.py DIRECTORY [SIZE]
The map is synthetic: five classes in blobs about 60 pixels wide. Each export has its own process.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from measure import measure_process
from rasterio.crs import CRS
from rasterio.transform import Affine
from scipy import ndimage

import napari_mrfseg as mrf
from napari_mrfseg.arrays.lazy import CallbackArray
from napari_mrfseg.geo.georeference import Georeference
from napari_mrfseg.io.maps import export
from napari_mrfseg.legend import LegendEntry

CLASS_COUNT = 5
PATTERN_SIZE = 1500  # the map repeats with this period, in pixels
BLOB_SIGMA = 14
LEGEND = {class_id: LegendEntry.from_class_id(class_id) for class_id in range(1, CLASS_COUNT + 1)}
GEOREFERENCE = Georeference(CRS.from_epsg(32612), Affine(0.1, 0, 528000, 0, -0.1, 4978000))
EXPORTS = {  # the file name of each output kind, and the options of `export`
    "labels": ({"labels": "out.tif"}, {}),
    "labels, with a confidence threshold and a minimum area": (
        {"labels": "out.tif"},
        {"threshold": 0.5, "min_area": 4},
    ),
    "polygons": ({"polygons": "out.gpkg"}, {}),
    "picture and areas": ({"picture": "out.png", "areas": "out.csv"}, {}),
    "confidence": ({"confidence": "out.tif"}, {}),
    "probabilities": ({"probabilities": "out.tif"}, {}),
}


def repeat_pattern(pattern, size):
    """Return a lazy array of shape (size, size) that repeats `pattern`."""

    def read_window(window):
        rows, cols = (np.r_[span] % PATTERN_SIZE for span in window)
        return pattern[np.ix_(rows, cols)]

    return CallbackArray((size, size), pattern.dtype, read_window)


def write_input_map(directory, size):
    noise = np.random.default_rng(0).normal(size=(CLASS_COUNT, PATTERN_SIZE, PATTERN_SIZE))
    noise = ndimage.gaussian_filter(noise, (0, BLOB_SIGMA, BLOB_SIGMA), mode="wrap")
    labels = noise.argmax(axis=0).astype(np.uint8) + 1
    confidence = np.clip(0.4 + 20 * noise.max(axis=0), 0.2, 1).round(2).astype(np.float32)
    label_map = mrf.Map(
        repeat_pattern(labels, size),
        LEGEND,
        GEOREFERENCE,
        confidence=repeat_pattern(confidence, size),
    )
    export(label_map, {kind: directory / f"{kind}.tif" for kind in ("labels", "confidence")})


def run_export(directory, export_name):
    confidence = mrf.Raster(directory / "confidence.tif").first_band
    label_map = mrf.Map(
        mrf.Raster(directory / "labels.tif").first_band,
        LEGEND,
        GEOREFERENCE,
        confidence=confidence,
        probabilities=dict.fromkeys(LEGEND, confidence),
    )
    file_names, options = EXPORTS[export_name]
    export(label_map, {kind: directory / name for kind, name in file_names.items()}, **options)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("size", type=int, nargs="?", default=20_000, help="pixels per side")
    parser.add_argument("--export", choices=EXPORTS, help=argparse.SUPPRESS)  # in subprocesses
    arguments = parser.parse_args()
    if arguments.export:
        run_export(arguments.directory, arguments.export)
        return
    arguments.directory.mkdir(parents=True, exist_ok=True)
    write_input_map(arguments.directory, arguments.size)
    for name in EXPORTS:
        usage = measure_process(sys.executable, __file__, arguments.directory, f"--export={name}")
        gigabytes = usage.peak_megabytes / 1e3
        print(f"{name}: {usage.cpu_seconds:.0f} s of CPU, {gigabytes:.2f} GB", flush=True)


if __name__ == "__main__":
    main()
