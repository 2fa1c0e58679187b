"""A scene: one window of an image in memory, with its valid mask and its annotations."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
lazy from scipy import ndimage

from napari_mrfseg._typing import Array, Floats, Mask
from napari_mrfseg.arrays.cells import CELL_SIZE, FEATURE_RADIUS, compute_cell_means, get_cell_shape
from napari_mrfseg.arrays.sparse import SparsePaint
from napari_mrfseg.arrays.subsampling import sample_indices, subsample
from napari_mrfseg.arrays.windows import Window
from napari_mrfseg.images.windowed_image import WindowedImage
from napari_mrfseg.preprocessing.border.geometry import Border
from napari_mrfseg.preprocessing.illumination.correction import IlluminationCorrection
from napari_mrfseg.preprocessing.provenance import SampleProvenance
from napari_mrfseg.validation import validate_class_count

type PixelSelection = tuple[Scene, Array]  # a scene, and the flat indices of some of its pixels


@dataclass(frozen=True, eq=False)
class Scene:
    """An immutable window of an image, or a stored sample of a model.

    Attributes
    ----------
    pixels : ndarray of shape (rows, cols, bands)
    valid : ndarray of bool, shape (rows, cols)
    annotations : integer ndarray of shape (rows, cols)
        Texture IDs; 0 marks unannotated pixels.
    origin : tuple of int
        The row and column of the first pixel in `source_image`.
    source_image : WindowedImage or None
    provenance : SampleProvenance or None
        Set for a stored sample, which has no `source_image`.
    border : Border or None
        The scan border that preprocessing has excluded from `valid`.
    illumination : IlluminationCorrection or None
        The correction that preprocessing has applied to `pixels`.
    """

    pixels: Array
    valid: Mask
    annotations: Array
    origin: tuple[int, int] = (0, 0)
    source_image: WindowedImage | None = None
    provenance: SampleProvenance | None = None
    border: Border | None = None
    illumination: IlluminationCorrection | None = None

    @classmethod
    def from_image(cls, image: WindowedImage) -> Scene:
        """Read all of `image`."""
        pixels, valid = image.read_all()
        return cls(pixels, valid, image.annotations[image.full_window], source_image=image)

    @classmethod
    def from_window(
        cls, image: WindowedImage, window: Window, *, block: tuple[int, int] | None = None
    ) -> Scene:
        """Read a window of `image`, with all annotations or with those of one `block`."""
        annotations = image.annotations
        if block is not None:
            blocks = {block: annotations.blocks[block]}
            annotations = SparsePaint(image.shape, annotations.dtype, blocks)
        pixels, valid = image.read(window)
        origin = window[0].start, window[1].start
        return cls(pixels, valid, annotations[window], origin=origin, source_image=image)

    @property
    def shape(self) -> tuple[int, int]:
        """(rows, cols)."""
        return self.valid.shape[0], self.valid.shape[1]

    @property
    def band_count(self) -> int:
        """The size of the last axis of `pixels`."""
        return int(self.pixels.shape[2])

    @property
    def band_names(self) -> tuple[str | None, ...]:
        """One per band, and None where a band has no meaningful name."""
        return (self.provenance or self.image).band_names or (None,) * self.band_count

    @property
    def is_corrected(self) -> bool:
        """Whether an illumination correction has changed `pixels`."""
        return self.illumination is not None and self.illumination.changes_pixels

    @cached_property
    def image(self) -> WindowedImage:
        """The image that the scene is all or part of."""
        if self.source_image:
            return self.source_image
        return WindowedImage.from_arrays(self.pixels, self.valid, self.annotations)

    @cached_property
    def annotated_indices(self) -> dict[int, Array]:
        """By texture ID, the flat indices of the valid annotated pixels, which may be none."""
        flat_indices = np.flatnonzero(self.annotations != 0)
        values = self.annotations.ravel()[flat_indices]
        is_valid = self.valid.ravel()[flat_indices]
        texture_ids = np.unique(values).tolist()
        validate_class_count(len(texture_ids))
        return {i: flat_indices[(values == i) & is_valid] for i in texture_ids}

    @cached_property
    def cell_weights(self) -> Floats:
        """The fraction of each cell's pixels that are valid."""
        if self.valid.all():
            return np.ones(get_cell_shape(self.shape), np.float32)
        return np.asarray(compute_cell_means(self.valid[None])[0])

    @cached_property
    def stroke_ids(self) -> Array:
        """For each cell, the ID of its connected component of annotated cells, or 0."""
        is_annotated = self.get_annotated_cells(self.annotated_indices).any(axis=0)
        return np.asarray(ndimage.label(is_annotated, np.ones((3, 3)))[0])

    def match_bands(self, image: WindowedImage) -> WindowedImage:
        """Return `image` with the bands of this stored sample, in their order and units."""
        image = image.select_bands(self.band_names)
        has_raw_values = self.provenance and self.provenance.has_raw_values
        return image.restore_raw_values() if has_raw_values else image

    def replace_arrays(self, pixels: Array, valid: Mask, annotations: Array | None = None) -> Scene:
        """Return a copy with other arrays for the same window."""
        annotations = self.annotations if annotations is None else annotations
        return replace(self, pixels=pixels, valid=valid, annotations=annotations)

    def select_textures(self, texture_ids: Iterable[int]) -> Scene:
        """Return a copy with only the annotations of `texture_ids`."""
        is_selected = np.isin(self.annotations, list(texture_ids))
        return replace(self, annotations=self.annotations * is_selected)

    def sample_valid_indices(self, count: int) -> Array:
        """Return the flat indices of up to `count` evenly spread valid pixels."""
        if self.valid.all():
            return sample_indices(self.valid.size, count)
        return subsample(np.flatnonzero(self.valid), count)

    def get_pixels(self, flat_indices: Array) -> Array:
        """Return an array of shape (len(flat_indices), bands)."""
        return np.asarray(self.pixels[np.divmod(flat_indices, self.shape[1])])

    def get_cell_coordinates(self, flat_indices: Array) -> tuple[Array, Array]:
        """Return the rows and the columns of the cells that contain the pixels `flat_indices`."""
        rows, cols = np.divmod(flat_indices, self.shape[1])
        return rows // CELL_SIZE, cols // CELL_SIZE

    def get_cell_indices(self, flat_indices: Array) -> Array:
        """Return the flat indices of the cells that contain the pixels `flat_indices`."""
        rows, cols = self.get_cell_coordinates(flat_indices)
        return np.asarray(rows * get_cell_shape(self.shape)[1] + cols)

    def get_annotated_cells(self, texture_ids: Iterable[int]) -> Mask:
        """Return which cells contain an annotation, as (textures, cell rows, cell cols).

        `texture_ids` must include every annotated texture.
        """
        ordered_ids = list(texture_ids)
        cells = np.zeros((len(ordered_ids), *get_cell_shape(self.shape)), bool)
        for texture_id, flat_indices in self.annotated_indices.items():
            cells[ordered_ids.index(texture_id)][self.get_cell_coordinates(flat_indices)] = True
        return cells

    def extract_samples(self) -> list[Scene]:
        """Copy the windows around the annotations, which are all that retraining needs."""
        block_size = FEATURE_RADIUS
        annotated_blocks = np.zeros([-(-size // block_size) for size in self.shape], bool)
        for flat_indices in self.annotated_indices.values():
            rows, cols = np.divmod(flat_indices, self.shape[1])
            annotated_blocks[rows // block_size, cols // block_size] = True
        groups, _ = ndimage.label(ndimage.binary_dilation(annotated_blocks, np.ones((3, 3))))
        provenance = self.provenance or self._create_provenance()
        samples = []
        for group_id, blocks in enumerate(ndimage.find_objects(groups), 1):
            window = tuple(slice(s.start * block_size, s.stop * block_size) for s in blocks)
            valid = self.valid[window].copy()
            height, width = valid.shape
            # The bounding boxes of two groups may overlap.
            in_group = (groups[blocks] == group_id).repeat(block_size, 0).repeat(block_size, 1)
            annotations = self.annotations[window] * (in_group[:height, :width] & valid)
            pixels = self.pixels[window].copy()
            pixels[~valid] = 0  # what the user masked out is not stored
            top = provenance.origin[0] + int(window[0].start)
            left = provenance.origin[1] + int(window[1].start)
            sample_provenance = replace(provenance, origin=(top, left))
            samples.append(Scene(pixels, valid, annotations, provenance=sample_provenance))
        return samples

    def _create_provenance(self) -> SampleProvenance:
        return SampleProvenance(
            origin=self.origin,
            shape=self.image.shape,
            reduction=self.image.reduction,
            resolution=self.image.resolution,
            illumination=self.illumination,
            band_names=self.band_names,
            has_raw_values=self.image.has_raw_values,
        )


def get_annotated_ids(scenes: Iterable[Scene]) -> list[int]:
    """Return the IDs of the textures that are annotated in any scene, in ascending order."""
    return sorted({texture_id for scene in scenes for texture_id in scene.annotated_indices})


def count_annotated_pixels(scenes: Iterable[Scene], texture_id: int) -> int:
    """Return the number of valid pixels that are annotated with `texture_id`."""
    return sum(len(scene.annotated_indices.get(texture_id, ())) for scene in scenes)


def sample_annotated_pixels(
    scenes: Sequence[Scene], texture_id: int, count: int
) -> list[PixelSelection]:
    """Select up to about `count` pixels of a texture, in proportion to each scene's annotations."""
    total_count = count_annotated_pixels(scenes, texture_id)
    selections = []
    for scene in scenes:
        flat_indices = scene.annotated_indices.get(texture_id)
        if flat_indices is not None and len(flat_indices):
            scene_count = -(-count * len(flat_indices) // total_count)
            selections.append((scene, subsample(flat_indices, scene_count)))
    return selections


def sample_valid_pixels(scenes: Sequence[Scene], count: int) -> list[PixelSelection]:
    """Select up to about `count` valid pixels, equally many from each scene."""
    return [(scene, scene.sample_valid_indices(-(-count // len(scenes)))) for scene in scenes]


def read_selected_pixels(selections: Iterable[PixelSelection]) -> Array:
    """Return the values of all selected pixels, of shape (pixels, bands)."""
    return np.concatenate([scene.get_pixels(flat_indices) for scene, flat_indices in selections])
