"""Maps packed small enough to lie in a page, for the interactive viewer."""

import base64
from collections.abc import Sequence
from typing import Any

import numpy as np
from isal import isal_zlib

from bids_app.reports.blocks import Viewer
from bids_app.reports.drawing.colours import COLD_HOT
from bids_app.reports.drawing.slices import DIMMED, Overlay, peak_cuts
from bids_app.reports.drawing.volumes import Volume

TOP = 127
#: Voxels that one viewer holds. Each takes about a byte of the page.
BUDGET = 3_000_000


def viewer(background: Volume, maps: Sequence[tuple[str, str, Overlay]]) -> Viewer:
    """A viewer of ``(name, how to read it, overlay)``. Too many voxels are shown more coarsely."""
    filled = sum(np.count_nonzero(overlay.volume.values) for _, _, overlay in maps)
    step = int(np.ceil(np.cbrt(filled / BUDGET))) or 1
    coarse = f" To keep the page small, one voxel in {step**3} is shown." if step > 1 else ""
    packed = []
    for name, reading, overlay in maps:
        volume = overlay.volume.cropped().thinned(step)
        reach = float(np.abs(volume.values).max()) or 1.0
        about = {
            "name": name,
            "reading": reading + coarse,
            "reach": reach,
            "threshold": float(overlay.threshold),
            "peak": [float(place) for _, place in peak_cuts(volume)],
        }
        packed.append(_packed(volume, reach) | about)
    grey = background.holding(np.rint(background.values * 31))
    return Viewer(
        {"background": _packed(grey, 31 / DIMMED), "maps": packed, "colours": COLD_HOT.tolist()}
    )


def _packed(volume: Volume, reach: float) -> dict[str, Any]:
    levels = np.rint(volume.values * (TOP / reach)).astype(np.int8)
    return {
        "shape": levels.shape,
        "origin": volume.origin.tolist(),
        "spacing": volume.spacing.tolist(),
        "data": base64.b64encode(isal_zlib.compress(levels.tobytes(order="F"), 3)).decode(),
    }
