"""An array or a data frame as a cohort and a block, checked as scikit-learn would."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_array

from bids_app.core.arrays import Array
from bids_app.core.columns import Edges, Named
from bids_app.core.errors import join_names
from bids_app.core.labels import split_words
from bids_app.core.samples import AS_GIVEN, Block
from bids_app.inputs.identifiers import ID, split_visit_id
from bids_app.inputs.phenotypes import Phenotypes
from bids_app.outputs.store import FeatureStore
from bids_app.registry import ARRAY
from bids_app.settings.model import Settings
from bids_app.study.cohort import Cohort

#: A folder that holds nothing, so that no table in the working directory is read.
NOWHERE = Path(os.devnull)
CONNECTIVITY = "connectivity"
_ID_WORDS = {"id", "sub", "subj", "subject", "subid", "participant", "eid"}


def subjects_in_index(data: Any, any_name: bool = False) -> list[str] | None:
    """Each row's subject, if a pandas index names them: it is text, or is called like an ID, or
    has ``any_name`` at all."""
    if not isinstance(data, pd.DataFrame | pd.Series):
        return None
    index = data.index.get_level_values(ID if ID in data.index.names else 0)
    is_named = _ID_WORDS.intersection(split_words(str(index.name))) or (any_name and index.name)
    if not is_named and pd.api.types.infer_dtype(index) != "string":
        return None
    return [split_visit_id(str(name))[0] for name in index]


def row_ids(X: Any, n_rows: int) -> list[str]:
    """A participant ID for each row: the index's if each has its own, or else by position."""
    named = subjects_in_index(X)
    if named and len(set(named)) == n_rows and all(named):
        return named
    return [f"row-{number:0{len(str(n_rows))}}" for number in range(n_rows)]


def cohort_of(ids: Sequence[str], families: Sequence[str], settings: Settings) -> Cohort:
    """A cohort that has no files and no phenotypes."""
    subjects = sorted(ids)
    settings = settings.model_copy(update={"bids_dir": NOWHERE, "features": tuple(families)})
    store, phenotypes = (
        FeatureStore(NOWHERE, required=False),
        Phenotypes(NOWHERE, subjects, settings),
    )
    return Cohort(settings, store, {name: [] for name in families}, phenotypes, subjects, {})


def default_names(n_columns: int) -> list[str]:
    return [f"x{number}" for number in range(n_columns)]


def block_of(X: Any, family: str) -> Block:
    """Numbers ``(samples, features)``, or correlation matrices ``(samples, regions, regions)``."""
    values = check_array(
        X, dtype=np.float32, ensure_all_finite="allow-nan", allow_nd=True, input_name="X", order="C"
    )
    if values.ndim > 2:
        return _connectomes(values)
    names = default_names(values.shape[1])
    if isinstance(X, pd.DataFrame):
        names = list(map(str, X.columns))
        if len(repeated := X.columns[pd.Index(names).duplicated()]):
            raise ValueError(f"X has duplicate column names: {join_names(repeated)}.")
    if np.isnan(values).all():
        raise ValueError("Input X contains only NaN.")
    return Block(family, values, Named(tuple(names)))


def as_given(X: Any) -> Block:
    """A block that carries ``X`` untouched, for an estimator that checks it itself. Its values
    serve only the audit and the search for copies, so text is numbered."""
    if isinstance(X, pd.DataFrame):
        text = X.select_dtypes(exclude=["number", "bool"])
        numbers = X.copy(deep=False)
        for name in text:
            numbers[name] = pd.factorize(text[name])[0]
    else:
        X = check_array(X, ensure_all_finite="allow-nan", allow_nd=True, input_name="X")
        numbers = X.reshape(len(X), -1)
    positions = {"position": np.arange(len(X))}
    return replace(block_of(numbers, ARRAY), kind=AS_GIVEN, per_row=positions, shared=X)


def _connectomes(values: Array) -> Block:
    is_square = values.ndim == 3 and values.shape[1] == values.shape[2] > 1
    if not (
        is_square
        and np.allclose(values, values.transpose(0, 2, 1), atol=1e-4, equal_nan=True)
        and np.nanmax(np.abs(values)) < 1.001
        and np.nanmin(np.diagonal(values, axis1=1, axis2=2)) > 0.999
    ):
        raise ValueError(
            f"Found array with dim {values.ndim} and shape {values.shape}. X must be (n_samples, "
            "n_features), or correlation matrices (n_samples, n_regions, n_regions), symmetric "
            "and with ones on the diagonal."
        )
    # As the command has them: a region without a signal lacks its diagonal too.
    absent = np.isnan(values).sum(axis=2) >= values.shape[1] - 1
    lacking = absent[:, :, None] | absent[:, None, :]
    if np.isnan(values[~lacking]).any():
        raise ValueError("Input X contains NaN in single edges. Only whole regions may be missing.")
    regions = tuple(str(number + 1) for number in range(values.shape[1]))
    return Block(CONNECTIVITY, np.where(lacking, np.nan, values), Edges(regions), "covariance")
