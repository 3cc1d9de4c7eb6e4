"""Simulated events and head motion."""

import numpy as np
import pandas as pd

from bids_app.core.arrays import Array
from bids_app.inputs.confounds import HEAD_RADIUS_MM, MOTION


def autocorrelated(shape: tuple[int, ...], rho: float, rng: np.random.Generator) -> Array:
    """AR(1) noise of unit variance along the first axis, float32."""
    noise = rng.standard_normal(shape, dtype=np.float32)
    noise[1:] *= np.float32(np.sqrt(1 - rho**2))
    for step in range(1, len(noise)):
        noise[step] += np.float32(rho) * noise[step - 1]
    return noise


def stop_signal_events(seconds: float, rng: np.random.Generator) -> pd.DataFrame:
    """A race between going and stopping, with the delay tracking a stop rate of one half."""
    go_time, stop_time = rng.normal(0.5, 0.04), rng.normal(0.22, 0.03)
    rows, onset, delay, slowing = [], 4.0, 0.25, 0.0
    while onset < seconds - 10:
        reaction = max(0.15, rng.normal(go_time + slowing, 0.08))
        kind, shown_delay, slowing = "go", np.nan, 0.0
        if rng.random() < 0.28:
            stopped, shown_delay = delay + stop_time < reaction, delay
            kind = "successful stop" if stopped else "failed stop"
            reaction, slowing = (np.nan, 0.0) if stopped else (reaction, 0.05)
            delay = max(0.0, delay + (0.05 if stopped else -0.05))
        rows.append((onset, 1.0, kind, reaction, shown_delay))
        onset += 2.0 + min(rng.exponential(1.5), 8.0)
    names = ["onset", "duration", "trial_type", "response_time", "stop_signal_delay"]
    return pd.DataFrame(rows, columns=names).round(3)


def confounds(n_volumes: int, mean_fd: float, rng: np.random.Generator) -> pd.DataFrame:
    """A confounds table with this mean framewise displacement (mm) and one non-steady volume."""
    steps = rng.standard_t(3, (n_volumes, 6))
    steps *= mean_fd / np.abs(steps[1:]).sum(axis=1).mean()
    table = pd.DataFrame(steps.cumsum(axis=0) / np.repeat([1, HEAD_RADIUS_MM], 3), columns=MOTION)
    table["framewise_displacement"] = [np.nan, *np.abs(steps[1:]).sum(axis=1)]
    table["csf"] = 1000 + 5 * autocorrelated((n_volumes,), 0.1, rng)
    table["white_matter"] = 650 + autocorrelated((n_volumes,), 0.5, rng)
    table["non_steady_state_outlier00"] = (np.arange(n_volumes) == 0).astype(int)
    return table
