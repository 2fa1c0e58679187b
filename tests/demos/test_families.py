import numpy as np

from napari_mrfseg.demos import families
from napari_mrfseg.similarity.api import compute_distance_table


def test_nearest_texture_is_in_same_family_as_often_as_in_paper():
    correct_counts = []
    for seed in range(10):
        sheet = families.create_sheet(seed)
        table = compute_distance_table(sheet.image, sheet.regions, measure="paper")
        nearest_families = np.array(sheet.families)[np.array(table.nearest)[:, 0]]
        correct_counts.append(np.count_nonzero(nearest_families == sheet.families))
    assert np.mean(correct_counts) >= 26


def test_families_have_thirty_distinct_fields_of_orders_one_to_four():
    fields = [
        family.create_field(factor)
        for family in families.FAMILIES
        for factor in families.STRENGTH_FACTORS
    ]
    assert len({field.pairs.tobytes() for field in fields}) == 30
    assert {len(field.offsets) for field in fields} == {2, 4, 6, 10}
    assert {field.state_count > 2 for field in fields} == {True, False}


def test_sheet_has_thirty_equal_regions():
    pixel_counts = np.bincount(families.create_sheet().regions.ravel())
    assert pixel_counts[1:].tolist() == [64 * 64] * 30
