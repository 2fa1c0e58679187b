import numpy as np
import pytest
from napari.layers import Shapes
from numpy.testing import assert_array_equal

from napari_mrfseg.images.layers import take_snapshot
from napari_mrfseg.similarity.comparison import RegionComparison
from napari_mrfseg.similarity.options import MEASURES, SimilarityOptions


@pytest.mark.parametrize("measure", MEASURES)
def test_heat_map_is_lowest_on_reference_texture_and_nan_on_nodata(image, measure):
    pixels = image[:125, :190].astype(float)
    pixels[64:, 128:] = np.nan
    reference = Shapes([np.array([(0, 0), (0, 32), (32, 32), (32, 0)]) - 0.25])
    comparison = RegionComparison(pixels, SimilarityOptions(measure=measure))
    distances = comparison.compute_heat_map(take_snapshot(reference), 0)
    assert_array_equal(np.isnan(distances), np.isnan(pixels))
    assert distances[:, :44].max() < np.nanmin(distances[:, 84:])
