"""Small array helpers."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]
#: Turns a median absolute deviation into a normal distribution's standard deviation.
MAD_TO_SD = 1.4826


def gen_slices(length: int, size: int) -> Iterator[slice]:
    """Consecutive slices of at most ``size`` that cover ``range(length)``."""
    size = max(1, size)
    return (slice(start, min(start + size, length)) for start in range(0, length, size))


def inner_products(
    left: Array, right: Array, precision: DTypeLike = np.float64, multipliers: Array | None = None
) -> Array:
    """``left @ right.T`` in float64, summed over runs of columns that are each multiplied in
    ``precision``. So neither whole matrix is copied. ``multipliers`` scale the columns of both."""
    product = np.zeros((len(left), len(right)))
    for columns in gen_slices(left.shape[1], 4096):
        part = left[:, columns].astype(precision, copy=False)
        other = part if right is left else right[:, columns].astype(precision, copy=False)
        if multipliers is not None:
            part = part * (multipliers[columns] if right is left else multipliers[columns] ** 2)
            other = part if right is left else other
        product += part @ other.T
    return product


def mean_diagonal(grams: Array) -> Array:
    """The mean diagonal of each kernel in ``(..., n, n)``, or 1 where it is zero."""
    size = np.trace(grams, axis1=-2, axis2=-1) / grams.shape[-1]
    return np.where(size > 0, size, 1.0)


def one_hot(labels: Array, n_classes: int) -> Array:
    """Class numbers ``(...)`` as float indicators ``(..., n_classes)``."""
    # Class by class in memory, as NumPy is slow along a last axis of two.
    return np.moveaxis(np.equal.outer(np.arange(n_classes), labels).astype(np.float64), 0, -1)


def encode_labels(values: Array) -> Array:
    """Number the distinct values 0, 1, ... in sorted order."""
    return np.unique(values, return_inverse=True)[1]


def dummies(values: Array) -> Array:
    """Categories ``(rows,)`` as float indicators ``(rows, categories)``, in sorted order."""
    codes = encode_labels(values)
    return one_hot(codes, codes.max() + 1)


def safe_divide(numerator: Array, denominator: Array, otherwise: float = 0.0) -> Array:
    """Elementwise quotient, with ``otherwise`` where the denominator is zero."""
    out = np.full(np.broadcast(numerator, denominator).shape, otherwise, dtype=np.float64)
    return np.divide(numerator, denominator, out=out, where=denominator != 0)


def reciprocal(values: Array, tolerance: Array | float = 0.0) -> Array:
    """``1 / values`` in float64, at least 1-D; 0 where a value is within ``tolerance`` of zero."""
    return safe_divide(np.ones(1), np.where(np.abs(values) > tolerance, values, 0))


def softmax(scores: Array) -> Array:
    """Probabilities along the last axis. Importing SciPy's would slow ``--apply`` by a seventh."""
    odds = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return odds / odds.sum(axis=-1, keepdims=True)


def ranks(values: Array, tolerance: float = 0.0) -> Array:
    """Ranks from 0 of finite values, along the last axis. Ties share their mean rank.

    Values tie if they differ by at most ``tolerance`` of their range. SciPy's is slow to import.
    """
    order = np.argsort(values, axis=-1)
    ordered = np.take_along_axis(values, order, axis=-1)
    places = np.broadcast_to(np.arange(values.shape[-1], dtype=float), values.shape)
    tied = np.diff(ordered, axis=-1) <= tolerance * (ordered[..., -1:] - ordered[..., :1])
    if tied.any():
        first, last = places.copy(), places.copy()
        first[..., 1:][tied], last[..., :-1][tied] = 0, np.inf
        last = np.minimum.accumulate(last[..., ::-1], axis=-1)[..., ::-1]
        places = (np.maximum.accumulate(first, axis=-1) + last) / 2
    ranked = np.empty(values.shape)
    np.put_along_axis(ranked, order, places, axis=-1)
    return ranked
