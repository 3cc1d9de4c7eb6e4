"""Simulated BOLD series, and their files."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd
from isal import igzip

from bids_app.core.arrays import Array
from bids_app.core.columns import Voxels
from bids_app.simulate.behaviour import autocorrelated
from bids_app.simulate.brain import Brain

NOISE_RHO = 0.3


def percent_signal(
    brain: Brain,
    courses: Mapping[str, Array],
    confounds: pd.DataFrame,
    noise: float,
    rng: np.random.Generator,
) -> Array:
    """``(volumes, voxels)`` in percent: each network's course, artifacts that follow motion and
    the CSF signal, a drift, and AR(1) noise. Its deviation is ``noise`` in a 3 mm voxel, and less
    in a larger one, which averages over more tissue."""

    def standard(name: str) -> Array:
        values = confounds[name].to_numpy(float) if name in confounds else np.zeros(len(confounds))
        values = np.nan_to_num(values - np.nansum(values) / max(np.isfinite(values).sum(), 1))
        return values / (values.std() or 1.0)

    maps = [brain.networks[name] for name in courses]
    maps += [brain.artifacts["rim"], brain.artifacts["ventricles"], np.ones(len(brain.voxels))]
    drift = rng.normal(0, 0.3) * np.linspace(-1, 1, len(confounds))
    signals = [*courses.values(), 1.5 * standard("trans_y"), 2.0 * standard("csf"), drift]
    series = autocorrelated((len(confounds), len(brain.voxels)), NOISE_RHO, rng)
    series *= np.float32(noise * min(1.0, 3 / brain.voxels.grid.spacing[0]) ** 1.5)
    series += np.column_stack(signals).astype(np.float32) @ np.array(maps, dtype=np.float32)
    return series


def write_bold(
    path: Path, brain: Brain, percent: Array, repetition_time: float, dtype: str = "int16"
) -> None:
    """Write series in percent as a 4-D image, with noise around the brain as scanners leave it."""
    grid, index = brain.voxels.grid, brain.voxels.index
    header = _header(grid.affine, (*grid.shape, len(percent)), dtype)
    header.set_zooms((*grid.spacing, repetition_time))
    step = 0.1 if dtype == "int16" else 1.0
    header.set_slope_inter(step, 0)
    background = np.random.default_rng(0).normal(30, 3, 2 * grid.size).astype(np.float32)
    mean = brain.intensity[index]
    with _open(path, header) as stream:
        for number, row in enumerate(percent):
            volume = background[(7919 * number) % grid.size :][: grid.size].copy()
            volume[index] = mean * (1 + row / 100)
            stream.write(
                (np.rint(volume / step) if dtype == "int16" else volume).astype(dtype).data
            )


def write_mask(path: Path, voxels: Voxels) -> None:
    with _open(path, _header(voxels.grid.affine, voxels.grid.shape, "uint8")) as stream:
        stream.write(voxels.spread(np.ones(len(voxels), np.uint8)).data)


def _header(affine: Array, shape: tuple[int, ...], dtype: str) -> Any:
    header = nib.Nifti1Header()
    header.set_data_shape(shape)
    header.set_data_dtype(dtype)
    header.set_sform(affine, code="mni")
    header.set_qform(affine, code="mni")
    header.set_xyzt_units("mm", "sec")
    return header


def _open(path: Path, header: Any) -> Any:
    path.parent.mkdir(parents=True, exist_ok=True)
    stream = igzip.open(path, "wb", compresslevel=1)
    header.write_to(stream)
    return stream
