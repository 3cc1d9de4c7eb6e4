"""Ridge regression and classification, and least squares, as learners."""

from collections.abc import Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from bids_app.core.arrays import Array, encode_labels, inner_products
from bids_app.core.columns import Voxels
from bids_app.core.findings import Findings, MetricsSection
from bids_app.core.learning import Fitted, LinearLearner, SharedFit, Step
from bids_app.core.samples import OWN_UNITS, RANK_TOLERANCE, Block, Samples, rows_by_unit
from bids_app.models.calibration import fit_calibration_slope
from bids_app.models.covariates import removed_basis, removed_design
from bids_app.models.ridge.kernel import Kernel, sufficient_precision
from bids_app.models.ridge.scaling import ScaleVoxels
from bids_app.models.ridge.solver import RidgeSolution, Spectra, Spectrum, solve
from bids_app.models.thresholds import fit_thresholds

#: A fold is fitted to its observed labels and then to their permutations, on the same spectra.
_PREPARED: WeakKeyDictionary[Samples, dict[bool, tuple[Kernel, list[Spectrum]]]] = (
    WeakKeyDictionary()
)


def _spectra(train: Samples, kernel: Kernel, grams: Array) -> list[Spectrum]:
    """One for each of the kernel's ``mixes``."""
    removed = removed_basis(train)
    return [Spectrum.of(gram, removed) for gram in np.tensordot(kernel.mixes, grams, 1)]


@dataclass(frozen=True)
class Ridge(LinearLearner):
    """Ridge regression or classification. The penalty, the mix of the kernel's parts, the class
    boundary, the size of predictions and the probabilities all come from leave-one-unit-out
    scores."""

    plain_ridge: bool = False

    predicts_numbers = True
    rotation_invariant = True
    closed_form = True
    calibrated = True

    def preparation(self, block: Block) -> Sequence[Step]:
        is_scaled = isinstance(block.columns, Voxels) and not self.plain_ridge
        return [ScaleVoxels()] if is_scaled else []

    def _solve(self, train: Samples, permuted_labels: Array) -> tuple[Kernel, RidgeSolution]:
        known = _PREPARED.setdefault(train, {})
        if self.plain_ridge not in known:
            kernel, grams = Kernel.fit(train, self.plain_ridge)
            known[self.plain_ridge] = kernel, _spectra(train, kernel, grams)
        kernel, spectra = known[self.plain_ridge]
        groups = rows_by_unit(train.table["unit"])
        return kernel, solve(spectra, kernel.mixes, groups, self.target, permuted_labels)

    def fit(self, train: Samples, labels: Array) -> Fitted:
        kernel, solution = self._solve(train, labels[None])
        weights = kernel.weights(train, solution.dual[0], solution.mix[0])
        arrays = {"weights": weights, "intercept": solution.intercept[0, 0]}
        if not self.target.numeric:
            arrays["slope"] = np.array(fit_calibration_slope(solution.held_out[0], labels))
        thresholds = fit_thresholds(solution.held_out[0], labels, train)
        chosen = kernel.chosen(solution.mix[0])
        params = {
            "penalty": float(solution.penalty[0]),
            "families": {part.family: share for part, share in chosen},
            OWN_UNITS: any(part.is_in_own_units for part, _ in chosen),
        }
        return Fitted({**params, **thresholds}, arrays)

    def score_permutations(self, train: Samples, permuted_labels: Array, test: Samples) -> Array:
        return self.scores_and_held_out(train, permuted_labels, test)[0]

    def score_test_and_train(self, train: Samples, permuted_labels: Array, test: Samples) -> Array:
        kernel, solution = self._solve(train, permuted_labels)
        return solution.deviations(kernel.of_test_and_train(test, train)) + solution.intercept

    def scores_and_held_out(
        self, train: Samples, permuted_labels: Array, test: Samples
    ) -> tuple[Array, Array]:
        kernel, solution = self._solve(train, permuted_labels)
        scores = solution.deviations(kernel.between(test, train)) + solution.intercept
        return scores, solution.held_out

    def score_own_features(
        self, train: Samples, permuted_labels: Array, of_train: Array, of_test: Array
    ) -> Array:
        """See ``top_k.learner.FitsOwnFeatures``."""
        precision = sufficient_precision(of_train)
        of_train, of_test = (part.astype(precision, copy=False) for part in (of_train, of_test))
        spectra = Spectra.of((of_train @ of_train.mT).astype(float), removed_basis(train))
        groups = rows_by_unit(train.table["unit"])
        solution = solve([spectra], np.ones((1, 1)), groups, self.target, permuted_labels)
        return of_test @ of_train.mT @ solution.dual + solution.intercept

    def shared_fit(self, train: Samples, test: Samples) -> SharedFit:
        from bids_app.models.ridge.subsets import RidgeFold

        kernel, grams = Kernel.fit(train, self.plain_ridge)
        kernels = kernel.of_test_and_train(test, train)
        design = np.vstack([removed_design(train, rows.table) for rows in (test, train)])
        units = encode_labels(train.table["unit"])
        spectra = _spectra(train, kernel, grams)
        return RidgeFold(kernels, grams, design, units, kernel.mixes, spectra)

    def explain(
        self, fitted: Fitted, folds: Sequence[Fitted], train: Samples, labels: Array
    ) -> Findings:
        findings = Findings()
        if folds and any(block.divided_by is not None for block in train.blocks.values()):
            n_scaled = sum(not fold.params[OWN_UNITS] for fold in folds)
            scaling = VoxelScaling(not fitted.params[OWN_UNITS], n_scaled, len(folds))
            findings.record(scaling)
            findings.summary.append(scaling.in_words)
        if len(mix := fitted.params["families"]) > 1:
            shares = ", ".join(f"{name} {share:.0%}" for name, share in mix.items())
            findings.record(Fusion(mix))
            findings.summary.append(f"The final model weighs {shares}.")
        return findings


@dataclass(frozen=True)
class LeastSquares(LinearLearner):
    """Ordinary least squares; the minimum-norm solution where it is not unique."""

    predicts_numbers = True

    def fit(self, train: Samples, labels: Array) -> Fitted:
        centred = (labels - labels.mean())[:, None]
        tall, columns = train.n_features < len(train), train.matrix.T
        gram = inner_products(columns, columns) if tall else train.gram
        inverse = np.linalg.pinv(gram, rcond=RANK_TOLERANCE, hermitian=True)
        weights = inverse @ (columns @ centred) if tall else train.dual_to_primal(inverse @ centred)
        return Fitted(arrays={"weights": weights, "intercept": labels.mean(keepdims=True)})


@dataclass(frozen=True)
class Fusion(MetricsSection):
    """The weight of each feature family in the final model."""

    key = "fusion"
    weights: dict[str, float]


@dataclass(frozen=True)
class VoxelScaling(MetricsSection):
    """Whether the final model chose scaled maps over their own units, and how many folds did."""

    key = "voxel_scaling"
    in_final_model: bool
    n_folds_scaled: int
    n_folds: int

    @property
    def in_words(self) -> str:
        final = "scaled maps" if self.in_final_model else "the maps in their own units"
        return (
            f"Ridge chose scaled maps over their own units in {self.n_folds_scaled} of "
            f"{self.n_folds} folds. The final model uses {final}."
        )
