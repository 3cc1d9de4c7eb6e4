"""ComBat beside neuroCombat, and what the audit and applying a model cost."""

import contextlib
import io
from collections.abc import Iterator

import numpy as np
import pandas as pd

from benchmarks.harness import Bench, Row
from bids_app.core.columns import Named
from bids_app.core.samples import Block, Target
from bids_app.features.combat import Combat
from bids_app.simulate.cohort import Simulation, write_cohort
from bids_app.validation.confounding import PERMUTATIONS, partial_confounder_p


def run(bench: Bench) -> Iterator[Row]:
    for n, width in [(60, 5_000)] + [(400, 70_000)] * (not bench.quick):
        yield _combat(bench, n, width)
    for n in [200] + [2000] * (not bench.quick):
        yield _partial_test(bench, n)
    yield _apply(bench)


def _combat(bench: Bench, n: int, width: int) -> Row:
    from neuroCombat import neuroCombat

    rng, site = np.random.default_rng(0), np.arange(n) % 4
    table = {"unit": np.arange(n), "site": site.astype(str), "covariate:age": rng.normal(size=n)}
    x = rng.normal(size=(n, width)) * rng.uniform(0.7, 1.4, (4, width))[site]
    x = (x + rng.normal(size=(4, width))[site]).astype(np.float32)
    block = Block("glm", x, Named(("",) * width))
    ours = bench.call(lambda: Combat().transform(Combat().fit(block, table), block, table), 2)
    with contextlib.redirect_stdout(io.StringIO()):
        theirs = bench.call(
            lambda: neuroCombat(x.T, pd.DataFrame(table), "site", continuous_cols=["covariate:age"])
        )
    gap = np.abs(ours.result.values - theirs.result["data"].T).max()
    size, agreement = f"simulated, {n} x {width:,}, 4 sites", f"largest difference {gap:.0e}"
    return Row("ComBat", size, ours, "neuroCombat", theirs, agreement, gap < 1e-3)


def _partial_test(bench: Bench, n: int) -> Row:
    rng = np.random.default_rng(0)
    target, confounder, noise = rng.normal(size=(3, n))
    scores = (target + confounder + noise)[:, None]
    ours = bench.call(lambda: partial_confounder_p(Target("y"), target, scores, confounder, rng))
    step = f"partial confounder test of a number, {PERMUTATIONS} copies"
    found = f"planted path: p = {ours.result:.3f}"
    return Row(step, f"simulated, {n} subjects", ours, agreement=found, agrees=ours.result < 0.01)


def _apply(bench: Bench) -> Row:
    bids_dir, out, new = (bench.scratch / name for name in ("bids", "out", "new"))
    voxel_mm, quiet = 12 if bench.quick else 4, ("--no-reports", "--skip-bids-validation")
    write_cohort(bids_dir, Simulation(n_subjects=10, voxel_mm=voxel_mm, effect=3.0))
    bench.command(bids_dir, out, "participant", "--features", "glm", *quiet)
    bench.command(bids_dir, out, "group", "--name", "m", "--test-set", "pair=1", *quiet)
    one = ("--apply", out / "group/m/model", "--participant-label", "01", *quiet)
    ours = bench.command(bids_dir, new, "participant", *one)
    expected = pd.read_table(out / "group/m/desc-m_predictions.tsv").query("split == 'test'")
    found = pd.read_table(new / "sub-01/func/sub-01_desc-m_predictions.tsv")
    gap = abs(found["score"].item() - expected["score"].iloc[0])
    return Row(
        "participant --apply, BOLD to prediction",
        f"simulated, 1 subject, {voxel_mm} mm",
        ours,
        agreement=f"differs from --test-set by {gap:.0e}",
        agrees=gap < 1e-4,
        floor=bench.inflation(bids_dir.glob("derivatives/*/sub-01/func/*bold.nii.gz")),
    )
