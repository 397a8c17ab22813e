"""The schema of analysis.toml. The built-in `analysis/default.toml` explains every setting."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from psychexp.analysis.registry import PARTS
from psychexp.analysis.summary import Question
from psychexp.analysis.task_types import SameDifferentModel
from psychexp.files.settings import Settings, define_optional_field
from psychexp.formatting import format_list
from psychexp.protocol.schedules.criterion import LearningCriterion

_WEIGHT_SUM_TOLERANCE = 1e-6  # relative to the largest weight of a contrast
_MIN_PERMUTATIONS = 99
_MAX_RT_BOUND_S = 5  # an equivalence bound this large is probably in ms


def _validate_part(name: str) -> str:
    if name not in PARTS:
        raise ValueError(f"there is no part {name!r}; choose from {format_list(PARTS, 20)}")
    return name


PartName = Annotated[str, AfterValidator(_validate_part)]


class ExclusionSettings(Settings):
    """`[exclude]`: the rules that exclude trials, sessions and subjects."""

    shown_again: bool = True
    two_keys: bool = True
    below_chance: bool = True
    one_answer: bool = True
    rt_outliers: bool = True
    rt_min_s: float | None = Field(default=None, ge=0, le=60)
    rt_max_s: float | None = Field(default=None, gt=0, le=600)
    mistimed: bool = True
    max_dropped_frames: int | None = Field(default=None, ge=0)
    min_accuracy: float | None = Field(default=None, ge=0, le=1)
    min_completeness: float = Field(default=0.5, ge=0, le=1)
    subjects: tuple[str, ...] = ()
    reasons: dict[str, str] = Field(default_factory=dict)  # by subject id

    @model_validator(mode="after")
    def _validate_reasons(self) -> Self:
        if unlisted_ids := self.reasons.keys() - set(self.subjects):
            raise ValueError(
                f"reasons names {format_list(sorted(unlisted_ids))}, but subjects does not"
            )
        return self


class PublishedSettings(Settings):
    """`[published]`: the replication of Graf et al. (2006)."""

    c_grid: tuple[Annotated[float, Field(gt=0, le=1e6)], ...] | None = Field(
        default=None, min_length=1
    )
    k_grid: tuple[Annotated[int, Field(ge=1, le=200)], ...] | None = Field(
        default=None, min_length=1
    )
    folds: int = Field(default=5, ge=2, le=100)
    single_folds: int = Field(default=10, ge=2, le=100)
    draws: int = Field(default=1000, ge=2, le=100_000)
    draw_share: float = Field(default=0.9, gt=0, le=1)
    max_lapse: float = Field(default=0.06, ge=0, lt=0.5)


ATTENTION = "attention"  # the model that weights regions of the image


class ComparisonSettings(Settings):
    """`[comparison]`: the comparison of decision rules and representations."""

    models: tuple[str, ...] | None = Field(default=None, min_length=1)
    representations: tuple[str, ...] = Field(
        default=("pixels", "whitened", "gabor", "dinov2"), min_length=1
    )
    training_set: str | None = Field(default=None, min_length=1)
    repeats: int | None = Field(default=None, ge=1, le=1000)
    bootstrap: int = Field(default=2000, ge=100, le=100_000)
    level: float = Field(default=0.95, gt=0.5, lt=1)
    adequate: float = Field(default=0.75, ge=0, le=1)

    @field_validator("models")
    @classmethod
    def _require_fixed_rule(cls, models: tuple[str, ...] | None) -> tuple[str, ...] | None:
        if models and set(models) == {ATTENTION}:
            raise ValueError(f"needs a rule to compare {ATTENTION!r} with, such as 'logistic'")
        return models


def _convert_level_list(levels: Any) -> Any:
    """Convert a list, which gives only the order, to a mapping from level to display name."""
    return {str(level): str(level) for level in levels} if isinstance(levels, list) else levels


LevelNames = Annotated[dict[str, str], BeforeValidator(_convert_level_list)]


def _split_effect(effect: Any) -> Any:
    """Split an interaction that is written as "view × size" into its factors."""
    return [name.strip() for name in effect.split(" × ")] if isinstance(effect, str) else effect


LABEL = "label"  # the factor that is the true category
MAX_CROSSED_FACTORS = 4  # besides the true category
RT_MEASURES = {"mean": "rt", "log": "log_rt", "median": "median_rt"}
MeasureName = Literal[
    "d_prime", "criterion", "accuracy", "rt", "confidence", "threshold", "p_positive", "rating"
]
FiniteFloat = Annotated[float, Field(allow_inf_nan=False)]
LevelName = Annotated[str, BeforeValidator(str)]


class PlannedContrast(Settings):
    """One entry of `[[contrasts.planned]]`."""

    effect: Annotated[tuple[str, ...], BeforeValidator(_split_effect)] = Field(min_length=1)
    measure: MeasureName | None = None
    weights: dict[str, dict[str, FiniteFloat]] = Field(
        default_factory=dict
    )  # factor → level → weight
    at: dict[str, LevelName] = Field(default_factory=dict)  # factor → its one level
    name: str = ""

    @model_validator(mode="after")
    def _validate_factors(self) -> Self:
        """Require distinct factors within the limit, and nonzero `weights` that sum to 0."""
        factors = [*self.effect, *self.at]
        if len(set(factors)) < len(factors):
            raise ValueError(
                f"effect and at must name each factor once; got {format_list(factors)}"
            )
        if len(set(factors) - {LABEL}) > MAX_CROSSED_FACTORS:
            raise ValueError(
                f"at most {MAX_CROSSED_FACTORS} factors can be crossed in effect and at; got"
                f" {format_list(factors)}"
            )
        for factor, weights in self.weights.items():
            values = list(weights.values())
            if factor not in self.effect:
                raise ValueError(f"weights.{factor} needs {factor} in effect")
            if not any(values) or abs(sum(values)) > _WEIGHT_SUM_TOLERANCE * max(map(abs, values)):
                raise ValueError(f"weights.{factor} must sum to 0 and not all be 0; got {values}")
        return self


class ContrastSettings(Settings):
    """`[contrasts]`: the factors, covariates and planned tests."""

    factors: tuple[str, ...] | None = None
    levels: dict[str, LevelNames] = Field(default_factory=dict)
    covariates: tuple[str, ...] = ()
    continuum: str | None = None  # a column of the logs, instead of the manifest's `level`
    rt: Literal["mean", "log", "median"] = "mean"
    equivalence_bounds: dict[MeasureName, Annotated[FiniteFloat, Field(gt=0)]] = Field(
        default_factory=dict
    )
    planned: tuple[PlannedContrast, ...] = Field(default=(), max_length=100)

    @field_validator("equivalence_bounds")
    @classmethod
    def _validate_rt_bound(cls, bounds: dict[MeasureName, float]) -> dict[MeasureName, float]:
        if bounds.get("rt", 0) >= _MAX_RT_BOUND_S:
            raise ValueError(f"the bound for rt is in seconds, not ms; got {bounds['rt']:g}")
        return bounds

    def get_equivalence_bounds(self) -> dict[str, float]:
        """Return the bounds under the measures' names in the tables."""
        bounds = self.equivalence_bounds.items()
        return {RT_MEASURES[self.rt] if name == "rt" else name: bound for name, bound in bounds}

    @property
    def declared_factors(self) -> list[str]:
        """The factors of the planned contrasts, and then the other `factors`."""
        planned_factors = [name for plan in self.planned for name in (*plan.effect, *plan.at)]
        return list(dict.fromkeys([*planned_factors, *(self.factors or ())]))

    @property
    def declared_columns(self) -> list[str]:
        """The columns that these settings make part of the design."""
        return [*self.declared_factors, *self.levels, *filter(None, [self.continuum])]


class LearningSettings(Settings):
    """`[learning]`: the criterion for sessions whose protocol has none."""

    criterion: LearningCriterion = Field(default_factory=LearningCriterion)


def _validate_distinct(names: tuple[str, str]) -> tuple[str, str]:
    if names[0].casefold() == names[1].casefold():
        raise ValueError(f"the two names must differ; got {list(names)}")
    return names


NamePair = Annotated[tuple[str, str], AfterValidator(_validate_distinct)]


class SameDifferentSettings(Settings):
    """`[same_different]`: the responses of a same/different task, and the model of its d′."""

    options: NamePair = ("same", "different")
    model: SameDifferentModel = "differencing"


class RatingSettings(Settings):
    """`[ratings]`: the conditions whose levels are pooled in ratings and choices among images."""

    pool: tuple[str, ...] = ()


class FeatureSettings(Settings):
    """`[features]`: the feature sets that are compared."""

    sets: tuple[str, ...] = ("pca", "ica", "nmf", "gabor", "keypoints")
    tables: tuple[str, ...] = ()


class ClassificationImageSettings(Settings):
    """`[classification_images]`: the test of each pixel."""

    permutations: int = Field(default=999, ge=0, le=9999)

    @field_validator("permutations")
    @classmethod
    def _validate_permutations(cls, count: int) -> int:
        if 0 < count < _MIN_PERMUTATIONS:
            raise ValueError(f"must be 0, or at least {_MIN_PERMUTATIONS}; got {count}")
        return count


class ReportSettings(Settings):
    """`[report]`: what the report leads with, and what it may show."""

    question: Question | None = None
    photos: bool = False
    all_panels: bool = False


class AnalysisSettings(Settings):
    """The whole of analysis.toml."""

    seed: int = Field(default=0, ge=0)
    parts: tuple[PartName, ...] = ("behaviour", "published", "comparison", "sustain")
    skip_damaged: bool = False
    pair: NamePair | None = None
    exclude: ExclusionSettings = Field(default_factory=ExclusionSettings)
    contrasts: ContrastSettings = Field(default_factory=ContrastSettings)
    learning: LearningSettings = Field(default_factory=LearningSettings)
    same_different: SameDifferentSettings = Field(default_factory=SameDifferentSettings)
    ratings: RatingSettings = Field(default_factory=RatingSettings)
    published: PublishedSettings = Field(default_factory=PublishedSettings)
    comparison: ComparisonSettings = Field(default_factory=ComparisonSettings)
    features: FeatureSettings = Field(default_factory=FeatureSettings)
    classification_images: ClassificationImageSettings = define_optional_field(
        ClassificationImageSettings()
    )
    report: ReportSettings = Field(default_factory=ReportSettings)
