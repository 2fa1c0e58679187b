"""Validation of scalar arguments, and the limits on input size."""

import math
from numbers import Integral, Real

import psutil

from napari_mrfseg.errors import InputError

MAX_CLASSES = 64
MAX_BANDS = 512
MAX_CLASS_ID = 2**32 - 1
MAX_SEED = 2**63 - 1
MIN_CLASS_PIXELS = 16
WORKING_BYTES_PER_PIXEL = 92  # excluding the arrays that have a value per class


def validate_integer(name: str, value: object, low: int, high: int) -> int:
    """Return `value`, or raise `InputError` unless it is an integer from `low` to `high`."""
    if not isinstance(value, Integral) or not low <= int(value) <= high:
        raise InputError(f"{name} is {value!r}. Give an integer from {low} to {high}.")
    return int(value)


def validate_real(name: str, value: object, low: float, high: float = math.inf) -> float:
    """Return `value`, or raise `InputError` unless it is a number from `low` to `high`."""
    if not isinstance(value, Real) or not low <= float(value) <= high:
        allowed = f"from {low:g} to {high:g}" if high < math.inf else f"of {low:g} or more"
        raise InputError(f"{name} is {value!r}. Give a number {allowed}.")
    return float(value)


def validate_seed(seed: object) -> int:
    """Return `seed`, or raise `InputError` unless it is an integer from 0 to `MAX_SEED`."""
    return validate_integer("seed", seed, 0, MAX_SEED)


def validate_class_id(class_id: object) -> int:
    """Return `class_id`, or raise `InputError` unless it is an integer from 1 to `MAX_CLASS_ID`."""
    return validate_integer("A class number", class_id, 1, MAX_CLASS_ID)


def validate_class_count(count: int) -> None:
    """Raise `InputError` if `count` exceeds `MAX_CLASSES`."""
    if count > MAX_CLASSES:
        raise InputError(
            f"The samples hold {count} classes and the limit is {MAX_CLASSES}. Merge some, and "
            "store strokes in a lossless format: JPEG compression and resizing add new values."
        )


def validate_memory(shape: tuple[int, ...], bytes_per_pixel: float) -> None:
    """Raise `InputError` if processing an image of `shape` needs more memory than is available."""
    required_bytes = shape[0] * shape[1] * bytes_per_pixel
    available_bytes = psutil.virtual_memory().available
    if required_bytes > available_bytes:
        raise InputError(
            f"An image of {format_shape(shape)} needs about {required_bytes / 1e9:,.1f} GB of "
            f"memory, and {available_bytes / 1e9:.1f} GB is free. Crop it or reduce its resolution."
        )


def format_shape(shape: tuple[int, ...]) -> str:
    """Return the rows and columns of `shape` as text, such as "90 × 150 pixels"."""
    return " × ".join(str(size) for size in shape[:2]) + " pixels"
