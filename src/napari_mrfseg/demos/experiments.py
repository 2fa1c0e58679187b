"""The two synthetic experiments of Kovtun's paper. The third uses the sample airphoto."""

from functools import cache
from typing import NamedTuple

import numpy as np
import skimage.data
from numpy.lib.stride_tricks import sliding_window_view

from napari_mrfseg._typing import Array, Bytes
from napari_mrfseg.fields.field import EIGHT_NEIGHBOURS, Field
from napari_mrfseg.fields.learning import list_candidate_offsets
from napari_mrfseg.fields.palette import Palette
from napari_mrfseg.fields.stochastic_approximation import THOROUGH_SWEEP_COUNT, approximate_field
from napari_mrfseg.fields.synthesis import draw
from napari_mrfseg.inference.result import Result
from napari_mrfseg.inference.sampling import compose, synthesize
from napari_mrfseg.io.png import colourise_labels
from napari_mrfseg.legend import LegendEntry
from napari_mrfseg.segmentation.model import Model
from napari_mrfseg.threads import ThreadPool

IMAGE_SHAPE = (256, 256)
CONFIDENCE_THRESHOLD = 0.95  # the paper shows less confident pixels in black
SEEDS_PER_EXPERIMENT = 4  # one for the labels, and one for each texture

# The label field, which draws large round patches.
LABEL_STRENGTH = 0.4
LABEL_RADIUS = 2
LABEL_SWEEP_COUNT = 300

# Training on photographs.
PALETTE_SAMPLE_STEP = 31
TRAINING_WINDOW_SHAPE = (17, 17)
TRAINING_OFFSET_COUNT = 8


class Experiment(NamedTuple):
    """A model, one draw of each texture, the true labels, and the image composed from them."""

    model: Model
    legend: dict[int, LegendEntry]
    textures: dict[int, Array]
    truth: Bytes
    image: Array

    def create_panels(self, result: Result) -> dict[str, Bytes]:
        """Return the panels of the paper's figure, by title."""
        return {
            **{self.legend[texture_id].name: image for texture_id, image in self.textures.items()},
            "True labelling": colourise_labels(self.truth, self.legend),
            "Input": self.image,
            "Restored": render_confident_labels(result, self.legend),
        }


def render_confident_labels(result: Result, legend: dict[int, LegendEntry]) -> Bytes:
    """Return the labels as an RGB image, in black below `CONFIDENCE_THRESHOLD`."""
    return colourise_labels(result.labels * (result.confidence >= CONFIDENCE_THRESHOLD), legend)


def create_potts_experiment(seed: int = 0) -> Experiment:
    """Create experiment 1: two Potts textures with the same, uniform histogram."""
    fields = [
        Field.potts(4, [1.6, -0.4, 0, 0], EIGHT_NEIGHBOURS),
        Field.potts(4, [0, 0, -0.4, 1.6], EIGHT_NEIGHBOURS),
    ]
    grey_values = np.array([30, 95, 160, 225], np.uint8)
    model = Model.from_fields(fields, _create_label_field(len(fields)), values=grey_values)
    return _draw_experiment(model, ["Level streaks", "Slanted streaks"], seed=seed, sweeps=None)


def create_photograph_experiment(seed: int = 0) -> Experiment:
    """Create experiment 2: three fields trained on photographs from scikit-image."""
    names = ["Brick", "Grass", "Gravel"]
    return _draw_experiment(_train_on_photographs(), names, seed=seed, sweeps=THOROUGH_SWEEP_COUNT)


@cache
def _train_on_photographs() -> Model:
    photos = np.stack([skimage.data.brick(), skimage.data.grass(), skimage.data.gravel()])
    photos = photos[:, ::2, ::2]
    palette = Palette.fit(photos.reshape(-1, 1)[::PALETTE_SAMPLE_STEP])

    def train_field(levels: Bytes) -> Field:
        windows = sliding_window_view(levels, TRAINING_WINDOW_SHAPE)[::2, ::2]
        windows = windows.reshape(-1, *TRAINING_WINDOW_SHAPE)
        return approximate_field(windows, len(palette.values), TRAINING_OFFSET_COUNT)

    quantised_photos = palette.quantise(palette.compute_components(photos[..., None]))
    fields = ThreadPool().map(train_field, quantised_photos)
    return Model.from_fields(fields, _create_label_field(len(fields)), values=palette.values)


def _create_label_field(texture_count: int) -> Field:
    return Field.potts(texture_count, LABEL_STRENGTH, list_candidate_offsets(LABEL_RADIUS))


def _draw_experiment(
    model: Model, names: list[str], *, seed: int, sweeps: int | None
) -> Experiment:
    assert model.label_field is not None
    first_seed = SEEDS_PER_EXPERIMENT * seed
    truth = 1 + draw(model.label_field, IMAGE_SHAPE, seed=first_seed, sweeps=LABEL_SWEEP_COUNT)
    textures = {
        texture_id: synthesize(
            model, texture_id, IMAGE_SHAPE, seed=first_seed + texture_id, sweeps=sweeps
        )
        for texture_id in model.fields
    }
    legend = {
        texture_id: LegendEntry.from_class_id(texture_id)._replace(name=name)
        for texture_id, name in enumerate(names, 1)
    }
    return Experiment(
        model=model,
        legend=legend,
        textures=textures,
        truth=truth.astype(np.uint8),
        image=compose(textures, truth),
    )
