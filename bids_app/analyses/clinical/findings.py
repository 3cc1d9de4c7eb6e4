"""What the figures for the clinic add to a study's findings."""

from collections.abc import Mapping

from bids_app.analyses.clinical.decision import describe_decision_curve
from bids_app.analyses.clinical.forced_choice import describe_uncounted_pairs
from bids_app.analyses.clinical.rates import describe_operating_points
from bids_app.analyses.sections import Performance
from bids_app.core.findings import Findings
from bids_app.study.study import Study
from bids_app.validation.evaluation import Evaluation


def describe_clinical_use(
    study: Study, evaluations: Mapping[str, Evaluation], performance: Performance
) -> Findings:
    headline = performance.headline
    where = "cross-validation" if headline == "cv" else "test set"
    if (performance.headline_metric or "").startswith("within_site"):
        where += ", over all sites"  # Unlike the headline, these figures gain from site.
    findings = describe_decision_curve(study, evaluations, performance, where)
    findings.add(describe_operating_points(study, evaluations, headline, where))
    findings.add(describe_uncounted_pairs(study, headline, evaluations[headline]))
    return findings
