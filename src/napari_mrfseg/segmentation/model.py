"""The model: trained on annotations, or specified manually."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated

import numpy as np
from numpy.typing import ArrayLike

from napari_mrfseg._typing import Array, PathLike
from napari_mrfseg.errors import InputError
from napari_mrfseg.fields.field import Field
from napari_mrfseg.fields.palette import Palette
from napari_mrfseg.images.windowed_image import WindowedImage
from napari_mrfseg.legend import Legend
from napari_mrfseg.preprocessing.illumination.value_range import ValueRange
from napari_mrfseg.preprocessing.pipeline import IlluminationReference
from napari_mrfseg.preprocessing.resolution import downsample_to_match
from napari_mrfseg.preprocessing.scene import Scene, read_selected_pixels, sample_annotated_pixels
from napari_mrfseg.segmentation.classifiers.unary_model import UnaryModel
from napari_mrfseg.stored import Key
from napari_mrfseg.validation import MAX_CLASS_ID, validate_class_count, validate_integer
lazy from napari_mrfseg.io.project import Project

CLASS_MEAN_PIXELS = 256  # from which the mean value of a texture is estimated


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """One Markov random field per texture, over a shared palette. A model is immutable.

    Attributes
    ----------
    palette : Palette
        The quantisation of colours to levels.
    fields : mapping of Field
        By texture ID, in ascending order. The IDs are the values of the annotations.
    evidence : UnaryModel or None
        None if any field was specified manually. The paper's method is then used.
    samples : tuple of Scene
        The windows of the training images around the annotations.
    label_field : Field or None
        Its states are the textures, in order. None means a Potts field whose strength is set by
        `Settings.smoothness`.
    reports : mapping
        ``{texture_id: class_id}``, for the textures that are mapped as another ID.
    light : bool
        Whether other images are corrected to `illumination_reference`.
    illumination_reference : IlluminationReference or None
        The exposure of the training images.
    reduction : int
        The factor by which the training images were downsampled.
    resolution : float or None
        The size in metres of a pixel after downsampling, if known.
    requested_level_count : int or None
        The `levels` that it was trained with. An image with few distinct values gives fewer.

    Examples
    --------
    >>> model = Model.from_fields([Field.potts(4, 0.5), Field.potts(4, 1.0), Field.potts(4, 1.5)])
    >>> model
    Model(textures=[1, 2, 3], bands=1, levels=4)
    >>> model.reporting({3: 2}).classes
    (1, 2)
    """

    palette: Annotated[Palette, Key("palette")]
    fields: Annotated[Mapping[int, Field], Key("fields")]
    evidence: Annotated[UnaryModel | None, Key("evidence")] = None
    samples: Annotated[tuple[Scene, ...], Key("samples")] = ()
    label_field: Annotated[Field | None, Key("label_field")] = None
    reports: Annotated[Mapping[int, int], Key("reports")] = field(default_factory=dict)
    light: Annotated[bool, Key("light")] = True
    illumination_reference: Annotated[IlluminationReference | None, Key("baseline")] = None
    reduction: Annotated[int, Key("reduction")] = 1
    resolution: Annotated[float | None, Key("resolution")] = None
    requested_level_count: Annotated[int | None, Key("levels")] = None

    @classmethod
    def from_fields(
        cls,
        fields: Sequence[Field] | Mapping[int, Field],
        label_field: Field | None = None,
        *,
        values: ArrayLike | None = None,
    ) -> Model:
        """Create a model from manually specified fields.

        Parameters
        ----------
        fields : list or mapping of Field
            By texture ID. The IDs of a list start at 1.
        label_field : Field, optional
            With one state per texture.
        values : array of shape (levels,) or (levels, bands), optional
            The pixel value of each level. By default the 8-bit values 0, 1, 2 and so on, which
            `draw` returns.
        """
        fields_by_id = dict(fields if isinstance(fields, Mapping) else enumerate(fields, 1))
        texture_ids = sorted(
            validate_integer("A texture ID", key, 1, MAX_CLASS_ID) for key in fields_by_id
        )
        validate_class_count(len(texture_ids))
        level_counts = sorted({field.state_count for field in fields_by_id.values()})
        if len(level_counts) != 1:
            raise InputError(
                f"fields has level counts {level_counts}. "
                "Give fields with the same number of levels."
            )
        if values is None:
            values = np.arange(level_counts[0], dtype=np.uint8)
        elif np.shape(values)[:1] != (level_counts[0],):
            raise InputError(
                f"values has shape {np.shape(values)}, but the fields have {level_counts[0]} "
                "levels. Give one value per level."
            )
        sorted_fields = {texture_id: fields_by_id[texture_id] for texture_id in texture_ids}
        return cls(Palette.from_values(values), sorted_fields).with_label_field(label_field)

    @property
    def texture_ids(self) -> list[int]:
        """The keys of `fields`, in ascending order."""
        return list(self.fields)

    @property
    def level_count(self) -> int:
        """The number of quantisation levels with which the model is retrained."""
        return self.requested_level_count or max(len(self.palette.values), 2)

    @cached_property
    def value_range(self) -> ValueRange:
        """The pixel values that the model was trained on."""
        class_means = [
            read_selected_pixels(selections).mean()
            for texture_id in self.fields
            if (selections := sample_annotated_pixels(self.samples, texture_id, CLASS_MEAN_PIXELS))
        ]
        low, high = self.palette.limits
        return ValueRange(
            low=low,
            high=high,
            mean=float(self.palette.centre.mean()),
            darkest_class_mean=float(min(class_means, default=-np.inf)),
        )

    @property
    def classes(self) -> tuple[int, ...]:
        """The class IDs that a map can contain, in ascending order."""
        return tuple(sorted({self.reports.get(i, i) for i in self.fields}))

    @property
    def class_indices(self) -> Array:
        """The index in `classes` of each texture's class."""
        return np.searchsorted(self.classes, [self.reports.get(i, i) for i in self.fields])

    def validate_texture_id(self, texture_id: int) -> int:
        """Return `texture_id`, or raise `InputError` if the model has no such texture."""
        if texture_id not in self.texture_ids:
            raise InputError(
                f"The model has no texture {texture_id!r}. Use one of {self.texture_ids}."
            )
        return texture_id

    def match_image(self, image: WindowedImage, reduction: int | None = None) -> WindowedImage:
        """Return `image` with the model's bands, at `reduction` or else the model's pixel size."""
        if self.samples:
            image = self.samples[0].match_bands(image)
        if reduction is None:
            return downsample_to_match(image, self)
        return image.downsample(reduction)

    def with_label_field(self, label_field: Field | None) -> Model:
        """Return a copy with `label_field`, which needs one state per texture.

        None restores the default Potts field.
        """
        if label_field is not None and label_field.state_count != len(self.fields):
            raise InputError(
                f"label_field has {label_field.state_count} states for {len(self.fields)} "
                "textures. Give it one state per texture."
            )
        return replace(self, label_field=label_field)

    def reporting(self, reports: Mapping[int, int]) -> Model:
        """Return a copy that maps textures as other classes.

        Parameters
        ----------
        reports : mapping
            ``{texture_id: class_id}``. With ``{3: 2}``, textures 2 and 3 are both class 2.
        """
        for texture_id, class_id in reports.items():
            self.validate_texture_id(texture_id)
            validate_integer("A class ID", class_id, 1, MAX_CLASS_ID)
        return replace(self, reports=dict(reports))

    def save(self, path: PathLike, legend: Legend | None = None) -> None:
        """Write a .mrfseg file for `load_model`. The file includes the pixels of the samples.

        Parameters
        ----------
        path : str or path
        legend : mapping, optional
            ``{class_id: (name, "#rrggbb")}``.
        """
        Project.from_model(self, legend).save(path)

    def __repr__(self) -> str:
        level_count, band_count = self.palette.values.shape
        return f"Model(textures={self.texture_ids}, bands={band_count}, levels={level_count})"


def validate_model_inputs(model: Model, band_count: int, annotated_ids: Iterable[int]) -> None:
    """Raise `InputError` unless `model` can segment an image with these bands and annotations."""
    if len(model.classes) < 2:
        raise InputError("Only one class has samples, and a map needs two. Annotate another class.")
    if band_count != model.palette.band_count:
        raise InputError(
            f"The image has {band_count} band(s), but the model was trained on "
            f"{model.palette.band_count}. Use the same bands, or train on samples from this image."
        )
    if unknown_ids := sorted(set(annotated_ids) - set(model.fields)):
        raise InputError(
            f"samples contains class IDs {unknown_ids}, but model has only {model.texture_ids}. "
            "Retrain the model with these classes, or remove them from samples."
        )
