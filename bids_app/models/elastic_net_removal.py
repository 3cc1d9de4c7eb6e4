"""The elastic net fitted again and again, each time without the features chosen so far."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bids_app.core.arrays import Array, ratio
from bids_app.core.learning import Fitted, Learner, Prediction
from bids_app.core.samples import Samples, Table
from bids_app.models.elastic_net_solver import remove_in_turn, unit_scales


@dataclass(frozen=True)
class Removal(Learner):
    """Its arrays give each feature's ``round``, from 1, and its weight in that round.

    Each round's scores are scaled to the labels' spread in training. It predicts as the first
    round does; the column ``rounds`` has every round's scores, ``(rows, rounds, 2)``: from all
    its features, and from those alone that ``subset`` flags, given the training rows' table.
    """

    active_voxels: int
    l2_weight: float
    subset: Callable[[Table], Array]

    def fit(self, train: Samples, labels: Array) -> Fitted:
        scales, centred = unit_scales(train.matrix), labels - labels.mean()
        rounds, weights = np.zeros(len(scales), dtype=int), np.zeros(len(scales))
        found = remove_in_turn(train.matrix, scales, centred, self.l2_weight, self.active_voxels)
        for number, solution in enumerate(found, 1):
            active, gain = (
                solution.active,
                ratio(centred.std(), (centred - solution.residual).std()),
            )
            rounds[active], weights[active] = number, gain * solution.weights * scales[active]
        both = np.stack([weights, weights * self.subset(train.table)])
        return Fitted({"mean": float(labels.mean())}, {"round": rounds, "round_weights": both})

    def predict(self, fitted: Fitted, samples: Samples) -> Prediction:
        rounds, both = fitted.arrays["round"], fitted.arrays["round_weights"]
        sums = [[np.bincount(rounds, row * own, 2)[1:] for own in both] for row in samples.matrix]
        scores = np.array(sums).mT
        return Prediction(fitted.params["mean"] + scores[:, 0, :1], columns={"rounds": scores})
