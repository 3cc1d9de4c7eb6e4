"""The standard analysis: load, cross-validate, fit the final model, test it, explain it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from bids_app import registry
from bids_app.analyses.added_value import brain_outcome, describe_added_value
from bids_app.analyses.characteristics import describe_subjects
from bids_app.analyses.comparison import Entry
from bids_app.analyses.correlations import correlate_scores
from bids_app.analyses.export import export_features
from bids_app.analyses.findings import (
    add_subjects_left_out,
    describe_learner,
    describe_sites,
    describe_study,
    describe_validation,
    model_maps,
)
from bids_app.analyses.generalisation import trace_learning_curve, transfer_between_sites
from bids_app.analyses.localisation.explanation import localise
from bids_app.analyses.localisation.lesions import check_lesions, describe_lesions
from bids_app.analyses.outcome import Analysis, Result, StudyOutcome
from bids_app.analyses.saving import describe_unused_blocks, refuse_lone_class_members, saved_model
from bids_app.core.errors import DataError, UsageError, join_names
from bids_app.core.findings import Findings
from bids_app.core.parallel import Workers
from bids_app.core.samples import TABLE, Samples
from bids_app.models.covariates import shared_categories
from bids_app.outputs.names import MODEL
from bids_app.outputs.saved_model import saved_form
from bids_app.settings.model import Settings
from bids_app.study.cohort import Cohort
from bids_app.study.likeness import AlikePair, find_alike
from bids_app.study.loading import load_samples
from bids_app.study.screening import grossly_off, require_few_excluded
from bids_app.study.study import Study, define_study
from bids_app.validation.assembly import build_learner, build_pipeline, model_class
from bids_app.validation.audit.explanation import audit_study
from bids_app.validation.cross_validation import Problem
from bids_app.validation.evaluation import evaluate_test_set, validate_and_fit
from bids_app.validation.splits import Split


class StandardAnalysis(Analysis):
    """``set_aside`` has a reason for each subject whom a rival analysis found grossly off."""

    def __init__(self, cohort: Cohort) -> None:
        super().__init__(cohort)
        self.study = trainable_study(cohort)
        self.set_aside: Mapping[str, str] = {}

    def run(self, workers: Workers) -> Result:
        study, samples = load_screened(self.study, workers, self.set_aside)
        return analyse(study, samples, workers)


def analyse(study: Study, samples: Samples, workers: Workers) -> Result:
    """Validate and explain a screened study. A scikit-learn estimator has no saved form."""
    outcome = validate(study, samples, workers)
    findings = explain(outcome)
    findings.add(export_features(study, samples, outcome.problem.pipeline, outcome.final))
    add_subjects_left_out(findings, study.cohort)
    models = {} if outcome.settings.estimator else {MODEL: saved_model(outcome)}
    return Result(findings, models, Entry.of(study, outcome.evaluations))


def trainable_study(cohort: Cohort) -> Study:
    """The cohort's study; an error if the chosen model cannot be trained on it."""
    study = define_study(cohort)
    require_trainable(study)
    return study


def require_trainable(study: Study, splits: Sequence[Split] | None = None) -> None:
    """``splits`` are the folds, if they are not the study's own."""
    cohort, settings = study.cohort, study.cohort.settings
    input_kind = build_learner(settings, study.target, study.design.plan).members()[-1].input_kind
    for family in cohort.families:
        has_own_model = family.name == TABLE and len(cohort.files) > 1
        if input_kind not in ("matrix", family.block_kind) and not has_own_model:
            raise UsageError(f"--model {settings.model} cannot use --features {family.name}.")
    if input_kind != "matrix" and sum(s.family.has_files for s in cohort.sources) > 1:
        raise UsageError(f"--model {settings.model} takes one task's connectivity at a time.")
    check_lesions(cohort)
    _require_every_class_in_training(study, splits)


def load_screened(
    study: Study, workers: Workers, set_aside: Mapping[str, str] | None = None
) -> tuple[Study, Samples]:
    """The study and its samples, less the subjects who are grossly off or were ``set_aside``, and
    with those who look like one person as one unit."""
    return screen(study, load_samples(study, workers), set_aside)


def screen(
    study: Study, samples: Samples, set_aside: Mapping[str, str] | None = None
) -> tuple[Study, Samples]:
    reasons = grossly_off(study, samples)
    require_few_excluded(study, reasons)
    study, samples = leave_out(study, samples, {**(set_aside or {}), **reasons})
    return join_look_alikes(study, samples, find_alike(samples))


def join_look_alikes(
    study: Study, samples: Samples, alike: Sequence[AlikePair]
) -> tuple[Study, Samples]:
    return (
        _narrowed(study, samples, study.with_relatives_together(alike))
        if alike
        else (study, samples)
    )


def leave_out(study: Study, samples: Samples, reasons: Mapping[str, str]) -> tuple[Study, Samples]:
    return _narrowed(study, samples, study.without(reasons)) if reasons else (study, samples)


def _narrowed(study: Study, samples: Samples, remaining: Study) -> tuple[Study, Samples]:
    kept = study.rows["participant_id"].isin(remaining.cohort.subjects)
    return remaining, replace(samples.take(np.flatnonzero(kept)), table=remaining.table())


def build_problem(study: Study, samples: Samples) -> Problem:
    """The problem of a study's training rows, as its settings define it."""
    settings, rows = study.cohort.settings, study.rows_in("cv")
    plan, input_kind = study.design.plan, model_class(settings).input_kind
    steps = {family.name: family.steps(input_kind) for family in study.cohort.families}
    learner = build_learner(settings, study.target, plan)
    pipeline = build_pipeline(settings, learner, samples.blocks, steps)
    return Problem(samples.take(rows), study.labels[rows], pipeline, plan)


def validate(study: Study, samples: Samples, workers: Workers) -> StudyOutcome:
    settings = study.cohort.settings
    problem = build_problem(study, samples)
    _require_every_class_in_training(study)  # Screening may have left some out.
    refuse_lone_class_members(problem)
    outcome = validate_and_fit(
        problem, permutations_for(problem, settings), workers, "Cross-validating"
    )
    validated = StudyOutcome(**vars(outcome), study=study, samples=samples, test=None)
    if not len(study.rows_in("test")):
        return validated
    held_back = validated.test_problem
    prediction = problem.pipeline.predict(saved_form(outcome.final), held_back.samples)
    count = permutations_for(held_back, settings)
    return replace(validated, test=evaluate_test_set(held_back, prediction, problem.labels, count))


def permutations_for(problem: Problem, settings: Settings) -> int | None:
    """``--permutations``, or 0 where no label can be exchanged, as p would always be 1."""
    can_permute = problem.plan.can_permute(problem.samples.table, problem.labels)
    return settings.permutations if can_permute else 0


def explain(outcome: StudyOutcome) -> Findings:
    problem = outcome.problem
    findings = describe_study(outcome.study, outcome.samples)
    findings.add(describe_validation(outcome.study, outcome.evaluations, outcome.headline))
    findings.add(describe_harmonisation(outcome.study, outcome.samples, outcome.cv.splits))
    findings.add(describe_unused_blocks(problem.samples))
    if not problem.plan.can_permute(problem.samples.table, problem.labels):
        findings.warnings.append(
            f"There is no p value: subjects who may be exchanged never differ in "
            f"{problem.target.name}. No test can tell it from their site, visits or family size."
        )
    brain = brain_outcome(outcome)
    if brain is not outcome:
        findings.add(
            describe_added_value(outcome, brain, permutations_for(problem, outcome.settings))
        )
    findings.maps += model_maps(brain)
    findings.add(describe_learner(brain))
    for addition in _additions(outcome, brain):
        findings.add(addition or Findings())
    findings.add(localise(brain, permutations_for(problem, outcome.settings), findings))
    if outcome.settings.lesions:
        findings.add(describe_lesions(brain, brain_only=brain is not outcome))
    return findings


def _additions(outcome: StudyOutcome, brain: StudyOutcome) -> Iterator[Findings | None]:
    """``brain`` is the outcome without the table, where there are both."""
    settings = outcome.settings
    yield audit_study(outcome.study, outcome.samples, outcome.evaluations, outcome.headline)
    if not outcome.study.design.within_subjects:
        yield describe_subjects(outcome.study)
    for method in registry.methods_used(settings):
        yield method.explain(brain)
    if settings.site_transfer:
        yield transfer_between_sites(outcome)
    if settings.correlate:
        yield correlate_scores(brain)
    if settings.learning_curve:
        yield trace_learning_curve(outcome)


def describe_harmonisation(study: Study, samples: Samples, splits: Sequence[Split]) -> Findings:
    if study.cohort.settings.harmonize == "none":
        return Findings()
    table = samples.table
    sites = table["site"]
    final = Split(0, 0, study.rows_in("cv"), study.rows_in("test"))
    unseen = {
        site
        for split in (*splits, final)
        for site in set(sites[split.test].tolist()).difference(
            shared_categories(sites[split.train], {n: v[split.train] for n, v in table.items()})
        )
    }
    return describe_sites(sorted(unseen))


def _require_every_class_in_training(study: Study, splits: Sequence[Split] | None = None) -> None:
    target, plan, table = study.target, study.design.plan, study.split_table("cv")
    if len(splits := splits or plan.splits(table)) < 2:
        raise DataError(f"There is only one {plan.split_by} to hold out. Change --cv-unit.")
    if target.numeric:
        return
    for split in splits:
        counts = np.bincount(study.labels[split.train], minlength=target.n_scores)
        if absent := [name for name, n in zip(target.classes, counts, strict=True) if not n]:
            held_out = sorted(set(table[plan.split_by][split.test]))
            if kin := [", ".join(ids) for ids in study.related if ids[0] in held_out]:
                raise DataError(
                    f"Relatives, and subjects who are too alike to be independent, share a fold "
                    f"({join_names(kin, 3)}). That leaves no {join_names(absent)} to train on. "
                    "Choose other --classes, or more --folds."
                )
            raise DataError(
                f"Holding out {join_names(held_out, 5)} leaves no {join_names(absent)} to train "
                "on. Use --cv leave-one-out with another --cv-unit, or choose other --classes."
            )
