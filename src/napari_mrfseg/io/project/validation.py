"""Checks that the parts of a loaded file are consistent. The kernels check no bounds."""

from collections.abc import Iterator, Sequence

import numpy as np

from napari_mrfseg._typing import Array
from napari_mrfseg.fields.gibbs import LANE_COUNT
from napari_mrfseg.fields.palette import MAX_COMPONENTS
from napari_mrfseg.io.project.archive import CorruptFileError
from napari_mrfseg.io.project.schema import Project, TrainingSample
from napari_mrfseg.legend import LegendEntry
from napari_mrfseg.preprocessing.provenance import SampleProvenance
from napari_mrfseg.segmentation.classifiers import histograms
from napari_mrfseg.segmentation.model import Model
from napari_mrfseg.stored import Key, get_stored_attributes
from napari_mrfseg.validation import (
    MAX_BANDS,
    MAX_CLASS_ID,
    WORKING_BYTES_PER_PIXEL,
    validate_class_count,
    validate_integer,
    validate_memory,
    validate_real,
)

MAX_OFFSET_COUNT = 4096  # in one field
MAX_COORDINATE = 2**40
MAX_MODEL_REDUCTION = 1024
RESOLUTION_RANGE = (1e-12, 1e12)  # metres


def validate_project(project: Project, model_samples: Sequence[TrainingSample]) -> None:
    """Raise `ValueError` unless `project` and the samples of its model are safe to use."""
    _validate_legend(project)
    if project.resolution is not None:
        validate_real("The resolution", project.resolution, *RESOLUTION_RANGE)
    samples = (*model_samples, *project.borrowed)
    for sample in samples:
        _validate_sample(sample, list(project.legend))
    validate_memory((sum(sample.valid.size for sample in samples), 1), WORKING_BYTES_PER_PIXEL / 4)


def validate_model(model: Model) -> None:
    """Raise `ValueError` unless `model` is safe to run."""
    component_count = validate_integer(
        "The colour count", len(model.palette.axes), 1, MAX_COMPONENTS
    )
    sizes = {
        "textures": len(model.fields),
        "bands": validate_integer("The band count", model.palette.band_count, 1, MAX_BANDS),
        "levels": validate_integer("The level count", len(model.palette.values), 1, LANE_COUNT),
        "measures": 2 + min(component_count, 3),
        "colours": min(component_count, 3),
        "codes": histograms.HISTOGRAM_SIZE * min(component_count, 2),
    }
    for part in (model.palette, model.evidence, model.illumination_reference):
        _validate_arrays(part, sizes)
    _validate_scale(model)
    validate_class_count(len(model.fields))
    if not model.fields or model.texture_ids != sorted(model.texture_ids):
        raise CorruptFileError("the textures are missing or out of order")
    for texture_id, field in model.fields.items():
        validate_integer("A texture ID", texture_id, 1, MAX_CLASS_ID)
        if field.state_count != sizes["levels"]:
            raise CorruptFileError(f"texture {texture_id} does not fit the palette")
    for field in filter(None, (*model.fields.values(), model.label_field)):
        validate_integer("The number of offsets", len(field.offsets), 0, MAX_OFFSET_COUNT)
    model.with_label_field(model.label_field).reporting(model.reports)
    for sample in model.samples:
        if sample.band_count != sizes["bands"] or sample.annotated_indices.keys() - model.fields:
            raise CorruptFileError("the samples do not fit the model")


def _validate_legend(project: Project) -> None:
    validate_class_count(len(project.legend.keys() - project.reports.values()))
    for class_id, entry in project.legend.items():
        validate_integer("A class ID", class_id, 1, MAX_CLASS_ID)
        if LegendEntry.from_file_values(class_id, *entry).colour != entry.colour.lower():
            raise CorruptFileError(f"class {class_id} has no colour")
    if not {*project.reports, *project.reports.values()} <= project.legend.keys():
        raise CorruptFileError("a texture is mapped as a class that the legend lacks")


def _validate_sample(sample: TrainingSample, class_ids: Sequence[int]) -> None:
    pixels = sample.pixels
    has_one_shape = (
        pixels.ndim == 3 and pixels.shape[:2] == sample.valid.shape == sample.annotations.shape
    )
    has_valid_values = sample.annotations.dtype.kind in "iu" and np.isfinite(pixels).all()
    if not (pixels.size and has_one_shape and has_valid_values):
        raise CorruptFileError("a sample's arrays do not fit together")
    if not np.isin(sample.annotations, [0, *class_ids]).all():
        raise CorruptFileError("a sample has a class that the legend lacks")
    if sample.provenance:
        _validate_scale(sample.provenance)
        if sample.provenance.band_names and len(sample.provenance.band_names) != pixels.shape[2]:
            raise CorruptFileError("a sample's band names do not fit its pixels")
        for coordinate in (*sample.provenance.origin, *sample.provenance.shape):
            validate_integer("A sample's coordinate", coordinate, 0, MAX_COORDINATE)
        _validate_arrays(sample.provenance, {"bands": pixels.shape[2]})


def _validate_scale(record: Model | SampleProvenance) -> None:
    validate_integer("The reduction", record.reduction, 1, MAX_MODEL_REDUCTION)
    if record.resolution is not None:
        validate_real("The resolution", record.resolution, *RESOLUTION_RANGE)


def _validate_arrays(record: object, sizes: dict[str, int]) -> None:
    """Check each array against its key's shape. A size that `sizes` lacks is added to it."""
    for key, value in _iter_numeric_values(record, Key("record")):
        if not (np.size(value) and np.isfinite(value).all()):
            raise CorruptFileError(f"{key.name} is empty or not finite")
        if isinstance(value, np.ndarray) and not _matches_shape(value, key, sizes):
            raise CorruptFileError(f"{key.name} has the shape {value.shape}, which does not fit")


def _matches_shape(array: Array, key: Key, sizes: dict[str, int]) -> bool:
    if key.shape is None or len(key.shape) != array.ndim:
        return False
    for dimension, size in zip(key.shape, array.shape, strict=True):
        if isinstance(dimension, str):
            symbol, _, addend = dimension.partition("+")
            size -= int(addend or 0)
            dimension = sizes.setdefault(symbol, size)
        if size != dimension:
            return False
    return True


def _iter_numeric_values(value: object, key: Key) -> Iterator[tuple[Key, Array | float]]:
    """Yield the arrays and floats within `value`. The items of a collection share its key."""
    if attributes := get_stored_attributes(type(value)):
        for attribute in attributes:
            yield from _iter_numeric_values(getattr(value, attribute.name), attribute.key)
    elif isinstance(value, tuple | list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _iter_numeric_values(item, key)
    elif isinstance(value, np.ndarray | float):
        yield key, value
