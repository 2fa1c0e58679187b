import itertools

import numpy as np
import pytest
from scenes import create_two_textures

import napari_mrfseg as mrf
from napari_mrfseg.images import windowed_image
from napari_mrfseg.images.windowed_image import WindowedImage
from napari_mrfseg.inference import run
from napari_mrfseg.inference.tiling import compute_global_estimates, segment_tile
from napari_mrfseg.segmentation.training import TrainingOptions, train_model
from napari_mrfseg.threads import ThreadPool

TILE_SIZE = 320


@pytest.mark.parametrize("method", ["evidence", "paper"])
@pytest.mark.parametrize("is_large", [False, True])
def test_tiles_match_segmentation_of_whole_image(method, is_large, monkeypatch):
    if is_large:
        for module in (run, windowed_image):
            monkeypatch.setattr(module, "MAX_SINGLE_WINDOW_PIXELS", 1000)
    pattern, _, strokes = create_two_textures()
    pixels = np.tile(pattern, (5, 4))[:-3, :, None]
    annotations = np.zeros(pixels.shape[:2], np.uint8)
    annotations[:96, :130] = strokes
    valid = np.ones(annotations.shape, bool)
    valid[300:, 300:] = False
    expected = mrf.segment(pixels, samples=annotations, mask=valid, method=method, sweeps=8)

    image = WindowedImage.from_arrays(pixels, valid, annotations)
    model = train_model([image], TrainingOptions()).model
    options = {"settings": mrf.Settings(method=method, sweeps=8), "threads": ThreadPool()}
    estimates = compute_global_estimates(image, model, **options)
    labels = np.empty_like(expected.labels)
    confidence = np.empty_like(expected.confidence)
    for top, left in itertools.product(*(range(0, size, TILE_SIZE) for size in image.shape)):
        tile = np.s_[top : top + TILE_SIZE, left : left + TILE_SIZE]
        result = segment_tile(image, tile, model=model, estimates=estimates, **options)
        labels[tile] = result.labels
        confidence[tile] = result.confidence
        assert result.probabilities.shape == (len(model.classes), *result.labels.shape)
    assert (labels == expected.labels).mean() > 0.999
    assert np.abs(confidence - expected.confidence).mean() < 0.002
