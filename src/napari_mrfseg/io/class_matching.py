"""Match the classes of a file or a layer to a legend: by name, or else by class ID."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, count
from typing import NamedTuple

import numpy as np

from napari_mrfseg._typing import Array
from napari_mrfseg.errors import InputError
from napari_mrfseg.legend import (
    Legend,
    LegendEntry,
    find_class_id,
    find_name,
    get_entry,
    normalise_name,
)
from napari_mrfseg.validation import MAX_CLASS_ID

NO_CLASS = -1
# Integers as databases, spreadsheets and numpy.savetxt write them: 3, 3.0, 3,00 and 3.0e+00.
INTEGER_PATTERN = re.compile(r"\d+([.,]0+)?|\d[.,]\d+e\+\d+")


class SourceClass(NamedTuple):
    """A class as a file or a layer identifies it. None stands for what it does not give."""

    class_id: int | None = None
    name: str | None = None
    colour: str | None = None


class ClassMatch(NamedTuple):
    """The class ID assigned to each source class, and the legend of those IDs."""

    class_ids: list[int]
    legend: dict[int, LegendEntry]


def find_class_field(field_names: Sequence[str], field: str | None = None) -> str | None:
    """Return the field that matches `field`; by default "class", or else the only field."""
    if not field and len(field_names) == 1:
        return field_names[0]
    return find_name(field_names, field or "class")


def require_class_field(field_names: Sequence[str], field: str | None, source_name: str) -> str:
    """Return the result of `find_class_field`, or raise `InputError` if there is no such field."""
    class_field = find_class_field(field_names, field)
    if class_field is None:
        raise InputError(
            f"{source_name} has no field {field or 'class'!r}; its fields are {list(field_names)}. "
            "Name the one that holds the class, as with --field."
        )
    return class_field


def group_features(
    fields: Mapping[str, Sequence[object]], class_field: str, known: Legend
) -> tuple[list[SourceClass], Array]:
    """Group features into classes by their values in `class_field`.

    Parameters
    ----------
    fields : mapping of str to sequence
        One value per feature in each field. The fields "name" and "colour" describe the classes.
    class_field : str
        The key of the field that holds class IDs or class names.
    known : Legend
        The legend that the classes will be matched to.

    Returns
    -------
    classes : list of SourceClass
        Those with an ID in ascending order, then the others in alphabetical order.
    class_indices : ndarray of int, shape (features,)
        Indices into `classes`, or `NO_CLASS` where the value is blank.
    """
    values = [_to_text(value) for value in fields[class_field]]
    keys = {value: _parse_key(value) for value in set(values)}
    members: dict[int | str, list[int]] = {}
    for feature_index, value in enumerate(values):
        if keys[value] != "":
            members.setdefault(keys[value], []).append(feature_index)

    def collect_texts(field: str) -> dict[int | str, list[str]]:
        other_field = find_name((name for name in fields if name != class_field), field)
        if other_field is None:
            return {key: [] for key in members}
        texts = [_to_text(value) for value in fields[other_field]]
        return {key: [texts[i] for i in indices if texts[i]] for key, indices in members.items()}

    names = _find_class_names(collect_texts("name"), known)
    colours = collect_texts("colour")
    classes: dict[int | str, SourceClass] = {}
    for key, indices in members.items():
        colour = _find_common_text(colours[key])
        if isinstance(key, int):
            classes[key] = SourceClass(key, names.get(key), colour)
        else:
            classes[key] = SourceClass(None, _find_common_text(values[i] for i in indices), colour)
    ordered_keys = sorted(classes, key=lambda key: (isinstance(key, str), key))
    class_indices = np.full(len(values), NO_CLASS)
    for class_index, key in enumerate(ordered_keys):
        class_indices[members[key]] = class_index
    return [classes[key] for key in ordered_keys], class_indices


def match_classes(
    classes: Sequence[SourceClass],
    known: Legend,
    *,
    is_raster: bool = False,
    merge_unnamed: bool = True,
    first_new_id: int = 1,
) -> ClassMatch:
    """Assign each source class the ID of a known class, its own ID, or a new ID.

    A class joins the known class of the same name. Otherwise it keeps its ID, unless that ID is 0
    or belongs to a class with another name. A class of features that has no name and cannot keep
    its ID is named after that ID, so that the same ID in another file matches it.

    Parameters
    ----------
    classes : sequence of SourceClass
        New IDs are assigned in this order.
    known : Legend
        The existing classes.
    is_raster : bool
        Whether the classes are a raster's. If they have no name, they also match by colour.
    merge_unnamed : bool
        Whether a named class joins, and names, an unnamed known class with the same ID.
    first_new_id : int
        The lowest ID that a new class may be assigned.
    """
    classes = [
        source._replace(name=None) if _is_default_name(source.class_id, source.name) else source
        for source in classes
    ]
    matches = [_find_known_class(source, known, is_raster) for source in classes]
    pairs = zip(classes, matches, strict=True)
    matched_ids = {match for source, match in pairs if source.class_id is not None}
    for index, source in enumerate(classes):
        if matches[index] or not source.class_id or source.class_id in matched_ids:
            continue
        entry = known.get(source.class_id)
        if entry is None:
            keeps_id = True
        elif source.name is None:
            keeps_id = is_raster or not entry.name.isdecimal()
        else:
            keeps_id = merge_unnamed and _is_default_name(source.class_id, entry.name)
        matches[index] = source.class_id if keeps_id else None

    used_ids = {*known, *matches}
    new_ids = (class_id for class_id in count(first_new_id) if class_id not in used_ids)
    class_ids = [match or next(new_ids) for match in matches]
    legend = {}
    for source, class_id in zip(classes, class_ids, strict=True):
        entry = get_entry(known, class_id)
        name = source.name
        if class_id not in known:
            if name is None and not is_raster and source.class_id != class_id:
                name = str(source.class_id)
            entry = LegendEntry.from_file_values(class_id, name, source.colour)
        elif name and _is_default_name(class_id, entry.name):
            entry = entry._replace(name=name)
        legend[class_id] = entry
    return ClassMatch(class_ids, dict(sorted(legend.items())))


def _find_known_class(source: SourceClass, known: Legend, is_raster: bool) -> int | None:
    """Match by name or colour. Of several known classes, that with the same ID is preferred."""
    same_id = {class_id: known[class_id] for class_id in known.keys() & {source.class_id}}
    if source.name is not None:
        match = find_class_id(same_id, source.name) or find_class_id(known, source.name)
        return match or (find_class_id(known, "0") if source.class_id == 0 else None)
    if not is_raster:
        return find_class_id(known, str(source.class_id))
    candidates = (*same_id.items(), *known.items())
    return next((class_id for class_id, entry in candidates if entry.colour == source.colour), None)


def _find_class_names(texts: Mapping[int | str, list[str]], known: Legend) -> dict[int, str]:
    """Return the name of each class ID, unless the field names single features or a whole site."""
    texts_by_id = {key: group for key, group in texts.items() if isinstance(key, int) and group}
    names = {class_id: _find_common_text(group) for class_id, group in texts_by_id.items()}
    if len(names) > 1 and _find_common_text(chain.from_iterable(texts_by_id.values())):
        return {}
    if None in names.values():
        # The field varies within a class, so one feature's value is no evidence of a class name.
        names = {key: name if len(texts_by_id[key]) > 1 else None for key, name in names.items()}
    known_names = {normalise_name(entry.name) for entry in known.values()}
    for class_id in sorted(key for key, name in names.items() if name is None):
        expected_name = normalise_name(get_entry(known, class_id).name)
        for text in sorted(set(texts_by_id[class_id])):
            if normalise_name(text) in known_names - {expected_name}:
                raise InputError(
                    f"A feature has class {class_id} and the name {text!r}, which is the name of "
                    f"class {find_class_id(known, text)}. Give each class ID a single name, or "
                    "select the field 'name' as the class field."
                )
    return {class_id: name for class_id, name in names.items() if name}


def _find_common_text(texts: Iterable[str]) -> str | None:
    """Return the most frequent spelling, if all `texts` have the same normalised form."""
    counts = Counter(texts)
    if len({normalise_name(text) for text in counts}) != 1:
        return None
    return min(counts, key=lambda text: (-counts[text], text))


def _is_default_name(class_id: int | None, name: str | None) -> bool:
    return class_id is not None and name == LegendEntry.from_class_id(class_id).name


def _to_text(value: object) -> str:
    if value is None or (isinstance(value, float) and np.isnan(value)):
        return ""
    return unicodedata.normalize("NFC", str(value)).strip()


def _parse_key(text: str) -> int | str:
    """Return the class ID that `text` spells, or else its normalised form."""
    key = normalise_name(text)
    if INTEGER_PATTERN.fullmatch(key):
        number = float(key.replace(",", "."))
        if number.is_integer() and number <= MAX_CLASS_ID:
            return int(number)
    return key
