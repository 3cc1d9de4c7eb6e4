"""Ridge on any subset of one fold's training rows, from the whole fold's Gram matrices."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from bids_app.core.arrays import Array, softmax
from bids_app.core.learning import Learner, Prediction, SharedFit, SubsetFit
from bids_app.core.samples import Target, rows_by_unit
from bids_app.models.calibration import fit_calibration_slope
from bids_app.models.ridge.solver import Downdate, Spectrum, System, solve, unit_blocks

#: With a larger share of the rows left out, a new eigendecomposition is quicker than a downdate.
MOST_DOWNDATED = 0.35
#: A downdate loses its precision where a unit's leverage on the covariates is this close to 1.
LEAST_FREEDOM = 1e-4


@dataclass(frozen=True)
class RidgeFold(SharedFit):
    """What every subset of a fold shares.

    Attributes
    ----------
    kernels : array of shape (parts, test + train, train)
        What scores the rows.
    grams : array of shape (parts, train, train)
        What the training rows are fitted with.
    design : array of shape (test + train, k)
        The covariates that were regressed out, scaled to unit length in the training rows.
    units : array of shape (train,)
    mixes, spectra : sequences of one length
        Each weighting of the kernel's parts, and the spectrum of its Gram matrix.
    """

    kernels: Array
    grams: Array
    design: Array
    units: Array
    mixes: Array
    spectra: Sequence[Spectrum]

    @property
    def size(self) -> int:
        vectors = sum(spectrum.vectors.size for spectrum in self.spectra)
        return self.kernels.size + self.grams.size + vectors

    def on_subsets(self, subsets: Iterable[tuple[Array, Array]]) -> Iterator[SubsetFit]:
        # These are large, so they are not kept with the fold.
        inverses = cache(lambda: [spectrum.inverses() for spectrum in self.spectra])
        n_test = self.kernels.shape[1] - len(self.units)
        unrelated = len(np.unique(self.units)) == len(self.units)
        for train, test in subsets:
            # This runs for every target in every fold, so the usual case is not searched for.
            groups = (
                [np.arange(len(train))[:, None]] if unrelated else rows_by_unit(self.units[train])
            )
            scored = np.concatenate([test, n_test + train])
            if len(train) == len(self.units):
                yield _Subset(self, self.spectra, groups, train, scored, None)
                continue
            removed, coordinates = _removed_on(self.design[scored], len(train))
            systems: list[System]
            if self._can_downdate(removed, groups):
                out = np.delete(np.arange(len(self.units)), train)
                systems = [
                    Downdate(inverse, spectrum.scale, train, out, removed)
                    for inverse, spectrum in zip(inverses(), self.spectra, strict=True)
                ]
            else:
                grams = np.tensordot(self.mixes, self.grams[:, train][:, :, train], 1)
                systems = [
                    replace(Spectrum.of(gram, removed), scale=spectrum.scale)
                    for gram, spectrum in zip(grams, self.spectra, strict=True)
                ]
            yield _Subset(self, systems, groups, train, scored, coordinates)

    def _can_downdate(self, removed: Array, groups: Sequence[Array]) -> bool:
        """Not if the subset lacks a category of a covariate, or has it in one unit only."""
        (n, rank), whole = removed.shape, self.spectra[0].removed
        if n < (1 - MOST_DOWNDATED) * len(whole) or rank < whole.shape[1]:
            return False
        leverages = unit_blocks(removed, removed, groups) if rank > 1 else []
        return all(np.linalg.eigvalsh(block).max() < 1 - LEAST_FREEDOM for block in leverages)


def _removed_on(design: Array, n_train: int) -> tuple[Array, Array]:
    """An orthonormal basis of the mean and ``design`` ``(rows, k)`` in its last ``n_train`` rows,
    and every row's coordinates in it."""
    coordinates = np.full((len(design), 1), n_train**-0.5)
    if design.size:
        centred = design - design[-n_train:].mean(axis=0)
        _, lengths, directions = np.linalg.svd(centred[-n_train:], full_matrices=False)
        used = lengths > 1e-8
        coordinates = np.hstack([coordinates, centred @ directions[used].T / lengths[used]])
    return coordinates[-n_train:], coordinates


@dataclass(frozen=True)
class _Subset(SubsetFit):
    """``train`` and ``scored`` index the fold's kernels. ``coordinates`` are those of
    ``_removed_on``, or None if no training row is left out."""

    fold: RidgeFold
    systems: Sequence[System]
    groups: Sequence[Array]
    train: Array
    scored: Array
    coordinates: Array | None

    def _fit(self, target: Target, labels: Array) -> tuple[Array, Array]:
        """The scores ``(L, scored, K)``, and the training rows' held-out ones."""
        solution = solve(self.systems, self.fold.mixes, self.groups, target, labels)
        # Padding the coefficients spares a copy of the kernels.
        dual = np.zeros((len(labels), len(self.fold.units), solution.dual.shape[2]))
        dual[:, self.train] = solution.dual
        padded = replace(solution, dual=dual)
        scores = padded.deviations(self.fold.kernels)[:, self.scored]
        if self.coordinates is not None:
            # As if the features had been centred and adjusted on this subset.
            slopes = self.systems[0].removed.T @ padded.deviations(self.fold.grams)[:, self.train]
            scores -= self.coordinates @ slopes
        return scores + solution.intercept, solution.held_out

    def predict(self, learner: Learner, labels: Array) -> tuple[Prediction, Array | None]:
        (scores,), (held_out,) = self._fit(learner.target, labels[None])
        of_test, of_train = scores[: -len(self.train)], scores[-len(self.train) :]
        if learner.target.numeric:
            return Prediction(of_test), of_train
        return Prediction(of_test, softmax(fit_calibration_slope(held_out, labels) * of_test)), None

    def score(self, learner: Learner, permuted_labels: Array) -> Array:
        scores = self._fit(learner.target, permuted_labels)[0]
        return scores if learner.target.numeric else scores[:, : -len(self.train)]
