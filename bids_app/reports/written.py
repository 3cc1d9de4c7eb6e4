"""Read results back from the output folder, for the reports."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd
from pydantic import ValidationError

from bids_app import registry
from bids_app.analyses.sections import (
    AppliedModel,
    CohortSummary,
    Groups,
    Pair,
    PairwiseTests,
    Performance,
    StudySummary,
)
from bids_app.analyses.targets.sections import ManyTargets
from bids_app.analyses.timeseries.sections import SubjectDecoding
from bids_app.core.columns import is_adult_mni
from bids_app.core.errors import ExpectedError
from bids_app.core.findings import Estimate, Messages, Metrics, MetricsSection
from bids_app.core.progress import log
from bids_app.inputs.files import read_json
from bids_app.inputs.roots import SIMULATED
from bids_app.outputs.names import (
    CIFTI,
    FORMAT_1_SETTINGS,
    NIFTI,
    analysis_folder,
    file_name,
    outputs_among,
    sidecar_of,
    subject_files,
)
from bids_app.outputs.records import Record, read_record
from bids_app.reports.titles import describe, tell_apart
from bids_app.reports.verdict import Verdict, judge
from bids_app.settings.model import ANALYSIS_SETTINGS, Settings
from bids_app.study.design import AnalysisKind, analysis_kind

AnySection = TypeVar("AnySection", bound=MetricsSection)
IMAGES = (NIFTI, CIFTI)
#: Columns of names, which stay text even where they look like numbers.
LABELS = (
    *(
        "participant_id",
        "session",
        "run",
        "site",
        "pair",
        "family",
        "observed",
        "predicted",
        "condition",
    ),
    *("group", "groups", "level", "region", "first", "second", "variable", "higher_in"),
    *("negative", "positive", "classified", "target", "region_1", "region_2"),
)
SPLITS = {"cv": "cross-validation", "test": "test set"}


class NotWrittenError(Exception):
    """A figure needs a file or a section that these results lack, so the page omits it."""


@dataclass(frozen=True)
class Part:
    """One validated study of an analysis: the only one, or that of a group or a pair of groups.

    ``where`` selects its rows in the analysis's tables, by column and value.
    """

    label: str
    metrics: Mapping[str, Any]
    where: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def study(self) -> StudySummary:
        return StudySummary.read(self.metrics)

    @cached_property
    def performance(self) -> Performance:
        return Performance.read(self.metrics)

    @property
    def classes(self) -> list[str]:
        return self.study.target.classes

    @property
    def splits(self) -> dict[str, Metrics]:
        return self.performance.splits

    @property
    def main_metric(self) -> str:
        return "balanced_accuracy" if self.classes else "r"

    @property
    def main_estimate(self) -> Estimate:
        """The main metric of the headline split."""
        return self.splits[self.performance.headline][self.main_metric]

    @property
    def headline_metric(self) -> str:
        """The metric that answers the study's question. Format 1 led with the main one."""
        return self.performance.headline_metric or self.main_metric

    @property
    def headline_estimate(self) -> Estimate:
        return self.splits[self.performance.headline][self.headline_metric]

    @property
    def headline_chance(self) -> float:
        permuted = self.performance.chance_of(self.performance.headline, self.headline_metric)
        return (self.chance(self.headline_metric) or 0.0) if permuted is None else permuted

    @property
    def verdict(self) -> Verdict:
        return judge(self.headline_estimate, self.headline_chance)

    def chance(self, metric: str) -> float | None:
        """What guessing gives."""
        if metric == "balanced_accuracy":
            return 1 / len(self.classes)
        return {"auc": 0.5, "r": 0.0, "r2": 0.0}.get(metric.removeprefix("within_site_"))

    def rows(self, table: pd.DataFrame) -> pd.DataFrame:
        for column, value in self.where.items():
            table = table[table[column] == value]
        return table


def _group_name(column: str, label: str) -> str:
    return f"{column} {label}" if label.isdigit() else label


def _pairwise_part(metrics: Mapping[str, Any]) -> Part:
    pair = Pair.read(metrics)
    where = {"groups": " vs ".join(pair.classes), "condition": pair.condition}
    where = {column: value for column, value in where.items() if value}
    column = StudySummary.read(metrics).target.name
    groups = " vs ".join(_group_name(column, label) for label in pair.classes)
    return Part(", ".join(filter(None, [groups, pair.condition])), metrics, where)


@dataclass(eq=False)
class Results:
    """The files and metrics that a page, or a section of one, is drawn from.

    Attributes
    ----------
    folder : Path
        Where the page is written.
    files : list of Path
        The tables and images.
    metrics, settings : dict
        As in their JSON files. Read the metrics with ``section``.
    kind : AnalysisKind or None
        None unless these are the results of a group analysis.
    title : str
        What an analysis is shown by. No other in its output folder has the same.
    used : set
        The files and metrics keys that builders have asked for. The page shows the rest as well.
    """

    folder: Path
    files: list[Path]
    metrics: Mapping[str, Any] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)
    kind: AnalysisKind | None = None
    title: str = ""
    used: set[Path | str] = field(default_factory=set)
    _tables: dict[Path, pd.DataFrame] = field(default_factory=dict)

    @cached_property
    def cohort(self) -> CohortSummary:
        return CohortSummary.read(self.metrics)

    @property
    def simulated(self) -> bool:
        return bool(self.metrics.get("simulated"))

    def in_its_terms(self, text: str) -> str:
        """The text with "sample" for "subject", if the subjects are only the rows of an array."""
        if not self.metrics.get("anonymous") or "subject" in str(self.metrics.get("target")):
            return text
        return re.sub(r"\b([Ss])ubject(?=s?\b)", r"\1ample", text)

    @property
    def messages(self) -> Messages:
        return Messages.read(self.metrics)

    @cached_property
    def parts(self) -> list[Part]:
        """The studies that were validated. Not every kind of analysis has any."""
        match self.kind:
            case AnalysisKind.PREDICTION | AnalysisKind.EXTERNAL:
                return [Part("", self.metrics)]
            case AnalysisKind.BY_GROUP:
                by = Groups.read(self.metrics)
                return [
                    Part(_group_name(by.grouped_by, name), metrics, {"group": name})
                    for name, metrics in by.groups.items()
                ]
            case AnalysisKind.PAIRWISE:
                return list(map(_pairwise_part, PairwiseTests.read(self.metrics).tests))
        return []

    @cached_property
    def many_targets(self) -> ManyTargets | None:
        return ManyTargets.find(self.metrics)

    @property
    def described(self) -> Part | None:
        """The study that stands for all in the methods text."""
        if self.many_targets:
            return Part("", self.many_targets.described)
        return self.parts[0] if self.parts else None

    @property
    def methods(self) -> list[registry.Method]:
        known = [*registry.PYTHON_ONLY, *registry.FAMILIES]
        families = [name for name in known if name in self.cohort.features]
        return registry.methods_of(families, self.settings)

    @property
    def n_trained_on(self) -> int:
        """How many of the subjects are known to have trained the model that was applied."""
        is_applied = self.kind is AnalysisKind.EXTERNAL
        return AppliedModel.read(self.metrics).n_trained_on if is_applied else 0

    @property
    def in_adult_mni(self) -> bool:
        """Whether all features are in an adult MNI space, so that a glass brain fits them."""
        return all(is_adult_mni(recorded["space"]) for recorded in self.cohort.extraction.values())

    def section(self, section: type[AnySection]) -> AnySection:
        """Read a section of the metrics, or raise ``NotWrittenError``."""
        if (content := section.find(self.metrics)) is None:
            raise NotWrittenError
        self.used.update(section.top_level_keys())
        return content

    def find(self, kind: str, **entities: str) -> list[Path]:
        """The files of this kind and with these entities. An unknown kind is an error."""
        paths = outputs_among(self.files, kind, **entities)
        self.used.update(paths)
        return paths

    def path(self, kind: str, **entities: str) -> Path:
        if not (paths := self.find(kind, **entities)):
            raise NotWrittenError
        return paths[0]

    def table(self, suffix: str) -> pd.DataFrame:
        path = self.path("table", suffix=suffix)
        if path not in self._tables:
            self._tables[path] = read_result_table(path)
        if self._tables[path].empty:
            raise NotWrittenError
        return self._tables[path]

    def whole_table(self, suffix: str) -> pd.DataFrame:
        """The table, unless it is several tables stacked, one for each group or test."""
        if self.kind in (AnalysisKind.BY_GROUP, AnalysisKind.PAIRWISE):
            raise NotWrittenError
        return self.table(suffix)

    def unused(self, ending: str | tuple[str, ...]) -> list[Path]:
        return [p for p in self.files if p.name.endswith(ending) and p not in self.used]


def without_sidecars(paths: Iterable[Path]) -> list[Path]:
    return [path for path in paths if path.name.endswith((".tsv", *IMAGES))]


def read_result_table(path: Path) -> pd.DataFrame:
    """Read a result table, removing the apostrophes that guard its text from spreadsheets."""
    if path.stat().st_size <= 1:
        return pd.DataFrame()
    table = pd.read_table(
        path, dtype=dict.fromkeys(LABELS, str), keep_default_na=False, na_values=["n/a"]
    )
    if b"'" not in path.read_bytes():
        return table
    guard = {r"^'(?=[=@+-])": ""}
    table.columns = table.columns.to_series().replace(guard, regex=True)
    return table.replace(guard, regex=True)


def sidecar(path: Path) -> dict[str, Any]:
    return read_json(sidecar_of(path)) if sidecar_of(path).exists() else {}


def read_analyses(output_dir: Path) -> dict[str, Results]:
    """Every finished analysis by its name."""
    analyses = {}
    for folder in sorted(analysis_folder(output_dir, "").glob("[!.]*")):
        metrics, settings = (
            folder / file_name(kind, {"desc": folder.name}) for kind in ("metrics", "settings")
        )
        if metrics.exists() and settings.exists():
            try:
                analyses[folder.name] = read_analysis(
                    folder, read_json(metrics), read_json(settings)
                )
            except (ExpectedError, ValidationError) as error:
                log.warning(f"The reports leave out the analysis {folder.name}: {error}")
    titles = distinct_titles(analyses)
    return {name: replace(results, title=titles[name]) for name, results in analyses.items()}


def distinct_titles(analyses: Mapping[str, Results]) -> dict[str, str]:
    return tell_apart(
        {name: results.title for name, results in analyses.items()},
        {name: results.settings for name, results in analyses.items()},
    )


def read_analysis(folder: Path, metrics: dict[str, Any], settings: dict[str, Any]) -> Results:
    # A setting that is newer than the analysis had its default, or the value that it then implied.
    settings = Settings().values(ANALYSIS_SETTINGS) | FORMAT_1_SETTINGS | settings
    # Format 1 records no kind. Its settings are not validated, as their files may be gone.
    features = tuple(CohortSummary.read(metrics).features)
    unvalidated = Settings().model_copy(update={**settings, "features": features})
    kind = AnalysisKind(metrics.get("kind") or analysis_kind(unvalidated, "target" in metrics))
    files = without_sidecars(sorted(folder.glob("[!.]*")))
    return Results(folder, files, metrics, settings, kind, describe(kind, metrics, settings))


def read_records(output_dir: Path, subject: str) -> list[Record]:
    paths = outputs_among(subject_files(output_dir, subject), "record")
    return [record for path in paths if (record := read_record(path)) and not record.withdrawn]


def run_summaries(records: Sequence[Record]) -> dict[str, dict[str, Any]]:
    """Each run's summary, with the trials and notes of all its families."""
    merged: dict[str, dict[str, Any]] = {}
    for record in records:
        for name, run in record.runs.items():
            summary = merged.setdefault(name, dict(run))
            summary["trials"] = summary["trials"] or run["trials"]
            summary["notes"] = list(dict.fromkeys([*summary["notes"], *run["notes"]]))
            summary["censored"] = sorted({*summary["censored"], *run["censored"]})
    return dict(sorted(merged.items()))


def read_metrics(output_dir: Path, record: Record) -> dict[str, Any]:
    return read_json(output_dir / outputs_among(record.outputs, "metrics")[0])


def read_decodings(output_dir: Path, records: Sequence[Record]) -> dict[str, dict[str, Any]]:
    """How each variable was predicted over time, by its label, with ``GroupDecoding``'s names."""
    decodings: dict[str, dict[str, Any]] = {}
    for record in records:
        if record.family != "timeseries":
            continue
        subject = SubjectDecoding.read(read_metrics(output_dir, record))
        first = {"variable": subject.variable, "source": subject.source, "unit": subject.unit}
        decoding = decodings.setdefault(record.entities["desc"], {**first, "schemes": []})
        decoding["schemes"] = sorted({*decoding["schemes"], subject.validation.scheme})
        if decoding["unit"] != subject.unit:
            decoding["unit"] = "mixed"
    return decodings


@dataclass(frozen=True)
class Provenance:
    """What the participant level recorded about the features in an output folder.

    Attributes
    ----------
    dataset_name : str or None
    software, preprocessing : list of dict
        Each subject's library versions, and the name and version of its preprocessing pipeline.
    baselines : dict of set of str
        By task, the conditions that any run left unmodelled.
    damaged_tasks : set of str
        The tasks in which any run had volumes censored for their intensity.
    decodings : dict
        As ``read_decodings`` returns.
    """

    dataset_name: str | None = None
    software: Sequence[Mapping[str, str]] = ()
    preprocessing: Sequence[Mapping[str, str]] = ()
    baselines: Mapping[str | None, set[str]] = field(default_factory=dict)
    damaged_tasks: set[str | None] = field(default_factory=set)
    decodings: Mapping[str, dict[str, Any]] = field(default_factory=dict)

    @property
    def simulated(self) -> bool:
        return self.dataset_name == SIMULATED


def read_provenance(output_dir: Path, records: Sequence[Record]) -> Provenance:
    mean_images = {
        record.entities["sub"]: name
        for record in records
        for name in outputs_among(record.outputs, "mean")
    }
    sidecars = [sidecar(output_dir / name) for name in mean_images.values()]
    runs = [
        (record.entities.get("task"), run) for record in records for run in record.runs.values()
    ]
    baselines: dict[str | None, set[str]] = {}
    for task, run in runs:
        baselines.setdefault(task, set()).update(run.get("baseline", ()))
    return Provenance(
        dataset_name=sidecars[0].get("DatasetName") if sidecars else None,
        software=[s["SoftwareVersions"] for s in sidecars if "SoftwareVersions" in s],
        preprocessing=[s["PreprocessedBy"] for s in sidecars if "PreprocessedBy" in s],
        baselines=baselines,
        damaged_tasks={task for task, run in runs if "damaged" in run},
        decodings=read_decodings(output_dir, records),
    )
