"""The methods text: the shared templates and each method's, filled with what was recorded."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from bids_app import registry
from bids_app.analyses.localisation.sections import Localisation
from bids_app.analyses.restriction import Restriction
from bids_app.analyses.sections import Origin, Sessions
from bids_app.analyses.timeseries.sections import GroupDecoding
from bids_app.core.errors import counted
from bids_app.core.progress import log
from bids_app.inputs.files import read_json
from bids_app.outputs.atomic import write_json
from bids_app.outputs.names import METHODS
from bids_app.outputs.records import Record
from bids_app.reports.manuscript import Manuscript, cite, citet, parse_bibtex, references
from bids_app.reports.wording import (
    block_in_words,
    features_in_words,
    named,
    series,
    sessions_in_words,
)
from bids_app.reports.written import Provenance, Results

#: Where an analysis's folder keeps its paragraphs, as they were made with its results.
KEPT_TEXT = Path(METHODS, "paragraphs.json")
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
    texts = {name: _kept_or_new(results) for name, results in analyses.items()}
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
            simulated=provenance.simulated
            or (not records and all(results.simulated for results in analyses.values())),
            analyses=[(results, texts[name].paragraphs) for name, results in analyses.items()],
        )
    )
    works = {key: work for kept in texts.values() for key, work in kept.works.items()}
    return Manuscript(_paragraphs(text), works | references())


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


def keep_methods_text(folder: Path, results: Results) -> None:
    """Save an analysis's paragraphs with its results. A later version, with other defaults and
    statistics, then still describes what ran."""
    try:
        text = _describe_analysis(results)
    except Exception as error:
        log.warning(f"No methods text is kept, but the results are not affected: {error!r}")
    else:
        write_json(folder / KEPT_TEXT, {"paragraphs": text.paragraphs, "bibtex": text.bibtex})


def _kept_or_new(results: Results) -> Manuscript:
    if not (path := results.folder / KEPT_TEXT).exists():
        return _describe_analysis(results)
    kept = read_json(path)
    return Manuscript(kept["paragraphs"], parse_bibtex(kept["bibtex"]))


class _Recorded(dict[str, Any]):
    """Metrics for the templates, in which whatever was not written is None."""

    def __getitem__(self, key: str) -> Any:
        value = self.get(key)
        return _Recorded(value) if isinstance(value, dict) else value


def _describe_analysis(results: Results) -> Manuscript:
    # The participant level seldom gets here, and this is slow to import.
    from bids_app.reports.opening import audited

    # An analysis of several studies is described by one of them.
    described = results.described
    study = {**(described.metrics if described else results.metrics), **vars(results.cohort)}

    def sentences(macro: str, **changes: Any) -> list[str]:
        m = _Recorded(study | changes)
        templates = (_macros(method.template) for method in results.methods if method.template)
        texts = (getattr(t, macro)(m, results.settings) for t in templates if hasattr(t, macro))
        return [text.strip() for text in texts if text.strip()]

    context = {
        "kind": results.kind,
        "whole": _Recorded(results.metrics),
        "m": _Recorded(study),
        "s": results.settings,
        "many": results.many_targets,
        "n_parts": len(results.parts),
        "study": described.study if described else None,
        "restricted": Restriction.find(study),
        "sessions": Sessions.find(results.metrics),
        "audited": audited(results.parts),
        "located": [*filter(None, (Localisation.find(part.metrics) for part in results.parts))],
        "sentences": sentences,
        "insert": lambda macro, **changes: "".join(
            f"{text}\n" for text in sentences(macro, **changes)
        ),
    }
    text = _environment().get_template("analysis.jinja").render(context)
    return Manuscript(_paragraphs(results.in_its_terms(text)))


def _paragraphs(text: str) -> list[str]:
    paragraphs = (" ".join(words.split()) for words in re.split(r"\n\s*\n", text))
    # Settings that differ in what the text does not mention give one paragraph, not two.
    return [paragraph for paragraph, _ in groupby(filter(None, paragraphs))]


def _blocks_in_words(names: Iterable[str]) -> list[str]:
    """What the blocks' names say beside their families, such as the conditions of maps."""
    families = {*registry.FAMILIES, *registry.PYTHON_ONLY}
    return list(dict.fromkeys(block_in_words(name) for name in names if name not in families))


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
    if value is None:
        raise ValueError("The methods text needs a value that was not recorded.")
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
        optimized=False,  # A template is rendered about once, so compiling it is the cost.
    )
    environment.globals.update(
        cite=cite,
        citet=citet,
        models=registry.MODELS,
        counted=counted,
        named=named,
        blocks_in_words=_blocks_in_words,
        features_in_words=features_in_words,
        sessions_in_words=sessions_in_words,
        series=lambda values, last="and": series(map(_plain, values), last),
    )
    environment.tests["grossly_off"] = lambda reason: reason.startswith("grossly off")
    return environment
