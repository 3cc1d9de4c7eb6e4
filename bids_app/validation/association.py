"""Tests of each feature's association with the labels."""

from dataclasses import dataclass

import numpy as np
from scipy.special import betaincc

from bids_app.core.arrays import Array, ratio
from bids_app.core.samples import Target
from bids_app.models.ranking import explained_shares, label_directions, orthonormal
from bids_app.validation.multiplicity import false_discovery_rates


@dataclass(frozen=True)
class Association:
    """For each feature, the statistic called ``name``, its two-sided p and its FDR-adjusted q.

    A constant feature is not tested: its statistic is zero, and p and q are one.
    """

    name: str
    statistic: Array
    p: Array
    q: Array


def associate(target: Target, features: Array, labels: Array, nuisance: Array) -> Association:
    """Student's t of a number or of the second class, or the F of more, given ``nuisance``.

    ``features`` is ``(rows, features)``, and ``nuisance`` ``(rows, k)`` includes a constant.
    """
    basis, singular, _ = np.linalg.svd(ratio(nuisance, np.abs(nuisance).max(axis=0)), False)
    basis = basis[:, singular > 1e-8 * singular[0]]
    coded = label_directions(target, labels[None])[0]
    directions = orthonormal(np.vstack([basis.T, coded]))[basis.shape[1] :]
    single = basis.astype(features.dtype)
    left = features - single @ (single.T @ features)
    squares, before = (np.einsum("ij,ij->j", values, values) for values in (left, features))
    tested, m = squares > 1e-10 * before, np.count_nonzero(directions.any(axis=1))
    freedom = len(labels) - basis.shape[1] - m
    name, p = "t" if len(directions) == 1 else "F", np.ones(len(tested))
    if not m or freedom < 1:
        return Association(name, np.zeros(len(p)), p, p)
    shares = tested * next(explained_shares(left, directions[None])).astype(float).clip(0, 1 - 1e-7)
    statistic = shares / (1 - shares) * freedom / m
    if name == "t":
        statistic = np.sqrt(statistic) * np.sign(directions[0].astype(left.dtype) @ left)
    p, q = betaincc(m / 2, freedom / 2, shares), p
    q[tested] = false_discovery_rates(p[tested])
    return Association(name, statistic, p, q)
