"""Draws ampc's speed-ups as SVG: panels of bars side by side, with a line for each workload."""

import statistics
from collections.abc import Iterator, Mapping
from html import escape

LABEL_WIDTH = 170
PANEL_WIDTH = 270
BAR_WIDTH = 210
LINE_HEIGHT = 22
TOP = 78
LONGEST_BAR = 3.0  # A larger speed-up would dwarf the others, so its bar is cut.

MEAN = "geometric mean"
TITLE = "ampc's speed-up over the fastest of eager PyTorch and Inductor"
FASTER, SLOWER, OVERALL, INK = "#6ba3d6", "#d9822b", "#1f5c99", "#24292f"


def draw_speedups(panels: Mapping[str, Mapping[str, float]], machine: str) -> str:
    """`panels` has the speed-up of each workload, by title."""
    names = [*dict.fromkeys(name for panel in panels.values() for name in panel), MEAN]
    width = LABEL_WIDTH + PANEL_WIDTH * max(len(panels), 2)
    height = TOP + LINE_HEIGHT * (len(names) + 1)
    elements = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12" fill="{INK}">',
        f"<title>{TITLE}</title>",
        '<rect width="100%" height="100%" fill="white"/>',
        _text(12, 24, TITLE, 'font-size="14" font-weight="bold"'),
        _text(12, 42, machine, 'font-size="11"'),
    ]
    for line, name in enumerate(names):
        elements.append(_text(LABEL_WIDTH - 8, _baseline(line), name, 'text-anchor="end"'))
    for column, (title, speedups) in enumerate(panels.items()):
        values = {**speedups, MEAN: statistics.geometric_mean(speedups.values())}
        elements += _panel(LABEL_WIDTH + PANEL_WIDTH * column, title, names, values)
    return "\n".join([*elements, "</svg>\n"])


def _panel(left: int, title: str, names: list[str], values: Mapping[str, float]) -> Iterator[str]:
    scale = BAR_WIDTH / LONGEST_BAR
    yield _text(left, TOP - 8, title)
    for line, name in enumerate(names):
        if (value := values.get(name)) is None:
            continue
        top, length = TOP + LINE_HEIGHT * line + 3, scale * min(value, LONGEST_BAR)
        colour = OVERALL if name == MEAN else FASTER if value >= 1 else SLOWER
        yield f'<rect x="{left}" y="{top}" width="{length:.1f}" height="16" fill="{colour}"/>'
        if value > LONGEST_BAR:
            cut = f"M{left + length - 10} {top - 1}l-6 18"
            yield f'<path d="{cut}" stroke="white" stroke-width="3"/>'
        yield _text(left + max(length, scale) + 5, _baseline(line), f"{value:.2f}")
    even, bottom = left + scale, TOP + LINE_HEIGHT * len(names)
    yield f'<path d="M{even} {TOP}V{bottom}" stroke="{INK}" stroke-dasharray="3 3"/>'
    yield _text(even, bottom + 14, "1", 'text-anchor="middle"')


def _baseline(line: int) -> int:
    return TOP + LINE_HEIGHT * line + 15


def _text(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}"{style and " " + style}>{escape(text)}</text>'
