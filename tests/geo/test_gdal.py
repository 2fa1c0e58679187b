import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
from rasterio.errors import NotGeoreferencedWarning

from napari_mrfseg.geo.gdal import ignore_georeference_warnings

# The test configuration turns warnings into errors.
WARNING = NotGeoreferencedWarning("Dataset has no geotransform, gcps, or rpcs.")


@pytest.fixture
def run_on_worker():
    with ThreadPoolExecutor(1) as executor:
        yield lambda function, *args: executor.submit(function, *args).result()


def test_worker_does_not_change_the_filters_of_another_thread(run_on_worker):
    context = ignore_georeference_warnings()
    run_on_worker(context.__enter__)
    with warnings.catch_warnings(action="ignore"):  # as napari does when it creates a Labels layer
        run_on_worker(context.__exit__, None, None, None)
        warnings.warn("ignored", stacklevel=1)
    with pytest.raises(UserWarning):
        warnings.warn("an error again", stacklevel=1)


def test_warning_is_ignored_only_inside_the_context():
    with ignore_georeference_warnings():
        warnings.warn(WARNING, stacklevel=1)
    with pytest.raises(NotGeoreferencedWarning):
        warnings.warn(WARNING, stacklevel=1)


def test_warning_of_another_thread_is_not_ignored(run_on_worker):
    with ignore_georeference_warnings(), pytest.raises(NotGeoreferencedWarning):
        run_on_worker(warnings.warn, WARNING)


def test_unrelated_warning_is_not_ignored():
    with ignore_georeference_warnings(), pytest.raises(UserWarning):
        warnings.warn("unrelated", stacklevel=1)
