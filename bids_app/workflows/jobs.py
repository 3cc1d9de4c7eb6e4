"""Dividing the runs into jobs, and checking the features that earlier calls left."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from bids_app import registry
from bids_app.core.errors import CannotWriteError, ExpectedError, join_names
from bids_app.core.progress import log
from bids_app.features.base import Family, family_named
from bids_app.features.quality import QualityFamily
from bids_app.inputs.discovery import Run
from bids_app.inputs.files import NotFetchedError
from bids_app.inputs.provenance import (
    PresentInputs,
    State,
    is_bold,
    made_from,
    other_datasets,
    removed_inputs,
)
from bids_app.inputs.selection import is_ignored
from bids_app.outputs.dataset import is_fmripredict_dataset
from bids_app.outputs.names import Entities, parse_name, sidecar_of, stem
from bids_app.outputs.records import Record, Withdrawal, extends, read_record, record_path
from bids_app.outputs.store import FeatureStore
from bids_app.settings.model import Settings, shown
from bids_app.settings.options import flag

#: Beside the selected subjects, this many others tell whose features a folder holds.
FURTHER_SUBJECTS = 3


@dataclass(frozen=True)
class Job:
    """Runs that differ only in their number, and the families that are yet to be made of them."""

    entities: Entities
    runs: Sequence[Run]
    families: Sequence[Family]
    task_has_events: bool
    finished: Sequence[Family] = ()

    @property
    def name(self) -> str:
        return stem(self.entities)

    @property
    def with_events(self) -> bool:
        return self.task_has_events and any(family.uses_events for family in self.families)

    def input_files(self, family: Family) -> list[Path]:
        return list(dict.fromkeys(path for run in self.runs for path in files_used(run, family)))

    def record(self, family: Family) -> Record | None:
        entities = {**self.entities, **family.variant}
        return read_record(record_path(family.settings.output_dir, family.name, entities))


def files_used(run: Run, family: Family) -> list[Path]:
    files = [path for path in run.files if family.uses_events or path != run.events]
    # Only the confounds' sidecar says which components belong to which CompCor mask.
    if run.confounds and "acompcor" in map(str.lower, family.settings.denoise):
        files += filter(os.path.lexists, [sidecar_of(run.confounds)])
    return files + family.further_inputs(run)


def plan_jobs(runs: Sequence[Run], settings: Settings) -> list[Job]:
    """A job for every series of runs; a finished one has no families."""
    by_series = defaultdict(list)
    for run in runs:
        by_series[tuple(item for item in run.entities.items() if item[0] != "run")].append(run)
    families = families_by_task(runs, settings)
    with_events = {run.entities.get("task", "") for run in runs if run.events}
    jobs = []
    for key, series in by_series.items():
        task = dict(key).get("task", "")
        if families[task]:
            job = Job(dict(key), series, families[task], task in with_events)
            kept = [_with_recorded_contrasts(job, family) for family in job.families]
            pending = [family for family in kept if not _finished(job, family)]
            finished = [family for family in kept if family not in pending]
            jobs.append(replace(job, families=pending, finished=finished))
    return jobs


def families_by_task(
    runs: Sequence[Run], settings: Settings, quiet: bool = False
) -> dict[str, list[Family]]:
    """The families that apply to each task. One that was asked for must apply to some task."""
    by_task = defaultdict(list)
    for run in runs:
        by_task[run.entities.get("task", "")].append(run)
    chosen: dict[str, list[Family]] = {task: [] for task in by_task}
    all_errors = []
    for family in _wanted_families(settings):
        error_by_task = {task: family.why_not_applicable(by_task[task]) for task in by_task}
        errors = [error for error in error_by_task.values() if error]
        if settings.features and len(errors) == len(by_task):
            raise errors[0]
        all_errors += errors
        skipped = defaultdict(list)
        for task, error in error_by_task.items():
            if error is None:
                chosen[task].append(family)
            elif "rest" not in task.lower() or not family.uses_events:
                skipped[str(error)].append(f"task-{task}")
        if not quiet:
            for text, tasks in skipped.items():
                log.info(f"No {family.name} for {join_names(tasks)}: {text}")
    if not any(chosen.values()):
        raise all_errors[0]
    for families in chosen.values():
        if any(family.reads_bold for family in families):
            families.append(QualityFamily(settings))
    return chosen


def _wanted_families(settings: Settings) -> list[Family]:
    """The families that were asked for, or else the standard ones, and those of the paradigm."""
    every = [*registry.FAMILIES]
    asked = [name for name in settings.features if family_named(name, settings).has_files]
    names = asked or [n for n in every if family_named(n, settings).standard]
    if settings.paradigm:
        names += [n for n in every if family_named(n, settings).paradigm == settings.paradigm]
    return [family_named(name, settings) for name in dict.fromkeys(names)]


def _with_recorded_contrasts(job: Job, family: Family) -> Family:
    """Making a family again keeps the contrasts that earlier calls added to it."""
    settings = family.settings
    if settings.overwrite or "contrast" not in family.depends_on or not (old := job.record(family)):
        return family
    contrasts = old.settings.get("contrast", {}) | settings.contrast
    return replace(family, settings=settings.updated(contrast=contrasts))


def _finished(job: Job, family: Family) -> bool:
    settings = family.settings
    if settings.overwrite or (record := job.record(family)) is None:
        return False
    wanted = family.recorded_settings(job.runs[0].space)
    stored = {name: Settings().values([name]).get(name) for name in wanted.keys() - record.settings}
    stored |= record.settings
    if changes := [
        f"{flag(name)} {shown(stored[name])} (now {shown(wanted[name])})"
        for name in differences(stored, wanted)
    ]:
        if record.withdrawn:
            return False
        raise CannotWriteError(
            f"{settings.output_dir} has {family.name} features of {job.name} made with "
            f"{'; '.join(changes)}. Give --overwrite to replace them, or another OUTPUT_DIR."
        )
    return (
        all(extends(stored[name], value) for name, value in wanted.items())
        and made_from(record, job.input_files(family))
        and record.is_whole(settings.output_dir)
    )


def differences(stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> list[str]:
    """The wanted settings that rule out features made with the stored ones."""
    return [
        name
        for name, value in wanted.items()
        if not (extends(value, stored.get(name)) or extends(stored.get(name), value))
    ]


class EarlierFeatures:
    """The records in the output folder, compared with the inputs that are here now.

    The group level may not see the inputs, so records that this call would not have made are
    marked as withdrawn. Nothing is deleted.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings, self.root = settings, settings.output_dir
        self.records: list[Record] = []
        if is_fmripredict_dataset(self.root):
            self.records = FeatureStore(self.root, self._subjects()).records
        self.inputs = PresentInputs(settings)
        self.compared = [(record, self.inputs.compare(record)) for record in self.records]

    def _subjects(self) -> list[str]:
        if not (selected := self.settings.participant_label):
            return []
        labels = sorted(name[4:] for name in os.listdir(self.root) if name.startswith("sub-"))
        others = [label for label in labels if label.isalnum() and label not in selected]
        return [*selected, *others[:FURTHER_SUBJECTS]]

    def require_same_dataset(self) -> None:
        if self.settings.overwrite:
            return
        others = other_datasets(self.compared, self.inputs.dataset)
        current = [(record, states) for record, states in self.compared if not record.withdrawn]
        foreign = [(record, states) for record, states in current if record.dataset in others]
        replaces_some = any(State.CHANGED in states.values() for _, states in foreign)
        if replaces_some or 0 < len(foreign) == len(current):
            name = foreign[0][0].dataset
            source = (
                f"the dataset '{name}', and {self.settings.bids_dir} is '{self.inputs.dataset}'"
                if name and self.inputs.dataset not in (name, None)
                else f"other images than {self.settings.bids_dir} has: another dataset's, or "
                "those of an earlier preprocessing"
            )
            raise CannotWriteError(
                f"{self.root} holds features of {source}. Give another OUTPUT_DIR, or --overwrite "
                "to replace them."
            )

    def update_records(
        self, jobs: Sequence[Job], failures: Sequence[tuple[Job, ExpectedError]]
    ) -> None:
        """Withdraw what failed, was ignored or was removed, and restore what is wanted again."""
        for job in jobs:
            for family in job.finished:
                self._mark(job.record(family), None)
        for job, error in failures:
            for family in job.families:
                record, wanted = job.record(family), family.recorded_settings(job.runs[0].space)
                still_valid = (
                    record is not None
                    and isinstance(error, NotFetchedError)
                    and not differences(record.settings, wanted)
                    and made_from(record, job.input_files(family))
                )
                if not still_valid:
                    self._mark(record, "failed")
        families = {family.name for job in jobs for family in (*job.families, *job.finished)}
        families = families or set(self.settings.features)
        for record, removed in zip(self.records, self._removed_images(), strict=True):
            if not self._is_selected(record):
                continue
            if removed:
                self._mark_unless_replaced(record, "removed")
            elif (not families or record.family in families) and any(
                is_ignored(parse_name(run), self.settings) for run in record.runs
            ):
                self._mark_unless_replaced(record, "ignored")

    def _removed_images(self) -> list[bool]:
        """For each record, whether its images were removed.

        A call that sees few of the folder's subjects is one of several jobs, each with a part of
        the dataset. It judges only the subjects that it sees, and only with ``--overwrite``.
        """
        removed = [any(map(is_bold, names)) for names in removed_inputs(self.compared)]
        everybody = {record.subject for record in self.records}
        seen = {s for s in everybody if self.inputs.has_series(s)}
        sees_most = 2 * len(seen) > len(everybody) and len(seen) > 1
        return [
            gone and (sees_most or (self.settings.overwrite and record.subject in seen))
            for record, gone in zip(self.records, removed, strict=True)
        ]

    def _is_selected(self, record: Record) -> bool:
        settings = self.settings
        chosen = {"sub": settings.participant_label, "ses": settings.session_label}
        return all(
            not labels or record.entities.get(key, "").casefold() in map(str.casefold, labels)
            for key, labels in (chosen | {"task": settings.task}).items()
        )

    def _mark_unless_replaced(self, record: Record, why: Withdrawal) -> None:
        now = read_record(record_path(self.root, record.family, record.entities))
        if now and now.runs.keys() == record.runs.keys() and now.inputs == record.inputs:
            self._mark(now, why)

    def _mark(self, record: Record | None, why: Withdrawal | None) -> None:
        if record and record.withdrawn != why:
            replace(record, withdrawn=why).save(self.root)
