"""Process images of many formats, then print each kernel's name and number of signatures."""

import gc

import numpy as np
import scenes
from numba.core.registry import CPUDispatcher

import napari_mrfseg as mrf

FORMATS = ("u1", 3), ("u1", 1), (">u2", 2), ("i4", 4), ("f2", 1), ("f4", 7), ("f8", 3), (bool, 1)

for index, (dtype, band_count) in enumerate(FORMATS):
    image, truth, strokes = scenes.create_coloured_stripes(2 + index % 2, (44 + index, 64 + index))
    image = image[..., np.arange(band_count) % 3]
    image = (image > 120 if dtype is bool else image).astype(dtype, order="CF"[index % 2])
    image.flags.writeable = index < 4
    mask = None if index % 3 else np.indices(truth.shape).sum(axis=0) > 9
    result = mrf.segment(image, samples=strokes.astype(np.min_scalar_type(99**index)), mask=mask)
    _ = result.confidence, result.probabilities, result.marginals, mrf.suggest_samples(result)
    _ = mrf.segment(image[::-1, ::2], result.model, method="paper", sweeps=1).confidence
    mrf.synthesize(result.model, 1, (9, 9), thorough=False, sweeps=1)
    for measure in ("multiscale", "paper"):
        mrf.texture_distances(image, truth, measure=measure, mask=mask)

for kernel in gc.get_objects():
    if type(kernel) is CPUDispatcher and kernel.targetoptions.get("nogil"):
        print(kernel.__name__, len(kernel.signatures))
