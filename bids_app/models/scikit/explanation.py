"""The AUC within folds, for a classifier whose scores carry each training set's class priors."""

import numpy as np
from sklearn.metrics import roc_auc_score

from bids_app.analyses.outcome import StudyOutcome
from bids_app.core.findings import Findings
from bids_app.validation.pipeline import contrast_scores

#: A pooled AUC that is lower by more than this gets a warning.
MAX_SHORTFALL = 0.05
_CAUSE = (
    "An estimator's scores can shift with each training set's balance of classes, which lowers the "
    "pooled AUC; its p is still valid. class_weight='balanced' lessens that."
)


def describe_fold_baselines(outcome: StudyOutcome) -> Findings | None:
    """A fold with more positives was trained on fewer, so its scores are lower throughout."""
    if outcome.problem.target.n_scores != 2:
        return None
    labels, cv = outcome.problem.labels, outcome.cv
    within = [
        roc_auc_score(labels[split.test], contrast_scores(prediction.scores)[:, 0])
        for split, prediction in zip(cv.splits, cv.predictions, strict=True)
        if np.ptp(labels[split.test])
    ]
    if not within:
        return Findings(warnings=[f"No fold has both classes. {_CAUSE}"])
    sentence = f"Within folds, as scikit-learn scores it, the mean AUC is {np.mean(within):.2f}."
    if np.mean(within) - cv.metrics["auc"].value > MAX_SHORTFALL:
        return Findings(warnings=[f"{sentence} {_CAUSE}"])
    return Findings(summary=[sentence])
