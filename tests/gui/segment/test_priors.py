import numpy as np
import pytest
import scenes
from numpy.testing import assert_array_equal

from napari_mrfseg.gui.segment.dock import SegmentDock

SCENE = scenes.create_coloured_stripes(3)


@pytest.fixture
def dock(viewer, create_dock, qtbot):
    """Return the dock with its priors expanded. Texture 3 is mapped as class 2."""
    viewer.add_image(SCENE.image)
    dock = create_dock(SegmentDock)
    dock.workspace.add_classes(viewer.add_labels(SCENE.strokes.copy()))
    dock.workspace.report_as(3, 2)
    dock.priors_section.expand(animate=False)
    qtbot.waitUntil(dock.priors.isVisible)
    return dock


def test_border_cost_is_symmetric(dock):
    table = dock.priors.tables["borders"]
    table.item(0, 1).setText("never")
    assert dock.workspace.settings.borders == {(1, 2): np.inf, (2, 1): np.inf}
    assert table.item(1, 0).text() == "never"
    table.item(1, 0).setText("0")
    assert dock.workspace.settings.borders == {(1, 2): 0, (2, 1): 0}


def test_misclassification_cost_is_directed(dock):
    dock.priors.tables["costs"].item(0, 1).setText("2.5")
    assert dock.workspace.settings.costs == {(1, 2): 2.5}


def test_non_numeric_text_is_rejected_and_reverted(dock):
    item = dock.priors.tables["costs"].item(0, 1)
    item.setText("many")
    assert "not a number" in dock.status.message.text()
    assert item.text() == "1"


def test_run_and_posterior_draw_respect_exclusion_and_zero_weight(dock, viewer):
    viewer.add_shapes([np.array([(-1, -1), (9.5, 200)])], name="cloud")
    combo_box = dock.priors.excluded
    combo_box.setCurrentText("cloud")
    combo_box.activated.emit(combo_box.currentIndex())
    dock.priors.tables["weights"].item(0, 0).setText("0")
    expected = np.where(SCENE.strokes == 1, 1, 2)
    expected[:10] = 0

    dock.run_button.click()
    assert_array_equal(dock.workspace.wait().labels, expected)

    dock.draw_button.click()
    dock.workspace.wait()
    assert_array_equal(viewer.layers[-1].data, expected)
    assert viewer.layers["Hidden Class 1"].data.shape == SCENE.image.shape
