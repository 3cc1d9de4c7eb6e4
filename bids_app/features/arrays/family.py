"""The families of an array that was passed to ``validate()``, which brings its own block."""

from bids_app.features.base import Family
from bids_app.registry import ARRAY, VARIABLES


class ArrayFamily(Family):
    """Columns that are left in their units, as voxels are."""

    name = ARRAY
    has_files = False


class VariablesFamily(ArrayFamily):
    """Columns that are scaled to unit variance in each fold."""

    name = VARIABLES
