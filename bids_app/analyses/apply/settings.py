"""The settings under which a saved model runs on a new dataset."""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import ValidationError

from bids_app.core.columns import Voxels, same_anatomy, split_cohort
from bids_app.core.errors import DataError, MissingInputError, UsageError, join_names
from bids_app.core.progress import log
from bids_app.features.design import parse_contrast
from bids_app.features.resources import RESOURCES, resource_file
from bids_app.features.table.family import predictor_levels
from bids_app.inputs.atlases import SPHERES
from bids_app.models.covariates import Levels
from bids_app.outputs.saved_model import SavedModel
from bids_app.registry import PYTHON_ONLY
from bids_app.settings.model import Settings, options_in
from bids_app.settings.options import Scope, flag
from bids_app.study.cohort import ModelData
from bids_app.study.design import StudyDesign
from bids_app.study.renaming import Renaming


def renaming_for(model: SavedModel, given: Settings) -> Renaming:
    trained, training = trained_with(model), model.training
    names = [
        *trained.task,
        *trained.conditions,
        *sum(trained.decode, ()),
        *filter(None, [trained.site]),
    ]
    names += [model.target.name, *model.target.classes, *training["sites"]]
    names += training.get("sessions", ())
    for name, categories in columns_needed(model).items():
        names += [name, *(categories or [])]
    for recorded in model.extraction.values():
        names += recorded.get("baseline", ())
        names += [n for text in recorded.get("contrast", {}).values() for n in parse_contrast(text)]
    return Renaming(given.rename, names)


def columns_needed(model: SavedModel) -> Levels:
    """The covariates and the predictors, each with its categories, or None for a number."""
    return {**model.training["covariates"], **predictor_levels(model)}


def model_data(model: SavedModel, given: Settings) -> ModelData:
    """The model's sessions and tasks, in the dataset's names."""
    renaming, tasks = renaming_for(model, given), defaultdict(list)
    for source in dict.fromkeys(name.split()[0] for name in model.columns):
        family, _, task = source.partition(":")
        if task:
            tasks[family].append(renaming.as_label(task))
    # A model of single visits holds for any of them, unless it tells them apart.
    any_visit = trained_with(model).sessions == "separate" and not _classifies_visits(model)
    sessions = () if any_visit else model.training.get("sessions", ())
    columns = list(model.loaded_columns.values())
    return ModelData(list(map(renaming.as_label, sessions)), dict(tasks), columns)


def _classifies_visits(model: SavedModel) -> bool:
    return StudyDesign.of(trained_with(model)).classifies_visits


def trained_with(model: SavedModel) -> Settings:
    """The group-level settings, from which the model's steps and learner are built again."""
    return _validated(_settings_among(model.settings))


def adopt_model_settings(model: SavedModel, given: Settings) -> Settings:
    """The model's group-level settings for the user's dataset, in that dataset's names."""
    renaming, trained = renaming_for(model, given), trained_with(model)
    if PYTHON_ONLY.keys() & set(trained.features):
        raise UsageError(
            f"The model in {given.apply} was trained on an array, so it cannot find its features "
            "in files. In Python, pass the same columns to load_model(folder).predict()."
        )
    values: dict[str, Any] = _settings_among(model.settings) | {
        "task": [renaming.as_label(task) for task in trained.task],
        "conditions": [renaming.as_label(name) for name in trained.conditions],
        "decode": [[renaming.as_label(n) for n in names] for names in trained.decode],
        "cv_unit": "run" if trained.cv_unit == "run" else "subject",
        "covariates": [renaming.in_dataset(name) for name in model.training["covariates"]],
        "predictors": [renaming.in_dataset(name) for name in trained.predictors],
        "space": _space(model),
        "test_set": None,
        "mask": None,
        "regions": trained.regions,
        "region_means": trained.region_means,
        "include": [*given.include, *filter(None, [given.test_set])],
    }
    for name, categories in columns_needed(model).items():
        option = "numeric" if categories is None else "categorical"
        values.setdefault(option, list(getattr(given, option))).append(renaming.in_dataset(name))
    settings = _override(given, values | _resources(model, given))
    if (settings.sessions == "change") != (trained.sessions == "change"):
        was = "was" if trained.sessions == "change" else "was not"
        raise UsageError(
            f"The model {was} trained on the change between visits. Leave out --sessions."
        )
    if _classifies_visits(model):
        return settings.updated(target=trained.target, sessions=trained.sessions)
    return settings


def extraction_passes(model: SavedModel, given: Settings) -> list[Settings]:
    """Participant-level settings that make the model's features: one, unless its families were
    made with different ones."""
    settings, renaming = adopt_model_settings(model, given), renaming_for(model, given)
    passes: list[dict[str, Any]] = []
    for family, recorded in model.extraction.items():
        # Where a file was given, the record has its checksum, and the model has its content.
        needed = {
            k: v for k, v in _settings_among(recorded).items() if k not in (*RESOURCES, "ica_maps")
        }
        if "baseline" in needed:
            needed["baseline"] = [renaming.in_dataset(name) for name in needed["baseline"]]
        if "contrast" in needed:
            needed["contrast"] = {n: renaming.expression(t) for n, t in needed["contrast"].items()}
        if tasks := model_data(model, given).tasks_by_family.get(family):
            needed["task"] = tasks
        needed["space"] = needed.get("space") or settings.space
        agreeing = (
            other for other in passes if all(other.get(k, v) == v for k, v in needed.items())
        )
        chosen = next(agreeing, None)
        if chosen is None:
            chosen = {"features": []}
            passes.append(chosen)
        chosen |= needed | {"features": [*chosen["features"], family]}
    return [_override(given, settings.model_dump() | values) for values in passes]


def warn_of_overruled(model: SavedModel, given: Settings) -> None:
    """Say which of the user's flags give way to the model, and where the model gives way."""
    used = [adopt_model_settings(model, given), *extraction_passes(model, given)]
    extended = {"include", "test_set", "numeric", "categorical", *RESOURCES}
    if ignored := [
        flag(name)
        for name in sorted(given.model_fields_set - extended)
        if all(getattr(given, name) != getattr(adopted, name) for adopted in used)
    ]:
        log.warning(
            f"The model has its own {join_names(ignored)}, which is used in place of yours."
        )
    trained, asked = _space(model), (given.space or "").partition(":")[0]
    templates = {split_cohort(space)[0].casefold() for space in (trained or "", asked)}
    if trained and asked and len(templates) > 1:
        log.warning(f"The model was trained in {trained}, and {asked} does not match it exactly.")


def require_trained_template(model: SavedModel, spaces: Iterable[str]) -> None:
    """Refuse images in another template than that of the model's voxels or atlas."""
    if not (trained := _space(model)):
        return
    if others := sorted({space for space in spaces if not same_anatomy(trained, space)}):
        raise UsageError(
            f"The model was trained in {trained}, and the images are in "
            f"{join_names(space or 'native space' for space in others)}, where its voxels lie in "
            f"other anatomy. Run fMRIPrep with --output-spaces {shlex.quote(trained)}."
        )


def _space(model: SavedModel) -> str | None:
    spaces = [recorded.get("space") for recorded in model.extraction.values()]
    spaces += [c.grid.space for c in model.loaded_columns.values() if isinstance(c, Voxels)]
    return next(filter(None, spaces), None)


def _resources(model: SavedModel, given: Settings) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for recorded in model.extraction.values():
        for name in (name for name in RESOURCES if recorded.get(name)):
            if name in model.resources:
                values[name] = str(resource_file(model.resources[name]))
                values |= {"atlas_labels": None} if name == "atlas" else {}
            elif name == "atlas" and recorded[name].split()[0] == SPHERES:
                values[name] = SPHERES
            elif not getattr(given, name):
                raise MissingInputError(
                    f"{given.apply} lacks its folder '{name}'. Copy the model whole, or give the "
                    f"{flag(name)} that it was trained with."
                )
    return values


def _settings_among(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name in Settings.model_fields}


def _override(given: Settings, values: Mapping[str, Any]) -> Settings:
    """The given settings with a model's values, except where the call decides."""
    kept = set(options_in(Scope.STUDY)) | (given.model_fields_set & set(options_in(Scope.DATASET)))
    return _validated(given.model_dump() | {k: v for k, v in values.items() if k not in kept})


def _validated(values: Mapping[str, Any]) -> Settings:
    try:
        return Settings(**values)
    except ValidationError as error:
        places = [fault["loc"] for fault in error.errors()]
        flags = (flag(str(place[0])) if place else "set of options" for place in places)
        names = join_names(dict.fromkeys(flags))
        raise DataError(f"The model's {names} is not valid. Copy the model again.") from None
