"""The image and the position from which a stored sample was extracted."""

from dataclasses import dataclass
from typing import Annotated

from napari_mrfseg.preprocessing.illumination.correction import IlluminationCorrection
from napari_mrfseg.stored import Key


@dataclass(frozen=True, eq=False)
class SampleProvenance:
    """The source of a stored sample.

    Attributes
    ----------
    origin : tuple of int
        The row and column of the sample's first pixel in the downsampled image.
    shape : tuple of int
        The (rows, cols) of the downsampled image.
    reduction : int
        The factor by which the image was downsampled.
    resolution : float or None
        The size of a downsampled pixel in metres, if known.
    illumination : IlluminationCorrection or None
        The correction that was applied to the sample's pixels.
    band_names : tuple of str or None
    has_raw_values : bool
        Whether the scale and offset that the file declares were ignored, as in format version 1.
    """

    origin: Annotated[tuple[int, int], Key("origin")]
    shape: Annotated[tuple[int, int], Key("shape")]
    reduction: Annotated[int, Key("reduction")]
    resolution: Annotated[float | None, Key("resolution")]
    illumination: Annotated[IlluminationCorrection | None, Key("light")]
    band_names: Annotated[tuple[str | None, ...] | None, Key("band_names")] = None
    has_raw_values: Annotated[bool, Key("raw_values")] = True
