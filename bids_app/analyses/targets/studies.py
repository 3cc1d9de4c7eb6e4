"""Which columns are predicted, and each one's share of the study that all have in common."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
import pandas as pd

from bids_app.analyses.parts import working_on
from bids_app.analyses.predict import build_problem, load_screened, require_trainable
from bids_app.analyses.saving import refuse_lone_class_members
from bids_app.core.arrays import Array
from bids_app.core.errors import DataError, ExpectedError, UsageError, join_names
from bids_app.core.parallel import Workers
from bids_app.core.samples import Samples
from bids_app.inputs.cells import holds_identifiers
from bids_app.inputs.phenotypes import visit_id
from bids_app.settings.model import Settings
from bids_app.settings.options import flag, split_assignment
from bids_app.study.cohort import Cohort
from bids_app.study.relatives import family_column
from bids_app.study.study import Study, define_study
from bids_app.study.targets import SubjectLabels, subject_labels
from bids_app.validation.splits import Split

Value = TypeVar("Value")
NO_TARGET = "every target is missing"
#: The fewest rows of a target that any fold may train on.
MIN_TRAINING_ROWS = 3
#: These ask another question, or say something of one target's classes.
_OF_ONE_QUESTION = ("apply", "decode", "pairwise", "match", "classes", "prevalence")
#: These add tables or maps, which are not made for each of many targets.
_OF_ONE_MODEL = (
    *("correlate", "site_transfer", "learning_curve", "graph_structure", "top_k_models"),
    "lesions",
    *("optimistic", "gp_regions", "map_threshold", "ica_orders", "ica_back_reconstruction"),
)
_WITHIN_SUBJECTS = ("trials", "timeseries")


def check_options(settings: Settings) -> None:
    """Refuse what cannot be done for several targets, rather than ignore it."""
    if families := [name for name in _WITHIN_SUBJECTS if name in settings.features]:
        raise UsageError(
            f"--target names the subjects' columns, and --features {families[0]} predicts what "
            "changes within a scan. Give one of them."
        )
    defaults, names = Settings(), (*_OF_ONE_QUESTION, *_OF_ONE_MODEL)
    if given := [name for name in names if getattr(settings, name) != getattr(defaults, name)]:
        remedy = "Leave that out, or give one --target."
        if settings.apply:
            remedy = "A saved model has one target: apply each model in a call of its own."
        raise UsageError(
            f"Several targets, or a name with *, cannot go with {join_names(map(flag, given))}. "
            f"{remedy}"
        )


@dataclass(frozen=True)
class TargetStudy:
    """One target's study, whose rows are these ``rows`` of the shared one.

    ``splits`` are the shared folds, in the numbers of its own rows, less those that hold none out.
    """

    study: Study
    rows: Array
    splits: list[Split]


class TargetStudies:
    """The targets of a call. One that was named must be usable; a wildcard's may be skipped.

    Attributes
    ----------
    shared : Study
        Of everybody who has any target. Its labels mean nothing.
    skipped : dict
        The reason for each column that a wildcard matched and that is not predicted.
    """

    def __init__(self, cohort: Cohort) -> None:
        phenotypes, patterns = cohort.phenotypes, cohort.settings.targets
        self.shared = define_study(cohort)
        self.skipped: dict[str, str] = {}
        self._named = set(phenotypes.expand([name for name in patterns if "*" not in name]))
        self._roles = _roles(self.shared)
        self._labels: dict[str, SubjectLabels] = {}
        for name in phenotypes.expand(patterns):
            if labels := self._attempt(name, self._read):
                self._labels[name] = labels
        self._require_any()
        while True:  # Whoever has only a skipped target leaves, which changes the folds.
            n_targets, cohort = len(self._labels), self.shared.cohort
            having = set().union(*(target.labels.index for target in self._labels.values()))
            if lacking := set(cohort.sample_ids) - having:
                self.shared = define_study(cohort.without(lacking, NO_TARGET))
            self._targets = self._within_shared()
            if len(self._targets) == n_targets:
                break

    @property
    def names(self) -> list[str]:
        return list(self._labels)

    def load(self, workers: Workers) -> tuple[Samples, list[TargetStudy]]:
        """Read and screen the shared study's samples, and give each target its share of them."""
        planned = self.shared
        self.shared, samples = load_screened(planned, workers)
        if self.shared is not planned:
            self._targets = self._within_shared()

        def check(name: str) -> TargetStudy:
            target = self._targets[name]
            if target.study.target.classes:
                refuse_lone_class_members(build_problem(target.study, samples.take(target.rows)))
            return target

        return samples, list(self._each(check).values())

    def _within_shared(self) -> dict[str, TargetStudy]:
        shared = self.shared
        splits, ids = shared.design.plan.splits(shared.split_table("cv")), _sample_ids(shared)
        return self._each(lambda name: _restrict(shared, ids, splits, self._labels[name]))

    def _each(self, resolve: Callable[[str], TargetStudy]) -> dict[str, TargetStudy]:
        targets = {name: target for name in self.names if (target := self._attempt(name, resolve))}
        self._require_any()
        return targets

    def _read(self, name: str) -> SubjectLabels:
        cohort = self.shared.cohort
        if role := self._roles.get(name):
            raise UsageError(f"It is {role}, so it cannot be a target.")
        if name not in self._named and holds_identifiers(name):
            raise UsageError("It is named like a column of IDs or sites.")
        return subject_labels(_for_target(cohort, name))

    def _attempt(self, name: str, resolve: Callable[[str], Value]) -> Value | None:
        if name in self._named:
            with working_on(f"--target {name}"):
                return resolve(name)
        try:
            return resolve(name)
        except ExpectedError as error:
            self.skipped[name] = str(error).partition(". ")[0].rstrip(".") + "."  # Less the remedy.
            self._labels.pop(name, None)
            return None

    def _require_any(self) -> None:
        if not self._labels:
            reasons = (f"{name}: {reason}" for name, reason in list(self.skipped.items())[:3])
            raise UsageError(
                f"None of {join_names(self.skipped, 6)} can be a target. {' '.join(reasons)}"
            )


def _roles(study: Study) -> dict[str, str]:
    """What each column that the analysis already uses is used as."""
    settings, phenotypes = study.cohort.settings, study.cohort.phenotypes
    pair = (settings.pair or "pair") if "pair" in study.rows else None
    uses = {
        "among --covariates": settings.covariates,
        "among --predictors": settings.predictors,
        "the --site": [settings.site],
        "the --pair": [pair],
        "the --family-id": [family_column(study.cohort)],
        "the --test-set": [settings.test_set and split_assignment(settings.test_set)[0]],
    }
    return {
        phenotypes.column(name): role
        for role, names in uses.items()
        for name in names
        if name and phenotypes.has(name)
    }


def _for_target(cohort: Cohort, name: str) -> Cohort:
    return replace(cohort, settings=cohort.settings.updated(target=name, targets=()))


def _sample_ids(study: Study) -> pd.Index:
    """Each row's entry in ``Cohort.sample_ids``."""
    subjects = study.rows["participant_id"]
    if "session" not in study.rows:
        return pd.Index(subjects, dtype=object)
    return pd.Index(map(visit_id, subjects, study.rows["session"]), dtype=object)


def _restrict(
    shared: Study, ids: pd.Index, splits: list[Split], labelled: SubjectLabels
) -> TargetStudy:
    """A target's study within the shared one; an error if it cannot be trained in every fold."""
    places, target = labelled.labels.index.get_indexer(ids), labelled.target
    has = places >= 0
    rows = shared.rows[has].assign(label=labelled.labels.to_numpy()[places[has]])
    cohort = shared.cohort.without(ids[~has], f"{target.name} is missing")
    study = replace(
        shared,
        cohort=_for_target(cohort, target.name),
        target=target,
        rows=rows.reset_index(drop=True),
        class_of=labelled.class_of,
    )
    if not len(study.rows_in("cv")):
        raise DataError("Only subjects of the test set have it.")
    numbers = np.cumsum(has) - 1
    own = [
        Split(s.repeat, s.fold, numbers[s.train[has[s.train]]], numbers[test])
        for s in splits
        if len(test := s.test[has[s.test]])
    ]
    study = study.without({})  # It checks that there are enough subjects.
    require_trainable(study, own)
    if min(len(split.train) for split in own) < MIN_TRAINING_ROWS:
        raise DataError(
            f"A fold leaves fewer than {MIN_TRAINING_ROWS} of its subjects to train on."
        )
    return TargetStudy(study, np.flatnonzero(has), own)
