"""The one table of file names, and the entities that names are made of."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TypeVar

from bids_app import registry

#: Labels by the short key that file names use, with ``suffix`` and ``extension``.
Entities = Mapping[str, str]
Located = TypeVar("Located", str, Path)

#: Version of the participant outputs and of saved models.
FORMAT_VERSION = 2
#: What format 1 did, where it had no setting for that and the default is now another.
FORMAT_1_SETTINGS = {"plain_ridge": True}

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

NIFTI, CIFTI = ".nii.gz", ".dscalar.nii"

#: What each kind of output fixes in its name. The writer supplies the other entities.
OUTPUTS: dict[str, dict[str, str]] = {
    "statmap": {"suffix": "statmap", "extension": NIFTI},
    "boldmap": {"suffix": "boldmap", "extension": NIFTI},
    "components": {"suffix": "components", "extension": NIFTI},
    "pca": {"desc": "pca", "suffix": "components", "extension": NIFTI},
    "ica": {"desc": "ica", "suffix": "components", "extension": NIFTI},
    "mean": {"stat": "mean", "suffix": "boldmap", "extension": NIFTI},
    "mask": {"desc": "brain", "suffix": "mask", "extension": NIFTI},
    "atlas": {"suffix": "dseg", "extension": NIFTI},
    "overlapping atlas": {"suffix": "probseg", "extension": NIFTI},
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
#: The suffixes that a ``table`` may have in a subject's folder, and those in an analysis's too.
SUBJECT_TABLES = (
    *("behavior", "mixing", "edges", "timeseries"),
    *("predictions", "null", "curve", "stability"),
)
#: The table of ``--export-features``.
FEATURE_MATRIX = "featurematrix"
TABLES = {
    FEATURE_MATRIX,
    *SUBJECT_TABLES,
    *("samples", "subjects", "characteristics", "confusion", "decision"),
    *("accuracy", "tests", "comparison", "comparisons", "correlations", "correlated"),
    *("audit", "subgroups", "sitetransfer", "learning", "targets"),
    *("clusters", "peaks", "networks", "patternEdges", "associations", "lesions"),
    *(suffix for method in registry.all_methods() for suffix in method.tables),
}

DESCRIPTION = "dataset_description.json"
GROUP_PAGE = "group.html"
LOGS = "logs"
#: The methods text, which lies in ``LOGS`` and in each analysis's ``METHODS``, by its format.
CITATION = "CITATION"
CITATION_FILES = {
    "Markdown": f"{CITATION}.md",
    "HTML": f"{CITATION}.html",
    "LaTeX": f"{CITATION}.tex",
    "BibTeX": f"{CITATION}.bib",
}
#: In an analysis's folder.
MODEL, FIGURES, METHODS = "model", "figures", "methods"
CHECKLIST = "TRIPOD-AI.md"
#: In a model's folder.
MODEL_DESCRIPTION, MODEL_ARRAYS = "model.json", "arrays.npz"

#: Names from draft standards, which the validator does not know yet.
BIDSIGNORE = (
    "*.html",
    LOGS,
    "group",
    *(f"*_{suffix}.*" for suffix in ("statmap", "boldmap", "components", "record", "metrics")),
    *(f"*_{suffix}.*" for suffix in ("design", "relmat", "variables", *SUBJECT_TABLES)),
    "*_stat-coverage_bold.*",
    "*_cohort-*",  # It follows the space, as in fMRIPrep's names.
    f"*{CIFTI}",
)

#: fMRIPrep's BOLD series. Other pipelines' CIFTI series end in another ``desc``.
PREPROCESSED_SERIES = r"preproc(_bold)?\.nii|(den-\d+k|space-fsLR|preproc)_bold\.dtseries\."
_ENTITY = re.compile(r"(?:^|[/_])([a-z]+)-([a-zA-Z0-9+]+)")
_ENDING = re.compile(r"(?:(?:^|[/_])(?P<suffix>[a-zA-Z0-9]+))?(?P<extension>\.[^/_]+)$")


def parse_name(name: str) -> dict[str, str]:
    """The entities of a file name, as pybids reads them. Importing that would slow every start."""
    labels = dict(reversed(_ENTITY.findall(name)))
    ending = match.groupdict() if (match := _ENDING.search(name)) else {}
    entities = {key: labels[key] for key in KEYS if key in labels}
    return entities | {key: part for key, part in ending.items() if part}


def _entities_of(kind: str, entities: Entities) -> dict[str, str]:
    """All entities of an output. Writers and readers share this, so both keep to ``OUTPUTS``."""
    if kind == "table" and entities["suffix"] not in TABLES:
        raise KeyError(
            f"No table is called '{entities['suffix']}'. List it in its method's registry entry."
        )
    return {key: label for key, label in entities.items() if label} | OUTPUTS[kind]


def file_name(kind: str, entities: Entities) -> str:
    labels = _entities_of(kind, entities)
    return f"{stem(labels)}_{labels['suffix']}{labels['extension']}".removeprefix("_")


def outputs_among(paths: Iterable[Located], kind: str, **entities: str) -> list[Located]:
    """The paths that name an output of this kind, with these entities.

    Images may be NIfTI, compressed or not, or CIFTI, unless an ``extension`` is given.
    """
    wanted = _entities_of(kind, entities)
    suffix, extension = wanted.pop("suffix"), wanted.pop("extension")
    any_image = extension == NIFTI and "extension" not in entities
    extensions = (NIFTI, ".nii", CIFTI) if any_image else (extension,)
    endings = tuple(f"_{suffix}{ending}" for ending in extensions)
    parts = [f"_{key}-{label}_" for key, label in wanted.items()]
    candidates = (path for path in paths if os.fspath(path).endswith(endings))
    return [p for p in candidates if all(part in f"_{os.path.basename(p)}" for part in parts)]


def stem(entities: Entities) -> str:
    """Entities as they stand in a name, such as ``sub-01_task-rest``."""
    return "_".join(f"{key}-{entities[key]}" for key in KEYS if entities.get(key))


def run_entities(entities: Entities, *without: str) -> dict[str, str]:
    """Those that identify the acquisition, less the keys ``without``."""
    return {key: entities[key] for key in RUN_KEYS if key in entities and key not in without}


def subject_folder(entities: Entities) -> Path:
    session = f"ses-{entities['ses']}" if entities.get("ses") else ""
    return Path(f"sub-{entities['sub']}", session, "func")


def analysis_folder(output_dir: Path, name: str) -> Path:
    return output_dir / "group" / name


def model_folder(folder: Path) -> Path:
    """The model's folder inside an analysis's, or else the folder itself."""
    return folder / MODEL if (folder / MODEL / MODEL_DESCRIPTION).is_file() else folder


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
