"""Hundreds of seeded actions on the real docks, without waiting for the tasks that they start.

There is no canvas: adding and removing its layers would take most of the time.
"""

import gc
import os
import threading

import numpy as np
import scenes
from numpy.testing import assert_array_equal

import napari_mrfseg as mrf
from napari_mrfseg.gui.segment.dock import SegmentDock
from napari_mrfseg.gui.textures.dock import TexturesDock

SEED = int(os.environ.get("MRFSEG_SEED", "0"))
ACTION_COUNT = 300
SCENES = (scenes.create_two_textures((48, 64)), scenes.create_two_textures((40, 56), seed=1))
SETTING_VALUES = {"smoothness": (0.5, 1, 2), "seed": (0, 1), "sweeps": (0, 4)}
ACTION_WEIGHTS = {
    "paint_stroke": 30,
    "erase_stroke": 4,
    "undo_edit": 8,
    "redo_edit": 3,
    "select_next_class": 6,
    "add_class": 1,
    "remove_class": 1,
    "remove_layer": 3,
    "rename_layer": 4,
    "switch_image": 4,
    "start_run": 5,
    "stop_run": 4,
    "set_live_update": 4,
    "change_setting": 5,
    "toggle_uncertainty_mask": 2,
    "toggle_suggestions": 2,
    "reopen_dock": 1,
    "verify_live_result": 8,
}


class SimulatedUser:
    """Performs the actions, and records the expected data of every layer that it has painted."""

    def __init__(self, viewer, create_dock):
        self.viewer = viewer
        self.workspace = mrf.workspace(viewer)
        self.rng = np.random.default_rng(SEED)
        self.expected_annotations = {}
        self.verified_count = 0
        self.create_dock = create_dock
        self.docks = {"Textures": create_dock(TexturesDock), "Segment": create_dock(SegmentDock)}

    def choose_item(self, items):
        return list(items)[self.rng.integers(len(items))]

    def ensure_images_and_classes(self):
        while len(self.workspace.get_input_layers("image")) < 2:
            self.viewer.add_image(self.choose_item(SCENES).image)
        while len(self.workspace.classes) < 2:
            self.workspace.add_class()

    def edit_strokes(self, edit):
        workspace = self.workspace
        class_id = workspace.selected_class_id or self.choose_item(workspace.classes).class_id
        layer = workspace.paint(class_id)
        edit(layer)
        self.expected_annotations[layer] = layer.data.copy()
        return layer

    def paint_stroke(self, erase=False):
        self.workspace.select_class(self.choose_item(self.workspace.classes).class_id)
        coordinates = self.rng.integers(5, 35, 2)
        label = 0 if erase else self.workspace.selected_class_id
        layer = self.edit_strokes(lambda layer: layer.paint(coordinates, label))
        assert layer.data[*coordinates] == label

    def erase_stroke(self):
        self.paint_stroke(erase=True)

    def undo_edit(self):
        self.edit_strokes(lambda layer: layer.undo())

    def redo_edit(self):
        self.edit_strokes(lambda layer: layer.redo())

    def select_next_class(self):
        self.workspace.paint_next_class()

    def add_class(self):
        self.workspace.add_class()

    def remove_class(self):
        cover_class = self.choose_item(self.workspace.classes)
        for source in cover_class.sources:
            if (expected := self.expected_annotations.get(source.layer)) is not None:
                expected[expected == cover_class.class_id] = 0
        self.workspace.remove_class(cover_class.class_id)

    def remove_layer(self):
        self.viewer.layers.remove(self.choose_item(self.viewer.layers))

    def rename_layer(self):
        name = self.choose_item(["Map", "Strokes", "<b>é", "photo"])
        self.choose_item(self.viewer.layers).name = name

    def switch_image(self):
        self.workspace.image = self.choose_item(self.workspace.get_input_layers("image"))

    def start_run(self):
        self.docks["Segment"].run_button.click()

    def stop_run(self):
        self.workspace.stop()

    def set_live_update(self):
        self.docks["Segment"].live.value = bool(self.rng.random() < 0.8)

    def change_setting(self):
        name = self.choose_item(SETTING_VALUES)
        self.docks["Segment"].settings[name].value = self.choose_item(SETTING_VALUES[name])

    def toggle_uncertainty_mask(self):
        self.workspace.hide_doubt = not self.workspace.hide_doubt

    def toggle_suggestions(self):
        self.docks["Segment"].suggestions.checkbox.click()

    def reopen_dock(self):
        title = self.choose_item(self.docks)
        self.docks[title].setParent(None)  # as the close button does
        self.docks[title] = self.create_dock(type(self.docks[title]))

    def verify_live_result(self):
        """Check that with live update on, the last stroke reaches the map."""
        workspace = self.workspace
        workspace.live.on = True
        self.paint_stroke()
        try:
            result = workspace.wait()
        except mrf.InputError:  # too few annotated pixels
            return
        self.verified_count += 1
        for cover_class, source in workspace.classes.get_sources():
            if source.image is workspace.image:
                expected = source.layer.data == source.value
                assert_array_equal(result.scene.annotations == cover_class.class_id, expected)
        assert_array_equal(workspace.maps[workspace.image].layers["map"].data, result.labels)


def test_random_actions_lose_no_annotation_and_leak_no_thread(viewer, create_dock, qtbot, caplog):
    def assert_no_plugin_threads():
        gc.collect()
        new_threads = set(threading.enumerate()) - initial_threads
        assert not [thread for thread in new_threads if "mrfseg" in thread.name]

    initial_threads = set(threading.enumerate())
    user = SimulatedUser(viewer, create_dock)
    weights = np.array(list(ACTION_WEIGHTS.values()))
    for action in user.rng.choice(list(ACTION_WEIGHTS), ACTION_COUNT, p=weights / weights.sum()):
        user.ensure_images_and_classes()
        getattr(user, action)()
        qtbot.wait(1)
        for layer, expected in user.expected_annotations.items():
            assert_array_equal(layer.data, expected)
    assert user.verified_count >= 10
    assert not [record for record in caplog.records if record.levelname == "ERROR"]

    for dock in user.docks.values():
        dock.setParent(None)
    viewer.layers.clear()
    user.workspace.new()
    qtbot.waitUntil(assert_no_plugin_threads, timeout=30_000)
