"""Simulated film scans: vignetting, grain, and a border."""

import io
import itertools

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

VIGNETTING_PROFILES = {  # from the squared radius, 1 in the corners, to a fraction of the loss
    "square": lambda r2: r2,
    "cos4": lambda r2: (1 - 1 / (1 + 0.29 * r2) ** 2) / (1 - 1 / 1.29**2),
    "late": lambda r2: r2**2,
    "cone": np.sqrt,
}


def apply_exposure(image, gamma=1.0, gain=1.0, corner_loss=0.0, profile="square", centre=(0, 0)):
    """Return `image`, of 0 to 255, as floats. The corners lose a fraction `corner_loss`."""
    rows = np.linspace(-1, 1, image.shape[0])[:, None] - centre[0]
    cols = np.linspace(-1, 1, image.shape[1]) - centre[1]
    gains = gain * (1 - corner_loss * VIGNETTING_PROFILES[profile]((rows**2 + cols**2) / 2))
    return 255 * (image / 255) ** gamma * (gains if image.ndim == 2 else gains[..., None])


def add_grain(values, rng, grain=0.0, correlation_sigma=0.0, by_level=False):
    """Add noise of standard deviation `grain`, optionally Poisson-like, and round to 8 bits."""
    noise = ndimage.gaussian_filter(rng.normal(size=values.shape), correlation_sigma)
    noise *= grain / noise.std() * (np.sqrt(values / 128) if by_level else 1)
    return np.rint(values + noise).clip(0, 255).astype(np.uint8)


def add_film_border(image, rng, widths, *, black=8, grain=3):
    """Put a greyscale `image` in a plain border of (top, bottom, left, right) pixels.

    Returns the scan, the frame mask, and the window that holds `image`.
    """
    top, bottom, left, right = widths
    padding = [(top, bottom), (left, right)]
    in_frame = np.pad(np.ones(image.shape, bool), padding)
    film = add_grain(np.full(in_frame.shape, float(black)), rng, grain)
    window = np.s_[top : top + image.shape[0], left : left + image.shape[1]]
    return np.where(in_frame, np.pad(image, padding), film), in_frame, window


def create_film_scan(
    image, rng, widths=(24, 36, 60, 28), *, margin=0, angle=0, film_level=25, grain=3, quality=90
):
    """Simulate a scanned frame of a greyscale `image`. Return the scan and the frame mask.

    The gate has rounded corners and eight fiducial marks. The film, of (top, bottom, left, right)
    `widths`, is unevenly fogged and carries instruments, text, clamps and a logo. A white scanner
    `margin` surrounds it. The scan is rotated by `angle` degrees, blurred and JPEG-compressed.
    """
    top, bottom, left, right = widths
    scene = np.pad(image, [(top, bottom), (left, right)], "reflect")
    bounds = left, top, left + image.shape[1] - 1, top + image.shape[0] - 1
    in_frame = _draw_gate(scene.shape, bounds)
    rows, cols = np.ogrid[-1 : 1 : scene.shape[0] * 1j, -1 : 1 : scene.shape[1] * 1j]
    fog = film_level + 14 * rows**2 + 6 * np.sin(2 * cols + rng.uniform(0, 6))
    scan = np.where(in_frame, scene, np.maximum(fog, _draw_data_strips(scene.shape, bounds)))
    surround = 248 if margin else film_level
    scan = np.pad(scan, margin, constant_values=surround)
    in_frame = np.pad(in_frame, margin)
    if angle:
        scan = ndimage.rotate(scan, angle, reshape=False, order=1, cval=surround)
        in_frame = ndimage.rotate(in_frame, angle, reshape=False, order=0)
    file = io.BytesIO()
    scan = add_grain(ndimage.gaussian_filter(scan, 0.7), rng, grain)
    Image.fromarray(scan).save(file, "JPEG", quality=quality)
    return np.array(Image.open(file)), in_frame


def _draw_gate(shape, bounds):
    left, top, right, bottom = bounds
    radius = min(right - left, bottom - top) // 36
    gate = Image.new("1", shape[::-1])
    draw = ImageDraw.Draw(gate)
    draw.rounded_rectangle(bounds, 2 * radius, fill=1)
    for corner in itertools.product(
        (left + radius, right - radius), (top + radius, bottom - radius)
    ):
        draw.circle(corner, 1.3 * radius, fill=0)
    x = (left + right) // 2
    y = (top + bottom) // 2
    for midpoint in ((x, top), (x, bottom), (left, y), (right, y)):
        draw.circle(midpoint, radius, fill=0)
    return np.array(gate)


def _draw_data_strips(shape, bounds):
    height, width = shape
    left, top, right, bottom = bounds
    strips = Image.new("L", (width, height))
    draw = ImageDraw.Draw(strips)
    for y in (0.3 * height, 0.5 * height, 0.7 * height):
        draw.circle((0.45 * left, y), 0.35 * left, fill=170)  # a clock or an altimeter
        draw.line((0.45 * left, y, 0.7 * left, y - 0.2 * left), fill=0, width=2)
        clamp = (right + width) / 2, y, width, y + 0.06 * height
        draw.rounded_rectangle(clamp, 4, fill=240)
    draw.text((0.3 * width, 0.2 * top), "12-6-57  1:20000  RUN 4  0217", 220, font_size=1 + top / 2)
    draw.rectangle((0, (bottom + height) / 2, 0.1 * width, height), fill=255)  # a logo
    return np.array(strips)


def create_farmland(shape, seed=0, forest_fraction=0.5):
    """Return dark, rough forest among bright, smooth fields as floats, and labels of 1 and 2."""
    rng = np.random.default_rng(seed)
    height, width = shape

    def create_noise(sigma, block_size=1):
        white_noise = rng.normal(size=[-(-size // block_size) for size in shape])
        noise = ndimage.gaussian_filter(white_noise, sigma, mode="wrap")
        return (noise / noise.std()).repeat(block_size, 0).repeat(block_size, 1)[:height, :width]

    layout = create_noise(1, 32)
    is_forest = layout < np.quantile(layout, forest_fraction) + 1e-9 * (forest_fraction == 1)
    forest = 85 + 17 * create_noise(2)
    fields = 160 + 4 * create_noise(2.5)
    image = np.where(is_forest, forest, fields) + 3 * create_noise(0.5, 32)
    return image.clip(0, 255), np.where(is_forest, 1, 2)
