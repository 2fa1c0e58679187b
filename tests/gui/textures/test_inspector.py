import numpy as np
import pytest
import scenes

from napari_mrfseg.gui.textures.dock import TexturesDock
from napari_mrfseg.segmentation.generative_fields import get_generative_field

SCENE = scenes.create_coloured_stripes(3)


@pytest.fixture
def dock(viewer, create_dock):
    viewer.add_image(SCENE.image)
    dock = create_dock(TexturesDock)
    dock.workspace.add_classes(viewer.add_labels(SCENE.strokes.copy()))
    dock.workspace.select_class(3)
    dock.inspector_section.expand(animate=False)
    return dock


def test_draw_previews_selected_texture_and_adds_it_as_a_layer(dock, viewer):
    inspector = dock.inspector
    inspector.draw_button.click()
    dock.workspace.wait()
    assert inspector.offset.count() == len(get_generative_field(dock.workspace.model, 3).offsets)
    assert not any(thumbnail.pixmap().isNull() for thumbnail in inspector.thumbnails.values())

    inspector.add_layer_button.click()
    synthesised_colour = viewer.layers["Draw of Class 3"].data.mean(axis=(0, 1))
    expected_colour = SCENE.image[SCENE.truth == 3].mean(axis=0)
    assert np.abs(synthesised_colour - expected_colour).max() < 15


@pytest.mark.parametrize(("name", "expected"), [("Class 2", 2), ("Class 3", None)])
def test_mapped_class_box_sets_output_class(dock, name, expected):
    dock.workspace.report_as(3, 1)
    combo_box = dock.inspector.mapped_class
    assert combo_box.currentText() == "Class 1"
    combo_box.setCurrentText(name)
    combo_box.activated.emit(combo_box.currentIndex())
    assert dock.workspace.classes[3].reports_as == expected
