"""The stimuli that are available to one group of subjects, and their quotas by stratum."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

from psychexp.errors import UserError
from psychexp.protocol.factors import Cell

# A label, followed by a level of each within-subject factor that selects images by a column.
Stratum = tuple[str, ...]
_MAX_SUBSET_COUNT = 512  # bounds a search that would grow exponentially with the strata


@dataclass(frozen=True)
class StimulusPool:
    """Selects test and practice stimuli in the categories' proportions, equally in each cell."""

    strata: Mapping[str, Stratum]  # by stimulus name
    identities: Mapping[str, str]  # by stimulus name
    category_weights: Mapping[str, int]  # the relative number of stimuli of each
    cells: Sequence[Cell] = ((),)  # the combinations of levels that a stratum can have

    def get_label_quotas(self, count: int) -> dict[str, int]:
        """Divide `count` stimuli among the labels, where "" is no label.

        Unlabelled stimuli get their proportion of the pool, and the categories divide the rest.
        """
        labels = [stratum[0] for stratum in self.strata.values()]
        weights = self.category_weights
        if count == len(labels) and len(self.cells) == 1 and len(set(weights.values())) == 1:
            # A complete category structure need not be balanced.
            return {label: labels.count(label) for label in (*weights, "")}
        unlabelled_count = round(count * labels.count("") / max(len(labels), 1))
        labelled_count = count - unlabelled_count
        total_weight = sum(weights.values())
        cumulative_weights = accumulate(weights.values(), initial=0)
        bounds = [labelled_count * weight // total_weight for weight in cumulative_weights]
        quotas = [end - start for start, end in pairwise(bounds)]
        return dict(zip(weights, quotas, strict=True)) | {"": unlabelled_count}

    def get_stratum_quotas(self, count: int) -> dict[Stratum, int]:
        """Divide `count` stimuli among the strata. The first cells get any remainder."""
        return {
            (label, *cell): len(range(cell_index, label_quota, len(self.cells)))
            for label, label_quota in self.get_label_quotas(count).items()
            for cell_index, cell in enumerate(self.cells)
        }

    def describe_shortfall(self, test_count: int, practice_count: int) -> str | None:
        """Describe the first stratum that has too few stimuli, or return None if none has."""
        required_counts = Counter(self.get_stratum_quotas(test_count))
        required_counts.update(self.get_stratum_quotas(practice_count))
        available_counts = Counter(self.strata.values())
        for stratum, required_count in required_counts.items():
            available_count = available_counts[stratum]
            if required_count > available_count:
                label, *levels = stratum
                description = ", ".join([*levels, label or "unlabelled"])
                return f"{required_count} {description} faces, but the set has {available_count}"
        return None

    def reserve_identities(
        self, names: Sequence[str], test_count: int, practice_count: int
    ) -> set[str] | None:
        """Return identities that fill the practice and leave enough for the test, or None.

        This is a subset sum over the stimulus counts of each stratum. It prefers the identities
        that come early in `names`.
        """
        practice_quotas = self.get_stratum_quotas(practice_count)
        test_quotas = self.get_stratum_quotas(test_count)
        available_counts = Counter(self.strata.values())
        strata = list(practice_quotas)
        spare_counts = {
            stratum: available_counts[stratum] - test_quotas[stratum] for stratum in strata
        }
        counts_by_identity: dict[str, Counter[Stratum]] = {}
        for name in names:
            counts_by_identity.setdefault(self.identities[name], Counter())[self.strata[name]] += 1

        # The reachable stimulus counts by stratum → the first identities found to give them.
        subsets: dict[tuple[int, ...], set[str]] = {(0,) * len(strata): set()}
        for identity, identity_counts in counts_by_identity.items():
            for counts, subset in list(subsets.items()):
                subset_counts = dict(zip(strata, counts, strict=True))
                extended_counts = {
                    stratum: subset_counts[stratum] + identity_counts[stratum] for stratum in strata
                }
                is_useful = any(
                    identity_counts[stratum] and subset_counts[stratum] < practice_quotas[stratum]
                    for stratum in strata
                )
                if not is_useful:
                    continue
                if any(extended_counts[stratum] > spare_counts[stratum] for stratum in strata):
                    continue
                if all(extended_counts[stratum] >= practice_quotas[stratum] for stratum in strata):
                    return subset | {identity}
                subsets.setdefault(tuple(extended_counts.values()), subset | {identity})
            if len(subsets) > _MAX_SUBSET_COUNT:
                largest_counts = sorted(subsets, key=sum)[-_MAX_SUBSET_COUNT:]
                subsets = {counts: subsets[counts] for counts in largest_counts}
        return None

    def split_practice_and_test(
        self, names: list[str], test_count: int, practice_count: int
    ) -> tuple[list[str], list[str]]:
        """Return the practice stimuli and the test stimuli, which share no identity.

        `names` is in order from the least to the most presented, and the test takes the first.

        Raises:
            UserError: The set has too few identities for `test_count` and `practice_count`.
        """
        identities = self.identities

        def split_stimuli(reserved_identities: set[str]) -> tuple[list[str], list[str]]:
            """Return practice and test names. The test excludes `reserved_identities`."""
            test_candidates = [
                name for name in names if identities[name] not in reserved_identities
            ]
            test_names = self._fill_quotas(test_candidates, test_count)
            test_identities = {identities[name] for name in test_names}
            practice_candidates = [
                name for name in reversed(names) if identities[name] not in test_identities
            ]
            return self._fill_quotas(practice_candidates, practice_count), test_names

        practice_names, test_names = split_stimuli(set())
        if len(practice_names) == practice_count:
            return practice_names, test_names

        # Reserve first the identities whose least presented stimulus has been presented most.
        ordered_identities = dict.fromkeys(identities[name] for name in names)
        ranks = {identity: rank for rank, identity in enumerate(ordered_identities)}
        names_by_preference = sorted(names, key=lambda name: -ranks[identities[name]])
        if practice_identities := self.reserve_identities(
            names_by_preference, test_count, practice_count
        ):
            return split_stimuli(practice_identities)
        raise UserError(
            f"The set's {len(ranks)} identities cannot give {test_count} test faces and "
            f"{practice_count} practice faces of other people. "
            "Lower trials.faces or trials.practice in protocol.toml."
        )

    def _fill_quotas(self, names: list[str], count: int) -> list[str]:
        """Return the first of `names` in each stratum, up to its part of `count`."""
        selected_names = []
        for stratum, quota in self.get_stratum_quotas(count).items():
            stratum_names = [name for name in names if self.strata[name] == stratum]
            selected_names += stratum_names[:quota]
        return selected_names
