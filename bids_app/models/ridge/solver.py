"""Ridge regression and classification on a Gram matrix, for many label sets at once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from bids_app.core.arrays import Array, mean_diagonal, one_hot, reciprocal, safe_divide
from bids_app.core.samples import Target
from bids_app.models.calibration import balanced_weights

#: Candidate penalties, strongest first, as multiples of a training row's mean squared length.
PENALTIES = 10.0 ** np.arange(3.0, -3.5, -1.0)
#: A number's predictions are halved where their held-out r is this many standard errors.
HALVED_AT = 2.0
#: Without any sign of signal, predictions keep this share of the target's spread, and so a ranking.
LEAST_SPREAD = 1e-3


@dataclass(frozen=True)
class RidgeSolution:
    """For L label sets and K scores, a new row scores ``kernel_row @ dual + intercept``.

    ``dual`` and ``held_out`` are ``(L, rows, K)`` and ``intercept`` is ``(L, 1, K)``. ``penalty``
    is ``(L,)``. The kernel is the sum of its parts, weighted by ``mix`` ``(L, parts)``.
    """

    dual: Array
    intercept: Array
    held_out: Array
    penalty: Array
    mix: Array

    def deviations(self, kernels: Array) -> Array:
        """Scores ``(L, new rows, K)`` less the intercept, from ``(parts, new rows, rows)``."""
        n_label_sets, n, _ = self.dual.shape
        products = kernels @ self.dual.swapaxes(0, 1).reshape(n, -1)
        by_part = products.reshape(*kernels.shape[:2], n_label_sets, -1)
        return np.einsum("prlk,lp->lrk", by_part, self.mix)


class System(Protocol):
    """The equations of ridge on some rows, from which the orthonormal basis ``removed``
    ``(rows, k)`` was regressed out. ``groups`` are their units, as ``rows_by_unit`` gives them."""

    @property
    def removed(self) -> Array: ...

    def fits(self, labels: Array, groups: Sequence[Array]) -> Iterator[tuple[float, Array, Array]]:
        """Each penalty, with the dual coefficients and each unit's residuals when it is left out.
        Both have the shape of ``labels`` ``(rows, columns)``."""

    def projection_blocks(self, groups: Sequence[Array]) -> list[Array]:
        """The units' diagonal blocks of the projection that takes ``removed`` out."""


@dataclass(frozen=True)
class Spectrum:
    """A Gram matrix's eigendecomposition, after the intercept and the covariates are projected
    out. ``scale`` is its mean diagonal."""

    values: Array
    vectors: Array
    removed: Array
    scale: float

    @classmethod
    def of(cls, gram: Array, removed: Array) -> "Spectrum":
        """``removed`` is an orthonormal basis of what was regressed out of the features."""
        n, scale = len(gram), float(mean_diagonal(gram))
        # The removed directions are lifted to the top of the spectrum, and dropped.
        rest = gram - removed @ (removed.T @ gram)
        rest -= (rest @ removed - 2 * n * scale * removed) @ removed.T
        values, vectors = np.linalg.eigh(rest)
        kept = n - removed.shape[1]
        return cls(values[:kept].clip(0), vectors[:, :kept], removed, scale)

    def fits(self, labels: Array, groups: Sequence[Array]) -> Iterator[tuple[float, Array, Array]]:
        projected = self.vectors.T @ labels
        for penalty in self.scale * PENALTIES:
            scaled = self.vectors / (self.values + penalty)
            dual = scaled @ projected
            blocks = unit_blocks(scaled, self.vectors, groups)
            yield penalty, dual, _held_out_residuals(blocks, dual, groups)

    def projection_blocks(self, groups: Sequence[Array]) -> list[Array]:
        return unit_blocks(self.vectors, self.vectors, groups)

    def inverses(self) -> Array:
        """The matrix from labels to dual coefficients, ``(penalties, rows, rows)``."""
        roots = self.vectors / np.sqrt(self.values + self.scale * PENALTIES[:, None, None])
        return np.stack([root @ root.T for root in roots])


@dataclass(frozen=True)
class Spectra:
    """A ``Spectrum`` for each of L label sets that have features of their own, as after ranking.
    Its penalties are multiples of each one's scale."""

    values: Array
    vectors: Array
    removed: Array
    scales: Array

    @classmethod
    def of(cls, grams: Array, removed: Array) -> "Spectra":
        rest = np.linalg.qr(removed, mode="complete").Q[:, removed.shape[1] :]
        values, vectors = np.linalg.eigh(rest.T @ grams @ rest)
        return cls(values.clip(0), rest @ vectors, removed, mean_diagonal(grams))

    def fits(self, labels: Array, groups: Sequence[Array]) -> Iterator[tuple[float, Array, Array]]:
        by_set = labels.reshape(len(labels), len(self.scales), -1).swapaxes(0, 1)
        shifted = self.values + np.outer(PENALTIES, self.scales)[..., None]
        scaled = self.vectors / shifted[..., None, :]
        duals = scaled @ (self.vectors.mT @ by_set)
        residuals = _held_out_residuals(unit_blocks(scaled, self.vectors, groups), duals, groups)
        flat = (part.swapaxes(1, 2).reshape(-1, *labels.shape) for part in (duals, residuals))
        return zip(PENALTIES, *flat, strict=True)

    def projection_blocks(self, groups: Sequence[Array]) -> list[Array]:
        return unit_blocks(self.vectors[0], self.vectors[0], groups)


@dataclass(frozen=True)
class Downdate:
    """The equations of some of a spectrum's rows, without another eigendecomposition.

    Leaving a row out is giving it an intercept of its own. So where G is one of the ``inverses``,
    that of the ``kept`` rows is its Schur complement, G - G[:, out] G[out, out]^-1 G[out].
    The intercept and the covariates' slopes are then those of the kept rows alone.
    """

    inverses: Array
    scale: float
    kept: Array
    out: Array
    removed: Array

    @cached_property
    def _factors(self) -> tuple[Array, Array]:
        """G[kept, out] and G[kept, out] G[out, out]^-1, both ``(penalties, kept, out)``."""
        of_out = self.inverses.take(self.out, axis=1)
        crossing = of_out.take(self.kept, axis=2).mT
        return crossing, crossing @ np.linalg.inv(of_out.take(self.out, axis=2))

    def fits(self, labels: Array, groups: Sequence[Array]) -> Iterator[tuple[float, Array, Array]]:
        crossing, shares = self._factors
        padded = np.zeros((self.inverses.shape[1], labels.shape[1]))
        padded[self.kept] = labels - labels.mean(axis=0)  # A large mean would leave its rounding.
        whole = self.inverses @ padded
        duals = whole.take(self.kept, axis=1) - shares @ whole.take(self.out, axis=1)
        blocks = [
            self.inverses[:, self.kept[rows][:, :, None], self.kept[rows][:, None]] - lost
            for rows, lost in zip(groups, unit_blocks(shares, crossing, groups), strict=True)
        ]
        residuals = _held_out_residuals(blocks, duals, groups)
        return zip(self.scale * PENALTIES, duals, residuals, strict=True)

    def projection_blocks(self, groups: Sequence[Array]) -> list[Array]:
        leverages = unit_blocks(self.removed, self.removed, groups)
        return [np.eye(block.shape[-1]) - block for block in leverages]


def unit_blocks(left: Array, right: Array, groups: Sequence[Array]) -> list[Array]:
    """The diagonal blocks ``(..., units, size, size)`` of ``left @ right.mT``, by size of unit."""
    if _single_rows(groups):
        return [np.einsum("...ij,...ij->...i", left, right)[..., groups[0], None]]
    return [left[..., rows, :] @ right[..., rows, :].mT for rows in groups]


def _single_rows(groups: Sequence[Array]) -> bool:
    return len(groups) == 1 and groups[0].shape[1] == 1


def _held_out_residuals(blocks: Sequence[Array], dual: Array, groups: Sequence[Array]) -> Array:
    """Each unit's residuals when it is left out. ``blocks`` are those of the matrix that gave
    ``dual`` ``(..., rows, columns)`` from the labels."""
    if _single_rows(groups):
        diagonal = np.empty((*dual.shape[:-1], 1))
        diagonal[..., groups[0], :] = blocks[0]
        return dual * reciprocal(diagonal, 1e-12 * diagonal.max(axis=-2, keepdims=True))
    residuals = np.empty_like(dual)
    for rows, block in zip(groups, blocks, strict=True):
        residuals[..., rows, :] = np.linalg.pinv(block, hermitian=True) @ dual[..., rows, :]
    return residuals


def _left_out_targets(system: System, targets: Array, groups: Sequence[Array]) -> Array:
    """What the removed regression leaves of ``targets`` ``(L, rows, K)``, each unit left out."""
    by_row = targets.swapaxes(0, 1)
    flat = by_row.reshape(len(by_row), -1)
    adjusted = flat - system.removed @ (system.removed.T @ flat)
    left = _held_out_residuals(system.projection_blocks(groups), adjusted, groups)
    return left.reshape(by_row.shape).swapaxes(0, 1)


def solve_ridge(
    system: System, targets: Array, groups: Sequence[Array]
) -> tuple[Array, Array, Array]:
    """Ridge with a free intercept, each label set's penalty chosen by leaving one unit out.

    Parameters
    ----------
    targets : array of shape (L, rows, K)

    Returns
    -------
    dual, errors : arrays of shape (L, rows, K)
        The dual coefficients, and each unit's residuals when it is left out. It then has no part
        in the removed regression either.
    penalty : array of shape (L,)
    """
    n_label_sets, n, n_scores = targets.shape
    flat, shape = targets.transpose(1, 0, 2).reshape(n, -1), (n, n_label_sets, n_scores)
    best_error, best = np.full(n_label_sets, np.inf), np.zeros(n_label_sets)
    dual, unexplained = np.empty(shape), np.empty(shape)
    for penalty, coefficients, residuals in system.fits(flat, groups):
        residuals = residuals.reshape(shape)
        error = np.einsum("ilk,ilk->l", residuals, residuals)
        if len(better := (error < best_error * (1 - 1e-9)).nonzero()[0]):
            best_error[better], best[better] = error[better], penalty
            dual[:, better] = coefficients.reshape(shape)[:, better]
            unexplained[:, better] = residuals[:, better]
    return dual.swapaxes(0, 1), unexplained.swapaxes(0, 1), best


def _solve_fused(
    systems: Sequence[System], mixes: Array, targets: Array, groups: Sequence[Array]
) -> tuple[RidgeSolution, Array]:
    """``solve_ridge`` with the mix of the kernel's parts that predicts each label set best, and
    the ``_left_out_targets``, which its held-out scores predict."""
    by_mix = [solve_ridge(system, targets, groups) for system in systems]
    dual, errors, penalty = by_mix[0]
    best = np.zeros(len(targets), dtype=int)
    if len(systems) > 1:
        duals, all_errors, penalties = map(np.array, zip(*by_mix, strict=True))
        best = (all_errors**2).sum(axis=(2, 3)).argmin(axis=0)
        chosen = best, np.arange(len(best))
        dual, errors, penalty = duals[chosen], all_errors[chosen], penalties[chosen]
    wanted, means = _left_out_targets(systems[0], targets, groups), targets.mean(1, keepdims=True)
    return RidgeSolution(dual, means, wanted - errors, penalty, mixes[best]), wanted


def _count_observations(values: Array, groups: Sequence[Array]) -> Array:
    """For each row of ``values`` ``(L, rows)``: a value that a unit repeats counts once."""
    changes = (np.diff(np.sort(values[:, rows])) != 0 for rows in groups)
    return np.sum([within.shape[1] + within.sum(axis=(1, 2)) for within in changes], axis=0)


def _at_best_size(solution: RidgeSolution, wanted: Array, freedom: Array) -> RidgeSolution:
    """Rescale a number's predictions by the slope of ``wanted`` ``(L, rows)`` on the held-out ones.

    When features outnumber rows, they are too small at any penalty. The slope is shrunk as far as
    it may be chance, so that without signal R² stays near zero.
    """
    held_out = solution.held_out[..., 0]
    spread, size = np.linalg.norm([wanted, held_out], axis=2)
    to_unit = reciprocal(size, 1e-9 * spread)  # Constant features predict only rounding.
    r = safe_divide(np.vecdot(wanted, held_out) * to_unit, spread).clip(0, 1)
    trust = freedom * r**2 / (freedom * r**2 + HALVED_AT**2 * (1 - r**2))  # t² / (t² + 4)
    gain = ((r * trust).clip(LEAST_SPREAD) * spread * to_unit)[:, None, None]
    return replace(solution, dual=solution.dual * gain, held_out=solution.held_out * gain)


def solve(
    systems: Sequence[System], mixes: Array, groups: Sequence[Array], target: Target, labels: Array
) -> RidgeSolution:
    """Fit each row of ``labels`` ``(L, rows)``. There is a system for each of the ``mixes``."""
    if target.numeric:
        solution, wanted = _solve_fused(systems, mixes, labels[..., None], groups)
        freedom = _count_observations(labels, groups) - systems[0].removed.shape[1] - 1
        return _at_best_size(solution, wanted[..., 0], freedom.clip(1))
    indicators = one_hot(labels, target.n_scores)
    coding = indicators / indicators.mean(axis=1, keepdims=True)
    if target.n_scores == 2:  # One score serves both classes.
        coding = coding[..., 1:] - coding[..., :1]
    solution, _ = _solve_fused(systems, mixes, coding, groups)
    # The boundary lies midway between the classes' held-out scores (equal priors), and those have
    # unit spread, so that folds that chose different penalties can be pooled.
    centre = balanced_weights(indicators)[:, None] @ solution.held_out
    centred = solution.held_out - centre
    gain = reciprocal(np.sqrt((centred**2).mean(axis=(1, 2), keepdims=True)), 1e-9)
    gain = target.as_scores(gain)
    dual, intercept = solution.dual * gain, -centre * gain
    return replace(solution, dual=dual, intercept=intercept, held_out=centred * gain)
