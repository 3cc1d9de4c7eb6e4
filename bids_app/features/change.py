"""Features as the change from one visit to another.

Maps are subtracted as they are loaded. Connectivity and components become features only within a
fold, so their blocks carry the first visit along, and the last of their steps subtracts it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from bids_app.core.arrays import Array
from bids_app.core.columns import Columns
from bids_app.core.learning import Fitted, Step
from bids_app.core.samples import Block, Table

#: Among a block's ``per_row``, the first visit's values. Its side data have this as a prefix.
FIRST_VISIT = "first visit"


def as_change(stacked: Block) -> Block:
    """A block of changes, from one that has the rows of the first visit and then of the second."""
    block = _side_by_side(stacked)
    if block.kind == "matrix":
        return subtract_visits(block)
    if block.kind == "covariance":  # So that a region which either visit lacks counts as missing.
        block.values[np.isnan(block.per_row[FIRST_VISIT])] = np.nan
    return block


def has_two_visits(block: Block) -> bool:
    return FIRST_VISIT in block.per_row


def stack_visits(block: Block) -> Block:
    """The rows of the first visit, if the block carries one, and then its own."""
    if not has_two_visits(block):
        return block
    per_row = {
        name: np.concatenate([block.per_row[f"{FIRST_VISIT} {name}"], values])
        for name, values in _own_side_data(block).items()
    }
    values = np.concatenate([block.per_row[FIRST_VISIT], block.values])
    return replace(block, values=values, per_row=per_row)


def subtract_visits(block: Block) -> Block:
    values = block.values - block.per_row[FIRST_VISIT]
    return replace(block, values=values, per_row=_own_side_data(block))


def _side_by_side(stacked: Block) -> Block:
    first, second = map(stacked.take, np.split(np.arange(len(stacked.values)), 2))
    carried = {f"{FIRST_VISIT} {name}": values for name, values in first.per_row.items()}
    return replace(second, per_row={**second.per_row, **carried, FIRST_VISIT: first.values})


def _own_side_data(block: Block) -> dict[str, Array]:
    return {name: v for name, v in block.per_row.items() if not name.startswith(FIRST_VISIT)}


def steps_of_change(steps: Sequence[Step]) -> list[Step]:
    """A family's steps, applied to both visits, and then their difference."""
    return [*map(AtBothVisits, steps), Subtract()]


@dataclass(frozen=True)
class AtBothVisits(Step):
    """Fit a step on both visits of the training subjects, and transform each visit with it."""

    step: Step

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.step.name

    def fit(self, block: Block, table: Table) -> Fitted:
        return self.step.fit(stack_visits(block), _twice(table))

    def transform(self, fitted: Fitted, block: Block, table: Table) -> Block:
        return _side_by_side(self.step.transform(fitted, stack_visits(block), _twice(table)))

    def back_project(self, fitted: Fitted, weights: Array, patterns: Array) -> tuple[Array, Array]:
        return self.step.back_project(fitted, weights, patterns)

    def match_columns(self, fold: Fitted, final: Fitted, columns: Columns) -> Array | None:
        return self.step.match_columns(fold, final, columns)


@dataclass(frozen=True)
class Subtract(Step):
    name = "change"

    def fit(self, block: Block, table: Table) -> Fitted:
        return Fitted()

    def transform(self, fitted: Fitted, block: Block, table: Table) -> Block:
        return subtract_visits(block)


def _twice(table: Table) -> Table:
    return {name: np.concatenate([values, values]) for name, values in table.items()}
