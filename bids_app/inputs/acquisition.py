"""How a run was acquired, as far as sidecars and image headers tell. Faulty files tell nothing."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from bids_app.core.errors import ExpectedError
from bids_app.inputs.discovery import NIFTI, precedence, reaches
from bids_app.inputs.files import read_json
from bids_app.inputs.images import read_shape
from bids_app.outputs.names import Entities, has_entities, parse_name, subject_files

#: Values as text, by a plain name.
Facts = dict[str, str]

SIDECAR_FIELDS = {
    "institution": "InstitutionName",
    "manufacturer": "Manufacturer",
    "scanner_model": "ManufacturersModelName",
    "scanner_serial_number": "DeviceSerialNumber",
    "field_strength": "MagneticFieldStrength",
    "coil": "ReceiveCoilName",
    "repetition_time": "RepetitionTime",
    "echo_time": "EchoTime",
    "multiband_factor": "MultibandAccelerationFactor",
}
_UNREADABLE = (ExpectedError, OSError, ValueError)


def as_fact(value: object) -> str:
    """Text that is equal for values that differ only by rounding, case or spacing."""
    if isinstance(value, float):
        return f"{value:.3g}" if abs(value) < 100 else f"{value:.0f}"
    if isinstance(value, int):
        return str(value)
    return " ".join(value.replace("_", " ").casefold().split()) if isinstance(value, str) else ""


def read_sidecar(path: Path) -> dict[str, Any]:
    with suppress(*_UNREADABLE):
        return read_json(path)
    return {}


def sidecar_facts(sidecar: Mapping[str, Any]) -> Facts:
    facts = {name: as_fact(sidecar.get(key)) for name, key in SIDECAR_FIELDS.items()}
    if facts["manufacturer"]:  # A converter that names the scanner omits only a factor of one.
        facts["multiband_factor"] = facts["multiband_factor"] or "1"
    return {name: text for name, text in facts.items() if text}


def image_facts(path: Path) -> Facts:
    """The ``voxel_size`` and the shape of the ``grid``."""
    with suppress(*_UNREADABLE):
        grid = read_shape(path)[0]
        facts = {"grid": "x".join(map(str, grid.shape))}
        if not grid.grayordinates:
            facts["voxel_size"] = "x".join(f"{round(float(mm), 1):g}" for mm in grid.spacing)
        return facts
    return {}


class RawRuns:
    """The BOLD sidecars and headers of a raw dataset, which may well be absent."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._top_level: dict[Path, Entities] = {}
        self._inherited: dict[Path, dict[str, Any]] = {}
        with suppress(OSError):
            self._top_level = _bold_files(root / name for name in sorted(os.listdir(root)))
        self._inherited = {p: read_sidecar(p) for p in self._top_level if p.suffix == ".json"}

    def facts(self, run: Entities) -> Facts:
        """Of the first run that has these entities."""
        own = _bold_files(subject_files(self._root, run["sub"]))
        matching = [path for path, entities in own.items() if has_entities(entities, run)]
        entities = {**(own[matching[0]] if matching else {}), **run, "suffix": "bold"}
        applying = [
            (precedence(folders, named), path)
            for path, named in (self._top_level | own).items()
            if has_entities(entities | {"extension": ".json"}, named)
            and reaches(folders := path.parts[len(self._root.parts) : -1], entities)
        ]
        sidecar: dict[str, Any] = {}
        for _, path in sorted(applying):
            sidecar |= self._inherited.get(path) or read_sidecar(path)
        facts = sidecar_facts(sidecar)
        for path in [path for path in matching if path.name.endswith(NIFTI)][:1]:
            if size := image_facts(path).get("voxel_size"):
                facts["acquired_voxel_size"] = size
        return facts


def _bold_files(paths: Iterable[Path]) -> dict[Path, Entities]:
    endings = tuple(f"bold{extension}" for extension in (".json", *NIFTI))
    return {path: parse_name(path.name) for path in paths if path.name.endswith(endings)}
