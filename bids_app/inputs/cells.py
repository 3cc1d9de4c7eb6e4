"""What the cells of a subjects' table mean: numbers, categories, or codes for a missing value."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np
import pandas as pd

from bids_app.core.arrays import Array
from bids_app.core.labels import canonical, split_words, unify_spelling
from bids_app.inputs.tables import NO_NUMBER, parse_numbers

_MEANS_MISSING = re.compile(
    r"\b(missing|unknown|refused|declined|no (data|answer|response|value)|n/a|skipped"
    r"|(do not|don.?t) know|prefer not to"
    r"|not (available|applicable|answered|assessed|collected|done|known|recorded|reported))\b",
    re.IGNORECASE,
)
_RANGE = re.compile(r"[<>≤≥]?=?\s*(\d+\.?\d*)\s*(?:(?:[-\N{EN DASH}]|to)\s*(\d+\.?\d*)|\+)?")
_UNIT = re.compile(r"(?<=\d)\s*(%|y|yo|yrs?|years?|months?|kg|mg|cm)$", re.IGNORECASE)
_ABBREVIATIONS = ({"m": "male", "f": "female"}, {"y": "yes", "n": "no"})
#: Places of any sort, also on the body: their numbers are codes.
_PLACE = re.compile(r"(^|[^a-z])(site|cent(er|re))s?($|[^a-z]|id|name)|scanner", re.IGNORECASE)
_CATEGORY_LIKE = re.compile(r"group|diagnosis|dx|dx ?group|sex|gender|class|pair")
#: A column named with these words holds category codes if it has few distinct whole numbers,
#: unless its name also has one of ``_AMOUNT_WORDS``.
_CODE_WORDS = re.compile(
    r"\b(\w*group(ing)?|diagnos(is|es|tic|ed)|dx|class(es|ification)?|cohort|arm|race|ethnic(ity)?"
    r"|(sub|geno|pheno)?type|status|sex|gender)(s|id|code)?\b"
)
_AMOUNT_WORDS = re.compile(
    r"\b((age|year|month|week|day|hour|minute|time|score|count|rating)s?|n|total|sum|scale"
    r"|severity|duration|frequency|size|strength|length|social|socioeconomic)\b"
)
#: What may follow a word such as site or diagnosis without making the column a measurement.
_QUALIFIERS = re.compile(
    r"s?( ?(id|code|name|no|nr|num|number|label|index|model|type|serial|vendor|category|assignment"
    r"|assigned|allocation|primary|secondary|current|final|lifetime|baseline|bl|pre|post|follow|up"
    r"|followup|visit|wave|dsm|icd|iv|[a-z]|\d+|(at|of|by|in|from) .*)\b)*"
)
MAX_CODES = 8
#: Names without their separators. A bare "twin" or "sibling" says whether, not whose.
_FAMILY = re.compile(
    r"fid|(rel|genetic|bio|biological|study)?"
    r"(fam|family|sibship|household|pedigree|kindred|(twin|sib|sibling)(pair|set)|(hh|ped)(?=id))"
    r"(?P<identifier>id|identifier|code|no|nr|num|number|idx|index|idnumber)?"
)
_YES_OR_NO = {"yes", "no", "y", "n", "true", "false", "0", "1", "unknown"}
#: Groups larger than this, or than ``MEAN_SIBSHIP`` on average, are more likely categories.
MAX_SIBSHIP, MEAN_SIBSHIP = 6, 4
#: A column with more distinct whole numbers is hardly a questionnaire's score.
MAX_SCORE_VALUES = 30
#: Numbers that are commonly written for a missing value, such as 99, 888 and -9.
_CODE = re.compile(r"-?(9+[6-9]|99+[0-5]|([5-8])\2+|([1-4])\3{3,}|99+\.9+)|-[1-9]|9")
#: 999, -99 and the like, which count as missing even in a column of site or family numbers.
_NINES = re.compile(r"(-99|999)9*")
#: Columns in which a lone negative number is no surprise.
_SIGNED = re.compile(
    r"\b(change|chg|diff(erence)?|delta|improvement|reduction|gain|slope|bias|minus|residual"
    r"|post pre|pre post|z|handedness|laterality|edinburgh|ehi)s?\b"
)
#: For a code under 7, these meanings may be clinical outcomes rather than refusals to answer.
_AMBIGUOUS_MEANINGS = ("declined", "no response")
#: Nines are a code if they are this many times the size of any other number in their column.
NINES_RATIO = 5
#: A code is at least ``FAR`` times the nearest other number. Under ``NEAR`` times, it is real.
NEAR, FAR, VERY_FAR = 1.2, 1.5, 3
#: The ``_tail_gap`` at which a number is taken for a code, and at which it becomes doubtful.
CERTAIN_GAP, DOUBTFUL_GAP = 5.0, 2.5
_Verdict = Literal["missing", "doubtful", "real"]


def read_levels(entry: object) -> dict[str, str]:
    """Each level's meaning, from a column's entry in a sidecar.

    BIDS allows text, or an object with a ``Description``; with only a ``TermURL`` it is "".
    """
    levels = entry.get("Levels") if isinstance(entry, dict) else None
    if not isinstance(levels, dict):
        return {}
    return {
        canonical(code): str(level.get("Description", "") if isinstance(level, dict) else level)
        for code, level in levels.items()
    }


def read_description(entry: object) -> str:
    """A column's ``LongName`` and ``Description`` in a sidecar, each on a line."""
    texts = map(entry.get, ("LongName", "Description")) if isinstance(entry, dict) else [entry]
    return "\n".join(" ".join(text.split()) for text in texts if isinstance(text, str))


def real_levels(levels: Mapping[str, str]) -> set[str]:
    """The values to which a sidecar gives a meaning other than that they are missing."""
    return {value for value, meaning in levels.items() if not _MEANS_MISSING.search(meaning)}


def as_plain_numbers(cells: pd.Series) -> pd.Series:
    """Rewrite ``18-38`` as its midpoint and ``89+`` as 89, and strip a unit all cells share."""

    def midpoint(text: str) -> str:
        match = _RANGE.fullmatch(text)
        if match and text != match[1] and float(match[2] or "inf") > float(match[1]):
            return str((float(match[1]) + float(match[2] or match[1])) / 2)
        return text

    units = [match[1].lower() for text in cells if (match := _UNIT.search(text))]
    shared = len({"y" if unit[0] == "y" else unit.rstrip("s") for unit in units}) == 1
    if shared and len(units) == sum(text[:1].isdigit() for text in cells):
        cells = cells.map(lambda text: _UNIT.sub("", text))
    return cells.map(midpoint)


def read_roughly(cells: list[str]) -> Array:
    """Floats if most cells are numbers, or else text. Quick, and blind to all but plain codes."""
    try:
        values = np.array([text or "nan" for text in cells], dtype=float)
    except ValueError:
        codes, texts = pd.factorize(np.array(cells, dtype=object))
        values = parse_numbers(texts)[codes]
        if 2 * np.isfinite(values).sum() <= len(cells) - cells.count(""):
            return np.array([text.casefold() for text in texts])[codes]
    return np.where(np.isin(values, (-9999, -999, -99, 999, 9999)), np.nan, values)


def as_categories(cells: Iterable[str]) -> list[str]:
    """One spelling for each category, also where ``M`` stands beside ``male``."""
    names = unify_spelling(cells)
    spellings = {name.casefold(): name for name in names if name}
    for long_forms in _ABBREVIATIONS:
        if spellings.keys() <= {*long_forms, *long_forms.values()}:
            return [spellings.get(long_forms.get(name.casefold(), ""), name) for name in names]
    return names


def holds_identifiers(column: str) -> bool:
    """Whether the column's name suggests identifiers, as of sites or families."""
    words = " ".join(split_words(column))
    return bool(_PLACE.search(words) or re.search(r"\b(id|pair|family)$", words))


def may_hold_codes(column: str) -> bool:
    """Whether the column's name suggests that its numbers stand for categories."""
    return holds_identifiers(column) or bool(_CODE_WORDS.search(" ".join(split_words(column))))


def holds_families(column: str, texts: Iterable[str], levels: Collection[str]) -> bool:
    """Whether a column says who is related, going by its name and by each subject's cell."""
    if not (name := _FAMILY.fullmatch("".join(split_words(column)))):
        return False
    cells = [canonical(text).casefold() for text in texts if text.lower() not in NO_NUMBER]
    sizes = Counter(cells)
    if sizes.keys() <= _YES_OR_NO:
        return False
    if name["identifier"] or name[0] == "fid":
        is_few = len(sizes) <= MAX_CODES and min(sizes.values()) > MAX_SIBSHIP
        return not is_few and (name[0] != "fid" or not has_fractions(sizes))
    # A bare "family" or "household" may as well be a kind of family, its size or a score.
    if has_fractions(sizes) or 2 * len(sizes.keys() & set(map(str.casefold, levels))) > len(sizes):
        return False
    is_coded = all(re.search(r"\d", text) and not _RANGE.fullmatch(text) for text in sizes)
    if is_coded:  # Such as F012.
        return len(sizes) > MAX_CODES or max(sizes.values()) <= MAX_SIBSHIP
    largest = max(sizes.values())
    if len(sizes) <= MAX_CODES:
        return len(sizes) > 2 and largest <= max(2, len(sizes) / 2)
    # A score's commonest values pile up, and those who share one are not listed together.
    n_together = sum(first == second for first, second in pairwise(cells))
    is_scattered = 2 * n_together < len(cells) - len(sizes)
    if is_scattered and largest > MEAN_SIBSHIP and len(sizes) <= MAX_SCORE_VALUES:
        return False
    return len(cells) <= (MEAN_SIBSHIP if is_scattered else 2 * MAX_SIBSHIP) * len(sizes)


def has_fractions(texts: Iterable[str]) -> bool:
    return bool((np.nan_to_num(parse_numbers(texts)) % 1).any())


def holds_numbers(column: str, texts: Iterable[str], levels: Collection[str]) -> bool:
    """Whether a column is numeric, going by its name, its cells and its sidecar's ``levels``."""
    cells = [text for text in texts if text.lower() not in NO_NUMBER]
    values = parse_numbers(as_plain_numbers(pd.Series(cells, dtype=object)))
    finite = values[np.isfinite(values)]
    distinct = np.unique(finite)
    n_described = sum(canonical(text) in levels for text in cells)
    if 2 * len(finite) <= len(cells) or len(distinct) <= 2 or 2 * n_described > len(cells):
        return False
    words = " ".join(split_words(column))
    named_as_category = (
        _CATEGORY_LIKE.fullmatch(words)
        or _is_head_word(_PLACE, words)
        or (_is_head_word(_CODE_WORDS, words) and len(distinct) <= MAX_CODES)
    )
    return not named_as_category or bool(_AMOUNT_WORDS.search(words) or (distinct % 1).any())


def _is_head_word(pattern: re.Pattern[str], words: str) -> bool:
    """Whether the name is of that kind, as ``scanner model`` is and ``scanner anxiety`` is not."""
    ends = (match.end() for match in pattern.finditer(words))
    return any(_QUALIFIERS.fullmatch(words[end:]) for end in ends)


@dataclass(frozen=True)
class Codes:
    """A column's missing-value codes as written: those that are certain, and the doubtful."""

    missing: frozenset[str] = frozenset()
    doubtful: frozenset[str] = frozenset()


def find_codes(
    column: str, cells: Iterable[str], levels: Mapping[str, str], identifiers: bool = False
) -> Codes:
    """Find missing-value codes, from the sidecar's ``levels`` or as outliers of a typical form.

    In a column of ``identifiers``, distance means little, so only 999 and the like are tested.
    """
    counts, real = Counter(cells), real_levels(levels)
    pattern = _NINES if identifiers else _CODE
    code_like = {text for text in counts if pattern.fullmatch(canonical(text))}
    declared = {text for text in code_like if _declared_missing(canonical(text), levels)}
    missing = declared | (counts.keys() & {"?"}) - real
    candidates = {text for text in code_like - declared if canonical(text) not in real}
    others = pd.Series(sorted(counts.keys() - candidates - missing), dtype=object)
    if not candidates or others.empty:
        return Codes(frozenset(missing))
    values = parse_numbers(as_plain_numbers(others))
    codes = {text: float(canonical(text)) for text in candidates}
    verdicts = _classify_candidates(
        np.repeat(list(codes.values()), [counts[text] for text in codes]),
        np.unique(values[np.isfinite(values)]),
        signed=bool(_SIGNED.search(" ".join(split_words(column)))),
    )
    return Codes(
        frozenset(missing | {text for text in codes if verdicts[codes[text]] == "missing"}),
        frozenset(text for text in codes if verdicts[codes[text]] == "doubtful"),
    )


def _declared_missing(code: str, levels: Mapping[str, str]) -> bool:
    if code not in levels or code in real_levels(levels):
        return False
    return abs(float(code)) >= 7 or levels[code].casefold() not in _AMBIGUOUS_MEANINGS


def _classify_candidates(candidates: Array, others: Array, signed: bool) -> dict[float, _Verdict]:
    """Classify each candidate code, given once per subject, against the other distinct numbers."""
    distinct = np.unique(candidates).tolist()
    if not len(others):  # A column of text.
        return {code: "missing" if code == -9 or abs(code) >= 99 else "real" for code in distinct}
    negative = [code for code in distinct if code < 0]
    # Nobody scores -9 on a scale that has no -1, -2 and so on.
    below_zero = others.min() >= 0 and min(negative, default=0) <= -9 and max(negative) <= -7
    verdicts: dict[float, _Verdict] = {}
    centre = np.median(others)
    # Nearest first, so that an 88 accepted as real makes a 99 beyond it plausible.
    for code in sorted(distinct, key=lambda code: abs(code - centre)):
        nines = _NINES.fullmatch(f"{code:.0f}") and abs(code) > NINES_RATIO * np.abs(others).max()
        if nines or (code < 0 and below_zero and not signed):
            verdicts[code] = "missing"
        elif signed and abs(code) <= np.abs(others).max():
            verdicts[code] = "real"
        else:
            # 97, 98 and 99 are used together, for several reasons to have no answer.
            n_subjects = np.sum(abs(candidates - code) <= 2)
            verdicts[code] = _classify_by_distance(code, n_subjects, others)
        if verdicts[code] == "real":
            others = np.union1d(others, [code])
    return verdicts


def _classify_by_distance(code: float, n_subjects: int, others: Array) -> _Verdict:
    lowest, highest = others[0], others[-1]
    if len(others) < 2 or lowest <= code <= highest:
        return "real"
    # Scores that reach below zero thin out there, so a small negative number needs a wide gap.
    if -9 <= code < 0 and lowest - code < max(5, min(15, (highest - lowest) / 2)):
        return "real"
    if 0 < code < lowest and lowest < NINES_RATIO * code:
        return "real"
    sign, nearest = (1, highest) if code > highest else (-1, lowest)
    gap = n_subjects * _tail_gap(sign * code, np.sort(sign * others))
    towards_zero = sign * nearest <= 0
    ratio = np.inf if towards_zero else code / nearest
    if abs(code) > 9 and VERY_FAR <= ratio < np.inf:
        gap += DOUBTFUL_GAP  # However long the tail, it would hardly end on this very number.
    if ratio >= FAR and gap >= CERTAIN_GAP:
        return "doubtful" if code == 9 else "missing"  # A count reaches 9 easily.
    suspect = (ratio >= FAR and gap >= DOUBTFUL_GAP) or (ratio >= NEAR and gap >= CERTAIN_GAP)
    return "doubtful" if suspect else "real"


def _tail_gap(value: float, ascending: Array) -> float:
    """The gap from the largest number up to ``value``, relative to the upper tail's length.

    Both are on a log scale, where the tail's length is Hill's (1975) estimator, so that a skewed
    score may have wide gaps at its top.
    """
    n_tail = round(np.sqrt(len(ascending)))
    top = np.append(ascending[-n_tail - 1 :], value)
    logs = np.sign(top) * np.log1p(np.abs(top))
    return float((logs[-1] - logs[-2]) / np.mean(logs[1:-1] - logs[0]))
