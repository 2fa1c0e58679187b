"""Opening image files with what a project holds for them, and training on such frames."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from napari_mrfseg._typing import PathLike
from napari_mrfseg.images.band_names import normalise_band_name
from napari_mrfseg.images.layers import LayerSnapshot
from napari_mrfseg.images.readers import create_reader
from napari_mrfseg.images.windowed_image import WindowedImage
from napari_mrfseg.io.area_of_interest import AreaOfInterest
from napari_mrfseg.io.project import Project, SavedImage
from napari_mrfseg.io.rasters.raster import Raster
from napari_mrfseg.jobs.auxiliary_layers import find_saved_bands, open_saved_prior
from napari_mrfseg.jobs.sources import SamplesInput, Source
from napari_mrfseg.preprocessing.scene import Scene
from napari_mrfseg.progress import ProgressCallback, ignore_progress
from napari_mrfseg.segmentation.training import TrainingOptions, TrainingResult, train_model


class FrameInputs(NamedTuple):
    """An open image file, with the inputs that a project holds for it."""

    raster: Raster
    source: Source
    saved: SavedImage | None  # the project's record of this image

    @classmethod
    def open(
        cls,
        path: Path,
        project: Project,
        area_of_interest: AreaOfInterest,
        samples: SamplesInput | None = None,
        extra_bands: Sequence[PathLike] = (),
    ) -> FrameInputs:
        """Open the image at `path`. `samples` and `extra_bands` override the project's."""
        saved = project.find_image(path)
        excluded = None
        bands: Sequence[PathLike | LayerSnapshot] = extra_bands
        if saved and not extra_bands:
            bands = find_saved_bands(saved)
        band_files = [band for band in bands if not isinstance(band, LayerSnapshot)]
        has_stored_bands = len(band_files) < len(bands)
        band_numbers = select_band_numbers(path, project)
        raster = area_of_interest.open_raster(
            path, band_numbers, () if has_stored_bands else band_files
        )
        if saved and saved.strokes.shape != raster.shape:
            saved = None
        if saved:
            excluded = saved.left_out.lazy_array if saved.left_out else None
            if samples is None and len(saved.strokes.runs):
                samples = saved.strokes.lazy_array
        mask = area_of_interest.create_mask(raster, excluded)
        source = Source.of(raster, samples, mask=mask, legend=project.legend)
        if has_stored_bands:
            readers = [band if isinstance(band, LayerSnapshot) else Raster(band) for band in bands]
            source = replace(source, reader=create_reader(raster, extras=readers))
        if saved:
            prior = open_saved_prior(saved, project.model.classes) if project.model else None
            source = replace(source, prior=prior, frame_outline=saved.frame_outline)
        return cls(raster, source, saved)


def open_raster(path: PathLike, project: Project) -> Raster:
    """Open the bands of a file that `project` uses."""
    return Raster(path, select_band_numbers(path, project))


def select_band_numbers(path: PathLike, project: Project) -> tuple[int, ...] | None:
    """Return the bands of a file that have the names of the project's, or else their numbers."""
    if not (project.bands and project.model and project.model.samples):
        return project.bands
    expected_names = project.model.samples[0].band_names[: len(project.bands)]
    with closing(Raster(path)) as raster:
        bands = {number: normalise_band_name(name) for number, name in raster.bands.items()}
    matches = [
        [number for number, name in bands.items() if name and name == expected_name]
        for expected_name in expected_names
    ]
    if all(len(numbers) == 1 for numbers in matches):
        return tuple(numbers[0] for numbers in matches)
    return project.bands


def train_on_frames(
    frames: Iterable[FrameInputs],
    project: Project,
    *,
    reduction: int | None = None,
    correct_illumination: bool = True,
    stored_samples: Sequence[Scene] = (),
    progress: ProgressCallback = ignore_progress,
) -> TrainingResult:
    """Train with the settings and classes of `project`, with one frame's file open at a time.

    `stored_samples` are in the illumination of the project's model.
    """

    def iter_images() -> Iterator[WindowedImage]:
        for frame in frames:
            progress(f"Reading {frame.raster.path.name}", 0)
            with closing(frame.raster):
                yield frame.source.create_image()

    options = TrainingOptions(
        settings=project.settings,
        level_count=project.model.level_count if project.model else None,
        light=correct_illumination,
        reduction=reduction,
        class_names={class_id: entry.name for class_id, entry in project.legend.items()},
    )
    previous = TrainingResult(project.model, {}) if project.model and stored_samples else None
    result = train_model(
        iter_images(), options, stored_samples=stored_samples, previous=previous, progress=progress
    )
    class_mapping = {
        texture_id: class_id
        for texture_id, class_id in project.reports.items()
        if texture_id in result.model.fields
    }
    return replace(result, model=result.model.reporting(class_mapping))
