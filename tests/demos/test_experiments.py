import runpy
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

import napari_mrfseg as mrf
from napari_mrfseg.demos import experiments

EXAMPLES_DIRECTORY = Path(__file__).parents[2] / "examples"


def test_potts_textures_have_uniform_histograms():
    for image in experiments.create_potts_experiment().textures.values():
        _, counts = np.unique(image, return_counts=True)
        assert_allclose(counts / image.size, 0.25, atol=0.015)


@pytest.mark.parametrize(("number", "panel_count"), [(1, 5), (2, 6)])
def test_synthetic_script_restores_labels_and_saves_figure(
    number, panel_count, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    variables = runpy.run_path(EXAMPLES_DIRECTORY / f"experiment_{number}.py")
    assert (variables["result"].labels == variables["experiment"].truth).mean() > 0.96
    with Image.open(f"experiment-{number}.png") as figure:
        assert figure.width > 256 * panel_count


def test_airphoto_script_saves_figure_of_confident_labels(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("napari_mrfseg.inference.run.PAPER_SCHEDULE", (4, 4, 0))
    variables = runpy.run_path(EXAMPLES_DIRECTORY / "experiment_3.py")
    result = variables["result"]
    is_confident = result.confidence >= 0.95
    assert 0.1 < is_confident.mean() < 1
    assert f"{is_confident.mean():.1%}" in capsys.readouterr().out
    with Image.open("experiment-3.png") as figure:
        assert figure.width > 3 * 1500
        pixel_counts = {colour: count for count, colour in figure.getcolors(2**24)}
    for class_id, entry in variables["legend"].items():
        # Each colour appears in the strokes, in the restored map and in a small legend swatch.
        stroke_count = np.count_nonzero(variables["strokes"] == class_id)
        mapped_count = np.count_nonzero(is_confident & (result.labels == class_id))
        assert mapped_count > stroke_count
        assert 0 <= pixel_counts[entry.rgb] - stroke_count - mapped_count < 5000


@pytest.mark.parametrize("number", [1, 2, 3])
def test_sample_opens_ready_to_run(viewer, number):
    workspace = mrf.workspace(viewer)
    viewer.open_sample("napari-mrfseg", f"experiment_{number}")
    assert workspace.settings.method == "paper"
    assert workspace.hide_doubt
    workspace.run(sweeps=4 if number == 3 else None)
    labels = workspace.wait().labels
    assert viewer.layers["Doubt"].data.any()
    if number < 3:
        assert (labels == viewer.layers["True labelling"].data).mean() > 0.96
