"""Which labels may be exchanged under the null hypothesis, and in how many ways."""

from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from math import lgamma

import numpy as np

from bids_app.core.arrays import Array, encode_labels
from bids_app.core.samples import Table

#: A scan with this many trials has permutations enough to share them with others.
MANY_TRIALS = 8


class Exchangeability(ABC):
    """The permutations of some labels ``(rows,)`` that a design allows."""

    @property
    @abstractmethod
    def strata(self) -> Array:
        """For each row, a number that it shares with the rows whose label it may take."""

    @abstractmethod
    def permute(self, rng: np.random.Generator) -> Array:
        """The labels under one random permutation."""

    @abstractmethod
    def log_count(self) -> float:
        """The logarithm of the number of distinct labellings, the observed one included."""


class WithinBlocks(Exchangeability):
    """Labels move only within a block, such as a subject's conditions or a matched pair.

    Blocks of one unit, such as two siblings' conditions, share their noise. So they are relabelled
    alike, where they have the same labels.
    """

    def __init__(self, labels: Array, blocks: Array, units: Array) -> None:
        self.labels, self.blocks = labels, blocks
        self.in_block_order = labels[np.argsort(blocks, kind="stable")]
        self.leader = np.empty(len(labels), dtype=int)
        leading: dict[Hashable, Array] = {}
        for rows in rows_of_each(blocks):
            key, ordered = self._tie(rows, units[rows[0]])
            self.leader[ordered] = leading.setdefault(key, ordered)

    @property
    def strata(self) -> Array:
        return self.blocks

    def _tie(self, rows: Array, unit: Hashable) -> tuple[Hashable, Array]:
        """A key that tied blocks share, and the block's rows in the order in which they match."""
        ordered = rows[np.argsort(self.labels[rows], kind="stable")]
        return (unit, *self.labels[ordered].tolist()), ordered

    def permute(self, rng: np.random.Generator) -> Array:
        return self.in_block_order[stratified_shuffle(self.blocks, rng)][self.leader]

    def log_count(self) -> float:
        tied = _collect(zip(self.leader.tolist(), self.labels.tolist(), strict=True))
        by_block = _collect((self.blocks[row], labels) for row, labels in tied.items())
        return sum(map(_log_orders, by_block.values()))


class WithinScans(WithinBlocks):
    """Trials' labels move within their scan, and scans of equal length are permuted alike.

    Where scans present trials in one order, habituation predicts a little of any such order, so it
    must do so under the null as well. Short scans have too few permutations to share, so they are
    tied only if their labels are in the same order.
    """

    def _tie(self, rows: Array, unit: Hashable) -> tuple[Hashable, Array]:
        return len(rows) if len(rows) >= MANY_TRIALS else tuple(self.labels[rows]), rows

    def permute(self, rng: np.random.Generator) -> Array:
        return self.in_block_order[stratified_shuffle(self.blocks, rng, self.leader)]


class BetweenUnits(Exchangeability):
    """Multi-level block permutation (Winkler et al., 2015).

    Whole units trade labels with units of the same shape, and so do a unit's members among
    themselves. Subjects have the same shape if they have the same visits and site, and they trade
    labels visit for visit. Units have the same shape if their members do. With unrelated subjects
    of one visit, this is a plain shuffle within sites.
    """

    def __init__(self, labels: Array, table: Table, by_site: bool) -> None:
        same = np.zeros(len(labels), dtype=int)
        self.labels, self.units = labels, encode_labels(table["unit"])
        self.subjects = encode_labels(table.get("participant_id", np.arange(len(labels))))
        self.places = combine_labels(table["site"] if by_site else same, table.get("session", same))
        self.subject_shapes = _shapes(self.subjects, self.places)
        first_rows = np.unique(self.subjects, return_index=True)[1]
        of_subjects = self.units[first_rows], self.subject_shapes[first_rows]
        self.unit_shapes = np.empty(self.units.max() + 1, dtype=int)
        self.unit_shapes[of_subjects[0]] = _shapes(*of_subjects)
        self.unit_shapes = self.unit_shapes[self.units]
        self.observed_order = self._order(self.units, self.subjects)

    @property
    def strata(self) -> Array:
        return combine_labels(self.unit_shapes, self.subject_shapes, self.places)

    def _order(self, unit_ranks: Array, subject_ranks: Array) -> Array:
        """The rows in an order in which rows that may trade labels take each other's place."""
        keys = self.places, subject_ranks, self.subject_shapes, unit_ranks, self.unit_shapes
        return np.lexsort(keys)

    def permute(self, rng: np.random.Generator) -> Array:
        draws = (rng.random(codes.max() + 1)[codes] for codes in (self.units, self.subjects))
        permuted = np.empty_like(self.labels)
        permuted[self._order(*draws)] = self.labels[self.observed_order]
        return permuted

    def log_count(self) -> float:
        columns = self.unit_shapes, self.units, self.subject_shapes, self.subjects, self.labels
        rows = zip(*(column[self.observed_order].tolist() for column in columns), strict=True)
        subjects = _collect((tuple(key), label) for *key, label in rows)
        members = _collect((key[:3], labels) for key, labels in subjects.items())
        units = _collect((key[:2], tuple(sorted(labels))) for key, labels in members.items())
        shapes = _collect((key[0], labels) for key, labels in units.items())
        return sum(map(_log_orders, (*members.values(), *shapes.values())))


def _shapes(owners: Array, parts: Array) -> Array:
    """For each item, a number that is equal where their owners have the same set of parts."""
    owned = _collect(zip(owners.tolist(), parts.tolist(), strict=True))
    shapes = {owner: tuple(sorted(its_parts)) for owner, its_parts in owned.items()}
    numbers = {shape: number for number, shape in enumerate(sorted(set(shapes.values())))}
    return np.array([numbers[shapes[owner]] for owner in owners.tolist()])


def _collect(pairs: Iterable[tuple]) -> dict:
    """Each key's values as a tuple, in their order."""
    collected = defaultdict(list)
    for key, value in pairs:
        collected[key].append(value)
    return {key: tuple(values) for key, values in collected.items()}


def _log_orders(items: tuple) -> float:
    """The logarithm of the number of distinct orders of items, of which some may be equal."""
    return lgamma(len(items) + 1) - sum(lgamma(count + 1) for count in Counter(items).values())


def combine_labels(*columns: Array) -> Array:
    """A number from 0 for each distinct combination of values, in their sorted order."""
    codes = np.column_stack([encode_labels(column) for column in columns])
    return np.unique(codes, axis=0, return_inverse=True)[1].ravel()


def rows_of_each(codes: Array) -> list[Array]:
    """The row indices of each of the codes 0, 1, and so on."""
    return np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])


def stratified_shuffle(
    strata: Array, rng: np.random.Generator, tied_to: Array | slice = slice(None)
) -> Array:
    """Each item's position in an order that is sorted by stratum and random within each.
    Item ``i`` takes the random draw of item ``tied_to[i]``."""
    return np.argsort(np.lexsort((rng.random(len(strata))[tied_to], strata)))


def varies_within(blocks: Array, values: Array) -> bool:
    """Whether some block has several values. Missing ones count as equal."""
    return combine_labels(blocks, values).max() > encode_labels(blocks).max()
