"""Connectome-based predictive modelling as a plain NumPy loop over the permutations."""

import numpy as np
from scipy.special import stdtrit


def plain(x, train, test, permuted_labels):
    """The whole fit for each permutation, as the published scripts do it."""
    return np.vstack([scores(x, train, test, labels[None]) for labels in permuted_labels])


def scores(x, train, test, permuted_labels, threshold=0.01):
    """Held-out predictions ``(permutations, test)``, less the training mean and in units of the
    training fit's spread. The edges are standardised once for all permutations."""
    known, new, dof = x[train], x[test], len(train) - 2
    centred = known - known.mean(axis=0)
    unit = centred / np.linalg.norm(centred, axis=0)
    t = stdtrit(dof, 1 - threshold / 2)
    critical, found = t / np.sqrt(t**2 + dof), []
    for labels in permuted_labels:
        y = labels - labels.mean()
        r = y @ unit / np.linalg.norm(y)
        masks = r > critical, r < -critical
        of_known, of_new = (
            np.column_stack([np.ones(len(rows)), *(rows[:, mask].sum(axis=1) for mask in masks)])
            for rows in (known, new)
        )
        line = np.linalg.lstsq(of_known, y)[0]
        found.append(of_new @ line / (of_known @ line).std())
    return np.array(found)
