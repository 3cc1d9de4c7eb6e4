"""Probabilities for a population in which the classes are not equally common."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bids_app.core.arrays import Array, ratio
from bids_app.core.errors import UsageError, listing
from bids_app.core.findings import Findings
from bids_app.core.samples import Target
from bids_app.reports.wording import estimate
from bids_app.settings.model import Settings


def priors(settings: Settings, target: Target) -> Array | None:
    """Each class's share by ``--prevalence``, if it is given."""
    if not (shares := settings.prevalence):
        return None
    if target.numeric:
        raise UsageError(f"--prevalence is for classes, and '{target.name}' is a number.")
    if len(shares) == 1:
        shares = (1 - shares[0], shares[0])
    if len(shares) != target.n_scores or abs(sum(shares) - 1) > 0.02:
        raise UsageError(
            f"--prevalence needs shares that add up to 1 for {listing(target.classes)}, in that "
            "order. Of two classes, the second's is enough."
        )
    return np.array(shares) / sum(shares)


def at_prevalence(probabilities: Array, settings: Settings, target: Target) -> Array:
    """Probabilities ``(rows, classes)`` at equal priors, moved by Bayes' rule."""
    if (shares := priors(settings, target)) is None:
        return probabilities
    return probabilities * shares / (probabilities @ shares)[:, None]


def describe_prevalence(settings: Settings, target: Target, metrics: Mapping[str, Any]) -> Findings:
    if (shares := priors(settings, target)) is None:
        return Findings()
    about: dict[str, Any] = {"priors": dict(zip(target.classes, shares.tolist(), strict=True))}
    findings = Findings({"prevalence": about})
    if "sensitivity" in metrics:
        negative, positive = _predictive_values(shares, metrics)
        about |= {"positive_predictive_value": positive, "negative_predictive_value": negative}
        findings.summary.append(
            f"At a prevalence of {100 * shares[1]:.3g}%: positive predictive value "
            f"{estimate(positive)}, negative {estimate(negative)}."
        )
    return findings


def _predictive_values(shares: Array, metrics: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The negative and the positive one. Each rises with both specificity and sensitivity, so
    the ends of their intervals give one that errs wide."""
    rates = (metrics[name] for name in ("specificity", "sensitivity"))
    right = np.array([[one["value"], *(one["ci"] or [np.nan] * 2)] for one in rates])
    hits, misses = shares[:, None] * right, shares[:, None] * (1 - right)
    return [
        {"value": value, "ci": ends if np.isfinite(ends).all() else None}
        for value, *ends in ratio(hits, hits + misses[::-1], np.nan).tolist()
    ]
