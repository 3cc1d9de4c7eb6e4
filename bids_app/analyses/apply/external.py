"""``group --apply``: a saved model's validation on a dataset that it has never seen."""

from pathlib import Path

import numpy as np

from bids_app.analyses.added_value import describe_external_gain, is_stacked
from bids_app.analyses.apply.predictions import (
    apply_model,
    apply_to_samples,
    check_columns,
    cohort_for,
    other_sessions,
    study_for,
)
from bids_app.analyses.apply.settings import adopt_model_settings, renaming_for, warn_of_overruled
from bids_app.analyses.comparison import Entry
from bids_app.analyses.export import export_features
from bids_app.analyses.findings import (
    add_subjects_left_out,
    describe_sites,
    describe_study,
    describe_validation,
)
from bids_app.analyses.outcome import Analysis, Result
from bids_app.analyses.predict import join_look_alikes, leave_out, permutations_for
from bids_app.analyses.saving import scan_digests
from bids_app.analyses.sections import AppliedModel
from bids_app.core.errors import UsageError, join_names
from bids_app.core.parallel import Workers
from bids_app.inputs.files import read_json
from bids_app.inputs.tables import read_table
from bids_app.outputs.names import outputs_among, sidecar_of
from bids_app.outputs.saved_model import SavedModel, load_model
from bids_app.settings.model import Settings
from bids_app.study.cohort import Cohort
from bids_app.study.likeness import find_alike
from bids_app.study.predictors import is_target_at_these_visits
from bids_app.study.screening import require_few_excluded
from bids_app.study.sites import with_site
from bids_app.validation.audit.explanation import audit_study
from bids_app.validation.cross_validation import Problem
from bids_app.validation.evaluation import evaluate_test_set
from bids_app.validation.headline import Headline


def external_cohort(given: Settings) -> Cohort:
    assert given.apply
    model = load_model(given.apply)
    settings = adopt_model_settings(model, given)
    warn_of_overruled(model, given)
    cohort = with_site(cohort_for(model, settings))
    check_columns(model, renaming_for(model, settings), cohort.phenotypes)
    return cohort


class ExternalValidation(Analysis):
    def __init__(self, cohort: Cohort) -> None:
        super().__init__(cohort)
        assert cohort.settings.apply
        self.folder = cohort.settings.apply
        self.model = load_model(self.folder)
        self.study = study_for(self.model, cohort, is_observed=True)
        cohort = self.study.cohort
        for name in cohort.settings.predictors:
            if cohort.settings.target and is_target_at_these_visits(
                cohort, name, cohort.settings.target
            ):
                raise UsageError(
                    f"At these visits, the model's predictor '{name}' is its target. Choose "
                    "another --session-label."
                )

    def run(self, workers: Workers) -> Result:
        settings, model, study = self.cohort.settings, self.model, self.study
        applied = apply_model(model, study, workers)
        if applied.grossly_off:
            require_few_excluded(study, applied.grossly_off)
            study, samples = leave_out(study, applied.samples, applied.grossly_off)
            applied = apply_to_samples(model, study, samples)
        study, samples = join_look_alikes(study, applied.samples, find_alike(applied.samples))
        cohort = study.cohort
        problem = Problem(samples, study.labels, applied.pipeline, study.design.plan)
        baseline = np.array([model.training["mean"]])
        count = permutations_for(problem, settings)
        test = evaluate_test_set(problem, applied.prediction, baseline, count)
        headline = Headline.of(study, {"test": test})

        findings = describe_study(study, samples)
        findings.add(describe_validation(study, {"test": test}, headline))
        findings.warnings += other_sessions(model, cohort)
        findings.add(export_features(study, samples, applied.pipeline, model.fitted))
        if is_stacked(problem):
            findings.add(
                describe_external_gain(problem, test, baseline, count, [*settings.predictors])
            )
        if settings.harmonize != "none":
            findings.add(describe_sites(applied.unseen_sites))
        findings.add(audit_study(study, samples, {"test": test}, headline))
        pairs = zip(study.rows["participant_id"], applied.unusual, strict=True)
        unusual = {subject: reason for subject, reason in pairs if reason}
        seen = _training_subjects(model, self.folder, cohort)
        findings.record(
            AppliedModel(model.settings["name"], model.training["n_subjects"], len(seen), unusual)
        )
        if unusual:
            cases = (f"{subject} ({reason})" for subject, reason in unusual.items())
            findings.warnings.append(
                f"{len(unusual)} of {len(cohort.subjects)} subjects are unlike the training data: "
                f"{join_names(cases, 3)}."
            )
        if seen:
            findings.warnings.append(
                f"This is no independent test: {join_names(seen, 5)} trained the model. Leave "
                "them out with --include or --exclude."
            )
        elif "scans" not in model.training or not cohort.all_files:
            kind = "is of format 1, which" if cohort.all_files else "uses no scans, and so"
            findings.warnings.append(
                f"This model {kind} cannot tell whether these subjects trained it. If any did, "
                "this is no independent test."
            )
        add_subjects_left_out(findings, cohort)
        return Result(findings, {}, Entry.of(study, {"test": test}))


def _training_subjects(model: SavedModel, folder: Path, cohort: Cohort) -> list[str]:
    if "scans" in model.training:
        trained = set(model.training["scans"])
        return sorted(
            subject for subject, scans in scan_digests(cohort.all_files).items() if scans & trained
        )
    # Format 1 has no digests. While it lies in the analysis of these features, its tables tell.
    folder = folder.resolve()
    analysis = folder if _sample_tables(folder) else folder.parent
    for path in _sample_tables(analysis):
        recorded = read_json(sidecar_of(path)).get("Settings", {}).get("features_dir")
        if Path(recorded or analysis.parent.parent).resolve() == cohort.store.root.resolve():
            rows = read_table(path)
            return sorted(set(rows["participant_id"][rows["split"] == "cv"]) & set(cohort.subjects))
    return []


def _sample_tables(folder: Path) -> list[Path]:
    return outputs_among(folder.glob("*"), "table", suffix="samples")
