"""The layers that add prior knowledge or bands to one image."""

from dataclasses import dataclass, field
from typing import NamedTuple

from napari.layers import Image, Layer

from napari_mrfseg.gui.layers.viewport import snapshot_full_layer
from napari_mrfseg.images.layers import LayerSnapshot, take_snapshot


class PriorSnapshots(NamedTuple):
    """Snapshots of `PriorLayers`, which a worker may read."""

    excluded: LayerSnapshot | None
    earlier_map: LayerSnapshot | None
    probabilities: dict[int, LayerSnapshot]
    extra_bands: list[LayerSnapshot]


@dataclass
class PriorLayers:
    """The inputs of one image other than its pixels and its class samples.

    Attributes
    ----------
    excluded : Shapes or Labels or None
        The area that is neither trained on nor segmented.
    earlier_map : Labels or None
        A label image that is used as a prior.
    probabilities : dict
        The prior probabilities by class ID. They take precedence over `earlier_map`.
    extra_bands : list of Image
        The layers whose bands are appended to the image's.
    """

    excluded: Layer | None = None
    earlier_map: Layer | None = None
    probabilities: dict[int, Image] = field(default_factory=dict)
    extra_bands: list[Image] = field(default_factory=list)

    def get_layers(self) -> list[Layer]:
        """Return all layers that are set."""
        layers = self.excluded, self.earlier_map, *self.probabilities.values(), *self.extra_bands
        return [layer for layer in layers if layer is not None]

    def unregister_layer(self, layer: Layer) -> None:
        """Drop every reference to a removed `layer`."""
        if self.excluded is layer:
            self.excluded = None
        if self.earlier_map is layer:
            self.earlier_map = None
        self.probabilities = {
            class_id: prior for class_id, prior in self.probabilities.items() if prior is not layer
        }
        self.extra_bands = [band for band in self.extra_bands if band is not layer]

    def create_snapshot(self) -> PriorSnapshots:
        """Return the layers as they are now."""
        return PriorSnapshots(
            excluded=_snapshot_optional_layer(self.excluded),
            earlier_map=_snapshot_optional_layer(self.earlier_map),
            probabilities={
                class_id: snapshot_full_layer(layer)
                for class_id, layer in self.probabilities.items()
            },
            extra_bands=[take_snapshot(layer) for layer in self.extra_bands],
        )


def _snapshot_optional_layer(layer: Layer | None) -> LayerSnapshot | None:
    return None if layer is None else snapshot_full_layer(layer)
