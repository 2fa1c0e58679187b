"""Kovtun's experiment 2: three fields trained on photographs, then drawn and composed."""

import napari_mrfseg as mrf
from napari_mrfseg.demos import experiments
from napari_mrfseg.io.png import write_panels

experiment = experiments.create_photograph_experiment(seed=0)
result = mrf.segment(experiment.image, experiment.model, method="paper")
write_panels("experiment-2.png", experiment.create_panels(result), experiment.legend)
accuracy = (result.labels == experiment.truth).mean()
print(f"experiment-2.png: {accuracy:.1%} of the pixels are correct")
