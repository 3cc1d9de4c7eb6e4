"""``--rename``: from a new dataset's names to those that a saved model knows."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from bids_app.core.arrays import Array
from bids_app.core.errors import NothingSelectedError, UsageError, suggestion
from bids_app.core.labels import canonical, to_label
from bids_app.features.design import parse_contrast
from bids_app.settings.options import split_assignment

#: What joins the names in ``COL@SESSION`` and in ``A - B``.
_PARTS = re.compile(r"(@| - )")
HINT = "If this dataset has another name for it, give --rename THIS_NAME=MODEL_NAME."


class Renaming:
    """Pairs of the dataset's name and the model's. A pair may be written either way round, as
    long as only one side is among the model's ``names``."""

    def __init__(self, assignments: Sequence[str], names: Iterable[str]) -> None:
        known = [part for name in names for part in (name, *_PARTS.split(name)[::2])]
        self._pairs = []
        for old, new in map(split_assignment, assignments):
            for dataset_name, model_name in ((old, new), (new, old)):
                exact = [name for name in known if _folded(name) == _folded(model_name)]
                meant = exact or [name for name in known if _label(name) == _label(model_name)]
                if meant:
                    self._pairs += [(dataset_name, name) for name in meant]
                    break
            else:
                raise UsageError(
                    f"--rename {old}={new}: the model has no task, condition, column or class "
                    f"'{new}'. {suggestion(new, known)}"
                )

    def in_dataset(self, name: str) -> str:
        """The dataset's name for the model's task, condition or column."""
        matches = dict.fromkeys(old for old, new in self._pairs if _label(new) == _label(name))
        if len(matches) > 1:
            raise UsageError(f"--rename: only classes can be merged, and '{name}' is none.")
        if matches or len(parts := _PARTS.split(name)) == 1:
            return next(iter(matches), name)
        parts[::2] = map(self.in_dataset, parts[::2])
        return "".join(parts)

    def as_label(self, name: str) -> str:
        """``in_dataset``, as it is written in file names."""
        return to_label(self.in_dataset(name))

    def categories(self, values: Iterable[str], categories: Sequence[str]) -> Array:
        """Each value's ``category``, or "" if it has none."""
        return np.array([self.category(value, categories) or "" for value in values])

    def category(self, value: str, categories: Sequence[str]) -> str | None:
        """Which of the model's categories a dataset's value is, if any."""
        renamed = [new for old, new in self._pairs if _folded(old) == _folded(value)]
        same = [name for name in categories if _folded(name) == _folded(value)]
        return next((name for name in (*renamed, *same) if name in categories), None)

    def expression(self, contrast: str) -> str:
        """A contrast of the model's conditions, written in the dataset's."""
        terms = parse_contrast(contrast)
        if all(self.in_dataset(label) == label for label in terms):
            return contrast
        return " ".join(f"{w:+.12f}*({self.as_label(n)})" for n, w in terms.items())


NO_RENAMING = Renaming((), ())


def _folded(name: str) -> str:
    return canonical(name).casefold()


def _label(name: str) -> str:
    return to_label(name).casefold()


@contextmanager
def renamable() -> Iterator[None]:
    """Add the remedy to an error about a task, condition or column that the dataset lacks."""
    try:
        yield
    except (NothingSelectedError, UsageError) as error:
        if any(phrase in str(error) for phrase in ("task-", "no condition", "no column")):
            raise type(error)(f"{error} The model needs it. {HINT}") from None
        raise
