import numpy as np
import pytest
import shapely
from numpy.testing import assert_array_equal
from rasterio.features import rasterize
from scipy import ndimage
from skimage.measure import label

from napari_mrfseg.postprocessing import polygonize
from napari_mrfseg.postprocessing.polygonize import iter_polygons
from napari_mrfseg.postprocessing.sieve import sieve_labels


def create_labels(seed):
    rng = np.random.default_rng(seed)
    return rng.choice(np.array([0, 1, 1, 2], np.uint8), rng.integers(1, 20, 2))


@pytest.mark.parametrize("tile_size", [1, 3, 7, 32])
@pytest.mark.parametrize("seed", range(4))
def test_polygons_match_untiled_components(seed, tile_size):
    labels = create_labels(seed)
    batches = iter_polygons(labels, [], tile_size=tile_size)
    polygons, class_ids, _ = map(np.concatenate, zip(*batches, strict=True))
    expected_areas = [
        area
        for class_id in (1, 2)
        for area in np.bincount(ndimage.label(labels == class_id)[0].ravel())[1:]
    ]
    assert sorted(shapely.area(polygons)) == sorted(expected_areas)
    assert_array_equal(rasterize(zip(polygons, class_ids, strict=True), labels.shape), labels)


def test_sieve_merges_component_that_spans_tiles():
    labels = np.ones((6, 6), np.uint8)
    labels[2:4, 2:4] = 2
    assert_array_equal(sieve_labels(labels, 4, tile_size=3)[:], labels)
    assert_array_equal(sieve_labels(labels, 5, tile_size=3)[:], 1)


def test_map_without_labels_has_no_components():
    labels = np.zeros((5, 5), np.uint8)
    assert_array_equal(sieve_labels(labels, 4, tile_size=3)[:], labels)
    assert [len(batch.polygons) for batch in iter_polygons(labels, [], tile_size=3)] == [0]


@pytest.fixture(scope="module")
def smooth_labels():
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(3, 60, 70)), (0, 1, 1))
    labels = np.array([2, 5, 300], np.uint16)[noise.argmax(axis=0)]
    labels[:4] = 0
    return labels


@pytest.mark.parametrize(("max_vertices", "is_joined"), [(10**6, True), (30, False)])
def test_polygons_are_joined_across_tiles_up_to_the_vertex_limit(
    smooth_labels, monkeypatch, max_vertices, is_joined
):
    monkeypatch.setattr(polygonize, "MAX_VERTICES", max_vertices)
    batches = iter_polygons(smooth_labels, [], tile_size=16)
    polygons, class_ids, sums = map(np.concatenate, zip(*batches, strict=True))
    assert shapely.is_valid(polygons).all()
    assert set(shapely.get_type_id(polygons)) == {shapely.GeometryType.POLYGON}
    assert (len(polygons) == label(smooth_labels, connectivity=1).max()) == is_joined
    assert_array_equal(shapely.area(polygons), sums[:, 0])
    pairs = zip(polygons, class_ids.tolist(), strict=True)
    assert_array_equal(rasterize(pairs, smooth_labels.shape), smooth_labels)


@pytest.mark.parametrize("min_area", [2, 30, 400])
def test_sieve_measures_components_across_tiles(smooth_labels, min_area):
    sieved = sieve_labels(smooth_labels, min_area, tile_size=16)
    component_ids = label(smooth_labels, connectivity=1)
    is_kept = (np.bincount(component_ids.ravel())[component_ids] >= min_area) | (component_ids == 0)
    assert np.bincount(label(sieved[:], connectivity=1).ravel())[1:].min() >= min_area
    assert_array_equal(sieved[:][is_kept], smooth_labels[is_kept])
    assert_array_equal(sieved[13:41, 5:33], sieved[:][13:41, 5:33])
