"""Options of the stop-signal paradigm."""

from typing import Literal

from bids_app.settings.options import OptionGroup, option


class StopSignalOptions(OptionGroup):
    """Stop-signal task"""

    paradigm: Literal["stop-signal"] | None = option(
        None, "Derive the conditions and behavior of this paradigm from the events.", "stop-signal"
    )
