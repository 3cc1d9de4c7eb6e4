"""The design of a study, as its settings define it. Nothing else reads the design from them."""

from dataclasses import dataclass
from enum import StrEnum, auto

from bids_app.core.errors import UsageError
from bids_app.settings.model import Settings
from bids_app.validation.splits import ResamplingPlan

#: Without ``--target``, the first of these columns is predicted.
USUAL_TARGETS = ("group", "diagnosis")
#: The target that classifies a subject's visits.
SESSION = "session"


class AnalysisKind(StrEnum):
    PREDICTION = auto()
    #: Conditions are classified within each group of subjects, and the groups are compared.
    BY_GROUP = auto()
    PAIRWISE = auto()
    #: Several targets are predicted from the same features, on the same folds.
    TARGETS = auto()
    #: A saved model is validated on new subjects.
    EXTERNAL = auto()
    #: The subjects' own predictions of a time series are summarised.
    TIMESERIES = auto()
    #: A group ICA, with nothing to predict.
    DECOMPOSITION = auto()


class SampleKind(StrEnum):
    """What one row of the feature matrix is."""

    SUBJECT = auto()
    VISIT = auto()
    #: One condition of a subject, or of a run.
    CONDITION = auto()
    TRIAL = auto()


@dataclass(frozen=True)
class StudyDesign:
    """What a sample is, what is independent, and what may be exchanged.

    Attributes
    ----------
    sample : SampleKind
    conditions : tuple of str
        The conditions that are classified, if any.
    trial_target : str or None
        The column of the events that is predicted from each trial, if any.
    unit : {"subject", "pair", "site", "run"}
        What is held out together. Relatives are, in any case.
    sessions : {"average", "separate", "change"} or None
        How a subject's several visits are used.
    classifies_visits : bool
        Whether the target is which visit a sample is.
    plan : ResamplingPlan
        How folds are drawn and labels permuted.
    external : bool
        Whether a saved model is applied, so that every sample is a test sample.
    """

    sample: SampleKind
    conditions: tuple[str, ...]
    trial_target: str | None
    unit: str
    sessions: str | None
    classifies_visits: bool
    plan: ResamplingPlan
    external: bool

    @classmethod
    def of(cls, settings: Settings) -> "StudyDesign":
        separate = settings.sessions == "separate"
        sample = SampleKind.VISIT if separate else SampleKind.SUBJECT
        classifies_visits = separate and (settings.target or "").casefold() in (
            SESSION,
            "session_id",
        )
        exchangeability_block: str | None
        if "trials" in settings.features:
            sample, exchangeability_block = SampleKind.TRIAL, "scan"
        elif settings.decode:
            sample, exchangeability_block = SampleKind.CONDITION, "unit"
        elif classifies_visits:
            exchangeability_block = "participant_id"
        elif settings.cv_unit == "pair":
            exchangeability_block = "pair"
        else:
            exchangeability_block = "site" if settings.site or settings.cv_unit == "site" else None
        plan = ResamplingPlan(
            split_by=settings.cv_unit if settings.cv_unit in ("site", "run") else "unit",
            folds=settings.folds if settings.cv == "kfold" else None,
            repeats=settings.repeats,
            permute_within=exchangeability_block,
            seed=settings.random_seed,
        )
        return cls(
            sample=sample,
            conditions=settings.decode[0] if settings.decode else (),
            trial_target=settings.trial_target,
            unit=settings.cv_unit,
            sessions=settings.sessions,
            classifies_visits=classifies_visits,
            plan=plan,
            external=settings.apply is not None,
        )

    @property
    def within_scans(self) -> bool:
        """Whether one visit gives several samples: its conditions or its trials."""
        return self.sample in (SampleKind.CONDITION, SampleKind.TRIAL)

    @property
    def within_subjects(self) -> bool:
        """Whether every subject has samples of several classes or values, which are compared."""
        return self.within_scans or self.classifies_visits


def analysis_kind(settings: Settings, has_default_target: bool) -> AnalysisKind:
    """``has_default_target`` says whether the subjects' table has a default target column."""
    if settings.apply:
        return AnalysisKind.EXTERNAL
    if "timeseries" in settings.features:
        return AnalysisKind.TIMESERIES
    if settings.targets:
        return AnalysisKind.TARGETS
    if settings.decode and settings.target:
        return AnalysisKind.BY_GROUP
    if settings.pairwise:
        return AnalysisKind.PAIRWISE
    has_target = settings.target or settings.decode or has_default_target
    if settings.features == ("ica",) and not has_target:
        return AnalysisKind.DECOMPOSITION
    return AnalysisKind.PREDICTION


def check_design(settings: Settings) -> None:
    """Refuse options that contradict each other, or that lack another."""
    design = StudyDesign.of(settings)
    if design.unit == "run" and not design.within_scans:
        raise UsageError("--cv-unit run is for --decode: a subject's runs make one sample.")
    if settings.harmonize != "none" and not settings.site:
        raise UsageError("--harmonize needs --site, the column that names the sites.")
    if design.unit == "site" and not settings.site:
        raise UsageError("--cv-unit site needs --site, the column that names the sites.")
    if settings.pair and design.unit in ("site", "run"):
        raise UsageError(f"--cv-unit {design.unit} can split a --pair. Give one of them.")
    if design.conditions and settings.classes and not settings.target:
        raise UsageError(
            "--classes are groups of a --target. To decode in some subjects only, give "
            "--include COL=VALUE."
        )
    if design.sessions == "change" and (design.unit == "run" or design.sample is SampleKind.TRIAL):
        raise UsageError("--sessions change compares whole visits, so not their runs or trials.")
    if design.classifies_visits and design.within_scans:
        raise UsageError("--target session classifies visits, and --decode conditions. Give one.")
    if settings.predictors and design.within_scans:
        raise UsageError("--predictors are the same in every condition and trial of a visit.")
    if settings.match and design.sample is SampleKind.VISIT:
        raise UsageError("--match pairs up subjects, not visits. Leave out --sessions separate.")
    if settings.match and design.within_scans:
        raise UsageError("--match pairs up subjects of two groups; --decode compares conditions.")
    if settings.match and settings.pair:
        raise UsageError("--match makes the pairs that --pair names. Give one of them.")
    if settings.caliper and not settings.match:
        raise UsageError("--caliper needs --match, the columns to match on.")
    if settings.site_transfer and not (settings.site or settings.recipe):
        raise UsageError("--site-transfer needs --site, the column that names the sites.")
    if settings.test_set and settings.test_fraction:
        raise UsageError("Give --test-set or --test-fraction, not both.")
