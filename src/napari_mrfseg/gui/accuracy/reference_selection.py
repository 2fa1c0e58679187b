"""The reference layer or file that is selected in the Accuracy dock. It uses no widgets."""

from pathlib import Path
from typing import NamedTuple

from napari.layers import Layer

from napari_mrfseg.assessment.reference import is_points_layer
from napari_mrfseg.errors import InputError
from napari_mrfseg.gui.accuracy.controller import AccuracyController
from napari_mrfseg.gui.accuracy.inputs import PLUGIN_LABEL_ROLES
from napari_mrfseg.gui.layers import plugin_layers
from napari_mrfseg.gui.workspace import Workspace
from napari_mrfseg.images.layers import get_layer_kind
from napari_mrfseg.io.vectors.reading import is_vector_file, list_layer_fields


class ReferenceField(NamedTuple):
    """A field of the reference that may hold its classes."""

    name: str
    file_layer: str | None  # the layer of a vector file that has the field
    text: str  # qualified by `file_layer` if the file has several


class ReferenceSelection:
    """The candidate references, and the fields of the selected one.

    Attributes
    ----------
    reference : Layer, Path or None
        The selected reference.
    """

    def __init__(self, workspace: Workspace, controller: AccuracyController) -> None:
        self.reference: Layer | Path | None = None
        self._workspace = workspace
        self._controller = controller
        self._path: Path | None = None
        self._fields_by_file_layer: dict[str, list[str]] = {}

    def select_file(self, path: Path) -> None:
        """Add `path` to the candidates, in place of any earlier file, and select it."""
        self._fields_by_file_layer = list_layer_fields(path) if is_vector_file(path) else {}
        self._path = path
        self.reference = path

    def update_candidates(self) -> list[Layer | Path]:
        """Return the candidates, topmost first, and deselect a reference that is not one."""
        candidates = [
            layer
            for layer in reversed(self._workspace.viewer.layers)
            if (get_layer_kind(layer) in ("labels", "shapes") or is_points_layer(layer))
            and plugin_layers.get_role(layer) not in PLUGIN_LABEL_ROLES
            and layer is not self._controller.map_layer
        ]
        if self._path:
            candidates.append(self._path)
        if self.reference not in candidates:
            self.reference = None
        return candidates

    def list_fields(self) -> list[ReferenceField]:
        """Return the fields of the selected reference. A raster has none."""
        if isinstance(self.reference, Path):
            is_qualified = len(self._fields_by_file_layer) > 1
            return [
                ReferenceField(name, file_layer, f"{file_layer}: {name}" if is_qualified else name)
                for file_layer, names in self._fields_by_file_layer.items()
                for name in names
            ]
        if self.reference is None or get_layer_kind(self.reference) == "labels":
            return []
        return [ReferenceField(name, None, str(name)) for name in self.reference.features]

    def start_comparison(self, field: ReferenceField | None) -> None:
        """Start comparing the map with the selected reference, whose classes are in `field`."""
        if self.reference is None:
            raise InputError(
                "There is no reference. Select a layer that was not used for training, or check a "
                "sample."
            )
        if field is None and self.list_fields():
            raise InputError("The field that holds the classes is unknown. Pick the Class field.")
        field_name = field.name if field else None
        if isinstance(self.reference, Path):
            file_layer = field.file_layer if field else None
            self._controller.compare_file(self.reference, field_name, file_layer)
        else:
            self._controller.compare(self.reference, field_name)
