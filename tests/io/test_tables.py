import csv

import numpy as np
import pytest

from napari_mrfseg.errors import InputError
from napari_mrfseg.io.tables import write_csv, write_distance_matrix
from napari_mrfseg.similarity.table import DistanceTable

DISTANCES = np.array([[0, 2, np.nan], [2, 0, np.nan], [np.nan] * 3])
TABLE = DistanceTable([4, 7, 9], DISTANCES, ["", "", "too small"], 1)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "table.csv"


def read_rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


def test_formulas_are_escaped_and_other_text_is_unchanged(path):
    write_csv(path, [["=1+1", "+a", "-b", "@c", 'Prés, "bas"\nnord']])
    assert read_rows(path) == [["'=1+1", "'+a", "'-b", "'@c", 'Prés, "bas"\nnord']]


def test_numbers_are_exact_and_missing_values_are_empty(path):
    write_csv(path, [[-1, np.float32(-0.5), 1 / 3, np.nan, None]])
    assert read_rows(path) == [["-1", "-0.5", repr(1 / 3), "", ""]]


def test_error_while_writing_leaves_the_previous_file(path):
    write_csv(path, [["previous"]])
    with pytest.raises(ZeroDivisionError):
        write_csv(path, ([1 / divisor] for divisor in (1, 0)))
    assert read_rows(path) == [["previous"]]


def test_missing_directory_is_rejected(tmp_path):
    with pytest.raises(InputError, match="Cannot write"):
        write_csv(tmp_path / "missing" / "table.csv", [])


def test_distance_matrix_is_labelled_with_region_ids(path):
    write_distance_matrix(path, TABLE)
    assert read_rows(path)[:2] == [["region", "4", "7", "9"], ["4", "0.0", "2.0", ""]]


def test_nearest_region_table_has_notes_and_extra_fields(path):
    write_csv(path, TABLE.get_nearest_rows({"crop": ["a", "b", "c"]}))
    header, first, _, last = read_rows(path)
    assert header[:3] + header[-2:] == ["region", "nearest_1", "distance_1", "note", "crop"]
    assert first == ["4", "7", "2.0", "", "", "", "", "", "a"]
    assert last == ["9", *[""] * 6, "too small", "c"]
