"""Steps that make any feature matrix ready for a learner."""

from dataclasses import dataclass, replace

import numpy as np

from bids_app.core.arrays import Array, gen_slices, reciprocal, safe_divide
from bids_app.core.columns import Named
from bids_app.core.learning import Fitted, Step
from bids_app.core.samples import Block, Table
from bids_app.models.covariates import (
    count_subjects,
    covariate_levels,
    designs_without_lone_subjects,
    encode_design,
    enough_subjects,
    shared_categories,
    standardisation,
    subjects_of,
    well_covered,
)

#: Of ComBat's empirical Bayes iteration.
MAX_ITERATIONS, TOLERANCE = 100, 1e-5
VALUES_IN_CACHE = 100_000


@dataclass(frozen=True)
class Centre(Step):
    """Subtract the training mean, which also stands in for missing values.

    A column becomes zero if too few subjects have it, or, unless it is named, too small a share.
    """

    name = "centre"
    rotation_invariant = True

    def fit(self, block: Block, table: Table) -> Fitted:
        mean = block.values.mean(axis=0, dtype=np.float64)
        counts = np.full(len(mean), len(block.values))
        used = np.ones(len(mean), dtype=bool)
        if len(partial := np.flatnonzero(np.isnan(mean))):
            values = block.values[:, partial]
            known = np.isfinite(values)
            counts[partial] = known.sum(axis=0)
            sums = values.sum(axis=0, dtype=np.float64, where=known)
            mean[partial] = safe_divide(sums, counts[partial])
            used[partial] = enough_subjects(known, subjects_of(table))
        if not isinstance(block.columns, Named):
            used &= well_covered(counts)
        return Fitted(arrays={"mean": np.where(used, mean, np.nan).astype(block.values.dtype)})

    def transform(self, fitted: Fitted, block: Block, table: Table) -> Block:
        values = np.empty(block.values.shape, np.result_type(block.values, fitted.arrays["mean"]))
        for rows in gen_slices(len(values), VALUES_IN_CACHE // max(1, values.shape[1])):
            part = np.subtract(block.values[rows], fitted.arrays["mean"], out=values[rows])
            np.copyto(part, 0, where=np.isnan(part))
        return replace(block, values=values)


@dataclass(frozen=True)
class RemoveCovariates(Step):
    """Regress covariates out of centred features, with coefficients from the training rows.

    A missing value, or a category that fewer than two training subjects had, counts as the average.
    """

    #: Columns of the table to remove beside the covariates.
    further: tuple[str, ...] = ()

    name = "covariates"
    rotation_invariant = True

    def fit(self, block: Block, table: Table) -> Fitted:
        levels = covariate_levels(table, self.further)
        known = block.values != 0  # Centring has put zero in place of what is missing.
        centre, slopes = _regress(
            encode_design(table, levels), block.values, known, subjects_of(table)
        )
        return Fitted({"levels": levels}, {"centre": centre, "slopes": slopes})

    def transform(self, fitted: Fitted, block: Block, table: Table) -> Block:
        design = np.nan_to_num(
            encode_design(table, fitted.params["levels"]) - fitted.arrays["centre"]
        )
        explained = design.astype(block.values.dtype) @ fitted.arrays["slopes"]
        return replace(block, values=np.subtract(block.values, explained, out=explained))


def _regress(
    design: Array, values: Array, known: Array, subjects: Array, sites: Array | None = None
) -> tuple[Array, Array]:
    """The covariates' means ``(k,)`` and ``_slopes``, revealing no single subject's data."""
    slopes = _slopes(design, values, sites)
    if len(slopes):
        for features, reduced in designs_without_lone_subjects(design, known, subjects):
            slopes[:, features] = _slopes(reduced, values[:, features], sites)
    # The mean of a covariate that has no slope may be one subject's value.
    return np.where(slopes.any(axis=1), standardisation(design)[0], 0), slopes


def _slopes(design: Array, values: Array, sites: Array | None) -> Array:
    """Least squares ``(k, features)`` of centred values on a design with NaN for unknown. Given
    indicators ``(sites, rows)`` it is within sites, so a covariate takes none of their effects."""
    centre, scale = standardisation(design)
    covariates = np.nan_to_num(design - centre)
    if sites is None:
        inverse = np.linalg.pinv(covariates * scale, rcond=1e-8)
    else:  # Only rounding noise may be left of the design, so the cut-off is absolute.
        covariates -= sites.T @ (sites @ covariates / sites.sum(axis=1, keepdims=True))
        left, lengths, right = np.linalg.svd(covariates * scale, full_matrices=False)
        inverse = right.T * reciprocal(lengths, 1e-6) @ left.T
    return (scale[:, None] * inverse).astype(values.dtype) @ values


class Scale(Step):
    """Multiply centred columns by a fitted ``factor``."""

    def transform(self, fitted: Fitted, block: Block, table: Table) -> Block:
        factor = fitted.arrays["factor"].astype(block.values.dtype)
        return replace(block, values=block.values * factor)

    def back_project(self, fitted: Fitted, weights: Array, patterns: Array) -> tuple[Array, Array]:
        factor = fitted.arrays["factor"].reshape(-1, 1)
        return weights * factor, safe_divide(patterns, factor)


@dataclass(frozen=True)
class Standardise(Scale):
    """Give each column unit variance, for variables in different units."""

    name = "standardise"

    def fit(self, block: Block, table: Table) -> Fitted:
        spread = block.values.std(axis=0, dtype=np.float64)
        return Fitted(arrays={"factor": reciprocal(spread, 1e-10)})


@dataclass(frozen=True)
class Balance(Scale):
    """Scale a block to a total variance of ``share``, so that no fused family drowns another."""

    share: float
    name = "balance"
    rotation_invariant = True

    def fit(self, block: Block, table: Table) -> Fitted:
        variance = np.einsum("ij,ij->i", block.values, block.values).mean(dtype=np.float64)
        return Fitted(arrays={"factor": np.sqrt(safe_divide(np.array([self.share]), variance))})


@dataclass(frozen=True)
class Combat(Step):
    """ComBat: give every site the pooled mean and variance, keeping the covariates' effects.

    A site that fewer than two training subjects had is left as it is: the others are moved to
    their pooled distribution, which is also the best guess for a new site. The same holds for each
    feature by itself. Missing values stay missing.
    """

    name = "combat"
    # Its shifts are shrunken, so a site's training rows keep a little of their mean.
    partly_removes = ("site",)

    def fit(self, block: Block, table: Table) -> Fitted:
        sites, levels = shared_categories(table["site"], table), covariate_levels(table)
        if len(sites) < 2:
            return Fitted({"sites": sites, "levels": levels})
        rows = np.flatnonzero(np.isin(table["site"], sites))
        members = (table["site"][rows] == np.array(sites)[:, None]).astype(block.values.dtype)
        design, subjects = encode_design(table, levels)[rows], subjects_of(table)[rows]
        values = block.values[rows]
        known = np.isfinite(values)
        known &= enough_subjects(known, subjects)
        counts = members @ known.astype(values.dtype)
        values[~known] = 0
        means = safe_divide(members @ values, counts)
        values -= members.T @ means.astype(values.dtype)
        values *= known
        centre, slopes = _regress(design, values, known, subjects, members)
        if len(slopes):
            covariates = np.nan_to_num(design - standardisation(design)[0])
            site_covariates = members @ covariates / members.sum(axis=1, keepdims=True)
            within = covariates - members.T @ site_covariates
            values -= within.astype(values.dtype) @ slopes
            values *= known
            means -= site_covariates @ slopes

        squares, total = members @ np.square(values, out=values), counts.sum(axis=0)
        mean = safe_divide((counts * means).sum(axis=0), total)
        spread = np.sqrt(safe_divide(squares.sum(axis=0), total))
        shifts, stretches = np.zeros_like(means), np.ones_like(means)
        for site, count in enumerate(counts):
            at_site = members[site] > 0
            shared = count_subjects(known[at_site], subjects[at_site]) > 1
            usable = shared & (squares[site] > 0) & (spread > 1e-6 * np.abs(mean))
            shift, variance = shrink_site_effects(
                (means[site] - mean)[usable] / spread[usable],
                squares[site, usable] / spread[usable] ** 2,
                count[usable],
            )
            shifts[site, usable], stretches[site, usable] = shift * spread[usable], variance**0.5
        arrays = {"mean": mean, "slopes": slopes, "shifts": shifts, "stretches": stretches}
        arrays = {name: array.astype(values.dtype) for name, array in arrays.items()}
        return Fitted({"sites": sites, "levels": levels}, arrays | {"centre": centre})

    def transform(self, fitted: Fitted, block: Block, table: Table) -> Block:
        if not (arrays := fitted.arrays):
            return block
        values = block.values.copy()
        covariates = np.nan_to_num(encode_design(table, fitted.params["levels"]) - arrays["centre"])
        for number, site in enumerate(fitted.params["sites"]):
            rows = np.flatnonzero(table["site"] == site)
            kept = arrays["mean"]
            if covariates.shape[1]:
                kept = kept + covariates[rows].astype(values.dtype) @ arrays["slopes"]
            residuals = values[rows] - (kept + arrays["shifts"][number])
            values[rows] = kept + residuals / arrays["stretches"][number]
        return replace(block, values=values)


def shrink_site_effects(means: Array, squares: Array, counts: Array) -> tuple[Array, Array]:
    """One site's empirical Bayes mean and variance of each standardised feature.

    ``squares`` are sums of squares about ``means``, over ``counts`` rows. The priors are normal
    and inverse gamma, by the method of moments over the features.
    """
    variances = squares / (counts - 1)
    if len(means) < 2 or not (scatter := variances.var(ddof=1)) > 0:
        return means, variances
    centre, prior, typical = means.mean(), means.var(ddof=1), variances.mean()
    shape, rate = 2 + typical**2 / scatter, typical + typical**3 / scatter
    for _ in range(MAX_ITERATIONS):
        shrunk = (prior * counts * means + variances * centre) / (prior * counts + variances)
        about_shrunk = squares + counts * (means - shrunk) ** 2
        before, variances = variances, (about_shrunk / 2 + rate) / (counts / 2 + shape - 1)
        if np.abs(variances / before - 1).max() < TOLERANCE:
            break
    return shrunk, variances
