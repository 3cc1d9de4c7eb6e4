"""The panels of a figure, arranged so that their labels fit, and the data that they show.

::

    with panels() as sheet:
        panel = sheet.add(HALF, title="Patients")
        charts.bars(panel, speeds, "Speed (m/s)")
        panel.axes.axvline(1.2)
    yield sheet.figure("speeds", "Speed of each group", "Means over subjects.")
"""

import textwrap
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import matplotlib.figure
import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path
from matplotlib.ticker import FixedLocator, MaxNLocator
from matplotlib.transforms import Bbox, ScaledTranslation

from bids_app.reports.figure import (
    BORDER,
    PIXELS_PER_INCH,
    POINTS_PER_INCH,
    THIRD,
    WHOLE,
    Figure,
    canvas,
    ruler,
)

#: Pixels in a point.
POINT = PIXELS_PER_INCH / POINTS_PER_INCH
#: In pixels: the height of a line of text, the room for an axis of numbers, the gap between
#: panels, and a legend's symbol with the space around it.
LINE, MARGIN, GAP, SYMBOL = 15, 66, 14, 42
#: A longer name is cut in the middle, as names often differ at their ends. The data keep it whole.
MAX_CHARACTERS = 60


@lru_cache(maxsize=4096)
def text_width(words: str) -> float:
    """That of the longest line, in pixels."""
    measure, font = text_to_path.get_text_width_height_descent, FontProperties()
    return POINT * max((measure(line, font, False)[0] for line in words.splitlines()), default=0)


def wrapped(words: str, width: float) -> str:
    """Text broken into lines of about ``width`` pixels."""
    length = text_width(words)
    return words if length <= width else textwrap.fill(words, int(len(words) * width / length) or 1)


def _shortened(name: object, lines: int = 1, length: int = MAX_CHARACTERS) -> str:
    """A name in lines of ``length`` characters, made longer or cut if there would be too many."""
    words, half = " ".join(str(name).split()), lines * MAX_CHARACTERS // 2
    if len(words) > 2 * half:
        words = f"{words[: half - 1]}…{words[-half:]}"
    while len(parts := textwrap.wrap(words, length, break_long_words=False)) > lines:
        length += 5
    return "\n".join(parts)


@dataclass
class Panel:
    """Axes with their labels. Sizes are in pixels.

    ``width`` includes ``margin``, the room for labels beside the axes. ``height`` is the axes' own.
    ``legend`` has the artist of each label.
    """

    axes: Axes
    width: float
    height: float
    title: str
    margin: float = MARGIN
    legend: dict[str, Artist] = field(default_factory=dict)
    data: list[pd.DataFrame] = field(default_factory=list)
    _names_width: float = 0

    @property
    def inner_width(self) -> float:
        """That of the axes. Long labels widen the panel rather than leave no room to draw."""
        return max(self.width - self.margin, 0.45 * self.width)

    def label(self, x: str = "", y: str = "") -> None:
        self.axes.set_xlabel(wrapped(x, self.inner_width + 20))
        self.axes.set_ylabel(wrapped(y, self.height + 30))

    def explain(self, label: str, artist: Artist) -> None:
        """Add an artist to the legend, unless it has no label."""
        if label:
            self.legend.setdefault(label, artist)

    def record(self, *columns: tuple[str, Any]) -> None:
        """Add rows to the figure's data, as ``(name, values)``. Empty columns are left out."""
        table: dict[str, Any] = {}
        for name, values in (("panel", self.title), *columns):
            if values is not None and not (isinstance(values, str) and not values):
                plain = values if np.isscalar(values) else pd.Series(values).to_numpy()
                table[f"{name} (2)" if name in table else name] = plain
        self.data.append(pd.DataFrame(table))

    def name_rows(self, names: Iterable[object], lines: int = 1, length: int = 48) -> None:
        """Put names at y = 0, 1, 2 and so on, from the top, in lines of ``length`` characters."""
        labels = [_shortened(name, lines, length) for name in names]
        self._names_width = max(map(text_width, labels), default=0)
        self.margin += self._names_width + 20 - MARGIN
        self.axes.set_yticks([])  # A tick takes five times as long to draw as its text.
        beside = self.axes.get_yaxis_transform() + ScaledTranslation(
            -0.05, 0, self.axes.figure.dpi_scale_trans
        )
        for row, label in enumerate(labels):
            self.axes.text(0, row, label, ha="right", va="center", transform=beside)
        self.axes.set_ylim(max(len(labels), 1) - 0.5, -0.5)

    def name_columns(self, names: Iterable[object]) -> None:
        """Put names at x = 0, 1, 2 and so on: slanted, if they do not fit side by side."""
        labels = [_shortened(name) for name in names]
        room = self.inner_width / max(len(labels), 1) - 4
        if all(text_width(word) <= room for label in labels for word in label.split()):
            self.axes.set_xticks(range(len(labels)), [_in_lines(label, room) for label in labels])
        else:
            style: Any = {"rotation": 45, "ha": "right", "va": "center", "rotation_mode": "anchor"}
            self.axes.set_xticks(range(len(labels)), labels, **style)
            self.axes.tick_params("x", pad=5)
        self.axes.tick_params("x", length=0)
        self.axes.set_xlim(-0.5, max(len(labels), 1) - 0.5)

    def _fit_labels(self) -> None:
        """Leave room between the numbers, and fix the places of the axes' titles.

        matplotlib would find those anew each time that it measures or draws.
        """
        x, y = self.axes.xaxis, self.axes.yaxis
        if isinstance(locator := x.get_major_locator(), MaxNLocator):
            locator.set_params(nbins=np.clip(self.inner_width // (_widest_number(x) + 16), 2, 9))
        if not isinstance(locator, FixedLocator):
            x.set_label_coords(0.5, -(LINE + 9) / self.height)
        left = 12 + (self._names_width or _widest_number(y))
        y.set_label_coords(-left / self.inner_width, 0.5)

    def _add_heading(self) -> None:
        """The legend above the axes, and the title above that."""
        room, lines = max(self.inner_width, min(self.width - MARGIN, 270)), 0
        if self.legend:
            labels = [wrapped(label, room - SYMBOL) for label in self.legend]
            lengths = [SYMBOL + text_width(label) for label in self.legend]
            count = len(labels) if sum(lengths) <= room + 15 else int(room // max(lengths)) or 1
            self.axes.legend(self.legend.values(), labels, ncols=count, loc=(0, 1))
            lines = -(-len(labels) // count) + "".join(labels).count("\n")
        if self.title:
            pad = 5 + (LINE * lines + 4 * bool(lines)) / POINT
            self.axes.set_title(wrapped(self.title, 0.88 * room), pad=pad)


def _widest_number(axis: Axis) -> float:
    numbers = axis.get_major_formatter().format_ticks(axis.get_majorticklocs().tolist())
    return max(map(text_width, numbers), default=0)


def _in_lines(label: str, width: float) -> str:
    """Text broken between words only."""
    return label if text_width(label) <= width else label.replace(" ", "\n")


@dataclass
class Sheet:
    """Panels from left to right, in rows of at most ``width`` pixels."""

    drawing: matplotlib.figure.Figure
    width: float
    panels: list[Panel] = field(default_factory=list)

    def add(self, width: float = THIRD, height: float = 220, title: str = "") -> Panel:
        axes = self.drawing.add_axes((0, 0, 1, 1))
        for axis, count in ((axes.xaxis, 5), (axes.yaxis, min(max(height // 32, 3), 9))):
            axis.set_major_locator(MaxNLocator(int(count), steps=[1, 2, 5, 10]))
        self.panels.append(Panel(axes, width, height, title))
        return self.panels[-1]

    def figure(
        self,
        name: str,
        title: str,
        caption: str,
        folded: bool = False,
        data: pd.DataFrame | None = None,
    ) -> Figure:
        """The block of a page. Unless ``data`` is given, it has what the panels recorded."""
        if data is None:
            tables = [table for panel in self.panels for table in panel.data]
            data = pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()
        return Figure(name, title, caption, self.drawing, data, folded, fitted=True)

    def _arrange(self) -> None:
        """Measure each panel once, in place of a layout engine's repeated draws."""
        renderer, rows, x = ruler(), list[list[tuple[Panel, Bbox, float]]](), 0.0
        for panel in self.panels:
            panel._add_heading()
            panel._fit_labels()
            self._place(panel, 0, 0)
            box = Bbox(POINT * np.array(panel.axes.get_tightbbox(renderer)))
            if not rows or x + box.width > self.width + GAP:
                rows.append([])
                x = 0
            left = x + max(BORDER - box.x0, min(panel.margin, MARGIN) - 16)
            rows[-1].append((panel, box, left))
            x = max(left + box.x1 + GAP, x + panel.width)
        tops = [max(box.y1 - panel.height for panel, box, _ in row) for row in rows]
        depths = [max(panel.height - box.y0 for panel, box, _ in row) for row in rows]
        right = max((left + box.x1 for row in rows for _, box, left in row), default=0)
        y = sum(tops) + sum(depths) + GAP * len(rows[1:]) + 2 * BORDER
        self.drawing.set_size_inches((right + BORDER) / PIXELS_PER_INCH, y / PIXELS_PER_INCH)
        for row, top, depth in zip(rows, tops, depths, strict=True):
            for panel, _, left in row:
                self._place(panel, left, y - BORDER - top - panel.height)
            y -= top + depth + GAP

    def _place(self, panel: Panel, left: float, bottom: float) -> None:
        size = np.tile(self.drawing.get_size_inches() * PIXELS_PER_INCH, 2)
        panel.axes.set_position([left, bottom, panel.inner_width, panel.height] / size)


@contextmanager
def panels(width: float = WHOLE) -> Iterator[Sheet]:
    """A sheet to add panels to. They are arranged at the end of the block."""
    with canvas(width, width) as drawing:
        sheet = Sheet(drawing, width)
        yield sheet
        sheet._arrange()
