"""The one table of file names, and the entities that names are made of."""

import os
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path

from bids.layout import Entity, parse_file_entities
from bids.layout.writing import build_path

#: Labels by the short key that file names use, with ``suffix`` and ``extension``.
Entities = Mapping[str, str]

#: Version of the participant outputs and of saved models.
FORMAT_VERSION = 1

#: The entities that identify an acquisition, and their names in a BIDS filter file.
RUN_KEYS = {
    "sub": "subject",
    "ses": "session",
    "task": "task",
    "acq": "acquisition",
    "ce": "ceagent",
    "rec": "reconstruction",
    "dir": "direction",
    "run": "run",
    "echo": "echo",
    "part": "part",
    "chunk": "chunk",
}
KEYS = (
    *RUN_KEYS,
    *("recording", "hemi", "space", "cohort", "res", "den"),
    *("atlas", "seg", "contrast", "stat", "label", "desc"),
)

#: What each kind of output fixes in its name. The writer supplies the other entities.
OUTPUTS: dict[str, dict[str, str]] = {
    "statmap": {"suffix": "statmap", "extension": ".nii.gz"},
    "boldmap": {"suffix": "boldmap", "extension": ".nii.gz"},
    "components": {"suffix": "components", "extension": ".nii.gz"},
    "pca": {"desc": "pca", "suffix": "components", "extension": ".nii.gz"},
    "ica": {"desc": "ica", "suffix": "components", "extension": ".nii.gz"},
    "mean": {"stat": "mean", "suffix": "boldmap", "extension": ".nii.gz"},
    "mask": {"desc": "brain", "suffix": "mask", "extension": ".nii.gz"},
    "motion": {"desc": "motion", "suffix": "timeseries", "extension": ".tsv"},
    "design": {"suffix": "design", "extension": ".tsv"},
    "timeseries": {"stat": "mean", "suffix": "timeseries", "extension": ".tsv"},
    "coverage": {"stat": "coverage", "suffix": "bold", "extension": ".tsv"},
    "relmat": {"suffix": "relmat", "extension": ".tsv"},
    "variables": {"suffix": "variables", "extension": ".tsv"},
    "table": {"extension": ".tsv"},
    "metrics": {"suffix": "metrics", "extension": ".json"},
    "settings": {"suffix": "settings", "extension": ".json"},
    "record": {"suffix": "record", "extension": ".json"},
}

GROUP_PAGE = "group.html"
LOGS = "logs"

#: Names from draft standards, which the validator does not know yet.
BIDSIGNORE = (
    "*.html",
    LOGS,
    "group",
    *(f"*_{suffix}.*" for suffix in ("statmap", "boldmap", "components", "record", "metrics")),
    *(f"*_{suffix}.*" for suffix in ("design", "timeseries", "behavior", "predictions")),
    *(f"*_{suffix}.*" for suffix in ("relmat", "variables", "curve", "mixing", "edges")),
    *(f"*_{suffix}.*" for suffix in ("stability", "null")),
    "*_stat-coverage_bold.*",
    "*.dscalar.nii",
)

_PATTERN = "".join(f"[_{key}-{{{key}}}]" for key in KEYS) + "_{suffix}{extension}"


@cache
def _definitions() -> list[Entity]:
    return [
        *(Entity(key, rf"[/_]{key}-([a-zA-Z0-9+]+)") for key in KEYS),
        Entity("suffix", r"[/_]([a-zA-Z0-9]+)\.[^/_]+$"),
        Entity("extension", r"(\.[^/_]+)$"),
    ]


def parse_name(name: str) -> dict[str, str]:
    """The entities of a file name. Folders are left out, as theirs would override the file's."""
    return parse_file_entities(f"/{name}", entities=_definitions())


def file_name(kind: str, entities: Entities) -> str:
    given = {key: label for key, label in entities.items() if label}
    return build_path(given | OUTPUTS[kind], _PATTERN).removeprefix("_")


def stem(entities: Entities) -> str:
    """Entities as they stand in a name, such as ``sub-01_task-rest``."""
    return "_".join(f"{key}-{entities[key]}" for key in KEYS if entities.get(key))


def subject_folder(entities: Entities) -> Path:
    session = f"ses-{entities['ses']}" if entities.get("ses") else ""
    return Path(f"sub-{entities['sub']}", session, "func")


def analysis_folder(output_dir: Path, name: str) -> Path:
    return output_dir / "group" / name


def report_path(folder: Path) -> Path:
    """The page of the analysis in this folder."""
    return folder / f"desc-{folder.name}_report.html"


def subject_page_path(output_dir: Path, subject: str) -> Path:
    return output_dir / f"sub-{subject}.html"


def sidecar_of(path: Path) -> Path:
    return path.with_name(path.name.split(".")[0] + ".json")


def same_label(key: str, first: str | None, second: str | None) -> bool:
    """Whether two labels mean the same: indices are numbers, so ``run-01`` is ``run-1``."""
    if key in ("run", "echo", "res", "chunk") and first and second:
        return first.lstrip("0") == second.lstrip("0")
    return first == second


def has_entities(entities: Entities, wanted: Entities) -> bool:
    return all(same_label(key, entities.get(key), label) for key, label in wanted.items())


def subjects_in(root: Path) -> list[str]:
    """Labels of the subject folders in a dataset."""
    return sorted(path.name[4:] for path in root.glob("sub-*") if path.is_dir())


def subject_files(root: Path, subject: str) -> Iterator[Path]:
    """A subject's functional files and those they inherit from, dangling links included."""
    for folder, subfolders, names in os.walk(root / f"sub-{subject}", followlinks=True):
        subfolders[:] = sorted(n for n in subfolders if n == "func" or n.startswith("ses-"))
        yield from (Path(folder, name) for name in sorted(names) if not name.startswith("."))
