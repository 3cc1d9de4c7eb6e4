"""Reading the features of a study's rows."""

from collections.abc import Mapping
from dataclasses import replace

import pandas as pd

from bids_app.core.arrays import Array
from bids_app.core.columns import Columns
from bids_app.core.parallel import SERIAL, Workers
from bids_app.core.samples import TABLE, Block, Samples, Table
from bids_app.features.base import Request
from bids_app.features.change import as_change
from bids_app.features.table.family import predictor_levels
from bids_app.outputs.saved_model import SavedModel
from bids_app.study.restriction import by_own_labels, restrict, select
from bids_app.study.sources import Source
from bids_app.study.study import Study


def load_samples(study: Study, workers: Workers, model: SavedModel | None = None) -> Samples:
    """Every source's features of the study's rows, in a saved ``model``'s columns if given."""
    blocks: dict[str, Block] = {}
    for source in study.cohort.sources:
        saved = None
        if model:
            source, saved = _as_saved(source, study, model)
        request = Request(source.files, study.rows, workers, saved)
        if source.family.name == TABLE:
            loaded = source.family.load(replace(request, predictors=_predictors(study, model)))
        elif study.design.sessions == "change":
            visits = [study.rows.assign(session=s) for s in study.cohort.settings.session_label]
            stacked = source.family.load(
                replace(request, rows=pd.concat(visits, ignore_index=True))
            )
            loaded = {name: as_change(block) for name, block in stacked.items()}
        else:
            loaded = source.family.load(request)
        for name, block in loaded.items():
            full_name = source.name + name.removeprefix(source.family.name)
            blocks[full_name] = _restricted(
                full_name, replace(block, task=source.task), study, model
            )
    return Samples(blocks, study.table())


def samples_from(
    study: Study, blocks: Mapping[str, Block], positions: Array, model: SavedModel | None = None
) -> Samples:
    """The rows at ``positions`` of blocks that are in memory, and the predictors if any."""
    taken = {name: block.take(positions) for name, block in blocks.items()}
    if TABLE in study.cohort.files:
        of_table = replace(study, cohort=replace(study.cohort, files={TABLE: []}))
        taken |= load_samples(of_table, SERIAL, model).blocks
    return Samples(taken, study.table())


def _restricted(name: str, block: Block, study: Study, model: SavedModel | None) -> Block:
    if model is None:
        return restrict(name, block, study.cohort)
    selection = model.selections.get(name)
    if selection is None:
        return block
    columns = model.columns[name]
    return select(block, by_own_labels(block, selection, columns, study.cohort.settings), columns)


def _as_saved(source: Source, study: Study, model: SavedModel) -> tuple[Source, dict[str, Columns]]:
    """The source under the model's name for its task, and its columns by the family's own names."""
    for task in model.settings["task"] if source.task else ():
        if study.renaming.as_label(task).casefold() == source.task.casefold():
            source = replace(source, task=task)
            break
    return source, {
        source.family.name + name.removeprefix(source.name): columns
        for name, columns in model.loaded_columns.items()
        if name.split()[0] == source.name
    }


def _predictors(study: Study, model: SavedModel | None) -> Table:
    """Each predictor's values. For a saved model, it and its categories take the model's names."""
    if model is None:
        return {name: study.column(name) for name in study.cohort.settings.predictors}
    return {
        name: study.model_column(name, categories)
        for name, categories in predictor_levels(model).items()
    }
