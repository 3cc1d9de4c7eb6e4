"""The elastic net as a learner, set by its number of active features and its l2 weight."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse

from bids_app.core.arrays import Array, one_hot, reciprocal, safe_divide
from bids_app.core.findings import Findings, MetricsSection, ResultMap
from bids_app.core.learning import Fitted, Learner, LinearLearner, Prediction
from bids_app.core.samples import Samples, Table
from bids_app.models.covariates import removed_basis
from bids_app.models.elastic_net.approximate import (
    Layouts,
    approximate_elastic_net,
    can_approximate,
)
from bids_app.models.elastic_net.solver import (
    Solution,
    default_n_active,
    remove_in_turn,
    solve_elastic_net,
    subset_scales,
    too_few_active,
    unit_scales,
)

#: A fold's fits follow each other. Only the last fold's layouts are kept, as they are large.
_LAYOUTS: WeakKeyDictionary[Samples, Layouts] = WeakKeyDictionary()


def _layouts(train: Samples) -> Layouts:
    if train not in _LAYOUTS:
        _LAYOUTS.clear()
        _LAYOUTS[train] = Layouts(train.matrix)
    return _LAYOUTS[train]


@dataclass(frozen=True)
class SparseScores:
    """Linear functions of few features each: ``weights`` ``(functions, features)`` in the features'
    units, and ``intercepts`` ``(label sets, functions of each)``."""

    weights: sparse.csr_array
    intercepts: Array

    def sums(self, matrix: Array) -> Array:
        """Without the intercepts, ``(label sets, rows, functions of each)``."""
        # A row stays in the CPU cache. A product with the whole matrix would first transpose it.
        weights = self.weights.astype(matrix.dtype)
        by_row = np.array([weights @ row for row in matrix], float)
        return by_row.reshape(len(matrix), *self.intercepts.shape).swapaxes(0, 1)


def selection_share(folds: Sequence[Fitted], n_features: int) -> Array:
    """For each feature, the share of these fits that chose it."""
    chosen = np.concatenate([fold.details["active"] for fold in folds])
    return np.bincount(chosen, minlength=n_features) / len(folds)


@dataclass(frozen=True)
class ElasticNet(LinearLearner):
    """The elastic net on features scaled to unit length. Classes are regressed one-vs-rest."""

    active_voxels: int | None = None
    l2_weight: float = 2.0

    predicts_numbers = True
    needs_shrinking = True
    tunable = ("active_voxels", "l2_weight")

    def fit(self, train: Samples, labels: Array) -> Fitted:
        solved = self._solve(train, labels[None], exact=True)
        weights, (intercept,) = solved.weights.toarray().T, solved.intercepts
        fewest = int(np.diff(solved.weights.indptr).min())
        active = np.flatnonzero(weights.any(axis=1))
        return Fitted(
            {"active": len(active), "l2_weight": self.l2_weight},
            {
                "weights": self.target.as_scores(weights),
                "intercept": self.target.as_scores(intercept),
            },
            details={"active": active, "fewest": fewest},
        )

    def score_permutations(self, train: Samples, permuted_labels: Array, test: Samples) -> Array:
        solved = self._solve(train, permuted_labels)
        return self.target.as_scores(solved.sums(test.matrix) + solved.intercepts[:, None])

    def score_subsets(self, samples: Samples, labels: Array, subsets: Array) -> Array:
        """See ``validation.nested.FitsSubsets``. The fits share each pass over the features."""
        solved = self._solve(samples, np.broadcast_to(labels, subsets.shape), subsets)
        sums = solved.sums(samples.matrix)
        centred = sums - sums.mean(axis=1, keepdims=True, where=subsets[..., None])
        return self.target.as_scores(centred + solved.intercepts[:, None])

    def cost(self, n_samples: int, n_features: int) -> float:
        count = min(self.count(n_features), n_features)
        solve = 0.15 * n_samples * count * min(n_samples, count)
        n_fits = self.target.n_scores if self.target.n_scores > 2 else 1
        return n_fits * (1.5e6 + 0.3 * n_samples * n_features + solve)

    def explain(
        self, fitted: Fitted, folds: Sequence[Fitted], train: Samples, labels: Array
    ) -> Findings:
        active, l2_weight = fitted.params["active"], fitted.params["l2_weight"]
        findings = Findings(ElasticNetFit(active, l2_weight).as_metrics())
        findings.summary.append(f"The elastic net kept {active} of {train.n_features} features.")
        asked = self.count(train.n_features)
        fewest = min(one.details["fewest"] for one in (fitted, *folds))
        if too_few_active(fewest, asked, unit_scales(train.matrix)):
            findings.warnings.append(
                f"The elastic net was to keep {asked} features, and a fit kept only {fewest}. Near "
                "the lasso it holds little more than one for each sample: raise --l2-weight, or "
                "lower --active-voxels."
            )
        # Components that each fold learns for itself cannot be counted across folds.
        if not folds or any(block.learned_columns for block in train.blocks.values()):
            return findings
        share = selection_share(folds, train.n_features)
        findings.record(ElasticNetFit(active, l2_weight, int((share == 1).sum())))
        meaning = "The share of the folds in which the elastic net chose this feature."
        for name, values in train.by_block(share).items():
            findings.maps.append(
                ResultMap("selection", name, values, train.blocks[name].columns, meaning)
            )
        return findings

    def count(self, n_features: int) -> int:
        return self.active_voxels or default_n_active(n_features)

    def _solve(
        self,
        train: Samples,
        permuted_labels: Array,
        subsets: Array | None = None,
        exact: bool = False,
    ) -> SparseScores:
        """For each label set, its scores: of the number, of the second class, or of each class.
        With flags ``subsets``, each is fitted to its own rows, and takes features centred on those.
        Unless ``exact``, only the scores are to be used."""
        matrix, n_scores, numeric = train.matrix, self.target.n_scores, self.target.numeric
        targets = permuted_labels[:, None].astype(np.float64)
        if not numeric:
            members = one_hot(permuted_labels, n_scores).mT
            targets = members[:, 1:] if n_scores == 2 else members
        flat, width = targets.reshape(-1, len(train)), targets.shape[1]
        layouts = _layouts(train)
        if subsets is None:
            scales, rows = layouts.unit_scales, np.ones(flat.shape, dtype=bool)
        else:
            scales = subset_scales(matrix, subsets).repeat(width, axis=0)
            rows = subsets = subsets.repeat(width, axis=0)
        means = flat.mean(axis=1, where=rows)
        centred, count = flat - means[:, None], self.count(train.n_features)
        l2, solve = self.l2_weight, partial(solve_elastic_net, matrix)
        if not exact and can_approximate(len(train), scales, l2, count):
            solve = partial(approximate_elastic_net, layouts)
        solutions = solve(scales, centred, l2, count=count, subsets=subsets, leverages=not numeric)
        removed, weights, intercepts = removed_basis(train), [], []
        for i, solution in enumerate(solutions):
            active, y = solution.active, centred[i, rows[i]]
            if numeric:
                gain, intercept = solution.gain(y), means[i]
            else:
                basis = removed if subsets is None else np.full((len(y), 1), len(y) ** -0.5)
                gain, intercept = self._class_line(solution, y, basis)
            own_scales = scales if subsets is None else scales[i]
            weights.append(gain * solution.weights * own_scales[active])
            intercepts.append(intercept)
        columns = np.concatenate([solution.active for solution in solutions])
        starts = np.cumsum([0, *map(len, weights)])
        entries, shape = (np.concatenate(weights), columns, starts), (len(flat), train.n_features)
        return SparseScores(sparse.csr_array(entries, shape), np.reshape(intercepts, (-1, width)))

    def _class_line(
        self, solution: Solution, centred: Array, removed: Array
    ) -> tuple[float, float]:
        """The gain that puts the classes one apart in training, and the equal-priors intercept.

        New rows' classes lie closer together than the training rows', so the boundary goes
        midway between approximate leave-one-out scores (Rad and Maleki, 2020).
        """
        member = centred > 0
        contrast = member / member.sum() - ~member / (~member).sum()
        gain = reciprocal(contrast @ (centred - solution.residual))
        # Left out, a row has no part in the regression on the covariates either.
        by_covariates, kept = removed @ (removed.T @ centred), 1 - np.vecdot(removed, removed)
        unexplained = kept - solution.leverages
        held_out = (centred - by_covariates) / kept.clip(1e-6)
        held_out -= (solution.residual - by_covariates) / unexplained.clip(1e-6)
        separation = float(np.clip(gain * (contrast @ held_out), -1, 1)[0])
        return float(gain[0]), separation * (member.mean() - 0.5)


@dataclass(frozen=True)
class IterativeRemoval(Learner):
    """Fits the elastic net in rounds, each without the features that earlier rounds chose.

    Each round's scores are scaled to the labels' spread in training. It predicts as the first
    round does; the column ``rounds`` has every round's scores, ``(rows, rounds)``, and
    ``subset_rounds`` those from the features alone that ``subset`` flags, given the training table.
    """

    active_voxels: int
    l2_weight: float
    subset: Callable[[Table], Array]

    def fit(self, train: Samples, labels: Array) -> Fitted:
        scales, centred = unit_scales(train.matrix), labels - labels.mean()
        rounds, weights = np.zeros(len(scales), dtype=int), np.zeros(len(scales))
        fits = remove_in_turn(train.matrix, scales, centred, self.l2_weight, self.active_voxels)
        for number, solution in enumerate(fits, 1):
            active = solution.active
            gain = safe_divide(centred.std(), (centred - solution.residual).std())
            rounds[active], weights[active] = number, gain * solution.weights * scales[active]
        both = np.stack([weights, weights * self.subset(train.table)])
        return Fitted({"mean": float(labels.mean())}, {"round": rounds, "round_weights": both})

    def predict(self, fitted: Fitted, samples: Samples) -> Prediction:
        rounds, weights = fitted.arrays["round"], fitted.arrays["round_weights"]
        sums = [[np.bincount(rounds, row * w, 2)[1:] for w in weights] for row in samples.matrix]
        of_all, of_subset = np.array(sums).swapaxes(0, 1)
        columns = {"rounds": of_all, "subset_rounds": of_subset}
        return Prediction(fitted.params["mean"] + of_all[:, :1], columns=columns)


@dataclass(frozen=True)
class ElasticNetFit(MetricsSection):
    """The numbers of features that the final model keeps, and that every fold kept."""

    key = "elastic_net"
    active: int
    l2_weight: float
    always_active: int | None = None
