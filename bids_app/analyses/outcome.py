"""The interface of an analysis, the outcome of validating its study, and its result."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bids_app.analyses.comparison import Entry
from bids_app.core.arrays import Array
from bids_app.core.findings import Findings
from bids_app.core.parallel import Workers
from bids_app.core.samples import Samples
from bids_app.features.preparation import Centre
from bids_app.outputs.saved_model import SavedModel
from bids_app.settings.model import Settings
from bids_app.study.cohort import Cohort
from bids_app.study.study import Study
from bids_app.validation.cross_validation import Problem
from bids_app.validation.evaluation import Evaluation, Outcome
from bids_app.validation.headline import Headline


@dataclass(frozen=True)
class StudyOutcome(Outcome):
    """The outcome of a study's training rows, which come first in ``samples``, and its test set."""

    study: Study
    samples: Samples
    test: Evaluation | None

    @property
    def settings(self) -> Settings:
        return self.study.cohort.settings

    @property
    def test_problem(self) -> Problem:
        """The problem with the test set's rows in place of the training rows."""
        rows = self.study.rows_in("test")
        return replace(
            self.problem, samples=self.samples.take(rows), labels=self.study.labels[rows]
        )

    @property
    def evaluations(self) -> dict[str, Evaluation]:
        """By split: cv, and test if there is a test set."""
        return {"cv": self.cv} | ({"test": self.test} if self.test else {})

    @cached_property
    def headline(self) -> Headline:
        return Headline.of(self.study, self.evaluations)


@dataclass(frozen=True)
class Result:
    """What an analysis leaves in its folder. ``models`` are by folder name: ``model``, if one.
    With an ``entry``, it is compared with the call's other analyses."""

    findings: Findings
    models: Mapping[str, SavedModel]
    entry: Entry | None = None


class Analysis(ABC):
    """One kind of analysis. Making one resolves and checks its studies, and reads no features."""

    def __init__(self, cohort: Cohort) -> None:
        self.cohort = cohort

    @abstractmethod
    def run(self, workers: Workers) -> Result: ...


@dataclass(frozen=True)
class Variables:
    """Some of the final model's features, ``(samples, k)`` in their own units. The training rows
    come first, then the test rows."""

    names: list[str]
    values: Array


def variables_of(outcome: StudyOutcome, chosen: Array) -> Variables:
    """The features with the ``chosen`` indices, with their centring and scaling undone."""
    pipeline, final, train = outcome.problem.pipeline, outcome.final, outcome.prepared
    parts, units, means = [train], [], []
    if len(rows := outcome.study.rows_in("test")):
        parts.append(pipeline.transform(final.steps, outcome.samples.take(rows)))
    for name, block in train.blocks.items():
        learned = final.steps[name]
        unit = np.ones((len(block.columns), 1))
        for step in reversed(pipeline.steps[name]):
            if step.name == Centre.name:
                break
            unit = step.back_project(learned[step.name], unit, unit)[1]
        units.append(unit[:, 0])
        means.append(learned[Centre.name].arrays["mean"])
    scale, mean = np.concatenate(units)[chosen], np.concatenate(means)[chosen]
    values = np.vstack([part.matrix[:, chosen] for part in parts]) * scale + mean
    return Variables([train.feature_name(int(j)) for j in chosen], values)
