"""How well the predictions do at each site and for each sex."""

from collections.abc import Mapping

import numpy as np

from bids_app.core.findings import Findings, ResultTable
from bids_app.validation.evaluation import Evaluation
from bids_app.validation.metrics import measure
from bids_app.workflows.group.confounders import Confounder
from bids_app.workflows.group.study import Study


def describe_subgroups(
    study: Study, confounders: Mapping[str, Confounder], evaluations: Mapping[str, Evaluation]
) -> Findings:
    target, rows = study.target, []
    names = ("r", "mae") if target.numeric else ("balanced_accuracy", "accuracy", "auc")
    columns = {
        name: one.values
        for name, one in confounders.items()
        if one.kind in ("site", "sex") and one.values.dtype.kind != "f"
    }
    for split, evaluation in evaluations.items():
        own, scores = study.numbers_in(split), np.array([one.scores for one in evaluation.repeats])
        labels, subjects = study.labels[own], study.rows["participant_id"].to_numpy()[own]
        for column, values in columns.items():
            for level in sorted(set(values[own].tolist()) - {""}):
                members = values[own] == level
                metrics = measure(target, labels[None, members], scores[:, members])
                rows.append(
                    {"split": split, "column": column, "level": level}
                    | {"n_subjects": len(set(subjects[members]))}
                    | {name: float(metrics[name].mean()) for name in names}
                )
    if not rows:
        return Findings()
    meaning = "The held-out predictions' scores within each site and sex; n/a if a class is absent."
    return Findings(tables={"subgroups": ResultTable(rows, meaning)})
