"""A study, resolved before any fitting: its samples, their labels, and who was left out."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bids_app.core.arrays import Array, encode_labels
from bids_app.core.columns import Columns
from bids_app.core.errors import DataError, UsageError, join_names, match_name
from bids_app.core.labels import to_label
from bids_app.core.parallel import Workers
from bids_app.core.progress import log
from bids_app.core.samples import COVARIATE, Block, Samples, Table, Target
from bids_app.features.base import Request, run_label
from bids_app.features.maps import condition_names, condition_of
from bids_app.features.trials.samples import trial_rows
from bids_app.settings.options import split_assignment
from bids_app.study.cohort import Cohort
from bids_app.study.design import SampleKind, StudyDesign, check_design
from bids_app.study.matching import Matching, matched_rows
from bids_app.study.targets import ModelTarget, correlated_measure, priors, subject_labels
from bids_app.validation.exchangeability import stratified_shuffle
from bids_app.validation.splits import TEST_SET

MIN_PER_CLASS = 3
MIN_FOR_A_NUMBER = 6


@dataclass(frozen=True)
class Study:
    """Everything about an analysis that is known before the features are read.

    Attributes
    ----------
    cohort : Cohort
        Who takes part, with their files and phenotypes, and why the others do not.
    target : Target
    rows : DataFrame
        A row for each sample: ``participant_id``, ``label``, the independent ``unit``, and
        ``split``, which is cv for the first rows and test for the rest. Where they apply, also
        ``condition``, ``run``, ``scan``, ``trial``, ``site`` and ``pair``.
    class_of : mapping
        Where subjects have classes, each one's by participant ID, those who were left out included.
    matching : Matching or None
        How the training set was matched.
    """

    cohort: Cohort
    target: Target
    rows: pd.DataFrame
    class_of: Mapping[str, str | None] | None = None
    matching: Matching | None = None

    @property
    def design(self) -> StudyDesign:
        return self.cohort.design

    @property
    def excluded_by_class(self) -> dict[str, int] | None:
        if self.class_of is None or not self.cohort.excluded:
            return None
        counts = Counter(map(self.class_of.get, self.cohort.excluded))
        return {name: counts[name] for name in self.target.classes}

    @property
    def labels(self) -> Array:
        return self.rows["label"].to_numpy()

    def rows_in(self, split: str) -> Array:
        return np.flatnonzero(self.rows["split"] == split)

    def without(self, reasons: Mapping[str, str]) -> "Study":
        """The study less these subjects and those matched to them. The others keep their split."""
        subjects, cohort = self.rows["participant_id"], self.cohort
        for subject, reason in reasons.items():
            cohort = cohort.without([subject], reason)
        if self.matching:
            matched = self.rows[self.rows["split"] == "cv"]
            broken = matched["pair"][matched["participant_id"].isin(list(reasons))]
            partners = matched["participant_id"][matched["pair"].isin(broken)]
            cohort = cohort.without(partners, "matched to a subject who was left out")
        rows = self.rows[subjects.isin(cohort.subjects)].reset_index(drop=True)
        study = replace(self, cohort=cohort, rows=rows)
        if len(self.rows_in("cv")):
            _require_enough(study)
        return study

    def table(self) -> Table:
        """The rows as ``Samples`` holds them: with the covariates, and without the labels."""
        table = {name: self.rows[name].to_numpy(str) for name in self.rows if name != "label"}
        phenotypes = self.cohort.phenotypes
        for name in map(phenotypes.column, self.cohort.settings.covariates):
            table[COVARIATE + name] = self.column(name)
        return table

    def column(self, name: str) -> Array:
        """A phenotype for each row: floats with NaN, or strings with "" for missing."""
        phenotypes = self.cohort.phenotypes
        values = phenotypes.values(name)[self.rows["participant_id"]]
        return values.to_numpy(float if phenotypes.is_numeric(name) else str)


def define_study(cohort: Cohort, model: ModelTarget | None = None) -> Study:
    """Resolve a cohort into samples: to train on, or as the test set of a saved ``model``."""
    settings, design = cohort.settings, cohort.design
    if model is None:
        check_design(settings)
        for name in settings.correlate:
            correlated_measure(cohort, name)
    cohort, groupings = _grouping_columns(cohort)
    class_of = None
    if design.sample is SampleKind.TRIAL:
        cohort, target, rows = trial_rows(cohort)
    elif design.sample is SampleKind.CONDITION:
        cohort, target, rows = _condition_rows(cohort, model)
    else:
        cohort, target, labels, class_of = subject_labels(cohort, model)
        rows = pd.DataFrame({"participant_id": labels.index, "label": labels.to_numpy()})
        if not model and target.name in map(cohort.phenotypes.column, settings.covariates):
            raise UsageError(f"'{target.name}' is the target, so it cannot be among --covariates.")
    for name, values in groupings.items():
        rows[name] = values[rows["participant_id"]].to_numpy()
    rows["unit"] = rows["pair"] if "pair" in rows else rows["participant_id"]
    if design.unit == "run":
        rows["unit"] += " run " + rows["run"]
    rows["split"] = "test" if model else np.where(_test_rows(cohort, rows), "test", "cv")
    matching = None
    if settings.match and not model:
        cohort, rows, matching = matched_rows(cohort, target, rows)
    rows = rows.sort_values("split", kind="stable", ignore_index=True)
    study = Study(cohort, model.target if model else target, rows, class_of, matching)
    if not model:
        _require_enough(study)
    # These would otherwise fail only after the work is done.
    priors(settings, study.target)
    if not model or model.is_observed:
        for name in settings.audit:
            study.column(name)
    return study


def _grouping_columns(cohort: Cohort) -> tuple[Cohort, dict[str, pd.Series]]:
    """Each subject's ``site`` and ``pair``, where they are used. Training needs them known."""
    settings, groupings = cohort.settings, {}
    is_paired = cohort.design.unit == "pair" and not settings.match
    pair = (settings.pair or "pair") if is_paired else None
    for role, name in (("site", settings.site), ("pair", pair)):
        if name:
            groupings[role] = values = cohort.phenotypes.categories(name)
            if not cohort.design.external:
                cohort = cohort.without(values.index[values == ""], f"{name} is missing")
    return cohort, groupings


def _condition_rows(
    cohort: Cohort, model: ModelTarget | None
) -> tuple[Cohort, Target, pd.DataFrame]:
    """A row for each condition of each subject or run. Training uses only those that have all."""
    files, by_run = cohort.all_files, cohort.design.unit == "run"
    names = condition_names(files)
    if model:
        classes = model.target.classes
    else:
        asked = map(to_label, cohort.design.conditions)
        classes = tuple(match_name(name, names, "condition") for name in asked)
    labels = {name.casefold(): label for label, name in enumerate(classes)}
    present = {
        (file.participant_id, run_label(file.entities) if by_run else "", labels[condition])
        for file in files
        if (condition := condition_of(file)) in labels
    }
    rows = pd.DataFrame(sorted(present), columns=["participant_id", "run", "label"])
    rows.insert(2, "condition", np.array(classes)[rows["label"]])
    if not model:
        rows = _complete_sets(rows[rows["run"] != ""] if by_run else rows, len(classes), by_run)
        lacking = set(cohort.subjects) - set(rows["participant_id"])
        cohort = cohort.without(lacking, f"lacks one of {join_names(classes)}")
    return cohort, Target("condition", classes), rows if by_run else rows.drop(columns="run")


def _complete_sets(rows: pd.DataFrame, n_conditions: int, by_run: bool) -> pd.DataFrame:
    if by_run and rows.empty:
        raise UsageError("--cv-unit run needs maps of numbered runs, and there are none.")
    complete = rows.groupby(["participant_id", "run"])["label"].transform("size") == n_conditions
    if by_run and not complete.all():
        partial = sorted(set((rows["participant_id"] + " run " + rows["run"])[~complete]))
        log.warning(f"Left out, as they lack a condition: {join_names(partial)}.")
    return rows[complete].reset_index(drop=True)


def _test_rows(cohort: Cohort, rows: pd.DataFrame) -> Array:
    settings = cohort.settings
    if settings.test_set:
        named = cohort.phenotypes.matches(*split_assignment(settings.test_set))
        test = named[rows["participant_id"]].to_numpy()
        if not test.any():
            raise UsageError(f"No subject that takes part has {settings.test_set}.")
        if split := set(rows["unit"][test]) & set(rows["unit"][~test]):
            raise DataError(
                f"--test-set {settings.test_set} splits the pairs {join_names(sorted(split))}."
            )
        return test
    if not settings.test_fraction:
        return np.zeros(len(rows), dtype=bool)
    # Runs are drawn only for a lone subject: otherwise the test set must be other people.
    by_subject = cohort.design.unit == "run" and rows["participant_id"].nunique() > 1
    units = encode_labels(rows["participant_id" if by_subject else "unit"].to_numpy(str))
    strata = np.zeros(units.max() + 1, dtype=int)
    if "site" in rows:
        strata[units] = encode_labels(rows["site"].to_numpy(str))
    # Like the folds, the draw never looks at the labels. Even spacing balances the sites.
    ranks = stratified_shuffle(strata, np.random.default_rng([settings.random_seed, TEST_SET]))
    drawn = np.diff(np.floor(np.arange(len(ranks) + 1) * settings.test_fraction + 0.5)) > 0
    if not drawn.any():
        raise UsageError(f"--test-fraction {settings.test_fraction:g} draws nobody. Raise it.")
    return drawn[ranks][units]


def _require_enough(study: Study) -> None:
    train, target = study.rows[study.rows["split"] == "cv"], study.target
    if target.numeric:
        if len(train) < MIN_FOR_A_NUMBER or train["label"].nunique() < 2:
            raise DataError(
                f"Predicting '{target.name}' takes at least {MIN_FOR_A_NUMBER} training subjects "
                f"who differ in it; there are {len(train)}."
            )
        return
    counts = np.bincount(train["label"].to_numpy(int), minlength=target.n_scores)
    if counts.min() < MIN_PER_CLASS:
        sizes = ", ".join(f"{n} {name}" for name, n in zip(target.classes, counts, strict=True))
        hint = "For one subject, give --cv-unit run." if "condition" in train else "See --classes."
        raise DataError(f"Each class needs {MIN_PER_CLASS} training samples, not {sizes}. {hint}")


def load_samples(
    study: Study, workers: Workers, saved_columns: Mapping[str, Columns] | None = None
) -> Samples:
    """Every family's features of the study's rows, in a saved model's columns if given."""
    blocks: dict[str, Block] = {}
    for family in study.cohort.families:
        saved = saved_columns and {
            block: columns
            for block, columns in saved_columns.items()
            if block.split()[0] == family.name
        }
        blocks |= family.load(Request(study.cohort.files[family.name], study.rows, workers, saved))
    return Samples(blocks, study.table())
