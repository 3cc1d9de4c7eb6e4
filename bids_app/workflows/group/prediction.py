"""The standard analysis: load, cross-validate, fit the final model, test it, explain it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from bids_app.core.columns import Columns
from bids_app.core.errors import DataError, listing
from bids_app.core.findings import Findings
from bids_app.core.learning import Fitted
from bids_app.core.parallel import Workers
from bids_app.core.samples import Block, Samples
from bids_app.outputs.saved_model import SavedModel
from bids_app.settings.model import MODEL_SETTINGS, Settings
from bids_app.validation.assembly import build_learner, build_pipeline, build_plan, model_class
from bids_app.validation.evaluation import Evaluation, cross_validate, evaluate_test_set
from bids_app.validation.loop import Problem
from bids_app.workflows.families.base import Request
from bids_app.workflows.group import results
from bids_app.workflows.group.cohort import Cohort
from bids_app.workflows.group.extensions import extras_for
from bids_app.workflows.group.study import Study, define_study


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
    """What an analysis leaves in its folder. ``models`` are by folder name: ``model``, if one."""

    findings: Findings
    models: Mapping[str, SavedModel]


def predict(cohort: Cohort, workers: Workers) -> Result:
    study = define_study(cohort)
    outcome = validate(study, load_samples(study, workers), workers)
    return Result(explain(outcome), {"model": saved_model(outcome)})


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
    permutations = study.cohort.settings.permutations
    problem = pose(study, samples)
    _require_every_class_in_training(problem)
    cv = cross_validate(problem, permutations, workers, "Cross-validating")
    final, prepared = problem.pipeline.fit(problem.samples, problem.labels)
    test = None
    if len(rows := study.numbers_in("test")):
        held_back = replace(problem, samples=samples.take(rows), labels=study.labels[rows])
        prediction = problem.pipeline.predict(final, held_back.samples)
        test = evaluate_test_set(held_back, prediction, problem.labels, permutations)
    return Outcome(study, samples, problem, cv, test, final, prepared, workers)


def explain(outcome: Outcome) -> Findings:
    problem = outcome.problem
    findings = results.describe_study(outcome.study, outcome.samples)
    findings.add(results.describe_validation(outcome.study, outcome.cv, outcome.test))
    findings.maps += results.model_maps(problem.pipeline, outcome.final, outcome.prepared)
    folds = [model.parts["learner"] for model in outcome.cv.models]
    learned = outcome.final.parts["learner"]
    findings.add(problem.pipeline.learner.explain(learned, folds, outcome.prepared, problem.labels))
    for extra in extras_for(outcome.settings):
        findings.add(extra(outcome))
    return findings


def saved_model(outcome: Outcome) -> SavedModel:
    return SavedModel(
        outcome.settings.values(MODEL_SETTINGS),
        outcome.study.cohort.extraction(),
        outcome.study.target,
        {name: block.columns for name, block in outcome.samples.blocks.items()},
        outcome.final,
    )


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
