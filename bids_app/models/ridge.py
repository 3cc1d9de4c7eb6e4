"""Ridge regression and classification, solved on the Gram matrix for many labellings at once."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from bids_app.core.arrays import Array, codes, one_hot, ratio
from bids_app.core.learning import Fitted, LinearLearner
from bids_app.core.samples import Samples, Target
from bids_app.models.calibration import balanced_weights, fit_slope

#: Candidate penalties, as multiples of the mean squared length of a training row.
PENALTIES = 10.0 ** np.arange(-3.0, 3.5, 1.0)


@dataclass(frozen=True)
class RidgeSolution:
    """For L labellings and K scores, a new row scores ``kernel_row @ dual + intercept``.

    ``dual`` and ``held_out`` are ``(L, rows, K)``, ``intercept`` is ``(L, 1, K)``, and
    ``penalty`` is ``(L,)``.
    """

    dual: Array
    intercept: Array
    held_out: Array
    penalty: Array


def solve_ridge(gram: Array, targets: Array, units: Array) -> tuple[Array, Array, Array]:
    """Ridge with a free intercept, each labelling's penalty set by leaving one unit out.

    ``targets`` is ``(L, rows, K)``. Returns the dual coefficients and the held-out predictions,
    both of that shape and both without the training mean, and the penalties ``(L,)``.
    """
    n_labellings, n, n_scores = targets.shape
    scale = np.trace(gram) / n or 1.0
    # The features are centred, so the constant is an eigenvector. Lifted to the top of the
    # spectrum and dropped, it leaves the space in which the intercept has no say.
    centred = gram - gram.mean(axis=0) - gram.mean(axis=1, keepdims=True) + gram.mean()
    values, vectors = np.linalg.eigh(centred + 2 * scale)
    values, vectors = values[:-1].clip(0), vectors[:, :-1]
    flat = targets.transpose(1, 0, 2).reshape(n, -1)
    projected, groups = vectors.T @ flat, _rows_by_unit(units)

    best_error, best = np.full(n_labellings, np.inf), np.zeros(n_labellings)
    dual, held_out = np.empty_like(flat), np.empty_like(flat)
    for penalty in scale * PENALTIES[::-1]:
        scaled = vectors / (values + penalty)
        coefficients, residuals = scaled @ projected, np.empty_like(flat)
        for rows in groups:
            inverse = np.linalg.pinv(scaled[rows] @ vectors[rows].mT, hermitian=True)
            residuals[rows] = inverse @ coefficients[rows]
        error = np.einsum("ij,ij->j", residuals, residuals).reshape(-1, n_scores).sum(axis=1)
        better = error < best_error * (1 - 1e-9)
        best_error[better], best[better] = error[better], penalty
        columns = np.repeat(better, n_scores)
        np.copyto(dual, coefficients, where=columns)
        np.subtract(flat, residuals, out=held_out, where=columns)
    for rows in groups:
        others = flat.sum(axis=0) - flat[rows].sum(axis=1, keepdims=True)
        held_out[rows] -= others / max(n - rows.shape[1], 1)
    shape = (n, n_labellings, n_scores)
    return dual.reshape(shape).swapaxes(0, 1), held_out.reshape(shape).swapaxes(0, 1), best


def _rows_by_unit(units: Array) -> list[Array]:
    """Row numbers ``(units, size)`` for each size of unit. A lone unit is left out row by row."""
    numbers = codes(units)
    if not numbers.any():
        numbers = np.arange(len(units))
    order, sizes = np.argsort(numbers, kind="stable"), np.bincount(numbers)
    return [order[sizes[numbers[order]] == size].reshape(-1, size) for size in np.unique(sizes)]


def _solve(train: Samples, labellings: Array, target: Target) -> RidgeSolution:
    units = train.table["unit"]
    if target.numeric:
        dual, held_out, penalty = solve_ridge(train.gram, labellings[..., None], units)
        return RidgeSolution(dual, labellings.mean(axis=1)[:, None, None], held_out, penalty)
    indicators = one_hot(labellings, target.n_scores)
    coding = indicators / indicators.mean(axis=1, keepdims=True)
    if target.n_scores == 2:  # One score serves both classes.
        coding = coding[..., 1:] - coding[..., :1]
    dual, held_out, penalty = solve_ridge(train.gram, coding, units)
    # The boundary lies midway between the classes' held-out scores (equal priors), and those have
    # unit spread, so that folds that chose different penalties can be pooled.
    centre = balanced_weights(indicators)[:, None] @ held_out
    gain = ratio(np.ones(1), np.sqrt(((held_out - centre) ** 2).mean(axis=(1, 2), keepdims=True)))
    if target.n_scores == 2:
        gain = gain * [-0.5, 0.5]
    return RidgeSolution(dual * gain, -centre * gain, (held_out - centre) * gain, penalty)


@dataclass(frozen=True)
class Ridge(LinearLearner):
    """Penalty, class boundary and probabilities all come from exact leave-one-unit-out scores."""

    predicts_numbers: ClassVar[bool] = True
    rotation_invariant: ClassVar[bool] = True
    closed_form: ClassVar[bool] = True
    calibrated: ClassVar[bool] = True

    def fit(self, train: Samples, labels: Array) -> Fitted:
        solution = _solve(train, labels[None], self.target)
        arrays = {
            "weights": train.combine_rows(solution.dual[0]),
            "intercept": solution.intercept[0, 0],
        }
        if not self.target.numeric:
            arrays["slope"] = np.array(fit_slope(solution.held_out[0], labels))
        return Fitted({"penalty": float(solution.penalty[0])}, arrays)

    def score_labellings(self, train: Samples, labellings: Array, test: Samples) -> Array:
        solution = _solve(train, labellings, self.target)
        scores = np.tensordot(solution.dual, test.kernel(train), axes=(1, 1))
        return scores.mT + solution.intercept
