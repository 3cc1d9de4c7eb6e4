"""The linear support vector machine, on the Gram matrix."""

import warnings
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from sklearn import config_context
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import SVC, SVR

from bids_app.core.arrays import Array
from bids_app.core.learning import Fitted, LinearLearner
from bids_app.core.samples import Samples
from bids_app.models.calibration import real_share

# libsvm can take minutes over the last digits of inseparable, low-rank problems.
MAX_ITERATIONS = 200_000


@dataclass(frozen=True)
class LinearSvm(LinearLearner):
    """Classes weigh alike; more than two are each set against the rest."""

    svm_c: float = 1.0

    predicts_numbers: ClassVar[bool] = True
    rotation_invariant: ClassVar[bool] = True
    tunable: ClassVar[tuple[str, ...]] = ("svm_c",)

    def fit(self, train: Samples, labels: Array) -> Fitted:
        dual, intercept = self._solve(train.gram, labels)
        return Fitted(arrays={"weights": train.combine_rows(dual), "intercept": intercept})

    def score_labellings(self, train: Samples, labellings: Array, test: Samples) -> Array:
        kernel = test.kernel(train)
        solutions = (self._solve(train.gram, labels) for labels in labellings)
        return np.stack([kernel @ dual + intercept for dual, intercept in solutions])

    def cost(self, n_samples: int, n_features: int) -> float:
        return max(1, self.target.n_scores - 1) * (5e5 + 30.0 * n_samples**2)

    def _solve(self, gram: Array, labels: Array) -> tuple[Array, Array]:
        """Dual coefficients ``(rows, n_scores)`` and intercepts ``(n_scores,)``."""
        if self.target.numeric:
            mean, spread = labels.mean(), labels.std() or 1.0
            # In the features' own units, C = 1 interpolates, and the errors explode when there
            # are about as many features as rows. So C is for rows of unit mean square length.
            scale = np.trace(gram) / len(gram) or 1.0
            dual, intercept = self._machine(SVR, gram / scale, (labels - mean) / spread)
            return spread / scale * dual[:, None], np.array([mean + spread * intercept])
        binary = self.target.n_scores == 2
        duals, intercepts = [], []
        for positive in range(binary, self.target.n_scores):
            member = labels == positive
            weights = 0.5 / np.where(member, member.mean(), 1 - member.mean())
            dual, intercept = self._machine(SVC, gram, member, weights)
            duals.append(dual)
            intercepts.append(intercept * real_share(gram, member))
        sides = np.array([-0.5, 0.5]) if binary else 1.0
        return np.column_stack(duals) * sides, np.array(intercepts) * sides

    def _machine(
        self, kind: type, gram: Array, labels: Array, weights: Array | None = None
    ) -> tuple[Array, float]:
        machine = kind(kernel="precomputed", C=self.svm_c, max_iter=MAX_ITERATIONS, tol=1e-5)
        with (
            config_context(assume_finite=True, skip_parameter_validation=True),
            warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
        ):
            machine.fit(gram, labels, sample_weight=weights)
        dual = np.zeros(len(labels))
        dual[machine.support_] = machine.dual_coef_[0]
        return dual, float(machine.intercept_[0])
