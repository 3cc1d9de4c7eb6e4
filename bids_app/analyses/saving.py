"""The final model as it is saved, with what is needed of its training data to apply it."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from bids_app.analyses.apply.novelty import mean_motion, typical
from bids_app.analyses.outcome import StudyOutcome
from bids_app.analyses.sections import UnusedBlocks
from bids_app.core.arrays import Array
from bids_app.core.columns import Columns, Voxels
from bids_app.core.errors import DataError
from bids_app.core.findings import Findings
from bids_app.core.samples import COVARIATE, Block, Samples
from bids_app.features.maps import condition_names
from bids_app.features.resources import kept_resources
from bids_app.inputs.provenance import is_bold
from bids_app.models.covariates import (
    MIN_SUBJECTS,
    covariate_levels,
    shared_categories,
    subjects_of,
)
from bids_app.outputs.records import checksum, digest
from bids_app.outputs.saved_model import SavedModel
from bids_app.outputs.store import StoredFile
from bids_app.settings.model import MODEL_SETTINGS
from bids_app.study.cohort import Cohort
from bids_app.study.screening import limits_to_save
from bids_app.study.study import Study
from bids_app.validation.cross_validation import Problem


def saved_model(outcome: StudyOutcome) -> SavedModel:
    study, train = outcome.study, outcome.problem.samples
    cohort, extraction = study.cohort, study.cohort.extraction()
    conditions = condition_names([file for file in cohort.all_files if "contrast" in file.entities])
    settings = cohort.settings.updated(
        conditions=() if study.design.conditions else tuple(conditions)
    )
    harmonised = settings.harmonize != "none"
    columns = {name: block.columns for name, block in outcome.samples.blocks.items()}
    selections = {n: b.selection for n, b in outcome.samples.blocks.items() if b.selection}
    motion = mean_motion(study)[: len(train)]
    usual = typical(train, outcome.prepared, motion)
    for name in unused_blocks(train):
        usual.pop(f"missing {name}", None)
        columns[name] = _anonymous(columns[name])
        if name in selections:
            selections[name] = replace(selections[name], source=_anonymous(selections[name].source))
    training = {
        "n_subjects": len(set(train.table["participant_id"])),
        "mean": outcome.problem.labels.mean() if study.target.numeric else None,
        "covariates": {
            name.removeprefix(COVARIATE): levels
            for name, levels in covariate_levels(train.table).items()
        },
        "map_limits": limits_to_save(study, outcome.samples),
        "sites": shared_categories(train.table["site"], train.table) if harmonised else [],
        "typical": usual,
        "sessions": _usual_sessions(cohort),
        "scans": training_scans(study),
    }
    return SavedModel(
        settings.values(MODEL_SETTINGS),
        extraction,
        study.target,
        columns,
        outcome.final,
        training,
        kept_resources(cohort.store.root, extraction),
        selections,
    )


def _anonymous(columns: Columns) -> Columns:
    """An unused block's voxels are one or two subjects' mask, and any others will do."""
    return Voxels(columns.grid, np.arange(len(columns))) if isinstance(columns, Voxels) else columns


def _usual_sessions(cohort: Cohort) -> list[str]:
    """The sessions that were used. A label that few subjects have may be their date of scanning."""
    enough = min(MIN_SUBJECTS, len(cohort.subjects))
    return [label for label, count in cohort.session_counts.items() if count >= enough]


def scan_digests(files: Iterable[StoredFile]) -> dict[str, set[str]]:
    """By participant ID, digests of the subject's BOLD files, or else of their feature files."""
    digests: dict[str, set[str]] = defaultdict(set)
    for file in files:
        recorded = file.record.checksums if file.record else {}
        images = [text for name, texts in recorded.items() if is_bold(name) for text in texts]
        digests[file.participant_id].update(digest([c]) for c in images or [checksum(file.path)])
    return digests


def training_scans(study: Study) -> list[str]:
    """Digests by which a training subject's scan, of any session, is recognised later. Files that
    several subjects share, such as a mask, are left out."""
    cohort, subjects = study.cohort, set(study.rows["participant_id"][study.rows_in("cv")])
    used = {(file.participant_id, file.session) for file in cohort.all_files}
    other_visits = [
        file
        for family in cohort.families
        for file in family.find(cohort.store)
        if file.participant_id in subjects and (file.participant_id, file.session) not in used
    ]
    digests = scan_digests([*cohort.all_files, *other_visits])
    counts = Counter(text for subject in subjects for text in digests[subject])
    return sorted(text for text, count in counts.items() if count == 1)


def unused_blocks(train: Samples) -> list[str]:
    """The blocks of which ``Centre`` keeps no column, for want of subjects."""
    subjects = subjects_of(train.table)
    needed = min(MIN_SUBJECTS, len(set(subjects)))
    return [name for name, b in train.blocks.items() if len(set(subjects[_rows_with(b)])) < needed]


def describe_unused_blocks(train: Samples) -> Findings:
    if not (unused := unused_blocks(train)):
        return Findings()
    warnings = [
        f"Fewer than {MIN_SUBJECTS} training subjects have {name}, so the model does not use it."
        for name in unused
    ]
    return Findings(UnusedBlocks(unused).as_metrics(), warnings=warnings)


def refuse_lone_class_members(problem: Problem) -> None:
    """Refuse a block that only one subject of a class has: its weights would be their data."""
    subjects = subjects_of(problem.samples.table)
    for name, block in problem.samples.blocks.items():
        rows = _rows_with(block)
        if len(set(subjects[rows])) < MIN_SUBJECTS:
            continue
        for label, class_name in enumerate(problem.target.classes):
            if len(members := set(subjects[rows & (problem.labels == label)])) == 1:
                raise DataError(
                    f"Of the class '{class_name}', only {members.pop()} has {name}, so the model's "
                    "weights would be that subject's own data. Choose other --conditions or "
                    "--classes, or leave the subject out with --exclude."
                )


def _rows_with(block: Block) -> Array:
    if block.kind != "matrix":
        return np.ones(len(block.values), dtype=bool)
    return np.array([not np.isnan(row).all() for row in block.values])
