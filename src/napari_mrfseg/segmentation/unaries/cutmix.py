"""CutMix augmentation (Yun and others, 2019): a mosaic of labelled patches for self-training.

The surroundings of a stroke never vary, so the MLP would learn them as part of its class. In a
mosaic every class is adjacent to every other, and the boundaries are known exactly.
"""

from functools import cache

import numpy as np

from napari_mrfseg._typing import Array, Bytes, Floats
from napari_mrfseg.arrays.cells import CELL_SIZE

UNLABELLED = 255
# In pixels. The boundaries between the patches are sine waves.
MOSAIC_SIZE = 256
PATCH_SIZE = 24
WAVE_AMPLITUDE = 8
PIXELS_PER_RADIAN = 9


def create_mosaic(
    components: list[Floats], cell_labels: list[Bytes], centres: Array
) -> tuple[Floats, Bytes]:
    """Assemble a mosaic of patches from several images.

    Parameters
    ----------
    components : list of arrays of shape (components, rows, cols)
    cell_labels : list of arrays of shape (cell rows, cell cols)
        The texture index of each cell of each image, or `UNLABELLED`.
    centres : integer array of shape (get_patch_count(), 2)
        The image index and the flat cell index of the centre of each patch.

    Returns
    -------
    mosaic : ndarray of float32, shape (components, MOSAIC_SIZE, MOSAIC_SIZE)
    labels : ndarray of uint8, shape (MOSAIC_SIZE / CELL_SIZE, MOSAIC_SIZE / CELL_SIZE)
        `UNLABELLED` for cells whose central pixels have different labels.
    """
    patch_indices, (row_offsets, column_offsets) = _get_layout()
    mosaic = np.empty((len(components[0]), MOSAIC_SIZE**2), np.float32)
    labels = np.empty(MOSAIC_SIZE**2, np.uint8)
    image_indices, centre_cells = centres[patch_indices].T
    for index in np.unique(centres[:, 0]):
        pixels = np.flatnonzero(image_indices == index) if len(components) > 1 else slice(None)
        component_count, height, width = components[index].shape
        cell_width = cell_labels[index].shape[1]
        centre_rows, centre_cols = np.divmod(centre_cells[pixels], cell_width)
        rows = (centre_rows * CELL_SIZE + row_offsets[pixels]).clip(0, height - 1)
        cols = (centre_cols * CELL_SIZE + column_offsets[pixels]).clip(0, width - 1)
        source = components[index].reshape(component_count, -1)
        mosaic[:, pixels] = source.take(rows * width + cols, axis=1)
        labels[pixels] = cell_labels[index].take(rows // CELL_SIZE * cell_width + cols // CELL_SIZE)
    pixel_labels = labels.reshape(MOSAIC_SIZE, MOSAIC_SIZE)
    upper_left = pixel_labels[1::CELL_SIZE, 1::CELL_SIZE]
    lower_right = pixel_labels[2::CELL_SIZE, 2::CELL_SIZE]
    mosaic_labels = np.where(upper_left == lower_right, upper_left, np.uint8(UNLABELLED))
    return mosaic.reshape(-1, MOSAIC_SIZE, MOSAIC_SIZE), mosaic_labels


def get_patch_count() -> int:
    """Return the number of patches in a mosaic."""
    patch_indices, _ = _get_layout()
    return int(patch_indices.max()) + 1


@cache
def _get_layout() -> tuple[Array, Array]:
    """Return each pixel's patch index, and its (2, pixels) offsets from the patch's centre."""
    coordinates = np.indices((MOSAIC_SIZE, MOSAIC_SIZE), np.int32).reshape(2, -1)
    sines = np.sin(np.arange(MOSAIC_SIZE) / PIXELS_PER_RADIAN)
    displacements = (WAVE_AMPLITUDE + WAVE_AMPLITUDE * sines).astype(np.int32)
    patch_coordinates = (coordinates + displacements[coordinates[::-1]]) // PATCH_SIZE
    patch_centres = patch_coordinates * PATCH_SIZE + PATCH_SIZE // 2 - WAVE_AMPLITUDE
    patch_rows, patch_cols = patch_coordinates
    patch_indices = patch_rows * (patch_cols.max() + 1) + patch_cols
    return patch_indices, coordinates - patch_centres + CELL_SIZE // 2
