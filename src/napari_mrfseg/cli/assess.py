"""Report a map's accuracy, on pixels that its model was not trained on.

Give a reference, or a check that was answered in the Accuracy dock.
"""

import argparse
from pathlib import Path

from napari_mrfseg.cli.progress import show_progress_bar
from napari_mrfseg.errors import InputError
from napari_mrfseg.io.output_paths import validate_output_paths
lazy from napari_mrfseg.assessment.api import compare_with_reference
lazy from napari_mrfseg.assessment.check_file import load_check
lazy from napari_mrfseg.assessment.estimators import estimate_accuracy
lazy from napari_mrfseg.assessment.input_files import (
    read_assessed_map,
    read_reference,
    read_training_mask,
)
lazy from napari_mrfseg.assessment.report.html import validate_report_path, write_report
lazy from napari_mrfseg.assessment.report.tables import format_accuracy_table, format_area_table
lazy from napari_mrfseg.io.rasters.raster import Raster

SUMMARY = "report a map's accuracy"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `mrfseg assess`."""
    parser.add_argument("map", type=Path, metavar="LABELS.tif")
    parser.add_argument(
        "reference", type=Path, nargs="?", metavar="REFERENCE", help="labels, polygons or points"
    )
    parser.add_argument("--check", type=Path, metavar="FILE.json", help="instead of a reference")
    parser.add_argument(
        "--field", help="the reference's field that holds the class (default: class)"
    )
    parser.add_argument("--layer", help="the reference's layer, if it has several")
    parser.add_argument(
        "--samples",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="the training pixels: strokes, polygons or a .mrfseg file; may repeat",
    )
    parser.add_argument(
        "--samples-in", metavar="NAME", help="their layer or image, if the file has several"
    )
    parser.add_argument(
        "--no-samples", action="store_true", help="nothing on this map was used for training"
    )
    parser.add_argument(
        "--confidence", type=Path, metavar="FILE.tif", help="adds the reliability plot"
    )
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        action="append",
        default=[],
        metavar="REPORT",
        help="an .html or .csv file; may repeat",
    )
    parser.add_argument("--overwrite", action="store_true", help="replace outputs that exist")


def run_command(options: argparse.Namespace) -> None:
    """Assess the map, write the reports, and print the tables."""
    _validate_options(options)
    raster = Raster(options.map)
    assessed_map = read_assessed_map(raster, options.confidence)
    for path in options.samples:
        assessed_map.training_masks.append(read_training_mask(path, raster, options.samples_in))
    with show_progress_bar() as progress:
        if options.check:
            assessment = estimate_accuracy(assessed_map, load_check(options.check), progress)
        else:
            reference = read_reference(
                options.reference,
                assessed_map,
                raster.place,
                field=options.field,
                layer=options.layer,
            )
            assessment = compare_with_reference(assessed_map, reference, progress)
    for path in options.output:
        write_report(path, assessment, options.map.name)
    print(assessment.summary, *assessment.notes, sep="\n")
    _print_table(format_accuracy_table(assessment))
    _print_table(format_area_table(assessment))


def _validate_options(options: argparse.Namespace) -> None:
    if bool(options.reference) == bool(options.check):
        raise InputError("Give either a reference after the map, or --check FILE.json.")
    if bool(options.samples) == options.no_samples:
        raise InputError(
            "Training pixels must be excluded from an assessment. Give either --samples FILE, or "
            "--no-samples if the model was trained on another image."
        )
    inputs = options.map, options.reference, options.check, options.confidence, *options.samples
    validate_output_paths(options.output, list(filter(None, inputs)), options.overwrite)
    for path in options.output:
        validate_report_path(path)


def _print_table(rows: list[list[str]]) -> None:
    """Print a blank line, and then `rows` in aligned columns."""
    cells = [[_join_cell_lines(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    print()
    for row in cells:
        print("  ".join(map(str.ljust, row, widths, strict=True)).rstrip())


def _join_cell_lines(cell: str) -> str:
    """Put a cell's second line, such as an interval, in parentheses after its first."""
    value, separator, detail = cell.partition("\n")
    return f"{value} ({detail})" if separator else value
