"""The benchmarks' cases, read from a directory or synthesised, and simulated strokes.

A directory of cases holds `SET/NAME/{image.*, strokes.png, truth.png}`.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import tifffile
from PIL import Image
from scipy import ndimage
from skimage.draw import disk

STROKE_STYLES = ("brush", "one stroke", "thin lines", "rectangles", "imbalanced", "noisy")


class Case(NamedTuple):
    group: str
    name: str
    image: np.ndarray  # (rows, cols, bands)
    truth: np.ndarray
    strokes: np.ndarray


def read_cases(directory):
    for truth_path in sorted(Path(directory).glob("*/*/truth.png")):
        (path,) = truth_path.parent.glob("image.*")
        truth = np.array(Image.open(truth_path))
        image = tifffile.imread(path) if path.suffix == ".tif" else np.array(Image.open(path))
        if image.shape[:2] != truth.shape:
            image = np.moveaxis(image, 0, -1)
        strokes = np.array(Image.open(truth_path.with_name("strokes.png")))
        yield Case(*truth_path.parts[-3:-1], np.atleast_3d(image), truth, strokes)


def read_textures(directory):
    paths = sorted(Path(directory).glob("*.png"))
    return [np.array(Image.open(path).convert("L")) for path in paths]


def simulate_strokes(truth, style="brush", seed=0):
    """Simulate annotations. "brush" is four strokes per class, up to 100 px long and 11 px wide."""
    rng = np.random.default_rng(seed)
    strokes = np.zeros_like(truth)
    for class_id in np.unique(truth[truth > 0]):
        region = truth == class_id
        depth = ndimage.distance_transform_edt(region)
        radius = np.clip(np.quantile(depth[region], 0.6) - 1, 1.5, 5.5)
        interior = depth >= min(radius + 1, np.quantile(depth[region], 0.8))
        annotated = np.zeros_like(region)
        for _ in range(1 if style == "one stroke" else 4):
            paths = (_draw_random_path(interior & ~annotated, interior, rng) for _ in range(3))
            path = max(paths, key=len)
            if style == "rectangles":
                row, col = path[0]
                half = int(np.clip(depth[row, col] / 2**0.5, 2, 16))
                annotated[max(row - half, 0) : row + half, max(col - half, 0) : col + half] = True
                continue
            for row, col in path:
                if style == "thin lines":
                    annotated[row : row + 2, col : col + 2] = True
                else:
                    annotated[disk((row, col), radius, shape=truth.shape)] = True
        strokes[annotated & region] = class_id
    if style == "imbalanced":
        _enlarge_majority_class(strokes, truth)
    if style == "noisy":
        _add_label_noise(strokes, truth, rng)
    return strokes


def _draw_random_path(start_mask, interior, rng):
    starts = np.flatnonzero(start_mask if start_mask.any() else interior)
    position = np.array(np.divmod(rng.choice(starts), interior.shape[1]), float)
    path = [tuple(position.astype(int))]
    heading = rng.uniform(0, 2 * np.pi)
    curvature = rng.normal(0, 0.02)
    for _ in range(50):
        for turn in (0, 0.3, -0.3, 0.7, -0.7, *([1.5, -1.5, 3.1] if len(path) == 1 else [])):
            target = position + 2 * np.array([np.sin(heading + turn), np.cos(heading + turn)])
            is_in_image = (target >= 0).all() and (target < interior.shape).all()
            if is_in_image and interior[*target.astype(int)]:
                path += [tuple(((position + target) / 2).astype(int)), tuple(target.astype(int))]
                position = target
                heading = heading + turn + curvature + rng.normal(0, 0.03)
                break
        else:
            break
    return path


def _enlarge_majority_class(strokes, truth):
    """Annotate the largest class fifty times more than the least annotated one, or half of it."""
    class_id = np.bincount(truth[truth > 0]).argmax()
    areas = np.bincount(strokes[strokes > 0])
    pixels = np.flatnonzero(truth == class_id)
    distances = ndimage.distance_transform_edt(strokes != class_id).ravel()[pixels]
    pixel_count = min(50 * areas[areas > 0].min(), len(pixels) // 2)
    strokes.flat[pixels[np.argsort(distances)[:pixel_count]]] = class_id


def _add_label_noise(strokes, truth, rng):
    """Add discs across boundaries, until 5% of each class's annotations lie on other classes."""
    for class_id in np.unique(strokes[strokes > 0]):
        region = truth == class_id
        boundary = np.flatnonzero(ndimage.binary_dilation(region) & ~region & (truth > 0))
        distances = ndimage.distance_transform_edt(strokes != class_id).ravel()[boundary]
        for pixel in rng.permutation(boundary[np.argsort(distances)[:400]]):
            annotated = strokes == class_id
            if (annotated & ~region).sum() >= 0.05 * annotated.sum():
                break
            disc = disk(np.divmod(pixel, truth.shape[1]), 4.5, shape=truth.shape)
            strokes[disc] = np.where(strokes[disc] > 0, strokes[disc], class_id)


def create_mosaic(textures, seed, size=512):
    """Compose three to seven textures, each with the same mean, in regions with curved borders."""
    rng = np.random.default_rng(seed)
    indices = rng.permutation(len(textures))[: rng.integers(3, 8)]
    displacements = ndimage.gaussian_filter(rng.normal(0, 1500, (2, size, size)), (0, 30, 30))
    grid = np.indices((size, size)) + displacements
    centres = rng.uniform(0, size, (len(indices) + 3, 2, 1, 1))
    nearest = np.square(grid - centres).sum(axis=1).argmin(axis=0)
    truth = (nearest % len(indices) + 1).astype(np.uint8)
    image = np.zeros((size, size))
    for class_id, index in enumerate(indices, 1):
        texture = _tile_texture(textures[index], size)
        image[truth == class_id] = (texture - texture.mean() + 128)[truth == class_id]
    image = image.clip(0, 255).astype(np.uint8)[..., None]
    return Case("composed", f"mosaic {seed}", image, truth, simulate_strokes(truth, seed=seed))


def create_shrub_scene(textures, seed, cover, widths=(5, 20), grey=False, size=512):
    """Scatter darker discs over a lighter background, and annotate twelve of them."""
    rng = np.random.default_rng(seed)
    truth = np.ones((size, size), np.uint8)
    strokes = np.zeros((size, size), np.uint8)
    discs = []
    while (truth == 2).mean() < cover:
        discs.append((rng.uniform(0, size, 2), rng.uniform(*widths) / 2))
        truth[disk(*discs[-1], shape=truth.shape)] = 2
    for centre, radius in discs[:12]:
        strokes[disk(centre, max(radius - 1, 1.5), shape=truth.shape)] = 2
    strokes = np.where(strokes, strokes, simulate_strokes(truth, seed=seed) == 1).astype(np.uint8)
    tiles = [_tile_texture(textures[i], size) for i in rng.permutation(len(textures))[:2]]
    grass, shrub = ((tile - tile.mean()) / tile.std() * rng.uniform(10, 22) for tile in tiles)
    alpha = ndimage.gaussian_filter((truth == 2) / 1.0, 0.6)[..., None]
    grass_colour = np.array([150, 145, 105])
    shrub_colour = grass_colour - rng.uniform(0.6, 1.2) * np.array([55, 40, 35])
    image = (1 - alpha) * (grass[..., None] + grass_colour)
    image += alpha * (shrub[..., None] + shrub_colour)
    image = image.mean(axis=2, keepdims=True) if grey else image
    image = (image + rng.normal(0, 4, image.shape)).clip(0, 255).astype(np.uint8)
    name = f"{widths[0]}-{widths[1]} px at {cover:.0%}, {'grey' if grey else 'colour'}"
    return Case("shrubs", name, image, truth, strokes)


def _tile_texture(texture, size):
    return np.pad(texture / 1.0, [(0, size)] * 2, "reflect")[:size, :size]
