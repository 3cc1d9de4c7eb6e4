"""Columns that say nothing new: they restate the target, or repeat another column."""

import re

import numpy as np
import pandas as pd

from bids_app.core.arrays import Array, ranks
from bids_app.core.labels import split_words
from bids_app.inputs.vocabulary import meaning_of, telling_words
from bids_app.study.study import Study
from bids_app.validation.audit.solver import MIN_ROWS, is_known

#: The rank correlation of one variable with itself in other units, and with another measurement.
SAME_VARIABLE, SAME_MEASURE = 0.999, 0.98
#: A column is no duplicate if it has values for over this share of rows that the other lacks.
MAX_SHARE_ADDED = 0.1
_AGE_BAND = re.compile(
    r"(young|old)(er|est)?( adults?)?|child(ren)?|kids?|adults?|adolescents?|teens?|infants?|youth"
    r"|elderly|middle( aged?)?|[yo]a|(\d+ )+(yo|y|yrs?|years?)( olds?)?"
)
_BAND = re.compile(r"(very )?(low|high|mid|middle|medium)(er|est)?\b.*|(top|bottom|q \d)")


class TargetColumn:
    """Knows the columns that are the target in another form."""

    def __init__(self, study: Study) -> None:
        self._study, self._phenotypes = study, study.cohort.phenotypes
        phenotypes, target = self._phenotypes, study.target
        is_column = not study.design.conditions and phenotypes.has(target.name)
        names = [target.name] if is_column else []
        names += filter(phenotypes.has, filter(None, [study.cohort.settings.target]))
        self.columns = {column for name in names for column in phenotypes.base_columns(name)}
        meanings = (meaning_of(name, phenotypes.description(name)) for name in self.columns)
        # A doubtful name, such as drinking_age, must not clear a whole kind from the audit.
        # The subtests of IQ have too many names to be known.
        self.kinds = {m.kind for m in meanings if m and (not m.doubt or m.kind == "iq")}
        if "site" in self.kinds:
            self.kinds.add("scanner")
        if _are_all(_AGE_BAND, list(target.classes)):
            self.kinds.add("age")

    def is_restated_by(self, name: str, values: Array) -> bool:
        """Whether names, or equal numbers, show it. That a column separates the classes does not:
        so does the worst confounder."""
        meaning = meaning_of(name, self._phenotypes.description(name))
        if name in self.columns or (meaning and meaning.kind in self.kinds):
            return True
        if values.dtype.kind == "f":
            labels = self._study.labels
            return self._study.target.numeric and _correlation(values, labels) > SAME_VARIABLE
        meanings = self._phenotypes.meanings(name)
        levels = [meanings.get(level) or level for level in set(values.tolist()) - {""}]
        if "age" in self.kinds and _are_all(_AGE_BAND, levels):
            return True
        return _are_all(_BAND, levels) and self.is_binned_by(values)

    def is_binned_by(self, values: Array) -> bool:
        """Whether categories are ranges of a numeric target."""
        if values.dtype.kind == "f" or not self._study.target.numeric:
            return False
        known = is_known(values)
        ranges = pd.Series(self._study.labels[known]).groupby(values[known]).agg(["min", "max"])
        lowest, highest = ranges.sort_values(["min", "max"]).to_numpy().T
        return bool((lowest[1:] >= highest[:-1]).all())

    def is_named_like(self, name: str) -> bool:
        """Whether a name starts as the target's does, as a subscale's, or names a class."""
        words = telling_words(name)
        if not words:
            return False
        stems = [telling_words(column)[:1] for column in self.columns]
        return words[:1] in stems or words in map(telling_words, self._study.target.classes)


def repeats(values: Array, other: Array) -> bool:
    """Whether a column groups or ranks the rows as another does, and adds few rows to it."""
    known, both = is_known(values), is_known(values) & is_known(other)
    if both.sum() < (1 - MAX_SHARE_ADDED) * known.sum():
        return False
    if values.dtype.kind == other.dtype.kind == "f":
        return _correlation(values, other) > SAME_MEASURE
    first, second = values[both].tolist(), other[both].tolist()
    return len(set(zip(first, second, strict=True))) == len(set(first)) == len(set(second))


def _correlation(first: Array, second: Array) -> float:
    """The size of the rank correlation where both are known."""
    both = np.isfinite(first) & np.isfinite(second)
    if both.sum() < MIN_ROWS or not (np.ptp(first[both]) and np.ptp(second[both])):
        return 0.0
    return abs(float(np.corrcoef(ranks(first[both]), ranks(second[both]))[0, 1]))


def _are_all(pattern: re.Pattern[str], levels: list[str]) -> bool:
    return bool(levels) and all(pattern.fullmatch(" ".join(split_words(text))) for text in levels)
