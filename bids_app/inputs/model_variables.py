"""A stats model's regressors for one run, through pybids's transformations."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from bids_app.core.arrays import Array
from bids_app.core.errors import DataError, listing, suggestion
from bids_app.core.labels import to_label, to_labels
from bids_app.features.design import task_regressors
from bids_app.features.hrf import SHAPES
from bids_app.inputs.confounds import Confounds, modern_name
from bids_app.inputs.numerals import parse_numbers
from bids_app.inputs.stats_model import StatsModel

#: Samples a second of events that a transformation makes dense, as in pybids.
DENSE_RATE = 10


@dataclass(frozen=True)
class ModelRegressors:
    """Regressors ``(volumes,)``: by label those that maps are made of, and by name the others.
    ``trials`` has the convolved events: onset, duration, condition and amplitude."""

    model: StatsModel
    conditions: dict[str, Array]
    nuisance: dict[str, Array]
    trials: pd.DataFrame


def model_regressors(
    model: StatsModel,
    events: pd.DataFrame,
    confounds: Confounds | None,
    frame_times: Array,
    path: Path,
    notes: list[str],
) -> ModelRegressors:
    variables = _Variables(events, frame_times)
    mentioned = set(_texts(model.instructions))
    for name, values in _confound_columns(confounds, mentioned).items():
        variables.add_dense(name, values)
    for number, step in enumerate(model.instructions, 1):
        try:
            variables.transform(step)
        except Exception as error:  # pybids lets through whatever pandas raises.
            cause = str(error).split(" Available names")[0].rstrip(".")
            raise DataError(
                f"{model.path}: transformation {number} ({step.get('Name')}) fails on {path}: "
                f"{cause}. The variables are: {listing(variables.names, 30)}."
            ) from error

    columns: dict[str, Array] = {}
    for pattern in model.variables:
        own = [name for name in variables.names if fnmatchcase(name, pattern)]
        found = _confound_columns(confounds, {pattern})
        found |= {name: variables.sampled(name, model.path) for name in own}
        if not found and not any(mark in pattern for mark in "*?[."):
            hint = suggestion(pattern, [*variables.names, *(confounds.table if confounds else ())])
            raise DataError(
                f"{model.path}: X has '{pattern}', and {path} gives no such one. {hint}"
            )
        if not found and not any(mark in pattern for mark in "*?["):
            notes.append(f"The stats model's {pattern} does not occur, and was left out.")
        columns |= found
    if model.skipped:
        notes.append(f"F and intercept contrasts give no effect map: {listing(model.skipped)}.")
    if not model.high_pass_period and not any("cosine" in name.lower() for name in columns):
        notes.append("The stats model removes no drift. To do so, add cosine* to its X.")

    compared = {name for weights in model.contrasts.values() for name in weights}
    wanted = [name for name in columns if name in compared or name in variables.convolved]
    if not wanted:
        raise DataError(f"{model.path}: {path} gives X no convolved or contrasted variable.")
    labels = to_labels(wanted, str(model.path))
    trials = [variables.convolved[name] for name in wanted if name in variables.convolved]
    return ModelRegressors(
        model,
        {labels[name]: columns[name] for name in wanted},
        {name: values - values.mean() for name, values in columns.items() if name not in labels},
        pd.concat(
            trials or [events[["onset", "duration"]][:0].assign(condition="", amplitude=1.0)]
        ),
    )


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(item)


def _confound_columns(confounds: Confounds | None, patterns: set[str]) -> dict[str, Array]:
    """Columns under the names that the model uses, old or new. Gaps take the column's mean."""
    columns = {}
    for pattern in sorted(patterns) if confounds else ():
        assert confounds is not None
        for name in confounds.matching(pattern):
            if np.isfinite(values := confounds.table[name].to_numpy()).any():
                own = pattern if name == modern_name(pattern) else name
                columns[own] = np.where(np.isfinite(values), values, np.nanmean(values))
            else:
                columns[name] = np.zeros(len(values))
    return columns


class _Variables:
    """A pybids collection of one run, whose clock starts at the first volume.

    ``Convolve`` is our own. That of pybids scales an event of no duration by a step size that it
    chooses from each run's onsets, so subjects' maps would not be in one unit.
    """

    def __init__(self, events: pd.DataFrame, frame_times: Array) -> None:
        from bids.variables import BIDSRunVariableCollection, SparseRunVariable
        from bids.variables.entities import RunInfo

        self.times, step = frame_times - frame_times[0], float(frame_times[1] - frame_times[0])
        # pybids rounds lengths up, so the run is a hair short.
        self.info = RunInfo({"run": 1}, len(frame_times) * step - 1e-6, step, "", len(frame_times))
        self.convolved: dict[str, pd.DataFrame] = {}
        timing = {"onset": events["onset"] - frame_times[0], "duration": events["duration"]}
        columns = {name: _typed(events[name]) for name in events if name not in timing}
        sparse = [
            SparseRunVariable(name, rows, self.info, "events")
            for name, values in (columns or {"trial": 1.0}).items()
            if len(rows := pd.DataFrame({**timing, "amplitude": values}).dropna(ignore_index=True))
        ]
        self.collection = BIDSRunVariableCollection(sparse, sampling_rate=DENSE_RATE)

    @property
    def names(self) -> list[str]:
        return list(self.collection.variables)

    def add_dense(self, name: str, values: Array) -> None:
        from bids.variables import DenseRunVariable

        dense = DenseRunVariable(name, values, self.info, "regressors", 1 / self.info.tr)
        self.collection.variables[name] = dense

    def transform(self, step: Mapping[str, Any]) -> None:
        from bids.modeling import transformations

        known = SimpleNamespace(**{**vars(transformations), "Convolve": self._convolve})
        with warnings.catch_warnings(action="ignore"):
            manager = transformations.TransformerManager(known, keep_history=False)
            manager.transform(self.collection, [step])

    def _convolve(self, _: Any, inputs: Any, model: str = "spm", **options: Any) -> None:
        shape, *extras = (word.strip() for word in model.lower().split("+"))
        extras += [name for name in ("derivative", "dispersion") if options.pop(name, False)]
        outputs = list(_texts(options.pop("output", [])))
        if shape not in SHAPES or options:
            raise ValueError(f"it takes the Model {' or '.join(SHAPES)}, Derivative and Dispersion")
        names = []
        for pattern in _texts(inputs):
            for one in self.collection.groups.get(pattern, [pattern]):
                names += (found := [name for name in self.names if fnmatchcase(name, one)])
                if not found and not any(mark in one for mark in "*?[."):  # A level may be absent.
                    raise ValueError(f"there is no variable '{one}'")
        derivatives = "dispersion" if "dispersion" in extras else "time" if extras else "none"
        for name, output in zip(names, outputs or names, strict=True):
            trials = self._trials(name).assign(condition=output)
            main, others = task_regressors(trials, self.times, shape, derivatives)
            for column, values in (main | others).items():
                self.add_dense(column, values)
            self.convolved[output] = trials[trials["amplitude"] != 0].assign(
                condition=to_label(output)
            )

    def _trials(self, name: str) -> pd.DataFrame:
        variable = self.collection[name]
        amplitudes = np.asarray(variable.values).ravel()
        if amplitudes.dtype.kind not in "biuf":
            raise ValueError(f"'{name}' is text: apply Factor to it first")
        if hasattr(variable, "onset"):
            onsets, durations = variable.onset, variable.duration
        else:
            durations = 1 / variable.sampling_rate
            onsets = np.arange(len(amplitudes)) * durations
        amplitudes = np.nan_to_num(amplitudes.astype(float))
        return pd.DataFrame({"onset": onsets, "duration": durations, "amplitude": amplitudes})

    def sampled(self, name: str, path: Path) -> Array:
        """A variable at each volume. Events that were not convolved are boxcars."""
        try:
            trials = self._trials(name)
        except ValueError as error:
            raise DataError(f"{path}: {error}.") from None
        if not hasattr(self.collection[name], "onset"):
            return np.interp(self.times, trials["onset"], trials["amplitude"])
        since = self.times[:, None] - trials["onset"].to_numpy()
        lasting = np.maximum(trials["duration"].to_numpy(), self.info.tr)
        return ((since >= 0) & (since < lasting)) @ trials["amplitude"].to_numpy()


def _typed(cells: pd.Series) -> pd.Series:
    """Text as pandas would have read it, since a factor's levels are named by their values."""
    values = pd.Series(parse_numbers(cells), cells.index)
    if (values.isna() != (cells == "")).any():
        return cells.where(cells != "")
    return values.astype(int) if cells.str.fullmatch(r"-?\d{1,15}").all() else values
