"""Matched sets: one subject of each class, alike in categories and close in numbers."""

import numpy as np

from bids_app.core.arrays import Array

UNMATCHED = -1


def match_classes(
    labels: Array, strata: Array, positions: Array, sites: Array | None = None
) -> Array:
    """Each row's set, numbered from 0 in the order of the rows, or ``UNMATCHED``.

    Members of a set share a stratum, and differ by at most 1 in each column of ``positions``
    ``(rows, k)``, which is therefore in calipers. A row with a NaN position matches nobody.
    Two classes get as many pairs as possible; of those pairings, one with the fewest pairs that
    span ``sites``; and of those the closest. Further classes join the sets in turn, from the
    smallest class to the largest.
    """
    sites = np.zeros(len(labels), dtype=int) if sites is None else sites
    by_size = np.argsort(np.bincount(labels), kind="stable")
    sets = []
    for stratum in np.unique(strata):
        first, *others = (np.flatnonzero((strata == stratum) & (labels == k)) for k in by_size)
        members = first[:, None]
        for candidates in others:
            members = _extend(members, candidates, positions, sites)
        sets += members.tolist()
    numbers = np.full(len(labels), UNMATCHED)
    for number, rows in enumerate(sorted(sets, key=min)):
        numbers[rows] = number
    return numbers


def _extend(members: Array, candidates: Array, positions: Array, sites: Array) -> Array:
    """The sets ``(sets, size)`` that find a further member, each with that member added."""
    from scipy.optimize import linear_sum_assignment  # Slow to import, and seldom needed.

    distance = np.zeros((len(members), len(candidates)))
    allowed = np.ones(distance.shape, dtype=bool)
    for rows in members.T:
        for column in positions.T:
            gap = np.abs(column[rows, None] - column[candidates])
            allowed &= gap <= 1 + 1e-9
            distance += gap**2
    # Each kind of link costs more than all links of the next kind together.
    across_sites = 2.0 * members.size * positions.shape[1] + 1
    distance += across_sites * (sites[members[:, :1]] != sites[candidates])
    forbidden = (len(members) + 1) * across_sites
    own, joining = linear_sum_assignment(np.where(allowed, distance, forbidden))
    return np.column_stack([members[own], candidates[joining]])[allowed[own, joining]]
