"""The preprocessing of an image for training and inference: border, margin and illumination."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Annotated
from weakref import WeakKeyDictionary

import numpy as np

from napari_mrfseg._typing import Array, Mask
from napari_mrfseg.arrays.windows import Window
from napari_mrfseg.images.windowed_image import WindowedImage
from napari_mrfseg.preprocessing.border.geometry import Border
from napari_mrfseg.preprocessing.border.selection import resolve_border
from napari_mrfseg.preprocessing.illumination.correction import (
    IlluminationCorrection,
    LuminanceReference,
)
from napari_mrfseg.preprocessing.illumination.matching import match_image, measure_sample_patches
from napari_mrfseg.preprocessing.illumination.patch_statistics import (
    Bounds,
    PatchStatistics,
    WindowReader,
    measure_patches,
    read_window_sample,
)
from napari_mrfseg.preprocessing.illumination.value_range import ValueRange
from napari_mrfseg.preprocessing.scene import Scene, get_annotated_ids
from napari_mrfseg.preprocessing.training_mask import iter_samples_from_image
from napari_mrfseg.stored import Key
from napari_mrfseg.threads import single_blas_thread


@dataclass(frozen=True, eq=False)
class IlluminationReference:
    """The exposure at which a model was trained.

    `patches` is None if it could not be measured, and in files of format version 1. The model's
    stored samples are then measured instead.
    """

    patches: Annotated[PatchStatistics | None, Key("patches")] = None
    luminance_reference: Annotated[LuminanceReference | None, Key("reference")] = None


class _LazyIlluminationReference(IlluminationReference):
    """Measured at first use, which never occurs for a model that segments only its own image."""

    def __init__(self, measure: Callable[[], PatchStatistics | None]) -> None:
        self.__dict__["_measure"] = measure

    @cached_property
    def patches(self) -> PatchStatistics | None:
        patches: PatchStatistics | None = self.__dict__["_measure"]()
        self.__dict__["_measure"] = lambda: patches  # releases the image
        return patches

    def __reduce__(self) -> tuple[type[IlluminationReference], tuple[PatchStatistics | None]]:
        return IlluminationReference, (self.patches,)


@dataclass(frozen=True)
class Preprocessor:
    """The preprocessing of one image. A pixel gets the same value in every window.

    Attributes
    ----------
    border : Border or None
        The scan border alone.
    excluded : Border or None
        The union of the scan border and the margin.
    illumination : IlluminationCorrection or None
    """

    border: Border | None = None
    excluded: Border | None = None
    illumination: IlluminationCorrection | None = None

    @classmethod
    def from_image(cls, image: WindowedImage, border: bool, margin: int) -> Preprocessor:
        """Exclude the scan border of `image` if `border` is true, and `margin` pixels per edge."""
        return cls(*resolve_border(image, enabled=border, margin=margin))

    def match_illumination(
        self,
        image: WindowedImage,
        *,
        reference: IlluminationReference | None,
        samples: Sequence[Scene],
        model_range: ValueRange | None = None,
    ) -> Preprocessor:
        """Return a copy with the correction that matches `image` to a model; see `match_image`.

        An image that `samples` were extracted from gets the correction that it had in training.
        """
        for sample in iter_samples_from_image(samples, image):
            pixels = sample.get_pixels(sample.sample_valid_indices(64))
            is_constant = (pixels == pixels[0]).all()  # such a sample could be from any image
            if sample.provenance and not is_constant:
                if reference is None and sample.provenance.illumination:
                    break  # exposure matching has been turned off since training
                return replace(self, illumination=sample.provenance.illumination)
        patches = (reference.patches or measure_sample_patches(samples)) if reference else None
        illumination = match_image(
            self.create_reader(image),
            self._get_bounds(image),
            reference=patches,
            model_range=model_range,
        )
        return replace(self, illumination=illumination)

    def measure_reference(
        self, image: WindowedImage, pixels: Array | None
    ) -> IlluminationReference:
        """Measure the illumination of `image`; lazily, if it is in memory as `pixels`."""

        def measure() -> PatchStatistics | None:
            sample = read_window_sample(self.create_reader(image), self._get_bounds(image))
            with single_blas_thread:
                return measure_patches([sample])

        if pixels is None:
            return IlluminationReference(measure())
        # By the time of the measurement, the caller may have read another frame into `pixels`.
        view = pixels[:: 1 + len(pixels) // 16, :: 1 + pixels.shape[1] // 16]
        original_bytes = view.tobytes()
        return _LazyIlluminationReference(
            lambda: measure() if view.tobytes() == original_bytes else None
        )

    def apply(self, scene: Scene) -> Scene:
        """Return `scene` preprocessed. A scene that is already corrected is returned unchanged."""
        if scene.illumination or (self.excluded is None and self.illumination is None):
            return scene
        pixels, valid = self._apply_to_arrays(scene.pixels, scene.valid, scene.origin)
        return replace(
            scene, pixels=pixels, valid=valid, border=self.border, illumination=self.illumination
        )

    def create_reader(self, image: WindowedImage) -> WindowReader:
        """Return a picklable function that reads preprocessed windows of `image`."""
        return partial(self._read_window, image.read)

    def _read_window(self, read: WindowReader, window: Window) -> tuple[Array, Mask]:
        pixels, valid = read(window)
        return self._apply_to_arrays(pixels, valid, (window[0].start, window[1].start))

    def _apply_to_arrays(
        self, pixels: Array, valid: Mask, origin: tuple[int, int]
    ) -> tuple[Array, Mask]:
        if self.excluded:
            valid = valid & ~self.excluded.compute_mask(valid.shape, origin)
        if self.illumination and self.illumination.changes_pixels:
            pixels = self.illumination.apply(pixels, valid, origin)
        return pixels, valid

    def _get_bounds(self, image: WindowedImage) -> Bounds:
        height, width = image.shape
        return self.excluded.frame_bounds if self.excluded else (0, height, 0, width)


class PreprocessingCache:
    """Lets training and inference share an image's scene, border and preprocessed scene."""

    def __init__(self) -> None:
        self._scenes: dict[WindowedImage, Scene] = {}
        self._preprocessors = WeakKeyDictionary[
            WindowedImage, dict[tuple[bool, int], Preprocessor]
        ]()
        self._preprocessed = WeakKeyDictionary[Scene, tuple[Preprocessor, Scene]]()

    def cache_scene(self, image: WindowedImage) -> Scene:
        """Read all of `image`, and keep the scene for `read_scene`."""
        self._scenes[image] = self.read_scene(image)
        return self._scenes[image]

    def read_scene(self, image: WindowedImage) -> Scene:
        """Return all of `image` as a scene."""
        return self._scenes.get(image) or Scene.from_image(image)

    def get_preprocessor(self, image: WindowedImage, border: bool, margin: int) -> Preprocessor:
        """Return `Preprocessor.from_image(image, border, margin)`."""
        preprocessors = self._preprocessors.setdefault(image, {})
        if (border, margin) not in preprocessors:
            preprocessors[border, margin] = Preprocessor.from_image(image, border, margin)
        return preprocessors[border, margin]

    def preprocess(self, scene: Scene, preprocessor: Preprocessor) -> Scene:
        """Return `preprocessor.apply(scene)`, as the same object while `preprocessor` is equal."""
        if (entry := self._preprocessed.get(scene)) and entry[0] == preprocessor:
            return entry[1]
        preprocessed = preprocessor.apply(scene)
        if preprocessed is not scene:
            self._preprocessed[scene] = preprocessor, preprocessed
        return preprocessed


def preprocess_training_scenes(
    scenes: Sequence[Scene],
    cache: PreprocessingCache,
    *,
    border: bool,
    margin: int,
    light: bool,
    reference: IlluminationReference | None,
    reference_samples: Sequence[Scene],
) -> tuple[list[Scene], IlluminationReference | None]:
    """Exclude the borders of training scenes, and correct them to one illumination.

    Parameters
    ----------
    scenes : sequence of Scene
        Stored samples among them are returned unchanged.
    cache : PreprocessingCache
    border, margin, light
        As for `learn`.
    reference : IlluminationReference or None
        The illumination to correct to. By default, that of the first suitable image.
    reference_samples : sequence of Scene
        The stored samples of the model that `reference` belongs to.

    Returns
    -------
    scenes : list of Scene
    reference : IlluminationReference or None
    """
    scenes_by_image: dict[WindowedImage, list[Scene]] = {}
    for scene in scenes:
        if scene.provenance is None:
            scenes_by_image.setdefault(scene.image, []).append(scene)
    texture_counts = {
        image: len(get_annotated_ids(windows)) for image, windows in scenes_by_image.items()
    }
    can_match = light and (reference is not None or max(texture_counts.values(), default=0) > 1)
    preprocessors = {}
    for image, windows in scenes_by_image.items():
        preprocessor = cache.get_preprocessor(image, border, margin)
        texture_count = texture_counts[image]
        # An image of a single texture differs from the others in content, not in illumination.
        if can_match and texture_count and (texture_count > 1 or not _is_mostly_annotated(windows)):
            if reference is None:
                pixels = windows[0].pixels if windows[0].shape == image.shape else None
                reference = preprocessor.measure_reference(image, pixels)
            else:
                preprocessor = preprocessor.match_illumination(
                    image, reference=reference, samples=reference_samples
                )
        preprocessors[image] = preprocessor
    preprocessed = [
        scene if scene.provenance else cache.preprocess(scene, preprocessors[scene.image])
        for scene in scenes
    ]
    return preprocessed, reference


def _is_mostly_annotated(scenes: list[Scene]) -> bool:
    annotated_count = sum(
        len(flat_indices) for scene in scenes for flat_indices in scene.annotated_indices.values()
    )
    valid_count = sum(np.count_nonzero(scene.valid) for scene in scenes)
    return bool(2 * annotated_count > valid_count)
