"""The records that a `.mrfseg` file holds."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated

import numpy as np

from napari_mrfseg._typing import Array, Bytes, Mask, PathLike
from napari_mrfseg.arrays.run_length import RunLengthArray
from napari_mrfseg.arrays.windows import downscale_shape
from napari_mrfseg.errors import InputError
from napari_mrfseg.inference.refinement.history import Refinement
from napari_mrfseg.io.atomic import write_atomically
from napari_mrfseg.io.project.archive import CorruptFileError, write_archive
from napari_mrfseg.io.project.identity import ImageIdentity
from napari_mrfseg.io.project.links import FileReference, has_identity, read_identity
from napari_mrfseg.io.project.records import (
    BAND_ROLE,
    SavedLayer,
    SavedOptions,
    SavedPlots,
    SavedShapes,
)
from napari_mrfseg.legend import Legend, LegendEntry
from napari_mrfseg.preprocessing.border.geometry import validate_outline
from napari_mrfseg.preprocessing.provenance import SampleProvenance
from napari_mrfseg.preprocessing.scene import Scene
from napari_mrfseg.preprocessing.training_mask import TrainingMask
from napari_mrfseg.segmentation.model import Model
from napari_mrfseg.segmentation.settings import Settings
from napari_mrfseg.stored import Key
from napari_mrfseg.validation import MAX_CLASS_ID, format_shape

PROJECT_SUFFIX = ".mrfseg"
FORMAT_VERSION = 2
# Change this when the classifiers of a stored model can no longer be used as they are. Those of
# another learner are retrained from the model's samples on loading.
LEARNER_ID = "1-ea6c159c"
MAX_IMAGE_SIZE = 2_000_000
MAX_IMAGE_PIXELS = 200_000_000_000
MIN_STROKE_AGREEMENT = 0.75  # of a sample's annotated pixels with the strokes of its source image
MAX_COMPARED_PIXELS = 64


@dataclass(frozen=True, eq=False)
class TrainingSample:
    """The stored form of a `Scene`: a window of an image around its annotations."""

    pixels: Annotated[Array, Key("pixels")]
    valid: Annotated[Mask, Key("valid")]
    annotations: Annotated[Array, Key("paint")]
    provenance: Annotated[SampleProvenance | None, Key("cut")] = None

    @classmethod
    def from_scenes(cls, scenes: Iterable[Scene]) -> tuple[TrainingSample, ...]:
        """Convert each scene, without copying its arrays."""
        return tuple(
            cls(scene.pixels, scene.valid, scene.annotations, provenance=scene.provenance)
            for scene in scenes
        )

    def to_scene(self) -> Scene:
        """Invert `from_scenes`."""
        return Scene(self.pixels, self.valid, self.annotations, provenance=self.provenance)


@dataclass(frozen=True, eq=False)
class SavedImage:
    """One image's annotations, and the means to find the image.

    Attributes
    ----------
    link : FileReference or None
        None if the image has no file.
    strokes : RunLengthArray
        Class IDs.
    corrections : RunLengthArray or None
        The corrected label plus 1.
    left_out : RunLengthArray or None
        Nonzero at excluded pixels.
    extras : tuple of FileReference
        The files of the extra bands.
    identity : ImageIdentity or None
        None in version 1 files; see `Project.resolve_links`.
    layers : tuple of SavedLayer
        Added bands, in order, and priors.
    shapes : mapping
        Shapes layers by purpose, such as "similarity".
    frame_outline : ndarray of shape (vertices, 2), or None
        The user's outline of a scanned frame.
    unused_strokes : RunLengthArray or None
        Strokes of classes that take their samples from another layer.
    locks : RunLengthArray or None
        Nonzero at locked pixels: the label plus 1 where the lock copied it from the map, or 1 where
        the pixel was already corrected by hand. `corrections` includes the locked labels.
    refinement : Refinement or None
        The state from which the image's map is reproduced and continued.
    """

    name: Annotated[str, Key("name")]
    link: Annotated[FileReference | None, Key("link")]
    strokes: Annotated[RunLengthArray, Key("strokes")]
    corrections: Annotated[RunLengthArray | None, Key("corrections")] = None
    left_out: Annotated[RunLengthArray | None, Key("left_out")] = None
    extras: Annotated[tuple[FileReference, ...], Key("extras")] = ()
    identity: Annotated[ImageIdentity | None, Key("identity")] = None
    layers: Annotated[tuple[SavedLayer, ...], Key("layers")] = ()
    shapes: Annotated[Mapping[str, SavedShapes], Key("shapes")] = field(default_factory=dict)
    frame_outline: Annotated[Array | None, Key("frame_outline")] = None
    unused_strokes: Annotated[RunLengthArray | None, Key("unused_strokes")] = None
    locks: Annotated[RunLengthArray | None, Key("locks")] = None
    refinement: Annotated[Refinement | None, Key("refinement")] = None

    @property
    def has_user_data(self) -> bool:
        """Whether the user has annotated, corrected or configured this image."""
        parts = self.corrections, self.left_out, self.unused_strokes, self.extras, self.layers
        has_outlines = self.shapes or self.frame_outline is not None
        return bool(len(self.strokes.runs) or any(parts) or has_outlines)

    def drop_class(self, class_id: int) -> SavedImage:
        """Return a copy without the strokes, corrections and prior of `class_id`."""
        corrections = self.corrections and _drop_value(self.corrections, class_id + 1)
        locks = self.locks and _drop_value(self.locks, class_id + 1)
        is_in_refinement = self.refinement and class_id in self.refinement.model.fields
        return replace(
            self,
            locks=locks if locks and len(locks.runs) else None,
            refinement=None if is_in_refinement else self.refinement,
            strokes=_drop_value(self.strokes, class_id),
            corrections=corrections if corrections and len(corrections.runs) else None,
            layers=tuple(layer for layer in self.layers if layer.class_id != class_id),
        )

    def is_source_of(self, sample: Scene) -> bool:
        """Return whether a model's `sample` was extracted around this image's strokes."""
        provenance = sample.provenance
        if provenance is None or not sample.annotated_indices:
            return False
        reduction = provenance.reduction
        if provenance.shape != downscale_shape(self.strokes.shape, reduction):
            return False
        coordinates = np.argwhere(sample.annotations)
        stride = -(-len(coordinates) // MAX_COMPARED_PIXELS)
        strokes = self.strokes.lazy_array
        agreements = []
        for point in coordinates[::stride]:
            top, left = ((point + provenance.origin) * reduction).tolist()
            window = strokes[top : top + reduction, left : left + reduction]
            agreements.append(sample.annotations[*point] in window)
        return bool(np.mean(agreements) >= MIN_STROKE_AGREEMENT)

    def validate(self) -> None:
        """Raise `ValueError` unless all arrays fit one image of a supported size."""
        height, width = self.strokes.shape
        if max(height, width) > MAX_IMAGE_SIZE or height * width > MAX_IMAGE_PIXELS:
            raise CorruptFileError(
                f"it declares an image of {format_shape((height, width))}, over the limit of "
                f"{MAX_IMAGE_SIZE:,} pixels a side or {MAX_IMAGE_PIXELS:,} in all"
            )
        if self.identity and self.identity.shape != (height, width):
            raise CorruptFileError("the strokes do not fit their image")
        if self.frame_outline is not None:
            validate_outline(self.frame_outline, (height, width))
        arrays = self.strokes, self.corrections, self.left_out, self.unused_strokes, self.locks
        if not all(has_valid_runs(array, (height, width)) for array in arrays if array):
            raise CorruptFileError("the strokes do not fit their image")


@dataclass(frozen=True, eq=False)
class SavedAreaOfInterest:
    """The stored form of an `AreaOfInterest`."""

    nodata: Annotated[float | None, Key("nodata")] = None
    pixel_size: Annotated[float | None, Key("pixel_size")] = None
    boundary: Annotated[Bytes | None, Key("boundary")] = None  # a collection of polygons, as WKB
    crs: Annotated[str | None, Key("crs")] = None  # the boundary's, as WKT
    name: Annotated[str, Key("name")] = ""
    extra_nodata: Annotated[tuple[float, ...], Key("extra_nodata")] = ()  # besides `nodata`


@dataclass(frozen=True, eq=False)
class Project:
    """The contents of a `.mrfseg` file. Each attribute has the name of its documented key.

    Attributes
    ----------
    model : Model or None
        None if the project has not been trained.
    bands : tuple of int, or None
        The selected band numbers; None for all bands.
    resolution : float or None
        The size in metres of the training pixels, if known. It equals `model.resolution`.
    images : tuple of SavedImage
        The first is the active image.
    reports : mapping of int to int
        The class ID that a texture ID is mapped as, like `Model.reports` but for all of `legend`.
    borrowed : tuple of TrainingSample
        Stored samples that do not come from the strokes, such as those of imported textures.
    fingerprints : mapping of int to int
        A checksum of the training data of each texture of `model`.
    ground : SavedAreaOfInterest or None
        A survey's area of interest and pixel size.
    plots : SavedPlots or None
        A survey's plots.
    options : SavedOptions
        The other options of the docks.
    """

    model: Annotated[Model | None, Key("model")] = None
    legend: Annotated[Mapping[int, LegendEntry], Key("legend")] = field(default_factory=dict)
    settings: Annotated[Settings, Key("settings")] = field(default_factory=Settings)
    bands: Annotated[tuple[int, ...] | None, Key("bands")] = None
    resolution: Annotated[float | None, Key("resolution")] = None
    images: Annotated[tuple[SavedImage, ...], Key("images")] = ()
    reports: Annotated[Mapping[int, int], Key("reports")] = field(default_factory=dict)
    borrowed: Annotated[tuple[TrainingSample, ...], Key("borrowed")] = ()
    fingerprints: Annotated[Mapping[int, int], Key("fingerprints")] = field(default_factory=dict)
    ground: Annotated[SavedAreaOfInterest | None, Key("ground")] = None
    plots: Annotated[SavedPlots | None, Key("plots")] = None
    options: Annotated[SavedOptions, Key("options")] = field(default_factory=SavedOptions)

    def __post_init__(self) -> None:
        if self.model and self.model.resolution:
            object.__setattr__(self, "resolution", self.model.resolution)
        elif self.model and self.resolution:
            object.__setattr__(self, "model", replace(self.model, resolution=self.resolution))

    def validate(self) -> None:
        """Raise `CorruptFileError` if a stroke or a prior has an unknown class."""
        for image in self.images:
            if not np.isin(image.strokes.runs[:, 3], list(self.legend)).all():
                raise CorruptFileError("a stroke has a class that the legend lacks")
            if {layer.class_id for layer in image.layers} - {None, *self.legend}:
                raise CorruptFileError("a prior has a class that the legend lacks")

    @classmethod
    def from_model(
        cls,
        model: Model,
        legend: Legend | None = None,
        *,
        settings: Settings | None = None,
        bands: tuple[int, ...] | None = None,
        resolution: float | None = None,
    ) -> Project:
        """Create a project with a legend entry for each texture and class of `model`."""
        legend = legend or {}
        complete_legend = {
            class_id: LegendEntry.from_file_values(class_id, *legend.get(class_id, ()))
            for class_id in sorted({*model.fields, *model.classes})
        }
        return cls(
            model=model,
            legend=complete_legend,
            settings=settings or Settings(),
            bands=bands,
            resolution=resolution,
            reports=model.reports,
        )

    def save(self, path: PathLike) -> None:
        """Write the project atomically. The thread count depends on the machine, so is omitted."""
        header = {"format": "mrfseg", "version": FORMAT_VERSION, "learner": LEARNER_ID}
        parts = {
            "project": replace(
                self,
                model=None,
                settings=replace(self.settings, threads=None),
                images=tuple(replace(image, refinement=None) for image in self.images),
            ),
            "model": self.model and replace(self.model, samples=()),
            "samples": TrainingSample.from_scenes(self._model_samples),
            "refinements": [self._encode_refinement(image.refinement) for image in self.images],
        }
        with write_atomically(path) as temporary_path:
            write_archive(temporary_path, header, parts)

    def _encode_refinement(self, refinement: Refinement | None) -> object:
        """Separate the base model's samples, which are stored as records of another type.

        A refinement with a class that has since been removed is obsolete, and is omitted.
        """
        if refinement is None:
            return None
        if not {*refinement.model.fields, *refinement.model.classes} <= self.legend.keys():
            return None
        return refinement.drop_samples(), TrainingSample.from_scenes(refinement.model.samples)

    def get_training_mask(self, shape: tuple[int, int]) -> TrainingMask | None:
        """Return the mask of the model's samples from images of `shape`; None if there are none."""
        samples = [
            sample
            for sample in self._model_samples
            if (provenance := sample.provenance)
            and provenance.shape == downscale_shape(shape, provenance.reduction)
        ]
        return TrainingMask(samples) if samples else None

    def resolve_links(self, path: PathLike) -> Project:
        """Return a copy whose links are the current absolute paths, given this file's `path`.

        A link whose file is not found keeps its old absolute path. Images from version 1 get an
        identity where one can be derived, and their `extras` are also listed in `layers`.
        """

        def resolve_link(
            link: FileReference | None, identity: ImageIdentity | None
        ) -> FileReference | None:
            return link and FileReference(str(link.find_file(path, identity) or link.absolute))

        images = []
        for image in self.images:
            identity = image.identity or self._derive_identity(image, path)
            layers = image.layers or tuple(
                SavedLayer(BAND_ROLE, Path(link.absolute).stem, link=link) for link in image.extras
            )
            layers = tuple(
                replace(layer, link=resolve_link(layer.link, layer.identity)) for layer in layers
            )
            extras = tuple(layer.link for layer in layers if layer.role == BAND_ROLE and layer.link)
            link = resolve_link(image.link, identity)
            images.append(
                replace(image, link=link, identity=identity, layers=layers, extras=extras)
            )
        return replace(self, images=tuple(images))

    def find_image(self, path: Path) -> SavedImage | None:
        """Return the record whose absolute link is `path`, if that file is still its image."""
        for image in self.images:
            if image.link is None or Path(image.link.absolute).resolve() != path.resolve():
                continue
            if has_identity(path, image.identity or self._derive_identity(image, path)):
                return image
        return None

    def require_model(self, path: PathLike) -> Model:
        """Return `model`, or raise an `InputError` that names the project's `path`."""
        if self.model is None:
            raise InputError(f"{path} holds strokes but no model. Open it in napari, run and save.")
        return self.model

    @property
    def _model_samples(self) -> tuple[Scene, ...]:
        return self.model.samples if self.model else ()

    def _derive_identity(self, image: SavedImage, path: PathLike) -> ImageIdentity | None:
        """Identify a version 1 image by its training samples, or else by its original file."""
        samples = filter(image.is_source_of, self._model_samples)
        band_index = self.bands[0] - 1 if self.bands else 0
        if identity := ImageIdentity.from_samples(image.strokes.shape, samples, band_index):
            return identity
        original = image.link and FileReference(image.link.absolute).find_file(path)
        identity = read_identity(original) if original else None
        return identity if identity and identity.shape == image.strokes.shape else None


def has_valid_runs(array: RunLengthArray, shape: tuple[int, int]) -> bool:
    """Return whether the runs are sorted by row, and lie inside a non-empty image of `shape`."""
    runs = array.runs
    if array.shape != shape or min(shape) < 1 or runs.dtype != np.int64 or runs.shape[1:] != (4,):
        return False
    height, width = shape
    maxima = height - 1, width - 1, width, MAX_CLASS_ID + 1
    rows, starts, lengths, _ = runs.T
    return bool(
        ((runs >= 0) & (runs <= maxima)).all()
        and (starts + lengths <= width).all()
        and (np.diff(rows) >= 0).all()
    )


def _drop_value(array: RunLengthArray, value: int) -> RunLengthArray:
    return RunLengthArray(array.shape, array.runs[array.runs[:, 3] != value])
