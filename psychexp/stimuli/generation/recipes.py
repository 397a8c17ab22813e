"""Recipes for sets of synthetic faces: the files in `stimuli/recipes`."""

from collections.abc import Iterable
from functools import cache
from itertools import cycle, islice, product

import numpy as np
import pandas as pd
from pydantic import Field

from psychexp.errors import UserError
from psychexp.files.settings import Settings, get_builtin_directory, read_toml
from psychexp.formatting import format_list
from psychexp.stimuli.generation.face_renderer import FaceTraits

DEFAULT_RECIPE = "gender"
_LATENT_TRAIT = "gender"  # the factor on which the traits of face_traits.toml load
_MAX_Z_SCORE = 2.6  # of a trait


class FaceRecipe(Settings):
    """The categories of a set, and how their faces differ from `stimuli/face_traits.toml`."""

    categories: tuple[str, ...]
    conditions: dict[str, tuple[str, ...]] = Field(default={})  # crossed with the categories
    keep_luminance: bool = False
    standard_deviations: dict[str, float] = Field(default={})  # replacing the traits' own
    # For a category or a condition's level, the amount that is added to each trait's mean.
    offsets: dict[str, dict[str, float]]

    def assign_levels(self, count: int) -> pd.DataFrame:
        """Return the `label` and the conditions of `count` faces. The label cycles fastest."""
        cells = product(*self.conditions.values(), self.categories)
        return pd.DataFrame(islice(cycle(cells), count), columns=[*self.conditions, "label"])

    def sample_traits(self, levels: Iterable[str], rng: np.random.Generator) -> FaceTraits:
        """Sample the traits of one face. `levels` are its label and its conditions' levels."""
        level_offsets = [self.offsets.get(level, {}) for level in levels]

        def sum_offsets(trait_name: str) -> float:
            return sum(offsets.get(trait_name, 0.0) for offsets in level_offsets)

        latent_value = sum_offsets(_LATENT_TRAIT) + rng.normal()
        traits = {}
        for name, (mean, default_sd, loading) in load_trait_distributions().items():
            traits[name] = mean + sum_offsets(name)
            sd = self.standard_deviations.get(name, default_sd)
            # A constant trait draws no random number, so adding one changes no existing set.
            if sd:
                z_score = rng.normal() + loading * latent_value
                traits[name] += sd * float(np.clip(z_score, -_MAX_Z_SCORE, _MAX_Z_SCORE))
        return FaceTraits(**traits)


@cache
def load_trait_distributions() -> dict[str, list[float]]:
    """Return each trait's mean, standard deviation and loading on the latent trait."""
    return read_toml(get_builtin_directory("stimuli") / "face_traits.toml")


def list_recipe_names() -> list[str]:
    """Return the names of the built-in recipes, sorted."""
    return sorted(path.stem for path in get_builtin_directory("stimuli").glob("recipes/*.toml"))


def load_recipe(name: str) -> FaceRecipe:
    """Return the built-in recipe `name`, or raise a UserError if there is none."""
    recipe_names = list_recipe_names()
    if name not in recipe_names:
        raise UserError(f"--recipe must be one of {format_list(recipe_names)}; got {name!r}.")
    return FaceRecipe.load(get_builtin_directory("stimuli") / "recipes" / f"{name}.toml")
