"""The choice between continuing a previous result and running afresh, for `previous=`."""

from typing import NamedTuple

from napari_mrfseg._typing import Array
from napari_mrfseg.images.windowed_image import WindowedImage
from napari_mrfseg.inference.refinement.history import Refinement
from napari_mrfseg.segmentation.model import Model
from napari_mrfseg.segmentation.settings import Settings

OTHER_IMAGE_MESSAGE = "previous is a result of another image. Omit it to segment this one afresh."


class Continuation(NamedTuple):
    """How a call proceeds.

    Attributes
    ----------
    refinement : Refinement or None
        What to continue, or None for a fresh run.
    fixed_model : Model or None
        The model to use as it is, or None if a model may be trained on the annotations.
    """

    refinement: Refinement | None
    fixed_model: Model | None


def plan_continuation(
    previous: Refinement | None,
    image: WindowedImage,
    *,
    model: Model | None,
    settings: Settings,
    reduction: int | None = None,
    labels: Array | None = None,
) -> Continuation:
    """Decide whether the full-size `image`, with its annotations, continues `previous`.

    `model` and `reduction` are the caller's arguments. A model other than that of `previous`
    starts a fresh run. `labels` is as for `Refinement.update`.
    """
    if previous is None or model not in (None, previous.model):
        return Continuation(None, model)
    if previous.base.has_other_samples:
        model = previous.model
    if settings.method == "paper":
        return Continuation(None, model)
    annotations = previous.model.match_image(image, reduction).annotations
    refinement = previous.update(annotations, can_retrain=model is None, labels=labels)
    return Continuation(refinement, model)
