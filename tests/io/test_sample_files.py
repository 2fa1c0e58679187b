"""Sample and reference files, as GIS and paint programs save them, select the correct pixels."""

import json
from zipfile import ZipFile

import numpy as np
import pytest
import shapely
from geofiles import UTM_CRS, UTM_TRANSFORM, transform_pixels, write_features, write_raster
from numpy.testing import assert_array_equal
from PIL import Image

import napari_mrfseg as mrf
from napari_mrfseg.assessment.api import compare_with_reference
from napari_mrfseg.assessment.input_files import read_assessed_map, read_reference
from napari_mrfseg.legend import LegendEntry

SHAPE = (40, 50)
WHITE = (255, 255, 255)
COLOURS = [(0, 0, 255), (0, 255, 0)]
STROKES = np.zeros(SHAPE, np.uint8)
STROKES[2:6, 2:20] = 1
STROKES[20:24, 30:45] = 2
HALVES = np.repeat([[1] * 25 + [2] * 25], 40, axis=0).astype(np.uint8)
LEFT = shapely.box(0, 0, 25, 40)
RIGHT = shapely.box(25, 0, 50, 40)
LEGEND = {1: LegendEntry("Forest", "#0000ff"), 2: LegendEntry("Water", "#00ff00")}


@pytest.fixture
def image(tmp_path):
    return mrf.Raster(write_raster(tmp_path / "image.tif", np.ones(SHAPE, np.uint8)))


def write_geojson_points(path, coordinates):
    features = [
        {
            "type": "Feature",
            "properties": {"class": class_id},
            "geometry": {"type": "Point", "coordinates": point},
        }
        for class_id, point in enumerate(coordinates, 1)
    ]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return path


def assess_file(path, legend, field=None):
    """Compare the map `HALVES`, which has this legend, with the reference at `path`."""
    map_path = path.with_name("map.tif")
    mrf.Map(HALVES, legend, mrf.Raster(write_raster(map_path, HALVES)).place).write(map_path)
    raster = mrf.Raster(map_path)
    assessed_map = read_assessed_map(raster)
    return compare_with_reference(
        assessed_map, read_reference(path, assessed_map, raster.place, field)
    )


def test_points_lines_and_subpixel_polygons_mark_the_pixels_they_lie_on(tmp_path, image):
    geometries = [
        shapely.Point(3.9, 7.1),
        shapely.LineString([(10.5, 2.5), (19.5, 2.5)]),
        shapely.box(30.6, 20.6, 30.9, 20.9),
    ]
    path = write_features(tmp_path / "a.gpkg", geometries, {"class": [1, 2, 3]}, "EPSG:4326")
    expected = np.zeros(SHAPE)
    expected[7, 3] = 1
    expected[2, 10:20] = 2
    expected[20, 30] = 3
    assert_array_equal(mrf.read_samples(path, image).paint, expected)


@pytest.mark.parametrize(("header", "crs"), [("x,y", UTM_CRS), ("lon,lat", "EPSG:4326")])
def test_csv_grid_is_read_as_points(tmp_path, image, header, crs):
    rows, cols = np.mgrid[5:40:10, 5:50:10].reshape(2, -1)
    table = np.column_stack(
        [transform_pixels(np.column_stack([cols, rows]) + 0.5, crs), HALVES[rows, cols]]
    )
    path = tmp_path / "points.CSV"
    np.savetxt(path, table, delimiter=",", header=f"{header},class", comments="")
    expected = np.zeros(SHAPE)
    expected[rows, cols] = HALVES[rows, cols]
    assert_array_equal(mrf.read_samples(path, image).paint, expected)
    assessment = assess_file(path, LEGEND)
    assert (assessment.unit, assessment.confusion.tolist()) == ("points", [[8, 0], [0, 12]])


@pytest.mark.parametrize("suffix", [".kml", ".kmz"])
def test_kml_placemark_names_are_classes(tmp_path, image, suffix):
    path = tmp_path / f"a{suffix}"
    write_features(path, [LEFT, RIGHT], {"Name": ["a", "b"]}, "EPSG:4326", driver="LIBKML")
    assert_array_equal(mrf.read_samples(path, image).paint, HALVES)


@pytest.mark.parametrize("name", ["a;b.gpkg", "a;b.kmz"])
def test_path_may_contain_uri_characters(tmp_path, image, name):
    path = tmp_path / name.replace(";", "")
    options = {"driver": "LIBKML"} if path.suffix == ".kmz" else {}
    write_features(path, [LEFT, RIGHT], {"class": [1, 2]}, "EPSG:4326", **options)
    (tmp_path / "Done!").mkdir()
    assert_array_equal(
        mrf.read_samples(path.rename(tmp_path / "Done!" / name), image).paint, HALVES
    )


def test_vector_file_is_read_from_an_archive(tmp_path, image):
    path = write_features(tmp_path / "a.gpkg", [LEFT, RIGHT], {"class": [1, 2]})
    with ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.write(path, "a.gpkg")
    assert_array_equal(mrf.read_samples(f"/vsizip/{tmp_path}/a.zip/a.gpkg", image).paint, HALVES)


@pytest.mark.parametrize("srs_id", [0, -1])
def test_undefined_geopackage_crs_is_the_images(tmp_path, image, srs_id):
    options = {"layer_options": {"SRID": srs_id}}
    path = write_features(tmp_path / "a.gpkg", [LEFT, RIGHT], {"class": [1, 2]}, **options)
    assert_array_equal(mrf.read_samples(path, image).paint, HALVES)


def test_projected_geojson_with_no_crs_is_in_the_images(tmp_path, image):
    path = write_geojson_points(tmp_path / "a.geojson", [UTM_TRANSFORM @ (3.5, 7.5)])
    assert np.argwhere(mrf.read_samples(path, image).paint[:]).tolist() == [[7, 3]]


def test_geojson_in_degrees_is_not_read_as_pixels(tmp_path):
    Image.fromarray(STROKES).save(tmp_path / "plain.png")
    path = write_geojson_points(tmp_path / "a.geojson", [(10.51, 28.2), (10.52, 28.21)])
    with pytest.raises(mrf.InputError, match="no georeferencing"):
        mrf.read_samples(path, mrf.Raster(tmp_path / "plain.png"))


@pytest.mark.parametrize("crs", [UTM_CRS, "EPSG:4326"])
def test_self_intersecting_polygon_keeps_both_lobes(tmp_path, image, crs):
    bow_tie = shapely.Polygon([(-74.75, -80), (125.25, 120), (125.25, -80), (-74.75, 120)])
    path = write_features(tmp_path / "a.gpkg", [bow_tie], {"class": [1]}, crs)
    y, x = np.indices(SHAPE) + 0.5
    assert_array_equal(mrf.read_samples(path, image).paint, abs(x - 25.25) > abs(y - 20))


@pytest.mark.parametrize(
    "point", [(float("nan"), 45), (-3.4e38, 45), (45, -110.6), (528000, 4978000), (-21, 0)]
)
def test_feature_with_invalid_coordinates_is_named(tmp_path, image, point):
    inside = transform_pixels(np.array([(3.5, 7.5)]), "EPSG:4326")[0].tolist()
    path = write_geojson_points(tmp_path / "a.geojson", [inside, point, inside])
    with pytest.raises(mrf.InputError, match=r"Feature 2 of .*a\.geojson \(class = 2\)"):
        mrf.read_samples(path, image)


def test_csv_row_with_swapped_degrees_is_named(tmp_path, image):
    (path := tmp_path / "a.csv").write_text("lon,lat,class\n-110.6,44.9,1\n44.9,-110.6,1\n")
    with pytest.raises(mrf.InputError, match=r"Line 3 of .* valid longitude and latitude"):
        mrf.read_samples(path, image)


def test_unsupported_format_error_lists_vector_formats(tmp_path, image):
    (path := tmp_path / "a.parquet").write_bytes(b"PAR1" + bytes(64) + b"PAR1")
    with pytest.raises(mrf.InputError, match="GeoPackage, GeoJSON"):
        mrf.read_samples(path, image)
    with pytest.raises(mrf.InputError, match="GeoPackage, GeoJSON"):
        assess_file(path, LEGEND)


def create_white_mask(mode, black_pixel_count):
    """Return `STROKES` on white, with black pixels at the start of the last row."""
    indices = np.where(STROKES, STROKES, 255).astype(np.uint8)
    indices[-1, :black_pixel_count] = 0
    mask = Image.fromarray(indices)
    if mode != "L":
        mask.putpalette(np.array([(0, 0, 0), *COLOURS, *[WHITE] * 253], np.uint8).tobytes())
    return mask.convert(mode)


@pytest.mark.parametrize("mode", ["RGB", "P", "L"])
@pytest.mark.parametrize("black_pixel_count", [0, 1])
def test_white_background_is_unannotated(tmp_path, image, mode, black_pixel_count):
    create_white_mask(mode, black_pixel_count).save(tmp_path / "mask.png")
    assert_array_equal(mrf.read_samples(tmp_path / "mask.png", image).paint, STROKES)


@pytest.mark.parametrize("mode", ["RGB", "P", "L"])
def test_black_stroke_on_white_background_is_rejected(tmp_path, image, mode):
    create_white_mask(mode, 50).save(tmp_path / "mask.png")
    with pytest.raises(mrf.InputError, match="two possible backgrounds"):
        mrf.read_samples(tmp_path / "mask.png", image)


def test_white_background_of_a_partial_mask_is_unannotated(tmp_path, image):
    pixels = np.array(create_white_mask("RGB", 0))[:12, :25]
    samples = mrf.read_samples(write_raster(tmp_path / "mask.tif", pixels), image)
    assert_array_equal(samples.paint, STROKES == 1)


def test_dominant_white_is_a_class_if_the_legend_has_it(tmp_path, image):
    create_white_mask("RGB", 0).save(tmp_path / "mask.png")
    known = LEGEND | {7: LegendEntry("Snow", "#ffffff")}
    samples = mrf.read_samples(tmp_path / "mask.png", image, known=known)
    assert_array_equal(samples.paint, np.where(STROKES, STROKES, 7))


def test_palette_entries_match_known_classes_by_colour(tmp_path, image):
    mask = Image.fromarray(np.array([0, 2, 1], np.uint8)[STROKES])
    mask.putpalette(np.array([(0, 0, 0), *COLOURS[::-1]], np.uint8).tobytes())
    mask.save(tmp_path / "mask.png")
    assert_array_equal(mrf.read_samples(tmp_path / "mask.png", image, known=LEGEND).paint, STROKES)


@pytest.mark.parametrize("name", ["swapped.gpkg", "swapped.tif"])
def test_file_with_other_ids_is_matched_by_name(tmp_path, image, name):
    legend = {1: LegendEntry("WATER", "#111111"), 2: LegendEntry("forest", "#222222")}
    mrf.Map(3 - HALVES, legend, image.place).write(path := tmp_path / name)
    assert_array_equal(mrf.read_samples(path, image, known=LEGEND).paint, HALVES)
    assert assess_file(path, LEGEND).confusion.tolist() == [[1000, 0], [0, 1000]]


def test_class_zero_and_field_name_mean_the_same_in_samples_and_reference(tmp_path, image):
    path = write_features(tmp_path / "a.gpkg", [LEFT, RIGHT], {"Cover": [1, 0], "id": [7, 8]})
    samples = mrf.read_samples(path, image, " cover")
    assert_array_equal(samples.paint, HALVES)
    assert assess_file(path, samples.legend, " cover").confusion.tolist() == [[1000, 0], [0, 1000]]


def test_zero_based_reference_of_a_one_based_map_is_rejected(tmp_path):
    path = write_features(tmp_path / "a.gpkg", [LEFT, RIGHT], {"class": [0, 1]})
    with pytest.raises(mrf.InputError, match="counts from 0"):
        assess_file(path, LEGEND)


def test_report_counts_the_features_and_overlaps_that_it_omits(tmp_path):
    geometries = [LEFT, RIGHT, shapely.box(0, 0, 5, 2), LEFT, LEFT]
    path = write_features(tmp_path / "a.gpkg", geometries, {"class": ["1", "2", "2", "0", None]})
    assessment = assess_file(path, LEGEND)
    assert assessment.confusion.tolist() == [[990, 0], [0, 1000]]
    notes = " ".join(assessment.notes)
    assert "1 reference features that have no class" in notes
    assert "1 reference features of class 0" in notes
    assert "10 reference pixels where two classes overlap" in notes


def test_reference_that_shares_no_class_with_the_map_is_rejected(tmp_path):
    path = write_features(tmp_path / "a.gpkg", [LEFT, RIGHT], {"class": [10, 20]})
    with pytest.raises(mrf.InputError, match=r"match none of the map's \(Forest, Water\)"):
        assess_file(path, LEGEND)
