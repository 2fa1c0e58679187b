"""The Segment dock: select the image and the settings, and start and stop a run.

The Run button and its shortcut call `Workspace.run`, exactly as the console does. That calls
`InferenceController.run`, which starts a `BackgroundTask` that continues the last map, or trains
and segments afresh. The task posts its results to the main thread, which updates the Map layer.
The dock takes no part in this: it only refreshes on the workspace's signals.
"""

from functools import partial
from typing import Any

from magicgui.widgets import CheckBox, ComboBox, FloatSlider, FloatSpinBox, SpinBox
from magicgui.widgets.bases import BaseValueWidget, RangedWidget
from napari.components import ViewerModel

from napari_mrfseg.gui.segment.bands import BandList
from napari_mrfseg.gui.segment.controller import SegmentController
from napari_mrfseg.gui.segment.correction_panel import CorrectionPanel
from napari_mrfseg.gui.segment.frame_outline_panel import FrameOutlinePanel
from napari_mrfseg.gui.segment.priors import PriorsPanel
from napari_mrfseg.gui.segment.resolution import ResolutionPanel
from napari_mrfseg.gui.segment.suggestions_panel import SuggestionsPanel
from napari_mrfseg.gui.widgets.base import Dock, StatusLine
from napari_mrfseg.gui.widgets.controls import (
    LayerComboBox,
    create_collapsible,
    create_form,
    create_label,
    create_row,
    set_optional_text,
    set_value_silently,
)
from napari_mrfseg.gui.widgets.file_menus import ExportButton
from napari_mrfseg.gui.workspace.synthesis import start_posterior_draw
from napari_mrfseg.segmentation.settings import METHODS

RUN_KEY = "Shift+R"
STOP_KEY = "Shift+X"


class SegmentDock(Dock):
    """The controls of a run.

    Attributes
    ----------
    settings : dict of str to magicgui widget
        The controls of the fields of `Settings`, by field name.
    """

    title = "Segment"
    companions = ("Textures",)
    preferred_height = 430

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer)
        self.controller = SegmentController(self.workspace)
        self._build_run_controls()
        self._build_main_settings()
        self._build_sections()
        self.subscribe(self.workspace.changed, self._refresh)
        self.subscribe(self.workspace.status_changed, self._refresh_footer)

    def on_close(self) -> None:
        """Turn live update, suggestions and the correction tool off, and stop the run."""
        self.workspace.live.on = False
        self.suggestions.controller.set_enabled(False)
        if self.workspace.viewer is not None:
            self.corrections.tools.activate(None)
        super().on_close()

    def _build_run_controls(self) -> None:
        workspace = self.workspace
        self.run_button = self.create_button(
            "Run",
            f"Learn if need be, and map the image, or the view of a large one ({RUN_KEY}).",
            workspace.run,
        )
        self.add_shortcut(RUN_KEY, workspace.run)
        self.whole_image_button = self.create_button(
            "Whole image",
            "Map all of the image to disk. After Stop it goes on from the finished tiles.",
            workspace.large.run_whole,
        )
        self.stop_button = self.create_button(
            "Stop", f"Stop, and keep the latest map ({STOP_KEY}).", workspace.stop
        )
        self.add_shortcut(STOP_KEY, workspace.stop)
        self.live = CheckBox(text="Live", tooltip="Update the map after every stroke and setting.")
        self.live.changed.connect(lambda is_on: setattr(workspace.live, "on", is_on))
        self.export_button = ExportButton(self)
        self.hint = create_label()
        self.status = StatusLine(self)
        buttons = (self.run_button, self.whole_image_button, self.stop_button, self.export_button)
        self.footer.addWidget(self.hint)
        self.footer.addWidget(self.status)
        self.footer.addLayout(create_row(self.live.native, *buttons))

    def _build_main_settings(self) -> None:
        workspace = self.workspace
        self.image = LayerComboBox(partial(setattr, workspace, "image"), "Open an image first")
        self.image.setToolTip("The image to paint on and to map.")
        self.settings = _create_setting_controls()
        for name, control in self.settings.items():
            control.changed.connect(partial(self.controller.set_setting, name))
            control.native.setToolTip(control.tooltip)  # also covers a slider's readout
        self.hide_doubt = CheckBox(
            text="Black out confidence under", tooltip="Shows doubt. The labels do not change."
        )
        self.hide_doubt.changed.connect(lambda is_on: setattr(workspace, "hide_doubt", is_on))
        self.threshold = FloatSpinBox(min=0, max=1, step=0.01, tooltip="The paper uses 0.95.")
        self.threshold.changed.connect(lambda value: setattr(workspace, "threshold", value))
        self.suggestions = SuggestionsPanel(self)
        self.highlight_changes = CheckBox(
            text="Highlight changes", tooltip="Mark the pixels that the last update changed."
        )
        self.highlight_changes.changed.connect(
            lambda is_on: setattr(workspace, "highlight_changes", is_on)
        )
        self.retrain_button = self.create_button(
            "Retrain",
            "Learn from all strokes afresh. Any part of the map may change, unless it is locked.",
            workspace.retrain,
        )
        self.corrections = CorrectionPanel(self)

        form = create_form({"Image": self.image, "Smoothness": self.settings["smoothness"].native})
        form.layout().setVerticalSpacing(3)
        self.body.addWidget(form)
        self.body.addLayout(create_row(self.hide_doubt.native, self.threshold.native))
        self.body.addWidget(self.suggestions)
        self.body.addLayout(create_row(self.highlight_changes.native, self.retrain_button))
        self.body.addWidget(self.corrections)

    def _build_sections(self) -> None:
        self.draw_button = self.create_button(
            "Draw a labelling",
            "Add one whole labelling from the posterior, and its hidden textures, as layers.",
            partial(start_posterior_draw, self.workspace.state),
        )
        sampler_controls = {
            name.capitalize(): self.settings[name].native
            for name in ("method", "sweeps", "seed", "threads")
        }
        sampler_form = create_form(sampler_controls | {"Posterior": self.draw_button})
        self.bands = BandList(self, self.controller)
        self.resolution = ResolutionPanel(self)
        self.priors = PriorsPanel(self, self.controller)
        self.priors_section = create_collapsible(
            "Prior knowledge", self.priors, "What you know beside the strokes."
        )
        for section in (
            create_collapsible("More settings", sampler_form, "The method and the sampler."),
            create_collapsible("Bands", self.bands, "The bands and layers to learn from."),
            create_collapsible(
                "Scan border", FrameOutlinePanel(self), "Correct the outline of a scanned frame."
            ),
            create_collapsible(
                "Working resolution", self.resolution, "Map coarser than the image, and faster."
            ),
            self.priors_section,
            create_collapsible(
                "Export options",
                self.export_button.options_form,
                "How the map is tidied when it is exported.",
            ),
        ):
            self.body.addWidget(section)
        self.body.addStretch()

    def _refresh(self) -> None:
        workspace = self.workspace
        self.image.set_layers(workspace.get_input_layers("image"), workspace.image)
        self.whole_image_button.setVisible(workspace.large.is_tiled(workspace.image))
        set_value_silently(self.live, workspace.live.on)
        set_value_silently(self.hide_doubt, workspace.hide_doubt)
        set_value_silently(self.highlight_changes, workspace.highlight_changes)
        set_value_silently(self.threshold, workspace.threshold)
        for name, control in self.settings.items():
            value = self.controller.get_setting(name)
            if isinstance(control, RangedWidget):  # the console can exceed a control's range
                value = min(value, control.max)
            set_value_silently(control, value)
        self._refresh_footer()

    def _refresh_footer(self) -> None:
        self.stop_button.setEnabled(self.workspace.running)
        set_optional_text(self.hint, self.controller.get_hint())


def _create_setting_controls() -> dict[str, BaseValueWidget[Any]]:
    return {
        "smoothness": FloatSlider(
            min=0, max=4, step=0.1, tooltip="Higher gives larger patches with straighter borders."
        ),
        "method": ComboBox(
            choices=METHODS, tooltip="'paper' runs Kovtun's sampler with no added evidence."
        ),
        "sweeps": _create_count_box(
            100_000, zero_text="until settled", tooltip="Passes of the sampler over the map."
        ),
        "seed": SpinBox(min=0, max=2**31 - 1, tooltip="One seed always gives the same map."),
        "threads": _create_count_box(
            1024, zero_text="every core", tooltip="Changes the time, never the map."
        ),
    }


def _create_count_box(maximum: int, *, zero_text: str, tooltip: str) -> FloatSpinBox:
    """Create an integer input that shows `zero_text` for 0, which magicgui's `SpinBox` cannot."""
    spin_box = FloatSpinBox(min=0, max=maximum, step=1, tooltip=tooltip)
    spin_box.native.setDecimals(0)
    spin_box.native.setSpecialValueText(zero_text)
    return spin_box
