"""Ranking features by their association with the labels, for many label sets at once."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import betaincc, betaln, xlog1py, xlogy

from bids_app.core.arrays import Array, gen_slices, one_hot, safe_divide
from bids_app.core.columns import Columns, Edges, Named, Voxels
from bids_app.core.samples import Samples, Target
from bids_app.models.calibration import balanced_weights
from bids_app.models.tiles import Tiles
from bids_app.validation.statistics import false_discovery_rates


def label_directions(target: Target, permuted_labels: Array) -> Array:
    """An orthonormal basis ``(L, m, rows)`` of each centred label set in ``(L, rows)``."""
    if target.numeric:
        coded = permuted_labels[:, None, :].astype(float)
    else:
        coded = one_hot(permuted_labels, target.n_scores).mT[:, 1:]
    return orthonormal(coded - coded.mean(axis=2, keepdims=True))


def orthonormal(vectors: Array) -> Array:
    """Gram-Schmidt on the rows of each ``(..., m, n)``. A dependent row becomes zero."""
    basis = np.zeros(vectors.shape)
    for row in range(vectors.shape[-2]):
        vector = vectors[..., row : row + 1, :]
        residual = vector - vector @ basis.mT @ basis
        norms, before = (np.linalg.norm(v, axis=-1, keepdims=True) for v in (residual, vector))
        basis[..., row : row + 1, :] = safe_divide(residual, norms * (norms > 1e-9 * before))
    return basis


def inverse_squares(features: Array) -> Array:
    """One over each column's sum of squares, or zero for a column that does not vary."""
    squares = np.einsum("ij,ij->j", features, features)
    return np.divide(1, squares, out=np.zeros_like(squares), where=squares > 1e-30)


def explained_shares(features: Array, inverse: Array, directions: Array) -> Iterator[Array]:
    """The share of each centred feature's variance that each label set explains, in batches
    ``(label sets, features)``.

    The share rises with the size of Student's t, with the F of several classes, and with the size
    of Pearson's r for a number, so it ranks as their p values do. ``inverse`` is the features'
    ``inverse_squares``.
    """
    (count, m, n), width = directions.shape, features.shape[1]
    multiply = Tiles(features).products if count > 1 else lambda rows: rows @ features
    # With few rows, the products must stay in the CPU cache; with many, they share each pass.
    for part in gen_slices(count, min(2**14 * n, 2**22) // (m * width)):
        products = multiply(directions[part].reshape(-1, n).astype(features.dtype))
        squares = np.square(products, out=products).reshape(-1, m, products.shape[1])[..., :width]
        shares = squares[:, 0] if m == 1 else squares.sum(axis=1)
        yield np.multiply(shares, inverse, out=shares)


def best_columns(shares: Array, k: int) -> Array:
    """The columns ``(L, k)`` with the largest of ``shares`` ``(L, columns)``, in ascending order.
    Of equals, the first are taken."""
    count, width = shares.shape
    k = min(k, width)
    least = np.partition(shares, -k, axis=1)[:, -k, None]
    is_kept = shares >= least
    if np.count_nonzero(is_kept) > count * k:
        for row, flags in enumerate(is_kept):
            if surplus := np.count_nonzero(flags) - k:
                flags[np.flatnonzero(shares[row] == least[row])[-surplus:]] = False
    return np.flatnonzero(is_kept).reshape(count, k) - width * np.arange(count)[:, None]


@dataclass(frozen=True)
class Shortlist:
    """For each of L label sets, its best ``columns`` ``(L, k)`` in ascending order, their
    ``shares`` ``(L, k)``, and how many features were ranked at all, ``n_varying``."""

    labels: Array
    columns: Array
    shares: Array
    n_varying: int

    @classmethod
    def of(cls, target: Target, features: Array, permuted_labels: Array, k: int) -> "Shortlist":
        """Rank centred ``features`` ``(rows, features)`` for each row of ``permuted_labels``."""
        ranked, inverse = [], inverse_squares(features)
        directions = label_directions(target, permuted_labels)
        for shares in explained_shares(features, inverse, directions):
            columns = best_columns(shares, k)
            ranked.append((columns, np.take_along_axis(shares, columns, axis=1)))
        columns, shares = map(np.concatenate, zip(*ranked, strict=True))
        return cls(permuted_labels, columns, shares, int(np.count_nonzero(inverse)))

    def best(self, k: int, part: slice) -> "Shortlist":
        """Some label sets' ``k`` best columns."""
        columns, shares = self.columns[part], self.shares[part]
        if k < columns.shape[1]:
            kept = best_columns(shares, k)
            columns, shares = (np.take_along_axis(a, kept, axis=1) for a in (columns, shares))
        return Shortlist(self.labels[part], columns, shares, self.n_varying)

    def gather(self, features: Array) -> Array:
        """Each label set's columns of ``(rows, features)``, as ``(L, rows, k)``."""
        return features.take(self.columns, axis=1).swapaxes(0, 1)

    def shifts(self, target: Target, kept: Array) -> Array:
        """What to add to new rows ``(L, k)`` so that their scores carry no class balance. ``kept``
        is the gathered training rows.

        Ranking picks chance differences too, and those push the mean of a small class furthest
        from the centre, where new rows lie. A model would call them all the large class. So new
        rows are moved towards the midpoint of the class means, by the part of the chosen
        differences that ranking noise is expected to give. Each model allows for unranked noise.
        """
        (_, n, k), chosen = kept.shape, self.shares.astype(float)
        if target.numeric or n <= target.n_scores:
            return np.zeros(chosen.shape, kept.dtype)
        a, b = (target.n_scores - 1) / 2, (n - target.n_scores) / 2
        typical, least, total = a / (a + b), chosen.min(axis=1).clip(max=1), chosen.sum(axis=1)
        # The upper tail of Beta(a + 1, b) less that of Beta(a, b), which has a closed form.
        excess = self.n_varying * np.exp(xlogy(a, least) + xlog1py(b, -least) - betaln(a, b)) / a
        noise = np.clip(typical * excess, 0, (total - typical * k).clip(0))
        to_midpoint = balanced_weights(one_hot(self.labels, target.n_scores))
        weights = safe_divide(noise, total)[:, None] * to_midpoint
        return (weights[:, None].astype(kept.dtype) @ kept)[:, 0]


def keep_columns(samples: Samples, columns: Array, shift: Array | None = None) -> Samples:
    """The samples with some columns of their matrix, plus ``shift``. Emptied blocks are dropped."""
    blocks, start = {}, 0
    for name, block in samples.blocks.items():
        in_block = slice(*np.searchsorted(columns, [start, start + len(block.columns)]))
        if len(index := columns[in_block] - start):
            values = block.values.take(index, axis=1)
            values += 0 if shift is None else shift[in_block]
            kept = _subset(block.columns, index)
            blocks[name] = replace(
                block, values=values, columns=kept, learned_columns=True, divided_by=None
            )
        start += len(block.columns)
    return replace(samples, blocks=blocks)


def _subset(columns: Columns, index: Array) -> Columns:
    if isinstance(columns, Voxels):
        return columns.subset(index)
    if isinstance(columns, Edges):
        regions = columns.regions
        starts = np.cumsum([0, *range(len(regions) - 1, 0, -1)])
        first = np.searchsorted(starts, index, side="right") - 1
        pairs = zip(first.tolist(), (index - starts[first] + first + 1).tolist(), strict=True)
        return Named(tuple(f"{regions[i]} - {regions[j]}" for i, j in pairs))
    return Named(tuple(columns.names[column] for column in index.tolist()))


@dataclass(frozen=True)
class UnivariateTests:
    """For each feature, the statistic called ``name``, its two-sided p and its FDR-adjusted q.

    A constant feature is not tested: its statistic is zero, and p and q are one.
    """

    name: str
    statistic: Array
    p: Array
    q: Array


def univariate_tests(
    target: Target, features: Array, labels: Array, nuisance: Array
) -> UnivariateTests:
    """Student's t of a number or of the second class, or the F of more, given ``nuisance``.

    ``features`` is ``(rows, features)``, and ``nuisance`` ``(rows, k)`` includes a constant.
    """
    basis, singular, _ = np.linalg.svd(safe_divide(nuisance, np.abs(nuisance).max(axis=0)), False)
    basis = basis[:, singular > 1e-8 * singular[0]]
    coded = label_directions(target, labels[None])[0]
    directions = orthonormal(np.vstack([basis.T, coded]))[basis.shape[1] :]
    cast = basis.astype(features.dtype)
    residuals = features - cast @ (cast.T @ features)
    squares, before = (np.einsum("ij,ij->j", values, values) for values in (residuals, features))
    tested, m = squares > 1e-10 * before, np.count_nonzero(directions.any(axis=1))
    dof = len(labels) - basis.shape[1] - m
    name = "t" if len(directions) == 1 else "F"
    if not m or dof < 1:
        return UnivariateTests(
            name, np.zeros(len(tested)), np.ones(len(tested)), np.ones(len(tested))
        )
    (shares,) = next(explained_shares(residuals, inverse_squares(residuals), directions[None]))
    shares = tested * shares.astype(float).clip(0, 1 - 1e-7)
    statistic = shares / (1 - shares) * dof / m
    if name == "t":
        statistic = np.sqrt(statistic) * np.sign(directions[0].astype(residuals.dtype) @ residuals)
    p, q = betaincc(m / 2, dof / 2, shares), np.ones(len(tested))
    q[tested] = false_discovery_rates(p[tested])
    return UnivariateTests(name, statistic, p, q)
