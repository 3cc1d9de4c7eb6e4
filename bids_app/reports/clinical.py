"""The figures for the clinic: sensitivity at a set specificity, and the decision curve."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from bids_app.analyses.clinical.decision import DecisionCurve, range_in_words
from bids_app.analyses.clinical.rates import AtSpecificity
from bids_app.reports import charts
from bids_app.reports.charts import Curve
from bids_app.reports.figure import HALF
from bids_app.reports.page import Block, Table
from bids_app.reports.panels import Panel, panels
from bids_app.reports.performance import OPEN_PANELS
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


def _decision_chart(panel: Panel, curve: pd.DataFrame, prevalence: float) -> None:
    last = curve["threshold"][curve["sensitivity"] > 0].max()
    shown = curve[curve["threshold"] <= np.nanmax([1.2 * last, 3 * prevalence])]
    x, titles = shown["threshold"].to_numpy(), ("Threshold probability", "Net benefit")
    model = Curve(x, shown["net_benefit"], shown["ci_low"], shown["ci_high"])
    charts.curve(panel, model, *titles, 0, "model")
    risks = np.r_[0, x]
    charts.curve(panel, Curve(risks, (prevalence - risks) / (1 - risks)), *titles, 1, "treat all")
    charts.guide(panel, "treat none", y=0)
    # As is usual, the axis ends a little below zero: harm grows without bound.
    panel.axes.set(xlim=(0, 1.02 * x[-1]), ylim=(-0.25 * prevalence, 1.04 * prevalence))


def decision_curve(results: Results) -> Iterator[Block]:
    table, verdicts = results.table("decision"), []
    results.used.add(DecisionCurve.key)
    with panels() as sheet:
        for part in results.parts:
            if not (section := DecisionCurve.find(part.metrics)):
                continue
            rows = part.rows(table)
            for split, useful in section.beats_both.items():
                panel = sheet.add(HALF, title=", ".join(filter(None, [part.label, SPLITS[split]])))
                _decision_chart(panel, rows[rows["split"] == split], section.prevalence)
                where = "the test set" if split == "test" else SPLITS[split]
                verdicts.append(f" In {where}, {range_in_words(useful)}.")
    caption = (
        "True positives per subject, less false positives weighted by the threshold's odds, at the "
        "given prevalence. The band is the 95% interval. The model beats both lines where the "
        "band clears them, if it is better than chance. Lower values are cut off."
    )
    caption += "".join(verdicts) if len(results.parts) == 1 else ""
    folded = len(results.parts) > OPEN_PANELS
    yield sheet.figure("decision", "Decision curve", caption, folded)
    yield written_table(results, "decision", "Net benefit at each threshold", folded=True)
