"""The numbers of test and practice stimuli that a set can supply."""

from collections.abc import Sequence

from psychexp.protocol.planning.stimulus_pool import StimulusPool
from psychexp.protocol.settings.schema import ProtocolSettings

TEST_FRACTION = 152 / 200  # of the stimulus set, as in Graf et al. (2006)


def find_feasible_counts(
    protocol: ProtocolSettings, labels: Sequence[str], identities: Sequence[str] | None = None
) -> tuple[int, int]:
    """Return test and practice counts that a stimulus set can supply, up to those of `protocol`.

    `labels` and `identities` have an entry for each stimulus. The test uses at most about
    `TEST_FRACTION` of the set.
    """
    names = [str(index) for index in range(len(labels))]
    strata = {name: (label,) for name, label in zip(names, labels, strict=True)}
    identities_by_name = dict(zip(names, identities or names, strict=True))
    pool = StimulusPool(strata, identities_by_name, protocol.category_weights)
    practice_count = min(protocol.trials.practice, len(labels) // 8 * 2)
    test_count = min(protocol.trials.faces, 2 * round(TEST_FRACTION * len(labels) / 2))
    while test_count > 2 and pool.describe_shortfall(test_count, practice_count):
        if practice_count >= test_count:
            practice_count -= 2
        else:
            test_count -= 2
    if identities is None:
        return test_count, practice_count

    # Practice takes whole identities from the test, which may lose up to half of its stimuli.
    for reduced_practice_count in range(practice_count, 0, -2):
        for reduced_test_count in range(test_count, (test_count - 1) // 2, -2):
            if pool.reserve_identities(names, reduced_test_count, reduced_practice_count):
                return reduced_test_count, reduced_practice_count
    return test_count, 0
