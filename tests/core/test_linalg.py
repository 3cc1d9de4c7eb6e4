import numpy as np
import pytest

from bids_app.core.linalg import inverse


@pytest.mark.parametrize("shape", [(1, 1), (64, 64), (3, 65, 65), (2, 3, 201, 201)])
def test_inverses_of_ill_conditioned_matrices(shape):
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=shape)).Q
    values = np.geomspace(1, 1e-8, shape[-1])
    found = inverse(rotation * values @ rotation.mT)
    np.testing.assert_allclose(found, rotation / values @ rotation.mT, atol=1e-7 / values[-1])


@pytest.mark.parametrize("row", [0, 99])
def test_one_indefinite_matrix_is_an_error(row):
    matrices = np.tile(np.eye(100), (3, 1, 1))
    matrices[1, row, row] = -1
    with pytest.raises(np.linalg.LinAlgError):
        inverse(matrices)
