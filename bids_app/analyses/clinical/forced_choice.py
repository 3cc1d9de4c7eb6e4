"""Forced-choice accuracy: how often the two samples of a subject or pair are ranked rightly."""

from dataclasses import replace

import numpy as np

from bids_app.analyses.clinical.rates import estimate_shares
from bids_app.core.arrays import Array
from bids_app.core.findings import Findings
from bids_app.study.design import SampleKind
from bids_app.study.study import Study
from bids_app.validation.evaluation import Evaluation
from bids_app.validation.metrics import ranking_metric
from bids_app.validation.pipeline import contrast_scores

METRIC = "forced_choice"


def with_forced_choice(study: Study, split: str, evaluation: Evaluation) -> Evaluation:
    """The evaluation with this metric too, if the design has pairs. Ties count half."""
    pairs = _comparable_pairs(study, split, evaluation)
    if not len(pairs):
        return evaluation
    labels = study.labels[study.rows_in(split)]
    scores = contrast_scores(evaluation.scores.values)[..., 0]
    agreement = np.sign(np.diff(scores[:, pairs])) * np.sign(np.diff(labels[pairs]))
    (share,) = estimate_shares(study, split, pairs[:, 0], (agreement[None, ..., 0] + 1) / 2)
    p = evaluation.metrics[ranking_metric(study.target)].p  # One question gets one test.
    return replace(evaluation, metrics={**evaluation.metrics, METRIC: replace(share, p=p)})


def describe_uncounted_pairs(study: Study, split: str, evaluation: Evaluation) -> Findings:
    if METRIC not in evaluation.metrics:
        return Findings()
    n_counted, n_sets = len(_comparable_pairs(study, split, evaluation)), len(_sets(study, split))
    if n_counted == n_sets:
        return Findings()
    sentence = (
        f"Forced choice counts {n_counted} of {n_sets} pairs: those of two samples that differ in "
        f"{study.target.name} and were scored by one model."
    )
    return Findings(summary=[sentence])


def _sets(study: Study, split: str) -> list[Array]:
    """The split's row indices, for each set of samples that the design compares."""
    design, rows = study.design, study.rows.iloc[study.rows_in(split)]
    if study.target.n_scores > 2 or design.sample is SampleKind.TRIAL:
        return []
    if design.sample is SampleKind.CONDITION:
        keys = ["participant_id", "session", "run"]
    elif design.classifies_visits:
        keys = ["participant_id"]
    elif "pair" in rows and not (study.matching and split == "test"):  # Those are unmatched.
        keys = ["pair", "session"]
    else:
        return []
    sets = rows.groupby([key for key in keys if key in rows]).indices.values()
    # A saved model also predicts subjects whose pair is missing.
    named = rows[keys[0]].to_numpy(str) != ""
    return [np.asarray(members) for members in sets if named[members[0]]]


def _comparable_pairs(study: Study, split: str, evaluation: Evaluation) -> Array:
    """Row indices ``(pairs, 2)`` of the sets of two that differ in their label, and were always
    held out together: the scores of two models differ in their baseline."""
    pairs = np.array([s for s in _sets(study, split) if len(s) == 2], dtype=int).reshape(-1, 2)
    rows = study.rows.iloc[study.rows_in(split)]
    folds = np.zeros((evaluation.n_repeats, len(rows)), dtype=int)
    for held_out in evaluation.splits:
        folds[held_out.repeat, held_out.test] = held_out.fold
    labels, units, (first, second) = rows["label"].to_numpy(), rows["unit"].to_numpy(), pairs.T
    together = (units[first] == units[second]) & (folds[:, first] == folds[:, second]).all(axis=0)
    return pairs[together & (labels[first] != labels[second])]
