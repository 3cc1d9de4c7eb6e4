"""The TRIPOD+AI checklist, filled in as far as an analysis's results can."""

from collections.abc import Iterator, Sequence
from functools import partial

from bids_app import registry
from bids_app.analyses.clinical.decision import DecisionCurve
from bids_app.analyses.clinical.rates import AtSpecificity
from bids_app.analyses.sections import AppliedModel, Question
from bids_app.analyses.targets.sections import ManyTargets
from bids_app.core.errors import counted, join_names
from bids_app.reports.manuscript import as_markdown
from bids_app.reports.opening import answer
from bids_app.reports.page import Table
from bids_app.reports.wording import capital, features_in_words, metric_name, number, series
from bids_app.reports.written import NotWrittenError, Part, Results
from bids_app.study.design import AnalysisKind
from bids_app.validation.headline import UNBALANCED

SOURCE = (
    "Item numbers are those of Collins et al. (2024), BMJ 385, e078378, "
    "doi:10.1136/bmj-2023-078378; the statement has each item's full wording."
)
#: Each item's topic, and what only the author can supply.
ITEMS = {
    "1": ("Title", "Name the kind of study, the population and the outcome."),
    "2": ("Abstract", "Write it."),
    "3a-c": ("Background", "Clinical context, intended use and users, known inequalities."),
    "4": ("Objectives", "State them."),
    "5a-b": ("Data", "Sources, why they were chosen, and dates."),
    "6a": ("Setting", "Kind and location of the centres."),
    "6b": ("Eligibility", "Criteria at recruitment."),
    "6c": ("Treatments", "Those received, and how they were handled."),
    "7": ("Data preparation", "Visual quality control, and whether it was alike for all groups."),
    "8a-c": ("Outcome", "Its definition, who assessed it, when, and whether blind."),
    "9a-c": ("Predictors", "Why these, and the acquisition."),
    "10": ("Sample size", "Justify it."),
    "11": ("Missing data", ""),
    "12a": ("Use of the data", ""),
    "12b": ("Handling of predictors", ""),
    "12c": ("Model and tuning", "Why this model, and any others that were tried."),
    "12d": ("Heterogeneity across clusters", ""),
    "12e": ("Measures of performance", "Clinical utility, if it was assessed."),
    "12f": ("Model updating", ""),
    "12g": ("Calculation of predictions", ""),
    "13": ("Class imbalance", ""),
    "14": ("Fairness", "The approach, and its rationale."),
    "15": ("Model output", ""),
    "16": ("Training against evaluation data", "Differences in setting, eligibility and measures."),
    "17": ("Ethical approval", "The committee, and consent."),
    "18a-f": ("Open science", "Funding, conflicts, protocol, registration, data and code."),
    "19": ("Patient and public involvement", "Describe it, or state that there was none."),
    "20a": ("Flow of participants", "Those lost before preprocessing."),
    "20b-c": ("Characteristics", "Dates, and treatments."),
    "21": ("Numbers in each analysis", ""),
    "22": ("Model specification", "Where others can get it."),
    "23a": ("Performance", ""),
    "23b": ("Heterogeneity of performance", ""),
    "24": ("Results of updating", ""),
    "25": ("Interpretation", "Write it."),
    "26": ("Limitations", "Write them; the page's first lines name some."),
    "27a-c": ("Usability", "Poor input, the expertise needed, and next steps."),
}


#: The items that differ for a scikit-learn estimator, which is not saved.
_OF_ESTIMATOR = {
    "11": "Subjects without a target were left out; see the methods text for missing features.",
    "12g": "By the estimator, which was not saved.",
    "13": "As the estimator treats it; see the methods text.",
    "15": "The estimator's own predictions.",
    "22": "",
}


def _uses(parts: Sequence[Part]) -> str:
    """How the data were split. Groups and pairs of groups may differ in folds and test sets."""
    schemes = filter(None, (part.performance.validation for part in parts))
    folds = sorted({scheme.folds for scheme in schemes})
    tested = sorted({part.study.n_test_subjects for part in parts if part.performance.test})
    is_unbalanced = any(part.performance.test_doubt == UNBALANCED for part in parts)
    test_set = "an unmatched, unbalanced remainder" if is_unbalanced else "an independent test set"
    uses = [
        folds and f"cross-validation over {parts[0].study.unit}s in {series(folds, 'or')} folds",
        tested and f"{test_set} of {series(tested, 'or')} subjects",
    ]
    return f"Used for {series(filter(None, uses))}{', in each part' if len(parts) > 1 else ''}."


def _thresholds(part: Part) -> str:
    if not (section := AtSpecificity.find(part.metrics)):
        return ""
    nominal = sorted({point.nominal for points in section.splits.values() for point in points})
    levels = series(f"{level:.0%}" for level in nominal)
    return f" Thresholds for {levels} specificity were set on training data alone."


def _clinical_measures(part: Part) -> str:
    words = " Sensitivity at a set specificity." if AtSpecificity.find(part.metrics) else ""
    if curve := DecisionCurve.find(part.metrics):
        prevalence = f"{100 * curve.prevalence:.3g}%"
        words += f" Clinical utility: a decision curve at a prevalence of {prevalence}."
    return words


def _numbers(results: Results) -> str:
    studies = [(part.label, part.study) for part in results.parts]
    return (
        " ".join(
            f"{label}{': ' * bool(label)}"
            f"{study.counts_in_words(study.target.counts) or counted(study.n_samples, 'sample')}."
            for label, study in studies
        )
        or "See the table of targets."
    )


def _known(results: Results, parts: Sequence[Part]) -> dict[str, str]:
    cohort, settings, part = results.cohort, results.settings, parts[0]
    asked = Question.read(results.metrics if results.parts else part.metrics)
    target, site = asked.target, settings["site"]
    named = [c if asked.is_bare_code(c) else asked.name_of(c) for c in target.classes]
    classes, left_out = target.classes, len(cohort.excluded)
    rules = [
        name
        for name in ("include", "exclude", "max_mean_fd", "min_minutes", "min_trials")
        if settings[name]
    ]
    measures = series(map(metric_name, part.splits[part.performance.headline]))
    tabled = partial(results.find, "table")
    subgroups = "See the table of accuracy by subgroup." if tabled(suffix="subgroups") else ""
    return {
        "6b": f"Selected by {series(f'{name} {number(settings[name])}' for name in rules)}."
        if rules
        else "",
        "7": "See the methods text, under Features." if cohort.extraction else "",
        "8a-c": target.name + (f": {series(named, 'or')}." if classes else ", a number."),
        "9a-c": f"Computed from {features_in_words(cohort.features, results.settings)}.",
        "10": f"{cohort.n_subjects} subjects.",
        "11": "Subjects without a target or any features were left out; a missing feature or "
        "covariate took the training mean.",
        "12a": _uses(parts),
        "12b": "See the methods text. Every transformation was fitted on training data alone.",
        "12c": f"Fitted by {registry.MODELS[part.study.model].title}; see the methods text.",
        "12d": f"Performance is also given within the levels of {site}."
        if site
        else "No site was named.",
        "12e": f"{capital(measures)}, with 95% intervals.{_clinical_measures(part)}",
        "12f": "The model was not updated.",
        "12g": "By the saved model, with fmripredict --apply.",
        "13": "No resampling; classes had equal priors." if classes else "Not applicable.",
        "14": subgroups,
        "15": f"A score, a probability and the class with the highest score.{_thresholds(part)}"
        if classes
        else "A number.",
        "20a": f"{cohort.n_subjects} included and {left_out} left out; see Participants.",
        "20b-c": "See the tables of characteristics." if tabled(suffix="characteristics") else "",
        "21": _numbers(results),
        "22": "The analysis's model folder holds all that prediction needs.",
        "23a": answer(results),
        "23b": subgroups or "Not examined.",
        "24": "Not applicable.",
    }


def _of_applied(applied: AppliedModel) -> dict[str, str]:
    """The items that differ where a saved model was evaluated and none was developed."""
    model, seen = applied.model, applied.n_trained_on
    overlap = f" Of the subjects, {seen} had trained it." if seen else ""
    return {
        "12a": f"Used only to evaluate the saved model {model}.{overlap}",
        "12b": "As the saved model prescribes; nothing was fitted to these data.",
        "12c": f"None was developed here; see the analysis that trained {model}.",
        "22": f"The folder of the saved model {model} holds all that prediction needs.",
    }


def _of_many(many: ManyTargets, part: Part) -> dict[str, str]:
    """The items that differ where there are several targets, of which ``part`` is one."""
    measures = dict.fromkeys(metric_name(score.metric) for score in many.scores("cv").values())
    tested = f" Another {many.n_test_subjects} were a test set." if many.n_test_subjects else ""
    with_classes = any(result.classes for result in many.targets.values())
    return {
        "8a-c": f"{counted(len(many.targets), 'target')}: {join_names(many.targets)}.",
        "11": "Each target used the subjects who had it; a missing feature or covariate took the "
        "training mean.",
        "12a": _uses([part]) + tested,
        "12e": f"{capital(series(measures))}, with 95% intervals and p corrected across targets.",
        "13": "No resampling; classes had equal priors." if with_classes else "Not applicable.",
        "15": "A number; or for classes, a score, a probability and the class with the highest "
        "score.",
        "22": "Each target's model folder holds all that prediction needs.",
    }


def checklist(results: Results) -> Iterator[Table]:
    if not (part := results.described):
        raise NotWrittenError
    known = _known(results, results.parts or [part])
    if results.many_targets:
        known |= _of_many(results.many_targets, part)
    if results.kind is AnalysisKind.EXTERNAL:
        known |= _of_applied(AppliedModel.read(results.metrics))
    if results.settings["model"] == registry.ESTIMATOR:
        known |= _OF_ESTIMATOR
    elif registry.PYTHON_ONLY.keys() & set(results.cohort.features):
        known["12g"] = "By the saved model, with load_model() in Python."
    items = dict(ITEMS)
    if DecisionCurve.find(part.metrics):
        items["12e"] = ITEMS["12e"][0], "Why this prevalence, and which thresholds are reasonable."
    rows = [
        (item, topic, results.in_its_terms(known.get(item, "")), todo)
        for item, (topic, todo) in items.items()
    ]
    header = ("item", "topic", "known from the analysis", "for the author")
    yield Table("TRIPOD+AI checklist", SOURCE, header, rows, folded=True)


def checklist_markdown(table: Table) -> str:
    rows = [table.header, ["---"] * len(table.header), *table.rows]
    lines = [f"| {' | '.join(as_markdown(str(cell)) for cell in row)} |" for row in rows]
    return "\n".join([f"# {table.title}", "", table.caption, "", *lines, ""])
