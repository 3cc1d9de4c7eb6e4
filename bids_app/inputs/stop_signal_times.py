"""Response times and stop-signal delays, in the ways that experiment software logs them."""

from pathlib import Path

import numpy as np
import pandas as pd

from bids_app.core.arrays import Array
from bids_app.inputs.numerals import numbers

#: No response and no stop signal comes this many seconds after its trial began.
MAX_SECONDS = 9
#: Among varied response times, so many stop trials share the longest only if it is the deadline.
MIN_AT_DEADLINE = 3
MIN_VARIED = 10


def latencies(cells: pd.Series | None, onsets: Array, path: Path, notes: list[str]) -> Array:
    """A column as seconds from each trial's onset; all NaN if there is no such column."""
    if cells is None:
        return np.full(len(onsets), np.nan)
    values = numbers(cells, path)
    given = values > 0
    if not given.any() or np.median(values[given]) < MAX_SECONDS:
        return values
    since = values - onsets
    if given.sum() > 1 and ((since >= 0) & (since < MAX_SECONDS))[given].all():
        notes.append(f"The column '{cells.name}' was read as times since the run began.")
        return np.where(given, since, values)
    notes.append(f"The column '{cells.name}' was read as milliseconds.")
    return values / 1000


def no_response(times: Array, may_have_stopped: Array, notes: list[str]) -> Array:
    """Where a response time stands for none: zero, a code such as -1 or 9999, or the deadline."""
    coded, longest = times >= MAX_SECONDS, times == np.nanmax(times, initial=0)
    varied = len(np.unique(times[times > 0])) >= MIN_VARIED
    if varied and np.sum(longest & may_have_stopped) >= MIN_AT_DEADLINE:
        coded |= longest
    if coded.any():
        notes.append(f"A response time of {times[coded].max():g} s was read as no response.")
    return coded | (times <= 0)


def has_own_delay(delays: Array, go: Array) -> Array:
    """Where a delay shows a stop signal. It shows none if go trials carry the staircase's too."""
    delays = np.nan_to_num(delays)
    of_go = np.unique(delays[go])
    return (delays != 0) & ~np.isin(delays, of_go) & (np.sum(of_go > 0) < 2)
