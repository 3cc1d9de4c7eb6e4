"""The options as a Boutiques descriptor and as a page of the docs."""

from typing import Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from bids_app import __version__
from bids_app.settings.model import GROUPS, flag, is_path
from bids_app.settings.parser import ABOUT, CALL_OPTIONS, LEVELS, describe, shape
from bids_app.settings.resolve import recipe_names


def boutiques_descriptor() -> dict[str, Any]:
    """The descriptor that the BIDS execution specification asks for."""
    inputs: list[dict[str, Any]] = [
        _input("InputDataset", "The raw dataset, or an fMRIPrep folder.", "File"),
        _input("OutputLocation", "Where results are written.", "String"),
        _input("AnalysisLevel", "The level to run.", "String") | {"value-choices": LEVELS},
        _option("recipe", CALL_OPTIONS["recipe"], "String") | {"value-choices": recipe_names()},
        _option("config", CALL_OPTIONS["config"], "File"),
        _option("help", "Print the help.", "Flag"),
        _option("version", "Print the version.", "Flag"),
        *(_setting(name, field) for group in GROUPS for name, field in group.model_fields.items()),
    ]
    output = {"id": "Derivatives", "name": "Derivatives", "path-template": "[OutputLocation]"}
    return {
        "name": "fmripredict",
        "tool-version": __version__,
        "schema-version": "0.5",
        "description": ABOUT,
        "command-line": " ".join(["fmripredict", *(one["value-key"] for one in inputs)]),
        "inputs": inputs,
        "output-files": [output],
        "custom": {"BIDSAppSpecVersion": "0.1.0", "OutputDataSpecification": "BIDS derivatives"},
    }


_RESERVED_IDS = {
    "help": "Help",
    "version": "ToolVersion",
    "participant_label": "SubjectLabel",
    "session_label": "SessionLabel",
}


def _input(name: str, text: str, kind: str) -> dict[str, Any]:
    return {"id": name, "name": name, "description": text, "type": kind, "value-key": f"[{name}]"}


def _option(name: str, text: str, kind: str) -> dict[str, Any]:
    own = _input(_RESERVED_IDS.get(name, name), text, kind)
    return own | {"command-line-flag": flag(name), "optional": True}


def _setting(name: str, field: FieldInfo) -> dict[str, Any]:
    types = _leaves(field.annotation)
    kind = "Flag" if bool in types else "File" if is_path(name) else "String"
    numeric = types <= {int, float} and bool(types)
    described = _option(name, describe(field), "Number" if numeric else kind)
    if types == {int}:
        described["integer"] = True
    if get_origin(field.annotation) is Literal and types == {str}:
        described["value-choices"] = get_args(field.annotation)
    if "nargs" in shape(field):
        described["list"] = True
    return described


def _leaves(annotation: Any) -> set[type]:
    """The plain types inside an annotation."""
    if get_origin(annotation) is Literal:
        return {type(value) for value in get_args(annotation)}
    if arguments := get_args(annotation):
        return set().union(*map(_leaves, arguments))
    return {annotation} if annotation in (bool, int, float, str) else set()


def options_page() -> str:
    """The Markdown of ``docs/options.md``."""
    lines = [
        "# Options",
        "",
        "<!-- Generated from the settings model by `make docs`. -->",
        "",
        "    fmripredict BIDS_DIR OUTPUT_DIR {participant,group} [options]",
        "    fmripredict --demo OUTPUT_DIR",
        "",
        "Options take `_` as well as `-`, and no abbreviations. Those of the other level are",
        "accepted, so one command line serves both. Each is also a key of the",
        "[config file](usage.md#config-files).",
    ]
    sections = {"Calling": [(flag(name), text) for name, text in CALL_OPTIONS.items()]}
    for group in GROUPS:
        sections[str(group.__doc__)] = [
            (_usage(name, field), describe(field)) for name, field in group.model_fields.items()
        ]
    for title, rows in sections.items():
        lines += ["", f"## {title}", "", "| Option | Meaning |", "|---|---|"]
        lines += [f"| `{_cell(usage)}` | {_cell(text)} |" for usage, text in rows]
    return "\n".join(lines) + "\n"


def _usage(name: str, field: FieldInfo) -> str:
    form = shape(field)
    return f"{flag(name)} {form.get('metavar', '')}{'...' * ('nargs' in form)}".strip()


def _cell(text: str) -> str:
    return text.replace("|", r"\|")
