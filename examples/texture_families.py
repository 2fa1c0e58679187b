"""The experiment of Carkacioglu and Yarman-Vural: 30 textures, and the three nearest to each.

Run: python examples/texture_families.py
"""

import numpy as np

import napari_mrfseg as mrf
from napari_mrfseg.demos import families

sheet = families.create_sheet(seed=0)
distances = mrf.texture_distances(sheet.image, sheet.regions, measure="paper")
np.fill_diagonal(distances, np.inf)
nearest = distances.argsort(axis=1)[:, :3]

print(f"{'Texture':<23}" + "  No. Distance" * 3)
for index, neighbours in enumerate(nearest):
    cells = "".join(f"{other + 1:5}{distances[index, other]:9.2f}" for other in neighbours)
    print(f"{index + 1:2} {sheet.families[index]:<20}{cells}")

family_names = np.array(sheet.families)
same_family = family_names[nearest] == family_names[:, None]
print(f"\nThe nearest is of the same family for {same_family[:, 0].sum()} of 30 (the paper: 26).")
print(f"So are {same_family[:, :2].sum()} of the 60 nearest two (the paper: 52).")
