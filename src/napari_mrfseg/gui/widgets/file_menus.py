"""The docks' controls for files: projects, samples, recovery copies and exports."""

import re
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from napari.layers import Image
from qtpy.QtWidgets import (
    QCheckBox,
    QDoubleSpinBox,
    QFileDialog,
    QInputDialog,
    QMenu,
    QMessageBox,
    QPushButton,
    QWidget,
)
from superqt.utils import signals_blocked

from napari_mrfseg.errors import InputError
from napari_mrfseg.geo.raster_paths import get_local_file
from napari_mrfseg.gui.layers.raster_layers import get_raster
from napari_mrfseg.gui.widgets.base import Dock
from napari_mrfseg.gui.widgets.controls import create_column, create_form, create_label, create_row
from napari_mrfseg.gui.workspace import Workspace
from napari_mrfseg.io.project import load_project
from napari_mrfseg.io.vectors.reading import is_vector_file, list_layer_fields
from napari_mrfseg.legend import find_name

SUFFIX_PATTERN = re.compile(r"\.\w+")
PROJECT_FILTER = "Saved work (*.mrfseg)"
TIFF_FILTER = "GeoTIFF (*.tif *.tiff)"
POLYGON_FILTER = "GeoPackage (*.gpkg);;GeoJSON (*.geojson)"
STROKES_FILTER = f"{POLYGON_FILTER};;{TIFF_FILTER};;PNG mask (*.png)"
SAMPLES_FILTER = (
    "Features or labels (*.gpkg *.geojson *.json *.shp *.zip *.kml *.kmz *.fgb *.csv *.tsv *.txt "
    "*.tif *.tiff *.png);;All (*)"
)
# The menu text and the file filter of each `kind` of `Workspace.export`.
EXPORT_MENU = {
    "labels": ("Labels as GeoTIFF…", TIFF_FILTER),
    "polygons": ("Polygons…", POLYGON_FILTER),
    "areas": ("Area per class…", "CSV (*.csv)"),
    "picture": ("Picture with a legend…", "PNG (*.png)"),
    "confidence": ("Confidence…", TIFF_FILTER),
    "probabilities": ("Probabilities…", TIFF_FILTER),
}


def get_default_path(workspace: Workspace) -> Path:
    """Return the path of the project file, or else of the image, without its suffix."""
    if project_path := workspace.state.project_path:
        return project_path.with_suffix("")
    raster = None if workspace.image is None else get_raster(workspace.image)
    return get_local_file(raster.path).with_suffix("") if raster else Path("map")


def ask_confirmation(parent: QWidget, title: str, question: str) -> bool:
    """Show a modal question, and return whether the user answered Yes."""
    return bool(QMessageBox.question(parent, title, question) == QMessageBox.StandardButton.Yes)


class MenuButton(QPushButton):
    """A button with a menu of commands, and file dialogs for those commands to use."""

    def __init__(self, dock: Dock, text: str, tooltip: str) -> None:
        super().__init__(text)
        self._dock = dock
        self._workspace = dock.workspace
        self.setToolTip(tooltip)
        self.setMenu(QMenu(self))

    def add_command(self, text: str, command: Callable[[], object]) -> None:
        """Add a menu item that passes `command` to `Dock.run_command`."""
        self.menu().addAction(text).triggered.connect(lambda: self._dock.run_command(command))

    def ask_open_path(self, title: str, file_filter: str) -> str:
        """Ask for an existing file. Return "" if the user cancels."""
        directory = get_default_path(self._workspace).parent
        path, _ = QFileDialog.getOpenFileName(self, title, str(directory), file_filter)
        return str(path)

    def ask_save_path(self, title: str, name_suffix: str, file_filter: str) -> str:
        """Ask for a file to write. Return "" if the user cancels.

        The suggested name is `get_default_path` followed by `name_suffix`.
        """
        suggested_path = f"{get_default_path(self._workspace)}{name_suffix}"
        path, chosen_filter = QFileDialog.getSaveFileName(self, title, suggested_path, file_filter)
        if path and Path(path).suffix.lower() not in SUFFIX_PATTERN.findall(file_filter):
            # Qt's non-native dialog appends no suffix, so it has not confirmed this overwrite.
            path += SUFFIX_PATTERN.findall(chosen_filter or file_filter)[0]
            if Path(path).exists():
                raise InputError(f"{path} exists. To replace it, select it with its suffix.")
        return str(path)


class ProjectButton(MenuButton):
    """The File menu: save and open a project, and import and export samples."""

    def __init__(self, dock: Dock) -> None:
        super().__init__(dock, "File", "Save or open the work; bring in or take out samples.")
        self.add_command("Save work…", self._save_project)
        self.add_command("Open work…", self._open_project)
        self.menu().addSeparator()
        self.add_command("Import samples…", self._import_samples)
        self.add_command("Import textures…", self._import_textures)
        self.add_command("Export strokes…", self._export_strokes)

    def _save_project(self) -> None:
        if path := self.ask_save_path("Save the work", ".mrfseg", PROJECT_FILTER):
            self._workspace.save(path)

    def _open_project(self) -> None:
        if not (path := self.ask_open_path("Open saved work", PROJECT_FILTER)):
            return
        question = "Replace the current work, which is not saved?"
        has_unsaved_work = self._workspace.autosave.has_unsaved_work()
        if not has_unsaved_work or ask_confirmation(self, "Open work", question):
            self._workspace.open(path)

    def _import_samples(self) -> None:
        self._workspace.require_image()
        if not (path := self.ask_open_path("Import samples", SAMPLES_FILTER)):
            return
        if not is_vector_file(path):
            self._workspace.import_samples(path)
            return
        fields_by_layer = list_layer_fields(path)
        if not (layer := self._ask_choice("The layer with the samples:", list(fields_by_layer))):
            return
        if field := self._ask_choice("The field that holds the class:", fields_by_layer[layer]):
            self._workspace.import_samples(path, field, layer)

    def _import_textures(self) -> None:
        if not (path := self.ask_open_path("Import textures", PROJECT_FILTER)):
            return
        project = load_project(path)
        choices: dict[str, list[int] | None] = {"All": None}
        for texture_id in project.require_model(path).texture_ids:
            choices[f"{texture_id}: {project.legend[texture_id].name}"] = [texture_id]
        if choice := self._ask_choice("The texture to import:", list(choices)):
            self._workspace.import_textures(path, choices[choice])

    def _export_strokes(self) -> None:
        if path := self.ask_save_path("Export the strokes", "-strokes", STROKES_FILTER):
            self._workspace.export_strokes(path)

    def _ask_choice(self, prompt: str, choices: list[str]) -> str | None:
        """Ask for one of `choices`, unless there is only one. Return None if the user cancels."""
        if not choices:
            raise InputError("The file has no polygons with fields. Add a field for the class.")
        if len(choices) == 1:
            return choices[0]
        default_index = choices.index(find_name(choices, "class") or choices[0])
        choice, is_accepted = QInputDialog.getItem(
            self, "Import", prompt, choices, current=default_index, editable=False
        )
        return str(choice) if is_accepted else None


class ExportButton(MenuButton):
    """The Export menu.

    Attributes
    ----------
    options_form : QWidget
        The controls of the export options, for the dock to add to its layout.
    """

    def __init__(self, dock: Dock) -> None:
        super().__init__(dock, "Export", "Write the map, with your corrections, for a GIS.")
        self._image: Image | None = None  # the image whose area unit is displayed
        options = self._workspace.state.options
        self.min_area = QDoubleSpinBox(maximum=1e9, decimals=2, specialValueText="keep all")
        self.min_area.setToolTip("Smaller patches join their largest neighbour in the export.")
        self.min_area.valueChanged.connect(partial(setattr, options, "export_min_area"))
        self.unclassified = QCheckBox()
        self.unclassified.setToolTip("Export doubtful pixels as a class of their own.")
        self.unclassified.toggled.connect(partial(setattr, options, "export_unclassified"))
        self.options_form = create_form({"Smallest patch": self.min_area})
        self.options_form.layout().addRow(self.unclassified)
        for kind, (text, file_filter) in EXPORT_MENU.items():
            self.add_command(text, partial(self._export, kind, file_filter))
        dock.subscribe(self._workspace.changed, self._refresh)

    def _refresh(self) -> None:
        workspace = self._workspace
        options = workspace.state.options
        self.unclassified.setText(f"Unclassified under confidence {workspace.threshold:g}")
        with signals_blocked(self.min_area), signals_blocked(self.unclassified):
            if self.min_area.value() != options.export_min_area:
                self.min_area.setValue(options.export_min_area)
            self.unclassified.setChecked(options.export_unclassified)
        if workspace.image is not self._image:
            self._image = workspace.image
            raster = None if workspace.image is None else get_raster(workspace.image)
            self.min_area.setSuffix(" m²" if raster and raster.place.crs else " pixels")

    def _export(self, kind: str, file_filter: str) -> None:
        workspace = self._workspace
        workspace.results.require_results()  # fail before the dialog, not after it
        if path := self.ask_save_path(f"Export the {kind}", f"-{kind}", file_filter):
            workspace.export(
                path,
                kind,
                min_area=self.min_area.value(),
                unclassified_below=workspace.threshold if self.unclassified.isChecked() else None,
            )


class RecoveryBanner(QWidget):
    """Offers the newest recovery copy of other work than the current. Hidden if there is none."""

    def __init__(self, dock: Dock) -> None:
        super().__init__(dock)
        self._workspace = dock.workspace
        self._paths: list[Path] = []
        self.message = create_label()
        self.recover_button = dock.create_button("Recover", "Open it again.", self._recover)
        self.discard_button = dock.create_button("Discard", "Delete it for good.", self._discard)
        create_column(self, self.message, create_row(self.recover_button, self.discard_button))
        dock.subscribe(self._workspace.autosave.copies_changed, self._refresh)

    def _refresh(self) -> None:
        self._paths = self._workspace.autosave.find_copies()
        self.setVisible(bool(self._paths))
        if self._paths:
            modified_time = time.localtime(self._paths[0].stat().st_mtime)
            timestamp = time.strftime("%d %b, %H:%M", modified_time)
            self.message.setText(f"There is unsaved work from {timestamp}.")

    def _recover(self) -> None:
        self._workspace.open(self._paths[0])
        self._refresh()

    def _discard(self) -> None:
        if ask_confirmation(self, "Discard", "Delete the unsaved work for good?"):
            self._workspace.autosave.discard(self._paths[0])
            self._refresh()
