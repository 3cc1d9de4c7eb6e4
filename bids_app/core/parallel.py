"""Independent tasks over processes, with results that do not depend on how many there are."""

import multiprocessing
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from threadpoolctl import threadpool_limits

from bids_app.core.errors import DataError, UsageError

Shared = TypeVar("Shared")
Item = TypeVar("Item")
Result = TypeVar("Result")

GIGABYTE = 2**30
_job: tuple[Callable[[Any, Any], Any], Any]


@dataclass(frozen=True)
class Workers:
    """How many processes may run, and the bytes of memory that they may use together."""

    count: int = 1
    memory: float = float("inf")

    def fitting(self, bytes_each: float, what: str, bytes_shared: float = 0.0) -> "Workers":
        """As many of these workers as fit in memory; an error if not even one does."""
        room = (self.memory - bytes_shared) / max(bytes_each, 1.0)
        if room < 1:
            raise UsageError(
                f"{what} needs about {(bytes_each + bytes_shared) / GIGABYTE:.1f} GB of memory, "
                f"and the limit is {self.memory / GIGABYTE:.1f} GB. Raise --mem, or use less data."
            )
        return replace(self, count=int(min(self.count, room)))

    def map(
        self, function: Callable[[Shared, Item], Result], shared: Shared, items: Sequence[Item]
    ) -> Iterator[Result]:
        """Yield ``function(shared, item)`` in the order of the items.

        ``shared`` reaches each process once, and on Linux without a copy.
        """
        count = min(self.count, len(items))
        if count <= 1:
            yield from (function(shared, item) for item in items)
            return
        context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
        pool = ProcessPoolExecutor(count, context, _start, (function, shared))
        try:
            yield from pool.map(_call, items)
        except BrokenProcessPool:
            raise DataError(
                "A worker process was killed, most likely for lack of memory. "
                "Lower --nprocs or --mem and call again; finished work is kept."
            ) from None
        finally:
            pool.shutdown(cancel_futures=True)


SERIAL = Workers()


def _start(function: Callable[[Any, Any], Any], shared: Any) -> None:
    global _job
    _job = (function, shared)
    threadpool_limits(1)


def _call(item: Any) -> Any:
    function, shared = _job
    return function(shared, item)
