"""Leaving out features that the inputs which are here would no longer give."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from bids_app.core.errors import DataError, ExpectedError, join_names
from bids_app.core.progress import log
from bids_app.features.base import family_named
from bids_app.inputs.discovery import Run, find_runs
from bids_app.inputs.provenance import PresentInputs, State, is_bold, other_datasets, removed_inputs
from bids_app.inputs.selection import is_ignored
from bids_app.outputs.names import parse_name, stem
from bids_app.outputs.records import Record
from bids_app.outputs.store import FeatureStore
from bids_app.registry import FAMILIES
from bids_app.settings.model import Settings

OTHER_DATASET = "features of another dataset"
CHANGED = "inputs changed since the participant level"
REMOVED = "inputs were removed"
POOLED = "features that include a run in --ignore-runs"
WITHDRAWN = {
    "failed": "failed at the participant level",
    "ignored": "in --ignore-runs at the participant level",
    "removed": REMOVED,
}


@dataclass(frozen=True)
class _Verdict:
    """``reason`` is None for a record that is up to date. ``files`` are the inputs that differ."""

    record: Record
    reason: str | None
    files: Sequence[str]
    has_images: bool


def set_aside_outdated(
    store: FeatureStore, settings: Settings, families: Collection[str], tasks: Collection[str]
) -> None:
    """Set aside outdated records of these families and tasks, and any that give phenotypes."""
    present = {record.family for record in store.records} & FAMILIES.keys()
    phenotypic = {name for name in present if family_named(name, settings).gives_phenotypes}
    records = [
        record
        for record in store.records
        if (record.family in families and record.entities.get("task", "") in tasks)
        or record.family in phenotypic
    ]
    if not records:
        return
    if settings.derivatives and not settings.derivatives.is_dir():
        log.warning(f"{settings.derivatives} is not here, so features are not checked against it.")
    inputs = PresentInputs(settings)
    compared = [(record, inputs.compare(record)) for record in records]
    foreign = other_datasets(compared, inputs.dataset)
    runs = _present_runs(compared, settings)
    any_input_present = any(
        name.startswith("sub-") and state is not State.ABSENT
        for _, states in compared
        for name, state in states.items()
    )
    # Subjects with other images, and none of the recorded inputs, are another dataset's.
    if not any_input_present and any(inputs.has_series(record.subject) for record in records):
        foreign = {record.dataset for record in records}
    verdicts = []
    for (record, states), removed in zip(compared, removed_inputs(compared), strict=True):
        images = {state for name, state in states.items() if is_bold(name)}
        changed = [name for name, state in states.items() if state is State.CHANGED]
        changed += _overriding(record, runs)
        is_back = record.withdrawn == "removed" and State.ABSENT not in images
        has_ignored_run = any(is_ignored(parse_name(run), settings) for run in record.runs)
        reason = None
        if record.dataset in foreign:
            reason = OTHER_DATASET
        elif record.withdrawn and not is_back:
            reason = WITHDRAWN[record.withdrawn]
        elif images == {State.ABSENT} and any(map(is_bold, removed)):
            reason = REMOVED
        elif changed or removed:
            reason = CHANGED
        elif has_ignored_run and family_named(record.family, settings).pools_runs:
            reason = POOLED
        verdicts.append(_Verdict(record, reason, changed + removed, images != {State.ABSENT}))
    _require_most_current([v for v in verdicts if v.record.family in families], store, settings)
    store.set_aside([(verdict.record, verdict.reason) for verdict in verdicts if verdict.reason])


def _present_runs(
    compared: Sequence[tuple[Record, Mapping[str, State]]], settings: Settings
) -> dict[str, Run]:
    """By the name of its BOLD file, each run as the participant level would find it now."""
    subjects_by_space = defaultdict(set)
    for record, states in compared:
        if any(is_bold(name) and state is State.SAME for name, state in states.items()):
            subjects_by_space[record.settings.get("space")].add(record.subject)
    runs: list[Run] = []
    for space, subjects in subjects_by_space.items():
        everything = Settings(
            bids_dir=settings.bids_dir,
            output_dir=settings.output_dir,
            derivatives=settings.derivatives,
            participant_label=tuple(sorted(subjects)),
            space=space or None,
        )
        log.disabled = True  # Its remarks are for the participant level.
        try:
            runs += find_runs(everything)
        except ExpectedError:
            continue
        finally:
            log.disabled = False
    return {run.bold.name: run for run in runs}


def _overriding(record: Record, runs: Mapping[str, Run]) -> list[str]:
    """Events and sidecars that have been added, and now decide in place of the recorded ones."""
    used_events = any("_events." in name for name in record.inputs)
    return [
        path.name
        for name in record.inputs.keys() & runs.keys()
        for path in (runs[name].events if used_events else None, *runs[name].sidecars[-1:])
        if path and path.name not in record.inputs
    ]


def _require_most_current(
    verdicts: Sequence[_Verdict], store: FeatureStore, settings: Settings
) -> None:
    """Refuse to go on if most records are outdated, as the rest would be another study."""
    checked = [verdict for verdict in verdicts if verdict.has_images] or verdicts
    wrong = [verdict for verdict in checked if verdict.reason in (OTHER_DATASET, CHANGED)]
    if 2 * len(wrong) <= len(checked):
        return
    first, where = wrong[0], settings.bids_dir
    if first.reason == OTHER_DATASET:
        named = f" ('{first.record.dataset}')" if first.record.dataset else ""
        raise DataError(
            f"The features in {store.root} were not made from {where}, but from another dataset or "
            f"an earlier preprocessing{named}. Give the BIDS_DIR and --derivatives that they were "
            "made from, or run the participant level of this one into another OUTPUT_DIR."
            " If it was only renamed, give it its old Name in dataset_description.json."
        )
    raise DataError(
        f"The features in {store.root} are outdated: the inputs of "
        f"{join_names(dict.fromkeys(stem(v.record.entities) for v in wrong), 3)} have changed "
        f"since they were made ({join_names(first.files, 2)}). Run the participant level again."
    )


def reasons_by_subject(store: FeatureStore, family: str, tasks: Collection[str]) -> dict[str, str]:
    """By participant ID, why features of this family were set aside."""
    return {
        f"sub-{record.subject}": reason
        for record, reason in store.outdated
        if record.family == family and (not tasks or record.entities.get("task") in tasks)
    }


def partly_left_out(store: FeatureStore, subjects: Collection[str]) -> list[str]:
    """Sentences on the outdated features of subjects who still take part with others."""
    by_reason: dict[str, dict[str, None]] = defaultdict(dict)
    for record, reason in store.outdated:
        if f"sub-{record.subject}" in subjects:
            by_reason[reason][f"{record.family} of {stem(record.entities)}"] = None
    return [f"Not used ({why}): {join_names(names, 4)}." for why, names in by_reason.items()]
