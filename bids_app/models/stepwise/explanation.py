"""The stepwise discriminant's functions in the features' units, and its selection's stability."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import fdtrc

from bids_app.analyses.outcome import StudyOutcome, Variables, variables_of
from bids_app.core.arrays import Array, one_hot
from bids_app.core.errors import counted
from bids_app.core.findings import Findings, MetricsSection, ResultTable
from bids_app.core.learning import Fitted
from bids_app.models.stepwise.learner import classification_functions, f_to_remove
from bids_app.models.stepwise.optimistic import estimate_optimistically
from bids_app.models.stepwise.solver import selected_variables

UNMATCHED = "components that the final model lacks"
STEP_COLUMNS = {
    "step": "The step, from 1.",
    "action": "Whether the variable entered or was removed.",
    "variable": "The feature.",
    "n_variables": "Variables held after the step.",
    "partial_r2": "The share of the variable that class explains, given the others.",
    "f": "The analysis-of-covariance F of the variable, given the others.",
    "df1": "Its numerator's degrees of freedom.",
    "df2": "Its denominator's degrees of freedom.",
    "p": "Its nominal p. It steers the search, and is no test: the variable was the best of many.",
    "wilks_lambda": "Wilks' lambda after the step.",
    "ascc": "The average squared canonical correlation after the step.",
}
FUNCTION_COLUMNS = {
    "variable": "A class's score is its constant plus each coefficient times its variable. With "
    "--covariates or --harmonize, that is the adjusted variable.",
    "f_to_remove": "The variable's F given the others.",
    "t": "Of two classes, the signed root of that F: positive if it speaks for the second class.",
    "p": "Its nominal p. It ignores the selection, and so is too small.",
    "higher_in": "The class with the highest mean, without regard to the other variables.",
}
SELECTION_COLUMNS = {
    "folds": "The cross-validation folds that chose the variable.",
    "share": "Their share of all folds.",
    "first_share": "The share of folds in which it was the earliest to enter.",
    "in_final": "Whether the final model has it.",
}


@dataclass(frozen=True)
class Selection(MetricsSection):
    """The final model's variables. ``enter`` and ``stay`` are the thresholds on p."""

    key = "stepwise"
    enter: float
    stay: float
    max_variables: int
    n_variables: int
    reached_cap: bool
    variables: list[str]
    most_chosen: str | None
    median_variables_in_folds: float


def steps_of(fitted: Fitted) -> list[dict]:
    """A fitted learner's steps. With ``--top-k``, variables are numbered among all features."""
    if "inner" not in fitted.parts:
        return fitted.details["steps"]
    columns = fitted.details["columns"]
    return [s | {"variable": int(columns[s["variable"]])} for s in steps_of(fitted.parts["inner"])]


def chosen_by(fitted: Fitted) -> Array:
    return np.array(selected_variables(steps_of(fitted)), dtype=int)


def explain(outcome: StudyOutcome) -> Findings:
    findings = describe_discriminant(outcome)
    if outcome.settings.optimistic:
        findings.add(estimate_optimistically(outcome))
    return findings


def classification_scores(outcome: StudyOutcome, variables: Variables) -> Array:
    """Each sample's score under each class's function, ``(samples, classes)``."""
    coefficients, constants = functions_of(outcome, variables)
    return variables.values @ coefficients + constants


def describe_discriminant(outcome: StudyOutcome) -> Findings:
    settings, fitted = outcome.settings, outcome.final.learner
    chosen, cap = chosen_by(fitted), fitted.parts.get("inner", fitted).params["max_variables"]
    variables, selection = variables_of(outcome, chosen), _selection(outcome, chosen)
    sizes = [len(chosen_by(model.learner)) for model in outcome.cv.models]
    named = selection[selection["variable"] != UNMATCHED]
    summary = Selection(
        enter=settings.stepwise_enter,
        stay=settings.stepwise_stay,
        max_variables=cap,
        n_variables=len(chosen),
        reached_cap=len(chosen) == cap,
        variables=variables.names,
        most_chosen=next(iter(named["variable"]), None),
        median_variables_in_folds=float(np.median(sizes)),
    )
    findings = Findings(summary.as_metrics())
    steps = pd.DataFrame(steps_of(fitted), columns=list(STEP_COLUMNS))
    steps["variable"] = steps["variable"].map(outcome.prepared.feature_name)
    findings.tables["steps"] = ResultTable(steps, "The final model's search.", STEP_COLUMNS)
    findings.tables["selection"] = ResultTable(
        selection, "How often each variable was chosen across folds.", SELECTION_COLUMNS
    )
    sentence = f"Stepwise selection kept {counted(len(chosen), 'variable')}"
    sentence += ", the most allowed" if len(chosen) == cap else ""
    if len(named):
        sentence += "; {variable} was chosen most often, in {share:.0%} of folds".format(
            **named.iloc[0]
        )
    findings.summary.append(f"{sentence}.")
    if not len(chosen):
        findings.warnings.append(
            "No variable met --stepwise-enter, so the final model gives everybody the same score."
        )
        return findings
    coefficients, constants = functions_of(outcome, variables)
    findings.tables["functions"] = _functions(outcome, variables, coefficients, constants)
    findings.tables["scores"] = _scores(outcome, variables.values @ coefficients + constants)
    return findings


def functions_of(outcome: StudyOutcome, variables: Variables) -> tuple[Array, Array]:
    """Coefficients ``(k, classes)`` and constants ``(classes,)`` in the variables' own units.

    They differ from the learner's, whose origin is the training mean, by a factor and a term that
    all classes share. So they classify alike, and the scores equal those of SAS's DISCRIM.
    """
    labels = outcome.problem.labels
    indicators = one_hot(labels, outcome.study.target.n_scores)
    coefficients, (constants,) = classification_functions(
        variables.values[: len(labels)], indicators
    )
    return coefficients, constants


def _functions(
    outcome: StudyOutcome, variables: Variables, coefficients: Array, constants: Array
) -> ResultTable:
    classes, labels = outcome.study.target.classes, outcome.problem.labels
    train = variables.values[: len(labels)]
    f, freedom = f_to_remove(train, labels, len(classes))
    means = np.array([train[labels == number].mean(axis=0) for number in range(len(classes))])
    names = [f"coefficient_{name}" for name in classes]
    columns = {"variable": variables.names, **dict(zip(names, coefficients.T, strict=True))}
    if len(classes) == 2:
        columns["t"] = np.sign(coefficients[:, 1] - coefficients[:, 0]) * np.sqrt(f)
    columns |= {"f_to_remove": f, "p": fdtrc(len(classes) - 1, freedom, f)}
    columns |= {f"mean_{name}": mean for name, mean in zip(classes, means, strict=True)}
    columns["higher_in"] = np.array(classes)[means.argmax(axis=0)]
    rows = pd.DataFrame(columns).sort_values("f_to_remove", ascending=False, kind="stable")
    constant = {"variable": "constant", **dict(zip(names, constants, strict=True))}
    meanings = {name: text for name, text in FUNCTION_COLUMNS.items() if name in rows}
    text = "The final model's classification functions, at equal priors."
    return ResultTable([constant, *rows.to_dict("records")], text, meanings)


def _scores(outcome: StudyOutcome, scores: Array) -> ResultTable:
    study, classes = outcome.study, np.array(outcome.study.target.classes)
    rows = study.rows.filter(["participant_id", "split", "session", "run", "condition"]).assign(
        observed=classes[study.labels],
        classified=classes[scores.argmax(axis=1)],
        **{f"score_{name}": column for name, column in zip(classes, scores.T, strict=True)},
    )
    return ResultTable(
        rows,
        "Each sample's classification scores under the final model. That model was fitted on the "
        "cv rows, so theirs say nothing of accuracy: held-out scores are in the predictions table.",
    )


def _selection(outcome: StudyOutcome, final: Array) -> pd.DataFrame:
    folds = [chosen_by(model.learner) for model in outcome.cv.models]
    folds = [
        numbers[chosen] for numbers, chosen in zip(outcome.final_features(), folds, strict=True)
    ]
    counts = Counter(feature for fold in folds for feature in set(fold.tolist()))
    firsts = Counter(int(fold[0]) for fold in folds if len(fold))
    order = sorted({*counts, *final.tolist()}, key=lambda j: (j < 0, -counts[j], -firsts[j], j))
    return pd.DataFrame(
        {
            "variable": [UNMATCHED if j < 0 else outcome.prepared.feature_name(j) for j in order],
            "folds": [counts[j] for j in order],
            "share": [counts[j] / len(folds) for j in order],
            "first_share": [firsts[j] / len(folds) for j in order],
            "in_final": np.isin(order, final),
        }
    )
