"""Every model and feature family, by the name that users type.

An entry names the parts of a method, which all lie in the method's folder. Each part is imported
only when it is used, so that ``--help`` and small calls start quickly.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bids_app.analyses.outcome import StudyOutcome, Variables
    from bids_app.core.arrays import Array
    from bids_app.core.findings import Findings
    from bids_app.core.learning import Learner
    from bids_app.features.base import Family
    from bids_app.reports.page import MethodReport
    from bids_app.settings.model import Settings
    from bids_app.study.cohort import Cohort


class Method:
    """What a method adds to the results that every analysis has.

    Attributes
    ----------
    title : str
        Its name within a sentence, such as "a Gaussian process".
    tables : tuple of str
        The suffixes of the tables that it writes into an analysis's folder.
    libraries : tuple of str
        The libraries that it alone runs on, which the methods text credits.
    template : str
        Its paragraphs of the methods text: a Jinja file, relative to the package. The macros that
        it may define are listed in ``boilerplate/methods.jinja``.
    """

    title = ""
    tables: tuple[str, ...] = ()
    libraries: tuple[str, ...] = ()
    template = ""

    def check(self, cohort: Cohort) -> None:
        """Refuse, before anything is fitted, options of its own that cannot work."""

    def explain(self, outcome: StudyOutcome) -> Findings | None:
        """Its metrics, tables, maps and sentences, from a validated study."""
        return None

    def report(self) -> MethodReport | None:
        """Its figures and tables on an analysis's page, and its sections of ``metrics.json``."""
        return None


class Model(Method):
    """A value of ``--model``.

    Attributes
    ----------
    has_patterns : bool
        Whether it is linear, so that its weights are transformed into activation patterns.
    is_sparse : bool
        Whether most weights are zero, so that the report draws them without a threshold.
    selects_variables : bool
        Whether it keeps so few variables that ``--correlate`` relates each to the measures.
    takes_matrix : bool
        Whether it is fitted on centred features, and not on each subject's covariance matrix.
    is_for_correlations : bool
        Whether it is published for Fisher's z between regions, which are then its default features.
    """

    has_patterns = False
    is_sparse = False
    selects_variables = False
    takes_matrix = True
    is_for_correlations = False

    def learner(self) -> type[Learner]:
        raise NotImplementedError

    def classification_scores(self, outcome: StudyOutcome, variables: Variables) -> Array | None:
        """Scores ``(samples, classes)`` of the final model that ``--correlate`` also relates."""
        return None


class FeatureFamily(Method):
    """A value of ``--features``."""

    def family(self) -> type[Family]:
        raise NotImplementedError


class _Ridge(Model):
    title = "ridge regression"
    template = "models/ridge/methods.jinja"
    has_patterns = True

    def learner(self) -> type[Learner]:
        from bids_app.models.ridge.learner import Ridge

        return Ridge

    def report(self) -> MethodReport:
        from bids_app.models.ridge.report import REPORT

        return REPORT


class _GaussianProcess(Model):
    title = "a Gaussian process"
    template = "models/gp/methods.jinja"
    has_patterns = True
    tables = ("kernels", "contributions", "regions", "regionWeights")

    def learner(self) -> type[Learner]:
        from bids_app.models.gp.learner import GaussianProcess

        return GaussianProcess

    def check(self, cohort: Cohort) -> None:
        from bids_app.models.gp.explanation import check_regions

        check_regions(cohort)

    def explain(self, outcome: StudyOutcome) -> Findings:
        from bids_app.models.gp.explanation import describe_maps

        return describe_maps(outcome)

    def report(self) -> MethodReport:
        from bids_app.models.gp.report import REPORT

        return REPORT


class _StepwiseLda(Model):
    title = "stepwise discriminant analysis"
    template = "models/stepwise/methods.jinja"
    has_patterns = True
    is_sparse = True
    tables = ("steps", "selection", "functions", "scores", "optimisticnull")
    selects_variables = True

    def learner(self) -> type[Learner]:
        from bids_app.models.stepwise.learner import StepwiseDiscriminant

        return StepwiseDiscriminant

    def explain(self, outcome: StudyOutcome) -> Findings:
        from bids_app.models.stepwise.explanation import explain

        return explain(outcome)

    def classification_scores(self, outcome: StudyOutcome, variables: Variables) -> Array:
        from bids_app.models.stepwise.explanation import classification_scores

        return classification_scores(outcome, variables)

    def report(self) -> MethodReport:
        from bids_app.models.stepwise.report import REPORT

        return REPORT


class _ElasticNet(Model):
    title = "an elastic net"
    template = "models/elastic_net/methods.jinja"
    has_patterns = True
    is_sparse = True

    def learner(self) -> type[Learner]:
        from bids_app.models.elastic_net.learner import ElasticNet

        return ElasticNet

    def report(self) -> MethodReport:
        from bids_app.models.elastic_net.report import REPORT

        return REPORT


class _Gmrf(Model):
    title = "Gaussian Markov random fields"
    template = "models/graphical/gmrf.jinja"

    def learner(self) -> type[Learner]:
        from bids_app.models.graphical.learners import Gmrf

        return Gmrf

    def report(self) -> MethodReport:
        from bids_app.models.graphical.report import GMRF_REPORT

        return GMRF_REPORT


class _GraphStructure(Method):
    template = "models/graphical/graphs.jinja"
    tables = ("nodes", "edges", "penalties", "differences")

    def explain(self, outcome: StudyOutcome) -> Findings:
        from bids_app.models.graphical.explanation import describe_graphs

        return describe_graphs(outcome)

    def report(self) -> MethodReport:
        from bids_app.models.graphical.report import GRAPHS_REPORT

        return GRAPHS_REPORT


class _GraphLikelihood(_GraphStructure, Model):
    title = "the likelihood of group graphs"
    takes_matrix = False

    def learner(self) -> type[Learner]:
        from bids_app.models.graphical.learners import GraphLikelihood

        return GraphLikelihood


class _Svm(Model):
    title = "a linear support vector machine"
    template = "models/svm/methods.jinja"
    has_patterns = True

    def learner(self) -> type[Learner]:
        from bids_app.models.svm.learner import LinearSvm

        return LinearSvm


class _Logistic(Model):
    title = "logistic regression"
    template = "models/logistic/methods.jinja"
    has_patterns = True
    tables = ("coefficients",)

    def learner(self) -> type[Learner]:
        from bids_app.models.logistic.learner import Logistic

        return Logistic

    def report(self) -> MethodReport:
        from bids_app.models.logistic.report import REPORT

        return REPORT


class _NaiveBayes(Model):
    title = "Gaussian naive Bayes"
    template = "models/naive_bayes/methods.jinja"

    def learner(self) -> type[Learner]:
        from bids_app.models.naive_bayes.learner import NaiveBayes

        return NaiveBayes


class _Cpm(Model):
    title = "connectome-based predictive modelling"
    template = "models/cpm/methods.jinja"
    has_patterns = True
    is_sparse = True
    is_for_correlations = True
    tables = ("cpmNetworks", "cpmEdges", "cpmNodes")

    def learner(self) -> type[Learner]:
        from bids_app.models.cpm.learner import Cpm

        return Cpm

    def check(self, cohort: Cohort) -> None:
        from bids_app.models.cpm.explanation import refuse_top_k

        refuse_top_k(cohort.settings)

    def explain(self, outcome: StudyOutcome) -> Findings:
        from bids_app.models.cpm.explanation import describe_networks

        return describe_networks(outcome)

    def report(self) -> MethodReport:
        from bids_app.models.cpm.report import REPORT

        return REPORT


class _TopK(Method):
    template = "models/top_k/methods.jinja"
    tables = ("ranking", "topk")

    def explain(self, outcome: StudyOutcome) -> Findings:
        from bids_app.models.top_k.explanation import describe_ranking

        return describe_ranking(outcome)

    def report(self) -> MethodReport:
        from bids_app.models.top_k.report import REPORT

        return REPORT


class _Glm(FeatureFamily):
    title = "task activation maps"
    template = "features/glm/methods.jinja"

    def family(self) -> type[Family]:
        from bids_app.features.glm.family import GlmFamily

        return GlmFamily


class _Ica(FeatureFamily):
    title = "independent components"
    template = "features/ica/methods.jinja"
    tables = ("components", "spectra", "features", "betas", "orders")

    def family(self) -> type[Family]:
        from bids_app.features.ica.family import IcaFamily

        return IcaFamily

    def check(self, cohort: Cohort) -> None:
        from bids_app.features.ica.given import check_given_files

        check_given_files(cohort.settings, cohort.space_of("ica"))

    def explain(self, outcome: StudyOutcome) -> Findings:
        from bids_app.features.ica.explanation import describe_components

        return describe_components(outcome)

    def report(self) -> MethodReport:
        from bids_app.features.ica.report import REPORT

        return REPORT


class _Connectivity(FeatureFamily):
    title = "functional connectivity"
    template = "features/connectivity/methods.jinja"

    def family(self) -> type[Family]:
        from bids_app.features.connectivity.family import ConnectivityFamily

        return ConnectivityFamily


class _Alff(FeatureFamily):
    title = "the amplitude of low-frequency fluctuations"

    def family(self) -> type[Family]:
        from bids_app.features.local.family import AlffFamily

        return AlffFamily


class _Reho(FeatureFamily):
    title = "regional homogeneity"

    def family(self) -> type[Family]:
        from bids_app.features.local.family import RehoFamily

        return RehoFamily


class _Network(FeatureFamily):
    title = "voxel network measures"
    template = "features/network/methods.jinja"

    def family(self) -> type[Family]:
        from bids_app.features.network.family import NetworkFamily

        return NetworkFamily


class _Behavior(FeatureFamily):
    title = "task behavior"
    template = "features/stop_signal/methods.jinja"

    def family(self) -> type[Family]:
        from bids_app.features.stop_signal.family import BehaviorFamily

        return BehaviorFamily


class _Table(FeatureFamily):
    title = "the subjects' table"
    template = "features/table/methods.jinja"

    def family(self) -> type[Family]:
        from bids_app.features.table.family import TableFamily

        return TableFamily

    def report(self) -> MethodReport:
        from bids_app.features.table.report import REPORT

        return REPORT


class _Trials(FeatureFamily):
    title = "single-trial maps"
    template = "features/trials/methods.jinja"

    def family(self) -> type[Family]:
        from bids_app.features.trials.family import TrialsFamily

        return TrialsFamily

    def explain(self, outcome: StudyOutcome) -> Findings:
        from bids_app.features.trials.explanation import describe_trials

        return describe_trials(outcome)


class _Timeseries(FeatureFamily):
    title = "voxel time series"
    template = "analyses/timeseries/methods.jinja"

    def family(self) -> type[Family]:
        from bids_app.analyses.timeseries.family import TimeseriesFamily

        return TimeseriesFamily

    def report(self) -> MethodReport:
        from bids_app.analyses.timeseries.report import REPORT

        return REPORT


class _Array(FeatureFamily):
    title = "the given features"
    template = "features/arrays/methods.jinja"

    def family(self) -> type[Family]:
        from bids_app.features.arrays.family import ArrayFamily

        return ArrayFamily


class _Variables(_Array):
    def family(self) -> type[Family]:
        from bids_app.features.arrays.family import VariablesFamily

        return VariablesFamily


class _Estimator(Model):
    title = "a scikit-learn estimator"
    template = "models/scikit/methods.jinja"
    libraries = ("scikit-learn",)

    def learner(self) -> type[Learner]:
        from bids_app.models.scikit.learner import ScikitLearner

        return ScikitLearner

    def report(self) -> MethodReport:
        from bids_app.models.scikit.report import REPORT

        return REPORT


#: The features as they are, the features to be standardised, and the model, of ``validate()``.
ARRAY, VARIABLES, ESTIMATOR = "array", "variables", "estimator"
PYTHON_ONLY: dict[str, Any] = {ARRAY: _Array(), VARIABLES: _Variables(), ESTIMATOR: _Estimator()}


class _Listing(dict[str, Any]):
    """Lists what the command offers, and also looks up what only Python can give."""

    def __missing__(self, name: str) -> Any:
        return PYTHON_ONLY[name]


MODELS: dict[str, Model] = {
    "ridge": _Ridge(),
    "gp": _GaussianProcess(),
    "stepwise-lda": _StepwiseLda(),
    "elastic-net": _ElasticNet(),
    "gmrf": _Gmrf(),
    "graph-likelihood": _GraphLikelihood(),
    "svm": _Svm(),
    "logistic": _Logistic(),
    "naive-bayes": _NaiveBayes(),
    "cpm": _Cpm(),
}
FAMILIES: dict[str, FeatureFamily] = {
    "glm": _Glm(),
    "ica": _Ica(),
    "connectivity": _Connectivity(),
    "network": _Network(),
    "alff": _Alff(),
    "reho": _Reho(),
    "behavior": _Behavior(),
    "trials": _Trials(),
    "timeseries": _Timeseries(),
    "table": _Table(),
}
MODELS, FAMILIES = _Listing(MODELS), _Listing(FAMILIES)
#: Methods that go with any model, by the option that asks for them.
OPTIONAL: dict[str, Method] = {"top_k": _TopK(), "graph_structure": _GraphStructure()}


def all_methods() -> list[Method]:
    return [*FAMILIES.values(), *MODELS.values(), *OPTIONAL.values()]


def methods_used(settings: Settings) -> list[Method]:
    return methods_of(settings.features, vars(settings))


def methods_of(families: Iterable[str], settings: Mapping[str, Any]) -> list[Method]:
    """An analysis's families, its model, and the optional methods that the model does not bring."""
    model = MODELS[settings["model"]]
    optional = [
        method
        for option, method in OPTIONAL.items()
        if settings[option] and not isinstance(model, type(method))
    ]
    return [*(FAMILIES[name] for name in families), model, *optional]
