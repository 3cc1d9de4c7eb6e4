"""A pair of axes, the marks that can be drawn on it, and its legend."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from markupsafe import escape

from bids_app.core.arrays import Array
from bids_app.reports.drawing import svg
from bids_app.reports.drawing.axes import Axis
from bids_app.reports.drawing.colours import FAINT, INK, MUTED, series_colour
from bids_app.reports.drawing.svg import CHARACTER, THIRD, Drawing

DASHES = ("none", "7 3", "2 2.5", "8 3 2 3")
SLANT = 40


class Chart:
    """Marks are given in the axes' units. ``width`` includes the labels; ``height`` does not."""

    def __init__(
        self, x: Axis, y: Axis, width: float = THIRD, height: float = 230, left: float = 0
    ) -> None:
        self.x, self.y, self.width, self.height = x, y, width, height
        self._y_labels = [svg.shortened(label, 0.48 * width) for _, label in y.ticks]
        longest = CHARACTER * max(map(len, self._y_labels), default=0)
        self.left = max(left, longest + 12 + (18 if y.title else 0))
        self.inner = width - self.left - 16
        self.marks: list[str] = []
        self._legend: dict[str, str] = {}

    def across(self, values: Any) -> Array:
        return self.left + self.inner * self.x.share(values)

    def up(self, values: Any) -> Array:
        return self.height * (1 - self.y.share(values))

    def line(self, x: Any, y: Any, series: int = 0, label: str = "", width: float = 1.8) -> None:
        colour, dash = series_colour(series), f'stroke-dasharray="{DASHES[series % len(DASHES)]}"'
        path = svg.through(self.across(x), self.up(y))
        self.marks.append(svg.stroke(path, colour, width, f'{dash} stroke-linejoin="round"'))
        self._explain(label, svg.stroke("M0 0h18", colour, 2, dash))

    def guide(self, x: Any, y: Any, label: str = "") -> None:
        """A dashed grey line, such as that of chance."""
        dash = 'stroke-dasharray="4 4"'
        self.marks.append(svg.stroke(svg.through(self.across(x), self.up(y)), MUTED, 1, dash))
        self._explain(label, svg.stroke("M0 0h18", MUTED, 1, dash))

    def level(self, y: float, label: str = "") -> None:
        self.guide([self.x.low, self.x.high], [y, y], label)

    def upright(self, x: float, label: str = "") -> None:
        self.guide([x, x], [self.y.low, self.y.high], label)

    def segments(
        self, x0: Any, y0: Any, x1: Any, y1: Any, colour: str = INK, width: float = 1.4
    ) -> None:
        ends = np.column_stack([self.across(x0), self.up(y0), self.across(x1), self.up(y1)])
        known = ends[np.isfinite(ends).all(axis=1)].tolist()
        path = "".join("M{:.1f} {:.1f}L{:.1f} {:.1f}".format(*row) for row in known)
        self.marks.append(svg.stroke(path, colour, width))

    def band(self, x: Any, low: Any, high: Any, series: int = 0) -> None:
        known = np.isfinite(np.array([x, low, high], dtype=float)).all(axis=0)
        x, low, high = (np.asarray(values, dtype=float)[known] for values in (x, low, high))
        path = svg.through(self.across(np.r_[x, x[::-1]]), self.up(np.r_[low, high[::-1]]))
        self.marks.append(f'<path d="{path}" fill="{series_colour(series)}" opacity=".14"/>')

    def points(
        self,
        x: Any,
        y: Any,
        series: int = 0,
        label: str = "",
        radius: float = 3.5,
        opacity: float = 1,
        names: Sequence[str] = (),
    ) -> None:
        """Markers; ``names`` appear under the pointer."""
        fill = f'fill="{series_colour(series)}"'
        places = np.column_stack([self.across(x), self.up(y)])
        self.marks.append(f'<g {fill} fill-opacity="{opacity}">')
        for row in np.flatnonzero(np.isfinite(places).all(axis=1)).tolist():
            tip = f"<title>{escape(names[row])}</title>" if len(names) else ""
            outline = svg.marker(places[row, 0], places[row, 1], series, radius)
            self.marks.append(f'<path d="{outline}">{tip}</path>')
        self.marks.append("</g>")
        self._explain(label, f'<path d="{svg.marker(12, 0, series, 4)}" {fill}/>')

    def boxes(
        self, x0: Any, y0: Any, x1: Any, y1: Any, colour: str, label: str = "", opacity: float = 1
    ) -> None:
        ends = np.broadcast_arrays(self.across(x0), self.up(y0), self.across(x1), self.up(y1))
        corners = np.column_stack(ends)
        known = corners[np.isfinite(corners).all(axis=1)].tolist()
        path = "".join(f"M{a:.1f} {b:.1f}H{c:.1f}V{d:.1f}H{a:.1f}z" for a, b, c, d in known)
        self.marks.append(f'<path d="{path}" fill="{colour}" opacity="{opacity}"/>')
        self._explain(label, svg.box(7, -5, 11, 10, colour, f'opacity="{opacity}"'))

    def write(
        self, x: float, y: float, words: str, anchor: str = "middle", fill: str = INK
    ) -> None:
        place = float(self.across(x)), float(self.up(y)) + 4
        self.marks.append(svg.text(*place, words, anchor, extra=f'fill="{fill}"'))

    def drawing(self, title: str = "") -> Drawing:
        legend, top = self._draw_legend()
        below, depth = self._draw_x_labels()
        body = Drawing(self._draw_frame() + "".join(self.marks) + below, self.width, 0)
        whole = Drawing(legend + body.at(0, top), self.width, top + self.height + depth)
        return svg.titled(whole, title, min(self.left, 50)) if title else whole

    def _explain(self, label: str, symbol: str) -> None:
        if label:
            self._legend[label] = self._legend.get(label, "") + symbol

    def _draw_legend(self) -> tuple[str, float]:
        start = min(self.left, 50)
        parts, x, y = [], start, 9.0
        for label, symbol in self._legend.items():
            words = svg.shortened(label, self.width - start - 24)
            length = 23 + CHARACTER * len(words)
            if x > start and x + length > self.width:
                x, y = start, y + 16
            parts.append(Drawing(symbol + svg.text(23, 4, words), length, 0).at(x, y))
            x += length + 12
        return "".join(parts), y + 16 if parts else 8

    def _draw_frame(self) -> str:
        parts, grid = [], ""
        for (place, _), label in zip(self.y.ticks, self._y_labels, strict=True):
            y = float(self.up(place))
            parts.append(svg.text(self.left - 7, y + 4, label, "end"))
            grid += f"M{self.left:.1f} {y:.1f}h{self.inner:.1f}" if self.y.grid else ""
        for place, _ in self.x.ticks if self.x.grid else ():
            grid += f"M{self.across(place):.1f} 0v{self.height}"
        title = svg.shortened(self.y.title, self.height + 40)
        parts.append(svg.text(12, self.height / 2, title, "middle", -90))
        frame = svg.stroke(f"M{self.left:.1f} 0v{self.height}h{self.inner:.1f}", MUTED)
        return svg.stroke(grid, FAINT) + frame + "".join(parts)

    def _draw_x_labels(self) -> tuple[str, float]:
        parts, depth = [], 22.0 if self.x.ticks else 4.0
        longest = CHARACTER * max((len(label) for _, label in self.x.ticks), default=0)
        slanted = longest > self.inner / max(len(self.x.ticks), 1)
        for place, label in self.x.ticks:
            x = float(self.across(place))
            if slanted:
                words = svg.shortened(label, min(170, (x + 4) / np.cos(np.radians(SLANT))))
                parts.append(svg.text(x + 4, self.height + 13, words, "end", -SLANT))
                depth = max(depth, 20 + CHARACTER * len(words) * np.sin(np.radians(SLANT)))
            else:
                parts.append(svg.text(x, self.height + 16, label, "middle"))
        if self.x.title:
            title = svg.shortened(self.x.title, self.width)
            centre = min(self.left + self.inner / 2, self.width - CHARACTER * len(title) / 2)
            parts.append(svg.text(centre, self.height + depth + 11, title, "middle"))
            depth += 17
        return "".join(parts), depth
