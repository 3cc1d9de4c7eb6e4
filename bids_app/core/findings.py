"""The types of results: estimates, sections of ``metrics.json``, tables and maps."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from functools import cache
from typing import Annotated, Any, ClassVar, Self

from pydantic import BeforeValidator, TypeAdapter

from bids_app.core.arrays import Array
from bids_app.core.columns import Columns

#: A float that may be NaN, which JSON stores as null.
Number = Annotated[float, BeforeValidator(lambda value: math.nan if value is None else value)]


@dataclass(frozen=True)
class Estimate:
    """A statistic with its 95% confidence interval and p value, where it has them."""

    value: Number
    ci: tuple[Number, Number] | None = None
    p: float | None = None


#: Building an adapter takes milliseconds, so each is built once, when first needed.
_adapter: Callable[[type], TypeAdapter] = cache(TypeAdapter)
#: Estimates by the name of their metric, such as ``auc``.
Metrics = dict[str, Estimate]


@dataclass(frozen=True)
class MetricsSection:
    """Base of the frozen dataclasses that write a part of ``metrics.json`` and read it back.

    A field that defaults to None is not written while it is None. A field that released versions
    did not write needs a default, so that their results can still be read.

    Attributes
    ----------
    key : str
        The key under which the fields are stored. If empty, they are top-level keys themselves.
    """

    key: ClassVar[str] = ""

    def as_metrics(self) -> dict[str, Any]:
        """The section as entries of ``Findings.metrics``."""
        return {self.key: as_builtin(self)} if self.key else as_builtin(self)

    @classmethod
    def top_level_keys(cls) -> list[str]:
        return [cls.key] if cls.key else [entry.name for entry in fields(cls)]

    @classmethod
    def read(cls, metrics: Mapping[str, Any]) -> Self:
        """Read the section from the content of a ``metrics.json`` that must have it."""
        return _adapter(cls).validate_python(metrics[cls.key] if cls.key else metrics)

    @classmethod
    def find(cls, metrics: Mapping[str, Any]) -> Self | None:
        """Read the section, or return None if it is absent or empty."""
        return cls.read(metrics) if any(map(metrics.get, cls.top_level_keys())) else None


def as_builtin(value: Any) -> Any:
    """Convert nested dataclasses to dictionaries and lists."""
    if is_dataclass(value):
        omits_none = isinstance(value, MetricsSection)
        return {
            entry.name: as_builtin(item)
            for entry in fields(value)
            for item in [getattr(value, entry.name)]
            if not (omits_none and item is None and entry.default is None)
        }
    if isinstance(value, dict):
        return {key: as_builtin(item) for key, item in value.items()}
    return [as_builtin(item) for item in value] if isinstance(value, list | tuple) else value


@dataclass(frozen=True)
class Messages(MetricsSection):
    """The sentences that the command printed."""

    summary: list[str]
    warnings: list[str]


@dataclass(frozen=True)
class ResultTable:
    """Rows as ``pandas.DataFrame`` takes them, and what the table and its columns mean.
    ``metadata`` are further fields of its sidecar."""

    rows: Any
    description: str
    meanings: Mapping[str, str] = field(default_factory=dict)
    metadata: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class ResultMap:
    """A value for each column: written as an image, a matrix or a table, as the columns demand.

    ``contrast`` tells apart maps of one statistic, such as those of several blocks or classes.
    Voxel maps may be a stack ``(maps, voxels)``.
    """

    stat: str
    contrast: str
    values: Array
    columns: Columns
    description: str
    kind: str = "statmap"


@dataclass
class Findings:
    """What an analysis, or a step of one, adds to the results.

    Attributes
    ----------
    metrics : dict
        Entries of ``metrics.json``, from ``MetricsSection.as_metrics``.
    tables : dict of ResultTable
        By file suffix, which a method lists in its registry entry.
    maps : list of ResultMap
    summary, warnings : list of str
        Sentences that the command prints and the report shows.
    """

    metrics: dict[str, Any] = field(default_factory=dict)
    tables: dict[str, ResultTable] = field(default_factory=dict)
    maps: list[ResultMap] = field(default_factory=list)
    summary: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def as_text(self, title: str) -> str:
        """The summary and the warnings, as the command prints them."""
        warnings = [f"Warning: {sentence}" for sentence in self.warnings]
        return "\n  ".join([title, *self.summary, *warnings])

    def record(self, section: MetricsSection) -> None:
        self.metrics |= section.as_metrics()

    def add(self, other: "Findings") -> None:
        self.metrics |= other.metrics
        self.tables |= other.tables
        self.maps += other.maps
        self.summary += other.summary
        self.warnings += other.warnings
