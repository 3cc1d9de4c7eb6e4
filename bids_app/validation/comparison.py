"""Whether one set of held-out scores is better than another for the same rows."""

from collections.abc import Sequence
from math import erfc
from typing import Any

import numpy as np

from bids_app.core.arrays import Array
from bids_app.core.samples import Target
from bids_app.validation.intervals import HeldOut, Z, resample, summarise
from bids_app.validation.metrics import ranking_metric

#: The normal approximation says nothing about smaller ones.
SMALLEST_P = 1e-6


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

    Each has its usual interval, which ``inflation`` widens for overlapping training sets. The two
    are combined by their correlation over the same resamples of the units (Zou and Donner, 2008),
    which stays sound near a perfect score. Folds and repeats never count as samples.
    """
    name, values, reaches, deviations = ranking_metric(target), [], [], []
    for repeats in (first, second):
        bare = [HeldOut(one.scores, None) for one in repeats]
        resampled = resample(target, labels, bare, {"unit": units}, seed)[name]
        metric = summarise(name, resampled, target, labels, units, inflation)
        if metric["ci"] is None:
            return {"value": np.nan, "ci": None, "p": None}
        guesses = not any(one.scores.any() for one in repeats)  # Exactly at chance.
        values.append(metric["value"])
        reaches.append(np.abs(np.array(metric["ci"]) - metric["value"]) * (not guesses))
        known = resampled[:, 1:][:, np.isfinite(resampled[0, 1:])]
        deviations.append(known - known.mean(axis=1, keepdims=True))
    spread = np.sqrt(np.mean(deviations[0] ** 2) * np.mean(deviations[1] ** 2))
    correlation = np.mean(deviations[0] * deviations[1]) / spread if spread > 1e-12 else 0.0
    ours, theirs, value = reaches[0], reaches[1][::-1], values[0] - values[1]
    below, above = np.sqrt((ours**2 + theirs**2 - 2 * correlation * ours * theirs).clip(1e-12))
    z = Z * abs(value) / (below if value > 0 else above)
    interval = [float(value - below), float(value + above)]
    return {"value": value, "ci": interval, "p": max(erfc(z / 2**0.5), SMALLEST_P)}
