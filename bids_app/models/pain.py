"""The differential equation from a painful stimulus T to the rated pain p (Cecchi et al., 2012).

p'' = alpha max(T - threshold, 0) - beta p' + gamma (T' - lambda) p,  with p >= 0
"""

from collections.abc import Callable
from dataclasses import astuple, dataclass

import numpy as np

from bids_app.core.arrays import Array, ratio

CANDIDATES = 64
STARTS = 3
MAX_EVALUATIONS = 40


@dataclass(frozen=True)
class PainModel:
    """The parameters, in seconds and in the units of the stimulus and the rating."""

    alpha: float
    beta: float
    gamma: float
    lambda_: float
    threshold: float

    def simulate(self, stimulus: Array, step: float) -> Array:
        """Pain ``(times, series)`` from rest, for stimuli of that shape, ``step`` seconds apart."""
        alpha, *others = astuple(self)
        return alpha * _integrate(stimulus, step, np.array(others)[:, None])[:, 0]


def _integrate(stimulus: Array, step: float, parameters: Array) -> Array:
    """Pain ``(times, sets, series)`` at alpha 1, by central differences.

    ``parameters`` ``(4, sets)`` are beta, gamma, lambda and the threshold.
    """
    beta, gamma, lambda_, threshold = parameters[:, :, None]
    rate, damping = np.gradient(stimulus, step, axis=0)[:, None], beta * step / 2
    push = step**2 * (stimulus[:, None] - threshold).clip(0) / (1 + damping)
    push[0] *= (1 + damping) / 2  # Starting at rest takes half a step.
    of_last = (2 + step**2 * gamma * (rate - lambda_)) / (1 + damping)
    of_earlier = np.broadcast_to((damping - 1) / (1 + damping), push.shape[1:]).copy()
    pain = np.zeros((len(stimulus) + 1, *push.shape[1:]))
    with np.errstate(over="ignore", invalid="ignore"):
        for force, factor, earlier, last, now in zip(
            push, of_last, pain, pain[1:], pain[2:], strict=False
        ):
            np.maximum(force + factor * last + of_earlier * earlier, 0.0, out=now)
    return np.fmin(pain[1:], 1e30)


def fit_pain_model(
    stimulus: Array, step: float, observe: Callable[[Array], Array], ratings: Array
) -> PainModel:
    """Least squares from the best of many starts.

    ``observe`` turns pain ``(times, sets, series)`` into what was rated, ``(sets, ratings)``. It
    must scale with the pain, as the pain does with alpha, which thus needs no search.
    """
    from scipy.optimize import least_squares

    lowest, highest = stimulus.min(), stimulus.max()
    reach = highest - lowest or 1.0

    def parameters(points: Array) -> Array:
        beta, sensitivity, stiffness = np.exp(points[:, :3].T)
        gamma = sensitivity / reach
        return np.stack([beta, gamma, stiffness / gamma, lowest + reach * points[:, 3]])

    def errors(points: Array) -> tuple[Array, Array]:
        rated = observe(_integrate(stimulus, step, parameters(points)))
        alpha = ratio(rated @ ratings, (rated**2).sum(axis=1)).clip(0)
        return (alpha[:, None] * rated - ratings) / (ratings.std() or 1.0), alpha

    def jacobian(point: Array) -> Array:
        nearby = errors(point + 1e-6 * np.eye(5, 4, -1))[0]
        return (nearby[1:] - nearby[0]).T / 1e-6

    likely = [*np.log([0.2, 0.05, 0.03]), -0.2], [*np.log([5.0, 5.0, 2.0]), 0.9]
    bounds = [*np.log([1e-2, 1e-3, 1e-3]), -3.0], [*np.log([50.0, 50.0, 1 / step**2]), 1.0]
    points = np.random.default_rng(0).uniform(*likely, size=(CANDIDATES, 4))
    fits = [
        least_squares(
            lambda point: errors(point[None])[0][0],
            start,
            jacobian,
            bounds,
            ftol=1e-5,
            max_nfev=MAX_EVALUATIONS,
        )
        for start in points[(errors(points)[0] ** 2).sum(axis=1).argsort()[:STARTS]]
    ]
    best = min(fits, key=lambda fit: fit.cost).x[None]
    return PainModel(float(errors(best)[1][0]), *parameters(best)[:, 0].tolist())
