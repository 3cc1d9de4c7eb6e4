"""Intervals of a share of held-out successes, over the independent units."""

from dataclasses import replace

import numpy as np

from bids_app.core.arrays import Array
from bids_app.core.findings import Estimate
from bids_app.core.samples import Target
from bids_app.study.study import Study
from bids_app.validation.intervals import SHARED_TRAINING, bootstrap_estimate, resampling_weights


def estimate_shares(study: Study, split: str, rows: Array, hits: Array) -> list[Estimate]:
    """The mean of each of ``hits`` ``(shares, repeats, len(rows))``, with its 95% interval.

    ``rows`` index the split's rows. As for the other metrics, where the units are several
    subjects' runs the interval also spans that of resampling the subjects.
    """
    table = study.rows.iloc[study.rows_in(split)[rows]]
    inflation, seed = SHARED_TRAINING if split == "cv" else 1.0, study.design.plan.seed
    units, subjects = (table[name].to_numpy(str) for name in ("unit", "participant_id"))
    estimates = _over_units(study.target, hits, units, inflation, seed)
    if 1 < len(set(subjects)) < len(set(units)):
        wider = _over_units(study.target, hits, subjects, inflation, seed)
        return list(map(_spanning, estimates, wider))
    return estimates


def _over_units(
    target: Target, hits: Array, units: Array, inflation: float, seed: int
) -> list[Estimate]:
    weights = resampling_weights(units, seed)
    labels = np.zeros(len(units), dtype=int)  # An accuracy's interval does not depend on them.
    return [
        bootstrap_estimate("accuracy", shares, target, labels, units, inflation)
        for shares in hits @ weights.T / weights.sum(axis=1)
    ]


def _spanning(first: Estimate, second: Estimate) -> Estimate:
    if not (first.ci and second.ci):
        return first
    return replace(first, ci=(min(first.ci[0], second.ci[0]), max(first.ci[1], second.ci[1])))
