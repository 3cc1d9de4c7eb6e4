"""Which voxels of a map belong to which named region."""

import re

import numpy as np

from bids_app.core.arrays import Array
from bids_app.core.columns import ANY_MNI, Grayordinates, Voxels
from bids_app.inputs.anatomy import load_anatomy
from bids_app.inputs.atlases import Atlas


def called(name: str, noun: str = "region") -> str:
    """A name as it stands in a sentence, where a bare number would not be understood."""
    if (shipped := load_anatomy(ANY_MNI)) and name in shipped.names:
        return f"the {name[:1].lower()}{name[1:]}"
    return f"{noun} {name}" if name.isdigit() else name


def near(name: str, place: Array) -> str:
    """The anatomy at a region's centre in MNI millimetres, if its name is only a code; else ""."""
    anatomy = load_anatomy(ANY_MNI)
    return anatomy.names_at(place)[0] if anatomy and name[-1:].isdigit() else ""


def with_anatomy(name: str, anatomy: str) -> str:
    return f"{name} (near {called(anatomy)})" if anatomy else name


def structure_names(layout: Grayordinates) -> Array:
    """Each grayordinate's structure, as in ``left cortex``."""
    names, sizes, _ = zip(*layout.structures, strict=True)
    words = (name.lower().replace("_", " ") for name in names)
    return np.repeat([re.sub(r"(.*) (left|right)$", r"\2 \1", name) for name in words], sizes)


def region_columns(atlas: Atlas, voxels: Voxels) -> dict[str, Array]:
    """The columns of each region that has any."""
    column_of = voxels.spread(np.arange(len(voxels)), -1)
    by_region = (np.sort(column_of[members]) for members in atlas.members(voxels.grid))
    named = zip(atlas.regions, by_region, strict=True)
    return {name: columns[columns >= 0] for name, columns in named if (columns >= 0).any()}
