"""Names for analyses, so that different ones never share a folder.

Settings that name a file or folder count by its content, as mounts differ between calls.
"""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bids_app.core.errors import CannotWriteError, join_names
from bids_app.core.labels import to_label
from bids_app.inputs.files import missing_input_error, read_json
from bids_app.inputs.provenance import dataset_name
from bids_app.outputs.names import (
    MODEL_ARRAYS,
    MODEL_DESCRIPTION,
    analysis_folder,
    file_name,
    model_folder,
)
from bids_app.outputs.records import checksum, digest
from bids_app.settings.model import ANALYSIS_SETTINGS, Settings, names_files
from bids_app.settings.options import flag

_SPELT_OUT = ("task", "features", "model", "target", "classes", "decode", "trial_target")
MAX_NAME_LENGTH = 60
#: This many of a folder's feature files are kept, to know the folder again when it has grown.
_SAMPLE_SIZE = 8


@dataclass(frozen=True)
class Source:
    """A checksum of a setting's files. Sources that share any of their ``marks`` are versions of
    one another, such as a table before and after a correction."""

    checksum: str
    marks: Sequence[str]


def describe_sources(settings: Settings, feature_files: Iterable[Path]) -> dict[str, Source]:
    """The content of each setting that names a file or folder which the result depends on."""
    sources = {}
    if settings.features_pattern:
        sources["features_pattern"] = _matched(settings.features_pattern, feature_files)
    for name in ANALYSIS_SETTINGS:
        value = getattr(settings, name)
        if not value or not names_files(name, value) or name == "derivatives":
            continue
        if name == "features_dir":
            if value.resolve() != settings.output_dir.resolve() and not settings.features_pattern:
                sources[name] = _features(settings, value, feature_files)
        elif name == "apply":
            paths = [model_folder(value) / file for file in (MODEL_DESCRIPTION, MODEL_ARRAYS)]
            sources[name] = Source(digest(_checksums(paths)), [])
        else:
            paths = list(value) if isinstance(value, tuple) else [Path(value)]
            names = " ".join(path.name for path in paths)
            sources[name] = Source(digest(_checksums(paths)), [names])
    return sources


def _features(settings: Settings, folder: Path, files: Iterable[Path]) -> Source:
    contents = _contents(files)
    marks, dataset = contents[:_SAMPLE_SIZE], settings.bids_dir.resolve()
    if folder.resolve().is_relative_to(dataset):
        marks.append(f"{dataset_name(dataset) or ''}:{folder.resolve().relative_to(dataset)}")
    return Source(digest(contents), marks)


def _matched(pattern: str, files: Iterable[Path]) -> Source:
    """The files count, and what the placeholders make of them, but not where they lie."""
    contents = _contents(files)
    roles = "".join(re.findall(r"\{\w+\}", pattern))
    return Source(digest([roles, *contents]), contents[:_SAMPLE_SIZE])


def _contents(files: Iterable[Path]) -> list[str]:
    return sorted(digest([path.name, *_checksums([path])]) for path in files)


def _checksums(paths: Iterable[Path]) -> list[str]:
    return [checksum(path) for path in paths if not missing_input_error(path)]


def chosen_settings(settings: Settings) -> dict[str, Any]:
    """The settings that matter to the result and are not at their default."""
    defaults, values = Settings().values(ANALYSIS_SETTINGS), settings.values(ANALYSIS_SETTINGS)
    return {name: value for name, value in values.items() if value != defaults[name]}


def name_analyses(
    analyses: Sequence[Settings], sources: Sequence[Mapping[str, Source]] = ()
) -> list[str]:
    """Each analysis's label. Where several were given one name, their descriptions are added."""
    given = [settings.name for settings in analyses]
    return [
        to_label(settings.name)
        if settings.name and given.count(settings.name) == 1
        else to_label(f"{settings.name or ''} {_description(settings, contents)}")
        for settings, contents in zip(analyses, sources or [{}] * len(given), strict=True)
    ]


def _description(settings: Settings, sources: Mapping[str, Source]) -> str:
    """What is analysed, in words, and a digest of any other setting that is not the default."""
    if settings.site_was_found:
        settings = settings.updated(site=None)
    words = [*settings.task, *settings.features, settings.model, settings.target or ""]
    words += ["targets"] if settings.targets else []
    words += [*settings.classes, *sum(settings.decode, ()), settings.trial_target or ""]
    design = {
        "external": settings.apply,
        "adjusted": settings.covariates,
        "combat": settings.harmonize == "combat",
        "matched": settings.match,
        "sites": settings.site,
    }
    words += [word for word, given in design.items() if given]
    label = to_label(" ".join(words))
    chosen = {
        name: "" if names_files(name, value) else value
        for name, value in chosen_settings(settings).items()
        if name not in ("name", "derivatives", "features_dir", "features_pattern")
    } | {name: source.checksum for name, source in sources.items()}
    is_spelt_out = chosen.keys() <= set(_SPELT_OUT) and "".join(words).isascii()
    if is_spelt_out and len(label) <= MAX_NAME_LENGTH:
        return label
    suffix = hashlib.sha256(json.dumps(chosen, sort_keys=True).encode()).hexdigest()
    return f"{label[:MAX_NAME_LENGTH]}X{suffix[:6]}"


def require_name_available(name: str, settings: Settings, sources: Mapping[str, Source]) -> None:
    """Refuse to replace an analysis of this name that had other settings."""
    folder = analysis_folder(settings.output_dir, name)
    path = folder / file_name("settings", {"desc": name})
    if settings.overwrite or not path.exists():
        return
    stored, wanted = read_json(path), settings.values(ANALYSIS_SETTINGS)
    metrics = folder / file_name("metrics", {"desc": name})
    known = read_json(metrics).get("sources") if metrics.exists() else None
    changed = []
    for key, value in wanted.items():
        if not (names_files(key, value) or key in (known or ())):
            is_default = key == "site" and settings.site_was_found and not stored.get(key)
            same = is_default or stored.get(key, value) == value
        elif known is None:  # Format 1 kept the paths alone.
            same = key == "derivatives" or _base_names(stored.get(key)) == _base_names(value)
        else:
            same = _is_version_of(sources.get(key), known.get(key))
        if not same:
            changed.append(key)
    if changed:
        raise CannotWriteError(
            f"{folder} holds an analysis that differs in {join_names(map(flag, changed))}. "
            "Give another --name, or --overwrite to replace it."
        )


def _base_names(paths: str | list[str] | None) -> list[str]:
    return [Path(path).name for path in ([paths] if isinstance(paths, str) else paths or [])]


def _is_version_of(source: Source | None, stored: Mapping[str, Any] | None) -> bool:
    if source is None or stored is None:
        return source is stored
    return source.checksum == stored["checksum"] or bool(set(source.marks) & set(stored["marks"]))
