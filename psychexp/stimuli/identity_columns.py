"""Decide which column of a labels table identifies the person in each image.

If that column is missed, every photo counts as a person. Cross-validation then leaks, and a
report shows averages of a few recognisable people, with their names as a condition.
"""

import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from psychexp.files.tables import normalize_column_name
from psychexp.seeds import make_rng
from psychexp.stimuli.duplicates import Thumbnail, reduce_thumbnails
from psychexp.stimuli.names import MAX_CONDITION_LEVELS

NO_COLUMN = "none"  # as the identity column: each image shows another person
# Of the mean squared distance between images with one value to that between all images.
MAX_DISTANCE_RATIO = 0.8
MIN_PAIRS = 6  # of images with one value, below which that ratio is too noisy
PERMUTATION_COUNT = 99  # of random groupings, which must all have a higher ratio

_ID_SUFFIX = r"(s|id|name|code|number|num|no|nr)?"
_PERSON_NAME = re.compile(
    r"(face|stimulus|stim|target)?"
    r"(identity|identität|identité|identidad|identidade|identiteit|identità|person|persona"
    r"|personne|persoon|pessoa|osoba|actor|actress|acteur|actrice|attore|ator|aktor|schauspieler"
    r"|darsteller|poser|expresser|sitter|celebrity|speaker|talker|актёр|актер|演员|俳優|人物|배우)"
    + _ID_SUFFIX
)
# These may also name a generative model, a topic or a face type.
_POSSIBLE_PERSON_NAME = re.compile(
    r"(model|modell|modèle|modelo|subject|subj|sujet|sujeto|proband|participant|individual|donor"
    r"|face|target|who|id|name|firstname|surname|nom|nombre|nome|naam)" + _ID_SUFFIX
)
_CONDITION_NAME = re.compile(
    r"(face|facial|head|actor|model|person|skin|hair)?"
    r"(emotion|émotion|emoción|emotie|expression|ausdruck|valence|race|ethnicity|ethnic|ethnie"
    r"|age|âge|alter|altersgruppe|edad|leeftijd|sex|sexe|sexo|gender|geschlecht|view|viewpoint|pose"
    r"|angle|orientation|gaze|lighting|illumination|colour|color|tone|contrast|noise|blur"
    r"|intensity|difficulty|familiarity|condition|species|breed)"
    r"(group|level|type|category|band|range|direction)?"
)
_MIN_EQUAL_SIZE_FRACTION = 0.8  # of the groups, which must have the median size


class IdentityColumn(NamedTuple):
    """A column that may hold the identities."""

    name: str
    is_certain: bool
    reason: str  # the evidence, for a message to the user


def _is_person_name(column_name: str) -> bool:
    return bool(_PERSON_NAME.fullmatch(_normalize_name(column_name)))


def find_identity_column(
    columns: pd.DataFrame, labels: pd.Series, get_thumbnails: Callable[[], Sequence[Thumbnail]]
) -> IdentityColumn | None:
    """Return the column that is most likely the identity, or None if none could be.

    Args:
        columns: The user-supplied columns as text, with one row for each image.
        labels: Each image's label.
        get_thumbnails: Called only if the table alone does not decide.
    """
    get_levels = cache(lambda: reduce_thumbnails(get_thumbnails()))
    candidates = []
    for name in sorted(columns, key=lambda name: -columns[name].nunique()):
        values = columns[name][columns[name] != ""]
        if values.is_unique or _CONDITION_NAME.fullmatch(_normalize_name(name)):
            continue
        if _is_person_name(name):
            candidates.append(IdentityColumn(name, True, "its name refers to a person"))
            continue
        label_counts = labels[values.index].groupby(values).nunique()
        is_nested = labels.nunique() > 1 and label_counts.max() == 1
        if len(label_counts) == 1 or (is_nested and len(label_counts) <= labels.nunique()):
            continue  # a constant, or a recoding of the label
        value_counts = values.groupby(labels[values.index]).nunique()
        reason = _describe_structure(values, is_nested and value_counts.min() > 1, get_levels)
        if _POSSIBLE_PERSON_NAME.fullmatch(_normalize_name(name)):
            fallback = "its name may refer to a person"
            candidates.append(IdentityColumn(name, bool(reason), reason or fallback))
        elif reason:
            candidates.append(IdentityColumn(name, False, reason))
    return _select_candidate(candidates, columns)


def _select_candidate(
    candidates: Sequence[IdentityColumn], columns: pd.DataFrame
) -> IdentityColumn | None:
    """Return the first certain candidate, or else the first. Conflicting ones make it uncertain."""
    certain_candidates = [candidate for candidate in candidates if candidate.is_certain]
    if not certain_candidates:
        return next(iter(candidates), None)
    selected_candidate, *alternatives = certain_candidates
    for alternative in alternatives:
        if not _is_same_partition(columns[selected_candidate.name], columns[alternative.name]):
            return IdentityColumn(selected_candidate.name, False, f"so could {alternative.name!r}")
    return selected_candidate


def list_identifying_columns(columns: pd.DataFrame, identities: pd.Series) -> list[str]:
    """Return the columns whose values name people, and so must not become conditions."""
    return [
        name
        for name in columns
        if _is_person_name(name) or _is_same_partition(columns[name], identities)
    ]


def _is_same_partition(first_column: pd.Series, second_column: pd.Series) -> bool:
    """Test whether two columns group the rows in the same way."""
    return np.array_equal(pd.factorize(first_column)[0], pd.factorize(second_column)[0])


def _normalize_name(column_name: str) -> str:
    return normalize_column_name(column_name).replace(".", "")


def _describe_structure(
    values: pd.Series, is_nested: bool, get_levels: Callable[[], np.ndarray]
) -> str:
    """Return the evidence that `values` group the images as identities do, or "" without any."""
    group_sizes = values.value_counts()
    if group_sizes[group_sizes > 1].sum() < len(values) / 2:
        return ""
    pair_count = (group_sizes * (group_sizes - 1) // 2).sum()
    if pair_count < MIN_PAIRS:
        return ""
    if _are_groups_clustered(values, get_levels()[values.index]):
        return "images with the same value look alike"
    if is_nested:
        return "each value occurs with only one label"
    if (
        len(group_sizes) > MAX_CONDITION_LEVELS
        and (group_sizes == group_sizes.median()).mean() >= _MIN_EQUAL_SIZE_FRACTION
    ):
        median_size = group_sizes.median()
        return f"it divides the images into {len(group_sizes)} groups of about {median_size:g}"
    return ""


def _are_groups_clustered(values: pd.Series, levels: np.ndarray) -> bool:
    """Test whether images with one value are much closer than others, and not by chance."""
    ratio = _compute_distance_ratio(values, levels)
    rng = make_rng(0, "identity column")
    return ratio < MAX_DISTANCE_RATIO and all(
        ratio < _compute_distance_ratio(values, rng.permutation(levels))
        for _ in range(PERMUTATION_COUNT)
    )


def _compute_distance_ratio(values: pd.Series, levels: np.ndarray) -> float:
    """Return the pixel variance within a value over the total. It is 1 for a random grouping."""
    levels_by_value = pd.DataFrame(levels).groupby(values.to_numpy())
    group_means = levels_by_value.transform("mean").to_numpy()
    within_variance = ((levels - group_means) ** 2).sum() / (len(values) - values.nunique())
    total_variance = levels.var(axis=0, ddof=1).sum()
    return float(within_variance / total_variance) if total_variance else 1.0
