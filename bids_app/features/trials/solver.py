"""Single-trial effects by least squares (Mumford et al. 2012)."""

import numpy as np

from bids_app.core.arrays import Array, dummies, encode_labels, one_hot
from bids_app.features.design import Design


def trial_filters(regressors: Array, trial_types: Array, nuisance: Design, method: str) -> Array:
    """The linear filters that estimate each trial's effect, for all voxels in one product.

    Parameters
    ----------
    regressors : ndarray of shape (volumes, trials)
    trial_types : ndarray of shape (trials,)
    nuisance : Design
    method : {"all", "separate"}
        "all" (LSA) fits all trials in one model. "separate" (LSS) fits each trial with one
        regressor for the other trials of each type.

    Returns
    -------
    filters : ndarray of shape (trials, volumes)
        NaN for a trial that is collinear with the rest of its model.
    """
    cleaned = nuisance.residuals(regressors)
    if method == "all":
        filters = np.linalg.pinv(cleaned, rcond=1e-7)
    else:
        codes = encode_labels(trial_types)
        sums = cleaned @ dummies(trial_types)
        filters = np.empty(cleaned.T.shape)
        for trial, column in enumerate(cleaned.T):
            model = np.column_stack([column, sums])
            model[:, 1 + codes[trial]] -= column
            filters[trial] = np.linalg.pinv(model, rcond=1e-7)[0]
    gains = np.einsum("kt,tk->k", filters, cleaned)
    filters[np.abs(gains - 1) > 1e-6] = np.nan
    return filters


def serial_dependence(labels: Array, series: Array, numeric: bool) -> float:
    """The lag-one autocovariance of labels, as a z score against shuffling within each series.

    ``series`` names each row's series. Within a series, rows are in order of time.
    """
    values = labels[:, None].astype(float) if numeric else one_hot(labels, labels.max() + 1)
    excess = variance = 0.0
    for name in np.unique(series):
        sequence = values[series == name]
        n = len(sequence)
        if n > 2:
            centred = sequence - sequence.mean(axis=0)
            scatter = centred.T @ centred
            excess += (centred[1:] * centred[:-1]).sum() + np.trace(scatter) / n
            variance += (scatter**2).sum() / n
    return excess / np.sqrt(variance) if variance else 0.0
