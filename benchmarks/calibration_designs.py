"""Simulated relatives, repeated visits and clinical tables, for the calibration study."""

import numpy as np

from bids_app.core.arrays import Array
from bids_app.core.samples import Table

#: In turn, the sizes of the families and the numbers of the subjects' visits.
SIZES = (1, 2, 2, 3)
#: The share of the variance, of features and of the target, that a family or a person shares.
SHARED = 0.5
#: The table's columns, its multiple correlation with the target, and the brain's partial one.
COLUMNS, TABLE_R, PARTIAL_R = 5, 0.5, 0.3


def clustered_table(n_units: int, scheme: str) -> Table:
    """Units of mixed sizes: families of subjects, or subjects with their visits."""
    sizes = np.full(n_units, 2) if scheme == "which visit" else np.resize(SIZES, n_units)
    units = np.repeat(np.arange(n_units), sizes)
    if scheme == "families":
        return {"unit": units, "participant_id": np.arange(len(units))}
    visits = np.concatenate([np.arange(size) for size in sizes])
    return {"unit": units, "participant_id": units, "session": visits.astype(str)}


def clustered_normal(units: Array, width: int, rng: np.random.Generator) -> Array:
    """Standard normal values ``(rows, width)`` that correlate at ``SHARED`` within a unit."""
    shared, own = rng.normal(size=(units.max() + 1, width)), rng.normal(size=(len(units), width))
    return np.sqrt(SHARED) * shared[units] + np.sqrt(1 - SHARED) * own


def table_and_brain(
    n: int, width: int, numeric: bool, effect: bool, rng: np.random.Generator
) -> tuple[Array, Array, Array]:
    """A table ``(n, COLUMNS)``, brain features ``(n, width)`` and labels.

    The brain always reflects the table's risk score, and a factor of its own. With an ``effect``,
    that factor's partial correlation with the labels, given the table, is ``PARTIAL_R``.
    """
    table, factor = rng.normal(size=(n, COLUMNS)), rng.normal(size=n)
    risk = table.sum(axis=1) / np.sqrt(COLUMNS)
    # Splitting a normal liability in two leaves about 0.77 of a partial correlation.
    partial = effect * PARTIAL_R / (1 if numeric else 0.77)
    rest = partial * factor + np.sqrt(1 - partial**2) * rng.normal(size=n)
    liability = TABLE_R * risk + np.sqrt(1 - TABLE_R**2) * rest
    brain = rng.normal(size=(n, width))
    brain[:, : width // 2] += risk[:, None]
    brain[:, width // 2 :] += factor[:, None]
    return table, brain, liability if numeric else (liability > 0).astype(int)
