"""The finished map of a large image."""

from functools import cached_property

import numpy as np

from napari_mrfseg._typing import Array
from napari_mrfseg.arrays.lazy import CallbackArray, LazyArray
from napari_mrfseg.arrays.sparse import SparsePaint
from napari_mrfseg.arrays.windows import Window
from napari_mrfseg.errors import InputError
from napari_mrfseg.images.alignment import PixelGrid
from napari_mrfseg.io.maps import Map
from napari_mrfseg.jobs.plan import Plan
from napari_mrfseg.jobs.tile_store import TileStore
from napari_mrfseg.jobs.tiles import TileField
from napari_mrfseg.legend import Legend, select_entries
from napari_mrfseg.preprocessing.training_mask import TrainingMask, iter_samples_from_image
from napari_mrfseg.segmentation.model import Model


class LargeResult:
    """A finished map on disk. Its arrays are read by slicing, and `levels()` gives their pyramids.

    Attributes
    ----------
    labels : LazyArray of shape (rows, cols)
        Class IDs on the full-resolution grid; 0 only at invalid pixels.
    confidence : LazyArray of float32, shape (rows, cols)
        In steps of 1/65535; 1 at annotated pixels and 0 at invalid ones.
    classes : tuple of int
        The class IDs.
    border : Border or None
        The scan border that was excluded.
    is_illumination_corrected : bool
    notes : list of str
        One sentence for each radiometric correction that was applied.
    """

    finished = True

    def __init__(self, plan: Plan, store: TileStore) -> None:
        self._store = store
        self.source = plan.source
        self.shape = plan.source.shape
        self.reduction = plan.reduction
        self.plan = plan
        self.classes = plan.model.classes
        adaptation = plan.adaptation.image_adaptation
        illumination = adaptation.preprocessor.illumination
        self.border = adaptation.preprocessor.border
        self.is_illumination_corrected = bool(illumination and illumination.changes_pixels)
        self.notes = adaptation.notes
        self.labels = self._create_array("labels")
        self.confidence = self._create_array("confidence")

    def __repr__(self) -> str:
        return f"LargeResult(shape={self.shape}, classes={self.classes})"

    @cached_property
    def model(self) -> Model:
        """The model of all annotations. A continued result trains it on first use."""
        return self.plan.train_model() if self.plan.train_model else self.plan.model

    @property
    def grid(self) -> PixelGrid:
        """The pixel grid of the image."""
        return self.source.reader.grid

    @property
    def probabilities(self) -> list[LazyArray]:
        """One array of shape (rows, cols) for each of `classes`, if the job stored them."""
        if not self._store.tiling.has_probabilities:
            raise InputError("The job kept no probabilities. Run it with probabilities=True.")
        return [self._create_array(class_index) for class_index in range(len(self.classes))]

    def map(self, legend: Legend | None = None) -> Map:
        """Return the map for export. `legend` overrides that of the model and sample files."""
        probabilities = None
        if self._store.tiling.has_probabilities:
            probabilities = dict(zip(self.classes, self.probabilities, strict=True))
        return Map(
            self.labels,
            select_entries({**self.source.legend, **(legend or {})}, self.classes),
            place=self.source.place,
            confidence=self.confidence,
            probabilities=probabilities,
        )

    def get_training_masks(self) -> list[SparsePaint | TrainingMask]:
        """Return arrays that are nonzero at the pixels that were annotated or trained on."""
        image = self.plan.model.match_image(self.source.create_image())
        samples = iter_samples_from_image(self.plan.model.samples, image)
        return [self.source.annotations, TrainingMask(samples)]

    def discard(self) -> None:
        """Delete the tiles. The arrays cannot be read afterwards."""
        self._store.discard()

    def _create_array(self, field: TileField) -> LazyArray:
        stored_values = self._store.get_array(field, allow_missing=False)
        if self.reduction == 1:
            return stored_values
        stored_labels = self._store.get_array("labels", allow_missing=False)
        annotations = self.source.annotations
        model = self.plan.model
        class_ids = np.array(self.classes)

        def read(window: Window) -> Array:
            # Annotated pixels keep their class, even if two classes shared one working pixel.
            values = stored_values.read(window)
            texture_ids = annotations.read(window)
            if not texture_ids.any():
                return values
            is_annotated = (texture_ids != 0) & (stored_labels.read(window) != 0)
            texture_indices = np.searchsorted(model.texture_ids, texture_ids[is_annotated])
            class_indices = model.class_indices[texture_indices]
            if field == "labels":
                values[is_annotated] = class_ids[class_indices]
            elif field == "confidence":
                values[is_annotated] = 1
            else:
                values[is_annotated] = class_indices == field
            return values

        return CallbackArray.from_strided_reader(self.shape, stored_values.dtype, read)
