"""The feature matrix with its row and column names, and ``--export-features``."""

from collections.abc import Iterator, Mapping
from itertools import takewhile

import numpy as np
import pandas as pd

from bids_app import registry
from bids_app.core.columns import Columns, Edges, Named
from bids_app.core.errors import UsageError
from bids_app.core.findings import Findings, ResultTable
from bids_app.core.learning import FittedPipeline
from bids_app.core.samples import Block, Samples
from bids_app.features.preparation import Centre
from bids_app.outputs.names import FEATURE_MATRIX
from bids_app.study.cohort import Cohort
from bids_app.study.design import AnalysisKind
from bids_app.study.study import Study
from bids_app.validation.pipeline import Pipeline

#: The columns of ``Study.rows`` that tell samples apart.
ROW_NAMES = ["participant_id", "session", "run", "condition", "scan", "trial"]
_STEPS = {
    "connectome": "the mean connectivity (the reference of any tangent space, and the stand-in "
    "for missing regions)",
    "combat": "ComBat's effects of site",
    "ica": "the group ICA",
}


def column_names(columns: Columns) -> list[str]:
    """A name for each column. Voxels are named by their coordinates, to a hundredth of a mm."""
    if isinstance(columns, Named):
        return list(columns.names)
    if isinstance(columns, Edges):
        regions = columns.regions
        return [f"{regions[i]} - {regions[j]}" for i, j in zip(*columns.pairs, strict=True)]
    return [
        columns.name(number) if np.isnan(x) else f"({x:g}, {y:g}, {z:g}) mm"
        for number, (x, y, z) in enumerate((columns.coordinates.round(2) + 0.0).tolist())
    ]


def feature_names(blocks: Mapping[str, Block]) -> list[str]:
    """The blocks' column names, each after its block's if there are several."""
    return [
        f"{name}: {column}" if len(blocks) > 1 else column
        for name, block in blocks.items()
        for column in column_names(block.columns)
    ]


def feature_frame(blocks: Mapping[str, Block], rows: pd.DataFrame) -> pd.DataFrame:
    """Matrix blocks side by side, indexed by what tells their ``rows`` apart."""
    index = rows.set_index([name for name in ROW_NAMES if name in rows]).index
    values = np.hstack([block.values for block in blocks.values()])
    return pd.DataFrame(values, index, feature_names(blocks))


def check_export(cohort: Cohort) -> None:
    """Refuse an analysis that has no single matrix."""
    settings = cohort.settings
    if not settings.export_features:
        return
    if cohort.kind not in (AnalysisKind.PREDICTION, AnalysisKind.EXTERNAL):
        raise UsageError(
            "--export-features writes the matrix of one prediction, and this analysis has "
            "several or none. Give one --target, or one --decode, without --pairwise."
        )
    if not registry.MODELS[settings.model].takes_matrix:
        raise UsageError(
            f"--model {settings.model} uses no feature matrix. For --export-features, choose "
            "another model."
        )


def export_features(
    study: Study, samples: Samples, pipeline: Pipeline, final: FittedPipeline
) -> Findings:
    """The table of ``--export-features``: each block after the steps that precede centring."""
    if not study.cohort.settings.export_features:
        return Findings()
    blocks, learned = {}, []
    for name, block in samples.blocks.items():
        for step in takewhile(lambda step: step.name != Centre.name, pipeline.steps[name]):
            fitted = final.steps[name][step.name]
            block = step.transform(fitted, block, samples.table)
            learned += [_STEPS.get(step.name, step.name)] if fitted.arrays else []
        blocks[name] = block
    learned = list(dict.fromkeys(learned))
    on_everybody = learned if not len(study.rows_in("test")) else []
    sentence = " ".join(_caveats(study, learned))
    table = ResultTable(
        feature_frame(blocks, study.rows).reset_index(),
        "The features of each sample, in the order of the table of samples. They are not centred "
        f"or scaled, no covariate is removed, and what is missing is n/a. {sentence}",
        metadata={
            "FittedOnEverybody": on_everybody,
            "FittedOnTrainingSet": [] if on_everybody else learned,
            "RowNames": [name for name in ROW_NAMES if name in study.rows],
            "Blocks": {name: len(block.columns) for name, block in blocks.items()},
        },
    )
    return Findings(tables={FEATURE_MATRIX: table}, summary=[f"Exported the features. {sentence}"])


def _caveats(study: Study, learned: list[str]) -> Iterator[str]:
    if not learned:
        yield "No step behind these values was fitted across subjects."
    elif study.design.external:
        yield f"Fitted on the saved model's training subjects: {'; '.join(learned)}."
    else:
        who = "the whole training set" if len(study.rows_in("test")) else "everybody"
        yield f"Fitted on {who}, without the labels: {'; '.join(learned)}."
        yield "Cross-validating this table therefore lets held-out subjects shape the features."
