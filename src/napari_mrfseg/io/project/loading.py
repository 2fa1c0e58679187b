"""Loading a `.mrfseg` file of any released version."""

import warnings
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from napari_mrfseg._typing import PathLike
from napari_mrfseg.arrays.run_length import RunLengthArray
from napari_mrfseg.errors import InputError
from napari_mrfseg.inference.refinement.history import BaseRun, Refinement, RefinementStep
from napari_mrfseg.io.project.archive import Archive, CorruptFileError
from napari_mrfseg.io.project.schema import (
    FORMAT_VERSION,
    LEARNER_ID,
    PROJECT_SUFFIX,
    Project,
    TrainingSample,
    has_valid_runs,
)
from napari_mrfseg.io.project.validation import validate_model, validate_project
from napari_mrfseg.preprocessing.scene import Scene
from napari_mrfseg.segmentation.model import Model
lazy from napari_mrfseg.features.cache import FeatureCache
lazy from napari_mrfseg.segmentation.fitting import fit_model
lazy from napari_mrfseg.threads import ThreadPool

type JsonObject = dict[str, Any]

INDEX_KEYS = frozenset(
    {"format", "version", "learner", "project", "model", "samples", "refinements"}
)
# What parsing arbitrary bytes as a zip of JSON and arrays can raise.
PARSING_ERRORS = (
    ArithmeticError, AttributeError, EOFError, LookupError, OSError, RuntimeError, SyntaxError,
    TypeError, ValueError, zipfile.BadZipFile, zlib.error,
)  # fmt: skip


class RetrainedModelWarning(UserWarning):
    """A model from another version of the learner was retrained from its stored samples."""


def load_model(path: PathLike) -> Model:
    """Load the model of a `.mrfseg` file from `Model.save`, `mrfseg learn` or the dock.

    Raises
    ------
    InputError
        If the file has no model, or if `load_project` rejects it.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> from napari_mrfseg import Field
    >>> model = Model.from_fields([Field.potts(4, 1), Field.potts(4, -1)], Field.potts(2, 1))
    >>> with TemporaryDirectory() as directory:
    ...     model.save(Path(directory, "potts.mrfseg"))
    ...     load_model(Path(directory, "potts.mrfseg")).classes
    (1, 2)
    """
    return load_project(path).require_model(path)


def load_project(path: PathLike) -> Project:
    """Load the contents of a `.mrfseg` file. Loading runs no code from the file.

    Raises
    ------
    InputError
        If the file is unreadable, corrupt, or in a newer format.

    Warns
    -----
    RetrainedModelWarning
        If the model's classifiers are from another version of the learner.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> with TemporaryDirectory() as directory:
    ...     Project(bands=(4, 1)).save(Path(directory, "work.mrfseg"))
    ...     load_project(Path(directory, "work.mrfseg")).bands
    (4, 1)
    """
    try:
        file = Path(path).open("rb")  # noqa: SIM115
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    try:
        with file, zipfile.ZipFile(file) as zip_file:
            archive = Archive(zip_file)
            if archive.index["format"] != "mrfseg":
                raise CorruptFileError("it is in another format")
            version = archive.index["version"]
            if version <= FORMAT_VERSION:
                return _read_project(archive, path)
    except PARSING_ERRORS as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise InputError(
            f"{path} is damaged, or is not a {PROJECT_SUFFIX} file: {cause[:200].rstrip('.')}. "
            "Use another copy of it, or train the model again."
        ) from error
    raise InputError(
        f"{path} is from a newer version of napari-mrfseg (format {version}; this one reads up to "
        f"{FORMAT_VERSION}). Upgrade napari-mrfseg."
    )


def _read_project(archive: Archive, path: PathLike) -> Project:
    index = archive.index
    if unknown_keys := index.keys() - INDEX_KEYS:
        raise CorruptFileError(f"it has the unknown key {min(unknown_keys)!r}")
    project: Project = archive.decode(index["project"] | {"model": None}, Project)
    samples = archive.decode(index["samples"], tuple[TrainingSample, ...])
    validate_project(project, samples)
    if any(image.refinement for image in project.images):
        raise CorruptFileError("a refinement is stored without its model's samples")
    stored_refinements = index.get("refinements", [None] * len(project.images))
    images = tuple(
        replace(image, refinement=stored and _read_refinement(archive, *stored, project=project))
        for image, stored in zip(project.images, stored_refinements, strict=True)
    )
    if index["model"] is None:
        return replace(project, images=images)
    model = _read_model(archive, index["model"], samples, project=project)
    if _is_outdated(archive, index["model"]):
        warnings.warn(
            f"The model in {path} is from another version of napari-mrfseg. Its classifiers were "
            "retrained from its stored samples, so its maps may differ. Save it again.",
            RetrainedModelWarning,
            stacklevel=3,
        )
    return replace(project, model=model, images=images)


def _read_model(
    archive: Archive, stored: JsonObject, samples: Sequence[TrainingSample], *, project: Project
) -> Model:
    """Decode and validate a model. Classifiers from another learner are retrained."""
    is_outdated = _is_outdated(archive, stored)
    overrides: JsonObject = {"samples": [], "evidence": None if is_outdated else stored["evidence"]}
    scenes = tuple(sample.to_scene() for sample in samples)
    model: Model = replace(archive.decode(stored | overrides, Model), samples=scenes)
    validate_model(model)
    if not {*model.fields, *model.classes} <= project.legend.keys():
        raise CorruptFileError("the model has a class that the legend lacks")
    return _retrain_classifiers(model, scenes) if is_outdated else model


def _is_outdated(archive: Archive, stored_model: JsonObject) -> bool:
    return archive.index["learner"] != LEARNER_ID and stored_model["evidence"] is not None


def _read_refinement(
    archive: Archive, stored: JsonObject, stored_samples: object, *, project: Project
) -> Refinement:
    samples = archive.decode(stored_samples, tuple[TrainingSample, ...])
    validate_project(project, samples)
    model = _read_model(archive, stored["base"]["model"], samples, project=project)
    annotations = archive.decode(stored["base"]["annotations"], RunLengthArray)
    if not has_valid_runs(annotations, annotations.shape):
        raise CorruptFileError("a refinement's annotations do not fit their image")
    steps = archive.decode(stored["steps"], tuple[RefinementStep, ...])
    refinement = Refinement(BaseRun(model, annotations), steps)
    refinement.validate()
    return refinement


def _retrain_classifiers(model: Model, samples: tuple[Scene, ...]) -> Model:
    """Return `model` with new classifiers. Its palette, fields and options are unchanged."""
    retrained = fit_model(
        list(samples),
        FeatureCache(ThreadPool()),
        level_count=model.level_count,
        base=model,
        unchanged_ids=model.texture_ids,
    )
    return replace(model, evidence=retrained.evidence)
