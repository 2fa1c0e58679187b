"""Band names: choosing one from a file's metadata, and comparing names between images."""

import re
import unicodedata

# Names that software generates, after normalisation. "B4" is not one: it names a sensor's band.
_PLACEHOLDER = re.compile(r"(band|layer|channel|undefined|unknown|gr[ae]y|alpha|palette)?\d*")
_SYNONYMS = {
    "r": "red",
    "g": "green",
    "b": "blue",
    "n": "nir",
    "ir": "nir",
    "infrared": "nir",
    "nearir": "nir",
    "nearinfrared": "nir",
    "re": "rededge",
}


def normalise_band_name(name: str) -> str | None:
    """Return the key by which a band is matched between images.

    Parameters
    ----------
    name : str
        A value of ``Raster.bands`` or of a layer snapshot's ``bands``.

    Returns
    -------
    str or None
        The name without case, spacing and punctuation, with synonyms merged: "Near-Infrared"
        and "NIR" both give "nir". None for a placeholder such as "band 4" or "grey", which does
        not identify the band. Two bands of one image can have the same key.
    """
    key = re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold())
    if _PLACEHOLDER.fullmatch(key):
        return None
    key = key.removeprefix("band").removesuffix("band") if key.isalpha() else key
    return _SYNONYMS.get(key, key)


def choose_band_name(number: int, description: str | None, interpretation: str) -> str:
    """Return the description, else the colour interpretation, else the placeholder "band N"."""
    for name in (description or "", interpretation):
        if normalise_band_name(name):
            return name.strip()
    return f"band {number}"
