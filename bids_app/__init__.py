"""fmripredict: from fMRIPrep derivatives to a validated predictor."""

__version__ = "0.1.0"
