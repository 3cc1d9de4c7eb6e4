"""Every option in one frozen model."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self, get_origin

from pydantic import model_validator

from bids_app.settings.data import CohortOptions, InputOptions, RunningOptions
from bids_app.settings.features import FeatureOptions, IcaOptions, StopSignalOptions
from bids_app.settings.learners import (
    DiscriminantOptions,
    GaussianProcessOptions,
    NetworkOptions,
    SparseOptions,
)
from bids_app.settings.options import OptionGroup, Scope
from bids_app.settings.prediction import (
    AuditOptions,
    PredictionOptions,
    StudyDesignOptions,
    ValidationOptions,
)


class Settings(
    InputOptions,
    CohortOptions,
    FeatureOptions,
    PredictionOptions,
    ValidationOptions,
    StudyDesignOptions,
    AuditOptions,
    StopSignalOptions,
    IcaOptions,
    DiscriminantOptions,
    GaussianProcessOptions,
    SparseOptions,
    NetworkOptions,
    RunningOptions,
):
    """The resolved settings of one analysis.

    Where ``--target`` has several names or a wildcard, ``targets`` holds them, not ``target``.
    ``site_was_found`` says that ``site`` was not given, but recognised among the columns.
    ``estimator`` is the scikit-learn model that ``validate()`` was given, if any.
    """

    bids_dir: Path = Path()
    output_dir: Path = Path()
    recipe: str | None = None
    targets: tuple[str, ...] = ()
    site_was_found: bool = False
    estimator: Any = None

    @model_validator(mode="before")
    @classmethod
    def _one_or_several_targets(cls, values: dict[str, Any]) -> dict[str, Any]:
        if (given := values.get("target")) is None:
            return values
        names = list(dict.fromkeys(map(str, given if isinstance(given, list | tuple) else [given])))
        if len(names) == 1 and "*" not in names[0]:
            return values | {"target": names[0]}
        return values | {"target": None, "targets": names}

    @model_validator(mode="before")
    @classmethod
    def _single_values_as_lists(cls, values: dict[str, Any]) -> dict[str, Any]:
        lists = {n for n, f in cls.model_fields.items() if get_origin(f.annotation) is tuple}
        return {
            name: [value] if name in lists and not isinstance(value, list | tuple) else value
            for name, value in values.items()
        }

    def updated(self, **changes: Any) -> Self:
        """A copy with some values changed, which are validated like any others."""
        checked = type(self)(**changes)
        return self.model_copy(update={name: getattr(checked, name) for name in changes})

    def values(self, names: Iterable[str]) -> dict[str, Any]:
        """The named settings as JSON values."""
        return self.model_dump(mode="json", include=set(names))


GROUPS = [group for group in Settings.__bases__ if issubclass(group, OptionGroup)]


def is_path(name: str) -> bool:
    return "Path" in str(Settings.model_fields[name].annotation)


def names_files(name: str, value: Any) -> bool:
    """Whether a setting's value is a path. An atlas may be a name instead."""
    return is_path(name) or (name == "atlas" and bool(value) and os.path.isfile(value))


def shown(value: Any) -> str:
    """A setting's value as it would be typed."""
    if isinstance(value, dict):
        value = [f"{name}={text}" for name, text in value.items()]
    if isinstance(value, list):
        return " ".join(map(shown, value)) or "unset"
    return "unset" if value is None else f"{value:g}" if isinstance(value, float) else str(value)


def _scope_of(name: str) -> Scope:
    declared: Any = Settings.model_fields[name].json_schema_extra
    return declared["scope"]


def options_in(scope: Scope) -> list[str]:
    """The options that have any of these scopes."""
    return [name for name in OPTIONS if _scope_of(name) & scope]


OPTIONS = [name for group in GROUPS for name in group.model_fields]
#: Settings that can change a result, and those of them that a saved model keeps.
ANALYSIS_SETTINGS = [name for name in OPTIONS if Scope.RUNNING not in _scope_of(name)]
MODEL_SETTINGS = [name for name in ANALYSIS_SETTINGS if Scope.PRIVATE not in _scope_of(name)]
ANALYSIS_SETTINGS.append("targets")
