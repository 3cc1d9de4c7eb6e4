"""Stretches of a run that are cleaned on their own, and single-trial amplitudes within them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bids_app.core.arrays import Array
from bids_app.features.design import Design

#: A trial belongs to the segment that kept over this share of its response's energy.
MIN_SHARE_SEEN = 0.5


@dataclass(frozen=True, eq=False)
class Segment:
    """A ``span`` of a run's volumes, with the nuisance ``design`` of that span alone."""

    span: slice
    design: Design

    @classmethod
    def of(
        cls, span: slice, nuisance: Mapping[str, Array], drifts: Mapping[str, Array], kept: Array
    ) -> "Segment":
        """``nuisance`` and ``kept`` cover the run, and ``drifts`` the span."""
        own = {name: values[span] for name, values in nuisance.items()}
        return cls(span, Design({}, {**own, **drifts}, kept[span]))

    @cached_property
    def volumes(self) -> Array:
        """The numbers, within the run, of the volumes that it keeps."""
        return self.span.start + np.flatnonzero(self.design.kept)

    def clean(self, series: Array) -> Array:
        """From a run's ``(volumes, n)`` to the residuals of the kept volumes."""
        left = self.design.residuals(series[self.span])
        return left if self.design.kept.all() else left[self.design.kept]

    def trial_estimator(self, responses: Array, energies: Array) -> tuple[Array, Array]:
        """The trials that it holds, and the matrix from its cleaned volumes to their amplitudes.

        ``responses`` ``(volumes, events)`` start with the trials, whose ``energies`` are their
        sums of squares had all been scanned. Every event has its own least-squares regressor.
        """
        seen = (responses[self.volumes] ** 2).sum(axis=0)
        trials = np.flatnonzero(seen[: len(energies)] > MIN_SHARE_SEEN * energies)
        modelled = np.union1d(trials, np.flatnonzero(seen > 1e-4 * seen.max(initial=0)))
        inverse = np.linalg.pinv(self.clean(responses[:, modelled]), rcond=1e-6)
        return trials, inverse[np.searchsorted(modelled, trials)]
