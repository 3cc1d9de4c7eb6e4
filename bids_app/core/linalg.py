"""Inverses and determinants of positive definite matrices, from their Cholesky factors."""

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


def _invert_factor(matrix: Array, out: Array) -> bool:
    """Write the inverse of the lower Cholesky factor into zeros. False if there is none."""
    if len(matrix) <= LARGEST_BLOCK:
        potrf, trtri = lapack.get_lapack_funcs(("potrf", "trtri"), (matrix,))
        factor, failed = potrf(matrix.T, lower=True)
        out[:] = trtri(factor, lower=True, overwrite_c=True)[0]
        return not failed
    top, rest = slice(len(matrix) // 2), slice(len(matrix) // 2, None)
    if not _invert_factor(matrix[top, top], out[top, top]):
        return False
    below = matrix[rest, top] @ out[top, top].T
    if not _invert_factor(matrix[rest, rest] - below @ below.T, out[rest, rest]):
        return False
    np.matmul(out[rest, rest], -below @ out[top, top], out=out[rest, top])
    return True


def log_determinant(matrix: Array) -> float:
    """Of a symmetric matrix, in its own dtype; -inf unless it is positive definite."""
    potrf = lapack.get_lapack_funcs("potrf", (matrix,))
    factor, failed = potrf(matrix.T, lower=True, clean=False)
    return -np.inf if failed else 2 * float(np.log(factor.diagonal()).sum())


def inverse(matrices: Array) -> Array:
    """Invert each of ``(..., d, d)`` in float64, at twice the speed of ``numpy.linalg.inv``."""
    factors = np.array(matrices, np.float64, order="C")
    for factor in factors.reshape(-1, *factors.shape[-2:]).mT:
        if lapack.dpotrf(factor, lower=True, overwrite_a=True)[1]:
            raise np.linalg.LinAlgError("A matrix is not positive definite.")
        lapack.dtrtri(factor, lower=True, overwrite_c=True)
    return factors @ factors.mT
