"""Not written yet."""

from bids_app.core.findings import Findings
from bids_app.workflows.group.prediction import Outcome


def describe_groups(outcome: Outcome) -> Findings:
    return Findings()
