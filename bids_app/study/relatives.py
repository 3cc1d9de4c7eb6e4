"""Who is not independent of whom: relatives, and the same person under two IDs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bids_app.core.errors import DataError

if TYPE_CHECKING:
    from bids_app.study.cohort import Cohort

#: Sets of participant IDs.
Sets = Sequence[Sequence[str]]
#: No large family, and no chain of pairs that relatives link, may hold more of the subjects.
MAX_SHARE_IN_UNIT = 1 / 3
LARGE_FAMILY = 6
_NO_FAMILY = ("none", "no", "-", "unrelated", "single", "singleton", "unknown")


def family_column(cohort: Cohort) -> str | None:
    """The column of ``--family-id``, or else the one that is named like a family."""
    if (name := cohort.settings.family_id) is None:
        return cohort.phenotypes.family_column()
    return None if name.casefold() == "none" else cohort.phenotypes.column(name)


def without_placeholders(families: pd.Series, column: str) -> pd.Series:
    """Family IDs by subject, with "" where they say that somebody has no relatives."""
    sizes = families[families != ""].value_counts()
    placeholders = [name for name in sizes.index if name.casefold() in _NO_FAMILY]
    # Pedigree files write 0 for no family, but a count may also start there.
    if sizes.get("0", 0) > 2 * max(sizes.drop("0", errors="ignore"), default=1):
        placeholders.append("0")
    sizes = sizes.drop(placeholders)
    if max(sizes, default=0) > max(LARGE_FAMILY, MAX_SHARE_IN_UNIT * len(families)):
        raise DataError(
            f"By '{column}', {sizes.iloc[0]} of {len(families)} subjects are one family "
            f"({sizes.index[0]}). Write n/a for those without relatives, or give --family-id none."
        )
    return families.replace(placeholders, "")


def families_of(rows: pd.DataFrame) -> list[list[str]]:
    """The members of each family that has several. Whoever has no family ID stands alone."""
    if "family" not in rows:
        return []
    members = rows[rows["family"] != ""].groupby("family")["participant_id"].unique()
    return [list(ids) for ids in members if len(ids) > 1]


def merge_overlapping(sets: Iterable[Iterable[str]]) -> list[list[str]]:
    """The connected components that have several members, sorted within and between."""
    component: dict[str, set[str]] = {}
    for members in sets:
        merged = set().union(*(component.get(member, {member}) for member in members))
        component |= dict.fromkeys(merged, merged)
    return sorted(
        sorted(own) for name, own in component.items() if len(own) > 1 and name == min(own)
    )


def across_splits(rows: pd.DataFrame, related: Sets, leaving: str) -> list[str]:
    """The subjects of the split ``leaving`` who have a relative in the other split."""
    split_of = dict(zip(rows["participant_id"], rows["split"], strict=True))
    return [
        subject
        for members in related
        if len({split_of[member] for member in members}) > 1
        for subject in members
        if split_of[subject] == leaving
    ]


def joined_units(rows: pd.DataFrame, related: Sets) -> pd.Series:
    """Each row's unit, once related subjects' units are one. It takes the first of their names."""
    unit_of = dict(zip(rows["participant_id"], rows["unit"], strict=True))
    linked = ([unit_of[member] for member in members] for members in related)
    names = {unit: units[0] for units in merge_overlapping(linked) for unit in units}
    return rows["unit"].map(lambda unit: names.get(unit, unit))


def require_small_units(rows: pd.DataFrame) -> None:
    """Refuse pairs whose members' relatives link them into chains that leave little to train on."""
    training = rows[rows["split"] == "cv"]
    pairs = training.groupby("unit")["pair"].nunique()
    if pairs.max() > np.maximum(2, MAX_SHARE_IN_UNIT * pairs.sum()):
        raise DataError(
            f"Relatives link {pairs.max()} of the {pairs.sum()} pairs into one group, which would "
            "have to be held out whole. Hold out families alone: give --cv-unit subject, without "
            "--pair."
        )
