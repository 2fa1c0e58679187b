"""Simulated grey scenes with small objects or thin roads, painted in several styles."""

import numpy as np
from cases import Case, simulate_strokes
from scipy import ndimage
from skimage.draw import disk

BACKGROUND = 1
OBJECT = 2
OTHER = 3  # a region of another cover, with no objects
DIAMETER_RANGES = ((5, 8), (5, 12), (5, 20), (8, 14), (14, 20), (12, 32))
ROAD_SHARE = 0.15
CROSSING_SHARE = 0.3
MIN_PAINTED_PIXELS = 16


def simulate_scenes(cases, textures, *, count, held_out, first_seed=0):
    """Yield `count` scenes, alternately on one of `textures` and on the ground of a photo.

    The scenes with `held_out` share no texture and no photo with the others.
    """
    photos = [case for case in cases if case.group != "mosaic"][int(held_out) :: 2]
    grounds = extract_backgrounds(photos, 256)
    textures = [texture for index, texture in enumerate(textures) if (index % 3 == 0) == held_out]
    scenes_per_layout = 2 if held_out else 4
    for index in range(count):
        if index % scenes_per_layout == 0:
            layout = simulate_layout(first_seed + index // scenes_per_layout)
        yield render_layout(
            layout, grounds if index % 2 else textures, textures, first_seed + index
        )


def extract_backgrounds(cases, side):
    """Return up to three grey windows of each photo that lie almost wholly in one class."""
    backgrounds = []
    for case in cases:
        grey = case.image[..., :3].mean(axis=2)
        windows = []
        for row, col in np.ndindex(*(np.array(grey.shape) - side) // (side // 2) + 1):
            window = np.s_[row * side // 2 :, col * side // 2 :]
            labels = case.truth[window][:side, :side]
            pixels = grey[window][:side, :side]
            if np.bincount(labels.ravel(), minlength=2)[1:].max() > 0.9 * side**2 and pixels.std():
                windows.append(pixels)
        backgrounds += windows[:: max(-(-len(windows) // 3), 1)]
    return backgrounds


def simulate_layout(seed, side=256):
    """Return a case with no image: object shape, size, cover and painting style follow `seed`."""
    rng = np.random.default_rng(seed)
    cover = np.exp(rng.uniform(np.log(0.03), np.log(0.35)))
    if rng.random() < ROAD_SHARE:
        name = "roads"
        objects, dabs = _draw_roads(rng, side, cover=min(cover, 0.12))
    else:
        diameters = DIAMETER_RANGES[rng.integers(len(DIAMETER_RANGES))]
        name = f"{diameters[0]}-{diameters[1]} px"
        objects, dabs = _draw_blobs(rng, side, cover=cover, diameters=diameters)
    regions = np.full((side, side), BACKGROUND, np.uint8)
    centre = rng.permutation([rng.uniform(0, side), rng.choice([0.1, 0.9]) * side])
    region = disk(centre, rng.uniform(0.15, 0.4) * side, shape=regions.shape)
    regions[region] = rng.choice([BACKGROUND, OBJECT, OTHER], p=[0.65, 0.1, 0.25])
    if (dabs & (regions == BACKGROUND)).sum() < max(MIN_PAINTED_PIXELS, dabs.sum() / 2):
        regions[:] = BACKGROUND
    dabs &= regions == BACKGROUND
    truth = np.where(objects & (regions == BACKGROUND), OBJECT, regions).astype(np.uint8)
    crossing = rng.random() < CROSSING_SHARE
    paintable = regions if crossing else truth
    strokes = simulate_strokes(paintable * (paintable != OBJECT), seed=seed)
    strokes[dabs] = OBJECT
    return Case("crossing strokes" if crossing else "clean strokes", name, None, truth, strokes)


def render_layout(layout, backgrounds, textures, seed):
    """Return `layout` with an image: textures, contrast, blur and noise follow `seed`."""
    rng = np.random.default_rng([seed, 1])
    side = len(layout.truth)
    background = _crop_standardised(backgrounds, rng, side) * rng.uniform(8, 22)
    contrast = rng.uniform(16, 60) * rng.choice([-1, -1, 1])
    foreground = _crop_standardised(textures, rng, side) * rng.uniform(3, 22) + contrast
    if rng.random() < 0.3:  # objects that take on the tone of the ground around them
        foreground += ndimage.gaussian_filter(background, 8)
    other = _crop_standardised(backgrounds, rng, side) * rng.uniform(4, 22)
    other += contrast * rng.uniform(-1, 1.5)
    alpha = ndimage.gaussian_filter((layout.truth == OBJECT) / 1.0, rng.uniform(0.5, 1.0))
    ground = np.where(layout.truth == OTHER, other, background)
    image = 128 + (1 - alpha) * ground + alpha * foreground
    image += rng.normal(0, rng.uniform(1, 6), image.shape)
    return layout._replace(image=image.clip(0, 255).astype(np.uint8)[..., None])


def measure_visibility(case):
    """Return d', the separation of object and background levels, at the best Gaussian blur."""
    objects = case.truth == OBJECT
    interior = ndimage.binary_erosion(objects)
    interior = interior if interior.sum() > objects.sum() / 4 else objects
    exterior = ~ndimage.binary_dilation(objects) & (case.truth == BACKGROUND)
    separations = []
    for sigma in (0.7, 1, 1.5, 2, 3):
        levels = ndimage.gaussian_filter(case.image[..., 0] / 1.0, sigma)
        deviation = np.sqrt((levels[interior].var() + levels[exterior].var()) / 2)
        separations.append(abs(levels[interior].mean() - levels[exterior].mean()) / deviation)
    return max(separations)


def _draw_blobs(rng, side, *, cover, diameters):
    objects = np.zeros((side, side), bool)
    strokes = np.zeros_like(objects)
    dab_count = rng.integers(4, 17)
    dab_scale = rng.choice([1, 1, 0.6])
    lobe_count = rng.choice([0, 3])
    object_count = 0
    while objects.mean() < cover or object_count < 2 * dab_count:
        centre = rng.uniform(0, side, 2)
        radius = rng.uniform(*diameters) / 2
        objects[disk(centre, radius, shape=objects.shape)] = True
        for offset in rng.normal(0, 0.4 * radius, (lobe_count, 2)):
            objects[disk(centre + offset, 0.6 * radius, shape=objects.shape)] = True
        if object_count < dab_count or strokes.sum() < MIN_PAINTED_PIXELS:
            strokes[disk(centre, max(dab_scale * (radius - 1), 1.5), shape=objects.shape)] = True
        object_count += 1
    return objects, strokes


def _draw_roads(rng, side, *, cover):
    objects = np.zeros((side, side), bool)
    strokes = np.zeros_like(objects)
    width = rng.uniform(2.5, 8)
    road_count = 0
    while objects.mean() < cover or road_count < 3:
        angle = rng.uniform(0, np.pi)
        rows, cols = np.indices(objects.shape) - rng.uniform(0.15, 0.85, (2, 1, 1)) * side
        along = rows * np.cos(angle) + cols * np.sin(angle)
        across = cols * np.cos(angle) - rows * np.sin(angle)
        distance = np.abs(across - rng.uniform(0, 15) * np.sin(along / 40))
        objects |= distance < width / 2
        if road_count < 3:
            strokes |= (distance < max(width / 2 - 1, 0.8)) & (np.abs(along) < 25)
        road_count += 1
    return objects, strokes


def _crop_standardised(images, rng, side):
    image = np.rot90(images[rng.integers(len(images))], rng.integers(4)) / 1.0
    image = np.pad(image, [(0, max(side - length, 0)) for length in image.shape], "reflect")
    top, left = (rng.integers(length - side + 1) for length in image.shape)
    window = image[top : top + side, left : left + side]
    return (window - window.mean()) / window.std()
