"""Keys under which the attributes of a record are stored in a `.mrfseg` file.

A record is a dataclass or a named tuple whose attributes are annotated with a `Key`, so renaming
an attribute never changes the file format. A record may define a `validate()` method, which is
called when it has been loaded and raises `ValueError` for values that are unsafe to use.
"""

from dataclasses import dataclass, fields, is_dataclass
from typing import NamedTuple, get_args, get_type_hints


@dataclass(frozen=True)
class Key:
    """The stored name of an attribute, as in ``Annotated[Floats, Key("mean", ("features",))]``.

    Attributes
    ----------
    name : str
        The JSON key. It never changes once it has been released. An attribute that is added
        later needs a default, which applies to older files.
    shape : tuple of str or int, optional
        The shape that an array of a model must have, because kernels check no bounds. A string
        stands for one size throughout the model, and ``"size+1"`` for one more than that size.
    """

    name: str
    shape: tuple[str | int, ...] | None = None


class StoredAttribute(NamedTuple):
    """An attribute of a record, with its key and its declared type."""

    name: str
    key: Key
    annotation: object


def get_stored_attributes(record_type: type) -> tuple[StoredAttribute, ...]:
    """Return the attributes of `record_type`, or an empty tuple if it is not a record."""
    if is_dataclass(record_type):
        names = [field.name for field in fields(record_type) if field.init]
    else:
        names = list(getattr(record_type, "_fields", ()))
    annotations = get_type_hints(record_type, include_extras=True) if names else {}
    attributes = []
    for name in names:
        match get_args(annotations[name]):
            case (annotation, Key() as key):
                attributes.append(StoredAttribute(name, key, annotation))
            case _:
                raise TypeError(f"{record_type.__name__}.{name} is not annotated with a Key.")
    return tuple(attributes)
