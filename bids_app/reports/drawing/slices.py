"""Rows of brain slices, with the subject's left on the left."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bids_app.core.arrays import Array
from bids_app.reports.drawing import svg
from bids_app.reports.drawing.colours import COLD_HOT, GREYS, HOT, LEVELS, ORANGE, Scale, symmetric
from bids_app.reports.drawing.svg import WHOLE, Drawing
from bids_app.reports.drawing.volumes import Volume

#: A plane: the axis that it cuts, and where, in millimetres.
Cut = tuple[int, float]
BAR_ROOM = 90
TALLEST = 170
#: A background is this bright under an overlay, so that the lightest colours stand out.
DIMMED = 0.72
LIGHT = 'fill="#e8e8e8" font-size="11"'


@dataclass(frozen=True)
class Overlay:
    """A map, drawn where its magnitude reaches ``threshold``."""

    volume: Volume
    threshold: float
    title: str = ""

    @property
    def scale(self) -> Scale:
        values = self.volume.values
        low, high = float(values.min()), float(values.max())
        if low >= 0 and high > self.threshold:
            return Scale(HOT, self.threshold, high, self.title)
        return symmetric(np.array([low, high, self.threshold]), self.title, COLD_HOT)


def axial_cuts(volume: Volume, count: int = 8) -> list[Cut]:
    """Evenly spaced planes through the voxels that are not zero."""
    heights = volume.cropped().centres(2)
    chosen = np.unique(np.rint(np.linspace(0.12, 0.88, count) * (len(heights) - 1)).astype(int))
    return [(2, height) for height in heights[chosen]]


def telling_cuts(overlay: Overlay, count: int = 8) -> list[Cut]:
    """In each of ``count`` slabs, the axial plane that shows most of the overlay."""
    volume = overlay.volume.cropped()
    shown = np.where(np.abs(volume.values) >= overlay.threshold, volume.values, 0)
    mass, heights = (shown.astype(float) ** 2).sum(axis=(0, 1)), volume.centres(2)
    slabs = np.array_split(np.arange(len(heights)), min(count, len(heights)))
    best = [s[mass[s].argmax()] if mass[s].any() else s[len(s) // 2] for s in slabs]
    return [(2, height) for height in heights[best]]


def peak_cuts(volume: Volume) -> list[Cut]:
    """The three planes through the largest magnitude."""
    peak = np.unravel_index(np.abs(volume.values).argmax(), volume.values.shape)
    return [(axis, volume.centres(axis)[peak[axis]]) for axis in range(3)]


def mosaic(
    background: Volume,
    cuts: Sequence[Cut],
    overlay: Overlay | None = None,
    outline: Volume | None = None,
    width: float = WHOLE,
    bar: bool = True,
) -> Drawing:
    """Slices of a background side by side, under an overlay or the outline of a mask."""
    pixel = float(background.spacing.min())
    lattice = [
        np.arange(c[0] - step / 2 + pixel / 2, c[-1] + step / 2, pixel)
        for c, step in zip(map(background.centres, range(3)), background.spacing, strict=True)
    ]
    greys, starts = _side_by_side(background, cuts, lattice)
    levels, palette = (greys * (LEVELS - 1) * (DIMMED if overlay else 1)).astype(np.uint8), GREYS
    room = width - (BAR_ROOM if overlay and bar else 0)
    zoom = min(room / levels.shape[1], TALLEST / levels.shape[0])
    right, bottom = zoom * levels.shape[1], zoom * levels.shape[0]
    parts = [svg.box(0, 0, right, bottom + 18, "#000")]
    if overlay:
        values, scale = _side_by_side(overlay.volume, cuts, lattice)[0], overlay.scale
        shown = (np.abs(values) >= overlay.threshold) & (values != 0)
        levels = np.where(shown, scale.levels(values) + np.uint8(LEVELS), levels)
        palette = np.vstack([GREYS, scale.colours])
        parts += [svg.colour_bar(scale, bottom + 18).at(right + 4, 0)] if bar else []
    parts.append(svg.picture(levels, palette, (0, 2, right, bottom), smooth=zoom < 3))
    if outline:
        edges = _edges(_side_by_side(outline, cuts, lattice)[0] > 0)
        placed = f'transform="translate(0 2) scale({zoom:.4f})" stroke-linecap="square"'
        parts.append(svg.stroke(edges, ORANGE, 1.4 / zoom, placed))
    for (axis, place), start, end in zip(cuts, starts[:-1], starts[1:], strict=True):
        label = f"{'xyz'[axis]} = {round(place)}"
        parts.append(svg.text(zoom * (start + end) / 2, bottom + 13, label, "middle", extra=LIGHT))
    if sided := [number for number, (axis, _) in enumerate(cuts) if axis]:
        parts.append(svg.text(zoom * starts[sided[0]] + 3, 13, "L", extra=LIGHT))
        parts.append(svg.text(zoom * starts[sided[0] + 1] - 3, 13, "R", "end", extra=LIGHT))
    return Drawing("".join(parts), right + width - room, bottom + 18)


def _side_by_side(
    volume: Volume, cuts: Sequence[Cut], lattice: Sequence[Array]
) -> tuple[Array, Array]:
    """The slices as one picture, and the column at which each starts and the last one ends."""
    planes = []
    for axis, place in cuts:
        places = [np.array([place]) if other == axis else lattice[other] for other in range(3)]
        planes.append(volume.at(*places).squeeze(axis).T[::-1])
    starts = np.cumsum([0, *(plane.shape[1] for plane in planes)])
    whole = np.zeros((max(map(len, planes)), starts[-1]), dtype=np.float32)
    for plane, start in zip(planes, starts[:-1], strict=True):
        top = (len(whole) - len(plane)) // 2
        whole[top : top + len(plane), start : start + plane.shape[1]] = plane
    return whole, starts


def _edges(inside: Array) -> str:
    """Path data of the pixel borders between the inside and the outside."""
    upright = np.argwhere(np.diff(inside, axis=1, prepend=False, append=False)).tolist()
    level = np.argwhere(np.diff(inside, axis=0, prepend=False, append=False)).tolist()
    return "".join([*(f"M{x} {y}v1" for y, x in upright), *(f"M{x} {y}h1" for y, x in level)])
