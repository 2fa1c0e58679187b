"""Writing CSV files."""

import csv
from collections.abc import Iterable
from itertools import chain
from numbers import Integral, Real

from napari_mrfseg._typing import PathLike
from napari_mrfseg.io.atomic import write_atomically
from napari_mrfseg.similarity.table import DistanceTable

FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


def write_csv(path: PathLike, rows: Iterable[Iterable[object]], encoding: str = "utf-8") -> None:
    """Write a table atomically.

    Parameters
    ----------
    path : path-like
    rows : iterable of iterables
        The header and the data. None and NaN become empty cells. Text that a spreadsheet would
        evaluate as a formula gets a leading apostrophe.
    encoding : str
        Excel shows accented letters only with "utf-8-sig".
    """
    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("w", encoding=encoding, newline="") as file,
    ):
        csv.writer(file).writerows(map(_format_cell, row) for row in rows)


def write_distance_matrix(path: PathLike, table: DistanceTable) -> None:
    """Write all pairwise distances, with the region IDs in the first row and the first column."""
    pairs = zip(table.region_ids, table.distances, strict=True)
    rows = ([region_id, *distances.tolist()] for region_id, distances in pairs)
    write_csv(path, chain([["region", *table.region_ids]], rows))


def _format_cell(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, float | Integral | Real):
        is_nan = value != value
        return "" if is_nan else str(value)
    text = str(value)
    return f"'{text}" if text.startswith(FORMULA_PREFIXES) else text
