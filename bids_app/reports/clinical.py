"""The figures for the clinic: sensitivity at a set specificity, and the decision curve."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from bids_app.analyses.clinical.decision import range_in_words
from bids_app.analyses.clinical.sections import AtSpecificity, DecisionCurve
from bids_app.reports import svg
from bids_app.reports.page import Block, Figure, Table
from bids_app.reports.performance import OPEN_PANELS
from bids_app.reports.plots import Chart, numbers
from bids_app.reports.svg import HALF
from bids_app.reports.tables import written_table
from bids_app.reports.wording import value_and_interval
from bids_app.reports.written import SPLITS, Results


def at_specificity(results: Results) -> Iterator[Block]:
    results.used.add(AtSpecificity.key)
    rows = [
        [
            ", ".join(filter(None, [part.label, SPLITS[split]])),
            f"{point.nominal:.0%}",
            *value_and_interval(point.sensitivity),
            *value_and_interval(point.specificity),
        ]
        for part in results.parts
        if (section := AtSpecificity.find(part.metrics))
        for split, points in section.splits.items()
        for point in points
    ]
    caption = (
        "Each model set its thresholds on its training subjects alone, so quote a sensitivity with "
        "the specificity that was reached. A threshold is left out if there were too few negatives."
    )
    header = ("", "set for", "sensitivity", "95% CI", "specificity reached", "95% CI")
    if rows:
        yield Table("Sensitivity at a set specificity", caption, header, rows, (False, *[True] * 5))


def _decision_chart(curve: pd.DataFrame, prevalence: float) -> Chart:
    # As is usual, the axis ends a little below zero: harm grows without bound.
    floor = -0.25 * prevalence
    last = curve["threshold"][curve["sensitivity"] > 0].max()
    shown = curve[curve["threshold"] <= np.nanmax([1.2 * last, 3 * prevalence])]
    x = shown["threshold"].to_numpy()
    chart = Chart(
        numbers("Threshold probability", [0], x, pad=0.02),
        numbers("Net benefit", [floor, prevalence], pad=0),
        HALF,
    )
    chart.band(x, *(shown[end].clip(floor, prevalence) for end in ("ci_low", "ci_high")))
    chart.line(x, shown["net_benefit"].clip(lower=floor), 0, "model", 2.2)
    leaves = min((prevalence - floor) / (1 - floor), x[-1])  # Where treating all meets the floor.
    risks = np.linspace(0, leaves, 30)
    chart.line(risks, (prevalence - risks) / (1 - risks), 1, "treat all")
    chart.level(0, "treat none")
    return chart


def decision_curve(results: Results) -> Iterator[Block]:
    table, drawings, verdicts = results.table("decision"), [], []
    results.used.add(DecisionCurve.key)
    for part in results.parts:
        if not (section := DecisionCurve.find(part.metrics)):
            continue
        rows = part.rows(table)
        for split, useful in section.beats_both.items():
            title = ", ".join(filter(None, [part.label, SPLITS[split]]))
            chart = _decision_chart(rows[rows["split"] == split], section.prevalence)
            drawings.append(chart.drawing(title))
            where = "the test set" if split == "test" else SPLITS[split]
            verdicts.append(f" In {where}, {range_in_words(useful)}.")
    caption = (
        "True positives per subject, less false positives weighted by the threshold's odds, at the "
        "given prevalence. The band is the 95% interval. The model beats both lines where the "
        "band clears them, if it is better than chance. Values below the axis are drawn on it."
    )
    caption += "".join(verdicts) if len(results.parts) == 1 else ""
    folded = len(results.parts) > OPEN_PANELS
    yield Figure("decision", "Decision curve", caption, svg.tiled(drawings), folded)
    yield written_table(results, "decision", "Net benefit at each threshold", folded=True)
