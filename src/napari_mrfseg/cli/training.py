"""Reading --samples and training on them, for the `learn` and `segment` commands."""

import argparse
from dataclasses import replace
from pathlib import Path

from napari_mrfseg.cli.progress import show_progress_bar
from napari_mrfseg.errors import InputError, NoOverlapError
lazy from napari_mrfseg.io.area_of_interest import AreaOfInterest
lazy from napari_mrfseg.io.label_rasters import Samples
lazy from napari_mrfseg.io.project import Project
lazy from napari_mrfseg.io.rasters.raster import Raster
lazy from napari_mrfseg.io.samples import read_samples
lazy from napari_mrfseg.io.vectors.reading import is_vector_file
lazy from napari_mrfseg.jobs.batch.frames import FrameInputs, train_on_frames


def load_samples(
    images: list[Path],
    options: argparse.Namespace,
    project: Project,
    *,
    skip_unreadable: bool = False,
) -> tuple[dict[Path, Samples], Project]:
    """Read the files of --samples, aligned to `images`.

    There is one file per image, or one georeferenced file that overlaps at least one of them.

    Parameters
    ----------
    images : list of Path
    options : argparse.Namespace
    project : Project
        Class names are matched to its legend.
    skip_unreadable : bool
        Whether to skip unreadable images, if there is only one file of samples.

    Returns
    -------
    samples : dict
        By image. An image that a shared file does not overlap is omitted.
    project : Project
        With the samples' classes added to its legend.
    """
    if not options.samples:
        return {}, project
    rasters = _open_rasters(images, skip_unreadable=skip_unreadable and len(options.samples) == 1)
    sample_paths = _assign_sample_paths(options.samples, list(rasters.values()))
    is_shared = len(options.samples) < len(rasters)
    legend = dict(project.legend)
    samples = {}
    no_overlap_count = 0
    for (image, raster), path in zip(rasters.items(), sample_paths, strict=True):
        try:
            samples[image] = read_samples(
                path, raster, field=options.field, layer=options.layer, known=legend
            )
        except NoOverlapError:
            no_overlap_count += 1
            if not is_shared or no_overlap_count == len(rasters):
                raise
        else:
            legend |= samples[image].legend
    return samples, replace(project, legend=dict(sorted(legend.items())))


def train_project(
    project: Project,
    samples: dict[Path, Samples],
    *,
    area_of_interest: AreaOfInterest,
    options: argparse.Namespace,
) -> Project:
    """Return `project` with a model that is trained on `samples`."""
    frames = (
        FrameInputs.open(
            image,
            project,
            area_of_interest=area_of_interest,
            samples=image_samples,
            extra_bands=options.add_band,
        )
        for image, image_samples in samples.items()
    )
    with show_progress_bar() as progress:
        result = train_on_frames(
            frames,
            project,
            reduction=options.reduction,
            correct_illumination=options.light is not False,
            progress=progress,
        )
    return replace(project, model=result.model)


def _open_rasters(images: list[Path], *, skip_unreadable: bool) -> dict[Path, Raster]:
    """Read each image's header. If no image is readable, raise the first one's error."""
    rasters = {}
    errors = []
    for image in images:
        try:
            rasters[image] = Raster(image)
        except InputError as error:
            if not skip_unreadable:
                raise
            errors.append(error)
        else:
            rasters[image].close()
    if not rasters:
        raise errors[0]
    return rasters


def _assign_sample_paths(paths: list[Path], rasters: list[Raster]) -> list[Path]:
    """Return the file of samples for each of `rasters`."""
    if len(paths) == len(rasters):
        return paths
    if len(paths) != 1:
        raise InputError(
            f"There are {len(rasters)} images and {len(paths)} files of samples. Give --samples "
            "once, or once for each image."
        )
    sample_rasters = [] if is_vector_file(paths[0]) else [Raster(paths[0])]
    if not all(raster.place.is_known for raster in (*rasters, *sample_rasters)):
        raise InputError(
            f"Without georeferencing, it is unknown which image {paths[0]} belongs to. Give "
            "--samples once for each image, or run mrfseg learn on one image and pass its model "
            "with --model."
        )
    return paths * len(rasters)
