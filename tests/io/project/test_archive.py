import zipfile
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from numpy.typing import NDArray

from napari_mrfseg._typing import Array, Floats
from napari_mrfseg.io.project import archive
from napari_mrfseg.stored import Key

type VariadicTuple[Item] = tuple[Item, ...]
type UnaliasedFloats = np.ndarray[tuple[int, ...], np.dtype[np.float32]]

FLOAT_ANNOTATIONS = [Floats, NDArray[np.float32], UnaliasedFloats, Floats | None]


@dataclass
class Record:
    values: Annotated[Floats, Key("stored_name")]


def save_and_load(path, value, annotation):
    archive.write_archive(path, {}, {"part": value})
    with zipfile.ZipFile(path) as file:
        reader = archive.Archive(file)
        return reader.decode(reader.index["part"], annotation)


@pytest.mark.parametrize("annotation", FLOAT_ANNOTATIONS)
def test_array_of_the_declared_dtype_is_loaded(tmp_path, annotation):
    values = np.arange(3, dtype=np.float32)
    assert_array_equal(save_and_load(tmp_path / "a", values, annotation), values, strict=True)


@pytest.mark.parametrize("annotation", FLOAT_ANNOTATIONS)
def test_array_of_another_dtype_is_rejected(tmp_path, annotation):
    with pytest.raises(archive.CorruptFileError, match="holds int8"):
        save_and_load(tmp_path / "a", np.arange(3, dtype=np.int8), annotation)


def test_array_with_no_declared_dtype_keeps_its_dtype(tmp_path):
    assert save_and_load(tmp_path / "a", np.ones(2, np.int8), Array).dtype == np.int8


def test_record_inside_a_generic_alias_is_decoded(tmp_path):
    (record,) = save_and_load(
        tmp_path / "a", [Record(np.ones(2, np.float32))], VariadicTuple[Record]
    )
    assert record.values.tolist() == [1, 1]


def test_attribute_is_stored_under_its_key(tmp_path):
    archive.write_archive(tmp_path / "a", {}, {"part": Record(np.ones(2, np.float32))})
    with zipfile.ZipFile(tmp_path / "a") as file:
        assert list(archive.Archive(file).index["part"]) == ["stored_name"]


def test_attribute_without_key_cannot_be_stored(tmp_path):
    @dataclass
    class Unkeyed:
        size: int

    with pytest.raises(TypeError, match="size is not annotated with a Key"):
        archive.write_archive(tmp_path / "a", {}, {"part": Unkeyed(1)})
