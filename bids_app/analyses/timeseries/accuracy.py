"""Held-out accuracy of the elastic net and of what it is compared with."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from bids_app.analyses.timeseries.problems import Scan, with_learner
from bids_app.core.arrays import Array
from bids_app.core.findings import Metrics, ResultTable
from bids_app.core.parallel import SERIAL, Workers
from bids_app.features.base import run_label
from bids_app.models.elastic_net.learner import ElasticNet
from bids_app.models.ridge.learner import LeastSquares
from bids_app.settings.model import Settings
from bids_app.validation.cross_validation import Problem, held_out_scores, pool
from bids_app.validation.evaluation import Outcome, validate_and_fit
from bids_app.validation.intervals import SHARED_TRAINING, bootstrap_metrics, interval_columns
from bids_app.validation.metrics import Scores
from bids_app.validation.permutation import choose_n_permutations

#: Every shift refits every fold, so there are fewer than at group level.
MOST_DEFAULT_SHIFTS = 199
#: The models that the elastic net may be compared with, by their column in the predictions.
COMPARISONS = {
    "timing_baseline": "A model that knows only the timing",
    "lasso": "The lasso",
    "unregularised": "Unregularised regression",
    "dynamics": "The pain equation, driven by the decoded stimulus",
    "combined": "The elastic net and the pain equation combined",
}
_COLUMNS = {
    "fold": "The fold that held this row out, from 1.",
    "time": "Seconds from the start of the run to the volume, or to the trial's onset.",
    "observed": "A trial's value; for a volume, the variable delayed and filtered.",
    "predicted": "The elastic net's held-out prediction.",
    "score": "The prediction, standardised on its fold's training rows. r correlates this.",
}


def validate(problem: Problem, settings: Settings, workers: Workers) -> Outcome:
    n_shifts = choose_n_permutations(
        settings.permutations, problem.permutation_cost, MOST_DEFAULT_SHIFTS
    )
    progress = f"Predicting {problem.target.name}"
    return validate_and_fit(problem, n_shifts, workers, progress, by_metric=True)


def held_out(problem: Problem, workers: Workers = SERIAL) -> Scores:
    """Held-out scores ``(rows, 1)``, with no permutation test."""
    return held_out_scores(problem, problem.labels[None], workers, standardise=True)[0]


def on_same_folds(outcome: Outcome, predicted: Array) -> Scores:
    """Another model's held-out predictions ``(rows,)`` from the outcome's folds, as scores."""
    return replace(outcome.cv.scores[0], values=predicted[:, None], standardised=None)


def metrics_of(problem: Problem, scores: Scores) -> Metrics:
    table, seed = problem.samples.table, problem.plan.seed
    return bootstrap_metrics(
        problem.target, problem.labels, scores[None], table, SHARED_TRAINING, seed
    )


def r_columns(metrics: Metrics) -> dict[str, float]:
    return {"r": metrics["r"].value, **interval_columns(metrics["r"], "r")}


def fixed_net(problem: Problem, settings: Settings, l2: float | None = None) -> ElasticNet:
    """The elastic net at the first of each setting's values, which no held-out row has chosen.

    The lasso cannot select more voxels than there are rows, so it gets half as many at most.
    """
    net = ElasticNet(problem.target, next(iter(settings.active_voxels), None))
    l2 = settings.l2_weight[0] if l2 is None else l2
    count = net.count(problem.samples.n_features)
    if not l2:
        count = min(count, min(len(split.train) for split in problem.splits) // 2)
    return replace(net, active_voxels=count, l2_weight=l2)


def baseline_scores(problem: Problem, settings: Settings, workers: Workers) -> dict[str, Scores]:
    learners = {
        "lasso": fixed_net(problem, settings, l2=0.0),
        "unregularised": LeastSquares(problem.target),
    }
    return {
        name: held_out(with_learner(problem, learner), workers)
        for name, learner in learners.items()
    }


def prediction_table(
    problem: Problem, scores: Scores, others: Mapping[str, Scores], scans: Sequence[Scan]
) -> ResultTable:
    table, splits = problem.samples.table, problem.splits
    numbers = [np.full((len(split.test), 1), split.fold + 1) for split in splits]
    entities = [scan.timeline.data.run.entities for scan in scans]
    rows = {
        "participant_id": f"sub-{entities[0]['sub']}",
        "split": "cv",
        "repeat": 1,
        "fold": pool(splits, numbers, len(problem.labels)).ravel().astype(int),
        "run": np.array([run_label(of_run) for of_run in entities])[table["run"]],
        "time": table["time"],
        "observed": problem.labels,
        "predicted": scores.values[:, 0],
        "score": scores.correlated,
    }
    meanings = _COLUMNS | {name: f"{COMPARISONS[name]}, held out." for name in others}
    return ResultTable(
        rows | {name: other.values[:, 0] for name, other in others.items()},
        "Every held-out prediction.",
        meanings,
    )
