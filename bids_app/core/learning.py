"""The extension points, ``Step`` and ``Learner``, and ``Fitted``, which holds what they learn."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from bids_app.core.arrays import Array, softmax
from bids_app.core.columns import Columns
from bids_app.core.findings import Findings
from bids_app.core.samples import Block, Samples, Table, Target


@dataclass(frozen=True, eq=False)
class Fitted:
    """What a step or a learner has learned. It is saved, so it must hold no subject's own data.

    Attributes
    ----------
    params : mapping of str to JSON values
    arrays : mapping of str to array
        Dropped from the fits of cross-validation folds, to save memory.
    parts : mapping of str to Fitted
        The fits of wrapped learners.
    details : mapping of str to anything
        For explanations. Kept for each fold, and the only field that is never saved.
    """

    params: Mapping[str, Any] = field(default_factory=dict)
    arrays: Mapping[str, Array] = field(default_factory=dict)
    parts: Mapping[str, "Fitted"] = field(default_factory=dict)
    details: Mapping[str, Any] = field(default_factory=dict)

    @property
    def thresholds(self) -> Mapping[str, float]:
        """A classifier's ``Prediction.thresholds``."""
        return self.params.get("thresholds", {})

    def without_arrays(self) -> "Fitted":
        parts = {name: part.without_arrays() for name, part in self.parts.items()}
        return replace(self, arrays={}, parts=parts)


#: By block, then by the name of the step.
FittedSteps = Mapping[str, Mapping[str, Fitted]]


@dataclass(frozen=True)
class FittedPipeline:
    """What a pipeline's steps and its learner have learned."""

    steps: FittedSteps
    learner: Fitted

    def map(self, function: Callable[[Fitted], Fitted]) -> "FittedPipeline":
        steps = {
            block: {name: function(fitted) for name, fitted in by_name.items()}
            for block, by_name in self.steps.items()
        }
        return FittedPipeline(steps, function(self.learner))

    def without_arrays(self) -> "FittedPipeline":
        return self.map(Fitted.without_arrays)


class Step(ABC):
    """An unsupervised transformation of one block, fitted on the training rows.

    Attributes
    ----------
    name : str
        The key of its fit in a saved model.
    rotation_invariant : bool
        Whether it commutes with rotating columns that are missing in the same rows.
    partly_removes : tuple of str
        Columns of the table whose means it removes only in part. The pipeline regresses the rest
        out of the training rows, as the held-out rows would have its opposite.
    """

    name: ClassVar[str]
    rotation_invariant: ClassVar[bool] = False
    partly_removes: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def fit(self, block: Block, table: Table) -> Fitted:
        """Learn from the training rows of a block and of the table."""

    @abstractmethod
    def transform(self, fitted: Fitted, block: Block, table: Table) -> Block:
        """Transform each row independently, so that held-out rows cannot affect each other."""

    def back_project(self, fitted: Fitted, weights: Array, patterns: Array) -> tuple[Array, Array]:
        """Express weights and patterns, each ``(columns, k)``, in the units before this step."""
        return weights, patterns

    def match_columns(self, fold: Fitted, final: Fitted, columns: Columns) -> Array | None:
        """The index in the final model's ``columns`` of each of a fold's output columns, or -1.
        None unless the step learns its columns, as ICA does."""
        return None


@dataclass(frozen=True)
class Prediction:
    """A learner's output for some samples.

    Attributes
    ----------
    scores : array of shape (n_samples, target.n_scores)
        The predicted number, or a score for each class, of which the largest wins. Class scores
        are pooled across folds, so they must assume equal priors, whatever the training balance.
    probabilities : array of shape (n_samples, n_classes) or None
    columns : mapping of str to array of shape (n_samples,)
        Further columns for ``predictions.tsv``.
    parts : mapping of str to Prediction
        The predictions of the models that this one combines.
    thresholds : mapping of str to float
        Of two classes, by specificity in per cent: the second score less the first, above which a
        sample is positive. Set on the training rows, and absent from models saved without them.
    predicted : array of shape (n_samples,) or None
        Class numbers, from a classifier that has its own rule in place of the largest score.
    """

    scores: Array
    probabilities: Array | None = None
    columns: Mapping[str, Array] = field(default_factory=dict)
    parts: Mapping[str, "Prediction"] = field(default_factory=dict)
    thresholds: Mapping[str, float] = field(default_factory=dict)
    predicted: Array | None = None


@dataclass(frozen=True)
class Learner(ABC):
    """A supervised model: a frozen dataclass whose fields are named after their settings.

    Subclasses implement ``fit`` and ``predict``. Matrix features arrive centred and complete,
    though columns may be all zero. Every class has at least one training row.

    Attributes
    ----------
    target : Target
    input_kind : {"matrix", "covariance"}
        The ``Block.kind`` that it takes.
    predicts_numbers : bool
        Whether it does regression as well as classification.
    tunable : tuple of str
        Fields whose setting may list several values, to be tuned inside each fold.
    rotation_invariant : bool
        Whether predictions depend on the features only through inner products of rows.
    closed_form : bool
        Whether permutations cost so little that every repeat can be permuted.
    calibrated : bool
        Whether ``predict`` gives sound probabilities and thresholds; if not, an inner loop does.
    needs_shrinking : bool
        Whether the numbers that it predicts carry so much noise that an inner loop shrinks them.
    automatic_top_k : (limit, k) or None
        Without ``--top-k``, keep the ``k`` best features if there are more than ``limit``.
    """

    target: Target

    input_kind: ClassVar[str] = "matrix"
    predicts_numbers: ClassVar[bool] = False
    tunable: ClassVar[tuple[str, ...]] = ()
    rotation_invariant: ClassVar[bool] = False
    closed_form: ClassVar[bool] = False
    calibrated: ClassVar[bool] = False
    needs_shrinking: ClassVar[bool] = False
    automatic_top_k: ClassVar[tuple[int, int] | None] = None

    @abstractmethod
    def fit(self, train: Samples, labels: Array) -> Fitted:
        """Learn ``labels`` ``(n_train,)``: indices into ``target.classes``, or the numbers."""

    @abstractmethod
    def predict(self, fitted: Fitted, samples: Samples) -> Prediction:
        """Score samples that went through the same steps as the training rows."""

    def fit_each(self, trains: Sequence[Samples], labels: Sequence[Array]) -> list[Fitted]:
        """Fit several training sets. A model that can solve them together overrides this."""
        return [self.fit(train, y) for train, y in zip(trains, labels, strict=True)]

    def score_permutations(self, train: Samples, permuted_labels: Array, test: Samples) -> Array:
        """Refit on each set of labels and score ``test``. Override it to share work between fits.

        Parameters
        ----------
        train, test : Samples
        permuted_labels : array of shape (n_permutations, n_train)

        Returns
        -------
        array of shape (n_permutations, n_test, target.n_scores)
        """
        return np.stack([self.predict(self.fit(train, y), test).scores for y in permuted_labels])

    def score_test_and_train(self, train: Samples, permuted_labels: Array, test: Samples) -> Array:
        """``score_permutations`` of the rows of ``test``, followed by the training rows."""
        return self.score_permutations(train, permuted_labels, test.concatenate_rows(train))

    def scores_and_held_out(
        self, train: Samples, permuted_labels: Array, test: Samples
    ) -> tuple[Array, Array | None]:
        """``score_permutations``, and the training rows' own held-out scores if a closed form
        gives them: ``(n_permutations, n_train, n_scores)``, for a number without its mean."""
        return self.score_permutations(train, permuted_labels, test), None

    def among(self, candidates: Sequence["Learner"]) -> "Learner":
        """This learner, set to share work with the candidates that it is tuned against."""
        return self

    def shared_fit(self, train: Samples, test: Samples) -> "SharedFit | None":
        """The work on a fold that serves every target and every subset of its rows, if any."""
        return None

    def cost(self, n_samples: int, n_features: int) -> float:
        """Rough nanoseconds for one permutation of one fold; sets the default permutation count."""
        return 1e6 + 20.0 * n_samples * n_features

    def preparation(self, block: Block) -> Sequence[Step]:
        """Steps of its own for a block that has been centred and adjusted."""
        return []

    def members(self) -> Sequence["Learner"]:
        """This learner and all that it wraps. A property holds if it holds for each of them."""
        return [self]

    def weights(self, fitted: Fitted) -> Array | None:
        """Weights ``(features, target.n_scores)`` if the scores are linear in the features."""
        return fitted.arrays.get("weights")

    def explain(
        self, fitted: Fitted, folds: Sequence[Fitted], train: Samples, labels: Array
    ) -> Findings:
        """What this model adds to the results, from the final fit and the folds' (no arrays)."""
        return Findings()


@dataclass(frozen=True)
class LinearLearner(Learner):
    """A learner whose ``fit`` returns the arrays ``weights`` ``(n_features, n_scores)``,
    ``intercept`` ``(n_scores,)`` and, if it is calibrated, a scalar ``slope``."""

    def predict(self, fitted: Fitted, samples: Samples) -> Prediction:
        weights = samples.by_block(fitted.arrays["weights"])
        scores = fitted.arrays["intercept"] + sum(
            (block.values @ weights[name].astype(block.values.dtype)).astype(np.float64)
            for name, block in samples.blocks.items()
        )
        slope = fitted.arrays.get("slope")
        probabilities = None if slope is None else softmax(slope * scores)
        return Prediction(scores, probabilities, thresholds=fitted.thresholds)


class SubsetFit(ABC):
    """Fits on some of a fold's training rows, as if the features had been centred and adjusted on
    those alone, and scores some of its test rows."""

    @abstractmethod
    def predict(self, learner: Learner, labels: Array) -> tuple[Prediction, Array | None]:
        """The test rows' prediction, and for a number the training rows' scores ``(train, 1)``."""

    @abstractmethod
    def score(self, learner: Learner, permuted_labels: Array) -> Array:
        """``Learner.score_permutations``: of the test rows, then for a number of the training."""


class SharedFit(ABC):
    """A fold that is ready for targets which different rows have."""

    @property
    @abstractmethod
    def size(self) -> int:
        """How many values it holds."""

    @abstractmethod
    def on_subsets(self, subsets: Iterable[tuple[Array, Array]]) -> Iterator[SubsetFit]:
        """The fit for each pair of indices, into the fold's training rows and its test rows."""
