"""Choosing the penalties of the groups' graphs, and testing which of their edges differ."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain

import numpy as np

from bids_app.core.arrays import Array
from bids_app.core.parallel import SERIAL, Workers
from bids_app.core.samples import Target
from bids_app.models.graphical.learners import fit_graph, log_likelihoods, mean_correlation
from bids_app.models.graphical.solver import Penalty, Solution, partial_correlations
from bids_app.models.top_k.solver import explained_shares, inverse_squares, label_directions
from bids_app.validation.cross_validation import cross_predict
from bids_app.validation.metrics import Scores
from bids_app.validation.permutation import FeatureTests, max_statistic_test
from bids_app.validation.splits import Split

#: Duality gaps for each node: enough to rank penalties, and to settle which edges there are.
SEARCH_GAP, FINAL_GAP = 2e-4, 1e-6
#: Penalties are searched in steps of this factor, and at most this many in one direction.
STEP, MAX_STEPS = 2**0.5, 10
#: A step must gain this much log likelihood for each node.
LEAST_GAIN = 2e-5
#: The least tau that gives a sparser graph is found to within this factor.
TAU_PRECISION = 1.1


def _held_out_fit(correlations: Array, penalty: Penalty, split: Split) -> Scores:
    """Held-out log likelihoods. The penalty, sized for the whole group, grows with the noise."""
    train, test = split.train, split.test
    noise = np.sqrt(1 + len(test) / len(train))
    penalty = replace(penalty, rho=penalty.rho * noise, tau=penalty.tau * noise)
    precision = fit_graph(correlations[train], penalty, SEARCH_GAP).precision
    return Scores(log_likelihoods(precision, correlations[test])[:, None])


def _graph_of_rows(shared: tuple[Array, Penalty], rows: Array) -> Solution:
    correlations, penalty = shared
    return fit_graph(correlations[rows], penalty, FINAL_GAP)


@dataclass
class PenaltySearch:
    """Chooses penalties by how well each group's graph fits its held-out subjects.

    One penalty serves all groups, so that their densities can be compared. ``tried``,
    ``counted`` and ``solved`` cache ``score``, ``edges`` and ``graphs``.
    """

    correlations: Array
    labels: Array
    splits: Sequence[Split]
    workers: Workers = SERIAL
    tried: dict[Penalty, float] = field(default_factory=dict)
    counted: dict[Penalty, float] = field(default_factory=dict)
    solved: dict[Penalty, list[Solution]] = field(default_factory=dict)

    @property
    def _groups(self) -> list[Array]:
        return [self.labels == label for label in np.unique(self.labels)]

    @cached_property
    def _splits_within_groups(self) -> list[Split]:
        within = (
            replace(split, train=split.train[mask[split.train]], test=split.test[mask[split.test]])
            for split in self.splits
            for mask in self._groups
        )
        return [split for split in within if len(split.train) and len(split.test)]

    def graphs(self, penalty: Penalty) -> list[Solution]:
        """Each group's graph, from all its subjects."""
        if penalty not in self.solved:
            shared = (self.correlations, penalty)
            self.solved[penalty] = list(self.workers.map(_graph_of_rows, shared, self._groups))
        return self.solved[penalty]

    def edges(self, penalty: Penalty) -> float:
        """The mean number of edges of the groups' graphs."""
        if penalty not in self.counted:
            entries = [np.count_nonzero(graph.precision) for graph in self.graphs(penalty)]
            self.counted[penalty] = float(np.mean(entries) - self.correlations.shape[1]) / 2
        return self.counted[penalty]

    def score(self, penalty: Penalty) -> float:
        """Held-out subjects' mean log density of a volume."""
        if penalty not in self.tried:
            splits = self._splits_within_groups
            fit = partial(_held_out_fit, self.correlations, penalty)
            title = f"Graphs with the penalties {penalty.rho:.2g} and {penalty.tau:.2g}"
            densities = cross_predict(fit, splits, len(self.labels), self.workers, title)
            n_scored = sum(len(split.test) for split in splits)
            self.tried[penalty] = float(densities.values.sum()) / n_scored
        return self.tried[penalty]

    def lasso(self, start: float, rhos: Sequence[float] = ()) -> Penalty:
        """The best-scoring l1 penalty: among ``rhos``, or by hill climbing from ``start``."""
        if rhos:
            return max(map(Penalty, rhos), key=self.score)
        min_gain, position = LEAST_GAIN * self.correlations.shape[1], 0

        def at(steps: int) -> Penalty:
            return Penalty(start * STEP**steps)

        for stride in (2, -2, 1, -1):
            while abs(position + stride) <= MAX_STEPS:
                if self.score(at(position + stride)) <= self.score(at(position)) + min_gain:
                    break
                position += stride
        return at(position)

    def selection(
        self, lasso: Penalty, p: float, rhos: Sequence[float] = (), taus: Sequence[float] = ()
    ) -> Penalty:
        """The most likely penalty with ``tau`` among those that give fewer edges than ``lasso``.

        Likelihood alone would use tau as a ridge, and keep every node with many faint edges. If no
        penalty that is tried gives fewer edges, it is the most likely of them.
        """

        def preference(penalty: Penalty) -> tuple[bool, float]:
            return self.edges(penalty) < self.edges(lasso), self.score(penalty)

        grid = sorted(rhos, reverse=True) or [float(lasso.rho) / STEP**step for step in range(3)]
        if taus:
            return max((Penalty(rho, tau, p) for rho in grid for tau in taus), key=preference)
        # Chance gives a row of correlations a dual norm that grows like this with the nodes.
        first = float(lasso.rho) * self.correlations.shape[1] ** (1 - 1 / p) / 16
        candidates: list[Penalty] = []
        for rho in grid:
            candidates.append(self._best_tau(Penalty(rho, first, p), lasso))
            if not rhos and preference(candidates[-1]) < max(map(preference, candidates)):
                break
        return max(candidates, key=preference)

    def _best_tau(self, start: Penalty, lasso: Penalty) -> Penalty:
        """Raise tau until there are fewer edges than ``lasso`` has, and on while that is likelier.

        Nuisance nodes go within a narrow range of tau, past which it only shrinks the true edges.
        Steps would overshoot that range, so it is bisected. Where no node is a nuisance, the
        likelihood falls below the lasso's while the graph is still dense, and the search ends.
        """
        low = high = start
        while self.edges(high) >= max(self.edges(lasso), 1):
            if high != low and self.score(high) < min(self.score(low), self.score(lasso)):
                return low
            low, high = high, replace(high, tau=2 * high.tau)
        while high.tau / low.tau > TAU_PRECISION:
            middle = replace(high, tau=(low.tau * high.tau) ** 0.5)
            low, high = (low, middle) if self.edges(middle) < self.edges(lasso) else (middle, high)
        min_gain = LEAST_GAIN * self.correlations.shape[1]
        while self.score(replace(high, tau=high.tau * STEP)) > self.score(high) + min_gain:
            high = replace(high, tau=high.tau * STEP)
        return high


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
        diagonal = change.diagonal()
        influences[row] = (change + partial * (diagonal[:, None] + diagonal) / 2)[pairs]
    return influences - influences.mean(axis=0)


def compare_edges(target: Target, influences: Array, permuted_labels: Array) -> FeatureTests:
    """Test the share of each pair's variance that the labels explain."""
    directions, inverse = label_directions(target, permuted_labels), inverse_squares(influences)

    def shares_of(batch: range) -> Iterator[Array]:
        return chain.from_iterable(explained_shares(influences, inverse, directions[batch]))

    return max_statistic_test(shares_of, len(directions) - 1)
