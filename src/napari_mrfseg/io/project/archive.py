"""Records as a zip archive of JSON and plain arrays.

The declared types alone decide what is constructed on loading: a file names no class.
"""

import json
import math
import types
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAliasType, Union, cast, get_args, get_origin

import numpy as np
import psutil
from numpy.lib import format as npy

from napari_mrfseg._typing import Array
from napari_mrfseg.stored import get_stored_attributes

INDEX_NAME = "project.json"
MAX_INDEX_BYTES = 2**24
MAX_ARRAY_COUNT = 200_000
MAX_MEMORY_FRACTION = 0.25  # of the available memory, for all unpacked members
COMPRESSION_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
NON_FINITE_FLOATS = ("inf", "-inf", "nan")


class CorruptFileError(ValueError):
    """The contents of a file are invalid."""


def write_archive(path: Path, header: Mapping[str, object], parts: Mapping[str, object]) -> None:
    """Write `header`, which is plain JSON, and `parts`, which may hold arrays and records."""
    arrays: dict[str, Array] = {}

    def encode(value: object, member_name: str) -> object:
        if isinstance(value, np.ndarray):
            arrays[f"{member_name}.npy"] = value
            return f"{member_name}.npy"
        if attributes := get_stored_attributes(type(value)):
            return {
                key.name: encode(getattr(value, name), f"{member_name}/{key.name}")
                for name, key, _ in attributes
            }
        if isinstance(value, Mapping):
            return [
                [encode(key, member_name), encode(item, f"{member_name}/{index}")]
                for index, (key, item) in enumerate(value.items())
            ]
        if isinstance(value, tuple | list):
            return [encode(item, f"{member_name}/{index}") for index, item in enumerate(value)]
        value = value.item() if isinstance(value, np.generic) else value
        return str(value) if isinstance(value, float) and not math.isfinite(value) else value

    index = {**header, **{name: encode(part, name) for name, part in parts.items()}}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as file:
        file.writestr(INDEX_NAME, json.dumps(index, indent=1))
        for name, array in arrays.items():
            with file.open(name, "w", force_zip64=array.nbytes > 2**30) as member:
                npy.write_array(member, array, (1, 0), allow_pickle=False)


class Archive:
    """An open zip file, whose JSON `index` is decoded into values on request."""

    def __init__(self, file: zipfile.ZipFile) -> None:
        self._file = file
        self._unread_members = {info.filename: info for info in file.infolist()}
        members = self._unread_members.values()
        if any(member.compress_type not in COMPRESSION_METHODS for member in members):
            raise CorruptFileError("its compression method is not supported")
        byte_count = sum(member.file_size for member in members)
        max_byte_count = MAX_MEMORY_FRACTION * psutil.virtual_memory().available
        if byte_count > max_byte_count or len(members) > MAX_ARRAY_COUNT:
            raise CorruptFileError(
                f"it would unpack to {byte_count / 1e9:,.1f} GB, too much for the free memory"
            )
        with file.open(INDEX_NAME) as member:
            self.index = json.loads(member.read(MAX_INDEX_BYTES))

    def decode(self, value: Any, annotation: Any) -> Any:
        """Convert `value`, a part of `index`, to the type that `annotation` declares."""
        annotation = _resolve_alias(annotation)
        origin = get_origin(annotation) or annotation
        arguments = get_args(annotation)
        if origin is Union:
            (inner,) = (argument for argument in arguments if argument is not types.NoneType)
            return None if value is None else self.decode(value, inner)
        if origin is np.ndarray:
            return self._read_array(_require_type(value, str), arguments)
        if get_stored_attributes(origin):
            return self._decode_record(_require_type(value, dict), origin)
        if origin in (Mapping, dict):
            key_type, item_type = arguments
            return {
                self.decode(key, key_type): self.decode(item, item_type)
                for key, item in _require_type(value, list)
            }
        if origin in (tuple, list, Sequence):
            has_fixed_length = origin is tuple and ... not in arguments
            item_types = arguments if has_fixed_length else arguments[:1] * len(value)
            pairs = zip(_require_type(value, list), item_types, strict=True)
            items = [self.decode(item, item_type) for item, item_type in pairs]
            return items if origin is list else tuple(items)
        if annotation is float:
            return float(
                value
                if value in NON_FINITE_FLOATS or type(value) is int
                else _require_type(value, float)
            )
        return _require_type(value, annotation)

    def _decode_record(self, values: Mapping[str, object], record_type: type) -> object:
        attributes = {entry.key.name: entry for entry in get_stored_attributes(record_type)}
        if unknown_keys := values.keys() - attributes.keys():
            raise CorruptFileError(f"it has the unknown key {min(unknown_keys)!r}")
        record = record_type(
            **{
                attributes[key].name: self.decode(value, attributes[key].annotation)
                for key, value in values.items()
            }
        )
        if hasattr(record, "validate"):
            record.validate()
        return record

    def _read_array(self, name: str, type_arguments: tuple[object, ...]) -> Array:
        # Each member is read once. Otherwise a small file could fill the memory.
        info = self._unread_members.pop(name)
        with self._file.open(info) as member:
            npy.read_magic(member)
            shape, _, dtype = npy.read_array_header_1_0(member)
            if member.tell() + math.prod(shape) * dtype.itemsize != info.file_size:
                raise CorruptFileError(f"{name} is not of the size that it states")
            member.seek(0)
            array = npy.read_array(member, allow_pickle=False)
        scalar_type = get_args(type_arguments[-1])[0] if type_arguments else Any
        is_declared_type = scalar_type is Any or np.issubdtype(dtype, scalar_type)
        if dtype.kind not in "biuf" or not is_declared_type:
            raise CorruptFileError(f"{name} holds {dtype} values")
        return np.asarray(array, dtype.newbyteorder("="))


def _resolve_alias(annotation: object) -> Any:
    """Return the type that an alias such as `Floats` or `NDArray[np.float32]` stands for."""
    if isinstance(alias := get_origin(annotation) or annotation, TypeAliasType):
        arguments = get_args(annotation)
        return _resolve_alias(alias.__value__[arguments] if arguments else alias.__value__)
    return annotation


def _require_type[T](value: object, *expected_types: type[T]) -> T:
    if type(value) not in expected_types:
        raise CorruptFileError(
            f"it has {str(value)[:40]!r} where a {expected_types[-1].__name__} is expected"
        )
    return cast(T, value)
