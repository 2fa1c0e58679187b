"""Carkacioglu and Yarman-Vural's experiment: 30 textures in ten families of three.

The paper gives no parameters, so these are our own, chosen to match the textures that it describes.
"""

from typing import NamedTuple

import numpy as np

from napari_mrfseg._typing import Array, Bytes
from napari_mrfseg.fields.field import EIGHT_NEIGHBOURS, Field
from napari_mrfseg.fields.synthesis import draw
from napari_mrfseg.validation import validate_seed

TEXTURE_SIZE = 64
GAP_SIZE = 16
TEXTURES_PER_ROW = 6
BACKGROUND_VALUE = 128
SWEEP_COUNT = 60
STRENGTH_FACTORS = (0.9, 1.0, 1.1)  # one per member of a family
# Neighbourhoods of orders 1 to 4 are the first 2, 4, 6 and 10 of these.
OFFSETS = (*EIGHT_NEIGHBOURS, (0, 2), (2, 0), (1, 2), (2, 1), (1, -2), (2, -1))


class TextureFamily(NamedTuple):
    """The parameters of a Potts or auto-binomial field. `strengths` follow `OFFSETS`."""

    name: str
    level_count: int
    strengths: tuple[float, ...]
    is_binomial: bool = False

    def create_field(self, strength_factor: float) -> Field:
        """Create the member whose strengths are multiplied by `strength_factor`."""
        strengths = strength_factor * np.array(self.strengths)
        offsets = OFFSETS[: len(strengths)]
        if not self.is_binomial:
            return Field.potts(self.level_count, strengths, offsets)
        bias = -(self.level_count - 1) * strengths.sum()  # centres the levels
        return Field.auto_binomial(self.level_count, bias=bias, strength=strengths, offsets=offsets)


FAMILIES = (
    TextureFamily("horizontal streaks", 2, (2.0, 0.1)),
    TextureFamily("vertical streaks", 2, (0.1, 2.0)),
    TextureFamily("chequers", 2, (-1.0, -1.0)),
    TextureFamily("falling streaks", 2, (0, 0, 2.0, 0)),
    TextureFamily("rising streaks", 2, (0, 0, 0, 2.0)),
    TextureFamily("maze", 2, (1.6, 1.6, -0.8, -0.8, 0.1, 0.1)),
    TextureFamily("grey grain", 8, (0.1, 0.1), is_binomial=True),
    TextureFamily("grey patches", 4, (0.6, 0.6, 0.6, 0.6)),
    TextureFamily("grey steep grain", 4, (0, 0.9, 0.9, -0.2, -0.2, 0, 0, 0.6, 0, 0)),
    TextureFamily("grey shallow grain", 4, (0.9, 0, -0.2, 0.9, 0, -0.2, 0, 0, 0.6, 0)),
)


class TextureSheet(NamedTuple):
    """All textures in one image."""

    image: Bytes
    regions: Bytes  # labels from 1 to 30, in the order of the families
    boxes: Array  # (30, 4, 2): the corners of a rectangle on each texture
    families: list[str]  # the name of each texture's family


def create_sheet(seed: int = 0) -> TextureSheet:
    """Draw the textures, and arrange them with two families in each row."""
    members = [(family, factor) for family in FAMILIES for factor in STRENGTH_FACTORS]
    seeds = np.random.default_rng(validate_seed(seed)).integers(2**31, size=len(members)).tolist()
    spacing = TEXTURE_SIZE + GAP_SIZE
    row_count = len(members) // TEXTURES_PER_ROW
    shape = row_count * spacing + GAP_SIZE, TEXTURES_PER_ROW * spacing + GAP_SIZE
    image = np.full(shape, BACKGROUND_VALUE, np.uint8)
    regions = np.zeros_like(image)
    corners = TEXTURE_SIZE * np.array([(0, 0), (0, 1), (1, 1), (1, 0)]) - 0.5
    boxes = []
    for index, (family, factor) in enumerate(members):
        row, col = divmod(index, TEXTURES_PER_ROW)
        top = GAP_SIZE + spacing * row
        left = GAP_SIZE + spacing * col
        field = family.create_field(factor)
        levels = draw(field, (TEXTURE_SIZE, TEXTURE_SIZE), seed=seeds[index], sweeps=SWEEP_COUNT)
        window = np.s_[top : top + TEXTURE_SIZE, left : left + TEXTURE_SIZE]
        image[window] = np.linspace(0, 255, family.level_count).round()[levels]
        regions[window] = index + 1
        boxes.append(corners + np.array([top, left]))
    return TextureSheet(
        image=image,
        regions=regions,
        boxes=np.array(boxes),
        families=[family.name for family, _ in members],
    )
