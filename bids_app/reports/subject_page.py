"""A subject's page: the quality of each run, and what was made of it."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from bids_app import __version__
from bids_app.inputs.files import read_json
from bids_app.outputs.atomic import write_text
from bids_app.outputs.names import RUN_KEYS, stem, subject_files
from bids_app.outputs.records import Record
from bids_app.reports.blocks import Block, Notes, Section, build
from bids_app.reports.page import Page
from bids_app.reports.sections import maps, runs, timeseries
from bids_app.reports.sections.runs import mean_image
from bids_app.reports.tables import file_list, file_table, frame_table
from bids_app.reports.written import IMAGES, Results, data_files, read_provenance, read_records

RUN_PARTS = (runs.mask_on_mean, runs.motion, runs.design, runs.trials, runs.region_series)
#: The maps that a reader can judge. The others are listed as files.
DRAWN = ("_stat-t_statmap", "_stat-degree_boldmap")


def subject_path(output_dir: Path, subject: str) -> Path:
    return output_dir / f"sub-{subject}.html"


def write_subject_page(output_dir: Path, subject: str, again: bool) -> list[Record]:
    """Write the page unless it is up to date and not wanted ``again``. Returns the records."""
    records, path = read_records(output_dir, subject), subject_path(output_dir, subject)
    recorded = [output_dir / name for record in records for name in record.outputs]
    ours = set(recorded)
    applied = [
        file
        for file in subject_files(output_dir, subject)
        if file.name.endswith("_predictions.tsv") and "_task-" not in file.name and file not in ours
    ]
    content = repr((__version__, records, [(file.name, file.read_bytes()) for file in applied]))
    stamp = hashlib.sha256(content.encode()).hexdigest()[:16]
    if (records or applied) and (again or stamp not in _first_line(path)):
        whole = Results(output_dir, data_files([*applied, *recorded]))
        overview = build(whole, _applied) + _overview(records)
        sections = [Section("Summary", overview), *_sections(output_dir, records)]
        sections.append(Section("Record", build(whole, file_list)))
        families = dict.fromkeys(one.family for one in records if one.family != "quality")
        dataset = read_provenance(output_dir, records).get("DatasetName")
        subtitle = " · ".join(filter(None, [dataset, f"features: {', '.join(families)}"]))
        write_text(path, Page(f"sub-{subject}", subtitle, sections, stamp=stamp).html())
    return records


def _first_line(path: Path) -> str:
    if not path.exists():
        return ""
    with path.open(encoding="utf-8") as page:
        return page.readline()


def _applied(results: Results) -> Iterator[Block]:
    for path in results.find("_predictions.tsv"):
        if "_task-" not in path.name:
            name = path.name.partition("_desc-")[2].removesuffix("_predictions.tsv")
            yield file_table(results, path, f"Prediction of the model {name}")


def run_summaries(records: Sequence[Record]) -> dict[str, dict[str, Any]]:
    """Each run's summary, with the trials and notes of all its families."""
    merged: dict[str, dict[str, Any]] = {}
    for record in records:
        for name, run in record.runs.items():
            own = merged.setdefault(name, dict(run))
            own["trials"] = own["trials"] or run["trials"]
            own["notes"] = list(dict.fromkeys([*own["notes"], *run["notes"]]))
            own["censored"] = sorted({*own["censored"], *run["censored"]})
    return dict(sorted(merged.items()))


def _title(name: str) -> str:
    return " ".join(name.split("_")[1:])


def _overview(records: Sequence[Record]) -> list[Block]:
    summaries, notes = run_summaries(records), defaultdict(list)
    rows = []
    for name, run in summaries.items():
        rows.append(
            {
                "run": _title(name),
                "TR (s)": run["repetition_time"],
                "volumes": run["volumes"],
                "censored": len(run["censored"]),
                "minutes kept": run["minutes"],
                "mean FD (mm)": run["mean_fd"],
                "trials": sum(run["trials"].values()),
            }
        )
        for note in run["notes"]:
            notes[note].append(_title(name))
    sentences = [
        note if len(where) == len(summaries) else f"{note} ({', '.join(where)})"
        for note, where in notes.items()
    ]
    table = frame_table("Runs", "FD: framewise displacement.", pd.DataFrame(rows))
    return [table, Notes("Assumed or skipped", sentences or ["Nothing."], bool(sentences))]


def _sections(output_dir: Path, records: Sequence[Record]) -> Iterator[Section]:
    """For each series of runs: what was made of them together, and then each run."""
    by_series = defaultdict(list)
    for record in records:
        by_series[stem({k: v for k, v in record.entities.items() if k in RUN_KEYS})].append(record)
    for series, own in by_series.items():
        files = data_files(output_dir / name for record in own for name in record.outputs)
        settings = {key: value for record in own for key, value in record.settings.items()}
        each = {
            name: Results(
                output_dir, [p for p in files if p.name.startswith(f"{name}_")], run, settings
            )
            for name, run in run_summaries(own).items()
        }
        for name, results in each.items():
            yield Section(_title(name), build(results, *RUN_PARTS))
        first = next(iter(each.values()))
        pooled = [path for path in files if "_run-" not in path.name]
        drawn = [p for p in (*pooled, *first.files) if any(part in p.name for part in DRAWN)]
        drawn = [p for p in dict.fromkeys(drawn) if p in pooled or "_stat-t_" not in p.name]
        for record in own:
            if record.family == "timeseries":
                yield _prediction(output_dir, record, first)
                drawn = [
                    p for p in drawn if p.relative_to(output_dir).as_posix() not in record.outputs
                ]
        behaviour = build(Results(output_dir, pooled), runs.behavior)
        yield Section(
            f"{_title(series)}: results", behaviour + _maps(Results(output_dir, drawn), first)
        )


def _maps(results: Results, run: Results, interactive: bool = False) -> list[Block]:
    """Maps over the mean image of a run."""

    def over_the_mean(results: Results) -> Iterator[Block]:
        if any(not path.name.endswith(maps.CIFTI) for path in results.unused(IMAGES)):
            yield from maps.voxel_maps(results, mean_image(run), interactive)

    return build(results, over_the_mean, maps.surface_maps)


def _prediction(output_dir: Path, record: Record, run: Results) -> Section:
    files = data_files(output_dir / name for name in record.outputs)
    metrics = read_json(next(path for path in files if path.name.endswith("_metrics.json")))
    results = Results(output_dir, files, metrics, record.settings)
    blocks: list[Block] = [Notes("", metrics["summary"])]
    blocks += [Notes("Warnings", metrics["warnings"], True)] if metrics["warnings"] else []
    blocks += build(
        results,
        timeseries.subject_accuracy,
        timeseries.null_distribution,
        timeseries.traces,
        timeseries.removal_curve,
        timeseries.stability,
    )
    return Section(f"Predicting {metrics['variable']}", blocks + _maps(results, run, True))
