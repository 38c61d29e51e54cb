#!/usr/bin/env python3
"""Draw the result of `race.py --json FILE` as SVG: `chart.py FILE > docs/performance.svg`."""

import argparse
import html
import json
import math
from pathlib import Path

from race import lead

ROW, LABELS, DOUBLING, MARGIN = 17, 150, 80, 28
TICKS = (0.25, 0.5, 1, 2, 4, 8, 16)


def place(ratio):
    return LABELS + DOUBLING * math.log2(ratio / TICKS[0])


def text(x, y, words, anchor):
    return f'<text x="{x:.0f}" y="{y}" text-anchor="{anchor}">{html.escape(words)}</text>'


def bar(row, name, ratio):
    top, (left, right) = MARGIN + row * ROW, sorted([place(1), place(ratio)])
    colour = "#2b7bba" if ratio >= 1 else "#d1603d"
    yield f'<rect x="{left:.0f}" y="{top}" width="{right - left:.0f}" height="12" fill="{colour}"/>'
    yield text(LABELS - 8, top + 10, name, "end")
    yield text(right + 5, top + 10, f"{ratio:.2f}x", "start")


def chart(table):
    ratios = {name: ratio for name, runs in table.items() if (ratio := lead(runs))}
    width, bottom = round(place(TICKS[-1])) + 60, MARGIN + ROW * len(ratios)
    size = f'width="{width}" height="{bottom + MARGIN}"'
    yield f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="11">'
    yield f'<rect {size} fill="white"/>'
    yield text(
        width / 2, 16, "Speed over the best of NumPy, Numba, JAX and torch.compile", "middle"
    )
    for tick in TICKS:
        yield f'<path d="M{place(tick):.0f} {MARGIN - 4}V{bottom}" stroke="#ccc"/>'
        yield text(place(tick), bottom + 14, f"{tick}x", "middle")
    for row, name in enumerate(sorted(ratios, key=ratios.get, reverse=True)):
        yield from bar(row, name, ratios[name])
    yield "</svg>"


if __name__ == "__main__":
    cli = argparse.ArgumentParser(description=__doc__)
    cli.add_argument("file", type=Path, metavar="FILE")
    print("\n".join(chart(json.loads(cli.parse_args().file.read_text()))))
