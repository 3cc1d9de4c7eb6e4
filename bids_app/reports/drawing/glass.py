"""Graphs seen through the brain, from the side, from behind and from above."""

from functools import cache

import numpy as np

from bids_app.core.arrays import Array
from bids_app.reports.drawing import svg
from bids_app.reports.drawing.colours import BLUE, INK, RED
from bids_app.reports.drawing.svg import HALF, Drawing
from bids_app.reports.drawing.volumes import template

#: Each view's horizontal and vertical axis, and the letters at its left and right.
VIEWS = ((1, 2, "PA"), (0, 2, "LR"), (0, 1, "LR"))
MOST_EDGES = 1500


@cache
def _shadow(across: int, up: int) -> str:
    """The template's projection as a pale picture, in millimetres with the vertical reversed."""
    brain = template()
    depth = brain.values.sum(axis=3 - across - up).T[::-1]
    levels = np.where(depth > 0, 14 + 22 * depth / depth.max(), 0).astype(np.uint8)
    palette = np.repeat(np.arange(255, 215, -1, dtype=np.uint8)[:, None], 3, axis=1)
    x, y = brain.centres(across), brain.centres(up)
    place = (x[0] - 1, -y[-1] - 1, np.ptp(x) + 2, np.ptp(y) + 2)
    return svg.picture(levels, palette, place, smooth=True)


def glass_brain(ends: Array, weights: Array, reach: float, width: float = HALF) -> Drawing:
    """The strongest edges ``(edges, 2, 3)`` in MNI millimetres; ``reach`` is drawn the thickest.

    Positive ones are solid and vermilion, negative ones dashed and blue.
    """
    strongest = np.argsort(np.abs(weights))[-MOST_EDGES:]
    ends, weights = ends[strongest], weights[strongest]
    grades = np.ceil(3 * np.abs(weights) / (reach or 1.0)).clip(1, 3)
    extents = [template().centres(axis)[[0, -1]] for axis in range(3)]
    zoom = width / sum(np.ptp(extents[across]) for across, _, _ in VIEWS)
    height, left, parts = zoom * np.ptp(extents[1]), 0.0, []
    for across, up, letters in VIEWS:
        flat, marks = ends[:, :, [across, up]] * [1, -1], [_shadow(across, up)]
        for sign, colour, dash in ((1, RED, "none"), (-1, BLUE, "3 1.5")):
            for grade in (1, 2, 3):
                own = flat[(np.sign(weights) == sign) & (grades == grade)].reshape(-1, 4).tolist()
                path = "".join("M{:.0f} {:.0f}L{:.0f} {:.0f}".format(*row) for row in own)
                style = f'opacity="{0.35 + 0.2 * grade:.2f}" stroke-dasharray="{dash}"'
                marks.append(svg.stroke(path, colour, 0.6 * grade / zoom, style))
        nodes = np.unique(flat.reshape(-1, 2), axis=0).tolist()
        dots = "".join(f"M{x:.0f} {y:.0f}h0" for x, y in nodes)
        marks.append(svg.stroke(dots, INK, 3 / zoom, 'stroke-linecap="round"'))
        x, y = left - zoom * extents[across][0], height / 2 + zoom * extents[up].mean()
        move = f"translate({x:.1f} {y:.1f}) scale({zoom:.3f})"
        right = left + zoom * np.ptp(extents[across])
        parts += [
            f'<g transform="{move}">{"".join(marks)}</g>',
            svg.text(left + 10, 18, letters[0]),
            svg.text(right - 10, 18, letters[1], "end"),
        ]
        left = right
    return Drawing("".join(parts), width, height)
