"""How an option is declared. Its flag, TOML key, help, docs and scope all follow from that."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import Flag, auto
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

#: Without ``--features``: what the participant level extracts, and what the group level analyses.
_STANDARD_FAMILIES = ("glm", "ica", "connectivity")
DEFAULT_FAMILIES = ("glm", "connectivity")
_OPERATOR_SPELLINGS = {"==": "=", "≤": "<=", "≥": ">=", "≠": "!=", "<>": "!="}


@dataclass(frozen=True)
class Needs:
    """A condition on the other settings, and its description for a warning."""

    words: str
    holds: Callable[[Any], object]

    def __or__(self, other: "Needs") -> "Needs":
        return Needs(f"{self.words} or {other.words}", lambda s: self.holds(s) or other.holds(s))


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def given(*names: str) -> Needs:
    """All of these options are set."""
    return Needs(" and ".join(map(flag, names)), lambda s: all(getattr(s, n) for n in names))


def uses_model(name: str) -> Needs:
    return Needs(f"--model {name}", lambda s: name in (s.model, *s.top_k_models))


def extracted(*families: str) -> Needs:
    """The participant level makes one of these families."""
    return _families(families, _STANDARD_FAMILIES)


def analysed(*families: str) -> Needs:
    """The group level analyses one of these families."""
    return _families(families, DEFAULT_FAMILIES)


def _families(families: tuple[str, ...], default: tuple[str, ...]) -> Needs:
    return Needs(
        f"--features {' or '.join(families)}", lambda s: set(families) & set(s.features or default)
    )


KFOLD = Needs("--cv kfold", lambda s: s.cv == "kfold")
#: Time series use the events only to remove the task's response.
EVENTS = (
    extracted("glm", "ica", "trials", "timeseries")
    | given("paradigm")
    | Needs("--task-response remove", lambda s: s.task_response == "remove")
)


class Scope(Flag):
    """What an option bears on. With none of these, it is a setting of the model."""

    NONE = 0
    #: How the work is run. It changes no result.
    RUNNING = auto()
    #: It could name a subject or a folder, so a saved model does not keep it.
    PRIVATE = auto()
    #: It describes the training study, not the model, so ``--apply`` takes it from the call.
    STUDY = auto()
    #: It describes a dataset's conventions, so under ``--apply`` a flag wins over the model.
    DATASET = auto()
    #: Analyses that agree in these ask one question, and get the same subjects and folds.
    QUESTION = auto()
    #: How every BOLD series is cleaned.
    CLEANING = auto()
    #: How events become regressors.
    EVENTS = auto()
    #: How some family's features are made, beside the cleaning and the events.
    EXTRACTION = auto()
    #: Features record it, but the group level has its own use for it, and may differ.
    BOTH_LEVELS = auto()


class OptionGroup(BaseModel):
    """Options with one purpose. The docstring of a subclass is its heading in ``--help``."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        coerce_numbers_to_str=True,
        str_strip_whitespace=True,
        allow_inf_nan=False,
        defer_build=True,
    )


def option(
    default: Any,
    text: str,
    metavar: str = "",
    aliases: tuple[str, ...] = (),
    needs: Needs | None = None,
    scope: Scope = Scope.NONE,
    **limits: Any,
) -> Any:
    """Declare an option. Without what it ``needs`` it has no effect at either level. ``limits``
    are pydantic's, such as ``ge=0``."""
    extra: Any = {"metavar": metavar, "aliases": list(aliases), "needs": needs, "scope": scope}
    return Field(default, description=text, json_schema_extra=extra, **limits)


def split_assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (equals and name.strip() and value.strip()):
        raise ValueError(f"'{text}' must have the form NAME=VALUE")
    return name.strip(), value.strip()


def _checked_assignment(text: Any) -> str:
    return "=".join(split_assignment(str(text)))


class Criterion(NamedTuple):
    """A condition on a column. The ``operator`` is one of ``= != < <= > >=``."""

    column: str
    operator: str
    value: str

    def __str__(self) -> str:
        return "".join(self)


def parse_criterion(text: str) -> Criterion:
    """Split at the first ``=`` if there is one, as names and values may hold ``<`` and ``>``."""
    sign = re.search(r"[<>!]\s*=|==?", text) or re.search(r"<>|[<>≤≥≠]", text)
    column, value = (text[: sign.start()].strip(), text[sign.end() :].strip()) if sign else ("", "")
    if not (sign and column and value):
        raise ValueError(
            f"'{text}' must have the form NAME=VALUE, or be a comparison such as 'age>=18', in "
            "quotes so that the shell leaves < and > alone"
        )
    written = "".join(sign[0].split())
    operator = _OPERATOR_SPELLINGS.get(written, written)
    is_chained = re.search("[<>≤≥]", value) or re.match(r"[-\d.,\s]+[<>≤≥]", column)
    if is_chained and operator[0] in "<>":
        raise ValueError(f"'{text}' has two comparisons; give each by itself: 'age>=18' 'age<65'")
    return Criterion(column, operator, value)


def _checked_criterion(text: Any) -> str:
    return str(parse_criterion(str(text)))


def as_mapping(value: Any) -> Any:
    if isinstance(value, dict):
        return value
    texts = value if isinstance(value, list) else [value]
    pairs = [split_assignment(str(text)) for text in texts]
    if len(dict(pairs)) < len(set(pairs)):
        raise ValueError("one name is given two meanings")
    return dict(pairs)


#: ``NAME=VALUE``, kept as text.
Assignment = Annotated[str, BeforeValidator(_checked_assignment)]
#: A ``Criterion``, kept as text.
CriterionText = Annotated[str, BeforeValidator(_checked_criterion)]
#: A TOML table, or several ``NAME=VALUE`` on the command line.
Assignments = Annotated[dict[str, str], BeforeValidator(as_mapping)]
