"""Inverses and determinants of positive definite matrices, from their Cholesky factors."""

from itertools import product

import numpy as np
from scipy.linalg import lapack

from bids_app.core.arrays import Array

#: LAPACK inverts a larger triangular matrix more slowly than products of its halves do.
LARGEST_BLOCK = 64


class Cholesky:
    """Factorises a symmetric matrix in its own dtype, for its inverse and the ``inverse_factor`` of
    its lower triangular factor. ``log_determinant`` is -inf unless it is positive definite."""

    def __init__(self, matrix: Array) -> None:
        self.inverse_factor, self.log_determinant = np.zeros(matrix.shape, matrix.dtype), -np.inf
        if _invert_factor(matrix, self.inverse_factor):
            diagonal = self.inverse_factor.diagonal()
            self.log_determinant = -2 * float(np.log(diagonal, dtype=float).sum())

    def inverse(self) -> Array:
        return self.inverse_factor.T @ self.inverse_factor


def _invert_factor(matrices: Array, out: Array) -> bool:
    """Write the inverse of the lower Cholesky factor of each of ``(..., d, d)`` into zeros. False
    if one has none."""
    size = matrices.shape[-1]
    if size <= LARGEST_BLOCK:
        potrf, trtri = lapack.get_lapack_funcs(("potrf", "trtri"), (matrices,))
        for index in product(*map(range, matrices.shape[:-2])):
            factor, failed = potrf(matrices[index].T, lower=True)
            if failed:
                return False
            out[index] = trtri(factor, lower=True, overwrite_c=True)[0]
        return True
    top, rest = slice(size // 2), slice(size // 2, None)
    first, last = out[..., top, top], out[..., rest, rest]
    if not _invert_factor(matrices[..., top, top], first):
        return False
    below = matrices[..., rest, top] @ first.mT
    if not _invert_factor(matrices[..., rest, rest] - below @ below.mT, last):
        return False
    np.matmul(last, -below @ first, out=out[..., rest, top])
    return True


def log_determinant(matrix: Array) -> float:
    """Of a symmetric matrix, in its own dtype; -inf unless it is positive definite."""
    potrf = lapack.get_lapack_funcs("potrf", (matrix,))
    factor, failed = potrf(matrix.T, lower=True, clean=False)
    return -np.inf if failed else 2 * float(np.log(factor.diagonal()).sum())


def inverse(matrices: Array) -> Array:
    """Invert each of ``(..., d, d)`` in float64, at twice the speed of ``numpy.linalg.inv``."""
    factors = np.zeros(matrices.shape)
    if not _invert_factor(matrices.astype(np.float64, copy=False), factors):
        raise np.linalg.LinAlgError("A matrix is not positive definite.")
    return factors.mT @ factors
