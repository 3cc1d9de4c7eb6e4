"""Names that users type, and the code behind each, imported only when it is used."""

from importlib import import_module
from typing import Any

MODELS = {
    "ridge": "bids_app.models.ridge:Ridge",
    "svm": "bids_app.models.svm:LinearSvm",
    "naive-bayes": "bids_app.models.naive_bayes:NaiveBayes",
}

FAMILIES = {
    "glm": "bids_app.workflows.families.glm:GlmFamily",
    "connectivity": "bids_app.workflows.families.connectivity:ConnectivityFamily",
}


def load(reference: str) -> Any:
    """Import what ``module:name`` refers to."""
    module, name = reference.split(":")
    return getattr(import_module(module), name)
