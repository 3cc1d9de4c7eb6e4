"""Classifiers by the likelihood of features, or of time series, under each class's graph."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from bids_app.core.arrays import Array, one_hot, reciprocal
from bids_app.core.errors import UsageError
from bids_app.core.findings import Findings, MetricsSection
from bids_app.core.learning import Fitted, Learner, Prediction
from bids_app.core.linalg import log_determinant
from bids_app.core.samples import Samples
from bids_app.models.covariates import (
    class_averaging,
    covered_regions,
    is_adjusted,
    mean_where_known,
    present_regions,
    removed_basis,
)
from bids_app.models.graphical.solver import (
    MAX_ITERATIONS,
    Penalty,
    Solution,
    default_penalty,
    rough_precision,
    sparse_precision,
)
from bids_app.models.top_k.solver import orthonormal

MAX_FEATURES = 2000
#: The duality gap for each variable at which a classifier's scores have settled.
GAP_PER_VARIABLE = 1e-4
#: The same for groups' graphs, whose likelihoods differ little. The row penalty is too slow for it.
GAP_PER_REGION = 1e-6
#: The squared move for each node at which a rough graph's scores have settled, and the same for
#: the graph that starts the others.
SETTLED, START_SETTLED = 2e-3, 5e-4
#: A larger penalty leaves the groups' graphs so alike that rough ones cannot tell them apart.
LARGEST_ROUGH_PENALTY = 0.1
#: A class that is this much larger than the smallest leaves its surplus out, to save a fit.
SURPLUS = 0.1
#: Correlations are shrunk this far, so that near copies of a region cannot dominate the likelihood.
SHRINKAGE = 0.01


def equal_subsets(labels: Array, n_classes: int) -> Iterator[tuple[int, Array, float]]:
    """Cover each class with subsets as large as the smallest: class, rows, and weight.

    A density fitted to more rows fits any new row better, so it would win for its size alone.
    The mean log density over subsets of one size has no such lead.
    """
    size = np.bincount(labels, minlength=n_classes).min()
    order = np.random.default_rng(0).permutation(len(labels))
    for label in range(n_classes):
        rows = order[labels[order] == label]
        count = int(np.ceil(len(rows) / size - SURPLUS))
        for start in np.arange(count) * len(rows) // count:
            yield label, rows.take(range(start, start + size), mode="wrap"), 1 / count


def fit_gmrf(
    rows: Array, rho: float, ridge: float, tol: float, max_iter: int = MAX_ITERATIONS
) -> tuple[Array, Solution]:
    """The mean and sparse precision of rows ``(n, d)``. ``ridge`` is added to the variances."""
    mean = rows.mean(axis=0)
    centred = rows - mean
    covariance = centred.T @ centred / len(rows) + ridge * np.eye(len(mean))
    return mean, sparse_precision(covariance, Penalty(rho), tol, max_iter)


def _fit_separate(features: Array, labels: Array, rho: float) -> tuple[dict[str, Array], bool]:
    """The terms of each class's log density, and whether all precision matrices converged."""
    n_classes, size = labels.max() + 1, features.shape[1]
    precisions, linear = np.zeros((n_classes, size, size)), np.zeros((n_classes, size))
    constant, converged = np.zeros(n_classes), True
    for label, rows, weight in equal_subsets(labels, n_classes):
        mean, solution = fit_gmrf(features[rows], rho, rho, GAP_PER_VARIABLE * size)
        potential = solution.precision @ mean
        precisions[label] += weight * solution.precision
        linear[label] += weight * potential
        constant[label] += weight * (log_determinant(solution.precision) - mean @ potential) / 2
        converged &= solution.converged
    return {"precisions": precisions, "linear": linear, "constant": constant}, converged


def _fit_pooled(
    features: Array, labels: Array, rho: float, removed: Array
) -> tuple[dict[str, Array], bool]:
    """As ``_fit_separate`` with one precision matrix, after ``removed`` was regressed out."""
    averaging = class_averaging(labels, labels.max() + 1, removed)
    explained = np.vstack([removed.T, orthonormal(averaging[1:])])
    within = features - explained.T @ (explained @ features)
    solution = fit_gmrf(within, rho, rho, GAP_PER_VARIABLE * features.shape[1])[1]
    means = averaging @ features
    linear = means @ solution.precision
    # A noisier mean lies further from every new row, which must not count against its class.
    noise = np.vdot(within @ solution.precision, within) / max(len(labels) - len(explained), 1)
    constant = (noise * (averaging**2).sum(axis=1) - np.vecdot(linear, means)) / 2
    precisions = np.array([solution.precision] * len(means))
    return {"precisions": precisions, "linear": linear, "constant": constant}, solution.converged


def convergence_findings(fits: Sequence[Fitted]) -> Findings:
    """A warning if any of these fits has the param ``converged`` false."""
    if all(fit.params["converged"] for fit in fits):
        return Findings()
    return Findings(warnings=["A precision matrix did not converge. Raise its penalty."])


@dataclass(frozen=True)
class Gmrf(Learner):
    """A Gaussian Markov random field for each class, on features scaled to unit variance.

    Scores are log densities. The penalty also covers the diagonal, so a feature that is constant
    within a class cannot decide alone. With adjusted features, classes share one precision matrix.
    """

    gmrf_penalty: float | None = None

    tunable = ("gmrf_penalty",)
    automatic_top_k = (300, 100)

    def fit(self, train: Samples, labels: Array) -> Fitted:
        size = train.n_features
        if size > MAX_FEATURES:
            raise UsageError(f"--model gmrf takes at most {MAX_FEATURES} features. Lower --top-k.")
        features = train.matrix.astype(float)
        scale = reciprocal(features.std(axis=0))
        features *= scale
        rho = self.gmrf_penalty or default_penalty(size, np.bincount(labels).min())
        if is_adjusted(train):
            terms, converged = _fit_pooled(features, labels, rho, removed_basis(train))
        else:
            terms, converged = _fit_separate(features, labels, rho)
        return Fitted({"penalty": rho, "converged": converged}, {"scale": scale, **terms})

    def predict(self, fitted: Fitted, samples: Samples) -> Prediction:
        arrays = fitted.arrays
        features = samples.matrix * arrays["scale"]
        quadratic = ((features @ arrays["precisions"]) * features).sum(axis=2).T
        scores = features @ arrays["linear"].T + arrays["constant"] - quadratic / 2
        return Prediction(scores - scores.mean(axis=1, keepdims=True))

    def cost(self, n_samples: int, n_features: int) -> float:
        per_class = 1e6 + 500 * n_features**2 + n_features**3
        return (self.target.n_scores + 1) * per_class + 20 * n_features

    def explain(
        self, fitted: Fitted, folds: Sequence[Fitted], train: Samples, labels: Array
    ) -> Findings:
        findings, size = convergence_findings([fitted, *folds]), train.n_features
        edges = (np.count_nonzero(fitted.arrays["precisions"], axis=(1, 2)) - size) // 2
        by_class = dict(zip(self.target.classes, edges.tolist(), strict=True))
        findings.record(GmrfFit(size, fitted.params["penalty"], by_class))
        if is_adjusted(train):
            findings.summary.append(
                "The classes share one precision matrix, as adjusting the features leaves their "
                "variances confounded."
            )
        return findings


def common_regions(correlations: Array) -> tuple[Array, Array]:
    """The regions that most of ``(subjects, d, d)`` have, and the correlations between those."""
    regions = covered_regions(correlations)
    return regions, _submatrices(correlations, regions)


def _submatrices(correlations: Array, regions: Array) -> Array:
    whole = len(regions) == correlations.shape[1]
    return correlations if whole else correlations[:, regions[:, None], regions]


def mean_correlation(correlations: Array) -> Array:
    """The mean of ``(subjects, d, d)``, made a correlation matrix again if some lack regions."""
    if present_regions(correlations).all():
        return correlations.mean(axis=0).astype(float)
    mean = mean_where_known(correlations)
    np.fill_diagonal(mean, 1)
    deficit = max(0.0, -np.linalg.eigvalsh(mean)[0])
    return (mean + deficit * np.eye(len(mean))) / (1 + deficit)


def _shrunk_mean(correlations: Array) -> Array:
    shrunk = (1 - SHRINKAGE) * mean_correlation(correlations)
    shrunk.flat[:: len(shrunk) + 1] += SHRINKAGE
    return shrunk


def _common_start(correlations: Array, penalty: Penalty) -> Array | None:
    """Every class's graph starts from that of all training rows, which no label has a part in."""
    if penalty.tau:  # Its solver finds a start of its own.
        return None
    return rough_precision(_shrunk_mean(correlations), float(penalty.rho), START_SETTLED)[1]


def fit_graph(
    correlations: Array, penalty: Penalty, gap_per_node: float, start: Array | None = None
) -> Solution:
    """The sparse precision of the unweighted mean of correlations ``(subjects, d, d)``."""
    shrunk = _shrunk_mean(correlations)
    return sparse_precision(shrunk, penalty, gap_per_node * len(shrunk), start=start)


def _class_graph(correlations: Array, penalty: Penalty, start: Array | None) -> Solution:
    gap = GAP_PER_VARIABLE if penalty.tau else GAP_PER_REGION
    return fit_graph(correlations, penalty, gap, start)


def _scoring_graph(correlations: Array, penalty: Penalty, start: Array | None) -> Array:
    """Scores need no exact zeros, so at the usual penalties a ``rough_precision`` will do."""
    if penalty.tau or penalty.rho > LARGEST_ROUGH_PENALTY:
        return _class_graph(correlations, penalty, start).precision
    return rough_precision(_shrunk_mean(correlations), float(penalty.rho), SETTLED, start)[0]


def log_likelihoods(precision: Array, correlations: Array) -> Array:
    """Each subject's mean log density of a volume, from correlations ``(subjects, d, d)``.

    Regions that a subject lacks are integrated out.
    """
    present = present_regions(correlations)
    # Converting float32 correlations would take longer than the products.
    by_region = np.vecdot(correlations, precision.astype(correlations.dtype, copy=False))
    fits = log_determinant(precision) - by_region.sum(axis=1, dtype=float)
    for row in np.flatnonzero(~present.all(axis=1)):
        has, lacks = present[row], ~present[row]
        across = precision[lacks][:, has]
        correction = across.T @ np.linalg.solve(precision[lacks][:, lacks], across)
        marginal, observed = precision[has][:, has] - correction, correlations[row][has][:, has]
        fits[row] = np.linalg.slogdet(marginal)[1] - np.vdot(marginal, observed)
    return (fits - present.sum(axis=1) * np.log(2 * np.pi)) / 2


def _class_scores(precisions: Iterable[Array], shares: Array, correlations: Array) -> Array:
    """Centred scores ``(subjects, classes)``, from the graphs' ``shares`` ``(graphs, classes)``."""
    scores = np.transpose([log_likelihoods(graph, correlations) for graph in precisions]) @ shares
    return scores - scores.mean(axis=1, keepdims=True)


@dataclass(frozen=True)
class GraphLikelihood(Learner):
    """A graph for each class. Scores are log densities per volume, whatever a scan's length."""

    graph_penalty: float | None = None
    selection_penalty: float = 0.0
    selection_norm: str = "2"

    input_kind = "covariance"
    tunable = ("graph_penalty", "selection_penalty")

    def fit(self, train: Samples, labels: Array) -> Fitted:
        (block,) = train.blocks.values()
        regions, correlations = common_regions(block.values)
        penalty = self._penalty(block.per_row["volumes"], len(regions), labels)
        start = _common_start(correlations, penalty)
        subsets, shares = self._subsets(labels)
        graphs = [_class_graph(correlations[rows], penalty, start) for rows in subsets]
        precisions = np.array([graph.precision for graph in graphs])
        return Fitted(
            {"penalty": penalty.rho, "converged": all(graph.converged for graph in graphs)},
            {"regions": regions, "precisions": precisions, "shares": shares},
        )

    def predict(self, fitted: Fitted, samples: Samples) -> Prediction:
        (block,), arrays = samples.blocks.values(), fitted.arrays
        correlations = _submatrices(block.values, arrays["regions"])
        return Prediction(_class_scores(arrays["precisions"], arrays["shares"], correlations))

    def score_permutations(self, train: Samples, permuted_labels: Array, test: Samples) -> Array:
        return self._scores(train, permuted_labels, np.ones(permuted_labels.shape, bool), test)

    def score_subsets(self, samples: Samples, labels: Array, subsets: Array) -> Array:
        """See ``validation.nested.FitsSubsets``. The fits share their start."""
        return self._scores(samples, np.broadcast_to(labels, subsets.shape), subsets, samples)

    def _scores(self, train: Samples, label_sets: Array, in_use: Array, test: Samples) -> Array:
        """Scores ``(L, test rows, classes)``, each from a fit to the rows flagged in ``in_use``."""
        (block,), (of_test,) = train.blocks.values(), test.blocks.values()
        regions, correlations = common_regions(block.values)
        tested, scores = _submatrices(of_test.values, regions), []
        start_for = cache(partial(_common_start, correlations))
        for labels, rows in zip(label_sets, map(np.flatnonzero, in_use), strict=True):
            penalty = self._penalty(block.per_row["volumes"][rows], len(regions), labels[rows])
            subsets, shares = self._subsets(labels[rows])
            start = start_for(penalty)
            graphs = [_scoring_graph(correlations[rows[own]], penalty, start) for own in subsets]
            scores.append(_class_scores(graphs, shares, tested))
        return np.stack(scores)

    def _penalty(self, volumes: Array, n_regions: int, labels: Array) -> Penalty:
        of_smallest_class = volumes.mean() * np.bincount(labels).min()
        rho = self.graph_penalty or default_penalty(n_regions, of_smallest_class)
        return Penalty(rho, self.selection_penalty, float(self.selection_norm))

    def _subsets(self, labels: Array) -> tuple[Sequence[Array], Array]:
        """The rows of each graph, and its share in each class's score ``(graphs, classes)``."""
        classes, subsets, weights = zip(*equal_subsets(labels, self.target.n_scores), strict=True)
        members = one_hot(np.array(classes), self.target.n_scores)
        return subsets, members * np.array(weights)[:, None]

    def cost(self, n_samples: int, n_features: int) -> float:
        size = np.sqrt(2 * n_features)
        return (self.target.n_scores + 1) * (2e6 + (1500 + n_samples) * size**2 + 2 * size**3)

    def explain(
        self, fitted: Fitted, folds: Sequence[Fitted], train: Samples, labels: Array
    ) -> Findings:
        findings = convergence_findings([fitted, *folds])
        findings.record(GraphLikelihoodFit(len(fitted.arrays["regions"]), fitted.params["penalty"]))
        return findings


@dataclass(frozen=True)
class GmrfFit(MetricsSection):
    key = "gmrf"
    n_features: int
    penalty: float
    edges: dict[str, int]


@dataclass(frozen=True)
class GraphLikelihoodFit(MetricsSection):
    key = "graph_likelihood"
    n_regions: int
    penalty: float
