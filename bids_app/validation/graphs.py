"""Groups' graphs: penalties by held-out subjects' likelihood, and the edges that differ."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import product

import numpy as np

from bids_app.core.arrays import Array
from bids_app.core.parallel import SERIAL, Workers
from bids_app.core.samples import Target
from bids_app.models.graph_likelihood import log_likelihoods, mean_correlation
from bids_app.models.precision import Penalty, Solution, partial_correlations, sparse_precision
from bids_app.models.ranking import explained_shares, label_directions
from bids_app.validation.plan import Split

#: Duality gaps for each node: enough to rank penalties, and to settle which edges there are.
SEARCH_GAP, FINAL_GAP = 1e-4, 1e-7
#: The search doubles or halves a penalty at most this often, and while it gains this much a node.
MAX_DOUBLINGS, LEAST_GAIN = 7, 1e-5


def group_graph(correlations: Array, penalty: Penalty) -> Solution:
    """The graph of some subjects ``(subjects, d, d)``, who weigh alike."""
    mean = mean_correlation(correlations)
    return sparse_precision(mean, penalty, FINAL_GAP * len(mean))


def _held_out_fit(shared: tuple[Array, Penalty], item: tuple[Array, Array]) -> float:
    (correlations, penalty), (train, test) = shared, item
    mean = mean_correlation(correlations[train])
    precision = sparse_precision(mean, penalty, SEARCH_GAP * len(mean)).precision
    return float(log_likelihoods(precision, correlations[test]).sum())


@dataclass
class PenaltySearch:
    """Scores penalties by how well each group's graph fits its held-out subjects.

    One penalty serves all groups, so that their densities can be compared. ``tried`` keeps each
    score: the mean over subjects of the log density of a volume.
    """

    correlations: Array
    labels: Array
    splits: Sequence[Split]
    workers: Workers = SERIAL
    tried: dict[Penalty, float] = field(default_factory=dict)

    def score(self, penalty: Penalty) -> float:
        if penalty not in self.tried:
            rows = [
                (split.train[own[split.train]], split.test[own[split.test]])
                for split in self.splits
                for own in (self.labels == label for label in np.unique(self.labels))
            ]
            rows = [(train, test) for train, test in rows if len(train) and len(test)]
            fits = self.workers.map(_held_out_fit, (self.correlations, penalty), rows)
            self.tried[penalty] = sum(fits) / max(1, sum(len(test) for _, test in rows))
        return self.tried[penalty]

    def best(self, start: Penalty, rhos: Sequence[float], taus: Sequence[float]) -> Penalty:
        """The best of the given values. A penalty with none is searched for from ``start``."""
        grid = product(rhos or [float(start.rho)], taus or [start.tau])
        best = max((Penalty(rho, tau, start.p) for rho, tau in grid), key=self.score)
        least = LEAST_GAIN * self.correlations.shape[1]
        for _ in range(2 * MAX_DOUBLINGS):
            # The two penalties stand in for each other, so one may rise as the other falls.
            factors = [(1, 2), (1, 0.5), (2, 1), (0.5, 1), (0.5, 2), (2, 0.5)]
            nearby = [
                Penalty(best.rho * a, best.tau * b, start.p)
                for a, b in factors
                if (a == 1 or not rhos)
                and (b == 1 or not taus)
                and best.rho * a >= start.rho / 2**MAX_DOUBLINGS * (not rhos)
            ]
            better = next((p for p in nearby if self.score(p) > self.score(best) + least), None)
            if better is None:
                break
            best = better
        return best


def edge_influences(correlations: Array, precision: Array) -> Array:
    """How each subject moves each partial correlation of a graph, centred ``(subjects, pairs)``.

    This is the first-order change as the subject's correlations replace the mean. It is linear in
    the subjects, so comparing groups on it needs no new graph for each permutation.
    """
    mean, scale = mean_correlation(correlations), precision.diagonal() ** -0.5
    partial, pairs = partial_correlations(precision), np.triu_indices(len(mean), 1)
    scaled = (scale[:, None] * precision).astype(np.float32)
    influences = np.empty((len(correlations), len(pairs[0])), np.float32)
    for row, correlation in enumerate(correlations):
        change = scaled @ np.nan_to_num(correlation - mean).astype(np.float32) @ scaled.T
        own = change.diagonal()
        influences[row] = (change + partial * (own[:, None] + own) / 2)[pairs]
    return influences - influences.mean(axis=0)


def permutation_test(
    target: Target, features: Array, labellings: Array
) -> tuple[Array, Array, Array]:
    """Each feature's explained share, its p, and its p corrected by the largest share of all.

    The first of the ``labellings`` is the observed one.
    """
    every = explained_shares(features, label_directions(target, labellings))
    observed = next(every)
    bar, reached, largest = observed * (1 - 1e-4), np.ones(len(observed), np.int32), []
    for shares in every:
        reached += shares >= bar
        largest.append(shares.max())
    beyond = len(labellings) - np.searchsorted(np.sort(largest), bar)
    return observed.astype(float), reached / len(labellings), beyond / len(labellings)
