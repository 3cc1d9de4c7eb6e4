"""The interface of a feature family, which turns runs into files and files into features."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import pandas as pd

from bids_app import registry
from bids_app.core.columns import Columns
from bids_app.core.errors import DataError, ExpectedError
from bids_app.core.learning import Step
from bids_app.core.parallel import Workers
from bids_app.core.samples import Block, Table
from bids_app.features.design import MIN_DEGREES_OF_FREEDOM, Design
from bids_app.inputs.bold import Bold, Sampling
from bids_app.inputs.discovery import Run
from bids_app.inputs.runs import RunData, event_settings
from bids_app.outputs.names import Entities
from bids_app.outputs.store import FeatureStore, StoredFile
from bids_app.outputs.writer import Writer
from bids_app.settings.model import Settings
from bids_app.study.design import StudyDesign


@dataclass(frozen=True)
class Request:
    """The samples that the group level asks a family to load.

    Attributes
    ----------
    files : sequence of StoredFile
        The family's files of the subjects who take part.
    rows : DataFrame
        A row for each sample, as in ``Study.rows``. Whatever a family chooses from the data, such
        as a grid, it must choose from the rows whose ``split`` is cv.
    workers : Workers
        The processes and memory that loading may use.
    saved_columns : mapping of str to Columns, or None
        When a saved model is applied, the blocks to return and the columns that each must have.
    predictors : mapping of str to array of shape (n_samples,)
        The columns of ``--predictors``: floats with NaN, or strings with "" for missing.
    """

    files: Sequence[StoredFile]
    rows: pd.DataFrame
    workers: Workers
    saved_columns: Mapping[str, Columns] | None = None
    predictors: Table = field(default_factory=dict)

    def files_by_row(self) -> list[list[StoredFile]]:
        """For each row, its subject's files, or only those of its visit or run if it has one."""
        by_subject: dict[str, list[StoredFile]] = {}
        for file in self.files:
            by_subject.setdefault(file.participant_id, []).append(file)
        return [
            [
                file
                for file in by_subject.get(row["participant_id"], [])
                if ("run" not in row or run_label(file.entities) == row["run"])
                and ("session" not in row or file.session == row["session"])
            ]
            for row in self.rows.to_dict("records")
        ]


def run_label(entities: Entities) -> str:
    """A run's label among a subject's runs, such as ``1`` or ``pre 1``; "" if it has no number."""
    if "run" not in entities:
        return ""
    others = [entities[key] for key in ("ses", "acq", "ce", "rec", "dir") if key in entities]
    return " ".join([*others, entities["run"].lstrip("0") or "0"])


@dataclass(frozen=True)
class Family:
    """One kind of feature, such as effect maps or connectivity.

    Subclass it, and list the subclass in ``registry.FAMILIES``. The participant level calls
    ``why_not_applicable`` for each task; ``check``, ``sampling`` and ``extract`` for each run; and
    ``combine`` for each series of runs. The group level calls ``find``, ``select_files``, ``load``
    and ``steps``. Only ``name`` and ``load`` have no default.

    Attributes
    ----------
    settings : Settings
        The settings of the call.
    name : str
        The name that ``--features`` takes.
    standard : bool
        Whether it is extracted when ``--features`` is not given.
    paradigm : str or None
        The ``--paradigm`` under which it is always extracted.
    reads_bold : bool
        Whether ``extract`` needs the BOLD series.
    depends_on : tuple of str
        The settings that its files depend on, beside those of the events.
    group_defaults : tuple of str
        The settings whose recorded values are the group level's defaults, which a flag overrides.
    combined_copies : float
        How many float32 copies of all of a job's runs ``combine`` holds in memory at once.
    block_kind : str
        The ``kind`` of the blocks that ``load`` returns.
    gives_maps : bool
        Whether its blocks can be maps over voxels or grayordinates.
    screened : bool
        Whether its blocks are screened for subjects who are grossly off.
    pools_runs : bool
        Whether its files pool a subject's runs, so that the group level cannot leave one out.
    gives_phenotypes : bool
        Whether ``measures`` adds columns to the phenotypes of every analysis.
    has_files : bool
        Whether its features are extracted at all, and not taken from the subjects' tables.
    fuses_tasks : bool
        Whether one analysis can use its features of several tasks.
    """

    settings: Settings

    name: ClassVar[str]
    standard: ClassVar[bool] = False
    paradigm: ClassVar[str | None] = None
    reads_bold: ClassVar[bool] = True
    depends_on: ClassVar[tuple[str, ...]] = ()
    group_defaults: ClassVar[tuple[str, ...]] = ()
    combined_copies: ClassVar[float] = 0.0
    block_kind: ClassVar[str] = "matrix"
    gives_maps: ClassVar[bool] = False
    screened: ClassVar[bool] = False
    pools_runs: ClassVar[bool] = False
    gives_phenotypes: ClassVar[bool] = False
    has_files: ClassVar[bool] = True
    fuses_tasks: ClassVar[bool] = True

    @property
    def design(self) -> StudyDesign:
        return StudyDesign.of(self.settings)

    # Participant level

    @property
    def uses_events(self) -> bool:
        """Whether it reads the events. By default it does so only to remove their response."""
        return self.settings.task_response == "remove"

    @property
    def variant(self) -> Entities:
        """Entities that let several versions, such as two atlases, stand side by side."""
        return {}

    def recorded_settings(self, space: str) -> dict[str, Any]:
        """The settings stored with its files. A later call reuses the files only if they agree."""
        events = event_settings(self.settings) if self.uses_events else {}
        return {"space": space} | self.settings.values(self.depends_on) | events

    def further_inputs(self, run: Run) -> list[Path]:
        """Files that it reads beside the run's own, so that a change in them is noticed."""
        return []

    def why_not_applicable(self, runs: Sequence[Run]) -> ExpectedError | None:
        """The error that rules out this family for the runs of one task, or None."""
        return None

    def check(self, data: RunData) -> None:
        """Raise if the run cannot be used, or add to ``data.notes``. No voxel has been read yet."""

    def working_bytes(self, data: RunData) -> float:
        """Bytes of memory that it needs for a run's events, beyond the series and the design."""
        return 0.0

    def sampling(self, data: RunData) -> Sampling | None:
        """The voxels and smoothing of the series that ``extract`` needs, if any."""
        return Sampling(data.mask, self.settings.smoothing_fwhm) if self.reads_bold else None

    def denoising(self, data: RunData) -> Design:
        """The design whose residuals are a run's denoised time series."""
        return data.design(task=self.settings.task_response == "remove", low_pass=True)

    def extract(self, data: RunData, bold: Bold, writer: Writer) -> Any:
        """Write one run's features, and return whatever ``combine`` needs of the run.

        Parameters
        ----------
        data : RunData
            The run's mask, timing, confounds and events.
        bold : Bold
            ``bold.series[name].values`` has shape (n_volumes, n_voxels), in percent signal change.
        writer : Writer
            Names files for this run, and lists them in the family's record.
        """

    def combine(
        self, results: Sequence[tuple[RunData, Any]], writer: Writer, workers: Workers
    ) -> None:
        """Write what pools a series of runs, from each run's data and result of ``extract``."""

    # Group level

    def find(self, store: FeatureStore) -> list[StoredFile]:
        """Its files, of every task. Those of a condition have the entity ``contrast``."""
        return []

    def measures(self, store: FeatureStore) -> dict[str, dict[str, float]]:
        """Further phenotypes, by column and then by participant ID or ``visit_id``."""
        return {}

    def select_files(self, files: Sequence[StoredFile]) -> list[StoredFile]:
        """Of one task's files, those that the settings ask for."""
        return list(files)

    def imported_runs(self, files: Sequence[StoredFile]) -> dict[str, dict[str, Any]]:
        """By run name, what another tool recorded of its runs, as ``Record.runs`` has it."""
        return {}

    def load(self, request: Request) -> dict[str, Block]:
        """Read the features of the requested samples.

        Returns
        -------
        dict of str to Block
            Each block has a row for each of ``request.rows``, with NaN for missing values. Its key
            is the family's name, or that and a space and a part's name, as in ``glm faces``.
        """
        raise NotImplementedError

    def steps(self, input_kind: str) -> list[Step]:
        """The steps, fitted in each fold, that turn its blocks into the learner's input kind."""
        return []


def family_named(name: str, settings: Settings) -> Family:
    return registry.FAMILIES[name].family()(settings)


def require_degrees_of_freedom(design: Design, data: RunData) -> None:
    """Refuse a run that has too few residual degrees of freedom."""
    if design.degrees_of_freedom < MIN_DEGREES_OF_FREEDOM:
        raise DataError(
            f"{data.run.name} keeps {data.kept.sum()} of {data.n_volumes} volumes, which leaves "
            f"{design.degrees_of_freedom} degrees of freedom after its regressors; "
            f"{MIN_DEGREES_OF_FREEDOM} are needed. Censor or filter less, use a smaller --denoise, "
            f"or give --ignore-runs {data.run.name}."
        )
