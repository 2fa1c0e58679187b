"""Segmentation of many frames with one model, for the dock, the console and the command line."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from napari_mrfseg._typing import PathLike
from napari_mrfseg.analysis.zonal_statistics import ZonalStatistics, ZoneAreas, measure_cover
from napari_mrfseg.errors import InputError
from napari_mrfseg.io.area_of_interest import AreaOfInterest
from napari_mrfseg.io.atomic import translate_write_errors
from napari_mrfseg.io.directory_lock import lock_directory
from napari_mrfseg.io.image_search import create_unique_names, find_images
from napari_mrfseg.io.output_paths import validate_output_paths
from napari_mrfseg.io.project import Project
from napari_mrfseg.io.vectors.reading import VectorDataset
from napari_mrfseg.jobs.batch.manifest import BatchManifest
from napari_mrfseg.jobs.batch.segmenter import FileSegmenter, resolve_project
from napari_mrfseg.jobs.batch.validation import (
    resolve_output_paths,
    validate_cover_tables,
    validate_frames,
)
from napari_mrfseg.preprocessing.border.geometry import describe_border
from napari_mrfseg.progress import ProgressCallback, ignore_progress
from napari_mrfseg.segmentation.model import Model

DEFAULT_LABELS_NAME = "{name}-labels.tif"
LOCK_NAME = ".mrfseg-batch.lock"
TABLE_FINGERPRINT = "table"  # constant, so that any batch may replace an unedited table


class Stage(Enum):
    """A stage of the work on one frame. Its value is the range of the frame's progress in it."""

    READING = 0.0, 0.0
    MAPPING = 0.0, 0.8
    EXPORTING = 0.8, 0.8  # each output reports its own fraction from 0


class OutputExistsError(InputError):
    """A batch would replace the file at `path`, which it did not make from the same inputs."""

    def __init__(self, path: Path, hint: str) -> None:
        cause = "was edited or made from another model, image or settings"
        super().__init__(f"{path} exists, and {cause}. {hint}")
        self.path = path


class FrameResult(NamedTuple):
    """The outcome for one frame.

    Attributes
    ----------
    name : str
        The frame's name, which is unique in the batch.
    image, labels : Path
        The input file, and the file of its labels.
    expected_error_rate : float or None
        The fraction of the map that is expected to be wrong.
    skipped : bool
        Whether an earlier run had written its outputs.
    error : str or None
        The reason why it failed.
    border_fraction : float
        The fraction of the image that was excluded as a scan border.
    notes : sequence of str
        The radiometric corrections that were applied.
    """

    name: str
    image: Path
    labels: Path
    expected_error_rate: float | None = None
    skipped: bool = False
    error: str | None = None
    border_fraction: float = 0
    notes: Sequence[str] = ()


@dataclass(frozen=True, eq=False)
class BatchResult:
    """The outcome of a batch.

    Attributes
    ----------
    frames : list of FrameResult
        The frames that have a map, by descending expected error rate.
    failures : list of FrameResult
    cover : ZonalStatistics
        The area of each class, by frame and by plot.
    tables : list of Path
        The files that `cover` was written to.
    """

    frames: list[FrameResult]
    failures: list[FrameResult]
    cover: ZonalStatistics = field(repr=False)
    tables: list[Path]

    def __str__(self) -> str:
        text = f"Mapped {len(self.frames)} of {len(self.frames) + len(self.failures)} frames"
        if skipped_count := sum(frame.skipped for frame in self.frames):
            text += f", {skipped_count} of them earlier"
        if border_count := sum(frame.border_fraction > 0 for frame in self.frames):
            text += f". A black border is left out of {border_count}"
        return f"{text}. {self.cover.total.note}".strip()


def segment_folder(
    images: PathLike | Iterable[PathLike],
    model: Model | Project | PathLike,
    folder: PathLike,
    *,
    outputs: Mapping[str, PathLike] | None = None,
    tables: Sequence[PathLike] | None = None,
    plots: PathLike | VectorDataset | None = None,
    plot_field: str | None = None,
    boundary: PathLike | VectorDataset | None = None,
    nodata: float | Sequence[float] | None = None,
    pixel_size: float | None = None,
    overwrite: bool = False,
    protected_paths: Sequence[Path] = (),
    progress: ProgressCallback = ignore_progress,
    on_frame: Callable[[FrameResult], object] = lambda frame: None,
    **options: Any,
) -> BatchResult:
    """Segment image files one at a time, and write their maps and a table of class areas.

    A frame that fails is listed in the result, and one whose outputs were already made from the
    same inputs is skipped. A directory that another batch is writing to is refused.

    Parameters
    ----------
    images : path-like or iterable of path-like
        Files, directories or glob patterns.
    model : Model or Project or path-like
        A project also provides its settings, and the strokes and corrections of its own images.
    folder : path-like
        The output directory.
    outputs : mapping, optional
        File names by kind, as in `export`, with "{name}" for the frame's name. Labels are always
        written, by default to "{name}-labels.tif".
    tables : sequence of path-like, optional
        The names of the area tables. By default "cover.csv" and, with `plots`, "cover.gpkg".
    plots : path-like, optional
        Polygons to measure the areas in. `plot_field` is the field that names them.
    boundary : path-like, optional
        Polygons outside which nothing is segmented.
    nodata : float or sequence of float, optional
        The pixel value that marks invalid pixels.
    pixel_size : float, optional
        In metres, for images with no georeferencing.
    overwrite : bool
        Whether to replace other files. Inputs and `protected_paths` are never replaced.
    progress : callable
        Called with a description and the completed fraction.
    on_frame : callable
        Called with the `FrameResult` of each frame.
    **options
        Fields of `FileSegmenter` and of `Settings`.

    Returns
    -------
    BatchResult

    Examples
    --------
    >>> import tempfile
    >>> import numpy as np
    >>> from PIL import Image
    >>> from napari_mrfseg import learn
    >>> noise = np.random.default_rng(0).integers(60, 100, (64, 64))
    >>> image = (noise + 100 * (np.arange(64) >= 32)).astype(np.uint8)
    >>> strokes = np.zeros((64, 64), int)
    >>> strokes[8:56, 8:16] = 1
    >>> strokes[8:56, 48:56] = 2
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     Image.fromarray(image).save(f"{directory}/north.png")
    ...     batch = segment_folder(directory, learn(image, strokes), f"{directory}/maps")
    >>> batch.frames[0].labels.name
    'north-labels.tif'
    """
    directory = Path(folder)
    project = resolve_project(model)
    area_of_interest = AreaOfInterest.from_options(nodata, boundary, pixel_size)
    segmenter = FileSegmenter.from_options(project, area_of_interest, **options)
    plot_dataset = None if plots is None else VectorDataset.from_polygons(plots)
    band_paths = [Path(path) for path in segmenter.extras]
    image_paths = find_images(images, band_paths)
    area_of_interest = area_of_interest.merge_project(project, image_paths)
    segmenter = replace(segmenter, area_of_interest=area_of_interest)

    names = create_unique_names(image_paths)
    outputs = {"labels": DEFAULT_LABELS_NAME, **(outputs or {})}
    output_paths = resolve_output_paths(directory, outputs, names)
    if tables is None:
        tables = ["cover.csv", "cover.gpkg"] if plot_dataset else ["cover.csv"]
    table_paths = [directory / name for name in tables]
    validate_cover_tables(table_paths, plot_dataset, plot_field)
    images_by_name = dict(zip(names, image_paths, strict=True))
    input_paths = [
        *image_paths,
        *protected_paths,
        *band_paths,
        *validate_frames(images_by_name, area_of_interest, plot_dataset, progress=progress),
        *(Path(path) for path in (model, plots, boundary) if isinstance(path, str | os.PathLike)),
    ]
    map_paths = [path for paths in output_paths for path in paths.values()]
    _create_directories({directory, *(path.parent for path in [*table_paths, *map_paths])})
    validate_output_paths([*table_paths, *map_paths], input_paths, overwrite=True)

    with _lock_directories([directory, *(path.parent for path in map_paths)]):
        batch = _Batch(
            segmenter=segmenter,
            manifest=BatchManifest(directory),
            frames=list(map(_FramePaths, names, image_paths, output_paths, strict=True)),
            table_paths=table_paths,
            progress=progress,
        )
        if not overwrite:
            batch.require_no_data_loss()
        results = []
        for result in batch.iter_results():
            results.append(result)
            on_frame(result)
        return batch.write_tables(results, plot_dataset, plot_field)


class _FramePaths(NamedTuple):
    name: str
    image: Path
    outputs: dict[str, Path]  # by kind


@dataclass(frozen=True, eq=False)
class _Batch:
    """A validated batch whose directories are locked."""

    segmenter: FileSegmenter
    manifest: BatchManifest
    frames: list[_FramePaths]
    table_paths: list[Path]
    progress: ProgressCallback

    def require_no_data_loss(self) -> None:
        """Raise `OutputExistsError` for the first output that must not be replaced."""
        conflicts = self._find_conflicts(self.table_paths, TABLE_FINGERPRINT)
        for _, image, outputs in self.frames:
            self.progress(f"Checking {image.stem}", 0)
            if not conflicts and any(path.exists() for path in outputs.values()):
                with suppress(InputError), self.segmenter.open_frame(image) as inputs:
                    fingerprint = self.segmenter.compute_fingerprint(inputs, outputs)
                    conflicts = self._find_conflicts(outputs.values(), fingerprint)
        if conflicts:
            hint = "Give another directory, or overwrite it, as with --overwrite."
            raise OutputExistsError(conflicts[0], hint)

    def iter_results(self) -> Iterator[FrameResult]:
        """Segment each frame. A failure is yielded as a result with an `error`."""
        for index, (name, image, outputs) in enumerate(self.frames):
            self._report_progress(index, Stage.READING, "Reading", 0)
            result = FrameResult(name, image, outputs["labels"])
            try:
                result = self._segment_frame(index, result)
            except (InputError, MemoryError, OSError) as error:
                result = result._replace(error=str(error) or "Memory ran out.")
            yield result

    def write_tables(
        self, results: list[FrameResult], plots: VectorDataset | None, plot_field: str | None
    ) -> BatchResult:
        """Measure and write the areas. Where frames overlap, the lower error rate counts."""
        failures = [result for result in results if result.error]
        successes = [result for result in results if not result.error]
        successes.sort(key=lambda result: -(result.expected_error_rate or 0))
        cover = measure_cover(
            {result.name: result.labels for result in reversed(successes)},
            plots,
            field=plot_field,
            pixel_size=self.segmenter.area_of_interest.pixel_size,
            progress=partial(self.progress, "Adding up the areas"),
        )
        cover.frames.reverse()
        _add_frame_notes(cover, successes, failures)
        for path in self.table_paths:
            self.manifest.mark_started([path], TABLE_FINGERPRINT)
            cover.write(path)
            self.manifest.mark_finished([path], TABLE_FINGERPRINT)
        return BatchResult(successes, failures, cover=cover, tables=self.table_paths)

    def _find_conflicts(self, paths: Iterable[Path], fingerprint: str) -> list[Path]:
        return [path for path in paths if not self.manifest.can_overwrite(path, fingerprint)]

    def _segment_frame(self, index: int, result: FrameResult) -> FrameResult:
        segmenter = self.segmenter
        manifest = self.manifest
        outputs = self.frames[index].outputs
        paths = list(outputs.values())
        with segmenter.open_frame(result.image) as inputs:
            fingerprint = segmenter.compute_fingerprint(inputs, outputs)
            entries = [manifest.get_finished_entry(path, fingerprint) for path in paths]
            if all(entries) and not segmenter.restart and (entry := entries[0]):
                return result._replace(
                    expected_error_rate=entry.expected_error_rate,
                    border_fraction=entry.border_fraction,
                    notes=entry.notes,
                    skipped=True,
                )
            if manifest.is_abandoned(outputs["labels"], fingerprint):  # its tiles are obsolete
                segmenter = replace(segmenter, restart=True)
            manifest.mark_started(paths, fingerprint)
            summary = segmenter.write_outputs(
                inputs,
                outputs,
                progress=partial(self._report_progress, index, Stage.MAPPING),
                export_progress=partial(self._report_progress, index, Stage.EXPORTING),
            )
            manifest.mark_finished(paths, fingerprint, **summary._asdict())
            return result._replace(**summary._asdict())

    def _report_progress(self, index: int, stage: Stage, text: str, fraction: float) -> None:
        start, stop = stage.value
        frame_fraction = start + (stop - start) * fraction
        frame_count = len(self.frames)
        description = f"{index + 1} of {frame_count}, {self.frames[index].name}: {text}"
        self.progress(description, (index + frame_fraction) / frame_count)


def _create_directories(directories: Iterable[Path]) -> None:
    for directory in directories:
        with translate_write_errors(directory):
            directory.mkdir(parents=True, exist_ok=True)


@contextmanager
def _lock_directories(directories: Iterable[Path]) -> Iterator[None]:
    with ExitStack() as locks:
        for directory in sorted({directory.resolve() for directory in directories}):
            lock = lock_directory(directory, LOCK_NAME, holder="batch", content="maps")
            locks.enter_context(lock)
        yield


def _add_frame_notes(
    cover: ZonalStatistics, successes: list[FrameResult], failures: list[FrameResult]
) -> None:
    for areas, result in zip(cover.frames, successes, strict=True):
        areas.error_rate = result.expected_error_rate
        notes = filter(None, [describe_border(result.border_fraction), *result.notes])
        areas.note = " ".join(notes) if areas.pixel_counts.any() else "All of it is left out."
    for result in failures:
        cover.frames.append(ZoneAreas("failed", result.name, note=result.error or ""))
    if failures:
        cover.total.note = f"The areas lack {len(failures)} that failed. {cover.total.note}".strip()
