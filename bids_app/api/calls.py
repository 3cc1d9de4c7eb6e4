"""What surrounds a call from Python: its options, its resources and its errors."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from threadpoolctl import threadpool_limits

from bids_app.core.errors import (
    CannotWriteError,
    ExpectedError,
    MissingInputError,
    suggestion,
)
from bids_app.core.parallel import Checkpoints, Workers
from bids_app.settings.data import CohortOptions, InputOptions, RunningOptions
from bids_app.settings.features import FeatureOptions, IcaOptions, StopSignalOptions
from bids_app.settings.model import OPTIONS, Settings, options_in
from bids_app.settings.options import Scope
from bids_app.settings.resolve import resolve
from bids_app.workflows.call import granted_workers

#: Options that either function takes.
_SHARED = {"categorical", "numeric", "connectivity_kind", "site", "family_id", "cv_unit"}
_SHARED |= {"plain_ridge", "nprocs", "mem"}
_OF_FILES = (InputOptions, CohortOptions, FeatureOptions, StopSignalOptions, IcaOptions)
#: Options that say which samples there are, and what their features hold.
LOADING = {name for group in _OF_FILES for name in group.model_fields} | _SHARED
LOADING |= {*options_in(Scope.DATASET), "decode", "degree_scaling", "long_distance"}
LOADING |= {name for name in OPTIONS if name.startswith("network_")}
_COMMAND_ONLY = {"apply", "rename", "pairwise", "predict_timeseries", "target", "audit"}
_COMMAND_ONLY |= RunningOptions.model_fields.keys() - {"export_features"}
VALIDATING = (set(OPTIONS) - LOADING - _COMMAND_ONLY) | _SHARED
_ERRORS = {MissingInputError: FileNotFoundError, CannotWriteError: OSError}


@contextmanager
def python_call() -> Iterator[None]:
    """Compute as the command does, on one thread, and raise its errors as Python's own."""
    try:
        with threadpool_limits(1):
            yield
    except ExpectedError as error:
        message = re.sub(r"(?<![\w-])--([a-z][a-z0-9-]+)", _as_keyword, str(error))
        raise _ERRORS.get(type(error), ValueError)(message) from None


def _as_keyword(flag: re.Match[str]) -> str:
    name = flag[1].replace("-", "_")
    keyword = {"site": "sites", "audit": "confounders", "target": "y"}.get(name, name)
    return f"`{keyword}`" if name in OPTIONS else flag[0]


def check_keywords(function: str, options: Mapping[str, Any], allowed: set[str]) -> None:
    for name in sorted(options.keys() - allowed):
        hint = suggestion(name, sorted(allowed))
        if name in LOADING | VALIDATING:
            hint = f"It belongs to {'load_features' if name in LOADING else 'validate'}()."
        raise TypeError(f"{function}() got an unexpected keyword argument '{name}'. {hint}")


def settings_from(options: Mapping[str, Any]) -> Settings:
    """The settings of one analysis, as the command would resolve these options."""
    first, *others = resolve(
        {name: _as_typed(value) for name, value in options.items() if value is not None}
    )
    if others:
        raise ValueError("Give one set of conditions to `decode`.")
    return first


def _as_typed(value: Any) -> Any:
    """Paths as text, and NumPy's and pandas's values as Python's."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(value, "tolist") else value


def workers_for(settings: Settings) -> Workers:
    """One process unless ``nprocs`` asks for more, and no checkpoints on disk."""
    granted = granted_workers(settings)
    return replace(granted, count=settings.nprocs or 1, checkpoints=Checkpoints())
