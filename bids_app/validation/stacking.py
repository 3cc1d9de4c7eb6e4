"""One model of the table and one of the brain, combined by their held-out scores.

Each is fitted by itself, so a few strong columns cannot be drowned by the voxels, nor the reverse.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from bids_app.core.arrays import Array, one_hot, reciprocal, safe_divide, softmax
from bids_app.core.learning import Fitted, Learner, Prediction
from bids_app.core.samples import TABLE, Samples
from bids_app.models.calibration import balanced_weights, fit_calibration_slope
from bids_app.models.thresholds import fit_thresholds
from bids_app.validation.cross_validation import standardise_scores
from bids_app.validation.nested import inner_scores
from bids_app.validation.splits import INNER_FOLDS, ResamplingPlan

BRAIN = "brain"


def part_of(samples: Samples, part: str) -> Samples:
    """The samples with the table's block alone, or with all the others."""
    blocks = {n: b for n, b in samples.blocks.items() if (b.family == TABLE) == (part == TABLE)}
    return replace(samples, blocks=blocks)


@dataclass(frozen=True)
class Stacked(Learner):
    """Stacking (Wolpert, 1992), with weights that are not negative."""

    table: Learner
    brain: Learner
    plan: ResamplingPlan

    rotation_invariant = True
    closed_form = True
    calibrated = True

    @property
    def _parts(self) -> dict[str, Learner]:
        return {TABLE: self.table, BRAIN: self.brain}

    def fit(self, train: Samples, labels: Array) -> Fitted:
        fits, held_out, params = {}, [], {"baseline": float(self._baseline(labels[None]).item())}
        for name, learner in self._parts.items():
            own = part_of(train, name)
            fits[name] = learner.fit(own, labels)
            held_out.append(self._scores(learner, own, labels[None], own.take(np.arange(1)))[1])
            if self.target.numeric and name == BRAIN:
                of_train = learner.predict(fits[name], own).scores
                zero, one = standardise_scores(np.array([[0.0], [1.0]]), of_train, labels).ravel()
                params |= {"brain_offset": float(zero), "brain_gain": float(one - zero)}
        weights = self._weights(np.array(held_out), labels[None])[:, 0]
        params |= {f"{name}_weight": float(w) for name, w in zip(fits, weights, strict=True)}
        combined = np.tensordot(weights, held_out, 1)[0]
        if not self.target.numeric:
            params["slope"] = fit_calibration_slope(combined, labels)
        return Fitted({**params, **fit_thresholds(combined, labels, train)}, parts=fits)

    def predict(self, fitted: Fitted, samples: Samples) -> Prediction:
        params, baseline = fitted.params, fitted.params["baseline"]
        parts = {
            name: learner.predict(fitted.parts[name], part_of(samples, name))
            for name, learner in self._parts.items()
        }
        scores = baseline + sum(
            params[f"{name}_weight"] * self._centred(part.scores, baseline)
            for name, part in parts.items()
        )
        if not self.target.numeric:
            probabilities = softmax(params["slope"] * scores)
            return Prediction(scores, probabilities, parts=parts, thresholds=fitted.thresholds)
        # The brain's score on the scale that all folds share, as cross-validation would give it.
        score = params["brain_offset"] + params["brain_gain"] * parts[BRAIN].scores[:, 0]
        parts[BRAIN] = replace(parts[BRAIN], columns={**parts[BRAIN].columns, "score": score})
        return Prediction(scores, parts=parts)

    def score_permutations(self, train: Samples, permuted_labels: Array, test: Samples) -> Array:
        scored = (
            self._scores(learner, part_of(train, name), permuted_labels, part_of(test, name))
            for name, learner in self._parts.items()
        )
        of_test, held_out = map(np.array, zip(*scored, strict=True))
        weights = self._weights(held_out, permuted_labels)
        return self._baseline(permuted_labels) + np.einsum("pl,plik->lik", weights, of_test)

    def _scores(
        self, learner: Learner, train: Samples, permuted_labels: Array, test: Samples
    ) -> tuple[Array, Array]:
        """The centred scores of ``test``, and the training rows' own when they are held out."""
        of_test, held_out = learner.scores_and_held_out(train, permuted_labels, test)
        if held_out is None:
            inner = inner_scores(learner, self.plan, train, permuted_labels)
            held_out = inner.deviation[..., None] if self.target.numeric else inner.values
        return self._centred(of_test, self._baseline(permuted_labels)), self._centred(held_out, 0)

    def _baseline(self, permuted_labels: Array) -> Array:
        """The score without any features, ``(L, 1, 1)``. Classes have equal priors."""
        means = permuted_labels.mean(axis=1)[:, None, None]
        return means if self.target.numeric else np.zeros_like(means)

    def _centred(self, scores: Array, baseline: Array | float) -> Array:
        return scores - (baseline if self.target.numeric else scores.mean(axis=-1, keepdims=True))

    def _weights(self, held_out: Array, permuted_labels: Array) -> Array:
        """The weights ``(2, L)`` of the table's and the brain's scores ``(2, L, rows, scores)``."""
        if self.target.numeric:
            targets = permuted_labels[..., None] - self._baseline(permuted_labels)
            return blend_weights(held_out, targets, np.ones(permuted_labels.shape))
        indicators = one_hot(permuted_labels, self.target.n_scores)
        targets = indicators - 1 / self.target.n_scores
        weights = blend_weights(held_out, targets, balanced_weights(indicators))
        # The spread of the table's scores, which is alike in all folds, so that they can be pooled.
        combined = np.einsum("pl,plik->lik", weights, held_out)
        spread = np.sqrt(
            np.mean(combined**2, axis=(1, 2)) / np.mean(held_out[0] ** 2, axis=(1, 2)).clip(1e-12)
        )
        return weights * reciprocal(spread, 1e-12)

    def cost(self, n_samples: int, n_features: int) -> float:
        return (1 + INNER_FOLDS) * self.brain.cost(n_samples, n_features)

    def members(self) -> Sequence[Learner]:
        return [self, *self.table.members(), *self.brain.members()]


def blend_weights(scores: Array, targets: Array, row_weights: Array) -> Array:
    """Non-negative least squares of the targets on two scores, for L sets of each.

    Parameters
    ----------
    scores : array of shape (2, L, rows, K)
    targets : array of shape (L, rows, K)
    row_weights : array of shape (L, rows)

    Returns
    -------
    array of shape (2, L)
        Where the second score does not help, the first is left as it is: the weights are 1 and 0.
    """
    weighted = scores * row_weights[..., None]
    (first, shared), (_, second) = np.einsum("plik,qlik->pql", weighted, scores)
    with_first, with_second = np.einsum("plik,lik->pl", weighted, targets)
    determinant = first * second - shared**2
    determinant = np.where(determinant > 1e-9 * first * second, determinant, 0)
    both = np.array(
        [
            safe_divide(with_first * second - with_second * shared, determinant),
            safe_divide(with_second * first - with_first * shared, determinant),
        ]
    )
    first_alone = np.array([np.ones_like(first), np.zeros_like(first)])
    second_alone = np.array([np.zeros_like(first), safe_divide(with_second, second)])
    gains = [
        safe_divide(c.clip(0) ** 2, v) for c, v in ((with_first, first), (with_second, second))
    ]
    alone = np.where(gains[1] > gains[0], second_alone, first_alone)
    return np.where((both > 0).all(axis=0), both, alone)
