"""A saved model's predictions of a new dataset's features, alike at both levels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bids_app.analyses.apply.novelty import mean_motion, traits, unlike
from bids_app.analyses.apply.settings import (
    columns_needed,
    extraction_passes,
    model_data,
    renaming_for,
    require_trained_template,
    trained_with,
)
from bids_app.core.arrays import Array
from bids_app.core.columns import space_of
from bids_app.core.errors import DataError, UsageError, join_names
from bids_app.core.labels import to_label
from bids_app.core.learning import Prediction
from bids_app.core.parallel import Workers
from bids_app.core.samples import COVARIATE, Samples
from bids_app.features.base import family_named
from bids_app.features.maps import condition_of
from bids_app.features.resources import RESOURCES
from bids_app.inputs.phenotypes import Phenotypes
from bids_app.outputs.records import extends
from bids_app.outputs.saved_model import SavedModel
from bids_app.outputs.store import StoredFile
from bids_app.settings.model import Settings, options_in
from bids_app.settings.options import Scope, flag
from bids_app.study.cohort import Cohort, assemble_cohort
from bids_app.study.design import SampleKind, StudyDesign
from bids_app.study.loading import load_samples
from bids_app.study.renaming import HINT, Renaming, renamable
from bids_app.study.screening import off_for_model
from bids_app.study.study import Study, define_study
from bids_app.study.targets import ModelTarget
from bids_app.validation.assembly import build_learner, build_pipeline, model_class
from bids_app.validation.audit.solver import is_known
from bids_app.validation.pipeline import Pipeline


@dataclass(frozen=True)
class Applied:
    """``unusual`` says for each row how it is unlike the training data, or is "". ``unseen_sites``
    are those that a harmonising model has no estimate for. ``grossly_off`` has a reason for each
    subject whose prediction means nothing."""

    samples: Samples
    pipeline: Pipeline
    prediction: Prediction
    unusual: Sequence[str]
    unseen_sites: Sequence[str]
    grossly_off: Mapping[str, str]


def cohort_for(model: SavedModel, settings: Settings) -> Cohort:
    """The cohort of adopted settings, with its conditions under the model's names."""
    with renamable():
        cohort = assemble_cohort(settings, model_data(model, settings))
    trained, renaming = trained_with(model), renaming_for(model, settings)
    labels = map(to_label, (*trained.conditions, *sum(trained.decode, ())))
    names = {renaming.as_label(label).casefold(): label for label in labels}

    def renamed(file: StoredFile) -> StoredFile:
        name = names.get(condition_of(file))
        return replace(file, entities={**file.entities, "contrast": name}) if name else file

    site = settings.site or (trained.site and renaming.in_dataset(trained.site))
    if not settings.site and not cohort.phenotypes.has(str(site)):
        site = None
    # Trials are chosen from the dataset's own events, and not by the names of files.
    decode = settings.decode if cohort.design.sample is SampleKind.TRIAL else trained.decode
    maps = [file for file in cohort.all_files if file.entities["extension"] != ".tsv"]
    maps = [file for file in maps if not file.layout]
    require_trained_template(model, filter(None, (space_of(file.entities) for file in maps)))
    _require_same_extraction(model, cohort)
    return replace(
        cohort,
        settings=cohort.settings.updated(conditions=trained.conditions, decode=decode, site=site),
        files={family: list(map(renamed, files)) for family, files in cohort.files.items()},
    )


def check_columns(
    model: SavedModel, renaming: Renaming, phenotypes: Phenotypes, later: Sequence[str] = ()
) -> None:
    """Refuse covariates and predictors that nobody has in a form that the model knows.
    Skips ``later`` ones."""
    for name, categories in columns_needed(model).items():
        if name.partition("@")[0] in later:
            continue
        with renamable():
            column = phenotypes.column(renaming.in_dataset(name))
        if not (values := sorted(set(phenotypes.categories(column)) - {""})):
            raise DataError(f"The model needs '{column}', which is n/a for everybody. Fill it in.")
        if categories is None:
            phenotypes.numbers(column)
        elif categories and not any(renaming.category(value, categories) for value in values):
            raise UsageError(
                f"'{column}' has {join_names(values)}; the model knows "
                f"{join_names(categories)}. {HINT}"
            )


def _require_same_extraction(model: SavedModel, cohort: Cohort) -> None:
    recorded = cohort.extraction()
    for wanted in extraction_passes(model, cohort.settings):
        for family in (name for name in wanted.features if name in recorded):
            trained = model.extraction[family]
            expected = wanted.values(trained) | {n: trained[n] for n in RESOURCES if n in trained}
            if differing := [
                flag(name)
                for name, value in expected.items()
                if name not in (*options_in(Scope.DATASET), "ica_maps", "ica_components")
                and not extends(recorded[family].get(name, value), value)
            ]:
                raise DataError(
                    f"The {family} features in {cohort.store.root} differ from the model's in "
                    f"{join_names(differing)}. Make them with the participant level and this "
                    "--apply, in another OUTPUT_DIR."
                )


def other_sessions(model: SavedModel, cohort: Cohort) -> list[str]:
    """A sentence if the visits are named otherwise than those that trained the model."""
    trained = model_data(model, cohort.settings).sessions
    used = list(cohort.session_counts)
    if not trained or not used or [*map(str.casefold, used)] == [*map(str.casefold, trained)]:
        return []
    return [
        f"The model was trained on session {join_names(trained)}, and is applied to "
        f"{join_names(used)}. Make sure that these visits correspond, and that none of these "
        "people trained it."
    ]


def study_for(model: SavedModel, cohort: Cohort, is_observed: bool) -> Study:
    renaming = renaming_for(model, cohort.settings)
    return define_study(cohort, ModelTarget(model.target, renaming, is_observed))


def apply_model(model: SavedModel, study: Study, workers: Workers) -> Applied:
    return apply_to_samples(model, study, load_samples(study, workers, model))


def apply_to_samples(model: SavedModel, study: Study, samples: Samples) -> Applied:
    trained = trained_with(model)
    if absent := [name for name in model.columns if name not in samples.blocks]:
        raise _inconsistent(study, f"they give no {join_names(absent)}")
    samples = replace(samples, blocks={name: samples.blocks[name] for name in model.columns})
    input_kind = model_class(trained).input_kind
    steps = {name: family_named(name, trained).steps(input_kind) for name in study.cohort.files}
    learner = build_learner(trained, model.target, StudyDesign.of(trained).plan)
    pipeline = build_pipeline(trained, learner, samples.blocks, steps)
    for name, fitted in model.fitted.steps.items():
        if set(fitted) != {step.name for step in pipeline.steps[name]}:
            raise _inconsistent(study, f"{name} was fitted with other steps")

    table, gaps = _renamed_covariates(model, study)
    renamed = replace(samples, table={**samples.table, **table})
    try:
        prepared = pipeline.transform(model.fitted.steps, renamed)
        prediction = learner.predict(model.fitted.learner, prepared)
    except (LookupError, ValueError) as error:
        raise _inconsistent(study, repr(error)) from error
    if not np.isfinite(prediction.scores).all():
        raise _inconsistent(study, "its scores are not finite")
    row_traits = traits(renamed, prepared, mean_motion(study))
    reasons = unlike(row_traits, model.training["typical"])
    off = off_for_model(study, samples, model.training, row_traits)
    unusual = ["; ".join(first + second) for first, second in zip(reasons, gaps, strict=True)]
    sites = samples.table.get("site", np.full(len(samples), ""))
    unseen = sorted({s or "n/a" for s in sites[table["site"] == ""]}) if "site" in table else []
    return Applied(samples, pipeline, prediction, unusual, unseen, off)


def _inconsistent(study: Study, cause: str) -> DataError:
    return DataError(
        f"The model in {study.cohort.settings.apply} does not fit its own settings ({cause}). "
        "Copy it again."
    )


def _renamed_covariates(
    model: SavedModel, study: Study
) -> tuple[Mapping[str, Array], list[list[str]]]:
    """The rows' covariates and sites, and for each row which of the needed columns it lacks."""
    table: dict[str, Array] = {}
    gaps: list[list[str]] = [[] for _ in study.labels]

    for name, categories in columns_needed(model).items():
        values = study.model_column(name, categories)
        if name in model.training["covariates"]:
            table[COVARIATE + name] = values
        for row in np.flatnonzero(~is_known(values)):
            gaps[row].append(f"{name} is missing or new, and takes the training mean")
    if trained_with(model).harmonize != "none":
        sites = study.rows.get("site", [""] * len(gaps))
        table["site"] = study.renaming.categories(sites, model.training["sites"])
    return table, gaps
