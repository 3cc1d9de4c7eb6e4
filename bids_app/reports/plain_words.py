"""An analysis's result, how far to trust it, and what its terms mean, without statistics."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from bids_app.analyses.group_comparison import GroupComparison
from bids_app.analyses.sections import AddedValue, Gain, Pair, Question, Sessions
from bids_app.analyses.targets.sections import ManyTargets
from bids_app.analyses.targets.wording import MOST_NAMED, ranked
from bids_app.analyses.timeseries.sections import GroupDecoding
from bids_app.core.errors import counted
from bids_app.reports.verdict import Verdict, is_significant, judge, judge_corrected
from bids_app.reports.wording import in_hundred, is_known, series, value_and_interval
from bids_app.reports.written import Part, Results
from bids_app.study.design import AnalysisKind
from bids_app.validation.audit.conclusion import Remainder
from bids_app.validation.audit.explanation import Audit
from bids_app.validation.audit.subgroups import SubgroupGaps

#: A model is called too weak for single cases under this balanced accuracy, as a share of the way
#: from chance to perfect, or under this R².
WEAK_ACCURACY, WEAK_R2 = 0.6, 0.5
#: An interval wider than this leaves the accuracy much in doubt.
WIDE_INTERVAL = 0.25
#: Of more classes than this, only the total is given.
MAX_CLASSES = 4
VERDICTS = {
    Verdict.BETTER: "Better than guessing",
    Verdict.BORDERLINE: "Borderline: it may be better than guessing, but these data leave it open",
    Verdict.NOT_SHOWN: "No evidence that it works",
    Verdict.UNTESTED: "No verdict: it was not tested against guessing",
}
#: What the flagged confounders mean for a result. None is for an audit without a conclusion.
CONFOUNDING = {
    Remainder.NOTHING: "Do not trust this result: it may only reflect {}.",
    Remainder.UNKNOWN: "Do not trust this result: these data cannot tell it from an effect of {}.",
    Remainder.UNCERTAIN: "Doubtful: much or all of the result may only reflect {}.",
    Remainder.PART: "Part of the result may reflect {}, though not all of it.",
    None: "The result may only reflect {}.",
}
#: By the pattern that finds the term.
TERMS = {
    "functional connectivity": "Functional connectivity is how closely the activity of two brain "
    "regions rises and falls together.",
    "ridge regression": "Ridge regression adds up all the features, each with a small weight that "
    "it learns from examples.",
    "tangent": "Tangent space expresses each subject's connectivity as a departure from the "
    "group's average.",
    "partial correlations": "A partial correlation is that of two regions when all the others are "
    "held constant.",
    "[Cc]ross-validation|[Hh]eld-out": "In cross-validation, every prediction is for held-out "
    "data, which the model was not trained on.",
    "test set": "A test set is kept apart until the model is finished.",
    "AUC": "AUC is how often a case of one class scores above a case of another, as it should: "
    "0.5 is guessing, and 1 is perfect.",
    r"\br\b|correlation (with|of)": "The correlation r is 0 if the predictions are unrelated to "
    "the truth, and 1 if they follow it perfectly.",
    "95% CI": "The 95% confidence interval (CI) holds the values that the data leave plausible.",
    r"\bp [=<]": "The p value is how often luck alone would do as well; 0.05 or less is the usual "
    "bar.",
    "within sites": "A figure within sites compares only subjects of the same site.",
    "balanced accuracy": "Balanced accuracy is the share classified correctly, averaged over the "
    "classes.",
    "R²": "R² is the share of the variation that the predictions account for; at 0 or less, the "
    "average would do as well.",
    "predictive probability": "Predictive probability is the model's confidence in the true "
    "condition.",
    "false discovery rate": "The false discovery rate is the share of findings that are expected "
    "to be luck.",
    "family-wise": "A family-wise p allows for the number of places that were tested.",
    "confound|audit": "A confounder is something else that goes with the target, and that the "
    "model may be detecting in its place; the audit looks for them.",
}


def result(results: Results) -> str:
    """What the model got right, in whole people where it classifies."""
    if many := results.many_targets:
        return _targets_result(many)
    match results.kind:
        case AnalysisKind.TIMESERIES:
            return _timeseries_result(GroupDecoding.read(results.metrics))
        case AnalysisKind.DECOMPOSITION:
            return " ".join(results.messages.summary[-1:])
        case AnalysisKind.BY_GROUP:
            each = series(f"{_correct(results, p)} in {p.label}" for p in results.parts)
            return f"It correctly classified {each}; {_guessing(results.parts[0])}."
        case AnalysisKind.PAIRWISE:
            best = best_pair(results.parts)
            which = f"At best ({best.label}), it" if len(results.parts) > 1 else "It"
            right = _correct(results, best, "cv")
            return f"{which} correctly classified {right}; guessing gets half."
    part = results.parts[0]
    if not is_known(part.headline_estimate.value):
        return "A class is absent, so there is no score."
    sentences = [_recognised(results, part) if part.classes else _closeness(part)]
    if choice := part.splits[part.performance.headline].get("forced_choice"):
        sentences.append(
            f"Given both of a pair, it put them in the right order {in_hundred(choice.value)} "
            "times in 100; guessing gets 50."
        )
    if part.headline_metric.startswith("within_site"):
        sentences.append(
            f"But the sites differ in {part.study.target.name}, which can flatter these figures, "
            "so the verdict compares subjects of the same site."
        )
    return " ".join(sentences)


def _noun(results: Results, part: Part) -> str:
    """What is classified."""
    if "trials" in results.cohort.features:
        return "trials"
    if results.settings.get("decode") and results.kind is not AnalysisKind.PAIRWISE:
        return "samples"
    sessions = Sessions.find(results.metrics)
    if sessions and sessions.use == "separate":
        return "visits"
    return "subjects" if part.study.n_samples == part.metrics["n_subjects"] else "samples"


def _guessing(part: Part) -> str:
    n_classes = len(part.classes)
    return f"guessing gets {'half' if n_classes == 2 else f'1 in {n_classes}'}"


def _correct(results: Results, part: Part, split: str | None = None) -> str:
    """How many of all classes together. Where their sizes differ, a plain count would flatter."""
    split = split or part.performance.headline
    counts = (part.performance.recognised or {}).get(split, {}).values()
    noun, accuracy = _noun(results, part), part.splits[split]["balanced_accuracy"].value
    if len({n for _, n in counts}) != 1:
        return f"an average of {in_hundred(accuracy)} in 100 {noun} of each class"
    return f"about {sum(right for right, _ in counts)} of {sum(n for _, n in counts)} {noun}"


def _recognised(results: Results, part: Part) -> str:
    split, study = part.performance.headline, part.study
    start = "In the test set, it" if split == "test" else "It"
    counts = (part.performance.recognised or {}).get(split)
    if not counts or len(counts) > MAX_CLASSES:
        return f"{start} correctly classified {_correct(results, part)}; {_guessing(part)}."
    noun, each = _noun(results, part), list[str]()
    for label in reversed(part.classes):
        right, n = counts[label]
        if noun != "subjects":
            which = f"{study.name_of(label)} {noun}"
        elif study.is_bare_code(label):
            which = f"{'subjects ' * (not each)}with {study.name_of(label)}"
        else:
            which = f"{'subjects ' * (not each)}in the {study.name_of(label)} group"
        each.append(f"{right} of {n} {which}")
    # Cross-validation is repeated, and the counts are averages.
    is_average = split == "cv" and any(right < n for right, n in counts.values())
    return f"{start} recognised {'about ' * is_average}{series(each)}; {_guessing(part)}."


def _closeness(part: Part) -> str:
    split = part.performance.headline
    scores, start = part.splits[split], "In the test set, its" if split == "test" else "Its"
    error, r2 = value_and_interval(scores["mae"])[0], scores["r2"].value
    sentence = f"{start} predictions of {part.study.target.name} were off by {error} on average"
    if not is_known(r2) or in_hundred(r2) <= 0:
        return f"{sentence}, and no closer overall than always guessing the average."
    return (
        f"{sentence}, and accounted for about {in_hundred(r2)}% of its variation; always guessing "
        "the average accounts for none."
    )


def _targets_result(many: ManyTargets) -> str:
    sentences = []
    for split, start in (("cv", "It"), ("test", "In the test set, it")):
        scores = many.scores(split)
        if any(is_known(score.p_fdr) for score in scores.values()):
            names = [name for name in ranked(scores) if scores[name].beats_chance]
            sentences.append(
                f"{start} predicted {len(names) or 'none'} of {counted(len(scores), 'target')} "
                f"better than guessing{f': {_listed(names)}' if names else ''}."
            )
    return " ".join(sentences) or "No target was tested against guessing."


def _timeseries_result(summary: GroupDecoding) -> str:
    if not summary.n_tested:
        return f"A model of {summary.variable} was made for each subject, but none was tested."
    return (
        f"{summary.n_significant} of {counted(summary.n_tested, 'model')}, each of one subject, "
        f"followed the rise and fall of {summary.variable} better than guessing."
    )


def best_pair(parts: Sequence[Part]) -> Part:
    def accuracy(part: Part) -> float:
        value = part.splits["cv"]["balanced_accuracy"].value
        return value if is_known(value) else 0

    return max(parts, key=accuracy)


def pair_verdicts(parts: Sequence[Part]) -> dict[str, Verdict]:
    """By cross-validation even where a pair has a test set, as only its p is corrected."""
    return {
        part.label: judge_corrected(
            replace(part.splits["cv"]["auc"], p=Pair.read(part.metrics).p_corrected),
            part.performance.chance_of("cv", "auc") or 0.5,
        )
        for part in parts
    }


def added_value(results: Results) -> Gain | None:
    """The brain's gain over the table, in the split that the page leads with."""
    if not (added := AddedValue.find(results.metrics)) or results.n_trained_on:
        return None
    return added.test if added.test and results.parts[0].performance.headline == "test" else added


def verdict(results: Results, flagged: Sequence[str], unchecked: Sequence[str]) -> str:
    """How far to trust the result. ``flagged`` and ``unchecked`` name confounders."""
    if results.kind is AnalysisKind.DECOMPOSITION:
        return ""
    if results.kind is AnalysisKind.TIMESERIES:
        return _timeseries_verdict(GroupDecoding.read(results.metrics))
    if seen := results.n_trained_on:
        return f"Do not trust this result: {seen} of these subjects trained the model."
    is_single = results.kind in (AnalysisKind.PREDICTION, AnalysisKind.EXTERNAL)
    verdicts = _verdicts(results)
    sentences = [_single_verdict(results.parts[0]) if is_single else _several(results, verdicts)]
    is_promising = bool({Verdict.BETTER, Verdict.BORDERLINE} & set(verdicts.values()))
    conclusion = Audit.read(results.metrics).conclusion
    remainder = conclusion.remainder if conclusion else None
    if flagged and remainder in CONFOUNDING:
        doubt = CONFOUNDING[remainder].format(series(flagged))
        is_null = not is_promising and Verdict.UNTESTED not in verdicts.values()
        if remainder in (Remainder.NOTHING, Remainder.UNKNOWN, Remainder.UNCERTAIN):
            return f"{sentences[0]} {doubt}" if is_null else doubt
        sentences += [] if is_null else [doubt]
    if is_promising:
        sentences += _reservations(results, unchecked)
    return " ".join(sentences)


def _verdicts(results: Results) -> dict[str, Verdict]:
    if many := results.many_targets:
        scores = many.scores("cv")
        return {name: scores[name].verdict for name in ranked(scores)}
    if results.kind is AnalysisKind.PAIRWISE:
        return pair_verdicts(results.parts)
    return {part.label: part.verdict for part in results.parts}


def _single_verdict(part: Part) -> str:
    if not is_known(part.headline_estimate.value):
        return "No verdict: a class is absent."
    words = VERDICTS[part.verdict]
    if part.verdict is Verdict.BETTER and _is_weak(part):
        return f"{words}, but too inaccurate to judge a single case."
    if part.verdict is Verdict.NOT_SHOWN:
        low, high = part.headline_estimate.ci or (0, 1)
        may_hide = high - low > WIDE_INTERVAL and high > part.headline_chance
        words += ": luck alone could give this result"
        words += " within sites" * part.headline_metric.startswith("within_site")
        words += ". A sample of this size could also miss a real effect" * may_hide
    return f"{words}."


def _is_weak(part: Part) -> bool:
    if not part.classes:
        return not part.splits[part.performance.headline]["r2"].value >= WEAK_R2
    chance = 1 / len(part.classes)
    return part.main_estimate.value - chance < WEAK_ACCURACY * (1 - chance)


def _several(results: Results, verdicts: Mapping[str, Verdict]) -> str:
    """The verdict on several groups, pairs or targets."""
    found = set(verdicts.values())
    if len(found) <= 1 and Verdict.BETTER not in found:
        sentences = [f"{VERDICTS[next(iter(found), Verdict.UNTESTED)]}."]
    else:
        starts = {
            Verdict.BETTER: "Better than guessing",
            Verdict.BORDERLINE: "Borderline",
            Verdict.NOT_SHOWN: "No evidence that it works",
            Verdict.UNTESTED: "Not tested",
        }
        sentences = [
            f"{start} for {_listed(names)}."
            for kind, start in starts.items()
            if (names := [name for name in verdicts if verdicts[name] is kind])
        ]
    if results.kind is not AnalysisKind.BY_GROUP:
        is_corrected = len(verdicts) > 1 and found != {Verdict.UNTESTED}
        sentences += ["That allows for the number of tests."] * is_corrected
    elif is_known(p := GroupComparison.read(results.metrics).overall.p):
        aspect = "in how clearly the conditions were told apart"
        sentences.append(
            f"The groups differed {aspect}, which head motion or the like could also cause."
            if is_significant(p)
            else f"The groups were not shown to differ {aspect}."
        )
    return " ".join(sentences)


def _listed(names: Sequence[str]) -> str:
    """Names that have commas of their own are set apart by semicolons."""
    shown = [*names[:MOST_NAMED], *[f"{len(names) - MOST_NAMED} more"] * (len(names) > MOST_NAMED)]
    return "; ".join(shown) if "," in "".join(shown) else series(shown)


def _reservations(results: Results, unchecked: Sequence[str]) -> Iterator[str]:
    """What a reader of a promising result must know."""
    many, parts = results.many_targets, results.parts
    if len(parts) == 1 and (gain := added_value(results)):
        adds = "were not shown to add to it"
        if is_significant(gain.gain.p):
            is_better = judge(gain.gain, 0.0) is Verdict.BETTER
            adds = "improved on it" if is_better else "added information, but no clear accuracy"
        yield f"That is with the subjects' table; the brain data {adds}."
    elif many and any(score.added_value for score in many.scores("cv").values()):
        yield "That is with the subjects' table, which may account for it."
    if len(parts) == 1 and (gaps := SubgroupGaps.find(parts[0].metrics)):
        columns = series(gap.column for gap in gaps.subgroup_gaps)
        yield f"How well it works may depend on {columns}."
    if len(parts) == 1 and (ci := parts[0].headline_estimate.ci) and ci[1] - ci[0] > WIDE_INTERVAL:
        yield "Its true accuracy is still very uncertain."
    if unchecked and not results.settings.get("decode"):
        yield f"It could not be checked against {series(unchecked, 'or')}."
    if parts and Question.read(results.metrics).unit == "run":
        yield "It holds for new runs of the same people, not for new people."
    elif any(part.performance.headline == "cv" for part in parts) or (
        many and not many.n_test_subjects
    ):
        yield "It has yet to be confirmed in a separate sample."


def _timeseries_verdict(summary: GroupDecoding) -> str:
    found = judge(summary.accuracy["elastic_net"], 0.0)
    words, lead = VERDICTS[found], summary.advantage.get("timing_baseline")
    if found is not Verdict.BETTER:
        return f"{words}."
    if lead and not (lead.value > 0 and is_significant(lead.p)):
        words += ", but not shown to be better than the timing of the task alone"
    return f"{words}. Each model holds for its own subject only."


def explain_terms(text: str) -> str:
    """The explanations of the terms in a text, in the order in which it uses them."""
    found = {words: m.start() for term, words in TERMS.items() if (m := re.search(term, text))}
    return " ".join(sorted(found, key=found.__getitem__))
