"""The one path from annotated images to a model, for every interface."""

import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from napari_mrfseg._typing import Array
from napari_mrfseg.arrays.sparse import SparsePaint
from napari_mrfseg.errors import InputError
from napari_mrfseg.features.cache import FeatureCache
from napari_mrfseg.fields.gibbs import LANE_COUNT
from napari_mrfseg.images.bands import match_bands
from napari_mrfseg.images.windowed_image import WindowedImage
from napari_mrfseg.preprocessing.pipeline import (
    IlluminationReference,
    PreprocessingCache,
    Preprocessor,
    preprocess_training_scenes,
)
from napari_mrfseg.preprocessing.provenance import SampleProvenance
from napari_mrfseg.preprocessing.resolution import (
    downsample_to_match,
    get_scale_factor,
    resample_to_match,
)
from napari_mrfseg.preprocessing.scene import Scene, count_annotated_pixels, get_annotated_ids
from napari_mrfseg.preprocessing.window_selection import MAX_TRAINING_PIXELS, read_annotated_windows
from napari_mrfseg.progress import ProgressCallback, ignore_progress
from napari_mrfseg.segmentation.fitting import fit_model
from napari_mrfseg.segmentation.model import Model
from napari_mrfseg.segmentation.priors import PriorProbabilities, annotate_confident_pixels
from napari_mrfseg.segmentation.settings import Settings, validate_boolean
from napari_mrfseg.threads import ThreadPool
from napari_mrfseg.validation import validate_class_count
lazy from napari_mrfseg.similarity.similar_classes import find_similar_classes

DEFAULT_BORDER_SETTINGS = Settings().border, Settings().margin
NO_ANNOTATIONS_MESSAGE = "There are no strokes on the image. Paint a few for each class."


@dataclass(frozen=True, kw_only=True)
class TrainingOptions:
    """The options of `train_model`.

    Attributes
    ----------
    settings : Settings
        Gives `border`, `margin` and `threads`.
    level_count : int or None
        The number of quantisation levels. By default, the previous model's, or 16.
    light : bool
        Whether images are corrected to the illumination of the first.
    reduction : int or None
        The downsampling factor of the first image. By default it matches the stored samples.
    class_names : mapping
        Names by texture ID, for error messages.
    """

    settings: Settings = field(default_factory=Settings)
    level_count: int | None = None
    light: bool = True
    reduction: int | None = None
    class_names: Mapping[int, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        validate_boolean("light", self.light)


@dataclass(frozen=True, eq=False)
class TrainingResult:
    """A model, and what the next training needs in order to reuse its unchanged parts.

    Attributes
    ----------
    model : Model
    fingerprints : mapping
        A checksum of each texture's samples.
    note : str
        A message for the user about the training, or an empty string.
    samples_by_image : sequence of lists of Scene
        The model's samples that each image gave. Empty unless the model was just trained.
    """

    model: Model
    fingerprints: Mapping[int, int]
    note: str = ""
    samples_by_image: Sequence[list[Scene]] = ()

    @classmethod
    def from_model(cls, model: Model) -> TrainingResult:
        """Describe `model` as trained on its own stored samples."""
        return cls(model, compute_fingerprints(model.samples))

    @cached_property
    def similar_pairs(self) -> Sequence[tuple[int, int]]:
        """The pairs of textures whose samples are nearly the same."""
        samples = {
            texture_id: [
                (sample.pixels, sample.valid, sample.annotations == texture_id)
                for sample in self.model.samples
                if texture_id in sample.annotated_indices
            ]
            for texture_id in self.model.fields
        }
        return find_similar_classes(samples) if self.model.samples else ()


def train_model(
    images: Iterable[WindowedImage],
    options: TrainingOptions,
    *,
    stored_samples: Sequence[Scene] = (),
    previous: TrainingResult | None = None,
    cache: FeatureCache | None = None,
    progress: ProgressCallback = ignore_progress,
) -> TrainingResult:
    """Train a model on the annotations of `images` and on `stored_samples`.

    All are brought to one band order, pixel size and illumination.

    Parameters
    ----------
    images : iterable of WindowedImage
        They are read one at a time, and only a few are held in memory.
    options : TrainingOptions
    stored_samples : sequence of Scene
        Samples of earlier models, in the illumination of `previous`.
    previous : TrainingResult, optional
        Its palette, and the fields of the textures whose samples are unchanged, are reused.
    cache : FeatureCache, optional
        Shares features with the run that follows.
    progress : callable
        Called with a description and the completed fraction.

    Returns
    -------
    TrainingResult
        `previous`, if no samples have changed.
    """
    level_count = options.level_count or (previous.model.level_count if previous else LANE_COUNT)
    if previous and previous.model.light != options.light:
        previous = None
    cache = cache or FeatureCache(ThreadPool(options.settings.threads))
    data = _TrainingData(
        options, cache, stored_samples=stored_samples, previous=previous.model if previous else None
    )
    for image in images:
        data.add_image(image)
    if previous and previous.fingerprints == data.fingerprints:
        return replace(previous, note="") if previous.note else previous

    unchanged_ids = []
    if previous and data.is_at_scale_of(previous.model):
        unchanged_ids = [
            texture_id
            for texture_id, checksum in data.fingerprints.items()
            if previous.fingerprints.get(texture_id) == checksum
        ]
    scene_groups, reference = data.preprocess(reuses_fields=bool(unchanged_ids))
    scenes = [scene for group in scene_groups for scene in group]
    validate_samples(scenes, options.class_names)
    base = previous.model if previous and unchanged_ids else None
    model = fit_model(
        scenes,
        cache,
        level_count=level_count,
        base=base,
        unchanged_ids=unchanged_ids,
        progress=progress,
    )
    sample_groups = [_extract_samples(group) for group in scene_groups]
    target = data.get_target()
    model = replace(
        model,
        samples=tuple(sample for group in sample_groups for sample in group),
        light=options.light,
        illumination_reference=reference,
        reduction=target.reduction if target else 1,
        resolution=target.resolution if target else None,
    )
    note = ""
    if base and model.palette is not base.palette:
        note = "New colours fell outside the palette, so all were relearnt."
    return TrainingResult(model, data.fingerprints, note=note, samples_by_image=sample_groups[:-1])


def validate_samples(scenes: Sequence[Scene], class_names: Mapping[int, str]) -> list[int]:
    """Return the annotated texture IDs, or raise `InputError` if one has no valid pixel."""
    texture_ids = get_annotated_ids(scenes)
    if not texture_ids:
        raise InputError(NO_ANNOTATIONS_MESSAGE)
    validate_class_count(len(texture_ids))
    for texture_id in texture_ids:
        if not count_annotated_pixels(scenes, texture_id):
            raise InputError(
                f"Class {class_names.get(texture_id, texture_id)!r} has 0 painted pixels that are "
                "valid. Paint it where the image has data, or remove the class."
            )
    return texture_ids


def annotate_from_prior(
    scene: Scene, prior: PriorProbabilities, settings: Settings
) -> WindowedImage:
    """Return the image of `scene`, annotated where `prior` is most confident of each class."""
    preprocessor = Preprocessor.from_image(scene.image, settings.border, settings.margin)
    annotated = annotate_confident_pixels(preprocessor.apply(scene), prior)
    return replace(scene.image, annotations=SparsePaint.from_array(annotated.annotations))


def read_training_scenes(image: WindowedImage, cache: PreprocessingCache) -> list[Scene]:
    """Read a small image whole, and of a large one the windows around its annotations."""
    if not image.texture_ids:
        return []
    return [cache.read_scene(image)] if image.is_small else read_annotated_windows(image)


def compute_fingerprints(
    scenes: Iterable[Scene], border_settings: tuple[bool, int] = DEFAULT_BORDER_SETTINGS
) -> dict[int, int]:
    """Return a checksum of each texture's samples, for `border_settings` of (border, margin).

    They are saved with the model, so that it is not retrained when a project is reopened. The
    checksums of two groups of scenes add up to that of their union.
    """
    checksums: dict[int, int] = {}
    for scene in scenes:
        key = get_pixel_key(scene)
        if scene.provenance is None:  # stored samples have no border or margin
            if border_settings != DEFAULT_BORDER_SETTINGS:
                key = key, border_settings
            if (outline := scene.image.frame_outline) is not None:
                key = key, _compute_checksum(outline)
        for texture_id, flat_indices in scene.annotated_indices.items():
            checksum = zlib.crc32(repr((key, _compute_checksum(flat_indices))).encode())
            checksums[texture_id] = checksums.get(texture_id, 0) + checksum
    return checksums


def get_pixel_key(scene: Scene) -> object:
    """Return a value that is equal for scenes with the same pixels and valid mask."""
    return scene.pixels.shape, _compute_checksum(scene.pixels), _compute_checksum(scene.valid)


def _compute_checksum(array: Array) -> int:
    return zlib.crc32(np.ascontiguousarray(array).view(np.uint8).data)


class _TrainingData:
    """Collects the scenes of several images in one band order and at one pixel size."""

    def __init__(
        self,
        options: TrainingOptions,
        cache: FeatureCache,
        *,
        stored_samples: Sequence[Scene],
        previous: Model | None,
    ) -> None:
        self._options = options
        self._previous = previous
        self._cache = cache
        self._first_image: WindowedImage | None = None
        self._scene_groups: list[list[Scene]] = []
        self._stored_samples = [sample for sample in stored_samples if sample.annotated_indices]
        self.fingerprints = compute_fingerprints(self._stored_samples)
        if self._stored_samples:
            band_names = self._stored_samples[0].band_names
            self._stored_samples = [
                _select_bands(sample, band_names) for sample in self._stored_samples
            ]
        self._reference: IlluminationReference | None = None
        if previous and self._stored_samples:
            self._reference = previous.illumination_reference

    def get_target(self) -> WindowedImage | SampleProvenance | None:
        """Return what sets the model's pixel size: the first image, or else the stored samples."""
        provenances = (sample.provenance for sample in self._stored_samples)
        return self._first_image or next(filter(None, provenances), None)

    def is_at_scale_of(self, model: Model) -> bool:
        target = self.get_target()
        return target is None or get_scale_factor(model, target) == 1

    def add_image(self, image: WindowedImage) -> None:
        if not image.texture_ids:
            self._scene_groups.append([])
            return
        if self._stored_samples:
            image = self._stored_samples[0].match_bands(image)
        elif self._first_image:
            image = image.select_bands(self._first_image.band_names)
        if self._first_image is None and self._options.reduction is not None:
            image = image.downsample(self._options.reduction)
        elif target := self.get_target():
            image = downsample_to_match(image, target)
        self._first_image = self._first_image or image
        scenes = read_training_scenes(image, self._cache)
        settings = self._options.settings
        checksums = compute_fingerprints(scenes, (settings.border, settings.margin))
        for texture_id, checksum in checksums.items():
            self.fingerprints[texture_id] = self.fingerprints.get(texture_id, 0) + checksum
        held_scenes = [scene for group in self._scene_groups for scene in group]
        pixel_count = sum(scene.valid.size for scene in held_scenes + scenes)
        if held_scenes and pixel_count > MAX_TRAINING_PIXELS:
            # Keep only the windows around the annotations, so that memory stays bounded.
            if self._reference is None:
                _, self._reference = self._preprocess_scenes(held_scenes)
            scenes, self._reference = self._preprocess_scenes(scenes)
            scenes = _extract_samples(scenes)
        self._scene_groups.append(scenes)

    def preprocess(
        self, *, reuses_fields: bool
    ) -> tuple[list[list[Scene]], IlluminationReference | None]:
        """Return the scenes of each image, then the stored samples; and their illumination."""
        if reuses_fields and self._previous:
            self._reference = self._reference or self._previous.illumination_reference
        groups = [*self._scene_groups, self._stored_samples]
        scenes, reference = self._preprocess_scenes([scene for group in groups for scene in group])
        remaining = iter(scenes)
        groups = [[next(remaining) for _ in group] for group in groups]
        if target := self.get_target():
            groups = [
                [part for scene in group for part in resample_to_match(scene, target)]
                for group in groups
            ]
        return groups, reference

    def _preprocess_scenes(
        self, scenes: list[Scene]
    ) -> tuple[list[Scene], IlluminationReference | None]:
        settings = self._options.settings
        previous = self._previous
        reference_samples: Sequence[Scene] = ()
        if previous and previous.illumination_reference is self._reference:
            reference_samples = previous.samples
        return preprocess_training_scenes(
            scenes,
            self._cache,
            border=settings.border,
            margin=settings.margin,
            light=self._options.light,
            reference=self._reference,
            reference_samples=reference_samples,
        )


def _extract_samples(scenes: list[Scene]) -> list[Scene]:
    return [sample for scene in scenes for sample in scene.extract_samples()]


def _select_bands(sample: Scene, band_names: tuple[str | None, ...]) -> Scene:
    indices = match_bands(band_names, sample.band_names)
    if indices == list(range(sample.band_count)):
        return sample
    provenance = sample.provenance and replace(sample.provenance, band_names=band_names)
    return Scene(
        sample.pixels[..., indices], sample.valid, sample.annotations, provenance=provenance
    )
