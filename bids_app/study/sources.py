"""Which families, of which tasks, an analysis takes its features from."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from bids_app.core.errors import MissingInputError, NothingSelectedError, UsageError, join_names
from bids_app.core.labels import to_label
from bids_app.core.progress import log
from bids_app.core.samples import TABLE
from bids_app.features.base import Family, family_named
from bids_app.features.maps import condition_of
from bids_app.inputs.selection import select
from bids_app.outputs.store import FeatureStore, StoredFile
from bids_app.registry import MODELS
from bids_app.settings.model import Settings
from bids_app.settings.options import DEFAULT_FAMILIES
from bids_app.study.design import StudyDesign

FilesByFamily = Mapping[str, Sequence[StoredFile]]
#: These are fused by default where a folder has nothing else.
_LAST_RESORT = ("alff", "reho")


@dataclass(frozen=True)
class Source:
    """One family's files of one task. ``task`` is empty unless several tasks are fused."""

    family: Family
    task: str
    files: Sequence[StoredFile]

    @property
    def name(self) -> str:
        """What the names of its blocks start with."""
        return f"{self.family.name}:{self.task}" if self.task else self.family.name


def task_of(file: StoredFile) -> str:
    return file.entities.get("task", "")


def sources_of(files: FilesByFamily, settings: Settings) -> list[Source]:
    """Each family's files, by task if the settings have several."""
    sources = []
    for name, of_family in files.items():
        if len(settings.task) < 2 or name == TABLE:
            sources.append(Source(family_named(name, settings), "", of_family))
            continue
        for task in settings.task:
            if of_task := [file for file in of_family if task_of(file) == task]:
                family = family_named(name, _for_task(settings, task, files))
                sources.append(Source(family, task, of_task))
    return sources


def _for_task(settings: Settings, task: str, files: FilesByFamily) -> Settings:
    """The settings without the ``--conditions`` that only other tasks have."""
    conditions = _conditions_by_task(files)
    foreign = set().union(*conditions.values()) - conditions[task]
    own = tuple(name for name in settings.conditions if _folded(name) not in foreign)
    return settings.updated(task=(task,), conditions=own)


def find_files(
    store: FeatureStore, settings: Settings, tasks_by_family: Mapping[str, Collection[str]]
) -> tuple[dict[str, list[StoredFile]], tuple[str, ...]]:
    """The files of each family and the tasks that they are of.

    ``tasks_by_family`` restricts the families that it names, as a saved model does.
    """
    names = [name for name in settings.features if name != TABLE]
    if settings.features and not names:
        return {}, ()
    found = _named_families(store, settings, names) if names else _default_families(store, settings)
    files = {name: select(of_family, settings) for name, of_family in found.items()}
    for name, tasks in tasks_by_family.items():
        files[name] = _of_tasks(files[name], tasks)
        for task in tasks:
            if not _of_tasks(files[name], [task]):
                raise NothingSelectedError(f"No {name} features have task-{task}.")
    tasks = _tasks_to_fuse(files, settings) or (_only_task(files, settings),)
    if unused := [t for t in settings.task if t.casefold() not in map(str.casefold, tasks)]:
        log.warning(f"Not used, for want of such features: task {join_names(unused)}.")
    return {name: _of_tasks(of_family, tasks) for name, of_family in files.items()}, tasks


def _of_tasks(files: Sequence[StoredFile], tasks: Collection[str]) -> list[StoredFile]:
    folded = {task.casefold() for task in tasks}
    return [file for file in files if task_of(file).casefold() in folded]


def _named_families(store: FeatureStore, settings: Settings, names: Sequence[str]) -> FilesByFamily:
    files = {name: family_named(name, settings).find(store) for name in names}
    if absent := [name for name in names if not files[name]]:
        raise MissingInputError(
            f"{store.root} has no {absent[0]} features. Run the participant level with "
            f"--features {absent[0]}, or give --features-dir."
        )
    return files


def _default_families(store: FeatureStore, settings: Settings) -> FilesByFamily:
    """For each task that is asked for, the first of the default families that has it."""
    found, chosen, pending = {}, {}, set(map(str.casefold, settings.task))
    names = list(DEFAULT_FAMILIES)
    if MODELS[settings.model].is_for_correlations and not StudyDesign.of(settings).conditions:
        names.sort(key=lambda name: name != "connectivity")
    for name in names:
        found[name] = files = family_named(name, settings).find(store)
        if wanted := _of_tasks(files, pending) if settings.task else files:
            chosen[name] = wanted
            pending -= {task_of(file).casefold() for file in wanted}
            # Connectivity has no conditions to decode.
            if not pending or StudyDesign.of(settings).conditions:
                break
    if not any(found.values()):
        found = {name: family_named(name, settings).find(store) for name in _LAST_RESORT}
    if not any(found.values()):
        raise MissingInputError(
            f"{store.root} has no effect maps or time series. Run the participant level first, "
            "or give --features-dir or --features-pattern."
        )
    return chosen or {name: files for name, files in found.items() if files}


def _tasks_to_fuse(files: FilesByFamily, settings: Settings) -> tuple[str, ...]:
    """The named tasks that have what is asked for, if they are several."""
    conditions = _conditions_by_task(files)
    decoded = set(map(_folded, StudyDesign.of(settings).conditions))
    asked = set(map(_folded, settings.conditions))
    tasks = tuple(
        task
        for name in settings.task
        for task, present in conditions.items()
        if task.casefold() == name.casefold()
        and decoded <= present
        and (asked & present or not (asked and present))
    )
    if len(tasks) < 2:
        return ()
    if apart := [name for name in files if not family_named(name, settings).fuses_tasks]:
        raise UsageError(f"--features {apart[0]} takes one task at a time. Give one --task.")
    return tasks


def _only_task(files: FilesByFamily, settings: Settings) -> str:
    """The one task that all families have; of several, the one with the conditions asked for."""
    tasks = sorted(set.intersection(*(set(map(task_of, each)) for each in files.values())))
    asked = set(map(_folded, (*settings.conditions, *StudyDesign.of(settings).conditions)))
    conditions = _conditions_by_task(files)
    tasks = [task for task in tasks if asked <= conditions[task]] or tasks
    if not tasks:
        raise NothingSelectedError(
            f"No task has all of these features: {join_names(files)}. To fuse tasks, name them "
            "with --task."
        )
    if len(tasks) > 1 and not asked <= conditions[tasks[0]]:
        raise UsageError(
            f"None of the tasks {join_names(tasks)} has all of {join_names(sorted(asked))}. "
            "Give one --task, and its conditions."
        )
    if len(tasks) > 1:
        raise UsageError(
            f"There are features of several tasks: {join_names(tasks)}. Give one --task, or "
            "several to fuse them."
        )
    return tasks[0]


def _conditions_by_task(files: FilesByFamily) -> dict[str, set[str]]:
    conditions: dict[str, set[str]] = {}
    for file in (file for of_family in files.values() for file in of_family):
        conditions.setdefault(task_of(file), set()).update(filter(None, [condition_of(file)]))
    return conditions


def _folded(condition: str) -> str:
    return to_label(condition).casefold()
