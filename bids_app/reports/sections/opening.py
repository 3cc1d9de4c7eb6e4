"""The three sentences that open an analysis: the question, the answer, and what threatens it."""

from collections.abc import Mapping, Sequence
from typing import Any

from bids_app.core.errors import counted
from bids_app.reports.sections.evaluations import Part, parts_of
from bids_app.reports.wording import (
    MODELS,
    capital,
    estimate,
    features_in_words,
    fixed,
    is_known,
    metric_name,
    p_clause,
    series,
)

ALPHA = 0.05
#: An interval wider than this leaves the accuracy much in doubt.
WIDE_INTERVAL = 0.25
#: Leaving out more than this share of the subjects may have changed who is studied.
MANY_LEFT_OUT = 0.2


def opening(metrics: Mapping[str, Any]) -> dict[str, str]:
    return {"Question": question(metrics), "Result": answer(metrics), "Threats": threats(metrics)}


def title(metrics: Mapping[str, Any]) -> str:
    parts, features = parts_of(metrics), features_in_words(metrics["features"])
    if "timeseries" in metrics:
        return f"Predicting {metrics['timeseries']['variable']} over time"
    if not parts:
        return capital(features)
    target = parts[0].metrics["target"]
    if "tests" in metrics:
        return f"Pairs of groups, from {features}"
    if 2 <= len(target["classes"]) <= 3:
        return f"Classifying {' vs '.join(reversed(target['classes']))} from {features}"
    return f"Predicting {target['name']} from {features}"


def question(metrics: Mapping[str, Any]) -> str:
    parts, subjects = parts_of(metrics), counted(metrics["n_subjects"], "subject")
    features = features_in_words(metrics["features"])
    if "timeseries" in metrics:
        variable = metrics["timeseries"]["variable"]
        return f"In each of {subjects}, an elastic net predicted {variable} over time from voxels."
    if not parts:
        return f"The {features} of {subjects} were described, and nothing was predicted."
    target, model = parts[0].metrics["target"], parts[0].metrics["model"]
    how = f"from {features}, with {MODELS.get(model, model)}"
    how += " as it was saved" if "applied" in metrics else ""
    if "groups" in metrics:
        groups = series(f"{part.label} ({part.metrics['n_subjects']})" for part in parts)
        classes = series(target["classes"], "or")
        return f"Within each of the groups {groups}, {classes} was predicted {how}."
    if "tests" in metrics:
        tests = counted(len(parts), "test")
        return f"In {subjects}, pairs of groups were classified {how}, in {tests}."
    counts = ", ".join(f"{count} {name}" for name, count in target["counts"].items())
    what = f"{target['name']} ({counts})" if counts else target["name"]
    return f"In {subjects}, {what} was predicted {how}."


def answer(metrics: Mapping[str, Any]) -> str:
    parts = parts_of(metrics)
    if "timeseries" in metrics:
        summary = metrics["timeseries"]
        r = estimate(summary["accuracy"]["elastic_net"])
        return (
            f"The mean correlation of held-out predictions with it was {r}, and it beat chance in "
            f"{summary['n_significant']} of the subjects."
        )
    if not parts:
        return " ".join(metrics["summary"][-1:])
    if "tests" in metrics:
        best = max(parts, key=lambda part: _headline(part)["value"] or 0)
        passed = sum(_below_alpha(part.metrics.get("p_corrected")) for part in parts)
        return (
            f"After correction for their number, {passed} of {counted(len(parts), 'test')} beat "
            f"chance; the highest balanced accuracy, uncorrected, was {estimate(_headline(best))} "
            f"for {best.label}."
        )
    if "groups" in metrics:
        each = series(f"{estimate(_headline(part))} in {part.label}" for part in parts)
        p = ((metrics.get("comparison") or {}).get("overall") or {}).get("p")
        differ = "differed" if _below_alpha(p) else "were not shown to differ"
        tested = f"; the groups {differ} in predictive probability ({p_clause(p)})" if p else ""
        return f"Held-out balanced accuracy was {each}{tested}."
    return _single_answer(parts[0])


def _headline(part: Part) -> Mapping[str, Any]:
    return part.splits[part.headline][part.main_metric]


def _below_alpha(p: float | None) -> bool:
    return p is not None and p <= ALPHA


def trained_on(metrics: Mapping[str, Any]) -> int:
    """How many of the subjects are known to have trained the model that was applied to them."""
    return metrics.get("applied", {}).get("n_trained_on", 0)


def _single_answer(part: Part) -> str:
    main = _headline(part)
    where = "In cross-validation"
    if part.headline == "test":
        size = counted(part.metrics["n_test_subjects"], "subject")
        where = f"In the independent test set of {size}"
    if not is_known(main["value"]):
        return f"{where} a class is absent, so there is no score."
    name = metric_name(part.main_metric) if part.classes else "the correlation with the truth"
    if seen := trained_on(part.metrics):
        return (
            f"The model was trained on {seen} of these subjects, so {name}, "
            f"{fixed(main['value'])}, says nothing about new ones."
        )
    verdict = "better than" if _below_alpha(main["p"]) else "not shown to be better than"
    verdict = verdict if is_known(main["p"]) else "untested against"
    sentence = f"{where}, {name} was {estimate(main)}, {verdict} chance"
    sentence += f" ({part.chance(part.main_metric):.2f})"
    auc = part.splits[part.headline].get("auc")
    return f"{sentence}; AUC was {estimate(auc)}." if auc else f"{sentence}."


def threats(metrics: Mapping[str, Any]) -> str:
    parts, audit = parts_of(metrics), metrics.get("audit") or {}
    found = []
    if audit.get("flagged"):
        flagged = series(_in_plain_words(audit["flagged"]))
        found.append(f"the prediction may rest on {flagged} rather than on the brain")
    elif metrics["warnings"]:
        found.append(
            f"there {'is a warning' if len(metrics['warnings']) == 1 else 'are warnings'} below"
        )
    by_class = metrics.get("excluded_by_class")  # Those of other classes were never in question.
    left_out = sum(by_class.values()) if by_class else len(metrics["excluded"])
    if left_out > MANY_LEFT_OUT * (total := left_out + metrics["n_subjects"]):
        found.append(f"{left_out} of {total} subjects were left out")
    if any((ci := _headline(part)["ci"]) and ci[1] - ci[0] > WIDE_INTERVAL for part in parts):
        found.append("the sample is small enough to leave a wide interval")
    if any(part.headline == "cv" for part in parts):
        tested = any("test" in part.splits for part in parts)
        found.append(
            "the test set is too small to rely on"
            if tested
            else "there was no independent test set"
        )
    if trained_on(metrics):
        found.append("this is no independent test")
    elif "applied" in metrics:
        found.append("the result holds only if the model was not trained on these subjects")
    if "timeseries" in metrics:
        found.append("each model holds for its own subject only")
    checked = audited(parts)
    if "groups" in metrics:
        found.append("the groups may differ in motion or other confounders")
    elif parts and not checked:
        found.append("no confounder could be tested")
    elif parts and "mean_fd" not in checked:
        found.append("head motion was not checked")
    if not checked or audit.get("flagged"):
        return f"{capital(series(found)) or 'Nothing was tested, so no finding follows'}."
    cleared = f"The audit did not flag {series(_in_plain_words(checked), 'or')}"
    return f"{cleared}, but {series(found)}." if found else f"{cleared}."


def audited(parts: Sequence[Part]) -> list[str]:
    """The confounders that any part's audit could test."""
    audits = [(part.metrics.get("audit") or {}).get("confounders", {}) for part in parts]
    tested = (name for own in audits for name, one in own.items() if is_known(one["p_target"]))
    return list(dict.fromkeys(tested))


def _in_plain_words(confounders: Sequence[str]) -> list[str]:
    return [{"mean_fd": "head motion"}.get(name, name) for name in confounders]
