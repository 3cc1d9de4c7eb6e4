"""A saved model, to predict new features with."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bids_app.analyses.apply.participant import prediction_table
from bids_app.analyses.apply.predictions import (
    Applied,
    apply_model,
    apply_to_samples,
    check_columns,
    cohort_for,
    other_sessions,
    study_for,
)
from bids_app.analyses.apply.settings import (
    adopt_model_settings,
    columns_needed,
    renaming_for,
    trained_with,
)
from bids_app.analyses.export import column_names
from bids_app.analyses.findings import describe_sites
from bids_app.api import arrays
from bids_app.api.calls import python_call, workers_for
from bids_app.api.columns import GivenColumns
from bids_app.api.features import Features
from bids_app.core.errors import counted, join_names
from bids_app.core.progress import log
from bids_app.core.samples import TABLE, Block
from bids_app.outputs import saved_model
from bids_app.settings.model import Settings
from bids_app.study.cohort import Cohort
from bids_app.study.loading import samples_from
from bids_app.study.study import Study


class Model:
    """A saved model. ``target`` is what it predicts, and ``classes`` are empty for a number."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._saved = folder, saved_model.load_model(folder)
        self.target, self.classes = self._saved.target.name, self._saved.target.classes

    def predict(self, X: Any, covariates: Any = None, sites: Any = None) -> pd.DataFrame:
        """Predict each row, as ``--apply`` does.

        Parameters
        ----------
        X : Features, array or DataFrame
            Features are read again in the model's voxels or regions. A data frame is matched by its
            column names, and an array must have the model's columns in order.
        covariates : DataFrame, mapping or array, optional
            The model's covariates and predictors, unless the features' tables have them.
        sites : array of shape (n_samples,), optional
            Needed by a model that harmonises, unless those tables have them.

        Returns
        -------
        DataFrame
            ``predicted``, ``score``, the probabilities of classes, and ``unlike_training``.
        """
        with python_call():
            if isinstance(X, Features):
                return self._of_features(X, covariates, sites)
            return self._of_array(X, covariates, sites)

    def _of_features(self, X: Features, covariates: Any, sites: Any) -> pd.DataFrame:
        model = self._saved
        settings = adopt_model_settings(model, X.asked.updated(apply=self._folder))
        # The columns that are passed in may be in no table.
        cohort = cohort_for(model, settings.updated(numeric=(), categorical=(), covariates=()))
        given = GivenColumns.of_rows(X.rows)
        types = settings.values(["numeric", "categorical", "covariates"])
        study = self._study(
            replace(cohort, settings=cohort.settings.updated(**types)), given, covariates, sites
        )
        applied = apply_model(model, study, workers_for(settings))
        for sentence in other_sessions(model, study.cohort):
            log.warning(sentence)
        for subject in sorted(set(X.rows["participant_id"]) - set(study.cohort.subjects)):
            log.warning(f"No prediction for {subject}: {study.cohort.excluded.get(subject)}.")
        return self._table(study, applied)

    def _of_array(self, X: Any, covariates: Any, sites: Any) -> pd.DataFrame:
        model, trained = self._saved, trained_with(self._saved)
        if trained.features == (TABLE,):
            if not isinstance(X, pd.DataFrame):
                raise ValueError(f"X must be a data frame of {join_names(trained.predictors)}.")
            blocks: Mapping[str, Block] = {}
        else:
            blocks = self._blocks(X)
        ids = arrays.row_ids(X, len(X))
        given = GivenColumns.of_array(X, ids)
        if not blocks:
            given.several("X", X.filter(list(columns_needed(model))))
        needed = columns_needed(model)
        settings = Settings(
            apply=self._folder,
            numeric=tuple(name for name, levels in needed.items() if levels is None),
            categorical=tuple(name for name, levels in needed.items() if levels is not None),
        )
        study = self._study(
            arrays.cohort_of(ids, trained.features, settings), given, covariates, sites
        )
        positions = pd.Index(ids).get_indexer(study.rows["participant_id"])
        samples = samples_from(study, blocks, positions, model)
        table = self._table(study, apply_to_samples(model, study, samples))
        table = table.iloc[np.argsort(positions)].drop(columns="participant_id")
        return table.set_axis(X.index if isinstance(X, pd.DataFrame) else range(len(table)))

    def _blocks(self, X: Any) -> Mapping[str, Block]:
        """The model's one block, filled from an array."""
        trained = trained_with(self._saved)
        (name, columns), *others = (c for c in self._saved.columns.items() if c[0] != TABLE)
        family = trained.features[0]
        if others or trained.sessions == "change" or family == "ica":
            raise ValueError("This model needs the features that load_features() returns.")
        names = column_names(columns)
        is_named = isinstance(X, pd.DataFrame) and names != arrays.default_names(len(names))
        if is_named and family != arrays.CONNECTIVITY:
            X = X.rename(columns=str)
            if absent := [name for name in names if name not in X.columns]:
                raise ValueError(
                    "The feature names should match those that were passed during fit. X lacks "
                    f"{join_names(absent, 5)}."
                )
            X = X[names]
        block = arrays.block_of(X, family)
        if (block.family == arrays.CONNECTIVITY) != (
            block.kind == "covariance"
        ) or block.family != family:
            form = "correlation matrices" if family == arrays.CONNECTIVITY else "a 2D array"
            raise ValueError(f"The model takes {form}, and X has shape {block.values.shape}.")
        if len(block.columns) != len(columns):
            raise ValueError(
                f"X has {len(block.columns)} features, but the model is expecting {len(columns)} "
                "features as input."
            )
        return {name: replace(block, columns=columns)}

    def _study(self, cohort: Cohort, given: GivenColumns, covariates: Any, sites: Any) -> Study:
        model, settings = self._saved, cohort.settings
        given.several("covariates", covariates)
        if site := given.one("site", sites):
            settings = settings.updated(site=site)
        cohort = given.added_to(cohort, settings)
        if absent := [name for name in columns_needed(model) if not cohort.phenotypes.has(name)]:
            raise ValueError(f"The model needs {join_names(absent)}. Pass that in `covariates`.")
        if model.training["sites"] and not settings.site:
            raise ValueError("The model removes the effects of sites. Pass `sites`.")
        check_columns(model, renaming_for(model, settings), cohort.phenotypes)
        return study_for(model, cohort, is_observed=False)

    def _table(self, study: Study, applied: Applied) -> pd.DataFrame:
        for sentence in describe_sites(applied.unseen_sites).warnings:
            log.warning(sentence)
        return prediction_table(self._saved, study, applied)

    def __repr__(self) -> str:
        saved = self._saved
        classes = f" ({', '.join(self.classes)})" if self.classes else ""
        return (
            f"<Model: {saved.settings['model']}, predicts {self.target}{classes} from "
            f"{join_names(saved.columns)}; trained on "
            f"{counted(saved.training['n_subjects'], 'subject')}>"
        )


def load_model(folder: str | os.PathLike[str]) -> Model:
    """Read the model in a folder, or in an analysis's. That runs no code from the folder."""
    with python_call():
        return Model(Path(folder).expanduser().absolute())
