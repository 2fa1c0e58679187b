import numpy as np
import pytest
from qtpy.QtCore import Qt

from napari_mrfseg.gui.segment.dock import SegmentDock


@pytest.fixture
def dock(viewer, create_dock):
    """Return the dock, with an RGB image and a layer that can be an extra band."""
    photo = viewer.add_image(np.zeros((40, 50, 3), np.uint8), rgb=True)
    viewer.add_image(np.zeros((40, 50)), name="height")
    viewer.add_image(np.zeros((20, 20)), name="other size")
    dock = create_dock(SegmentDock)
    dock.workspace.image = photo
    return dock


def test_list_offers_bands_and_layers_of_the_same_size(dock):
    assert dock.bands.count() == 4
    assert dock.bands.item(3).text() == "Layer height"


def test_unchecking_a_band_selects_the_others(dock):
    dock.bands.item(1).setCheckState(Qt.CheckState.Unchecked)
    assert dock.workspace.bands == (1, 3)


def test_checking_a_layer_adds_it_to_all_bands(dock, viewer):
    dock.bands.item(3).setCheckState(Qt.CheckState.Checked)
    assert dock.workspace.bands is None
    assert list(dock.workspace.priors.extra_bands) == [viewer.layers["height"]]
