"""The criterion for having learned the categories."""

from collections.abc import Sequence

from pydantic import Field

from psychexp.files.settings import Settings

_TOLERANCE = 1e-9


class LearningCriterion(Settings):
    """A run of consecutive `blocks`, each with at least `accuracy`. A timeout is an error."""

    blocks: int = Field(default=2, ge=1)
    accuracy: float = Field(default=1.0, gt=0.5, le=1)

    def is_met(self, block_accuracies: Sequence[float]) -> bool:
        """Return whether the blocks at the end of `block_accuracies` meet the criterion."""
        if len(block_accuracies) < self.blocks:
            return False
        last_accuracies = block_accuracies[-self.blocks :]
        return all(accuracy >= self.accuracy - _TOLERANCE for accuracy in last_accuracies)

    def describe(self) -> str:
        """Return the criterion as a noun phrase of the methods text."""
        blocks = "one block" if self.blocks == 1 else f"{self.blocks} blocks in a row"
        if self.accuracy == 1:
            return f"{blocks} without an error"
        return f"{blocks} with at least {100 * self.accuracy:g}% correct"
