"""The Segment dock's controls for the outline of a scanned frame."""

from napari_mrfseg.gui.segment.frame_outline import FrameOutlineEditor
from napari_mrfseg.gui.widgets.base import Dock
from napari_mrfseg.gui.widgets.controls import create_column, create_label, create_row
from napari_mrfseg.gui.widgets.scrolling import CollapsiblePanel


class FrameOutlinePanel(CollapsiblePanel):
    """Buttons that edit, simplify and reset the current image's frame outline."""

    def __init__(self, dock: Dock) -> None:
        super().__init__()
        self._workspace = dock.workspace
        self.editor = dock.workspace.get_controller(FrameOutlineEditor)
        self.edit_button = dock.create_button(
            "Edit outline", "Drag the frame's outline, or draw one.", self._toggle_editing
        )
        self.simplify_button = dock.create_button(
            "Four corners", "Replace the outline by a rectangle around it.", self.editor.simplify
        )
        self.reset_button = dock.create_button(
            "Reset", "Discard your outline. The next run detects the border.", self.editor.reset
        )
        self.note = create_label()
        buttons = create_row(self.edit_button, self.simplify_button, self.reset_button)
        create_column(self, buttons, self.note)
        dock.subscribe(dock.workspace.changed, self._refresh)
        dock.subscribe(self.editor.changed, self._refresh)

    def _toggle_editing(self) -> None:
        if self.editor.layer is None:
            self.editor.start()
        else:
            self.editor.finish()

    def _refresh(self) -> None:
        is_editing = self.editor.layer is not None
        has_outline = self._workspace.frame_outline is not None
        self.edit_button.setText("Done" if is_editing else "Edit outline")
        self.reset_button.setEnabled(has_outline)
        if not self._workspace.settings.border:
            self.note.setText("Scan borders are turned off.")
        elif is_editing:
            self.note.setText("Drag a vertex, or draw a new polygon. Then run again.")
        elif has_outline:
            self.note.setText("Everything outside your outline is left out.")
        else:
            self.note.setText("The border is detected when you run.")
