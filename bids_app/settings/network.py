"""Options of network features, ranking and graphical models."""

from pydantic import PositiveInt

from bids_app.settings.options import OptionGroup, option


class NetworkOptions(OptionGroup):
    """Networks and graphical models"""

    top_k: tuple[PositiveInt, ...] = option(
        (), "Keep the best-ranked features in each fold. Several values are tuned there.", "N"
    )
    graph_structure: bool = option(False, "Also estimate and compare each group's graph.")
