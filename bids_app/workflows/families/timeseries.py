"""Not written yet."""

from dataclasses import dataclass
from typing import ClassVar

from bids_app.workflows.families.base import Family


@dataclass(frozen=True)
class TimeseriesFamily(Family):
    name: ClassVar[str] = "timeseries"
