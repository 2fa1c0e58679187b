"""The manual's examples run, and its links and module paths exist."""

import re
import shutil
from pathlib import Path

import geofiles
import numpy as np
import pytest
import scenes
from numpy.testing import assert_array_equal
from PIL import Image

import napari_mrfseg as mrf
from napari_mrfseg.fields import stochastic_approximation

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SHAPE = (128, 320)
SAMPLE_BOXES = [(20, 50, 100, 60), (20, 250, 100, 260)]


def read_examples(name):
    (path,) = (page for page in PAGES if page.name == name)
    return re.findall(r"```python\n(.*?)```", path.read_text(encoding="utf-8"), re.DOTALL)


def run_examples(name, **variables):
    variables = {"mrf": mrf, "np": np, **variables}
    for example in read_examples(name):
        exec(example, variables)
    return variables


@pytest.fixture
def case(tmp_path, monkeypatch):
    """Write a scene to the working directory, under the file names that the manual uses."""
    case = scenes.create_two_textures(SHAPE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MRFSEG_TILES", str(tmp_path / "tiles"))
    geofiles.write_raster("photo.tif", case.image)
    Path("scans").mkdir()
    for name in ("ortho.tif", "next-year.tif", "scans/frame-1.tif"):
        shutil.copy("photo.tif", name)
    geofiles.write_boxes("plots.gpkg", SAMPLE_BOXES, cover=["forest", "field"])
    geofiles.write_boxes("strokes.gpkg", SAMPLE_BOXES, **{"class": [1, 2]})
    return case


@pytest.fixture
def annotated_viewer(viewer, case):
    viewer.open("photo.tif", plugin="napari-mrfseg")
    mrf.workspace(viewer).add_classes(viewer.add_labels(case.strokes))
    return viewer


def test_every_page_with_examples_has_a_test():
    source = Path(__file__).read_text(encoding="utf-8")
    untested = [p.name for p in PAGES if read_examples(p.name) and f'"{p.name}"' not in source]
    assert untested == []


def test_readme_examples_write_the_map(viewer, case):
    Image.fromarray(case.image).save("photo.jpg", quality=95)
    before_painting, after_painting = read_examples("README.md")
    variables = {"viewer": viewer}
    exec(before_painting, variables)
    viewer.layers["Strokes"].data_setitem(np.nonzero(case.strokes), case.strokes[case.strokes > 0])
    exec(after_painting, variables)
    with Image.open("map.tif") as labels:
        assert (np.array(labels) == case.truth).mean() > 0.9


def test_python_examples_show_the_result(viewer):
    variables = run_examples("python.md", viewer=viewer)
    assert_array_equal(viewer.layers["Map"].data, variables["result"].labels)


def test_python_page_lists_every_public_name():
    text = (ROOT / "docs/python.md").read_text(encoding="utf-8").split("## All public names")[1]
    assert set(re.findall(r"`(\w+)`", text)) == set(mrf.__all__)


def test_priors_examples_add_and_merge_classes():
    variables = run_examples("priors.md")
    assert variables["larger"].classes == (1, 2, 3, 4, 5)
    assert variables["merged"].classes == (1, 2, 3)


def test_synthesis_examples_draw_and_segment(monkeypatch, capsys):
    monkeypatch.setattr(stochastic_approximation, "ITERATIONS_PER_ROUND", 1)
    monkeypatch.setattr(stochastic_approximation, "FINAL_ITERATIONS", 1)
    assert run_examples("synthesis.md")["drawn"].shape == (256, 256)
    assert float(capsys.readouterr().out) > 0.9


def test_suggestions_examples_give_five_pixels():
    assert run_examples("suggestions.md")["places"].shape == (5, 2)


def test_files_examples_save_a_model(case):
    assert run_examples("files.md")["model"].classes == (1, 2)


def test_assessment_examples_estimate_the_area(case):
    result = mrf.segment(case.image, samples=case.strokes)
    variables = run_examples(
        "assessment.md", result=result, labels=result.labels, truth=case.truth, strokes=case.strokes
    )
    assert variables["assessment"].area.sum() == pytest.approx(0.01 * case.truth.size)


def test_large_examples_map_by_tiles(viewer, case):
    labels = run_examples("large.md", viewer=viewer)["result"].labels[:]
    assert (labels == case.truth).mean() > 0.9


def test_survey_examples_measure_the_cover(case):
    mrf.learn_large("photo.tif", "strokes.gpkg").save("survey.mrfseg")
    assert not run_examples("survey.md")["done"].failures
    assert Path("one.csv").exists()


def test_docks_examples_export_a_tiled_map(annotated_viewer):
    run_examples("docks.md", viewer=annotated_viewer)["space"].wait()
    assert mrf.Raster("map.tif").shape == SHAPE


def test_correcting_examples_fill_lock_and_retrain(annotated_viewer):
    workspace = run_examples("correcting.md", viewer=annotated_viewer)["space"]
    assert workspace.highlight_changes
    assert workspace.changed_fraction == 0


def test_scans_examples_reset_the_outline(viewer):
    viewer.add_image(np.zeros((720, 720), np.uint8))
    assert run_examples("scans.md", viewer=viewer)["space"].frame_outline is None


def test_similarity_examples_compare_regions(viewer, case):
    viewer.add_image(case.image, name="photo")
    viewer.add_labels(case.truth, name="Fields")
    variables = run_examples(
        "similarity.md", viewer=viewer, image=case.image, regions=case.truth, patch=case.image
    )
    assert variables["distances"].shape == (2, 2)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    broken = []
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in get_anchors(target)):
            broken.append(f"{name}#{anchor}")
    assert broken == []


def get_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("name", ["method.md", "contributing.md"])
def test_module_paths_exist(name):
    paths = re.findall(r"`([\w/]+\.py)`", (ROOT / "docs" / name).read_text("utf-8"))
    directories = [ROOT / "src", ROOT / "benchmarks", ROOT / "scripts"]
    files = [file for directory in directories for file in directory.rglob("*.py")]
    assert [path for path in paths if not any(file.match(path) for file in files)] == []
