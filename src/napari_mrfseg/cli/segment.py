"""Map images from samples or with a saved model.

Several images, a directory or a wildcard make a batch: give -o a directory, and put {name} in the
other outputs' names. A batch continues after a bad file, skips finished images, and writes a table
of cover.
"""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, TypedDict

from napari_mrfseg.cli import print_error
from napari_mrfseg.cli.arguments import (
    add_image_arguments,
    add_samples_argument,
    list_auxiliary_inputs,
    override_settings,
)
from napari_mrfseg.cli.progress import show_progress_bar
from napari_mrfseg.cli.training import load_samples, train_project
from napari_mrfseg.errors import InputError
from napari_mrfseg.io.output_paths import validate_output_paths
from napari_mrfseg.segmentation.settings import METHODS, Settings
from napari_mrfseg.validation import validate_real
lazy from napari_mrfseg.analysis.zonal_statistics import measure_cover
lazy from napari_mrfseg.io.area_of_interest import AreaOfInterest
lazy from napari_mrfseg.io.image_search import find_images, is_directory_or_pattern
lazy from napari_mrfseg.io.label_rasters import Samples
lazy from napari_mrfseg.io.maps import resolve_output_kind
lazy from napari_mrfseg.io.project import Project
lazy from napari_mrfseg.io.vectors.reading import VectorDataset
lazy from napari_mrfseg.jobs.batch.api import DEFAULT_LABELS_NAME, segment_folder
lazy from napari_mrfseg.jobs.batch.segmenter import FileSegmenter, resolve_project
lazy from napari_mrfseg.jobs.batch.validation import (
    resolve_output_paths,
    validate_cover_tables,
    validate_frames,
)
lazy from napari_mrfseg.preprocessing.border.geometry import describe_border

SUMMARY = "map images from samples or with a model"
LISTED_FRAME_COUNT = 5  # the most uncertain frames that are listed after a batch
# The metavar and the help of each optional output, by kind.
OPTIONAL_OUTPUTS = {
    "confidence": ("FILE.tif", "the probability that each label is correct"),
    "probabilities": ("FILE.tif", "a band per class"),
    "polygons": ("FILE.gpkg", "GeoPackage or GeoJSON"),
    "picture": ("FILE.png", "the map with a legend"),
    "areas": ("FILE.csv", "the area of each class"),
}


# Defining these classes would evaluate unquoted annotations, and so resolve the lazy imports.
class _Request(NamedTuple):
    """The parsed files of one command. `outputs` are by kind, and may contain "{name}"."""

    images: list[Path]
    outputs: dict[str, Path]
    project: "Project"  # noqa: UP037
    area_of_interest: "AreaOfInterest"  # noqa: UP037
    plots: "VectorDataset | None"  # noqa: UP037


class _SegmenterOptions(TypedDict):
    samples: "dict[Path, Samples]"  # noqa: UP037
    extras: list[Path]
    threshold: float | None
    reduction: int | None
    min_area: float
    scheduler: str | None
    restart: bool


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `mrfseg segment`."""
    add_image_arguments(parser)
    add_samples_argument(parser, required=False)
    parser.add_argument(
        "--model",
        type=Path,
        metavar="MODEL.mrfseg",
        help="a saved model; any --samples then only fix the labels of their pixels",
    )
    _add_output_arguments(parser)

    settings = parser.add_argument_group("settings", "By default, those in the model.")
    settings.add_argument("--method", choices=METHODS)
    settings.add_argument("--smoothness", type=float, help="0 to 4 (default: 1)")
    settings.add_argument("--sweeps", type=int, help="default: until convergence")
    settings.add_argument("--seed", type=int, help="default: 0")
    settings.add_argument("--threads", type=int, help="default: one per core")

    tiling = parser.add_argument_group("large images")
    tiling.add_argument("--scheduler", metavar="ADDRESS", help="run the tiles on this dask cluster")
    tiling.add_argument("--restart", action="store_true", help="discard an earlier run's results")


def _add_output_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("outputs")
    group.add_argument(
        "-o",
        "--output",
        type=Path,
        required=True,
        dest="labels",
        metavar="LABELS.tif",
        help="or a directory",
    )
    for kind, (metavar, description) in OPTIONAL_OUTPUTS.items():
        group.add_argument(f"--{kind}", type=Path, metavar=metavar, help=description)
    group.add_argument(
        "--cover",
        type=Path,
        action="append",
        metavar="FILE.csv",
        help="the table of cover; with --plots also .gpkg; may repeat",
    )
    group.add_argument(
        "--plots", type=Path, metavar="FILE", help="polygons, each a row of that table"
    )
    group.add_argument("--plot-field", metavar="NAME", help="the field that names the plots")
    group.add_argument(
        "--min-area",
        type=float,
        default=0,
        metavar="M2",
        help="merge smaller patches; in pixels if the image has no CRS",
    )
    group.add_argument(
        "--unclassified-below", type=float, metavar="CONFIDENCE", help="such as 0.95"
    )
    group.add_argument("--overwrite", action="store_true", help="replace outputs that exist")


def run_command(options: argparse.Namespace) -> None:
    """Segment one image or a batch, and write the outputs."""
    _validate_options(options)
    kinds = [kind for kind in ("labels", *OPTIONAL_OUTPUTS) if getattr(options, kind)]
    outputs = {kind: getattr(options, kind) for kind in kinds}
    is_directory_output = options.labels.is_dir() or not options.labels.suffix
    if is_directory_output:
        outputs["labels"] /= DEFAULT_LABELS_NAME
    for kind, path in outputs.items():
        resolve_output_kind(path, kind)
    images = find_images(options.images, list_auxiliary_inputs(options))
    project = resolve_project(options.model) if options.model else Project()
    area = AreaOfInterest.from_options(options.nodata, options.boundary, options.pixel_size)
    request = _Request(
        images=images,
        outputs=outputs,
        project=project,
        area_of_interest=area.merge_project(project, images),
        plots=VectorDataset.from_polygons(options.plots) if options.plots else None,
    )
    has_several_inputs = len(options.images) > 1 or is_directory_or_pattern(options.images[0])
    if is_directory_output or (has_several_inputs and "{name}" in str(options.labels)):
        _segment_batch(request, options)
    elif len(images) == 1:
        _segment_image(request, options)
    else:
        raise InputError(
            f"Each of the {len(images)} images needs outputs of its own. Give -o a directory, or "
            "put {name} in their names, as in -o maps/{name}.tif."
        )


def _validate_options(options: argparse.Namespace) -> None:
    """Reject invalid values before any file is read."""
    override_settings(Settings(), options)
    validate_real("--min-area", options.min_area, 0, 1e15)
    validate_real("--unclassified-below", options.unclassified_below or 0, 0, 1)
    if not (options.samples or options.model):
        raise InputError("There is nothing to learn from. Give --samples FILE or --model MODEL.")


def _segment_image(request: _Request, options: argparse.Namespace) -> None:
    (image,) = request.images
    area = request.area_of_interest
    (paths,) = resolve_output_paths(Path(), request.outputs, [image.stem])
    tables = options.cover or []
    raster = area.open_raster(image)
    inputs = [image, *raster.files, *list_auxiliary_inputs(options)]
    validate_output_paths([*paths.values(), *tables], inputs, options.overwrite)
    validate_frames({"": image}, area, request.plots)  # unnamed, so that all plots apply to it
    validate_cover_tables(tables, request.plots, options.plot_field)
    if request.plots and not tables:
        raise InputError("The plots need a table. Add --cover FILE.csv or --cover FILE.gpkg.")

    project, segmenter_options = _prepare_model(request, options)
    segmenter = FileSegmenter.from_options(project, area, **segmenter_options)
    with show_progress_bar() as progress, segmenter.open_frame(image) as frame:
        summary = segmenter.write_outputs(frame, paths, progress)
    if empty_bands := raster.layout.empty_bands:
        print(f"Skipped band(s) {', '.join(map(str, empty_bands))}, with no valid pixel.")
    for note in summary.notes:
        print(note)
    if summary.border_fraction:
        print(describe_border(summary.border_fraction), "To map it too, give --no-border.")
    if tables:
        cover = measure_cover(
            paths["labels"], request.plots, field=options.plot_field, pixel_size=area.pixel_size
        )
        for table in tables:
            cover.write(table)


def _segment_batch(request: _Request, options: argparse.Namespace) -> None:
    parents = request.outputs["labels"].parents
    output_directory = next(path for path in parents if "{name}" not in str(path))
    project, segmenter_options = _prepare_model(request, options)
    with show_progress_bar() as progress:
        result = segment_folder(
            request.images,
            project,
            output_directory,
            outputs={kind: path.absolute() for kind, path in request.outputs.items()},
            tables=options.cover and [path.absolute() for path in options.cover],
            plots=request.plots,
            plot_field=options.plot_field,
            boundary=request.area_of_interest.boundary,
            nodata=request.area_of_interest.nodata,
            pixel_size=request.area_of_interest.pixel_size,
            overwrite=options.overwrite,
            protected_paths=list_auxiliary_inputs(options),
            progress=progress,
            **segmenter_options,
        )
    print(result)
    print(f"The cover is in {' and '.join(map(str, result.tables))}.")
    if len(result.frames) > 1:
        print("The most uncertain frames, to paint next:")
        for frame in result.frames[:LISTED_FRAME_COUNT]:
            print(f"{frame.expected_error_rate or 0:7.1%}  {frame.image}")
    for frame in result.failures:
        print_error(f"{frame.name} failed: {frame.error}")
    if result.failures:
        raise InputError(f"{len(result.failures)} failed. Fix them, and run the command again.")


def _prepare_model(
    request: _Request, options: argparse.Namespace
) -> tuple[Project, _SegmenterOptions]:
    """Return the project with its loaded or newly trained model, and `FileSegmenter`'s options."""
    project = replace(
        request.project,
        settings=override_settings(request.project.settings, options),
        bands=options.bands or request.project.bands,
    )
    samples, project = load_samples(request.images, options, project, skip_unreadable=True)
    if not options.model:
        project = train_project(
            project, samples, area_of_interest=request.area_of_interest, options=options
        )
    elif project.model and options.light not in (None, project.model.light):
        if options.light:
            raise InputError(
                f"{options.model} was trained with --no-light. Omit --light, or train it again."
            )
        model = replace(project.model, light=False, illumination_reference=None)
        project = replace(project, model=model)
    return project, _SegmenterOptions(
        samples=samples,
        extras=options.add_band,
        threshold=options.unclassified_below,
        reduction=options.reduction,
        min_area=options.min_area,
        scheduler=options.scheduler,
        restart=options.restart,
    )
