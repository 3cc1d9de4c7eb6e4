"""Names for analyses, so that different ones never share a folder."""

import hashlib
import json
from collections.abc import Sequence
from typing import Any

from bids_app.core.errors import CannotWriteError, listing
from bids_app.core.labels import to_label
from bids_app.inputs.files import read_json
from bids_app.outputs.names import analysis_folder, file_name
from bids_app.settings.model import ANALYSIS_SETTINGS, Settings, flag

_SPELT_OUT = ("task", "features", "model", "target", "classes", "decode", "trial_target")
MAX_NAME_LENGTH = 60


def chosen_settings(settings: Settings) -> dict[str, Any]:
    """The settings that matter to the result and are not at their default."""
    defaults, values = Settings().values(ANALYSIS_SETTINGS), settings.values(ANALYSIS_SETTINGS)
    return {name: value for name, value in values.items() if value != defaults[name]}


def name_analyses(analyses: Sequence[Settings]) -> list[str]:
    """Each analysis's label. Where several were given one name, their descriptions are added."""
    given = [one.name for one in analyses]
    return [
        to_label(one.name)
        if one.name and given.count(one.name) == 1
        else to_label(f"{one.name or ''} {_description(one)}")
        for one in analyses
    ]


def _description(settings: Settings) -> str:
    """What is analysed, in words, and a digest of any other setting that is not the default."""
    words = [*settings.task, *settings.features, settings.model, settings.target or ""]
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
    chosen = {name: value for name, value in chosen_settings(settings).items() if name != "name"}
    if (
        chosen.keys() <= set(_SPELT_OUT)
        and len(label) <= MAX_NAME_LENGTH
        and "".join(words).isascii()
    ):
        return label
    digest = hashlib.sha256(json.dumps(chosen, sort_keys=True).encode()).hexdigest()
    return f"{label[:MAX_NAME_LENGTH]}X{digest[:6]}"


def require_free(name: str, settings: Settings) -> None:
    """Refuse to replace an analysis of this name that had other settings."""
    path = analysis_folder(settings.output_dir, name) / file_name("settings", {"desc": name})
    if settings.overwrite or not path.exists():
        return
    stored, wanted = read_json(path), settings.values(ANALYSIS_SETTINGS)
    if changed := [key for key, value in wanted.items() if stored.get(key, value) != value]:
        raise CannotWriteError(
            f"{path.parent} holds an analysis that differs in {listing(map(flag, changed))}. "
            "Give another --name, or --overwrite to replace it."
        )
