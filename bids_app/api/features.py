"""The features of an output folder or a pattern, with their names."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import urlparse
from urllib.request import url2pathname

import pandas as pd

from bids_app.analyses.export import ROW_NAMES, feature_frame, feature_names
from bids_app.api.calls import LOADING, check_keywords, python_call, settings_from, workers_for
from bids_app.core.arrays import Array
from bids_app.core.errors import counted, join_names
from bids_app.core.samples import TABLE, Block, Target
from bids_app.features.change import has_two_visits, steps_of_change
from bids_app.features.connectivity.solver import Connectome
from bids_app.inputs.files import read_json
from bids_app.outputs.dataset import is_fmripredict_dataset
from bids_app.outputs.names import DESCRIPTION
from bids_app.settings.model import Settings
from bids_app.study.cohort import Cohort, assemble_cohort
from bids_app.study.loading import load_samples
from bids_app.study.renaming import NO_RENAMING
from bids_app.study.study import Study, define_study
from bids_app.study.targets import ModelTarget


@dataclass(frozen=True, eq=False, repr=False)
class Features:
    """Features as the group level reads them, before anything is fitted.

    Attributes
    ----------
    blocks : mapping of str to Block
        Each has ``values`` and ``columns``. Those of connectivity are correlation matrices
        ``(samples, regions, regions)``.
    asked : Settings
        The options that they were loaded with.
    """

    blocks: Mapping[str, Block]
    study: Study
    asked: Settings

    def __len__(self) -> int:
        return len(self.study.rows)

    @property
    def rows(self) -> pd.DataFrame:
        """Each sample's ``participant_id``, and its session, run or condition if it has one."""
        return self.study.rows.filter(ROW_NAMES)

    @property
    def names(self) -> list[str]:
        """The name of each feature: a voxel's coordinates, or an edge's two regions."""
        return feature_names(self._as_matrices())

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), sum(len(block.columns) for block in self.blocks.values())

    @property
    def excluded(self) -> dict[str, str]:
        """Why each subject who has no row was left out."""
        return dict(self.study.cohort.excluded)

    def column(self, name: str) -> pd.Series:
        """A column of the subjects' tables, with a value for each row."""
        with python_call():
            values = pd.Series(self.study.column(name), name=name)
        return values.mask(values == "").set_axis(self.rows.set_index([*self.rows]).index)

    def to_frame(self) -> pd.DataFrame:
        """The features that need no fitting, with NaN for missing: connectivity is Fisher's z."""
        return feature_frame(self._as_matrices(), self.rows)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return self.to_frame().to_numpy(dtype)

    def _as_matrices(self) -> dict[str, Block]:
        blocks = {}
        for name, block in self.blocks.items():
            if block.kind == "covariance":
                own = [Connectome("correlation")]
                for step in steps_of_change(own) if has_two_visits(block) else own:
                    block = step.transform(step.fit(block, {}), block, {})
            if block.kind != "matrix":
                raise ValueError(
                    f"The {name} features exist only once they are fitted. Pass them to "
                    "validate(), with export_features=True if you want the matrix."
                )
            blocks[name] = block
        return blocks

    def __repr__(self) -> str:
        blocks = (f"{name} ({len(block.columns)})" for name, block in self.blocks.items())
        subjects = counted(len(self.study.cohort.subjects), "subject")
        left_out = f"; {len(self.excluded)} left out" if self.excluded else ""
        return (
            f"<Features: {counted(len(self), 'row')} of {subjects}; {join_names(blocks)}{left_out}>"
        )


def load_features(
    source: str | os.PathLike[str], bids_dir: str | os.PathLike[str] | None = None, **options: Any
) -> Features:
    """Read the features that the group level would analyse.

    Parameters
    ----------
    source : path
        An output folder, another tool's derivatives, or a pattern such as
        ``rois/*_{subject}_rois_ho.1D``.
    bids_dir : path, optional
        The folder with the subjects' tables, in which a relative pattern starts. Default: the
        dataset that an output folder was made from; or the folder in which a pattern's fixed part
        ends, or the one above if that has the table of participants; or else ``source``.
    **options
        The command's options that choose samples and features, such as ``features``, ``task``,
        ``atlas``, ``decode``, ``sessions``, ``phenotypes`` and ``include``.
    """
    check_keywords("load_features", options, LOADING)
    with python_call():
        asked = settings_from(options | _location(Path(source), bids_dir))
        if TABLE in asked.features or "timeseries" in asked.features:
            raise ValueError(
                "load_features() reads the features of scans across subjects. Pass a table to "
                "validate() as a data frame, or as its `predictors`."
            )
        study = _without_target(assemble_cohort(asked))
        return Features(load_samples(study, workers_for(asked)).blocks, study, asked)


def _location(source: Path, bids_dir: str | os.PathLike[str] | None) -> dict[str, Any]:
    """The settings that say where the files are. Nothing is written to ``output_dir``."""
    source, nowhere = source.expanduser(), {"output_dir": Path(os.devnull)}
    root = Path(bids_dir).expanduser().absolute() if bids_dir else None
    if "{" not in str(source):
        source = source.absolute()
        if not source.is_dir():
            raise FileNotFoundError(f"{source} is no folder, and no pattern with {{subject}}.")
        return nowhere | {"bids_dir": root or _dataset_of(source), "features_dir": source}
    if root is None:
        source = source.absolute()
        fixed = [path for path in source.parents if not set("*{") & set(str(path))][:2]
        root = next((path for path in fixed if any(path.glob("participants.*"))), fixed[0])
        source = source.relative_to(root)
    return nowhere | {"bids_dir": root, "features_pattern": str(source)}


def _dataset_of(folder: Path) -> Path:
    """The dataset that a folder of features was made from, or lies in, or else the folder."""
    candidates = [parent.parent for parent in folder.parents[:2] if parent.name == "derivatives"]
    if is_fmripredict_dataset(folder):
        links = read_json(folder / DESCRIPTION).get("DatasetLinks", {})
        uris = sorted(links.items(), key=lambda link: link[0] != "raw")
        candidates[:0] = [Path(url2pathname(urlparse(uri).path)) for _, uri in uris]
    return next(filter(Path.is_dir, candidates), folder)


def _without_target(cohort: Cohort) -> Study:
    """A row for everybody who has features, whatever their labels."""
    if cohort.design.within_scans:
        return define_study(cohort)
    study = define_study(cohort, ModelTarget(Target(""), NO_RENAMING, is_observed=False))
    return replace(study, rows=study.rows.assign(split="cv"))
