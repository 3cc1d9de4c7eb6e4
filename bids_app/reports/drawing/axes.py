"""Axes of numbers and of categories."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bids_app.core.arrays import Array


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    ticks: Sequence[tuple[float, str]]
    log: bool = False
    grid: bool = True

    def share(self, values: Any) -> Array:
        """Where values lie, from 0 at ``low`` to 1 at ``high``."""
        warp: Any = np.log if self.log else np.asarray
        low, high = warp(self.low), warp(self.high)
        return (warp(np.asarray(values, dtype=float)) - low) / (high - low)


def numbers(title: str, *values: Any, log: bool = False, pad: float = 0.04, count: int = 5) -> Axis:
    """An axis that holds every finite value, with about ``count`` round ticks."""
    every = np.concatenate([np.asarray(part, dtype=float).ravel() for part in values])
    every = every[np.isfinite(every)]
    low, high = (float(every.min()), float(every.max())) if len(every) else (0.0, 1.0)
    if log and low > 0 and high >= 10 * low:
        return _logarithmic(title, low, high, pad)
    if high - low <= 1e-9 * max(abs(low), abs(high)):
        low, high = low - (abs(low) or 1) / 2, high + (abs(high) or 1) / 2
    least = max((high - low) / (count + 1), float(len(every) > 2 and (every % 1 == 0).all()))
    least = min(least, (high - low) / 5) if high - low <= 2 else least
    decade = 10 ** np.floor(np.log10(least))
    step = next(decade * factor for factor in (1, 2, 5, 10) if decade * factor >= least * 0.999)
    low, high = low - pad * (high - low), high + pad * (high - low)
    steps = np.arange(np.ceil(low / step - 1e-9), np.floor(high / step + 1e-9) + 1) + 0.0
    return Axis(title, low, high, [(k * step, f"{k * step:,.6g}") for k in steps])


def _logarithmic(title: str, low: float, high: float, pad: float) -> Axis:
    reach = (high / low) ** pad
    low, high = low / reach, high * reach
    decades = 10.0 ** np.arange(np.floor(np.log10(low)), np.ceil(np.log10(high)) + 1)
    places = np.outer(decades, (1, 3) if high / low < 1500 else (1,)).ravel()
    ticks = [(place, f"{place:,.6g}") for place in places if low <= place <= high]
    return Axis(title, low, high, ticks, log=True)


def categories(names: Iterable[object], title: str = "", downward: bool = False) -> Axis:
    """An axis with the names at 0, 1, 2 and so on."""
    ticks = [(float(place), str(name)) for place, name in enumerate(names)]
    low, high = -0.5, max(len(ticks), 1) - 0.5
    return Axis(title, *((high, low) if downward else (low, high)), ticks, grid=False)
