"""The geometry of the chart of context size over a session."""

import math
from typing import NamedTuple

from archiver.reading.parts import Boundary

WIDTH, HEIGHT = 700, 130


class Chart(NamedTuple):
    """What a template needs to draw a chart."""

    points: str
    grid: list[tuple[float, str]]
    compactions: list[tuple[float, Boundary]]
    replies: int
    width: int = WIDTH
    height: int = HEIGHT


def context_chart(steps: list[int | Boundary]) -> Chart | None:
    sizes = [step for step in steps if isinstance(step, int)]
    if not sizes:
        return None
    unit = 10 ** int(math.log10(max(sizes)))
    top = math.ceil(max(sizes) / unit) * unit
    peaks: dict[int, int] = {}  # one a pixel, however long the session
    compactions, replies = [], 0
    for step in steps:
        x = min(replies / max(len(sizes) - 1, 1), 1) * WIDTH
        if isinstance(step, Boundary):
            compactions.append((round(max(x - WIDTH / len(sizes) / 2, 0), 1), step))
        else:
            peaks[round(x)] = max(step, peaks.get(round(x), 0))
            replies += 1
    peaks.setdefault(WIDTH, sizes[-1])
    points = " ".join(f"{x},{HEIGHT - size / top * HEIGHT:.1f}" for x, size in peaks.items())
    grid = [(HEIGHT * (1 - share), f"{top * share:,.0f}") for share in (0, 0.5, 1)]
    return Chart(points, grid, compactions, replies)
