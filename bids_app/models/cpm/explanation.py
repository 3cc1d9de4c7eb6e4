"""What CPM adds: each network's held-out performance, its edges, and how often they were chosen."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bids_app.analyses.outcome import StudyOutcome
from bids_app.core.arrays import Array
from bids_app.core.columns import Edges
from bids_app.core.errors import UsageError, counted
from bids_app.core.findings import Findings, Metrics, MetricsSection, ResultMap, ResultTable
from bids_app.core.samples import Block
from bids_app.models.cpm.learner import SINGLE_NETWORKS, contrasted_classes
from bids_app.reports.wording import METRICS, estimate
from bids_app.settings.model import Settings
from bids_app.validation.evaluation import evaluate_part, evaluate_test_set
from bids_app.validation.intervals import interval_columns
from bids_app.validation.metrics import ranking_metric

#: An edge is listed if the final model has it, or at least this share of the folds.
LISTED = 0.5
NETWORK = "positive: edges that rise with the number, or are higher in the class. negative: lower."


@dataclass(frozen=True)
class NetworkSize:
    """A network's edges in the final model, in an average fold and in every fold. With three
    classes or more, these are sums over the classes' networks."""

    edges: int
    mean_edges_in_folds: float
    edges_in_all_folds: int
    empty_folds: int


@dataclass(frozen=True)
class CpmNetworks(MetricsSection):
    """``shrinkage`` multiplies the final model's slopes, if it predicts a number."""

    key = "cpm"
    positive: NetworkSize
    negative: NetworkSize
    folds: int
    folds_without_edges: int
    shrinkage: float | None = None

    @property
    def sizes(self) -> dict[str, NetworkSize]:
        return {"positive": self.positive, "negative": self.negative}


@dataclass(frozen=True)
class _Selection:
    """Of one block and one contrast, by network and column: ``chosen`` ``(2, columns)`` flags the
    final model's edges, and ``frequency`` is the share of the folds that chose each."""

    name: str
    block: Block
    #: The columns that tell its rows of a table from those of other blocks and classes.
    labels: dict[str, str]
    chosen: Array
    frequency: Array


def refuse_top_k(settings: Settings) -> None:
    if settings.top_k:
        raise UsageError("--model cpm chooses its own edges. Give --cpm-threshold, not --top-k.")


def describe_networks(outcome: StudyOutcome) -> Findings:
    chosen, frequency, sizes = _count_choices(outcome)
    positive, negative = (
        NetworkSize(
            int(chosen[:, n].sum()),
            float(sizes[:, n].mean()),
            int((frequency[:, n] == 1).sum()),
            int((sizes[:, n] == 0).sum()),
        )
        for n in range(2)
    )
    empty, shrinkage = (
        int((~sizes.any(axis=1)).sum()),
        outcome.final.learner.params.get("shrinkage"),
    )
    section = CpmNetworks(positive, negative, len(sizes), empty, shrinkage)
    selections = list(_selections(outcome, chosen, frequency))
    performance = _performance(outcome, section)
    findings = Findings(section.as_metrics(), warnings=_warnings(outcome, section))
    findings.maps += [result for selection in selections for result in _maps(selection)]
    findings.tables["cpmNetworks"] = _performance_table(outcome, performance)
    findings.tables["cpmEdges"] = _edge_table(selections)
    if of_edges := [s for s in selections if isinstance(s.block.columns, Edges)]:
        findings.tables["cpmNodes"] = _node_table(of_edges)
    findings.summary += _sentences(outcome, section, performance)
    return findings


def _count_choices(outcome: StudyOutcome) -> tuple[Array, Array, Array]:
    """The final model's edges and their shares of the folds, both ``(contrasts, 2, features)``,
    and the sizes ``(folds, 2)`` of each fold's networks."""
    final, models = outcome.final.learner.details["networks"], outcome.cv.models
    chosen = np.zeros((len(final), outcome.prepared.n_features), dtype=bool)
    counts, sizes = np.zeros(chosen.shape), np.zeros((len(models), 2))
    for flags, edges in zip(chosen, final, strict=True):
        flags[edges] = True
    for size, model, numbers in zip(sizes, models, outcome.final_features(), strict=True):
        for network, edges in enumerate(model.learner.details["networks"]):
            matched = numbers[edges]
            counts[network, matched[matched >= 0]] += 1
            size[network % 2] += len(edges)
    shape = (-1, 2, chosen.shape[1])
    return chosen.reshape(shape), counts.reshape(shape) / len(models), sizes


def _selections(outcome: StudyOutcome, chosen: Array, frequency: Array) -> Iterator[_Selection]:
    prepared, classes = outcome.prepared, contrasted_classes(outcome.problem.target)
    for name, columns in prepared.by_block(np.arange(prepared.n_features)).items():
        for number, (flags, shares) in enumerate(zip(chosen, frequency, strict=True)):
            labels = {"features": name} if len(prepared.blocks) > 1 else {}
            labels |= {"class": classes[number]} if classes else {}
            title = f"{name} class {classes[number]}" if len(classes) > 1 else name
            block = prepared.blocks[name]
            yield _Selection(title, block, labels, flags[:, columns], shares[:, columns])


def _performance(outcome: StudyOutcome, section: CpmNetworks) -> dict[tuple[str, str], Metrics]:
    """The held-out metrics by split and network. A network without any edge has none."""
    problem, found = outcome.problem, {}
    for name, size in section.sizes.items():
        if size.empty_folds < section.folds:
            found["cv", name] = evaluate_part(problem, outcome.cv, name).metrics
    found["cv", "combined"] = outcome.cv.metrics
    if outcome.test:
        tested, parts = outcome.test_problem, outcome.test.predictions[0].parts
        for name in (name for name, size in section.sizes.items() if size.edges):
            found["test", name] = evaluate_test_set(tested, parts[name], problem.labels, 0).metrics
        found["test", "combined"] = outcome.test.metrics
    return found


def _sentences(
    outcome: StudyOutcome, section: CpmNetworks, performance: dict[tuple[str, str], Metrics]
) -> Iterator[str]:
    metric = outcome.headline.metrics["cv"]
    for name, size in section.sizes.items():
        sentence = f"The {name} network has {counted(size.edges, 'edge')} in the final model"
        if size.empty_folds:
            sentence += f", and none in {size.empty_folds} of {section.folds} folds."
        else:
            sentence += f", and {size.edges_in_all_folds} that every fold chose."
        if metrics := performance.get(("cv", name)):
            shown = metric if metric in metrics else ranking_metric(outcome.problem.target)
            sentence += f" Alone, cross-validated: {METRICS[shown]} {estimate(metrics[shown])}."
        yield sentence
    if section.shrinkage and section.shrinkage < 1 and any(s.edges for s in section.sizes.values()):
        yield (
            f"The final model's slopes were multiplied by {section.shrinkage:.2f}, to allow for "
            "the edges that chance selects."
        )


def _performance_table(
    outcome: StudyOutcome, performance: dict[tuple[str, str], Metrics]
) -> ResultTable:
    numeric = outcome.problem.target.numeric
    names = ("r", "within_site_r", "r2") if numeric else ("auc", "within_site_auc")
    rows = [
        {"split": split, "network": network, "metric": name, "value": metrics[name].value}
        | interval_columns(metrics[name])
        for (split, network), metrics in performance.items()
        for name in (*names, "mae" if numeric else "balanced_accuracy")
        if name in metrics
    ]
    return ResultTable(
        rows,
        "Held-out performance of each network alone, and of both. The combined model is the one "
        "that is tested and saved; the best of the three would be chosen with hindsight.",
        {
            "network": NETWORK,
            "ci_low": "The 95% interval's lower end.",
            "ci_high": "Its upper end.",
        },
    )


def _edge_table(selections: list[_Selection]) -> ResultTable:
    parts = []
    for selection in selections:
        network, column = np.nonzero(selection.chosen | (selection.frequency >= LISTED))
        if isinstance(columns := selection.block.columns, Edges):
            first, second = (np.array(columns.regions)[ends[column]] for ends in columns.pairs)
            names = {"region_1": first, "region_2": second}
        else:
            names = {"feature": np.array([columns.name(c) for c in column.tolist()], dtype=str)}
        rows = {
            **selection.labels,
            "network": np.array(list(SINGLE_NETWORKS))[network],
            **names,
            "selected": selection.frequency[network, column],
            "in_final_model": selection.chosen[network, column].astype(int),
        }
        parts.append(pd.DataFrame(rows))
    return ResultTable(
        pd.concat(parts).sort_values("selected", ascending=False, kind="stable"),
        f"The edges of the final model, and any others that {LISTED:.0%} of the folds chose. Folds "
        "share most of their subjects, so even on noise some edges are chosen by all.",
        {
            "network": NETWORK,
            "selected": "The share of the folds that put the edge in this network.",
            "in_final_model": "1 if the model of all training subjects has it.",
        },
    )


def _node_table(selections: list[_Selection]) -> ResultTable:
    parts = []
    for selection in selections:
        edges = selection.block.columns
        assert isinstance(edges, Edges)
        degrees = {
            f"{name}_degree": edges.square(flags).sum(axis=0).astype(int)
            for name, flags in zip(SINGLE_NETWORKS, selection.chosen, strict=True)
        }
        rows = pd.DataFrame({**selection.labels, "region": edges.regions, **degrees})
        parts.append(rows.iloc[np.argsort(-np.sum([*degrees.values()], axis=0), kind="stable")])
    return ResultTable(
        pd.concat(parts), "How many edges each region has in the final model's two networks."
    )


def _maps(selection: _Selection) -> Iterator[ResultMap]:
    name, columns = selection.name, selection.block.columns
    for network, flags in zip(SINGLE_NETWORKS, selection.chosen, strict=True):
        meaning = f"1 in the final model's {network} network, and 0 elsewhere."
        yield ResultMap(f"{network}Network", name, flags.astype(float), columns, meaning)
    meaning = (
        "The share of the folds that chose it for the positive network, less the share that "
        "chose it for the negative one."
    )
    yield ResultMap("selection", name, np.subtract(*selection.frequency), columns, meaning)


def _warnings(outcome: StudyOutcome, section: CpmNetworks) -> list[str]:
    guess = "the training mean" if outcome.problem.target.numeric else "a score of zero"
    guess = "the table's prediction alone" if outcome.settings.predictors else guess
    warnings = []
    if section.folds_without_edges:
        warnings.append(
            f"No edge passed --cpm-threshold in {section.folds_without_edges} of {section.folds} "
            f"folds. Their held-out subjects were given {guess}, and count in the result."
        )
    if not section.positive.edges + section.negative.edges:
        warnings.append(f"The final model has no edge, and gives everybody {guess}.")
    return warnings
