import numpy as np
import pytest
from geofiles import write_raster
from numpy.testing import assert_allclose, assert_array_equal

import napari_mrfseg as mrf
from napari_mrfseg.gui.similarity.controller import SimilarityController
from napari_mrfseg.similarity.metric import TextureMetric
from napari_mrfseg.similarity.options import SimilarityOptions

NAMES = ["=north", "south", "east"]
COLOURS = ["red", "lime", "blue"]
SQUARE = np.array([(0, 0), (0, 30), (30, 30), (30, 0)], float)
SQUARES = [SQUARE + corner for corner in [(5, 5), (55, 20), (20, 80)]]  # noise, noise, streaks


@pytest.fixture
def controller(viewer, image):
    viewer.add_image(image)
    viewer.add_shapes(
        SQUARES,
        features={"name": NAMES},
        feature_defaults={"name": "new"},
        text={"string": NAMES, "color": COLOURS, "size": 20},
        face_color=COLOURS,
    )
    controller = SimilarityController(viewer)
    controller.wait()
    yield controller
    controller.close()


@pytest.fixture
def shapes(controller):
    return controller.shapes


def create_square(row, col):
    return SQUARE + np.array([row, col])


def wait_for_ranks(controller):
    controller.wait()
    return controller.shapes.features["texture_rank"].tolist()


def test_layer_is_unchanged_until_a_shape_is_selected(shapes):
    assert list(shapes.features) == ["name"]


def test_selecting_a_shape_annotates_all_shapes(controller, shapes):
    shapes.selected_data = {1}
    assert wait_for_ranks(controller) == [1, 0, 2]
    expected = mrf.texture_distances(controller.image, shapes)[1]
    assert_allclose(shapes.features["texture_distance"], expected)
    assert shapes.features["name"].tolist() == NAMES
    assert len(np.unique(shapes.face_color, axis=0)) == 3


def test_selection_does_not_annotate_after_clear(controller, shapes):
    shapes.selected_data = {1}
    controller.clear_annotations()
    shapes.selected_data = {2}
    assert list(shapes.features) == ["name"]


def test_clear_restores_text_and_colours_after_edits(controller, shapes):
    original_colours = shapes.face_color.copy()
    shapes.current_face_color = "yellow"
    controller.select_reference(2)
    shapes.remove([0])
    assert controller.reference_index == 1
    assert wait_for_ranks(controller) == [1, 0]
    shapes.add_ellipses(create_square(60, 90))
    assert wait_for_ranks(controller) == [2, 0, 1]
    shapes.selected_data = {0}
    shapes.current_face_color = "black"
    controller.select_reference(1)

    controller.clear_annotations()

    assert shapes.features.to_dict("list") == {"name": ["south", "east", "new"]}
    assert shapes.text.values.tolist() == ["south", "east", ""]
    assert shapes.text.size == 20
    assert shapes.opacity == 0.7
    assert_allclose(shapes.text.color.array[:2], original_colours[1:])
    assert_allclose(shapes.face_color[:2], [(0, 0, 0, 1), original_colours[2]])
    assert shapes.face_color[2, 3] == 1


def test_close_restores_text_and_colours_that_derive_from_features(controller, shapes):
    shapes.features = {"name": NAMES, "texture_rank": [0.1, 0.5, 0.9]}
    shapes.text = "{name}!"
    shapes.face_color = "texture_rank"
    original_colours = shapes.face_color.copy()
    controller.select_reference(0)
    assert shapes.features["texture_rank_"].tolist() == [0, 1, 2]

    controller.close()

    assert shapes.features["texture_rank"].tolist() == [0.1, 0.5, 0.9]
    assert shapes.text.values[1] == "south!"
    assert shapes.face_color_mode == "colormap"
    assert_array_equal(shapes.face_color, original_colours)


def test_moving_one_shape_measures_only_that_shape(controller, shapes, monkeypatch):
    calls = []
    measure_region = TextureMetric.measure_region

    def record_call(*arguments):
        calls.append(arguments)
        return measure_region(*arguments)

    controller.select_reference(0)
    monkeypatch.setattr(TextureMetric, "measure_region", record_call)
    shapes.data = [*SQUARES[:2], create_square(6, 6)]
    assert wait_for_ranks(controller) == [0, 2, 1]
    assert len(calls) == 1


def test_pasted_shape_is_measured(controller, shapes):
    controller.select_reference(2)
    shapes._copy_data()
    shapes._paste_data()
    assert wait_for_ranks(controller)[2:] == [1, 0]


def test_translating_the_image_measures_again(controller, shapes):
    controller.select_reference(2)
    controller.image.translate = (500, 0)
    controller.wait()
    assert {text.split("\n")[1] for text in shapes.text.values} == {"outside the image"}


def test_removing_all_shapes_clears_annotations_until_one_is_added(controller, shapes):
    controller.select_reference(2)
    shapes.remove([0, 1, 2])
    assert controller.wait() is None
    assert list(shapes.features) == ["name"]
    shapes.add(create_square(5, 5))
    controller.annotate_shapes()
    assert wait_for_ranks(controller) == [0]


def test_removing_the_image_clears_annotations(controller, shapes, viewer):
    controller.select_reference(0)
    viewer.layers.remove(controller.image)
    assert list(shapes.features) == ["name"]
    with pytest.raises(mrf.InputError, match="nothing to compare"):
        controller.compute_heat_map()


def test_stack_is_rejected_and_clears_annotations(controller, viewer):
    controller.select_reference(0)
    controller.select_layer(viewer.add_image(np.zeros((5, 20, 20))))
    assert "stack" in controller.status.text
    assert not controller.is_annotated


def test_heat_map_overlays_the_image_and_replaces_the_last(controller, shapes, viewer):
    controller.image.scale = (2, 2)
    shapes.scale = (2, 2)
    for index, similar_column, dissimilar_column in ((0, 20, 110), (2, 110, 20)):
        controller.select_reference(index)
        controller.compute_heat_map()
        controller.wait()
        _, heat_map, _ = viewer.layers
        assert heat_map.name == f"Distance from shape {index + 1}"
        assert heat_map.data[:, similar_column].max() < heat_map.data[:, dissimilar_column].min()
        assert_array_equal(heat_map.extent.world, controller.image.extent.world)
    assert controller.list_user_layers("image") == [controller.image]


def test_sample_data_ranks_textures_of_one_family_nearest(viewer):
    _, shapes = viewer.open_sample("napari-mrfseg", "families")
    assert shapes.nshapes == 30
    controller = SimilarityController(viewer)
    controller.select_reference(0)
    assert sorted(wait_for_ranks(controller)[:3]) == [0, 1, 2]
    assert len(controller.table.region_ids) == 30
    controller.close()


@pytest.mark.parametrize("is_open_before_loading", [True, False])
def test_shapes_and_options_are_restored_from_a_project(
    viewer, image, tmp_path, is_open_before_loading
):
    viewer.open(write_raster(tmp_path / "photo.tif", image), plugin="napari-mrfseg")
    viewer.add_shapes(SQUARES, features={"name": NAMES})
    workspace = mrf.workspace(viewer)
    workspace.add_class("forest")
    controller = SimilarityController(viewer)
    controller.configure(measure="paper", order=3)
    expected = controller.wait()
    controller.select_reference(1)
    workspace.save(tmp_path / "work.mrfseg")
    workspace.wait()
    controller.close()
    viewer.layers.clear()
    workspace.new()
    workspace.similarity_options = SimilarityOptions()
    viewer.add_image(image[::-1])
    viewer.add_shapes([SQUARE], name="other shapes")

    if is_open_before_loading:
        controller.open()
    workspace.open(tmp_path / "work.mrfseg")
    controller.open()

    assert controller.options == SimilarityOptions(measure="paper", order=3)
    assert_allclose(controller.wait().distances, expected.distances)
    assert controller.shapes.features.to_dict("list") == {"name": NAMES}
    controller.close()


def test_shapes_stay_with_their_image_when_it_is_removed(controller, viewer, image):
    first_image = controller.image
    second_image = viewer.add_image(image[::-1])
    viewer.layers.remove(first_image)
    workspace = mrf.workspace(viewer)
    assert controller.image is second_image
    assert workspace.get_attached_shapes("similarity", second_image) is None
    assert workspace.get_attached_shapes("similarity", first_image) is controller.shapes
