"""The page over all analyses, with the quality of the cohort."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import pandas as pd

from bids_app.analyses.comparison import Comparisons
from bids_app.core.errors import counted
from bids_app.core.findings import as_builtin
from bids_app.inputs.roots import SIMULATED
from bids_app.outputs.atomic import write_text
from bids_app.outputs.names import (
    CITATION_FILES,
    GROUP_PAGE,
    LOGS,
    report_path,
)
from bids_app.outputs.records import Record
from bids_app.reports import charts, opening
from bids_app.reports.charts import Curve, ForestRow
from bids_app.reports.cohort_quality import cohort_quality
from bids_app.reports.figure import WHOLE
from bids_app.reports.page import Block, Link, Page, Section, build
from bids_app.reports.panels import panels
from bids_app.reports.plain_words import explain_terms
from bids_app.reports.robustness import interval_curve
from bids_app.reports.tables import frame_table, link_to
from bids_app.reports.wording import capital, estimate, metric_name, series
from bids_app.reports.written import SPLITS, Results

Analyses = Mapping[str, Results]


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
    links = [Link(results.title, _link(results, output_dir)) for results in analyses.values()]
    links.append(Link("Methods text", f"{LOGS}/{CITATION_FILES['HTML']}"))
    subtitle = f"{len(analyses)} {'analysis' if len(analyses) == 1 else 'analyses'}"
    subtitle += f" · features of {counted(len(records), 'subject')}" if records else ""
    datasets = {record.dataset for of_subject in records.values() for record in of_subject}
    simulated = {r.simulated for r in analyses.values()} == {True} or datasets == {SIMULATED}
    report = Page("Group report", subtitle, sections, links=links, simulated=simulated)
    write_text(path, report.html())


def _link(analysis: Results, output_dir: Path) -> str:
    return link_to(report_path(analysis.folder), output_dir)


def _side_by_side(page: Results, analyses: Analyses) -> Iterator[Block]:
    rows = []
    for results in analyses.values():
        parts, result, lead = results.parts, opening.answer(results), opening.opening(results)
        if len(parts) == 1 and not results.n_trained_on:
            metric, split = metric_name(parts[0].headline_metric), parts[0].performance.headline
            result = f"{capital(metric)} {estimate(parts[0].headline_estimate)}, {SPLITS[split]}"
        flagged = series(opening.flagged_confounders(results))
        audited = many.confounders if (many := results.many_targets) else opening.audited(parts)
        unchecked = (
            f"not checked: {series(kinds)}"
            if audited and (kinds := opening.not_checked(results))
            else ""
        )
        rows.append(
            {
                "analysis": Link(results.title, _link(results, page.folder)),
                "question": lead["Question"],
                "verdict": lead.get("Verdict", ""),
                "result": result,
                "flagged": "; ".join(
                    filter(None, [flagged or ("nothing" if audited else "not audited"), unchecked])
                ),
            }
        )
    caption = "p is not corrected across analyses: report every one that was run, not the best. "
    caption += explain_terms(" ".join(str(row["result"]) for row in rows))
    if rows:
        yield frame_table("Side by side", caption, pd.DataFrame(rows), folded=False)


def _differences(page: Results, analyses: Analyses) -> Iterator[Block]:
    tested = [
        pd.DataFrame(as_builtin(section.comparisons)).assign(analysis=name)
        for name, results in analyses.items()
        if (section := Comparisons.find(results.metrics))
    ]
    if tested:
        table = pd.concat(tested).set_index("analysis").reset_index()
        table = table[(table["analysis"] < table["against"]) & table["against"].isin(analyses)]
        titles = {name: results.title for name, results in analyses.items()}
        table = table.replace({"analysis": titles, "against": titles})
        caption = "The first minus the second. The test allows for overlapping training sets."
        yield frame_table("Differences on identical folds", caption, table)


def _accuracies(page: Results, analyses: Analyses) -> Iterator[Block]:
    """A chart for each metric and level of chance."""
    by_metric: dict[tuple[str, float | None], list[ForestRow]] = {}
    for results in analyses.values():
        for part in [] if results.n_trained_on else results.parts:
            metric, label = (
                part.headline_metric,
                ": ".join(filter(None, [results.title, part.label])),
            )
            by_metric.setdefault((metric, part.chance(metric)), []).extend(
                ForestRow(label, metrics[metric].value, metrics[metric].ci, SPLITS[split])
                for split, metrics in part.splits.items()
                if metric in metrics
            )
    with panels() as sheet:
        for (metric, chance), estimates in by_metric.items():
            charts.forest(sheet.add(0.8 * WHOLE), estimates, capital(metric_name(metric)), chance)
    if by_metric:
        yield sheet.figure("analyses", "Accuracy", "Bars are 95% intervals.")


def _against_k(page: Results, analyses: Analyses) -> Iterator[Block]:
    curves = {}
    for results in analyses.values():
        parts = results.parts
        if len(parts) == 1 and len(parts[0].classes) == 2 and results.find("table", suffix="topk"):
            table = results.table("topk")
            of_model = (table["model"] == parts[0].study.model) & (
                table["metric"] == "balanced_accuracy"
            )
            curve = interval_curve(table[of_model], "k")
            curves[results.title] = Curve(curve.x, curve.y)
    if len(curves) > 1:
        with panels() as sheet:
            panel = sheet.add(0.8 * WHOLE)
            charts.curves(panel, curves, "Features kept (k)", "Balanced accuracy", 0.5, log=True)
        caption = "Each analysis's page has the intervals."
        yield sheet.figure("top-k", "Accuracy against the number of features", caption)
