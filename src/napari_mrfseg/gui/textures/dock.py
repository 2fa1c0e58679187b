"""The Textures dock: edit the classes, and train their Markov random fields."""

from functools import partial

from napari.components import ViewerModel

from napari_mrfseg.gui.textures.class_table import ClassTable
from napari_mrfseg.gui.textures.controller import TexturesController
from napari_mrfseg.gui.textures.inspector import TextureInspector
from napari_mrfseg.gui.widgets.base import Dock, StatusLine
from napari_mrfseg.gui.widgets.controls import (
    create_collapsible,
    create_label,
    create_row,
    escape_mnemonics,
    set_optional_text,
)
from napari_mrfseg.gui.widgets.file_menus import (
    MenuButton,
    ProjectButton,
    RecoveryBanner,
    ask_confirmation,
)

NEXT_CLASS_KEY = "Shift+D"


class TexturesDock(Dock):
    """The class table, the texture inspector and the File menu."""

    title = "Textures"
    companions = ("Segment",)
    preferred_height = 290

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer)
        self.controller = TexturesController(self.workspace)
        self._build_body()
        self._build_footer()
        self.add_shortcut(NEXT_CLASS_KEY, self.workspace.paint_next_class)
        self.subscribe(self.workspace.changed, self._refresh)

    def _build_body(self) -> None:
        self.recovery = RecoveryBanner(self)
        self.hint = create_label()
        self.table = ClassTable(self, self.controller)
        self.inspector = TextureInspector(self)
        self.inspector_section = create_collapsible(
            "Selected texture", self.inspector, "What was learnt of this class."
        )
        self.body.addWidget(self.recovery)
        self.body.addWidget(self.hint)
        self.body.addWidget(self.table, 1)
        self.body.addWidget(self.inspector_section)

    def _build_footer(self) -> None:
        self.add_button = self.create_button(
            "Add class",
            f"Add a class and paint it. {NEXT_CLASS_KEY} turns to the next class.",
            self.workspace.add_class,
        )
        self.from_layer_button = MenuButton(
            self, "From layer", "Add a class for each value of a Labels layer."
        )
        self.from_layer_button.menu().aboutToShow.connect(self._populate_layer_menu)
        self.remove_button = self.create_button(
            "Remove",
            "Remove the selected class and erase its strokes and corrections.",
            self.controller.remove_selected_class,
        )
        self.learn_button = self.create_button(
            "Learn", "Learn the textures now. Run does this too when it must.", self.workspace.learn
        )
        self.file_button = ProjectButton(self)
        self.new_button = self.create_button(
            "New", "Start afresh, with no classes. Your layers stay as they are.", self._confirm_new
        )
        self.status = StatusLine(self)
        self.footer.addLayout(
            create_row(self.add_button, self.from_layer_button, self.remove_button)
        )
        self.footer.addLayout(create_row(self.learn_button, self.file_button, self.new_button))
        self.footer.addWidget(self.status)

    def _refresh(self) -> None:
        set_optional_text(self.hint, self.controller.get_hint())
        self.remove_button.setEnabled(self.workspace.selected_class_id is not None)

    def _populate_layer_menu(self) -> None:
        menu = self.from_layer_button.menu()
        menu.clear()
        for layer in self.workspace.get_input_layers("labels"):
            command = partial(self.workspace.add_classes, layer)
            self.from_layer_button.add_command(escape_mnemonics(layer.name), command)
        if menu.isEmpty():
            menu.addAction("There is no Labels layer").setEnabled(False)

    def _confirm_new(self) -> None:
        question = "Drop the classes and the model, and start afresh?"
        if not self.controller.has_work_to_discard or ask_confirmation(self, "New", question):
            self.workspace.new()
