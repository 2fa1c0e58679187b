"""Write the `version-1-*.mrfseg` fixtures. It runs only with commit 8f70fee on the Python path.

The fixtures stand for files that users have saved, so never write them with later code.
"""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import shapely
from napari_mrfseg.windows import Runs
from scipy import ndimage

import napari_mrfseg as mrf
from napari_mrfseg.io.project import VERSION, Link, Project, Sample, SavedGround, SavedImage

DIRECTORY = Path(__file__).parent
SHAPE = (256, 256)
LEGEND = {2: ("Forêt, dense", "#009e73"), 7: ("Young forest", "#0072b2"), 300: ("=<b>", "#e69f00")}


def create_frame(seed, gain=1.0, grain=0.0):
    """Return dark, rough forest beside a bright, smooth field."""
    rng = np.random.default_rng(seed)
    noise = ndimage.gaussian_filter(rng.normal(size=SHAPE), 2)
    noise /= noise.std()
    image = np.where(np.arange(SHAPE[1]) < 128, 85 + 17 * noise, 160 + 4 * noise)
    return np.rint(gain * image + rng.normal(0, grain, SHAPE)).clip(0, 255).astype(np.uint8)


def create_annotations(*rectangles):
    annotations = np.zeros(SHAPE, np.uint16)
    for value, top, left in rectangles:
        annotations[top : top + 12, left : left + 6] = value
    return annotations


def write_trained_project():
    frames = [create_frame(0), create_frame(1, gain=0.8, grain=8)]
    strokes = [
        create_annotations((2, 10, 10), (300, 10, 240)),
        create_annotations((7, 10, 10), (300, 10, 240)),
    ]
    model = mrf.learn(frames, strokes, levels=4).reporting({7: 2})
    model = model.with_label_field(mrf.Field.potts(3, 0.75))
    samples = []
    for sample in model.samples:
        sample.cut = replace(sample.cut, reduction=2, resolution=0.5)
        samples.append(sample)
    model = replace(model, samples=tuple(samples), reduction=2, resolution=0.5)
    settings = mrf.Settings(
        method="paper",
        smoothness=0.5,
        sweeps=12,
        seed=3,
        border=False,
        margin=5,
        weights={2: 1.5},
        borders={(2, 300): math.inf},
        costs={(300, 2): 4.0},
        prior_weight=0.25,
    )
    first_image = SavedImage(
        "photo",
        Link("/survey/photo.tif", "photo.tif"),
        Runs.of(strokes[0]),
        Runs.of(create_annotations((301, 100, 20), (1, 120, 20))),
        Runs.of(create_annotations((1, 200, 200))),
        (Link("/survey/height.tif", "height.tif"),),
    )
    boundary = shapely.GeometryCollection([shapely.box(0, 0, 100, 50)])
    Project.of(
        model,
        LEGEND,
        settings=settings,
        bands=(1,),
        images=(first_image, SavedImage("unlinked", None, Runs.of(strokes[1]))),
        borrowed=Sample.of(samples[-1:]),
        fingerprints={2: 11, 7: 12, 300: 13},
        ground=SavedGround(255.0, 0.25, np.frombuffer(boundary.wkb, np.uint8), "EPSG:32633", "aoi"),
    ).save(DIRECTORY / "version-1-trained.mrfseg")


def write_manual_model():
    fields = {2: mrf.Field.potts(4, 1.0), 300: mrf.Field.auto_binomial(4, -0.5, 0.25)}
    model = mrf.Model.from_fields(fields, mrf.Field.potts(2, 2.0), values=[10, 60, 110, 160])
    replace(model, light=False).save(DIRECTORY / "version-1-manual.mrfseg", LEGEND)


if __name__ == "__main__":
    assert VERSION == 1
    write_trained_project()
    write_manual_model()
