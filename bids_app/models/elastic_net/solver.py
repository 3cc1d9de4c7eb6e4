"""The elastic net, ``|y - Xb|^2 + l1 |b|_1 + l2 |b|^2``, given l1 or the number of active columns.

Each target is solved exactly on a working set of columns. One pass over the whole matrix, shared
by all targets, then finds the columns that should have been in it.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri

from bids_app.core.arrays import Array, gen_slices, safe_divide
from bids_app.core.linalg import inverse
from bids_app.models.elastic_net.working_set import (
    SMALL_L2,
    WorkingSet,
    active_signs,
    evaluate,
    solve_shifted,
    solve_working_set,
)

DEFAULT_ACTIVE = 1000
#: The lasso is solved at this l2 weight, which also makes its solution unique.
LEAST_L2 = 1e-9
#: Near the lasso, l1 stays above this share of the l1 that leaves no column active.
LEAST_L1_SHARE = 1e-4
#: Passes may be in float32, so columns this close to the threshold are checked in float64.
MARGIN = 1e-3
BYTES_PER_BATCH = 2e8
#: From this many targets on, it pays to transpose the matrix and to estimate a start for them.
MANY_TARGETS = 8
#: A first working set lacks many columns, so it is left once this share of the signs still change.
ROUGH_SHARE = 0.4
#: The start allows for this share of the active columns. It is for an l2 weight from this one up.
START_SHARE, LEAST_START_L2 = 0.3, 0.1


@dataclass(frozen=True)
class Solution:
    """The elastic net's solution for one target.

    Attributes
    ----------
    active, weights : (n_active,), the columns in use and their weights, for the scaled columns
    residual : (rows,)
    l1 : the l1 weight that was given or found
    leverages : (rows,), in a ridge regression on the active columns, if they were asked for
    """

    active: Array
    weights: Array
    residual: Array
    l1: float
    leverages: Array | None = None

    def gain(self, target: Array) -> float:
        """The least-squares factor on the weights that undoes the penalties' shrinkage."""
        fitted = target - self.residual
        return float(safe_divide(fitted @ target, fitted @ fitted))


def default_n_active(n_features: int) -> int:
    """The default number of active columns: a fifth, from 10 up to the 1,000 of Rish et al."""
    return min(DEFAULT_ACTIVE, max(n_features // 5, 10), n_features)


def too_few_active(kept: int, count: int, scales: Array) -> bool:
    """Whether a search for ``count`` columns missed by more than ties or empty columns explain."""
    return 0 < kept < 0.95 * min(count, int(np.count_nonzero(scales))) - 2


def unit_scales(matrix: Array) -> Array:
    """Factors ``(columns,)`` that give each column unit length; 0 for an empty one."""
    return _inverse_lengths(np.einsum("ij,ij->j", matrix, matrix))


def subset_scales(matrix: Array, subsets: Array) -> Array:
    """``unit_scales`` ``(L, columns)`` of the rows flagged in ``(L, rows)``, centred on those."""
    flags, squares = (
        subsets.astype(matrix.dtype),
        np.empty((len(subsets), matrix.shape[1]), matrix.dtype),
    )
    for part in gen_slices(matrix.shape[1], 2**17 // len(matrix)):
        block = np.ascontiguousarray(matrix[:, part])
        whole = flags @ block**2
        rest = whole - (flags @ block) ** 2 / flags.sum(axis=1, keepdims=True)
        squares[:, part] = rest * (rest > 100 * np.finfo(matrix.dtype).eps * whole)
    return _inverse_lengths(squares)


def _inverse_lengths(squares: Array) -> Array:
    lengths = np.sqrt(squares, dtype=np.float64)
    longest = lengths.max(axis=-1, keepdims=True, initial=0)
    usable = lengths > 10 * np.finfo(squares.dtype).eps * longest
    return usable / np.where(usable, lengths, 1)


def solve_elastic_net(
    matrix: Array,
    scales: Array,
    targets: Array,
    l2: float,
    *,
    count: int | None = None,
    l1: float = 0.0,
    subsets: Array | None = None,
    leverages: bool = False,
) -> list[Solution]:
    """Solve for each target, with X = ``matrix * scales`` and no intercept.

    Parameters
    ----------
    matrix : (rows, columns)
    scales : (columns,) or (L, columns); a column whose scale is 0 is left out
    targets : (L, rows)
    count : int, optional
        Use the least l1 that keeps this many columns active, as at a knot of LARS-EN, in place of
        ``l1``. The lasso may end with fewer.
    subsets : (L, rows), optional
        Flags of the rows that each target is fitted to, with the columns centred on those. The
        target must be centred there too. Its solution then has only those rows.
    leverages : bool
        Whether the solutions get theirs.
    """
    n, width = matrix.shape
    many = len(targets) >= MANY_TARGETS
    source = _Source(transposed(matrix) if many else matrix.T)
    starts = targets
    if many and count and subsets is None and l2 >= LEAST_START_L2 and width > 4 * count:
        starts = _expected_residuals(source.columns, scales, targets, count / l2)
    by_target = np.broadcast_to(scales, (len(targets), width))
    rounded = np.broadcast_to(scales.astype(matrix.dtype), by_target.shape)
    rows = np.ones(targets.shape, dtype=bool) if subsets is None else subsets
    size = min(3 * (count or DEFAULT_ACTIVE), width)
    bytes_per_target = 8 * min(2 * n, size) ** 2 + 16 * width
    solutions: list[Solution] = []
    for batch in gen_slices(len(targets), int(BYTES_PER_BATCH // bytes_per_target)):
        fits = {
            i: _Fit(source, by_target[i], targets[i], rows[i], l2, count, l1 / 2)
            for i in range(batch.start, batch.stop)
        }
        for i, fit in fits.items():
            fit.residual = starts[i, rows[i]].astype(np.float64)
        pending = list(fits)
        while pending:
            residuals = np.zeros((len(pending), n), matrix.dtype)
            residuals[rows[pending]] = np.concatenate([fits[i].residual for i in pending])
            pairs = zip(pending, residuals @ matrix, strict=True)
            pending = [i for i, row in pairs if fits[i].improve(np.abs(row, out=row) * rounded[i])]
        solutions += [fit.solution(leverages) for fit in fits.values()]
    return solutions


def transposed(matrix: Array) -> Array:
    """A copy with each column in one piece, made in blocks that stay in the CPU cache."""
    columns = np.empty(matrix.shape[::-1], matrix.dtype)
    for part in gen_slices(len(columns), 128):
        columns[part] = matrix[:, part].T
    return columns


def _expected_residuals(columns: Array, scales: Array, targets: Array, weight: float) -> Array:
    """The residuals of a ridge regression on typical columns. They rank the columns better than the
    targets do, as what many columns share is soon explained."""
    stride = max(1, len(columns) // 2000)
    typical = columns[::stride] * scales[::stride, None]
    gram = START_SHARE * weight / len(typical) * (typical.T @ typical)
    return solve_shifted(gram, 1.0, targets)


def remove_in_turn(
    matrix: Array, scales: Array, target: Array, l2: float, count: int
) -> Iterator[Solution]:
    """Solve for ``count`` active columns, remove them, and repeat until none is left."""
    columns, scales = np.arange(len(scales)), scales.copy()
    while scales.any():
        if np.count_nonzero(scales) < 0.6 * len(scales):
            kept = np.flatnonzero(scales)
            matrix, columns, scales = matrix.take(kept, axis=1), columns[kept], scales[kept]
        (solution,) = solve_elastic_net(matrix, scales, target[None], l2, count=count)
        if not len(solution.active):
            return
        scales[solution.active] = 0
        yield Solution(columns[solution.active], solution.weights, solution.residual, solution.l1)


class _Source:
    """The matrix as ``columns`` ``(columns, rows)``, and room for one working set at a time. Fits
    take turns there, as gathering a set again is faster than keeping many out of the CPU cache."""

    def __init__(self, columns: Array) -> None:
        self.columns, self._room = columns, np.empty(0)
        self._holder: WorkingSet | None = None
        self._n_held = 0

    def gather(self, fit: "_Fit") -> Array:
        """A fit's scaled members, float64 ``(members, its rows)``, valid until the next call."""
        members, scales, rows, n = fit.members, fit.scales, fit.rows, len(fit.residual)
        kept = self._n_held if self._holder is fit.working_set else 0
        if len(self._room) < len(members) * n:
            self._room, kept = np.empty(2 * len(members) * n), 0
        gathered = self._room[: len(members) * n].reshape(-1, n)
        new, columns = members[kept:], self.columns
        # ``take`` is faster, but would first copy all of a transposed view.
        values = columns.take(new, axis=0) if columns.flags.c_contiguous else columns[new]
        if n < len(rows):
            values = values.compress(rows, axis=1).astype(np.float64)
            values -= values.mean(axis=1, keepdims=True)
        np.multiply(values, scales[new, None], out=gathered[kept:], dtype=np.float64)
        self._holder, self._n_held = fit.working_set, len(members)
        return gathered


class _Fit:
    """One target's progress. A small l2 weight is approached from above, by factors of ten."""

    def __init__(
        self,
        source: _Source,
        scales: Array,
        target: Array,
        rows: Array,
        l2: float,
        count: int | None,
        threshold: float,
    ) -> None:
        self.source, self.scales, self.rows = source, scales, rows
        self.count, self.threshold, self.is_rough = count, threshold, False
        self.residual = target[rows].astype(np.float64)
        self.working_set = WorkingSet(self.residual)
        self.members = np.empty(0, dtype=int)
        self.signs, self.weights = np.empty(0), np.empty(0)
        l2 = max(l2, LEAST_L2)
        self.l2_schedule = [l2 * 10**power for power in range(max(int(-np.log10(l2)), 0) + 1)]
        self.min_threshold = 0.0

    def improve(self, correlations: Array) -> bool:
        """Refit, given |X'r| of every column. Returns False if the solution is already optimal."""
        if not len(self.members) and self.l2_schedule[0] < SMALL_L2:
            self.min_threshold = LEAST_L1_SHARE * correlations.max(initial=0)
        correlations[self.members] = 0
        is_first = not len(self.members)
        n_violations = int(np.count_nonzero(correlations > self.threshold * (1 - MARGIN)))
        if n_violations:
            self._add_columns(correlations, n_violations)
        elif len(self.l2_schedule) > 1 and not is_first:
            self.l2_schedule.pop()
        elif not self.is_rough:
            return False
        l2, signs, slack = self.l2_schedule[-1], self.signs, 0
        self.working_set.extend(self.source.gather(self))
        if self.count and self.count < len(signs) and self.l2_schedule[0] >= LEAST_START_L2:
            # The strongest columns are a better guess than the last signs, which lack the new ones.
            products = self.working_set.columns @ self.residual
            least = np.partition(np.abs(products), -self.count - 1)[-self.count - 1]
            signs, self.threshold = active_signs(products, least), float(least)
            slack = int(ROUGH_SHARE * self.count) * is_first
        self.is_rough = bool(slack)
        segment, self.threshold = solve_working_set(
            self.working_set, signs, l2, self.threshold, self.count, self.min_threshold, slack
        )
        self.signs, self.weights = segment.signs, evaluate(segment.weights, self.threshold)
        self.residual = evaluate(segment.residual, self.threshold)
        return True

    def _add_columns(self, correlations: Array, n_violations: int) -> None:
        """Add the columns above the threshold, up to a limit, and some that are close to it."""
        size = self.count or max(int(np.count_nonzero(self.signs)), min(len(self.residual), 500))
        n_new = min(n_violations + size // 10, size if len(self.members) else 2 * size) + 20
        least = np.partition(correlations, -n_new)[-n_new] if n_new < len(correlations) else 0
        new = np.flatnonzero(correlations >= least if least else correlations)
        self.members = np.concatenate([self.members, new])
        self.signs = np.concatenate([self.signs, np.zeros(len(new))])

    def solution(self, with_leverages: bool) -> Solution:
        active = np.flatnonzero(self.signs != 0)
        active = active[self.members[active].argsort()]
        leverages = self._leverages() if with_leverages else None
        return Solution(
            self.members[active], self.weights[active], self.residual, 2 * self.threshold, leverages
        )

    def _leverages(self) -> Array:
        active, l2, n = self.signs != 0, self.l2_schedule[0], len(self.residual)
        if not active.any():
            return np.zeros(n)
        if active.sum() >= n:
            if not self.working_set.has_outer_product(self.signs):
                self.working_set.extend(self.source.gather(self))
            shifted = self.working_set.outer_product(self.signs) / l2 + np.eye(n)
            root = dtrtri(dpotrf(shifted.T, lower=True, overwrite_a=True)[0], lower=True)[0]
            return 1 - np.einsum("ij,ij->j", root, root)
        columns = self.source.gather(self)[active].T
        gram = columns.T @ columns + l2 * np.eye(columns.shape[1])
        return np.vecdot(columns @ inverse(gram), columns)
