"""Draws the engine's table in the docs as a bar chart, so that the two cannot disagree.

python -m benchmarks.chart
"""

import math
import re
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"
ROW = re.compile(r"^\| ([\w-]+) \| (\d+) \|.*\| ([\d.]+)x \|$", re.MULTILINE)
COLOURS = ("#1f6fb2", "#e08a1e")
LEFT, TOP, WIDTH, BAR = 150, 64, 760, 14
PIXELS_PER_DOUBLING = 80


def position(lead: float) -> float:
    return LEFT + PIXELS_PER_DOUBLING * math.log2(lead)


def label(x: float, y: float, text: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{text}</text>'


def bar(left: float, top: float, width: float, colour: str) -> str:
    corner = f'x="{left:.0f}" y="{top:.0f}"'
    return f'<rect {corner} width="{width:.1f}" height="{BAR - 1}" fill="{colour}"/>'


def draw(leads: dict[str, dict[str, float]]) -> str:
    """`leads` maps a model to its lead at each thread count."""
    counts = list(next(iter(leads.values())))
    bottom = TOP + len(leads) * BAR * (len(counts) + 1)
    parts = [label(LEFT, 22, "Times faster than the fastest peer (log scale)")]
    for lead in (1, 2, 4, 8, 16, 32, 64):
        x = position(lead)
        parts.append(f'<path d="M{x:.0f} {TOP - 8}V{bottom}" stroke="#ddd"/>')
        parts.append(label(x, bottom + 16, f"{lead}x", "middle"))
    for i, (count, colour) in enumerate(zip(counts, COLOURS, strict=False)):
        parts += [
            bar(LEFT + 110 * i, 33, BAR, colour),
            label(LEFT + 110 * i + 20, 44, f"{count} thread" + "s" * (count != "1")),
        ]
    for row, (model, by_count) in enumerate(leads.items()):
        top = TOP + row * BAR * (len(counts) + 1)
        parts.append(label(LEFT - 10, top + BAR + 4, model, "end"))
        for i, (lead, colour) in enumerate(zip(by_count.values(), COLOURS, strict=False)):
            start, end = sorted((LEFT, position(lead)))
            parts += [
                bar(start, top + i * BAR, end - start, colour),
                label(end + 5, top + i * BAR + 11, f"{lead:g}x"),
            ]
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 28}" '
        'font-family="sans-serif" font-size="12" fill="#222">\n'
        '<rect width="100%" height="100%" fill="#fff"/>\n' + "\n".join(parts) + "\n</svg>\n"
    )


if __name__ == "__main__":
    table: dict[str, dict[str, float]] = {}
    for model, threads, lead in ROW.findall((DOCS / "performance.md").read_text()):
        table.setdefault(model, {})[threads] = float(lead)
    (DOCS / "performance.svg").write_text(draw(table))
