import numpy as np
import pytest
import scenes

import napari_mrfseg as mrf

IMAGE, TRUTH, _ = scenes.create_two_textures()
BLOBS = scenes.create_streaks((96, 60), 2.5, np.random.default_rng(1))


def are_fields_equal(first, second):
    names = "offsets", "pairs", "singles"
    return all(np.array_equal(getattr(first, name), getattr(second, name)) for name in names)


@pytest.fixture(scope="module")
def added(model):
    return mrf.add_textures(model, BLOBS, np.full(BLOBS.shape, 7))


@pytest.fixture(scope="module")
def replaced(added):
    return mrf.add_textures(added, BLOBS, np.full(BLOBS.shape, 2))


@pytest.fixture(scope="module")
def removed(replaced):
    return mrf.remove_texture(replaced, 7)


@pytest.fixture(scope="module")
def manual_model():
    fields = [mrf.Field.potts(2, strength) for strength in (0, 1, 2)]
    return mrf.Model.from_fields(fields, mrf.Field.potts(3, 1))


@pytest.fixture(scope="module")
def binary_image(manual_model):
    return mrf.draw(manual_model.fields[2], (40, 40))


def test_added_texture_is_segmented(added):
    assert added.texture_ids == [1, 2, 7]
    expected = np.hstack([TRUTH, np.full(BLOBS.shape, 7)])
    assert (mrf.segment(np.hstack([IMAGE, BLOBS]), added).labels == expected).mean() > 0.93


def test_add_textures_replaces_field_with_same_id(model, replaced):
    assert not are_fields_equal(replaced.fields[2], model.fields[2])


def test_model_segments_remaining_textures_after_removal(removed):
    assert removed.texture_ids == [1, 2]
    labels = mrf.segment(np.hstack([IMAGE[:, :65], BLOBS]), removed).labels
    assert (labels == TRUTH[:, :125]).mean() > 0.93


def test_edits_leave_other_fields_unchanged(model, added, replaced, removed):
    for edited in (added, replaced, removed):
        assert are_fields_equal(edited.fields[1], model.fields[1])


def test_colours_outside_palette_retrain_all_fields(model):
    bright = BLOBS.astype(np.uint16) + 400
    extended = mrf.add_textures(model, bright, np.full(BLOBS.shape, 3))
    assert extended.palette is not model.palette
    assert not are_fields_equal(extended.fields[1], model.fields[1])
    expected = np.hstack([TRUTH, np.full(BLOBS.shape, 3)])
    assert (mrf.segment(np.hstack([IMAGE, bright]), extended).labels == expected).mean() > 0.9


def test_remove_texture_removes_state_of_label_field(manual_model):
    assert mrf.remove_texture(manual_model, 2).label_field.state_count == 2


def test_add_textures_keeps_other_manual_fields(manual_model, binary_image):
    edited = mrf.add_textures(manual_model, binary_image, np.full(binary_image.shape, 1))
    assert edited.fields[3] is manual_model.fields[3]


def test_add_textures_rejects_id_without_state_in_label_field(manual_model, binary_image):
    with pytest.raises(ValueError, match="no state for a new texture"):
        mrf.add_textures(manual_model, binary_image, np.full(binary_image.shape, 4))


def test_add_textures_rejects_colours_outside_manual_palette(manual_model, binary_image):
    with pytest.raises(ValueError, match="outside the palette"):
        mrf.add_textures(manual_model, binary_image + 9, np.full(binary_image.shape, 1))
