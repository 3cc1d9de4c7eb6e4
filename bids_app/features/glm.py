"""The voxel-wise general linear model, with white or AR(1) noise."""

from collections.abc import Sequence

import numpy as np

from bids_app.core.arrays import Array, chunks, ratio
from bids_app.features.design import Design

RHO_STEPS = 100


def fit_glm(
    series: Array, design: Design, contrasts: Array, noise_model: str = "ar1"
) -> tuple[Array, Array]:
    """Effects and their variances, each float32 ``(contrasts, voxels)``.

    ``series`` is centred ``(volumes, voxels)``; ``contrasts`` is ``(contrasts, conditions)``.
    The AR(1) fit is generalised least squares at each voxel's lag-one residual autocorrelation,
    rounded to 0.01, with the noise starting from rest as in nilearn. The precision matrix is
    tridiagonal, so the fit needs only a few projections of the OLS residuals, and one small solve
    for each value of rho.
    """
    basis, weights = design.basis, contrasts @ design.to_betas
    neighbours = np.zeros_like(basis)
    neighbours[1:] += basis[:-1]
    neighbours[:-1] += basis[1:]
    projections, shifted, ends, power, lagged = _project(series, basis, neighbours)
    effects = weights.astype(np.float32) @ projections
    if noise_model == "ols":
        scale = (weights**2).sum(axis=1, keepdims=True) / design.degrees_of_freedom
        return effects, (scale * power).astype(np.float32)

    pairs = max(1, int((design.kept[1:] & design.kept[:-1]).sum()))
    correlation = ratio(lagged / pairs, power / design.kept.sum())
    steps = np.rint(correlation * RHO_STEPS).clip(1 - RHO_STEPS, RHO_STEPS - 1).astype(np.int8)
    variances = np.empty_like(effects)
    tips, coupling = basis[-1:], basis.T @ neighbours
    for step in np.unique(steps):
        voxels, rho = np.flatnonzero(steps == step), step / RHO_STEPS
        information = (1 + rho**2) * np.eye(len(coupling)) - rho * coupling - rho**2 * tips.T @ tips
        covariance = np.linalg.inv(information)
        gradient = -rho * shifted[:, voxels] - rho**2 * tips.T @ ends[:, voxels]
        correction = covariance @ gradient
        squares = (
            (1 + rho**2) * power[voxels]
            - 2 * rho * lagged[voxels]
            - rho**2 * (ends[:, voxels] ** 2).sum(axis=0)
            - np.einsum("rv,rv->v", gradient, correction)
        )
        effects[:, voxels] += weights @ correction
        scale = np.einsum("cr,cr->c", weights @ covariance, weights) / design.degrees_of_freedom
        variances[:, voxels] = np.outer(scale, squares.clip(0))
    return effects, variances


def _project(series: Array, basis: Array, neighbours: Array) -> list[Array]:
    """For each voxel: the OLS coefficients; and of the residuals, the products with
    ``neighbours``, the last value, the sum of squares and the lag-one product."""
    basis, neighbours = basis.astype(np.float32), neighbours.astype(np.float32)
    parts = []
    for part in chunks(series.shape[1], 2**18 // len(series)):
        coefficients = basis.T @ series[:, part]
        left = series[:, part] - basis @ coefficients
        power, lagged = (
            np.einsum("tv,tv->v", left, left),
            np.einsum("tv,tv->v", left[1:], left[:-1]),
        )
        parts.append((coefficients, neighbours.T @ left, left[[-1]], power, lagged))
    return [np.concatenate(pieces, axis=-1) for pieces in zip(*parts, strict=True)]


def fixed_effects(effects: Sequence[Array], variances: Sequence[Array]) -> tuple[Array, Array]:
    """The inverse-variance mean of several estimates, and its variance. NaN is missing."""
    weights = [
        np.where(np.isfinite(effect) & (variance > 0), 1 / variance.clip(1e-30), 0)
        for effect, variance in zip(effects, variances, strict=True)
    ]
    total = np.sum(weights, axis=0)
    summed = np.sum([w * np.nan_to_num(e) for w, e in zip(weights, effects, strict=True)], axis=0)
    return ratio(summed, total, np.nan), ratio(np.ones(1), total, np.nan)
