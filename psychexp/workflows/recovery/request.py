"""The arguments of `recover` that its simulations share."""

from contextlib import AbstractContextManager
from dataclasses import dataclass

from psychexp.files.cache import get_code_version
from psychexp.files.text import compute_sha256
from psychexp.representations.spaces import Spaces
from psychexp.workflows.representations import RepresentationRegistry
from psychexp.workflows.study import Study
from psychexp.workflows.task_runner import Runner, open_task_runner


@dataclass(frozen=True)
class RecoveryRequest:
    """A study, with the validated arguments of `recover`."""

    study: Study
    registry: RepresentationRegistry
    sample_sizes: list[int]  # in ascending order
    experience: float
    seed: int
    representation: str  # the representation that the simulated observers use
    jobs: int | None
    scheduler: str | None

    def open_runner(self, spaces: Spaces, *inputs: object) -> AbstractContextManager[Runner]:
        """Open a task runner that reuses only results with the same settings and `inputs`."""
        key = [self.study.protocol, self.study.analysis, spaces.digest, get_code_version()]
        key += [self.experience, self.seed, self.representation, *inputs]
        directory = self.study.directory / ".recovery" / compute_sha256(repr(key).encode())[:16]
        return open_task_runner(directory, self.jobs, self.scheduler)
