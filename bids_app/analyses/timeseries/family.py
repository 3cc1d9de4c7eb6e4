"""A time-varying variable, predicted from each subject's own voxels."""

from collections.abc import Sequence
from pathlib import Path

from bids_app.analyses.timeseries.timeline import Timeline, read_timeline
from bids_app.core.errors import (
    DataError,
    ExpectedError,
    UsageError,
    join_names,
    match_name,
    suggestion,
)
from bids_app.core.labels import to_label
from bids_app.core.parallel import Workers
from bids_app.features.base import Family
from bids_app.inputs.bold import Bold, Series
from bids_app.inputs.discovery import Run
from bids_app.inputs.roots import raw_root
from bids_app.inputs.runs import CLEANING_SETTINGS, RunData, read_run
from bids_app.inputs.variables import find_recordings, read_variable, variable_names
from bids_app.outputs.names import Entities, stem
from bids_app.outputs.store import FeatureStore, StoredFile
from bids_app.outputs.writer import Writer
from bids_app.settings.learners import SparseOptions

Extracted = tuple[Timeline, Series] | None


class TimeseriesFamily(Family):
    name = "timeseries"
    fuses_tasks = False
    pools_runs = True
    depends_on = (
        *CLEANING_SETTINGS,
        *(name for name in SparseOptions.model_fields if name != "predict_timeseries"),
        *("smoothing_fwhm", "low_pass_hz", "noise_model"),
        *("cv", "folds", "permutations", "random_seed"),
    )
    combined_copies = 6.0
    uses_events = True

    @property
    def variant(self) -> Entities:
        return {"desc": to_label(self.settings.predict_timeseries or "")}

    def further_inputs(self, run: Run) -> list[Path]:
        recordings = find_recordings(raw_root(self.settings.bids_dir), run)
        return [path for file in recordings for path in (file.path, *file.sidecars)]

    def why_not_applicable(self, runs: Sequence[Run]) -> ExpectedError | None:
        settings, name = self.settings, self.settings.predict_timeseries
        if "model" in settings.model_fields_set and settings.model != "elastic-net":
            return UsageError("--predict-timeseries fits the elastic net. Leave out --model.")
        known: dict[str, None] = {}
        for run in runs:
            data, problems = read_run(run, settings, with_events=run.events is not None)
            try:
                if name and (problems or read_variable(data, name)):
                    return None
                known |= dict.fromkeys([] if problems else variable_names(data))
            except ExpectedError:
                return None  # The check of each run reports it, and spares the other subjects.
            if known and not name:
                break
        if not name:
            return UsageError(f"Give --predict-timeseries VARIABLE. {suggestion('', known)}")
        return UsageError(
            f"task-{runs[0].entities.get('task')} has no condition, column of the events or "
            f"recording named '{name}'. {suggestion(name, known)}"
        )

    def check(self, data: RunData) -> None:
        if (timeline := read_timeline(data)) is None:
            data.notes.append(
                f"There is no {self.settings.predict_timeseries}: the run is left out."
            )
            return
        timeline.segments(1)
        if lost := int(data.kept.sum() - timeline.kept.sum()):
            data.notes.append(f"{lost} volumes are left out, as the recording does not cover them.")
        if timeline.variable.source == "events" and (lost := int((~timeline.known).sum())):
            data.notes.append(f"{lost} trials have no value, and are regressed out.")

    def working_bytes(self, data: RunData) -> float:
        """A few float64 copies of each event's response."""
        return 0.0 if data.events is None else 4 * 8 * data.n_volumes * len(data.events)

    def extract(self, data: RunData, bold: Bold, writer: Writer) -> Extracted:
        """Keep the series for ``combine``: its cleaning depends on whether there are other runs."""
        timeline = read_timeline(data)
        return (timeline, bold.series[self.name]) if timeline else None

    def combine(
        self, results: Sequence[tuple[RunData, Extracted]], writer: Writer, workers: Workers
    ) -> None:
        if not (runs := [run for _, run in results if run]):
            raise DataError(
                f"No run of {stem(writer.entities)} has a value of "
                f"'{self.settings.predict_timeseries}'. Leave the subject out."
            )
        from bids_app.analyses.timeseries.sections import RunsLeftOut
        from bids_app.analyses.timeseries.subject import analyse_subject  # Slow to import.

        findings = analyse_subject(runs, self.settings, workers)
        if absent := [data.run.name for data, run in results if not run]:
            findings.summary.append(f"Left out, as they lack the variable: {join_names(absent)}.")
        findings.record(RunsLeftOut(absent))
        writer.findings(findings)
        print(findings.as_text(stem(writer.entities)), flush=True)

    def find(self, store: FeatureStore) -> list[StoredFile]:
        files = [file for file in store.find(self.name, "metrics") if file.record]
        if not (files and (name := self.settings.predict_timeseries)):
            return files
        known = sorted({file.entities["desc"] for file in files})
        wanted = match_name(to_label(name), known, "predicted variable").casefold()
        return [file for file in files if file.entities["desc"].casefold() == wanted]

    def select_files(self, files: Sequence[StoredFile]) -> list[StoredFile]:
        names = {file.entities["desc"].casefold(): file.entities["desc"] for file in files}
        if len(names) > 1:
            raise UsageError(
                f"Several variables were predicted: {join_names(sorted(names.values()))}. "
                "Choose one with --predict-timeseries."
            )
        return list(files)
