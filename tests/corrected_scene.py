"""An image whose first map has two wrong fields, which tests of refinement steps correct."""

import numpy as np

SHAPE = (128, 896)
NEAR_FIELD = np.s_[8:48, 64:128]
FAR_FIELD = np.s_[8:48, 780:844]  # more than 512 pixels from any stroke in `NEAR_FIELD`
NEAR_STROKE = np.s_[24:32, 76:116]
FAR_STROKE = np.s_[24:32, 792:832]


def create_image():
    """Return green above brown. The two fields belong to class 2, but are nearer to green."""
    image = np.empty((*SHAPE, 3))
    image[:64] = 60, 130, 60
    image[64:] = 150, 110, 70
    image[NEAR_FIELD] = image[FAR_FIELD] = 40, 150, 100
    return (image + np.random.default_rng(0).normal(0, 6, image.shape)).astype(np.uint8)


def create_samples(stroke_count=4):
    """Return `stroke_count` strokes in each of the classes 1 and 2."""
    samples = np.zeros(SHAPE, np.uint8)
    for left in (160, 400, 660, 280)[:stroke_count]:
        samples[24:32, left : left + 60] = 1
        samples[96:104, left : left + 60] = 2
    return samples


def add_stroke(samples, window, class_id=2):
    """Return a copy of `samples` with `window` set to `class_id`."""
    samples = samples.copy()
    samples[window] = class_id
    return samples


IMAGE = create_image()
SAMPLES = create_samples()
CORRECTED_SAMPLES = add_stroke(SAMPLES, NEAR_STROKE)
