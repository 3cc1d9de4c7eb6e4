"""Names that users type, and the code behind each, imported only when it is used."""

from importlib import import_module
from typing import Any

MODELS = {
    "ridge": "bids_app.models.ridge:Ridge",
    "gp": "bids_app.models.gp:GaussianProcess",
    "stepwise-lda": "bids_app.models.stepwise:StepwiseDiscriminant",
    "elastic-net": "bids_app.models.elastic_net:ElasticNet",
    "gmrf": "bids_app.models.gmrf:Gmrf",
    "graph-likelihood": "bids_app.models.graph_likelihood:GraphLikelihood",
    "svm": "bids_app.models.svm:LinearSvm",
    "naive-bayes": "bids_app.models.naive_bayes:NaiveBayes",
}

FAMILIES = {
    "glm": "bids_app.workflows.families.glm:GlmFamily",
    "ica": "bids_app.workflows.families.ica:IcaFamily",
    "connectivity": "bids_app.workflows.families.connectivity:ConnectivityFamily",
    "network": "bids_app.workflows.families.network:NetworkFamily",
    "behavior": "bids_app.workflows.families.behavior:BehaviorFamily",
    "trials": "bids_app.workflows.families.trials:TrialsFamily",
    "timeseries": "bids_app.workflows.families.timeseries:TimeseriesFamily",
}


def load(reference: str) -> Any:
    """Import what ``module:name`` refers to."""
    module, name = reference.split(":")
    return getattr(import_module(module), name)
