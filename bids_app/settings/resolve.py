"""From defaults, a recipe, a config file and flags to the settings of each analysis."""

import os
import re
import sys
import tomllib
from importlib.resources import files
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import ValidationError

from bids_app.core.errors import MissingInputError, UsageError, match_name, suggestion
from bids_app.registry import MODELS, PYTHON_ONLY
from bids_app.settings.model import OPTIONS, Settings, is_path, names_files
from bids_app.settings.options import flag

Values = dict[str, Any]
_RECIPES = Path(str(files("bids_app.settings") / "recipes"))


def recipe_names() -> list[str]:
    return sorted(path.stem for path in _RECIPES.glob("*.toml"))


def resolve(flags: Values, config: Path | None = None) -> list[Settings]:
    """One ``Settings`` for each analysis. Later wins: recipe, config file, flags.

    An ``[[analysis]]`` table overrides its own file, and a config file's tables replace a
    recipe's. Each set of ``decode`` conditions is an analysis of its own.
    """
    configured, config_tables = _read(config) if config else ({}, [])
    recipe: Values = {}
    recipe_tables: list[Values] = []
    if name := flags.get("recipe", configured.get("recipe")):
        flags = flags | {"recipe": match_name(str(name), recipe_names(), "recipe")}
        recipe, recipe_tables = _read(_RECIPES / f"{flags['recipe']}.toml")
    if config_tables:
        merged = [recipe | configured | table | flags for table in config_tables]
    else:
        merged = [recipe | table | configured | flags for table in recipe_tables or [{}]]
    analyses: list[Settings] = []
    for settings in (_with_implications(_validate(values)) for values in merged):
        if only_in_python := PYTHON_ONLY.keys() & {settings.model, *settings.features}:
            raise UsageError(
                f"'{min(only_in_python)}' stands for what was passed to validate() in Python, "
                "and cannot be asked for by name."
            )
        by_set = [settings.updated(decode=(names,)) for names in settings.decode]
        for single in by_set or [settings]:
            if single not in analyses:
                analyses.append(single)
    typed = flags.keys() | configured.keys() | {name for table in config_tables for name in table}
    _warn_of_idle_options(typed, analyses)
    return analyses


def _warn_of_idle_options(names: set[str], analyses: list[Settings]) -> None:
    if any(settings.apply for settings in analyses):  # The model's own settings decide.
        return
    for name in sorted(names & Settings.model_fields.keys()):
        extra: Any = Settings.model_fields[name].json_schema_extra or {}
        if (needs := extra.get("needs")) and not any(map(needs.holds, analyses)):
            print(f"warning: {flag(name)} changes nothing without {needs.words}.", file=sys.stderr)


def _with_implications(settings: Settings) -> Settings:
    """The settings, with those that follow from them."""
    if settings.trial_maps != "none" or settings.trial_target:
        settings = settings.updated(features=tuple(dict.fromkeys([*settings.features, "trials"])))
    if settings.pair and settings.cv_unit == "subject":  # Or a twin would train on the other.
        settings = settings.updated(cv_unit="pair")
    if settings.match and "cv_unit" not in settings.model_fields_set:
        settings = settings.updated(cv_unit="pair")  # A partner left in training lowers the score.
    is_kind_given = "connectivity_kind" in settings.model_fields_set or settings.apply
    if MODELS[settings.model].is_for_correlations and not is_kind_given:
        settings = settings.updated(connectivity_kind="correlation")
    if settings.predict_timeseries and "model" not in settings.model_fields_set:
        settings = settings.updated(model="elastic-net")
    if settings.predict_timeseries and "timeseries" not in settings.features:
        settings = settings.updated(features=(*settings.features, "timeseries"))
    return settings


def _read(path: Path) -> tuple[Values, list[Values]]:
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise MissingInputError(f"{path}: cannot read the config file: {error.strerror}.") from None
    except ValueError as error:
        raise UsageError(
            f"{path} is not valid TOML in UTF-8: {error}. Text needs straight quotes, paths "
            "forward slashes, and numbers a decimal point."
        ) from None
    tables = document.pop(next((key for key in document if key.lower() == "analysis"), ""), [])
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise UsageError(f"{path}: write each analysis under [[analysis]], with two brackets.")
    return _normalise(document, path), [_normalise(table, path) for table in tables]


def _normalise(table: Values, path: Path) -> Values:
    """Spell keys as the model does, and read paths from the file's own folder."""
    known = ["recipe", *OPTIONS]
    values = {}
    for key, value in table.items():
        name = re.sub(r"[-\s]+", "_", key.strip(" -").lower())
        if isinstance(value, dict) and (name not in known or not _is_mapping(name)):
            raise UsageError(
                f"{path}: settings stand at the top, under no [{key}]. Remove that line."
            )
        if name not in known:
            raise UsageError(f"{path}: there is no setting '{key}'. {suggestion(name, known)}")
        if name in values:
            raise UsageError(f"{path} sets '{name}' twice, in two spellings. Keep one.")
        if is_path(name) and isinstance(value, list):
            value = [_from_folder(path, item) for item in value]
        elif names_files(name, located := _from_folder(path, value)):
            value = located
        values[name] = value
    return values


def _is_mapping(name: str) -> bool:
    return get_origin(Settings.model_fields[name].annotation) is dict


def _from_folder(config: Path, value: Any) -> str:
    return str(config.parent / os.path.expanduser(str(value).strip()))


def _normalise_value(name: str, value: Any) -> Any:
    """A choice in any letter case, or a number with a decimal comma."""
    annotation = Settings.model_fields[name].annotation if name in Settings.model_fields else None
    if not isinstance(value, str):
        return value
    if get_origin(annotation) is Literal:
        choices = {str(choice).replace("_", "-"): choice for choice in get_args(annotation)}
        return choices[match_name(value.replace("_", "-"), choices, flag(name))]
    if float in (annotation, *get_args(annotation)) and re.fullmatch(r"\d*,\d\d?|0,\d+", value):
        return value.replace(",", ".")
    return value


def _validate(values: Values) -> Settings:
    try:
        return Settings(**{name: _normalise_value(name, value) for name, value in values.items()})
    except ValidationError as error:
        faults = []
        for fault in error.errors():
            cause = fault["msg"].removeprefix("Value error, ")
            if fault["loc"]:
                cause = f"{flag(str(fault['loc'][0]))}: {cause} (got {fault['input']!r})."
            faults.append(cause)
        raise UsageError("\n".join(faults)) from None
