"""Options that say what is predicted, by which model, and how that is validated."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveFloat, field_validator

from bids_app.core.errors import UsageError, match_name
from bids_app.core.labels import to_label
from bids_app.registry import ESTIMATOR, MODELS
from bids_app.settings.options import (
    KFOLD,
    Assignment,
    OptionGroup,
    Scope,
    as_mapping,
    given,
    option,
    uses_model,
)

#: File names have 255 bytes, and this leaves room for their other parts.
MAX_NAME_LENGTH = 160


class PredictionOptions(OptionGroup):
    """Prediction"""

    target: str | None = option(
        None,
        "The label or number to predict: a column, COL@SESSION, or a difference such as 'A - B'. "
        "Several, or a name with *, are predicted in turn. Default: group or diagnosis.",
        "COL...",
        scope=Scope.STUDY | Scope.QUESTION,
    )
    classes: tuple[str, ...] = option(
        (),
        "The classes to tell apart. Of two, the second is positive.",
        "CLASS",
        scope=Scope.STUDY | Scope.QUESTION,
    )
    decode: tuple[tuple[str, ...], ...] = option(
        (),
        "Classify these conditions. Repeat the option for several sets.",
        "CONDITION",
        scope=Scope.QUESTION,
    )
    model: str = option("ridge", f"One of: {', '.join(MODELS)}.")
    svm_c: tuple[PositiveFloat, ...] = option(
        (1.0,),
        "The SVM's C; for a number, with the target and the rows scaled to unit variance. Several "
        "values are tuned inside each fold.",
        "C",
        min_length=1,
        needs=uses_model("svm") | given("top_k"),
    )
    logistic_c: tuple[PositiveFloat, ...] = option(
        (1.0,),
        "The inverse strength of logistic regression's l2 penalty. Several values are tuned inside "
        "each fold.",
        "C",
        min_length=1,
        needs=uses_model("logistic"),
    )
    cpm_threshold: tuple[Annotated[float, Field(gt=0, lt=1)], ...] = option(
        (0.01,),
        "cpm sums the edges whose correlation with the target has a two-sided p below this. "
        "Several values are tuned inside each fold.",
        "P",
        min_length=1,
        needs=uses_model("cpm"),
    )
    covariates: tuple[str, ...] = option(
        (), "Columns to regress out of the features, fitted in each fold.", "COL"
    )
    predictors: tuple[str, ...] = option(
        (),
        "Columns to use as features; * is a wildcard. Beside brain features, the brain's added "
        "value is tested. To use them alone, give --features table.",
        "COL",
    )
    name: str | None = option(
        None, "The analysis's name. Default: one that describes it.", scope=Scope.STUDY
    )

    @field_validator("model")
    @classmethod
    def _known_model(cls, name: str) -> str:
        return name if name == ESTIMATOR else match_name(name, MODELS, "model")

    @field_validator("name")
    @classmethod
    def _fits_in_a_file_name(cls, name: str | None) -> str | None:
        if name and len(to_label(name)) > MAX_NAME_LENGTH:
            raise UsageError(
                f"--name is part of file names, and takes {len(to_label(name))} characters there. "
                f"Shorten it to {MAX_NAME_LENGTH}."
            )
        return name

    @field_validator("decode", mode="before")
    @classmethod
    def _sets_of_conditions(cls, value: Any) -> Any:
        sets = value if all(isinstance(item, list | tuple) for item in value) else [value]
        if any(
            len({str(name).casefold() for name in names}) < max(2, len(names)) for names in sets
        ):
            raise ValueError("give two or more different conditions")
        return sets


class ValidationOptions(OptionGroup):
    """Validation"""

    cv: Literal["kfold", "leave-one-out"] = option(
        "kfold", "The cross-validation scheme.", scope=Scope.STUDY | Scope.BOTH_LEVELS
    )
    cv_unit: Literal["subject", "pair", "site", "run"] = option(
        "subject",
        "What is held out together. 'run' is for --decode. With --match or --pair, the default is "
        "'pair'.",
    )
    folds: int = option(
        5,
        "Folds of k-fold cross-validation.",
        "N",
        ge=2,
        needs=KFOLD,
        scope=Scope.STUDY | Scope.BOTH_LEVELS,
    )
    repeats: int = option(
        10,
        "Repeats of k-fold cross-validation.",
        "N",
        ge=1,
        le=1000,
        needs=KFOLD,
        scope=Scope.STUDY,
    )
    site: str | None = option(
        None,
        "The column that names the sites, or none. Folds are balanced on it, and labels permuted "
        "within it. Default: the column that is named like a site.",
        "COL",
        scope=Scope.STUDY,
    )
    pair: str | None = option(
        None,
        "The column that names matched pairs, for --cv-unit pair. Default: pair.",
        "COL",
        scope=Scope.STUDY,
    )
    test_set: Assignment | None = option(
        None, "Keep these subjects as an independent test set.", "COL=VALUE", scope=Scope.PRIVATE
    )
    test_fraction: float | None = option(
        None,
        "Draw this share of the subjects as an independent test set.",
        "F",
        gt=0,
        lt=1,
        scope=Scope.STUDY,
    )
    permutations: int | None = option(
        None,
        "Label permutations for the p value. Default: 1000, or fewer for a slow model on a large "
        "problem.",
        "N",
        ge=0,
        le=1_000_000,
        scope=Scope.STUDY | Scope.BOTH_LEVELS,
    )
    random_seed: int = option(
        0,
        "Seeds folds, permutations and intervals.",
        "N",
        ge=0,
        scope=Scope.STUDY | Scope.BOTH_LEVELS,
    )


class StudyDesignOptions(OptionGroup):
    """Study design"""

    family_id: str | None = option(
        None,
        "The column that names families, or none. Relatives share a fold. Default: the one column "
        "that is named like a family.",
        "COL",
        scope=Scope.STUDY,
    )
    sessions: Literal["average", "separate", "change"] | None = option(
        None,
        "How to use a subject's several sessions: their average, each as a sample, or the second "
        "of --session-label A B minus the first. With 'separate', --target session classifies "
        "the visits.",
        scope=Scope.DATASET | Scope.QUESTION,
    )
    match: tuple[str, ...] = option(
        (),
        "Train on subjects matched one to one between the classes, exactly on categories and "
        "within a caliper on numbers. Pairs are held out together, and those left over are the "
        "test set.",
        "COL",
        scope=Scope.STUDY,
    )
    caliper: Annotated[dict[str, NonNegativeFloat], BeforeValidator(as_mapping)] = option(
        {},
        "How far matched subjects may differ in a number, in its own units. Default: a quarter of "
        "its standard deviation within the classes.",
        "COL=WIDTH",
        scope=Scope.STUDY,
    )
    correlate: tuple[str, ...] = option(
        (), "Relate held-out scores to these columns.", "COL", scope=Scope.STUDY
    )
    site_transfer: bool = option(
        False, "Also train on the other sites and test on each in turn.", scope=Scope.STUDY
    )


def _from_tables(items: Any) -> list[Any]:
    """TOML tables as ``OLD=NEW`` texts. Keys may repeat: 1 may be both a class and a sex."""
    texts: list[Any] = []
    for item in items:
        texts += [f"{old}={new}" for old, new in item.items()] if isinstance(item, dict) else [item]
    return texts


class AuditOptions(OptionGroup):
    """Audit, sites and saved models"""

    audit: tuple[str, ...] = option(
        (),
        "Further columns to check as confounders. Motion, missing data, site, scanner, age, "
        "sex, IQ, education, medication and the covariates are checked unasked.",
        "COL",
        scope=Scope.STUDY,
    )
    harmonize: Literal["none", "combat"] = option(
        "none", "Remove the effects of --site from the features, fitted in each fold."
    )
    learning_curve: bool = option(
        False, "Also validate on growing shares of the training set.", scope=Scope.STUDY
    )
    prevalence: tuple[Annotated[float, Field(gt=0, lt=1)], ...] = option(
        (),
        "The positive class's share of the population that the probabilities are for; with more "
        "classes, each one's. Default: equal shares.",
        "P",
        scope=Scope.STUDY,
    )
    apply: Path | None = option(
        None,
        "Use a saved model. The participant level extracts features as it did and predicts; the "
        "group level validates it on this dataset.",
        "MODEL_DIR",
        scope=Scope.PRIVATE,
    )
    rename: Annotated[tuple[Assignment, ...], BeforeValidator(_from_tables)] = option(
        (),
        "With --apply: this dataset's task, condition, column or class OLD is the model's NEW.",
        "OLD=NEW",
        needs=given("apply"),
        scope=Scope.STUDY,
    )
