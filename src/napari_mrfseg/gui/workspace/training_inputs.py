"""A snapshot of the layers that training and inference read."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import NamedTuple

import numpy as np
from napari.layers import Image, Layer

from napari_mrfseg._typing import Array
from napari_mrfseg.arrays.lazy import CallbackArray
from napari_mrfseg.arrays.sparse import ANNOTATION_BLOCK_SIZE, SparsePaint
from napari_mrfseg.arrays.windows import (
    Window,
    get_block_windows,
    get_full_window,
    get_window_shape,
)
from napari_mrfseg.errors import InputError
from napari_mrfseg.features.cache import FeatureCache
from napari_mrfseg.gui.layers.viewport import snapshot_full_layer
from napari_mrfseg.gui.workspace.image_state import ImageState
from napari_mrfseg.gui.workspace.prior_layers import PriorSnapshots
from napari_mrfseg.gui.workspace.state import WorkspaceState
from napari_mrfseg.images.alignment import PixelGrid, align_to_grid
from napari_mrfseg.images.layers import LayerSnapshot
from napari_mrfseg.images.prior import AlignedPrior
from napari_mrfseg.images.readers import create_reader
from napari_mrfseg.images.windowed_image import WindowedImage
from napari_mrfseg.jobs.auxiliary_layers import align_prior_layers
from napari_mrfseg.jobs.fingerprint import compute_digest
from napari_mrfseg.jobs.sources import Source, read_annotations
from napari_mrfseg.preprocessing.scene import Scene
from napari_mrfseg.progress import ProgressCallback
from napari_mrfseg.segmentation.model import Model
from napari_mrfseg.segmentation.model_editing import remove_texture
from napari_mrfseg.segmentation.priors import PriorProbabilities
from napari_mrfseg.segmentation.settings import Settings
from napari_mrfseg.segmentation.training import (
    TrainingOptions,
    TrainingResult,
    annotate_from_prior,
    compute_fingerprints,
    train_model,
)
from napari_mrfseg.threads import ThreadPool


class SampleSnapshot(NamedTuple):
    """One class's samples: the label `value` of `layer`, or with None all that `layer` covers."""

    class_id: int
    layer: LayerSnapshot
    value: int | None


@dataclass(eq=False)
class ImageInputs:
    """One image with its annotations, as they were at one moment. A worker may read it."""

    layer: LayerSnapshot
    bands: Sequence[int] | None
    reduction: int
    is_tiled: bool
    priors: PriorSnapshots
    area_mask: CallbackArray | None
    frame_outline: Array | None
    samples: list[SampleSnapshot] = field(default_factory=list)

    @property
    def grid(self) -> PixelGrid:
        """The image's pixel grid, with no reference to its pixels."""
        geometry = replace(self.layer, data=None, valid=None, metadata={})
        return PixelGrid(self.layer.data.shape[:2], geometry)

    @property
    def pixel_key(self) -> object:
        """Equal for two snapshots of the same arrays with the same bands."""
        return self.bands, [
            _IdentityKey(layer.data) for layer in (self.layer, *self.priors.extra_bands)
        ]

    def read_annotations(self) -> SparsePaint:
        """Return the class IDs from all samples. Strokes take precedence over a whole image."""
        grid = self.grid
        max_class_id = max((sample.class_id for sample in self.samples), default=0)
        annotations = SparsePaint(grid.shape, np.min_scalar_type(max_class_id))
        blocks = annotations.blocks

        @cache
        def read_blocks(layer: LayerSnapshot) -> dict[tuple[int, int], Array]:
            return read_annotations({1: layer} if layer.kind == "shapes" else layer, grid).blocks

        for class_id, layer, value in sorted(
            self.samples, key=lambda sample: sample.layer is not self.layer
        ):
            label = annotations.dtype.type(class_id)
            if layer is self.layer:
                for key, window in get_block_windows(grid.shape, ANNOTATION_BLOCK_SIZE).items():
                    blocks[key] = np.broadcast_to(label, get_window_shape(window))
                continue
            for key, block in read_blocks(layer).items():
                if (is_sample := block == (value or 1)).any():
                    blocks[key] = np.where(is_sample, label, blocks.get(key, 0))
        return annotations

    def get_excluded_mask(self) -> CallbackArray | None:
        """Return the area that the user left out, if any."""
        if self.priors.excluded is None:
            return None
        aligned = align_to_grid(self.priors.excluded, self.grid, "area to leave out")
        return CallbackArray(aligned.shape, bool, lambda window: aligned[window] != 0)

    def align_prior(self, class_ids: Iterable[int]) -> AlignedPrior | None:
        """Return the earlier map and the probabilities of `class_ids`, if there are any."""
        layers = self.priors.probabilities
        probabilities = {class_id: layers[class_id] for class_id in class_ids if class_id in layers}
        return align_prior_layers(self.priors.earlier_map, probabilities, self.grid)

    def create_source(self) -> Source:
        """Return the image with its bands, annotations, mask and frame outline."""
        reader = create_reader(self.layer, self.bands, self.priors.extra_bands)
        mask = self.area_mask
        if (excluded := self.get_excluded_mask()) is not None:

            def read_mask(window: Window) -> Array:
                is_inside = True if self.area_mask is None else self.area_mask[window]
                return np.asarray(is_inside & ~excluded[window])

            mask = CallbackArray(reader.shape, bool, read_mask)
        return Source(reader, self.read_annotations(), {}, mask, frame_outline=self.frame_outline)


class TrainingInputs:
    """Created on the main thread from the layers, and read on a worker, which never touches them.

    Parameters
    ----------
    image : Image or None
        The image to segment.
    other_images : iterable of Image
        Images to include although they have no samples.

    Attributes
    ----------
    snapshots : dict
        The snapshot of each image and sample layer.
    images : dict
        The inputs of each image.
    """

    def __init__(
        self, state: WorkspaceState, image: Image | None, other_images: Iterable[Image] = ()
    ) -> None:
        classes = state.classes
        options = state.options
        sources = classes.get_sources()
        images = [*(source.image for _, source in sources), image, *other_images]
        images = [layer for layer in dict.fromkeys(images) if layer is not None]
        layers = dict.fromkeys([*images, *(source.layer for _, source in sources)])
        self.snapshots: dict[Layer, LayerSnapshot] = {
            layer: snapshot_full_layer(layer) for layer in layers
        }
        self.images = {layer: self._snapshot_image(state, layer) for layer in images}
        for cover, source in sources:
            sample = SampleSnapshot(cover.class_id, self.snapshots[source.layer], source.value)
            self.images[source.image].samples.append(sample)
        self._target = self.images.get(image)
        self._class_names = {cover.class_id: cover.name for cover in classes}
        self._class_mapping = classes.class_mapping
        self._stored_class_ids = [cover.class_id for cover in classes if cover.has_stored_samples]
        self._options = TrainingOptions(
            settings=options.settings,
            light=options.correct_illumination,
            reduction=1,  # the working images are downsampled already
            class_names=self._class_names,
        )
        self._manual_model = state.model.manual
        self._stored_samples = state.model.stored_samples
        self._feature_reuse = state.model.features
        self.feature_cache = FeatureCache(ThreadPool(state.options.settings.threads))
        self._get_source = cache(ImageInputs.create_source)
        self._get_working_image = cache(self._create_working_image)

    @property
    def target(self) -> ImageInputs:
        """The image to segment."""
        assert self._target is not None
        return self._target

    @property
    def settings(self) -> Settings:
        """The settings of the run."""
        return self._options.settings

    def get_source(self, model: Model) -> Source:
        """Return the image to segment, with the priors of the classes that `model` has."""
        return replace(self._get_source(self.target), prior=self.target.align_prior(model.classes))

    def read_scene(self, model: Model) -> Scene:
        """Read all of the image to segment, with the bands of `model`."""
        image = model.match_image(self._get_working_image(self.target), 1)
        return self.feature_cache.read_scene(image)

    def read_prior(self) -> PriorProbabilities | None:
        """Read the prior probabilities of the image to segment, unless it is tiled."""
        if self._target is None or self._target.is_tiled:
            return None
        prior = self._target.align_prior(self._class_names)
        return prior.read(get_full_window(self._target.grid.shape)) if prior else None

    def get_notes(self, model: Model) -> list[str]:
        """Return what the user should know about a model of these samples."""
        used_ids = {*model.fields, *model.classes}
        names = [name for key, name in self._class_names.items() if key not in used_ids]
        return [f"Left out, with no samples: {', '.join(names)}."] if names else []

    def train(self, previous: TrainingResult | None, progress: ProgressCallback) -> TrainingResult:
        """Train, reusing the fields of `previous` for the textures whose samples are unchanged."""
        if self._manual_model:
            trained = TrainingResult(self._restrict_manual_model(self._manual_model), {})
        else:
            trained = self._train_on_samples(previous, progress)
        if (model := self.apply_class_mapping(trained.model)) is not trained.model:
            trained = replace(trained, model=model)
        _ = trained.similar_pairs  # computed and cached here, on the worker
        return trained

    def apply_class_mapping(self, model: Model) -> Model:
        """Return `model`, or a copy if it reports its textures as other classes than chosen."""
        mapping = {
            texture_id: class_id
            for texture_id, class_id in self._class_mapping.items()
            if texture_id in model.fields
        }
        return model if mapping == model.reports else model.reporting(mapping)

    def is_compatible(self, model: Model) -> bool:
        """Return whether `model` has every class with stored samples, and no removed class."""
        return set(self._stored_class_ids) <= model.fields.keys() <= self._class_names.keys()

    def compute_digest(self, image: ImageInputs, annotations: SparsePaint) -> str:
        """Digest all that training reads, with `annotations` in place of those of `image`.

        `annotations` are at the working resolution.
        """
        image_digests = []
        for inputs in self.images.values():
            if inputs is image or inputs.samples:
                working_image = self._get_working_image(inputs)
                if inputs is image:
                    working_image = replace(working_image, annotations=annotations)
                if working_image.annotations.blocks:
                    image_digests.append(_digest_annotated_pixels(working_image))
        options = self._options.light, self.settings.border, self.settings.margin
        stored = self._stored_class_ids, compute_fingerprints(self._stored_samples)
        return compute_digest([sorted(image_digests), options, stored, image.bands])

    def _snapshot_image(self, state: WorkspaceState, image: Image) -> ImageInputs:
        image_state = state.images.get(image) or ImageState(image)
        return ImageInputs(
            layer=self.snapshots[image],
            bands=state.options.bands,
            reduction=state.get_reduction(image),
            is_tiled=state.is_tiled(image),
            priors=image_state.priors.create_snapshot(),
            area_mask=image_state.area_mask,
            frame_outline=image_state.frame_outline,
        )

    def _create_working_image(self, inputs: ImageInputs) -> WindowedImage:
        image = self._get_source(inputs).create_image().downsample(inputs.reduction)
        if inputs is self._target and not inputs.is_tiled:
            scene = self.feature_cache.cache_scene(image)
            settings = self._options.settings
            preprocessor = self.feature_cache.get_preprocessor(
                image, settings.border, settings.margin
            )
            self._feature_reuse.inherit_features(
                self.feature_cache.preprocess(scene, preprocessor), self.feature_cache
            )
        return image

    def _restrict_manual_model(self, model: Model) -> Model:
        """Drop the removed classes. Nothing is trained: strokes only fix their pixels."""
        if self._class_names.keys() - set(self._stored_class_ids):
            raise InputError(
                "The model was set by hand and cannot learn more classes. Remove the added "
                "class, or press New to learn every class from strokes."
            )
        for class_id in model.fields.keys() - set(self._stored_class_ids):
            model = remove_texture(model, class_id)
        return model

    def _train_on_samples(
        self, previous: TrainingResult | None, progress: ProgressCallback
    ) -> TrainingResult:
        annotated = [inputs for inputs in self.images.values() if inputs.samples]
        images = [image for image in map(self._get_working_image, annotated) if image.texture_ids]
        stored_samples = [
            scene.select_textures(self._stored_class_ids) for scene in self._stored_samples
        ]
        if not (images or stored_samples):
            if prior := self.read_prior():  # another tool's result, to be cleaned up
                scene = self.feature_cache.read_scene(self._get_working_image(self.target))
                images = [annotate_from_prior(scene, prior, self._options.settings)]
            elif not self._class_names:
                raise InputError(
                    "There are no classes and no strokes. Press Add class in the Textures dock, "
                    "and paint."
                )
        return train_model(
            images,
            self._options,
            stored_samples=stored_samples,
            previous=previous,
            cache=self.feature_cache,
            progress=progress,
        )


def _digest_annotated_pixels(image: WindowedImage) -> str:
    parts: list[object] = [image.frame_outline]
    for window in image.annotation_bounds.values():
        pixels, valid = image.read(window)
        texture_ids = image.annotations[window]
        is_sample = (texture_ids != 0) & valid
        origin = window[0].start, window[1].start
        parts.append(
            compute_digest([origin, texture_ids.astype(np.uint32) * valid, pixels[is_sample]])
        )
    return compute_digest(parts)


class _IdentityKey:
    """Compares an array by identity."""

    def __init__(self, data: object) -> None:
        self.data = data

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _IdentityKey) and other.data is self.data
