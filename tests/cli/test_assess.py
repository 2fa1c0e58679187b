import csv
import json

import numpy as np
import pytest
import rasterio.warp
from rasterio.crs import CRS
from rasterio.transform import Affine

from napari_mrfseg import draw_check, save_check
from napari_mrfseg.arrays.run_length import RunLengthArray
from napari_mrfseg.cli import main
from napari_mrfseg.geo.georeference import Georeference
from napari_mrfseg.io import geotiff
from napari_mrfseg.io.project import Project, SavedImage
from napari_mrfseg.legend import LegendEntry

GEOREFERENCE = Georeference(CRS.from_epsg(32612), Affine(0.5, 0, 528000, 0, -0.5, 4978000))
LEGEND = {2: LegendEntry("Forêt", "#009e73"), 5: LegendEntry("Water", "#0072b2")}
COLUMNS = np.tile(np.arange(40), (30, 1))
LABELS = np.where(COLUMNS < 20, 2, 5).astype(np.uint8)
TRUTH = np.where(COLUMNS < 22, 2, 5).astype(np.uint8)
STROKES = (TRUTH * (COLUMNS < 4)).astype(np.uint8)


def create_feature(geometry_type, pixels, **properties):
    """Return a GeoJSON feature, in longitude and latitude, from (x, y) `pixels` of the map."""
    x, y = GEOREFERENCE.transform @ tuple(np.transpose(pixels))
    points = np.column_stack(rasterio.warp.transform(GEOREFERENCE.crs, "EPSG:4326", x, y)).tolist()
    coordinates = points[0] if geometry_type == "Point" else [points]
    geometry = {"type": geometry_type, "coordinates": coordinates}
    return {"type": "Feature", "geometry": geometry, "properties": properties}


def create_strip(left, right, **properties):
    corners = [(left, 0), (right, 0), (right, 30), (left, 30), (left, 0)]
    return create_feature("Polygon", corners, **properties)


def write_geojson(path, features):
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("assess")
    for name, labels in (("map", LABELS), ("truth", TRUTH), ("strokes", STROKES)):
        geotiff.write_labels(directory / f"{name}.tif", labels, LEGEND, GEOREFERENCE)
    confidence = np.full(LABELS.shape, 0.75)
    geotiff.write_confidence(directory / "confidence.tif", confidence, GEOREFERENCE)

    strips = [create_strip(0, 22, cover="Forêt", id=1), create_strip(22, 40, cover="Water", id=2)]
    write_geojson(directory / "truth.geojson", strips)
    write_geojson(directory / "strokes.geojson", [create_strip(0, 4)])
    plots = [(1.5, "Forêt"), (19.9, "Forêt"), (20.1, "forêt"), (39.9, "Water"), (50, "Water")]
    points = [create_feature("Point", [(x, 0.1)], cover=cover) for x, cover in plots]
    write_geojson(directory / "plots.geojson", points)

    same_size = SavedImage("a", None, RunLengthArray.from_array(STROKES))
    other_size = SavedImage("b", None, RunLengthArray.from_array(TRUTH[1:]))
    Project(legend=LEGEND, images=(same_size, other_size)).save(directory / "project.mrfseg")
    Project(legend=LEGEND, images=(other_size,)).save(directory / "other-size.mrfseg")

    check = draw_check(LABELS, 2000, samples=STROKES, pixel_area=0.25)
    check.answers[:] = TRUTH[*check.points.T]
    save_check(directory / "check.json", check)
    return directory


@pytest.fixture
def run_assess(directory, monkeypatch, capsys):
    monkeypatch.chdir(directory)

    def run_assess(arguments, expected_code=0):
        assert main(["assess", *arguments.split()]) == expected_code
        return capsys.readouterr()

    return run_assess


@pytest.mark.parametrize(
    "inputs",
    [
        "truth.tif --samples strokes.geojson",
        "truth.tif --samples project.mrfseg",
        "truth.geojson --field cover --samples strokes.tif",
    ],
)
def test_all_input_formats_give_same_report(run_assess, directory, inputs):
    outputs = "-o report.html -o report.csv --overwrite"
    printed = run_assess(f"map.tif {inputs} --confidence confidence.tif {outputs}").out
    assert "94.4%" in printed
    assert "on 1,080 pixels" in printed
    assert "Left out 120" in printed
    with (directory / "report.csv").open(encoding="utf-8-sig") as file:
        water = list(csv.DictReader(file))[1]
    assert water["name"] == "Water"
    assert water["pixels_truly_2"] == "60"
    assert water["mapped_area_m2"] == "150.0"
    assert "gap from it is 0.194" in (directory / "report.html").read_text("utf-8")


def test_point_reference_excludes_training_pixels_and_outside_points(run_assess):
    printed = run_assess("map.tif plots.geojson --samples strokes.tif").out
    assert "66.7%" in printed
    assert "on 3 points" in printed
    assert "outside the map" in printed


def test_check_gives_confidence_intervals(run_assess):
    printed = run_assess("map.tif --check check.json --samples project.mrfseg").out
    assert "94.4% (95% interval" in printed
    assert "165.0 (" in printed
    assert "changed" not in printed


def test_check_of_another_map_reports_change(run_assess):
    assert "changed" in run_assess("truth.tif --check check.json --samples project.mrfseg").out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("truth.tif", "--samples FILE"),
        ("--no-samples", "a reference"),
        ("truth.tif --samples truth.tif", "lies on training pixels"),
        ("truth.tif --samples other-size.mrfseg", "no strokes on an image of 30 × 40"),
        ("truth.geojson --no-samples", "--field"),
        ("truth.tif --no-samples -o truth.tif --overwrite", "is an input"),
        ("truth.tif --no-samples -o report.pdf", ".html or .csv"),
    ],
)
def test_assess_rejects_invalid_arguments(run_assess, arguments, message):
    assert message in run_assess(f"map.tif {arguments}", expected_code=1).err
