"""The decisions behind the Textures dock. It uses no widgets."""

from typing import NamedTuple

from napari.layers import Layer

from napari_mrfseg.errors import InputError
from napari_mrfseg.gui.workspace import Workspace
from napari_mrfseg.gui.workspace.classes import CoverClass, find_label_values
from napari_mrfseg.images.layers import get_layer_kind
from napari_mrfseg.validation import MAX_CLASSES

MAX_LISTED_PAIRS = 3  # of similar classes, in the hint
MAX_LISTED_VALUES = 4 * MAX_CLASSES  # of one Labels layer, as sample sources


class SourceOption(NamedTuple):
    """A layer that can provide a class's samples."""

    layer: Layer
    text: str
    values: list[int] | None  # the label values to choose from; None unless a Labels layer


class TexturesController:
    """Derives the Textures dock's text from a workspace, and runs its commands."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    @property
    def has_work_to_discard(self) -> bool:
        """Whether `Workspace.new` would discard anything, and so needs confirmation."""
        return bool(self._workspace.classes) or self._workspace.autosave.has_unsaved_work()

    def get_hint(self) -> str:
        """Return the user's next step, a warning about similar classes, or ""."""
        workspace = self._workspace
        if workspace.image is None:
            return "Open an airphoto, or try File > Open Sample > napari-mrfseg."
        if len(workspace.classes) < 2:
            return "Add a class for each land cover and paint a few strokes on it. Then press Run."
        if pairs := workspace.similar_classes[:MAX_LISTED_PAIRS]:
            names = "; ".join(f"{first.name} and {second.name}" for first, second in pairs)
            return (
                f"⚠ Nearly the same texture: {names}. Check the strokes, or map them as one class."
            )
        return ""

    def describe_sources(self, cover_class: CoverClass) -> str:
        """Return the class's sample source on the current image, and the count of its others."""
        source = cover_class.get_source(self._workspace.image)
        if source is not None:
            text = source.description
        else:
            text = "the model" if cover_class.has_stored_samples else "none here"
        other_count = len(cover_class.sources) - (source is not None)
        return f"{text} +{other_count}" if other_count else text

    def format_pixel_count(self, cover_class: CoverClass) -> str:
        """Return the number of the class's annotated pixels, or "?" if a source is invalid."""
        try:
            return f"{sum(source.count_pixels() for source in cover_class.sources):,}"
        except InputError:  # a run reports the cause
            return "?"

    def list_source_options(self, cover_class: CoverClass) -> list[SourceOption]:
        """Return the layers that can provide the class's samples, topmost first."""
        options = []
        for layer in self._workspace.get_input_layers("labels", "shapes", "image"):
            kind = get_layer_kind(layer)
            if kind == "labels":
                values = {*find_label_values(layer)[:MAX_LISTED_VALUES], cover_class.class_id}
                options.append(SourceOption(layer, layer.name, sorted(values)))
            else:
                extent = "shapes" if kind == "shapes" else "whole image"
                options.append(SourceOption(layer, f"{layer.name} ({extent})", None))
        return options

    def activate_brush(self, cover_class: CoverClass) -> None:
        """Start painting a class, unless there is no image or the whole image is its sample."""
        if (image := self._workspace.image) is None:
            return
        source = cover_class.get_source(image)
        if source is None or source.layer is not source.image:
            self._workspace.paint(cover_class.class_id)

    def remove_selected_class(self) -> None:
        """Remove the selected class, with its strokes and corrections."""
        if (class_id := self._workspace.selected_class_id) is None:
            raise InputError("No class is selected. Click its row first.")
        self._workspace.remove_class(class_id)
