"""Each subject's motion, duration and trial counts, and the limits on them."""

import shlex
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence, Sized
from typing import Any

import numpy as np

from bids_app.core.errors import DataError, UsageError, join_names
from bids_app.inputs.phenotypes import visit_id
from bids_app.outputs.names import parse_name
from bids_app.settings.model import Settings
from bids_app.settings.options import flag

#: Summaries by subject, then by run.
Runs = Mapping[str, Mapping[str, Mapping[str, Any]]]
Measures = dict[str, dict[str, float]]

#: The measures that join the phenotypes, once the features exist.
AS_PHENOTYPES = ("mean_fd", "minutes")
#: Each setting's measure, whether more of it is better, and why it leaves a subject out.
_LIMITS = {
    "max_mean_fd": ("mean_fd", -1, "mean framewise displacement over {:g} mm"),
    "min_minutes": ("minutes", 1, "under {:g} minutes of data"),
    "min_trials": ("trials", 1, "under {:g} trials in a condition"),
}


def by_visit(runs: Runs) -> Runs:
    """The summaries by ``visit_id``. Runs without a session are left out."""
    visits: dict[str, dict[str, Mapping[str, Any]]] = {}
    for subject, by_name in runs.items():
        for name, run in by_name.items():
            if session := parse_name(name).get("ses"):
                visits.setdefault(visit_id(subject, session), {})[name] = run
    return visits


def subject_measures(runs: Runs, used: Collection[str]) -> Measures:
    """By subject: mean framewise displacement, minutes, and the fewest trials behind a used map."""
    motion, minutes, conditions = {}, {}, set(used)
    counts: dict[str, Counter[str]] = {subject: Counter() for subject in runs}
    for subject, by_name in runs.items():
        if known := [run for run in by_name.values() if run["mean_fd"] is not None]:
            volumes = [run["volumes"] for run in known]
            motion[subject] = float(np.average([run["mean_fd"] for run in known], weights=volumes))
        durations = [run["minutes"] for run in by_name.values()]
        if None not in durations:
            minutes[subject] = sum(durations)
        for run in by_name.values():
            counts[subject].update({name.casefold(): n for name, n in run["trials"].items()})
            for name, terms in run.get("contrast_terms", {}).items():
                if name.casefold() in used:
                    conditions.update(map(str.casefold, terms))
    counted = set().union(*counts.values())
    conditions = conditions & counted if used else counted
    trials = {s: float(min(counts[s][name] for name in conditions)) for s in counts if conditions}
    return {"mean_fd": motion, "minutes": minutes, "trials": trials}


def subjects_beyond_limits(
    measures: Measures, subjects: Sequence[str], settings: Settings
) -> Iterator[tuple[list[str], str]]:
    """For each limit that is set, the subjects beyond it and the reason."""
    for name, (measure, sign, reason) in _LIMITS.items():
        if (limit := getattr(settings, name)) is None:
            continue
        if unknown := [subject for subject in subjects if subject not in measures[measure]]:
            raise UsageError(
                f"{flag(name)} cannot be applied: the features of {join_names(unknown, 3)} do not "
                "record that. Use a column of your own, as in --exclude 'COL>0.2'."
            )
        beyond = [s for s in subjects if sign * measures[measure][s] < sign * limit]
        yield beyond, reason.format(limit)


def check_baselines(runs: Runs) -> None:
    """Refuse maps that differ in their baseline."""
    by_name = {name: run for of_subject in runs.values() for name, run in of_subject.items()}
    baselines = {
        c.casefold(): name for name, run in by_name.items() for c in run.get("baseline", ())
    }
    for name, run in by_name.items():
        for condition in run["trials"]:
            if other := baselines.get(condition.casefold()):
                raise DataError(
                    f"'{condition}' is the baseline of {other}, and is modelled in {name}. Run the "
                    f"participant level with --baseline {shlex.quote(condition)} --overwrite."
                )


def noisy_maps(runs: Runs, used: Collection[str]) -> list[str]:
    """A sentence on the used maps that have little baseline in most runs, if there are any."""
    summaries = [run for of_subject in runs.values() for run in of_subject.values()]
    noisy = Counter(name for run in summaries for name in run.get("noisy", ()))
    names = sorted(c for c, n in noisy.items() if c.casefold() in used and 2 * n > len(summaries))
    if not names:
        return []
    return [
        f"The maps of {join_names(names)} have little baseline, so they are noisy. Extract with "
        "--baseline CONDITION, or with a --contrast and choose it by --conditions."
    ]


def fewer_than_most(by_subject: Mapping[str, Sized], noun: str) -> list[str]:
    """A sentence on the subjects who have fewer sessions or runs than most, if there are any."""
    counts = Counter(map(len, by_subject.values()))
    usual = max(counts, key=lambda number: (counts[number], number), default=0)
    fewer = sorted(subject for subject, items in by_subject.items() if len(items) < usual)
    if not fewer:
        return []
    return [
        f"Most subjects have {usual} {noun}. These have fewer, and take part with what they have: "
        f"{join_names(fewer)}."
    ]
