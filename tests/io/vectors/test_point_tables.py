"""CSV points read the same however a spreadsheet saves them, or the error names the cause."""

import pytest
from numpy.testing import assert_array_equal

from napari_mrfseg.errors import InputError
from napari_mrfseg.io.vectors.point_tables import read_point_table

TABLES = {
    "plain": "x,y,class\n528001.25,4977998.75,Forêt\n528010.5,4977990,open water\n",
    "excel": "\ufeffsep=;\r\nX;Y;class;\r\n528001,25;4977998,75;Forêt;\r\n;;;\r\n"
    "528010,5;4977990;open water;\r\n",
    "title": 'Plots, "2024\n\nclass\t Y (m)\tx (m)\nForêt\t4.977.998,75\t528.001,25\n'
    "open water\t4\u00a0977\u00a0990\t528 010,5",
    "quoted": '"Easting", "Northing", "class"\r"528,001.25", "4,977,998.75", " Forêt "\r'
    "5.280105E+05, 4977990, open water\r  \r",
}


@pytest.mark.parametrize("text", TABLES.values(), ids=TABLES)
def test_spreadsheet_dialects_give_the_same_points(tmp_path, text):
    path = tmp_path / "points.csv"
    path.write_bytes(text.encode())
    table = read_point_table(path)
    assert_array_equal(table.coordinates, [(528001.25, 4977998.75), (528010.5, 4977990)])
    assert {name: list(values) for name, values in table.fields.items()} == {
        "class": ["Forêt", "open water"]
    }
    assert not table.is_geographic


def test_degrees_have_no_thousands_separator(tmp_path):
    path = tmp_path / "points.csv"
    path.write_text("Lat;Lon;class\n44,955;-110,645;1\n")
    table = read_point_table(path)
    assert table.is_geographic
    assert_array_equal(table.coordinates, [(-110.645, 44.955)])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "no header row"),
        (b"1,2,3\n4,5,6\n", "no header row"),
        (b"x,y,class\n", "no rows"),
        (b"x,y,class,Class\n1,2,3,4\n", "several columns 'class'"),
        (b"title\nx,y,class\n1,2,a\n\nNaN,2,a\n", "Line 5 .* x = 'NaN'"),
        (b"x,y,class\n1,,a\n", "Line 2 .* y = ''"),
        (b"x,y,class\n1,5,2,5,a\n", "Line 2 .* 5 values"),
        (b"x;y;class\n1.234;5;a\n", "decimals or thousands"),
        (b"x;y;class\n1,5;2,5;a\n1.5;2;a\n", "Line 3 .* x = '1.5'"),
        (b'x,y,class\n1,2,"a\n3,4,b\n', "quotation marks"),
        ("x,y,class\n1,2,Forêt\n".encode("cp1252"), "UTF-8"),
    ],
)
def test_error_names_the_cause(tmp_path, content, message):
    path = tmp_path / "points.csv"
    path.write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_point_table(path)
