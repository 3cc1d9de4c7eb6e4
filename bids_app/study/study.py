"""A study, resolved before any fitting: its samples, their labels, and who was left out."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import methodcaller

import numpy as np
import pandas as pd

from bids_app.core.arrays import Array, encode_labels
from bids_app.core.errors import DataError, UsageError, join_names, match_name
from bids_app.core.labels import to_label
from bids_app.core.progress import log
from bids_app.core.samples import COVARIATE, Table, Target
from bids_app.features.base import run_label
from bids_app.features.maps import condition_names, condition_of
from bids_app.features.trials.samples import trial_rows
from bids_app.inputs.phenotypes import Phenotypes, visit_id
from bids_app.settings.options import split_assignment
from bids_app.study.cohort import Cohort
from bids_app.study.design import SampleKind, StudyDesign, check_design
from bids_app.study.likeness import AlikePair
from bids_app.study.matching import Matching, matched_rows
from bids_app.study.relatives import (
    across_splits,
    families_of,
    family_column,
    joined_units,
    merge_overlapping,
    require_small_units,
    without_placeholders,
)
from bids_app.study.renaming import NO_RENAMING, Renaming
from bids_app.study.targets import ModelTarget, correlated_measure, priors, subject_labels
from bids_app.study.visits import comparable_sessions
from bids_app.validation.exchangeability import stratified_shuffle
from bids_app.validation.splits import TEST_SET

MIN_PER_CLASS = 3
MIN_FOR_A_NUMBER = 6
_SCAN = ["participant_id", "session", "run"]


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
        ``session``, ``condition``, ``run``, ``scan``, ``trial``, ``site``, ``pair`` and ``family``.
    class_of : mapping
        Where subjects have classes, each one's by participant ID, those who were left out included.
    matching : Matching or None
        How the training set was matched.
    renaming : Renaming
        How this dataset names what a saved model knows.
    alike : sequence of AlikePair
        Subjects whose features show that they are not independent. Known once those are read.
    """

    cohort: Cohort
    target: Target
    rows: pd.DataFrame
    class_of: Mapping[str, str | None] | None = None
    matching: Matching | None = None
    renaming: Renaming = NO_RENAMING
    alike: Sequence[AlikePair] = ()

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

    @property
    def related(self) -> list[list[str]]:
        """Every set of subjects who are relatives or alike, among those who take part."""
        pairs = ({pair.first, pair.second} for pair in self.alike)
        subjects = set(self.cohort.subjects)
        return merge_overlapping([*families_of(self.rows), *(pair & subjects for pair in pairs)])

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

    def with_relatives_together(self, alike: Sequence[AlikePair] = ()) -> "Study":
        """The study in which related subjects are one unit, and none is tested on another."""
        study = replace(self, alike=alike)
        if not (related := study.related):
            return study
        # A test set is as its user defined it, but matched sets are the more precious.
        leaving, staying = ("test", "training") if self.matching else ("cv", "test")
        parted = across_splits(study.rows, related, leaving)
        study = study.without(dict.fromkeys(parted, f"related to a {staying} subject"))
        if self.design.unit == "run":  # Then the same people train and are held out in any case.
            return study
        rows = study.rows.assign(unit=joined_units(study.rows, study.related))
        if "pair" in rows and not self.design.external:
            require_small_units(rows)
        return replace(study, rows=rows)

    def table(self) -> Table:
        """The rows as ``Samples`` holds them: with the covariates, and without the labels."""
        table = {name: self.rows[name].to_numpy(str) for name in self.rows if name != "label"}
        if "session" in table:
            table["session"] = comparable_sessions(self.rows)
        phenotypes = self.cohort.phenotypes
        for name in map(phenotypes.column, self.cohort.settings.covariates):
            table[COVARIATE + name] = self.column(name)
        return table

    def split_table(self, split: str) -> Table:
        rows = self.rows_in(split)
        return {name: values[rows] for name, values in self.table().items()}

    def column(self, name: str) -> Array:
        """A phenotype for each row: floats with NaN, or strings with "" for missing."""
        values = self.read(methodcaller("values", name))
        return values.astype(float if self.cohort.phenotypes.is_numeric(name) else str)

    def read(self, series: Callable[[Phenotypes], pd.Series]) -> Array:
        """Each row's entry of a series that is taken from the phenotypes."""
        return _of_rows(self.cohort.phenotypes, self.rows, series)

    def model_column(self, name: str, categories: Sequence[str] | None) -> Array:
        """The column that a saved model knows by this name, as numbers or in its ``categories``."""
        values = self.column(self.renaming.in_dataset(name))
        return values if categories is None else self.renaming.categories(values, categories)


def _of_rows(
    phenotypes: Phenotypes, rows: pd.DataFrame, read: Callable[[Phenotypes], pd.Series]
) -> Array:
    """What ``read`` takes from the phenotypes, for each row's visit or else for its subject."""
    if "session" not in rows:
        return read(phenotypes)[rows["participant_id"]].to_numpy()
    visits = map(visit_id, rows["participant_id"], rows["session"])
    return read(phenotypes.by_visit())[list(visits)].to_numpy()


def define_study(cohort: Cohort, model: ModelTarget | None = None) -> Study:
    """Resolve a cohort into samples: to train on, or as the test set of a saved ``model``."""
    settings, design = cohort.settings, cohort.design
    if model is None:
        check_design(settings)
        for name in settings.correlate:
            correlated_measure(cohort.sample_phenotypes, name)
    cohort, groupings = _grouping_columns(cohort)
    class_of = None
    if design.sample is SampleKind.TRIAL:
        cohort, target, rows = trial_rows(cohort)
    elif design.sample is SampleKind.CONDITION:
        cohort, target, rows = _condition_rows(cohort, model)
    else:
        cohort, target, labels, class_of = subject_labels(cohort, model)
        rows = _subjects_or_visits(cohort).assign(label=labels.to_numpy())
        if not model and target.name in map(cohort.phenotypes.column, settings.covariates):
            raise UsageError(f"'{target.name}' is the target, so it cannot be among --covariates.")
    for role, name in groupings.items():
        rows[role] = _of_rows(cohort.phenotypes, rows, methodcaller("categories", name))
    for role in ("pair", "family"):  # They may be written at one visit only.
        if role in rows:
            rows[role] = rows.groupby("participant_id")[role].transform("max")
    if "family" in rows:
        families = rows.groupby("participant_id")["family"].first()
        rows["family"] = rows["participant_id"].map(
            without_placeholders(families, groupings["family"])
        )
    rows["unit"] = rows["pair"] if "pair" in rows else rows["participant_id"]
    if design.unit == "run":
        rows["unit"] += " run " + rows["run"]
    rows["split"] = "test" if model else np.where(_test_rows(cohort, rows), "test", "cv")
    matching = None
    if settings.match and not model:
        cohort, rows, matching = matched_rows(cohort, target, rows)
    rows = rows.sort_values("split", kind="stable", ignore_index=True)
    study = Study(cohort, target, rows, class_of, matching).with_relatives_together()
    if model:
        study = replace(study, target=model.target, renaming=model.renaming)
    else:
        _require_enough(study)
    # These would otherwise fail only after the work is done.
    priors(settings, study.target)
    if not model or model.is_observed:
        for name in settings.audit:
            study.column(name)
    return study


def _grouping_columns(cohort: Cohort) -> tuple[Cohort, dict[str, str]]:
    """The columns of ``site``, ``pair`` and ``family`` that are used. Training needs a pair, and a
    site that was asked for, to be known."""
    settings = cohort.settings
    is_paired = cohort.design.unit == "pair" and not settings.match
    pair = (settings.pair or "pair") if is_paired else None
    for name in filter(None, (None if settings.site_was_found else settings.site, pair)):
        values = cohort.sample_phenotypes.categories(name)
        if not cohort.design.external:
            cohort = cohort.without(values.index[values == ""], f"{name} is missing")
    columns = {"site": settings.site, "pair": pair, "family": family_column(cohort)}
    return cohort, {role: name for role, name in columns.items() if name}


def _subjects_or_visits(cohort: Cohort) -> pd.DataFrame:
    """A row for each of the cohort's ``sample_ids``."""
    if cohort.design.sample is not SampleKind.VISIT:
        return pd.DataFrame({"participant_id": cohort.subjects})
    visits = [(who, label) for who, labels in cohort.visits.items() for label in labels]
    return pd.DataFrame(visits, columns=["participant_id", "session"])


def _condition_rows(
    cohort: Cohort, model: ModelTarget | None
) -> tuple[Cohort, Target, pd.DataFrame]:
    """A row for each condition of each subject, visit or run. Training uses those that have all."""
    files, by_run = cohort.all_files, cohort.design.unit == "run"
    by_visit = cohort.design.sessions == "separate"
    names = condition_names(files)
    if model:
        classes = model.target.classes
    else:
        asked = map(to_label, cohort.design.conditions)
        classes = tuple(match_name(name, names, "condition") for name in asked)
    labels = {name.casefold(): label for label, name in enumerate(classes)}
    present = {
        (
            file.participant_id,
            file.session if by_visit else "",
            run_label(file.entities) if by_run else "",
            labels[condition],
        )
        for file in files
        if (condition := condition_of(file)) in labels
    }
    rows = pd.DataFrame(sorted(present), columns=[*_SCAN, "label"])
    rows.insert(len(_SCAN), "condition", np.array(classes)[rows["label"]])
    if not model:
        rows = _complete_sets(rows[rows["run"] != ""] if by_run else rows, len(classes), by_run)
        lacking = set(cohort.subjects) - set(rows["participant_id"])
        if by_visit:
            lacking |= set(cohort.visit_ids) - {
                *map(visit_id, rows["participant_id"], rows["session"])
            }
        cohort = cohort.without(lacking, f"lacks one of {join_names(classes)}")
    unused = [name for name, used in (("run", by_run), ("session", by_visit)) if not used]
    return cohort, Target("condition", classes), rows.drop(columns=unused)


def _complete_sets(rows: pd.DataFrame, n_conditions: int, by_run: bool) -> pd.DataFrame:
    if by_run and rows.empty:
        raise UsageError("--cv-unit run needs maps of numbered runs, and there are none.")
    complete = rows.groupby(_SCAN)["label"].transform("size") == n_conditions
    if by_run and not complete.all():
        partial = sorted(set((rows["participant_id"] + " run " + rows["run"])[~complete]))
        log.warning(f"Left out, as they lack a condition: {join_names(partial)}.")
    return rows[complete].reset_index(drop=True)


def _test_rows(cohort: Cohort, rows: pd.DataFrame) -> Array:
    settings = cohort.settings
    if settings.test_set:
        named = methodcaller("matches", *split_assignment(settings.test_set))
        test = _of_rows(cohort.phenotypes, rows, named)
        if not test.any():
            raise UsageError(f"No subject that takes part has {settings.test_set}.")
        if split := set(rows["unit"][test]) & set(rows["unit"][~test]):
            what = "the pairs" if "pair" in rows else "the visits of"
            raise DataError(
                f"--test-set {settings.test_set} splits {what} {join_names(sorted(split))}."
            )
        return test
    if not settings.test_fraction:
        return np.zeros(len(rows), dtype=bool)
    # Runs are drawn only for a lone subject: otherwise the test set must be other people.
    by_subject = cohort.design.unit == "run" and rows["participant_id"].nunique() > 1
    drawn_from = rows.assign(unit=rows["participant_id"]) if by_subject else rows
    units = encode_labels(joined_units(drawn_from, families_of(rows)).to_numpy(str))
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
    if study.design.sample is SampleKind.VISIT:  # More visits are no more people.
        train = train.drop_duplicates(["participant_id", *(["label"] if target.classes else [])])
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
