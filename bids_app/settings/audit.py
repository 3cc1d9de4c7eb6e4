"""Options of the confound audit, harmonisation and saved models."""

from pathlib import Path

from bids_app.settings.options import OptionGroup, option


class AuditOptions(OptionGroup):
    """Audit, sites and saved models"""

    learning_curve: bool = option(False, "Also validate on growing shares of the training set.")
    apply: Path | None = option(None, "Predict with this saved model.", "MODEL_DIR")
