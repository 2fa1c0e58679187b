"""Masks are aligned with photos that have an EXIF orientation."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image, ImageOps

from napari_mrfseg import InputError, Raster, read_samples

RGB = np.random.default_rng(0).integers(1, 255, (40, 50, 3), np.uint8)
LABELS = RGB[..., 0] % 3
ORIENTATION_TAG = 0x0112


def write_rotated_photo(directory, orientation, width=50):
    """Write a photo with an orientation tag, and its mask as an image editor exports it."""
    mask = Image.fromarray(LABELS[:, :width])
    mask.getexif()[ORIENTATION_TAG] = orientation
    Image.fromarray(RGB[:, :width]).save(directory / "a.jpg", exif=mask.getexif())
    Image.fromarray(np.asarray(ImageOps.exif_transpose(mask))).save(directory / "mask.png")
    return Raster(directory / "a.jpg")


@pytest.mark.parametrize("orientation", [1, 5, 6, 7, 8])
def test_mask_on_the_displayed_grid_is_aligned(tmp_path, orientation):
    photo = write_rotated_photo(tmp_path, orientation)
    annotations = read_samples(tmp_path / "mask.png", photo).paint
    assert_array_equal(annotations[3:30, 7:48], LABELS[3:30, 7:48])


def test_mask_on_the_stored_grid_is_not_rotated(tmp_path):
    photo = write_rotated_photo(tmp_path, 6)
    Image.fromarray(LABELS).save(tmp_path / "mask.png")
    assert_array_equal(read_samples(tmp_path / "mask.png", photo).paint, LABELS)


@pytest.mark.parametrize(("orientation", "width"), [(2, 50), (3, 50), (4, 50), (6, 40)])
def test_ambiguous_mask_orientation_is_rejected(tmp_path, orientation, width):
    photo = write_rotated_photo(tmp_path, orientation, width)
    with pytest.raises(InputError, match=f"EXIF orientation {orientation}"):
        read_samples(tmp_path / "mask.png", photo)
