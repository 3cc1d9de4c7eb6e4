"""The array helpers against SciPy and pandas."""

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from bids_app.core.arrays import dummies, ranks


def test_ranks_are_scipys_from_zero():
    values = np.random.default_rng(0).integers(8, size=(3, 4, 20))
    assert np.array_equal(ranks(values) + 1, rankdata(values, axis=-1))


def test_rounding_parts_a_tie_only_without_a_tolerance():
    values = np.array([0.1 + 0.2, 0.3, 1.0])
    assert ranks(values).tolist() == [1, 0, 2]
    assert ranks(values, 1e-12).tolist() == [0.5, 0.5, 2]


def test_dummies_are_those_of_pandas():
    values = np.array(["b", "", "a", "b"])
    assert np.array_equal(dummies(values), pd.get_dummies(values))
