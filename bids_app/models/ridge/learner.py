"""Ridge regression and classification, solved on the Gram matrix for many label sets at once."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

import numpy as np

from bids_app.core.arrays import Array, inner_products, mean_diagonal, one_hot, reciprocal
from bids_app.core.findings import Findings, MetricsSection
from bids_app.core.learning import Fitted, LinearLearner
from bids_app.core.samples import RANK_TOLERANCE, Samples, Target, rows_by_unit
from bids_app.models.calibration import balanced_weights, fit_calibration_slope
from bids_app.models.covariates import removed_basis

#: Candidate penalties, as multiples of the mean squared length of a training row.
PENALTIES = 10.0 ** np.arange(-3.0, 3.5, 1.0)
#: Fused families count alike, or one leads and the others count for this much.
MINOR_WEIGHT = 0.03


@dataclass(frozen=True)
class RidgeSolution:
    """For L label sets and K scores, a new row scores ``kernel_row @ dual + intercept``.

    ``dual`` and ``held_out`` are ``(L, rows, K)``, ``intercept`` is ``(L, 1, K)``, and
    ``penalty`` is ``(L,)``. The kernel is the families' sum, weighted by ``mix`` ``(L, families)``.
    """

    dual: Array
    intercept: Array
    held_out: Array
    penalty: Array
    mix: Array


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


#: A fold is fitted to its observed labels and then to their permutations, on the same spectra.
_SPECTRA: WeakKeyDictionary[Samples, list[Spectrum]] = WeakKeyDictionary()


def solve_ridge(spectrum: Spectrum, targets: Array, units: Array) -> tuple[Array, Array, Array]:
    """Ridge with a free intercept, each label set's penalty chosen by leaving one unit out.

    ``targets`` is ``(L, rows, K)``. A left-out unit has no part in the removed regression either.
    Returns the dual coefficients and the features' held-out predictions, both of the targets'
    shape and without the training mean, and the penalties ``(L,)``.
    """
    n_label_sets, n, n_scores = targets.shape
    vectors, removed = spectrum.vectors, spectrum.removed
    flat = targets.transpose(1, 0, 2).reshape(n, -1)
    projected, groups = vectors.T @ flat, rows_by_unit(units)

    best_error, best = np.full(n_label_sets, np.inf), np.zeros(n_label_sets)
    dual, unexplained = np.empty_like(flat), np.empty_like(flat)
    for penalty in spectrum.scale * PENALTIES[::-1]:
        scaled = vectors / (spectrum.values + penalty)
        coefficients = scaled @ projected
        residuals = _held_out_residuals(scaled, vectors, coefficients, groups)
        error = np.einsum("ij,ij->j", residuals, residuals).reshape(-1, n_scores).sum(axis=1)
        better = error < best_error * (1 - 1e-9)
        best_error[better], best[better] = error[better], penalty
        columns = np.repeat(better, n_scores)
        np.copyto(dual, coefficients, where=columns)
        np.copyto(unexplained, residuals, where=columns)
    held_out = _held_out_residuals(vectors, vectors, flat - removed @ (removed.T @ flat), groups)
    held_out -= unexplained
    shape = (n, n_label_sets, n_scores)
    return dual.reshape(shape).swapaxes(0, 1), held_out.reshape(shape).swapaxes(0, 1), best


def _held_out_residuals(
    left: Array, right: Array, coefficients: Array, groups: list[Array]
) -> Array:
    """Each unit's residuals when it is left out, where ``coefficients = left @ right.T @ y``."""
    if len(groups) == 1 and groups[0].shape[1] == 1:
        diagonal = np.einsum("ij,ij->i", left, right)
        return coefficients * reciprocal(diagonal, 1e-12 * diagonal.max())[:, None]
    residuals = np.empty_like(coefficients)
    for rows in groups:
        inverse = np.linalg.pinv(left[rows] @ right[rows].mT, hermitian=True)
        residuals[rows] = inverse @ coefficients[rows]
    return residuals


def _families(samples: Samples) -> list[str]:
    return list(dict.fromkeys(block.source for block in samples.blocks.values()))


def _kernels(left: Samples, right: Samples) -> Array:
    """Inner products within each family, ``(families, len(left), len(right))``."""
    if len(families := _families(left)) == 1:
        return (left.gram if right is left else left.kernel(right))[None]
    kernels = np.zeros((len(families), len(left), len(right)))
    for a, b in zip(left.blocks.values(), right.blocks.values(), strict=True):
        kernels[families.index(a.source)] += inner_products(a.values, b.values)
    return kernels


def _solve_fused(train: Samples, targets: Array) -> RidgeSolution:
    """``solve_ridge`` with the weighting of the families that predicts each label set best."""
    n_families, removed = len(_families(train)), removed_basis(train)
    mixes = np.ones((1, n_families))
    if n_families > 1:
        mixes = np.vstack([mixes, np.eye(n_families).clip(MINOR_WEIGHT)])
        mixes /= mixes.sum(axis=1, keepdims=True)
    if train not in _SPECTRA:
        grams = np.tensordot(mixes, _kernels(train, train), 1)
        _SPECTRA[train] = [Spectrum.of(gram, removed) for gram in grams]
    by_mix = [solve_ridge(spectrum, targets, train.table["unit"]) for spectrum in _SPECTRA[train]]
    dual, held_out, penalty = by_mix[0]
    best = np.zeros(len(targets), dtype=int)
    if n_families > 1:
        duals, predictions, penalties = map(np.array, zip(*by_mix, strict=True))
        adjusted = targets - removed @ (removed.T @ targets)
        best = ((adjusted - predictions) ** 2).sum(axis=(2, 3)).argmin(axis=0)
        chosen = best, np.arange(len(best))
        dual, held_out, penalty = duals[chosen], predictions[chosen], penalties[chosen]
    return RidgeSolution(dual, targets.mean(axis=1, keepdims=True), held_out, penalty, mixes[best])


def _solve(train: Samples, permuted_labels: Array, target: Target) -> RidgeSolution:
    if target.numeric:
        return _solve_fused(train, permuted_labels[..., None])
    indicators = one_hot(permuted_labels, target.n_scores)
    coding = indicators / indicators.mean(axis=1, keepdims=True)
    if target.n_scores == 2:  # One score serves both classes.
        coding = coding[..., 1:] - coding[..., :1]
    solution = _solve_fused(train, coding)
    # The boundary lies midway between the classes' held-out scores (equal priors), and those have
    # unit spread, so that folds that chose different penalties can be pooled.
    centre = balanced_weights(indicators)[:, None] @ solution.held_out
    centred = solution.held_out - centre
    gain = reciprocal(np.sqrt((centred**2).mean(axis=(1, 2), keepdims=True)), 1e-9)
    gain = target.as_scores(gain)
    dual, intercept = solution.dual * gain, -centre * gain
    return replace(solution, dual=dual, intercept=intercept, held_out=centred * gain)


@dataclass(frozen=True)
class Ridge(LinearLearner):
    """Ridge regression or classification. The penalty, the weights of fused families, the class
    boundary and the probabilities all come from exact leave-one-unit-out scores."""

    predicts_numbers = True
    rotation_invariant = True
    closed_form = True
    calibrated = True

    def fit(self, train: Samples, labels: Array) -> Fitted:
        solution = _solve(train, labels[None], self.target)
        mix = dict(zip(_families(train), solution.mix[0].tolist(), strict=True))
        weights = train.dual_to_primal(solution.dual[0])
        for name, block_weights in train.by_block(weights).items():
            block_weights *= mix[train.blocks[name].source]
        arrays = {"weights": weights, "intercept": solution.intercept[0, 0]}
        if not self.target.numeric:
            arrays["slope"] = np.array(fit_calibration_slope(solution.held_out[0], labels))
        return Fitted({"penalty": float(solution.penalty[0]), "families": mix}, arrays)

    def score_permutations(self, train: Samples, permuted_labels: Array, test: Samples) -> Array:
        return self.scores_and_held_out(train, permuted_labels, test)[0]

    def scores_and_held_out(
        self, train: Samples, permuted_labels: Array, test: Samples
    ) -> tuple[Array, Array]:
        solution = _solve(train, permuted_labels, self.target)
        scores = sum(
            weight[:, None, None] * np.tensordot(solution.dual, kernel, axes=(1, 1)).mT
            for weight, kernel in zip(solution.mix.T, _kernels(test, train), strict=True)
        )
        return scores + solution.intercept, solution.held_out

    def explain(
        self, fitted: Fitted, folds: Sequence[Fitted], train: Samples, labels: Array
    ) -> Findings:
        if len(mix := fitted.params["families"]) == 1:
            return Findings()
        shares = ", ".join(f"{name} {share:.0%}" for name, share in mix.items())
        return Findings(Fusion(mix).as_metrics(), summary=[f"The final model weighs {shares}."])


@dataclass(frozen=True)
class LeastSquares(LinearLearner):
    """Ordinary least squares; the minimum-norm solution where it is not unique."""

    predicts_numbers = True

    def fit(self, train: Samples, labels: Array) -> Fitted:
        centred = (labels - labels.mean())[:, None]
        tall, columns = train.n_features < len(train), train.matrix.T
        gram = inner_products(columns, columns) if tall else train.gram
        inverse = np.linalg.pinv(gram, rcond=RANK_TOLERANCE, hermitian=True)
        weights = inverse @ (columns @ centred) if tall else train.dual_to_primal(inverse @ centred)
        return Fitted(arrays={"weights": weights, "intercept": labels.mean(keepdims=True)})


@dataclass(frozen=True)
class Fusion(MetricsSection):
    """The weight of each feature family in the final model."""

    key = "fusion"
    weights: dict[str, float]
