"""Start-up: the help, and a one-subject job in a small and in a large dataset."""

from collections.abc import Iterator

from benchmarks.harness import Bench, Row, Timing
from bids_app.simulate.cohort import Simulation, write_cohort


def run(bench: Bench) -> Iterator[Row]:
    def fastest(*arguments: object) -> Timing:
        return min(
            (bench.module("bids_app", *arguments) for _ in range(3)), key=lambda t: t.seconds
        )

    for flag in ("--help", "--version"):
        yield Row(f"`{flag}`", "", fastest(flag))
    bids_dir = bench.scratch / "bids"
    write_cohort(bids_dir, Simulation(n_subjects=2, voxel_mm=10))
    own = [path.relative_to(bids_dir) for path in bids_dir.rglob("sub-01_*")]
    for n in (2, 2000):
        for number in range(3, n + 1):
            for path in own:
                other = bids_dir / str(path).replace("sub-01", f"sub-{number:04}")
                other.parent.mkdir(parents=True, exist_ok=True)
                other.touch()
        call = (bids_dir, bench.scratch / "out", "participant", "--participant-label", "01")
        yield Row(
            "one subject, `--dry-run`", f"a dataset of {n:,} subjects", fastest(*call, "--dry-run")
        )
