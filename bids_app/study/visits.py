"""Which of a subject's sessions are used, and how. They are never pooled unasked."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import pandas as pd

from bids_app.core.arrays import Array
from bids_app.core.errors import UsageError, join_names, match_name
from bids_app.core.labels import split_words
from bids_app.core.progress import log
from bids_app.outputs.store import StoredFile
from bids_app.settings.model import Settings
from bids_app.study.design import StudyDesign
from bids_app.study.sources import FilesByFamily, task_of

#: A session label that fewer subjects share names a date, and not a stage of the study.
MIN_SHARING = 4
_EARLY_WORDS = {"pre", "baseline", "bl", "base", "before", "screening", "initial", "test"}


def in_order(labels: Iterable[str], given: Sequence[str] = ()) -> list[str]:
    """The distinct labels: as ``given``, or else a baseline first and then by their numbers."""
    places = {label.casefold(): place for place, label in enumerate(given)}

    def key(label: str) -> tuple[int, bool, list[str]]:
        words = split_words(label)
        numbered = [word.zfill(20) if word.isdigit() else word for word in words]
        return places.get(label.casefold(), 0), _EARLY_WORDS.isdisjoint(words), numbered

    return sorted(sorted(set(labels)), key=key)


def visits_by_subject(files: Iterable[StoredFile], given: Sequence[str]) -> dict[str, list[str]]:
    """Each subject's session labels in order. Files without a session give none."""
    labels = defaultdict(set)
    for file in files:
        labels[file.participant_id].add(file.session)
    return {subject: in_order(own - {""}, given) for subject, own in labels.items()}


def comparable_sessions(rows: pd.DataFrame) -> Array:
    """Each row's session. Where most labels are a few subjects' own, as dates are, it is the number
    of the subject's visit."""
    n_sharing = rows.groupby("session")["participant_id"].transform("nunique")
    if n_sharing.median() >= min(MIN_SHARING, rows["participant_id"].nunique()):
        return rows["session"].to_numpy(str)
    places = {label: place for place, label in enumerate(in_order(rows["session"]))}
    ranks = rows["session"].map(places).groupby(rows["participant_id"]).rank(method="dense")
    return ranks.astype(int).to_numpy(str)


def resolve_sessions(files: FilesByFamily, settings: Settings, must_choose: bool) -> Settings:
    """The settings, with ``sessions`` unset where it has no use and the labels as files spell them.

    If ``must_choose``, several sessions of one subject are refused without ``--sessions``.
    """
    labels = in_order({file.session for each in files.values() for file in each} - {""})
    repeated = _has_repeated_visits(files)
    if not any(files.values()):  # A table alone has the visits that are asked for.
        labels = list(settings.session_label)
        repeated = len(labels) > 1
    if settings.sessions == "change":
        return settings.updated(session_label=_two_sessions(labels, settings.session_label))
    if StudyDesign.of(settings).classifies_visits:
        if not repeated and not settings.apply:
            raise UsageError("--target session needs subjects with several sessions.")
        return settings
    if repeated and must_choose and not settings.sessions:
        raise UsageError(
            f"Subjects have several sessions ({join_names(labels, 6)}). Say which to use:\n"
            f"  --session-label {labels[0]}  one of them, such as the baseline\n"
            f"  --sessions change --session-label {labels[0]} {labels[1]}  the second minus the "
            "first\n"
            "  --sessions separate  each visit as a sample\n"
            "  --sessions average  their average, if nothing happened between them"
        )
    if settings.sessions and not repeated:
        if not settings.apply:
            log.warning("--sessions changes nothing, as no subject has several selected sessions.")
        return settings.updated(sessions=None)
    return settings


def _has_repeated_visits(files: FilesByFamily) -> bool:
    """Whether anybody has several sessions of one task. Two tasks may each have their own."""
    sessions = defaultdict(set)
    for family, of_family in files.items():
        for file in of_family:
            sessions[file.participant_id, family, task_of(file)].add(file.session)
    return any(len(labels - {""}) > 1 for labels in sessions.values())


def _two_sessions(labels: Sequence[str], given: Sequence[str]) -> tuple[str, ...]:
    if len(given) != 2:
        raise UsageError(
            "--sessions change is the second of --session-label A B minus the first. Name those "
            f"two; the features have {join_names(labels, 6) or 'no sessions'}."
        )
    return tuple(match_name(label, labels, "session") for label in given)
