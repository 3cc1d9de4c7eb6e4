"""Thresholds on the score of two classes, each for a chosen specificity."""

import numpy as np

from bids_app.core.arrays import Array
from bids_app.core.samples import Samples

#: In per cent.
SPECIFICITIES = (80, 90)
#: A threshold is the mean of two that lie this far either side of its rank. At a whole rank it
#: would otherwise be one subject's own score, which a saved model must not hold.
BLUR = np.array([-0.25, 0.25])


def fit_thresholds(held_out: Array, labels: Array, train: Samples) -> dict[str, dict[str, float]]:
    """The entry ``thresholds`` of ``Fitted.params``, or none unless there are two classes.

    ``held_out`` ``(rows, n_scores)`` are the training rows' scores when their unit is left out.
    A new negative falls below the k-th smallest of n with probability k / (n + 1), so the rank is
    the specificity times n + 1. With too few independent negatives to have that rank, there is no
    threshold: it takes 6 for 80%, and 12 for 90%.
    """
    if held_out.shape[1] != 2:
        return {}
    negative = labels == 0
    scores = np.sort(held_out[negative, 1] - held_out[negative, 0])
    n, n_units = len(scores), len(set(train.table["unit"][negative].tolist()))
    thresholds = {
        str(percent): float(np.interp(percent / 100 * (n + 1) - 1 + BLUR, range(n), scores).mean())
        for percent in SPECIFICITIES
        if percent / 100 * (n_units + 1) + BLUR[1] <= n_units
    }
    return {"thresholds": thresholds}
