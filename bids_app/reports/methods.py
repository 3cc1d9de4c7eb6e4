"""The methods text: the shared templates and each method's, filled with what was recorded."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from functools import cache
from itertools import groupby
from types import SimpleNamespace
from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from bids_app import registry
from bids_app.analyses import sections
from bids_app.analyses.clinical.sections import AtSpecificity, DecisionCurve
from bids_app.analyses.restriction import Restriction
from bids_app.analyses.sections import Origin
from bids_app.analyses.timeseries.sections import GroupDecoding
from bids_app.core.findings import MetricsSection
from bids_app.outputs.records import Record
from bids_app.reports.manuscript import Manuscript, cite, citet
from bids_app.reports.wording import series, sessions_in_words
from bids_app.reports.written import Provenance, Results

#: What the text tells of a variable that was predicted over time.
DECODING = ("variable", "source", "unit", "schemes")


def describe_methods(
    records: Sequence[Record], analyses: Mapping[str, Results], provenance: Provenance
) -> Manuscript:
    """The text for the features of these records, and for these analyses with theirs."""
    extractions = [
        _extraction(
            record.family,
            record.settings,
            record.entities.get("task"),
            provenance.decodings.get(record.entities.get("desc", "")),
            provenance,
        )
        for record in records
        if record.family != "quality"
    ]
    for results in analyses.values():
        decoding = GroupDecoding.find(results.metrics)
        extractions += [
            _extraction(
                family,
                recorded,
                task,
                asdict(decoding) if decoding else None,
                provenance,
            )
            for family, recorded in results.cohort.extraction.items()
            for task in results.cohort.tasks or (results.cohort.task,)
        ]
    origins = [Origin.read(results.metrics) for results in analyses.values()]
    installed = [*provenance.software, *(origin.libraries for origin in origins)]
    extracted = {record.family for record in records} | {family for family, *_ in extractions}
    analysed = {family for results in analyses.values() for family in results.cohort.features}
    pipelines = provenance.preprocessing if extracted else ()
    libraries = _libraries_used(extracted, analysed)
    libraries += [name for r in analyses.values() for m in r.methods for name in m.libraries]
    text = (
        _environment()
        .get_template("methods.jinja")
        .render(
            versions=sorted({r.version for r in records} | {origin.version for origin in origins}),
            libraries=_distinct(
                f"{name} {versions[name]}"
                for name in libraries
                for versions in installed
                if name in versions
            ),
            preprocessing=_distinct(f"{tool['Name']} {tool['Version']}" for tool in pipelines),
            extractions=[
                _macros(registry.FAMILIES[family].template).extraction(recorded, decoding)
                for family, recorded, decoding in _distinct(extractions)
            ],
            analyses={name: _describe_analysis(results) for name, results in analyses.items()},
        )
    )
    paragraphs = (" ".join(words.split()) for words in re.split(r"\n\s*\n", text))
    # Settings that differ in what the text does not mention give one paragraph, not two.
    return Manuscript([paragraph for paragraph, _ in groupby(filter(None, paragraphs))])


def _extraction(
    family: str,
    recorded: Mapping[str, Any],
    task: str | None,
    decoding: Mapping[str, Any] | None,
    provenance: Provenance,
) -> tuple[str, dict[str, Any], dict[str, Any] | None]:
    """A family, and the arguments of its ``extraction`` macro."""
    unmodelled = sorted(provenance.baselines.get(task, ()))
    settings = {**recorded, "unmodelled": unmodelled, "damaged": task in provenance.damaged_tasks}
    return family, settings, {key: decoding[key] for key in DECODING} if decoding else None


def _describe_analysis(results: Results) -> str:
    # The participant level seldom gets here, and these are slow to import.
    from bids_app.analyses.characteristics import MatchingSummary
    from bids_app.analyses.comparison import Comparisons
    from bids_app.analyses.findings import Harmonisation
    from bids_app.analyses.generalisation import LearningCurve, SiteTransfer
    from bids_app.analyses.group_comparison import GroupComparison
    from bids_app.reports.opening import audited
    from bids_app.validation.audit.explanation import Audit

    methods, parts = results.methods, results.parts
    optional = [sections.AppliedModel, sections.UnusedBlocks, MatchingSummary, Harmonisation]
    optional += [AtSpecificity, DecisionCurve, Restriction]
    optional += [sections.Sessions, sections.Relatives, Audit]
    optional += [Comparisons, GroupComparison, LearningCurve, SiteTransfer]
    optional += [section for method in methods if (r := method.report()) for section in r.metrics]
    # An analysis of several studies is described by one of them.
    described = results.described
    study = _as_attributes(described.metrics if described else results.metrics, optional)
    study |= vars(results.cohort)
    if described:
        study |= vars(described.study) | vars(described.performance)

    def sentences(macro: str, **changes: Any) -> list[str]:
        m = SimpleNamespace(**study | changes)
        templates = (_macros(method.template) for method in methods if method.template)
        texts = (getattr(t, macro)(m, results.settings) for t in templates if hasattr(t, macro))
        return [text.strip() for text in texts if text.strip()]

    context = {
        "kind": results.kind,
        "whole": SimpleNamespace(**_as_attributes(results.metrics, optional)),
        "m": SimpleNamespace(**study),
        "s": results.settings,
        "many": results.many_targets,
        "n_parts": len(parts),
        "audited": audited(parts),
        "sentences": sentences,
        "insert": lambda macro, **changes: "".join(
            f"{text}\n" for text in sentences(macro, **changes)
        ),
    }
    return _environment().get_template("analysis.jinja").render(context)


def _as_attributes(
    metrics: Mapping[str, Any], sections: Iterable[type[MetricsSection]]
) -> dict[str, Any]:
    """Each section under its first key in the metrics, or None if it was not written."""
    return {section.top_level_keys()[0]: section.find(metrics) for section in sections}


def _libraries_used(extracted: set[str], analysed: set[str]) -> list[str]:
    """The libraries that extracted and analysed these families. More are installed."""
    used = ["Python", "NumPy", "pandas"]
    if analysed or "timeseries" in extracted:
        used.append("SciPy")
    # Another tool's region time series are tables, and no image is read for them.
    if extracted or analysed - {"connectivity", "table", *registry.PYTHON_ONLY}:
        used.append("NiBabel")
    return used


def _distinct(items: Iterable[Any]) -> list[Any]:
    return list({repr(item): item for item in items}.values())


def _plain(value: Any) -> Any:
    return f"{value:g}" if isinstance(value, float) else value


def _macros(template: str) -> Any:
    return _environment().get_template(template).module


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=ChoiceLoader(
            [PackageLoader("bids_app.boilerplate", ""), PackageLoader("bids_app", "")]
        ),
        undefined=StrictUndefined,
        extensions=["jinja2.ext.do"],
        finalize=_plain,
        trim_blocks=True,
    )
    environment.globals.update(
        cite=cite,
        citet=citet,
        models=registry.MODELS,
        sessions_in_words=sessions_in_words,
        series=lambda values, last="and": series(map(_plain, values), last),
    )
    environment.tests["grossly_off"] = lambda reason: reason.startswith("grossly off")
    return environment
