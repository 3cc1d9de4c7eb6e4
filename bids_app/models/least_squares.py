"""Unregularised regression, as a baseline."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from bids_app.core.arrays import Array, inner_products
from bids_app.core.learning import Fitted, LinearLearner
from bids_app.core.samples import Samples

#: Smaller eigenvalues, relative to the largest, are the rounding of float32 features.
RANK_TOLERANCE = 1e-10


@dataclass(frozen=True)
class LeastSquares(LinearLearner):
    """Of the weights that fit a number best, the shortest."""

    predicts_numbers: ClassVar[bool] = True

    def fit(self, train: Samples, labels: Array) -> Fitted:
        centred = (labels - labels.mean())[:, None]
        if train.n_features < len(train):
            columns = train.matrix.T
            weights = _inverse(inner_products(columns, columns)) @ (columns @ centred)
        else:
            weights = train.combine_rows(_inverse(train.gram) @ centred)
        return Fitted(arrays={"weights": weights, "intercept": labels.mean(keepdims=True)})


def _inverse(products: Array) -> Array:
    return np.linalg.pinv(products, rcond=RANK_TOLERANCE, hermitian=True)
