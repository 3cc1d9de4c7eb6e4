"""Connectome-based predictive modelling as a learner."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from bids_app.core.arrays import Array, one_hot, reciprocal, safe_divide
from bids_app.core.learning import Fitted, LinearLearner, Prediction
from bids_app.core.samples import Samples, Target
from bids_app.models.calibration import balanced_weights
from bids_app.models.covariates import removed_basis
from bids_app.models.cpm.solver import Networks, regress, select_networks, shrinkage

#: Correlations that are held at once.
VALUES_AT_ONCE = 2**22
#: Which of the two strengths a model uses.
BOTH = np.ones(2)
SINGLE_NETWORKS = {"positive": np.array([1.0, 0.0]), "negative": np.array([0.0, 1.0])}


def contrasted_classes(target: Target) -> tuple[str, ...]:
    """The classes that each have their networks, against the rest. Of two, it is the second."""
    return target.classes[1:] if target.n_scores == 2 else target.classes


@dataclass(frozen=True)
class Cpm(LinearLearner):
    """A regression on the summed edges that rise with the target, and on those that fall with it.

    The regressions on either sum alone are the ``parts`` of its fit and of its prediction. The
    fit's ``details`` have ``networks``: the edge numbers of each positive and negative one in turn.
    """

    cpm_threshold: float = 0.01

    predicts_numbers = True
    tunable: ClassVar[tuple[str, ...]] = ("cpm_threshold",)

    def fit(self, train: Samples, labels: Array) -> Fitted:
        responses, balance = self._coded(labels[None])
        ((_, networks),) = select_networks(
            train.matrix, responses, removed_basis(train), self.cpm_threshold, len(responses)
        )
        strengths = networks.strengths(train.matrix)
        members = networks.members.toarray().reshape(len(responses), 2, -1)

        def fit_on(used: Array) -> Fitted:
            slopes, factors, intercepts = self._line(networks, strengths, responses, balance, used)
            slopes = slopes * factors[:, None]
            weights = self.target.as_scores(np.einsum("ln,lne->el", slopes, members))
            arrays = {"weights": weights, "intercept": self.target.as_scores(intercepts)}
            if not self.target.numeric:
                return Fitted(arrays=arrays)
            gain = safe_divide(labels.std(), (slopes[0] @ strengths[0]).std())
            return Fitted({"gain": float(gain), "shrinkage": float(factors[0])}, arrays)

        chosen = [np.flatnonzero(row) for row in members.reshape(-1, members.shape[-1])]
        parts = {name: fit_on(used) for name, used in SINGLE_NETWORKS.items()}
        return replace(fit_on(BOTH), parts=parts, details={"networks": chosen})

    def predict(self, fitted: Fitted, samples: Samples) -> Prediction:
        parts = {}
        for name, part in fitted.parts.items():
            parts[name] = super().predict(part, samples)
            if self.target.numeric:  # On the scale that all folds share, as for the whole model.
                score = part.params["gain"] * (parts[name].scores - part.arrays["intercept"])
                parts[name] = replace(parts[name], columns={"score": score[:, 0]})
        return replace(super().predict(fitted, samples), parts=parts)

    def score_permutations(self, train: Samples, permuted_labels: Array, test: Samples) -> Array:
        responses, balance = self._coded(permuted_labels)
        decisions = np.empty((len(responses), len(test)))
        at_once = VALUES_AT_ONCE // train.n_features
        for part, networks in select_networks(
            train.matrix, responses, removed_basis(train), self.cpm_threshold, at_once
        ):
            slopes, factors, intercepts = self._line(
                networks, networks.strengths(train.matrix), responses[part], balance[part], BOTH
            )
            of_test = (slopes[:, None] @ networks.strengths(test.matrix))[:, 0]
            decisions[part] = factors[:, None] * of_test + intercepts[:, None]
        return self.target.as_scores(decisions.reshape(len(permuted_labels), -1, len(test)).mT)

    def cost(self, n_samples: int, n_features: int) -> float:
        per_edge = 2 + n_samples * (0.05 + self.cpm_threshold)
        return (len(contrasted_classes(self.target)) or 1) * (2e4 + n_features * per_edge)

    def _coded(self, permuted_labels: Array) -> tuple[Array, Array]:
        """What is regressed, the number or each contrasted class's indicator, and row weights that
        balance any classes. Both are ``(label sets x contrasts, rows)``."""
        if self.target.numeric:
            return permuted_labels.astype(float), np.ones(permuted_labels.shape)
        indicators = one_hot(permuted_labels, self.target.n_scores)
        count = len(contrasted_classes(self.target))
        responses = indicators.mT[:, -count:].reshape(-1, permuted_labels.shape[1])
        return responses, balanced_weights(indicators).repeat(count, axis=0)

    def _line(
        self,
        networks: Networks,
        strengths: Array,
        responses: Array,
        balance: Array,
        used: Array,
    ) -> tuple[Array, Array, Array]:
        """From the training strengths ``(L, 2, rows)``: the least-squares slopes ``(L, 2)``, the
        factors ``(L,)`` to multiply them by, and the intercepts ``(L,)``."""
        slopes, share = regress(strengths * used[:, None], responses), networks.signal_share(used)
        fitted = (slopes[:, None] @ strengths)[:, 0]
        if self.target.numeric:
            explained = safe_divide(fitted.var(axis=1), responses.var(axis=1))
            return slopes, shrinkage(share, explained), responses.mean(axis=1)
        # Class scores have one spread in all folds, so that they can be pooled. Chance edges push
        # the smaller class's mean away from where new subjects lie, and must not move the boundary.
        scale = reciprocal(fitted.std(axis=1))
        return slopes, scale, -share * scale * np.vecdot(fitted, balance)
