"""The result of a run at a coarser resolution, on the grid of the user's image."""

from functools import cached_property
from typing import override

import numpy as np

from napari_mrfseg._typing import Array, Floats
from napari_mrfseg.images.windowed_image import WindowedImage
from napari_mrfseg.inference.result import Result
from napari_mrfseg.segmentation.model import Model


class UpsampledResult(Result):
    """A `Result` whose arrays repeat each pixel of `working_result` over a square."""

    def __init__(self, working_result: Result, image: WindowedImage) -> None:
        self.__dict__.update(working_result.__dict__)
        self.__dict__.pop("model", None)
        self._working_result = working_result
        _, self._valid = image.read(image.full_window)
        self.image = image
        self.reduction = working_result.scene.image.reduction
        self.labels = self.upsample(working_result.labels)
        self.confidence = self.upsample(working_result.confidence)
        note = f"Mapped {self.reduction} times coarser than the image, at the model's pixel size."
        self.notes = [note, *working_result.notes]

    @property
    @override
    def working_result(self) -> Result:
        return self._working_result

    @cached_property
    @override
    def model(self) -> Model:  # type: ignore[override]
        """The model of `working_result`, which may be trained on first use."""
        return self._working_result.model

    @cached_property
    @override
    def marginals(self) -> Floats:
        return self.upsample(self._working_result.marginals)

    @cached_property
    @override
    def probabilities(self) -> Floats:
        return self.upsample(self._working_result.probabilities)

    @override
    def upsample(self, array: Array) -> Array:
        rows, cols = (np.arange(size) // self.reduction for size in self._valid.shape)
        return np.asarray(array.take(rows, axis=-2).take(cols, axis=-1) * self._valid)


def upsample_result(result: Result, image: WindowedImage) -> Result:
    """Return `result`, which may be of a downsampled copy of `image`, on the grid of `image`."""
    return result if result.scene.shape == image.shape else UpsampledResult(result, image)
