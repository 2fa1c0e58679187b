"""The Segment dock's controls for the working resolution."""

from functools import partial

from napari.layers import Image
from qtpy.QtWidgets import QCheckBox, QDoubleSpinBox, QSpinBox
from superqt.utils import signals_blocked

from napari_mrfseg.gui.widgets.base import Dock
from napari_mrfseg.gui.widgets.controls import create_column, create_form, create_label
from napari_mrfseg.gui.widgets.scrolling import CollapsiblePanel
from napari_mrfseg.gui.workspace.state import get_pixel_size
from napari_mrfseg.images.downsampling import MAX_REDUCTION


class ResolutionPanel(CollapsiblePanel):
    """Sets the reduction, directly or from the size of the smallest object to map."""

    def __init__(self, dock: Dock) -> None:
        super().__init__()
        self._workspace = dock.workspace
        self._image: Image | None = None
        self._pixel_size: float | None = None  # of `_image`, in metres
        tiled = dock.workspace.large
        self.min_object_size = QDoubleSpinBox(
            maximum=1e6, keyboardTracking=False, specialValueText="any"
        )
        self.min_object_size.setToolTip(
            "The narrowest thing to map. It suggests how coarsely to work."
        )
        self.min_object_size.valueChanged.connect(
            lambda size: dock.run_command(partial(tiled.keep_objects, size))
        )
        self.reduction = QSpinBox(minimum=1, maximum=MAX_REDUCTION, keyboardTracking=False)
        self.reduction.setSuffix(" times")
        self.reduction.setToolTip("Work on the means of squares of this many pixels a side.")
        self.reduction.valueChanged.connect(partial(setattr, tiled, "reduction"))
        self.probabilities = QCheckBox("Keep probabilities of the whole image")
        self.probabilities.setToolTip("For export. They take 2 bytes of disk per class and pixel.")
        self.probabilities.toggled.connect(partial(setattr, tiled, "probabilities"))
        self.note = create_label()
        form = create_form({"Smallest object": self.min_object_size, "Coarser by": self.reduction})
        create_column(self, form, self.note, self.probabilities)
        dock.subscribe(self._workspace.changed, self._refresh)

    def _refresh(self) -> None:
        image = self._workspace.image
        tiled = self._workspace.large
        if image is not self._image:
            self._image = image
            self._pixel_size = None if image is None else get_pixel_size(image)
        self.min_object_size.setSuffix(" m" if self._pixel_size else " pixels")
        reduction = tiled.reduction
        with signals_blocked(self.reduction):
            self.reduction.setValue(reduction)
        self.probabilities.setChecked(tiled.probabilities)
        working_pixel_size = reduction * (self._pixel_size or 0)
        self.note.setText(f"Working pixels are {working_pixel_size:.3g} m wide.")
        self.note.setVisible(bool(self._pixel_size))
