"""Opening an image of any size, with its samples, mask and prior, from files, arrays or layers."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from napari_mrfseg._typing import Array, ImageLike, LabelsLike, PathLike, PlaneLike
from napari_mrfseg.arrays.lazy import CallbackArray, read_first_band
from napari_mrfseg.arrays.sparse import SparsePaint
from napari_mrfseg.arrays.windows import iter_tiles
from napari_mrfseg.geo.gdal import open_dataset, translate_read_errors
from napari_mrfseg.geo.georeference import Georeference
from napari_mrfseg.images.alignment import PixelGrid, align_annotations, align_to_grid
from napari_mrfseg.images.layers import LayerSnapshot, is_layer, take_snapshot
from napari_mrfseg.images.prior import AlignedPrior, align_prior
from napari_mrfseg.images.readers import BandStackReader, ImageReader, RasterReader, create_reader
from napari_mrfseg.images.windowed_image import WindowedImage
from napari_mrfseg.io.label_rasters import Samples
from napari_mrfseg.io.rasters.raster import Raster
from napari_mrfseg.io.samples import read_samples
from napari_mrfseg.io.vectors.reading import is_vector_file, read_features
from napari_mrfseg.jobs.fingerprint import compute_digest
from napari_mrfseg.jobs.paint import PaintWindow
from napari_mrfseg.legend import Legend

# A GIS that only displays a file writes overviews and statistics beside it.
DISPLAY_SIDECAR_SUFFIXES = (".ovr", ".aux.xml")

type ImageInput = ImageLike | PathLike
type PlaneInput = PlaneLike | PathLike
type LabelsInput = PlaneInput | Mapping[int, PlaneInput]  # labels, or one plane per class ID
type SamplesInput = LabelsInput | Samples


@dataclass(frozen=True, eq=False)
class Source:
    """An image with the inputs that are aligned to its grid. Create it with `Source.of`.

    The annotations are copied. All other inputs are read by window when they are needed.

    Attributes
    ----------
    reader : ImageReader
    annotations : SparsePaint
        Class IDs of shape (rows, cols); 0 marks unannotated pixels.
    legend : Legend
    mask : CallbackArray or None
        Pixels where it is 0 are excluded.
    prior : AlignedPrior or None
    frame_outline : ndarray of shape (vertices, 2), or None
        The user's outline of a scanned frame, as (row, column).
    """

    reader: ImageReader
    annotations: SparsePaint
    legend: Legend
    mask: CallbackArray | None = None
    prior: AlignedPrior | None = None
    frame_outline: Array | None = None

    @classmethod
    def of(
        cls,
        image: ImageInput,
        samples: SamplesInput | None = None,
        mask: PlaneInput | None = None,
        legend: Legend | None = None,
    ) -> Source:
        """Open an image, and align its samples and mask to it.

        Parameters
        ----------
        image, samples, mask
            As in `segment_large`: paths, arrays or napari layers.
        legend : Legend, optional
            Existing classes. Those that a sample file names keep their IDs.

        Examples
        --------
        >>> source = Source.of(np.ones((30, 40, 3)), samples=np.eye(30, 40, dtype=int))
        >>> source.shape, source.annotations.count_pixels()
        ((30, 40), {1: 30})
        """
        reader = create_reader(Raster(image) if isinstance(image, str | os.PathLike) else image)
        source = cls(reader, SparsePaint(reader.shape), legend or {})
        if isinstance(samples, str | os.PathLike):
            samples = read_samples(samples, source, known=legend)
        if isinstance(samples, Samples):
            annotations = read_annotations(samples, reader.grid)
            merged_legend = {**samples.legend, **source.legend}
            source = replace(source, annotations=annotations, legend=merged_legend)
        elif samples is not None:
            annotations = read_annotations(source._open_planes(samples), reader.grid)
            source = replace(source, annotations=annotations)
        if mask is not None:
            aligned_mask = align_to_grid(source._open_plane(mask), reader.grid, "mask")
            source = replace(source, mask=aligned_mask)
        return source

    def with_prior(self, prior: LabelsInput, class_ids: Sequence[int]) -> Source:
        """Return a copy with a prior in any form that `segment` takes, or in files."""
        planes = self._open_planes(prior, fill_value=np.nan)
        return replace(self, prior=align_prior(planes, self.reader.grid, class_ids))

    @property
    def shape(self) -> tuple[int, int]:
        """The image's (rows, cols)."""
        return self.reader.shape

    @property
    def place(self) -> Georeference:
        """The georeferencing of the image's file."""
        return self.reader.raster.place if self.reader.raster else Georeference()

    @property
    def pixel_size(self) -> float | None:
        """The side of a pixel in metres, if the image is georeferenced."""
        return self.reader.pixel_size

    def create_image(self) -> WindowedImage:
        """Return the image at its full resolution."""
        return WindowedImage.from_reader(
            self.reader,
            self.annotations,
            self.mask,
            prior=self.prior.read if self.prior else None,
            frame_outline=self.frame_outline,
        )

    def digest_pixels(self) -> str:
        """Return a digest that changes whenever the image's pixels do."""
        return _digest_reader(self.reader)

    def digest_auxiliary_inputs(self) -> str:
        """Return a digest of the mask, the prior and the frame outline."""
        window_digests = []
        for window in iter_tiles(self.shape):
            mask = None if self.mask is None else self.mask[window]
            prior = self.prior.read(window) if self.prior else None
            window_digests.append(compute_digest([mask, prior]))
        return compute_digest([window_digests, self.frame_outline])

    def _open_planes(self, planes: LabelsInput, fill_value: float = 0) -> LabelsLike:
        if isinstance(planes, Mapping):
            return {key: self._open_plane(plane, fill_value) for key, plane in planes.items()}
        return self._open_plane(planes, fill_value)

    def _open_plane(self, plane: PlaneInput, fill_value: float = 0) -> PlaneLike:
        """Open `plane` if it is a path: polygons give 1 inside, and a raster its first band."""
        if not isinstance(plane, str | os.PathLike):
            return plane
        if is_vector_file(plane):
            features = read_features(plane, self.place, self.shape, None)
            ones = np.ones(len(features.geometries), np.uint8)
            return CallbackArray(self.shape, np.uint8, partial(features.rasterize, ones))
        raster = Raster(plane)
        read_pixels = raster.create_aligned_reader(self, raster.read_values)
        read_band = partial(read_first_band, read_pixels, fill_value)
        return CallbackArray(self.shape, np.float64, read_band)


def read_annotations(samples: LabelsLike | Samples, grid: PixelGrid) -> SparsePaint:
    """Align `samples` to `grid`. Of a `PaintWindow`, the full array is used."""
    if isinstance(samples, Samples):
        return align_annotations(samples.paint, grid, samples.windows)
    samples = take_snapshot(samples) if is_layer(samples) else samples
    data = samples.data if isinstance(samples, LayerSnapshot) else samples
    return align_annotations(data.paint if isinstance(data, PaintWindow) else samples, grid)


def _digest_reader(reader: ImageReader) -> str:
    if isinstance(reader, BandStackReader):
        return compute_digest([_digest_reader(part) for part in reader.parts])
    if isinstance(reader, RasterReader) and (file_digest := _digest_file(reader.raster)):
        return file_digest
    window_digests = [compute_digest(reader.read(window)) for window in iter_tiles(reader.shape)]
    return compute_digest(window_digests)


def _digest_file(raster: Raster) -> str | None:
    """Digest some pixels and the files' sizes and dates; None if other files also matter."""
    with translate_read_errors(raster.path), open_dataset(raster.path) as dataset:
        if dataset.driver == "VRT" or raster.band_count > len(raster.bands):
            return None
        nodata = dataset.nodatavals
    files = [path for path in raster.files if not path.name.endswith(DISPLAY_SIDECAR_SUFFIXES)]
    file_stats = [(stat.st_size, stat.st_mtime_ns) for stat in map(Path.stat, files)]
    pixel_samples = [raster.read(window) for window in raster.get_sample_windows()]
    return compute_digest([file_stats, nodata, pixel_samples])
