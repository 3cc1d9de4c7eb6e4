"""The ``--predictors`` as a block: numbers as they are, and categories as indicators."""

from collections.abc import Sequence

import numpy as np

from bids_app.core.arrays import Array
from bids_app.core.columns import Columns, Named
from bids_app.core.errors import DataError, join_names
from bids_app.core.samples import TABLE, Block
from bids_app.features.base import Family, Request
from bids_app.models.covariates import MIN_SUBJECTS, Levels, encode_design
from bids_app.outputs.saved_model import SavedModel


class TableFamily(Family):
    name = TABLE
    has_files = False

    def load(self, request: Request) -> dict[str, Block]:
        predictors = request.predictors
        table = {"unit": request.rows["participant_id"].to_numpy(str), **predictors}
        if request.saved_columns:
            levels = _levels_of(request.saved_columns[self.name], list(predictors))
        else:
            training = (request.rows["split"] == "cv").to_numpy()
            subjects = table["unit"][training]
            levels = {
                name: None if values.dtype.kind == "f" else _common(values[training], subjects)
                for name, values in predictors.items()
            }
        names = tuple(
            name if categories is None else f"{name}={category}"
            for name, categories in levels.items()
            for category in ([""] if categories is None else categories)
        )
        if not names:
            raise DataError(
                f"--predictors: no {MIN_SUBJECTS} training subjects share a category of "
                f"{join_names(predictors)}. If they hold numbers, give --numeric."
            )
        values = encode_design(table, levels).astype(np.float32)
        return {self.name: Block(self.name, values, Named(names))}


def _common(values: Array, subjects: Array) -> list[str]:
    """The categories that enough subjects have. Any other counts as missing."""
    categories = sorted(set(values.tolist()) - {""})
    return [name for name in categories if len(set(subjects[values == name])) >= MIN_SUBJECTS]


def predictor_levels(model: SavedModel) -> Levels:
    """The predictors that a saved model needs, if any."""
    if TABLE not in model.columns:
        return {}
    return _levels_of(model.columns[TABLE], model.settings["predictors"])


def _levels_of(columns: Columns, predictors: Sequence[str]) -> Levels:
    """Each predictor's categories, or None for a number, from the names of a block's columns."""
    assert isinstance(columns, Named)
    indicators = [name for name in columns.names if name not in predictors]
    return {
        predictor: None
        if predictor in columns.names
        else [n.removeprefix(f"{predictor}=") for n in indicators if n.startswith(f"{predictor}=")]
        for predictor in predictors
    }
