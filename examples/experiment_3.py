"""Kovtun's experiment 3: fields trained on samples of an airphoto, which has no true labels."""

import numpy as np

import napari_mrfseg as mrf
from napari_mrfseg.demos import experiments, yellowstone
from napari_mrfseg.io.png import colourise_labels, write_panels

photo, strokes = yellowstone.load()
legend = yellowstone.LEGEND
result = mrf.segment(photo, samples=strokes, method="paper")
panels = {
    "Texture samples": np.where(strokes[..., None] > 0, colourise_labels(strokes, legend), photo),
    "Input": photo,
    "Restored": experiments.render_confident_labels(result, legend),
}
write_panels("experiment-3.png", panels, legend)
threshold = experiments.CONFIDENCE_THRESHOLD
confident_fraction = (result.confidence >= threshold).mean()
print(f"experiment-3.png: {confident_fraction:.1%} of the pixels reach {threshold}")
