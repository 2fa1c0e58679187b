"""Time a posterior sweep against plain numba loops, and measure its growth with the textures."""

import argparse
import runpy
from functools import partial
from time import perf_counter

import numpy as np

from napari_mrfseg.fields.chain import GibbsChain
from napari_mrfseg.fields.field import FOUR_NEIGHBOURS, Field
from napari_mrfseg.threads import ThreadPool

REPEAT_COUNT = 15
TEXTURE_COUNTS = (2, 4, 8, 16, 32)


def create_random_fields(rng, count, *, level_count, offset_count, radius):
    """Return `count` fields with random potentials, and random offsets of up to `radius`."""
    fields = []
    for _ in range(count):
        offsets = rng.integers([1, -radius], radius + 1, (offset_count, 2))
        offsets[:2] = FOUR_NEIGHBOURS
        fields.append(Field(offsets, rng.normal(0, 0.3, (offset_count, level_count, level_count))))
    return fields


def create_chain(image, fields, rng):
    """Return a chain over every pixel of `image`, started from random labels."""
    labels = rng.integers(0, len(fields), image.shape, np.uint8)
    label_field = Field.potts(len(fields), 1.0)
    return GibbsChain(fields, label_field, image, labels, np.ones(image.shape, bool))


def measure_median_seconds(functions):
    """Interleave the calls, so that other load affects them equally. The first calls compile."""
    seconds = np.empty((REPEAT_COUNT + 1, len(functions)))
    for repeat, index in np.ndindex(seconds.shape):
        start = perf_counter()
        functions[index]()
        seconds[repeat, index] = perf_counter() - start
    return np.median(seconds[1:], axis=0)


def main():
    """Print the time per pixel and texture of each implementation, then by texture count."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("baseline", help="a script that defines plain_sweep and its array sizes")
    baseline = runpy.run_path(parser.parse_args().baseline)
    level_count = baseline["LEVELS"]
    texture_count = baseline["CLASSES"]
    radius = baseline["REACH"]
    offset_count = baseline["NEIGHBOURS"] // 2
    rng = np.random.default_rng(0)
    create_fields = partial(
        create_random_fields, rng, level_count=level_count, offset_count=offset_count, radius=radius
    )
    image = rng.integers(0, level_count, (baseline["SIDE"],) * 2, np.uint8)
    interior = image[radius:-radius, radius:-radius]  # the baseline skips the border
    fields = create_fields(texture_count)
    offsets, tables = zip(*(field.get_neighbour_tables() for field in fields), strict=True)
    hidden = np.stack([image] * texture_count)
    arguments = (
        image,
        hidden,
        image % texture_count,
        np.stack(offsets),
        np.array(tables, float),
        1.0,
    )
    chain = create_chain(interior, fields, rng)
    sweeps = {
        "plain loops": partial(baseline["plain_sweep"], *arguments),
        "one thread": partial(chain.sweep, ThreadPool(1)),
        "two threads": partial(chain.sweep, ThreadPool(2)),
    }
    medians = measure_median_seconds(list(sweeps.values()))
    print(f"{texture_count} textures, {level_count} levels, {offset_count} offsets")
    for name, seconds in zip(sweeps, medians, strict=True):
        nanoseconds = seconds * 1e9 / interior.size / texture_count
        print(f"{name:12} {nanoseconds:7.1f} ns per pixel and texture, {medians[0] / seconds:.1f}x")

    print("textures   ms per sweep   ns per pixel and texture, on one thread")
    chains = [create_chain(interior, create_fields(count), rng) for count in TEXTURE_COUNTS]
    medians = measure_median_seconds([partial(chain.sweep, ThreadPool(1)) for chain in chains])
    for count, seconds in zip(TEXTURE_COUNTS, medians, strict=True):
        print(f"{count:8} {seconds * 1e3:14.1f} {seconds * 1e9 / interior.size / count:8.1f}")


if __name__ == "__main__":
    main()
