"""Sequences of user actions, compared with an in-memory record of what the user did.

Only the documented workspace API and the viewer's layers are used. A few fixed sequences always
run, and Hypothesis generates others. Set MRFSEG_EXAMPLES to generate more than the default.
"""

import copy
import os
import sys
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

import npe2
import numpy as np
import pytest
import scenes
from geofiles import UTM_CRS, UTM_TRANSFORM, open_raster, write_raster
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from napari.components import ViewerModel
from numpy.testing import assert_array_equal
from rasterio.transform import Affine

import napari_mrfseg as mrf

EXAMPLE_COUNT = int(os.environ.get("MRFSEG_EXAMPLES", "6"))
STEP_COUNT = 20
SHAPE = (32, 48)
SQUARE_SIZE = 8
MAX_CLASS_COUNT = 4
UNLABELLED = ""  # no stroke, no correction, or label 0
ERASED = "erased"  # a correction to label 0
# All images have one shape, so that only their content and georeferencing tell them apart.
TRANSFORMS = {
    name: UTM_TRANSFORM @ Affine.translation(1000 * index, 0)
    for index, name in enumerate(["north", "south", "east"])
}

# Few positions, so that squares often overlap.
squares = st.tuples(st.sampled_from([4, 20]), st.sampled_from([4, 20, 36]))
indices = st.integers(0, 11)  # taken modulo the number of choices


def create_name_array():
    return np.full(SHAPE, UNLABELLED, "U16")


def choose(choices, index):
    return sorted(choices)[index % len(choices)]


def convert_to_names(labels, class_names):
    """Replace each label by its name in `class_names`, a mapping from class ID to name."""
    names = create_name_array()
    for class_id in np.unique(labels[labels > 0]).tolist():
        names[labels == class_id] = class_names.get(class_id, f"unnamed {class_id}")
    return names


def paint_square(layer, corner, label):
    """Paint as napari's polygon tool does, and return the window that it covers."""
    top, left = corner
    bottom = top + SQUARE_SIZE - 1
    right = left + SQUARE_SIZE - 1
    layer.paint_polygon([(top, left), (top, right), (bottom, right), (bottom, left)], label)
    return np.s_[top : bottom + 1, left : right + 1]


def decode_runs(stored):
    """Return the array that the saved file describes by its documented `shape` and `runs`."""
    values = np.zeros(SHAPE, np.int64)
    for row, column, length, value in [] if stored is None else stored.runs:
        values[row, column : column + length] = value
    return values


@dataclass
class ImageRecord:
    """The class name that the user gave each pixel. Names are never reused; class IDs may be."""

    strokes: np.ndarray = field(default_factory=create_name_array)
    corrections: np.ndarray = field(default_factory=create_name_array)

    @property
    def has_work(self):
        return bool((self.strokes != UNLABELLED).any() or (self.corrections != UNLABELLED).any())


@dataclass
class UserRecord:
    class_names: set[str] = field(default_factory=set)
    images: dict[str, ImageRecord] = field(default_factory=dict)

    def replace_class_name(self, old_name, new_name):
        self.class_names.remove(old_name)
        for image in self.images.values():
            image.strokes[image.strokes == old_name] = new_name
            image.corrections[image.corrections == old_name] = new_name


class WorkspaceMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        npe2.PluginManager.instance().discover()
        self.temporary_directory = TemporaryDirectory(ignore_cleanup_errors=True)
        self.directory = Path(self.temporary_directory.name)
        self.project_path = self.directory / "work.mrfseg"
        for seed, (name, transform) in enumerate(TRANSFORMS.items()):
            pixels = scenes.create_two_textures(SHAPE, seed=seed).image
            write_raster(self.directory / f"{name}.tif", pixels, transform)
        self.record = UserRecord()
        self.saved_record = None
        self.name_count = 0
        self.create_viewer()

    def create_viewer(self):
        self.viewer = ViewerModel()
        self.workspace = mrf.workspace(self.viewer)
        self.workspace.configure(sweeps=1, threads=1)
        self.stroke_layers = {}
        self.map_layers = {}

    def close(self):
        self.workspace.stop()
        self.viewer.layers.clear()
        self.temporary_directory.cleanup()

    def teardown(self):
        try:
            if sys.exception() is None and self.record.class_names:
                # End every sequence with one of the two steps most likely to lose work.
                if self.name_count % 2 and self.can_run():
                    self.correct_map(0, (20, 4), is_erased=False)
                else:
                    self.remove_image_and_open_one(0, 0)
                self.save()
                self.reopen_project()
        finally:
            self.close()

    @property
    def image_name(self):
        return self.workspace.image.name

    @property
    def open_image_names(self):
        return [name for name in TRANSFORMS if name in self.viewer.layers]

    @property
    def class_names_by_id(self):
        return {class_id: entry.name for class_id, entry in self.workspace.classes.legend.items()}

    def get_class_id(self, name):
        return next(key for key, value in self.class_names_by_id.items() if value == name)

    def create_class_name(self):
        self.name_count += 1
        return f"cover {self.name_count:02}"

    def can_run(self):
        strokes = [self.record.images[name].strokes for name in self.open_image_names]
        return len(set(np.unique(strokes)) - {UNLABELLED}) >= 2

    # Images

    @initialize()
    def paint_two_classes(self):
        self.open_image(0)
        for index, corner in enumerate([(12, 4), (12, 36)]):
            self.add_class()
            self.paint_stroke(index, corner)

    @rule(index=indices)
    def open_image(self, index):
        """Open an image, for the first time or again, or turn to one that is open."""
        name = choose(TRANSFORMS, index)
        if name not in self.viewer.layers:
            self.viewer.open(self.directory / f"{name}.tif", plugin="napari-mrfseg")
        self.record.images.setdefault(name, ImageRecord())
        self.workspace.image = name

    @rule(index=indices, next_index=indices)
    def remove_image_and_open_one(self, index, next_index):
        name = choose(self.open_image_names, index)
        self.viewer.layers.remove(name)
        self.stroke_layers.pop(name, None)
        self.open_image(next_index)

    # Classes

    @precondition(lambda self: len(self.record.class_names) < MAX_CLASS_COUNT)
    @rule()
    def add_class(self):
        name = self.create_class_name()
        self.workspace.add_class(name)
        self.record.class_names.add(name)

    @rule(index=indices, corner=squares)
    def replace_class(self, index, corner):
        self.remove_class(index)
        self.add_class()
        self.paint_stroke(-1, corner)

    @precondition(lambda self: len(self.record.class_names) > 2)
    @rule(index=indices)
    def remove_class(self, index):
        name = choose(self.record.class_names, index)
        self.workspace.remove_class(name)
        self.record.replace_class_name(name, UNLABELLED)

    @rule(index=indices)
    def rename_class(self, index):
        old_name = choose(self.record.class_names, index)
        new_name = self.create_class_name()
        self.workspace.edit_class(old_name, name=new_name)
        self.record.class_names.add(new_name)
        self.record.replace_class_name(old_name, new_name)

    # Painting and mapping

    @rule(index=indices, corner=squares)
    def paint_stroke(self, index, corner):
        name = choose(self.record.class_names, index)
        layer = self.select_brush(name)
        window = paint_square(layer, corner, layer.selected_label)
        self.record.images[self.image_name].strokes[window] = name

    @rule(corner=squares)
    def erase_stroke(self, corner):
        window = paint_square(self.select_brush(min(self.record.class_names)), corner, 0)
        self.record.images[self.image_name].strokes[window] = UNLABELLED

    @precondition(can_run)
    @rule()
    def run_segmentation(self):
        earlier_layers = set(self.viewer.layers)
        self.workspace.run()
        self.workspace.wait()
        for layer in set(self.viewer.layers) - earlier_layers:
            if layer.name.startswith("Map"):
                self.map_layers[self.image_name] = layer
        shown = convert_to_names(self.map_layers[self.image_name].data, self.class_names_by_id)
        assert_array_equal(shown, self.compute_expected_map(), "Map layer")

    @precondition(can_run)
    @rule(index=indices, corner=squares, is_erased=st.sampled_from([False, False, True]))
    def correct_map(self, index, corner, is_erased):
        if self.image_name not in self.map_layers:
            self.run_segmentation()
        name = ERASED if is_erased else choose(self.record.class_names, index)
        label = 0 if is_erased else self.get_class_id(name)
        window = paint_square(self.map_layers[self.image_name], corner, label)
        self.record.images[self.image_name].corrections[window] = name

    @precondition(lambda self: self.image_name in self.map_layers)
    @rule(index=indices, corner=squares)
    def correct_map_and_undo(self, index, corner):
        layer = self.map_layers[self.image_name]
        name = choose(self.record.class_names, index)
        label = self.get_class_id(name)
        paint_square(layer, corner, label)
        layer.undo()

    # Files

    @precondition(can_run)
    @rule()
    def export_map(self):
        self.run_segmentation()
        self.export_and_compare()

    @precondition(can_run)
    @rule(index=indices, corner=squares)
    def export_during_live_update(self, index, corner):
        self.run_segmentation()
        self.workspace.live.on = True
        self.workspace.wait()
        self.paint_stroke(index, corner)
        if self.can_run():
            self.export_and_compare()
        self.workspace.live.on = False
        self.workspace.stop()

    @rule()
    def save(self):
        self.workspace.save(self.project_path)
        self.workspace.wait()
        self.saved_record = copy.deepcopy(self.record)
        project = mrf.load_project(self.project_path)
        class_names = {class_id: entry.name for class_id, entry in project.legend.items()}
        assert set(class_names.values()) == self.record.class_names
        saved_images = {image.name: image for image in project.images}
        assert len(saved_images) == len(project.images)
        for name, expected in self.record.images.items():
            if name not in saved_images:
                assert not expected.has_work, f"{name} is missing from the saved file"
                continue
            strokes = convert_to_names(decode_runs(saved_images[name].strokes), class_names)
            assert_array_equal(strokes, expected.strokes, f"saved strokes of {name}")
            stored_values = decode_runs(saved_images[name].corrections)  # label + 1
            corrections = convert_to_names(stored_values - 1, class_names)
            corrections[stored_values == 1] = ERASED
            assert_array_equal(corrections, expected.corrections, f"saved corrections of {name}")

    @precondition(lambda self: self.saved_record is not None)
    @rule()
    def reopen_project(self):
        """Quit without saving, and open the last saved file in a new viewer."""
        self.viewer.layers.clear()
        self.create_viewer()
        self.workspace.open(self.project_path)
        self.workspace.wait()
        self.record = copy.deepcopy(self.saved_record)
        for index, name in enumerate(sorted(TRANSFORMS)):
            if name in self.record.images:
                self.open_image(index)
                self.select_brush(min(self.record.class_names))
        self.check_classes_and_strokes()

    # Checks

    @invariant()
    def check_classes_and_strokes(self):
        class_names = self.class_names_by_id
        assert sorted(class_names.values()) == sorted(self.record.class_names), class_names
        for name, layer in self.stroke_layers.items():
            assert layer in self.viewer.layers
            strokes = convert_to_names(layer.data, class_names)
            assert_array_equal(strokes, self.record.images[name].strokes, f"strokes of {name}")

    def select_brush(self, class_name):
        self.stroke_layers[self.image_name] = layer = self.workspace.paint(class_name)
        return layer

    def compute_expected_map(self):
        """Return the recorded corrections, over the recorded strokes, over the model's labels."""
        image = self.record.images[self.image_name]
        expected = convert_to_names(self.workspace.result.labels, self.class_names_by_id)
        for names in (image.strokes, image.corrections):
            expected = np.where(names == UNLABELLED, expected, names)
        return np.where(expected == ERASED, UNLABELLED, expected)

    def export_and_compare(self):
        path = self.directory / "map.tif"
        path.unlink(missing_ok=True)
        self.workspace.export(path)
        self.workspace.wait()
        with open_raster(path) as dataset:
            assert (dataset.crs, dataset.transform) == (UTM_CRS, TRANSFORMS[self.image_name])
            class_names = {
                int(key.removeprefix("CLASS_")): name
                for key, name in dataset.tags(1).items()
                if key.startswith("CLASS_")
            }
            exported = convert_to_names(dataset.read(1), class_names)
        assert_array_equal(exported, self.compute_expected_map(), "exported map")


TestWorkspaceMachine = WorkspaceMachine.TestCase
TestWorkspaceMachine.settings = settings(
    max_examples=EXAMPLE_COUNT,
    stateful_step_count=STEP_COUNT,
    derandomize=True,
    database=None,
    phases=[Phase.generate],  # shrinking a failure would take minutes
    deadline=None,
    suppress_health_check=list(HealthCheck),
)


@pytest.fixture
def machine():
    """Return a machine with two classes painted on "east". Images are indexed alphabetically."""
    machine = WorkspaceMachine()
    machine.paint_two_classes()
    yield machine
    machine.close()


def test_strokes_survive_reopening_their_image(machine):
    machine.save()
    machine.remove_image_and_open_one(index=0, next_index=0)
    machine.save()
    machine.reopen_project()


def test_corrections_that_keep_the_label_are_saved(machine):
    # One of the two classes is already the map's label at each pixel of the square.
    for class_index in (0, 1):
        machine.correct_map(class_index, (4, 4), is_erased=False)
        machine.save()


def test_corrections_of_a_second_image_without_strokes_are_saved(machine):
    machine.open_image(2)
    machine.correct_map(0, (4, 36), is_erased=True)
    machine.open_image(0)
    machine.save()


def test_corrections_of_a_removed_class_do_not_pass_to_a_new_one(machine):
    machine.add_class()
    machine.correct_map(2, (4, 4), is_erased=False)
    machine.remove_class(2)
    machine.add_class()
    machine.save()


def test_export_during_a_live_update_includes_the_last_stroke(machine):
    machine.export_during_live_update(1, (4, 4))
