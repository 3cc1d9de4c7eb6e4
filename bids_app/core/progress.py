"""Messages and progress: a bar on a terminal, plain lines elsewhere."""

import logging
import sys
import time
from collections.abc import Iterable, Iterator
from datetime import timedelta
from typing import TypeVar

Item = TypeVar("Item")

log = logging.getLogger("fmripredict")
SECONDS_BETWEEN_LINES = 10


def track(items: Iterable[Item], total: int, what: str) -> Iterator[Item]:
    """Yield the items, showing how many are done and the time left. No name, no display."""
    if not what or not log.isEnabledFor(logging.INFO):
        yield from items
    elif sys.stderr.isatty():
        yield from _with_bar(items, total, what)
    else:
        yield from _with_lines(items, total, what)


def _with_bar(items: Iterable[Item], total: int, what: str) -> Iterator[Item]:
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    # No refresh thread: worker processes are forked while the bar is up.
    with Progress(
        *columns, console=Console(stderr=True), auto_refresh=False, transient=True
    ) as bar:
        task = bar.add_task(what, total=total)
        for item in items:
            bar.update(task, advance=1, refresh=True)
            yield item


def _with_lines(items: Iterable[Item], total: int, what: str) -> Iterator[Item]:
    started = shown = time.monotonic()
    for done, item in enumerate(items, 1):
        now = time.monotonic()
        if now - shown > SECONDS_BETWEEN_LINES and done < total:
            left = timedelta(seconds=round((now - started) * (total - done) / done))
            log.info(f"{what}: {done} of {total}, about {left} left")
            shown = now
        yield item
