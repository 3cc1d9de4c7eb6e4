"""What the files tell of each sample: its scanner, voxel size, TR and preprocessing."""

import os
from collections import defaultdict
from collections.abc import Iterable
from weakref import WeakKeyDictionary

import numpy as np

from bids_app.core.samples import Table
from bids_app.inputs.acquisition import (
    SIDECAR_FIELDS,
    Facts,
    RawRuns,
    as_fact,
    image_facts,
    read_sidecar,
    sidecar_facts,
)
from bids_app.inputs.roots import raw_root
from bids_app.outputs.names import Entities, outputs_among, run_entities, sidecar_of, stem
from bids_app.outputs.store import FeatureStore, StoredFile
from bids_app.study.cohort import Cohort
from bids_app.study.study import Study

#: Of facts that group the samples alike, the audit keeps the first.
NAMES = ("voxel_size", *SIDECAR_FIELDS, "acquired_voxel_size", "grid", "fmriprep_version")


def _series(entities: Entities) -> str:
    return stem(run_entities(entities, "run"))


class _Reader:
    """Reads one run of each series, and that once for all the studies of a cohort."""

    def __init__(self, cohort: Cohort) -> None:
        store, self._raw = cohort.store, RawRuns(raw_root(cohort.settings.bids_dir))
        self._known: dict[str, Facts] = {}
        self._mean_images = {
            _series(record.entities): store.root / name
            for record in store.records
            if record.family == "quality"
            for name in outputs_among(record.outputs, "mean")[:1]
        }

    def facts(self, file: StoredFile) -> Facts:
        if (key := os.fspath(file.path)) not in self._known:
            self._known[key] = self._read(file)
        return self._known[key]

    def _read(self, file: StoredFile) -> Facts:
        facts = self._raw.facts(run_entities(file.entities, "run"))
        if not file.record:
            facts |= sidecar_facts(read_sidecar(sidecar_of(file.path)))
        elif times := _joined(as_fact(r.get("repetition_time")) for r in file.record.runs.values()):
            facts["repetition_time"] = times
        mean = self._mean_images.get(_series(file.entities))
        if ".nii" in file.path.name:
            facts |= image_facts(file.path)
        elif mean:  # Regions' series have no grid to be resampled to, but their voxels had a size.
            facts["voxel_size"] = image_facts(mean).get("voxel_size", "")
        software = read_sidecar(sidecar_of(mean)).get("PreprocessedBy") if mean else None
        if isinstance(software, dict):
            facts["fmriprep_version"] = as_fact(software.get("Version"))
        return facts


_READERS: WeakKeyDictionary[FeatureStore, _Reader] = WeakKeyDictionary()


def file_facts(study: Study) -> Table:
    """Each fact that some file tells, as text for each row; "" where it is unknown."""
    cohort, rows = study.cohort, study.rows
    if not (files := cohort.all_files):
        return {}
    if cohort.store not in _READERS:
        _READERS[cohort.store] = _Reader(cohort)
    by_visit = "session" in rows
    of_scan: dict[tuple[str, str], list[Facts]] = defaultdict(list)
    for file in {_series(file.entities): file for file in reversed(files)}.values():
        scan = file.participant_id, file.session if by_visit else ""
        of_scan[scan].append(_READERS[cohort.store].facts(file))
    sessions = rows["session"] if by_visit else [""] * len(rows)
    scans = list(zip(rows["participant_id"], sessions, strict=True))
    table = {}
    for name in NAMES:
        text = {scan: _joined(f.get(name, "") for f in facts) for scan, facts in of_scan.items()}
        if any(text.values()):
            table[name] = np.array([text.get(scan, "") for scan in scans])
    return table


def _joined(texts: Iterable[str]) -> str:
    return " and ".join(sorted(set(texts) - {""}))
