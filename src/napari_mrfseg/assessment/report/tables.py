"""Tables of an assessment: formatted text for display, and numbers for a CSV file."""

import numpy as np

from napari_mrfseg.assessment.result import Assessment
from napari_mrfseg.io.map_formats import SQUARE_METRES_PER_HECTARE

type TextTable = list[list[str]]  # rows, of which the first is the header

ACCURACY_TITLES = {"users_accuracy": "User's", "producers_accuracy": "Producer's", "iou": "IoU"}
CSV_METRICS = ("overall_accuracy", *ACCURACY_TITLES, "mean_iou", "mapped_area", "area")
INTERVAL_SUFFIXES = ("_se", "_low", "_high")  # in the order of the fields of `Interval`
AREA_UNIT_SUFFIXES = {"m²": "_m2", "pixels": "_pixels"}
MIN_AREA_IN_HECTARES = 10  # a smaller map is reported in square metres


def format_accuracy_table(assessment: Assessment) -> TextTable:
    """Return the user's accuracy, producer's accuracy and IoU of each class."""
    columns = [
        _format_metric(assessment, metric, scale=100, format_spec=".1f", unit="%")
        for metric in ACCURACY_TITLES
    ]
    return _create_class_table(assessment, ["Class", *ACCURACY_TITLES.values()], columns)


def format_area_table(assessment: Assessment) -> TextTable:
    """Return the mapped area of each class, and its estimated area if there is one."""
    unit = assessment.area_unit
    scale = 1.0
    if unit != "m²":
        format_spec = ",.0f"
    elif assessment.mapped_area.sum() < MIN_AREA_IN_HECTARES * SQUARE_METRES_PER_HECTARE:
        format_spec = ",.1f"
    else:
        unit = "ha"
        scale = 1 / SQUARE_METRES_PER_HECTARE
        format_spec = ",.2f"
    titles = {"mapped_area": "Mapped"}
    if assessment.area is not None:
        titles["area"] = "Estimated"
    header = ["Class", *(f"{title} ({unit})" for title in titles.values())]
    columns = [
        _format_metric(assessment, metric, scale=scale, format_spec=format_spec)
        for metric in titles
    ]
    return _create_class_table(assessment, header, columns)


def format_confusion_table(assessment: Assessment, *, as_proportions: bool = False) -> TextTable:
    """Return the confusion matrix, as counts or as percentages."""
    matrix = assessment.proportions if as_proportions else assessment.confusion
    format_spec = ".1%" if as_proportions else ","
    columns = [[format(value, format_spec) for value in column] for column in matrix.T]
    header = ["Map \\ truth", *_get_class_names(assessment)]
    return _create_class_table(assessment, header, columns)


def create_csv_rows(assessment: Assessment) -> list[list[object]]:
    """Return a header, a row per class with its row of the confusion matrix, and a total row."""
    empty_class_cells = [None] * len(assessment.classes)
    columns: dict[str, list[object]] = {
        "class": [*assessment.classes, None],
        "name": [*_get_class_names(assessment), "All"],
    }
    for metric in CSV_METRICS:
        if (estimate := getattr(assessment, metric)) is None:
            continue
        unit_suffix = AREA_UNIT_SUFFIXES[assessment.area_unit] if metric.endswith("area") else ""
        values_by_suffix = {"": estimate}
        if metric in assessment.intervals:
            values_by_suffix |= zip(INTERVAL_SUFFIXES, assessment.intervals[metric], strict=True)
        for suffix, values in values_by_suffix.items():
            is_per_class = np.ndim(values) > 0
            cells = [*values.tolist(), None] if is_per_class else [*empty_class_cells, values]
            columns[f"{metric}{unit_suffix}{suffix}"] = cells
    for class_id, counts in zip(assessment.classes, assessment.confusion.T.tolist(), strict=True):
        columns[f"{assessment.unit}_truly_{class_id}"] = [*counts, sum(counts)]
    columns["notes"] = [*empty_class_cells, " ".join(assessment.notes)]
    return [list(columns), *map(list, zip(*columns.values(), strict=True))]


def _get_class_names(assessment: Assessment) -> list[str]:
    return [assessment.legend[class_id].name for class_id in assessment.classes]


def _create_class_table(
    assessment: Assessment, header: list[str], columns: list[list[str]]
) -> TextTable:
    return [header, *map(list, zip(_get_class_names(assessment), *columns, strict=True))]


def _format_metric(
    assessment: Assessment, metric: str, *, scale: float, format_spec: str, unit: str = ""
) -> list[str]:
    """Format the attribute `metric` for each class, with its interval on a second line."""
    interval = assessment.intervals.get(metric)
    cells = []
    for index, value in enumerate(getattr(assessment, metric) * scale):
        cell = f"{value:{format_spec}}{unit}"
        if interval:
            low = interval.low[index] * scale
            high = interval.high[index] * scale
            cell += f"\n{low:{format_spec}} – {high:{format_spec}}"
        cells.append("–" if np.isnan(value) else cell)
    return cells
