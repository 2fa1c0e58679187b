"""Segmentation of one image file to output files, in memory or by tiles as its size requires."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from napari_mrfseg._typing import PathLike
from napari_mrfseg.features.cache import FeatureCache
from napari_mrfseg.images.windowed_image import WindowedImage
from napari_mrfseg.inference.refinement.history import Refinement
from napari_mrfseg.inference.refinement.run import RefinementRun
from napari_mrfseg.inference.result import Result
from napari_mrfseg.inference.run import InferenceRun
from napari_mrfseg.io.area_of_interest import AreaOfInterest
from napari_mrfseg.io.maps import Map, export
from napari_mrfseg.io.project import Project, load_project
from napari_mrfseg.jobs.batch.frames import FrameInputs
from napari_mrfseg.jobs.fingerprint import compute_digest, get_code_version
from napari_mrfseg.jobs.sources import SamplesInput, Source
from napari_mrfseg.legend import select_entries
from napari_mrfseg.preprocessing.border.geometry import Border
from napari_mrfseg.preprocessing.scene import Scene
from napari_mrfseg.progress import ProgressCallback, ignore_progress
from napari_mrfseg.segmentation.class_restriction import restrict_to_classes
from napari_mrfseg.segmentation.model import Model
from napari_mrfseg.threads import ThreadPool
from napari_mrfseg.validation import validate_real
lazy from napari_mrfseg.jobs.job import Job  # small images never need the tiled path
lazy from napari_mrfseg.jobs.plan import Plan
lazy from napari_mrfseg.jobs.result import LargeResult

if TYPE_CHECKING:
    from distributed import Client

# Disk space per pixel and band, for a compressed temporary file and the finished file together.
LABEL_BYTES = 0.3
PROBABILITY_BYTES = 6
MAX_MIN_AREA = 1e15


def resolve_project(model: Model | Project | PathLike) -> Project:
    """Return `model` as a project that has a model. The links of a file are made absolute."""
    if isinstance(model, str | os.PathLike):
        project = load_project(model)
        project.require_model(model)
        return project.resolve_links(model)
    project = model if isinstance(model, Project) else Project.from_model(model)
    _require_model(project)
    return project


class MapSummary(NamedTuple):
    """Statistics of one written map. See `FrameResult`."""

    expected_error_rate: float | None
    border_fraction: float
    notes: Sequence[str] = ()


@dataclass(frozen=True, eq=False)
class FileSegmenter:
    """Applies a project's model and settings to image files.

    The project's strokes and corrections apply to the images that they were made on.

    Attributes
    ----------
    samples : mapping
        Annotations by image path. They fix the labels of their pixels.
    extras : sequence of path-like
        Files whose bands are added to each image.
    reduction, scheduler, restart
        As in `segment_large`.
    threshold, min_area
        As in `export`.
    """

    project: Project
    area_of_interest: AreaOfInterest
    samples: Mapping[Path, SamplesInput | None] = field(default_factory=dict)
    extras: Sequence[PathLike] = ()
    reduction: int | None = None
    threshold: float | None = None
    min_area: float = 0
    scheduler: str | Client | None = None
    restart: bool = False

    @classmethod
    def from_options(
        cls, project: Project, area_of_interest: AreaOfInterest, **options: Any
    ) -> FileSegmenter:
        """Create a segmenter. `options` are fields of this class or of the project's `Settings`."""
        field_names = [field.name for field in fields(cls) if field.name in options]
        field_values = {name: options.pop(name) for name in field_names}
        settings = replace(project.settings, **options)
        settings, _ = restrict_to_classes(_require_model(project).classes, settings)
        segmenter = cls(replace(project, settings=settings), area_of_interest, **field_values)
        validate_real("The minimum area", segmenter.min_area, 0, MAX_MIN_AREA)
        validate_real("The threshold", segmenter.threshold or 0, 0, 1)
        return segmenter

    @contextmanager
    def open_frame(self, path: Path) -> Iterator[FrameInputs]:
        """Yield the inputs of the image at `path`, and close its file afterwards."""
        frame = FrameInputs.open(
            path,
            self.project,
            self.area_of_interest,
            samples=self.samples.get(path),
            extra_bands=self.extras,
        )
        with closing(frame.raster):
            yield frame

    def compute_fingerprint(self, frame: FrameInputs, paths: Mapping[str, Path]) -> str:
        """Return a digest of everything that determines the outputs `paths` of `frame`."""
        raster, source, saved = frame
        georeference = raster.place
        geometry: list[object] = [
            str(georeference.crs),
            str(georeference.transform),
            georeference.gcps,
        ]
        if self.project.resolution or self.min_area or paths.keys() & {"polygons", "areas"}:
            geometry.append(self.area_of_interest.pixel_size)
        inputs = [
            self._shared_digest,
            source.digest_pixels(),
            source.frame_outline,
            source.prior and source.digest_auxiliary_inputs(),
            geometry,
            source.annotations.blocks,
            saved and [saved.corrections, saved.left_out],
            saved and saved.refinement and saved.refinement.drop_samples(),
        ]
        return compute_digest(inputs)

    def write_outputs(
        self,
        frame: FrameInputs,
        paths: Mapping[str, Path],
        progress: ProgressCallback = ignore_progress,
        export_progress: ProgressCallback | None = None,
    ) -> MapSummary:
        """Segment `frame`, and write its outputs.

        Parameters
        ----------
        paths : mapping
            Output paths by kind, as in `export`. "labels" is required.
        progress, export_progress : callable
            Called while segmenting and while writing. By default `progress` serves for both.
        """
        corrections = frame.saved.corrections if frame.saved else None
        corrected_ids = set((corrections.runs[:, 3] - 1).tolist()) - {0} if corrections else set()
        with self._segment_frame(frame, paths, progress) as (label_map, border, notes):
            export(
                label_map,
                paths,
                threshold=self.threshold,
                min_area=self.min_area,
                progress=export_progress or progress,
                corrections=corrections.lazy_array if corrections else None,
                correction_legend=select_entries(self.project.legend, corrected_ids),
            )
            border_fraction = border.area_fraction if border else 0
            return MapSummary(label_map.estimate_error_rate(), border_fraction, notes)

    @cached_property
    def _shared_digest(self) -> str:
        """The digest of the inputs that are the same for all frames."""
        project = self.project
        model = replace(_require_model(project), samples=())
        options = [replace(project.settings, threads=None), project.bands, project.resolution]
        options += [self.reduction, self.threshold, self.min_area]
        mask_signature = self.area_of_interest.mask_signature
        return compute_digest([model, project.legend, options, mask_signature, get_code_version()])

    @contextmanager
    def _segment_frame(
        self, frame: FrameInputs, paths: Mapping[str, Path], progress: ProgressCallback
    ) -> Iterator[tuple[Map, Border | None, list[str]]]:
        """Yield the map, its border and its notes. Tiles are deleted only if the block succeeds."""
        legend = self.project.legend
        source = frame.source
        refinement = self._update_saved_refinement(frame)
        model = refinement.model if refinement else _require_model(self.project)
        image = model.match_image(source.create_image(), self.reduction)
        if image.reduction == 1 and self.scheduler is None and image.is_small:
            result = self._segment_in_memory(image, refinement, progress)
            label_map = Map.of(result, {**source.legend, **legend}, source.place)
            yield label_map, result.border, result.notes
        else:
            tiled = self._segment_by_tiles(
                source, paths, refinement=refinement, reduction=image.reduction, progress=progress
            )
            yield tiled.map(legend), tiled.border, tiled.notes
            tiled.discard()

    def _update_saved_refinement(self, frame: FrameInputs) -> Refinement | None:
        """Return the refinement that reproduces the saved map of `frame`, if it still applies."""
        refinement = frame.saved.refinement if frame.saved else None
        model = _require_model(self.project)
        if refinement is None or self.project.settings.method == "paper":
            return None
        has_same_bands = refinement.model.palette.band_count == model.palette.band_count
        if not has_same_bands or refinement.model.texture_ids != model.texture_ids:
            return None
        refinement = refinement.with_model(refinement.model.reporting(model.reports))
        image = refinement.model.match_image(frame.source.create_image(), self.reduction)
        return refinement.update(image.annotations)

    def _segment_in_memory(
        self, image: WindowedImage, refinement: Refinement | None, progress: ProgressCallback
    ) -> Result:
        model = _require_model(self.project)
        settings = self.project.settings
        prior = image.prior(image.full_window) if image.prior else None
        _, prior = restrict_to_classes(model.classes, settings, prior)
        cache = FeatureCache(ThreadPool(settings.threads))
        scene = Scene.from_image(image)
        run = (
            RefinementRun(scene, refinement, settings, cache=cache, prior=prior)
            if refinement
            else InferenceRun(scene, model, settings, cache=cache, prior=prior)
        )
        for _ in run.iter_steps():
            progress("Mapping", run.progress)
        return run.get_result()

    def _segment_by_tiles(
        self,
        source: Source,
        paths: Mapping[str, Path],
        *,
        refinement: Refinement | None,
        reduction: int,
        progress: ProgressCallback,
    ) -> LargeResult:
        """Run a job whose tile directory is beside the labels file."""
        progress("Surveying the image", 0)
        model = refinement.model if refinement else _require_model(self.project)
        plan = Plan(
            source, model, self.project.settings, reduction=reduction, refinement=refinement
        )
        has_probabilities = "probabilities" in paths
        job = Job(plan, f"{paths['labels']}.tiles", probabilities=has_probabilities)
        float_band_count = ("confidence" in paths) + has_probabilities * len(model.classes)
        bytes_per_pixel = LABEL_BYTES + float_band_count * PROBABILITY_BYTES / reduction
        job.run(
            scheduler=self.scheduler,
            progress=lambda status: progress(f"Mapping, {status}", status.fraction),
            restart=self.restart,
            reserved_bytes=int(source.shape[0] * source.shape[1] * bytes_per_pixel),
        )
        return job.result()


def _require_model(project: Project) -> Model:
    return project.require_model("The project")
