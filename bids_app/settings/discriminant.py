"""Options of stepwise discriminant analysis, matching and score correlations."""

from bids_app.settings.options import OptionGroup, option


class DiscriminantOptions(OptionGroup):
    """Stepwise discriminant analysis and study design"""

    match: tuple[str, ...] = option((), "Match the classes on these columns.", "COL")
    correlate: tuple[str, ...] = option((), "Relate held-out scores to these columns.", "COL")
    optimistic: bool = option(False, "Also give the biased estimate that selects before folding.")
    site_transfer: bool = option(False, "Also train on the other sites and test on each in turn.")
