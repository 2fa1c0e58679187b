"""Repeated comparison of the regions of one image, with a cache of measured shapes."""

from collections.abc import Callable, Sequence
from functools import cached_property
from threading import Lock

import numpy as np
from PIL import Image

from napari_mrfseg._typing import Array, Floats, ImageLike, PlaneLike
from napari_mrfseg.errors import InputError
from napari_mrfseg.images.layers import LayerSnapshot, is_layer, take_snapshot
from napari_mrfseg.images.windowed_image import WindowedImage
from napari_mrfseg.progress import ProgressCallback, ignore_progress
from napari_mrfseg.similarity.metric import Measurement, TextureMetric
from napari_mrfseg.similarity.options import SimilarityOptions
from napari_mrfseg.similarity.regions import (
    Region,
    RegionsLike,
    create_square_region,
    extract_regions,
    rasterise_region,
    validate_region_count,
)
from napari_mrfseg.similarity.table import DistanceTable
from napari_mrfseg.threads import ThreadPool

HEAT_MAP_WINDOW_SIZE_RANGE = (16, 128)
HEAT_MAP_WINDOW_COUNT = 2**14  # above this, the windows' overlap falls from 75% to 50%
MIN_PARALLEL_REGION_PIXELS = 2**14  # on smaller regions, threads only contend for the GIL


class RegionComparison:
    """Compares the textures of regions of one image.

    The image is read on first use, which may be on a worker thread. The parameters are those of
    `texture_distances`.
    """

    def __init__(
        self,
        image: ImageLike,
        options: SimilarityOptions,
        *,
        mask: PlaneLike | None = None,
        threads: int | None = None,
    ) -> None:
        self._image = image
        self._mask = mask
        self._options = options
        self._threads = ThreadPool(threads)
        self._shape_cache: dict[object, Measurement] = {}  # by geometry and transform
        self._lock = Lock()  # a cancelled worker may still be running when the next one starts

    @cached_property
    def _metric(self) -> TextureMetric:
        return TextureMetric(WindowedImage.from_inputs(self._image, mask=self._mask), self._options)

    def compute_table(
        self, regions: RegionsLike, progress: ProgressCallback = ignore_progress
    ) -> DistanceTable:
        """Compute all distances among labels, a list of masks, a Labels or a Shapes layer."""
        if is_layer(regions):
            regions = take_snapshot(regions)
        with self._lock:
            metric = self._metric
            if isinstance(regions, LayerSnapshot) and regions.kind == "shapes":
                by_region_id = self._measure_shapes(regions, progress)
            else:
                by_region_id = self._measure_regions(regions, progress)
            measurements = list(by_region_id.values())
            return DistanceTable(
                region_ids=list(by_region_id),
                distances=metric.compute_distances(measurements, measurements),
                notes=[item if isinstance(item, str) else "" for item in measurements],
                epsilon=metric.epsilon,
            )

    def compute_heat_map(
        self, shapes: LayerSnapshot, index: int, progress: ProgressCallback = ignore_progress
    ) -> Floats:
        """Compute the distance from the shape at `index` to a square of its area at each pixel.

        Returns
        -------
        distances : float32 array of shape (rows, cols)
            Measured on a lattice and interpolated. NaN at invalid pixels.
        """
        with self._lock:
            metric = self._metric
        grid = metric.grid
        region = rasterise_region(shapes.data[index], shapes.get_transform_to(grid.layer), grid)
        reference = metric.measure_region(region)
        if isinstance(reference, str):
            raise InputError(f"Shape {index + 1} is {reference}. Select another as the reference.")
        assert isinstance(region, Region)
        size = int(np.clip(np.sqrt(np.count_nonzero(region.inside)), *HEAT_MAP_WINDOW_SIZE_RANGE))
        preferred_step = np.sqrt(metric.valid.size / HEAT_MAP_WINDOW_COUNT)
        step = int(np.clip(preferred_step, size // 4, size // 2))
        rows, cols = (range(step // 2, length + step // 2, step) for length in grid.shape)

        def measure_row(row: int) -> Array:
            squares = (create_square_region((row, col), size, grid.shape) for col in cols)
            return metric.compute_distances([reference], list(map(metric.measure_region, squares)))

        row_distances = self._map_items(measure_row, rows, region_pixels=size**2, progress=progress)
        lattice = Image.fromarray(np.concatenate(row_distances, dtype=np.float32))
        height, width = grid.shape
        source_box = (0, 0, width / step, height / step)
        distances = np.array(lattice.resize((width, height), Image.Resampling.BILINEAR, source_box))
        distances[~metric.valid] = np.nan
        return distances

    def _measure_regions(
        self, regions: RegionsLike, progress: ProgressCallback
    ) -> dict[int, Measurement]:
        by_region_id = extract_regions(self._metric.grid, regions)
        items = list(by_region_id.values())
        sizes = [item.inside.size for item in items if isinstance(item, Region)]
        measurements = self._map_items(
            self._metric.measure_region,
            items,
            region_pixels=sum(sizes) // max(len(sizes), 1),
            progress=progress,
        )
        return dict(zip(by_region_id, measurements, strict=True))

    def _measure_shapes(
        self, shapes: LayerSnapshot, progress: ProgressCallback
    ) -> dict[int, Measurement]:
        validate_region_count(len(shapes.data))
        metric = self._metric
        to_pixels = shapes.get_transform_to(metric.grid.layer)
        keys = [
            (shape_type, vertices.tobytes(), to_pixels.tobytes())
            for shape_type, vertices, _ in shapes.data
        ]
        uncached = {key: index for index, key in enumerate(keys) if key not in self._shape_cache}

        def measure_shape(index: int) -> None:
            region = rasterise_region(shapes.data[index], to_pixels, metric.grid)
            self._shape_cache[keys[index]] = metric.measure_region(region)

        # Rasterisation holds a lock, so threads would not help.
        self._map_items(measure_shape, list(uncached.values()), region_pixels=0, progress=progress)
        self._shape_cache = {key: self._shape_cache[key] for key in keys}
        return {region_id: self._shape_cache[key] for region_id, key in enumerate(keys, 1)}

    def _map_items[Item, Value](
        self,
        function: Callable[[Item], Value],
        items: Sequence[Item],
        *,
        region_pixels: int,
        progress: ProgressCallback,
    ) -> list[Value]:
        """Apply `function`, which measures regions of about `region_pixels`, to each item."""

        def process_item(index: int) -> Value:
            progress("Measuring textures", index / len(items))
            return function(items[index])

        threads = self._threads if region_pixels >= MIN_PARALLEL_REGION_PIXELS else ThreadPool(1)
        return threads.map(process_item, range(len(items)))
