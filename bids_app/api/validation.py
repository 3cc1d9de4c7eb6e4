"""``validate()``: the group level's standard analysis, of features that are in memory."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.utils import assert_all_finite
from sklearn.utils.multiclass import check_classification_targets

from bids_app import registry
from bids_app.analyses.export import ROW_NAMES, check_export
from bids_app.analyses.predict import analyse, screen, trainable_study
from bids_app.api import arrays
from bids_app.api.calls import VALIDATING, check_keywords, python_call, settings_from, workers_for
from bids_app.api.columns import GivenColumns, as_cells
from bids_app.api.features import Features
from bids_app.api.result import ValidationResult
from bids_app.core.labels import canonical
from bids_app.core.samples import TABLE, Block, Samples
from bids_app.models.scikit.learner import GivenEstimator
from bids_app.settings.model import Settings
from bids_app.study.cohort import Cohort, with_columns_settled
from bids_app.study.design import AnalysisKind
from bids_app.study.loading import samples_from
from bids_app.study.relatives import merge_overlapping
from bids_app.study.study import Study
from bids_app.validation.assembly import check_settings

#: Integers with no more distinct values than this are taken for the codes of classes.
MAX_CODES = 10
_DEFAULTS = {"folds": 5, "repeats": 10}


def validate(
    X: Any,
    y: Any = None,
    model: Any = "ridge",
    groups: Any = None,
    sites: Any = None,
    covariates: Any = None,
    confounders: Any = None,
    folds: int = 5,
    repeats: int = 10,
    permutations: int | None = None,
    random_seed: int = 0,
    *,
    standardize: bool = True,
    **options: Any,
) -> ValidationResult:
    """Cross-validate a model, test it by permutation and audit it, as the command does.

    Parameters
    ----------
    X : array or DataFrame of shape (n_samples, n_features), or Features
        NaN is missing. Correlation matrices ``(n_samples, n_regions, n_regions)`` are connectivity.
    y : array of shape (n_samples,)
        Classes or numbers. Integers with at most 10 values are classes, unless the estimator is a
        regressor. With ``Features``, this and the next four may be names of columns, and the
        default is the command's.
    model : str or scikit-learn estimator
        A value of ``--model``, or an estimator, which is cloned for every fit and gets ``X`` as
        it was given.
    groups : array of shape (n_samples,), optional
        Rows of one group, such as a person or a family, share a fold and are resampled together.
    sites : array of shape (n_samples,), optional
        Folds are balanced on the sites, and labels are permuted within them.
    covariates, confounders : DataFrame, mapping or array of shape (n_samples, k), optional
        Covariates are regressed out of the features in each fold. Both are audited.
    folds, repeats, permutations, random_seed : int
        As the command's options.
    standardize : bool
        Whether a named model scales an array's columns to unit variance in each fold. False
        leaves them in their units, as the command leaves voxels.
    **options
        Further options of the group level, such as ``harmonize="combat"`` or ``cv_unit="site"``.
    """
    check_keywords("validate", options, VALIDATING)
    counts = {"folds": folds, "repeats": repeats}
    options |= {name: count for name, count in counts.items() if count != _DEFAULTS[name]}
    options |= {"permutations": permutations, "random_seed": random_seed}
    estimator = None if isinstance(model, str) else _unfitted(model, random_seed)
    with python_call():
        if isinstance(X, Features):
            blocks, cohort = X.blocks, X.study.cohort
            # What was asked for then wins over what a model or a pair implies now.
            carried = {"connectivity_kind", "plain_ridge", "cv_unit"}
            options = X.asked.values(X.asked.model_fields_set & carried) | options
            given = GivenColumns.of_rows(X.rows)
        else:
            is_adjusted = covariates is not None or options.get("harmonize", "none") != "none"
            blocks = _blocks_of(X, estimator is not None, is_adjusted, standardize)
            ids = arrays.row_ids(X, len(next(iter(blocks.values())).values))
            cohort = arrays.cohort_of(ids, list(blocks), Settings())
            given = GivenColumns.of_array(X, ids)
        options |= {
            "target": _target(given, y, cohort),
            "site": given.one("site", options.get("site") if sites is None else sites),
            "family_id": _families(given, options.get("family_id") if groups is None else groups),
            "pair": given.one("pair", options.get("pair")),
            "covariates": given.several("covariates", covariates) or None,
            "audit": given.several("confounders", confounders) or None,
            "predictors": given.several("predictors", options.get("predictors")) or None,
            "model": model if estimator is None else None,
        }
        settings = _settings(cohort.settings, options, given, estimator)
        study = _study(given.added_to(cohort, settings), blocks)
        study, samples = screen(study, samples_from(study, blocks, _positions(study, given.rows)))
        result = analyse(study, samples, workers_for(settings))
    positions = _positions(study, given.rows)
    return ValidationResult(
        result,
        study,
        positions,
        _labels(given, settings.target),
        _checksum(study, samples),
    )


def _unfitted(model: Any, seed: int) -> Any:
    """A clone whose unset random states are seeded, so that the result can be repeated."""
    model = clone(model)
    if not (hasattr(model, "predict") and (is_classifier(model) or is_regressor(model))):
        raise TypeError(f"model must be a classifier or a regressor; {model!r} is neither.")
    unset = [
        name
        for name, value in model.get_params().items()
        if name.rpartition("__")[2] == "random_state" and value is None
    ]
    return model.set_params(**dict.fromkeys(unset, seed))


def _blocks_of(X: Any, is_foreign: bool, is_adjusted: bool, standardize: bool) -> dict[str, Block]:
    if is_foreign and not is_adjusted:
        block = arrays.as_given(X)
    else:
        scaled = standardize and not is_foreign
        block = arrays.block_of(X, registry.VARIABLES if scaled else registry.ARRAY)
    return {block.family: block}


def _target(given: GivenColumns, y: Any, cohort: Cohort) -> str | None:
    if cohort.design.within_scans:
        conditions = given.rows.get("condition", [])
        if y is not None and list(y) != list(conditions):
            raise ValueError("These features were loaded to decode their own labels. Leave out y.")
        return None
    if not cohort.all_files and (y is None or isinstance(y, str)):
        raise ValueError(f"validate() requires y to be passed as an array, but y is {y!r}.")
    name = given.one("y", y)
    if not cohort.all_files and given.columns[str(name)].isna().any():
        assert_all_finite(np.array([np.nan]), input_name="y")
    if isinstance(given.source, pd.DataFrame) and name in given.source:
        raise ValueError(f"X has a column '{name}', as y is called. Drop it, or rename y.")
    return name


def _families(given: GivenColumns, groups: Any) -> str | None:
    """The column of the rows that belong together, by ``groups`` or as one subject of the index."""
    if isinstance(groups, str):
        return groups
    ids, named = given.rows["participant_id"], given.subjects
    keys = [] if groups is None else [as_cells(given.read("groups", groups))]
    keys += [list(named)] if named and list(named) != list(ids) else []
    if not keys:
        return None
    sets = (set(own) for key in keys for text, own in ids.groupby(np.array(key)) if text)
    # Renamed, as a table's 0 or "none" would stand for no family.
    family = {who: f"group {n}" for n, own in enumerate(merge_overlapping(sets)) for who in own}
    return given.one("groups", ids.map(family).to_numpy())


def _labels(given: GivenColumns, target: str | None) -> dict[str, Any]:
    """The values of ``y``, by their names as classes."""
    values = given.columns[target].dropna().unique().tolist() if target in given.columns else []
    return {canonical(str(value)): value for value in values}


def _settings(
    loaded: Settings, options: Mapping[str, Any], given: GivenColumns, estimator: Any
) -> Settings:
    """The settings that the features were ``loaded`` with, and those of this call."""
    asked = settings_from(options)
    changes = {name: getattr(asked, name) for name in asked.model_fields_set}
    if loaded.site_was_found:  # It is looked for again, as the target may be that column.
        changes = {"site": None, "site_was_found": False} | changes
    if asked.predictors:
        changes["features"] = (*loaded.features, TABLE)
    types = {n: (*getattr(loaded, n), *getattr(asked, n)) for n in ("categorical", "numeric")}
    if (target := asked.target) and target not in types["categorical"] + types["numeric"]:
        y = given.columns.get(target)
        if estimator is not None:
            if is_classifier(estimator) and y is not None and y.dtype.kind == "f":
                check_classification_targets(y.dropna())
            types["categorical" if is_classifier(estimator) else "numeric"] += (target,)
        elif y is not None and y.dtype.kind in "iu" and y.nunique() <= MAX_CODES:
            types["categorical"] += (target,)
    settings = loaded.updated(**changes | types)
    if estimator is None:
        return settings
    for name in ("top_k", "prevalence", "predictors"):
        if getattr(settings, name):
            raise ValueError(f"`{name}` works with the named models, not with an estimator.")
    columns = list(given.source) if isinstance(given.source, pd.DataFrame) else []
    wrapped = GivenEstimator(estimator, _labels(given, target), columns or None)
    return settings.updated(model=registry.ESTIMATOR, estimator=wrapped)


def _study(cohort: Cohort, blocks: Mapping[str, Block]) -> Study:
    settings = cohort.settings
    check_settings(settings)
    if settings.predictors:
        cohort = replace(cohort, files={**cohort.files, TABLE: []})
    cohort = with_columns_settled(cohort)
    if cohort.kind is not AnalysisKind.PREDICTION:
        raise ValueError("validate() predicts one target. Give one y.")
    needs_series = settings.graph_structure or not registry.MODELS[settings.model].takes_matrix
    if needs_series and not any("volumes" in block.per_row for block in blocks.values()):
        raise ValueError("Group graphs need the time series that load_features() reads.")
    check_export(cohort)
    for method in registry.methods_used(settings):
        method.check(cohort)
    study = trainable_study(cohort)
    if settings.estimator and is_classifier(settings.estimator.model) == study.target.numeric:
        kind = "a number" if study.target.numeric else "classes"
        raise ValueError(f"Unknown label type: the target is {kind}, which the model cannot fit.")
    return study


def _positions(study: Study, rows: pd.DataFrame) -> Any:
    """The position among ``rows`` of each of the study's."""
    keys = [name for name in ROW_NAMES if name in study.rows]
    if keys != list(rows):
        raise ValueError("`cv_unit='run'` changes what a row is. Give it to load_features().")
    return pd.MultiIndex.from_frame(rows).get_indexer(pd.MultiIndex.from_frame(study.rows[keys]))


def _checksum(study: Study, samples: Samples) -> str:
    """Of the data and the estimator, so that different analyses get different folders."""
    estimator = study.cohort.settings.estimator
    digest = hashlib.sha256(repr(estimator and estimator.model).encode())
    values = [block.values for block in samples.blocks.values()]
    for array in (study.labels, *samples.table.values(), *values):
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
