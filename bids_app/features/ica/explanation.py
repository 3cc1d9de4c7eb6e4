"""What a group ICA adds to an analysis, and the decomposition as an analysis of its own."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bids_app.analyses.findings import describe_cohort
from bids_app.analyses.naming import name_analyses
from bids_app.analyses.outcome import Analysis, Result, StudyOutcome
from bids_app.core.columns import Edges
from bids_app.core.findings import Findings, MetricsSection, Number, ResultMap, ResultTable
from bids_app.core.learning import Fitted
from bids_app.core.parallel import Workers
from bids_app.core.progress import track
from bids_app.core.samples import Block
from bids_app.features.base import Request
from bids_app.features.change import AtBothVisits, has_two_visits, stack_visits, subtract_visits
from bids_app.features.ica.family import IcaFamily
from bids_app.features.ica.noise import broken_rules
from bids_app.features.ica.reduction import SpatialRegression, dual_regression_maps
from bids_app.features.ica.solver import correlate_maps, match_maps
from bids_app.features.ica.step import (
    BETWEEN,
    GroupIca,
    match_components,
    regression_on,
    runs_of,
    voxels_of,
)
from bids_app.features.ica.storage import StoredRuns, write_components
from bids_app.outputs.names import run_entities
from bids_app.outputs.writer import Writer
from bids_app.settings.model import Settings
from bids_app.study.cohort import Cohort

ICA = IcaFamily.name
#: ICASSO's usual bound for a component that can be relied on.
STABLE = 0.8
COMPONENT_COLUMNS = {
    "component": "Its name; the number is its volume in the components image.",
    "network": "The network of Seitzman et al. 2020 that it overlaps best.",
    "label": "signal or noise. Edit a copy, and give that as --ica-labels.",
    "automatic": "The label that the rules gave.",
    "reason": "Why the rules call it noise.",
    "stability": "ICASSO's index Iq: near 1 if every restart finds it.",
    "variance": "Its share of the variance of all components.",
    "grey": "The share of its thresholded map in grey matter.",
    "white": "The share in white matter.",
    "csf": "The share in fluid, or outside the brain.",
    "edge": "0 if the mask's edge has no more than its share of the map, 1 if it has all.",
    "kurtosis": "The map's excess kurtosis: 0 for Gaussian noise, high for a focal map.",
    "high_frequency": "Its median frequency, from 0 at 0.01 Hz to 1 at the Nyquist frequency.",
    "motion": "Its largest absolute correlation with a motion parameter or its difference.",
    "task": "The share of its time course that the conditions explain, beyond chance.",
    "folds": "The share of cross-validation folds that have a matching component.",
}


@dataclass(frozen=True, kw_only=True)
class IcaSummary(MetricsSection):
    """Counts of the final decomposition's components, and how it was made.

    Format 1 lacks the fields that default to None. ``overridden`` counts the user's own labels.
    """

    key = "ica"
    components: int
    signal: int
    noise: int
    noise_by_rules: int | None = None
    rules_broken: dict[str, int] | None = None
    left_out: int | None = None
    restarts: int
    runs: int
    voxels: int
    mean_stability: Number
    features: str
    scaling: str
    given_maps: bool
    overridden: int
    refitted_in_folds: bool


class Decomposition(Analysis):
    """One ICA of everybody, with nothing predicted."""

    def run(self, workers: Workers) -> Result:
        cohort = self.cohort
        rows = pd.DataFrame({"participant_id": cohort.subjects, "split": "cv"})
        block = IcaFamily(cohort.settings).load(Request(cohort.files[ICA], rows, workers))[ICA]
        fitted = _step(cohort).fit(block, {})
        findings = describe_cohort(cohort)
        findings.add(_describe(cohort, rows.assign(group="all"), block, fitted, [], workers))
        return Result(findings, {})


def describe_components(outcome: StudyOutcome) -> Findings:
    study, target = outcome.study, outcome.study.target
    grouped = target.classes and not study.design.within_subjects
    groups = pd.Categorical.from_codes(study.labels, target.classes) if grouped else "all"
    rows = study.rows.filter(["participant_id", "split", "session", "run", "condition"]).assign(
        group=groups
    )
    name, block = next(item for item in outcome.samples.blocks.items() if item[1].family == ICA)
    final, *folds = (m.steps[name][GroupIca.name] for m in (outcome.final, *outcome.cv.models))
    findings = _describe(study.cohort, rows, block, final, folds, outcome.workers)
    if block.task:
        findings.summary.append(f"Each task has its own ICA. That of {block.task} is described.")
    weights = outcome.problem.pipeline.learner.weights(outcome.final.learner)
    if weights is not None and (table := findings.tables.get("betas")):
        used = outcome.prepared.by_block(weights)[name].any(axis=1)
        chosen = [outcome.prepared.blocks[name].columns.name(int(n)) for n in np.flatnonzero(used)]
        if not used.all():
            table.rows["selected"] = table.rows["variable"].isin(chosen)
    return findings


def _step(cohort: Cohort) -> GroupIca:
    step = IcaFamily(cohort.settings).steps("matrix")[0]
    assert isinstance(step, GroupIca)
    return step


def _describe(
    cohort: Cohort,
    rows: pd.DataFrame,
    block: Block,
    fitted: Fitted,
    folds: Sequence[Fitted],
    workers: Workers,
) -> Findings:
    """Describe a fitted ICA. ``rows`` has the ``split`` and ``group`` of the block's rows."""
    settings, step, training = cohort.settings, _step(cohort), (rows["split"] == "cv").to_numpy()
    table = pd.DataFrame(fitted.details["table"])
    table["folds"] = (
        np.mean([match_components(fitted, f) >= 0 for f in folds], axis=0) if folds else np.nan
    )
    train = stack_visits(block.take(np.flatnonzero(training)))
    findings = _summarise(cohort, train, fitted, table, bool(folds))
    meaning = "The group's components, z-scored, in the order of the components table."
    findings.maps.append(ResultMap("", "", fitted.arrays["maps"], voxels_of(fitted), meaning, ICA))
    findings.tables["components"] = components_table(table)
    hertz, spectra = fitted.details["spectra"]
    findings.tables["spectra"] = ResultTable(
        {"frequency": hertz, **dict(zip(table["component"], spectra, strict=True))},
        "The share of each component's power in each band, averaged over the training runs.",
        {"frequency": "The middle of the band, in hertz."},
    )
    if has_two_visits(block):
        features = subtract_visits(AtBothVisits(step).transform(fitted, block, {}))
    else:
        features = step.transform(fitted, block, {})
    findings.tables["features"] = features_table(rows.drop(columns="group"), features)
    if block.shared.conditions:
        findings.tables["betas"] = betas_table(rows[training], features.take(training))
    if settings.ica_orders and not settings.ica_maps:
        orders = sorted({*settings.ica_orders} - {step.n_components})
        others = workers.map(_fit_order, (step, train), orders)
        findings.tables["orders"] = orders_table([fitted, *others])
    if settings.ica_back_reconstruction != "none":
        findings.summary.append(write_subjects(settings, stack_visits(block), fitted, workers))
    return findings


def _fit_order(shared: tuple[GroupIca, Block], n_components: int) -> Fitted:
    return replace(shared[0], n_components=n_components).fit(shared[1], {}).without_arrays()


def _summarise(
    cohort: Cohort, train: Block, fitted: Fitted, table: pd.DataFrame, refitted: bool
) -> Findings:
    settings, signal = cohort.settings, int((table["label"] == "signal").sum())
    overridden = int((table["label"] != table["automatic"]).sum())
    rules = {} if settings.ica_maps else broken_rules(fitted.details["table"])
    summary = IcaSummary(
        components=len(table),
        signal=signal,
        noise=len(table) - signal,
        noise_by_rules=int((table["automatic"] == "noise").sum()),
        rules_broken={rule: int(broken.sum()) for rule, broken in rules.items() if broken.any()},
        left_out=len(table) - len(fitted.params["used"]),
        restarts=0 if settings.ica_maps else settings.ica_restarts,
        runs=len(set(train.values.ravel()) - {-1}),
        voxels=len(fitted.arrays["index"]),
        mean_stability=table["stability"].mean(),
        features="betas" if train.shared.conditions else "connectivity",
        scaling=settings.ica_scaling,
        given_maps=bool(settings.ica_maps),
        overridden=overridden,
        refitted_in_folds=refitted and not settings.ica_maps,
    )
    source = "Given maps" if settings.ica_maps else f"ICA of {summary.runs} runs"
    findings = Findings(summary.as_metrics())
    findings.summary.append(
        f"{source}: {signal} of {len(table)} components are signal"
        + (f", after {overridden} of your labels" if overridden else "")
        + ("; it was refitted in every fold." if summary.refitted_in_folds else ".")
    )
    if settings.ica_noise == "drop" and len(fitted.params["used"]) > signal:
        findings.warnings.append(
            "Too few components are labelled signal, so all were used. See the reasons in the "
            "components table, and correct it with --ica-labels."
        )
    if train.shared.anatomy is None and not settings.ica_maps:
        findings.summary.append("Outside adult MNI volumes, noise is labelled without tissue maps.")
    if overrides := train.shared.overrides:
        mask = np.isin(train.shared.runs.voxels.index, fitted.arrays["index"])
        matched = match_maps(correlate_maps(overrides.maps[:, mask], fitted.arrays["maps"])) >= 0
        if lost := int((~matched & (np.array(overrides.labels) == "signal")).sum()):
            findings.warnings.append(
                f"{lost} components that {settings.ica_labels} calls signal match none here."
            )
    return findings


def components_table(table: pd.DataFrame) -> ResultTable:
    meaning = "The components. Temporal measures are medians over the training runs."
    return ResultTable(table[list(COMPONENT_COLUMNS)], meaning, COMPONENT_COLUMNS)


def _variables(block: Block) -> pd.DataFrame:
    columns, values = block.columns, block.values
    if isinstance(columns, Edges):
        names = [
            " - ".join(columns.regions[n] for n in pair)
            for pair in zip(*columns.pairs, strict=True)
        ]
        return pd.DataFrame(values[:, columns.pairs[0], columns.pairs[1]], columns=names)
    return pd.DataFrame(values, columns=[columns.name(n) for n in range(len(columns))])


def features_table(rows: pd.DataFrame, block: Block) -> ResultTable:
    meaning = (
        "Each sample's betas, or correlations, under the final components. Those components saw "
        "every cv row, so a model that is cross-validated on this table is not nested."
    )
    return ResultTable(pd.concat([rows, _variables(block)], axis=1), meaning)


def betas_table(rows: pd.DataFrame, block: Block) -> ResultTable:
    """Each group's mean response of each component to each condition."""
    labels = rows.filter(["group", "condition"]).reset_index(drop=True)
    long = pd.concat([labels, _variables(block)], axis=1).melt(list(labels))
    long["component"] = long["variable"]
    if "condition" not in labels:
        long[["component", "condition"]] = long["variable"].str.rpartition(BETWEEN)[[0, 2]]
    keys = ["variable", "component", "condition"]
    grouped = long.astype({"value": float}).groupby([*keys, "group"], observed=True)["value"]
    table = grouped.agg(n="count", mean="mean", sem="sem").reset_index()
    by_variable = table.groupby(keys)
    first = by_variable[["mean", "sem"]].transform("first", skipna=False)
    difference = (table["mean"] - first["mean"]).where(by_variable.cumcount() > 0)
    table["difference"] = difference
    table["direction"] = np.sign(difference).map({1: "higher", -1: "lower"})
    table["t"] = difference / np.hypot(table["sem"], first["sem"])
    meanings = {
        "sem": "The standard error of the mean.",
        "difference": "This group's mean minus the first group's.",
        "t": "Welch's t of that difference. It describes, and is not corrected for selection.",
        "selected": "Whether the final model uses the variable.",
    }
    return ResultTable(table, "Mean betas of the training samples.", meanings)


def orders_table(fits: Sequence[Fitted]) -> ResultTable:
    rows = [
        {
            "components": len(stability := fit.details["table"]["stability"]),
            "mean_stability": stability.mean(),
            "min_stability": stability.min(),
            "stable": int((stability >= STABLE).sum()),
            "r_index": fit.details["r_index"],
            "signal": fit.details["table"]["label"].count("signal"),
        }
        for fit in fits
    ]
    meanings = {
        "stable": f"Components with a stability of at least {STABLE}.",
        "r_index": "Scatter within ICASSO's clusters over that between them. Lower is better.",
        "signal": "Components that are labelled signal.",
    }
    table = pd.DataFrame(rows).sort_values("components")
    return ResultTable(table, "The ICA of the training runs at several model orders.", meanings)


def write_subjects(settings: Settings, block: Block, fitted: Fitted, workers: Workers) -> str:
    """Write each run's back-reconstructed components, and return a sentence that says where."""
    method = settings.ica_back_reconstruction
    name = name_analyses([settings])[0] + method.capitalize()
    source, regression = regression_on(fitted, block.shared)
    assert isinstance(source, StoredRuns)
    writer = Writer(settings.output_dir, {"desc": name}, {"BackReconstruction": method})
    runs = runs_of(block.values).tolist()
    written = workers.map(_write_run, (source, regression, method, writer), runs)
    list(track(written, len(runs), "Back-reconstructing"))
    return f"Each run's own components are in sub-*/**/*_desc-{name}_components.*."


def _write_run(shared: tuple[StoredRuns, SpatialRegression, str, Writer], run: int) -> None:
    """Back-reconstruct a run's components, and write them.

    Both methods regress the run's bases on their loadings. GICA weighs the bases alike, and spatial
    regression by their variance, which is what regressing the series would do.
    """
    source, regression, method, writer = shared
    maps, courses = source.maps(run), source.courses[run]
    bases = maps.white()
    loadings = regression.coefficients(bases, maps.covered)
    weights = np.linalg.norm(courses.mixing, axis=0)[:, None] if method == "regression" else 1.0
    run_maps = dual_regression_maps(weights * loadings, np.float32(weights) * bases)
    writer = writer.about(run_entities(source.files[run].file.entities))
    write_components(writer, source.voxels, run_maps, courses.mixing @ loadings, courses.kept)
