"""Run the benchmarks and print one table. Each module ``bench_*.py`` has a ``run(bench)``."""

import argparse
import os
import sys
import tempfile
from importlib import import_module
from pathlib import Path

# One thread, the processor's own BLAS kernels, and compiled bytecode, for us and the peers alike.
os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1", NUMBA_NUM_THREADS="1")
for variable in ("PYTHONDONTWRITEBYTECODE", "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(variable, None)
sys.dont_write_bytecode = False


def main() -> int:
    from benchmarks.harness import HEADER, Bench

    names = sorted(p.stem.removeprefix("bench_") for p in Path(__file__).parent.glob("bench_*.py"))
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"Any of: {', '.join(names)}.")
    parser.add_argument("--quick", action="store_true", help="Small inputs only.")
    parser.add_argument("--cpu-time", action="store_true", help="On a busy machine: time the CPU.")
    arguments = parser.parse_args()
    print(HEADER)
    agreed = True
    for name in arguments.names or names:
        with tempfile.TemporaryDirectory(prefix="fmripredict-benchmark-") as scratch:
            bench = Bench(Path(scratch), arguments.quick, arguments.cpu_time)
            for row in import_module(f"benchmarks.bench_{name}").run(bench):
                print(row, flush=True)
                agreed &= row.agrees
    return 0 if agreed else 1


sys.exit(main())
