"""Timing a function or a command, and the rows of the table."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
from isal import igzip

HEADER = (
    "| Step | Input | Ours | Peer | Peer's | Times faster | Floor | Agreement |\n"
    "|---|---|---|---|---|---|---|---|"
)
DATA_VARIABLE = "FMRIPREDICT_TEST_DATA"


@dataclass(frozen=True)
class Timing:
    """Seconds, peak megabytes (of a command's processes together), and a function's result."""

    seconds: float
    megabytes: float | None = None
    result: Any = None

    def __str__(self) -> str:
        time = f"{self.seconds:.3g} s" if self.seconds >= 1 else f"{self.seconds * 1e3:.3g} ms"
        return time + (f", {self.megabytes:.0f} MB" if self.megabytes else "")


@dataclass(frozen=True)
class Row:
    """``agreement`` says in a few words how close the answers were, and ``agrees`` if enough."""

    step: str
    input: str
    ours: Timing
    peer: str = ""
    theirs: Timing | None = None
    agreement: str = ""
    agrees: bool = True
    floor: Timing | None = None

    def __str__(self) -> str:
        ratio = f"{self.theirs.seconds / self.ours.seconds:.1f}" if self.theirs else ""
        verdict = self.agreement if self.agrees else f"DISAGREES: {self.agreement}"
        cells = (
            self.step,
            self.input,
            self.ours,
            self.peer,
            self.theirs,
            ratio,
            self.floor,
            verdict,
        )
        return "| " + " | ".join(str(cell or "") for cell in cells) + " |"


@dataclass(frozen=True)
class Bench:
    """A scratch folder that is removed afterwards, and the clock."""

    scratch: Path
    quick: bool = False
    cpu_time: bool = False

    @property
    def data(self) -> Path | None:
        """The folder of public datasets, if there is one."""
        return Path(os.environ[DATA_VARIABLE]) if os.environ.get(DATA_VARIABLE) else None

    def call(self, function: Callable[[], Any], repeats: int = 1) -> Timing:
        """The fastest of several calls in this process."""
        clock, best, result = time.process_time if self.cpu_time else time.perf_counter, [], None
        for _ in range(repeats):
            started = clock()
            result = function()
            best.append(clock() - started)
        return Timing(min(best), result=result)

    def module(self, name: str, *arguments: object) -> Timing:
        """A whole Python process, start-up and imports included."""
        started, peak = time.perf_counter(), 0
        with (self.scratch / "output.txt").open("w+") as output:
            command = [sys.executable, "-m", name, *map(str, arguments)]
            process = subprocess.Popen(command, stdout=output, stderr=output)
            while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
                peak = max(peak, _peak_kilobytes(process.pid))
                time.sleep(min(0.5, 0.01 + (time.perf_counter() - started) / 200))
            wall, (_, process.returncode, usage) = time.perf_counter() - started, ended
            output.seek(0)
            text = output.read()
        if process.returncode:
            raise RuntimeError(f"{' '.join(command)} failed:\n{text}")
        seconds = usage.ru_utime + usage.ru_stime if self.cpu_time else wall
        return Timing(seconds, peak / 1024, text)

    def command(self, *arguments: object, nprocs: int = 1) -> Timing:
        return self.module("bids_app", *arguments, "--nprocs", nprocs)

    def inflation(self, paths: Iterable[Path]) -> Timing:
        """The floor of anything that reads these files: decompressing them, and no more."""

        def inflate() -> None:
            buffer = bytearray(2**20)
            for path in paths:
                with igzip.open(path) as stream:
                    while stream.readinto(buffer):
                        pass

        return self.call(inflate)


def _peak_kilobytes(pid: int) -> int:
    """One process's high-water mark; or of several, their present sum, shared pages counted once.

    ``ru_maxrss`` would not do: it starts from this process's own.
    """
    try:
        children = [child.pid for child in psutil.Process(pid).children()]
        file, field = ("smaps_rollup", "Pss:") if children else ("status", "VmHWM:")
        texts = [Path(f"/proc/{one}/{file}").read_text() for one in (pid, *children)]
    except (OSError, psutil.Error):
        return 0
    return sum(int(text.split(field)[1].split()[0]) for text in texts if field in text)
