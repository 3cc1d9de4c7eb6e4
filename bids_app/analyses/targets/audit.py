"""The audit of one of many targets: the same flags as its full audit, without the other figures."""

from dataclasses import replace

from bids_app.analyses.outcome import StudyOutcome
from bids_app.validation.audit.confounders import find_confounders
from bids_app.validation.audit.solver import predict_from_confounders
from bids_app.validation.audit.verdicts import ConfounderTest, judge_confounders
from bids_app.validation.metrics import Scores


def screen_confounders(outcome: StudyOutcome) -> dict[str, ConfounderTest]:
    """Test each confounder's relation to the target, and examine further those that have one."""
    study, problem = outcome.study, outcome.problem
    confounders, rows = find_confounders(study, outcome.samples), study.rows_in("cv")
    confounders = {name: replace(c, values=c.values[rows]) for name, c in confounders.items()}

    def alone(name: str) -> Scores:
        own = {name: confounders[name].values}
        return predict_from_confounders(study.target, problem.labels, own, problem.splits).single[0]

    table, scores = problem.samples.table, outcome.cv.scores
    return judge_confounders(study, problem.labels, table, confounders, scores, alone, screen=True)
