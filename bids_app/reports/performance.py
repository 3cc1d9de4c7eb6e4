"""How well the held-out samples were predicted."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from bids_app.analyses.findings import Prevalence
from bids_app.analyses.group_comparison import GroupComparison
from bids_app.core.arrays import Array
from bids_app.reports import plots, svg
from bids_app.reports.page import Block, Figure, Table
from bids_app.reports.plots import Chart, categories, numbers
from bids_app.reports.svg import BLUES, HALF, INK, THIRD, Scale
from bids_app.reports.tables import frame_table, written_table
from bids_app.reports.wording import (
    capital,
    fixed,
    is_known,
    metric_name,
    number,
    p_clause,
    p_value,
    value_and_interval,
)
from bids_app.reports.written import SPLITS, Part, Results

#: With more parts than this, their panels start folded.
OPEN_PANELS = 3
#: The columns that tell one sample from another.
SAMPLE_KEYS = (
    *("participant_id", "split", "group", "groups", "session", "scan", "run", "trial"),
    *("condition", "observed"),
)


def mean_roc(positive: Array, scores: Array, repeats: Array) -> tuple[Array, Array]:
    """False and true positive rates, averaged over repeats, so that the area is the mean AUC."""
    curves = []
    for repeat in np.unique(repeats):
        in_repeat = repeats == repeat
        ranks = np.unique(-scores[in_repeat], return_inverse=True)[1]
        counts = [
            np.r_[0, np.bincount(ranks, side).cumsum()]
            for side in (~positive[in_repeat], positive[in_repeat])
        ]
        curves.append([count / count[-1] for count in counts])
    knots = np.unique(np.concatenate([false for false, _ in curves]))
    # Just before and just after each knot, where a curve may jump.
    places = (knots[:, None] + [-1e-9, 1e-9]).ravel()
    return places.clip(0, 1), np.mean([np.interp(places, *curve) for curve in curves], axis=0)


def calibration_bins(
    positive: Array, probabilities: Array, prior: float, count: int
) -> tuple[Array, Array]:
    """Mean probability and share of positives in bins of equal size.

    The classes are weighted to the ``prior`` that the probabilities assume.
    """
    weights = np.where(positive, prior / positive.mean(), (1 - prior) / (1 - positive.mean()))
    edges = np.quantile(probabilities, np.linspace(0, 1, count + 1)[1:-1])
    bins = np.unique(np.searchsorted(edges, probabilities), return_inverse=True)[1]
    total = np.bincount(bins, weights)
    predicted, observed = (
        np.bincount(bins, weights * values) for values in (probabilities, positive)
    )
    return predicted / total, observed / total


def _panels(
    results: Results,
    suffix: str,
    draw: Callable[[Part, pd.DataFrame], Iterator[tuple[str, Chart]]],
    name: str,
    title: str,
    caption: str,
) -> Iterator[Block]:
    """One figure with the charts that ``draw`` makes of each part's rows of a table."""
    parts, table = results.parts, results.table(suffix)
    drawings = [
        chart.drawing(", ".join(filter(None, [part.label, heading])))
        for part in parts
        for heading, chart in draw(part, part.rows(table))
    ]
    if drawings:
        yield Figure(name, title, caption, svg.tiled(drawings), len(parts) > OPEN_PANELS)


def _splits(part: Part, rows: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """Each split's rows, with its name if there is another to tell it from."""
    for split in part.splits:
        yield SPLITS[split] if len(part.splits) > 1 else "", rows[rows["split"] == split]


def metrics_table(results: Results) -> Iterator[Block]:
    parts = results.parts
    for part in parts if len(parts) == 1 else ():
        for split, metrics in part.splits.items():
            tested = part.headline_metric if part.headline_metric in metrics else part.main_metric
            rows = [
                [
                    capital(metric_name(name)),
                    *value_and_interval(metric),
                    p_value(metric.p) if name == tested else "",
                ]
                for name, metric in metrics.items()
            ]
            caption = "Intervals are over the independent units. One permutation test serves all."
            header, numeric = ("", "value", "95% CI", "p"), (False, True, True, True)
            yield Table(capital(SPLITS[split]), caption, header, rows, numeric)


def _unit_square(x_title: str, y_title: str, diagonal: str) -> Chart:
    chart = Chart(numbers(x_title, [0, 1], pad=0.02), numbers(y_title, [0, 1], pad=0.02))
    chart.guide([0, 1], [0, 1], diagonal)
    return chart


def _roc(part: Part, rows: pd.DataFrame) -> Iterator[tuple[str, Chart]]:
    titles = "False positive rate (1 - specificity)", "True positive rate (sensitivity)", ""
    if len(part.classes) == 2:
        chart = _unit_square(*titles)
        for series, (split, metrics) in enumerate(part.splits.items()):
            label = f"{SPLITS[split]}, AUC {fixed(metrics['auc'].value)}"
            _add_roc(chart, rows[rows["split"] == split], part.classes[1], "score", series, label)
        yield "", chart
    elif part.classes and f"probability_{part.classes[0]}" in rows:
        for title, of_split in _splits(part, rows):
            chart = _unit_square(*titles)
            for series, name in enumerate(part.classes):
                _add_roc(chart, of_split, name, f"probability_{name}", series, name)
            yield title, chart


def _add_roc(
    chart: Chart, rows: pd.DataFrame, name: str, column: str, series: int, label: str
) -> None:
    positive = (rows["observed"] == name).to_numpy()
    if 0 < positive.sum() < len(positive):
        curve = mean_roc(positive, rows[column].to_numpy(), rows["repeat"].to_numpy())
        chart.line(*curve, series, label, 2.2)


def roc_curves(results: Results) -> Iterator[Block]:
    caption = "Averaged over repeats; with several classes, each against the rest. The diagonal is "
    return _panels(results, "predictions", _roc, "roc", "ROC curve", caption + "chance.")


def _calibration(part: Part, rows: pd.DataFrame) -> Iterator[tuple[str, Chart]]:
    columns = {name: f"probability_{name}" for name in part.classes}
    columns = {part.classes[1]: "probability"} if len(columns) == 2 else columns
    if not columns or not set(columns.values()) <= set(rows.columns):
        return
    prevalence = Prevalence.find(part.metrics)
    priors = prevalence.priors if prevalence else {}
    x_title = f"Predicted probability of {part.classes[1]}" if len(columns) == 1 else "Probability"
    chart = _unit_square(x_title, "Observed share", "perfect")
    drawn = [
        (", ".join(filter(None, [name if len(columns) > 1 else "", title])), name, of_split)
        for title, of_split in _splits(part, rows)
        for name in columns
    ]
    for series, (label, name, of_split) in enumerate(drawn):
        positive = (of_split["observed"] == name).to_numpy()
        if 0 < positive.sum() < len(positive):
            fewest = min(positive.sum(), (~positive).sum()) / of_split["repeat"].max()
            count = int(np.clip(fewest // 4, 2, 10))
            prior = priors.get(name, 1 / len(part.classes))
            bins = calibration_bins(positive, of_split[columns[name]].to_numpy(), prior, count)
            chart.line(*bins, series, label)
            chart.points(*bins, series, label)
    yield "", chart


def calibration(results: Results) -> Iterator[Block]:
    caption = "Bins of equal size, with the classes weighted to the priors that the model assumes."
    return _panels(results, "predictions", _calibration, "calibration", "Calibration", caption)


def _confusion(part: Part, rows: pd.DataFrame) -> Iterator[tuple[str, Chart]]:
    classes, scale = part.classes, Scale(BLUES, 0, 1)
    for title, of_split in _splits(part, rows):
        counts = of_split[[f"predicted_{name}" for name in classes]].to_numpy(float)
        x, y = categories(classes, "Predicted"), categories(classes, "Observed", downward=True)
        few = len(classes) <= 4
        chart = Chart(x, y, THIRD if few else HALF, 200 if few else 34 * len(classes))
        for (row, column), count in np.ndenumerate(counts):
            share = count / (counts[row].sum() or 1)
            corners = [column - 0.49], [row - 0.49], [column + 0.49], [row + 0.49]
            chart.boxes(*corners, scale.colour(share))
            words = number(float(count)) + (f" ({share:.0%})" if len(classes) <= 3 else "")
            chart.write(column, row, words, fill="#fff" if share > 0.6 else INK)
        yield title, chart


def confusion(results: Results) -> Iterator[Block]:
    caption = "Samples, averaged over repeats. Colour shows the share of each observed class."
    return _panels(results, "confusion", _confusion, "confusion", "Confusion table", caption)


def _null(part: Part, rows: pd.DataFrame) -> Iterator[tuple[str, Chart]]:
    metric = part.headline_metric if part.headline_metric in rows else part.main_metric
    values = rows[metric].to_numpy(float)
    if np.isfinite(values[1:]).any():
        title = capital(metric_name(metric))
        yield "", plots.null_histogram(values[1:], values[0], title)


def null_distribution(results: Results) -> Iterator[Block]:
    caption = "What the whole cross-validation scores when the labels are shuffled."
    plans = [part.performance.validation for part in results.parts]
    if any(plan and plan.sequential and plan.repeats > 1 for plan in plans):
        caption += " This model permutes the first repeat only, and is compared with that repeat."
    return _panels(results, "null", _null, "null", "Null distribution", caption)


def by_sample(rows: pd.DataFrame) -> pd.DataFrame:
    """Each sample's numbers, averaged over the repeats."""
    keys = [name for name in SAMPLE_KEYS if name in rows]
    numeric = rows.drop(columns=["repeat", "fold", *keys]).select_dtypes("number").columns
    return rows.groupby(keys, dropna=False, sort=False)[list(numeric)].mean().reset_index()


def _scores(part: Part, rows: pd.DataFrame) -> Iterator[tuple[str, Chart]]:
    classes, name = part.classes, part.study.target.name
    if not classes:
        means = by_sample(rows.astype({"observed": float, "predicted": float}))
        for title, of_split in _splits(part, means):
            points = {"": (of_split["observed"], of_split["predicted"])}
            yield title, plots.scatter(points, f"Observed {name}", f"Predicted {name}")
        return
    for title, of_split in _splits(part, by_sample(rows)):
        members = {label: of_split[of_split["observed"] == label] for label in classes}
        names = {label: of_class["participant_id"].tolist() for label, of_class in members.items()}
        if len(classes) == 2:
            values = {label: of_class["score"] for label, of_class in members.items()}
            chart = plots.strips(values, f"Score for {classes[1]}", names, reach=[0])
            chart.level(0, "decision boundary")
            yield title, chart
        elif f"probability_{classes[0]}" in of_split:
            values = {
                label: of_class[f"probability_{label}"] for label, of_class in members.items()
            }
            width = THIRD if len(classes) <= 4 else HALF
            chart = plots.strips(values, "Probability of the true class", names, width, [0, 1])
            chart.level(1 / len(classes), "chance")
            yield title, chart


def scores(results: Results) -> Iterator[Block]:
    caption = "A point for each sample, averaged over repeats."
    return _panels(results, "predictions", _scores, "scores", "Held-out predictions", caption)


def sample_table(results: Results) -> Iterator[Block]:
    rows = results.table("predictions")
    if all(part.classes for part in results.parts):
        rows = rows.assign(correct=(rows["observed"] == rows["predicted"]).astype(float))
    else:
        rows = rows.astype({"observed": float, "predicted": float})
    caption = "Averaged over repeats. Click a heading to sort."
    yield frame_table("Each sample's prediction", caption, by_sample(rows), folded=True)


def accuracy_of_parts(results: Results) -> Iterator[Block]:
    if len(parts := results.parts) < 2:
        return
    metric = parts[0].main_metric
    estimates = [
        plots.ForestRow(part.label, metrics[metric].value, metrics[metric].ci, SPLITS[split])
        for part in parts
        for split, metrics in part.splits.items()
    ]
    chart = plots.forest(estimates, capital(metric_name(metric)), parts[0].chance(metric))
    yield Figure("accuracy", "Accuracy", "Bars are 95% intervals.", chart.drawing())


def probabilities_by_group(results: Results) -> Iterator[Block]:
    tests = results.section(GroupComparison).conditions
    samples = by_sample(results.table("predictions"))
    samples = samples[samples["split"] == "cv"]
    panels = []
    for condition, test in tests.items():
        of_condition = samples[samples["observed"] == condition]
        means = of_condition.groupby(["group", "participant_id"])["probability_observed"].mean()
        values = {name: means[name] for name in test.means}
        names = {name: of_group.index.tolist() for name, of_group in values.items()}
        chart = plots.strips(values, "Probability of the true condition", names, reach=[0, 1])
        chart.level(1 / len(tests), "chance")
        p = test.p_corrected
        panels.append(chart.drawing(f"{condition}: {p_clause(p)}" if is_known(p) else condition))
    caption = (
        "A point for each held-out subject, over the quartiles and the median. p compares the "
        "groups by permuting subjects and refitting, and is corrected over the conditions."
    )
    yield Figure("probabilities", "Predictive probabilities by group", caption, svg.tiled(panels))


def group_comparison(results: Results) -> Iterator[Block]:
    table = written_table(results, "comparison", "Comparison of the groups")
    caution = " Report p. The classical tests are not valid here: they reject far too often."
    yield replace(table, caption=table.caption + caution)
