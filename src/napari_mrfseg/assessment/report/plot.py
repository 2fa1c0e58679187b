"""The reliability diagram, as SVG that both a browser and Qt can render."""

import numpy as np

from napari_mrfseg.assessment.result import RELIABILITY_BIN_COUNT, Reliability

LEFT_MARGIN = 46
RIGHT_MARGIN = 14
TOP_MARGIN = 8
BOTTOM_MARGIN = 40
AXIS_LENGTH = 240
SVG_WIDTH = LEFT_MARGIN + AXIS_LENGTH + RIGHT_MARGIN
SVG_HEIGHT = TOP_MARGIN + AXIS_LENGTH + BOTTOM_MARGIN
TICKS = (0, 0.25, 0.5, 0.75, 1)
TICK_LABEL_OFFSET = 16
AXIS_COLOUR = "#888888"
CURVE_COLOUR = "#d55e00"
MIN_BIN_COUNT = 10  # a bin with fewer observations gets a hollow marker, and no line


def render_reliability_svg(reliability: Reliability, text_colour: str = "#222222") -> str:
    """Return an SVG element that plots accuracy against confidence, over a histogram."""
    elements = [
        *_render_histogram(reliability),
        *_render_axes(text_colour),
        *_render_curve(reliability),
    ]
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {SVG_WIDTH} {SVG_HEIGHT}" '
        'role="img" aria-label="Reliability plot" font-family="sans-serif" font-size="12">'
        f"{''.join(elements)}</svg>"
    )


def _render_histogram(reliability: Reliability) -> list[str]:
    bar_width = AXIS_LENGTH / RELIABILITY_BIN_COUNT - 2
    return [
        f'<rect x="{_to_x(index / RELIABILITY_BIN_COUNT) + 1}" y="{_to_y(fraction)}" '
        f'width="{bar_width}" height="{AXIS_LENGTH * fraction:.1f}" fill="{AXIS_COLOUR}" '
        'fill-opacity="0.3"/>'
        for index, fraction in enumerate(reliability.fractions)
        if fraction
    ]


def _render_axes(text_colour: str) -> list[str]:
    def render_text(text: str, x: float, y: float, attributes: str = "") -> str:
        return (
            f'<text x="{x}" y="{y}" fill="{text_colour}" text-anchor="middle" {attributes}>'
            f"{text}</text>"
        )

    elements = [
        f'<rect x="{LEFT_MARGIN}" y="{TOP_MARGIN}" width="{AXIS_LENGTH}" height="{AXIS_LENGTH}" '
        f'fill="none" stroke="{AXIS_COLOUR}"/>',
        f'<path d="M{_to_x(0)} {_to_y(0)}L{_to_x(1)} {_to_y(1)}" stroke="{AXIS_COLOUR}" '
        'stroke-dasharray="4,4"/>',
        render_text("Confidence", x=_to_x(0.5), y=SVG_HEIGHT - 5),
        render_text(
            "Share that is right", x=-_to_y(0.5), y=12, attributes='transform="rotate(-90)"'
        ),
    ]
    for tick in TICKS:
        label = f"{tick:g}"
        elements.append(render_text(label, x=_to_x(tick), y=_to_y(0) + TICK_LABEL_OFFSET))
        elements.append(render_text(label, x=LEFT_MARGIN - TICK_LABEL_OFFSET, y=_to_y(tick) + 4))
    return elements


def _render_curve(reliability: Reliability) -> list[str]:
    vertices = []
    markers = []
    for index in np.flatnonzero(reliability.fractions):
        x = _to_x(reliability.confidence[index])
        y = _to_y(reliability.accuracy[index])
        fill = "none"
        if reliability.counts[index] >= MIN_BIN_COUNT:
            fill = CURVE_COLOUR
            vertices.append(f"{x},{y}")
        markers.append(f'<circle cx="{x}" cy="{y}" r="4" fill="{fill}" stroke="{CURVE_COLOUR}"/>')
    points = " ".join(vertices)
    line = f'<polyline points="{points}" fill="none" stroke="{CURVE_COLOUR}" stroke-width="2"/>'
    return [line, *markers]


def _to_x(value: float) -> float:
    return round(LEFT_MARGIN + AXIS_LENGTH * value, 1)


def _to_y(value: float) -> float:
    return round(TOP_MARGIN + AXIS_LENGTH * (1 - value), 1)
