"""The arguments that have a value for each row, gathered as columns of the subjects' table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import assert_all_finite, check_consistent_length, column_or_1d

from bids_app.api.arrays import subjects_in_index
from bids_app.core.errors import join_names
from bids_app.inputs.identifiers import match_subjects, visit_id
from bids_app.settings.model import Settings
from bids_app.study.cohort import Cohort


@dataclass
class GivenColumns:
    """Columns by name, each in the order of the rows of ``X``.

    Attributes
    ----------
    rows : DataFrame
        Each row's ``participant_id``, and its ``session`` if it has one.
    source : anything
        ``X``, as a data frame's columns can be named, and its index compared.
    subjects : list of str or None
        Each row's subject if ``X`` names them, so that a pandas object is joined by its index.
    """

    rows: pd.DataFrame
    source: Any
    subjects: Sequence[str] | None
    columns: dict[str, pd.Series] = field(default_factory=dict)

    @classmethod
    def of_rows(cls, rows: pd.DataFrame) -> "GivenColumns":
        """For loaded features, whose ``rows`` say who they are."""
        return cls(rows, rows.set_index([*rows]), list(rows["participant_id"]))

    @classmethod
    def of_array(cls, X: Any, ids: Sequence[str]) -> "GivenColumns":
        """For an array or a data frame, whose rows have these ``ids``."""
        return cls(pd.DataFrame({"participant_id": ids}), X, subjects_in_index(X))

    def one(self, argument: str, values: Any) -> str | None:
        """Add a column, and return its name. Text names a column that the tables have."""
        if values is None or isinstance(values, str):
            return values
        series = self.read(argument, values)
        return self._add(series.name if isinstance(series.name, str) else argument, series)

    def read(self, argument: str, values: Any) -> pd.Series:
        """One value for each row."""
        if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
            values = values.iloc[:, 0]
        if not isinstance(values, pd.Series):
            values = column_or_1d(np.asarray(values, dtype=object), warn=True)
        return self._aligned(argument, values)

    def several(self, argument: str, values: Any) -> list[str]:
        """Add a data frame's, a mapping's or an array's columns, and return their names."""
        if values is None or isinstance(values, str):
            return [values] if values else []
        is_names = isinstance(values, list | tuple) and all(isinstance(v, str) for v in values)
        if is_names and len(values) != len(self.rows):
            return list(values)
        stem = argument.removesuffix("s")
        if not isinstance(values, pd.DataFrame | Mapping):
            if np.ndim(values) < 2:
                return [str(self.one(stem, values))]
            values = dict(enumerate(np.asarray(values, dtype=object).T))
        return [
            self._add(n if isinstance(n, str) else f"{stem}{n}", self._aligned(argument, column))
            for n, column in values.items()
        ]

    def _add(self, name: str, values: pd.Series) -> str:
        if name in self.columns and not self.columns[name].equals(values):
            raise ValueError(f"Two different columns are named '{name}'. Rename one.")
        if values.dtype.kind == "f":
            assert_all_finite(
                values.to_numpy(float, na_value=np.nan), allow_nan=True, input_name=name
            )
        self.columns[name] = values
        return name

    def _aligned(self, argument: str, values: Any) -> pd.Series:
        """Values in the order of the rows: by subject if both name them, or else by position."""
        own = self.source.index if isinstance(self.source, pd.DataFrame) else None
        if own is not None and isinstance(values, pd.Series) and not values.index.equals(own):
            is_reordered = values.index.is_unique and set(values.index) == set(own)
            if is_reordered and not self.subjects:
                raise ValueError(
                    f"X and {argument} have the same index in different orders. Reorder one, or "
                    "pass an array."
                )
            if is_reordered:
                values = values.reindex(own)
            elif self.subjects and (theirs := subjects_in_index(values, any_name=True)):
                values = self._by_subject(argument, values, theirs)
        check_consistent_length(self.rows, values)
        return pd.Series(values).reset_index(drop=True).infer_objects()

    def _by_subject(self, argument: str, values: pd.Series, theirs: list[str]) -> pd.Series:
        """Join by participant ID. Whoever is not listed has a missing value."""
        assert self.subjects
        if not set(theirs) & set(self.subjects):  # As 51 for sub-0051.
            theirs = match_subjects(theirs, self.subjects)
        if theirs == list(self.subjects):
            return values
        if len(set(theirs)) < len(theirs) or not set(theirs) & set(self.subjects):
            raise ValueError(
                f"The index of {argument} ({join_names(values.index, 3)}) does not name the "
                f"subjects of X ({join_names(self.subjects, 3)}) once each. Correct it, or pass "
                "an array in the order of X."
            )
        return (
            values.astype(object)
            .set_axis(theirs)
            .reindex(self.subjects)
            .astype("category" if isinstance(values.dtype, pd.CategoricalDtype) else object)
        )

    def added_to(self, cohort: Cohort, settings: Settings) -> Cohort:
        """The cohort with these settings, and with the columns among its phenotypes."""
        ids = list(self.rows["participant_id"])
        if "session" in self.rows:
            ids = list(map(visit_id, ids, self.rows["session"]))
        cells = {name: as_cells(values) for name, values in self.columns.items()}
        for name, texts in cells.items():
            if len(set(zip(ids, texts, strict=True))) > len(set(ids)):
                raise ValueError(f"'{name}' must be the same in all the rows of one scan.")
        categories = [n for n, values in self.columns.items() if values.dtype == "category"]
        settings = settings.updated(categorical=(*settings.categorical, *categories))
        phenotypes = cohort.phenotypes.with_columns(cells, ids, settings)
        return replace(cohort, settings=settings, phenotypes=phenotypes)


def as_cells(values: pd.Series) -> list[str]:
    """Values as a table's cells: "" for missing, and floats with all their digits."""
    return ["" if pd.isna(value) else str(value).strip() for value in values.tolist()]
