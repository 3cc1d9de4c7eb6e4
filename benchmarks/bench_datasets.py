"""Finding one subject in a large dataset, trial maps and CIFTI, beside pybids and nilearn."""

import io
import re
from collections.abc import Iterator
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from bids import BIDSLayout, BIDSLayoutIndexer
from nibabel import cifti2
from nilearn.glm import compute_contrast
from nilearn.glm.first_level import FirstLevelModel, run_glm

from benchmarks.harness import Bench, Row
from bids_app.cli import main
from bids_app.inputs.discovery import find_runs
from bids_app.settings.model import Settings
from bids_app.simulate.cohort import Simulation, write_cohort

QUIET = ["--nprocs", "1", "--no-reports", "--skip-bids-validation"]
SPACE = "space-MNI152NLin2009cAsym"


def run(bench: Bench) -> Iterator[Row]:
    yield _discovery(bench, 200 if bench.quick else 2000)
    yield _trials(bench, *((8, 8) if bench.quick else (4, 30)))
    yield _cifti(bench, 120 if bench.quick else 400)


def _one(folder: Path, pattern: str) -> Path:
    return next(folder.rglob(pattern))


def _extract(root: Path, out: Path, options: list[str]) -> None:
    """The command, in this process as the peers are, so that neither pays for imports."""
    with redirect_stdout(io.StringIO()), redirect_stderr(said := io.StringIO()):
        code = main([root, out, "participant", *options, *QUIET])
    if code:
        raise RuntimeError(said.getvalue())


def _discovery(bench: Bench, n_subjects: int) -> Row:
    root = bench.scratch / "large"
    derived = root / "derivatives/fmriprep"
    endings = [f"{SPACE}_desc-preproc_bold{end}" for end in (".nii.gz", ".json")]
    endings += [f"{SPACE}_desc-brain_mask.nii.gz", "desc-confounds_timeseries.tsv"]
    for number in range(n_subjects):
        for dataset, own in ((root, ["events.tsv"]), (derived, endings)):
            (folder := dataset / f"sub-{number}/func").mkdir(parents=True)
            for name in (f"sub-{number}_task-a_run-{r}_{end}" for r in (1, 2) for end in own):
                (folder / name).touch()

    def with_pybids() -> list[str]:
        indexer = BIDSLayoutIndexer(False, [re.compile(r"^/sub-(?!7(/|$))")], index_metadata=False)
        layout = BIDSLayout(derived, False, config=["bids", "derivatives"], indexer=indexer)
        return layout.get("filename", subject="7", suffix="bold", extension=".nii.gz")

    settings = Settings(bids_dir=root, output_dir=bench.scratch / "out", participant_label=["7"])
    ours, theirs = bench.call(lambda: find_runs(settings), 3), bench.call(with_pybids, 2)
    same = [str(one.bold) for one in ours.result] == theirs.result
    size = f"1 of {n_subjects} subjects"
    return Row("find runs", size, ours, "pybids, that subject only", theirs, "same files", same)


def _trials(bench: Bench, voxel_mm: float, n_trials: int) -> Row:
    root, out = bench.scratch / "trials", bench.scratch / "trial-maps"
    kinds = np.resize(["a", "b", "b", "a", "b", "a"], n_trials)
    events = pd.DataFrame(
        {"onset": 8.0 + 9 * np.arange(n_trials), "duration": 2, "trial_type": kinds}
    )
    write_cohort(root, Simulation(n_subjects=1, voxel_mm=voxel_mm, n_volumes=150, events=[events]))
    options = ["--trial-maps", "separate", "--denoise", "motion", "--smoothing-fwhm", "0"]
    ours = bench.call(lambda: _extract(root, out, options))

    def with_nilearn() -> np.ndarray:
        bold, mask = nib.load(_one(root, "*bold.nii.gz")), _one(root, "*mask.nii.gz")
        bold = nib.Nifti1Image(bold.get_fdata(dtype=np.float32), bold.affine)
        confounds = pd.read_table(_one(root, "*timeseries.tsv")).filter(regex="trans|rot|steady")
        model = FirstLevelModel(
            2, hrf_model="spm", high_pass=1 / 128, noise_model="ols", mask_img=mask
        )
        maps = []
        for trial in events.index:
            model.fit(
                bold,
                events.assign(trial_type=np.where(events.index == trial, "t", kinds)),
                confounds,
            )
            maps.append(model.compute_contrast("t", output_type="effect_size").get_fdata())
        return np.stack(maps, axis=-1)

    theirs, mine = (
        bench.call(with_nilearn),
        nib.load(_one(out, "*trials_statmap.nii.gz")).get_fdata(),
    )
    r = np.corrcoef(mine[mine != 0], theirs.result[mine != 0])[0, 1]
    size = f"{n_trials} trials, {voxel_mm:g} mm"
    return Row("trial maps", size, ours, "nilearn", theirs, f"maps r = {r:.4f}", r > 0.99)


def _cifti(bench: Bench, n_volumes: int) -> Row:
    root, out = bench.scratch / "cifti", bench.scratch / "cifti-maps"
    write_cohort(root, Simulation(n_subjects=1, voxel_mm=16, n_volumes=n_volumes))
    volume = _one(root, "*bold.nii.gz")
    path = volume.with_name("sub-01_task-stopsignal_space-fsLR_den-91k_bold.dtseries.nii")
    sides = (
        cifti2.BrainModelAxis.from_surface(np.arange(45641), 45641, f"cortex_{side}")
        for side in ("left", "right")
    )
    models = next(sides) + next(sides)
    series = np.random.default_rng(0).normal(800, 8, (n_volumes, len(models))).astype(np.float32)
    image = cifti2.Cifti2Image(series, (cifti2.SeriesAxis(0, 2, n_volumes), models))
    image.nifti_header.set_intent("ConnDenseSeries")
    image.to_filename(path)
    options = ["--features", "glm", "--space", "fsLR"]
    ours = bench.call(lambda: _extract(root, out, options))

    def with_nilearn() -> np.ndarray:
        source, design = nib.load(path), pd.read_table(_one(out, "*design.tsv"))
        values, axes = source.get_fdata(), (cifti2.ScalarAxis(["map"]), source.header.get_axis(1))
        fit = run_glm(100 * (values / values.mean(axis=0) - 1), design.to_numpy())
        for name in ("failedStop", "successfulStop", "go"):
            result = compute_contrast(*fit, (design.columns == name).astype(float))
            for stat in (result.effect_size, result.effect_variance, result.stat):
                cifti2.Cifti2Image(stat().reshape(1, -1), axes).to_filename(
                    out / "peer.dscalar.nii"
                )
        return result.effect_size().ravel()

    theirs = bench.call(with_nilearn)
    mine = nib.load(_one(out, "*-go_stat-effect*.nii")).get_fdata()[0]
    r, size = np.corrcoef(mine, theirs.result)[0, 1], f"91,282 x {n_volumes}"
    return Row(
        "CIFTI glm", size, ours, "nibabel and nilearn", theirs, f"maps r = {r:.4f}", r > 0.99
    )
