"""The picklable inputs from which any window of a large image can be segmented."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from napari_mrfseg._typing import Array, Floats
from napari_mrfseg.arrays.windows import Window, upscale_window
from napari_mrfseg.errors import InputError
from napari_mrfseg.inference.refinement.history import BaseRun, Refinement
from napari_mrfseg.inference.result import Result
from napari_mrfseg.inference.run import BYTES_PER_TEXTURE
from napari_mrfseg.inference.tiling import (
    GlobalEstimates,
    TileResult,
    compute_global_estimates,
    compute_pending_steps,
    get_base_image,
    segment_tile,
)
from napari_mrfseg.jobs.fingerprint import compute_digest, get_code_version
from napari_mrfseg.jobs.sources import Source
from napari_mrfseg.jobs.tiles import TileIndex, Tiling
from napari_mrfseg.segmentation.model import Model
from napari_mrfseg.segmentation.settings import Settings
from napari_mrfseg.threads import ThreadPool
from napari_mrfseg.validation import WORKING_BYTES_PER_PIXEL

MAX_TILE_BYTES = 350e6  # by the same memory estimate as for an in-memory run
MAX_TILE_SPAN = 16384  # in full-resolution pixels
TILE_SIZE_MULTIPLE = 256  # of the default tile size, in working pixels
WINDOW_ALIGNMENT = 64  # of the origin of every tile and preview, in working pixels


class Preview(NamedTuple):
    """The map of one window of an image.

    Attributes
    ----------
    window : tuple of slice
        In full-resolution pixels.
    reduction : int
    labels, confidence : ndarray
        One value per square of `reduction` × `reduction` pixels.
    result : Result or None
        The result including its halo, in working pixels. None if the window has no valid pixel.
    """

    window: Window
    reduction: int
    labels: Array
    confidence: Floats
    result: Result | None


class Plan:
    """An image, a model and the image-wide estimates, so that all previews and tiles agree.

    Attributes
    ----------
    image : WindowedImage
        The image at the working resolution, which is `reduction` times coarser than `source`.
    adaptation : GlobalEstimates
        The estimates, which the constructor computes.
    refinement : Refinement or None
        The state from which the map is reproduced or continued; None for the paper's method.
    train_model : callable or None
        Returns a model of all annotations, if `model` is that of an earlier run.
    """

    def __init__(
        self,
        source: Source,
        model: Model,
        settings: Settings,
        reduction: int | None = None,
        *,
        refinement: Refinement | None = None,
        previous: Plan | None = None,
        train_model: Callable[[], Model] | None = None,
    ) -> None:
        """Compute the estimates and the pending steps of `refinement`, whose model is `model`.

        The estimates of `previous`, a plan for the same pixels, are reused if they are still valid.
        """
        self.source = source
        self.model = model
        self.settings = settings
        self.train_model = train_model
        self.image = model.match_image(source.create_image(), reduction)
        self.reduction = self.image.reduction
        threads = ThreadPool(settings.threads)
        is_paper_method = settings.method == "paper" or model.evidence is None
        self.refinement = None
        if not is_paper_method:
            self.refinement = refinement or Refinement(
                BaseRun(model, self.image.annotations.to_runs())
            )
        if previous and self._has_same_base(previous):
            self.adaptation: GlobalEstimates = previous.adaptation
        else:
            base_image = get_base_image(self.image, self._get_continued_refinement())
            self.adaptation = compute_global_estimates(
                base_image, model, settings=settings, threads=threads
            )
        if self.refinement:
            self.refinement = compute_pending_steps(
                self.image,
                self.refinement,
                estimates=self.adaptation,
                settings=settings,
                threads=threads,
            )

    def __getstate__(self) -> dict[str, object]:
        """Omit the model's training samples, which a worker does not need."""
        model = replace(self.model, samples=())
        refinement = self.refinement and self.refinement.drop_samples()
        return self.__dict__ | {"model": model, "refinement": refinement, "train_model": None}

    @cached_property
    def tile_size(self) -> int:
        """The side of a tile in working pixels. It is the same on every machine, as is the map."""
        bytes_per_pixel = (
            WORKING_BYTES_PER_PIXEL
            + BYTES_PER_TEXTURE * len(self.model.fields)
            + self.model.palette.values[0].nbytes
        )
        max_size = min((MAX_TILE_BYTES / bytes_per_pixel) ** 0.5, MAX_TILE_SPAN / self.reduction)
        return max(int(max_size) // TILE_SIZE_MULTIPLE, 1) * TILE_SIZE_MULTIPLE

    def compute_fingerprint(self, tiling: Tiling) -> dict[str, str]:
        """Return a digest of each input that determines the tiles, keyed by its display name."""
        return {
            "image": self.source.digest_pixels(),
            "mask or prior": self.source.digest_auxiliary_inputs(),
            "paint": compute_digest(
                [self.source.annotations.blocks, self.refinement and self.refinement.steps]
            ),
            "model": compute_digest(replace(self.model, samples=())),
            "settings": compute_digest([replace(self.settings, threads=None), tiling]),
            "program version": get_code_version(),
        }

    def preview(self, view: Window) -> Preview:
        """Segment the window `view` or, if that is larger than a tile, its centre.

        `view` is in full-resolution pixels, and is extended to multiples of `WINDOW_ALIGNMENT`.
        """
        rows, cols = map(self._select_preview_span, view, self.source.shape, strict=True)
        window = upscale_window((rows, cols), WINDOW_ALIGNMENT, self.image.shape)
        tile = self.segment_window(window, self.settings.threads)
        return Preview(
            window=upscale_window(window, self.reduction, self.source.shape),
            reduction=self.reduction,
            labels=tile.labels,
            confidence=tile.confidence,
            result=tile.result,
        )

    def segment_window(self, window: Window, thread_count: int | None) -> TileResult:
        """Segment `window`, which is in working pixels."""
        threads = ThreadPool(thread_count)
        return segment_tile(
            self.image,
            window,
            model=self.model,
            estimates=self.adaptation,
            settings=self.settings,
            threads=threads,
            refinement=self._get_continued_refinement(),
        )

    def _get_continued_refinement(self) -> Refinement | None:
        """Return `refinement` unless it has no steps, in which case the plan is a fresh run."""
        return self.refinement if self.refinement and self.refinement.steps else None

    def _has_same_base(self, other: Plan) -> bool:
        """Return whether the estimates of `other` apply. Comparing masks would read them whole."""
        if not (self.refinement and other.refinement):
            return False
        return (
            self.refinement.base is other.refinement.base
            and vars(self.settings) == vars(other.settings)
            and self.source.mask is other.source.mask
            and self.source.prior is other.source.prior
            and np.array_equal(
                np.asarray(self.source.frame_outline), np.asarray(other.source.frame_outline)
            )
        )

    def _select_preview_span(self, span: slice, length: int) -> slice:
        """Return the part of one axis to preview, in units of `WINDOW_ALIGNMENT` working pixels."""
        unit = self.reduction * WINDOW_ALIGNMENT
        pixel_stop = length if span.stop is None else min(int(span.stop), length)
        start = max(int(span.start or 0), 0) // unit
        stop = -(-pixel_stop // unit)
        if start >= stop:
            raise InputError("The image is out of view. Move to it, and run again.")
        unit_count = min(stop - start, self.tile_size // WINDOW_ALIGNMENT)
        start += (stop - start - unit_count) // 2
        return slice(start, start + unit_count)


@dataclass(frozen=True, eq=False)
class TileTask:
    """The function that workers call to compute a tile. `code_version` is the sender's."""

    plan: Plan
    tiling: Tiling
    code_version: str

    def __call__(self, index: TileIndex, thread_count: int) -> Array:
        """Return the encoded tile with `index`."""
        if self.code_version != get_code_version():
            raise InputError(
                "A worker has another version of napari-mrfseg. Install the same one everywhere."
            )
        result = self.plan.segment_window(self.tiling.windows[index], thread_count)
        image = self.plan.source.create_image()
        return self.tiling.encode_tile(index, result, lambda window: image.read(window)[1])
