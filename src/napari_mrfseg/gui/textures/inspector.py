"""The selected texture: its sample, a synthesis, its offsets and one offset's potentials."""

import numpy as np
from qtpy.QtCore import Qt
from qtpy.QtGui import QImage, QPixmap
from qtpy.QtWidgets import QCheckBox, QComboBox, QGridLayout, QLabel, QWidget

from napari_mrfseg._typing import Bytes
from napari_mrfseg.gui.textures.rendering import render_offsets, render_pixels, render_potentials
from napari_mrfseg.gui.widgets.base import Dock
from napari_mrfseg.gui.widgets.controls import create_column, create_form, create_label, create_row
from napari_mrfseg.gui.widgets.scrolling import CollapsiblePanel, scroll_into_view
from napari_mrfseg.gui.workspace.synthesis import (
    PREVIEW_SIZE,
    TexturePreview,
    create_texture_layer,
    start_texture_preview,
)

THUMBNAIL_TOOLTIPS = {
    "Sample": "The image around this class's samples.",
    "Draw": "Drawn from the field, at the same scale.",
    "Offsets": "The orange pixel's neighbours. Brighter is stronger; blue is the chosen one.",
    "Potentials": "Own level (rows) by the neighbour's, dark first. Red is likely, blue rare.",
}
GALLERY_COLUMN_COUNT = 2


class TextureInspector(CollapsiblePanel):
    """Shows the field of the selected texture, and sets the class that it is mapped as.

    Attributes
    ----------
    preview : TexturePreview or None
        The displayed texture.
    thumbnails : dict of str to QLabel
        By title.
    """

    def __init__(self, dock: Dock) -> None:
        super().__init__()
        self._workspace = dock.workspace
        self._texture_id: int | None = None
        self._seed = 0
        self.preview: TexturePreview | None = None

        self.mapped_class = QComboBox()
        self.mapped_class.setToolTip(
            "Several textures, such as sunlit and shaded, can be one class."
        )
        self.mapped_class.setPlaceholderText("Select a class")
        self.mapped_class.activated.connect(self._on_mapped_class_selected)
        self.offset = QComboBox()
        self.offset.setToolTip("Each offset and its strength, the strongest first.")
        self.offset.currentIndexChanged.connect(self._show_offset)
        self.thorough = QCheckBox("Thorough")
        self.thorough.setToolTip("Learn a larger field, made for drawing. It takes some seconds.")
        self.draw_button = dock.create_button(
            "Draw", "Show what was learnt of this texture.", self._start_preview
        )
        self.add_layer_button = dock.create_button(
            "To viewer", "Add the draw as a layer.", self._add_synthesis_layer
        )
        self.thumbnails = {title: QLabel() for title in THUMBNAIL_TOOLTIPS}
        self._gallery = self._create_gallery()
        create_column(
            self,
            create_form({"Map it as": self.mapped_class}),
            create_row(self.draw_button, self.thorough, self.add_layer_button),
            self._gallery,
        )
        self._show_preview(None)
        dock.subscribe(dock.workspace.changed, self._refresh)

    def _create_gallery(self) -> QWidget:
        gallery = QWidget()
        grid = QGridLayout(gallery)
        grid.setContentsMargins(0, 0, 0, 0)
        for index, (title, thumbnail) in enumerate(self.thumbnails.items()):
            thumbnail.setToolTip(THUMBNAIL_TOOLTIPS[title])
            thumbnail.setFixedSize(PREVIEW_SIZE, PREVIEW_SIZE)
            row, column = divmod(index, GALLERY_COLUMN_COUNT)
            grid.addWidget(create_label(title), 2 * row, column)
            grid.addWidget(thumbnail, 2 * row + 1, column)
        offset_form = create_form({"Offset": self.offset})
        grid.addWidget(offset_form, grid.rowCount(), 0, 1, GALLERY_COLUMN_COUNT)
        return gallery

    def _refresh(self) -> None:
        classes = self._workspace.classes
        texture_id = self._workspace.selected_class_id
        if texture_id is not None and texture_id not in classes:  # it is being removed
            texture_id = None
        self.setEnabled(texture_id is not None)
        self.mapped_class.clear()
        if texture_id is not None:
            for cover_class in classes:
                self.mapped_class.addItem(cover_class.name, cover_class.class_id)
            mapped_id = classes[texture_id].reports_as or texture_id
            self.mapped_class.setCurrentIndex(self.mapped_class.findData(mapped_id))
        if texture_id != self._texture_id:
            self._texture_id = texture_id
            self._show_preview(None)

    def _on_mapped_class_selected(self) -> None:
        if (texture_id := self._texture_id) is not None:
            class_id = self.mapped_class.currentData()
            self._workspace.report_as(texture_id, None if class_id == texture_id else class_id)

    def _start_preview(self) -> None:
        if (texture_id := self._texture_id) is None:
            return

        def show_if_still_selected(preview: TexturePreview) -> None:
            self._show_preview(preview if texture_id == self._texture_id else None)

        self._seed += 1
        start_texture_preview(
            self._workspace.state,
            texture_id,
            thorough=self.thorough.isChecked(),
            seed=self._seed,
            on_preview=show_if_still_selected,
        )

    def _add_synthesis_layer(self) -> None:
        if self.preview:
            layer = create_texture_layer(self.preview.synthesis, f"Draw of {self.preview.name}")
            self._workspace.viewer.add_layer(layer)

    def _show_preview(self, preview: TexturePreview | None) -> None:
        self.preview = preview
        self._gallery.setVisible(preview is not None)
        self.add_layer_button.setEnabled(preview is not None)
        self.offset.clear()
        if preview is None:
            return
        palette_values = preview.model.palette.values
        if preview.sample is None:
            self.thumbnails["Sample"].setText("Set by hand")
        else:
            sample = render_pixels(preview.sample, palette_values)
            self.thumbnails["Sample"].setPixmap(_create_pixmap(sample))
        synthesis = render_pixels(preview.synthesis[:PREVIEW_SIZE, :PREVIEW_SIZE], palette_values)
        self.thumbnails["Draw"].setPixmap(_create_pixmap(synthesis))
        strengths = preview.field.strengths
        for index in np.argsort(-strengths):
            row_offset, column_offset = preview.field.offsets[index]
            direction = "left" if column_offset < 0 else "right"
            text = f"{row_offset} down, {abs(column_offset)} {direction}: {strengths[index]:.2f}"
            self.offset.addItem(text, int(index))
        scroll_into_view(self._gallery)

    def _show_offset(self) -> None:
        if self.preview is None or (index := self.offset.currentData()) is None:
            return
        field = self.preview.field
        renderings = {
            "Offsets": render_offsets(field, index),
            "Potentials": render_potentials(field.pairs[index]),
        }
        for title, rgb in renderings.items():
            pixmap = _create_pixmap(rgb).scaled(
                PREVIEW_SIZE, PREVIEW_SIZE, Qt.AspectRatioMode.KeepAspectRatio
            )
            self.thumbnails[title].setPixmap(pixmap)


def _create_pixmap(rgb: Bytes) -> QPixmap:
    height, width, _ = rgb.shape
    buffer = rgb.tobytes()  # QImage does not own it
    image = QImage(buffer, width, height, 3 * width, QImage.Format.Format_RGB888)
    return QPixmap.fromImage(image.copy())
