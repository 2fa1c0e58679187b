"""Write check-version-1.json. Run it with commit 8f70fee, which released that format version."""

from pathlib import Path

import numpy as np

import napari_mrfseg as mrf

if __name__ == "__main__":
    labels = np.repeat([[2] * 8 + [300] * 4], 10, axis=0)
    samples = np.zeros_like(labels)
    samples[0] = labels[0]
    check = mrf.draw_check(labels, 8, samples=samples, pixel_area=0.25)
    check.answers[:] = [2, 300, 2, 300, 2, -1, -2, 0]
    mrf.save_check(Path(__file__).with_name("check-version-1.json"), check)
