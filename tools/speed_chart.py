"""Writes docs/speed.svg, the README's chart, from the tables of docs/performance.md that give a share of the floor."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from html import escape
from pathlib import Path

DOCS = Path(__file__).resolve().parents[1] / "docs"
PAGE, CHART = DOCS / "performance.md", DOCS / "speed.svg"

# There is no background, so each colour is a middle tone that stands out from white and from near black.
INK, FASTER, SLOWER, FLOOR = "#747d88", "#2f81f7", "#d9730d", "#2da44e"
WIDTH, LINE, BAR = 860, 22, 14
LABELS_END, RATIO_LEFT, RATIO_WIDTH, SHARE_LEFT, SHARE_WIDTH = 250, 260, 330, 650, 160


@dataclass(frozen=True)
class Bar:
    workload: str
    ratio: float
    share_percent: int


@dataclass(frozen=True)
class Group:
    title: str
    peer: str
    bars: list[Bar]


def _cells(line: str) -> list[str]:
    return [cell.strip() for cell in line.strip("|").split("|")]


def groups(page: str) -> Iterator[Group]:
    """A table's peer is named by the column before its ratio."""
    title = ""
    for is_table, run in itertools.groupby(page.splitlines(), lambda line: line.startswith("|")):
        lines = list(run)
        if not is_table:
            title = next((line.lstrip("# ") for line in reversed(lines) if line.startswith("## ")), title)
        elif "Share of floor" in (header := _cells(lines[0])):
            rows = [dict(zip(header, _cells(line), strict=True)) for line in lines[2:]]
            bars = [Bar(row["Workload"], float(row["Ratio"]), int(row["Share of floor"].rstrip("%"))) for row in rows]
            yield Group(title, header[header.index("Ratio") - 1].partition(",")[0], bars)


def _text(x: float, line: float, content: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{line * LINE + 15.5:.0f}"{style and " "}{style}>{escape(content)}</text>'


def _bar(x: float, line: float, width: float, colour: str, opacity: float = 1) -> str:
    place = f'x="{x}" y="{line * LINE + (LINE - BAR) / 2:.0f}" width="{width:.1f}" height="{BAR}"'
    return f'<rect {place} rx="2" fill="{colour}" fill-opacity="{opacity}"/>'


def _draw(group: Group, top: int, unit: float) -> Iterator[str]:
    bold = 'font-weight="600"'
    yield _text(LABELS_END, top, group.title, f'text-anchor="end" {bold}')
    yield _text(RATIO_LEFT, top, f"Times as fast as {group.peer}", bold)
    yield _text(SHARE_LEFT, top, "Share of the floor", bold)
    for line, bar in enumerate(group.bars, top + 1):
        yield _text(LABELS_END, line, bar.workload, 'text-anchor="end"')
        yield _bar(RATIO_LEFT, line, bar.ratio * unit, FASTER if bar.ratio >= 1 else SLOWER)
        yield _text(RATIO_LEFT + max(bar.ratio, 1) * unit + 6, line, f"{bar.ratio:.2f}")
        yield _bar(SHARE_LEFT, line, SHARE_WIDTH, INK, 0.2)
        yield _bar(SHARE_LEFT, line, SHARE_WIDTH * min(bar.share_percent, 100) / 100, FLOOR)
        yield _text(SHARE_LEFT + SHARE_WIDTH + 6, line, f"{bar.share_percent}%")
    x, end = RATIO_LEFT + unit, top + 1 + len(group.bars)
    yield f'<path d="M{x:.1f} {(top + 1) * LINE}V{end * LINE + 2}" stroke="{INK}" stroke-width="2"/>'
    yield _text(x, end, f"{group.peer} = 1", 'text-anchor="middle"')


def chart(page: str) -> str:
    found = list(groups(page))
    unit = RATIO_WIDTH / math.ceil(max(bar.ratio for group in found for bar in group.bars))
    shapes: list[str] = []
    top = 0
    for group in found:
        shapes += _draw(group, top, unit)
        top += len(group.bars) + 3
    height = (top - 1) * LINE
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}"',
            f'  role="img" font-family="Helvetica, Arial, sans-serif" font-size="13" fill="{INK}">',
            "<title>hotgraph's speed over its peer's, and its share of the floor, for each workload</title>",
            *shapes,
            "</svg>\n",
        ]
    )


if __name__ == "__main__":
    CHART.write_text(chart(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
