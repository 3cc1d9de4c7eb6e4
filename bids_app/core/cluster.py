"""Tasks on a Dask cluster whose workers see the same files."""

import os
import pickle
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from threadpoolctl import threadpool_limits

from bids_app import __version__
from bids_app.core.errors import DataError, MissingInputError, UsageError
from bids_app.core.progress import log

CONNECT_SECONDS = 15


@dataclass(frozen=True)
class Cluster:
    client: Any

    def map(
        self, function: Callable[[Any, Any], Any], shared: Any, items: Sequence[Any]
    ) -> Iterator[Any]:
        from distributed import KilledWorker

        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            # A task, unlike scattered data, is made again when the worker that held it dies.
            payload = pickle.dumps((function, shared), pickle.HIGHEST_PROTOCOL)
            job = self.client.submit(_unpack, payload, __version__, pure=False)
            sealed = [pickle.dumps(item) for item in items]
            pending = self.client.map(_run, sealed, job=job, folder=os.getcwd(), pure=False)[::-1]
        try:
            while pending:
                yield pending.pop().result()
        except KilledWorker:
            raise DataError(
                "One task killed several Dask workers, most likely for lack of memory. "
                "Give the workers more and call again; finished work is kept."
            ) from None
        finally:
            self.client.cancel(pending)


def _unpack(payload: bytes, version: str) -> Any:
    if version != __version__:
        raise UsageError(f"A Dask worker has fmripredict {__version__}, not {version}. Match them.")
    return pickle.loads(payload)


def _run(item: bytes, job: tuple[Callable[[Any, Any], Any], Any], folder: str) -> Any:
    function, shared = job
    os.chdir(folder)  # Paths may be relative.
    threadpool_limits(1)
    return function(shared, pickle.loads(item))


@contextmanager
def connect(scheduler: str) -> Iterator[Cluster]:
    """The cluster behind a scheduler's address or file."""
    try:
        from distributed import Client
    except ImportError:
        raise UsageError("--scheduler needs Dask: pip install distributed.") from None
    is_address = ":" in scheduler and not os.path.exists(scheduler)
    if not is_address and not os.path.isfile(scheduler):
        raise MissingInputError(f"--scheduler {scheduler} is neither an address nor a file.")
    try:
        where = {"address" if is_address else "scheduler_file": scheduler}
        client = Client(**where, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, KeyError) as error:
        raise MissingInputError(f"No Dask scheduler answers at {scheduler} ({error}).") from None
    with client:
        if not client.nthreads():
            log.info("The Dask cluster has no workers yet; work starts when one joins.")
        yield Cluster(client)
