"""The decisions behind the Segment dock. It uses no widgets."""

from collections.abc import Sequence
from typing import Literal, cast

from napari.layers import Image

from napari_mrfseg.errors import InputError
from napari_mrfseg.gui.workspace import Workspace
from napari_mrfseg.gui.workspace.classes import CoverClass
from napari_mrfseg.images.layers import get_full_data, take_snapshot
from napari_mrfseg.segmentation.settings import SettingsKeywords

type BandKey = int | Image  # a band number of the image, or a layer that is an extra band
type PriorSetting = Literal["weights", "borders", "costs"]

AUTOMATIC_SETTINGS = ("sweeps", "threads")  # 0 in the dock stands for None in `Settings`
DEFAULT_PRIOR_VALUES = {"weights": 1, "borders": 0, "costs": 1}
INFINITY_TEXT = "never"


class SegmentController:
    """Translates between the Segment dock's controls and a workspace's settings."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    def get_hint(self) -> str:
        """Return the user's next step, or "" once the dock has a map or a status to show."""
        workspace = self._workspace
        has_status = workspace.dock_title == "Segment" and workspace.status.text
        if has_status or workspace.image in workspace.maps:
            return ""
        if workspace.image is None:
            return "Open an airphoto first."
        if len(workspace.classes) < 2:
            return "Add and paint two classes or more under Textures."
        return "Press Run, or tick Live to map as you paint."

    def get_setting(self, name: str) -> str | float:
        """Return the control value for the field `name` of `Settings`."""
        return getattr(self._workspace.settings, name) or 0

    def set_setting(self, name: str, value: str | float) -> None:
        """Set the field `name` of `Settings` from a control value."""
        setting = (int(value) or None) if name in AUTOMATIC_SETTINGS else value
        self._workspace.configure(**cast(SettingsKeywords, {name: setting}))

    def list_bands(self) -> dict[BandKey, str]:
        """Return the display names of the image's bands, then of the layers of the same size."""
        image = self._workspace.image
        if image is None or image.ndim != 2:
            return {}
        names: dict[BandKey, str] = {
            number: f"{number}: {name}" for number, name in take_snapshot(image).bands.items()
        }
        for layer in reversed(self._workspace.get_input_layers("image")):
            if layer is image:
                continue
            if get_full_data(layer).shape[:2] == get_full_data(image).shape[:2]:
                names[layer] = f"Layer {layer.name}"
        return names

    def is_band_used(self, key: BandKey) -> bool:
        """Return whether training and inference use a band or an extra layer."""
        if isinstance(key, int):
            return not self._workspace.bands or key in self._workspace.bands
        return key in self._workspace.priors.extra_bands

    def use_bands(self, keys: Sequence[BandKey]) -> None:
        """Use exactly these keys of `list_bands`."""
        band_numbers = [key for key in keys if isinstance(key, int)]
        extra_layers = [key for key in keys if not isinstance(key, int)]
        band_count = sum(isinstance(key, int) for key in self.list_bands())
        selection = None if len(band_numbers) == band_count else band_numbers
        self._workspace.use_bands(selection, extra_layers)

    def list_output_classes(self) -> list[CoverClass]:
        """Return the classes that appear in a map: those not mapped as another class."""
        return [
            cover_class for cover_class in self._workspace.classes if not cover_class.reports_as
        ]

    def format_prior(self, setting: PriorSetting, class_ids: tuple[int, int]) -> str:
        """Return the text of the table cell for the (row, column) pair `class_ids`."""
        entries = getattr(self._workspace.settings, setting)
        values = [entries[key] for key in _get_prior_keys(setting, class_ids) if key in entries]
        value = max(values, default=DEFAULT_PRIOR_VALUES[setting])
        return f"{value:g}".replace("inf", INFINITY_TEXT)

    def set_prior(
        self, setting: PriorSetting, class_ids: tuple[int, int], text: str, *, decimal_point: str
    ) -> None:
        """Set a value from the `text` of its table cell, in which `decimal_point` means "."."""
        number_text = text.strip().lower().replace(decimal_point, ".")
        try:
            value = float(number_text.replace(INFINITY_TEXT, "inf"))
        except ValueError:
            raise InputError(f"{text!r} is not a number. Type one such as 2.5.") from None
        entries = dict(getattr(self._workspace.settings, setting))
        entries.update(dict.fromkeys(_get_prior_keys(setting, class_ids), value))
        self._workspace.configure(**cast(SettingsKeywords, {setting: entries}))


def _get_prior_keys(
    setting: PriorSetting, class_ids: tuple[int, int]
) -> list[int | tuple[int, int]]:
    """Return the keys of `setting` that one table cell represents."""
    row_id, column_id = class_ids
    match setting:
        case "weights":
            return [row_id]
        case "borders":
            return [(row_id, column_id), (column_id, row_id)]
        case "costs":
            return [(row_id, column_id)]
