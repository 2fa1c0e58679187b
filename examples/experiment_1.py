"""Kovtun's experiment 1: two Potts textures and a Potts label field, specified manually."""

import napari_mrfseg as mrf
from napari_mrfseg.demos import experiments
from napari_mrfseg.io.png import write_panels

experiment = experiments.create_potts_experiment(seed=0)
result = mrf.segment(experiment.image, experiment.model, method="paper")
write_panels("experiment-1.png", experiment.create_panels(result), experiment.legend)
accuracy = (result.labels == experiment.truth).mean()
print(f"experiment-1.png: {accuracy:.1%} of the pixels are correct")
