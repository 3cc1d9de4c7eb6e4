"""Options of stepwise discriminant analysis, matching and score correlations."""

from typing import Annotated

from pydantic import BeforeValidator, NonNegativeFloat

from bids_app.settings.options import OptionGroup, as_mapping, option


class DiscriminantOptions(OptionGroup):
    """Stepwise discriminant analysis and study design"""

    stepwise_enter: float = option(
        0.15, "stepwise-lda adds a variable whose p is at most this.", "P", gt=0, le=1
    )
    stepwise_stay: float = option(
        0.15, "stepwise-lda removes a variable whose p is above this.", "P", gt=0, le=1
    )
    stepwise_max: int | None = option(
        None,
        "The most variables that stepwise-lda may hold. Default: a third of the training subjects.",
        "N",
        ge=1,
    )
    match: tuple[str, ...] = option(
        (),
        "Train on subjects matched one to one between the classes, exactly on categories and "
        "within a caliper on numbers. Pairs are held out together, and those left over are the "
        "test set.",
        "COL",
    )
    caliper: Annotated[dict[str, NonNegativeFloat], BeforeValidator(as_mapping)] = option(
        {},
        "How far matched subjects may differ in a number, in its own units. Default: a quarter of "
        "its standard deviation within the classes.",
        "COL=WIDTH",
    )
    correlate: tuple[str, ...] = option((), "Relate held-out scores to these columns.", "COL")
    optimistic: bool = option(False, "Also give the biased estimate that selects before folding.")
    site_transfer: bool = option(False, "Also train on the other sites and test on each in turn.")
