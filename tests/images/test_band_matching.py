import pytest

import napari_mrfseg as mrf
from napari_mrfseg.images.bands import match_bands


@pytest.mark.parametrize(
    ("expected", "actual", "indices"),
    [
        (("red", "green", "nir"), ("nir", "red", "green"), [1, 2, 0]),
        (("red", "green"), ("blue", "green", "red", "nir"), [2, 1]),
        (("red", None), (None, "red"), [1, 0]),
        (("red", "green", "blue"), ("b4", "b3", "b2"), [0, 1, 2]),
        ((None, "dsm", "slope"), (None, "slope", "dsm"), [0, 2, 1]),
    ],
)
def test_match_bands_pairs_names_before_positions(expected, actual, indices):
    assert match_bands(expected, actual) == indices


def test_match_bands_rejects_another_part_of_the_spectrum():
    with pytest.raises(mrf.InputError, match="with a nir band"):
        match_bands(("nir", "red", "green"), ("red", "green", "blue"))
