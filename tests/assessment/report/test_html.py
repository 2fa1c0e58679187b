import csv
import re
from base64 import b64decode
from io import BytesIO
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

from napari_mrfseg import InputError, assess, draw_check, write_report
from napari_mrfseg.legend import LegendEntry

LABELS = np.repeat([[0] + [1] * 20 + [2] * 20], 30, axis=0)
TRUTH = np.where(np.arange(41) == 21, 1, LABELS)
LEGEND = {1: LegendEntry("<b>Forêt</b>, old", "#112233"), 2: LegendEntry("=1+1", "#0000ff")}


@pytest.fixture(scope="module")
def sample():
    sample = draw_check(LABELS, 100, pixel_area=100)
    sample.answers[:] = TRUTH[*sample.points.T]
    return sample


@pytest.fixture(scope="module")
def assessment(sample):
    return assess(LABELS, sample, legend=LEGEND, confidence=LABELS / 2.5, pixel_area=100)


@pytest.fixture(scope="module")
def page(assessment, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    write_report(path, assessment, title="<script>")
    return path.read_text("utf-8")


def write_and_read_csv(directory, assessment):
    write_report(directory / "report.csv", assessment)
    with (directory / "report.csv").open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_page_escapes_the_title_and_class_names(page):
    assert "<b>" not in page
    assert "<script" not in page
    assert "&lt;b&gt;Forêt&lt;/b&gt;, old" in page


def test_page_has_the_summary_and_areas(page, assessment):
    assert assessment.summary in page
    assert "Estimated (ha)" in page
    assert "<td>6.00</td>" in page


def test_only_resource_of_the_page_is_the_embedded_map(page):
    (source,) = re.findall(r'(?:src|href)="([^"]*)"', page)
    png = b64decode(source.removeprefix("data:image/png;base64,"))
    picture = np.array(Image.open(BytesIO(png)))
    assert picture[0, [0, 1, 40]].tolist() == [[0] * 4, [17, 34, 51, 255], [0, 0, 255, 255]]


def test_reliability_diagram_has_one_marker_per_used_bin(page):
    svg = ElementTree.fromstring(re.search("<svg.*</svg>", page)[0])
    assert len(svg.findall("{*}circle")) == 2


def test_csv_has_a_row_per_class_and_a_total(tmp_path):
    first, second, total = write_and_read_csv(tmp_path, assess(LABELS, TRUTH, legend=LEGEND))
    assert first["name"] == LEGEND[1].name
    assert second["name"] == "'=1+1"
    assert second["pixels_truly_1"] == "30"
    assert float(second["users_accuracy"]) == 0.95
    assert float(total["overall_accuracy"]) == 0.975


def test_csv_has_areas_and_intervals_in_the_unit_of_the_sample(tmp_path, sample):
    assessment = assess(LABELS, sample)
    first = write_and_read_csv(tmp_path, assessment)[0]
    assert float(first["area_m2_high"]) == assessment.intervals["area"].high[0]
    assert float(first["mapped_area_m2"]) == 60_000


def test_unsupported_suffix_is_rejected(tmp_path, assessment):
    with pytest.raises(InputError, match=r"\.html or \.csv"):
        write_report(tmp_path / "report.pdf", assessment)
