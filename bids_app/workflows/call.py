"""What surrounds a call of either level: messages, resources and the output folder."""

import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import psutil
from joblib import cpu_count
from threadpoolctl import threadpool_limits

from bids_app.core import registry
from bids_app.core.parallel import Workers
from bids_app.core.progress import log
from bids_app.outputs.dataset import check_output_dir
from bids_app.settings.model import Settings
from bids_app.settings.running import memory_bytes

LEVELS = {
    "participant": "bids_app.workflows.participant.level:run_participant_level",
    "group": "bids_app.workflows.group.level:run_group_level",
}
_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def run_level(level: str, analyses: Sequence[Settings]) -> int:
    settings = analyses[0]
    check_output_dir(settings.output_dir, settings.bids_dir)
    applying = level == "participant" and settings.apply
    run = registry.load("bids_app.workflows.apply:apply_to_subjects" if applying else LEVELS[level])
    workers = granted_workers(settings)
    with messages(settings), threadpool_limits(1):
        code = 0 if settings.reports_only else run(analyses, workers)
        if not (settings.no_reports or settings.dry_run):
            registry.load("bids_app.workflows.reporting:write_reports")(level, analyses, workers)
    return code


def granted_workers(settings: Settings) -> Workers:
    limits = [Path(name).read_text().strip() for name in _CGROUP_LIMITS if Path(name).exists()]
    available = min([psutil.virtual_memory().available, *map(int, filter(str.isdigit, limits))])
    memory = memory_bytes(settings.mem) if settings.mem else available
    return Workers(settings.nprocs or cpu_count(), memory)


class _Plain(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        return prefix + record.getMessage()


@contextmanager
def messages(settings: Settings) -> Iterator[None]:
    """Print the package's messages to standard error for the length of a call."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Plain())
    log.addHandler(handler)
    log.setLevel(logging.DEBUG if settings.verbose else logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(logging.NOTSET)
