"""Type aliases and protocols that all packages share."""

import os
from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type Floats = NDArray[np.float32]
type Bytes = NDArray[np.uint8]
type Mask = NDArray[np.bool_]
type PathLike = str | os.PathLike[str]


class SupportsWindow(Protocol):
    """An array of which a window can be read by slicing: numpy, dask, zarr or `LazyArray`."""

    @property
    def shape(self) -> tuple[int, ...]:
        """(rows, cols, ...)."""

    @property
    def dtype(self) -> np.dtype[np.generic]:
        """The type of the values."""

    def __getitem__(self, key: Any, /) -> Any:
        """Return a window, as an array of the same kind or as a numpy array."""


class LayerLike(Protocol):
    """A napari layer, or a `LayerSnapshot` of one."""

    @property
    def name(self) -> str:
        """The name in the layer list."""

    @property
    def metadata(self) -> Mapping[str, object]:
        """What readers and plugins have attached."""


class RasterLike(Protocol):
    """A `Raster`, for the packages below `io`."""

    @property
    def shape(self) -> tuple[int, int]:
        """(rows, cols)."""

    @property
    def band_names(self) -> list[str]:
        """The name of each band."""


type PlaneLike = SupportsWindow | LayerLike  # one value per pixel, such as a mask
type ImageLike = SupportsWindow | LayerLike | RasterLike  # (rows, cols) or (rows, cols, bands)
type LabelsLike = PlaneLike | Mapping[int, PlaneLike]  # class IDs, or a mask per class ID
