"""A learner that sees only the features that rank best in its training rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol, runtime_checkable
from weakref import WeakKeyDictionary

import numpy as np

from bids_app.core.arrays import Array, gen_slices
from bids_app.core.columns import Edges
from bids_app.core.findings import Findings
from bids_app.core.learning import Fitted, Learner, Prediction
from bids_app.core.samples import Samples
from bids_app.features.connectivity.solver import Connectome
from bids_app.features.preparation import Centre
from bids_app.models.top_k.solver import Shortlist, keep_columns

#: Label sets are fitted together while their kept features are fewer values than this.
VALUES_AT_ONCE = 2**20
#: The last ranking of some training rows. In tuning, it serves every candidate.
_SHORTLISTS: WeakKeyDictionary[Samples, Shortlist] = WeakKeyDictionary()


@runtime_checkable
class FitsOwnFeatures(Protocol):
    """A learner that fits many label sets at once, though each has features of its own."""

    def score_own_features(
        self, train: Samples, permuted_labels: Array, of_train: Array, of_test: Array
    ) -> Array:
        """Scores ``(L, test rows, n_scores)``, from features of one family, ``(L, rows, k)``.
        ``train`` gives the rows' units and covariates."""


def ranked_features(samples: Samples) -> Array:
    """What is ranked, centred ``(rows, features)``: the matrix, or the edges of correlations."""
    block = next(iter(samples.blocks.values()))
    if block.kind == "matrix":
        return samples.matrix
    for step in (Connectome("correlation"), Centre()):
        block = step.transform(step.fit(block, samples.table), block, samples.table)
    return block.values


def select_features(samples: Samples, columns: Array, shift: Array | None = None) -> Samples:
    """Keep only these features, or, of correlation matrices, the regions that these edges join."""
    name, block = next(iter(samples.blocks.items()))
    if block.kind == "matrix":
        return keep_columns(samples, columns, shift)
    assert isinstance(block.columns, Edges)
    regions = np.unique([ends[columns] for ends in block.columns.pairs])
    edges = Edges(tuple(block.columns.regions[region] for region in regions))
    values = block.values[:, regions[:, None], regions]
    return replace(samples, blocks={name: replace(block, values=values, columns=edges)})


@dataclass(frozen=True)
class TopK(Learner):
    """Ranks by t, F or r, and gives the best ``k`` features to ``inner``. It ranks as many as
    ``largest_k``, for the candidates that it is tuned against."""

    inner: Learner
    k: int
    largest_k: int = field(default=0, kw_only=True)

    needs_shrinking = True

    def among(self, candidates: Sequence[Learner]) -> Learner:
        return replace(self, largest_k=max(one.k for one in candidates if isinstance(one, TopK)))

    def _count(self, n_features: int) -> int:
        return min(self.k, n_features)

    def _selections(
        self, train: Samples, permuted_labels: Array
    ) -> Iterator[tuple[Shortlist, Array, Array]]:
        """For each batch of label sets: its shortlist, kept training features, and their shifts."""
        features = ranked_features(train)
        k, known = self._count(features.shape[1]), _SHORTLISTS.get(train)
        if (
            not known
            or known.columns.shape[1] < k
            or not np.array_equal(known.labels, permuted_labels)
        ):
            most = max(k, self.largest_k)
            known = _SHORTLISTS[train] = Shortlist.of(self.target, features, permuted_labels, most)
        for part in gen_slices(
            len(permuted_labels), VALUES_AT_ONCE // (len(train) * (k + len(train)))
        ):
            shortlist = known.best(k, part)
            kept = shortlist.gather(features)
            yield shortlist, kept, self._shifts(shortlist, kept, train)

    def _shifts(self, shortlist: Shortlist, kept: Array, train: Samples) -> Array:
        return shortlist.shifts(self.target, kept)

    def fit(self, train: Samples, labels: Array) -> Fitted:
        shortlist, _, (shift,) = next(self._selections(train, labels[None]))
        (columns,) = shortlist.columns
        return Fitted(
            params={"n_ranked": train.n_features},
            arrays={"columns": columns, "shift": shift},
            parts={"inner": self.inner.fit(select_features(train, columns), labels)},
            details={"columns": columns},
        )

    def predict(self, fitted: Fitted, samples: Samples) -> Prediction:
        kept = select_features(samples, fitted.arrays["columns"], fitted.arrays["shift"])
        # Format 1 kept an automatic ranking in one part with the model.
        return self.inner.predict(fitted.parts.get("inner", fitted), kept)

    def score_permutations(self, train: Samples, permuted_labels: Array, test: Samples) -> Array:
        is_one_family = len({block.source for block in train.blocks.values()}) == 1
        scores = []
        for shortlist, kept, shifts in self._selections(train, permuted_labels):
            if isinstance(self.inner, FitsOwnFeatures) and is_one_family:
                of_test = shortlist.gather(test.matrix) + shifts[:, None]
                scores.append(self.inner.score_own_features(train, shortlist.labels, kept, of_test))
                continue
            for labels, columns, shift in zip(
                shortlist.labels, shortlist.columns, shifts, strict=True
            ):
                own = select_features(train, columns), select_features(test, columns, shift)
                scores.append(self.inner.score_permutations(own[0], labels[None], own[1]))
        return np.concatenate(scores)

    def cost(self, n_samples: int, n_features: int) -> float:
        ranking = 5e5 + n_features * (10 + 0.05 * n_samples * self.target.n_scores)
        # A model that is cheap for a batch of permutations now meets them one at a time.
        return ranking + self.inner.cost(n_samples, min(self.k, n_features)) + 100 * n_samples**2

    def members(self) -> Sequence[Learner]:
        return [self, *self.inner.members()]

    def weights(self, fitted: Fitted) -> Array | None:
        if (inner_weights := self.inner.weights(fitted.parts["inner"])) is None:
            return None
        weights = np.zeros((fitted.params["n_ranked"], inner_weights.shape[1]))
        weights[fitted.arrays["columns"]] = inner_weights
        return weights

    def explain(
        self, fitted: Fitted, folds: Sequence[Fitted], train: Samples, labels: Array
    ) -> Findings:
        """The inner model is given no folds: each of them numbers other features."""
        kept = select_features(train, fitted.arrays["columns"])
        return self.inner.explain(fitted.parts["inner"], [], kept, labels)


@dataclass(frozen=True)
class AutomaticTopK(TopK):
    """For a model that is slow with many features: ranks them only if they exceed ``limit``."""

    limit: int

    def _count(self, n_features: int) -> int:
        return self.k if n_features > self.limit else n_features

    def _shifts(self, shortlist: Shortlist, kept: Array, train: Samples) -> Array:
        return shortlist.shifts(self.target, kept) * (train.n_features > self.limit)

    def cost(self, n_samples: int, n_features: int) -> float:
        n_kept = self._count(n_features)
        return self.inner.cost(n_samples, n_kept) + 20 * (n_features - n_kept)

    def explain(
        self, fitted: Fitted, folds: Sequence[Fitted], train: Samples, labels: Array
    ) -> Findings:
        kept = select_features(train, fitted.arrays["columns"])
        inner, *inner_folds = (fit.parts["inner"] for fit in (fitted, *folds))
        findings = self.inner.explain(inner, inner_folds, kept, labels)
        if kept.n_features < train.n_features:
            findings.summary.append(
                f"The model is over the {kept.n_features} of {train.n_features} features that rank "
                "best in each fold. Choose another number with --top-k."
            )
        return findings
