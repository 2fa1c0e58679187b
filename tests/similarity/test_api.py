from itertools import product

import numpy as np
import pytest
from napari.layers import Image, Labels, Shapes
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from napari_mrfseg.errors import InputError
from napari_mrfseg.similarity.api import clique_moments, compute_distance_table, texture_distances
from napari_mrfseg.similarity.options import DISTANCES, MEASURES

REGIONS = np.kron([[1, 2, 3], [4, 5, 6]], np.ones((64, 64), int))
REGION_CORNERS = np.array([(0, 0), (0, 64), (64, 64), (64, 0)]) - 0.5  # of region 1


@pytest.fixture(scope="module", params=list(product(MEASURES, DISTANCES)), ids="-".join)
def options(request):
    measure, distance = request.param
    return {"measure": measure, "distance": distance}


@pytest.fixture(scope="module")
def matrix(image, options):
    return texture_distances(image, REGIONS, **options)


def test_matrix_is_symmetric_with_zero_diagonal(matrix):
    assert_array_equal(matrix, matrix.T)
    assert_array_equal(matrix.diagonal(), 0)


def test_nearest_region_has_same_texture(matrix):
    assert (matrix + 99 * np.eye(6)).argmin(axis=1).tolist() == [3, 4, 5, 0, 1, 2]


def test_distance_does_not_depend_on_other_regions(image, options, matrix):
    pair_matrix = texture_distances(image, [REGIONS == 1, REGIONS == 5], **options)
    assert pair_matrix[0, 1] == matrix[0, 4]


def test_distance_does_not_depend_on_value_scale_or_repeated_bands(image, options, matrix):
    for pixels in (image * np.uint16(257), image / 255, image * 1e15, np.dstack([image] * 3)):
        assert_allclose(texture_distances(pixels, REGIONS, **options), matrix, atol=1e-9)


def test_paper_distance_is_euclidean_between_scaled_moments(image):
    parameters = {"epsilon": 9, "order": 3, "moment": 1.5}
    masks = [region_id == REGIONS for region_id in range(1, 7)]
    moments = np.array([clique_moments(image, mask=mask, **parameters) for mask in masks])
    scaled = moments / moments.max(axis=1, keepdims=True)
    distances = texture_distances(image, REGIONS, measure="paper", **parameters)
    assert_allclose(distances, cdist(scaled, scaled))


@pytest.mark.parametrize("measure", MEASURES)
def test_ignore_orientation_matches_rotated_texture(image, measure):
    oriented = texture_distances(image, REGIONS, measure=measure)[0]
    unoriented = texture_distances(image, REGIONS, measure=measure, ignore_orientation=True)[0]
    assert unoriented[1] < oriented[1] / 3
    assert unoriented[1] < unoriented[2] / 3


def test_region_size_and_shape_matter_less_than_texture(image):
    rows, cols = np.indices(image.shape)
    disc = np.hypot(rows - 90, cols - 30) < 14
    strip = (cols < 64) & (abs(rows - 110) < 6)
    distances = texture_distances(image, [disc, strip, REGIONS == 1, REGIONS == 2, REGIONS == 3])
    assert (distances[:2, 2] < distances[:2, 3:].min(axis=1) / 2).all()


@pytest.mark.parametrize("measure", MEASURES)
def test_nan_and_mask_stop_chains_like_region_borders(image, measure):
    valid = np.random.default_rng(0).random(image.shape) >= 0.02
    keywords = {"measure": measure, "epsilon": 8}
    expected = texture_distances(image, REGIONS * valid, **keywords)
    with_nan = np.where(valid, image, np.nan)
    assert_allclose(texture_distances(with_nan, REGIONS, **keywords), expected)
    assert_allclose(texture_distances(image * valid, REGIONS, mask=valid, **keywords), expected)


def test_transformed_layers_give_same_distances_as_arrays(image):
    transform = {"scale": (2, 3), "translate": (40, -7), "rotate": 30}
    layer = Image(image, **transform)
    expected = texture_distances(image, REGIONS)
    boxes = [REGION_CORNERS + 64 * np.array(index) for index in np.ndindex(2, 3)]
    world_boxes = np.array([[layer.data_to_world(corner) for corner in box] for box in boxes])
    shapes = Shapes(world_boxes / 2, shape_type="polygon", scale=(2, 2))
    assert_allclose(texture_distances(layer, Labels(REGIONS, **transform)), expected)
    assert_allclose(texture_distances(layer, shapes), expected)


def test_unmeasurable_shapes_have_notes_and_no_neighbours(image):
    cases = [
        ("ellipse", REGION_CORNERS, ""),
        ("line", REGION_CORNERS[::2], "a line"),
        ("rectangle", REGION_CORNERS / 30, "too small"),
        ("rectangle", REGION_CORNERS + 500, "outside the image"),
        ("rectangle", REGION_CORNERS + 64, "on nodata"),
        ("rectangle", REGION_CORNERS * (1 / 64, 1) + (9, 0), "too thin"),
        ("rectangle", REGION_CORNERS + np.array([64, 0]), ""),
    ]
    shape_types, vertices, expected_notes = map(list, zip(*cases, strict=True))
    shapes = Shapes(vertices, shape_type=shape_types)
    table = compute_distance_table(image, shapes, mask=REGIONS != 5)
    assert table.notes == expected_notes
    assert table.nearest == [[6], [], [], [], [], [], [0]]
    assert_array_equal(table.compute_ranks(6), [1, *[np.nan] * 5, 0])


def test_missing_label_has_nan_row(image):
    distances = texture_distances(image, REGIONS * (REGIONS != 2))
    assert np.isnan(distances[1]).all()
    assert distances[0, 5] == texture_distances(image, REGIONS)[0, 5]


def test_table_keeps_large_region_ids(image):
    table = compute_distance_table(image, REGIONS * 100_000)
    assert table.region_ids == list(range(100_000, 700_000, 100_000))
    assert_array_equal(table.distances, texture_distances(image, REGIONS))


@pytest.mark.parametrize("distance", DISTANCES)
def test_constant_image_has_zero_distances(distance):
    assert_array_equal(texture_distances(np.ones(REGIONS.shape), REGIONS, distance=distance), 0)


@pytest.mark.parametrize(
    ("regions", "keywords", "message"),
    [
        (REGIONS * 0, {}, "no regions"),
        (REGIONS / 4, {}, "fractional"),
        (REGIONS[1:], {}, "127 × 192"),
        (REGIONS * 100_000, {}, "highest label"),
        (np.arange(REGIONS.size).reshape(REGIONS.shape), {}, "limit is 5000"),
        (REGIONS, {"distance": "cosine"}, "jaccard"),
        (REGIONS, {"order": 3}, "paper's measure"),
    ],
)
def test_texture_distances_rejects_invalid_arguments(image, regions, keywords, message):
    with pytest.raises(InputError, match=message):
        texture_distances(image, regions, **keywords)
