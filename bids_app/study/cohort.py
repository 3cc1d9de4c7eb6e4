"""Who takes part in an analysis, with which files, and why the others do not."""

import shlex
from collections import ChainMap, Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from bids_app.core.columns import CIFTI_SPACE, Columns, space_entities, space_of
from bids_app.core.errors import (
    DataError,
    NothingSelectedError,
    UsageError,
    join_names,
)
from bids_app.core.labels import to_label
from bids_app.core.progress import log
from bids_app.core.samples import TABLE
from bids_app.features.base import Family, family_named
from bids_app.inputs.phenotypes import Phenotypes, visit_id
from bids_app.inputs.roots import raw_root
from bids_app.inputs.runs import event_settings
from bids_app.outputs.names import stem
from bids_app.outputs.records import Record
from bids_app.outputs.store import FeatureStore, StoredFile, features_root
from bids_app.registry import FAMILIES
from bids_app.settings.model import Settings, options_in, shown
from bids_app.settings.options import Scope, flag
from bids_app.settings.resolve import resolve
from bids_app.study import filters, outdated, run_quality
from bids_app.study.design import (
    USUAL_TARGETS,
    AnalysisKind,
    SampleKind,
    StudyDesign,
    analysis_kind,
)
from bids_app.study.matched import MatchedStore
from bids_app.study.predictors import resolve_predictors
from bids_app.study.sites import with_site
from bids_app.study.sources import Source, find_files, sources_of
from bids_app.study.visits import in_order, resolve_sessions, visits_by_subject


@dataclass(frozen=True)
class Cohort:
    """The subjects of an analysis and their feature files.

    ``settings`` has its features and tasks filled in. ``files`` are by family. ``subjects`` are
    sorted participant IDs, and ``excluded`` has a reason for everybody else. ``excluded_visits``
    has one for each ``visit_id`` that was left out by itself. ``imported_runs`` has summaries of
    another tool's runs, by run name.
    """

    settings: Settings
    store: FeatureStore
    files: Mapping[str, Sequence[StoredFile]]
    phenotypes: Phenotypes
    subjects: Sequence[str]
    excluded: Mapping[str, str]
    excluded_visits: Mapping[str, str] = field(default_factory=dict)
    imported_runs: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    @property
    def design(self) -> StudyDesign:
        return StudyDesign.of(self.settings)

    @property
    def kind(self) -> AnalysisKind:
        return analysis_kind(self.settings, any(map(self.phenotypes.has, USUAL_TARGETS)))

    @property
    def predicts_across_subjects(self) -> bool:
        return self.kind not in (AnalysisKind.TIMESERIES, AnalysisKind.DECOMPOSITION)

    @property
    def families(self) -> list[Family]:
        return [family_named(name, self.settings) for name in self.files]

    @property
    def sources(self) -> list[Source]:
        return sources_of(self.files, self.settings)

    @property
    def all_files(self) -> list[StoredFile]:
        return [file for files in self.files.values() for file in files]

    def space_of(self, family: str) -> str:
        """The space that the names of a family's files give; empty if they give none."""
        return space_of(self.files[family][0].entities)

    @cached_property
    def visits(self) -> dict[str, list[str]]:
        """Each subject's session labels, in order. Without files, they are those asked for."""
        labels = self.settings.session_label
        found = visits_by_subject(self.all_files, labels)
        return {subject: found.get(subject, list(labels)) for subject in self.subjects}

    @property
    def session_counts(self) -> dict[str, int]:
        """By session label, in the sessions' order, how many subjects have that visit."""
        counts = Counter(label for labels in self.visits.values() for label in labels)
        return {label: counts[label] for label in in_order(counts, self.settings.session_label)}

    @property
    def visit_ids(self) -> list[str]:
        return [visit_id(who, label) for who, labels in self.visits.items() for label in labels]

    @property
    def sample_ids(self) -> Sequence[str]:
        """Who has a target of their own: the visits if each is a sample, or else the subjects."""
        return self.visit_ids if self.design.sample is SampleKind.VISIT else self.subjects

    @property
    def sample_phenotypes(self) -> Phenotypes:
        """The phenotypes by ``sample_ids``."""
        by_visit = self.design.sample is SampleKind.VISIT
        return self.phenotypes.by_visit() if by_visit else self.phenotypes

    @property
    def conditions_used(self) -> set[str]:
        """The conditions and contrasts that the features are maps of, folded."""
        named = {file.entities.get("contrast", "") for file in self.all_files}
        named |= {to_label(name) for name in self.design.conditions}
        return {name.casefold() for name in named if name}

    def require_one_visit(self, column: str) -> None:
        """Refuse a column that could mean either visit of a change."""
        if self.design.sessions == "change" and self.phenotypes.varies_by_visit(column):
            first, second = (f"{column}@{label}" for label in self.settings.session_label)
            raise UsageError(
                f"'{column}' differs between visits. With --sessions change, name one, as in "
                f"{shlex.quote(first)}, or the change, {shlex.quote(f'{second} - {first}')}."
            )

    def without(self, ids: Iterable[str], reason: str) -> "Cohort":
        """Leave out subjects, or visits by their ``visit_id``. A subject goes with the last one."""
        if not (ids := set(ids)):
            return self
        gone, gone_visits = ids & set(self.subjects), []
        for subject, labels in self.visits.items() if ids - gone else ():
            lost = [visit_id(subject, label) for label in labels if visit_id(subject, label) in ids]
            if lost and len(lost) == len(labels):
                gone.add(subject)
            else:
                gone_visits += lost
        if len(gone) == len(self.subjects):
            raise NothingSelectedError(f"No subject is left. The last ones went because: {reason}.")
        files = {
            family: [f for f in files if f.participant_id not in gone and _visit_of(f) not in ids]
            for family, files in self.files.items()
        }
        return replace(
            self,
            files=files,
            subjects=[subject for subject in self.subjects if subject not in gone],
            excluded={**self.excluded, **dict.fromkeys(sorted(gone), reason)},
            excluded_visits={**self.excluded_visits, **dict.fromkeys(gone_visits, reason)},
        )

    def runs(self) -> dict[str, dict[str, Mapping[str, Any]]]:
        """Each subject's run summaries by run name. Another tool's have only their motion."""
        runs: dict[str, dict[str, Any]] = defaultdict(dict)
        for file in self.all_files:
            run_name = file.run_name
            if run_name in self.imported_runs:
                runs[file.participant_id][run_name] = self.imported_runs[run_name]
            for name, summary in file.record.runs.items() if file.record else ():
                known = runs[file.participant_id].get(name)
                # Only families that model the events count the trials.
                if ("run" not in file.entities or name == run_name) and not (
                    known and known["trials"]
                ):
                    runs[file.participant_id][name] = summary
        return runs

    @property
    def warnings(self) -> list[str]:
        """What the data of those who take part lack, in sentences."""
        runs, uneven = self.runs(), []
        if self.design.sessions != "separate":  # There, dropouts are expected, and are counted.
            uneven = run_quality.fewer_than_most(self.visits, "sessions")
            uneven = uneven or run_quality.fewer_than_most(runs, "runs")
        uneven += outdated.partly_left_out(self.store, self.subjects)
        return uneven + run_quality.noisy_maps(runs, self.conditions_used)

    def extraction(self) -> dict[str, Any]:
        """Each family's participant-level settings; an error if subjects differ in them."""
        settings: dict[str, Any] = {}
        for name, files in self.files.items():
            records = [file.record for file in files if file.record]
            by_space: dict[str, Record] = {}
            for record in records:
                first = by_space.setdefault(record.settings.get("space", ""), record)
                _require_alike(first, record)
            templates = {space_entities(space)["space"] for space in by_space}
            # Features without voxels may come from several cohorts, each with its own atlas.
            may_differ = ("space", "atlas") if len(templates) == 1 else ()
            for record in by_space.values():
                _require_alike(records[0], record, may_differ)
            if records:
                shared = {"space": min(templates)} if len(by_space) > 1 else {}
                settings[name] = {**records[0].settings, **shared}
                if len(self.settings.task) > 1 and "contrast" in settings[name]:
                    each = (record.settings["contrast"] for record in records)
                    settings[name]["contrast"] = dict(ChainMap(*each))
        return settings


def _require_alike(first: Record, second: Record, may_differ: Sequence[str] = ()) -> None:
    if keys := [
        key
        for key, value in first.settings.items()
        if key not in may_differ and _clash(value, second.settings.get(key, value))
    ]:
        raise DataError(
            f"The {first.family} features of {stem(first.entities)} and {stem(second.entities)} "
            f"differ in {join_names(map(flag, keys))}. Run the participant level again for "
            "everybody, with --overwrite."
        )


def _clash(first: Any, second: Any) -> bool:
    if isinstance(first, dict) and isinstance(second, dict):
        return any(first[name] != second[name] for name in first.keys() & second.keys())
    return first != second


@dataclass(frozen=True)
class ModelData:
    """What a saved model was trained on, in a new dataset's names: the ``sessions`` to use unless
    others are chosen, and each family's tasks if it fused several, and its blocks' ``columns``."""

    sessions: Sequence[str] = ()
    tasks_by_family: Mapping[str, Sequence[str]] = field(default_factory=dict)
    columns: Sequence[Columns] = ()


def assemble_cohort(settings: Settings, model: ModelData | None = None) -> Cohort:
    """Find the features, and leave out the subjects who lack them or fail a filter."""
    cohort = _find_cohort(settings, model or ModelData())
    cohort = _having_every_source(cohort, cohort.sources)
    cohort = _with_chosen_visits(cohort)
    narrowed = [replace(s, files=s.family.select_files(s.files)) for s in cohort.sources]
    files = {
        name: [f for s in narrowed if s.family.name == name for f in s.files]
        for name in cohort.files
    }
    cohort = _having_every_source(replace(cohort, files=files), narrowed)
    cohort = _having_visits(filters.filter_by_run_quality(filters.measure_runs(cohort)))
    settings, phenotypes = cohort.settings, cohort.phenotypes
    phenotypes.use_visits(cohort.visits)
    for name in (*settings.categorical, *settings.numeric):
        phenotypes.column(name)
    default_targets = () if cohort.design.conditions or settings.targets else USUAL_TARGETS
    target = [settings.target] if settings.target else default_targets
    used_columns = (*settings.covariates, *settings.audit, *settings.correlate, *settings.match)
    if types := cohort.sample_phenotypes.describe([*target, *used_columns], cohort.sample_ids):
        log.info(f"Read {types}. --categorical and --numeric change that.")
    extraction = cohort.extraction()
    if cohort.design.external:  # A saved model brings its own settings, and compares them itself.
        return cohort
    return with_columns_settled(replace(cohort, settings=as_extracted(settings, extraction)))


def with_columns_settled(cohort: Cohort) -> Cohort:
    """The cohort with its covariates checked, and its predictors and its site resolved."""
    settings = cohort.settings
    for name in settings.covariates:
        _require_removable(cohort, name)
    if settings.predictors:
        cohort = replace(cohort, settings=settings.updated(predictors=resolve_predictors(cohort)))
    return with_site(cohort) if cohort.predicts_across_subjects else cohort


def _find_cohort(settings: Settings, model: ModelData) -> Cohort:
    """Everybody who has a folder of features, with the files of the chosen tasks and sessions."""
    if TABLE in settings.features and not settings.predictors:
        raise UsageError("--features table needs --predictors, the columns to use.")
    store = _open_store(settings, model)
    if store.root != _given_root(settings) and not settings.features_pattern:
        settings = settings.updated(features_dir=store.root)
    raw, subjects = raw_root(settings.bids_dir), _find_subjects(settings, store)
    table_alone = settings.features == (TABLE,)

    files, tasks = find_files(store, settings, model.tasks_by_family)
    present = {file.session.casefold() for of_family in files.values() for file in of_family}
    has_sessions = table_alone or set(map(str.casefold, model.sessions)) <= present
    if model.sessions and has_sessions and not settings.session_label:
        settings = settings.updated(session_label=model.sessions)
        files, tasks = find_files(store, settings, model.tasks_by_family)
    outdated.set_aside_outdated(store, settings, files, tasks)
    files = {name: list(filter(store.holds, of_family)) for name, of_family in files.items()}
    files |= {TABLE: []} if settings.predictors else {}
    settings = settings.updated(features=tuple(files), task=tuple(filter(None, tasks)))

    phenotypes = Phenotypes(raw, subjects, settings)
    for name in sorted({record.family for record in store.records} & set(FAMILIES)):
        for column, values in family_named(name, settings).measures(store).items():
            phenotypes.add(column, values, f"the {name} features")
    for label in settings.session_label if table_alone and not settings.apply else ():
        if not any(phenotypes.has(f"{column}@{label}") for column in phenotypes.columns):
            raise NothingSelectedError(f"No table has a value at the session '{label}'.")
    unseen = [] if settings.participant_label else sorted(phenotypes.without_features)
    return Cohort(
        settings, store, files, phenotypes, subjects, dict.fromkeys(unseen, "no features")
    )


def _given_root(settings: Settings) -> Path:
    return settings.features_dir or settings.output_dir


def _open_store(settings: Settings, model: ModelData) -> FeatureStore:
    if settings.features_pattern:
        return MatchedStore(settings, model.columns)
    if settings.features == (TABLE,):  # It needs no files.
        return FeatureStore(_given_root(settings), settings.participant_label, False)
    return FeatureStore(features_root(settings), settings.participant_label, True)


def _find_subjects(settings: Settings, store: FeatureStore) -> list[str]:
    """Those who have features or, for the table alone, a row. All that were named must be there."""
    subjects, where = [f"sub-{label}" for label in store.subjects], store.root
    if settings.features == (TABLE,):
        where = settings.bids_dir
        listed = Phenotypes(raw_root(where), subjects, settings).everybody
        subjects = [s for s in listed if s[4:] in (settings.participant_label or [s[4:]])]
    if absent := sorted(set(settings.participant_label) - {subject[4:] for subject in subjects}):
        raise NothingSelectedError(f"{where} has no subject {join_names(absent)}.")
    return subjects


def _with_chosen_visits(cohort: Cohort) -> Cohort:
    """Settle how sessions are used, and apply the filters that go by the visits' phenotypes."""
    predicts = cohort.predicts_across_subjects
    if not predicts and (
        cohort.settings.sessions not in (None, "average") or TABLE in cohort.files
    ):
        raise UsageError(
            "This analysis predicts nothing across subjects, so it has no use for --predictors, or "
            "for --sessions other than average."
        )
    cohort = replace(cohort, settings=resolve_sessions(cohort.files, cohort.settings, predicts))
    cohort = _having_visits(cohort)
    cohort.phenotypes.use_visits(cohort.visits)
    return filters.filter_by_phenotype(cohort)


def _require_removable(cohort: Cohort, name: str) -> None:
    """Refuse a covariate that would be reported as removed, though nothing could be."""
    if cohort.phenotypes.is_numeric(name):
        return
    values = cohort.sample_phenotypes.categories(name)[list(cohort.sample_ids)]
    if not values[values != ""].duplicated().any():
        raise DataError(
            f"--covariates {name}: it holds no numbers, and no two subjects share a category "
            f"({join_names(values[values != ''], 3) or 'it is empty'}). Correct the column, or "
            f"give --numeric {shlex.quote(name)}."
        )


def _having_every_source(cohort: Cohort, sources: Sequence[Source]) -> Cohort:
    """Leave out the subjects, or the visits that are not averaged, that lack a source's files."""
    space = cohort.settings.space or ""
    template = f"{space} " if "cohort" in space_entities(space) else ""
    for source in (source for source in sources if source.family.has_files):
        reason, tasks = f"no {template}{source.name} features", source.family.settings.task
        lacking = set(cohort.subjects) - {file.participant_id for file in source.files}
        reasons = outdated.reasons_by_subject(cohort.store, source.family.name, tasks)
        for why in sorted({reasons[subject] for subject in lacking & reasons.keys()}):
            cohort = cohort.without([s for s in lacking if reasons.get(s) == why], why)
        cohort = cohort.without(lacking, reason)
        if cohort.design.sessions in ("separate", "change"):
            cohort = cohort.without(
                set(cohort.visit_ids) - set(map(_visit_of, source.files)), reason
            )
    return cohort


def _having_visits(cohort: Cohort) -> Cohort:
    """Leave out the subjects who lack a visit that the design needs."""
    if cohort.design.sessions == "change":
        for label in cohort.settings.session_label:
            lacking = [who for who, labels in cohort.visits.items() if label not in labels]
            for subject in lacking:
                why = cohort.excluded_visits.get(visit_id(subject, label))
                cohort = cohort.without([subject], f"ses-{label}: {why or 'no features'}")
    elif cohort.design.sessions == "separate":
        unnamed = [subject for subject, labels in cohort.visits.items() if not labels]
        cohort = cohort.without(unnamed, "the features name no session")
    return cohort


def _visit_of(file: StoredFile) -> str:
    return visit_id(file.participant_id, file.session)


def as_extracted(settings: Settings, extraction: Mapping[str, Mapping[str, Any]]) -> Settings:
    """Settings with the values that the families recorded; an error if others were asked for."""
    given = settings.model_fields_set
    if not extraction:
        extraction_options = options_in(Scope.CLEANING | Scope.EVENTS | Scope.EXTRACTION)
        if idle := join_names(map(flag, sorted(given.intersection(extraction_options)))):
            log.warning(f"Another tool made the features, so {idle} changes nothing.")
    fixed = Settings.model_fields.keys() - options_in(Scope.BOTH_LEVELS)
    recorded: dict[str, list[Any]] = {}
    for family, values in extraction.items():
        for name in sorted(values.keys() & fixed):
            recorded.setdefault(name, []).append(values[name])
            unsmoothable = name == "smoothing_fwhm" and values.get("space") == CIFTI_SPACE
            if name in given and not unsmoothable:
                _require_same(settings, name, values[name], family)
    agreed = {
        name: first
        for name, (first, *rest) in recorded.items()
        if name != "stats_model" and all(value == first for value in rest)
    }
    for family, values in extraction.items():
        defaults = family_named(family, settings).group_defaults
        agreed |= {name: values[name] for name in defaults if name not in given}
    return settings.updated(**agreed)


def _require_same(settings: Settings, name: str, made_with: Any, family: str) -> None:
    asked = (event_settings(settings) if name == "stats_model" else settings.values([name]))[name]
    if asked.items() <= made_with.items() if name == "contrast" else asked == made_with:
        return
    fault = (
        f"The {family} features were made with {flag(name)} {shown(made_with)}, not {shown(asked)}."
    )
    of_recipe = resolve({"recipe": settings.recipe}) if settings.recipe else []
    if not any(getattr(preset, name) == getattr(settings, name) for preset in of_recipe):
        raise UsageError(f"{fault} Leave that option out, or run the participant level with it.")
    log.warning(f"{fault} They are used as they are, which departs from the recipe.")
