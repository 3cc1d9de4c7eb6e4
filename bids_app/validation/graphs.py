"""Groups' graphs: penalties by held-out subjects' likelihood, and the edges that differ."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from bids_app.core.arrays import Array
from bids_app.core.parallel import SERIAL, Workers
from bids_app.core.progress import track
from bids_app.core.samples import Target
from bids_app.models.graph_likelihood import fit_graph, log_likelihoods, mean_correlation
from bids_app.models.precision import Penalty, partial_correlations
from bids_app.models.ranking import explained_shares, label_directions
from bids_app.validation.plan import Split

#: Duality gaps for each node: enough to rank penalties, and to settle which edges there are.
SEARCH_GAP, FINAL_GAP = 2e-4, 1e-6
#: Penalties are searched in steps of this factor, and at most this many in one direction.
STEP, MAX_STEPS = 2**0.5, 10
#: A step must gain this much log likelihood for each node.
LEAST_GAIN = 2e-5


@dataclass(frozen=True)
class Merit:
    """Held-out subjects' mean log density of a volume, and the mean edges of the folds' graphs."""

    log_likelihood: float
    edges: float


def _held_out_fit(shared: tuple[Array, Penalty], item: tuple[Array, Array]) -> tuple[float, float]:
    (correlations, penalty), (train, test) = shared, item
    precision = fit_graph(correlations[train], penalty, SEARCH_GAP).precision
    edges = (np.count_nonzero(precision) - len(precision)) / 2
    return log_likelihoods(precision, correlations[test]).sum(), edges


@dataclass
class PenaltySearch:
    """Chooses penalties by how well each group's graph fits its held-out subjects.

    One penalty serves all groups, so that their densities can be compared.
    """

    correlations: Array
    labels: Array
    splits: Sequence[Split]
    workers: Workers = SERIAL
    tried: dict[Penalty, Merit] = field(default_factory=dict)

    def score(self, penalty: Penalty) -> float:
        if penalty not in self.tried:
            rows = [
                (split.train[own[split.train]], split.test[own[split.test]])
                for split in self.splits
                for own in (self.labels == label for label in np.unique(self.labels))
            ]
            rows = [(train, test) for train, test in rows if len(train) and len(test)]
            fits = self.workers.map(_held_out_fit, (self.correlations, penalty), rows)
            what = f"Graphs with the penalties {penalty.rho:.2g} and {penalty.tau:.2g}"
            total, edges = np.sum(list(track(fits, len(rows), what)), axis=0).tolist()
            subjects = sum(len(test) for _, test in rows)
            self.tried[penalty] = Merit(total / subjects, edges / len(rows))
        return self.tried[penalty].log_likelihood

    def lasso(self, start: float, rhos: Sequence[float] = ()) -> Penalty:
        """The most likely of ``rhos``, or else the peak that is climbed from ``start``."""
        if rhos:
            return max(map(Penalty, rhos), key=self.score)
        least, place = LEAST_GAIN * self.correlations.shape[1], 0

        def at(steps: int) -> Penalty:
            return Penalty(start * STEP**steps)

        for stride in (2, -2, 1, -1):
            while abs(place + stride) <= MAX_STEPS:
                if self.score(at(place + stride)) <= self.score(at(place)) + least:
                    break
                place += stride
        return at(place)

    def selection(
        self, lasso: Penalty, p: float, rhos: Sequence[float] = (), taus: Sequence[float] = ()
    ) -> Penalty:
        """The most likely penalty with ``tau`` among those that give fewer edges than ``lasso``.

        Likelihood alone would use tau as a ridge, and keep every node with many faint edges. If no
        penalty gives fewer edges, it is the most likely of all.
        """
        tried, bar = [], self.score(lasso)
        for rho in rhos or (lasso.rho, lasso.rho / STEP, lasso.rho / 2):
            # Chance gives a row of correlations a dual norm that grows like this with the nodes.
            first = float(lasso.rho) * self.correlations.shape[1] ** (1 - 1 / p) / 16
            before = bar
            for tau in taus or [first * STEP**step for step in range(MAX_STEPS)]:
                tried.append(Penalty(rho, tau, p))
                if (score := self.score(tried[-1])) < min(before, bar) and tau > first and not taus:
                    break
                before = score
        most = self.tried[lasso].edges
        return max([one for one in tried if self.tried[one].edges < most] or tried, key=self.score)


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
