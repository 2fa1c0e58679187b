"""Train a model on images and their samples, and save it."""

import argparse
from pathlib import Path

from napari_mrfseg.cli.arguments import (
    add_image_arguments,
    add_samples_argument,
    list_auxiliary_inputs,
    override_settings,
)
from napari_mrfseg.cli.training import load_samples, train_project
from napari_mrfseg.io.output_paths import validate_output_paths
from napari_mrfseg.segmentation.settings import Settings
lazy from napari_mrfseg.io.area_of_interest import AreaOfInterest
lazy from napari_mrfseg.io.image_search import find_images
lazy from napari_mrfseg.io.project import Project
lazy from napari_mrfseg.io.rasters.raster import Raster

SUMMARY = "train a model on samples"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `mrfseg learn`."""
    add_image_arguments(parser)
    add_samples_argument(parser, required=True)
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="MODEL.mrfseg")
    parser.add_argument("--overwrite", action="store_true", help="replace the output if it exists")
    parser.add_argument("--threads", type=int, help="default: one per core")


def run_command(options: argparse.Namespace) -> None:
    """Train a model, and save it with its legend and settings."""
    auxiliary_inputs = list_auxiliary_inputs(options)
    validate_output_paths([options.output], [*options.images, *auxiliary_inputs], options.overwrite)
    images = find_images(options.images, auxiliary_inputs)
    image_files = [path for image in images for path in Raster(image).files]
    validate_output_paths([options.output], image_files, options.overwrite)

    project = Project(bands=options.bands, settings=override_settings(Settings(), options))
    samples, project = load_samples(images, options, project)
    area = AreaOfInterest.from_options(options.nodata, options.boundary, options.pixel_size)
    train_project(project, samples, area_of_interest=area, options=options).save(options.output)
