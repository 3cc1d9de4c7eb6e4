"""What surrounds a call of either level: messages, resources, validation and reports."""

import gc
import json
import logging
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

import psutil
from threadpoolctl import threadpool_limits

from bids_app.core.errors import (
    CannotWriteError,
    DataError,
    ExpectedError,
    InvalidBidsError,
    UsageError,
    join_names,
)
from bids_app.core.parallel import Workers, connect, cpu_limits, memory_limits
from bids_app.core.progress import log
from bids_app.inputs.files import read_json
from bids_app.inputs.roots import raw_root, require_outside
from bids_app.outputs.atomic import CheckpointFolder
from bids_app.outputs.dataset import CallLog, is_foreign_dataset
from bids_app.outputs.names import DESCRIPTION, subject_files, subjects_in
from bids_app.settings.data import memory_bytes
from bids_app.settings.model import Settings

VALIDATOR = "bids-validator-deno"
#: Faults of a dataset's layout recur in every subject, so a few stand for all.
MAX_SUBJECTS = 20
MAX_SECONDS = 120
#: Errors that arise only because the validator sees a partial copy of the dataset.
_PARTIAL_COPY_ERRORS = {"PARTICIPANT_ID_MISMATCH", "SIDECAR_WITHOUT_DATAFILE", "EMPTY_FILE"}
_REMEDY = "Mend it, or give --skip-bids-validation."


def run_level(level: str, analyses: Sequence[Settings]) -> int:
    settings = analyses[0]
    protect_inputs(settings)
    with (
        _messages(level, analyses),
        threadpool_limits(1),
        connect(settings.scheduler) if settings.scheduler else nullcontext() as cluster,
    ):
        workers = replace(granted_workers(settings), cluster=cluster)
        code = 0 if settings.reports_only else _compute(level, analyses, workers)
        if not (settings.no_reports or settings.dry_run):
            with _importing():
                from bids_app.workflows.reporting import write_reports

            write_reports(level, analyses, workers)
    return code


def protect_inputs(settings: Settings) -> None:
    given = filter(None, (settings.derivatives, settings.features_dir))
    for root in (settings.bids_dir, *filter(is_foreign_dataset, given)):
        for folder in filter(None, (settings.output_dir, settings.work_dir)):
            require_outside(folder, root)
    if is_foreign_dataset(settings.output_dir):
        raise CannotWriteError(
            f"{settings.output_dir} holds another dataset. Choose an empty folder."
        )


def _compute(level: str, analyses: Sequence[Settings], workers: Workers) -> int:
    """Each level is imported only when it runs, as start-up is much of a small job."""
    settings = analyses[0]
    if level == "group":
        with _importing():
            from bids_app.workflows.group import run_group_level

        return run_group_level(analyses, workers)
    if settings.features_pattern and not settings.apply:
        raise UsageError("--features-pattern names finished features. Run the group level.")
    if not (settings.skip_bids_validation or settings.features_pattern):
        validate_input(settings)
    if settings.apply:
        from bids_app.analyses.apply.participant import apply_to_subjects

        return apply_to_subjects(analyses, workers)
    with _importing():
        from bids_app.workflows.participant import run_participant_level

    return run_participant_level(analyses, workers)


@contextmanager
def _importing() -> Iterator[None]:
    """Keep the garbage collector from sweeping the libraries' objects, now and from now on."""
    n_modules, collecting = len(sys.modules), gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) > n_modules:
            gc.freeze()
        if collecting:
            gc.enable()


def granted_workers(settings: Settings) -> Workers:
    checkpoints = CheckpointFolder((settings.work_dir or settings.output_dir) / ".checkpoints")
    memory = memory_bytes(settings.mem) if settings.mem else _granted_memory()
    return Workers(settings.nprocs or _granted_cpus(), memory, checkpoints=checkpoints)


def _granted_cpus() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([allowed or 1, *cpu_limits(), *_slurm("CPUS_PER_TASK")])


def _granted_memory() -> int:
    limits = memory_limits()
    limits += [2**20 * megabytes for megabytes in _slurm("MEM_PER_NODE")]
    limits += [2**20 * each * n for each in _slurm("MEM_PER_CPU") for n in _slurm("CPUS_ON_NODE")]
    return min([psutil.virtual_memory().available, *limits])


def _slurm(name: str) -> list[int]:
    """A limit that Slurm sets in the environment, if it does."""
    text = os.environ.get(f"SLURM_{name}", "")
    return [int(text)] if text.isdigit() and int(text) else []


class _PlainFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        return prefix + record.getMessage()


@contextmanager
def _messages(level: str, analyses: Sequence[Settings]) -> Iterator[None]:
    """Send the package's messages to standard error and the call's log, while it lasts."""
    screen = logging.StreamHandler(sys.stderr)
    screen.setFormatter(_PlainFormatter())
    handlers = [screen] if analyses[0].dry_run else [screen, CallLog(level, analyses)]
    log.setLevel(logging.DEBUG if analyses[0].verbose else logging.INFO)
    log.handlers += handlers
    try:
        yield
    except ExpectedError as error:
        log.removeHandler(screen)  # The command line prints it.
        if not analyses[0].dry_run:
            log.error(error)
        raise
    finally:
        log.setLevel(logging.NOTSET)
        for handler in handlers:
            log.removeHandler(handler)
            handler.close()


def validate_input(settings: Settings) -> None:
    """Refuse a folder that is no BIDS dataset, and warn of the BIDS validator's errors.

    The validator only advises: old datasets break rules that do not matter here, and DataLad
    checkouts lack most content. The readers refuse whatever would change a result.
    """
    raw = raw_root(settings.bids_dir)
    description = settings.bids_dir / DESCRIPTION
    if not description.exists() and not description.is_symlink():
        raise InvalidBidsError(f"{description} is missing, so this is no BIDS dataset. {_REMEDY}")
    try:
        if description.exists():
            read_json(description)
    except DataError as error:
        raise InvalidBidsError(f"{error} {_REMEDY}") from None

    program = shutil.which(VALIDATOR, path=Path(sys.executable).parent) or shutil.which(VALIDATOR)
    subjects = (settings.participant_label or subjects_in(raw))[:MAX_SUBJECTS]
    files = [path for subject in subjects for path in subject_files(raw, subject)]
    has_raw_bold = any("_bold.nii" in path.name and "desc-" not in path.name for path in files)
    if not (program and has_raw_bold):
        return
    if errors := _validator_errors(program, raw, files, settings.work_dir):
        log.warning(
            f"The BIDS validator has errors for the functional data: "
            f"{join_names(f'{code} ({count})' for code, count in errors.items())}. They do not "
            f"stop this run; for details, run {VALIDATOR} {shlex.quote(str(raw))}."
        )


def _validator_errors(
    program: str, raw: Path, files: list[Path], work_dir: Path | None
) -> Counter[str]:
    """Count the errors in a copy of these files and the top-level ones. Images are left empty."""
    try:
        if work_dir:
            work_dir.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=work_dir) as folder:
            for path in [*raw.glob("*.json"), *raw.glob("*.tsv"), *raw.glob(".bidsignore"), *files]:
                copy = Path(folder, path.relative_to(raw))
                copy.parent.mkdir(parents=True, exist_ok=True)
                if path.name.endswith(".gz") or ".nii" in path.name:
                    copy.touch()
                elif path.is_file():
                    shutil.copyfile(path, copy)
            command = [program, folder, "--json", "--ignoreNiftiHeaders"]
            process = subprocess.run(command, capture_output=True, timeout=MAX_SECONDS, check=False)
        issues = json.loads(process.stdout)["issues"]["issues"]
    except (OSError, ValueError, KeyError, subprocess.TimeoutExpired) as error:
        log.warning(f"The BIDS validator did not finish ({type(error).__name__}); going on.")
        return Counter()
    codes = (issue["code"] for issue in issues if issue["severity"] == "error")
    return Counter(code for code in codes if code not in _PARTIAL_COPY_ERRORS)
