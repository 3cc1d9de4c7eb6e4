"""Several analyses' features in as few passes over the images as their settings allow."""

from collections.abc import Sequence
from typing import Any

from bids_app.core import registry
from bids_app.core.errors import UsageError, listing
from bids_app.core.progress import log
from bids_app.inputs.discovery import Run, find_runs
from bids_app.inputs.runs import EVENT_SETTINGS
from bids_app.inputs.stop_signal import matching_runs
from bids_app.settings.inputs import InputOptions
from bids_app.settings.model import Settings, flag
from bids_app.workflows.participant.jobs import differences, families_by_task
from bids_app.workflows.resources import RESOURCES

Pass = tuple[Settings, list[Run]]


def plan_passes(analyses: Sequence[Settings]) -> list[Pass]:
    """The settings and runs of each pass; an error if two would write one file differently."""
    passes = [_with_runs(settings) for settings in _merged(analyses)]
    seen: dict[str, dict[str, Any]] = {}
    for settings, runs in passes if len(passes) > 1 else ():
        for task, families in families_by_task(runs, settings, quiet=True).items():
            for family in families:
                wanted = family.recorded_settings(runs[0].space)
                first = seen.setdefault(f"{task} {family.name} {family.variant}", wanted)
                if names := differences(first, wanted):
                    raise UsageError(
                        f"The analyses differ in {listing(map(flag, names))}, and one OUTPUT_DIR "
                        f"holds one version of the {family.name} features. Give each its own call."
                    )
    return passes


def _merged(analyses: Sequence[Settings]) -> list[Settings]:
    """One ``Settings`` for analyses that extract alike, with the features of them all."""
    if len(analyses) == 1:
        return list(analyses)
    names = [*InputOptions.model_fields, *EVENT_SETTINGS, *RESOURCES, "predict_timeseries"]
    names += [name for one in registry.FAMILIES.values() for name in registry.load(one).depends_on]
    merged: dict[str, Settings] = {}
    for one in analyses:
        key = repr((one.values(set(names) - {"contrast"}), bool(one.features)))
        first = merged.get(key, one)
        if clash := [n for n, text in one.contrast.items() if first.contrast.get(n, text) != text]:
            raise UsageError(f"The analyses give the contrast {clash[0]} two meanings. Rename one.")
        features = tuple(dict.fromkeys(first.features + one.features))
        merged[key] = first.but(features=features, contrast=first.contrast | one.contrast)
    return list(merged.values())


def _with_runs(settings: Settings) -> Pass:
    if settings.stats_model and settings.baseline:
        raise UsageError(
            "--baseline does not apply to a --stats-model: its X says what is modelled."
        )
    runs = find_runs(settings)
    if settings.paradigm:
        runs = matching_runs(runs, settings)
    if runs[0].is_cifti and settings.smoothing_fwhm:
        log.info("CIFTI series are not smoothed, as their files do not hold the surface's mesh.")
        settings = settings.but(smoothing_fwhm=0.0)
    return settings, runs
