"""The sections of ``metrics.json`` with the figures for the clinic."""

from dataclasses import dataclass

from bids_app.core.findings import Estimate, MetricsSection


@dataclass(frozen=True)
class OperatingPoint:
    """The held-out rates at a threshold that was set for the ``nominal`` specificity."""

    nominal: float
    sensitivity: Estimate
    specificity: Estimate


@dataclass(frozen=True)
class AtSpecificity(MetricsSection):
    key = "at_specificity"
    cv: list[OperatingPoint] | None = None
    test: list[OperatingPoint] | None = None

    @property
    def splits(self) -> dict[str, list[OperatingPoint]]:
        splits = {"cv": self.cv, "test": self.test}
        return {name: points for name, points in splits.items() if points}


@dataclass(frozen=True)
class DecisionCurve(MetricsSection):
    """By split, the longest range of threshold probabilities in which the whole interval of the
    net benefit is above treating all and treating none. None if there is no such threshold, or if
    the model was not shown to be better than chance."""

    key = "decision"
    prevalence: float
    beats_both: dict[str, tuple[float, float] | None]
