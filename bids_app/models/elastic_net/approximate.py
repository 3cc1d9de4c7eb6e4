"""The elastic net with many active columns, in float32 and only as far as its scores need.

Permutations and inner folds take thousands of fits, and of each only the scores. Those settle long
before it is certain which columns lie just above the threshold t, as these have almost no weight.

In units of t, the residual u solves ``u + X soft(X'u, 1) / l2 = y / t``. Steps are orthogonal to y,
which leaves t free, and after each of them u is rescaled to keep the count of active columns.
"""

from functools import cached_property

import numpy as np

from bids_app.core.arrays import Array, gen_slices
from bids_app.core.linalg import Cholesky
from bids_app.models.elastic_net.solver import (
    START_SHARE,
    Solution,
    solve_elastic_net,
    unit_scales,
)
from bids_app.models.tiles import Tiles

#: With fewer active columns or a smaller l2 weight, single columns matter too much.
LEAST_ACTIVE, LEAST_L2 = 300, 0.5
#: Each pass over the matrix chooses a working set, of this many times the active columns.
WORKING_SETS = (2.0, 1.5, 3.0, 4.0, 4.0)
#: The equation's error, as a share of the fitted values.
TOLERANCE = 1e-3
#: The first working set lacks many columns, so more steps would only fit its gaps.
FIRST_STEPS, MAX_STEPS = 4, 25
#: Steps use the Hessian of typical columns, and after each this many that of the active ones.
STEPS_PER_HESSIAN = 7
#: The share of the active columns that may be among the weakest of a complete working set.
STRAY_SHARE = 0.003
#: So many targets share a pass over the matrix.
TARGETS_AT_ONCE = 50
#: The start is a ridge regression on about this many columns.
TYPICAL_COLUMNS = 2000
#: One in so many columns is sampled to guess a working set's threshold.
SAMPLE_STRIDE = 17


class Layouts:
    """A ``matrix`` ``(rows, columns)`` as ``tiles`` for passes, and as ``columns`` to gather.
    Each is made when it is first used."""

    def __init__(self, matrix: Array) -> None:
        self.matrix = matrix

    @cached_property
    def unit_scales(self) -> Array:
        return unit_scales(self.matrix)

    @cached_property
    def tiles(self) -> Tiles:
        return Tiles(self.matrix.astype(np.float32, copy=False))

    @cached_property
    def columns(self) -> Array:
        return self.tiles.values.mT.copy().reshape(-1, len(self.matrix))


def can_approximate(n_rows: int, scales: Array, l2: float, count: int) -> bool:
    """Whether more columns are active than there are rows, and still few of those in use."""
    usable = np.count_nonzero(scales, axis=-1).min()
    return l2 >= LEAST_L2 and max(n_rows, LEAST_ACTIVE) <= count < usable / max(WORKING_SETS)


def approximate_elastic_net(
    layouts: Layouts,
    scales: Array,
    targets: Array,
    l2: float,
    *,
    count: int,
    subsets: Array | None = None,
    leverages: bool = False,
) -> list[Solution]:
    """As ``solve_elastic_net``, which takes over any target that does not settle.
    No target's solution depends on the others."""
    rounded, n = scales.astype(np.float32), targets.shape[1]
    if subsets is None:
        designs = [_Design(layouts.columns, rounded, np.ones(n, bool), l2, count)] * len(targets)
    else:
        pairs = zip(rounded, subsets, strict=True)
        designs = [_Design(layouts.columns, own, rows, l2, count) for own, rows in pairs]
    fits = [_Fit(*pair, leverages) for pair in zip(designs, targets, strict=True)]
    room = np.empty((TARGETS_AT_ONCE, len(layouts.columns)), np.float32)
    for batch in gen_slices(len(fits), TARGETS_AT_ONCE):
        for number in range(len(WORKING_SETS)):
            if pending := [fit for fit in fits[batch] if fit.solution is None]:
                residuals = np.array([fit.residual for fit in pending])
                passed = layouts.tiles.products(residuals, room[: len(pending)])
                for fit, products in zip(pending, passed, strict=True):
                    fit.improve(products[: scales.shape[-1]], number)
    solutions = []
    for i, fit in enumerate(fits):
        if fit.solution is None:
            target = targets[i, None]
            own, rows = (scales, None) if subsets is None else (scales[i], subsets[i, None])
            (fit.solution,) = solve_elastic_net(
                layouts.matrix, own, target, l2, count=count, subsets=rows, leverages=leverages
            )
        solutions.append(fit.solution)
    return solutions


class _Design:
    """What the targets with the same ``rows`` share. ``typical`` is the ``_inverse_factor`` of
    columns that no target chose."""

    def __init__(self, columns: Array, scales: Array, rows: Array, l2: float, count: int) -> None:
        self._columns, self.scales, self.rows = columns, scales, rows
        self.l2, self.count = l2, count
        index = np.arange(0, len(scales), max(1, len(scales) // TYPICAL_COLUMNS))
        shift = l2 * len(index) / (START_SHARE * count)
        self.typical = _inverse_factor(self.gather(index), scales[index], shift)

    def gather(self, index: Array) -> Array:
        """Some columns ``(index, its rows)``, centred but not scaled."""
        columns = self._columns.take(index, axis=0)
        if not self.rows.all():
            columns = columns.compress(self.rows, axis=1)
            columns -= columns.mean(axis=1, keepdims=True)
        return columns


def _inverse_factor(columns: Array, scales: Array, l2: float) -> Array:
    """F, where F'F is the inverse of the Hessian ``I + XX' / l2``. Overwrites ``columns``."""
    columns *= scales[:, None]
    hessian = columns.T @ columns / np.float32(l2)
    hessian.flat[:: len(hessian) + 1] += 1
    return Cholesky(hessian).inverse_factor


def _largest(sizes: Array, count: int) -> Array:
    """The indices of the ``count`` largest, and any ties. A sample first rules out most others."""
    sample = sizes[::SAMPLE_STRIDE]
    rank = min(int(1.5 * count / SAMPLE_STRIDE) + 1, len(sample))
    index = np.flatnonzero(sizes >= np.partition(sample, -rank)[-rank])
    if len(index) < count:
        index = np.arange(len(sizes))
    candidates = sizes.take(index)
    return index.compress(candidates >= np.partition(candidates, -count)[-count])


def _is_complete(sizes: Array, active: Array) -> bool:
    """Whether so few of a working set's weakest columns became active that none outside would."""
    count = np.count_nonzero(active)
    weak = np.partition(sizes, count // 10)[count // 10]
    return bool(np.count_nonzero(active & (sizes <= weak)) <= STRAY_SHARE * count)


class _Fit:
    """One target's progress: its ``residual`` in all rows, and in the end its ``solution``."""

    def __init__(self, design: _Design, target: Array, with_leverages: bool) -> None:
        self.design, self.target = design, target[design.rows].astype(np.float32)
        self.residual = np.zeros(len(target), np.float32)
        self.residual[design.rows] = design.typical @ self.target @ design.typical
        self.with_leverages = with_leverages
        self.solution: Solution | None = None

    def improve(self, products: Array, number: int) -> None:
        """Solve on the working set of this pass, given the residual's product with each column."""
        design, count, l2 = self.design, self.design.count, self.design.l2
        sizes = np.abs(products) * design.scales
        members = _largest(sizes, int(WORKING_SETS[number] * count))
        columns, scales = design.gather(members), design.scales[members]
        residual, correlations = self.residual[design.rows], products[members] * scales
        factor = design.typical
        for step in range(MAX_STEPS if number else FIRST_STEPS):
            threshold = np.partition(np.abs(correlations), -count - 1)[-count - 1]
            active = np.abs(correlations) > threshold
            if not threshold or not active.any():  # An empty target, or many copies of a column.
                return
            residual, correlations = residual / threshold, correlations / threshold
            weights = (correlations - correlations.clip(-1, 1)) / l2
            if step and not step % STEPS_PER_HESSIAN:
                factor = _inverse_factor(columns.compress(active, axis=0), scales[active], l2)
            fitted = (weights * scales) @ columns
            found, wanted = factor @ (residual + fitted), factor @ self.target
            # The multiple of y, 1 / t, at which the step is orthogonal to y.
            gain = found @ wanted / (wanted @ wanted)
            error = gain * self.target - residual - fitted
            if has_settled := error @ error < TOLERANCE**2 * (fitted @ fitted):
                break
            whitened = gain * wanted - found
            move = whitened @ factor
            change = columns @ move * scales
            length = whitened @ whitened / (move @ move + change * active @ change / l2)
            residual, correlations = residual + length * move, correlations + length * change
        self.residual[design.rows] = residual
        if number and has_settled and _is_complete(sizes[members], active):
            leverages = None
            if self.with_leverages:
                factor = _inverse_factor(columns.compress(active, axis=0), scales[active], l2)
                leverages = 1 - np.einsum("ij,ij->j", factor, factor)
            self.solution = Solution(
                members[active],
                weights[active] / float(gain),
                self.target - fitted / float(gain),
                2 / float(gain),
                leverages,
            )
