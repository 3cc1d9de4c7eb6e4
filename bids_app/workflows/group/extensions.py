"""What the settings can put in place of the standard analysis, or add to it."""

from collections.abc import Callable

from bids_app.settings.model import Settings

Rule = tuple[Callable[[Settings], object], str]

#: ``(cohort, workers) -> Result``. The first whose rule holds is the analysis.
PROCEDURES: list[Rule] = [
    (lambda s: True, "bids_app.workflows.group.prediction:predict"),
]

#: ``(outcome) -> Findings``. Each whose rule holds is added to a validated study.
EXTRAS: list[Rule] = []
