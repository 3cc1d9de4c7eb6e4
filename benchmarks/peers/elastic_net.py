"""The elastic net by scikit-learn, celer and skglm, with the search that a careful user writes."""

from dataclasses import dataclass
from importlib import import_module

import numpy as np

MODULES = {"scikit-learn": "sklearn.linear_model", "celer": "celer", "skglm": "skglm"}
MAX_FITS = 60


@dataclass(frozen=True)
class Peer:
    """A library at one of its own tolerances, on columns of unit length in Fortran order."""

    name: str
    tolerance: float
    l2: float

    def _estimator(self):
        kind = import_module(MODULES[self.name]).ElasticNet
        own = {"copy_X": False, "max_iter": 100_000} if self.name == "scikit-learn" else {}
        return kind(tol=self.tolerance, fit_intercept=False, warm_start=True, **own)

    def fit(self, x, y, l1, estimator=None):
        estimator = estimator or self._estimator()
        alpha, share = (l1 / 2 + self.l2) / len(y), l1 / (l1 + 2 * self.l2)
        unchecked = {"check_input": False} if self.name == "scikit-learn" else {}
        return estimator.set_params(alpha=alpha, l1_ratio=share).fit(x, y, **unchecked).coef_

    def search(self, x, y, count, l1=None):
        """Weights with ``count`` active, and their l1: warm-started secant steps in logarithms."""
        estimator, top = self._estimator(), 2 * np.abs(y @ x).max()
        l1, low, high, last, slope = l1 or top / 4, 0.0, top, None, -1.5
        for _ in range(MAX_FITS):
            weights = self.fit(x, y, l1, estimator)
            if (active := np.count_nonzero(weights)) == count:
                break
            low, high = (l1, high) if active > count else (low, l1)
            if last and active and abs(active - last[1]) > 10:
                slope = min(np.log(active / last[1]) / np.log(l1 / last[0]), -0.2)
            last = (l1, active) if active else None
            l1 *= (count / max(active, 1)) ** (1 / slope)
            l1 = l1 if low < l1 < high else (low + high) / 2
        return weights, l1
