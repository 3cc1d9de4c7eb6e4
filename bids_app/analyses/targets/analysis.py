"""Predict many targets from features that are loaded, split and prepared once."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain
from typing import cast

from bids_app import registry
from bids_app.analyses.added_value import (
    brain_outcome,
    gain_in_test_set,
    is_stacked,
    measure_gain,
    part_problem,
)
from bids_app.analyses.findings import describe_learner, describe_study
from bids_app.analyses.outcome import Analysis, Result, StudyOutcome
from bids_app.analyses.parts import working_on
from bids_app.analyses.predict import build_problem
from bids_app.analyses.saving import saved_model
from bids_app.analyses.targets.findings import TargetOutcome, describe_targets, model_folders
from bids_app.analyses.targets.folds import (
    SharedFolds,
    TargetProblem,
    permute_targets,
    with_same_rows,
)
from bids_app.analyses.targets.studies import TargetStudies, TargetStudy
from bids_app.core.arrays import Array
from bids_app.core.errors import counted, join_names
from bids_app.core.findings import Findings
from bids_app.core.learning import FittedPipeline, Prediction
from bids_app.core.parallel import SERIAL, Workers
from bids_app.core.progress import log, track
from bids_app.core.samples import TABLE, Samples
from bids_app.outputs.saved_model import saved_form
from bids_app.study.cohort import Cohort
from bids_app.validation.assembly import build_learner
from bids_app.validation.audit.confounders import find_confounders
from bids_app.validation.audit.solver import predict_from_confounders
from bids_app.validation.audit.verdicts import ConfounderTest, judge_confounders
from bids_app.validation.cross_validation import Problem
from bids_app.validation.evaluation import (
    Evaluation,
    evaluate_folds,
    evaluate_test_set,
    ranking_statistics,
    with_null,
    workers_for_folds,
)
from bids_app.validation.metrics import Scores
from bids_app.validation.permutation import NullDistribution


class TargetsAnalysis(Analysis):
    def __init__(self, cohort: Cohort) -> None:
        self.studies = TargetStudies(cohort)
        super().__init__(self.studies.shared.cohort)
        names = self.studies.names
        log.info(
            f"{counted(len(names), 'target')}: {cohort.phenotypes.describe(names[:4])}"
            f"{'; and more' if names[4:] else ''}. --categorical and --numeric change a type."
        )
        if cohort.settings.dry_run and (skipped := self.studies.skipped):
            log.info(f"Skipped: {join_names(f'{name} ({why})' for name, why in skipped.items())}")

    def run(self, workers: Workers) -> Result:
        samples, targets = self.studies.load(workers)
        shared, requested = self.studies.shared, self.cohort.settings.permutations
        # Any target gives the steps, which are all that the shared problem is used for.
        problem = build_problem(replace(shared, target=targets[0].study.target), samples)
        problems = [_problem_of(target, problem) for target in targets]
        predictions, nulls = _cross_validate(problem, problems, requested, workers)
        baselines = None
        if is_stacked(problem):
            of_table, *own = (part_problem(whole, TABLE) for whole in (problem, *problems))
            folds = SharedFolds.of(of_table, cast(list[TargetProblem], own))
            baselines = folds.predictions(workers)

        groups = with_same_rows(dict(enumerate(target.rows for target in targets)))
        final = _FinalFits(samples, targets, problems, predictions, nulls, baselines)
        results = workers_for_folds(problem, workers).map(_FinalFits.fit, final, groups)
        fitted = chain(*track(results, len(groups), "Fitting the final models"))
        by_number = dict(zip(chain(*groups), fitted, strict=True))
        outcomes = _with_test_p([by_number[number] for number in range(len(targets))], requested)
        findings = describe_targets(shared, samples, problem, outcomes, self.studies.skipped)
        folders = model_folders(self.studies.names)
        return Result(findings, {folders[o.study.target.name]: o.model for o in outcomes})


def _cross_validate(
    problem: Problem, problems: Sequence[TargetProblem], requested: int | None, workers: Workers
) -> tuple[list[list[Prediction]], list[NullDistribution]]:
    folds = SharedFolds.of(problem, problems)
    predictions, statistics_of = folds.predictions(workers), partial(folds.statistics, workers)
    cost = problem.permutation_cost
    options = {"workers": workers, "progress": "Testing"}
    return predictions, permute_targets(problems, statistics_of, requested, cost, **options)


def _problem_of(target: TargetStudy, shared: Problem) -> TargetProblem:
    study = target.study
    rows = target.rows[training := study.rows_in("cv")]
    learner = build_learner(study.cohort.settings, study.target, shared.plan)
    table = {name: values[rows] for name, values in shared.samples.table.items()}
    pipeline = replace(shared.pipeline, learner=learner)
    labels = study.labels[training]
    return TargetProblem(Samples({}, table), labels, pipeline, shared.plan, rows, target.splits)


@dataclass(frozen=True)
class _FinalFits:
    """The shared ``samples``, and for each target what cross-validation found.
    ``baselines`` are the predictions of the table alone, where it is stacked with the brain."""

    samples: Samples
    targets: Sequence[TargetStudy]
    problems: Sequence[TargetProblem]
    predictions: Sequence[Sequence[Prediction]]
    nulls: Sequence[NullDistribution]
    baselines: Sequence[Sequence[Prediction]] | None

    def fit(self, numbers: Sequence[int]) -> list[TargetOutcome]:
        """Fit targets that have the same rows. Each gets the model that it would get alone."""
        first = self.targets[numbers[0]]
        samples, outcomes = self.samples.take(first.rows), []
        whole = build_problem(first.study, samples)
        with working_on(first.study.target.name):
            steps, prepared = whole.pipeline.fit_steps(whole.samples)
        for number in numbers:
            study, own = self.targets[number].study, self.problems[number]
            problem = replace(own, samples=whole.samples)
            cv = with_null(evaluate_folds(own, self.predictions[number]), self.nulls[number])
            with working_on(study.target.name):
                final = FittedPipeline(steps, own.pipeline.learner.fit(prepared, own.labels))
            outcome = StudyOutcome(problem, cv, final, prepared, SERIAL, study, samples, None)
            table = evaluate_folds(own, self.baselines[number]) if self.baselines else None
            outcomes.append(_conclude(outcome, table, number == self._described))
        return outcomes

    @cached_property
    def _described(self) -> int:
        """The target that stands for all in the methods text: a number, if any, that most have."""
        ranks = [(target.study.target.numeric, len(target.rows)) for target in self.targets]
        return ranks.index(max(ranks))


def _conclude(outcome: StudyOutcome, table: Evaluation | None, is_described: bool) -> TargetOutcome:
    """Test, audit and save a target's model, and let go of its features. ``table`` is the
    cross-validation of a stacked model's table alone."""
    study, problem, held_back, gains = outcome.study, outcome.problem, None, {}
    if len(study.rows_in("test")):
        tested = outcome.test_problem
        prediction = problem.pipeline.predict(saved_form(outcome.final), tested.samples)
        test = evaluate_test_set(tested, prediction, problem.labels, 0)
        outcome = replace(outcome, test=test)
        held_back = replace(tested, samples=Samples({}, tested.samples.table))
    brain = brain_outcome(outcome)
    if table and outcome.test and brain.test:
        gains["test"] = gain_in_test_set(tested, outcome.test, brain.test, problem.labels, 0)
    if table:
        gains["cv"] = measure_gain(problem, outcome.cv, table, brain.cv)
    return TargetOutcome(
        study=study,
        cv=outcome.cv,
        test=outcome.test,
        held_back=held_back,
        gains=gains,
        audit=_screen_confounders(brain),
        model=saved_model(outcome),
        described=_describe_method(outcome, brain) if is_described else None,
    )


def _describe_method(outcome: StudyOutcome, brain: StudyOutcome) -> Findings:
    """What the methods text needs to know of the features and the model."""
    findings = Findings(describe_study(outcome.study, outcome.samples).metrics)
    findings.metrics |= describe_learner(brain).metrics
    for name in brain.settings.features:
        if of_family := registry.FAMILIES[name].explain(brain):
            findings.add(Findings(of_family.metrics, warnings=of_family.warnings))
    return findings


def _with_test_p(outcomes: Sequence[TargetOutcome], requested: int | None) -> list[TargetOutcome]:
    tested = [(n, o.held_back, o.test) for n, o in enumerate(outcomes) if o.held_back and o.test]

    def statistics_of(batch: range, numbers: Sequence[int]) -> list[dict[str, Array]]:
        return [
            ranking_statistics(problem, problem.permuted_labels(batch), test.scores)
            for _, problem, test in map(tested.__getitem__, numbers)
        ]

    nulls = permute_targets([problem for _, problem, _ in tested], statistics_of, requested)
    outcomes = list(outcomes)
    for (number, _, test), null in zip(tested, nulls, strict=True):
        outcomes[number] = replace(outcomes[number], test=with_null(test, null))
    return outcomes


def _screen_confounders(outcome: StudyOutcome) -> dict[str, ConfounderTest]:
    """The flags of a full audit, without its other figures. Only the confounders that are related
    to the target are examined further."""
    study, problem = outcome.study, outcome.problem
    confounders, rows = find_confounders(study, outcome.samples), study.rows_in("cv")
    confounders = {name: replace(c, values=c.values[rows]) for name, c in confounders.items()}

    def alone(name: str) -> Scores:
        own = {name: confounders[name].values}
        return predict_from_confounders(study.target, problem.labels, own, problem.splits).single[0]

    table, scores = problem.samples.table, outcome.cv.scores
    return judge_confounders(study, problem.labels, table, confounders, scores, alone, screen=True)
