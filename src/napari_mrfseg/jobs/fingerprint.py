"""Digests of the inputs and the code that determine a map. They identify a job's tiles."""

import hashlib
from collections.abc import Buffer, Iterator, Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from pathlib import Path

import numpy as np

PACKAGE_ROOT = Path(__file__).parents[1]
UNHASHED_PACKAGES = ("gui", "cli", "demos")  # their code does not affect a tile
DIGEST_LENGTH = 24  # hexadecimal digits


def compute_digest(value: object) -> str:
    """Return a digest that is the same in every process.

    `value` may be an array, a scalar, a string or None, or a container or dataclass of those.
    """
    digest = hashlib.sha256()
    for chunk in _iter_bytes(value):
        digest.update(chunk)
    return digest.hexdigest()[:DIGEST_LENGTH]


@cache
def get_code_version() -> str:
    """Return a digest of the source code. A version number would miss installs from git."""
    return hash_source_files(PACKAGE_ROOT)


def hash_source_files(root: Path) -> str:
    """Return a digest of every module under `root`, at any depth, outside `UNHASHED_PACKAGES`."""
    modules = sorted(path.relative_to(root).parts for path in root.rglob("*.py"))
    hashed_modules = [parts for parts in modules if parts[0] not in UNHASHED_PACKAGES]
    return compute_digest([root.joinpath(*parts).read_text("utf-8") for parts in hashed_modules])


def _iter_bytes(value: object) -> Iterator[Buffer]:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and value.is_integer():  # 1.0 and 1 are the same setting
        value = int(value)
    if isinstance(value, np.ndarray):
        yield f"{value.dtype.str}{value.shape}".encode()
        yield np.ascontiguousarray(value).data
    elif value is None or isinstance(value, str | int | float):
        yield f"{value!r};".encode()
    elif isinstance(value, Mapping):
        yield from _iter_bytes(sorted(value.items(), key=lambda item: item[0]))
    elif is_dataclass(value):
        yield from _iter_bytes([getattr(value, field.name) for field in fields(value)])
    elif isinstance(value, list | tuple):
        yield f"[{len(value)}:".encode()
        for item in value:
            yield from _iter_bytes(item)
    else:
        raise TypeError(f"value of type {type(value).__name__} has no digest")
