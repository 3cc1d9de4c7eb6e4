"""Sparse precision matrices: the graphical lasso, with or without variable selection.

The solver minimises, over positive definite ``O``,

    -logdet O + tr(S O) + rho * sum(|O_ij|, i != j) + tau * sum(|row i of O, off its diagonal|_p)

To penalise the diagonal too, add ``rho`` to that of ``S``.

Without the row penalty, this is a lasso of each node on the others. Friedman, Hastie and
Tibshirani (2008) solve these in turn. They share their Gram matrix, so here a round of ADMM on all
of them costs one matrix product. Only the covariance's leading eigenvectors, which would slow
gradient steps, are treated exactly; the rest lags by a round. Anderson acceleration halves the
rounds. Convergence is usual but not proven, so the duality gap is checked.

With the row penalty, or if ADMM has not converged, the solver maximises the dual,
``logdet(S + sym(U)) + d`` with each row of ``U`` in the penalty's dual ball, by spectral projected
gradients (Birgin, Martinez and Raydan 2000). Unlike block coordinate descent, that cannot stall
where the row penalty couples the columns.
"""

from collections import deque
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import get_blas_funcs

from bids_app.core.arrays import Array, safe_divide
from bids_app.core.linalg import Cholesky, log_determinant

MAX_ITERATIONS = 5000
#: Near the gap that is asked for; up to five times as many further from it.
STEPS_BETWEEN_CHECKS = 2
#: A step may lower the dual, as long as it beats the worst of this many before it.
LINE_SEARCH_MEMORY = 10
#: Rounds of ADMM before dual ascent takes over.
MAX_ROUNDS = 200
#: Rounds of ADMM that start dual ascent with the row penalty.
START_ROUNDS = 8
#: The duality gap for each node that float32 can be trusted to reach.
FINEST_FLOAT32_GAP = 1e-7
#: The same for dual ascent, which inverts in that dtype, and the least pivot that allows it.
FINEST_FLOAT32_DUAL_GAP, LEAST_FLOAT32_PIVOT = 5e-5, 1e-3
#: The relaxation of each step in a round. The plain step damps the overshoot of the others.
RELAXATIONS = (2.0, 1.0, 2.0)
#: Anderson acceleration mixes this many rounds.
ANDERSON_MEMORY = 4
#: The primal and the dual estimate tend to err in opposite directions, and the primal by more.
PRIMAL_SHARE = 0.25


@dataclass(frozen=True)
class Penalty:
    """The penalty on a precision matrix's off-diagonal entries.

    Attributes
    ----------
    rho : float or (d, d), the l1 weight of each edge
    tau, p : the weight of each row's ``p``-norm, where ``p`` is 2 or inf
    """

    rho: float | Array
    tau: float = 0.0
    p: float = 2

    def value(self, precision: Array) -> float:
        edges = np.abs(precision)
        np.fill_diagonal(edges, 0)
        nodes = np.linalg.norm(edges, self.p, axis=1).sum() if self.tau else 0.0
        return float((self.rho * edges).sum() + self.tau * nodes)

    def shrink(self, matrix: Array) -> Array:
        """The proximal map, row by row. ``matrix`` minus the result lies in the dual ball."""
        shrunk = matrix - matrix.clip(-self.rho, self.rho)
        if self.tau:
            np.fill_diagonal(shrunk, 0)
            if self.p == 2:
                norms = np.sqrt(np.einsum("ij,ij->i", shrunk, shrunk))
                shrunk *= (1 - self.tau / norms.clip(self.tau))[:, None]
            else:
                cap = _l1_threshold(np.abs(shrunk), self.tau)[:, None]
                shrunk = shrunk.clip(-cap, cap)
        np.fill_diagonal(shrunk, matrix.diagonal())
        return shrunk


@dataclass(frozen=True)
class Solution:
    """A precision matrix with exact zeros. Its objective is at most ``gap`` above the optimum.

    ``state`` is where ADMM stopped, if it was used. It can start a similar problem.
    """

    precision: Array
    gap: float
    iterations: int
    converged: bool
    state: Array | None = None


def _l1_threshold(sizes: Array, radius: float) -> Array:
    """For each row, the soft threshold that leaves its sizes a sum of at most ``radius``."""
    excess = np.sort(sizes, axis=1)[:, ::-1].cumsum(axis=1) - radius
    return (excess / np.arange(1, sizes.shape[1] + 1)).max(axis=1).clip(0)


def objective(covariance: Array, precision: Array, penalty: Penalty) -> float:
    fit = float(np.vdot(covariance, precision)) - log_determinant(precision)
    return fit + penalty.value(precision)


def partial_correlations(precision: Array) -> Array:
    """The correlation of each pair given all other variables, with a zero diagonal."""
    scale = precision.diagonal() ** -0.5
    partial = 0.0 - precision * np.outer(scale, scale)
    np.fill_diagonal(partial, 0)
    return partial


def default_penalty(n_variables: int, n_observations: float) -> float:
    """``sqrt(log(d) / n)``: about a variable's largest chance correlation with any other."""
    return float(np.sqrt(np.log(max(n_variables, 2)) / n_observations))


def sparse_precision(
    covariance: Array,
    penalty: Penalty,
    tol: float = 1e-4,
    max_iter: int = MAX_ITERATIONS,
    start: Array | None = None,
) -> Solution:
    """Estimate a sparse precision matrix.

    Parameters
    ----------
    covariance : (d, d), with a positive diagonal
    tol : the duality gap to stop at
    start : the ``Solution.state`` of a similar covariance, which saves rounds
    """
    precision = np.diag(1 / covariance.diagonal())
    linked = np.abs(covariance) > penalty.rho
    np.fill_diagonal(linked, False)
    # A variable with no covariance above rho is disconnected in the optimum.
    nodes = np.flatnonzero(linked.any(axis=1))
    if not len(nodes):
        return Solution(precision, 0.0, 1, True)
    block = np.s_[:, :] if len(nodes) == len(linked) else np.ix_(nodes, nodes)
    # Unit variances condition the problem. The row norms allow only one scale for all.
    variances = covariance[block].diagonal()
    if penalty.tau or np.ptp(variances) < 1e-6 * variances[0]:
        scale = variances.mean()
        scaled = replace(penalty, rho=penalty.rho / scale, tau=penalty.tau / scale)
    else:
        scale = np.sqrt(np.outer(variances, variances))
        scaled = replace(penalty, rho=penalty.rho / scale)
    start = None if start is None else start[block]
    solution = _solve(covariance[block] / scale, scaled, tol, max_iter, start)
    precision[block] = solution.precision / scale
    state = np.zeros(covariance.shape, np.float32)
    if solution.state is not None:
        state[block] = solution.state
    return replace(solution, precision=precision, state=None if solution.state is None else state)


def rough_precision(
    correlations: Array, rho: float, settled: float, start: Array | None = None
) -> tuple[Array, Array | None]:
    """The graphical lasso's precision without its exact zeros, and a ``start`` for others.

    It is mostly the inverse of the dual's covariance, whose likelihoods settle in fewer rounds than
    the sparse estimate's. ADMM stops at a squared move of ``settled`` for each node.
    """
    dual = feasible_start(correlations, Penalty(rho)) if start is None else None
    rounded = correlations.astype(np.float32)
    lassos = _NodeLassos(rounded, rho, dual, start)
    for _ in range(MAX_ROUNDS):
        if lassos.iterate() <= settled * len(rounded):
            dual, columns = lassos.estimates()
            factor = Cholesky(rounded + dual)
            mixed = (1 - PRIMAL_SHARE) * factor.inverse() + PRIMAL_SHARE / 2 * (columns + columns.T)
            if min(factor.log_determinant, log_determinant(mixed)) > -np.inf:
                return mixed.astype(float), lassos.last_iterate
    return sparse_precision(correlations, Penalty(rho)).precision, None


def feasible_start(covariance: Array, penalty: Penalty) -> Array:
    """A dual point that shrinks the covariance towards its diagonal, and so keeps it definite."""
    edges = covariance - np.diag(covariance.diagonal())
    by_edge = safe_divide(np.asarray(penalty.rho), np.abs(edges), np.inf).min()
    by_node = penalty.tau / (np.linalg.norm(edges, 2 if penalty.p == 2 else 1, axis=1).max() or 1)
    dual = -min(1.0, by_edge + by_node) * edges
    if log_determinant(covariance + dual) == -np.inf:
        raise np.linalg.LinAlgError("The covariance is singular or indefinite: raise the penalty.")
    return dual


def _lasso_start(covariance: Array, penalty: Penalty) -> Array:
    """A rough dual point of the graphical lasso. It is feasible with the row penalty too, and ADMM
    gets there several times as fast as dual ascent. It needs unit variances."""
    if np.all(penalty.rho) and np.ptp(covariance.diagonal()) < 1e-6:
        dual = feasible_start(covariance, Penalty(penalty.rho))
        lassos = _NodeLassos(covariance.astype(np.float32), penalty.rho, dual, None)
        for _ in range(START_ROUNDS):
            lassos.iterate()
        dual = lassos.estimates()[0].astype(float).clip(-penalty.rho, penalty.rho)
        if log_determinant(covariance + dual) > -np.inf:
            return dual
    return feasible_start(covariance, penalty)


def _solve(
    covariance: Array, penalty: Penalty, tol: float, max_iter: int, start: Array | None
) -> Solution:
    if penalty.tau:
        return _dual_ascent(covariance, penalty, _lasso_start(covariance, penalty), tol, max_iter)
    size = len(covariance)
    dual = feasible_start(covariance, penalty) if start is None else None
    dtype = np.float32 if tol >= FINEST_FLOAT32_GAP * size else np.float64
    lassos = _NodeLassos(covariance.astype(dtype), penalty.rho, dual, start)
    check_below = 3 * tol
    for rounds in range(1, min(max_iter, MAX_ROUNDS) + 1):
        squared_move = lassos.iterate()
        # A check costs as much as two rounds, so it waits for a small move, which NaN is not.
        if not squared_move <= check_below:
            continue
        proposed, columns = lassos.estimates()
        proposed = proposed.astype(float).clip(-penalty.rho, penalty.rho)
        precision, gap = _symmetrise(columns).astype(float), np.inf
        dual_value = log_determinant(covariance + proposed)
        if dual_value > -np.inf:
            dual, gap = proposed, objective(covariance, precision, penalty) - dual_value - size
        if gap <= tol:
            return Solution(precision, max(gap, 0.0), rounds, True, lassos.last_iterate)
        check_below = squared_move * max(0.7 * tol / gap, 0.1)
    dual = feasible_start(covariance, penalty) if dual is None else dual
    return _dual_ascent(covariance, penalty, dual, tol, max_iter)


def _dual_ascent(
    covariance: Array, penalty: Penalty, dual: Array, tol: float, max_iter: int
) -> Solution:
    def factor_at(dual: Array) -> Cholesky:
        return Cholesky(covariance + ((dual + dual.T) / 2 if penalty.tau else dual))

    factor, exact = factor_at(dual), covariance
    gradient = factor.inverse()
    if tol >= FINEST_FLOAT32_DUAL_GAP * len(dual) and gradient.max() < 1 / LEAST_FLOAT32_PIVOT:
        covariance, dual, gradient = (a.astype(np.float32) for a in (covariance, dual, gradient))
        penalty = replace(penalty, rho=np.asarray(penalty.rho, np.float32), tau=float(penalty.tau))
    rounding = 50 * float(np.finfo(dual.dtype).eps) * len(dual)
    dual_values = deque([factor.log_determinant], LINE_SEARCH_MEMORY)
    step = 1 / float(np.abs(gradient).sum(axis=1).max()) ** 2
    best, best_value, gap = np.diag(1 / covariance.diagonal()), np.inf, np.inf
    next_check = STEPS_BETWEEN_CHECKS
    for iteration in range(1, max_iter + 1):
        # The sparse primal point and the projected dual step are two halves of one proximal map.
        ascent = step * gradient
        sparse = penalty.shrink(dual + ascent)
        # The primal lags behind the dual, so it is worth checking only once that has slowed.
        slowed = dual_values[-1] - dual_values[-min(3, len(dual_values))] <= tol
        if (slowed and iteration >= next_check) or iteration == max_iter:
            candidate = (_symmetrise(sparse) if penalty.tau else sparse).astype(float) / step
            value = objective(exact, candidate, penalty)
            if value < best_value:
                best, best_value = candidate, value
            gap = best_value - max(dual_values) - len(covariance)
            if gap <= tol:
                break
            next_check = iteration + STEPS_BETWEEN_CHECKS * np.clip(gap / (tol or gap), 1, 5)
        move = np.subtract(ascent, sparse, out=ascent)
        slope = float(np.vdot(move, gradient))
        floor = min(dual_values) - rounding
        while True:
            trial = dual + move
            factor = factor_at(trial)
            if factor.log_determinant >= floor + 1e-4 * slope:
                break
            move *= 0.25
            slope *= 0.25
        next_gradient = factor.inverse()
        change = np.subtract(gradient, next_gradient, out=gradient)
        step = _spectral_step(move, change, iteration) or step
        dual, gradient = trial, next_gradient
        dual_values.append(factor.log_determinant)
    return Solution(best, max(gap, 0.0), iteration, bool(gap <= tol))


def _spectral_step(move: Array, change: Array, iteration: int) -> float:
    """The two Barzilai-Borwein step lengths in turn; zero if rounding hides the curvature."""
    curvature = float(np.vdot(move, change))
    if curvature <= 0:
        return 0.0
    if iteration % 2:
        return float(np.vdot(move, move)) / curvature
    change *= move != 0
    return curvature / float(np.vdot(change, change))


def _symmetrise(rows: Array) -> Array:
    """Average a matrix with its transpose, keeping the edges that are nonzero in both."""
    return (rows + rows.T) * (rows * rows.T != 0) / 2


class _NodeLassos:
    """ADMM on every node's lasso, in the dtype of a covariance whose variances are near 1.

    Row j of the state is node j's slopes plus their multipliers; clipping separates the two.
    """

    def __init__(
        self, covariance: Array, rho: float | Array, dual: Array | None, start: Array | None
    ) -> None:
        size, dtype = len(covariance), covariance.dtype
        # About the geometric mean of the largest and a typical eigenvalue.
        self._admm_penalty = 0.8 * float(np.linalg.norm(covariance)) ** 0.5
        self._covariance = covariance / self._admm_penalty
        self._bound = np.asarray(rho / self._admm_penalty, dtype)
        values, vectors = _leading_eigenvectors(self._covariance, min(size, 8 + size // 32))
        self._twice_rest = 2 * (self._covariance - (vectors * values) @ vectors.T)
        # The inverse of the identity plus the leading part is the identity less factor @ factor.T.
        self._factor = np.ascontiguousarray(vectors * np.sqrt(values / (1 + values)))
        self._transposed = self._factor.T.copy()
        self._inverse_diagonal = 1 - np.vecdot(self._factor, self._factor)
        self._gemm, self._axpy = get_blas_funcs(("gemm", "axpy"), (covariance,))
        first = start if dual is None else dual / -self._admm_penalty
        self._state = self.last_iterate = np.ascontiguousarray(first, dtype)
        self._states, self._moves = np.zeros((2, ANDERSON_MEMORY, size * size), dtype)
        self._products, self._rounds = np.zeros((ANDERSON_MEMORY, ANDERSON_MEMORY)), 0

    def iterate(self) -> float:
        """Run one round. Returns its move's squared length, which falls with the duality gap."""
        multipliers, slopes = self._split(self._state)
        lagging = multipliers + multipliers.T
        lagging -= self._twice_rest
        linear_term = self._covariance.copy()
        self._gemm(0.5, lagging.T, slopes.T, 1.0, linear_term.T, overwrite_c=True)
        state = self._state.copy()
        for step, relaxation in enumerate(RELAXATIONS):
            if step:
                state.clip(-self._bound, self._bound, out=multipliers)
                np.subtract(state, multipliers, out=slopes)
            move = np.subtract(linear_term, multipliers, out=multipliers)
            rhs = np.add(move, slopes, out=slopes)
            leading = rhs @ self._factor
            # No node may be regressed on itself. Off the diagonal, that is a change of low rank.
            own = (rhs.diagonal() - np.vecdot(leading, self._factor)) / self._inverse_diagonal
            leading -= own[:, None] * self._factor
            self._gemm(-relaxation, self._transposed.T, leading.T, 1.0, state.T, overwrite_c=True)
            self._axpy(move.ravel(), state.ravel(), a=relaxation)
            np.fill_diagonal(state, 0)
        self.last_iterate = state
        return self._extrapolate(state) * self._admm_penalty**2

    def _extrapolate(self, state: Array) -> float:
        """Anderson acceleration: go to the mixture of the last rounds whose moves cancel best."""
        slot, used = self._rounds % ANDERSON_MEMORY, min(self._rounds + 1, ANDERSON_MEMORY)
        self._rounds += 1
        self._states[slot] = state.ravel()
        move = np.subtract(self._states[slot], self._state.ravel(), out=self._moves[slot])
        self._products[slot] = self._products[:, slot] = self._moves @ move
        squared_move = float(self._products[slot, slot])
        products = self._products[:used, :used] / (squared_move or 1)
        damped = products + np.diag(1e-4 + 1e-10 * products.diagonal())
        mix = np.linalg.solve(damped, np.ones(used))
        mix = (mix / mix.sum()).astype(state.dtype)
        self._state = (mix @ self._states[:used]).reshape(state.shape)
        return squared_move

    def _split(self, state: Array) -> tuple[Array, Array]:
        multipliers = state.clip(-self._bound, self._bound)
        return multipliers, state - multipliers

    def estimates(self) -> tuple[Array, Array]:
        """The dual point, and a precision matrix that is symmetric only at the optimum."""
        multipliers, slopes = self._split(self.last_iterate)
        dual = (multipliers + multipliers.T) * -0.5
        fitted = self._covariance + dual
        unexplained = fitted.diagonal() - np.vecdot(slopes, fitted)
        np.fill_diagonal(slopes, -1)
        return dual * self._admm_penalty, slopes / (unexplained[:, None] * -self._admm_penalty)


def _leading_eigenvectors(matrix: Array, count: int) -> tuple[Array, Array]:
    """Rough eigenvalues ``(count,)`` and vectors ``(d, count)``, by subspace iteration."""
    basis = matrix[:, np.arange(count) * len(matrix) // count]
    for _ in range(2):
        basis = np.linalg.qr(matrix @ basis).Q
    values, rotation = np.linalg.eigh(basis.T @ matrix @ basis)
    return values.clip(0), basis @ rotation
