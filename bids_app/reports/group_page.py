"""The page over all analyses, with the quality of the cohort."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from bids_app.analyses.comparison import Comparisons
from bids_app.core.errors import counted
from bids_app.core.findings import as_builtin
from bids_app.outputs.atomic import write_text
from bids_app.outputs.names import (
    CITATION_FILES,
    GROUP_PAGE,
    LOGS,
    outputs_among,
    parse_name,
    report_path,
    subject_page_path,
)
from bids_app.outputs.records import Record
from bids_app.reports import opening, plots, svg
from bids_app.reports.page import Block, Figure, Link, Notes, Page, Section, build
from bids_app.reports.robustness import interval_curve
from bids_app.reports.svg import HALF, THIRD, WHOLE
from bids_app.reports.tables import frame_table, link_to
from bids_app.reports.verdict import Verdict, judge
from bids_app.reports.wording import capital, estimate, metric_name, number, series
from bids_app.reports.written import SPLITS, NotWrittenError, Results, run_summaries, sidecar

Analyses = Mapping[str, Results]
#: Each measure of quality, the sign of "worse", and the least excess over the median that counts.
MEASURES = {
    "mean FD (mm)": (1, 0.1),
    "censored (%)": (1, 10.0),
    "minutes kept": (-1, 1.0),
    "mask (ml)": (-1, 100.0),
}
#: A run is outlying this many interquartile ranges beyond the quartile of its task.
FENCE = 1.5


def write_group_page(
    output_dir: Path, analyses: Analyses, records: Mapping[str, Sequence[Record]]
) -> None:
    """``records`` are by subject label."""
    page, path = Results(output_dir, []), output_dir / GROUP_PAGE
    builders = (_side_by_side, _accuracies, _differences, _against_k)
    compared = (partial(builder, analyses=analyses) for builder in builders)
    sections = [
        Section("Analyses", build(page, *compared)),
        Section("Cohort quality", build(page, partial(cohort_quality, records=records))),
    ]
    links = [Link(name, _link(results, output_dir)) for name, results in analyses.items()]
    links.append(Link("Methods text", f"{LOGS}/{CITATION_FILES['HTML']}"))
    subtitle = f"{len(analyses)} {'analysis' if len(analyses) == 1 else 'analyses'}"
    subtitle += f" · features of {counted(len(records), 'subject')}" if records else ""
    write_text(path, Page("Group report", subtitle, sections, links=links).html())


def _link(analysis: Results, output_dir: Path) -> str:
    return link_to(report_path(analysis.folder), output_dir)


def _side_by_side(page: Results, analyses: Analyses) -> Iterator[Block]:
    rows = []
    for name, results in analyses.items():
        parts, result = results.parts, opening.answer(results)
        if len(parts) == 1 and not results.n_trained_on:
            metric, split = metric_name(parts[0].headline_metric), parts[0].performance.headline
            result = f"{capital(metric)} {estimate(parts[0].headline_estimate)}, {SPLITS[split]}"
            if judge(parts[0].headline_estimate, parts[0].headline_chance) is Verdict.BORDERLINE:
                result += "; borderline"
        flagged = series(opening.flagged_confounders(results))
        audited = many.confounders if (many := results.many_targets) else opening.audited(parts)
        unchecked = (
            f"not checked: {series(kinds)}"
            if audited and (kinds := opening.not_checked(results))
            else ""
        )
        rows.append(
            {
                "analysis": Link(name, _link(results, page.folder)),
                "question": opening.question(results),
                "result": result,
                "flagged": "; ".join(
                    filter(None, [flagged or ("nothing" if audited else "not audited"), unchecked])
                ),
            }
        )
    caption = "p is not corrected across analyses: report every one that was run, not the best."
    if rows:
        yield frame_table("Side by side", caption, pd.DataFrame(rows), folded=False)


def _accuracies(page: Results, analyses: Analyses) -> Iterator[Block]:
    """A chart for each metric and level of chance."""
    charts: dict[tuple[str, float | None], list[plots.ForestRow]] = {}
    for name, results in analyses.items():
        for part in [] if results.n_trained_on else results.parts:
            metric, label = part.headline_metric, ": ".join(filter(None, [name, part.label]))
            charts.setdefault((metric, part.chance(metric)), []).extend(
                plots.ForestRow(label, metrics[metric].value, metrics[metric].ci, SPLITS[split])
                for split, metrics in part.splits.items()
                if metric in metrics
            )
    panels = [
        plots.forest(estimates, capital(metric_name(metric)), chance, 0.8 * WHOLE).drawing()
        for (metric, chance), estimates in charts.items()
    ]
    if panels:
        yield Figure("analyses", "Accuracy", "Bars are 95% intervals.", svg.tiled(panels))


def _differences(page: Results, analyses: Analyses) -> Iterator[Block]:
    tested = [
        pd.DataFrame(as_builtin(section.comparisons)).assign(analysis=name)
        for name, results in analyses.items()
        if (section := Comparisons.find(results.metrics))
    ]
    if tested:
        table = pd.concat(tested).set_index("analysis").reset_index()
        table = table[(table["analysis"] < table["against"]) & table["against"].isin(analyses)]
        caption = "The first minus the second. The test allows for overlapping training sets."
        yield frame_table("Differences on identical folds", caption, table)


def _against_k(page: Results, analyses: Analyses) -> Iterator[Block]:
    curves = {}
    for name, results in analyses.items():
        parts = results.parts
        if len(parts) == 1 and len(parts[0].classes) == 2 and results.find("table", suffix="topk"):
            table = results.table("topk")
            of_model = (table["model"] == parts[0].study.model) & (
                table["metric"] == "balanced_accuracy"
            )
            curve = interval_curve(table[of_model], "k")
            curves[name] = plots.Curve(curve.x, curve.y)
    if len(curves) > 1:
        chart = plots.curves(
            curves, "Features kept (k)", "Balanced accuracy", 0.5, True, 0.8 * WHOLE
        )
        caption = "Each analysis's page has the intervals."
        yield Figure("top-k", "Accuracy against the number of features", caption, chart.drawing())


def _quality_table(output_dir: Path, records: Mapping[str, Sequence[Record]]) -> pd.DataFrame:
    """A row for each run, with ``outlying`` naming the measures in which it stands out."""
    rows = []
    for subject, of_subject in records.items():
        masks = [name for record in of_subject for name in outputs_among(record.outputs, "mask")]
        for name, run in run_summaries(of_subject).items():
            mask = next((m for m in masks if Path(m).name.startswith(f"{name}_space")), None)
            measures = (
                run["mean_fd"],
                100 * len(run["censored"]) / run["volumes"],
                run["minutes"],
                sidecar(output_dir / mask).get("Millilitres") if mask else None,
            )
            task = parse_name(name).get("task", "")
            labels = {"subject": subject, "run": name.partition("_")[2], "task": task}
            rows.append(labels | dict(zip(MEASURES, np.array(measures, dtype=float), strict=True)))
    if not rows:
        raise NotWrittenError
    table, flags = pd.DataFrame(rows), {}
    for measure, (sign, least) in MEASURES.items():
        worse = (sign * table[measure]).groupby(table["task"])
        low, median, high = (worse.transform("quantile", q) for q in (0.25, 0.5, 0.75))
        flags[measure] = sign * table[measure] > np.maximum(
            high + FENCE * (high - low), median + least
        )
    return table.assign(
        outlying=[", ".join(row.index[row]) for _, row in pd.DataFrame(flags).iterrows()]
    )


def cohort_quality(page: Results, records: Mapping[str, Sequence[Record]]) -> Iterator[Block]:
    table = _quality_table(page.folder, records)
    tasks = dict(list(table.groupby("task")))
    names = {
        task: ("sub-" + runs["subject"] + "_" + runs["run"]).tolist()
        for task, runs in tasks.items()
    }
    width = 255 if len(tasks) <= 2 else THIRD if len(tasks) <= 4 else HALF
    drawing = svg.tiled(
        plots.strips(
            {task: runs[measure] for task, runs in tasks.items()}, capital(measure), names, width
        ).drawing()
        for measure in MEASURES
        if table[measure].notna().any()
    )
    caption = "A point for each run, named under the pointer, over the quartiles and the median."
    yield Figure("quality", "Runs of each task", caption, drawing)

    pages = {subject: subject_page_path(page.folder, subject) for subject in records}
    shown = {s: Link(p.stem, p.name) if p.exists() else p.stem for s, p in pages.items()}
    table = table.assign(subject=table["subject"].map(shown)).drop(columns="task")
    rule = f"more than {number(FENCE)} interquartile ranges beyond the quartile of its task"
    if len(outlying := table[table["outlying"] != ""]):
        caption = f"Each lies {rule}. Look at them; none is left out for this alone."
        yield frame_table("Outlying runs", caption, outlying, folded=False)
    else:
        yield Notes("Outlying runs", ["There are none."])
    yield frame_table("Every run", "Click a heading to sort.", table, folded=True)
