"""Gaussian process classification and regression with linear kernels, as a learner."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import log_ndtr, stdtrit

from bids_app.core.arrays import Array, gen_slices, mean_diagonal, one_hot, safe_divide, softmax
from bids_app.core.columns import Voxels
from bids_app.core.findings import Findings, MetricsSection, Number, ResultMap, ResultTable
from bids_app.core.learning import Fitted, LinearLearner, Prediction
from bids_app.core.samples import Samples, rows_by_unit
from bids_app.models.calibration import fit_calibration_slope, signal_fraction
from bids_app.models.gp.solver import Posterior, solve_classification, solve_regression
from bids_app.models.thresholds import fit_thresholds

#: Permutations are solved in batches, whose precision matrices hold at most this many values.
VALUES_AT_ONCE = 2**22
KERNEL_COLUMNS = {
    "weight": "The kernel's share of the prior variance in the final model.",
    "fold_mean": "Its mean share across the folds.",
    "fold_sd": "The standard deviation of its share across the folds.",
    "score_share": "Its share of the variance of the final model's scores on the training rows.",
}


@dataclass(frozen=True)
class Duals:
    """Solutions for L label sets: block b has weights ``factors[l, b] * values.T @ dual[l]``.

    ``factors`` is ``(L, blocks)``, ``dual`` ``(L, rows, scores)`` and ``intercept``
    ``(L, scores)``. A score is ``gain`` ``(L,)`` times the latent value.
    """

    factors: Array
    dual: Array
    intercept: Array
    gain: Array


@dataclass(frozen=True)
class GaussianProcess(LinearLearner):
    """A GP with a linear kernel for each block, scaled by marginal likelihood; one-vs-rest.

    A class score is the distance from the boundary, so that folds that chose different scales can
    be pooled. The fit keeps weights and one average predictive variance, never a training row.
    """

    gp_kernels: str = "learned"
    gp_calibration: str = "auto"

    predicts_numbers = True
    rotation_invariant = True
    calibrated = True

    def _kernels(self, train: Samples) -> tuple[Array, Array]:
        """Kernels ``(K, rows, rows)`` of unit mean diagonal, and what each was divided by."""
        grams = train.block_kernels(train)
        if self.gp_kernels == "equal":
            grams = grams.sum(axis=0, keepdims=True)
        sizes = mean_diagonal(grams)
        return grams / sizes[:, None, None], sizes

    def _members(self, permuted_labels: Array) -> Array:
        """Class membership ``(L, outputs, rows)``. Two classes need only one output."""
        members = one_hot(permuted_labels, self.target.n_scores).mT > 0
        return members[:, 1:] if self.target.n_scores == 2 else members

    def _solve(self, kernels: Array, permuted_labels: Array) -> Posterior:
        if self.target.numeric:
            return solve_regression(kernels, permuted_labels[:, None].astype(np.float64))
        return solve_classification(kernels, 2.0 * self._members(permuted_labels) - 1)

    def _duals(self, kernels: Array, sizes: Array, labels: Array, solved: Posterior) -> Duals:
        factors = solved.scales / sizes
        if self.target.numeric:
            intercept = labels.mean(axis=1, keepdims=True)
            return Duals(factors, solved.dual.mT, intercept, np.ones(len(factors)))
        covariance = np.einsum("...k,...kij->...ij", solved.scales, kernels)
        latent, members = solved.dual @ covariance, self._members(labels)
        # The model's constant carries the class sizes. Equal priors put the boundary midway.
        midway = (latent.mean(axis=2, where=members) + latent.mean(axis=2, where=~members)) / 2
        intercept = -midway * signal_fraction(covariance, members) * (members.mean(axis=2) != 0.5)
        lengths = (latent * solved.dual).sum(axis=2).mean(axis=1) * solved.scales.sum(axis=1)
        gain = safe_divide(np.ones(1), np.sqrt(lengths.clip(0)), 1.0)
        dual = self.target.as_scores(solved.dual.mT * gain[:, None, None])
        return Duals(factors, dual, self.target.as_scores(intercept * gain[:, None]), gain)

    def duals(self, train: Samples, permuted_labels: Array) -> Duals:
        """Refit on each label set ``(L, rows)``, the kernels' scales included."""
        kernels, sizes = self._kernels(train)
        parts = []
        for batch in gen_slices(len(permuted_labels), VALUES_AT_ONCE // len(train) ** 2):
            labels = permuted_labels[batch]
            parts.append(self._duals(kernels, sizes, labels, self._solve(kernels[None], labels)))
        return Duals(*map(np.concatenate, zip(*(vars(p).values() for p in parts), strict=True)))

    def score_permutations(self, train: Samples, permuted_labels: Array, test: Samples) -> Array:
        duals, cross = self.duals(train, permuted_labels), test.block_kernels(train)
        factors = np.broadcast_to(duals.factors, (len(permuted_labels), len(cross)))
        return np.tensordot(factors, cross, 1) @ duals.dual + duals.intercept[:, None]

    def fit(self, train: Samples, labels: Array) -> Fitted:
        return self.fit_each([train], [labels])[0]

    def fit_each(self, trains: Sequence[Samples], labels: Sequence[Array]) -> list[Fitted]:
        fitted = {}
        for n_rows in {len(train) for train in trains}:  # Sets of one size are solved together.
            batch = [n for n, train in enumerate(trains) if len(train) == n_rows]
            scaled_kernels = [self._kernels(trains[n]) for n in batch]
            kernels, sizes = map(np.stack, zip(*scaled_kernels, strict=True))
            batch_labels = np.stack([labels[n] for n in batch])
            solved = self._solve(kernels, batch_labels)
            duals = self._duals(kernels, sizes, batch_labels, solved)
            for i, n in enumerate(batch):
                fitted[n] = self._fitted(trains[n], labels[n], kernels[i], solved, duals, i)
        return [fitted[n] for n in range(len(trains))]

    def _fitted(
        self, train: Samples, labels: Array, kernels: Array, solved: Posterior, duals: Duals, i: int
    ) -> Fitted:
        """The weights and the predictive variance of problem ``i`` of a solved batch."""
        widths = [len(block.columns) for block in train.blocks.values()]
        factors = np.repeat(np.broadcast_to(duals.factors[i], len(widths)), widths)
        arrays = {
            "weights": train.dual_to_primal(duals.dual[i]) * factors[:, None].astype(np.float32),
            "intercept": duals.intercept[i],
        }
        groups = rows_by_unit(train.table["unit"])
        covariance = np.tensordot(solved.scales[i], kernels, 1)
        latent, variance = _held_out(covariance, solved.precision[i], solved.dual[i], groups)
        gain = float(duals.gain[i])
        params = {
            "scales": solved.scales[i].tolist(),
            "log_marginal_likelihood": float(solved.log_evidence[i]),
            "gain": gain,
            "variance": float(solved.noise[i] * (variance - solved.site_variance[i]).mean()),
            "n": len(train),
        }
        scores = self.target.as_scores(gain * latent.T) + duals.intercept[i]
        dependent = groups[-1].shape[1] > 1
        if dependent and self.gp_calibration == "auto" and not self.target.numeric:
            arrays["slope"] = np.array(fit_calibration_slope(scores, labels))
        return Fitted({**params, **fit_thresholds(scores, labels, train)}, arrays)

    def predict(self, fitted: Fitted, samples: Samples) -> Prediction:
        prediction = super().predict(fitted, samples)
        scores, spread = prediction.scores, np.sqrt(fitted.params["variance"])
        if self.target.numeric:
            margin = stdtrit(fitted.params["n"] - 1, 0.975) * spread
            interval = {"lower": scores[:, 0] - margin, "upper": scores[:, 0] + margin}
            return Prediction(scores, columns=interval)
        if prediction.probabilities is not None:
            return prediction
        latent = self._latent(fitted, scores)
        return replace(prediction, probabilities=softmax(log_ndtr(latent / spread)))

    def _latent(self, fitted: Fitted, scores: Array) -> Array:
        return scores * (2 if self.target.n_scores == 2 else 1) / fitted.params["gain"]

    def cost(self, n_samples: int, n_features: int) -> float:
        outputs = self.target.n_scores if self.target.n_scores > 2 else 1
        return 20 * outputs * (25.0 * n_samples**2 + 0.1 * n_samples**3)

    def explain(
        self, fitted: Fitted, folds: Sequence[Fitted], train: Samples, labels: Array
    ) -> Findings:
        scales = np.array([one.params["scales"] for one in (fitted, *folds)])
        totals = scales.sum(axis=1)
        summary = GpFit(
            scale=float(totals[0]),
            log_marginal_likelihood=fitted.params["log_marginal_likelihood"],
            predictive_variance=fitted.params["variance"],
            calibrated="slope" in fitted.arrays,
            fold_scales=np.quantile(totals[1:], [0, 0.5, 1]).tolist() if folds else None,
        )
        findings = Findings(maps=self._g_maps(fitted, train))
        if scales.shape[1] > 1:
            shares = scales / scales.sum(axis=1, keepdims=True)
            weights = train.by_block(fitted.arrays["weights"])
            parts = np.stack([b.values @ weights[name] for name, b in train.blocks.items()])
            covariances = (parts * parts.sum(axis=0)).sum(axis=(1, 2))
            rows = {
                "kernel": list(train.blocks),
                "weight": shares[0],
                "fold_mean": shares[1:].mean(axis=0) if folds else np.nan,
                "fold_sd": shares[1:].std(axis=0) if folds else np.nan,
                "score_share": safe_divide(covariances, covariances.sum()),
            }
            by_block = dict(zip(train.blocks, shares[0].tolist(), strict=True))
            summary = replace(summary, kernel_weights=by_block)
            findings.tables["kernels"] = ResultTable(rows, "The learned kernels.", KERNEL_COLUMNS)
        findings.record(summary)
        return findings

    def _g_maps(self, fitted: Fitted, train: Samples) -> list[ResultMap]:
        scores = self.predict(fitted, train).scores - fitted.arrays["intercept"]
        latent = self._latent(fitted, scores)
        classes = self.target.classes if self.target.n_scores > 2 else ()
        meaning = "The training maps, each weighted by its posterior latent mean (the g-map)."
        return [
            ResultMap("gmap", f"{name} class {classes[k]}" if classes else name, g, voxels, meaning)
            for name, maps in train.by_block(train.dual_to_primal(latent)).items()
            if isinstance(voxels := train.blocks[name].columns, Voxels)
            for k, g in enumerate(maps.T if classes else maps.T[-1:])
        ]


def _held_out(
    covariance: Array, precision: Array, dual: Array, groups: Sequence[Array]
) -> tuple[Array, Array]:
    """Each row's latent value, without the constant, and variance when its unit is left out.

    Both are ``(outputs, rows)``. The other rows' site parameters stay as they are, so nothing is
    refitted. ``groups`` comes from ``rows_by_unit``.
    """
    n = dual.shape[1]
    latent, variance = np.empty_like(dual), np.empty_like(dual)
    for rows in groups:
        spread = np.linalg.inv(precision[:, rows[:, :, None], rows[:, None]])
        variance[:, rows] = np.einsum("...ii->...i", spread)
        reduced = dual[:, None, None] - dual[:, rows][:, :, None] @ spread @ precision[:, rows]
        # The rows that remain have another mean, and both they and the unit are centred on it.
        others = 1 - one_hot(rows, n).sum(axis=1, keepdims=True)
        count = n - rows.shape[1]
        reduced -= others * reduced.sum(axis=-1, keepdims=True) / count
        cross = covariance[rows] - others @ covariance / count
        latent[:, rows] = (reduced * cross).sum(axis=-1)
    return latent, variance


@dataclass(frozen=True)
class GpFit(MetricsSection):
    """``fold_scales`` has the least, median and largest scale of the folds."""

    key = "gp"
    scale: Number
    log_marginal_likelihood: Number
    predictive_variance: Number
    calibrated: bool
    fold_scales: list[Number] | None = None
    kernel_weights: dict[str, Number] | None = None
