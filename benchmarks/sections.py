"""The sections of the table, and measuring them. Each is a module ``bench_NAME.py``, whose
``run(bench)`` yields its rows, or whose ``markdown(bench)`` gives tables of its own. Its docstring
introduces them."""

import sys
import tempfile
import time
import traceback
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from datetime import date
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path

from benchmarks.harness import HEADER, WRONG, Bench
from bids_app.core.parallel import Workers

TITLES = {
    "accuracy": "Accuracy on public data",
    "public": "Speed on public data",
    "participant": "The default participant level",
    "glm": "Effect maps",
    "ica": "ICA",
    "network": "Voxel networks",
    "behavior": "Behavior",
    "timeseries": "Predicting a time series",
    "group": "The group level",
    "targets": "Many targets",
    "permutations": "Permutation tests",
    "estimators": "Estimators",
    "elastic_net": "The elastic net",
    "graphical_lasso": "The graphical lasso",
    "confounds": "Sites and confounders",
    "combinations": "Every combination and recipe",
    "waits": "The longest waits",
    "large_cohorts": "Large cohorts",
    "reports": "Reports",
    "startup": "Start-up",
}
#: These use two CPUs or are held to a floor, so nothing runs beside them.
ALONE = ("participant", "network", "waits", "large_cohorts")
#: The longest of the others start first, so that both CPUs finish together.
LONGEST = ("accuracy", "ica", "combinations")


def measure_all(
    names: Sequence[str], quick: bool, cpu_time: bool, jobs: int
) -> Iterator[tuple[str, str]]:
    """Each section's name and Markdown, as it is finished."""
    alone = [name for name in names if name in ALONE]
    others = sorted((name for name in names if name not in ALONE), key=lambda n: n not in LONGEST)
    for group, at_once, cpus in ((alone, 1, jobs), (others, jobs, 1)):
        with ThreadPoolExecutor(at_once) as pool:
            started = {pool.submit(_isolated, name, quick, cpu_time, cpus): name for name in group}
            for future in as_completed(started):
                yield started[future], future.result()


def _isolated(name: str, *options: object) -> str:
    """In a fresh process, so that no section inherits another's imports, memory or crash."""
    with (
        tempfile.TemporaryDirectory(prefix="fmripredict-benchmark-") as scratch,
        ProcessPoolExecutor(1, get_context("spawn")) as pool,
    ):
        try:
            return pool.submit(_measure, name, Path(scratch), *options).result()
        except BrokenProcessPool:
            return f"{WRONG}: the section `{name}` was killed."


def _measure(name: str, scratch: Path, quick: bool, cpu_time: bool, cpus: int) -> str:
    started, introduction, rows, failure = time.perf_counter(), "", [HEADER], ""
    warnings.simplefilter("ignore")  # The peers warn of convergence, which the checks judge.
    try:
        module = import_module(f"benchmarks.bench_{name}")
        introduction, bench = module.__doc__.strip(), Bench(scratch, quick, cpu_time, Workers(cpus))
        if hasattr(module, "markdown"):
            rows = [module.markdown(bench)]
        else:
            for row in module.run(bench):
                rows.append(str(row))
                print(row, file=sys.stderr, flush=True)
    except Exception as error:
        traceback.print_exc()
        failure = f"\n\n{WRONG}: the section `{name}` stopped with {type(error).__name__}."
    minutes = (time.perf_counter() - started) / 60
    table = "\n".join(rows)
    how = f"{'CPU' if cpu_time else 'wall'} times of {date.today()}, in {minutes:.1f} minutes"
    return f"{introduction}\n\n{table}\n\nSection `{name}`: {how}.{failure}"
