"""What opens an analysis's page, and is printed: its question, result, verdict and threats."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from bids_app import registry
from bids_app.analyses.group_comparison import GroupComparison
from bids_app.analyses.localisation.sections import Lesions, Localisation
from bids_app.analyses.restriction import Restriction
from bids_app.analyses.sections import (
    CohortSummary,
    Pair,
    Question,
    Relatives,
    Sessions,
)
from bids_app.analyses.targets import wording as targets_wording
from bids_app.analyses.timeseries.sections import GroupDecoding
from bids_app.core.errors import counted, join_names
from bids_app.reports import plain_words
from bids_app.reports.verdict import Verdict, is_significant, verdict_in_words
from bids_app.reports.wording import (
    CONFOUNDER_KINDS,
    capital,
    connectivity_in_words,
    estimate,
    features_in_words,
    fixed,
    is_known,
    left_out_in_words,
    metric_name,
    p_clause,
    series,
    sessions_in_words,
)
from bids_app.reports.written import Part, Results
from bids_app.study.design import AnalysisKind
from bids_app.validation.audit.explanation import EXPECTED, Audit
from bids_app.validation.audit.subgroups import SubgroupGaps
from bids_app.validation.audit.verdicts import ConfounderTest
from bids_app.validation.headline import TOO_FEW

#: Leaving out more than this share of the subjects may have changed who is studied.
MANY_LEFT_OUT = 0.2


def opening(results: Results) -> dict[str, str]:
    """The rows that open the page: first in plain words, then with the statistics."""
    flagged = _confounders(results)[0]
    rows = {
        "Question": question(results),
        "Result": plain_words.result(results),
        "Verdict": plain_words.verdict(results, flagged, not_checked(results)),
        "Where": _where(results),
        "Statistics": "" if results.kind is AnalysisKind.DECOMPOSITION else answer(results),
        "Threats": threats(results),
    }
    rows["Terms"] = plain_words.explain_terms(" ".join(rows.values()))
    return {label: results.in_its_terms(words) for label, words in rows.items() if words}


def _where(results: Results) -> str:
    """Of a single study. Those of groups and pairs are on the page, beside their maps."""
    sections = (section.find(results.metrics) for section in (Localisation, Lesions))
    return " ".join(section.in_words for section in sections if section and section.in_words)


def terminal_summary(results: Results) -> str:
    """The few lines that the command prints: the opening's start, who is missing, and warnings."""
    rows, messages = opening(results), results.messages
    if results.kind is AnalysisKind.DECOMPOSITION:
        lines = [rows["Question"], *messages.summary]
    else:
        lines = [rows["Question"], rows["Result"], f"Verdict: {rows['Verdict']}"]
        lines += [results.in_its_terms(answer(results, brief=True))]
        lines += [*filter(None, [rows.get("Where")]), *_left_out(results)]
    lines += [f"Warning: {results.in_its_terms(words)}" for words in messages.warnings]
    return "\n  ".join([results.title + " (simulated data)" * results.simulated, *lines])


def _left_out(results: Results) -> Iterator[str]:
    sessions = Sessions.find(results.metrics)
    if words := left_out_in_words(results.cohort.excluded, "subject"):
        if any((by_class := excluded_by_class(results)).values()):
            words += f" Of those: {results.parts[0].study.counts_in_words(by_class)}."
        yield results.in_its_terms(words)
    if sessions and sessions.left_out:
        yield left_out_in_words(sessions.left_out, "visit")
    if (many := results.many_targets) and many.skipped:
        yield targets_wording.skipped(many)
    for part in results.parts if results.kind is AnalysisKind.PAIRWISE else ():
        if unmatched := Pair.read(part.metrics).unmatched:
            yield f"{part.label}: no partner was found for {join_names(unmatched, 4)}."


def question(results: Results) -> str:
    cohort, parts = results.cohort, results.parts
    subjects = counted(cohort.n_subjects, "simulated subject" if results.simulated else "subject")
    features = features_in_words(cohort.features, results.settings)
    if results.kind is AnalysisKind.TIMESERIES:
        variable = GroupDecoding.read(results.metrics).variable
        return (
            f"In {'each of ' * (cohort.n_subjects > 1)}{subjects}, can {variable} be followed over "
            "time from the brain's activity? The model was an elastic net on voxels."
        )
    if results.kind is AnalysisKind.DECOMPOSITION:
        return f"The {features} of {subjects} were described, and nothing was predicted."
    assert results.described
    study, sessions = results.described.study, Sessions.find(results.metrics)
    if cohort.tasks:
        features += f" of the tasks {cohort.task}"
    if restriction := Restriction.find(results.described.metrics):
        features += f", restricted to {restriction.in_words}"
    if many := results.many_targets:
        aim = f"In {subjects}, which of {counted(len(many.targets), 'target')} can be predicted"
    elif results.kind is AnalysisKind.BY_GROUP:
        groups = series(f"{p.label} ({CohortSummary.read(p.metrics).n_subjects})" for p in parts)
        classes = series(study.class_names)
        aim = f"Within each of the groups {groups}, can {classes} be told apart"
    elif results.kind is AnalysisKind.PAIRWISE:
        names = Question.read(results.metrics).class_names
        aim = f"In {subjects}, can {series(names)} be told apart"
        aim += ", two at a time," * (len(names) > 2)
    else:
        counts = study.counts_in_words(study.target.counts)
        counts += ", counting visits" if counts and sessions and sessions.use == "separate" else ""
        aim = f"In {subjects}, can {study.target.name}{f' ({counts})' * bool(counts)} be predicted"
    return f"{aim} from {features}? {' '.join(_design(results, results.described))}"


def _design(results: Results, part: Part) -> Iterator[str]:
    """Sentences on the model, and on what was done about the subjects' differences."""
    settings, model = results.settings, registry.MODELS[part.study.model]
    words = f"The model was {model.title}"
    has_edges = "connectivity" in results.cohort.features and model.takes_matrix
    if has_edges and (kind := settings.get("connectivity_kind")):
        words += f" on {connectivity_in_words(kind)}"
    adjusted = [*settings.get("covariates", ())]
    adjusted += [settings["site"]] if settings.get("harmonize") == "combat" else []
    words += f", adjusted for {series(dict.fromkeys(adjusted))}" * bool(adjusted)
    yield words + (", as it was saved." if results.kind is AnalysisKind.EXTERNAL else ".")
    if matched := settings.get("match"):
        sets = part.metrics.get("matching") if len(results.parts) == 1 else None
        left = f"; {counted(sets['n_left_over'], 'subject')} had no match" if sets else ""
        yield f"The groups were matched on {series(matched)}{left}."
    if sessions := Sessions.find(results.metrics):
        yield f"It used {sessions_in_words(sessions)}."


def answer(results: Results, brief: bool = False) -> str:
    """The result with its statistics. A ``brief`` one has only the metric that was judged."""
    if results.many_targets:
        return targets_wording.answer(results.many_targets)
    match results.kind:
        case AnalysisKind.TIMESERIES:
            return _timeseries_answer(GroupDecoding.read(results.metrics))
        case AnalysisKind.DECOMPOSITION:
            return plain_words.result(results)
        case AnalysisKind.PAIRWISE:
            return _pairwise_answer(results.parts)
        case AnalysisKind.BY_GROUP:
            return _by_group_answer(results.parts, GroupComparison.read(results.metrics).overall.p)
    part = results.parts[0]
    sentence = _single_answer(part, results.n_trained_on, brief)
    return sentence + _other_split(results, part) + _added_value(results)


def _other_split(results: Results, part: Part) -> str:
    """The figure of the split that does not lead, if there are two."""
    performance, metric = part.performance, "auc" if part.classes else "r"
    if not (performance.cv and performance.test):
        return ""
    if performance.headline == "test":
        return (
            f" In cross-validation, {metric_name(metric)} was {estimate(performance.cv[metric])}."
        )
    settings, score = results.settings, performance.test[metric]
    kind = "test" if settings.get("test_set") or settings.get("test_fraction") else "unmatched"
    who = counted(part.study.n_test_subjects, f"{kind} subject")
    figure = f"{metric_name(metric)} was {estimate(score)}"
    return (
        f" In the {who}, {performance.test_doubt or TOO_FEW}, "
        f"{figure if is_known(score.value) else 'a class is absent'}."
    )


def _added_value(results: Results) -> str:
    if not (gain := plain_words.added_value(results)):
        return ""
    verdict = "added to it" if is_significant(gain.gain.p) else "was not shown to add to it"
    return (
        f" The table alone gave {metric_name(gain.metric)} {fixed(gain.baseline.value)}, and the "
        f"brain {verdict}: the gain was {estimate(gain.gain)}."
    )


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
    differ = "differed" if is_significant(p) else "were not shown to differ"
    tested = f"; the groups {differ} in predictive probability ({p_clause(p)})"
    return f"Held-out balanced accuracy was {each}{tested if is_known(p) else ''}."


def _pairwise_answer(parts: Sequence[Part]) -> str:
    best, verdicts = plain_words.best_pair(parts), list(plain_words.pair_verdicts(parts).values())
    passed = f"{verdicts.count(Verdict.BETTER)} of {counted(len(parts), 'test')}"
    verdict = f"After correction for their number, {passed} beat chance"
    if borderline := verdicts.count(Verdict.BORDERLINE):
        verdict += f", with {borderline} borderline"
    return (
        f"{'None was tested against chance' if set(verdicts) == {Verdict.UNTESTED} else verdict}; "
        "the highest balanced accuracy in cross-validation, uncorrected, was "
        f"{estimate(best.splits['cv']['balanced_accuracy'])} for {best.label}."
    )


def _single_answer(part: Part, n_trained_on: int, brief: bool) -> str:
    main, headline = part.headline_estimate, part.performance.headline
    where = "In cross-validation"
    if headline == "test":
        where = f"In the independent test set of {counted(part.study.n_test_subjects, 'subject')}"
    if not is_known(main.value):
        return f"{where} a class is absent, so there is no score."
    name = metric_name(part.headline_metric)
    if not part.classes:
        name = f"the correlation {name}"
    if n_trained_on:
        return (
            f"The model was trained on {n_trained_on} of these subjects, so {name}, "
            f"{fixed(main.value)}, says nothing about new ones."
        )
    sentence = (
        f"{where}, {name} was {estimate(main)}, {verdict_in_words(main, part.headline_chance)}"
    )
    scores = part.splits[headline]
    names = (
        {"auc": "AUC over all sites", "r": "r over all sites"}
        if "site" in part.headline_metric
        else {}
    )
    further = [
        f"{names.get(key) or metric_name(key)} was {estimate(replace(scores[key], p=None))}"
        for key in ("auc", "balanced_accuracy", "within_site_auc", "r", "r2", "within_site_r")
        if key != part.headline_metric and key in scores and is_known(scores[key].value)
    ]
    return f"{sentence}; {series(further)}." if further and not brief else f"{sentence}."


def threats(results: Results) -> str:
    """A sentence on the audit, and one on the other limits."""
    parts, warnings, concerns = results.parts, results.messages.warnings, []
    flagged, checked = _confounders(results)
    if len(parts) == 1 and (gaps := SubgroupGaps.find(parts[0].metrics)):
        concerns += [gap.in_brief for gap in gaps.subgroup_gaps]
    if len(parts) == 1 and (related := Relatives.find(parts[0].metrics)) and related.look_alikes:
        concerns.append("some subjects appear to be in the data twice")
    concerns += _limits_of_design(results)
    if results.kind is AnalysisKind.BY_GROUP:
        concerns.append("the groups may differ in motion or other confounders")
    elif results.described and not checked:
        concerns.append("no confounder could be tested")
    elif kinds := not_checked(results):
        concerns.append(f"{series(kinds)} {'was' if len(kinds) == 1 else 'were'} not checked")
    if warnings and not flagged:
        concerns.append(f"there {'is a warning' if len(warnings) == 1 else 'are warnings'} below")
    audit = f"the audit did not flag {series(checked, 'or')}" if checked else ""
    if flagged:
        audit = _confounding(results, series(flagged))
    clauses = filter(None, [audit, "; ".join(concerns)])
    return (
        " ".join(f"{capital(c)}." for c in clauses) or "Nothing was tested, so no finding follows."
    )


def _confounders(results: Results) -> tuple[list[str], list[str]]:
    """Those that were flagged and those that were tested, in plain words."""
    if many := results.many_targets:
        return targets_wording.confounders(many, CONFOUNDER_KINDS)
    parts = results.parts
    return (
        _in_plain_words(flagged_confounders(results), parts),
        _in_plain_words(audited(parts), parts),
    )


def _confounding(results: Results, flagged: str) -> str:
    """What the flagged confounders leave of the result."""
    if conclusion := Audit.read(results.metrics).conclusion:
        return conclusion.in_words(flagged, results.parts[0].study.target.name)
    return f"the prediction may rest on {flagged} rather than on the brain"


def not_checked(results: Results) -> list[str]:
    """The kinds of confounder that a reviewer would ask about, and that the audit lacked."""
    if not results.described:
        return []
    for metrics in (results.metrics, results.described.metrics):
        if (recorded := Audit.find(metrics)) and recorded.not_checked is not None:
            return recorded.not_checked
    kinds = [test.kind for _, test in _confounder_tests(results.parts) if is_known(test.p_target)]
    return [] if "motion" in kinds else [EXPECTED["motion"]]


def _limits_of_design(results: Results) -> Iterator[str]:
    parts, by_class = results.parts, excluded_by_class(results)
    # Subjects of other classes than the target's were never in question.
    left_out = sum(by_class.values()) if by_class else len(results.cohort.excluded)
    total = left_out + results.cohort.n_subjects
    if left_out > MANY_LEFT_OUT * total:
        yield f"{left_out} of {total} subjects were left out"
    if results.many_targets:
        yield from targets_wording.limits(results.many_targets)
    intervals = filter(None, (part.headline_estimate.ci for part in parts))
    if any(high - low > plain_words.WIDE_INTERVAL for low, high in intervals):
        yield "the sample is small enough to leave a wide interval"
    if any(part.performance.headline == "cv" for part in parts):
        doubts = {part.performance.test_doubt or TOO_FEW for part in parts if part.performance.test}
        if not doubts:
            yield "there was no independent test set"
        elif TOO_FEW in doubts:
            yield "the test set is too small to rely on"
        else:
            yield "the unmatched subjects differ too much to serve as a test set"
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
    plain = {name: CONFOUNDER_KINDS.get(test.kind, name) for name, test in _confounder_tests(parts)}
    return list(dict.fromkeys(plain.get(name, name) for name in names))
