"""Small simulated datasets whose voxels follow given time courses."""

import json

import nibabel as nib
import numpy as np
import pandas as pd
from scipy.signal import fftconvolve, lfilter
from scipy.stats import gamma

TR = 2.0
SHAPE = (10, 10, 6)
N_VOXELS = int(np.prod(SHAPE))
RATE = 10  # Hz, of every time course here.


def smooth_noise(shape, rho, rng):
    return lfilter([np.sqrt(1 - rho**2)], [1, -rho], rng.normal(size=shape), axis=0)


def boxcars(onsets, durations, heights, n_volumes):
    times = np.arange(n_volumes * TR * RATE)[:, None] / RATE
    on = (times >= np.asarray(onsets)) & (times < np.asarray(onsets + durations))
    return (on * np.asarray(heights)).sum(axis=1)


def response(course):
    """A time course convolved with SPM's response, at each volume."""
    times = np.arange(32 * RATE) / RATE
    kernel = gamma.pdf(times, 6) - gamma.pdf(times, 16) / 6
    return fftconvolve(course, kernel / kernel.sum())[: len(course) : int(TR * RATE)]


def write_run(root, run, percent, events=None, recording=None, subject="01"):
    """Write ``percent`` ``(volumes, N_VOXELS)``, a table of events, and columns of a recording."""
    name = f"sub-{subject}_task-t_run-{run}"
    raw, derived = (top / f"sub-{subject}/func" for top in (root, root / "derivatives/fmriprep"))
    for folder in (raw, derived):
        folder.mkdir(parents=True, exist_ok=True)
        description = {"Name": "Simulated", "BIDSVersion": "1.9.0"}
        (folder.parents[1] / "dataset_description.json").write_text(json.dumps(description))
    stem, affine = derived / f"{name}_space-MNI152NLin2009cAsym", np.diag([3.0, 3, 3, 1])
    image = (1000 + 10 * percent).T.reshape(*SHAPE, -1, order="F").astype(np.float32)
    nib.Nifti1Image(image, affine).to_filename(f"{stem}_desc-preproc_bold.nii")
    nib.Nifti1Image(np.ones(SHAPE, np.uint8), affine).to_filename(f"{stem}_desc-brain_mask.nii")
    timing = json.dumps({"RepetitionTime": TR, "StartTime": 0})
    stem.with_name(f"{stem.name}_desc-preproc_bold.json").write_text(timing)
    if events is not None:
        table = pd.DataFrame(events)
        table.to_csv(raw / f"{name}_events.tsv", sep="\t", index=False, na_rep="n/a")
    if recording is not None:
        table = pd.DataFrame(recording)
        path = raw / f"{name}_stim.tsv.gz"
        table.to_csv(path, sep="\t", index=False, header=False, na_rep="n/a")
        about = {"SamplingFrequency": RATE, "StartTime": 0, "Columns": list(table)}
        (root / "task-t_stim.json").write_text(json.dumps(about))


def pattern(size, rng, start=0):
    """Weights of both signs on ``size`` neighbouring voxels."""
    weights = np.zeros(N_VOXELS)
    weights[start : start + size] = rng.choice([-1.0, 1.0], size)
    return weights


def write_recorded(root, weights, rng, runs=3, n_volumes=100, subject="01"):
    """Runs whose voxels follow the recording ``state``; ``other`` is unrelated to them."""
    for run in range(1, runs + 1):
        state, other = smooth_noise((int(n_volumes * TR * RATE), 2), 0.98, rng).T
        percent = np.outer(response(state), weights) + smooth_noise((n_volumes, N_VOXELS), 0.4, rng)
        write_run(root, run, percent, None, {"state": state, "other": other}, subject)
