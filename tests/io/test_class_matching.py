"""Classes are matched by name, or else by ID, in the same way for samples and references."""

import pytest

from napari_mrfseg.errors import InputError
from napari_mrfseg.io.class_matching import NO_CLASS, SourceClass, group_features, match_classes
from napari_mrfseg.legend import LegendEntry, find_class_id

KNOWN = {1: LegendEntry("Forêt dense", "#00ff00"), 2: LegendEntry("Water", "#0000ff")}


def match_features(known, **fields):
    """Return each feature's class ID and the class names; the class field is "code"."""
    classes, class_indices = group_features(fields, "code", known)
    class_ids, legend = match_classes(classes, known)
    feature_ids = [0 if index == NO_CLASS else class_ids[index] for index in class_indices]
    return feature_ids, {class_id: entry.name for class_id, entry in legend.items()}


@pytest.mark.parametrize(
    "spelling",
    [
        "FORÊT DENSE",
        " forêt  dense",
        "Fore\u0302t\u00a0dense",
        "Forêtdense\u200b",
        "\uff26orêt dense",
    ],
)
def test_spellings_of_a_name_are_one_class(spelling):
    assert find_class_id(KNOWN, spelling) == 1
    codes = ["water", spelling, "Forêt dense", "Forêt dense"]
    assert match_features({}, code=codes) == ([2, 1, 1, 1], {1: "Forêt dense", 2: "water"})


def test_exact_name_is_preferred_among_existing_classes():
    legend = {1: LegendEntry("Forest", "#000000"), 2: LegendEntry("forest", "#000000")}
    assert [find_class_id(legend, name) for name in ("Forest", "forest", "forêt")] == [1, 2, None]


def test_numbering_of_names_does_not_depend_on_case():
    assert match_features({}, code=["Water", "forest"])[0] == [2, 1]


def test_integer_spellings_are_one_class():
    codes = [3, 3.0, " 03", "3,0", "3.000000e+00", "3.5", None, float("nan"), " "]
    assert match_features({}, code=codes)[0] == [3, 3, 3, 3, 3, 1, 0, 0, 0]


def test_names_override_ids():
    fields = {"code": [1, 2, 3], "NAME": ["water", "road", "forêt dense"]}
    assert match_features(KNOWN, **fields) == ([2, 3, 1], {1: "Forêt dense", 2: "Water", 3: "road"})


def test_unnamed_class_does_not_join_an_id_that_a_name_matched():
    assert match_features(KNOWN, code=[1, 2], name=["Water", None])[0] == [2, 3]


def test_named_class_joins_unnamed_class_only_if_requested():
    known = {1: LegendEntry.from_class_id(1)}
    classes = [SourceClass(1, "road")]
    assert match_classes(classes, known) == ([1], {1: LegendEntry("road", known[1].colour)})
    assert match_classes(classes, known, merge_unnamed=False).class_ids == [2]


@pytest.mark.parametrize("names", [["plot 1", "plot 2", "plot 3"], ["site A"] * 3])
def test_feature_and_site_names_are_not_class_names(names):
    assert match_features(KNOWN, code=[1, 1, 2], name=names)[0] == [1, 1, 2]


def test_id_with_the_names_of_two_classes_is_rejected():
    with pytest.raises(InputError, match="class 1 and the name 'Water'"):
        match_features(KNOWN, code=[1, 1, 2], name=["Forêt dense", "Water", "Water"])


def test_zero_based_ids_stay_distinct_across_files():
    legend = {}
    assigned_ids = []
    for codes in ([0, 1], [0, 1, 2], [1, 2, 3], [0, 1, 2, 3]):
        classes = [SourceClass(code) for code in codes]
        class_ids, matched_legend = match_classes(classes, legend)
        legend |= matched_legend
        assigned_ids.append(class_ids)
    assert assigned_ids == [[2, 1], [2, 1, 3], [1, 3, 4], [2, 1, 3, 4]]
