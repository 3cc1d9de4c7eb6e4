"""Validation over time: whole runs held out, gaps within a run, and a null of circular shifts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from bids_app.core.arrays import Array
from bids_app.core.samples import Table
from bids_app.validation.plan import INNER_FOLDS, PERMUTATIONS, Plan, Split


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

    def labellings(self, table: Table, labels: Array, numbers: Sequence[int]) -> Array:
        """Each run is shifted by its own amount, which keeps its autocorrelation."""
        lengths = [len(run.values) for run in self.runs]
        shifts = np.array(
            [
                np.random.default_rng([self.seed, PERMUTATIONS, n]).integers(lengths) * bool(n)
                for n in numbers
            ]
        )
        return np.hstack([run.shifted(own) for run, own in zip(self.runs, shifts.T, strict=True)])

    def inner(self) -> "TimePlan":
        return replace(self, folds=INNER_FOLDS, runs=())
