"""Not written yet."""

from dataclasses import dataclass
from typing import ClassVar

from bids_app.workflows.families.base import Family


@dataclass(frozen=True)
class BehaviorFamily(Family):
    name: ClassVar[str] = "behavior"
