"""Ridge's kernel: the rows' inner products, with two changes for wide brain data.

The global signal of maps may be damped, and patterns of variation that many subjects share get
more weight. Both are linear in a new row, so the model is still one weight for each feature.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import DTypeLike

from bids_app.core.arrays import Array, inner_products, mean_diagonal
from bids_app.core.columns import Voxels
from bids_app.core.samples import Block, Samples, rows_by_unit
from bids_app.models.covariates import removed_basis

#: The global signal keeps this share of the maps' variance, or that of this many voxels if more.
GLOBAL_SHARE, GLOBAL_VOXELS = 0.01, 10
#: Up to this many training rows, the leave-one-out error decides whether to damp it. With more,
#: even the damped signal stands far above the noise, so an effect on it is found either way.
MOST_ROWS_TO_CHOOSE = 400
#: Fused families count alike, or one leads and the others count for this much.
MINOR_WEIGHT = 0.03
#: Shared variation counts from this many training units, and fully from that many. With few, a
#: left-out unit scores far less than a new one would, and the calibration would go wrong.
FEWEST_UNITS, ENOUGH_UNITS = 20, 60


def sufficient_precision(features: Array) -> DTypeLike:
    """For the inner products of ``(..., rows, columns)``. If they are wide, the least penalty is
    far above float32's rounding."""
    return features.dtype if features.shape[-1] > features.shape[-2] else np.float64


@dataclass(frozen=True)
class Kernel:
    """What the training rows teach the kernel. It uses no labels.

    The kernel has a part for each family. If damping is optional, each family has a second part,
    which puts its global signal back.

    Attributes
    ----------
    damping : mapping of block to array of shape (voxels,)
        The square of a row's product with it is taken off that row's squared length.
    mixing : mapping of family to array of shape (train, train)
        Applied to the dual coefficients. See ``favour_shared_variation``.
    """

    families: Sequence[str]
    damping: Mapping[str, Array]
    is_damping_optional: bool
    mixing: Mapping[str, Array]

    @classmethod
    def fit(cls, train: Samples, plain: bool) -> tuple["Kernel", Array]:
        """The kernel, and its Gram matrices ``(parts, train, train)``."""
        wide = {
            name: block
            for name, block in train.blocks.items()
            if block.values.shape[1] > len(train) and not (plain or block.learned_columns)
        }
        maps = {name: block for name, block in wide.items() if isinstance(block.columns, Voxels)}
        damping = {name: global_damping(block) for name, block in maps.items()}
        is_optional = len(train) <= MOST_ROWS_TO_CHOOSE and any(map(np.any, damping.values()))
        families = list(dict.fromkeys(block.source for block in train.blocks.values()))
        kernel = cls(families, damping, is_optional, {})
        grams, mixing = kernel.between(train, train), {}
        removed, groups = removed_basis(train), rows_by_unit(train.table["unit"])
        free_units = sum(map(len, groups)) - (removed.shape[1] - 1)  # Each covariate takes one.
        strength = float(np.interp(free_units, (FEWEST_UNITS, ENOUGH_UNITS), (0, 1)))
        for number, family in enumerate(families):
            if strength and any(block.source == family for block in wide.values()):
                grams[number], mixing[family] = favour_shared_variation(
                    grams[number], removed, groups, strength
                )
        return replace(kernel, mixing=mixing), grams

    @property
    def mixes(self) -> Array:
        """The candidate weightings of the parts, ``(mixes, parts)``."""
        mixes = np.ones((1, len(self.families)))
        if len(self.families) > 1:
            mixes = np.vstack([mixes, np.eye(len(self.families)).clip(MINOR_WEIGHT)])
        mixes /= mixes.sum(axis=1, keepdims=True)
        if self.is_damping_optional:
            return np.block([[mixes, np.zeros_like(mixes)], [mixes, mixes]])
        return mixes

    def between(self, rows: Samples, train: Samples) -> Array:
        """What multiplies the dual coefficients to score rows, ``(parts, rows, train)``."""
        shape = len(self.families), len(rows), len(train)
        kernels, taken_out = np.zeros(shape), np.zeros(shape)
        for name, block in train.blocks.items():
            left, right = rows.blocks[name].values, block.values
            number = self.families.index(block.source)
            kernels[number] += inner_products(left, right, sufficient_precision(right))
            if (damping := self.damping.get(name)) is not None:
                taken_out[number] += np.outer((left @ damping).astype(float), right @ damping)
        if self.damping:
            kernels -= taken_out
        for family, mixing in self.mixing.items():
            kernels[self.families.index(family)] @= mixing
        return np.concatenate([kernels, taken_out]) if self.is_damping_optional else kernels

    def shares(self, mix: Array) -> dict[str, float]:
        """Each family's weight in one of the ``mixes``."""
        return dict(zip(self.families, mix.tolist(), strict=False))

    def weights(self, train: Samples, dual: Array, mix: Array) -> Array:
        """The weights ``(features, K)`` that score rows as ``dual`` ``(train, K)`` does, with one
        of the ``mixes``."""
        shares, is_put_back, by_block = self.shares(mix), mix[len(self.families) :].any(), []
        for name, block in train.blocks.items():
            own = shares[block.source] * dual
            mixed = self.mixing[block.source] @ own if block.source in self.mixing else own
            weights = block.dual_to_primal(mixed)
            if (damping := self.damping.get(name)) is not None:
                weights -= np.outer(damping, damping @ weights)
                if is_put_back:
                    weights += np.outer(damping, (block.values @ damping) @ own)
            by_block.append(weights)
        return np.vstack(by_block)


def global_damping(block: Block) -> Array:
    """A multiple of the global signal's map ``(voxels,)``, for ``Kernel.damping``.

    Breathing and arousal raise or lower a whole map. That one pattern can hold a fifth of the
    variance, and a small sample cannot learn to cancel it. It is damped and not removed, as it may
    carry the effect. Its map is the voxels' standard deviations, so that background has no part.
    """
    squares = np.einsum("ij,ij->j", block.values, block.values)
    if not (total := squares.sum(dtype=float)):
        return squares
    direction = np.sqrt(squares / total).astype(block.values.dtype)
    share = np.square(block.values @ direction, dtype=float).sum() / total
    allowed = max(GLOBAL_SHARE, GLOBAL_VOXELS / np.count_nonzero(squares))
    return direction * float(1 - allowed / max(share, allowed)) ** 0.5


def favour_shared_variation(
    gram: Array, removed: Array, groups: Sequence[Array], strength: float = 1.0
) -> tuple[Array, Array]:
    """Count two rows as more alike if they resemble the same other subjects.

    Ridge expects an effect in any direction alike, though most directions of a wide matrix hold
    only noise. Let S be the Gram matrix without each unit's products with itself, which hold that
    noise. Adding a multiple of S @ S favours the directions in which subjects really differ. As no
    row counts as its own neighbour, one of many units scores about the same left out as new.

    Parameters
    ----------
    gram : array of shape (rows, rows)
    removed : array of shape (rows, k)
        An orthonormal basis of what was regressed out of the features.
    groups : sequence of arrays
        The units, as ``rows_by_unit`` gives them.
    strength : float
        From 0 to 1: the share of the usual multiple that is added.

    Returns
    -------
    gram, mixing : arrays of shape (rows, rows)
        The new Gram matrix, which has the old one's trace, and what a new row's inner products
        are to be multiplied by.
    """
    (n, k), scale = removed.shape, mean_diagonal(gram)
    own = np.zeros((n, n))
    for rows in groups:
        within = rows[:, :, None], rows[:, None]
        own[within] = gram[within] * n / max(n - k, 1)
    # The regression spread each row's noise over the other rows.
    own -= removed @ (removed.T @ own)
    own -= (own @ removed) @ removed.T
    shared = (gram - own) / scale
    # The added part never outweighs the inner products, however strong one pattern is.
    size = np.vdot(shared, shared) / n
    weight = strength / (1 + size)
    growth = 1 + weight * size
    mixing = np.eye(n) + weight * shared
    return (gram + weight * scale * (shared @ shared.T)) / growth, mixing / growth
