"""The validated predictions that an analysis holds: one, or one for each group or test."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from bids_app.core.arrays import Array

SPLITS = {"cv": "cross-validation", "test": "test set"}


@dataclass(frozen=True)
class Part:
    """``where`` picks its rows from the analysis's tables, by column and value."""

    label: str
    metrics: Mapping[str, Any]
    where: Mapping[str, str] = field(default_factory=dict)

    @property
    def classes(self) -> list[str]:
        return self.metrics["target"]["classes"]

    @property
    def splits(self) -> dict[str, Mapping[str, Any]]:
        """The metrics of cross-validation and of the test set, where there are any."""
        return {split: self.metrics[split] for split in SPLITS if self.metrics.get(split)}

    @property
    def headline(self) -> str:
        return self.metrics.get("headline", "cv")

    @property
    def main_metric(self) -> str:
        return "balanced_accuracy" if self.classes else "r"

    def chance(self, metric: str) -> float | None:
        if metric == "balanced_accuracy":
            return 1 / len(self.classes)
        return {"auc": 0.5, "r": 0.0, "r2": 0.0}.get(metric.removeprefix("within_site_"))

    def rows(self, table: pd.DataFrame) -> pd.DataFrame:
        for column, value in self.where.items():
            table = table[table[column] == value]
        return table


def parts_of(metrics: Mapping[str, Any]) -> list[Part]:
    if "groups" in metrics:
        return [Part(name, own, {"group": name}) for name, own in metrics["groups"].items()]
    if "tests" in metrics:
        return [_pairwise(own) for own in metrics["tests"]]
    return [Part("", metrics)] if metrics.keys() & SPLITS.keys() and "target" in metrics else []


def _pairwise(metrics: Mapping[str, Any]) -> Part:
    where = {"groups": " vs ".join(metrics["classes"]), "condition": metrics["condition"]}
    where = {column: value for column, value in where.items() if value}
    return Part(", ".join(where.values()), metrics, where)


def mean_roc(positive: Array, scores: Array, repeats: Array) -> tuple[Array, Array]:
    """False and true positive rates, averaged over repeats, so that the area is the mean AUC."""
    curves = []
    for repeat in np.unique(repeats):
        own = repeats == repeat
        ranks = np.unique(-scores[own], return_inverse=True)[1]
        counts = [
            np.r_[0, np.bincount(ranks, side).cumsum()] for side in (~positive[own], positive[own])
        ]
        curves.append([count / count[-1] for count in counts])
    knots = np.unique(np.concatenate([false for false, _ in curves]))
    # Just before and just after each knot, where a curve may jump.
    places = (knots[:, None] + [-1e-9, 1e-9]).ravel()
    return places.clip(0, 1), np.mean([np.interp(places, *curve) for curve in curves], axis=0)


def calibration_bins(
    positive: Array, probabilities: Array, prior: float, count: int
) -> tuple[Array, Array]:
    """Mean probability and share of positives in bins of equal size, with the classes weighted
    to the ``prior`` that the probabilities assume."""
    weights = np.where(positive, prior / positive.mean(), (1 - prior) / (1 - positive.mean()))
    edges = np.quantile(probabilities, np.linspace(0, 1, count + 1)[1:-1])
    bins = np.unique(np.searchsorted(edges, probabilities), return_inverse=True)[1]
    total = np.bincount(bins, weights)
    return np.bincount(bins, weights * probabilities) / total, np.bincount(
        bins, weights * positive
    ) / total
