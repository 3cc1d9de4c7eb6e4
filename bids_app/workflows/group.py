"""The group level: run each analysis, and write its folder whole."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path

from bids_app import __version__, registry
from bids_app.analyses.comparison import compare, drop_orphaned_comparisons
from bids_app.analyses.export import check_export
from bids_app.analyses.naming import (
    Source,
    chosen_settings,
    describe_sources,
    name_analyses,
    require_name_available,
)
from bids_app.analyses.outcome import Analysis, Result
from bids_app.analyses.predict import StandardAnalysis
from bids_app.analyses.sections import Origin
from bids_app.core.errors import counted
from bids_app.core.findings import Findings, Messages
from bids_app.core.labels import to_label
from bids_app.core.parallel import Workers
from bids_app.core.progress import log
from bids_app.outputs.atomic import plain, staged
from bids_app.outputs.dataset import describe_dataset, library_versions
from bids_app.outputs.names import MODEL, analysis_folder
from bids_app.outputs.saved_model import save_model
from bids_app.outputs.writer import Writer
from bids_app.reports.methods import keep_methods_text
from bids_app.reports.opening import terminal_summary
from bids_app.reports.written import Results, distinct_titles, read_analysis
from bids_app.settings.model import ANALYSIS_SETTINGS, Settings, options_in
from bids_app.settings.options import Scope
from bids_app.study.cohort import Cohort, assemble_cohort
from bids_app.study.design import AnalysisKind
from bids_app.study.loading import load_samples
from bids_app.study.restriction import check_restriction
from bids_app.study.screening import grossly_off, require_few_excluded
from bids_app.study.study import Study
from bids_app.validation.assembly import check_settings


def run_group_level(analyses: Sequence[Settings], workers: Workers) -> int:
    """Resolve and check every analysis, then run and write each, and compare them."""
    for settings in analyses:
        check_settings(settings)
        if settings.targets:
            from bids_app.analyses.targets.studies import check_options

            check_options(settings)
    cohorts = _with_common_subjects([_cohort(settings) for settings in analyses])
    sources = [
        describe_sources(cohort.settings, (file.path for file in cohort.all_files))
        for cohort in cohorts
    ]
    names = name_analyses([cohort.settings for cohort in cohorts], sources)
    for name, cohort, contents in zip(names, cohorts, sources, strict=True):
        require_name_available(name, cohort.settings, contents)
    resolved = [_resolve(cohort, name) for cohort, name in zip(cohorts, names, strict=True)]
    if not analyses[0].dry_run:
        _screen_rivals_alike(resolved, _questions(cohorts), workers)
    written, entries, shown = {}, {}, {}
    for name, cohort, contents, analysis in zip(names, cohorts, sources, resolved, strict=True):
        settings = cohort.settings
        subjects = counted(len(cohort.subjects), "subject")
        what = f"{', '.join(settings.features)} of {subjects}"
        if settings.dry_run:
            print(f"{name}: {what}; it would go to {analysis_folder(settings.output_dir, name)}.")
            continue
        log.info(f"Analysing {what}.")
        describe_dataset(settings.output_dir)
        result = analysis.run(workers)
        result.findings.metrics["kind"] = cohort.kind
        shown[name] = write_result(name, settings, contents, result)
        drop_orphaned_comparisons(settings.output_dir)
        if result.entry:
            written[name] = (settings, replace(result.findings, tables={}, maps=[]))
            entries[name] = result.entry
    # Each analysis is written as soon as it is done, so its comparisons are added afterwards.
    comparisons, sentences = compare(entries, distinct_titles(shown))
    for name, added in comparisons.items():
        settings, findings = written[name]
        findings.add(added)
        _writer(analysis_folder(settings.output_dir, name), name, settings).findings(findings)
    if sentences:
        print("\n  ".join(["Comparisons on identical folds", *sentences]))
    return 0


def _cohort(settings: Settings) -> Cohort:
    if settings.apply:
        from bids_app.analyses.apply.external import external_cohort

        return external_cohort(settings)
    return assemble_cohort(settings)


def _resolve(cohort: Cohort, name: str) -> Analysis:
    """The cohort's analysis. The rarer kinds are imported only when they run."""
    cohort = replace(cohort, settings=cohort.settings.updated(name=name))
    check_export(cohort)
    if cohort.kind is not AnalysisKind.EXTERNAL:
        check_restriction(cohort)
        for method in registry.methods_used(cohort.settings):
            method.check(cohort)
    match cohort.kind:
        case AnalysisKind.PREDICTION:
            return StandardAnalysis(cohort)
        case AnalysisKind.BY_GROUP:
            from bids_app.analyses.by_group import DecodingByGroup

            return DecodingByGroup(cohort)
        case AnalysisKind.PAIRWISE:
            from bids_app.analyses.pairwise import PairwiseAnalysis

            return PairwiseAnalysis(cohort)
        case AnalysisKind.TARGETS:
            from bids_app.analyses.targets.analysis import TargetsAnalysis

            return TargetsAnalysis(cohort)
        case AnalysisKind.EXTERNAL:
            from bids_app.analyses.apply.external import ExternalValidation

            return ExternalValidation(cohort)
        case AnalysisKind.TIMESERIES:
            from bids_app.analyses.timeseries.summary import TimeseriesSummary

            return TimeseriesSummary(cohort)
        case AnalysisKind.DECOMPOSITION:
            from bids_app.features.ica.explanation import Decomposition

            return Decomposition(cohort)


def _questions(cohorts: Sequence[Cohort]) -> list[str]:
    """A key for each analysis. Those with equal keys get the same subjects and folds."""
    names = [*options_in(Scope.QUESTION), "targets"]
    return [repr(cohort.settings.values(names)) for cohort in cohorts]


def _with_common_subjects(cohorts: Sequence[Cohort]) -> list[Cohort]:
    questions = _questions(cohorts)
    taking_part = defaultdict(list)
    for question, cohort in zip(questions, cohorts, strict=True):
        taking_part[question].append(set(cohort.subjects))
    return [
        cohort.without(
            set(cohort.subjects) - set.intersection(*taking_part[question]),
            "left out of another analysis on the same folds",
        )
        for question, cohort in zip(questions, cohorts, strict=True)
    ]


def _writer(folder: Path, name: str, settings: Settings) -> Writer:
    return Writer(folder, {"desc": name}, {"Settings": chosen_settings(settings)})


def write_result(
    name: str, settings: Settings, sources: Mapping[str, Source], result: Result
) -> Results:
    """Write an analysis's folder, and print its summary."""
    folder, findings = analysis_folder(settings.output_dir, name), result.findings
    findings.metrics = Origin(name, __version__, library_versions()).as_metrics() | findings.metrics
    findings.metrics["sources"] = {key: asdict(source) for key, source in sources.items()}
    results = as_results(folder, settings, findings)
    with staged(folder, lambda: require_name_available(name, settings, sources)) as temporary:
        writer = _writer(temporary, name, settings)
        writer.findings(findings)
        writer.document("settings", settings.values([*ANALYSIS_SETTINGS, "recipe"]))
        keep_methods_text(temporary, results)
        for subfolder, model in result.models.items():
            named = {**model.settings, "name": to_label(name + subfolder.removeprefix(MODEL))}
            save_model(temporary / subfolder, replace(model, settings=named))
    log.debug("\n  ".join([name, *findings.summary]))
    print(f"{terminal_summary(results)}\n  Results: {folder}")
    return results


def as_results(folder: Path, settings: Settings, findings: Findings) -> Results:
    """Findings as the reports would read them back from their folder."""
    metrics = findings.metrics | Messages(findings.summary, findings.warnings).as_metrics()
    return read_analysis(folder, plain(metrics), settings.values(ANALYSIS_SETTINGS))


def _screen_rivals_alike(
    analyses: Sequence[Analysis], questions: Sequence[str], workers: Workers
) -> None:
    """Leave a subject who is grossly off in one analysis out of all that ask the same question.

    Analyses of the same features find the same subjects, so theirs need not be read beforehand.
    """
    rivals = defaultdict(list)
    for question, analysis in zip(questions, analyses, strict=True):
        if isinstance(analysis, StandardAnalysis):
            rivals[question].append(analysis)
    for group in rivals.values():
        by_features = {_features_key(rival.cohort): rival.study for rival in group}
        if len(by_features) > 1:
            reasons: dict[str, str] = {}
            for study in by_features.values():
                reasons |= _grossly_off(study, workers)
            for rival in group:
                rival.set_aside = reasons


def _features_key(cohort: Cohort) -> object:
    files = tuple(file.path for file in cohort.all_files)
    return (
        files,
        cohort.settings.network_features,
        cohort.settings.harmonize,
        cohort.settings.regions,
    )


def _grossly_off(study: Study, workers: Workers) -> dict[str, str]:
    cohort = study.cohort
    files = {f.name: cohort.files[f.name] for f in cohort.families if f.screened}
    study = replace(study, cohort=replace(cohort, files=files))
    reasons = grossly_off(study, load_samples(study, workers))
    require_few_excluded(study, reasons)
    return reasons
