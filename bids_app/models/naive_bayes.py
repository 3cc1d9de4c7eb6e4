"""Gaussian naive Bayes."""

from dataclasses import dataclass

import numpy as np
from scipy.special import digamma

from bids_app.core.arrays import Array, chunks, one_hot
from bids_app.core.learning import Fitted, Learner, Prediction
from bids_app.core.samples import Samples

#: The corrections for estimating a variance hold from this many rows.
MIN_ROWS = 4
#: No variance counts as less than this share of the features' average. A voxel of a sparse map
#: that is zero throughout one class would otherwise outvote all the others.
VARIANCE_FLOOR = 0.05


def log_density_terms(features: Array, members: Array, floor: float) -> tuple[Array, Array, Array]:
    """Each class's log density as ``x**2 @ quadratic.T + x @ linear.T + constant``.

    ``members`` is ``(classes, rows)``, of zeros and ones. The estimate is the unbiased one: the
    plug-in density favours the larger class by an amount that grows with the features, which with
    voxels decides every case.
    """
    squares, counts = features**2, members.sum(axis=1, keepdims=True)
    shares = (members / counts).astype(features.dtype)
    used = squares.any(axis=0)
    means = shares @ features
    variances = np.maximum(shares @ squares - means**2, floor) + ~used
    n = counts.clip(MIN_ROWS)
    precisions = ((n - 3) / n).astype(features.dtype) * used / variances
    log_bias = digamma((n - 1) / 2) + np.log(2 / n)
    own = (np.log(variances) + means**2 * precisions).sum(axis=1, dtype=np.float64)
    constant = -0.5 * (own - used.sum() * (log_bias + 1 / n)[:, 0])
    return -0.5 * precisions, means * precisions, constant


def _floor(train: Samples) -> float:
    variances = np.einsum("ij,ij->j", train.matrix, train.matrix) / len(train)
    return VARIANCE_FLOOR * float(variances.sum()) / max(int(np.count_nonzero(variances)), 1)


def _log_densities(features: Array, quadratic: Array, linear: Array, constant: Array) -> Array:
    return (features**2 @ quadratic.T).astype(np.float64) + features @ linear.T + constant


@dataclass(frozen=True)
class NaiveBayes(Learner):
    def fit(self, train: Samples, labels: Array) -> Fitted:
        members = one_hot(labels, self.target.n_scores).T
        terms = log_density_terms(train.matrix, members, _floor(train))
        return Fitted(arrays=dict(zip(("quadratic", "linear", "constant"), terms, strict=True)))

    def predict(self, fitted: Fitted, samples: Samples) -> Prediction:
        scores = _log_densities(samples.matrix, **fitted.arrays)
        return Prediction(scores - scores.mean(axis=1, keepdims=True))

    def score_labellings(self, train: Samples, labellings: Array, test: Samples) -> Array:
        members = one_hot(labellings, self.target.n_scores).mT.reshape(-1, len(train))
        scores, floor = np.zeros((len(test), len(members))), _floor(train)
        for part in chunks(train.n_features, 2**18 // len(members)):
            terms = log_density_terms(train.matrix[:, part], members, floor)
            scores += _log_densities(test.matrix[:, part], *terms)
        by_labelling = scores.reshape(len(test), len(labellings), -1).swapaxes(0, 1)
        return by_labelling - by_labelling.mean(axis=2, keepdims=True)

    def cost(self, n_samples: int, n_features: int) -> float:
        return self.target.n_scores * n_features * (30 + 0.3 * n_samples)

    def weights(self, fitted: Fitted) -> Array:
        """The gradient of the scores at the training mean."""
        return fitted.arrays["linear"].T
