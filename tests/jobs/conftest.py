import numpy as np
import pytest
import scenes

from napari_mrfseg import Settings
from napari_mrfseg.jobs.api import prepare
from napari_mrfseg.jobs.job import Job
from napari_mrfseg.jobs.sources import Source


@pytest.fixture(scope="session")
def large_scene():
    """Return a scene of 3 × 4 tiles of 128 pixels, of which the first is entirely invalid."""
    image, truth, strokes = scenes.create_two_textures((300, 410), (2, 300))
    image = image.astype(np.float32)
    image[:128, :133] = np.nan
    return scenes.SyntheticScene(image, truth * np.isfinite(image), strokes)


@pytest.fixture(scope="session")
def plan(large_scene):
    return prepare(Source.of(large_scene.image, large_scene.strokes), None, Settings())


@pytest.fixture(scope="session")
def reference_result(plan, tmp_path_factory):
    """Return the result of an uninterrupted local job."""
    job = Job(plan, tmp_path_factory.mktemp("tiles"), tile_size=128)
    assert job.run()
    return job.result()
