"""Whether one set of held-out scores is better than another for the same rows."""

from collections.abc import Sequence
from math import erfc
from typing import Any

import numpy as np

from bids_app.core.arrays import Array
from bids_app.core.samples import Target
from bids_app.validation.intervals import HeldOut, Z, resample, resampled_variance
from bids_app.validation.metrics import ranking_metric


def difference(
    target: Target,
    labels: Array,
    first: Sequence[HeldOut],
    second: Sequence[HeldOut],
    units: Array,
    inflation: float,
    seed: int,
) -> dict[str, Any]:
    """The first's AUC or r minus the second's: ``value``, ``ci`` and the two-sided ``p``.

    Both are measured on the same resamples of the units. ``inflation`` widens the variance for
    overlapping training sets, as in the intervals; folds and repeats never count as samples.
    """
    ours, theirs = (
        resample(
            target, labels, [HeldOut(one.scores, None) for one in repeats], {"unit": units}, seed
        )
        for repeats in (first, second)
    )
    gaps = ours[ranking_metric(target)] - theirs[ranking_metric(target)]
    value, n_units = float(gaps[:, 0].mean()), len(np.unique(units))
    error = np.sqrt(inflation * resampled_variance(gaps, n_units))
    if not np.isfinite(error):
        return {"value": value, "ci": None, "p": None}
    # Two perfect scores never differ in a resample, yet the next unit could part them.
    error = max(error, 1 / (Z * n_units))
    interval = [value - Z * error, value + Z * error]
    return {"value": value, "ci": interval, "p": erfc(abs(value) / error / 2**0.5)}
