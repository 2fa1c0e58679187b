import pickle
import subprocess
import sys

import numpy as np
import pytest
import scenes
from numpy.testing import assert_allclose, assert_array_equal

import napari_mrfseg as mrf
from napari_mrfseg.segmentation.unaries.terms import UnaryTerms

IMAGE, TRUTH, STROKES = scenes.create_two_textures()
HUGE_IMAGE = np.broadcast_to(np.uint8(0), (10**6, 10**6))


@pytest.fixture(scope="module", params=["evidence", "paper"])
def method(request):
    return request.param


@pytest.fixture(scope="module")
def result(method):
    """Segment two textures with equal histograms, whose IDs are 2 and 300."""
    image, _, strokes = scenes.create_two_textures(class_ids=(2, 300))
    return mrf.segment(image, samples=strokes, method=method)


def test_segment_separates_textures_with_equal_histograms(result):
    assert (result.labels == np.where(TRUTH == 1, 2, 300)).mean() > 0.96


def test_result_keeps_class_ids_in_smallest_dtype(result):
    assert result.classes == (2, 300)
    assert result.labels.dtype == np.uint16


def test_segment_runs_to_convergence(result):
    assert result.finished
    assert result.sweeps >= 8


@pytest.mark.parametrize("attribute", ["probabilities", "marginals"])
def test_distributions_are_normalised_and_agree_with_labels(result, attribute):
    distributions = getattr(result, attribute)
    assert_allclose(distributions.sum(axis=0), 1, atol=1e-5)
    assert_array_equal(np.take(result.classes, distributions.argmax(axis=0)), result.labels)


def test_confidence_does_not_exceed_highest_probability(result):
    assert (result.confidence <= result.probabilities.max(axis=0) + 1e-6).all()


def test_result_can_be_pickled(result):
    restored = pickle.loads(pickle.dumps(result))
    assert_array_equal(mrf.suggest_samples(restored), mrf.suggest_samples(result))


def test_model_segments_another_image(model):
    image, truth, _ = scenes.create_two_textures((70, 201), seed=1)
    assert (mrf.segment(image, model).labels == truth).mean() > 0.95


def test_learn_accepts_one_image_per_texture():
    images = [IMAGE[:, :60], IMAGE[:, 70:]]
    samples = [np.full(image.shape, class_id) for class_id, image in enumerate(images, 1)]
    assert (mrf.segment(IMAGE, mrf.learn(images, samples)).labels == TRUTH).mean() > 0.95


def test_texture_fields_alone_recover_labels_from_uniform_unaries(model, monkeypatch):
    monkeypatch.setattr(UnaryTerms, "compute_logits", lambda self, *_: 0 * self.histogram_logits)
    result = mrf.segment(IMAGE, model, smoothness=0.3, sweeps=60)
    assert (result.labels == TRUTH).mean() > 0.85


def segment_stripes(**settings):
    image, _, strokes = scenes.create_coloured_stripes(shape=(300, 150))
    return mrf.segment(image, samples=strokes, **settings)


@pytest.fixture(scope="module")
def single_threaded_result():
    return segment_stripes(threads=1, seed=0)


def test_result_does_not_depend_on_thread_count(single_threaded_result):
    result = segment_stripes(threads=3, seed=0)
    assert_array_equal(result.labels, single_threaded_result.labels)
    assert_array_equal(result.confidence, single_threaded_result.confidence)


def test_marginals_depend_on_seed(single_threaded_result):
    result = segment_stripes(threads=1, seed=1)
    assert not np.array_equal(result.marginals, single_threaded_result.marginals)


@pytest.fixture(scope="module")
def stream(model):
    """Return the results of `iter_segment`, and each one's confidence when it was yielded."""
    pairs = [(item, item.confidence.copy()) for item in mrf.iter_segment(IMAGE, model, sweeps=10)]
    return tuple(zip(*pairs, strict=True))


def test_iter_segment_yields_after_each_step(stream):
    results, _ = stream
    assert [result.sweeps for result in results] == [0, 0, 4, 8, 10]
    assert [result.finished for result in results] == [False] * 4 + [True]


def test_iter_segment_does_not_overwrite_earlier_results(stream):
    results, confidences = stream
    assert_array_equal([result.confidence for result in results], confidences)
    assert not np.array_equal(results[2].marginals, results[3].marginals)


def test_iter_segment_ends_with_result_of_segment(stream, model):
    results, _ = stream
    assert_array_equal(results[-1].labels, mrf.segment(IMAGE, model, sweeps=10).labels)


@pytest.fixture(scope="module")
def result_with_nodata(method):
    """Return a result, its valid mask, and its annotations, which include one wrong pixel."""
    image = IMAGE.astype(np.float32)
    image[20:30] = np.nan
    image[50, 50] = np.inf
    strokes = STROKES.copy()
    strokes[5, 5] = 2
    return mrf.segment(image, samples=strokes, method=method), np.isfinite(image), strokes


def test_invalid_pixels_are_zero_even_if_annotated(result_with_nodata):
    result, valid, _ = result_with_nodata
    assert_array_equal(result.labels > 0, valid)
    assert not result.confidence[~valid].any()
    assert np.isfinite(result.probabilities).all()


def test_annotated_pixels_keep_their_class(result_with_nodata):
    result, valid, strokes = result_with_nodata
    annotated = valid & (strokes > 0)
    assert_array_equal(result.labels[annotated], strokes[annotated])


def test_values_of_masked_pixels_have_no_effect():
    mask = np.ones(IMAGE.shape, bool)
    mask[30:50, :90] = False
    expected = mrf.segment(IMAGE, samples=STROKES, mask=mask)
    actual = mrf.segment(np.ma.array(IMAGE * mask, mask=~mask), samples=STROKES)
    assert_array_equal(actual.confidence, expected.confidence)


def test_image_without_valid_pixels_gives_zero_labels(model):
    assert not mrf.segment(np.full((40, 40), np.nan), model).labels.any()


CONVERSIONS = {
    "uint16": lambda image: image.astype(np.uint16) * 257,
    "int8": lambda image: (image.astype(np.int16) - 128).astype(np.int8),
    "tiny range": lambda image: image * 1e-9 + 1e3,
    "large offset": lambda image: image.astype(np.int64) + 2**40,
    "float16": lambda image: image.astype(np.float16),
    "big-endian": lambda image: image.astype(">f4"),
    "Fortran BGR": lambda image: np.asfortranarray(image[..., ::-1]),
    "constant band": lambda image: np.dstack([image, np.full_like(image[..., :1], 255)]),
    "120 bands": lambda image: np.tile(image, 40),
}


@pytest.fixture(scope="module")
def rgb_labels():
    image, _, strokes = scenes.create_coloured_stripes()
    return mrf.segment(image, samples=strokes).labels


@pytest.mark.parametrize("name", CONVERSIONS)
def test_labels_do_not_depend_on_pixel_format(rgb_labels, name):
    image, _, strokes = scenes.create_coloured_stripes()
    labels = mrf.segment(CONVERSIONS[name](image), samples=strokes).labels
    assert (labels == rgb_labels).mean() > 0.99


@pytest.mark.parametrize("seed", range(12))
def test_degenerate_small_images_are_fully_labelled(seed, method):
    rng = np.random.default_rng(seed)
    shape = [(1, 40), (40, 1), (6, 6), (33, 65)][seed % 4]
    level_count = [1, 2, 256][seed % 3]
    image = rng.integers(0, level_count, (*shape, 1 + seed % 5))
    strokes = np.zeros(shape, int)
    strokes.flat[rng.choice(strokes.size, 32, replace=False)] = [5, 9] * 16
    result = mrf.segment(image, samples=strokes, method=method, smoothness=seed % 3)
    assert set(np.unique(result.labels)) == {5, 9}
    assert ((result.confidence >= 0) & (result.confidence <= 1)).all()


def test_segment_supports_64_classes():
    image, truth, strokes = scenes.create_coloured_stripes(64, (40, 64 * 16))
    assert (mrf.segment(image, samples=strokes).labels == truth).mean() > 0.9


def test_small_sample_gets_fewer_and_shorter_offsets():
    strokes = STROKES * (STROKES == 1)
    strokes[40:44, 100:104] = 2
    large_field, small_field = mrf.learn(IMAGE, strokes).fields.values()
    assert len(small_field.offsets) <= 2 <= len(large_field.offsets)
    assert np.abs(small_field.offsets).max() <= 2


@pytest.mark.parametrize(
    ("image", "keywords", "message"),
    [
        (IMAGE, {}, "nothing to learn from"),
        (IMAGE, {"samples": 0 * STROKES}, "no strokes"),
        (IMAGE, {"samples": STROKES == 1}, "Only one class"),
        (IMAGE, {"samples": STROKES, "mask": STROKES != 2}, "Class 2 has 0 painted pixels"),
        (IMAGE, {"samples": STROKES[:50]}, "96 × 130 pixels and the samples 50 × 130"),
        (IMAGE, {"samples": STROKES, "mask": np.ones((3, 3))}, "mask 3 × 3"),
        (IMAGE, {"samples": -STROKES}, "negative"),
        (IMAGE, {"samples": STROKES / 3}, "fractional"),
        (IMAGE, {"samples": IMAGE}, "limit is 64"),
        (np.stack([IMAGE] * 5), {"samples": STROKES}, "stack"),
        (np.zeros((2, 9, 9, 3)), {"samples": STROKES}, "stack or a volume"),
        (np.zeros((9, 9, 513)), {"samples": STROKES}, "limit is 512"),
        (IMAGE * 1j, {"samples": STROKES}, "real numbers"),
        (HUGE_IMAGE, {"samples": HUGE_IMAGE}, "GB of memory"),
        (IMAGE, {"model": STROKES}, "not a model"),
        (IMAGE, {"samples": STROKES, "method": "best"}, "method is 'best'"),
        (IMAGE, {"samples": STROKES, "threads": 0}, "threads is 0"),
        (IMAGE, {"samples": STROKES, "smoothness": np.nan}, "smoothness is nan"),
    ],
)
def test_segment_rejects_invalid_input(image, keywords, message):
    with pytest.raises(ValueError, match=message):
        mrf.segment(image, **keywords)


def test_segment_rejects_band_count_mismatch(model):
    with pytest.raises(ValueError, match="3 band"):
        mrf.segment(np.dstack([IMAGE] * 3), model)


def test_segment_rejects_unknown_class_ids(model):
    with pytest.raises(ValueError, match=r"class IDs \[7\], but model has only \[1, 2\]"):
        mrf.segment(IMAGE, model, samples=np.where(STROKES == 1, 7, STROKES))


@pytest.mark.parametrize(
    ("code", "heavy_modules"),
    [
        ("from napari_mrfseg import segment, learn", {"napari", "qtpy", "PyQt6", "magicgui"}),
        ("from napari_mrfseg import cli; cli._create_parser().format_help()", {"napari", "numba"}),
    ],
)
def test_import_does_not_load_heavy_modules(code, heavy_modules):
    command = [sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"]
    assert not heavy_modules & set(subprocess.check_output(command, text=True).split())
