"""Steps that make any feature matrix ready for a learner."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from bids_app.core.arrays import Array, ratio
from bids_app.core.columns import Named
from bids_app.core.learning import Fitted, Step
from bids_app.core.samples import Block, Table
from bids_app.models.covariates import covariate_levels, encode, standardisation
from bids_app.models.coverage import well_covered


@dataclass(frozen=True)
class Centre(Step):
    """Subtract the training mean. A missing value takes that mean; a thin column becomes zero."""

    name: ClassVar[str] = "centre"
    rotation_invariant: ClassVar[bool] = True

    def fit(self, block: Block, table: Table) -> Fitted:
        mean = block.values.mean(axis=0, dtype=np.float64)
        counts = np.full(len(mean), len(block.values))
        if len(gappy := np.flatnonzero(np.isnan(mean))):
            values = block.values[:, gappy]
            known = np.isfinite(values)
            counts[gappy] = known.sum(axis=0)
            mean[gappy] = ratio(values.sum(axis=0, dtype=np.float64, where=known), counts[gappy])
        used = counts > 0 if isinstance(block.columns, Named) else well_covered(counts)
        return Fitted(arrays={"mean": np.where(used, mean, np.nan).astype(block.values.dtype)})

    def transform(self, fitted: Fitted, block: Block, table: Table) -> Block:
        values = block.values - fitted.arrays["mean"]
        np.copyto(values, 0, where=np.isnan(values))
        return replace(block, values=values)


@dataclass(frozen=True)
class RemoveCovariates(Step):
    """Regress covariates out of centred features, with coefficients from the training rows.

    A missing value, or a category that fewer than two training units had, counts as the average.
    """

    name: ClassVar[str] = "covariates"
    rotation_invariant: ClassVar[bool] = True

    def fit(self, block: Block, table: Table) -> Fitted:
        levels = covariate_levels(table)
        design = encode(table, levels)
        centre, scale = standardisation(design)
        centred = np.nan_to_num(design - centre)
        inverse = scale[:, None] * np.linalg.pinv(centred * scale, rcond=1e-8)
        slopes = inverse.astype(block.values.dtype) @ block.values
        return Fitted({"levels": levels}, {"centre": centre, "slopes": slopes})

    def transform(self, fitted: Fitted, block: Block, table: Table) -> Block:
        design = np.nan_to_num(encode(table, fitted.params["levels"]) - fitted.arrays["centre"])
        explained = design.astype(block.values.dtype) @ fitted.arrays["slopes"]
        return replace(block, values=np.subtract(block.values, explained, out=explained))


class _Scale(Step):
    """Multiply centred columns by a fitted ``factor``."""

    def transform(self, fitted: Fitted, block: Block, table: Table) -> Block:
        factor = fitted.arrays["factor"].astype(block.values.dtype)
        return replace(block, values=block.values * factor)

    def back_project(self, fitted: Fitted, weights: Array, patterns: Array) -> tuple[Array, Array]:
        factor = fitted.arrays["factor"].reshape(-1, 1)
        return weights * factor, ratio(patterns, factor)


@dataclass(frozen=True)
class Standardise(_Scale):
    """Give each column unit variance, for variables in different units."""

    name: ClassVar[str] = "standardise"

    def fit(self, block: Block, table: Table) -> Fitted:
        spread = block.values.std(axis=0, dtype=np.float64)
        return Fitted(arrays={"factor": ratio(np.ones(1), np.where(spread > 1e-10, spread, 0))})


@dataclass(frozen=True)
class Balance(_Scale):
    """Scale a block to a total variance of ``share``, so that no fused family drowns another."""

    share: float
    name: ClassVar[str] = "balance"
    rotation_invariant: ClassVar[bool] = True

    def fit(self, block: Block, table: Table) -> Fitted:
        variance = np.einsum("ij,ij->i", block.values, block.values).mean(dtype=np.float64)
        return Fitted(arrays={"factor": np.sqrt(ratio(np.array([self.share]), variance))})
