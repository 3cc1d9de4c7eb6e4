"""The run-level node of a BIDS Stats Model."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

from bids_app.core.errors import DataError
from bids_app.core.labels import to_labels
from bids_app.inputs.files import read_json

_INTERCEPT = (1, "1", "intercept")
TRANSFORMER = "pybids-transforms-v1"


@dataclass(frozen=True)
class StatsModel:
    """``variables`` are the design's columns, perhaps with wildcards. ``contrasts`` have weights by
    variable; with ``every_condition``, each convolved variable gets a map as well."""

    path: Path
    inputs: Mapping[str, Any]
    instructions: tuple[Mapping[str, Any], ...]
    variables: tuple[str, ...]
    contrasts: Mapping[str, Mapping[str, float]]
    every_condition: bool
    high_pass_period: float
    low_pass_hz: float | None
    skipped: tuple[str, ...]
    checksum: str


def read_stats_model(path: Path) -> StatsModel:
    document = read_json(path)
    try:
        nodes = [node for node in document["Nodes"] if node["Level"].lower() == "run"]
        if len(nodes) != 1:
            raise ValueError(f"it has {len(nodes)} nodes of Level Run, and one is needed")
        return _run_node(path, dict(document.get("Input") or {}), nodes[0])
    except KeyError as error:
        raise DataError(f"{path} is no BIDS Stats Model 1.0: {error} is missing.") from None
    except (ValueError, TypeError, AttributeError, ZeroDivisionError) as error:
        raise DataError(f"{path} cannot be used as a stats model: {error}.") from None


def _run_node(path: Path, inputs: Mapping[str, Any], node: Mapping[str, Any]) -> StatsModel:
    model, transformations = node["Model"], node.get("Transformations") or {}
    if model.get("Type", "glm").lower() != "glm" or model.get("Formula"):
        raise ValueError("only a Model of Type glm is fitted, from its X and with no Formula")
    if transformations.get("Transformer", TRANSFORMER) != TRANSFORMER:
        raise ValueError(f"its Transformer must be {TRANSFORMER}")
    instructions = [dict(step) for step in transformations.get("Instructions", [])]
    if hrf := model.get("HRF"):
        instructions.append({"Name": "Convolve", "Input": hrf["Variables"], "Model": hrf["Model"]})
    if not isinstance(model["X"], list):
        raise ValueError("X must be a list")

    dummies = node.get("DummyContrasts")
    listed = [name for name in (dummies or {}).get("Contrasts", []) if name not in _INTERCEPT]
    contrasts, skipped = {name: {name: 1.0} for name in listed}, []
    for contrast in node.get("Contrasts", []):
        names, weights = contrast["ConditionList"], contrast["Weights"]
        if contrast.get("Test") == "F" or any(name in _INTERCEPT for name in names):
            skipped.append(contrast["Name"])
        elif len(names) != len(weights):
            raise ValueError(f"the contrast {contrast['Name']} needs a weight for each condition")
        else:
            numbers = [float(Fraction(str(weight))) for weight in weights]
            contrasts[contrast["Name"]] = dict(zip(names, numbers, strict=True))
    labels = to_labels(contrasts, str(path))
    options = model.get("Options") or {}
    high_pass, low_pass = (options.get(f"{side}PassFilterCutoffHz") for side in ("High", "Low"))
    return StatsModel(
        path,
        inputs,
        tuple(instructions),
        tuple(str(name) for name in model["X"] if name not in _INTERCEPT),
        {labels[name]: weights for name, weights in contrasts.items()},
        every_condition=not contrasts or (dummies is not None and not listed),
        high_pass_period=1 / float(high_pass) if high_pass else 0.0,
        low_pass_hz=float(low_pass) if low_pass else None,
        skipped=tuple(skipped),
        checksum=hashlib.sha256(json.dumps(node, sort_keys=True).encode()).hexdigest()[:12],
    )
