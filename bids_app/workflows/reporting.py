"""Not written yet."""

from collections.abc import Sequence

from bids_app.core.parallel import Workers
from bids_app.settings.model import Settings


def write_reports(level: str, analyses: Sequence[Settings], workers: Workers) -> None:
    pass
