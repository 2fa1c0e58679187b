import dask.array
import numpy as np
from distributed import Client
from numpy.testing import assert_array_equal

from napari_mrfseg.arrays.dask_windows import read_array_window


def test_persisted_array_is_read_on_the_client_and_on_its_only_worker():
    pixels = np.random.default_rng(0).integers(1, 255, (40, 50, 3), np.uint8)
    window = np.s_[5:30, 10:45]
    expected = pixels[window] // 2 + 1
    options = {"n_workers": 1, "threads_per_worker": 1, "dashboard_address": None}
    with Client(processes=False, **options) as client:
        data = client.persist(dask.array.from_array(pixels, (16, 16, 3)) // 2) + 1
        assert_array_equal(read_array_window(data, window), expected)
        future = client.submit(lambda: read_array_window(data, window))
        assert_array_equal(future.result(timeout=30), expected)
