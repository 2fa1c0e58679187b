import numpy as np
import pytest
from geofiles import CLASS_NAMES, write_boxes, write_raster
from numpy.testing import assert_array_equal
from PIL import Image

from napari_mrfseg import InputError, Raster, read_samples
from napari_mrfseg.legend import LegendEntry

SHAPE = (40, 50)
BOXES = [(2, 3, 10, 20), (15, 5, 30, 12), (20, 30, 45, 60)]


def rasterise_boxes(*class_ids):
    annotations = np.zeros(SHAPE, int)
    for (top, left, bottom, right), class_id in zip(BOXES, class_ids, strict=True):
        annotations[top:bottom, left:right] = class_id
    return annotations


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    path = tmp_path_factory.mktemp("image") / "image.tif"
    return Raster(write_raster(path, np.ones(SHAPE, np.uint8)))


@pytest.fixture(
    scope="module",
    params=[("a.gpkg", "EPSG:3857"), ("a.geojson", "EPSG:4326"), ("a.shp", "EPSG:32613")],
    ids=lambda param: param[0],
)
def polygon_path(request, tmp_path_factory):
    """`BOXES` in a CRS other than the image's."""
    name, crs = request.param
    path = tmp_path_factory.mktemp("polygons") / name
    return write_boxes(path, BOXES, crs, cover=CLASS_NAMES, code=[5.0, 300.0, 0.0])


def test_class_names_are_numbered_alphabetically(polygon_path, image):
    samples = read_samples(polygon_path, image, field="Cover")
    assert_array_equal(samples.paint, rasterise_boxes(3, 1, 2))
    assert [entry.name for entry in samples.legend.values()] == sorted(CLASS_NAMES)


def test_class_ids_other_than_zero_are_kept(polygon_path, image):
    samples = read_samples(polygon_path, image, field="code")
    assert_array_equal(samples.paint[9:, 4:], rasterise_boxes(5, 300, 1)[9:, 4:])


def test_class_names_match_known_classes(polygon_path, image):
    known = {2: LegendEntry(CLASS_NAMES[0], "#000001"), 1: LegendEntry("other", "#000002")}
    samples = read_samples(polygon_path, image, field="cover", known=known)
    assert_array_equal(samples.paint, rasterise_boxes(2, 3, 4))


def test_ambiguous_class_field_is_rejected(polygon_path, image):
    with pytest.raises(InputError, match=r"\['cover', 'code'\].*--field"):
        read_samples(polygon_path, image)


def test_polygons_outside_the_image_are_rejected(tmp_path, image):
    path = write_boxes(tmp_path / "a.gpkg", [(500, 500, 600, 600)], kind=[1])
    with pytest.raises(InputError, match="lies on the image"):
        read_samples(path, image)


def test_feature_with_no_class_is_rejected(tmp_path, image):
    path = write_boxes(tmp_path / "a.gpkg", BOXES, kind=["a", None, "b"])
    with pytest.raises(InputError, match="1 feature"):
        read_samples(path, image)


def test_truncated_file_is_rejected(tmp_path, image):
    path = write_boxes(tmp_path / "a.gpkg", BOXES, kind=[1, 2, 3])
    path.write_bytes(path.read_bytes()[:3000])
    with pytest.raises(InputError, match="Cannot read"):
        read_samples(path, image)


def test_file_with_several_layers_requires_a_layer_name(tmp_path, image):
    path = write_boxes(tmp_path / "a.gpkg", BOXES, layer="a", kind=[3, 2, 1])
    write_boxes(path, BOXES, layer="b", kind=[1, 2, 3])
    with pytest.raises(InputError, match="--layer"):
        read_samples(path, image)
    assert_array_equal(read_samples(path, image, layer="b").paint, rasterise_boxes(1, 2, 3))


def test_map_coordinates_require_a_georeferenced_image(tmp_path):
    path = write_boxes(tmp_path / "a.gpkg", BOXES, kind=[1, 2, 3])
    Image.new("L", SHAPE[::-1]).save(tmp_path / "plain.png")
    with pytest.raises(InputError, match="no georeferencing"):
        read_samples(path, Raster(tmp_path / "plain.png"))


@pytest.mark.parametrize("background", [(0, 0, 0, 255), (255, 255, 255, 255), (9, 9, 9, 0)])
@pytest.mark.parametrize("mode", ["RGBA", "P"])
def test_colour_mask_has_one_class_per_colour(tmp_path, image, background, mode):
    palette = np.array([background, (0, 0, 255, 255), (0, 255, 0, 255), (255, 0, 0, 255)], np.uint8)
    mask = Image.fromarray(rasterise_boxes(1, 2, 3).astype(np.uint8))
    mask.putpalette(palette.tobytes(), "RGBA")
    mask.convert(mode).save(tmp_path / "mask.png")
    samples = read_samples(tmp_path / "mask.png", image)
    assert_array_equal(samples.paint, rasterise_boxes(1, 2, 3))
    assert [entry.colour for entry in samples.legend.values()] == ["#0000ff", "#00ff00", "#ff0000"]
