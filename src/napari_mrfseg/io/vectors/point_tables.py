"""Read points and their fields from delimited text, as spreadsheets and GIS programs save it."""

import csv
import re
from collections import Counter
from io import StringIO
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from napari_mrfseg._typing import Array, PathLike
from napari_mrfseg.errors import InputError
from napari_mrfseg.legend import normalise_name

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
DELIMITERS = ",;\t|"
MAX_TITLE_ROWS = 50
# In order of preference: degrees are often rounded to less than the precision of a pixel.
PLANAR_COLUMNS = (("x", "y"), ("easting", "northing"), ("point_x", "point_y"), ("xcoord", "ycoord"))
GEOGRAPHIC_COLUMNS = (("longitude", "latitude"), ("lon", "lat"), ("long", "lat"), ("lng", "lat"))
UNIT_SUFFIX = re.compile(r"[(\[].*[)\]]$")
THOUSANDS_SEPARATORS = {".": ",", ",": "."}  # by decimal separator
NUMBER_PATTERNS = {
    decimal: re.compile(
        rf"[+-]?(\d+|[1-9]\d{{0,2}}([{thousands}']\d{{3}})+)([{decimal}]\d*)?(e[+-]?\d+)?"
    )
    for decimal, thousands in THOUSANDS_SEPARATORS.items()
}


class PointTable(NamedTuple):
    """Points as (n, 2) x and y, and the other columns as text."""

    coordinates: Array
    fields: dict[str, Array]
    is_geographic: bool  # whether the columns are named as longitude and latitude
    line_numbers: Array


class _Header(NamedTuple):
    delimiter: str
    row_index: int
    names: list[str]
    coordinate_indices: tuple[int, int]
    is_geographic: bool


def read_point_table(path: PathLike) -> PointTable:
    """Read a UTF-8 table whose header names two coordinate columns. Rows above it are skipped."""
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
        header = _find_header(text, path)
        rows = _read_rows(text, header, path)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except UnicodeError as error:
        raise InputError(f"{path} is not encoded as UTF-8. Save it as CSV UTF-8.") from error
    except csv.Error as error:
        raise InputError(f"Cannot read {path}: {error}. Check its quotation marks.") from error
    cells = np.array(list(rows.values()), object)
    line_numbers = np.array(list(rows))
    coordinates = _parse_coordinates(
        cells[:, header.coordinate_indices], header=header, line_numbers=line_numbers, path=path
    )
    fields = {
        name: cells[:, index]
        for index, name in enumerate(header.names)
        if name and index not in header.coordinate_indices
    }
    return PointTable(coordinates, fields, header.is_geographic, line_numbers)


def _find_header(text: str, path: PathLike) -> _Header:
    """Find the first row that some delimiter splits into a pair of coordinate column names."""
    lines = islice(StringIO(text), MAX_TITLE_ROWS + 1)
    for row_index, line in enumerate(lines):
        for delimiter in DELIMITERS:
            row = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            keys = [UNIT_SUFFIX.sub("", normalise_name(cell)) for cell in row]
            for x_name, y_name in (*PLANAR_COLUMNS, *GEOGRAPHIC_COLUMNS):
                if x_name not in keys or y_name not in keys:
                    continue
                counts = Counter(filter(None, map(normalise_name, row)))
                if repeated := [name for name, count in counts.items() if count > 1]:
                    raise InputError(f"{path} has several columns {repeated[0]!r}. Rename one.")
                return _Header(
                    delimiter=delimiter,
                    row_index=row_index,
                    names=[cell.strip() for cell in row],
                    coordinate_indices=(keys.index(x_name), keys.index(y_name)),
                    is_geographic=(x_name, y_name) in GEOGRAPHIC_COLUMNS,
                )
    raise InputError(
        f"{path} has no header row with coordinate columns. Name them x and y for the image's "
        "CRS, or longitude and latitude for WGS 84."
    )


def _read_rows(text: str, header: _Header, path: PathLike) -> dict[int, list[str]]:
    """Return the non-empty rows below the header by line number, each as long as the header."""
    lines = islice(StringIO(text), header.row_index + 1, None)
    reader = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True, strict=True)
    column_count = len(header.names)
    rows = {}
    for row in reader:
        line_number = header.row_index + 1 + reader.line_num
        cells = [cell.strip() for cell in row]
        if any(cells[column_count:]):
            raise InputError(
                f"Line {line_number} of {path} has {len(cells)} values, but the header has "
                f"{column_count}. Put quotation marks around values that contain "
                f"{header.delimiter!r}."
            )
        if any(cells):
            rows[line_number] = (cells + [""] * column_count)[:column_count]
    if not rows:
        raise InputError(f"{path} has no rows below its header. Add one row per point.")
    return rows


def _parse_coordinates(cells: Array, header: _Header, line_numbers: Array, path: PathLike) -> Array:
    """Parse (n, 2) texts with the decimal separator that is valid for all of them."""
    texts = [normalise_name(cell).replace("\N{MINUS SIGN}", "-") for cell in cells.flat]
    point_values, comma_values = (
        np.array([_parse_number(text, decimal, header.is_geographic) for text in texts])
        for decimal in ".,"
    )
    point_errors = np.isnan(point_values).sum()
    comma_errors = np.isnan(comma_values).sum()
    values = point_values if point_errors <= comma_errors else comma_values

    def describe_cell(mask: Array) -> str:
        row, column = divmod(int(np.argmax(mask)), 2)
        column_name = header.names[header.coordinate_indices[column]]
        return f"Line {line_numbers[row]} of {path} has {column_name} = {cells[row, column]!r}"

    if np.isnan(values).any():
        raise InputError(
            f"{describe_cell(np.isnan(values))}, which is not a number in the format of the other "
            "rows. Correct the value, or delete the row."
        )
    # Locales with a decimal comma delimit with semicolons; elsewhere 1.234 is a decimal fraction.
    has_commas = any("," in text for text in texts)
    is_ambiguous = point_errors + comma_errors == 0 and (has_commas or header.delimiter == ";")
    if is_ambiguous and (point_values != comma_values).any():
        raise InputError(
            f"{describe_cell(point_values != comma_values)}, whose separator may mark decimals or "
            "thousands. Save the coordinates with no thousands separator and with four decimals."
        )
    return values.reshape(-1, 2)


def _parse_number(text: str, decimal_separator: str, is_degrees: bool) -> float:
    """Return NaN if `text` is not a number with this decimal separator."""
    digits = re.sub(f"[{THOUSANDS_SEPARATORS[decimal_separator]}']", "", text)
    if not NUMBER_PATTERNS[decimal_separator].fullmatch(text) or (is_degrees and digits != text):
        return np.nan
    return float(digits.replace(",", "."))
