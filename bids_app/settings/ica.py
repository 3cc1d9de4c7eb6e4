"""Options of group ICA."""

from bids_app.settings.options import OptionGroup, option


class IcaOptions(OptionGroup):
    """Independent components"""

    ica_components: int = option(30, "Independent components.", "N", ge=2)
