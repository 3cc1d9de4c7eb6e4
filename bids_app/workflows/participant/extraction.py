"""One job: check its runs, then read each once and write every family's features."""

import traceback
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bids_app import __version__
from bids_app.core.errors import DataError, ExpectedError
from bids_app.core.progress import log
from bids_app.inputs.bold import Bold, Sampling, read_bold
from bids_app.inputs.runs import RunData, read_run
from bids_app.outputs.records import Record
from bids_app.outputs.writer import Writer
from bids_app.settings.model import Settings
from bids_app.workflows.participant.jobs import Job

#: The interpreter with its libraries, and the working copies that features make of the series.
BASE_BYTES = 200e6
WORKING_COPIES = 1.5


@dataclass
class Checked:
    """What a job's check found: its problems, notes, conditions, and the memory it will need."""

    problems: list[ExpectedError] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    conditions: set[str] = field(default_factory=set)
    memory: float = BASE_BYTES


def check_job(settings: Settings, job: Job) -> Checked:
    checked = Checked()
    if len(job.runs) > 1 and any("run" not in run.entities for run in job.runs):
        checked.problems.append(DataError(f"{job.name} has runs with and without a run number."))
    for run in job.runs:
        data, problems = read_run(run, settings, job.with_events)
        checked.problems += problems
        if problems:
            continue
        try:
            for family in job.families:
                family.check(data)
            voxels = sum({s.key: len(s.voxels) for s in _samplings(job, data).values()}.values())
        except ExpectedError as problem:
            checked.problems.append(problem)
            continue
        needed = BASE_BYTES + WORKING_COPIES * 4 * voxels * data.n_volumes + 40 * data.grid.size
        checked.memory = max(checked.memory, needed)
        checked.notes += dict.fromkeys(data.notes)
        checked.conditions.update([] if data.events is None else data.events["condition"])
    return checked


def run_job(settings: Settings, job: Job) -> ExpectedError | None:
    """Make a job's features. A failure is returned, so that it stops no other job."""
    try:
        _extract(settings, job)
    except ExpectedError as error:
        return error
    except Exception as error:
        log.debug(traceback.format_exc())
        return DataError(f"{job.name}: unexpected {error!r}. Please report it, with the log of -v.")
    return None


def _samplings(job: Job, data: RunData) -> dict[str, Sampling]:
    return {f.name: sampling for f in job.families if (sampling := f.sampling(data))}


def _extract(settings: Settings, job: Job) -> None:
    root, space = settings.output_dir, job.runs[0].space
    inputs = {family.name: job.inputs(family) for family in job.families}
    results: dict[str, list[tuple[RunData, Any]]] = {family.name: [] for family in job.families}
    writers = {}
    for family in job.families:
        if old := job.record(family):
            old.delete(root)
        about = {"Settings": family.recorded_settings(space)}
        writers[family.name] = Writer(root, {**job.entities, **family.variant}, about)

    for run in job.runs:
        data, problems = read_run(run, settings, job.with_events)
        if problems:
            raise problems[0]
        for family in job.families:
            family.check(data)
        bold = Bold({}, data.kept[:0])
        if any(family.reads_bold for family in job.families):
            bold = read_bold(run.bold, _samplings(job, data), data.kept)
        for family in job.families:
            writer = writers[family.name].about(run.entities, Sources=_names(*run.files))
            results[family.name].append((data, family.extract(data, bold, writer)))

    for family in job.families:
        writer = writers[family.name].about({}, Sources=_names(*(run.bold for run in job.runs)))
        family.combine(results[family.name], writer)
        Record(
            family=family.name,
            entities=writer.entities,
            settings=writer.metadata["Settings"],
            inputs=inputs[family.name],
            outputs={p.relative_to(root).as_posix(): p.stat().st_size for p in writer.written},
            runs={data.run.name: data.summary() for data, _ in results[family.name]},
            version=__version__,
        ).save(root)


def _names(*paths: Path) -> list[str]:
    return [path.name for path in paths]
