import numpy as np
from numpy.testing import assert_array_equal
from qtpy.QtCore import QCoreApplication, QEvent, Qt

from napari_mrfseg.errors import InputError
from napari_mrfseg.gui.textures.class_table import PIXEL_COUNT_DELAY_MS
from napari_mrfseg.gui.textures.controller import TexturesController
from napari_mrfseg.gui.textures.dock import TexturesDock
from napari_mrfseg.gui.widgets.base import Dock, StatusLine


class StatusDock(Dock):
    title = "Segment"

    def __init__(self, viewer):
        super().__init__(viewer)
        self.status = StatusLine(self)
        self.footer.addWidget(self.status)


def delete_immediately(widget):
    widget.deleteLater()
    QCoreApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)


def test_deleted_dock_receives_no_timer_and_no_signal(qtbot, viewer):
    calls = []
    dock = StatusDock(viewer)
    workspace = dock.workspace
    dock.subscribe(workspace.status_changed, lambda: calls.append("status"))
    dock.show()
    calls.clear()
    delete_immediately(dock)
    workspace.set_status("Done.")
    qtbot.wait(10)
    assert calls == []


def test_deleted_dock_runs_no_debounced_call(qtbot, viewer, scene, monkeypatch):
    calls = []
    monkeypatch.setattr(
        TexturesController, "format_pixel_count", lambda *_: calls.append("count") or ""
    )
    viewer.add_image(scene.image)
    dock = TexturesDock(viewer)
    dock.workspace.add_class()
    delete_immediately(dock)
    qtbot.wait(PIXEL_COUNT_DELAY_MS + 50)
    assert calls == []


def test_run_command_shows_input_error_as_plain_text(create_dock):
    def reject_input():
        raise InputError("<b>Invalid")

    dock = create_dock(StatusDock)
    dock.run_command(reject_input)
    assert dock.status.message.isVisible()
    assert dock.status.message.text() == "<b>Invalid"
    assert dock.status.message.textFormat() == Qt.TextFormat.PlainText


def test_status_line_offers_current_slice_of_a_stack(viewer, create_dock, scene):
    blank = np.zeros_like(scene.image)
    viewer.add_image(np.stack([blank, scene.image, blank]), scale=(5, 2, 2))
    viewer.dims.set_current_step(0, 1)
    dock = create_dock(TexturesDock)
    workspace = dock.workspace
    dock.add_button.click()
    assert "stack" in dock.status.message.text()
    assert dock.status.slice_button.isVisibleTo(dock)

    dock.status.slice_button.click()
    assert_array_equal(workspace.image.data, scene.image)
    dock.add_button.click()
    viewer.layers["Strokes"].data[:] = scene.strokes
    workspace.add_classes("Strokes")
    workspace.run()
    assert (workspace.wait().labels == scene.truth).mean() > 0.95
