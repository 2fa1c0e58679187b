"""Tabulate the distances between the textures of an image's regions."""

import argparse
from dataclasses import fields
from pathlib import Path

from napari_mrfseg.cli.arguments import add_band_arguments, add_field_arguments
from napari_mrfseg.io.output_paths import validate_output_paths
from napari_mrfseg.similarity.options import DISTANCES, MEASURES, SimilarityOptions
lazy from napari_mrfseg.io.rasters.raster import Raster
lazy from napari_mrfseg.io.samples import read_regions
lazy from napari_mrfseg.io.tables import write_csv, write_distance_matrix
lazy from napari_mrfseg.similarity.api import compute_distance_table
lazy from napari_mrfseg.similarity.regions import MAX_REGIONS

SUMMARY = "tabulate the distances between regions' textures"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `mrfseg similarity`."""
    defaults = SimilarityOptions()
    parser.add_argument("image", type=Path)
    parser.add_argument(
        "regions", type=Path, help="polygons, or a raster of region IDs with 0 elsewhere"
    )
    add_field_arguments(parser, "region ID")
    add_band_arguments(parser)
    parser.add_argument(
        "-o", "--output", type=Path, default=Path("similarity.csv"), metavar="similarity.csv"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace the output if it exists")
    parser.add_argument(
        "--matrix", action="store_true", help="write all distances, not the three nearest"
    )
    parser.add_argument("--measure", choices=MEASURES, default=defaults.measure)
    parser.add_argument("--distance", choices=DISTANCES, default=defaults.distance)
    parser.add_argument("--epsilon", type=float, help="default: estimated from the image")
    parser.add_argument(
        "--order", type=int, default=defaults.order, help="1 to 8, for the paper's measure"
    )
    parser.add_argument(
        "--moment", type=float, default=defaults.moment, help="for the paper's measure"
    )
    parser.add_argument("--ignore-orientation", action="store_true")


def run_command(options: argparse.Namespace) -> None:
    """Compute the distances, and write them as CSV."""
    inputs = [options.image, options.regions, *options.add_band]
    validate_output_paths([options.output], inputs, options.overwrite)
    image = Raster(options.image, options.bands, options.add_band)
    regions = read_regions(
        options.regions, image, field=options.field, layer=options.layer, max_count=MAX_REGIONS
    )
    keywords = {field.name: getattr(options, field.name) for field in fields(SimilarityOptions)}
    table = compute_distance_table(image, regions, **keywords)
    if options.matrix:
        write_distance_matrix(options.output, table)
    else:
        write_csv(options.output, table.get_nearest_rows())
    print(f"The table is in {options.output.resolve()}")
