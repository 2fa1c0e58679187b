"""A cache of the arrays that training and inference both derive from a scene."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
lazy from scipy import ndimage

from napari_mrfseg._typing import Bytes, Floats
from napari_mrfseg.arrays.cells import STRIP_HEIGHT
from napari_mrfseg.features.filter_bank import FeatureMap, extract_features
from napari_mrfseg.fields.gibbs import ABSENT_LEVEL
from napari_mrfseg.fields.palette import Palette
from napari_mrfseg.preprocessing.pipeline import PreprocessingCache
from napari_mrfseg.preprocessing.scene import Scene
from napari_mrfseg.threads import ThreadPool


@dataclass(frozen=True, eq=False)
class QuantisedImage:
    """The pixels of a scene in the colour space of one palette.

    Attributes
    ----------
    palette : Palette
    components : ndarray of float32, shape (components, rows, cols)
        The principal components. Invalid pixels repeat the nearest valid pixel.
    levels : ndarray of uint8, shape (rows, cols)
        The palette level of each pixel; `ABSENT_LEVEL` on invalid pixels.
    """

    palette: Palette
    components: Floats
    levels: Bytes


class FeatureCache(PreprocessingCache):
    """Holds the quantised image and the features of each scene, for one palette at a time.

    An entry lasts as long as its scene. `threads` computes the entries.
    """

    def __init__(self, threads: ThreadPool) -> None:
        super().__init__()
        self.threads = threads
        self._quantised = WeakKeyDictionary[Scene, QuantisedImage]()
        self._features = WeakKeyDictionary[QuantisedImage, FeatureMap]()

    def __reduce__(self) -> tuple[type[FeatureCache], tuple[ThreadPool]]:
        """Pickle as an empty cache."""
        return FeatureCache, (self.threads,)

    def release_workers(self) -> None:
        """Let the idle worker threads end. A stored result would otherwise keep them alive."""
        self.threads = ThreadPool(self.threads.count)

    def quantise(self, scene: Scene, palette: Palette) -> QuantisedImage:
        """Return the colour components and the levels of `scene`."""
        quantised = self._quantised.get(scene)
        if quantised is None or quantised.palette is not palette:
            quantised = _quantise_scene(scene, palette, self.threads)
            self._quantised[scene] = quantised
        return quantised

    def get_features(self, scene: Scene, palette: Palette) -> FeatureMap:
        """Return the per-cell features of `scene`."""
        quantised = self.quantise(scene, palette)
        if quantised not in self._features:
            self._features[quantised] = extract_features(quantised.components, self.threads)
        return self._features[quantised]

    def copy_entry(self, scene: Scene, source: FeatureCache, source_scene: Scene) -> None:
        """Give `scene` the entry of `source_scene` in `source`. Their pixels must be equal."""
        if quantised := source._quantised.get(source_scene):
            self._quantised[scene] = quantised
            if features := source._features.get(quantised):
                self._features[quantised] = features


def _quantise_scene(scene: Scene, palette: Palette, threads: ThreadPool) -> QuantisedImage:
    components = np.empty((len(palette.axes), *scene.shape), np.float32)
    levels = np.empty(scene.shape, np.uint8)

    def quantise_strip(top: int, bottom: int) -> None:
        strip = palette.compute_components(scene.pixels[top:bottom])
        components[:, top:bottom] = strip
        levels[top:bottom] = palette.quantise(strip)

    strip_height = max(1, STRIP_HEIGHT * 8 // max(scene.band_count, 8))  # lower for many bands
    threads.map_ranges(quantise_strip, scene.shape[0], strip_height)
    if not scene.valid.all():
        invalid = ~scene.valid
        levels[invalid] = ABSENT_LEVEL
        rows, cols = ndimage.distance_transform_edt(
            invalid, return_distances=False, return_indices=True
        )
        nearest = components[:, rows[invalid], cols[invalid]] if scene.valid.any() else 0
        components[:, invalid] = nearest
    return QuantisedImage(palette, components, levels)
