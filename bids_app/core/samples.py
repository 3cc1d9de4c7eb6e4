"""The data that a model sees: blocks of features and a table, one row per sample."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from bids_app.core.arrays import Array, encode_labels, inner_products
from bids_app.core.columns import Columns
from bids_app.core.restriction import Selection

Table = Mapping[str, Array]
COVARIATE = "covariate:"
#: The family, and the block, whose features are the columns of ``--predictors``.
TABLE = "table"
#: The ``Block.kind`` of the input to a scikit-learn estimator, which no step may touch.
AS_GIVEN = "as given"
#: Among a restricted block's ``per_row``, each row's number in the block that was loaded.
WHOLE_ROW = "whole row"
#: Among a fitted learner's parameters: whether it undid the blocks' ``divided_by``.
OWN_UNITS = "own_units"
#: Smaller eigenvalues of a Gram matrix, relative to the largest, are float32's rounding.
RANK_TOLERANCE = 1e-10


@dataclass(frozen=True, eq=False)
class Block:
    """One set of features, such as the voxels of one contrast.

    Attributes
    ----------
    family : str
        The feature family that made it.
    values : array of shape (n_samples, n_columns) or (n_samples, n_regions, n_regions)
        A matrix is float32, with NaN where a value is missing.
    columns : Columns
        What the features are: voxels, edges or named variables.
    kind : str
        ``matrix``, or another such as ``covariance``, which the family's steps turn into a matrix
        unless the learner takes that kind.
    per_row : mapping of str to array of shape (n_samples, ...)
        Side data that is subset with the rows.
    shared : anything
        The family's data for all rows together.
    learned_columns : bool
        Whether each fold learns its own columns, as with independent components or a ranking.
    divided_by : array of shape (n_columns,), or None
        What returns scaled voxels to their own units, up to a constant.
    task : str
        Its task, if the family gives features of several.
    selection, loaded : Selection and Block, or None
        If it was restricted or renamed: how, and from which block.
    """

    family: str
    values: Array
    columns: Columns
    kind: str = "matrix"
    per_row: Mapping[str, Array] = field(default_factory=dict)
    shared: Any = None
    learned_columns: bool = False
    divided_by: Array | None = None
    task: str = ""
    selection: Selection | None = None
    loaded: "Block | None" = None

    @property
    def whole(self) -> "Block":
        """The same rows before any restriction."""
        if self.loaded is None:
            return self
        rows = self.per_row[WHOLE_ROW]
        is_all = np.array_equal(rows, np.arange(len(self.loaded.values)))
        return self.loaded if is_all else self.loaded.take(rows)

    @property
    def source(self) -> str:
        """What is weighed as one when features are fused: a family, or one task of a family."""
        return f"{self.family}:{self.task}" if self.task else self.family

    def dual_to_primal(self, coefficients: Array) -> Array:
        """``values.T @ coefficients``, from ``(samples, k)`` to ``(columns, k)``."""
        return (coefficients.T.astype(self.values.dtype) @ self.values).T  # Twice as fast this way.

    def take(self, rows: Array) -> "Block":
        per_row = {name: values[rows] for name, values in self.per_row.items()}
        return replace(self, values=self.values[rows], per_row=per_row)


@dataclass(frozen=True, eq=False)
class Samples:
    """The features and the metadata of some samples.

    Attributes
    ----------
    blocks : mapping of str to Block
    table : mapping of str to array of shape (n_samples,)
        Always has ``unit``, the independent unit of each row. It may have ``participant_id``,
        ``session``, ``run``, ``condition``, ``site``, ``pair``, and covariates under
        ``covariate:<name>`` (floats with NaN, or strings with "" for missing).
    adjusted_for : tuple of str
        Columns of the table that were regressed out of the features beside the covariates.
    """

    blocks: Mapping[str, Block]
    table: Table
    adjusted_for: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.table["unit"])

    def take(self, rows: Array) -> "Samples":
        if np.array_equal(rows, np.arange(len(self))):
            return self
        return Samples(
            {name: block.take(rows) for name, block in self.blocks.items()},
            {name: values[rows] for name, values in self.table.items()},
            self.adjusted_for,
        )

    def with_matrix(self, rows: Array, matrix: Array) -> "Samples":
        """Some rows, whose blocks are views of this ``matrix`` ``(rows, features)``."""
        blocks = {}
        for name, columns in self.by_block(matrix.T).items():
            per_row = {key: values[rows] for key, values in self.blocks[name].per_row.items()}
            blocks[name] = replace(self.blocks[name], values=columns.T, per_row=per_row)
        taken = Samples(blocks, {name: values[rows] for name, values in self.table.items()})
        vars(taken)["matrix"] = matrix  # Or the cached property would join the views in a copy.
        return taken

    def concatenate_rows(self, other: "Samples") -> "Samples":
        """These rows, then those of samples with the same blocks and at least these columns."""
        blocks = {}
        for (name, block), more in zip(self.blocks.items(), other.blocks.values(), strict=True):
            per_row = {k: np.concatenate([v, more.per_row[k]]) for k, v in block.per_row.items()}
            values = np.vstack([block.values, more.values])
            blocks[name] = replace(block, values=values, per_row=per_row)
        table = {name: np.concatenate([v, other.table[name]]) for name, v in self.table.items()}
        return Samples(blocks, table)

    @property
    def n_features(self) -> int:
        return sum(len(block.columns) for block in self.blocks.values())

    @cached_property
    def matrix(self) -> Array:
        """All blocks side by side, ``(samples, features)``."""
        parts = [block.values for block in self.blocks.values()]
        return parts[0] if len(parts) == 1 else np.hstack(parts)

    @cached_property
    def gram(self) -> Array:
        """Inner products between the rows, float64 ``(samples, samples)``."""
        return self.kernel(self)

    def kernel(self, other: "Samples") -> Array:
        """Inner products with another set's rows, float64 ``(len(self), len(other))``."""
        return self.block_kernels(other).sum(axis=0)

    def block_kernels(self, other: "Samples") -> Array:
        """Each block's part of ``kernel``, ``(blocks, len(self), len(other))``."""
        pairs = zip(self.blocks.values(), other.blocks.values(), strict=True)
        return np.stack([inner_products(a.values, b.values) for a, b in pairs])

    def dual_to_primal(self, coefficients: Array) -> Array:
        """``matrix.T @ coefficients``, from ``(samples, k)`` to ``(features, k)``."""
        return np.vstack([block.dual_to_primal(coefficients) for block in self.blocks.values()])

    def by_block(self, per_feature: Array) -> dict[str, Array]:
        """Split an array ``(features, ...)`` into one for each block."""
        ends = np.cumsum([len(block.columns) for block in self.blocks.values()])
        return dict(zip(self.blocks, np.split(per_feature, ends[:-1]), strict=True))

    def feature_name(self, feature: int) -> str:
        for name, block in self.blocks.items():
            if feature < len(block.columns):
                prefix = f"{name}: " if len(self.blocks) > 1 else ""
                return prefix + block.columns.name(feature)
            feature -= len(block.columns)
        raise IndexError(feature)


@dataclass(frozen=True)
class Target:
    """What is predicted. Labels are indices into ``classes``, or numbers if there are none."""

    name: str
    classes: tuple[str, ...] = ()

    @property
    def numeric(self) -> bool:
        return not self.classes

    @property
    def n_scores(self) -> int:
        """Columns of a learner's scores: one for each class, or one for a number."""
        return len(self.classes) or 1

    def as_scores(self, decisions: Array) -> Array:
        """Scores ``(..., n_scores)``. Two classes share one decision function, half to each."""
        return decisions * [-0.5, 0.5] if self.n_scores == 2 else decisions


def rows_by_unit(units: Array) -> list[Array]:
    """Row indices ``(n_units, size)`` for each size of unit. A sole unit is split into its rows."""
    codes = encode_labels(units)
    if not codes.any():
        codes = np.arange(len(units))
    order, sizes = np.argsort(codes, kind="stable"), np.bincount(codes)
    return [order[sizes[codes[order]] == size].reshape(-1, size) for size in np.unique(sizes)]
