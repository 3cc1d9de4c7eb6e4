"""A run's events as trials: onset, duration and condition."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from bids_app.core.errors import DataError, listing, suggestion
from bids_app.core.labels import to_labels
from bids_app.inputs.tables import find_column, numbers, read_table

#: The condition of every event when the table names none.
UNNAMED = "trial"
#: More events than this share past the end of the scan mean that the onsets are misread.
MAX_LATE_SHARE = 0.25


def read_events(path: Path) -> pd.DataFrame:
    """Events by line number, in order of time: ``onset`` and ``duration`` floats, the rest text."""
    table = read_table(path)
    if table.empty:
        return pd.DataFrame({"onset": [], "duration": []})
    for name in ("onset", "duration"):
        if (column := find_column(table, name)) is None:
            raise DataError(f"{path} has no column '{name}'. {suggestion(name, table.columns)}")
        table[name] = numbers(table.pop(column), path)
    if (negative := table["duration"] < 0).any():
        raise DataError(f"{path}, line {table.index[negative][0]}: the duration is negative.")
    table["duration"] = table["duration"].fillna(0.0)
    return table[table["onset"].notna()].sort_values("onset", kind="stable")


def name_conditions(events: pd.DataFrame, column: str, path: Path, notes: list[str]) -> pd.Series:
    """Each event's condition as a label; "" where it has none."""
    if (found := find_column(events, column)) is None:
        if column != "trial_type":
            raise DataError(f"{path} has no column '{column}'. {suggestion(column, events)}")
        others = listing(name for name in events if name not in ("onset", "duration"))
        notes.append(
            f"The events have no trial_type, so all are one condition, '{UNNAMED}'."
            + (f" --condition-column takes another column: {others}." if others else "")
        )
        return pd.Series(UNNAMED, index=events.index)
    names = events[found].map(lambda name: " ".join(str(name).split()))
    spelling: dict[str, str] = {}
    for name, _ in Counter(sorted(names)).most_common():
        spelling.setdefault(name.casefold(), name)
    labels = to_labels(filter(None, spelling.values()), str(path)) | {"": ""}
    return names.map(lambda name: labels[spelling[name.casefold()]])


def within_run(trials: pd.DataFrame, seconds: float, path: Path, notes: list[str]) -> pd.DataFrame:
    """The trials that began before the scan ended; an error if the onsets cannot be this run's."""
    onsets = trials["onset"].to_numpy()
    late = onsets >= seconds
    if late.mean() > MAX_LATE_SHARE:
        hint = "milliseconds" if np.median(onsets) > 50 * seconds else "cumulative"
        raise DataError(
            f"{path}: {late.sum()} of {len(late)} events start after the run's {seconds:g} s "
            f"(the last at {onsets.max():g}). If that is how they are written, give --onsets "
            f"{hint}; if the scan was cut short, leave it out with --ignore-runs."
        )
    if late.any():
        notes.append(f"{late.sum()} events start after the scan ended, and were left out.")
    return trials[~late]


def without_conditions(trials: pd.DataFrame, labels: Sequence[str]) -> pd.DataFrame:
    unwanted = {"", *(label.casefold() for label in labels)}
    return trials[[label.casefold() not in unwanted for label in trials["condition"]]]
