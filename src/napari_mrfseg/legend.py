"""The names and colours of classes."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from colorsys import hsv_to_rgb
from typing import Annotated, NamedTuple

from napari_mrfseg.stored import Key

# Okabe and Ito's colours, then Paul Tol's: both sets are made for colour-blind readers.
DEFAULT_COLOURS = (
    "#e69f00", "#56b4e9", "#009e73", "#f0e442", "#0072b2", "#d55e00", "#cc79a7",
    "#332288", "#882255", "#dddddd", "#999933", "#44aa99",
)  # fmt: skip
HUE_STEP = 0.618034  # for further classes; the golden ratio keeps consecutive hues apart


class LegendEntry(NamedTuple):
    """The name of a class, and its colour as "#rrggbb"."""

    name: Annotated[str, Key("name")]
    colour: Annotated[str, Key("colour")]

    @classmethod
    def from_class_id(cls, class_id: int) -> LegendEntry:
        """Create the default entry of `class_id`."""
        if class_id <= len(DEFAULT_COLOURS):
            return cls(f"Class {class_id}", DEFAULT_COLOURS[class_id - 1])
        hue = class_id * HUE_STEP % 1
        saturation = 0.45 + class_id % 3 / 4
        value = 0.95 - class_id % 2 / 4
        rgb = bytes(round(255 * channel) for channel in hsv_to_rgb(hue, saturation, value))
        return cls(f"Class {class_id}", f"#{rgb.hex()}")

    @classmethod
    def from_file_values(
        cls, class_id: int, name: object = None, colour: object = None
    ) -> LegendEntry:
        """Create an entry from a file's values, with defaults for missing or invalid ones."""
        default = cls.from_class_id(class_id)
        match = re.fullmatch("#[0-9a-fA-F]{6}", str(colour))
        return cls(str(name or default.name), match[0].lower() if match else default.colour)

    @property
    def rgb(self) -> tuple[int, ...]:
        """The red, green and blue values, from 0 to 255."""
        return tuple(bytes.fromhex(self.colour[1:]))


Legend = Mapping[int, LegendEntry]


def get_entry(legend: Legend, class_id: int) -> LegendEntry:
    """Return the entry of `class_id` in `legend`, or the default entry if it has none."""
    return legend.get(class_id) or LegendEntry.from_class_id(class_id)


def select_entries(legend: Legend, class_ids: Iterable[int]) -> dict[int, LegendEntry]:
    """Return a legend of exactly `class_ids`, with default entries for those not in `legend`."""
    return {class_id: get_entry(legend, class_id) for class_id in class_ids}


def normalise_name(name: object) -> str:
    """Return the key by which class, field and layer names are compared.

    The key ignores letter case, Unicode form, white space and invisible characters.

    Examples
    --------
    >>> normalise_name(" Open  Water") == normalise_name("open water")
    True
    """
    folded = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", str(name)).casefold())
    return "".join(filter(str.isprintable, "".join(folded.split())))


def find_name(names: Iterable[str], name: str) -> str | None:
    """Return `name` if it is in `names`, else the first with the same normalised form, or None."""
    candidates = list(names)
    if name in candidates:
        return name
    key = normalise_name(name)
    return next((candidate for candidate in candidates if normalise_name(candidate) == key), None)


def find_class_id(legend: Legend, name: str) -> int | None:
    """Return the ID of the class that `name` matches (see `find_name`), or None."""
    class_ids = {entry.name: class_id for class_id, entry in sorted(legend.items(), reverse=True)}
    match = find_name(class_ids, name)
    return None if match is None else class_ids[match]
