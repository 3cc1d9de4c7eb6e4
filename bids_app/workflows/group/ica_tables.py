"""The tables that describe a group ICA."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bids_app.core.columns import Edges
from bids_app.core.findings import ResultTable
from bids_app.core.learning import Fitted
from bids_app.core.samples import Block
from bids_app.features.ica import BETWEEN

#: ICASSO's usual bound for a component that can be relied on.
STABLE = 0.8
COMPONENT_COLUMNS = {
    "component": "Its name; the number is its volume in the components image.",
    "network": "The network of Seitzman et al. 2020 that it overlaps best.",
    "label": "signal or noise. Edit a copy, and give that as --ica-labels.",
    "automatic": "The label that the rules gave.",
    "reason": "Why the rules call it noise.",
    "stability": "ICASSO's index Iq: near 1 if every restart finds it.",
    "variance": "Its share of the variance of all components.",
    "grey": "The share of its thresholded map in grey matter.",
    "white": "The share in white matter.",
    "csf": "The share in fluid, or outside the brain.",
    "edge": "0 if the mask's edge has no more than its share of the map, 1 if it has all.",
    "kurtosis": "The map's excess kurtosis: 0 for Gaussian noise, high for a focal map.",
    "high_frequency": "Its median frequency, from 0 at 0.01 Hz to 1 at the Nyquist frequency.",
    "motion": "Its largest absolute correlation with a motion parameter or its difference.",
    "task": "The share of its time course that the conditions explain, beyond chance.",
    "folds": "The share of cross-validation folds that have a matching component.",
}


def components(table: pd.DataFrame) -> ResultTable:
    meaning = "The components. Temporal measures are medians over the training runs."
    return ResultTable(table[list(COMPONENT_COLUMNS)], meaning, COMPONENT_COLUMNS)


def _variables(block: Block) -> pd.DataFrame:
    columns, values = block.columns, block.values
    if isinstance(columns, Edges):
        names = [
            " - ".join(columns.regions[n] for n in pair)
            for pair in zip(*columns.pairs, strict=True)
        ]
        return pd.DataFrame(values[:, columns.pairs[0], columns.pairs[1]], columns=names)
    return pd.DataFrame(values, columns=[columns.name(n) for n in range(len(columns))])


def features(rows: pd.DataFrame, block: Block) -> ResultTable:
    meaning = (
        "Each sample's betas, or correlations, under the final components. Those components saw "
        "every cv row, so a model that is cross-validated on this table is not nested."
    )
    return ResultTable(pd.concat([rows, _variables(block)], axis=1), meaning)


def betas(rows: pd.DataFrame, block: Block) -> ResultTable:
    """Each group's mean response of each component to each condition."""
    about = rows.filter(["group", "condition"]).reset_index(drop=True)
    long = pd.concat([about, _variables(block)], axis=1).melt(list(about))
    long["component"] = long["variable"]
    if "condition" not in about:
        long[["component", "condition"]] = long["variable"].str.rpartition(BETWEEN)[[0, 2]]
    keys = ["variable", "component", "condition"]
    grouped = long.astype({"value": float}).groupby([*keys, "group"], observed=True)["value"]
    table = grouped.agg(n="count", mean="mean", sem="sem").reset_index()
    by_variable = table.groupby(keys)
    first = by_variable[["mean", "sem"]].transform("first", skipna=False)
    difference = (table["mean"] - first["mean"]).where(by_variable.cumcount() > 0)
    table["difference"] = difference
    table["direction"] = np.sign(difference).map({1: "higher", -1: "lower"})
    table["t"] = difference / np.hypot(table["sem"], first["sem"])
    meanings = {
        "sem": "The standard error of the mean.",
        "difference": "This group's mean minus the first group's.",
        "t": "Welch's t of that difference. It describes, and is not corrected for selection.",
        "selected": "Whether the final model uses the variable.",
    }
    return ResultTable(table, "Mean betas of the training samples.", meanings)


def orders(fits: Sequence[Fitted]) -> ResultTable:
    rows = [
        {
            "components": len(stability := fit.details["table"]["stability"]),
            "mean_stability": stability.mean(),
            "min_stability": stability.min(),
            "stable": int((stability >= STABLE).sum()),
            "r_index": fit.details["r_index"],
            "signal": fit.details["table"]["label"].count("signal"),
        }
        for fit in fits
    ]
    meanings = {
        "stable": f"Components with a stability of at least {STABLE}.",
        "r_index": "Scatter within ICASSO's clusters over that between them. Lower is better.",
        "signal": "Components that are labelled signal.",
    }
    table = pd.DataFrame(rows).sort_values("components")
    return ResultTable(table, "The ICA of the training runs at several model orders.", meanings)
