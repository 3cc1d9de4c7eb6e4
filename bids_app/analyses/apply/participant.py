"""``participant --apply``: extract features as a saved model did, and predict each subject."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd

from bids_app.analyses.apply.predictions import (
    Applied,
    apply_model,
    check_columns,
    cohort_for,
    other_sessions,
    study_for,
)
from bids_app.analyses.apply.settings import (
    adopt_model_settings,
    columns_needed,
    extraction_passes,
    renaming_for,
    require_trained_template,
    warn_of_overruled,
)
from bids_app.analyses.clinical.rates import CALL_COLUMNS
from bids_app.analyses.findings import PREDICTION_COLUMNS, describe_sites, prediction_columns
from bids_app.core.errors import SOME_SUBJECTS_FAILED, UsageError, counted, join_names, suggestion
from bids_app.core.findings import ResultTable
from bids_app.core.labels import to_label
from bids_app.core.parallel import Workers
from bids_app.core.progress import log
from bids_app.core.samples import TABLE
from bids_app.features.base import family_named
from bids_app.features.design import parse_contrast
from bids_app.features.maps import condition_of
from bids_app.inputs.discovery import Run, find_runs
from bids_app.inputs.phenotypes import Phenotypes
from bids_app.inputs.roots import preprocessed_root, raw_root
from bids_app.inputs.runs import read_run
from bids_app.inputs.tables import read_table
from bids_app.outputs.dataset import describe_dataset
from bids_app.outputs.names import subjects_in
from bids_app.outputs.saved_model import SavedModel, load_model
from bids_app.outputs.store import FeatureStore
from bids_app.outputs.writer import Writer
from bids_app.settings.model import Settings
from bids_app.study import outdated
from bids_app.study.design import SampleKind, StudyDesign
from bids_app.study.renaming import HINT, renamable
from bids_app.study.run_quality import AS_PHENOTYPES
from bids_app.study.study import Study
from bids_app.study.targets import priors
from bids_app.workflows.participant import run_participant_level

_IDENTIFIERS = ["participant_id", "session", "run", "condition"]
COLUMNS = {name: PREDICTION_COLUMNS[name] for name in ("predicted", "score", "probability")}
COLUMNS |= CALL_COLUMNS
COLUMNS["unlike_training"] = "How this subject is unlike the training data; n/a if in no way."


def apply_to_subjects(analyses: Sequence[Settings], workers: Workers) -> int:
    """Apply each model that the analyses name. Returns the exit code."""
    distinct = {(given.apply, given.name): given for given in reversed(analyses) if given.apply}
    return max(_apply(given, workers) for given in reversed(distinct.values()))


def _apply(given: Settings, workers: Workers) -> int:
    assert given.apply
    model = load_model(given.apply)
    settings = adopt_model_settings(model, given)
    if StudyDesign.of(settings).sample is SampleKind.TRIAL:
        raise UsageError(
            "A model of single trials is applied at the group level. Extract the features as for "
            "its training, with --features trials, then give --apply there."
        )
    priors(settings, model.target)
    warn_of_overruled(model, given)
    code = 0
    if not (given.features_dir or given.features_pattern) and settings.features != (TABLE,):
        if not model.extraction:
            raise UsageError(
                f"{given.apply} was trained on another tool's features. Make them in the same way "
                "for this dataset, and give their --features-dir or --features-pattern."
            )
        passes = extraction_passes(model, given)
        subjects = _check_dataset(model, passes)
        code = max(run_participant_level([extraction], workers) for extraction in passes)
        if code > SOME_SUBJECTS_FAILED or settings.dry_run:
            return code
        settings = _for_extracted(settings.updated(features_dir=settings.output_dir), subjects)
    return max(code, _predict(model, settings, workers))


def _check_dataset(model: SavedModel, passes: Sequence[Settings]) -> list[str]:
    """Refuse a dataset that lacks a task, covariate or condition. Returns the chosen subjects."""
    settings = passes[0]
    with renamable():
        runs = find_runs(settings.updated(task=[task for each in passes for task in each.task]))
    if any(family_named(name, settings).reads_bold for name in model.extraction):
        require_trained_template(model, (run.space for run in runs))
    # Which visit a column is read at depends on the features, so such columns are checked later.
    if needed := columns_needed(model):
        everybody = [f"sub-{label}" for label in subjects_in(preprocessed_root(settings))]
        phenotypes = Phenotypes(raw_root(settings.bids_dir), everybody, settings)
        renaming = renaming_for(model, settings)
        columns = {name: renaming.in_dataset(name) for name in needed}
        later = [
            n for n, c in columns.items() if phenotypes.has(c) and phenotypes.varies_by_visit(c)
        ]
        check_columns(model, renaming, phenotypes, [*AS_PHENOTYPES, *later])
    for extraction in passes:
        _require_conditions(extraction, runs)
    return sorted({run.entities["sub"] for run in runs})


def _require_conditions(settings: Settings, runs: Sequence[Run]) -> None:
    """Read events until every condition is seen. One subject of a job array may well lack one, so
    the others' are read before that is an error."""
    if not any(family_named(name, settings).uses_events for name in settings.features):
        return
    contrasts = {to_label(name).casefold(): text for name, text in settings.contrast.items()}
    needed = [
        term
        for name in (*settings.conditions, *StudyDesign.of(settings).conditions)
        for term in parse_contrast(contrasts.get(name.casefold(), name))
    ]
    seen: set[str] = set()
    for run in runs:
        data, _ = read_run(run, settings, run.events is not None)
        if data.events is not None:
            seen.update(data.model.conditions if data.model else data.events["condition"])
            seen.update(map(to_label, data.model.model.contrasts if data.model else ()))
        if not (absent := [n for n in needed if n.casefold() not in map(str.casefold, seen)]):
            return
    if settings.participant_label:
        whole = settings.updated(participant_label=())
        _require_conditions(whole, find_runs(whole))
    elif seen:
        hint = suggestion(absent[0], sorted(seen - {""}))
        raise UsageError(f"No run has the model's condition '{absent[0]}'. {hint} {HINT}")


def _for_extracted(settings: Settings, subjects: Sequence[str]) -> Settings:
    """Ask only for the subjects and conditions that are there. The model fills in the others."""
    store = FeatureStore(settings.output_dir, subjects)
    files = [f for name in settings.features for f in family_named(name, settings).find(store)]
    present = set(map(condition_of, files))
    conditions = tuple(name for name in settings.conditions if name.casefold() in present)
    return settings.updated(
        participant_label=tuple(store.subjects), conditions=conditions or settings.conditions
    )


def prediction_table(model: SavedModel, study: Study, applied: Applied) -> pd.DataFrame:
    """A row for each sample. One that is grossly off has the reason, and no prediction."""
    columns = prediction_columns(study, applied.prediction, np.array(model.training["mean"]))
    table = study.rows.filter(_IDENTIFIERS).assign(**columns, unlike_training=applied.unusual)
    off = table["participant_id"].map(applied.grossly_off)
    table[list(columns)] = table[list(columns)].mask(off.notna(), axis=0)
    table["unlike_training"] = off.where(off.notna(), table["unlike_training"])
    return table


def _predict(model: SavedModel, settings: Settings, workers: Workers) -> int:
    study = study_for(model, cohort_for(model, settings), is_observed=False)
    cohort = study.cohort
    if settings.dry_run:
        print(f"It would predict {counted(len(cohort.subjects), 'subject')}.")
        return 0
    name = to_label(settings.name or model.settings["name"])
    applied = apply_model(model, study, workers)
    table = prediction_table(model, study, applied)
    describe_dataset(settings.output_dir)
    metadata = {"Model": model.settings["name"], "Target": model.target.name}
    metadata |= {"Classes": model.target.classes, "Prevalence": settings.prevalence}
    for subject, rows in table.groupby("participant_id"):
        writer = Writer(settings.output_dir, {"sub": str(subject)[4:], "desc": name}, metadata)
        meaning = f"The saved model's prediction of {model.target.name}."
        writer.table("table", ResultTable(rows, meaning, COLUMNS), suffix="predictions")
        if subject in applied.grossly_off:
            log.warning(f"No prediction for {subject}: {applied.grossly_off[str(subject)]}.")
            continue
        print(f"{subject}: {join_names(map(_in_words, rows.to_dict('records')), 6)}")
        if reasons := join_names(dict.fromkeys(filter(None, rows["unlike_training"]))):
            log.warning(f"{subject} is unlike the training data, so doubt this: {reasons}.")
    for sentence in describe_sites(applied.unseen_sites).warnings + other_sessions(model, cohort):
        log.warning(sentence)
    left_out = defaultdict(list)
    for label in cohort.store.subjects:
        if reason := cohort.excluded.get(f"sub-{label}"):
            left_out[reason].append(f"sub-{label}")
            writer = Writer(settings.output_dir, {"sub": label, "desc": name}, metadata)
            _withhold_earlier_prediction(writer, reason)
    for reason, subjects in left_out.items():
        log.warning(f"No prediction for {join_names(subjects, 5)}: {reason}.")
    return SOME_SUBJECTS_FAILED if applied.grossly_off or any(map(_is_failure, left_out)) else 0


def _withhold_earlier_prediction(writer: Writer, reason: str) -> None:
    """Blank an earlier call's prediction of a subject who is now left out."""
    if (path := writer.path("table", suffix="predictions")).exists():
        rows = read_table(path).filter(_IDENTIFIERS)
        rows = rows.assign(predicted="", score="", unlike_training=reason)
        table = ResultTable(rows, "No prediction; unlike_training has the reason.", COLUMNS)
        writer.table("table", table, suffix="predictions")


def _is_failure(reason: str) -> bool:
    return reason.endswith("features") or reason in (outdated.CHANGED, outdated.OTHER_DATASET)


def _in_words(row: pd.Series) -> str:
    predicted = row["predicted"]
    sample = " ".join(row[name] for name in ("session", "condition") if name in row)
    start = f"{sample} as " if sample else ""
    if not isinstance(predicted, str):
        return f"{start}{predicted:.4g}"
    probability = row.get("probability", row.get(f"probability_{predicted}"))
    which = "of the positive class " if "probability" in row else ""
    return f"{start}{predicted} (probability {which}{probability:.2f})"
