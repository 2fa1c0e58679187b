"""The workspace's model, and the training inputs that are not in a layer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from napari_mrfseg.features.cache import FeatureCache
from napari_mrfseg.preprocessing.scene import Scene
from napari_mrfseg.segmentation.model import Model
from napari_mrfseg.segmentation.training import TrainingResult, get_pixel_key


class PixelScale(NamedTuple):
    """The side of a working pixel: in the user's pixels, and in metres if known."""

    reduction: int
    resolution: float | None


class FeatureReuse:
    """Passes an image's features from one run to the next, while its pixels stay the same."""

    def __init__(self) -> None:
        self._previous: tuple[object, FeatureCache, Scene] | None = None

    def inherit_features(self, scene: Scene, cache: FeatureCache) -> None:
        """Give `scene` the features of the previous scene, if it has the same pixels."""
        previous = self._previous
        key = get_pixel_key(scene)
        self._previous = key, cache, scene
        if previous and previous[0] == key:
            cache.copy_entry(scene, *previous[1:])


@dataclass
class ModelState:
    """The model, and the samples that train it besides the annotations.

    Attributes
    ----------
    trained : TrainingResult or None
        The latest model, with the fingerprints of its samples.
    train_deferred : callable or None
        Returns the model of the last map's samples, if that map continued one without training.
    manual : Model or None
        A manually specified model, which is used without training.
    imported_samples : sequence of Scene
        Samples of other models. They are saved.
    proxy_samples : sequence of Scene
        Samples that stand in for the strokes of missing images and closed survey frames.
    opened_scale : PixelScale or None
        The scale of an opened model.
    """

    trained: TrainingResult | None = None
    train_deferred: Callable[[], TrainingResult] | None = None
    manual: Model | None = None
    imported_samples: Sequence[Scene] = ()
    proxy_samples: Sequence[Scene] = ()
    opened_scale: PixelScale | None = None
    features: FeatureReuse = field(default_factory=FeatureReuse)

    @property
    def stored_samples(self) -> list[Scene]:
        """The imported samples, followed by the proxy samples."""
        return [*self.imported_samples, *self.proxy_samples]

    def get_scale(self) -> PixelScale | None:
        """Return the scale of an opened model, or else that of the imported samples."""
        provenances = (sample.provenance for sample in self.imported_samples if sample.provenance)
        scales = (
            PixelScale(provenance.reduction, provenance.resolution) for provenance in provenances
        )
        return self.opened_scale or next(scales, None)
