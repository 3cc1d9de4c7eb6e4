"""The three sentences that open an analysis's page: question, result, and threats to validity."""

from collections.abc import Iterator, Sequence

from bids_app import registry
from bids_app.analyses.group_comparison import GroupComparison
from bids_app.analyses.sections import AddedValue, CohortSummary, Pair, Question, Sessions
from bids_app.analyses.targets import wording as targets_wording
from bids_app.analyses.timeseries.sections import GroupDecoding
from bids_app.core.errors import counted
from bids_app.reports.wording import (
    capital,
    estimate,
    features_in_words,
    fixed,
    is_known,
    metric_name,
    p_clause,
    series,
    sessions_in_words,
)
from bids_app.reports.written import Part, Results
from bids_app.study.design import AnalysisKind
from bids_app.validation.audit.explanation import Audit, ConfounderTest

ALPHA = 0.05
#: An interval wider than this leaves the accuracy much in doubt.
WIDE_INTERVAL = 0.25
#: Leaving out more than this share of the subjects may have changed who is studied.
MANY_LEFT_OUT = 0.2
#: Plain names for the kinds of confounder whose column names a reader would not know.
KINDS = {"motion": "head motion", "missing": "missing data", "visit": "the visit"}


def opening(results: Results) -> dict[str, str]:
    return {"Question": question(results), "Result": answer(results), "Threats": threats(results)}


def title(results: Results) -> str:
    features = features_in_words(results.cohort.features)
    match results.kind:
        case AnalysisKind.TIMESERIES:
            return f"Predicting {GroupDecoding.read(results.metrics).variable} over time"
        case AnalysisKind.DECOMPOSITION:
            return capital(features)
        case AnalysisKind.PAIRWISE:
            return f"Pairs of groups, from {features}"
    if many := results.many_targets:
        return f"Predicting {counted(len(many.targets), 'target')} from {features}"
    target = results.parts[0].study.target
    if 2 <= len(target.classes) <= 3:
        return f"Classifying {' vs '.join(reversed(target.classes))} from {features}"
    return f"Predicting {target.name} from {features}"


def question(results: Results) -> str:
    cohort, parts = results.cohort, results.parts
    subjects, features = counted(cohort.n_subjects, "subject"), features_in_words(cohort.features)
    if results.kind is AnalysisKind.TIMESERIES:
        variable = GroupDecoding.read(results.metrics).variable
        each = "each of " if cohort.n_subjects > 1 else ""
        return f"In {each}{subjects}, an elastic net predicted {variable} over time from voxels."
    if results.kind is AnalysisKind.DECOMPOSITION:
        return f"The {features} of {subjects} were described, and nothing was predicted."
    assert results.described
    target = results.described.study.target
    if cohort.tasks:
        features = f"the tasks {cohort.task}, as {features}"
    model = f"with {registry.MODELS[results.described.study.model].title}"
    how = f"from {features}, {model}"
    if sessions := Sessions.find(results.metrics):
        how += f", using {sessions_in_words(sessions)}"
    if many := results.many_targets:
        return f"In {subjects}, each of {counted(len(many.targets), 'target')} was predicted {how}."
    match results.kind:
        case AnalysisKind.BY_GROUP:
            groups = series(
                f"{p.label} ({CohortSummary.read(p.metrics).n_subjects})" for p in parts
            )
            classes = series(target.classes, "or")
            return f"Within each of the groups {groups}, {classes} was predicted {how}."
        case AnalysisKind.PAIRWISE:
            tests = counted(len(parts), "test")
            return f"In {subjects}, pairs of groups were classified {how}, in {tests}."
        case AnalysisKind.EXTERNAL:
            how = how.replace(model, f"{model} as it was saved")
    counts = ", ".join(f"{count} {name}" for name, count in target.counts.items())
    counts += " visits" if counts and sessions and sessions.use == "separate" else ""
    predicted = f"{target.name} ({counts})" if counts else target.name
    return f"In {subjects}, {predicted} was predicted {how}."


def answer(results: Results) -> str:
    if results.many_targets:
        return targets_wording.answer(results.many_targets)
    match results.kind:
        case AnalysisKind.TIMESERIES:
            return _timeseries_answer(GroupDecoding.read(results.metrics))
        case AnalysisKind.DECOMPOSITION:
            return " ".join(results.messages.summary[-1:])
        case AnalysisKind.PAIRWISE:
            return _pairwise_answer(results.parts)
        case AnalysisKind.BY_GROUP:
            return _by_group_answer(results.parts, GroupComparison.read(results.metrics).overall.p)
    return _single_answer(results.parts[0], results.n_trained_on) + _added_value(results)


def _added_value(results: Results) -> str:
    if not (added := AddedValue.find(results.metrics)) or results.n_trained_on:
        return ""
    gain = added.test if added.test and results.parts[0].performance.headline == "test" else added
    verdict = "added to it" if _below_alpha(gain.gain.p) else "was not shown to add to it"
    return (
        f" The table alone gave {metric_name(gain.metric)} {fixed(gain.baseline.value)}, and the "
        f"brain {verdict}: the gain was {estimate(gain.gain)}."
    )


def _below_alpha(p: float | None) -> bool:
    return p is not None and p <= ALPHA


def _timeseries_answer(summary: GroupDecoding) -> str:
    sentence = "The mean correlation of held-out predictions with it was "
    sentence += estimate(summary.accuracy["elastic_net"])
    if timing := summary.accuracy.get("timing_baseline"):
        sentence += f", against {fixed(timing.value)} from the timing alone"
    if summary.n_tested:
        sentence += f"; {summary.n_significant} of {counted(summary.n_tested, 'model')} beat chance"
    return f"{sentence}."


def _by_group_answer(parts: Sequence[Part], p: float) -> str:
    each = series(f"{estimate(part.main_estimate)} in {part.label}" for part in parts)
    differ = "differed" if _below_alpha(p) else "were not shown to differ"
    tested = f"; the groups {differ} in predictive probability ({p_clause(p)})"
    return f"Held-out balanced accuracy was {each}{tested if is_known(p) else ''}."


def _pairwise_answer(parts: Sequence[Part]) -> str:
    """Quotes cross-validation even where a pair has a test set, as only its p is corrected."""
    scores = {part.label: part.splits["cv"]["balanced_accuracy"] for part in parts}
    best = max(
        scores, key=lambda label: scores[label].value if is_known(scores[label].value) else 0
    )
    corrected = [Pair.read(part.metrics).p_corrected for part in parts]
    passed = f"{sum(map(_below_alpha, corrected))} of {counted(len(parts), 'test')}"
    verdict = f"After correction for their number, {passed} beat chance"
    return (
        f"{verdict if any(map(is_known, corrected)) else 'None was tested against chance'}; the "
        f"highest balanced accuracy, uncorrected, was {estimate(scores[best])} for {best}."
    )


def _single_answer(part: Part, n_trained_on: int) -> str:
    main, headline = part.main_estimate, part.performance.headline
    where = "In cross-validation"
    if headline == "test":
        where = f"In the independent test set of {counted(part.study.n_test_subjects, 'subject')}"
    if not is_known(main.value):
        return f"{where} a class is absent, so there is no score."
    name = metric_name(part.main_metric) if part.classes else "the correlation with the truth"
    if n_trained_on:
        return (
            f"The model was trained on {n_trained_on} of these subjects, so {name}, "
            f"{fixed(main.value)}, says nothing about new ones."
        )
    verdict = "better than" if _below_alpha(main.p) else "not shown to be better than"
    verdict = verdict if is_known(main.p) else "untested against"
    sentence = f"{where}, {name} was {estimate(main)}, {verdict} chance"
    scores = part.splits[headline]
    # Where labels are permuted within sites, chance is whatever knowing the site gives.
    by_site = any(name.startswith("within_site") for name in scores)
    sentence += "" if by_site else f" ({part.chance(part.main_metric):.2f})"
    further = [
        f"{metric_name(name)} was {estimate(scores[name])}"
        for name in ("auc", "within_site_auc", "r2", "within_site_r")
        if name in scores and is_known(scores[name].value)
    ]
    return f"{sentence}; {series(further)}." if further else f"{sentence}."


def threats(results: Results) -> str:
    parts, warnings, concerns = results.parts, results.messages.warnings, []
    flagged, checked = (
        _in_plain_words(names, parts) for names in (flagged_confounders(results), audited(parts))
    )
    if many := results.many_targets:
        flagged, checked = targets_wording.confounders(many, KINDS)
    if flagged:
        concerns.append(f"the prediction may rest on {series(flagged)} rather than on the brain")
    elif warnings:
        concerns.append(f"there {'is a warning' if len(warnings) == 1 else 'are warnings'} below")
    concerns += _limits_of_design(results)
    if results.kind is AnalysisKind.BY_GROUP:
        concerns.append("the groups may differ in motion or other confounders")
    elif results.described and not checked:
        concerns.append("no confounder could be tested")
    elif results.described and KINDS["motion"] not in checked:
        concerns.append("head motion was not checked")
    if flagged or not checked:
        return f"{capital(series(concerns)) or 'Nothing was tested, so no finding follows'}."
    cleared = f"The audit did not flag {series(checked, 'or')}"
    return f"{cleared}, but {series(concerns)}." if concerns else f"{cleared}."


def _limits_of_design(results: Results) -> Iterator[str]:
    parts, by_class = results.parts, excluded_by_class(results)
    # Subjects of other classes than the target's were never in question.
    left_out = sum(by_class.values()) if by_class else len(results.cohort.excluded)
    total = left_out + results.cohort.n_subjects
    if left_out > MANY_LEFT_OUT * total:
        yield f"{left_out} of {total} subjects were left out"
    if results.many_targets:
        yield from targets_wording.limits(results.many_targets)
    intervals = filter(None, (part.main_estimate.ci for part in parts))
    if any(high - low > WIDE_INTERVAL for low, high in intervals):
        yield "the sample is small enough to leave a wide interval"
    if any(part.performance.headline == "cv" for part in parts):
        tested = any(part.performance.test for part in parts)
        yield (
            "the test set is too small to rely on"
            if tested
            else "there was no independent test set"
        )
    if results.n_trained_on:
        yield "this is no independent test"
    elif results.kind is AnalysisKind.EXTERNAL:
        yield "the result holds only if the model was not trained on these subjects"
    elif results.kind is AnalysisKind.TIMESERIES:
        yield "each model holds for its own subject only"
    elif parts and Question.read(results.metrics).unit == "run":
        yield "cross-validation held out runs and so says nothing about new people"


def excluded_by_class(results: Results) -> dict[str, int]:
    """How many subjects of each class were left out, if the analysis is a single study."""
    if results.kind not in (AnalysisKind.PREDICTION, AnalysisKind.EXTERNAL):
        return {}
    return results.parts[0].study.excluded_by_class or {}


def flagged_confounders(results: Results) -> list[str]:
    return Audit.read(results.metrics).flagged if results.described else []


def audited(parts: Sequence[Part]) -> list[str]:
    """The confounders that any part's audit could test."""
    tested = (name for name, test in _confounder_tests(parts) if is_known(test.p_target))
    return list(dict.fromkeys(tested))


def _confounder_tests(parts: Sequence[Part]) -> Iterator[tuple[str, ConfounderTest]]:
    for part in parts:
        yield from (Audit.read(part.metrics).confounders or {}).items()


def _in_plain_words(names: Sequence[str], parts: Sequence[Part]) -> list[str]:
    plain = {name: KINDS.get(test.kind, name) for name, test in _confounder_tests(parts)}
    return list(dict.fromkeys(plain.get(name, name) for name in names))
