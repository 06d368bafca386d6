"""A bar chart of two brokers' figures, as SVG that reads on a light page and on a dark one."""

from collections.abc import Sequence
from html import escape

from interop.harness.measuring import rounded

_LABEL_WIDTH, _BAR_WIDTH, _WIDTH, _ROW_HEIGHT = 150, 440, 760, 44
_TEXT, _COLOURS = "#7d8590", ("#2f81f7", "#f0883e")


def bar_chart(names: Sequence[str], rows: Sequence[tuple[str, float, float]]) -> str:
    """Each row is a label and two rates, and has a scale of its own."""
    parts = []
    for at, (label, *rates) in enumerate(rows):
        top = 8 + at * _ROW_HEIGHT
        parts.append(f'<text x="0" y="{top + 21}">{escape(label)}</text>')
        for line, (name, rate, colour) in enumerate(zip(names, rates, _COLOURS, strict=True)):
            y, width = top + 17 * line, round(_BAR_WIDTH * rate / max(rates))
            size = f'width="{width}" height="15" rx="2"'
            parts.append(f'<rect x="{_LABEL_WIDTH}" y="{y}" {size} fill="{colour}"/>')
            caption = escape(f"{name} {rounded(rate)}/s")
            parts.append(f'<text x="{_LABEL_WIDTH + width + 6}" y="{y + 12}">{caption}</text>')
    box = f'width="{_WIDTH}" height="{8 + len(rows) * _ROW_HEIGHT}"'
    style = f'font-family="sans-serif" font-size="13" fill="{_TEXT}"'
    return "\n".join(
        [f'<svg xmlns="http://www.w3.org/2000/svg" {box} {style}>', *parts, "</svg>\n"]
    )
