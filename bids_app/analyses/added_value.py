"""What the brain adds to ``--predictors``: the table alone, both together, and the gain."""

from dataclasses import replace

import numpy as np

from bids_app.analyses.findings import model_maps
from bids_app.analyses.outcome import StudyOutcome
from bids_app.analyses.sections import AddedValue, Gain
from bids_app.core.arrays import Array
from bids_app.core.findings import Findings
from bids_app.core.learning import FittedPipeline
from bids_app.core.samples import TABLE
from bids_app.models.covariates import covariate_levels, encode_design
from bids_app.reports.wording import METRICS, estimate
from bids_app.validation.added_value import partial_association, with_gain_p
from bids_app.validation.cross_validation import Problem
from bids_app.validation.evaluation import (
    Evaluation,
    evaluate_part,
    evaluate_test_set,
    validate_and_fit,
)
from bids_app.validation.intervals import SHARED_TRAINING, compare_scores
from bids_app.validation.metrics import ranking_metric
from bids_app.validation.pipeline import Pipeline
from bids_app.validation.stacking import BRAIN, Stacked, part_of

#: The gain is tested on the rows that have every predictor, if they are this many or half of all.
MIN_COMPLETE = 40


def is_stacked(problem: Problem) -> bool:
    return isinstance(problem.pipeline.learner, Stacked)


def part_problem(problem: Problem, part: str) -> Problem:
    """The problem of a stacked model's table or brain alone, on the same folds."""
    learner, samples = problem.pipeline.learner, part_of(problem.samples, part)
    assert isinstance(learner, Stacked)
    steps = {name: problem.pipeline.steps[name] for name in samples.blocks}
    pipeline = Pipeline(steps, learner.table if part == TABLE else learner.brain)
    return replace(problem, samples=samples, pipeline=pipeline)


def brain_outcome(outcome: StudyOutcome) -> StudyOutcome:
    """The outcome of the brain's own model, which is what the maps are about."""
    if not is_stacked(outcome.problem):
        return outcome
    problem, study = part_problem(outcome.problem, BRAIN), outcome.study

    def of_brain(fitted: FittedPipeline) -> FittedPipeline:
        steps = {name: fitted.steps[name] for name in problem.samples.blocks}
        return FittedPipeline(steps, fitted.learner.parts[BRAIN])

    cv = evaluate_part(problem, outcome.cv, BRAIN)
    samples, test = part_of(outcome.samples, BRAIN), None
    if outcome.test:
        prediction = outcome.test.predictions[0].parts[BRAIN]
        test = evaluate_test_set(
            part_problem(outcome.test_problem, BRAIN), prediction, problem.labels, 0
        )
    files = {name: files for name, files in study.cohort.files.items() if name != TABLE}
    cohort = replace(
        study.cohort, files=files, settings=outcome.settings.updated(features=tuple(files))
    )
    return StudyOutcome(
        problem=problem,
        cv=replace(cv, models=list(map(of_brain, outcome.cv.models))),
        final=of_brain(outcome.final),
        prepared=part_of(outcome.prepared, BRAIN),
        workers=outcome.workers,
        study=replace(study, cohort=cohort),
        samples=samples,
        test=test,
    )


def describe_added_value(
    outcome: StudyOutcome, brain: StudyOutcome, n_permutations: int | None
) -> Findings:
    """Cross-validate the table alone, and compare. The maps are those of the table's model."""
    problem = outcome.problem
    table = validate_and_fit(part_problem(problem, TABLE), n_permutations, outcome.workers, "")
    gain = measure_gain(problem, outcome.cv, table.cv, brain.cv)
    findings = Findings(maps=model_maps(table), summary=[_in_words(gain, "cross-validation")])
    tested = None
    if outcome.test and brain.test:
        tested = gain_in_test_set(
            outcome.test_problem, outcome.test, brain.test, problem.labels, n_permutations
        )
        findings.summary.append(_in_words(tested, "the test set"))
    predictors = list(outcome.settings.predictors)
    findings.record(AddedValue(**vars(gain), predictors=predictors, test=tested))
    return findings


def describe_external_gain(
    problem: Problem,
    test: Evaluation,
    training_labels: Array,
    n_permutations: int | None,
    predictors: list[str],
) -> Findings:
    brain = evaluate_test_set(problem, test.predictions[0].parts[BRAIN], training_labels, 0)
    gain = gain_in_test_set(problem, test, brain, training_labels, n_permutations)
    section = AddedValue(**vars(gain), predictors=predictors)
    return Findings(section.as_metrics(), summary=[_in_words(gain, "the test set")])


def gain_in_test_set(
    problem: Problem,
    combined: Evaluation,
    brain: Evaluation,
    training_labels: Array,
    n_permutations: int | None,
) -> Gain:
    """``brain`` is the evaluation of the brain's own predictions."""
    prediction = combined.predictions[0].parts[TABLE]
    table = evaluate_test_set(problem, prediction, training_labels, n_permutations)
    return measure_gain(problem, combined, table, brain)


def measure_gain(
    problem: Problem, combined: Evaluation, table: Evaluation, brain: Evaluation
) -> Gain:
    """Compare three evaluations of a stacked problem's rows."""
    target, labels, samples = problem.target, problem.labels, problem.samples
    metric, units = ranking_metric(target), samples.table["unit"]
    n_folds = combined.n_folds
    inflation = SHARED_TRAINING if n_folds else 1.0
    gain = compare_scores(
        target, labels, combined.scores, table.scores, units, inflation, problem.plan.seed
    )
    # What the permutations keep in place, and what was removed, must not pass for a gain either.
    within_subjects = problem.plan.permute_within == "participant_id"
    fixed = ("site",) if within_subjects else ("site", "session")
    kept = [name for name in fixed if name in samples.table]
    design = encode_design(samples.table, covariate_levels(samples.table, kept))
    predictors = part_of(samples, TABLE).matrix
    columns = np.hstack([predictors, design]).astype(float)
    # Where a predictor is missing, a brain that merely repeats it would seem to know more.
    complete = np.flatnonzero(np.isfinite(predictors).all(axis=1))
    enough = len(complete) >= min(MIN_COMPLETE, len(labels) / 2)
    rows = complete if enough else np.arange(len(labels))
    of_brain, of_table = (evaluation.scores.ranked[:, rows] for evaluation in (brain, table))
    partial = partial_association(
        target, labels[rows], of_brain, columns[rows], units[rows], n_folds, of_table
    )
    return Gain(
        metric=metric,
        baseline=table.metrics[metric],
        brain=brain.metrics[metric],
        combined=combined.metrics[metric],
        gain=with_gain_p(gain, partial.p),
        partial_r=partial.value,
        n_incomplete=len(labels) - len(complete),
        n_tested=len(rows),
        n_samples=len(labels),
    )


def _in_words(gain: Gain, where: str) -> str:
    sentence = (
        f"Added value in {where}: {METRICS[gain.metric]} {gain.baseline.value:.2f} from the "
        "table alone, and "
        f"{gain.combined.value:.2f} with the brain; the gain is {estimate(gain.gain)}."
    )
    return f"{sentence} {gain.caveat}".strip()
