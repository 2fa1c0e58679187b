import numpy as np
import pytest
import shapely
from geofiles import (
    CLASS_NAMES,
    UTM_CRS,
    UTM_TRANSFORM,
    read_vector_file,
    transform_pixels,
    write_boxes,
)
from numpy.testing import assert_allclose, assert_array_equal
from rasterio.crs import CRS
from rasterio.transform import Affine

from napari_mrfseg import InputError, Map, measure_cover
from napari_mrfseg.analysis.zonal_statistics import (
    OVERLAP_COUNTED_ONCE_NOTE,
    OVERLAP_COUNTED_TWICE_NOTE,
)
from napari_mrfseg.geo.georeference import Georeference
from napari_mrfseg.io.vectors.reading import VectorDataset
from napari_mrfseg.legend import LegendEntry

LEGEND = {
    class_id: LegendEntry.from_file_values(class_id, name)
    for class_id, name in zip((2, 5, 300), CLASS_NAMES, strict=True)
}
PIXEL_PLOT = np.array([shapely.box(0, -5, 10, 0)])  # 5 rows and 10 columns, as QGIS draws them
PLOT_FIELDS = {"name": ["=a", "b"], "FID": [3.0, 3.0], "Mapped ha": [1, 2]}


def create_random_map(shape, seed=0, transform=UTM_TRANSFORM):
    labels = np.random.default_rng(seed).choice([0, *LEGEND], shape).astype(np.uint16)
    crs = CRS.from_user_input(UTM_CRS) if transform else None
    return Map(labels, LEGEND, Georeference(crs, transform))


def count_pixels(labels):
    return [np.count_nonzero(labels == class_id) for class_id in LEGEND]


@pytest.fixture
def scans():
    return {
        name: create_random_map((20, 20), seed, transform=None) for seed, name in enumerate("ab")
    }


@pytest.fixture
def plot_path(tmp_path):
    boxes = [(0, 0, 10, 10), (50, 50, 60, 60)]
    return write_boxes(tmp_path / "plots.shp", boxes, "EPSG:4326", **PLOT_FIELDS)


def test_overlapping_plots_count_their_pixel_centres_across_tiles():
    label_map = create_random_map((70, 1200))
    vertices = np.random.default_rng(1).random((4, 6, 2)) * (1400, 90) - 10
    polygons = [shapely.MultiPoint(points).convex_hull for points in vertices]
    polygons.append(polygons[0] - polygons[1].buffer(-5))
    polygons += [shapely.box(-9, -9, -1, -1), shapely.Polygon()]
    geometries = shapely.transform(polygons, transform_pixels)
    plots = VectorDataset(geometries, fields={}, crs=label_map.place.crs, name="plots")
    statistics = measure_cover(label_map, plots)
    rows, cols = np.indices(label_map.shape) + 0.5
    for plot, polygon in zip(statistics.plots, polygons, strict=True):
        expected = count_pixels(label_map.labels[shapely.contains_xy(polygon, cols, rows)])
        assert_array_equal(plot.pixel_counts, expected)
        assert_allclose(plot.square_metres, plot.pixel_counts / 4)
    assert [bool(plot.note) for plot in statistics.plots] == [False] * 5 + [True] * 2


def test_overlap_takes_the_label_of_the_first_map_that_has_one(tmp_path):
    mosaic = np.zeros((60, 75), int)
    maps = {}
    for index, (top, left) in enumerate([(0, 0), (10, 25), (20, 5)]):
        transform = UTM_TRANSFORM @ Affine.translation(left, top)
        maps[str(index)] = create_random_map((40, 50), index, transform)
        region = mosaic[top : top + 40, left : left + 50]
        np.copyto(region, maps[str(index)].labels, where=region == 0)
    maps["1"].write(tmp_path / "1.tif")
    plots = write_boxes(tmp_path / "plots.gpkg", [(5, 9, 55, 70)], "EPSG:4326", id=[7])
    statistics = measure_cover(maps | {"1": tmp_path / "1.tif"}, plots)
    assert_array_equal(statistics.total.pixel_counts, count_pixels(mosaic))
    assert_array_equal(statistics.plots[0].pixel_counts, count_pixels(mosaic[5:55, 9:70]))
    assert_array_equal(statistics.frames[2].pixel_counts, count_pixels(maps["2"].labels))
    assert statistics.total.note == OVERLAP_COUNTED_ONCE_NOTE
    assert statistics.plots[0].name == "7"


def test_classes_of_several_maps_are_matched_by_name():
    legend = {1: LegendEntry("Forest", "#0000ff"), 2: LegendEntry("Water", "#00ff00")}
    first = Map(np.array([[1, 1, 1, 2]]), legend)
    second = Map(np.array([[1, 2, 2, 2]]), {1: LegendEntry("water", "#111111"), 2: legend[1]})
    statistics = measure_cover({"a": first, "b": second})
    assert statistics.legend == legend
    assert statistics.total.pixel_counts.tolist() == [6, 2]


def test_plots_on_several_scans_require_a_frame_field(scans):
    with pytest.raises(InputError, match="which frame"):
        measure_cover(scans, VectorDataset(PIXEL_PLOT, fields={}, crs=None, name="plots"))


def test_plot_is_measured_on_its_frame_with_the_pixel_size(scans):
    fields = {"Frame": np.array(["b.tif"], object)}
    plots = VectorDataset(PIXEL_PLOT, fields=fields, crs=None, name="plots")
    statistics = measure_cover(scans, plots, pixel_size=3)
    expected = count_pixels(scans["b"].labels[:5, :10])
    assert_array_equal(statistics.plots[0].square_metres / 9, expected)


def test_total_of_scans_notes_that_overlap_counts_twice(scans):
    assert measure_cover(scans).total.note == OVERLAP_COUNTED_TWICE_NOTE


def test_areas_are_pixels_without_a_pixel_size(scans):
    header, total, *_ = measure_cover(scans).rows()
    assert header[2] == "mapped px"
    assert total[2] == sum(np.count_nonzero(scan.labels) for scan in scans.values())


def test_geopackage_keeps_the_plots_and_their_fields(tmp_path, plot_path):
    label_map = create_random_map((20, 20))
    measure_cover(label_map, plot_path).write(tmp_path / "cover.gpkg")
    polygons, fields, crs = read_vector_file(tmp_path / "cover.gpkg")
    assert crs == "EPSG:4326"
    assert shapely.equals(polygons, read_vector_file(plot_path)[0]).all()
    assert fields["name"].tolist() == PLOT_FIELDS["name"]
    hectares = [fields[f"{name} ha"][0] for name in CLASS_NAMES]
    assert_allclose(hectares, np.divide(count_pixels(label_map.labels[:10, :10]), 40_000))


def test_csv_escapes_class_and_plot_names(tmp_path, plot_path):
    measure_cover(create_random_map((20, 20)), plot_path).write(tmp_path / "cover.csv")
    text = (tmp_path / "cover.csv").read_text("utf-8-sig")
    assert ",'=1+1 ha," in text
    assert "plot,'=a," in text
