"""The kinds of chart that the pages use."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bids_app.core.arrays import Array
from bids_app.reports.drawing import svg
from bids_app.reports.drawing.axes import Axis, categories, numbers
from bids_app.reports.drawing.chart import Chart
from bids_app.reports.drawing.colours import BLUE, INK, LEVELS, RED, SKY, Scale, series_colour
from bids_app.reports.drawing.svg import HALF, THIRD, Drawing

ROW = 22
MOST_MARKERS = 30
MOST_LABELS = 40
GOLDEN = 0.6180339887


@dataclass(frozen=True)
class Curve:
    x: Any
    y: Any
    low: Any = None
    high: Any = None


@dataclass(frozen=True)
class Estimate:
    label: str
    value: float
    interval: Sequence[float] | None = None
    series: str = ""


def curves(
    series: Mapping[str, Curve],
    x_title: str,
    y_title: str,
    chance: float | None = None,
    log: bool = False,
    width: float = HALF,
    height: float = 230,
) -> Chart:
    heights = [part for c in series.values() for part in (c.y, c.low, c.high) if part is not None]
    x = numbers(x_title, *(c.x for c in series.values()), log=log, count=int(width / 80))
    chart = Chart(
        x, numbers(y_title, *heights, [chance], count=max(int(height / 40), 3)), width, height
    )
    for number, (name, curve) in enumerate(series.items()):
        if curve.low is not None:
            chart.band(curve.x, curve.low, curve.high, number)
        chart.line(curve.x, curve.y, number, name)
        if len(curve.x) <= MOST_MARKERS:
            chart.points(curve.x, curve.y, number, name)
    if chance is not None:
        chart.level(chance, "chance")
    return chart


def forest(
    estimates: Sequence[Estimate], title: str, chance: float | None = None, width: float = HALF
) -> Chart:
    """Estimates with their intervals, a row for each label and a marker for each series."""
    labels = list(dict.fromkeys(one.label for one in estimates))
    series = list(dict.fromkeys(one.series for one in estimates))
    ends = np.array([[one.value, *(one.interval or (None, None))] for one in estimates], float)
    height = len(labels) * (ROW + 8 * len(series)) + 10
    chart = Chart(numbers(title, ends, [chance]), categories(labels, downward=True), width, height)
    if chance is not None:
        chart.upright(chance, "chance")
    for number, name in enumerate(series):
        own = [row for row, one in enumerate(estimates) if one.series == name]
        y = [labels.index(estimates[row].label) for row in own] + _offset(number, len(series), 0.6)
        chart.segments(ends[own, 1], y, ends[own, 2], y, series_colour(number), 1.8)
        chart.points(ends[own, 0], y, number, name, 4.5)
    return chart


def bars(values: Mapping[str, float], title: str, width: float = THIRD, *reach: float) -> Chart:
    """Horizontal bars, each with its value. The axis also holds ``reach``."""
    lengths, rows = np.array(list(values.values()), dtype=float), np.arange(len(values))
    finite = np.where(np.isfinite(lengths), lengths, 0)
    x = numbers(title, 1.2 * finite, [0, *reach], pad=0, count=4)
    chart = Chart(x, categories(values, downward=True), width, ROW * len(values) + 8)
    for side, colour in ((finite >= 0, RED if (finite < 0).any() else BLUE), (finite < 0, BLUE)):
        chart.boxes(0, rows[side] - 0.34, finite[side], rows[side] + 0.34, colour)
    for row, length in enumerate(lengths):
        shown = f"{length:.0f}" if abs(length) >= 100 else f"{length:.3g}"
        chart.write(max(finite[row], 0) + 0.015 * (x.high - x.low), row, shown, "start")
    return chart


def columns(
    names: Sequence[str],
    series: Mapping[str, tuple[Array, Array]],
    title: str,
    width: float = THIRD,
    height: float = 170,
) -> Chart:
    """Upright bars of ``(means, errors)``, the series side by side above each name."""
    ends = np.array([[mean - error, mean + error, mean] for mean, error in series.values()])
    chart = Chart(categories(names), numbers(title, ends, [0], pad=0.14), width, height)
    half = 0.36 / len(series)
    for number, (name, (mean, error)) in enumerate(series.items()):
        x = np.arange(len(names)) + _offset(number, len(series), 0.76)
        chart.boxes(x - half, 0, x + half, mean, series_colour(number), name)
        chart.segments(x, mean - error, x, mean + error, INK, 1)
    return chart


def strips(
    groups: Mapping[str, Any],
    title: str,
    names: Mapping[str, Sequence[str]] | None = None,
    width: float = THIRD,
    reach: Sequence[float] = (),
) -> Chart:
    """Every value of each group, over a box of its quartiles with a line at its median."""
    chart = Chart(categories(groups), numbers(title, *groups.values(), reach), width)
    for number, (name, given) in enumerate(groups.items()):
        values = np.asarray(given, dtype=float)
        if not np.isfinite(values).any():
            continue
        low, median, high = np.nanpercentile(values, [25, 50, 75])
        chart.boxes(number - 0.32, low, number + 0.32, high, series_colour(number), opacity=0.14)
        spread = (np.argsort(np.argsort(values)) * GOLDEN + 0.5) % 1 - 0.5
        radius, tips = 3.2 if len(values) < 80 else 2.2, names[name] if names else ()
        chart.points(number + 0.5 * spread, values, number, "", radius, 0.7, tips)
        chart.segments(number - 0.32, median, number + 0.32, median, INK, 2)
    return chart


def scatter(
    groups: Mapping[str, tuple[Any, Any]], x_title: str, y_title: str, width: float = THIRD
) -> Chart:
    x, y = zip(*groups.values(), strict=True)
    chart = Chart(numbers(x_title, *x, count=4), numbers(y_title, *y), width)
    for number, (name, points) in enumerate(groups.items()):
        chart.points(*points, number, name, 3.2 if len(points[0]) < 150 else 2, 0.7)
    return chart


def null_histogram(null: Array, observed: float, title: str) -> Chart:
    null = null[np.isfinite(null)]
    distinct = np.unique(null.round(7))
    # Accuracies take few values, and bins that hold unequal numbers of them would draw a comb.
    grain = np.diff(distinct).min() if len(distinct) > 1 else 0.01
    step = grain * max(np.ceil(np.ptp(null) / 24 / grain), 1)
    edges = np.arange(distinct[0] - grain / 2, distinct[-1] + step, step)
    counts = np.histogram(null, edges)[0]
    y = numbers("Permutations", [0, 1.05 * counts.max()], pad=0)
    chart = Chart(numbers(title, edges, [observed], count=4), y)
    chart.boxes(edges[:-1], 0, edges[1:] - 0.08 * step, counts, SKY, "permuted labels")
    chart.line([observed, observed], [0, y.high], 1, f"observed, {observed:.2f}", 2.2)
    return chart


def heat_map(
    values: Array, scale: Scale, x: Axis, y: Axis, width: float = HALF, height: float = 230
) -> Drawing:
    """A matrix with its first row on top, grey where it is missing, and its colour bar."""
    bar = svg.colour_bar(scale, min(height, 170))
    chart = Chart(x, y, width - bar.width, height)
    levels = np.where(np.isfinite(values), scale.levels(values), np.uint8(LEVELS))
    palette = np.vstack([scale.colours, np.full((1, 3), 190, np.uint8)])
    chart.marks.append(svg.picture(levels, palette, (chart.left, 0, chart.inner, height)))
    drawing = chart.drawing()
    return Drawing(drawing.body + bar.at(chart.width - 8, 4), width, drawing.height)


def matrix(
    values: Array, scale: Scale, rows: Sequence[str], names: Sequence[str], what: str = ""
) -> Drawing:
    """A heat map of named rows and columns; too many to name are numbered."""
    named = max(len(rows), len(names)) <= MOST_LABELS
    x = categories(names) if named else counting(what, len(names))
    y = categories(rows, downward=True) if named else counting(what, len(rows), downward=True)
    width = HALF if len(names) <= 16 or not named else 320 + 16 * len(names)
    return heat_map(values, scale, x, y, width, max(15 * len(rows), 150) if named else 380)


def counting(title: str, count: int, downward: bool = False) -> Axis:
    """An axis over the items 1 to ``count``."""
    ticks = [tick for tick in numbers("", [1, count], pad=0).ticks if tick[0] % 1 == 0]
    low, high = (count + 0.5, 0.5) if downward else (0.5, count + 0.5)
    return Axis(title, low, high, ticks, grid=False)


def _offset(number: int, count: int, room: float) -> Any:
    return np.float64(room * (number - (count - 1) / 2) / count)
