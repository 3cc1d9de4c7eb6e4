"""The standard analysis: load, cross-validate, fit the final model, test it, explain it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from bids_app.core.arrays import Array
from bids_app.core.columns import Columns
from bids_app.core.errors import DataError, listing
from bids_app.core.findings import Findings
from bids_app.core.learning import Fitted
from bids_app.core.parallel import Workers
from bids_app.core.samples import COVARIATE, Block, Samples
from bids_app.models.covariates import covariate_levels, shared_categories
from bids_app.outputs.saved_model import SavedModel, saved_form
from bids_app.settings.model import MODEL_SETTINGS, Settings
from bids_app.validation.assembly import build_learner, build_pipeline, build_plan, model_class
from bids_app.validation.evaluation import Evaluation, cross_validate, evaluate_test_set
from bids_app.validation.loop import Problem
from bids_app.validation.novelty import typical
from bids_app.validation.plan import Split
from bids_app.workflows.families.base import Request
from bids_app.workflows.families.maps import condition_names
from bids_app.workflows.group import results
from bids_app.workflows.group.cohort import Cohort
from bids_app.workflows.group.contest import Entry
from bids_app.workflows.group.extensions import extras_for
from bids_app.workflows.group.prevalence import priors
from bids_app.workflows.group.study import Study, define_study
from bids_app.workflows.resources import kept_resources


@dataclass(frozen=True)
class Outcome:
    """A validated study. ``problem`` holds its training rows, which come first in ``samples``;
    ``prepared`` is those rows as the ``final`` model's learner saw them."""

    study: Study
    samples: Samples
    problem: Problem
    cv: Evaluation
    test: Evaluation | None
    final: Fitted
    prepared: Samples
    workers: Workers

    @property
    def settings(self) -> Settings:
        return self.study.cohort.settings


@dataclass(frozen=True)
class Result:
    """What an analysis leaves in its folder. ``models`` are by folder name: ``model``, if one.
    With an ``entry``, it is compared with the call's other analyses."""

    findings: Findings
    models: Mapping[str, SavedModel]
    entry: Entry | None = None


def predict(cohort: Cohort, workers: Workers) -> Result:
    study = define_study(cohort)
    check_study(study)
    outcome = validate(study, load_samples(study, workers), workers)
    evaluations = {"cv": outcome.cv, "test": outcome.test}
    entry = Entry.of(study, {split: one for split, one in evaluations.items() if one})
    return Result(explain(outcome), {"model": saved_model(outcome)}, entry)


def check_study(study: Study) -> None:
    """Refuse what would otherwise fail only after the work is done."""
    priors(study.cohort.settings, study.target)
    for name in study.cohort.settings.audit:
        study.column(name)


def load_samples(
    study: Study, workers: Workers, like: Mapping[str, Columns] | None = None
) -> Samples:
    blocks: dict[str, Block] = {}
    for family in study.cohort.families:
        own = like and {n: columns for n, columns in like.items() if n.split()[0] == family.name}
        blocks |= family.load(Request(study.cohort.files[family.name], study.rows, workers, own))
    return Samples(blocks, study.table())


def pose(study: Study, samples: Samples) -> Problem:
    """The problem of a study's training rows, as its settings define it."""
    settings, rows = study.cohort.settings, study.numbers_in("cv")
    plan, takes = build_plan(settings), model_class(settings).takes
    steps = {family.name: family.steps(takes) for family in study.cohort.families}
    learner = build_learner(settings, study.target, plan)
    pipeline = build_pipeline(settings, learner, samples.blocks, steps)
    return Problem(samples.take(rows), study.labels[rows], pipeline, plan)


def validate(study: Study, samples: Samples, workers: Workers) -> Outcome:
    settings = study.cohort.settings
    problem = pose(study, samples)
    _require_every_class_in_training(problem)
    cv = cross_validate(problem, permutations_for(problem, settings), workers, "Cross-validating")
    final, prepared = problem.pipeline.fit(problem.samples, problem.labels)
    test = None
    if len(rows := study.numbers_in("test")):
        held_back = replace(problem, samples=samples.take(rows), labels=study.labels[rows])
        prediction = problem.pipeline.predict(saved_form(final), held_back.samples)
        count = permutations_for(held_back, settings)
        test = evaluate_test_set(held_back, prediction, problem.labels, count)
    return Outcome(study, samples, problem, cv, test, final, prepared, workers)


def permutations_for(problem: Problem, settings: Settings) -> int | None:
    """None are run where they could change no label, as p would be 1 whatever the data."""
    return (
        settings.permutations
        if problem.plan.can_permute(problem.samples.table, problem.labels)
        else 0
    )


def explain(outcome: Outcome) -> Findings:
    problem = outcome.problem
    findings = results.describe_study(outcome.study, outcome.samples)
    findings.add(results.describe_validation(outcome.study, outcome.cv, outcome.test))
    findings.add(describe_harmonisation(outcome))
    if not problem.plan.can_permute(problem.samples.table, problem.labels):
        findings.warnings.append(
            f"There is no p value: subjects who may be exchanged, within a site, never differ in "
            f"{problem.target.name}. No test can tell it from the site."
        )
    findings.maps += results.model_maps(problem.pipeline, outcome.final, outcome.prepared)
    folds = [model.parts["learner"] for model in outcome.cv.models]
    learned = outcome.final.parts["learner"]
    findings.add(problem.pipeline.learner.explain(learned, folds, outcome.prepared, problem.labels))
    for extra in extras_for(outcome.settings):
        findings.add(extra(outcome))
    return findings


def describe_harmonisation(outcome: Outcome) -> Findings:
    if outcome.settings.harmonize == "none":
        return Findings()
    sites, units = outcome.samples.table["site"], outcome.samples.table["unit"]
    final = Split(0, 0, outcome.study.numbers_in("cv"), outcome.study.numbers_in("test"))
    unseen = {
        site
        for split in (*outcome.cv.splits, final)
        for site in set(sites[split.test].tolist()).difference(
            shared_categories(sites[split.train], units[split.train])
        )
    }
    return results.describe_sites(sorted(unseen))


def saved_model(outcome: Outcome) -> SavedModel:
    study, train = outcome.study, outcome.problem.samples
    cohort, extraction = study.cohort, study.cohort.extraction()
    files = [file for own in cohort.files.values() for file in own]
    conditions = condition_names([file for file in files if "contrast" in file.entities])
    settings = cohort.settings.but(conditions=() if cohort.settings.decode else tuple(conditions))
    harmonised = settings.harmonize != "none"
    training = {
        "n_subjects": len(set(train.table["participant_id"])),
        "mean": outcome.problem.labels.mean() if study.target.numeric else None,
        "covariates": {
            name.removeprefix(COVARIATE): levels
            for name, levels in covariate_levels(train.table).items()
        },
        "sites": shared_categories(train.table["site"], train.table["unit"]) if harmonised else [],
        "typical": typical(train, outcome.prepared, motion(study)[: len(train)]),
    }
    return SavedModel(
        settings.values(MODEL_SETTINGS),
        extraction,
        study.target,
        {name: block.columns for name, block in outcome.samples.blocks.items()},
        outcome.final,
        training,
        kept_resources(cohort.store.root, extraction),
    )


def motion(study: Study) -> Array:
    """Each row's mean framewise displacement, as the participant level measured it, or NaN."""
    runs = study.cohort.runs()
    known = {who: [r["mean_fd"] for r in own.values() if r["mean_fd"]] for who, own in runs.items()}
    return np.array([np.mean(known.get(who) or np.nan) for who in study.rows["participant_id"]])


def _require_every_class_in_training(problem: Problem) -> None:
    target = problem.target
    if len(problem.splits) < 2:
        raise DataError(f"There is only one {problem.plan.holdout} to hold out. Change --cv-unit.")
    for split in () if target.numeric else problem.splits:
        counts = np.bincount(problem.labels[split.train], minlength=target.n_scores)
        if absent := [name for name, n in zip(target.classes, counts, strict=True) if not n]:
            held_out = sorted(set(problem.samples.table[problem.plan.holdout][split.test]))
            raise DataError(
                f"Holding out {listing(held_out, 5)} leaves no {listing(absent)} to train on. Use "
                "--cv leave-one-out with another --cv-unit, or choose other --classes."
            )
