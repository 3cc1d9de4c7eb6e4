"""A map for each trial, to decode conditions or predict ratings from."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bids_app.core.arrays import Array
from bids_app.core.columns import Grid, Voxels
from bids_app.core.errors import DataError, ExpectedError, UsageError
from bids_app.core.findings import ResultTable
from bids_app.core.progress import track
from bids_app.core.samples import Block
from bids_app.features import maps
from bids_app.features.base import Family, Request, require_degrees_of_freedom
from bids_app.features.design import MIN_DEGREES_OF_FREEDOM, RESPONSE_SECONDS, responses
from bids_app.features.glm.family import MIN_RESPONSE_SEEN, why_no_events
from bids_app.features.trials.solver import trial_filters
from bids_app.inputs.bold import Bold, Sampling
from bids_app.inputs.discovery import Run
from bids_app.inputs.events import UNNAMED
from bids_app.inputs.images import read_maps, resample
from bids_app.inputs.runs import CLEANING_SETTINGS, RunData
from bids_app.inputs.selection import choose_template
from bids_app.outputs.store import FeatureStore, StoredFile
from bids_app.outputs.writer import Writer

#: The column of a run's table of trials that gives each one's place among the maps, from 1.
MAP_COLUMN = "trial_map"
#: The trials of one run that may get a map: one every second for over an hour.
MAX_TRIALS = 5_000
#: Float64 copies of the trials' regressors while their filters are worked out, and float32
#: copies of their maps while those are written.
REGRESSOR_COPIES, MAP_COPIES = 6, 2


def table_of(file: StoredFile) -> Path:
    """The table that says which trial each of a file's maps is."""
    return file.beside("variables", space="", cohort="", den="", stat="")


class TrialsFamily(Family):
    name = "trials"
    fuses_tasks = False
    gives_maps = True
    screened = True
    depends_on = (*CLEANING_SETTINGS, "smoothing_fwhm", "trial_maps")
    uses_events = True

    @property
    def _method(self) -> str:
        return "all" if self.settings.trial_maps == "all" else "separate"

    def recorded_settings(self, space: str) -> dict[str, Any]:
        return super().recorded_settings(space) | {"trial_maps": self._method}

    def why_not_applicable(self, runs: Sequence[Run]) -> ExpectedError | None:
        if self.settings.stats_model:
            return UsageError("Trial maps are made from the events' rows, with no --stats-model.")
        return why_no_events(self.name, runs)

    def working_bytes(self, data: RunData) -> float:
        if data.trials is None or len(data.trials) > MAX_TRIALS:  # The check refuses those.
            return 0.0
        return len(data.trials) * (
            REGRESSOR_COPIES * 8 * data.n_volumes + MAP_COPIES * 4 * len(data.mask)
        )

    def _filters(self, data: RunData) -> tuple[Array, Array]:
        """A mask of the trials that get a map, and their filters ``(mapped trials, volumes)``."""
        assert data.trials is not None
        trials, nuisance, method = data.trials, data.design(task=False), self._method
        if len(trials) > MAX_TRIALS:
            raise DataError(
                f"{data.run.events} has {len(trials):,} trials, and the limit for trial maps is "
                f"{MAX_TRIALS:,} in a run. Leave conditions unmodelled with --baseline, or use "
                "--features glm."
            )
        require_degrees_of_freedom(nuisance, data)
        trial_types = _trial_types(trials)
        if (n_types := len(np.unique(trial_types))) >= data.n_volumes:
            raise DataError(
                f"{data.run.events} has {n_types:,} conditions for {data.n_volumes} volumes, too "
                "many to tell apart. Check --condition-column."
            )
        if method == "all" and nuisance.degrees_of_freedom - len(trials) < MIN_DEGREES_OF_FREEDOM:
            raise DataError(
                f"{data.run.name} has {len(trials)} trials for {nuisance.degrees_of_freedom} "
                "degrees of freedom, too many for one model. Give --trial-maps separate."
            )
        onsets, durations = trials["onset"].to_numpy(), trials["duration"].to_numpy()
        regressors = responses(onsets, durations, data.frame_times, self.settings.hrf)
        peaks = responses(np.zeros(1), durations, np.arange(RESPONSE_SECONDS), self.settings.hrf)
        seen = np.abs(regressors[data.kept]).max(axis=0) >= MIN_RESPONSE_SEEN * peaks.max(axis=0)
        filters = trial_filters(regressors, trial_types, nuisance, method)
        mapped = seen & np.isfinite(filters).all(axis=1)
        return mapped, filters[mapped]

    def check(self, data: RunData) -> None:
        if data.trials is None:
            return
        mapped, _ = self._filters(data)
        if not mapped.any():
            raise DataError(f"{data.run.events}: no trial can be told from the others.")
        if not mapped.all():
            data.notes.append("Trials that were not scanned, or coincide with others, have no map.")

    def sampling(self, data: RunData) -> Sampling | None:
        return None if data.trials is None else super().sampling(data)

    def extract(self, data: RunData, bold: Bold, writer: Writer) -> None:
        if data.trials is None or data.events is None:
            return
        mapped, filters = self._filters(data)
        series = bold.series[self.name]
        writer = writer.about({"desc": "trials"})
        meaning = "Each trial's effect, in percent of each voxel's mean."
        effects = filters.astype(np.float32) @ series.values
        writer.image("statmap", series.voxels, effects, meaning, stat="effect")
        map_numbers = pd.Series(np.arange(mapped.sum()) + 1.0, data.trials.index[mapped])
        events = data.events.assign(**{MAP_COLUMN: map_numbers})
        columns = {MAP_COLUMN: "The event's map, from 1; n/a if it has none."}
        table = ResultTable(events, "The run's events, in order of time.", columns)
        writer.table("variables", table)

    def find(self, store: FeatureStore) -> list[StoredFile]:
        return store.find(self.name, "statmap", desc="trials")

    def select_files(self, files: Sequence[StoredFile]) -> list[StoredFile]:
        if len(self.settings.features) > 1:
            raise UsageError(
                "Trials are samples of their own, so they fuse with no other features."
            )
        return choose_template(files, self.settings.space)

    def load(self, request: Request) -> dict[str, Block]:
        if "scan" not in request.rows:
            raise UsageError(
                "Trial maps are predicted at the group level, with --decode or --trial-target."
            )
        rows, files = request.rows, {file.run_name: file for file in request.files}
        training = [files[scan] for scan in rows["scan"][rows["split"] == "cv"].unique()]
        voxels = (request.saved_columns or {}).get(self.name)
        if not isinstance(voxels, Voxels):
            voxels = _covered(training, maps.common_grid(training))
        maps.require_memory(request, self.name, len(voxels))
        rows_by_scan = rows.groupby("scan", sort=False).indices
        map_indices = rows["trial"].to_numpy() - 1
        wanted = [(files[scan], map_indices[indices]) for scan, indices in rows_by_scan.items()]
        loaded = track(request.workers.map(_read, voxels, wanted), len(wanted), "Reading trials")
        values = np.empty((len(rows), len(voxels)), dtype=np.float32)
        for indices, part in zip(rows_by_scan.values(), loaded, strict=True):
            values[indices] = part
        return {self.name: Block(self.name, values, voxels)}


def _trial_types(trials: pd.DataFrame) -> Array:
    """Each trial's condition. Unnamed events are grouped by which columns they fill."""
    if (trials["condition"] != UNNAMED).any():
        return trials["condition"].to_numpy(str)
    return np.unique((trials == "").to_numpy(), axis=0, return_inverse=True)[1].ravel()


def _covered(files: Sequence[StoredFile], grid: Grid) -> Voxels:
    """The voxels that any of the files has; a file's maps all have the same."""
    covered = np.zeros(grid.size, dtype=bool)
    for file in files:
        source, first = read_maps(file.path, count=1)
        covered |= np.isfinite(resample(maps.zeros_to_nan(first[0]), source, grid))
    return Voxels(grid, np.flatnonzero(covered))


def _read(voxels: Voxels, wanted: tuple[StoredFile, Array]) -> Array:
    source, stack = read_maps(wanted[0].path)
    moved = (resample(maps.zeros_to_nan(stack[n]), source, voxels.grid) for n in wanted[1])
    return np.array([whole[voxels.index] for whole in moved], dtype=np.float32)
