"""Stop-signal behavior: a table for each run and subject, features, and phenotypes."""

import re
from collections import defaultdict
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
import pandas as pd

from bids_app.core.arrays import Array, safe_divide
from bids_app.core.columns import Named
from bids_app.core.errors import DataError, ExpectedError, MissingInputError, UsageError
from bids_app.core.findings import ResultTable
from bids_app.core.parallel import Workers
from bids_app.core.samples import Block
from bids_app.features.base import Family, Request
from bids_app.features.stop_signal.solver import (
    CONDITIONS,
    MEASURES,
    RACE_MODEL_OK,
    measure_behavior,
    mostly_wrong,
    race_model_violations,
)
from bids_app.inputs.bold import Bold
from bids_app.inputs.discovery import Run
from bids_app.inputs.files import read_text
from bids_app.inputs.phenotypes import visit_id
from bids_app.inputs.runs import RunData
from bids_app.inputs.tables import parse_numbers
from bids_app.outputs.store import FeatureStore, StoredFile
from bids_app.outputs.writer import Writer

MEANINGS = MEASURES | {
    RACE_MODEL_OK: "1 if the race model's checks were passed, and 0 if any failed.",
    "ssrt_withheld": "Why there is no SSRT.",
    **{f"n_{name}": f"Trials of the condition {name}." for name in CONDITIONS},
}


def behavior_of(runs: Sequence[pd.DataFrame]) -> dict[str, Any]:
    """One row of the table, from the pooled trials of runs as ``with_conditions`` gives them."""
    timed = [run for run in runs if run["response_seconds"].notna().any()]
    trials = pd.concat(timed or runs)
    columns = ("condition", "response_seconds", "delay_seconds")
    measures = measure_behavior(*(trials[name].to_numpy() for name in columns))
    reasons = race_model_violations(measures)
    row: dict[str, Any] = measures | {RACE_MODEL_OK: int(not reasons)}
    if reasons:
        row["ssrt"] = np.nan
    elif np.isnan(measures["ssrt"]):
        row[RACE_MODEL_OK] = np.nan
        reasons = [f"the events have no {'stop-signal delays' if timed else 'response times'}"]
    if mostly_wrong(measures):
        row["post_error_slowing"] = np.nan
    counts = pd.concat([run["condition"] for run in runs]).value_counts()
    row |= {f"n_{name}": int(counts.get(name, 0)) for name in CONDITIONS}
    return row | {"ssrt_withheld": "; ".join(reasons)}


class BehaviorFamily(Family):
    name = "behavior"
    pools_runs = True
    paradigm = "stop-signal"
    gives_phenotypes = True
    reads_bold = False
    uses_events = True

    def why_not_applicable(self, runs: Sequence[Run]) -> ExpectedError | None:
        if not self.settings.paradigm:
            return UsageError("Behavior is measured only with --paradigm stop-signal.")
        if not any(run.events for run in runs):
            return MissingInputError(f"{runs[0].name} has no events.tsv in the raw dataset.")
        return None

    def check(self, data: RunData) -> None:
        if data.events is not None and (why := behavior_of([data.events])["ssrt_withheld"]):
            data.notes.append(f"No SSRT for the run: {why}.")

    def extract(self, data: RunData, bold: Bold, writer: Writer) -> None:
        if "run" in data.run.entities:
            _write([data], writer)

    def combine(
        self, results: Sequence[tuple[RunData, Any]], writer: Writer, workers: Workers
    ) -> None:
        _write([data for data, _ in results], writer)

    def find(self, store: FeatureStore) -> list[StoredFile]:
        files = store.find(self.name, "table", desc="stopsignal", suffix="behavior")
        return [file for file in files if "run" not in file.entities]

    def measures(self, store: FeatureStore) -> dict[str, dict[str, float]]:
        """The analysed task's measures, or else every task's, prefixed by task if several."""
        by_task: dict[str, dict[str, list[StoredFile]]] = defaultdict(lambda: defaultdict(list))
        sessions = self.settings.session_label
        for file in self.find(store):
            if not sessions or file.entities.get("ses", sessions[0]) in sessions:
                of_task = by_task[file.entities.get("task", "")]
                of_task[file.participant_id].append(file)
                if file.session:
                    of_task[visit_id(file.participant_id, file.session)].append(file)
        tasks = [task for task in by_task if task in self.settings.task] or list(by_task)
        columns: dict[str, dict[str, float]] = defaultdict(dict)
        for task in tasks:
            prefix = f"{task}_" if len(tasks) > 1 else ""
            for subject, files in by_task[task].items():
                *values, passed = _averaged(files, (*MEASURES, RACE_MODEL_OK))
                for name, value in zip(MEASURES, values, strict=True):
                    columns[prefix + name][subject] = float(value)
                columns[prefix + RACE_MODEL_OK][subject] = float(np.floor(passed))
        return columns

    def select_files(self, files: Sequence[StoredFile]) -> list[StoredFile]:
        if self.design.conditions:
            raise UsageError("Behavior is the same in every condition, so it cannot --decode them.")
        return list(files)

    def load(self, request: Request) -> dict[str, Block]:
        # The measures are phenotypes too, and a target must not be among its own predictors.
        names = tuple(name for name in MEASURES if not self._is_predicted(name))
        saved = (request.saved_columns or {}).get(self.name)
        columns = saved if isinstance(saved, Named) else Named(names)
        values = [_averaged(files, columns.names) for files in request.files_by_row()]
        return {self.name: Block(self.name, np.array(values, dtype=np.float32), columns)}

    def _is_predicted(self, measure: str) -> bool:
        """Whether a target is this measure: of any task, at any visit, or in a difference."""
        targets = " ".join([self.settings.target or "", *self.settings.targets]).casefold()
        names = [measure, *(f"{task}_{measure}" for task in self.settings.task)]
        terms = re.findall(r"[\w*]+", re.sub(r"@\w+", "", targets))
        return any(fnmatchcase(name.casefold(), term) for name in names for term in terms)


def _write(runs: Sequence[RunData], writer: Writer) -> None:
    if events := [data.events for data in runs if data.events is not None]:
        table = ResultTable([behavior_of(events)], "Behavior in the stop-signal task.", MEANINGS)
        writer.table("table", table, desc="stopsignal", suffix="behavior")


def _averaged(files: Sequence[StoredFile], names: Sequence[str]) -> Array:
    """The named measures, each averaged over those of a subject's sessions that have it."""
    values = np.full((len(files), len(names)), np.nan)
    for row, file in zip(values, files, strict=True):
        lines = [line.split("\t") for line in read_text(file.path).splitlines()]
        if len(lines) != 2:
            raise DataError(f"{file.path} is damaged. Run the participant level again.")
        cells = dict(zip(*lines, strict=False))
        row[:] = parse_numbers([cells.get(name, "") for name in names])
    return safe_divide(np.nansum(values, axis=0), np.isfinite(values).sum(axis=0), np.nan)
