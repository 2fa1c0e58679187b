from pathlib import Path

import numpy as np
from geofiles import write_boxes
from numpy.testing import assert_array_equal

import napari_mrfseg as mrf
from napari_mrfseg.cli import main


def read_first_column(path):
    return [line.split(",")[0] for line in Path(path).read_text("utf-8-sig").splitlines()]


def test_matrix_matches_python_api(stripes):
    assert main(["similarity", "photo.tif", "strokes.png", "--matrix", "--measure", "paper"]) == 0
    valid = stripes.image.any(axis=2)
    expected = mrf.texture_distances(stripes.image, stripes.strokes, mask=valid, measure="paper")
    assert_array_equal(np.loadtxt("similarity.csv", delimiter=",", skiprows=1)[:, 1:], expected)


def test_nearest_table_has_one_row_per_label(stripes):
    assert main(["similarity", "photo.tif", "strokes.png", "-o", "nearest.csv"]) == 0
    assert read_first_column("nearest.csv") == ["region", "1", "2", "3"]


def test_nearest_table_has_one_row_per_polygon(stripes):
    boxes = [(10, col, 80, col + 6) for col in (20, 70, 120)]
    write_boxes("plots.gpkg", boxes, "EPSG:4326", note=["a", "b", "c"])
    assert main(["similarity", "photo.tif", "plots.gpkg"]) == 0
    assert read_first_column("similarity.csv") == ["region", "1", "2", "3"]
