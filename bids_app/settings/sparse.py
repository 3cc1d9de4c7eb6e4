"""Options of the elastic net and of predicting time series."""

from bids_app.settings.options import OptionGroup, option


class SparseOptions(OptionGroup):
    """Sparse regression"""

    predict_timeseries: str | None = option(
        None, "Participant level: predict this time-varying variable from the voxels.", "VARIABLE"
    )
