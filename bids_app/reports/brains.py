"""Brains in matplotlib: slices side by side, and edges on nilearn's glass brain.

Slices use ``imshow``. nilearn's take a second to import and most of another for each row, which is
more than a subject's whole page may take.
"""

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from itertools import compress
from pathlib import Path
from typing import Any

import matplotlib.figure
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection, PathCollection
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.path import Path as Curves
from nibabel.orientations import apply_orientation, inv_ornt_aff, io_orientation

from bids_app.core.arrays import Array
from bids_app.core.columns import is_adult_mni
from bids_app.inputs.atlases import cached_from_nilearn, mni_template
from bids_app.inputs.images import read_maps
from bids_app.reports.figure import BLUE, INK, ORANGE, RED, WHOLE, canvas

#: A plane: the axis that it cuts, and where, in millimetres.
Cut = tuple[int, float]
#: A background is this bright under an overlay, so that the lightest colours stand out.
DIMMED = 0.72
#: Few levels of grey make small files.
GREY_LEVELS = 31
_WARM = ["#8c1400", "#e04a00", "#ffa51e", "#fff3a0"]
HOT = LinearSegmentedColormap.from_list("hot", _WARM)
COLD_HOT = LinearSegmentedColormap.from_list(
    "cold_hot", ["#c8f4ff", "#3cb4ff", "#1462e0", "#1c3ca8", "#404040", *_WARM]
)
#: Sizes in CSS pixels: the room for a colour bar, a slice's greatest height, and a line of text.
BAR_WIDTH, MAX_HEIGHT, LINE = 80, 200, 13
MAX_EDGES = 200


@dataclass(frozen=True, eq=False)
class Volume:
    """Values ``(x, y, z)``, the first voxel's centre and the voxels' edges in millimetres."""

    values: Array
    origin: Array
    spacing: Array

    def centres(self, axis: int) -> Array:
        return self.origin[axis] + self.spacing[axis] * np.arange(self.values.shape[axis])

    def at(self, *places: Array) -> Array:
        """Sample a lattice of x, y and z millimetres at the nearest voxels; zero outside."""
        values = self.values
        for axis in sorted(range(3), key=lambda axis: len(places[axis])):
            index = np.floor((places[axis] - self.origin[axis]) / self.spacing[axis] + 0.5)
            inside = (index >= 0) & (index < values.shape[axis])
            values = values[(slice(None),) * axis + (np.where(inside, index, 0).astype(int),)]
            values.swapaxes(0, axis)[~inside] = 0
        return values

    def cropped(self, margin: int = 0) -> "Volume":
        """Crop to the bounding box of the nonzero voxels."""
        filled = self.values != 0
        if not filled.any():
            return self
        used = [np.flatnonzero(filled.any(axis=others)) for others in ((1, 2), (0, 2), (0, 1))]
        first = np.array([max(index[0] - margin, 0) for index in used])
        box = tuple(slice(a, index[-1] + margin + 1) for a, index in zip(first, used, strict=True))
        return Volume(self.values[box], self.origin + first * self.spacing, self.spacing)

    def thinned(self, step: int) -> "Volume":
        return Volume(self.values[::step, ::step, ::step], self.origin, self.spacing * step)

    def holding(self, values: Array) -> "Volume":
        return replace(self, values=values)

    def as_background(self) -> "Volume":
        """Rescale the values from 0 for black to 1 for white."""
        sample = self.values[::2, ::2, ::2]
        white = np.percentile(sample[sample > 0], 99) if (sample > 0).any() else 1.0
        scaled = self.values / np.float32(white)
        return self.holding(scaled.clip(0, 1, out=scaled))


def in_ras(values: Array, affine: Array) -> Volume:
    orientation, origin, spacing = _ras_geometry(tuple(affine.flat), values.shape)
    return Volume(apply_orientation(values, orientation), origin, spacing)


@lru_cache
def _ras_geometry(affine: tuple[float, ...], shape: tuple[int, ...]) -> tuple[Array, Array, Array]:
    matrix = np.reshape(affine, (4, 4))
    orientation = io_orientation(matrix)
    ras = matrix @ inv_ornt_aff(orientation, shape)
    return orientation, ras[:3, 3], np.linalg.norm(ras[:3, :3], axis=0)


def read_volumes(path: Path) -> list[Volume]:
    """Each map of an image, with zero where a value is missing."""
    grid, maps = read_maps(path)
    maps[~np.isfinite(maps)] = 0
    return [in_ras(flat.reshape(grid.shape, order="F"), grid.affine) for flat in maps]


@cache
def template() -> Volume:
    """The ICBM 152 brain that nilearn ships, at 1 mm, as a background."""
    grid, values = mni_template("t1")
    whole = in_ras(values.reshape(grid.shape, order="F"), grid.affine)
    return whole.cropped(4).as_background()


def background_for(volume: Volume, space: str) -> Volume:
    """The template under a map in adult MNI space; under any other, the outline of its voxels."""
    if is_adult_mni(space):
        return template()
    return volume.holding(np.where(volume.values != 0, 0.5, 0.15))


@dataclass(frozen=True)
class Overlay:
    """A map, drawn where its magnitude reaches ``threshold``."""

    volume: Volume
    threshold: float
    title: str = ""

    @property
    def colours(self) -> ScalarMappable:
        return overlay_colours(self.volume.values, self.threshold)


def overlay_colours(values: Array, threshold: float) -> ScalarMappable:
    """Warm colours from the threshold up; if any value is negative, cold ones too."""
    low, high = float(values.min()), float(values.max())
    if low >= 0 and high > threshold:
        return ScalarMappable(Normalize(threshold, high), HOT)
    reach = max(-low, high, threshold) or 1.0
    return ScalarMappable(Normalize(-reach, reach), COLD_HOT)


@dataclass(frozen=True)
class Peak:
    """A ``place`` in millimetres that a slice shows, with the ``words`` under that slice."""

    place: Sequence[float]
    words: str = ""


@dataclass(frozen=True)
class SliceRow:
    """Slices of an overlay or of a mask's ``outline``. The first cuts pass through ``peaks``."""

    cuts: Sequence[Cut]
    overlay: Overlay | None = None
    outline: Volume | None = None
    title: str = ""
    peaks: Sequence[Peak] = ()


def axial_cuts(volume: Volume, count: int = 8) -> list[Cut]:
    """Evenly spaced planes through the voxels that are not zero."""
    heights = volume.cropped().centres(2)
    chosen = np.unique(np.rint(np.linspace(0.12, 0.88, count) * (len(heights) - 1)).astype(int))
    return [(2, height) for height in heights[chosen]]


def peak_cuts(volume: Volume) -> list[Cut]:
    """The three planes through the largest magnitude."""
    peak = np.unravel_index(np.abs(volume.values).argmax(), volume.values.shape)
    return [(axis, volume.centres(axis)[peak[axis]]) for axis in range(3)]


def slice_rows(background: Volume, rows: Sequence[SliceRow]) -> matplotlib.figure.Figure:
    """A drawing as wide as the page, with the rows one under another."""
    width = WHOLE - BAR_WIDTH * any(row.overlay for row in rows)
    extents = background.spacing * background.values.shape
    boxes, top = [], 0.0
    for row in rows:
        across, up = _cell(extents, row.cuts)
        height = min(width * up / (across * len(row.cuts)), MAX_HEIGHT)
        top += 1.5 * LINE * bool(row.title)
        boxes.append((height * across * len(row.cuts) / up, height, top + height))
        top += height + LINE * (
            2 + max((_wrapped(p).count("\n") + 1 for p in row.peaks), default=0)
        )
    with canvas(WHOLE, top) as drawing:
        for row, (right, height, bottom) in zip(rows, boxes, strict=True):
            axes = drawing.add_axes((0, 1 - bottom / top, right / WHOLE, height / top))
            draw_slices(axes, background, row)
            if row.overlay:
                place = ((right + 10) / WHOLE, 1 - bottom / top, 10 / WHOLE, height / top)
                draw_colour_bar(drawing.add_axes(place), row.overlay.colours, row.overlay.title)
    return drawing


def draw_colour_bar(axes: Axes, colours: ScalarMappable, title: str) -> None:
    """Fill narrow, upright axes. matplotlib's own bar takes as long as the slices beside it."""
    low, high = colours.get_clim()
    levels = np.linspace(high, low, 64)[:, None]
    axes.imshow(colours.to_rgba(levels, bytes=True), aspect="auto", extent=(0, 1, 0, 1))
    axes.set_axis_off()
    axes.text(1.4, 0, f"{low:.3g}", va="bottom")
    axes.text(1.4, 1, f"{high:.3g}", va="top")
    axes.text(1.6, 0.5, title, va="center", rotation=90)


def draw_slices(axes: Axes, background: Volume, row: SliceRow) -> None:
    """Draw the row's slices side by side, with the subject's left on the left."""
    pixel = float(background.spacing.min())
    extents = background.spacing * background.values.shape
    if row.outline:  # It is one pixel thick, which must show on the page and hide little.
        least = 1.2 * _cell(extents, row.cuts)[0] * len(row.cuts) / WHOLE
        pixel = pixel / (pixel // least) if pixel > least else least
    middle = background.origin + (extents - background.spacing) / 2
    size = np.rint(np.array(_cell(extents, row.cuts)) / pixel).astype(int)

    def sample(volume: Volume) -> Array:
        planes = []
        for axis, position in row.cuts:
            places = [np.array([position])] * 3
            for other, count in zip(_in_plane(axis), size, strict=True):
                # Pixels line up with the background's voxels.
                first = np.rint((extents[other] / pixel - count) / 2) + 0.5
                places[other] = (
                    middle[other] - extents[other] / 2 + pixel * (first + np.arange(count))
                )
            planes.append(volume.at(*places).squeeze(axis).T[::-1])
        return np.hstack(planes)

    greys = np.rint(sample(background) * GREY_LEVELS) * (255 / GREY_LEVELS)
    picture = np.dstack([greys * (DIMMED if row.overlay else 1)] * 3).astype(np.uint8)
    if row.overlay:
        values = sample(row.overlay.volume)
        shown = (np.abs(values) >= row.overlay.threshold) & (values != 0)
        picture[shown] = row.overlay.colours.to_rgba(values[shown], bytes=True)[:, :3]
    if row.outline:
        inside = np.pad(sample(row.outline) > 0, 1)
        deep = inside[2:, 1:-1] & inside[:-2, 1:-1] & inside[1:-1, 2:] & inside[1:-1, :-2]
        picture[inside[1:-1, 1:-1] & ~deep] = list(bytes.fromhex(ORANGE[1:]))
    # Each slice is one unit wide, and one high.
    axes.imshow(picture, extent=(0, len(row.cuts), 0, 1), aspect=size[1] / size[0])
    axes.set_axis_off()
    if row.title:
        axes.text(0, 1.03, row.title, va="bottom", weight="bold")
    rings = []
    for number, (axis, position) in enumerate(row.cuts):
        words = f"{'xyz'[axis]} = {round(position)}"
        if number < len(row.peaks):
            words += f"\n{_wrapped(row.peaks[number])}"
            offset = (row.peaks[number].place - middle)[_in_plane(axis)] / (pixel * size)
            rings.append(offset + np.array([number + 0.5, 0.5]))
        axes.text(number + 0.5, -0.03, words.strip(), ha="center", va="top")
    if rings:
        axes.plot(*np.transpose(rings), "o", ms=11, mfc="none", mec="w", scalex=False, scaley=False)
    for number in [n for n, (axis, _) in enumerate(row.cuts) if axis != 0][:1]:
        axes.text(number + 0.03, 0.98, "L", va="top", color="w")
        axes.text(number + 0.97, 0.98, "R", va="top", ha="right", color="w")


def _in_plane(axis: int) -> list[int]:
    """The horizontal and the vertical axis of a slice."""
    return [other for other in range(3) if other != axis]


def _cell(extents: Array, cuts: Sequence[Cut]) -> Array:
    """The width and the height that hold each of the slices, in millimetres."""
    return np.max([extents[_in_plane(axis)] for axis, _ in cuts], axis=0)


def _wrapped(peak: Peak) -> str:
    lines = peak.words.splitlines()
    return "\n".join(textwrap.fill(line, 24, max_lines=3, placeholder="…") for line in lines)


@cache
def _glass_outlines() -> dict[str, Array]:
    """nilearn's strokes as the ``points`` ``(n, 2)`` and ``codes`` ``(n,)`` of paths, in mm.

    Each stroke has its number of points, view, colour and width, and each view its ``limits``.
    """

    def trace() -> dict[str, Array]:
        from nilearn.plotting import plot_glass_brain

        scratch = matplotlib.figure.Figure().add_axes((0, 0, 1, 1))
        brain = plot_glass_brain(
            None, display_mode="yz", figure=scratch.figure, axes=scratch, annotate=False
        )
        views = [brain.axes[name].ax for name in "yz"]
        strokes = [stroke for view in views for stroke in view.patches]
        paths = [s.get_path().transformed(s.get_transform() - s.axes.transData) for s in strokes]
        return {
            "points": np.vstack([path.vertices for path in paths]),
            "codes": np.concatenate([path.codes for path in paths]),
            "sizes": np.array([len(path) for path in paths]),
            "views": np.array([views.index(stroke.axes) for stroke in strokes]),
            "colours": np.array([stroke.get_edgecolor() for stroke in strokes]),
            "widths": np.array([stroke.get_linewidth() for stroke in strokes]),
            "limits": np.array([view.axis() for view in views]),
        }

    return cached_from_nilearn("glass-brain", trace)


def _glass_brain(frame: Axes) -> Iterator[Axes]:
    """Axes in millimetres with the brain from behind, and from above. They replace ``frame``."""
    frame.set_axis_off()
    outlines, (left, bottom, width, height) = _glass_outlines(), frame.get_position().bounds
    ends = np.cumsum(outlines["sizes"])[:-1]
    paths = [*map(Curves, np.split(outlines["points"], ends), np.split(outlines["codes"], ends))]
    spans = np.diff(outlines["limits"])[:, 0]
    for view, share in enumerate(width * spans / spans.sum()):
        axes = frame.figure.add_axes((left, bottom, share, height), aspect="equal")
        own = outlines["views"] == view
        strokes = PathCollection(
            [*compress(paths, own)],
            facecolors="none",
            edgecolors=outlines["colours"][own],
            linewidths=outlines["widths"][own],
            capstyle="butt",
        )
        axes.add_collection(strokes, autolim=False)
        axes.axis(outlines["limits"][view])
        axes.set_axis_off()
        left += share
        yield axes


def draw_connectome(
    axes: Axes,
    places: Array,
    pairs: Array,
    weights: Array,
    labels: Sequence[str] | Array = (),
    dashed: Array | None = None,
) -> None:
    """Replace the axes by a glass brain, from behind and from above, with the strongest edges.

    ``places`` ``(regions, 3)`` are in MNI millimetres, and ``pairs`` ``(edges, 2)`` index them.
    Positive edges are vermilion and negative ones blue; the stronger, the thicker. ``dashed``
    says which are; by default, the negative ones. Each region with an edge has a dot, or its short
    label if there are any.
    """
    drawn = np.argsort(np.abs(weights), kind="stable")[-MAX_EDGES:]
    is_dashed = (weights < 0 if dashed is None else dashed)[drawn]
    shares = np.abs(weights[drawn]) / (np.abs(weights).max(initial=0) or 1)
    style: dict[str, Any] = {
        "colors": np.where(weights[drawn] > 0, RED, BLUE).tolist(),
        "linewidths": (0.3 + 0.7 * shares) * (1.2 if len(drawn) > 40 else 2.2),
        "linestyles": [(0, (3, 2)) if dash else "solid" for dash in is_dashed] or "solid",
    }
    disc = {"boxstyle": "circle,pad=0.2", "fc": "w", "ec": INK, "lw": 0.5}
    for panel, plane in zip(_glass_brain(axes), ([0, 2], [0, 1]), strict=True):
        # One artist for all edges: nilearn's plot_connectome makes one for each, which is slow.
        ends = places[pairs[drawn]][..., plane]
        panel.add_collection(LineCollection(list(ends), alpha=0.8, **style), autolim=False)
        panel.plot(*ends.reshape(-1, 2).T, ".", color=INK, ms=3, scalex=False, scaley=False)
        for x, letter in ((0.04, "L"), (0.96, "R")):
            panel.text(x, 0.92, letter, ha="center", transform=panel.transAxes)
        # The first regions are drawn last, on top.
        for node in pd.unique(pairs.ravel())[::-1] if len(labels) else ():
            x, y = places[node, plane]
            panel.text(x, y, labels[node], size=7, ha="center", va="center", bbox=disc, zorder=2000)
