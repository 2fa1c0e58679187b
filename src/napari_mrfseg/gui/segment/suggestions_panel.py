"""The Segment dock's controls for active learning suggestions."""

from qtpy.QtWidgets import QCheckBox, QWidget

from napari_mrfseg.gui.segment.suggestions import SuggestionController
from napari_mrfseg.gui.widgets.base import Dock
from napari_mrfseg.gui.widgets.controls import create_column, create_label, create_row

NEXT_SUGGESTION_KEY = "Shift+S"


class SuggestionsPanel(QWidget):
    """Enables suggestions, steps through them, and shows the advice for the current one."""

    def __init__(self, dock: Dock) -> None:
        super().__init__()
        controller = SuggestionController(dock.workspace.viewer)
        self.controller = controller
        self.checkbox = QCheckBox("Show where to paint")
        self.checkbox.setToolTip(
            "After each run, mark where a dab would help most, ground that is like no class, "
            "and strokes that look mislabelled."
        )
        self.checkbox.toggled.connect(lambda is_checked: controller.set_enabled(is_checked))
        self.next_button = dock.create_button(
            f"Next  [ {NEXT_SUGGESTION_KEY} ]",
            "Move the view to the next mark.",
            controller.show_next,
        )
        dock.add_shortcut(NEXT_SUGGESTION_KEY, controller.show_next)
        self.message = create_label()
        create_column(self, create_row(self.checkbox, self.next_button), self.message)
        for signal in (controller.changed, controller.status_changed, dock.workspace.changed):
            dock.subscribe(signal, self._refresh)

    def _refresh(self) -> None:
        self.checkbox.setChecked(self.controller.is_enabled)
        self.message.setText(self.controller.get_message())
        self.message.setVisible(self.controller.is_enabled)
