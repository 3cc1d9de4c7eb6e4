"""Ridge's kernel: the rows' inner products, with changes for wide brain data.

Scaled maps have their global signal damped, and compete with the maps in their own units. Patterns
of variation that many subjects share get more weight. All of it is linear in a new row, so the
model is still one weight for each feature.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import DTypeLike

from bids_app.core.arrays import Array, inner_products, mean_diagonal
from bids_app.core.columns import Voxels
from bids_app.core.samples import Block, Samples, rows_by_unit
from bids_app.models.covariates import removed_basis

#: The global signal keeps this share of the maps' variance, or that of this many voxels if more.
GLOBAL_SHARE, GLOBAL_VOXELS = 0.01, 10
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
class Part:
    """One family's kernel.

    Attributes
    ----------
    multipliers : mapping of block to array of shape (columns,), or None
        The family's blocks, and what returns each to its own units, if this part does so.
    damping : mapping of block to array of shape (voxels,)
        The square of a row's product with it is taken off that row's squared length.
    size : float
        Multiplies the inner products.
    mixing : array of shape (train, train), or None
        Applied to the dual coefficients. See ``favour_shared_variation``.
    """

    family: str
    multipliers: Mapping[str, Array | None]
    damping: Mapping[str, Array]
    size: float = 1.0
    mixing: Array | None = None

    @property
    def is_in_own_units(self) -> bool:
        return any(multiplier is not None for multiplier in self.multipliers.values())

    def between(self, rows: Samples, train: Samples) -> Array:
        """What multiplies the dual coefficients to score rows, ``(rows, train)``."""
        kernel = np.zeros((len(rows), len(train)))
        for name, multiplier in self.multipliers.items():
            left, right = rows.blocks[name].values, train.blocks[name].values
            kernel += inner_products(left, right, sufficient_precision(right), multiplier)
            if (damping := self.damping.get(name)) is not None:
                kernel -= np.outer((left @ damping).astype(float), right @ damping)
        return self.mixed(self.size * kernel)

    def mixed(self, products: Array) -> Array:
        return products if self.mixing is None else products @ self.mixing

    def weights(self, name: str, block: Block, dual: Array) -> Array:
        """A block's weights ``(columns, K)``, which score rows as ``dual`` ``(train, K)`` does."""
        weights = block.dual_to_primal(dual if self.mixing is None else self.mixing @ dual)
        if (damping := self.damping.get(name)) is not None:
            weights -= np.outer(damping, damping @ weights)
        if (multiplier := self.multipliers[name]) is not None:
            weights = weights * multiplier[:, None].astype(float) ** 2
        return self.size * weights


@dataclass(frozen=True)
class Kernel:
    """What the training rows teach the kernel. It uses no labels.

    There is a part for each family, and a second one for maps in their own units. ``mixes``
    ``(mixes, parts)`` are the weightings to choose from, and each uses one part of each family.
    ``products`` has each part's ``(train, train)`` before its mixing.
    """

    parts: Sequence[Part]
    mixes: Array
    products: Sequence[Array]

    @classmethod
    def fit(cls, train: Samples, plain: bool) -> tuple["Kernel", Array]:
        """The kernel, and its Gram matrices ``(parts, train, train)``."""
        wide = {
            name: block
            for name, block in train.blocks.items()
            if block.values.shape[1] > len(train) and not (plain or block.learned_columns)
        }
        removed, groups = removed_basis(train), rows_by_unit(train.table["unit"])
        free_units = sum(map(len, groups)) - (removed.shape[1] - 1)  # Each covariate takes one.
        strength = float(np.interp(free_units, (FEWEST_UNITS, ENOUGH_UNITS), (0, 1)))
        parts, grams, products = [], [], []
        for part, gram in _parts(train, wide):
            products.append(gram)
            mixing = None
            if strength and wide.keys() & part.multipliers.keys():
                gram, mixing = favour_shared_variation(gram, removed, groups, strength)
            parts.append(replace(part, mixing=mixing))
            grams.append(gram)
        return cls(parts, _mixes(parts), products), np.array(grams)

    def between(self, rows: Samples, train: Samples) -> Array:
        """Each part's ``between``, ``(parts, rows, train)``."""
        return np.array([part.between(rows, train) for part in self.parts])

    def of_test_and_train(self, test: Samples, train: Samples) -> Array:
        """``between`` for the test rows and then the training rows, whose products are known."""
        of_train = [part.mixed(gram) for part, gram in zip(self.parts, self.products, strict=True)]
        return np.concatenate([self.between(test, train), of_train], axis=1)

    def chosen(self, mix: Array) -> list[tuple[Part, float]]:
        """Each family's part in one of the ``mixes``, and its weight."""
        return [pair for pair in zip(self.parts, mix.tolist(), strict=True) if pair[1]]

    def weights(self, train: Samples, dual: Array, mix: Array) -> Array:
        """The weights ``(features, K)`` that score rows as ``dual`` ``(train, K)`` does."""
        by_block = {
            name: part.weights(name, train.blocks[name], share * dual)
            for part, share in self.chosen(mix)
            for name in part.multipliers
        }
        return np.vstack([by_block[name] for name in train.blocks])


def _parts(train: Samples, wide: Mapping[str, Block]) -> Iterator[tuple[Part, Array]]:
    """Each part without its mixing, and its Gram matrix."""
    for family in dict.fromkeys(block.source for block in train.blocks.values()):
        blocks = {name: block for name, block in train.blocks.items() if block.source == family}
        maps = [name for name in blocks if name in wide and isinstance(wide[name].columns, Voxels)]
        part = Part(family, dict.fromkeys(blocks), {n: global_damping(blocks[n]) for n in maps})
        gram = part.between(train, train)
        yield part, gram
        own = Part(family, {name: block.divided_by for name, block in blocks.items()}, {})
        if own.is_in_own_units:
            in_own_units = own.between(train, train)
            size = float(mean_diagonal(gram) / mean_diagonal(in_own_units))
            yield replace(own, size=size), size * in_own_units


def _mixes(parts: Sequence[Part]) -> Array:
    """Each weighting of the families, with the maps scaled and then in their own units."""
    usual = {part.family: number for number, part in enumerate(parts) if not part.is_in_own_units}
    in_own_units = {part.family: number for number, part in enumerate(parts)}
    shares = np.ones((1, len(usual)))
    if len(usual) > 1:
        shares = np.vstack([shares, np.eye(len(usual)).clip(MINOR_WEIGHT)])
    shares /= shares.sum(axis=1, keepdims=True)
    choices = [usual] if usual == in_own_units else [usual, in_own_units]
    return np.vstack([shares @ np.eye(len(parts))[list(choice.values())] for choice in choices])


def global_damping(block: Block) -> Array:
    """A multiple of the global signal's map ``(voxels,)``, for ``Part.damping``.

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
