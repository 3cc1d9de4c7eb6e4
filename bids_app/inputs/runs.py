"""Reading and checking everything about a run except its voxels."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from bids_app.core.arrays import Array
from bids_app.core.columns import Grid, Voxels
from bids_app.core.errors import DataError, ExpectedError, MissingInputError
from bids_app.core.labels import to_label
from bids_app.features.design import Design, cosines, task_regressors
from bids_app.inputs import events, stop_signal
from bids_app.inputs.confounds import Confounds, read_confounds
from bids_app.inputs.discovery import Run
from bids_app.inputs.files import read_json
from bids_app.inputs.images import read_mask, read_shape
from bids_app.settings.model import Settings
from bids_app.settings.stop_signal import StopSignalOptions

MAX_REPETITION_TIME = 30.0
#: Settings that shape what ``RunData`` holds: for every feature, and for those that use events.
CLEANING_SETTINGS = ("denoise", "high_pass_period", "fd_threshold")
EVENT_SETTINGS = (
    "condition_column",
    *StopSignalOptions.model_fields,
    "baseline",
    "onsets",
    "slice_time_ref",
    "hrf",
    "hrf_derivatives",
)


@dataclass
class RunData:
    """A run, ready to be modelled. ``notes`` say what was assumed or left out.

    ``events`` has every row, with its ``condition``; ``trials`` only the modelled ones.
    """

    run: Run
    settings: Settings
    grid: Grid = field(init=False)
    n_volumes: int = field(init=False)
    mask: Voxels = field(init=False)
    repetition_time: float = field(init=False)
    start_time: float = field(init=False)
    kept: Array = field(init=False)
    confounds: Confounds | None = None
    regressors: dict[str, Array] = field(default_factory=dict)
    events: pd.DataFrame | None = None
    trials: pd.DataFrame | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def frame_times(self) -> Array:
        return self.start_time + self.repetition_time * np.arange(self.n_volumes)

    def design(self, task: bool = True, low_pass: bool = False) -> Design:
        """The one model that removes drift, confounds and censored volumes, and fits the task."""
        settings = self.settings
        conditions: dict[str, Array] = {}
        nuisance = dict(self.regressors)
        if task and self.trials is not None:
            conditions, derivatives = task_regressors(
                self.trials, self.frame_times, settings.hrf, settings.hrf_derivatives
            )
            nuisance = derivatives | nuisance
        low_pass_hz = settings.low_pass_hz if low_pass else None
        nuisance |= cosines(
            self.n_volumes, self.repetition_time, settings.high_pass_period, low_pass_hz
        )
        return Design(conditions, nuisance, self.kept)

    def summary(self) -> dict[str, Any]:
        """What the group level and the reports need to know of the run."""
        displacement = self.confounds.displacement if self.confounds else None
        known = displacement is not None and np.isfinite(displacement).any()
        counts = {} if self.trials is None else self.trials["condition"].value_counts().to_dict()
        return {
            "volumes": self.n_volumes,
            "repetition_time": self.repetition_time,
            "censored": np.flatnonzero(~self.kept).tolist(),
            "minutes": float(self.kept.sum() * self.repetition_time / 60),
            "mean_fd": float(np.nanmean(np.asarray(displacement))) if known else None,
            "trials": dict(sorted(counts.items())),
            "notes": list(dict.fromkeys(self.notes)),
        }


def read_run(
    run: Run, settings: Settings, with_events: bool
) -> tuple[RunData, list[ExpectedError]]:
    """A run's data and every problem in it. With any problem, the data are incomplete."""
    data, problems = RunData(run, settings), []

    def attempt(read: Callable[[RunData], None]) -> bool:
        try:
            read(data)
        except ExpectedError as problem:
            problems.append(problem)
            return False
        return True

    has_image, has_timing = attempt(_read_header), attempt(_read_timing)
    if has_image:
        attempt(_read_mask)
        attempt(_read_confounds)
    if has_image and has_timing and with_events:
        attempt(_read_trials)
    return data, problems


def _read_header(data: RunData) -> None:
    data.grid, data.n_volumes = read_shape(data.run.bold, data.run.space)
    if data.n_volumes < 2:
        raise DataError(f"{data.run.bold} is a single volume. Leave it out with --ignore-runs.")


def _read_mask(data: RunData) -> None:
    if data.grid.grayordinates:
        data.mask = Voxels(data.grid, np.arange(data.grid.size))
        return
    if data.run.mask is None:
        raise MissingInputError(f"{data.run.bold} has no desc-brain_mask in its space beside it.")
    data.mask = read_mask(data.run.mask, data.grid)
    if not len(data.mask):
        raise DataError(f"{data.run.mask} is empty. Check this run's preprocessing.")


def _read_timing(data: RunData) -> None:
    metadata: dict[str, Any] = {}
    for path in reversed(data.run.sidecars):
        # General sidecars are opened only while they are needed: they may be unfetched.
        metadata = read_json(path) | metadata
        if "RepetitionTime" in metadata:
            break
    else:
        raise DataError(f"No sidecar of {data.run.bold} gives its RepetitionTime. Add it.")
    seconds, start = metadata["RepetitionTime"], metadata.get("StartTime", 0.0)
    if not isinstance(seconds, int | float) or not 0 < seconds <= MAX_REPETITION_TIME:
        raise DataError(f"{path}: RepetitionTime is {seconds!r}; it must be a number of seconds.")
    if not isinstance(start, int | float):
        raise DataError(f"{path}: StartTime is {start!r}; it must be a number of seconds.")
    data.repetition_time, data.start_time = float(seconds), float(start)
    if data.settings.slice_time_ref is not None:
        data.start_time = data.settings.slice_time_ref * seconds
    elif "StartTime" not in metadata and metadata.get("SliceTimingCorrected") is not False:
        data.notes.append(
            "The sidecar has no StartTime, so volumes are taken to be at the start of their TR. "
            "If slice timing was corrected to the middle, give --slice-time-ref 0.5."
        )


def _read_confounds(data: RunData) -> None:
    settings = data.settings
    data.kept = np.ones(data.n_volumes, dtype=bool)
    if data.run.confounds is None:
        if [word.lower() for word in settings.denoise] == ["none"] and not settings.fd_threshold:
            return
        raise MissingInputError(
            f"{data.run.bold} has no confounds table. Fetch it, or give --denoise none."
        )
    data.confounds = read_confounds(data.run.confounds, data.n_volumes)
    data.kept = data.confounds.kept_volumes(settings.fd_threshold)
    data.regressors = data.confounds.regressors(settings.denoise, data.notes)


def _read_trials(data: RunData) -> None:
    settings, path = data.settings, data.run.events
    if path is None:
        raise MissingInputError(
            f"{data.run.name} has no events.tsv in the raw dataset, though other runs of its task "
            f"do. Add it, or give --ignore-runs {data.run.name}."
        )
    table = events.read_events(path)
    if table.empty:
        data.notes.append("The events file is empty.")
        return
    if settings.onsets == "milliseconds":
        table["onset"] /= 1000
        # Durations follow the onsets' unit only if, as seconds, they would outlast the run.
        if table["duration"].sum() > 3 * data.n_volumes * data.repetition_time:
            table["duration"] /= 1000
    elif settings.onsets == "cumulative":
        table["onset"] -= data.repetition_time * sum(read_shape(p)[1] for p in data.run.earlier)
    if settings.paradigm:
        table = stop_signal.with_conditions(table, settings, path, data.notes)
    else:
        column = settings.condition_column
        table["condition"] = events.name_conditions(table, column, path, data.notes)
    data.events = table
    trials = events.without_conditions(table, [to_label(name) for name in settings.baseline])
    if trials.empty:
        raise DataError(f"{path} has no event with a condition to model. Check --condition-column.")
    data.trials = events.within_run(trials, data.n_volumes * data.repetition_time, path, data.notes)
