"""Options of Gaussian process models and their designs."""

from bids_app.settings.options import OptionGroup, option


class GaussianProcessOptions(OptionGroup):
    """Gaussian processes"""

    pairwise: bool = option(False, "Classify every pair of groups on every condition.")
