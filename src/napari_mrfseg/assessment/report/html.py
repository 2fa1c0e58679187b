"""Writing an assessment as one self-contained HTML page, or as CSV."""

from base64 import b64encode
from html import escape
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image

from napari_mrfseg._typing import PathLike
from napari_mrfseg.assessment.report.plot import MIN_BIN_COUNT, render_reliability_svg
from napari_mrfseg.assessment.report.tables import (
    TextTable,
    create_csv_rows,
    format_accuracy_table,
    format_area_table,
    format_confusion_table,
)
from napari_mrfseg.assessment.result import Assessment
from napari_mrfseg.errors import InputError
from napari_mrfseg.io.atomic import write_atomically
from napari_mrfseg.io.png import colourise_labels
from napari_mrfseg.io.tables import write_csv
from napari_mrfseg.legend import LegendEntry

REPORT_SUFFIXES = (".html", ".htm", ".csv")
STYLE = """
body { font: 15px/1.45 sans-serif; color: #222; max-width: 56em; margin: 2em auto; padding: 0 1em }
img { width: 100%; max-height: 80vh; object-fit: contain; image-rendering: pixelated }
svg { width: 24em; max-width: 100% }
.table { overflow-x: auto; margin: 1em 0 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25em .8em; border-bottom: 1px solid #ddd; text-align: right }
th:first-child { text-align: left }
small { color: #666 }
i { display: inline-block; width: .8em; height: .8em; margin-right: .4em; border: 1px solid #666;
    print-color-adjust: exact }
.key { margin-right: 1.2em; white-space: nowrap }
.right { font-weight: bold; background: #eee }
"""
SAMPLE_METHOD_TEXT = (
    "The points are a random sample of the map's pixels, stratified by mapped class. Estimates "
    "follow Olofsson and others (2014), Remote Sensing of Environment 148, 42-57. Under each "
    "figure is its 95% score interval, which allows for sampling but not for wrong answers."
)
REFERENCE_METHOD_TEXT = (
    "Every reference pixel or point counts the same. The figures hold for the whole map only as "
    "far as the reference is typical of it, so they have no intervals."
)


def write_report(path: PathLike, assessment: Assessment, title: str = "Map") -> None:
    """Write an assessment as an HTML page or a CSV table, atomically.

    Parameters
    ----------
    path : path-like
        Its suffix, .html or .csv, selects the format.
    assessment : Assessment
        From `assess`.
    title : str
        The name of the map, for the heading of the page.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> from napari_mrfseg import assess
    >>> with TemporaryDirectory() as directory:
    ...     path = Path(directory, "report.html")
    ...     write_report(path, assess([[1, 1, 2, 2]], [[1, 2, 2, 2]]))
    ...     "Overall accuracy 75.0%" in path.read_text("utf-8")
    True
    """
    if validate_report_path(path) == ".csv":
        write_csv(path, create_csv_rows(assessment))
        return
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(_render_page(assessment, title), encoding="utf-8")


def validate_report_path(path: PathLike) -> str:
    """Return the lower-case suffix of `path`, or raise `InputError` if no report has it."""
    suffix = Path(path).suffix.lower()
    if suffix not in REPORT_SUFFIXES:
        raise InputError(f"{path} cannot hold a report. End its name with .html or .csv.")
    return suffix


def _render_page(assessment: Assessment, title: str) -> str:
    heading = f"Accuracy of {escape(title)}"
    method = SAMPLE_METHOD_TEXT if assessment.intervals else REFERENCE_METHOD_TEXT
    note_items = "".join(f"<li>{escape(note)}</li>" for note in assessment.notes)
    sections = [
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{heading}</title>',
        f'<meta name="viewport" content="width=device-width"><style>{STYLE}</style>',
        f"<h1>{heading}</h1><p><strong>{escape(assessment.summary)}</strong></p>",
        f"<p>{escape(method)}</p>",
        f"<ul>{note_items}</ul>",
        _render_overview(assessment),
        "<h2>Accuracy by class</h2><p>User's accuracy is the share of what is mapped as a class "
        "that is that class. Producer's is the share of a class that the map finds. IoU is where "
        "map and truth agree on a class, as a share of where either has it.</p>",
        _render_table(assessment, format_accuracy_table(assessment)),
        "<h2>Area</h2>",
        _render_table(assessment, format_area_table(assessment)),
        f"<h2>Confusion matrix</h2><p>In {assessment.unit}. Rows are mapped, columns true.</p>",
        _render_table(assessment, format_confusion_table(assessment), highlight_diagonal=True),
    ]
    if assessment.intervals:
        proportions = format_confusion_table(assessment, as_proportions=True)
        sections.append("<p>As estimated shares of the map's area:</p>")
        sections.append(_render_table(assessment, proportions, highlight_diagonal=True))
    if reliability := assessment.reliability:
        sections.append(
            "<h2>Reliability</h2><p>Where confidence means what it says, the dots lie on the "
            f"dashed line. Their mean gap from it is {reliability.calibration_error:.3f}. Bars "
            f"show the share at each confidence; a hollow dot has under {MIN_BIN_COUNT} "
            f"{assessment.unit}.</p>{render_reliability_svg(reliability)}"
        )
    sections.append("<p><small>Made with napari-mrfseg.</small></p></html>\n")
    return "\n".join(sections)


def _render_overview(assessment: Assessment) -> str:
    """Return the map as an embedded PNG, and a legend of the classes that it contains."""
    rgb = colourise_labels(assessment.overview, assessment.legend)
    alpha = np.uint8(255) * (assessment.overview != 0)
    buffer = BytesIO()
    Image.fromarray(np.dstack([rgb, alpha])).save(buffer, "PNG")
    encoded = b64encode(buffer.getvalue()).decode()
    legend_items = " ".join(
        f'<span class="key">{_render_class_name(assessment.legend[class_id])}</span>'
        for class_id, area in zip(assessment.classes, assessment.mapped_area, strict=True)
        if area
    )
    return f'<img alt="The map" src="data:image/png;base64,{encoded}"><p>{legend_items}</p>'


def _render_class_name(entry: LegendEntry) -> str:
    return f'<i style="background: #{bytes(entry.rgb).hex()}"></i>{escape(entry.name)}'


def _render_table(
    assessment: Assessment, table: TextTable, *, highlight_diagonal: bool = False
) -> str:
    header, *rows = table
    html_rows = ["".join(f"<th>{escape(title)}</th>" for title in header)]
    for row_index, (_, *cells) in enumerate(rows):
        entry = assessment.legend[assessment.classes[row_index]]
        html_row = f"<th>{_render_class_name(entry)}</th>"
        for col_index, cell in enumerate(cells):
            value, _, interval = escape(cell).partition("\n")
            is_highlighted = highlight_diagonal and row_index == col_index
            html_row += '<td class="right">' if is_highlighted else "<td>"
            html_row += (
                f"{value}<br><small>{interval}</small></td>" if interval else f"{value}</td>"
            )
        html_rows.append(html_row)
    body = "".join(f"<tr>{html_row}</tr>" for html_row in html_rows)
    return f'<div class="table"><table>{body}</table></div>'
