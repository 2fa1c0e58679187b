"""Selecting bands by number, and matching the bands of two images by name."""

from collections.abc import Sequence

from napari_mrfseg.errors import InputError

type BandNames = Sequence[str | None]

# Normalised names that say which part of the spectrum a band holds.
SPECTRAL_NAMES = frozenset({"red", "green", "blue", "nir", "rededge"})
MAX_LISTED_BANDS = 8


def get_band_indices(numbers: Sequence[int], requested: Sequence[int] | None) -> list[int]:
    """Return the indices of the `requested` band numbers among `numbers`; for None, all."""
    if requested is not None and not (len(requested) and set(requested) <= set(numbers)):
        raise InputError(
            f"Bands {_format_list(requested)} were asked for and the image has "
            f"{_format_list(sorted(numbers))}. Pick among those."
        )
    return [numbers.index(number) for number in dict.fromkeys(requested or numbers)]


def match_bands(expected: BandNames, actual: BandNames) -> list[int]:
    """Return the index in `actual` of each band in `expected`.

    Bands of equal names are paired first, and the remaining ones in order.

    Raises
    ------
    InputError
        If the remaining bands differ in number, or are named as different parts of the spectrum.
    """
    indices = {
        position: actual.index(name)
        for position, name in enumerate(expected)
        if name is not None and expected.count(name) == actual.count(name) == 1
    }
    unmatched = [position for position in range(len(expected)) if position not in indices]
    unused = sorted(set(range(len(actual))) - set(indices.values()))
    if unmatched and len(unmatched) != len(unused):
        raise InputError(
            f"The image has {len(actual)} band(s) and the model was learnt on {len(expected)}. "
            "Use the same bands, or learn from samples on this image."
        )
    for position, index in zip(unmatched, unused, strict=False):
        names = {expected[position], actual[index]}
        if len(names) == 2 and names <= SPECTRAL_NAMES:
            raise InputError(
                f"The model was learnt on the bands {_format_list(expected)}, and the image has "
                f"{_format_list(actual)}. Use an image with a {expected[position]} band, or "
                "correct the band descriptions in its file."
            )
        indices[position] = index
    return [indices[position] for position in range(len(expected))]


def _format_list(items: Sequence[object]) -> str:
    texts = ["unnamed" if item is None else str(item) for item in items]
    if len(texts) > MAX_LISTED_BANDS:
        return f"[{', '.join(texts[:3])}, ..., {texts[-1]}] ({len(texts)} bands)"
    return f"[{', '.join(texts)}]"
