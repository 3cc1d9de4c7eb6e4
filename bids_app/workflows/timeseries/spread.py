"""How far the information is spread: accuracy as the best voxels are removed, beside the GLM."""

from collections.abc import Sequence

import numpy as np

from bids_app.core.arrays import Array, ratio
from bids_app.core.columns import Voxels
from bids_app.core.findings import Findings, ResultMap, ResultTable
from bids_app.features.design import Design
from bids_app.features.glm import fit_glm, fixed_effects
from bids_app.models.elastic_net_removal import Removal
from bids_app.settings.model import Settings
from bids_app.validation.loop import Task, run_folds
from bids_app.workflows.timeseries.accuracy import Validated, fixed_net, metrics_of, r_columns
from bids_app.workflows.timeseries.problems import Scan, with_learner

FALSE_DISCOVERY_RATE = 0.05
CURVE_COLUMNS = {
    "voxels_removed": "Voxels that went before this round.",
    "r": "This round's held-out correlation, between r_low and r_high (95% interval).",
    "mean_abs_correlation": "The mean |r| with the variable of this round's single voxels.",
    "max_abs_correlation": "The largest of those.",
    "ranked_abs_correlation": "The best single |r| had as many voxels been removed in order of it.",
}


def describe_spread(
    validated: Validated, scans: Sequence[Scan], voxels: Voxels, settings: Settings
) -> Findings:
    """Each fold removes its own voxels for the curve; the maps come from all rows."""
    net = fixed_net(validated.problem, settings)
    removal = Removal(net.target, net.count(len(voxels)), net.l2_weight)
    problem = with_learner(validated.problem, removal)
    rounds = removal.fit(validated.prepared, problem.labels).arrays["round"]
    scores = np.zeros((len(problem.labels), rounds.max()))
    tasks = [Task(split) for split in problem.splits]
    for fold in run_folds(problem, tasks, what="Removing voxels"):
        assert fold.prediction is not None
        own = fold.prediction.columns["rounds"][:, : rounds.max()]
        scores[fold.split.test, : own.shape[1]] = own

    correlations = _correlations(validated.prepared.matrix, problem.labels)
    sizes, ranked = np.abs(correlations), np.sort(np.abs(correlations))[::-1]
    curve = [
        {
            "round": number,
            "voxels_removed": (removed := int(((rounds > 0) & (rounds < number)).sum())),
            **r_columns(metrics_of(problem, np.column_stack([validated.scores[:, :2], column]))),
            "mean_abs_correlation": sizes[rounds == number].mean(),
            "max_abs_correlation": sizes[rounds == number].max(),
            "ranked_abs_correlation": ranked[removed],
        }
        for number, column in enumerate(scores.T, 1)
    ]
    predictive = int(np.cumprod([row["r_low"] > 0 for row in curve]).sum())
    halved = [row["round"] for row in curve if predictive and row["r"] < curve[0]["r"] / 2]
    t, found = _glm(scans, voxels, settings)
    missed = (rounds > 0) & (rounds <= predictive) & ~found
    about = {
        "rounds": len(curve),
        "voxels_per_round": removal.active_voxels,
        "predictive_rounds": predictive,
        "half_round": next(iter(halved), None),
        "glm_voxels": int(found.sum()),
        "missed_voxels": int(missed.sum()),
    }
    maps = [
        ("round", rounds, "The round in which the voxel was chosen and removed, from 1."),
        ("r", correlations, "The voxel's own correlation with the variable."),
        ("t", t, "The variable's effect in the GLM, over its standard error."),
        ("missed", missed, "In a round that predicts, yet not found by the GLM at 5% FDR."),
    ]
    sentence = (
        f"Removing {removal.active_voxels} voxels at a time, the first {predictive} of "
        f"{len(curve)} rounds predict; the GLM finds {found.sum()} voxels, and misses "
        f"{missed.sum()} of those rounds'."
    )
    return Findings(
        {"removal": about},
        {"curve": ResultTable(curve, "Accuracy as the best voxels are removed.", CURVE_COLUMNS)},
        [ResultMap(stat, "", values, voxels, meaning) for stat, values, meaning in maps],
        [sentence],
    )


def _correlations(centred: Array, labels: Array) -> Array:
    deviations = (labels - labels.mean()).astype(centred.dtype)
    lengths = np.sqrt(np.einsum("ij,ij->j", centred, centred)) * np.linalg.norm(deviations)
    return ratio(deviations @ centred, lengths)


def _glm(scans: Sequence[Scan], voxels: Voxels, settings: Settings) -> tuple[Array, Array]:
    """The variable's t over the runs, and which voxels pass; a trial's value beyond its timing."""
    from scipy import stats

    estimates, freedom = [], 0
    for scan in scans:
        timeline = scan.timeline
        nuisance = {**timeline.data.design(task=False).nuisance, **timeline.nuisance}
        if timeline.variable.source == "events":
            nuisance["timing"] = timeline.timing
        design = Design({"variable": timeline.regressor}, nuisance, timeline.kept)
        if not design.inestimable:
            values = scan.values_of(voxels)
            estimates.append(fit_glm(values, design, np.ones((1, 1)), settings.noise_model))
            freedom += design.degrees_of_freedom
    if not estimates:
        return np.zeros(len(voxels)), np.zeros(len(voxels), dtype=bool)
    effect, variance = fixed_effects([e[0] for e, _ in estimates], [v[0] for _, v in estimates])
    t = np.nan_to_num(ratio(effect, np.sqrt(variance)))
    corrected = stats.false_discovery_control(2 * stats.t.sf(np.abs(t), freedom))
    return t, corrected <= FALSE_DISCOVERY_RATE
