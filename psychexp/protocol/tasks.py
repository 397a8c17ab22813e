"""What a subject's responses mean, independent of the device that gave them."""

from collections.abc import Hashable
from typing import Literal

from psychexp.files.settings import Settings
from psychexp.stimuli import names

ResponseKind = Literal["category", "rating", "choice", "go-no-go"]

MAX_CATEGORIES = names.MAX_CATEGORIES
GO = "go"
NO_GO = "no-go"
PHASE_NAME = "phase_name"  # the condition that names a trial's entry of `[[phases]]`
STIMULUS_CATEGORY = "category"  # the condition that has the image's category under go/no-go
FAMILIARITY = "familiarity"  # "old" for an image of the phase in `trials.reuse`, and else "new"
IMAGE_SEPARATOR = "|"  # joins the images of one display in `stimulus`; no name can contain it


class Task(Settings):
    """The values of a trial's `response` and `label`. Only trials of equal tasks may be pooled.

    In every kind, an empty `response` is a missed trial, and an empty `label` means that no answer
    is correct.

    - "category": both are one of `options`.
    - "go-no-go": both are "go" or "no-go". A "no-go" response has no RT.
    - "rating": the response is a number within `scale`, as text, and there is no label.
    - "choice": both are the name of one of the images in `stimulus`.
    """

    kind: ResponseKind = "category"
    options: tuple[str, ...] = ()  # with two, the second is the positive one
    scale: tuple[float, float] | None = None  # the lowest and the highest rating
    # Whether the options are categories of the stimulus set, and a label is that of the one image
    # in `stimulus`. It is false for same/different judgements, for example.
    is_classification: bool = False

    @property
    def is_binary_classification(self) -> bool:
        """Whether each response assigns one image to one of two categories."""
        return self.is_classification and len(self.options) == 2

    @property
    def pooling_key(self) -> Hashable:
        """A key that is equal for tasks that differ only in the order of their options."""
        return self.kind, frozenset(self.options), self.scale, self.is_classification


GO_NO_GO_TASK = Task(kind="go-no-go", options=(NO_GO, GO))


def make_classification_task(categories: tuple[str, ...]) -> Task:
    """Return the task of assigning one image to one of `categories`."""
    return Task(options=categories, is_classification=True)


def split_display(stimulus: str) -> list[str]:
    """Return the names of the images in a trial's `stimulus`, in the order of their positions."""
    return stimulus.split(IMAGE_SEPARATOR)
