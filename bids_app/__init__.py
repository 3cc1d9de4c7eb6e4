"""fmripredict: from fMRIPrep derivatives to a validated predictor."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bids_app.api.features import load_features
    from bids_app.api.model import load_model
    from bids_app.api.validation import validate

__version__ = "0.1.0"
__all__ = ["load_features", "load_model", "validate"]
_MODULES = {"load_features": "features", "load_model": "model", "validate": "validation"}


def __getattr__(name: str) -> Any:
    # On demand, so that the command starts without NumPy, pandas and scikit-learn.
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"bids_app.api.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
