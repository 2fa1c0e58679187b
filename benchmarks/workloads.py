"""Synthetic GeoTIFFs of any size, band count and class count, with annotations and regions."""

from typing import NamedTuple

import numpy as np
import rasterio
from PIL import Image
from skimage import data

PATCH_SIZE = 128  # pixels, of each patch of one class in the ground truth
REGION_SIZE = 96  # pixels, of each square that the similarity features compare
REGION_SPACING = 256
REGION_OFFSET = 16
BRUSHES = {"strokes": (8, 8, 80), "dabs": (2, 12, 12)}  # count per class, height, width
NOISE_AMPLITUDE = 6
UINT16_SCALE = 40
GEOTIFF_PROFILE = {
    "tiled": True,
    "compress": "deflate",
    "zlevel": 1,
    "crs": "EPSG:32612",
    "transform": rasterio.Affine(0.1, 0, 5e5, 0, -0.1, 49e5),
}


class Workload(NamedTuple):
    size: int  # pixels per side
    band_count: int = 3  # images with more than three bands are 16-bit
    class_count: int = 4
    annotation_style: str = "strokes"  # a key of BRUSHES, or "full" for every pixel

    def __str__(self):
        bands = {1: "grey", 3: "RGB"}.get(self.band_count, f"{self.band_count} bands of 16 bits")
        return f"{self.size}² {bands}, {self.class_count} classes, {self.annotation_style}"

    def get_region_origins(self):
        """Return the (top, left) of each region: one per REGION_SPACING², or four if small."""
        spacing = min(REGION_SPACING, self.size // 2)
        starts = range(REGION_OFFSET, self.size - REGION_SIZE, spacing)
        return [(top, left) for top in starts for left in starts]

    def write(self, directory):
        """Create `directory` with image.tif, strokes.png and regions.tif, and return it."""
        directory.mkdir(parents=True)
        rng = np.random.default_rng((self.size, self.band_count, self.class_count))
        truth = self._create_truth(rng)
        _write_geotiff(directory / "image.tif", self._create_image(truth, rng))
        _write_geotiff(directory / "regions.tif", self._create_regions())
        Image.fromarray(self._create_annotations(truth, rng)).save(directory / "strokes.png")
        return directory

    def _create_regions(self):
        regions = np.zeros((1, self.size, self.size), np.uint16)
        for region_id, (top, left) in enumerate(self.get_region_origins(), 1):
            regions[0, top : top + REGION_SIZE, left : left + REGION_SIZE] = region_id
        return regions

    def _create_truth(self, rng):
        """Return a grid of patches with sinusoidal boundaries, shared equally by the classes."""
        grid_size = max(self.size // PATCH_SIZE, int(np.ceil(np.sqrt(2 * self.class_count))))
        class_ids = rng.permutation(grid_size**2) % self.class_count + 1
        patches = class_ids.astype(np.uint8).reshape(grid_size, grid_size)
        positions = np.arange(self.size, dtype=np.float32) * grid_size / self.size
        warped = positions[:, None] + 0.2 * np.sin(5 * positions)
        rows = warped.clip(0, grid_size - 1).astype(np.uint8)
        return patches[rows, rows.T]

    def _create_image(self, truth, rng):
        """Return (bands, rows, cols) of three rotated and subsampled textures, in similar tints."""
        textures = (data.brick(), data.grass(), data.gravel())
        grey = np.empty(truth.shape, np.float32)
        for index in range(self.class_count):
            step = 1 + index // 6 % 3
            texture = np.rot90(textures[index % 3], index // 3)[::step, ::step]
            tiled = np.pad(texture, (0, self.size), "reflect")[: self.size, : self.size]
            in_class = truth == index + 1
            grey[in_class] = tiled[in_class]
        tints = rng.uniform(0.7, 1, (self.band_count, self.class_count + 1)).astype(np.float32)
        scale, dtype = (1, np.uint8) if self.band_count <= 3 else (UINT16_SCALE, np.uint16)
        bands = []
        for tint in tints:
            band = grey * tint[truth] + rng.random(grey.shape, np.float32) * NOISE_AMPLITUDE
            bands.append((band.clip(1, 255) * scale).astype(dtype))
        return np.stack(bands)

    def _create_annotations(self, truth, rng):
        if self.annotation_style == "full":
            return truth
        stroke_count, height, width = BRUSHES[self.annotation_style]
        annotations = np.zeros_like(truth)
        for class_id in range(1, self.class_count + 1):
            for index in rng.choice(np.flatnonzero(truth == class_id), stroke_count):
                row, col = divmod(index, self.size)
                window = np.s_[max(row - height, 0) : row + 1, max(col - width, 0) : col + 1]
                annotations[window][truth[window] == class_id] = class_id
        return annotations


def _write_geotiff(path, bands):
    count, height, width = bands.shape
    with rasterio.open(
        path, "w", count=count, height=height, width=width, dtype=bands.dtype, **GEOTIFF_PROFILE
    ) as dataset:
        dataset.write(bands)
