"""Logistic regression with an l2 penalty, for many label sets at once.

Newton's method, with steps from conjugate gradients. All label sets share each product with the
features. Arrays have the label sets on their first axis, and the rows on their last.
"""

from collections.abc import Callable

import numpy as np
from scipy.linalg import helmert

from bids_app.core.arrays import Array, gen_slices, one_hot, reciprocal, safe_divide
from bids_app.models.calibration import balanced_weights

#: A fit ends with the step that could lower the objective by less than this share of it.
TOLERANCE = 1e-12
#: Conjugate gradients leave this share of a Newton equation's error.
STEP_TOLERANCE = 0.03
MAX_STEPS, MAX_RESCALINGS = 200, 40
VALUES_AT_ONCE = 2**20


def solve_logistic(features: Array, labels: Array, n_classes: int, c: float) -> tuple[Array, Array]:
    """Minimise what scikit-learn's ``LogisticRegression(C=c, class_weight="balanced")`` does.

    Parameters
    ----------
    features : array of shape (rows, columns)
        It converges fastest if they are centred and orthogonal.
    labels : array of shape (L, rows)
        Each label set must have every class.

    Returns
    -------
    weights, intercepts : arrays of shape (L, columns, classes) and (L, classes)
        Both sum to zero over the classes.
    """
    design = np.column_stack([features, np.ones(len(features))])
    # Two classes have one penalised weight vector, the difference of theirs.
    coding = np.array([[-0.5, 0.5]]) if n_classes == 2 else helmert(n_classes)
    coefficients = np.zeros((len(labels), len(coding), design.shape[1]))
    for batch in gen_slices(len(labels), VALUES_AT_ONCE // (len(design) * n_classes**2)):
        pending = np.arange(batch.start, batch.stop)
        for _ in range(MAX_STEPS):
            objective = _Objective(design, coding, labels[pending], c)
            coefficients[pending], is_final = objective.improve(coefficients[pending])
            if not len(pending := pending[~is_final]):
                break
    by_class = coefficients.mT @ coding
    return by_class[:, :-1], by_class[:, -1]


class _Objective:
    """The weighted loss plus the penalty, of coefficients ``(L, contrasts, columns)``. The last
    column of ``design`` is the intercept's, and ``coding`` is ``(contrasts, classes)``."""

    def __init__(self, design: Array, coding: Array, labels: Array, c: float) -> None:
        self.design, self.coding = design, coding
        indicators = one_hot(labels, coding.shape[1])
        self.members = indicators.mT
        self.row_weights = c * len(design) * balanced_weights(indicators)[:, None]
        self.is_penalised = np.append(np.ones(design.shape[1] - 1), 0)

    def _leads(self, coefficients: Array) -> Array:
        """Each class's score less that of the row's own, ``(L, classes, rows)``. In these terms
        the tiny losses of well separated classes keep their precision."""
        scores = self.coding.T @ _multiply(coefficients, self.design.T)
        return scores - (scores * self.members).sum(axis=1, keepdims=True)

    def _slopes(self, by_lead: Array, coefficients: Array) -> Array:
        """From the rows' slopes in their leads to the objective's in the coefficients."""
        others = by_lead * (1 - self.members)
        by_score = others - self.members * others.sum(axis=1, keepdims=True)
        of_loss = _multiply(self.coding @ (self.row_weights * by_score), self.design)
        return of_loss + self.is_penalised * coefficients

    def _value(self, leads: Array, coefficients: Array) -> Array:
        losses = np.logaddexp.reduce(leads, axis=1, keepdims=True)
        penalty = _dot(coefficients, self.is_penalised * coefficients) / 2
        return _dot(self.row_weights, losses) + penalty

    def improve(self, coefficients: Array) -> tuple[Array, Array]:
        """The coefficients after one Newton step, and flags ``(L,)`` of those that are final."""
        leads = self._leads(coefficients)
        chances = np.exp(leads - np.logaddexp.reduce(leads, axis=1, keepdims=True))

        def curvature(direction: Array) -> Array:
            change = self._leads(direction)
            change -= (chances * change).sum(axis=1, keepdims=True)
            return self._slopes(chances * change, direction)

        coded = self.coding[..., None] - (self.coding @ chances)[:, :, None]
        variances = self.row_weights * (chances[:, None] * coded**2).sum(axis=2)
        diagonal = _multiply(variances, self.design**2) + self.is_penalised
        descent = -self._slopes(chances, coefficients)
        step = _conjugate_gradients(curvature, descent, reciprocal(diagonal))
        moved, value = self._leads(step), self._value(leads, coefficients)
        is_final = _dot(step, descent) <= TOLERANCE * value
        length = _step_lengths(
            lambda t: self._value(leads + t * moved, coefficients + t * step), value, ~is_final
        )
        return coefficients + length * step, is_final.ravel()


def _step_lengths(value_at: Callable[[Array], Array], start: Array, searching: Array) -> Array:
    """Halve the steps that raise the objective, and double the others, while that lowers it.
    Where classes separate, a whole step widens their margin only by one."""
    length = np.ones(start.shape)
    best = value_at(length)
    factor = np.where(best < start, 2, 0.5)
    for _ in range(MAX_RESCALINGS):
        if not searching.any():
            break
        trial = value_at(length * factor)
        searching = searching & (trial < best)
        length, best = np.where(searching, length * factor, length), trial
    return length


def _conjugate_gradients(
    multiply: Callable[[Array], Array], wanted: Array, preconditioner: Array
) -> Array:
    """Solve ``multiply(x) = wanted``. Each label set stops on its own."""
    solution, error = np.zeros(wanted.shape), wanted.copy()
    direction = preconditioner * error
    size = _dot(error, direction)
    enough = STEP_TOLERANCE**2 * size
    for _ in range(2 * wanted[0].size):
        if not (is_open := size > enough).any():
            break
        product = multiply(direction)
        length = is_open * safe_divide(size, _dot(direction, product))
        solution += length * direction
        error -= length * product
        scaled = preconditioner * error
        previous, size = size, _dot(error, scaled)
        direction = scaled + safe_divide(size, previous) * direction
    return solution


def _multiply(stack: Array, matrix: Array) -> Array:
    """``stack @ matrix`` as one product, where NumPy would make one for each label set."""
    return (stack.reshape(-1, len(matrix)) @ matrix).reshape(*stack.shape[:-1], -1)


def _dot(left: Array, right: Array) -> Array:
    """Each label set's inner product, ``(L, 1, 1)``."""
    return np.einsum("lij,lij->l", left, right)[:, None, None]
