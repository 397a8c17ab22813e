"""`[simulated.NAME.LEVEL]`: the effect of a level on simulated observers, and on nobody else."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from pydantic import Field, field_validator

from psychexp.files.settings import Settings, define_optional_field
from psychexp.formatting import format_list, join_with_conjunction
from psychexp.protocol.columns import escape_condition_name
from psychexp.protocol.factors import MAX_LEVELS, Factor, resolve_level_name

LABEL = "label"  # the name under which an effect refers to a trial's correct answer


class EffectMeasure(NamedTuple):
    """The names of one kind of effect."""

    measure: str  # in contrasts.csv
    description: str  # in the methods text


# By the name of the setting.
EFFECT_MEASURES = {
    "d_prime": EffectMeasure("d_prime", "d′"),
    "criterion": EffectMeasure("criterion", "the criterion"),
    "rt_ms": EffectMeasure("rt", "RT in ms"),
    "threshold": EffectMeasure("threshold", "the threshold"),
    "rating": EffectMeasure("rating", "the rating"),
    "accuracy": EffectMeasure("accuracy", "accuracy"),
}


class SimulatedEffect(Settings):
    """The amounts added to an observer's measures. Each `_sd` is the SD between observers."""

    d_prime: float = Field(default=0, ge=-10, le=10)
    criterion: float = Field(default=0, ge=-5, le=5)
    rt_ms: float = Field(default=0, ge=-500, le=60_000)
    threshold: float = 0  # in the levels of the continuum
    d_prime_sd: float = Field(default=0, ge=0, le=10)
    criterion_sd: float = Field(default=0, ge=0, le=5)
    rt_ms_sd: float = Field(default=0, ge=0, le=60_000)
    threshold_sd: float = Field(default=0, ge=0)
    rating: float = define_optional_field(0, ge=-1000, le=1000)  # in points of the scale
    accuracy: float = define_optional_field(0, ge=-0.9, le=0.9)  # a proportion
    rating_sd: float = define_optional_field(0, ge=0, le=1000)
    accuracy_sd: float = define_optional_field(0, ge=0, le=0.5)
    # Further names with a level of each. The effect is limited to the trials that have them all.
    when: dict[str, str] = define_optional_field({})

    @field_validator("when", mode="before")
    @classmethod
    def _convert_numeric_levels(cls, levels: Any) -> Any:
        if not isinstance(levels, dict):
            return levels
        return {
            name: f"{level:g}" if type(level) in (int, float) else level
            for name, level in levels.items()
        }

    @property
    def nonzero_sizes(self) -> dict[str, tuple[float, float]]:
        """The mean and SD of each effect size, by setting, unless both are zero."""
        sizes = {
            name: (getattr(self, name), getattr(self, f"{name}_sd")) for name in EFFECT_MEASURES
        }
        return {name: (mean, sd) for name, (mean, sd) in sizes.items() if mean or sd}


SimulatedEffects = dict[str, dict[str, SimulatedEffect]]  # name → level → effect


def get_effect_column(name: str) -> str:
    """Return the column of trials.csv that `name` refers to in an effect."""
    return name if name == LABEL else escape_condition_name(name)


class StatedEffect(NamedTuple):
    """One section of `[simulated]`."""

    name: str
    level: str
    settings: SimulatedEffect

    @property
    def heading(self) -> str:
        """The section's heading in protocol.toml."""
        return f"[simulated.{self.name}.{self.level}]"

    @property
    def column(self) -> str:
        """The column between whose levels the effect makes a difference."""
        return get_effect_column(self.name)

    @property
    def required_levels(self) -> dict[str, str]:
        """The level of each column that a trial must have for the effect to apply."""
        levels = {self.name: self.level} | self.settings.when
        return {get_effect_column(name): level for name, level in levels.items()}

    def matches_conditions(self, conditions: Mapping[str, str]) -> bool:
        """Return whether the effect applies to a trial that has `conditions`."""
        return self.required_levels.items() <= conditions.items()


def list_stated_effects(effects: SimulatedEffects) -> list[StatedEffect]:
    """Return the sections of `effects`, in their order."""
    return [
        StatedEffect(name, level, settings)
        for name, level_effects in effects.items()
        for level, settings in level_effects.items()
    ]


def resolve_effect_levels(
    effects: SimulatedEffects, factors: Sequence[Factor], categories: Sequence[str]
) -> SimulatedEffects:
    """Return `effects` with each placeholder for a category replaced by its name.

    Raise `ValueError` for an unknown level of a factor, or for a level that has two effects. Other
    names depend on the stimulus set, so they are validated when observers are simulated.
    """
    factor_levels = {factor.name: factor.levels for factor in factors}
    resolved_effects: SimulatedEffects = {name: {} for name in effects}
    for name, stated_level, settings in list_stated_effects(effects):
        level = resolve_level_name(stated_level, categories)
        if name in factor_levels and level not in factor_levels[name]:
            raise ValueError(
                f"{name} has no level {level}. Its levels are"
                f" {format_list(factor_levels[name], MAX_LEVELS)}. Correct or remove that section"
            )
        if level in resolved_effects[name]:
            raise ValueError(f"a level of {name} has two sections. Keep one")
        if name in settings.when:
            raise ValueError(f"`when` of {name}.{level} has {name} itself. Remove that entry")
        when = {key: resolve_level_name(value, categories) for key, value in settings.when.items()}
        resolved_effects[name][level] = settings.model_copy(update={"when": when})
    return resolved_effects


def select_conditions_without_effects(
    effects: SimulatedEffects, conditions: Mapping[str, str]
) -> dict[str, str]:
    """Return the `conditions` that influence an observer only by transforming the image."""
    return {
        factor: level
        for factor, level in conditions.items()
        if level not in effects.get(factor, ())
    }


def describe_effects(effects: SimulatedEffects) -> Iterator[str]:
    """Yield a methods sentence for each level that has an effect."""
    for name, level, settings in list_stated_effects(effects):
        phrases = [
            _describe_size(size, mean, sd) for size, (mean, sd) in settings.nonzero_sizes.items()
        ]
        description = join_with_conjunction(phrases or ["nothing"])
        if settings.when:
            limits = join_with_conjunction(f"{key} = {text}" for key, text in settings.when.items())
            description += f", where {limits}"
        yield f"The simulated effect of {name} = {level} changed {description}."


def _describe_size(name: str, mean: float, sd: float) -> str:
    phrase = f"{EFFECT_MEASURES[name].description} by {mean:+g}".replace("-", "−")
    if sd:
        phrase += f" (SD {sd:g} between observers)"
    return phrase
