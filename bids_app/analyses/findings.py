"""Describe a validated study: its metrics, tables, maps and summary sentences."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from bids_app.analyses.clinical.decision import describe_decision_curve
from bids_app.analyses.clinical.forced_choice import describe_uncounted_pairs, with_forced_choice
from bids_app.analyses.clinical.rates import CALL_COLUMNS, calls, describe_operating_points
from bids_app.analyses.design_findings import (
    count_few_permutations,
    describe_few_permutations,
    describe_relatives,
    describe_sessions,
    exchanges_units,
)
from bids_app.analyses.restriction import describe_restriction
from bids_app.analyses.sections import (
    CohortSummary,
    Performance,
    StudySummary,
    TargetCounts,
    ValidationScheme,
    is_code,
)
from bids_app.core.arrays import Array, safe_divide
from bids_app.core.columns import Edges
from bids_app.core.errors import counted, join_names
from bids_app.core.findings import (
    Estimate,
    Findings,
    Metrics,
    MetricsSection,
    Number,
    ResultMap,
    ResultTable,
)
from bids_app.core.learning import Prediction
from bids_app.core.samples import COVARIATE, TABLE, Samples, Target
from bids_app.inputs.roots import SIMULATED, is_simulated
from bids_app.reports.verdict import nominal_chance, verdict_in_words
from bids_app.reports.wording import METRICS, estimate, left_out_in_words, series, whole_counts
from bids_app.settings.model import Settings
from bids_app.study.cohort import Cohort
from bids_app.study.design import SampleKind
from bids_app.study.screening import GROSSLY_OFF
from bids_app.study.study import Study
from bids_app.study.targets import at_prevalence, priors
from bids_app.validation.audit.solver import is_known
from bids_app.validation.evaluation import Evaluation, Outcome
from bids_app.validation.headline import (
    Headline,
    chance_levels,
    is_left_over,
)
from bids_app.validation.pipeline import contrast_scores

#: The metrics that the summary prints.
SUMMARISED: tuple[str, ...] = (
    "auc",
    "within_site_auc",
    "balanced_accuracy",
    "r",
    "within_site_r",
    "r2",
    "mae",
)
SUMMARISED += ("forced_choice",)
#: A longer description of a class does not serve as its name.
LONGEST_MEANING = 40
PREDICTION_COLUMNS = {
    "split": "cv: held out in cross-validation. test: the independent test set.",
    "repeat": "The repeat of the cross-validation, from 1.",
    "fold": "The fold that held this row out, from 1.",
    "observed": "The true class or value.",
    "predicted": "The predicted class or value.",
    "score": "Of two classes: positive for the second. Of more: the predicted class's score. "
    "Of a number: the prediction minus the training mean; in cross-validation, scaled so that "
    "each fold's training subjects have the target's spread. r is computed from it.",
    "probability": "The probability of the positive class, at equal priors unless --prevalence "
    "was given.",
    **CALL_COLUMNS,
}


@dataclass(frozen=True)
class Harmonisation(MetricsSection):
    key = "harmonize"
    method: str
    unseen_sites: Sequence[str] = ()


@dataclass(frozen=True)
class PredictiveValue:
    value: Number
    ci: tuple[Number, Number] | None


@dataclass(frozen=True)
class Prevalence(MetricsSection):
    key = "prevalence"
    priors: dict[str, float]
    positive_predictive_value: PredictiveValue | None = None
    negative_predictive_value: PredictiveValue | None = None


def describe_cohort(cohort: Cohort) -> Findings:
    settings = cohort.settings
    datasets = {file.record.dataset for file in cohort.all_files if file.record}
    summary = CohortSummary(
        n_subjects=len(cohort.subjects),
        task=series(settings.task) or None,
        features=list(settings.features),
        extraction=cohort.extraction(),
        matrices=sorted({f.layout.scale for f in cohort.all_files if f.layout} - {""}) or None,
        excluded=dict(sorted(cohort.excluded.items())),
        tasks=list(settings.task) if len(settings.task) > 1 else None,
        atlas=_imported_atlas(cohort),
        simulated=is_simulated(settings.bids_dir) or datasets == {SIMULATED} or None,
        anonymous=all(who.startswith("row-") for who in cohort.subjects) or None,
    )
    findings = Findings(summary.as_metrics())
    findings.add(describe_sessions(cohort))
    if cohort.excluded:
        findings.summary.append(left_out_in_words(cohort.excluded, "subject"))
    findings.warnings += cohort.warnings
    return findings


def _imported_atlas(cohort: Cohort) -> str | None:
    """The atlas of another tool's time series or matrices, by their names or by ``--atlas``."""
    for file in cohort.files.get("connectivity", ())[:1]:
        if "connectivity" not in cohort.extraction():
            given = cohort.settings.atlas and Path(cohort.settings.atlas).name.split(".")[0]
            return given or file.entities.get("seg") or file.entities.get("atlas")
    return None


def add_subjects_left_out(findings: Findings, cohort: Cohort) -> None:
    """Add the reasons for exclusion to the table of subjects, and warn of gross outliers."""
    if not cohort.excluded:
        return
    rows = pd.DataFrame({"participant_id": sorted([*cohort.subjects, *cohort.excluded])})
    table = findings.tables.get("subjects") or ResultTable(rows, "Every subject.")
    rows = rows.merge(pd.DataFrame(table.rows), how="left", on="participant_id")
    findings.tables["subjects"] = ResultTable(
        rows.assign(excluded=rows["participant_id"].map(cohort.excluded)),
        table.description,
        {**table.meanings, "excluded": "Why the subject was left out; n/a if it took part."},
    )
    if off := sorted(who for who, why in cohort.excluded.items() if why.startswith(GROSSLY_OFF)):
        findings.warnings.append(
            f"The features of {join_names(off)} are grossly off, and were left out. Check those "
            "files and their units."
        )


def describe_study(study: Study, samples: Samples) -> Findings:
    cohort, target, settings = study.cohort, study.target, study.cohort.settings
    findings = describe_cohort(cohort)
    observed = label_names(target, study.labels)
    counts = {name: int((observed == name).sum()) for name in target.classes}
    positive = target.classes[1] if len(target.classes) == 2 else None
    lost, edges = study.excluded_by_class, (block.columns for block in samples.blocks.values())
    summary = StudySummary(
        unit=study.design.unit,
        model=settings.model,
        target=TargetCounts(target.name, list(target.classes), positive, counts),
        n_samples=len(study.rows),
        n_test_subjects=study.rows["participant_id"][study.rows_in("test")].nunique(),
        blocks={name: len(block.columns) for name, block in samples.blocks.items()},
        excluded_by_class=lost,
        n_regions=next((len(e.regions) for e in edges if isinstance(e, Edges)), None),
        class_meanings=class_meanings(cohort, target),
    )
    findings.record(summary)
    sizes = summary.counts_in_words(counts) or "a number"
    if counts and study.design.sample is SampleKind.VISIT:
        sizes = f"visits: {sizes}"
    sizes += f"; {summary.name_of(positive)} is positive" if positive else ""
    findings.summary.insert(
        0,
        f"Predicted {target.name} ({sizes}) in {counted(len(cohort.subjects), 'subject')} from "
        f"{', '.join(samples.blocks)}, with {settings.model}.",
    )
    if lost and any(lost.values()):
        findings.summary.append(f"Of those: {summary.counts_in_words(lost)}.")
    findings.add(describe_restriction(settings, samples))
    findings.add(describe_relatives(study))
    findings.summary += _describe_imputation(samples)
    rows = study.rows.drop(columns=["label", "unit"]).assign(observed=observed)
    findings.tables["samples"] = ResultTable(rows, "Every sample that took part.")
    return findings


def class_meanings(cohort: Cohort, target: Target) -> dict[str, str] | None:
    """The sidecar's Levels of the classes that are codes, if they are short and distinct."""
    if target.name not in cohort.phenotypes.columns:
        return None
    levels = cohort.phenotypes.meanings(target.name)
    meanings = {code: levels.get(code, "").strip(" .") for code in target.classes if is_code(code)}
    usable = {text for text in meanings.values() if 0 < len(text) <= LONGEST_MEANING}
    return meanings if meanings and len(usable) == len(meanings) else None


def _describe_imputation(samples: Samples) -> list[str]:
    """Sentences on how covariates were coded, and on values replaced by the training mean."""
    sentences = []
    for name, block in samples.blocks.items():
        if block.kind == "matrix" and (n := sum(np.isnan(row).all() for row in block.values)):
            sentences.append(f"{n} samples lack {name}, and take the training mean there.")
        elif block.family == TABLE and (n := np.isnan(block.values).any(axis=1).sum()):
            sentences.append(f"{n} samples lack some predictor, and take the training mean there.")
    for name, values in samples.table.items():
        if name.startswith(COVARIATE):
            missing = int((~is_known(values)).sum())
            coding = "a number" if values.dtype.kind == "f" else "categories"
            sentences.append(
                f"Removed {name.removeprefix(COVARIATE)} as {coding}"
                + (f"; {missing} samples lack it, and take the training mean." if missing else ".")
            )
    return sentences


def describe_sites(unseen: Sequence[str]) -> Findings:
    """Describe ComBat. ``unseen`` are the sites that were predicted but not trained on."""
    findings = Findings(Harmonisation("combat", unseen).as_metrics())
    findings.summary.append("Removed the effects of site with ComBat, fitted on training subjects.")
    if unseen:
        findings.warnings.append(
            f"ComBat has no estimate for a site that it was not trained on ({join_names(unseen)}). "
            "Those subjects were left as they are, and the training sites moved to their average."
        )
    return findings


def describe_validation(
    study: Study, evaluations: Mapping[str, Evaluation], headline: Headline
) -> Findings:
    findings, target = Findings(), study.target
    evaluations = {split: with_forced_choice(study, split, e) for split, e in evaluations.items()}
    cv, test = evaluations.get("cv"), evaluations.get("test")
    predictions = pd.concat([held_out_predictions(study, *pair) for pair in evaluations.items()])
    findings.tables["predictions"] = ResultTable(
        predictions, "Every held-out prediction.", PREDICTION_COLUMNS
    )
    chance, scheme = {split: chance_levels(e) for split, e in evaluations.items()}, None

    def with_verdict(split: str) -> str:
        metrics, leading = evaluations[split].metrics, headline.metrics[split]
        level = chance[split].get(leading, nominal_chance(leading))
        return in_words(metrics, leading, f", {verdict_in_words(metrics[leading], level)}")

    if cv:
        folds = cv.splits[-1].fold + 1
        scheme = ValidationScheme(
            study.cohort.settings.cv,
            folds,
            cv.n_repeats,
            cv.null.n_permutations,
            cv.null.sequential,
            count_few_permutations(study, "cv"),
            exchanges_units(study),
        )
        how = f"{folds} folds" + (f" x {cv.n_repeats} repeats" if cv.n_repeats > 1 else "")
        findings.summary.append(
            f"Cross-validation ({how}, {cv.null.n_permutations} permutations): "
            f"{with_verdict('cv')}."
        )
        if cv.null.statistics:
            findings.add(describe_few_permutations(scheme.distinct_permutations, "the"))
        if study.design.unit == "run":
            who = "these same people" if len(study.cohort.subjects) > 1 else "this same person"
            findings.summary.append(f"Runs were held out, so this holds for new runs of {who}.")
    if cv and cv.null.statistics:
        meaning = "Each statistic for the observed labels (permutation 0) and for permuted ones."
        findings.tables["null"] = null_table(cv.null.statistics, meaning)
    if test:
        size = ", ".join(filter(None, [f"{len(study.rows_in('test'))} samples", headline.doubt]))
        title = "Unmatched subjects" if is_left_over(study) else "Test set"
        findings.summary.append(f"{title} ({size}): {with_verdict('test')}.")
        if test.null.statistics:
            findings.add(
                describe_few_permutations(count_few_permutations(study, "test"), "the test set's")
            )
    if target.classes:
        findings.tables["confusion"] = confusion(predictions, target)
    performance = Performance(
        headline.split,
        cv.metrics if cv else None,
        test.metrics if test else None,
        scheme,
        headline_metric=headline.metric,
        chance=chance,
        test_doubt=headline.doubt,
        recognised=_recognised(findings.tables["confusion"], target) if target.classes else None,
    )
    findings.record(performance)
    findings.add(
        describe_prevalence(study.cohort.settings, target, evaluations[headline.split].metrics)
    )
    findings.add(_describe_clinical_use(study, evaluations, performance))
    return findings


def _describe_clinical_use(
    study: Study, evaluations: Mapping[str, Evaluation], performance: Performance
) -> Findings:
    headline = performance.headline
    where = "cross-validation" if headline == "cv" else "test set"
    if (performance.headline_metric or "").startswith("within_site"):
        where += ", over all sites"  # Unlike the headline, these figures gain from site.
    findings = describe_decision_curve(study, evaluations, performance, where)
    findings.add(describe_operating_points(study, evaluations, headline, where))
    findings.add(describe_uncounted_pairs(study, headline, evaluations[headline]))
    return findings


def in_words(metrics: Metrics, leading: str | None = None, verdict: str = "") -> str:
    """The main metrics with their intervals. They share one test, so only the first has its p."""
    names = [
        n
        for n in dict.fromkeys((leading or "", *SUMMARISED))
        if n in metrics and np.isfinite(metrics[n].value)
    ]
    if not names:
        return "a class is absent, so there is no score"
    first, *others = names
    parts = [f"{METRICS[name]} {estimate(replace(metrics[name], p=None))}" for name in others]
    return "; ".join([f"{METRICS[first]} {estimate(metrics[first])}{verdict}", *parts])


def null_table(null: Mapping[str, Array], meaning: str) -> ResultTable:
    return ResultTable(pd.DataFrame(null).reset_index(names="permutation"), meaning)


def describe_learner(outcome: Outcome) -> Findings:
    """The learner's own findings, from its final fit and the folds' fits."""
    problem, folds = outcome.problem, [model.learner for model in outcome.cv.models]
    learner = problem.pipeline.learner
    return learner.explain(outcome.final.learner, folds, outcome.prepared, problem.labels)


def model_maps(outcome: Outcome) -> list[ResultMap]:
    """The final model's weight and pattern maps, by block and, with over two classes, by class."""
    pipeline, final, prepared = outcome.problem.pipeline, outcome.final, outcome.prepared
    classes = pipeline.learner.target.classes
    maps, step = [], "unit" if classes else "standard deviation"
    for name, (weights, patterns) in pipeline.weights_and_patterns(final, prepared).items():
        for stat, values, meaning in (
            ("weight", weights, "Score for each unit of the feature. Weights also cancel noise."),
            (
                "pattern",
                patterns,
                f"Change in the feature for each {step} of the score (Haufe 2014).",
            ),
        ):
            for number, column in enumerate([] if values is None else values.T):
                contrast = f"{name} class {classes[number]}" if len(classes) > 2 else name
                maps.append(
                    ResultMap(stat, contrast, column, prepared.blocks[name].columns, meaning)
                )
    return maps


def label_names(target: Target, labels: Array) -> Array:
    """Class names for class numbers. A numeric target's labels are returned unchanged."""
    return labels if target.numeric else np.array(target.classes)[labels]


def prediction_columns(
    study: Study, prediction: Prediction, baseline: Array | None
) -> dict[str, Array]:
    """The columns ``predicted``, ``score`` and the probabilities. ``baseline`` is for numbers."""
    target, scores, probabilities = study.target, prediction.scores, prediction.probabilities
    if target.numeric:
        assert baseline is not None
        return {
            "predicted": scores[:, 0],
            "score": scores[:, 0] - baseline.ravel(),
            **prediction.columns,
        }
    own = prediction.predicted
    columns = {
        "predicted": label_names(target, scores.argmax(axis=1) if own is None else own),
        "score": contrast_scores(scores).max(axis=1),
    }
    if probabilities is not None:
        probabilities = at_prevalence(probabilities, study.cohort.settings, target)
        names = [f"probability_{name}" for name in target.classes]
        names = ["probability"] if len(names) == 2 else names
        columns |= dict(zip(names, probabilities.T[-len(names) :], strict=True))
    return columns | calls(prediction) | dict(prediction.columns)


def held_out_predictions(study: Study, name: str, evaluation: Evaluation) -> pd.DataFrame:
    rows = study.rows.iloc[study.rows_in(name)]
    parts = [
        {
            "row": split.test,
            "repeat": np.full(len(split.test), split.repeat + 1),
            "fold": np.full(len(split.test), split.fold + 1),
            "observed": label_names(study.target, rows["label"].to_numpy()[split.test]),
            **prediction_columns(
                study, prediction, evaluation.scores[split.repeat, split.test].training_mean
            ),
        }
        for split, prediction in zip(evaluation.splits, evaluation.predictions, strict=True)
    ]
    shared = [key for key in parts[0] if all(key in part for part in parts)]
    table = pd.DataFrame({key: np.concatenate([part[key] for part in parts]) for key in shared})
    table = table.sort_values(["repeat", "row"], ignore_index=True)
    identifiers = rows.iloc[table.pop("row")].drop(columns=["label", "unit"]).reset_index(drop=True)
    first = ["participant_id", "split"]
    return pd.concat([identifiers[first], table, identifiers.drop(columns=first)], axis=1)


def confusion(predictions: pd.DataFrame, target: Target) -> ResultTable:
    rows = []
    for split, of_split in predictions.groupby("split"):
        counts = Counter(zip(of_split["observed"], of_split["predicted"], strict=True))
        for observed in target.classes:
            row = (
                np.array([counts[observed, name] for name in target.classes])
                / of_split["repeat"].max()
            )
            correct = row[target.classes.index(observed)] / row.sum() if row.any() else np.nan
            cells = {f"predicted_{name}": n for name, n in zip(target.classes, row, strict=True)}
            rows.append({"split": split, "observed": observed, **cells, "correct": correct})
    meaning = {"correct": "The share of this class that was classified correctly."}
    return ResultTable(rows, "Samples by true and predicted class, averaged over repeats.", meaning)


def _recognised(table: ResultTable, target: Target) -> dict[str, dict[str, tuple[int, int]]]:
    recognised: dict[str, dict[str, tuple[int, int]]] = {}
    for row in table.rows:
        own = target.classes.index(row["observed"])
        counts = whole_counts([row[f"predicted_{name}"] for name in target.classes], own)
        recognised.setdefault(row["split"], {})[row["observed"]] = counts[own], sum(counts)
    return recognised


def describe_prevalence(settings: Settings, target: Target, metrics: Metrics) -> Findings:
    if (shares := priors(settings, target)) is None:
        return Findings()
    by_class = dict(zip(target.classes, shares.tolist(), strict=True))
    if "sensitivity" not in metrics:
        return Findings(Prevalence(by_class).as_metrics())
    negative, positive = _predictive_values(shares, metrics)
    sentence = (
        f"At a prevalence of {100 * shares[1]:.3g}%: positive predictive value "
        f"{estimate(Estimate(positive.value, positive.ci))}, "
        f"negative {estimate(Estimate(negative.value, negative.ci))}."
    )
    return Findings(Prevalence(by_class, positive, negative).as_metrics(), summary=[sentence])


def _predictive_values(shares: Array, metrics: Metrics) -> list[PredictiveValue]:
    """The negative and the positive predictive value.

    Each rises with both specificity and sensitivity, so the ends of those two intervals give a
    conservative interval.
    """
    rates = (metrics[name] for name in ("specificity", "sensitivity"))
    correct = np.array([[rate.value, *(rate.ci or (np.nan, np.nan))] for rate in rates])
    hits, misses = shares[:, None] * correct, shares[:, None] * (1 - correct)
    return [
        PredictiveValue(value, (low, high) if np.isfinite([low, high]).all() else None)
        for value, low, high in safe_divide(hits, hits + misses[::-1], np.nan).tolist()
    ]
