"""Not written yet."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from bids_app.inputs.discovery import Run
from bids_app.settings.model import Settings

#: Conditions that are modelled, but are not features unless they are asked for.
NOT_FEATURES = ("miss", "goError")


def matching_runs(runs: Sequence[Run], settings: Settings) -> list[Run]:
    raise NotImplementedError


def with_conditions(
    events: pd.DataFrame, settings: Settings, path: Path, notes: list[str]
) -> pd.DataFrame:
    raise NotImplementedError
