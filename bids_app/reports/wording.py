"""Format numbers and names for reports."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from bids_app import registry
from bids_app.analyses.sections import Sessions
from bids_app.core.errors import counted
from bids_app.core.findings import Estimate

MISSING = "\N{EN DASH}"
#: An interval whose ends are both smaller than this is shown as zero.
NEGLIGIBLE = 1e-6
#: More sessions than this are counted, and not named.
MAX_SESSIONS = 8
METRICS = {
    "balanced_accuracy": "balanced accuracy",
    "accuracy": "accuracy",
    "auc": "AUC",
    "within_site_auc": "AUC within sites",
    "sensitivity": "sensitivity",
    "specificity": "specificity",
    "forced_choice": "forced-choice accuracy",
    "brier": "Brier score",
    "r": "r",
    "within_site_r": "r within sites",
    "r2": "R²",
    "mae": "mean absolute error",
}
#: The columns of result tables that hold a metric without a unit, or end in its name.
_UNITLESS = sorted({*METRICS, "alone", "remaining", "correct"} - {"mae"})
_METRIC = re.compile(rf"(\w+_)?({'|'.join(_UNITLESS)})|r_\w+")
#: The values of ``--connectivity-kind`` within a sentence.
CONNECTIVITY = {
    "correlation": "correlations",
    "partial-correlation": "partial correlations",
    "tangent": "tangent-space correlations",
}
#: Plain names for the kinds of confounder whose column names a reader would not know.
CONFOUNDER_KINDS = {
    "motion": "head motion",
    "missing": "missing or unequal amounts of data",
    "visit": "the visit",
}


def is_known(value: Any) -> bool:
    return value is not None and value == value


def number(value: Any, zeros: bool = False) -> str:
    """Format a value for a table: two decimals as in sentences, three significant digits if it is
    small, and none after the point if it is large. ``zeros`` keeps those at the end."""
    if not is_known(value):
        return MISSING
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list | tuple):
        return "; ".join(map(number, value)) or MISSING
    if isinstance(value, Mapping):
        if "value" in value:
            return estimate(Estimate(value["value"], value.get("ci"), value.get("p")))
        return "; ".join(f"{key}: {number(item)}" for key, item in value.items()) or MISSING
    if not isinstance(value, int | float):
        return str(value)
    if 100 <= abs(value) < math.inf:
        return f"{value:,.0f}"
    if 0.1 <= abs(value) < 100:
        return fixed(value) if zeros or value % 1 else f"{value:.0f}"
    return f"{value:#.3g}" if zeros and value else f"{value:.3g}"


def p_value(p: float | None) -> str:
    """Format a p-value, with more digits near 0.05 so that rounding does not cross it."""
    if p is None or not is_known(p):
        return MISSING
    if p < 0.0001:
        return "< 0.0001"
    return f"{p:.4g}" if 0.0495 <= p < 0.0505 else f"{p:.2g}"


def p_clause(p: float) -> str:
    return f"p {p_value(p)}" if p < 0.0001 else f"p = {p_value(p)}"


def fixed(value: float | None, decimals: int = 2) -> str:
    return f"{value:z.{decimals}f}" if is_known(value) else MISSING


def in_hundred(share: float) -> int:
    """A share in hundredths, with the digits that ``fixed`` gives it."""
    return round(100 * float(fixed(share)))


def _decimals(values: Iterable[float]) -> int:
    """Two, or more if all the values are small, or none if any is large."""
    largest = max((abs(v) for v in values if is_known(v) and math.isfinite(v)), default=0)
    if NEGLIGIBLE < largest < 0.1:
        return 1 - math.floor(math.log10(largest))
    return 2 if largest < 100 else 0


def value_and_interval(metric: Estimate) -> tuple[str, str]:
    """Format a metric and its interval alike, with as many decimals as the interval needs."""
    ends = metric.ci or ()
    decimals = _decimals(ends)
    interval = " to ".join(fixed(end, decimals) for end in ends)
    return fixed(metric.value, decimals), interval or MISSING


def rounded_columns(columns: Mapping[str, Sequence[float]]) -> dict[str, list[str]]:
    """Format those of a table's columns that hold metrics, as ``estimate`` does in sentences.

    They are the columns that are named like a metric, and each interval (``*_low``, ``*_high``)
    with the column before it.
    """
    names = list(columns)
    cells = {name: list(map(fixed, columns[name])) for name in names if _METRIC.fullmatch(name)}
    for value, low, high in zip(names, names[1:], names[2:], strict=False):
        if low.endswith("_low") and high == f"{low.removesuffix('low')}high":
            decimals = list(map(_decimals, zip(columns[low], columns[high], strict=True)))
            for name in (low, high) if value.startswith("n_") else (value, low, high):
                cells[name] = list(map(fixed, columns[name], decimals))
    return cells


def whole_counts(counts: Sequence[float], correct: int) -> list[int]:
    """A row of a confusion table that was averaged over repeats, in whole samples with the same
    total. The cell ``correct`` is simply rounded, so that it agrees with the page's opening."""
    whole = [math.floor(count) for count in counts]
    whole[correct] = round(counts[correct])
    others = sorted(set(range(len(counts))) - {correct}, key=lambda k: (whole[k] - counts[k], k))
    for k in others[: round(sum(counts)) - sum(whole)]:
        whole[k] += 1
    return whole


def estimate(metric: Estimate) -> str:
    """A metric's value, with its interval and p where it has them."""
    value, interval = value_and_interval(metric)
    details = [f"95% CI {interval}"] if metric.ci else []
    if metric.p is not None and is_known(metric.p):
        details.append(p_clause(metric.p))
    return value + (f" ({', '.join(details)})" if details else "")


def metric_name(key: str) -> str:
    return METRICS.get(key, key.replace("_", " "))


def capital(words: str) -> str:
    """Capitalise the first letter, unless the first word is a symbol such as r."""
    return words if re.match(r"\w\b", words) else words[:1].upper() + words[1:]


def series(names: Iterable[object], last: str = "and") -> str:
    """Join names as in a sentence: ``a, b and c``."""
    *leading, final = [str(name) for name in names] or [""]
    return f"{', '.join(leading)} {last} {final}" if leading else final


def named(noun: str, name: str) -> str:
    """As in ``the atlas AAL``. A name that only repeats the noun says nothing."""
    return (
        f"the given {noun}" if name.partition(".")[0].casefold() == noun else f"the {noun} {name}"
    )


def spaced(label: str) -> str:
    """A label from a file name as words: ``failedStop`` becomes ``failed stop``."""
    words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", label).split()
    return " ".join(word.lower() if word[1:].islower() else word for word in words)


def block_in_words(name: str) -> str:
    """A block of features: ``glm:stop failedStop`` becomes ``failed stop in task stop``."""
    source, _, condition = name.partition(" ")
    family, _, task = source.partition(":")
    return (spaced(condition) or family) + f" in task {task}" * bool(task)


def features_in_words(families: Iterable[str], settings: Mapping[str, Any]) -> str:
    # Maps that a pattern found need not be of any task.
    titles = {"glm": "brain maps"} if settings.get("features_pattern") else {}
    return series(titles.get(name, registry.FAMILIES[name].title) for name in families)


def left_out_in_words(reasons: Mapping[str, str], noun: str) -> str:
    """A sentence on how many were left out for each reason; empty if none was."""
    counts = Counter(reasons.values())
    listed = "; ".join(f"{why} ({n})" if len(counts) > 1 else why for why, n in counts.items())
    return f"Left out {counted(len(reasons), noun)}: {listed}." if reasons else ""


def connectivity_in_words(kind: str) -> str:
    return CONNECTIVITY.get(kind, kind)


def sessions_in_words(sessions: Sessions) -> str:
    """Which visits were used and how, as in ``the change from session pre to session post``."""
    labels = list(sessions.labels)
    if sessions.use == "change":
        return f"the change from session {labels[0]} to session {labels[1]}"
    if len(labels) == 1:
        return f"session {labels[0]}"
    counts = [f"{label} ({count})" for label, count in sessions.labels.items()]
    named = (
        f"sessions {series(counts)}" if len(counts) <= MAX_SESSIONS else f"{len(counts)} sessions"
    )
    match sessions.use:
        case "average":
            return f"each subject's average over {named}"
        case "separate":
            return f"{named}, each visit as a sample"
    return f"one visit of each subject, from {named}"
