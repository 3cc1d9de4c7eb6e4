"""Validation over time: whole runs held out, gaps within a run, and a null of circular shifts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bids_app.core.arrays import Array, ratio
from bids_app.core.samples import Table
from bids_app.validation.plan import INNER_FOLDS, PERMUTATIONS, Plan, Split

#: Two runs have the same variable if its values correlate this well.
SAME_COURSE = 0.9
#: One shift of all runs can test a variable that has this many, and no echo of itself this strong.
FEWEST_SHIFTS, ECHO = 40, 0.7


def _likeness(first: Array, second: Array) -> float:
    """The size of two series' correlation, over the length of the shorter."""
    length = min(len(first), len(second))
    a, b = (own[:length] - own[:length].mean() for own in (first, second))
    return float(ratio(np.abs(a @ b), np.sqrt((a @ a) * (b @ b))))


@dataclass(frozen=True, eq=False)
class RunLabels:
    """One run's ``values`` in order of time, and the matrix that filters them into its labels.

    Of ``continuous`` values, the line from the first to the last is not shifted. It would leave a
    jump where the ends meet, which passes the filter and makes the null harder to predict.
    """

    values: Array
    to_rows: Array
    continuous: bool = False

    def shifted(self, shifts: Array) -> Array:
        """Labels ``(len(shifts), rows)``. Values move before the filter, which thus treats every
        labelling as it treats the voxels."""
        places = (np.arange(len(self.values)) - shifts[:, None]) % len(self.values)
        line = np.linspace(self.values[0], self.values[-1], len(self.values)) * self.continuous
        return ((self.values - line)[places] + line) @ self.to_rows.T

    @cached_property
    def has_distinct_shifts(self) -> bool:
        """False of a few trials, and of a block design, which its own shifts reproduce."""
        if len(self.values) < FEWEST_SHIFTS:
            return False
        labels = self.shifted(np.arange(len(self.values) // 2 + 1))
        likeness = np.array([_likeness(labels[0], own) for own in labels])
        echoes = likeness[np.argmax(likeness < ECHO) :]
        return bool(echoes.max() < ECHO)


@dataclass(frozen=True)
class TimePlan(Plan):
    """The table has each row's ``run``, its ``time`` in seconds, and its ``segment``.

    A segment was filtered on its own, so only whole segments are held out: a filter across the
    boundary would let noise predict the labels. ``runs`` are in the order of the rows.
    """

    holdout: str = "segment"
    gap: float = 0.0
    runs: Sequence[RunLabels] = ()

    def splits(self, table: Table) -> list[Split]:
        if len(np.unique(table["segment"])) < 2:  # Tuning within the only other segment.
            table = {**table, "segment": table["unit"]}
        return [self._with_gap(split, table) for split in super().splits(table)]

    def _with_gap(self, split: Split, table: Table) -> Split:
        run, time = table["run"], table["time"]
        beside = split.train[np.isin(run[split.train], run[split.test])]
        close = np.abs(time[beside, None] - time[split.test]) <= self.gap
        close &= run[beside, None] == run[split.test]
        train = np.setdiff1d(split.train, beside[close.any(axis=1)])
        return replace(split, train=train)

    @cached_property
    def _originals(self) -> list[int]:
        """For each run, the first whose variable takes the same course; itself if none does."""
        return [
            next(
                (
                    earlier
                    for earlier, other in enumerate(self.runs[:number])
                    if _likeness(other.values, run.values) >= SAME_COURSE
                ),
                number,
            )
            for number, run in enumerate(self.runs)
        ]

    @property
    def tests_only_timing(self) -> bool:
        """Whether runs with the same variable must be shifted apart, for lack of other shifts."""
        return any(
            first != number and not self.runs[first].has_distinct_shifts
            for number, first in enumerate(self._originals)
        )

    def labellings(self, table: Table, labels: Array, numbers: Sequence[int]) -> Array:
        """Each run is shifted by its own amount, which keeps its autocorrelation.

        Runs with the same variable move together. Whatever else recurs in every run predicts a
        little of any such variable, so it must do so under the null as well.
        """
        lengths = [len(run.values) for run in self.runs]
        shifts = np.array(
            [
                np.random.default_rng([self.seed, PERMUTATIONS, n]).integers(lengths) * bool(n)
                for n in numbers
            ]
        )
        for number, first in enumerate(self._originals):
            if first != number and self.runs[first].has_distinct_shifts:
                shifts[:, number] = shifts[:, first]
        return np.hstack([run.shifted(own) for run, own in zip(self.runs, shifts.T, strict=True)])

    def inner(self) -> "TimePlan":
        return replace(self, folds=INNER_FOLDS, runs=())
