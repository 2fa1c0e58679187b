"""The Segment dock's controls for correcting a map by hand."""

from functools import partial

from qtpy.QtWidgets import QComboBox, QLabel, QPushButton, QWidget

from napari_mrfseg.gui.segment.correction_tools import CorrectionTools, Tool
from napari_mrfseg.gui.widgets.base import Dock
from napari_mrfseg.gui.widgets.controls import create_column, create_row, create_swatch

GROW_KEY = "Shift+G"
SHRINK_KEY = "Shift+H"
# In screen pixels.
SWATCH_SIZE = 12
MIN_BUTTON_WIDTH = 50
TOOLTIPS = {
    Tool.FILL: "Click an object, or drag across it, to give it this class up to its edges.",
    Tool.BRUSH: "Paint this class on the map. It is not learnt from, and no run changes it.",
    Tool.LOCK: "Drag a rectangle over a finished area. No run changes it.",
    Tool.UNLOCK: "Drag a rectangle over a locked area to let runs change it again.",
}


class CorrectionPanel(QWidget):
    """A class, a button for each `Tool`, and buttons that resize the last fill."""

    def __init__(self, dock: Dock) -> None:
        super().__init__()
        workspace = dock.workspace
        self._dock = dock
        self._workspace = workspace
        self._listed_classes: list[tuple[int, str, str]] = []
        self.tools = workspace.get_controller(CorrectionTools)
        self.class_box = QComboBox()
        self.class_box.setToolTip("The class that Fill and Brush give the map.")
        self.class_box.setPlaceholderText("Pick a class")
        self.class_box.setSizeAdjustPolicy(
            QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon
        )
        self.class_box.setMinimumWidth(MIN_BUTTON_WIDTH)
        self.class_box.activated.connect(self._on_class_selected)
        self.tool_buttons: dict[Tool, QPushButton] = {}
        for tool, tooltip in TOOLTIPS.items():
            button = dock.create_button(tool.value, tooltip, partial(self._toggle_tool, tool))
            button.setCheckable(True)
            self.tool_buttons[tool] = button
        self.grow_button = dock.create_button(
            "Grow", f"Extend the last fill ({GROW_KEY}).", workspace.editor.grow
        )
        self.shrink_button = dock.create_button(
            "Shrink", f"Reduce the last fill ({SHRINK_KEY}).", workspace.editor.shrink
        )
        dock.add_shortcut(GROW_KEY, workspace.editor.grow)
        dock.add_shortcut(SHRINK_KEY, workspace.editor.shrink)

        buttons = self.tool_buttons
        for button in (*buttons.values(), self.grow_button, self.shrink_button):
            button.setMinimumWidth(MIN_BUTTON_WIDTH)
        class_row = create_row(
            QLabel("Correct to"), self.class_box, buttons[Tool.FILL], buttons[Tool.BRUSH]
        )
        class_row.setStretchFactor(self.class_box, 1)
        area_row = create_row(
            self.grow_button, self.shrink_button, buttons[Tool.LOCK], buttons[Tool.UNLOCK]
        )
        create_column(self, class_row, area_row).setSpacing(3)
        dock.subscribe(workspace.changed, self._refresh_classes)
        for signal in (self.tools.changed, workspace.changed, workspace.state.modified):
            dock.subscribe(signal, self._refresh_buttons)

    def _toggle_tool(self, tool: Tool) -> None:
        self.tools.activate(None if tool is self.tools.tool else tool)

    def _on_class_selected(self, index: int) -> None:
        self._dock.run_command(partial(self.tools.select_class, self.class_box.itemData(index)))

    def _refresh_classes(self) -> None:
        classes = [(cover.class_id, cover.name, cover.colour) for cover in self._workspace.classes]
        if classes != self._listed_classes:
            self._listed_classes = classes
            self.class_box.clear()
            for class_id, name, colour in classes:
                self.class_box.addItem(create_swatch(colour, SWATCH_SIZE), name, class_id)
        self.class_box.setCurrentIndex(self.class_box.findData(self._workspace.selected_class_id))

    def _refresh_buttons(self) -> None:
        for tool, button in self.tool_buttons.items():
            button.setChecked(tool is self.tools.tool)
        can_resize = self._workspace.editor.can_resize
        self.grow_button.setEnabled(can_resize)
        self.shrink_button.setEnabled(can_resize)
